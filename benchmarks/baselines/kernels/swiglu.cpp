// y = a b / (1 + exp(-a)) on bfloat16, where a and b are the halves of each row of x.
#include "common.h"

constexpr uint32_t kTile = kRows * kWidth;

struct Gate {
  __aicore__ inline Gate(Arena& arena, GM_ADDR x, GM_ADDR y)
      : xGm(Streamed<bfloat16_t>(x)),
        yGm(Global<bfloat16_t>(y)),
        in(arena.Low<bfloat16_t>(kBuffers * 2 * kTile)),
        out(arena.Low<bfloat16_t>(kBuffers * kTile)),
        work(arena.High<float>(kTile, true)),
        gate(arena.High<float>(kTile)) {}

  __aicore__ inline void Load(uint32_t tile, uint32_t slot) {
    DataCopyParams halves{kRows, kWidth / 16, kWidth / 16, 0};
    DataCopy(in[slot * 2 * kTile], xGm[tile * 2 * kTile], halves);
    DataCopy(in[slot * 2 * kTile + kTile], xGm[tile * 2 * kTile + kWidth], halves);
  }

  __aicore__ inline void Compute(uint32_t, uint32_t slot) {
    Cast(gate, in[slot * 2 * kTile], RoundMode::CAST_NONE, kTile);
    Muls(work, gate, -1.0f, kTile);
    Exp(work, work, kTile);
    Adds(work, work, 1.0f, kTile);
    Div(gate, gate, work, kTile);
    Cast(work, in[slot * 2 * kTile + kTile], RoundMode::CAST_NONE, kTile);
    Mul(gate, gate, work, kTile);
    Cast(out[slot * kTile], gate, RoundMode::CAST_RINT, kTile);
  }

  __aicore__ inline void Store(uint32_t tile, uint32_t slot) { DataCopy(yGm[tile * kTile], out[slot * kTile], kTile); }

  GlobalTensor<bfloat16_t> xGm, yGm;
  LocalTensor<bfloat16_t> in, out;
  LocalTensor<float> work, gate;
};

extern "C" __global__ __aicore__ void swiglu(GM_ADDR x, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  static_assert(kHeight % kRows == 0, "unsupported sizes");
  Run<Gate>(kHeight / kRows, x, y);
}
