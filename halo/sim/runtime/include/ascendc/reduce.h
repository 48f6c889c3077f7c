// Reductions. Whole* take the mask before the repeats, Block* and Pair* after them.
#pragma once

#include "tensor.h"

namespace AscendC {

// clang-format off
#define HALO_REDUCE(fold, span, order)                                                             \
  halo::vector::reduce(halo::Fold::fold, halo::Span::span, dst.halo_view, src.halo_view, order,    \
                       {isSetMask, mask, repeats, 1, srcBlkStride, dstRepStride, srcRepStride}, site)

#define HALO_PART_REDUCE(name, fold, span)                                                         \
  template <class T, bool isSetMask = true>                                                        \
  HALO_CALL void name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t repeats,       \
                      halo::ReductionMask mask, int64_t dstRepStride, int64_t srcBlkStride,            \
                      int64_t srcRepStride, HALO_SITE) {                                           \
    HALO_REDUCE(fold, span, ReduceOrder::ORDER_ONLY_VALUE);                                        \
  }
HALO_PART_REDUCE(BlockReduceSum, Sum, Block)
HALO_PART_REDUCE(BlockReduceMax, Max, Block)
HALO_PART_REDUCE(BlockReduceMin, Min, Block)
HALO_PART_REDUCE(PairReduceSum, Sum, Pair)

#define HALO_EXTREME(fold)                                                                                    \
  template <class T, bool isSetMask = true>                                                                   \
  HALO_CALL void WholeReduce##fold(const LocalTensor<T>& dst, const LocalTensor<T>& src, halo::ReductionMask mask, \
                                   int64_t repeats, int64_t dstRepStride, int64_t srcBlkStride,               \
                                   int64_t srcRepStride, ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX,  \
                                   HALO_SITE) {                                                               \
    HALO_REDUCE(fold, Repeat, order);                                                                         \
  }                                                                                                           \
  template <class T>                                                                                          \
  HALO_CALL void Reduce##fold(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work, \
                              int64_t count, bool calIndex = false, HALO_SITE) {                              \
    halo::vector::reduce_all(halo::Fold::fold, dst.halo_view, src.halo_view, work.halo_view, calIndex,        \
                             halo::Lanes(count), site);                                                       \
  }                                                                                                           \
  template <class T>                                                                                          \
  HALO_CALL void Reduce##fold(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work, \
                              halo::ReductionMask mask, int64_t repeats, int64_t srcRepStride,                    \
                              bool calIndex = false, HALO_SITE) {                                             \
    halo::vector::reduce_all(halo::Fold::fold, dst.halo_view, src.halo_view, work.halo_view, calIndex,        \
                             {true, mask, repeats, 1, 1, 1, srcRepStride}, site);                             \
  }
HALO_EXTREME(Max)
HALO_EXTREME(Min)
// clang-format on

template <class T, bool isSetMask = true>
HALO_CALL void WholeReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, halo::ReductionMask mask,
                              int64_t repeats, int64_t dstRepStride, int64_t srcBlkStride,
                              int64_t srcRepStride, HALO_SITE) {
  HALO_REDUCE(Sum, Repeat, ReduceOrder::ORDER_ONLY_VALUE);
}
template <class T, bool isSetMask = true>
HALO_CALL void RepeatReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t repeats,
                               uint64_t mask, int64_t /* dstBlkStride */, int64_t srcBlkStride,
                               int64_t dstRepStride, int64_t srcRepStride, HALO_SITE) {
  HALO_REDUCE(Sum, Repeat, ReduceOrder::ORDER_ONLY_VALUE);
}

#undef HALO_REDUCE
#undef HALO_PART_REDUCE
#undef HALO_EXTREME

template <class T, bool isSetMask = true>
HALO_CALL void ReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work,
                         int64_t count, HALO_SITE) {
  halo::vector::reduce_all(halo::Fold::Sum, dst.halo_view, src.halo_view, work.halo_view, false,
                           halo::Lanes(count, isSetMask), site);
}
template <class T>
HALO_CALL void ReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work,
                         halo::ReductionMask mask, int64_t repeats, int64_t srcRepStride, HALO_SITE) {
  halo::vector::reduce_all(halo::Fold::Sum, dst.halo_view, src.halo_view, work.halo_view, false,
                           {true, mask, repeats, 1, 1, 1, srcRepStride}, site);
}

// What the last reduction left in its register.
template <class T>
HALO_CALL T GetAccVal(HALO_SITE) {
  const uint64_t bits = halo::vector::reduction_register(false, site);
  T value;
  __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}
template <class T>
HALO_CALL void GetReduceMaxMinCount(T& value, T& index, HALO_SITE) {
  value = GetAccVal<T>(site);
  const uint64_t bits = halo::vector::reduction_register(true, site);
  __builtin_memcpy(static_cast<void*>(&index), &bits, sizeof(T));
}
template <class T>
HALO_INLINE T GetReduceRepeatSumSpr(HALO_SITE) {
  return GetAccVal<T>(site);
}
template <class T>
HALO_INLINE void GetReduceRepeatMaxMinSpr(T& value, T& index, HALO_SITE) {
  GetReduceMaxMinCount(value, index, site);
}

}  // namespace AscendC
