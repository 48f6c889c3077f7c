// The Vector calls that work lane by lane, each in its count form and its mask form.
#pragma once

#include "tensor.h"

namespace halo {

// A scale, an offset and a sign, packed as Fixpipe takes them too.
HALO_INLINE uint64_t dequantization(float scale, int16_t offset, bool is_signed) {
  return bits_of(scale) | uint64_t(offset & 0x1ff) << 37 | uint64_t(is_signed) << 46;
}

}  // namespace halo

namespace AscendC {

// clang-format off
#define HALO_LANEWISE(name, a, b, scalar, mode, ...) \
  halo::vector::lanewise(halo::Op::name, dst.halo_view, a, b, scalar, mode, halo::Lanes(__VA_ARGS__), site)

#define HALO_BINARY_FORMS(name, op, Source, ...)                                                                \
  template <__VA_ARGS__>                                                                                        \
  HALO_CALL void name(const LocalTensor<T>& dst, const LocalTensor<Source>& a, const LocalTensor<Source>& b,    \
                      int64_t count, HALO_SITE) {                                                               \
    HALO_LANEWISE(op, &a.halo_view, &b.halo_view, 0, 0, count);                                                 \
  }                                                                                                             \
  template <__VA_ARGS__, bool isSetMask = true>                                                                 \
  HALO_CALL void name(const LocalTensor<T>& dst, const LocalTensor<Source>& a, const LocalTensor<Source>& b,    \
                      halo::Mask mask, int64_t repeats, const BinaryRepeatParams& p, HALO_SITE) {               \
    HALO_LANEWISE(op, &a.halo_view, &b.halo_view, 0, 0, isSetMask, mask, repeats, p);                           \
  }
#define HALO_BINARY(name) HALO_BINARY_FORMS(name, name, T, class T)
#define HALO_MIXED_BINARY(name) HALO_BINARY_FORMS(name, name, U, class T, class U)

#define HALO_UNARY(name)                                                                                        \
  template <class T>                                                                                            \
  HALO_CALL void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t count, HALO_SITE) {         \
    HALO_LANEWISE(name, &src.halo_view, nullptr, 0, 0, count);                                                  \
  }                                                                                                             \
  template <class T, bool isSetMask = true>                                                                     \
  HALO_CALL void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, halo::Mask mask, int64_t repeats,   \
                      const UnaryRepeatParams& p, HALO_SITE) {                                                  \
    HALO_LANEWISE(name, &src.halo_view, nullptr, 0, 0, isSetMask, mask, repeats, p);                            \
  }

#define HALO_WITH_SCALAR_FORMS(name, Source, ...)                                                               \
  template <__VA_ARGS__, bool isSetMask = true>                                                                 \
  HALO_CALL void name(const LocalTensor<T>& dst, const LocalTensor<Source>& src, Source scalar, int64_t count,  \
                      HALO_SITE) {                                                                              \
    HALO_LANEWISE(name, &src.halo_view, nullptr, halo::bits_of(scalar), 0, count, isSetMask);                   \
  }                                                                                                             \
  template <__VA_ARGS__, bool isSetMask = true>                                                                 \
  HALO_CALL void name(const LocalTensor<T>& dst, const LocalTensor<Source>& src, Source scalar,                 \
                      halo::Mask mask, int64_t repeats, const UnaryRepeatParams& p, HALO_SITE) {                \
    HALO_LANEWISE(name, &src.halo_view, nullptr, halo::bits_of(scalar), 0, isSetMask, mask, repeats, p);        \
  }
#define HALO_WITH_SCALAR(name) HALO_WITH_SCALAR_FORMS(name, T, class T)

HALO_BINARY_CALLS(HALO_BINARY)
HALO_BINARY_FORMS(MulAddRelu, FusedMulAddRelu, T, class T)
HALO_MIXED_BINARY_CALLS(HALO_MIXED_BINARY)
HALO_UNARY_CALLS(HALO_UNARY)
HALO_SCALAR_CALLS(HALO_WITH_SCALAR)
HALO_WITH_SCALAR(ShiftRight)
HALO_WITH_SCALAR_FORMS(Axpy, U, class T, class U)
// clang-format on

template <class T, bool isSetMask = true>
HALO_CALL void ShiftRight(const LocalTensor<T>& dst, const LocalTensor<T>& src, T scalar, halo::Mask mask,
                          int64_t repeats, const UnaryRepeatParams& p, bool rounds, HALO_SITE) {
  HALO_LANEWISE(ShiftRight, &src.halo_view, nullptr, halo::bits_of(scalar), rounds, isSetMask, mask, repeats,
                p);
}

template <class T, class U>
HALO_CALL void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode, int64_t count,
                    HALO_SITE) {
  HALO_LANEWISE(Cast, &src.halo_view, nullptr, 0, uint8_t(mode), count);
}
template <class T, class U, bool isSetMask = true>
HALO_CALL void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode,
                    halo::ConstMask mask, int64_t repeats, const UnaryRepeatParams& p, HALO_SITE) {
  HALO_LANEWISE(Cast, &src.halo_view, nullptr, 0, uint8_t(mode), isSetMask, mask, repeats, p);
}

