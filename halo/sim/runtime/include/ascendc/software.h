// The calls of the basic API that are no instruction: the vendor's headers build them from others, and so
// does this one. A fault names the inner call, at the kernel's line.
#pragma once

#include "copy.h"
#include "elementwise.h"
#include "entry.h"
#include "pipe.h"
#include "rearrange.h"
#include "scalar.h"
#include "sync.h"

namespace halo {

// One side of a sliced copy, as rows along its first dimension.
struct Slices {
  HALO_INLINE uint32_t size(uint32_t i) const { return has_sizes ? along[i].shapeValue : shape.shape[i]; }
  HALO_INLINE uint32_t count(uint32_t i, uint32_t piece = 1) const {
    return (along[i].endIndex - along[i].startIndex + 1 + along[i].stride) / (piece + along[i].stride);
  }
  HALO_CALL uint32_t rows() const {
    uint32_t rows = 1;
    for (uint32_t i = 1; i < rank; ++i) rows *= count(i);
    return rows;
  }
  HALO_CALL uint32_t start_of(uint32_t row) const {
    uint32_t start = along[0].startIndex;
    for (uint32_t i = 1, pitch = size(0); i < rank; row /= count(i), pitch *= size(i), ++i)
      start += (along[i].startIndex + row % count(i) * (1 + along[i].stride)) * pitch;
    return start;
  }

  const AscendC::SliceInfo* along;
  uint32_t rank;
  bool has_sizes;
  AscendC::ShapeInfo shape;
};

// Calls copy(first element of dst, first of src, bursts) for each row. Gaps in UB are counted in blocks.
template <class Dst, class Src, class Copy>
HALO_INLINE void copy_slices(const Dst& dst, const Src& src, const AscendC::SliceInfo* dst_along,
                             const AscendC::SliceInfo* src_along, uint32_t rank, bool is_inward, Copy copy) {
  constexpr uint32_t kSize = sizeof(typename Dst::PrimType);
  const bool has_sizes = src_along[0].shapeValue;
  const Slices to = {dst_along, rank, has_sizes, dst.GetShapeInfo()};
  const Slices from = {src_along, rank, has_sizes, src.GetShapeInfo()};
  const uint32_t bytes = src_along[0].burstLen * 32;
  const AscendC::DataCopyExtParams bursts(from.count(0, bytes / kSize), bytes,
                                          src_along[0].stride * kSize / (is_inward ? 1 : 32),
                                          dst_along[0].stride * kSize / (is_inward ? 32 : 1), 0);
  for (uint32_t row = 0; row < from.rows(); ++row)
    copy(dst[to.start_of(row)], src[from.start_of(row)], bursts);
}

// Fills GM from the part of UB that the TPipe has not given out, at most `most_bytes` at a time.
template <class T>
HALO_INLINE void fill_global(const char* name, const AscendC::GlobalTensor<T>& dst, uint64_t count, T value,
                             uint32_t most_bytes, Site site) {
  AscendC::LocalTensor<T> rest;
  AscendC::PopStackBuffer<T, AscendC::TPosition::LCM>(rest, site);
  const uint64_t piece = (rest.GetLength() < most_bytes ? rest.GetLength() : most_bytes) / sizeof(T);
  AscendC::Duplicate(rest, value, piece, site);
  sync::order(name, PIPE_V, PIPE_MTE3, site);
  for (uint64_t done = 0; done < count; done += piece) {
    const uint32_t bytes = (count - done < piece ? count - done : piece) * sizeof(T);
    AscendC::DataCopyPad(dst[done], rest, AscendC::DataCopyExtParams(1, bytes, 0, 0, 0), site);
  }
}

}  // namespace halo

namespace AscendC {

template <class T>
HALO_CALL void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const SliceInfo dstAlong[],
                        const SliceInfo srcAlong[], uint32_t rank = 1, HALO_SITE) {
  halo::copy_slices(dst, src, dstAlong, srcAlong, rank, true, [&](auto to, auto from, auto bursts) {
    DataCopyPad(to, from, bursts, DataCopyPadExtParams<T>(), site);
  });
}
template <class T>
HALO_CALL void DataCopy(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const SliceInfo dstAlong[],
                        const SliceInfo srcAlong[], uint32_t rank = 1, HALO_SITE) {
  halo::copy_slices(dst, src, dstAlong, srcAlong, rank, false,
                    [&](auto to, auto from, auto bursts) { DataCopyPad(to, from, bursts, site); });
}

