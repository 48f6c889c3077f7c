// The types that the vendor's compiler supplies, and the enumerations and constants of Ascend C.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <type_traits>

// One instruction to the kernel: out of line, so that its body is compiled once and never counted as
// the kernel's scalar work.
#if defined(__clang__)
#define HALO_CALL __attribute__((noinline, no_sanitize("coverage", "thread"))) inline
#elif __GNUC__ >= 12
#define HALO_CALL __attribute__((noinline, no_sanitize_coverage, no_sanitize_thread)) inline
#else
#define HALO_CALL __attribute__((noinline, no_sanitize_thread)) inline
#endif
#define HALO_INLINE __attribute__((always_inline)) inline

namespace halo {

// Rounds to nearest even.
HALO_CALL constexpr uint16_t half_bits(float value) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, value);
  const uint32_t sign = (bits >> 16) & 0x8000, size = bits & 0x7fffffff;
  if (size > 0x7f800000) return sign | 0x7e00;
  if (size >= 0x477ff000) return sign | 0x7c00;
  if (size >= 0x38800000) return sign | ((size - 0x38000000 + 0xfff + ((size >> 13) & 1)) >> 13);
  // Beside 0.5 the last place of a float is that of a subnormal half, so the addition rounds for us.
  return sign | (__builtin_bit_cast(uint32_t, __builtin_bit_cast(float, size) + 0.5f) - 0x3f000000);
}

HALO_CALL constexpr float half_value(uint16_t bits) {
  const uint32_t sign = uint32_t(bits & 0x8000) << 16, size = uint32_t(bits & 0x7fff) << 13;
  if (size >= 0x0f800000) return __builtin_bit_cast(float, sign | 0x7f800000 | size);
  const float scaled = __builtin_bit_cast(float, size) * 0x1p112f;
  return __builtin_bit_cast(float, sign | __builtin_bit_cast(uint32_t, scaled));
}

struct LiteralZero;

}  // namespace halo

struct half {
  half() = default;
  HALO_INLINE constexpr half(float value) : halo_bits(halo::half_bits(value)) {}
  HALO_INLINE constexpr operator float() const { return halo::half_value(halo_bits); }
  HALO_INLINE constexpr half operator-() const { return half(-float(*this)); }
  uint16_t halo_bits;
};

// The scalar unit has no half arithmetic: cast to float and back.
#define HALO_NO_HALF_ARITHMETIC(op)                                                  \
  half operator op(half, half) = delete;                                             \
  template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>               \
  half operator op(half, T) = delete;                                                \
  template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>               \
  half operator op(T, half) = delete;                                                \
  HALO_INLINE constexpr float operator op(half a, float b) { return float(a) op b; } \
  HALO_INLINE constexpr float operator op(float a, half b) { return a op float(b); }
HALO_NO_HALF_ARITHMETIC(+)
HALO_NO_HALF_ARITHMETIC(-)
HALO_NO_HALF_ARITHMETIC(*)
HALO_NO_HALF_ARITHMETIC(/)
#undef HALO_NO_HALF_ARITHMETIC

// It has no scalar casts. A literal 0 passes, as the vendor's own structs are initialised with one.
struct bfloat16_t {
  bfloat16_t() = default;
  HALO_INLINE constexpr bfloat16_t(halo::LiteralZero*) : halo_bits(0) {}
  uint16_t halo_bits;
};

enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_FIX, PIPE_ALL };
enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };
enum pad_t { PAD_NONE };
// Hosts pass these by number.
enum QuantMode_t {
  NoQuant,
  F322F16,
  VREQ8 = 8,
  REQ8,
  VDEQF16,
  DEQF16,
  F322BF16 = 16,
  VQF322B8_PRE = 23,
  QF322B8_PRE
};

enum KernelMetaType : uint8_t {
  KERNEL_TYPE_AIV_ONLY,
  KERNEL_TYPE_AIC_ONLY,
  KERNEL_TYPE_MIX_AIV_1_0,
  KERNEL_TYPE_MIX_AIC_1_0,
  KERNEL_TYPE_MIX_AIC_1_1,
  KERNEL_TYPE_MIX_AIC_1_2,
};

