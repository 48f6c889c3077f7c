// Kernels whose time depends on where their operands lie in UB.
#include "kernel_operator.h"
using namespace AscendC;

// Adds 4096 floats `times` times. The operands are at these byte addresses.
extern "C" __global__ __aicore__ void add_at(uint32_t times, uint32_t first, uint32_t second, uint32_t result,
                                             uint32_t broadcasts) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  TPipe pipe;
  TBuf<TPosition::VECCALC> whole;
  pipe.InitBuffer(whole, 188416);
  LocalTensor<float> ub = whole.Get<float>();
  Duplicate(ub, 0.0f, 188416 / 4);
  PipeBarrier<PIPE_V>();
  uint8_t blockStride = broadcasts != 0 ? 0 : 1, repeatStride = broadcasts != 0 ? 1 : 8;
  BinaryRepeatParams strides{1, blockStride, 1, 8, repeatStride, 8};
  for (uint32_t i = 0; i < times; ++i) {
    Add(ub[result / 4], ub[first / 4], ub[second / 4], uint64_t(64), 64, strides);
    PipeBarrier<PIPE_V>();
  }
}

// Rearranges a square float16 matrix from row-major to [size / 16][size][16], on 6 x 8 blocks.
extern "C" __global__ __aicore__ void to_nz(GM_ADDR x, GM_ADDR y, uint32_t size) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  constexpr uint32_t kRows = 144, kColumns = 128, kRowBands = 6, kColumnBands = 8;
  GlobalTensor<half> from, to;
  from.SetGlobalBuffer((__gm__ half*)x);
  to.SetGlobalBuffer((__gm__ half*)y);
  TPipe pipe;
  TQue<TPosition::VECIN, 2> in;
  TQue<TPosition::VECOUT, 2> out;
  pipe.InitBuffer(in, 2, kRows * kColumns * 2);
  pipe.InitBuffer(out, 2, kRows * kColumns * 2);

  uint32_t band = GetBlockIdx() / kColumnBands, tileRows = (size + kRows - 1) / kRows;
  uint32_t longer = tileRows % kRowBands, width = size / kColumnBands;
  uint32_t first = band * (tileRows / kRowBands) + (band < longer ? band : longer);
  uint32_t last = first + tileRows / kRowBands + (band < longer ? 1 : 0);
  uint32_t left = GetBlockIdx() % kColumnBands * width;
  for (uint32_t top = first * kRows; top < last * kRows; top += kRows) {
    uint16_t rows = size - top < kRows ? size - top : kRows;
    for (uint32_t column = left; column < left + width; column += kColumns) {
      LocalTensor<half> tile = in.AllocTensor<half>();
      DataCopy(tile, from[top * size + column], DataCopyParams{rows, kColumns / 16, uint16_t((size - kColumns) / 16), 0});
      in.EnQue(tile);
      tile = in.DeQue<half>();
      LocalTensor<half> turned = out.AllocTensor<half>();
      Copy(turned, tile, uint64_t(128), uint8_t(rows), CopyRepeatParams{kRows, 1, 1, 8});
      out.EnQue(turned);
      in.FreeTensor(tile);
      turned = out.DeQue<half>();
      DataCopy(to[column * size + top * 16], turned,
               DataCopyParams{kColumns / 16, rows, uint16_t(kRows - rows), uint16_t(size - rows)});
      out.FreeTensor(turned);
    }
  }
}