template <class T>
HALO_CALL void InitOutput(GlobalTensor<T> dst, uint32_t count, T value = {}, HALO_SITE) {
  if ASCEND_IS_AIV
    halo::fill_global("InitOutput", dst, count, value, MAX_REPEAT_TIMES * ONE_BLK_SIZE, site);
}
template <class T>
HALO_CALL void InitGlobalMemory(GlobalTensor<T>& dst, uint64_t count, T value, HALO_SITE) {
  if ASCEND_IS_AIV {
    halo::fill_global("InitGlobalMemory", dst, count, value, MAX_REPEAT_TIMES * ONE_REPEAT_BYTE_SIZE, site);
    PipeBarrier<PIPE_MTE3>(site);
  }
}
template <class T>
HALO_INLINE void Fill(GlobalTensor<T>& dst, uint64_t count, T value, HALO_SITE) {
  InitGlobalMemory(dst, count, value, site);
}

// On A2 scores are sorted as they are, so there is nothing to join.
template <class T>
HALO_INLINE void Concat(LocalTensor<T>& joined, const LocalTensor<T>& scores, const LocalTensor<T>&,
                        int32_t) {
  joined = scores;
}
template <class T, bool isExhaustedSuspension = false>
HALO_CALL void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& src, const uint16_t lengths[4],
                       uint32_t merged[4], uint16_t validBit, int32_t repeats, HALO_SITE) {
  MrgSort(dst, src, MrgSort4Info(lengths, isExhaustedSuspension, validBit, repeats), site);
  for (int list = 0; isExhaustedSuspension && list < 4; ++list)
    merged[list] = halo::vector::merged_count(list, site);
}
template <class T, bool isFullSort>
HALO_CALL void Sort(const LocalTensor<T>& dst, const LocalTensor<T>& scores,
                    const LocalTensor<uint32_t>& indices, LocalTensor<T>& work, int32_t repeats, HALO_SITE) {
  Sort32(dst, scores, indices, repeats, site);
  const uint32_t total = repeats * 32;
  for (uint32_t run = 32; isFullSort && run < total; run *= 4) {
    PipeBarrier<PIPE_V>(site);
    DataCopy(work, dst, GetSortLen<T>(total), site);
    PipeBarrier<PIPE_V>(site);
    for (uint32_t first = 0; first + run < total; first += 4 * run) {
      LocalTensor<T> lists[4] = {work, work, work, work};
      MrgSort4Info info;
      for (uint32_t i = 0, start = first; i < 4 && start < total; ++i, start += run) {
        lists[i] = work[GetSortOffset<T>(start)];
        info.elementLengths[i] = total - start < run ? total - start : run;
        info.validBit |= 1 << i;
      }
      MrgSort(dst[GetSortOffset<T>(first)], {lists[0], lists[1], lists[2], lists[3]}, info, site);
    }
  }
  if (isFullSort) PipeBarrier<PIPE_V>(site);
}
// A repeat takes 256 bytes of records for its scores, and for half twice that for its indices.
template <class T>
HALO_CALL void Extract(const LocalTensor<T>& scores, const LocalTensor<uint32_t>& indices,
                       const LocalTensor<T>& records, int32_t repeats, HALO_SITE) {
  uint64_t kept;
  GatherMask(scores, records, sizeof(T) == 2 ? 3 : 1, false, 0, GatherMaskParams(1, repeats, 8, 0), kept,
             site);
  PipeBarrier<PIPE_V>(site);
  GatherMask(indices, records.template ReinterpretCast<uint32_t>(), 2, false, 0,
             GatherMaskParams(1, repeats * 4 / sizeof(T), 8, 0), kept, site);
}

// Blocks take turns, in order and in rounds. The word after the blocks' slots in `work` counts the rounds.
HALO_CALL void InitDetermineComputeWorkspace(GlobalTensor<int32_t>&, LocalTensor<int32_t>& work, HALO_SITE) {
  if ASCEND_IS_AIC
    return;
  PipeBarrier<PIPE_ALL>(site);
  work.SetValue(GetBlockNum() * 8, 1, site);
}
HALO_CALL void WaitPreBlock(GlobalTensor<int32_t>& slots, LocalTensor<int32_t>& work, HALO_SITE) {
  if ASCEND_IS_AIC
    return;
  if (GetBlockIdx() == 0 && work.GetValue(GetBlockNum() * 8, site) == 1) return;
  const int64_t before = (GetBlockIdx() + GetBlockNum() - 1) % GetBlockNum();
  halo::sync::collect("WaitPreBlock", slots[before * 8].halo_pointer.address, site);
}
HALO_CALL void NotifyNextBlock(GlobalTensor<int32_t>& slots, LocalTensor<int32_t>& work, HALO_SITE) {
  if ASCEND_IS_AIC
    return;
  halo::sync::post("NotifyNextBlock", slots[GetBlockIdx() * 8].halo_pointer.address, site);
  work.SetValue(GetBlockNum() * 8, work.GetValue(GetBlockNum() * 8, site) + 1, site);
}

