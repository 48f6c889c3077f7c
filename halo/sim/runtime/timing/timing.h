// The clock: turns the instructions that each core issues into time.
//
//   Clock clock(parameters);                       once; L2 keeps its contents between launches
//   clock.begin_launch(launch);
//   clock.issue(stream, instruction); ...          each stream in its own program order
//   clock.end_stream(stream); ...
//   clock.end_launch();
//   clock.save(path);                              read by halo.sim.profile.read_profile
//
// The result does not depend on how the streams are interleaved. Memory does: an instruction is held
// until the clock reaches it, so run `starved()` whenever `issue` returns true.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace halo::timing {

enum class Pipe : uint8_t { Scalar, Vector, Cube, Mte1, Mte2, Mte3, Fixpipe, All };
enum class Memory : uint8_t { None, GM, UB, L1, L0A, L0B, L0C, BT, FB };

enum class Kind : uint8_t {
  Vector,       // Anything on the Vector pipe, copies from UB to UB included.
  Copy,         // Anything on MTE1, MTE2, MTE3 or Fixpipe. A fill has no source memory.
  Mmad,
  SetFlag,      // `pipe` sets flag `id` for `peer`.
  WaitFlag,     // `pipe` waits for flag `id` from `peer`.
  Barrier,      // On `pipe`, which may be All.
  CrossSet,     // `pipe` signals `id` in `mode`.
  CrossWait,    // Stops issue until counter `id` is above 0.
  ScalarLoad,   // One element at `src[0]`, in UB or GM.
  ScalarStore,  // One element at `dst`.
  Scalar,       // A call that only keeps the scalar unit busy, priced by `name`: EnQue, SetVectorMask ...
};

enum Trait : uint16_t {
  kCountForm = 1 << 0,   // Vector: the count form, which sets and restores the mask mode.
  kSetsMask = 1 << 1,    // Vector: a mask form with isSetMask.
  kReadsDst = 1 << 2,    // Vector: dst is a source too (Axpy, MulAddDst ...). Mmad: accumulates.
  kReformats = 1 << 3,   // Copy: ND to NZ, or NZ to ND.
  kBypassesL2 = 1 << 4,  // Copy: the global tensor has CACHE_MODE_DISABLE.
  kAtomic = 1 << 5,      // Copy: read-modify-write in GM.
  kImage = 1 << 6,       // Copy: a 3D load; see `image_stride` and `image_width`.
  kHf32 = 1 << 7,        // Mmad: float32 operands in HF32 mode.
  kImplicit = 1 << 8,    // A flag or barrier that the vendor's compiler inserts.
  kInteger = 1 << 9,     // Vector: on integers. Only the profile's counters depend on it.
};

// Where an instruction reads or writes. Strides are pitches, from start to start, in bytes.
struct Operand {
  // On chip, the offset in `memory`. In GM, any address that is the same on every run, keeps tensors
  // apart and starts each on a multiple of 512, as the device's allocator does.
  uint64_t address = 0;
  uint32_t block_stride = 0;  // Vector: between the 32-byte blocks of a repeat. Dense is 32.
  uint64_t stride = 0;        // Vector: between repeats (dense is 256). Copy: between bursts.
  uint8_t blocks = 0;         // Vector: blocks that one repeat touches, 1 to 8, after masking.
  Memory memory = Memory::None;
};

struct Instruction {
  Kind kind = Kind::Scalar;
  Pipe pipe = Pipe::Scalar;
  Pipe peer = Pipe::Scalar;
  uint8_t id = 0;
  uint8_t mode = 0;          // CrossSet: 0, 1 or 2. Mmad and Fixpipe: unitFlag.
  uint8_t element_bits = 0;  // Vector: of the widest operand. Mmad: of A. Copy: of the destination.
  uint16_t traits = 0;
  const char* name = "";     // The Ascend C call, such as "Add". Must stay valid during the launch.
  uint32_t line = 0;         // In the kernel's main source; 0 if it has none there.
  uint32_t scalar_work = 0;  // take_scalar_work(), just before this call.

  // Vector: repeats (for the count form, rounded up). Copy: bursts; rows, for ND to NZ and a row-major
  // Fixpipe; fractals, for LoadData. With several matrices, all their rows.
  uint32_t repeats = 0;
  uint32_t burst_bytes = 0;  // Copy: of one burst; on the GM side if there is one, else at the destination.
  uint16_t m = 0, n = 0, k = 0;
  uint16_t image_stride = 0, image_width = 0;  // kImage: strideW, and the width of the output image.
  Operand dst, src[2];                         // An unused one has Memory::None.
};

// The streams of a launch are numbered block by block: the block's Cube core, then its Vector cores.
struct Launch {
  std::string label;
  uint32_t blocks = 1;
  uint32_t cubes_per_block = 0;    // 0 or 1
  uint32_t vectors_per_block = 1;  // 0, 1 or 2
  bool mixed = false;              // A MIX task type, 1_0 included.
};

class Clock {
 public:
  // `parameters` is the text from halo.sim.profile.clock_parameters.
  explicit Clock(const std::string& parameters);
  ~Clock();

  // Puts a range of GM in L2, as if it had just been read. For warm runs, before the first launch.
  void warm(uint64_t address, uint64_t bytes);

  void begin_launch(const Launch& launch);
  // Returns true when this stream is far enough ahead that another should run.
  bool issue(uint32_t stream, const Instruction& instruction);
  void end_stream(uint32_t stream, uint32_t scalar_work = 0);
  // The stream whose next instruction the clock needs in order to go on, or -1 if none.
  int64_t starved();
  // Every stream must have ended. Throws std::logic_error if a wait can never be satisfied.
  void end_launch();

  // For GetSystemCycle: the cycle that the scalar unit of `stream` has reached so far, which may lag.
  uint64_t cycle(uint32_t stream);

  void save(const std::string& path) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// The work of the kernel's own C++ since the last call. The kernel must have been compiled with
// -fsanitize-coverage=trace-pc, and its assembly passed through halo.sim.profile.weigh_scalar_work.
uint32_t take_scalar_work();

}  // namespace halo::timing
