// Element-wise kernels in the style of the vendor's tutorials: a TQue of two buffers for each tensor.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t kTile = 8192;
constexpr uint32_t kRow = 256;
constexpr uint32_t kTileRows = kTile / kRow;

struct Sizes {
  uint32_t tiles;
  uint32_t tilesPerBlock;
};

struct Share {
  uint32_t first;
  uint32_t last;
};

__aicore__ inline Share ShareOfBlock(GM_ADDR sizes) {
  GlobalTensor<uint32_t> fields;
  fields.SetGlobalBuffer((__gm__ uint32_t*)sizes, 2);
  Sizes s{fields.GetValue(0), fields.GetValue(1)};
  uint32_t first = GetBlockIdx() * s.tilesPerBlock;
  uint32_t last = first + s.tilesPerBlock;
  return {first, last < s.tiles ? last : s.tiles};
}

__aicore__ inline void CopyIn(TQue<TPosition::VECIN, 2>& queue, GM_ADDR from, uint32_t tile, uint32_t count) {
  GlobalTensor<half> source;
  source.SetGlobalBuffer((__gm__ half*)from + tile * count, count);
  LocalTensor<half> local = queue.AllocTensor<half>();
  DataCopyPad(local, source, DataCopyExtParams{1, count * 2, 0, 0, 0}, DataCopyPadExtParams<half>{false, 0, 0, 0});
  queue.EnQue(local);
}

__aicore__ inline void CopyOut(TQue<TPosition::VECOUT, 2>& queue, GM_ADDR to, uint32_t tile) {
  GlobalTensor<half> target;
  target.SetGlobalBuffer((__gm__ half*)to + tile * kTile, kTile);
  LocalTensor<half> local = queue.DeQue<half>();
  DataCopyPad(target, local, DataCopyExtParams{1, kTile * 2, 0, 0, 0});
  queue.FreeTensor(local);
}

extern "C" __global__ __aicore__ void add4(GM_ADDR x1, GM_ADDR x2, GM_ADDR x3, GM_ADDR x4, GM_ADDR y, GM_ADDR sizes) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Share share = ShareOfBlock(sizes);
  TPipe pipe;
  TQue<TPosition::VECIN, 2> in1, in2, in3, in4;
  TBuf<TPosition::VECCALC> scratch;
  TQue<TPosition::VECOUT, 2> out;
  pipe.InitBuffer(in1, 2, kTile * 2);
  pipe.InitBuffer(in2, 2, kTile * 2);
  pipe.InitBuffer(in3, 2, kTile * 2);
  pipe.InitBuffer(in4, 2, kTile * 2);
  pipe.InitBuffer(scratch, kTile * 2);
  pipe.InitBuffer(out, 2, kTile * 2);
  for (uint32_t tile = share.first; tile < share.last; ++tile) {
    CopyIn(in1, x1, tile, kTile);
    CopyIn(in2, x2, tile, kTile);
    CopyIn(in3, x3, tile, kTile);
    CopyIn(in4, x4, tile, kTile);
    LocalTensor<half> a = in1.DeQue<half>();
    LocalTensor<half> b = in2.DeQue<half>();
    LocalTensor<half> c = in3.DeQue<half>();
    LocalTensor<half> d = in4.DeQue<half>();
    LocalTensor<half> partial = scratch.Get<half>();
    LocalTensor<half> sum = out.AllocTensor<half>();
    Add(partial, a, b, kTile);
    Add(partial, partial, c, kTile);
    Add(sum, partial, d, kTile);
    out.EnQue(sum);
    in1.FreeTensor(a);
    in2.FreeTensor(b);
    in3.FreeTensor(c);
    in4.FreeTensor(d);
    CopyOut(out, y, tile);
  }
}

extern "C" __global__ __aicore__ void divide_rows(GM_ADDR x, GM_ADDR divisors, GM_ADDR y, GM_ADDR sizes) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Share share = ShareOfBlock(sizes);
  TPipe pipe;
  TQue<TPosition::VECIN, 2> inRows, inDivisors;
  TQue<TPosition::VECOUT, 2> out;
  pipe.InitBuffer(inRows, 2, kTile * 2);
  pipe.InitBuffer(inDivisors, 2, kTileRows * 2);
  pipe.InitBuffer(out, 2, kTile * 2);
  for (uint32_t tile = share.first; tile < share.last; ++tile) {
    CopyIn(inRows, x, tile, kTile);
    CopyIn(inDivisors, divisors, tile, kTileRows);
    LocalTensor<half> rows = inRows.DeQue<half>();
    LocalTensor<half> divisor = inDivisors.DeQue<half>();
    LocalTensor<half> result = out.AllocTensor<half>();
    for (uint32_t row = 0; row < kTileRows; ++row) {
      Duplicate(result[row * kRow], divisor.GetValue(row), kRow);
      Div(result[row * kRow], rows[row * kRow], result[row * kRow], kRow);
    }
    out.EnQue(result);
    inRows.FreeTensor(rows);
    inDivisors.FreeTensor(divisor);
    CopyOut(out, y, tile);
  }
}
