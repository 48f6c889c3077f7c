// Conversions between element types, in each of the chip's rounding modes.
#include <cmath>
#include <limits>

#include "arithmetic.h"

namespace halo {
namespace {

constexpr size_t kChunk = 512;

template <class To, class From, class F>
void each(void* dst, const void* src, size_t count, F f) {
  To* out = static_cast<To*>(dst);
  const From* in = static_cast<const From*>(src);
  HALO_EACH_LANE(i, count) out[i] = f(in[i]);
}

template <class To, class From>
void convert(void* dst, const void* src, size_t count) {
  each<To, From>(dst, src, count, [](From value) { return To(value); });
}

// The builtins spare every build of the engine the cost of <immintrin.h>.
#ifdef __F16C__
using Halves = short __attribute__((vector_size(16)));
using Floats = float __attribute__((vector_size(32)));
#endif

void widen_halves(float* dst, const uint16_t* src, size_t count) {
  size_t i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8)
    write_as<Floats>(dst + i, __builtin_ia32_vcvtph2ps256(read_as<Halves>(src + i)));
#endif
  for (; i < count; ++i) dst[i] = half_value(src[i]);
}

void narrow_to_halves(uint16_t* dst, const float* src, size_t count) {
  size_t i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8)
    write_as<Halves>(dst + i, __builtin_ia32_vcvtps2ph256(read_as<Floats>(src + i), 0));
#endif
  for (; i < count; ++i) dst[i] = half_bits(src[i]);
}

template <class Real>
Real whole(Real value, RoundMode mode) {
  switch (mode) {
    case RoundMode::CAST_FLOOR: return std::floor(value);
    case RoundMode::CAST_CEIL: return std::ceil(value);
    case RoundMode::CAST_TRUNC: return std::trunc(value);
    case RoundMode::CAST_ROUND: return std::round(value);
    case RoundMode::CAST_ODD: {
      const Real cut = std::trunc(value);
      return cut == value || std::fmod(cut, Real(2)) != 0 ? cut : cut + std::copysign(Real(1), value);
    }
    default: return std::rint(value);
  }
}

void make_whole(float* values, size_t count, RoundMode mode) {
  switch (mode) {
    case RoundMode::CAST_FLOOR:
      return each<float, float>(values, values, count, [](float x) { return std::floor(x); });
    case RoundMode::CAST_CEIL:
      return each<float, float>(values, values, count, [](float x) { return std::ceil(x); });
    case RoundMode::CAST_TRUNC:
      return each<float, float>(values, values, count, [](float x) { return std::trunc(x); });
    case RoundMode::CAST_ROUND:
      // The largest float below a half, so that the sum never rounds a smaller fraction up.
      return each<float, float>(values, values, count,
                                [](float x) { return std::trunc(x + std::copysign(0.49999997f, x)); });
    default: return each<float, float>(values, values, count, [](float x) { return std::rint(x); });
  }
}

// `value` as the floating type `to` holds it. `Real` must hold the value exactly.
template <class Real>
float round_to(Type to, Real value, RoundMode mode) {
  if (value == 0 || !std::isfinite(value)) return float(value);
  const int digits = to == Type::F16 ? 11 : to == Type::BF16 ? 8 : 24;
  const int last_place = std::max(std::ilogb(value), to == Type::F16 ? -14 : -126) - digits + 1;
  const Real rounded = std::scalbn(whole(std::scalbn(value, -last_place), mode), last_place);
  const Real largest = to == Type::F16    ? 65504
                       : to == Type::BF16 ? 0x1.fep127
                                          : std::numeric_limits<float>::max();
  if (std::fabs(rounded) <= largest) return float(rounded);
  const bool stays_finite = one_of(mode, RoundMode::CAST_TRUNC, RoundMode::CAST_ODD) ||
                            mode == (value > 0 ? RoundMode::CAST_FLOOR : RoundMode::CAST_CEIL);
  return std::copysign(stays_finite ? float(largest) : INFINITY, float(value));
}