// From int32_t it is a Cast. From int16_t each block of results is half filled.
#define HALO_DEQUANTIZE(name)                                                                              \
  template <class T, class U, bool isVecDeq = true, bool halfBlock = true>                                 \
  HALO_CALL void name(const LocalTensor<T>& dst, const LocalTensor<U>& src, int64_t count, HALO_SITE) {    \
    halo::vector::dequantize(dst.halo_view, src.halo_view, isVecDeq, halfBlock, halo::Lanes(count), site); \
  }                                                                                                        \
  template <class T, class U, bool isSetMask = true, bool isVecDeq = true, bool halfBlock = true>          \
  HALO_CALL void name(const LocalTensor<T>& dst, const LocalTensor<U>& src, halo::ReductionMask mask,      \
                      int64_t repeats, const UnaryRepeatParams& p, HALO_SITE) {                            \
    halo::vector::dequantize(dst.halo_view, src.halo_view, isVecDeq, halfBlock,                            \
                             {isSetMask, mask, repeats, p}, site);                                         \
  }
HALO_DEQUANTIZE(CastDeq)
HALO_DEQUANTIZE(CastDequant)
#undef HALO_DEQUANTIZE

template <class T>
HALO_CALL void Duplicate(const LocalTensor<T>& dst, T scalar, int64_t count, HALO_SITE) {
  HALO_LANEWISE(Duplicate, nullptr, nullptr, halo::bits_of(scalar), 0, count);
}
template <class T, bool isSetMask = true>
HALO_CALL void Duplicate(const LocalTensor<T>& dst, T scalar, halo::Mask mask, int64_t repeats,
                         int64_t blockStride, int64_t repeatStride, HALO_SITE) {
  HALO_LANEWISE(Duplicate, nullptr, nullptr, halo::bits_of(scalar), 0, isSetMask, mask, repeats, blockStride,
                1, repeatStride, 8);
}

template <class T, bool isSetMask = true>
HALO_CALL void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, halo::ConstMask mask,
                    int64_t repeats, const CopyRepeatParams& p, HALO_SITE) {
  HALO_LANEWISE(Copy, &src.halo_view, nullptr, 0, 0, isSetMask, mask, repeats, p.dstStride, p.srcStride,
                p.dstRepeatSize, p.srcRepeatSize);
}

#undef HALO_LANEWISE
#undef HALO_BINARY_FORMS
#undef HALO_BINARY
#undef HALO_MIXED_BINARY
#undef HALO_UNARY
#undef HALO_WITH_SCALAR_FORMS
#undef HALO_WITH_SCALAR

template <class T, class U>
HALO_CALL void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
                       CMPMODE mode, int64_t count, HALO_SITE) {
  halo::vector::compare(&dst.halo_view, a.halo_view, &b.halo_view, 0, mode, halo::Lanes(count), site);
}
template <class T, class U, bool isSetMask = true>
HALO_CALL void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
                       CMPMODE mode, halo::ConstMask mask, int64_t repeats, const BinaryRepeatParams& p,
                       HALO_SITE) {
  halo::vector::compare(&dst.halo_view, a.halo_view, &b.halo_view, 0, mode, {isSetMask, mask, repeats, p},
                        site);
}
template <class T, bool isSetMask = true>
HALO_CALL void Compare(const LocalTensor<T>& a, const LocalTensor<T>& b, CMPMODE mode, halo::ConstMask mask,
                       const BinaryRepeatParams& p, HALO_SITE) {
  halo::vector::compare(nullptr, a.halo_view, &b.halo_view, 0, mode, {isSetMask, mask, 1, p}, site);
}

#define HALO_COMPARE_WITH_SCALAR(name)                                                                      \
  template <class T, class U>                                                                               \
  HALO_CALL void name(const LocalTensor<U>& dst, const LocalTensor<T>& a, T b, CMPMODE mode, int64_t count, \
                      HALO_SITE) {                                                                          \
    halo::vector::compare(&dst.halo_view, a.halo_view, nullptr, halo::bits_of(b), mode, halo::Lanes(count), \
                          site);                                                                            \
  }                                                                                                         \
  template <class T, class U, bool isSetMask = true>                                                        \
  HALO_CALL void name(const LocalTensor<U>& dst, const LocalTensor<T>& a, T b, CMPMODE mode,                \
                      halo::ConstMask mask, int64_t repeats, const UnaryRepeatParams& p, HALO_SITE) {       \
    halo::vector::compare(&dst.halo_view, a.halo_view, nullptr, halo::bits_of(b), mode,                     \
                          {isSetMask, mask, repeats, p}, site);                                             \
  }
HALO_COMPARE_WITH_SCALAR(CompareScalar)
HALO_COMPARE_WITH_SCALAR(Compares)
#undef HALO_COMPARE_WITH_SCALAR

