// The chip's arithmetic, on arrays. A destination is one of its sources or overlaps none.
#pragma once

#include "basics.h"

// A loop whose steps do not depend on each other, so that the host may run them as vectors.
#if defined(__clang__)
#define HALO_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define HALO_INDEPENDENT _Pragma("GCC ivdep")
#endif
#define HALO_EACH_LANE(i, count) HALO_INDEPENDENT for (size_t i = 0, i##_end = (count); i < i##_end; ++i)

namespace halo {

// Everything that a lane-by-lane call computes from, but its operands.
struct Formula {
  Op op;
  Type to, from;
  uint8_t mode;     // Cast: a RoundMode. ShiftRight: whether it rounds.
  uint64_t scalar;  // Or the scale of a dequantisation.
};

void compute(const Formula&, void* dst, const void* a, const void* b, size_t count);
void cast(Type to, Type from, RoundMode, void* dst, const void* src, size_t count);
void combine_atomically(Fold, Type, void* dst, const void* src, size_t bytes);

// Exact, but for 32- and 64-bit integers, which round to nearest even.
void widen(Type from, float* dst, const void* src, size_t count);
// To a floating type, rounding to nearest even.
void narrow(Type to, void* dst, const float* src, size_t count);

inline float as_float(Type type, uint64_t bits) {
  float value;
  widen(type, &value, &bits, 1);
  return value;
}

// The scale keeps 10 bits after its leading one. An 8-bit result has an offset of 9 bits, too.
inline float dequantized(float value, uint64_t word, bool to_byte) {
  value *= __builtin_bit_cast(float, uint32_t(word) & 0xffffe000);
  return to_byte ? std::clamp(__builtin_rintf(value), -256.f, 255.f) + (int64_t(word << 18) >> 55) : value;
}

// NaN wins, and -0 is below +0.
inline float maximum(float a, float b) {
  const float equal =
      __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, a) & __builtin_bit_cast(uint32_t, b));
  return a == b ? equal : a > b ? a : a < b ? b : a + b;
}
inline float minimum(float a, float b) {
  const float equal =
      __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, a) | __builtin_bit_cast(uint32_t, b));
  return a == b ? equal : a < b ? a : a > b ? b : a + b;
}

}  // namespace halo