// From whole numbers. NaN gives 0.
template <class T>
void saturate(void* dst, const float* src, size_t count) {
  using Limits = std::numeric_limits<T>;
  constexpr float kLeast = float(Limits::min()), kAbove = float(Limits::max() / 2 + 1) * 2;
  each<T, float>(dst, src, count, [=](float x) {
    const T inside = T(x >= kLeast && x < kAbove ? x : 0);
    return x >= kAbove ? Limits::max() : x < kLeast ? Limits::min() : inside;
  });
}

void to_integers(Type to, void* dst, const float* src, size_t count) {
  switch (to) {
    case Type::I8: return saturate<int8_t>(dst, src, count);
    case Type::U8: return saturate<uint8_t>(dst, src, count);
    case Type::I16: return saturate<int16_t>(dst, src, count);
    case Type::I32: return saturate<int32_t>(dst, src, count);
    case Type::I64: return saturate<int64_t>(dst, src, count);
    default:
      const auto nibble = [](float x) { return x == x ? int(std::clamp(x, -8.f, 7.f)) & 15 : 0; };
      for (size_t i = 0; i + 1 < count; i += 2)
        static_cast<uint8_t*>(dst)[i / 2] = nibble(src[i]) | nibble(src[i + 1]) << 4;
  }
}

template <class To, class From>
void between_integers(void* dst, const void* src, size_t count) {
  To values[kChunk];
  each<To, From>(values, src, count, [](From x) {
    return To(std::clamp<int64_t>(x, std::numeric_limits<To>::min(), std::numeric_limits<To>::max()));
  });
  std::memcpy(dst, values, count * sizeof(To));
}

}  // namespace

void widen(Type from, float* dst, const void* src, size_t count) {
  switch (from) {
    case Type::F16: return widen_halves(dst, static_cast<const uint16_t*>(src), count);
    case Type::BF16:
      return each<float, uint16_t>(dst, src, count,
                                   [](uint16_t x) { return __builtin_bit_cast(float, uint32_t(x) << 16); });
    case Type::I8: return convert<float, int8_t>(dst, src, count);
    case Type::U8: return convert<float, uint8_t>(dst, src, count);
    case Type::I16: return convert<float, int16_t>(dst, src, count);
    case Type::I32: return convert<float, int32_t>(dst, src, count);
    case Type::I64: return convert<float, int64_t>(dst, src, count);
    case Type::I4:
      for (size_t i = 0; i < count; ++i)
        dst[i] = int8_t(static_cast<const uint8_t*>(src)[i / 2] << (i % 2 ? 0 : 4)) >> 4;
      return;
    default: std::memcpy(dst, src, count * sizeof(float));
  }
}

void narrow(Type to, void* dst, const float* src, size_t count) {
  if (to == Type::F16) return narrow_to_halves(static_cast<uint16_t*>(dst), src, count);
  if (to == Type::F32) return void(std::memcpy(dst, src, count * sizeof(float)));
  each<uint16_t, float>(dst, src, count, [](float x) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, x);
    return uint16_t(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  });
}

// At most kChunk elements.
void cast(Type to, Type from, RoundMode mode, void* dst, const void* src, size_t count) {
  if (from == Type::I32 && to == Type::I16) return between_integers<int16_t, int32_t>(dst, src, count);
  if (from == Type::I32 && to == Type::I64) return between_integers<int64_t, int32_t>(dst, src, count);
  if (from == Type::I64 && to == Type::I32) return between_integers<int32_t, int64_t>(dst, src, count);
  alignas(64) float values[kChunk];
  widen(from, values, src, count);
  if (!one_of(to, Type::F16, Type::BF16, Type::F32)) {
    make_whole(values, count, mode);
    return to_integers(to, dst, values, count);
  }
  if (to == from) {
    each<float, float>(values, values, count, [](float x) { return x + 0.f; });  // The chip turns -0 into +0.
    make_whole(values, count, mode);
  } else if (!one_of(mode, RoundMode::CAST_NONE, RoundMode::CAST_RINT)) {
    for (size_t i = 0; i < count; ++i) {
      values[i] = from == Type::I64   ? round_to<long double>(to, static_cast<const int64_t*>(src)[i], mode)
                  : from == Type::I32 ? round_to<double>(to, static_cast<const int32_t*>(src)[i], mode)
                                      : round_to<double>(to, values[i], mode);
    }
  }
  narrow(to, dst, values, count);
}

}  // namespace halo
