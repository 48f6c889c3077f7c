// All that a kernel can ask of the engine. Both sides include this file.
#pragma once

#include "params.h"

namespace halo {

// Where a call stands in the source.
struct Site {
  HALO_INLINE static constexpr Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
  const char* file;
  int64_t line;
};
#define HALO_SITE ::halo::Site site = ::halo::Site::here()

enum class Type : uint8_t { Other, Bool, I4, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64 };

template <class Qualified>
constexpr Type type_of() {
  using T = std::remove_cv_t<Qualified>;
  if (std::is_same_v<T, half>) return Type::F16;
  if (std::is_same_v<T, float>) return Type::F32;
  if (std::is_same_v<T, bfloat16_t>) return Type::BF16;
  if (std::is_same_v<T, double>) return Type::F64;
  if (std::is_same_v<T, bool>) return Type::Bool;
  if (std::is_same_v<T, AscendC::int4b_t>) return Type::I4;
  if (!std::is_integral_v<T> && !std::is_enum_v<T>) return Type::Other;
  return Type(int(Type::I8) + 2 * __builtin_ctz(sizeof(T)) + std::is_unsigned_v<T>);
}
template <class T>
inline constexpr Type kType = type_of<T>();

template <class T>
HALO_INLINE uint64_t bits_of(const T& value) {
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T) < 8 ? sizeof(T) : 8);
  return bits;
}

// A LocalTensor. Addresses are bytes from the start of its memory.
struct View {
  uint32_t address = 0;
  uint32_t end = 0;       // Of the bytes that it may touch.
  uint32_t size_end = 0;  // Of the bytes that GetSize counts.
  uint16_t buffer = 0;    // The engine's number for the buffer that it lies in; 0 if it has none.
  Type type = Type::Other;
};

// A GlobalTensor.
struct Pointer {
  uint64_t address = 0;
  Type type = Type::Other;
  bool bypasses_l2 = false;
};

// The mask argument of a Vector call: a count of lanes, or words of bits.
struct Mask {
  HALO_INLINE Mask(uint64_t lanes) : lanes(lanes), words(nullptr) {}
  HALO_INLINE Mask(uint64_t (&bits)[1]) : lanes(64), words(bits) {}
  template <class = void>
  HALO_INLINE Mask(uint64_t* bits) : lanes(128), words(bits) {}
  Mask(LiteralZero*);  // A literal 0 could be either form, and the vendor's compiler refuses it too.
  uint64_t lanes;      // With `words`, as many as they can hold.
  const uint64_t* words;
};

// For the reductions, which take a count of lanes as an int32_t, and so a literal 0.
struct ReductionMask : Mask {
  HALO_INLINE ReductionMask(uint64_t lanes) : Mask(lanes) {}
  HALO_INLINE ReductionMask(const uint64_t (&bits)[1]) : Mask(const_cast<uint64_t (&)[1]>(bits)) {}
  template <class Word>
  HALO_INLINE ReductionMask(const Word* bits) : Mask(const_cast<uint64_t*>(bits)) {}
};

// For the other calls whose bit mask the vendor declares const.
struct ConstMask : ReductionMask {
  using ReductionMask::ReductionMask;
  ConstMask(LiteralZero*);
};

