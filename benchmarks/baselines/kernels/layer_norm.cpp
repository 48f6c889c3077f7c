// y = (x - mean) / sqrt(variance + 1e-5) g + b, over each row of float16.
#include "common.h"
#include "rows.h"

struct Norm {
  __aicore__ inline Norm(Arena& arena, GM_ADDR x, GM_ADDR g, GM_ADDR b, GM_ADDR y)
      : xGm(Streamed<half>(x)),
        yGm(Global<half>(y)),
        rows(arena),
        gain(arena.Low<float>(kWidth, true)),
        bias(arena.Low<float>(kWidth, true)),
        in(arena.Low<half>(kBuffers * kTile)),
        out(arena.Low<half>(kBuffers * kTile)),
        wide(arena.High<float>(kTile)),
        squares(arena.High<float>(kTile)) {
    LoadWeights(gain, out, g);
    LoadWeights(bias, squares.ReinterpretCast<half>(), b);
  }

  __aicore__ inline void Load(uint32_t tile, uint32_t slot) { DataCopy(in[slot * kTile], xGm[tile * kTile], kTile); }

  __aicore__ inline void Compute(uint32_t, uint32_t slot) {
    Cast(wide, in[slot * kTile], RoundMode::CAST_NONE, kTile);
    rows.Reduce<false>(wide);
    Muls(rows.stats, rows.stats, 1.0f / int32_t(kWidth), kRows);
    rows.Subtract(wide);
    rows.Normalise(wide, squares, 1e-5f);
    for (uint32_t row = 0; row < kRows; ++row) Mul(wide[row * kWidth], wide[row * kWidth], gain, kWidth);
    for (uint32_t row = 0; row < kRows; ++row) Add(wide[row * kWidth], wide[row * kWidth], bias, kWidth);
    Cast(out[slot * kTile], wide, RoundMode::CAST_RINT, kTile);
  }

  __aicore__ inline void Store(uint32_t tile, uint32_t slot) { DataCopy(yGm[tile * kTile], out[slot * kTile], kTile); }

  GlobalTensor<half> xGm, yGm;
  Rows rows;
  LocalTensor<float> gain, bias;
  LocalTensor<half> in, out;
  LocalTensor<float> wide, squares;
};

extern "C" __global__ __aicore__ void layer_norm(GM_ADDR x, GM_ADDR g, GM_ADDR b, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Run<Norm>(kHeight / kRows, x, g, b, y);
}
