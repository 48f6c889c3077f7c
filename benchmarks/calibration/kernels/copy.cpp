// Reads a float16 matrix tile by tile, to UB or to L1, and does nothing with it.
#include "kernel_operator.h"
using namespace AscendC;

struct Walk {
  uint32_t rows, columns, tileRows, tileColumns;
  uint32_t slices, passes;  // Each slice of columns is read `passes` times before the next.
  uint32_t shared;          // Every block reads all the rows, bypassing L2.
  uint32_t stagger;         // With `shared`: block i starts at band i * stagger.
};

template <bool toL1>
__aicore__ inline void ReadTiles(GM_ADDR x, const Walk& walk) {
  constexpr uint32_t kRoom = toL1 ? 516096 : 188416;
  GlobalTensor<half> matrix;
  matrix.SetGlobalBuffer((__gm__ half*)x);
  if (walk.shared != 0) matrix.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
  TPipe pipe;
  TBuf<toL1 ? TPosition::A1 : TPosition::VECCALC> whole;
  pipe.InitBuffer(whole, kRoom);
  LocalTensor<half> local = whole.template Get<half>();

  uint32_t block = GetBlockIdx();
  uint32_t bands = walk.rows / walk.tileRows / (walk.shared != 0 ? 1 : GetBlockNum());
  uint32_t firstBand = walk.shared != 0 ? 0 : block * bands;
  uint32_t width = walk.columns / walk.slices, tile = walk.tileRows * walk.tileColumns;
  uint32_t next = 0;
  for (uint32_t sweep = 0; sweep < walk.slices * walk.passes; ++sweep) {
    uint32_t left = sweep / walk.passes * width;
    for (uint32_t step = 0; step < bands; ++step) {
      uint32_t band = firstBand + (step + block * walk.stagger) % bands;
      GlobalTensor<half> corner = matrix[band * walk.tileRows * walk.columns + left];
      for (uint32_t column = 0; column < width; column += walk.tileColumns) {
        uint32_t count = width - column < walk.tileColumns ? width - column : walk.tileColumns;
        if ((next + tile) * 2 > kRoom) {
          PipeBarrier<PIPE_MTE2>();
          next = 0;
        }
        uint16_t rows = walk.tileRows;
        if constexpr (toL1) {
          DataCopy(local[next], corner[column], Nd2NzParams{1, rows, uint16_t(count), 0, uint16_t(walk.columns), rows, 1, 0});
        } else {
          DataCopyPad(local[next], corner[column], DataCopyExtParams{rows, count * 2, (walk.columns - count) * 2, 0, 0},
                      DataCopyPadExtParams<half>{false, 0, 0, 0});
        }
        next += tile;
      }
    }
  }
}

extern "C" __global__ __aicore__ void read_to_ub(GM_ADDR x, Walk walk) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  ReadTiles<false>(x, walk);
}

extern "C" __global__ __aicore__ void read_to_l1(GM_ADDR x, Walk walk) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
  ReadTiles<true>(x, walk);
}
