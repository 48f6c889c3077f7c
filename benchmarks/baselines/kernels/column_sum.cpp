// The sum of the kHeight rows of a float32 matrix. Each block sums some rows, and adds its part atomically.
#include "common.h"

constexpr uint32_t kTile = kRows * kWidth;

struct Columns {
  __aicore__ inline Columns(Arena& arena, GM_ADDR x)
      : xGm(Streamed<float>(x)), in(arena.Low<float>(kBuffers * kTile)), total(arena.High<float>(kWidth, true)) {
    Duplicate(total, 0.0f, kWidth);
  }

  __aicore__ inline void Load(uint32_t tile, uint32_t slot) { DataCopy(in[slot * kTile], xGm[tile * kTile], kTile); }

  __aicore__ inline void Compute(uint32_t, uint32_t slot) {
    for (uint32_t row = 0; row < kRows; ++row) Add(total, total, in[slot * kTile + row * kWidth], kWidth);
  }

  __aicore__ inline void Store(uint32_t, uint32_t) {}

  GlobalTensor<float> xGm;
  LocalTensor<float> in, total;
};

extern "C" __global__ __aicore__ void column_sum(GM_ADDR x, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIV_1_0);
  static_assert(kHeight % kRows == 0, "unsupported sizes");
  Arena arena;
  Columns kernel(arena, x);
  if (GetBlockIdx() == 0) {
    Order<HardEvent::V_MTE3>(5);
    DataCopy(Global<float>(y), kernel.total, kWidth);
    Order<HardEvent::MTE3_V>(5);
  }
  // Signalled now and awaited after the work, so the clearing of y delays nobody.
  CrossCoreSetFlag<0, PIPE_MTE3>(0);
  Pipeline(kernel, kHeight / kRows);
  CrossCoreWaitFlag(0);
  Order<HardEvent::V_MTE3>(5);
  SetAtomicAdd<float>();
  DataCopy(Global<float>(y), kernel.total, kWidth);
  SetAtomicNone();
  PipeBarrier<PIPE_ALL>();
}
