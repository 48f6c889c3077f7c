// y = x.T on float16, in tiles of kRows x kColumns.
#include "common.h"

// Rows an odd number of blocks apart put a column's 16 blocks in 16 bank groups.
constexpr uint32_t kGap = kAvoidConflicts != 0 ? 1 : 0;
constexpr uint32_t kInPitch = kColumns + 16 * kGap, kOutPitch = kRows + 16 * kGap;
constexpr uint32_t kAcross = kWidth / kColumns;

struct Turn {
  __aicore__ inline Turn(Arena& arena, GM_ADDR x, GM_ADDR y)
      : xGm(Streamed<half>(x)),
        yGm(Global<half>(y)),
        in(arena.Low<half>(kBuffers * kRows * kInPitch)),
        out(arena.High<half>(kBuffers * kColumns * kOutPitch)) {}

  __aicore__ inline void Load(uint32_t tile, uint32_t slot) {
    DataCopy(in[slot * kRows * kInPitch], xGm[tile / kAcross * kRows * kWidth + tile % kAcross * kColumns],
             DataCopyParams{kRows, kColumns / 16, (kWidth - kColumns) / 16, kGap});
  }

  // One instruction turns 16 rows, 16 columns a repeat.
  __aicore__ inline void Compute(uint32_t, uint32_t slot) {
    uint64_t from[16], to[16];
    for (uint32_t top = 0; top < kRows; top += 16) {
      uint64_t source = (uint64_t)in[slot * kRows * kInPitch + top * kInPitch].GetPhyAddr();
      uint64_t target = (uint64_t)out[slot * kColumns * kOutPitch + top].GetPhyAddr();
      for (uint32_t i = 0; i < 16; ++i) {
        from[i] = source + i * kInPitch * 2;
        to[i] = target + i * kOutPitch * 2;
      }
      TransDataTo5HD<half>(to, from, TransDataTo5HDParams{false, false, kColumns / 16, kOutPitch, 1});
    }
  }

  __aicore__ inline void Store(uint32_t tile, uint32_t slot) {
    DataCopy(yGm[tile % kAcross * kColumns * kHeight + tile / kAcross * kRows], out[slot * kColumns * kOutPitch],
             DataCopyParams{kColumns, kRows / 16, kGap, (kHeight - kRows) / 16});
  }

  GlobalTensor<half> xGm, yGm;
  LocalTensor<half> in, out;
};

extern "C" __global__ __aicore__ void transpose(GM_ADDR x, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  static_assert(kHeight % kRows == 0 && kWidth % kColumns == 0, "unsupported sizes");
  Run<Turn>(kHeight / kRows * kAcross, x, y);
}
