#include "arithmetic.h"

#include <cmath>

namespace halo {
namespace {

constexpr size_t kChunk = 512;

template <class T, class F>
void each(void* dst, const void* a, const void* b, size_t count, F f) {
  T* out = static_cast<T*>(dst);
  const T *x = static_cast<const T*>(a), *y = static_cast<const T*>(b ? b : a);
  HALO_EACH_LANE(i, count) out[i] = f(x[i], y[i]);
}

// These two work in double, so their result is the nearest float in all but a few cases in a million. They
// are written out so that they run on vectors, and give the same bits on every host.
inline float exponential(float value) {
  constexpr double kRounder = 0x1.8p52;
  const double x = value < -110 ? -110 : value > 90 ? 90 : value;
  const double shifted = x * 1.4426950408889634 + kRounder;
  const double r = x - (shifted - kRounder) * 0.6931471805599453, r2 = r * r;
  const double high =
      (1. / 24 + r * (1. / 120)) +
      r2 * ((1. / 720 + r * (1. / 5040)) + r2 * ((1. / 40320 + r * (1. / 362880)) + r2 * (1. / 3628800)));
  const double series = (1 + r) + r2 * ((0.5 + r * (1. / 6)) + r2 * high);
  return float(series * __builtin_bit_cast(double, (__builtin_bit_cast(uint64_t, shifted) + 1023) << 52));
}

inline float logarithm(float value) {
  const bool is_tiny = value < 0x1p-126f;
  const int32_t bits = __builtin_bit_cast(int32_t, is_tiny ? value * 0x1p24f : value);
  const int32_t exponent = int32_t(uint32_t(bits) - 0x3f3504f3) >> 23;  // Leaves a fraction around 1.
  const double fraction = __builtin_bit_cast(float, uint32_t(bits) - (uint32_t(exponent) << 23));
  const double s = (fraction - 1) / (fraction + 1), s2 = s * s;
  const double series =
      1 +
      s2 * (1. / 3 +
            s2 * (1. / 5 + s2 * (1. / 7 + s2 * (1. / 9 + s2 * (1. / 11 + s2 * (1. / 13 + s2 * (1. / 15)))))));
  const float result = float((exponent - (is_tiny ? 24 : 0)) * 0.6931471805599453 + 2 * s * series);
  return value > 0 ? (value < INFINITY ? result : value) : value == 0 ? -INFINITY : NAN;
}

// The estimates keep 8 bits after the leading one.
inline float rough(float value) {
  return __builtin_bit_cast(float, __builtin_bit_cast(uint32_t, value) & 0xffff8000);
}
inline float relu(float value) { return value <= 0 ? 0 : value; }

void on_floats(Op op, float* dst, const float* a, const float* b, float s, size_t count) {
#define HALO_CASE(name, value) \
  case Op::name:               \
    return each<float>(dst, a, b, count, [=](float x, [[maybe_unused]] float y) { return value; })
  switch (op) {
    HALO_CASE(Add, x + y);
    HALO_CASE(Sub, x - y);
    HALO_CASE(Mul, x * y);
    HALO_CASE(Div, x / y);
    HALO_CASE(Max, maximum(x, y));
    HALO_CASE(Min, minimum(x, y));
    HALO_CASE(AddRelu, relu(x + y));
    HALO_CASE(SubRelu, relu(x - y));
    HALO_CASE(Exp, exponential(x));
    HALO_CASE(Ln, logarithm(x));
    HALO_CASE(Abs, std::fabs(x));
    HALO_CASE(Reciprocal, rough(1 / x));
    HALO_CASE(Sqrt, std::sqrt(x));
    HALO_CASE(Rsqrt, rough(1 / std::sqrt(x)));
    HALO_CASE(Relu, relu(x));
    HALO_CASE(Adds, x + s);
    HALO_CASE(Muls, x * s);
    HALO_CASE(Maxs, maximum(x, s));
    HALO_CASE(Mins, minimum(x, s));
    HALO_CASE(LeakyRelu, x < 0 ? x * s : x);
    default: __builtin_unreachable();
  }
#undef HALO_CASE
}

// Sums and products wrap.
template <class T>
void on_integers(const Formula& formula, void* dst, const void* a, const void* b, size_t count) {
  const T s = T(formula.scalar);
  constexpr uint32_t kBits = sizeof(T) * 8, kSign = std::is_signed_v<T> ? 1u << (kBits - 1) : 0;
  const uint32_t shift = uint32_t(s), rounding = formula.mode && shift && kSign;
#define HALO_CASE(name, value) \
  case Op::name: return each<T>(dst, a, b, count, [=](T x, [[maybe_unused]] T y) { return T(value); })
  switch (formula.op) {
    HALO_CASE(Add, uint32_t(x) + uint32_t(y));
    HALO_CASE(Sub, uint32_t(x) - uint32_t(y));
    HALO_CASE(Mul, uint32_t(x) * uint32_t(y));
    HALO_CASE(Max, x > y ? x : y);
    HALO_CASE(Min, x < y ? x : y);
    HALO_CASE(And, x & y);
    HALO_CASE(Or, x | y);
    HALO_CASE(Not, ~x);
    HALO_CASE(AddRelu, std::max<T>(uint32_t(x) + uint32_t(y), 0));
    HALO_CASE(SubRelu, std::max<T>(uint32_t(x) - uint32_t(y), 0));
    HALO_CASE(Relu, x > 0 ? x : 0);
    HALO_CASE(Adds, uint32_t(x) + uint32_t(s));
    HALO_CASE(Muls, uint32_t(x) * uint32_t(s));
    HALO_CASE(Maxs, x > s ? x : s);
    HALO_CASE(Mins, x < s ? x : s);
    // A signed type keeps its sign bit.
    HALO_CASE(ShiftLeft, (uint32_t(uint64_t(x) << shift) & ~kSign) | (uint32_t(x) & kSign));
    HALO_CASE(ShiftRight, (int64_t(x) >> shift) + (int64_t(x) >> (shift - rounding) & rounding));
    default: __builtin_unreachable();
  }
#undef HALO_CASE
}

void in_one_step(const Formula& formula, void* dst, const void* a, const void* b, size_t count) {
  switch (formula.to) {
    case Type::I8: return on_integers<int8_t>(formula, dst, a, b, count);
    case Type::I16: return on_integers<int16_t>(formula, dst, a, b, count);
    case Type::U16: return on_integers<uint16_t>(formula, dst, a, b, count);
    case Type::I32: return on_integers<int32_t>(formula, dst, a, b, count);
    case Type::U32: return on_integers<uint32_t>(formula, dst, a, b, count);
    default: break;
  }
  const float scalar = as_float(formula.from, formula.scalar);
  if (formula.from == Type::F32) {
    return on_floats(formula.op, static_cast<float*>(dst), static_cast<const float*>(a),
                     static_cast<const float*>(b), scalar, count);
  }
  alignas(64) float x[kChunk], y[kChunk];
  widen(formula.from, x, a, count);
  if (b) widen(formula.from, y, b, count);
  on_floats(formula.op, x, x, b ? y : nullptr, scalar, count);
  narrow(formula.to, dst, x, count);
}

// How many times the fused calls round is not published, so nothing may count on once.
void in_steps(const Formula& f, void* dst, const void* a, const void* b, size_t count) {
  alignas(64) float partial[kChunk], other[kChunk];
  const auto step = [&](Op op, Type to, Type from, void* out, const void* x, const void* y) {
    in_one_step({op, to, from, 0, f.scalar}, out, x, y, count);
  };
  switch (f.op) {
    case Op::Axpy:
    case Op::MulAddDst:
      step(f.op == Op::Axpy ? Op::Muls : Op::Mul, f.to, f.from, partial, a, b);
      return step(Op::Add, f.to, f.to, dst, partial, dst);
    case Op::FusedMulAdd:
    case Op::FusedMulAddRelu:
      step(Op::Mul, f.to, f.to, partial, a, dst);
      return step(f.op == Op::FusedMulAdd ? Op::Add : Op::AddRelu, f.to, f.to, dst, partial, b);
    case Op::MulCast:
    case Op::AddReluCast:
    case Op::SubReluCast:
      widen(f.from, partial, a, count);
      widen(f.from, other, b, count);
      step(f.op == Op::MulCast       ? Op::Mul
           : f.op == Op::AddReluCast ? Op::AddRelu
                                     : Op::SubRelu,
           Type::F32, Type::F32, partial, partial, other);
      return cast(f.to, Type::F32, RoundMode::CAST_RINT, dst, partial, count);
    case Op::AddDeqRelu:
      step(Op::Add, Type::I32, Type::I32, other, a, b);
      in_steps({Op::Cast, f.to, f.from, 0, f.scalar}, dst, other, nullptr, count);
      return step(Op::Relu, f.to, f.to, dst, dst, nullptr);
    case Op::Cast:
      if (f.from != Type::I32 || f.to != Type::F16)
        return cast(f.to, f.from, RoundMode(f.mode), dst, a, count);
      widen(Type::I32, partial, a, count);
      on_floats(Op::Muls, partial, partial, nullptr, as_float(Type::F16, f.scalar), count);
      return narrow(Type::F16, dst, partial, count);
    default: return in_one_step(f, dst, a, b, count);
  }
}

}  // namespace

void compute(const Formula& formula, void* dst, const void* a, const void* b, size_t count) {
  const size_t to = width(formula.to), from = width(formula.from);
  if (formula.op == Op::Copy) {
    std::memmove(dst, a, count * to / 8);
  } else if (formula.op == Op::Duplicate && to == 16) {
    std::fill_n(static_cast<uint16_t*>(dst), count, uint16_t(formula.scalar));
  } else if (formula.op == Op::Duplicate) {
    std::fill_n(static_cast<uint32_t*>(dst), count, uint32_t(formula.scalar));
  } else {
    for (size_t done = 0; done < count; done += kChunk) {
      const auto source = [&](const void* base) {
        return base ? static_cast<const char*>(base) + done * from / 8 : nullptr;
      };
      in_steps(formula, static_cast<char*>(dst) + done * to / 8, source(a), source(b),
               std::min(kChunk, count - done));
    }
  }
}

void combine_atomically(Fold fold, Type type, void* dst, const void* src, size_t bytes) {
  const Op op = fold == Fold::Sum ? Op::Add : fold == Fold::Max ? Op::Max : Op::Min;
  compute({op, type, type, 0, 0}, dst, dst, src, bytes * 8 / width(type));
}

}  // namespace halo
