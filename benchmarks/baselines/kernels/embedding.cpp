// y[t] = table[ids[t]], for kHeight rows of kWidth float16. Rows pass through UB untouched.
#include "common.h"

constexpr uint32_t kTile = kRows * kWidth;

extern "C" __global__ __aicore__ void embedding(GM_ADDR table, GM_ADDR ids, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Arena arena;
  LocalTensor<half> rows = arena.Low<half>(kBuffers * kTile);
  GlobalTensor<half> tableGm = Streamed<half>(table), yGm = Global<half>(y);
  GlobalTensor<int32_t> idsGm = Global<int32_t>(ids);
  uint32_t first = GetBlockIdx() * kHeight / kBlocks, last = (GetBlockIdx() + 1) * kHeight / kBlocks;
  for (uint32_t slot = 0; slot < kBuffers; ++slot) SetFlag<HardEvent::MTE3_MTE2>(slot);
  for (uint32_t top = first, slot = 0; top < last; top += kRows, slot = (slot + 1) % kBuffers) {
    uint32_t count = last - top < kRows ? last - top : kRows;
    WaitFlag<HardEvent::MTE3_MTE2>(slot);
    for (uint32_t row = 0; row < count; ++row) {
      DataCopy(rows[slot * kTile + row * kWidth], tableGm[uint64_t(idsGm.GetValue(top + row)) * kWidth], kWidth);
    }
    Order<HardEvent::MTE2_MTE3>(slot);
    DataCopy(yGm[top * kWidth], rows[slot * kTile], count * kWidth);
    SetFlag<HardEvent::MTE3_MTE2>(slot);
  }
  for (uint32_t slot = 0; slot < kBuffers; ++slot) WaitFlag<HardEvent::MTE3_MTE2>(slot);
  PipeBarrier<PIPE_ALL>();
}