// Which elements a Vector call covers. Strides are in blocks, for the destination and the two sources.
struct Lanes {
  HALO_INLINE explicit Lanes(int64_t count, bool sets = true)
      : is_count(true), sets_mask(sets), mask(uint64_t(count)), repeats(1), block{1, 1, 1}, repeat{8, 8, 8} {}
  HALO_INLINE Lanes(bool sets, Mask mask, int64_t repeats, int64_t dst_block, int64_t src_block,
                    int64_t dst_repeat, int64_t src_repeat)
      : sets_mask(sets),
        mask(mask),
        repeats(repeats),
        block{dst_block, src_block, 1},
        repeat{dst_repeat, src_repeat, 8} {}
  HALO_INLINE Lanes(bool sets, Mask mask, int64_t repeats, const AscendC::UnaryRepeatParams& p)
      : Lanes(sets, mask, repeats, p.dstBlkStride, p.srcBlkStride, p.dstRepStride, p.srcRepStride) {}
  HALO_INLINE Lanes(bool sets, Mask mask, int64_t repeats, const AscendC::BinaryRepeatParams& p)
      : sets_mask(sets),
        mask(mask),
        repeats(repeats),
        block{p.dstBlkStride, p.src0BlkStride, p.src1BlkStride},
        repeat{p.dstRepStride, p.src0RepStride, p.src1RepStride} {}
  bool is_count = false;
  bool sets_mask;
  Mask mask;
  int64_t repeats;
  int64_t block[3];
  int64_t repeat[3];
};

// clang-format off
#define HALO_BINARY_CALLS(X) \
  X(Add) X(Sub) X(Mul) X(Div) X(Max) X(Min) X(And) X(Or) X(AddRelu) X(SubRelu) X(FusedMulAdd) X(FusedMulAddRelu)
#define HALO_MIXED_BINARY_CALLS(X) X(MulAddDst) X(MulCast) X(AddReluCast) X(SubReluCast) X(AddDeqRelu)
#define HALO_UNARY_CALLS(X) X(Exp) X(Ln) X(Abs) X(Reciprocal) X(Sqrt) X(Rsqrt) X(Not) X(Relu)
#define HALO_SCALAR_CALLS(X) X(Adds) X(Muls) X(Maxs) X(Mins) X(ShiftLeft) X(LeakyRelu)
#define HALO_LANEWISE_CALLS(X)                                                             \
  HALO_BINARY_CALLS(X) HALO_MIXED_BINARY_CALLS(X) HALO_UNARY_CALLS(X) HALO_SCALAR_CALLS(X) \
  X(ShiftRight) X(Axpy) X(Duplicate) X(Copy) X(Cast)
#define HALO_ENUMERATOR(name) name,
enum class Op : uint8_t { HALO_LANEWISE_CALLS(HALO_ENUMERATOR) };
#undef HALO_ENUMERATOR
// clang-format on

struct Event {
  pipe_t from, to;
};
#define HALO_EVENT_ENDS(from, to) {PIPE_##from, PIPE_##to},
inline constexpr Event kEvents[] = {HALO_HARD_EVENTS(HALO_EVENT_ENDS)};
#undef HALO_EVENT_ENDS

enum class Fold : uint8_t { Sum, Max, Min };
enum class Span : uint8_t { Pair, Block, Repeat };
enum class Atomic : uint8_t { None, Add, Max, Min };
enum class CoreFact : uint8_t { BlockIdx, BlockNum, SubBlockIdx, SubBlockNum, TaskRatio, Cycle, TilingKey };
enum class QueueFact : uint8_t { Queued, Idle };

// The registers that a call only sets.
enum class Register : uint8_t {
  CounterMode,
  DeqScale,
  CopyPadding,
  LoadPadding,
  Hf32,
  Hf32Rounding,
  QuantScale,
  Nz2Nd,
  ImageBoundary,
  ImageRepeats,
  Other
};

// Addresses for TransDataTo5HD. `views` is null if the kernel gave plain addresses.
struct BlockList {
  const View* views;
  const uint64_t* addresses;
};

struct Printable {
  enum Kind : uint8_t { Signed, Unsigned, Real, Address } kind;
  uint64_t bits;  // Of a Real, a float's.
};

// What a TQue is declared as, and the engine's number for it once it has buffers.
struct Queue {
  AscendC::TPosition from, to;
  int32_t depth;
  uint32_t number;
};

// An entry's parameter, and the function that calls the entry with a pointer to each argument's bytes.
struct Parameter {
  enum Kind : uint8_t { Address, Value } kind;
  Type type;
  uint32_t bytes;
};
struct Entry {
  uint32_t count;
  const Parameter* parameters;
  void (*call)(void* const* arguments);
};