template <class T>
HALO_CALL void GetCmpMask(const LocalTensor<T>& dst, HALO_SITE) {
  halo::vector::move_compare_mask(dst.halo_view, false, site);
}
template <class T>
HALO_CALL void SetCmpMask(const LocalTensor<T>& src, HALO_SITE) {
  halo::vector::move_compare_mask(src.halo_view, true, site);
}

template <class T, class U>
HALO_CALL void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits, const LocalTensor<T>& a,
                      const LocalTensor<T>& b, SELMODE mode, int64_t count, HALO_SITE) {
  halo::vector::select(dst.halo_view, &bits.halo_view, a.halo_view, &b.halo_view, 0, mode, halo::Lanes(count),
                       site);
}
template <class T, class U>
HALO_CALL void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits, const LocalTensor<T>& a, T b,
                      SELMODE mode, int64_t count, HALO_SITE) {
  halo::vector::select(dst.halo_view, &bits.halo_view, a.halo_view, nullptr, halo::bits_of(b), mode,
                       halo::Lanes(count), site);
}
template <class T, class U, bool isSetMask = true>
HALO_CALL void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits, const LocalTensor<T>& a,
                      const LocalTensor<T>& b, SELMODE mode, halo::Mask mask, int64_t repeats,
                      const BinaryRepeatParams& p, HALO_SITE) {
  // The vendor's Select sets the mask whatever isSetMask says.
  halo::vector::select(dst.halo_view, &bits.halo_view, a.halo_view, &b.halo_view, 0, mode,
                       {true, mask, repeats, p}, site);
}
template <class T, class U, bool isSetMask = true>
HALO_CALL void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits, const LocalTensor<T>& a, T b,
                      SELMODE mode, halo::Mask mask, int64_t repeats, const BinaryRepeatParams& p,
                      HALO_SITE) {
  halo::vector::select(dst.halo_view, &bits.halo_view, a.halo_view, nullptr, halo::bits_of(b), mode,
                       {true, mask, repeats, p}, site);
}
// These two take the mask from its register, and their bits, the bits' address or the scalar from SetCmpMask.
template <class T, SELMODE mode>
HALO_CALL void Select(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
                      int64_t repeats, const BinaryRepeatParams& p, HALO_SITE) {
  halo::vector::select(dst.halo_view, nullptr, a.halo_view, &b.halo_view, 0, mode,
                       {false, MASK_PLACEHOLDER, repeats, p}, site);
}
template <class T, class U>
HALO_CALL void Select(const LocalTensor<T>& dst, const LocalTensor<U>& bits, const LocalTensor<T>& a,
                      int64_t repeats, const BinaryRepeatParams& p, HALO_SITE) {
  halo::vector::select(dst.halo_view, &bits.halo_view, a.halo_view, nullptr, 0,
                       SELMODE::VSEL_TENSOR_SCALAR_MODE, {false, MASK_PLACEHOLDER, repeats, p}, site);
}

template <class T, MaskMode mode = MaskMode::NORMAL>
HALO_CALL void SetVectorMask(uint64_t high, uint64_t low, HALO_SITE) {
  halo::scalar::set_mask(halo::kType<T>, high, low, false, site);
}
template <class T, MaskMode mode = MaskMode::NORMAL>
HALO_CALL void SetVectorMask(int32_t length, HALO_SITE) {
  halo::scalar::set_mask(halo::kType<T>, 0, uint64_t(int64_t(length)), mode == MaskMode::NORMAL, site);
}
HALO_INLINE void ResetMask(HALO_SITE) {
  halo::scalar::set_mask(halo::Type::F16, FULL_MASK, FULL_MASK, false, site);
}
HALO_INLINE void SetMaskCount(HALO_SITE) {
  halo::scalar::set_register("SetMaskCount", halo::Register::CounterMode, 1, site);
}
HALO_INLINE void SetMaskNorm(HALO_SITE) {
  halo::scalar::set_register("SetMaskNorm", halo::Register::CounterMode, 0, site);
}
HALO_INLINE void SetDeqScale(half scale, HALO_SITE) {
  halo::scalar::set_register("SetDeqScale", halo::Register::DeqScale, scale.halo_bits, site);
}
HALO_INLINE void SetDeqScale(float scale, int16_t offset, bool isSigned, HALO_SITE) {
  halo::scalar::set_register("SetDeqScale", halo::Register::DeqScale,
                             halo::dequantization(scale, offset, isSigned), site);
}
template <class T>
HALO_CALL void SetDeqScale(const LocalTensor<T>& table, const VdeqInfo& info, HALO_SITE) {
  for (int i = 0; i < VDEQ_TENSOR_SIZE; ++i)
    table.SetValue(i, halo::dequantization(info.vdeqScale[i], info.vdeqOffset[i], info.vdeqSignMode[i]),
                   site);
  halo::vector::set_dequantization_table(table.halo_view, site);
}

}  // namespace AscendC
