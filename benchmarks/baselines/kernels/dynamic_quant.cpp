// For each row of float16: scale = max |x| / 127, and q = rint(x / scale) as int8.
#include "common.h"
#include "rows.h"

struct Quantise {
  __aicore__ inline Quantise(Arena& arena, GM_ADDR x, GM_ADDR q, GM_ADDR scale)
      : xGm(Streamed<half>(x)),
        qGm(Global<int8_t>(q)),
        scaleGm(Global<float>(scale)),
        rows(arena),
        scales(arena.Low<float>(kBuffers * kStats)),
        out(arena.Low<int8_t>(kBuffers * kTile)),
        in(arena.Low<half>(kBuffers * kTile)),
        wide(arena.High<float>(kTile)),
        work(arena.High<float>(kTile)) {}

  __aicore__ inline void Load(uint32_t tile, uint32_t slot) { DataCopy(in[slot * kTile], xGm[tile * kTile], kTile); }

  __aicore__ inline void Compute(uint32_t, uint32_t slot) {
    Cast(wide, in[slot * kTile], RoundMode::CAST_NONE, kTile);
    Abs(work, wide, kTile);
    rows.Reduce<true>(work);
    Muls(scales[slot * kStats], rows.stats, 1.0f / 127.0f, kRows);
    rows.Invert(127.0f);
    rows.Multiply(wide);
    // Rounding in float32 first keeps the step through float16 exact.
    Cast(wide, wide, RoundMode::CAST_RINT, kTile);
    Cast(in[slot * kTile], wide, RoundMode::CAST_NONE, kTile);
    Cast(out[slot * kTile], in[slot * kTile], RoundMode::CAST_NONE, kTile);
  }

  __aicore__ inline void Store(uint32_t tile, uint32_t slot) {
    DataCopy(qGm[tile * kTile], out[slot * kTile], kTile);
    DataCopyPad(scaleGm[tile * kRows], scales[slot * kStats], DataCopyExtParams{1, kRows * 4, 0, 0, 0});
  }

  GlobalTensor<half> xGm;
  GlobalTensor<int8_t> qGm;
  GlobalTensor<float> scaleGm;
  Rows rows;
  LocalTensor<float> scales;
  LocalTensor<int8_t> out;
  LocalTensor<half> in;
  LocalTensor<float> wide, work;
};

extern "C" __global__ __aicore__ void dynamic_quant(GM_ADDR x, GM_ADDR q, GM_ADDR scale) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Run<Quantise>(kHeight / kRows, x, q, scale);
}