// The task type of a kernel that states none is inferred from which of `vector` and `cube` it calls.
namespace vector {
using namespace AscendC;
void lanewise(Op, const View& dst, const View* a, const View* b, uint64_t scalar, uint8_t mode, const Lanes&,
              Site);
void compare(const View* dst, const View& a, const View* b, uint64_t scalar, CMPMODE, const Lanes&, Site);
void select(const View& dst, const View* bits, const View& a, const View* b, uint64_t scalar, SELMODE,
            const Lanes&, Site);
void dequantize(const View& dst, const View& src, bool by_lane, bool high_half, const Lanes&, Site);
void set_dequantization_table(const View&, Site);
void move_compare_mask(const View&, bool to_register, Site);
void reduce(Fold, Span, const View& dst, const View& src, ReduceOrder, const Lanes&, Site);
void reduce_all(Fold, const View& dst, const View& src, const View& work, bool with_index, const Lanes&,
                Site);
uint64_t reduction_register(bool index, Site);
void create_index(const View& dst, uint64_t first, const Lanes&, Site);
void broadcast_blocks(const View& dst, const View& src, int64_t repeats, const BrcbRepeatParams&, Site);
void gather(const View& dst, const View& src, const View& offsets, int64_t base, const Lanes&, Site);
void gather_blocks(const View& dst, const View& src, const View& offsets, int64_t repeats,
                   const GatherRepeatParams&, Site);
uint64_t gather_mask(const View& dst, const View& src, const View* bits, int64_t pattern, bool counts,
                     int64_t mask, const GatherMaskParams&, Site);
void transpose(const View& dst, const View& src, Site);
void transpose_images(const View& dst, const View& src, const View& work, const TransposeParamsExt&, Site);
void transpose_blocks(Type, BlockList dst, BlockList src, const TransDataTo5HDParams&, Site);
void sort32(const View& dst, const View& scores, const View& indices, int64_t repeats, Site);
void merge_sorted(const View& dst, const View* const lists[4], const MrgSort4Info&, Site);
uint16_t merged_count(int list, Site);
}  // namespace vector

namespace cube {
using namespace AscendC;
void load(const View& dst, const View& src, const LoadData2DParams&, Site);
void load(const View& dst, const Pointer& src, const LoadData2DParams&, Site);
void load_transposed(const View& dst, const View& src, const LoadData2dTransposeParams&, Site);
void load_sparse(const View& dst, const View& src, const View& indices, const LoadData2DParams&, Site);
void load_image(const View& dst, const View& src, const ImageWindow&, uint64_t padding, IsResetLoad3dConfig,
                Site);
void set_image(int64_t height, int64_t width, const uint8_t* pads, FmatrixMode, Site);
void fill(const View& dst, uint16_t repeats, uint16_t blocks, uint16_t gap, uint64_t value, Site);
void mmad(const View& c, const View& a, const View& b, const View* bias, const MmadParams&, bool is_sparse,
          Site);
// One of `global` and `local` is the destination.
void fixpipe(const Pointer* global, const View* local, const View& src, const View* scales, CO2Layout,
             const FixpipeParamsV220&, Site);
void copy_out(const Pointer* global, const View* local, const View& src, const DataCopyCO12DstParams&, Site);
void set_scales(const View& scales, bool empties_units, Site);
}  // namespace cube

namespace copy {
using namespace AscendC;
// `count` is -1 where the call gave parameters instead.
void in(const View& dst, const Pointer& src, const DataCopyParams*, int64_t count, Site);
void out(const Pointer& dst, const View& src, const DataCopyParams*, int64_t count, Site);
void within(const View& dst, const View& src, const DataCopyParams*, int64_t count, Site);
void padded_in(const View& dst, const Pointer& src, const DataCopyExtParams&, const DataCopyPadParams&, Site);
void padded_out(const Pointer& dst, const View& src, const DataCopyExtParams&, Site);
void to_fractals(const View& dst, const Pointer& src, const Nd2NzParams&, Site);
void from_fractals(const Pointer& dst, const View& src, const Nz2NdParamsFull&, Site);
}  // namespace copy

