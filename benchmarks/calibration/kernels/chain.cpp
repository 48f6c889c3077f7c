// Long chains of short dependent steps on one core, which show latency.
#include "kernel_operator.h"
using namespace AscendC;

constexpr int32_t kCount = 256;

template <int step>
__aicore__ inline void Chain(GM_ADDR x, GM_ADDR y, GM_ADDR z, uint32_t times) {
  GlobalTensor<half> xGm, yGm, zGm;
  xGm.SetGlobalBuffer((__gm__ half*)x, kCount);
  yGm.SetGlobalBuffer((__gm__ half*)y, kCount);
  zGm.SetGlobalBuffer((__gm__ half*)z, kCount);
  TPipe pipe;
  TBuf<TPosition::VECCALC> whole;
  pipe.InitBuffer(whole, 3 * kCount * 2);
  LocalTensor<half> a = whole.Get<half>(), b = a[kCount], c = a[2 * kCount];
  DataCopy(a, xGm, kCount);
  DataCopy(b, yGm, kCount);
  SetFlag<HardEvent::MTE2_V>(0);
  WaitFlag<HardEvent::MTE2_V>(0);
  for (uint32_t i = 0; i < times; ++i) {
    if constexpr (step == 0) {
      Add(c, a, b, kCount);
    } else if constexpr (step == 1) {
      Max(c, a, b, kCount);
    } else {
      Exp(c, a, kCount);
      PipeBarrier<PIPE_V>();
      Ln(c, c, kCount);
      PipeBarrier<PIPE_V>();
      Sqrt(c, c, kCount);
      PipeBarrier<PIPE_V>();
      Rsqrt(c, c, kCount);
    }
    PipeBarrier<PIPE_V>();
  }
  SetFlag<HardEvent::V_MTE3>(0);
  WaitFlag<HardEvent::V_MTE3>(0);
  DataCopy(zGm, c, kCount);
}

extern "C" __global__ __aicore__ void chain_add(GM_ADDR x, GM_ADDR y, GM_ADDR z, uint32_t times) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Chain<0>(x, y, z, times);
}

extern "C" __global__ __aicore__ void chain_max(GM_ADDR x, GM_ADDR y, GM_ADDR z, uint32_t times) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Chain<1>(x, y, z, times);
}

extern "C" __global__ __aicore__ void chain_transcendental(GM_ADDR x, GM_ADDR y, GM_ADDR z, uint32_t times) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  Chain<2>(x, y, z, times);
}

extern "C" __global__ __aicore__ void scalar_chain(GM_ADDR z, float a, float b, uint32_t times) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  GlobalTensor<float> zGm;
  zGm.SetGlobalBuffer((__gm__ float*)z, 8);
  TPipe pipe;
  TBuf<TPosition::VECCALC> whole;
  pipe.InitBuffer(whole, 32);
  float total = 0.0f;
  for (uint32_t i = 0; i < times; ++i) total = total * a + b;
  LocalTensor<float> result = whole.Get<float>();
  Duplicate(result, total, 8);
  SetFlag<HardEvent::V_MTE3>(0);
  WaitFlag<HardEvent::V_MTE3>(0);
  DataCopy(zGm, result, 8);
}