namespace AscendC {

struct int4b_t {
  uint8_t halo_bits;
};

using TEventID = int8_t;
using TTagType = int32_t;

// clang-format off
enum class TPosition : int32_t {
  GM, A1, A2, B1, B2, C1, C2, CO1, CO2, VECIN, VECOUT, VECCALC, LCM = VECCALC, SPM, SHM = SPM, TSCM,
  C2PIPE2GM, MAX
};
using QuePosition = TPosition;

#define HALO_HARD_EVENTS(X)                                                                             \
  X(MTE2, MTE1) X(MTE1, MTE2) X(MTE1, M) X(M, MTE1) X(MTE2, V) X(V, MTE2) X(MTE3, V) X(V, MTE3) X(M, V) \
  X(V, M) X(V, V) X(MTE3, MTE1) X(MTE1, MTE3) X(MTE1, V) X(MTE2, M) X(M, MTE2) X(V, MTE1) X(M, FIX)     \
  X(FIX, M) X(MTE3, MTE2) X(MTE2, MTE3) X(S, V) X(V, S) X(S, MTE2) X(MTE2, S) X(S, MTE3) X(MTE3, S)     \
  X(MTE2, FIX) X(FIX, MTE2) X(FIX, S) X(M, S) X(FIX, MTE3) X(MTE1, FIX) X(FIX, MTE1) X(FIX, FIX)
#define HALO_EVENT_NAME(from, to) from##_##to,
enum class HardEvent : uint8_t { HALO_HARD_EVENTS(HALO_EVENT_NAME) MAX };
#undef HALO_EVENT_NAME
// clang-format on

enum class Hardware : uint8_t { GM, UB, L1, L0A, L0B, L0C, BIAS, FIXBUF, MAX };
enum class RoundMode : uint8_t {
  CAST_NONE,
  CAST_RINT,
  CAST_FLOOR,
  CAST_CEIL,
  CAST_ROUND,
  CAST_TRUNC,
  CAST_ODD
};
enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class ReduceOrder : uint8_t { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };
enum class MaskMode : uint8_t { NORMAL, COUNTER };
enum class CacheLine : uint64_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst : uint64_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum class CacheMode : uint8_t {
  CACHE_MODE_DISABLE,
  CACHE_MODE_NORMAL,
  CACHE_MODE_LAST,
  CACHE_MODE_PERSISTENT = 4
};
enum class CacheRwMode : uint8_t { READ = 1, WRITE, RW };
enum class MemDsbT : uint8_t { ALL, DDR, UB, SEQ };
enum class GatherMaskMode : uint8_t { VERSION_V1, VERSION_V2 };
enum class HF32Mode { ENABLE, DISABLE };
enum class HF32TransMode { NEAREST_ZERO, NEAREST_EVEN };
enum class PipeMode : uint8_t { SCALAR_MODE, MTE3_MODE };
enum class DataFormat : uint8_t { ND, NZ, NCHW, NC1HWC0, NHWC, NCDHW, NDC1HWC0, FRACTAL_Z_3D };

constexpr int32_t MIX = 0, AIC = 1, AIV = 2;
constexpr uint64_t MASK_PLACEHOLDER = 0, FULL_MASK = ~uint64_t{0};
constexpr uint64_t MASK_PLACEHOLDER_LIST[2] = {0, 0};
constexpr uint64_t RESERVED_WORKSPACE = 16 * 1024 * 1024;
constexpr uint16_t ONE_BLK_SIZE = 32, ONE_REPEAT_BYTE_SIZE = 256;
constexpr int32_t DEFAULT_BLK_NUM = 8, DEFAULT_BLK_STRIDE = 1, DEFAULT_C0_SIZE = 32, DEFAULT_BLOCK_SIZE = 256;
constexpr uint8_t DEFAULT_REPEAT_STRIDE = 8, HALF_DEFAULT_REPEAT_STRIDE = 4,
                  ONE_FOURTH_DEFAULT_REPEAT_STRIDE = 2;
constexpr uint8_t B16_DATA_NUM_PER_BLOCK = 16, B32_DATA_NUM_PER_BLOCK = 8, VDEQ_TENSOR_SIZE = 16;
constexpr int32_t B16_DATA_NUM_PER_REPEAT = 128, B32_DATA_NUM_PER_REPEAT = 64;
constexpr int32_t MAX_REPEAT_TIMES = 255, BLOCK_CUBE = 16, CUBE_MAX_SIZE = 256, ONE_BYTE_BIT_SIZE = 8;
constexpr int32_t NCHW_CONV_ADDR_LIST_SIZE = 16, MRG_SORT_ELEMENT_LEN = 4, PAD_SIZE = 4, K_MAX_DIM = 8;
constexpr uint32_t TOTAL_UB_SIZE = 192 * 1024, TMP_UB_OFFSET = 184 * 1024, TMP_UB_SIZE = 8 * 1024;
constexpr int32_t TOTAL_VEC_LOCAL_SIZE = 184 * 1024;
constexpr uint32_t TOTAL_L1_SIZE = 512 * 1024 - 128, TOTAL_L0A_SIZE = 64 * 1024, TOTAL_L0B_SIZE = 64 * 1024;
constexpr uint32_t TOTAL_L0C_SIZE = 128 * 1024;

template <class A, class B>
struct IsSameType : std::is_same<A, B> {};
template <bool condition, class A, class B>
struct Conditional : std::conditional<condition, A, B> {};
template <class T, class... Options>
constexpr bool SupportType() {
  return (std::is_same_v<T, Options> || ...);
}
template <class T>
using PrimT = T;

namespace Std {
using std::conditional, std::conditional_t, std::enable_if, std::enable_if_t, std::is_same, std::is_same_v;

template <class T>
HALO_INLINE T min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
HALO_INLINE T max(T a, T b) {
  return a > b ? a : b;
}
}  // namespace Std

}  // namespace AscendC
