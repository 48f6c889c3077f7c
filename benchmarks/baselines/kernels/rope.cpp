// Rotates the halves a, b of each head of 128 float16 to a c - b s and b c + a s, with 64 angles for each token.
#include "common.h"

constexpr uint32_t kHead = 2 * kLanes, kToken = kHeads * kHead, kTile = kRows * kToken;

struct Rotate {
  __aicore__ inline Rotate(Arena& arena, GM_ADDR x, GM_ADDR cosine, GM_ADDR sine, GM_ADDR y)
      : xGm(Streamed<half>(x)),
        yGm(Global<half>(y)),
        cosGm(Global<float>(cosine)),
        sinGm(Global<float>(sine)),
        cosines(arena.Low<float>(kBuffers * kRows * kLanes)),
        sines(arena.Low<float>(kBuffers * kRows * kLanes)),
        in(arena.Low<half>(kBuffers * kTile)),
        out(arena.Low<half>(kBuffers * kTile)),
        wide(arena.High<float>(kTile)),
        crossed(arena.High<float>(kTile)) {}

  __aicore__ inline void Load(uint32_t tile, uint32_t slot) {
    DataCopy(in[slot * kTile], xGm[tile * kTile], kTile);
    DataCopy(cosines[slot * kRows * kLanes], cosGm[tile * kRows * kLanes], kRows * kLanes);
    DataCopy(sines[slot * kRows * kLanes], sinGm[tile * kRows * kLanes], kRows * kLanes);
  }

  __aicore__ inline void Compute(uint32_t, uint32_t slot) {
    BinaryRepeatParams byAngle{1, 1, 1, 8, 8, 0}, halves{1, 1, 1, 16, 16, 16};
    Cast(wide, in[slot * kTile], RoundMode::CAST_NONE, kTile);
    for (uint32_t row = 0; row < kRows; ++row) {
      Mul(crossed[row * kToken], wide[row * kToken], sines[(slot * kRows + row) * kLanes], uint64_t(kLanes), 2 * kHeads,
          byAngle);
    }
    for (uint32_t row = 0; row < kRows; ++row) {
      Mul(wide[row * kToken], wide[row * kToken], cosines[(slot * kRows + row) * kLanes], uint64_t(kLanes), 2 * kHeads,
          byAngle);
    }
    Sub(wide, wide, crossed[kLanes], uint64_t(kLanes), kRows * kHeads, halves);
    Add(wide[kLanes], wide[kLanes], crossed, uint64_t(kLanes), kRows * kHeads, halves);
    Cast(out[slot * kTile], wide, RoundMode::CAST_RINT, kTile);
  }

  __aicore__ inline void Store(uint32_t tile, uint32_t slot) { DataCopy(yGm[tile * kTile], out[slot * kTile], kTile); }

  GlobalTensor<half> xGm, yGm;
  GlobalTensor<float> cosGm, sinGm;
  LocalTensor<float> cosines, sines;
  LocalTensor<half> in, out;
  LocalTensor<float> wide, crossed;
};

extern "C" __global__ __aicore__ void rope(GM_ADDR x, GM_ADDR cosine, GM_ADDR sine, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  static_assert(kHeight % kRows == 0 && kRows * kHeads < 256, "unsupported sizes");
  Run<Rotate>(kHeight / kRows, x, cosine, sine, y);
}
