// The Vector calls that move elements between lanes: broadcasts, gathers, transposes and sorts.
#pragma once

#include "tensor.h"

namespace AscendC {

template <class T>
HALO_CALL void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t repeats,
                    const BrcbRepeatParams& p, HALO_SITE) {
  halo::vector::broadcast_blocks(dst.halo_view, src.halo_view, repeats, p, site);
}

template <class T>
HALO_CALL void CreateVecIndex(LocalTensor<T> dst, T first, int64_t count, HALO_SITE) {
  halo::vector::create_index(dst.halo_view, halo::bits_of(first), halo::Lanes(count), site);
}
template <class T>
HALO_CALL void CreateVecIndex(LocalTensor<T>& dst, T first, halo::Mask mask, int64_t repeats,
                              int64_t blockStride, int64_t repeatStride, HALO_SITE) {
  halo::vector::create_index(dst.halo_view, halo::bits_of(first),
                             {true, mask, repeats, blockStride, blockStride, repeatStride, repeatStride},
                             site);
}

template <class T>
HALO_CALL void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                      const LocalTensor<uint32_t>& offsets, int64_t base, int64_t count, HALO_SITE) {
  halo::vector::gather(dst.halo_view, src.halo_view, offsets.halo_view, base, halo::Lanes(count), site);
}
template <class T>
HALO_CALL void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                      const LocalTensor<uint32_t>& offsets, int64_t base, halo::ConstMask mask,
                      int64_t repeats, int64_t dstRepStride, HALO_SITE) {
  halo::vector::gather(dst.halo_view, src.halo_view, offsets.halo_view, base,
                       {true, mask, repeats, 1, 1, dstRepStride, 8}, site);
}
template <class T>
HALO_CALL void Gatherb(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                       const LocalTensor<uint32_t>& offsets, int64_t repeats, const GatherRepeatParams& p,
                       HALO_SITE) {
  halo::vector::gather_blocks(dst.halo_view, src.halo_view, offsets.halo_view, repeats, p, site);
}

template <class T, class U, GatherMaskMode = GatherMaskMode::VERSION_V2>
HALO_CALL void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<U>& bits,
                          bool reduceMode, int64_t mask, const GatherMaskParams& p, uint64_t& kept,
                          HALO_SITE) {
  kept =
      halo::vector::gather_mask(dst.halo_view, src.halo_view, &bits.halo_view, 0, reduceMode, mask, p, site);
}
template <class T, GatherMaskMode = GatherMaskMode::VERSION_V2>
HALO_CALL void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t pattern,
                          bool reduceMode, int64_t mask, const GatherMaskParams& p, uint64_t& kept,
                          HALO_SITE) {
  kept = halo::vector::gather_mask(dst.halo_view, src.halo_view, nullptr, pattern, reduceMode, mask, p, site);
}

template <class T>
HALO_CALL void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, HALO_SITE) {
  halo::vector::transpose(dst.halo_view, src.halo_view, site);
}
template <class T>
HALO_CALL void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                         const LocalTensor<uint8_t>& work, const TransposeParamsExt& p, HALO_SITE) {
  halo::vector::transpose_images(dst.halo_view, src.halo_view, work.halo_view, p, site);
}
template <class T>
HALO_CALL void TransDataTo5HD(const LocalTensor<T> (&dst)[16], const LocalTensor<T> (&src)[16],
                              const TransDataTo5HDParams& p, HALO_SITE) {
  static_assert(sizeof(LocalTensor<T>) == sizeof(halo::View));
  halo::vector::transpose_blocks(halo::kType<T>, {&dst[0].halo_view, nullptr}, {&src[0].halo_view, nullptr},
                                 p, site);
}
template <class T>
HALO_CALL void TransDataTo5HD(uint64_t dst[16], uint64_t src[16], const TransDataTo5HDParams& p, HALO_SITE) {
  halo::vector::transpose_blocks(halo::kType<T>, {nullptr, dst}, {nullptr, src}, p, site);
}
// The scalar unit reads the lists, and packs each into its own first block, four addresses to a word.
template <class T>
HALO_CALL void TransDataTo5HD(const LocalTensor<uint64_t>& dst, const LocalTensor<uint64_t>& src,
                              const TransDataTo5HDParams& p, HALO_SITE) {
  uint64_t addresses[2][16];
  for (int side = 0; side < 2; ++side) {
    const LocalTensor<uint64_t>& list = side ? src : dst;
    uint64_t packed[4] = {};
    for (int i = 0; i < 16; ++i) {
      addresses[side][i] = list.GetValue(i, site);
      packed[i / 4] |= (addresses[side][i] / ONE_BLK_SIZE & 0x1fff) << i % 4 * 16;
    }
    for (int i = 0; i < 4; ++i) list.SetValue(i, packed[i], site);
  }
  halo::sync::order("TransDataTo5HD", PIPE_S, PIPE_V, site);
  TransDataTo5HD<T>(addresses[0], addresses[1], p, site);
}

template <class T>
struct MrgSortSrcList {
  HALO_INLINE MrgSortSrcList() {}
  HALO_INLINE MrgSortSrcList(const LocalTensor<T>& first, const LocalTensor<T>& second,
                             const LocalTensor<T>& third, const LocalTensor<T>& fourth)
      : src1(first), src2(second), src3(third), src4(fourth) {}
  LocalTensor<T> src1, src2, src3, src4;
};

template <class T>
HALO_CALL void Sort32(const LocalTensor<T>& dst, const LocalTensor<T>& scores,
                      const LocalTensor<uint32_t>& indices, int64_t repeats, HALO_SITE) {
  halo::vector::sort32(dst.halo_view, scores.halo_view, indices.halo_view, repeats, site);
}
template <class T>
HALO_CALL void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& src, const MrgSort4Info& p,
                       HALO_SITE) {
  const halo::View* lists[] = {&src.src1.halo_view, &src.src2.halo_view, &src.src3.halo_view,
                               &src.src4.halo_view};
  halo::vector::merge_sorted(dst.halo_view, lists, p, site);
}
HALO_CALL void GetMrgSortResult(uint16_t& first, uint16_t& second, uint16_t& third, uint16_t& fourth,
                                HALO_SITE) {
  uint16_t* counts[] = {&first, &second, &third, &fourth};
  for (int list = 0; list < 4; ++list) *counts[list] = halo::vector::merged_count(list, site);
}
template <class T>
HALO_INLINE uint32_t GetSortLen(uint32_t records) {
  return records * uint32_t(8 / sizeof(T));
}
template <class T>
HALO_INLINE uint32_t GetSortOffset(uint32_t records) {
  return GetSortLen<T>(records);
}

}  // namespace AscendC
