// The tanh form of GELU on kCount bfloat16, as x / (1 + exp(-2 u)) with u = sqrt(2 / pi) (x + 0.044715 x^3).
#include "common.h"

struct TanhGelu {
  __aicore__ inline TanhGelu(Arena& arena, GM_ADDR x, GM_ADDR y)
      : xGm(Streamed<bfloat16_t>(x)),
        yGm(Global<bfloat16_t>(y)),
        in(arena.Low<bfloat16_t>(kBuffers * kTile)),
        out(arena.Low<bfloat16_t>(kBuffers * kTile)),
        work(arena.High<float>(kTile, true)),
        wide(arena.High<float>(kTile)) {}

  __aicore__ inline void Load(uint32_t tile, uint32_t slot) { DataCopy(in[slot * kTile], xGm[tile * kTile], kTile); }

  __aicore__ inline void Compute(uint32_t, uint32_t slot) {
    Cast(wide, in[slot * kTile], RoundMode::CAST_NONE, kTile);
    Mul(work, wide, wide, kTile);
    Muls(work, work, -1.5957691f * 0.044715f, kTile);
    Adds(work, work, -1.5957691f, kTile);
    Mul(work, work, wide, kTile);
    Exp(work, work, kTile);
    Adds(work, work, 1.0f, kTile);
    Div(work, wide, work, kTile);
    Cast(out[slot * kTile], work, RoundMode::CAST_RINT, kTile);
  }

  __aicore__ inline void Store(uint32_t tile, uint32_t slot) { DataCopy(yGm[tile * kTile], out[slot * kTile], kTile); }

  GlobalTensor<bfloat16_t> xGm, yGm;
  LocalTensor<bfloat16_t> in, out;
  LocalTensor<float> work, wide;
};

extern "C" __global__ __aicore__ void gelu(GM_ADDR x, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  static_assert(kCount % kTile == 0, "unsupported sizes");
  Run<TanhGelu>(kCount / kTile, x, y);
}
