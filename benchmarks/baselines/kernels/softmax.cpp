// Softmax over each row of float16.
#include "common.h"
#include "rows.h"

struct RowSoftmax {
  __aicore__ inline RowSoftmax(Arena& arena, GM_ADDR x, GM_ADDR y)
      : xGm(Streamed<half>(x)),
        yGm(Global<half>(y)),
        rows(arena),
        in(arena.Low<half>(kBuffers * kTile)),
        out(arena.Low<half>(kBuffers * kTile)),
        wide(arena.High<float>(kTile)) {}

  __aicore__ inline void Load(uint32_t tile, uint32_t slot) { DataCopy(in[slot * kTile], xGm[tile * kTile], kTile); }

  __aicore__ inline void Compute(uint32_t, uint32_t slot) {
    Cast(wide, in[slot * kTile], RoundMode::CAST_NONE, kTile);
    rows.Reduce<true>(wide);
    rows.Subtract(wide);
    Exp(wide, wide, kTile);
    rows.Reduce<false>(wide);
    rows.Invert(1.0f);
    rows.Multiply(wide);
    Cast(out[slot * kTile], wide, RoundMode::CAST_RINT, kTile);
  }

  __aicore__ inline void Store(uint32_t tile, uint32_t slot) { DataCopy(yGm[tile * kTile], out[slot * kTile], kTile); }

  GlobalTensor<half> xGm, yGm;
  Rows rows;
  LocalTensor<half> in, out;
  LocalTensor<float> wide;
};

extern "C" __global__ __aicore__ void softmax(GM_ADDR x, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Run<RowSoftmax>(kHeight / kRows, x, y);
}