namespace sync {
using namespace AscendC;
void set_flag(pipe_t from, pipe_t to, int64_t id, Site);
void wait_flag(pipe_t from, pipe_t to, int64_t id, Site);
void barrier(pipe_t, Site);
// A set and its wait, as the vendor's library makes them inside the call `name`.
void order(const char* name, pipe_t from, pipe_t to, Site);
// A signal that the vendor's library passes through `address` in GM, after all earlier work of the core.
void post(const char* name, uint64_t address, Site);
void collect(const char* name, uint64_t address, Site);
void signal_cores(int mode, pipe_t, int64_t id, Site);
void await_cores(int64_t id, Site);
void all_cores(bool vector_only, Site);
void all_cores_in_software(const Pointer& counters, const View& work, int64_t cores, Site);
void mailbox(bool sets, const Pointer& slots, const View& work, int64_t block, int64_t id, Site);
}  // namespace sync

namespace framework {
using namespace AscendC;
void open_pipe(void* pipe, Site);
void close_pipe(void* pipe, bool is_destructor, Site);
void reset_pipe(Site);
void* live_pipe();
// Pool 0 is the TPipe itself.
void init_queue(uint32_t pool, Queue&, int64_t buffers, int64_t bytes, Site);
View init_buffer(uint32_t pool, TPosition, int64_t bytes, Site);
uint32_t init_pool(uint32_t pool, TPosition, int64_t bytes, uint32_t shared_with, Site);
void reset_pool(uint32_t pool, Site);
uint32_t& next_free(uint32_t pool, TPosition, Site);
View place_tensor(TPosition, int64_t address, int64_t bytes, Site);
View part_of(const View& buffer, int64_t bytes, int64_t offset, Site);  // All of it if `bytes` is -1.
TPosition position_of(const View&);
ShapeInfo& shape_of(uint64_t tensor);
int32_t& tag_of(const View&);
View allocate(const Queue&, Site);
void enqueue(const Queue&, const View&, TPosition from, TPosition to, Site);
View dequeue(const Queue&, const View* which, Site);
void release(const Queue&, const View&, Site);
void await_releases(const Queue&, Site);
int32_t ask(const Queue&, QueueFact);
int8_t event_id(HardEvent, bool reserves, Site);
void release_event_id(HardEvent, int64_t id, Site);
}  // namespace framework

namespace scalar {
int64_t ask(CoreFact);
void load(const View&, int64_t offset, void* value, uint32_t bytes, Site);
void store(const View&, int64_t offset, const void* value, uint32_t bytes, Site);
void load(uint64_t address, void* value, uint32_t bytes, bool cached, Site);
void store(uint64_t address, const void* value, uint32_t bytes, bool cached, Site);
uint64_t address_of(const View&, int64_t offset);
void* element_of(const View&, int64_t offset, uint32_t bytes, Site);
void flush_cache(uint64_t address, bool whole, Site);
void set_register(const char* name, Register, uint64_t value, Site);
void set_mask(Type, uint64_t high, uint64_t low, bool is_length, Site);
void set_atomic(const char* name, Atomic, Type, Site);
void set_atomic_type(Type, Site);
void reset_state();
uint64_t convert(Type to, Type from, uint64_t bits, AscendC::RoundMode, Site);
uint64_t& system_workspace();
}  // namespace scalar

namespace debug {
void print(const char* format, const Printable* arguments, int count);
void dump(const View* local, const Pointer* global, uint32_t label, int64_t count, const AscendC::ShapeInfo*,
          Site);
[[noreturn]] void trap(const char* reason, Site);
[[noreturn]] void not_modelled(const char* call, Site);
}  // namespace debug

}  // namespace halo
