// y = x / sqrt(mean(x^2) + 1e-6) g, over each row of bfloat16.
#include "common.h"
#include "rows.h"

struct Norm {
  __aicore__ inline Norm(Arena& arena, GM_ADDR x, GM_ADDR g, GM_ADDR y)
      : xGm(Streamed<bfloat16_t>(x)),
        yGm(Global<bfloat16_t>(y)),
        rows(arena),
        gain(arena.Low<float>(kWidth, true)),
        in(arena.Low<bfloat16_t>(kBuffers * kTile)),
        out(arena.Low<bfloat16_t>(kBuffers * kTile)),
        wide(arena.High<float>(kTile)),
        squares(arena.High<float>(kTile)) {
    LoadWeights(gain, out, g);
  }

  __aicore__ inline void Load(uint32_t tile, uint32_t slot) { DataCopy(in[slot * kTile], xGm[tile * kTile], kTile); }

  __aicore__ inline void Compute(uint32_t, uint32_t slot) {
    Cast(wide, in[slot * kTile], RoundMode::CAST_NONE, kTile);
    rows.Normalise(wide, squares, 1e-6f);
    for (uint32_t row = 0; row < kRows; ++row) Mul(wide[row * kWidth], wide[row * kWidth], gain, kWidth);
    Cast(out[slot * kTile], wide, RoundMode::CAST_RINT, kTile);
  }

  __aicore__ inline void Store(uint32_t tile, uint32_t slot) { DataCopy(yGm[tile * kTile], out[slot * kTile], kTile); }

  GlobalTensor<bfloat16_t> xGm, yGm;
  Rows rows;
  LocalTensor<float> gain;
  LocalTensor<bfloat16_t> in, out;
  LocalTensor<float> wide, squares;
};

extern "C" __global__ __aicore__ void rms_norm(GM_ADDR x, GM_ADDR g, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Run<Norm>(kHeight / kRows, x, g, y);
}
