// y = 1 / (1 + exp(-x)), computed in float32, with enough overlap to be bound by memory.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t kTile = 6144;

template <typename T>
__aicore__ inline void Logistic(GM_ADDR x, GM_ADDR y, uint32_t total) {
  GlobalTensor<T> from, to;
  from.SetGlobalBuffer((__gm__ T*)x, total);
  to.SetGlobalBuffer((__gm__ T*)y, total);
  TPipe pipe;
  TQue<TPosition::VECIN, 2> in;
  TQue<TPosition::VECOUT, 2> out;
  TBuf<TPosition::VECCALC> scratch;
  pipe.InitBuffer(in, 2, kTile * sizeof(T));
  pipe.InitBuffer(out, 2, kTile * sizeof(T));
  pipe.InitBuffer(scratch, 2 * kTile * 4 + 256);
  LocalTensor<float> work = scratch.Get<float>(), ones = work[kTile + 64];
  Duplicate(ones, 1.0f, kTile);
  for (uint32_t start = GetBlockIdx() * kTile; start < total; start += GetBlockNum() * kTile) {
    uint32_t count = total - start < kTile ? total - start : kTile;
    DataCopyExtParams burst{1, uint32_t(count * sizeof(T)), 0, 0, 0};
    LocalTensor<T> input = in.AllocTensor<T>();
    DataCopyPad(input, from[start], burst, DataCopyPadExtParams<T>{});
    in.EnQue(input);
    input = in.DeQue<T>();
    if constexpr (sizeof(T) == 2) {
      Cast(work, input, RoundMode::CAST_NONE, count);
      Muls(work, work, -1.0f, count);
    } else {
      Muls(work, input, -1.0f, count);
    }
    in.FreeTensor(input);
    Exp(work, work, count);
    Adds(work, work, 1.0f, count);
    LocalTensor<T> output = out.AllocTensor<T>();
    if constexpr (sizeof(T) == 2) {
      Div(work, ones, work, count);
      Cast(output, work, RoundMode::CAST_RINT, count);
    } else {
      Div(output, ones, work, count);
    }
    out.EnQue(output);
    output = out.DeQue<T>();
    DataCopyPad(to[start], output, burst);
    out.FreeTensor(output);
  }
}

extern "C" __global__ __aicore__ void sigmoid_float32(GM_ADDR x, GM_ADDR y, uint32_t total) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Logistic<float>(x, y, total);
}

extern "C" __global__ __aicore__ void sigmoid_bfloat16(GM_ADDR x, GM_ADDR y, uint32_t total) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Logistic<bfloat16_t>(x, y, total);
}
