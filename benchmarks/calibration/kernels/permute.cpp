// Swaps the two leading axes of a tensor, written for any permutation of six, in two ways.
#include "kernel_operator.h"
using namespace AscendC;

struct Permutation {
  uint32_t total;
  uint32_t size[6], from[6], to[6];  // Extents, and the strides of the input and the output.
};

__aicore__ inline uint32_t Place(const uint32_t* stride, const uint32_t* at) {
  return at[0] * stride[0] + at[1] * stride[1] + at[2] * stride[2] + at[3] * stride[3] + at[4] * stride[4] +
         at[5] * stride[5];
}

// Steps `at` through the first `axes` axes, the last fastest. Returns false after the end.
__aicore__ inline bool Next(uint32_t* at, const uint32_t* size, int axes) {
  for (int axis = axes - 1; axis >= 0; --axis) {
    if (++at[axis] < size[axis]) return true;
    at[axis] = 0;
  }
  return false;
}

extern "C" __global__ __aicore__ void permute_scalar(GM_ADDR x, GM_ADDR y, Permutation p) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  GlobalTensor<float> input, output;
  input.SetGlobalBuffer((__gm__ float*)x, p.total);
  output.SetGlobalBuffer((__gm__ float*)y, p.total);
  uint32_t at[6] = {0, 0, 0, 0, 0, 0};
  do {
    uint32_t source = Place(p.from, at), target = Place(p.to, at);
    if (source < p.total && target < p.total) output.SetValue(target, input.GetValue(source));
  } while (Next(at, p.size, 6));
  DataCacheCleanAndInvalid<float, CacheLine::ENTIRE_DATA_CACHE>(output);
}

extern "C" __global__ __aicore__ void permute_vector(GM_ADDR x, GM_ADDR y, Permutation p) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  GlobalTensor<float> input, output;
  input.SetGlobalBuffer((__gm__ float*)x, p.total);
  output.SetGlobalBuffer((__gm__ float*)y, p.total);
  TPipe pipe;
  TQueBind<TPosition::VECIN, TPosition::VECOUT, 1> queue;
  pipe.InitBuffer(queue, 1, p.size[5] * 4);
  uint32_t at[6] = {0, 0, 0, 0, 0, 0};
  do {
    LocalTensor<float> row = queue.AllocTensor<float>();
    DataCopy(row, input[Place(p.from, at)], p.size[5]);
    queue.EnQue(row);
    row = queue.DeQue<float>();
    DataCopy(output[Place(p.to, at)], row, p.size[5]);
    queue.FreeTensor(row);
  } while (Next(at, p.size, 5));
}
