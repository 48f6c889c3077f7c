// z = x + y, on kCount float16.
#include "common.h"

struct Sum {
  __aicore__ inline Sum(Arena& arena, GM_ADDR x, GM_ADDR y, GM_ADDR z)
      : xGm(Streamed<half>(x)),
        yGm(Streamed<half>(y)),
        zGm(Global<half>(z)),
        a(arena.Low<half>(kBuffers * kTile)),
        sum(arena.Low<half>(kBuffers * kTile)),
        b(arena.High<half>(kBuffers * kTile, true)) {}

  __aicore__ inline static uint32_t Count(uint32_t tile) {
    return kCount - tile * kTile < kTile ? kCount - tile * kTile : kTile;
  }

  __aicore__ inline void Load(uint32_t tile, uint32_t slot) {
    DataCopy(a[slot * kTile], xGm[tile * kTile], Count(tile));
    DataCopy(b[slot * kTile], yGm[tile * kTile], Count(tile));
  }

  __aicore__ inline void Compute(uint32_t tile, uint32_t slot) {
    Add(sum[slot * kTile], a[slot * kTile], b[slot * kTile], Count(tile));
  }

  __aicore__ inline void Store(uint32_t tile, uint32_t slot) {
    DataCopy(zGm[tile * kTile], sum[slot * kTile], Count(tile));
  }

  GlobalTensor<half> xGm, yGm, zGm;
  LocalTensor<half> a, sum, b;
};

extern "C" __global__ __aicore__ void add(GM_ADDR x, GM_ADDR y, GM_ADDR z) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Run<Sum>((kCount + kTile - 1) / kTile, x, y, z);
}