// Every waiter waits for every arriver, and no arriver gets more than a round ahead.
template <PipeMode mode>
class GroupBarrier {
  static_assert(mode == PipeMode::MTE3_MODE, "a GroupBarrier has only MTE3_MODE");

 public:
  HALO_INLINE GroupBarrier(uint8_t* workspace, uint32_t arrivers, uint32_t waiters)
      : workspace_(uint64_t(workspace)), arrivers_(arrivers), waiters_(waiters) {}
  HALO_CALL void Arrive(uint32_t index, HALO_SITE) {
    for (uint32_t i = 0; has_arrived_ && i < waiters_; ++i)
      halo::sync::collect("Arrive", slot(index, 64 + i), site);
    for (uint32_t i = 0; i < waiters_; ++i) halo::sync::post("Arrive", slot(i, index), site);
    has_arrived_ = true;
  }
  HALO_CALL void Wait(uint32_t index, HALO_SITE) {
    for (uint32_t i = 0; i < arrivers_; ++i) halo::sync::collect("Wait", slot(index, i), site);
    for (uint32_t i = 0; i < arrivers_; ++i) halo::sync::post("Wait", slot(i, 64 + index), site);
  }
  HALO_INLINE uint64_t GetWorkspaceLen() const {
    return slot(arrivers_ > waiters_ ? arrivers_ : waiters_, 0) - workspace_;
  }

 private:
  HALO_INLINE uint64_t slot(uint32_t reader, uint32_t writer) const {
    return workspace_ + reader * 512 + writer;
  }

  uint64_t workspace_;
  uint32_t arrivers_, waiters_;
  bool has_arrived_ = false;
};

template <class T>
class TensorDesc {
 public:
  HALO_INLINE void SetShapeAddr(uint64_t* shape) { shape_ = shape; }
  HALO_INLINE uint64_t GetDim() const { return rank_; }
  HALO_INLINE uint64_t GetIndex() const { return index_; }
  HALO_INLINE uint64_t GetShape(uint32_t dimension) const { return shape_[dimension]; }
  HALO_INLINE T* GetDataPtr() const { return data_; }
  HALO_INLINE GlobalTensor<T> GetDataObj() const {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(data_);
    return tensor;
  }

 private:
  friend class ListTensorDesc;
  uint64_t* shape_ = nullptr;
  T* data_ = nullptr;
  uint32_t rank_ = 0, index_ = 0;
};

// A list of tensors in GM, in words of 8 bytes: the byte at which the pointers start; for each tensor a word
// with its rank, then its shape; then the pointers. The first rank has the length of the list above it.
class ListTensorDesc {
 public:
  HALO_INLINE ListTensorDesc() {}
  HALO_INLINE ListTensorDesc(void* list, uint32_t = ~0u, uint32_t = ~0u) { Init(list); }
  HALO_INLINE void Init(void* list, uint32_t = ~0u, uint32_t = ~0u) {
    words_.SetGlobalBuffer(static_cast<uint64_t*>(list));
  }
  HALO_CALL uint32_t GetSize(HALO_SITE) const {
    const uint64_t head = words_.GetValue(1, site), rank = uint32_t(head);
    return head >> 32 ? head >> 32 : (words_.GetValue(0, site) / 8 - 1) / (rank ? 1 + rank : 2);
  }
  template <class T>
  HALO_CALL T* GetDataPtr(uint32_t index, HALO_SITE) const {
    return reinterpret_cast<T*>(words_.GetValue(words_.GetValue(0, site) / 8 + index, site));
  }
  template <class T>
  HALO_CALL void GetDesc(TensorDesc<T>& desc, uint32_t index, HALO_SITE) const {
    desc.rank_ = words_.GetValue(1, site), desc.index_ = index, desc.data_ = GetDataPtr<T>(index, site);
    for (uint32_t i = 0; i < desc.rank_; ++i)
      desc.shape_[i] = words_.GetValue(2 + index * (1 + desc.rank_) + i, site);
  }

 private:
  GlobalTensor<uint64_t> words_;
};

}  // namespace AscendC
