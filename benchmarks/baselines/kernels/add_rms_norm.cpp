// h = x + r, rounded to float16, and y = h / sqrt(mean(h^2) + 1e-6) g over each row.
#include "common.h"
#include "rows.h"

struct Norm {
  __aicore__ inline Norm(Arena& arena, GM_ADDR x, GM_ADDR r, GM_ADDR g, GM_ADDR h, GM_ADDR y)
      : xGm(Streamed<half>(x)),
        rGm(Streamed<half>(r)),
        hGm(Global<half>(h)),
        yGm(Global<half>(y)),
        rows(arena),
        gain(arena.Low<float>(kWidth, true)),
        residual(arena.Low<half>(kBuffers * kTile, true)),
        in(arena.Low<half>(kBuffers * kTile)),
        out(arena.Low<half>(kBuffers * kTile)),
        sum(arena.Low<half>(kBuffers * kTile)),
        wide(arena.High<float>(kTile)),
        squares(arena.High<float>(kTile)) {
    LoadWeights(gain, out, g);
  }

  __aicore__ inline void Load(uint32_t tile, uint32_t slot) {
    DataCopy(in[slot * kTile], xGm[tile * kTile], kTile);
    DataCopy(residual[slot * kTile], rGm[tile * kTile], kTile);
  }

  __aicore__ inline void Compute(uint32_t, uint32_t slot) {
    Add(sum[slot * kTile], in[slot * kTile], residual[slot * kTile], kTile);
    Cast(wide, sum[slot * kTile], RoundMode::CAST_NONE, kTile);
    rows.Normalise(wide, squares, 1e-6f);
    for (uint32_t row = 0; row < kRows; ++row) Mul(wide[row * kWidth], wide[row * kWidth], gain, kWidth);
    Cast(out[slot * kTile], wide, RoundMode::CAST_RINT, kTile);
  }

  __aicore__ inline void Store(uint32_t tile, uint32_t slot) {
    DataCopy(hGm[tile * kTile], sum[slot * kTile], kTile);
    DataCopy(yGm[tile * kTile], out[slot * kTile], kTile);
  }

  GlobalTensor<half> xGm, rGm, hGm, yGm;
  Rows rows;
  LocalTensor<float> gain;
  LocalTensor<half> residual, in, out, sum;
  LocalTensor<float> wide, squares;
};

extern "C" __global__ __aicore__ void add_rms_norm(GM_ADDR x, GM_ADDR r, GM_ADDR g, GM_ADDR h, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Run<Norm>(kHeight / kRows, x, r, g, h, y);
}
