// One path at a time, kept full.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t kSlab = 131072;  // Elements of float16.

// Each block goes round its own `slabs` slabs.
extern "C" __global__ __aicore__ void stream_l1(GM_ADDR x, uint32_t copies, uint32_t slabs) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
  GlobalTensor<half> from;
  from.SetGlobalBuffer((__gm__ half*)x + GetBlockIdx() * slabs * kSlab);
  TPipe pipe;
  TBuf<TPosition::A1> l1;
  pipe.InitBuffer(l1, kSlab * 2);
  for (uint32_t i = 0; i < copies; ++i) {
    DataCopy(l1.Get<half>(), from[i % slabs * kSlab], kSlab);
    PipeBarrier<PIPE_MTE2>();
  }
}

extern "C" __global__ __aicore__ void stream_ub(GM_ADDR x, GM_ADDR y, uint32_t copies) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  constexpr uint32_t kCount = 32768;
  GlobalTensor<half> from, to;
  from.SetGlobalBuffer((__gm__ half*)x);
  to.SetGlobalBuffer((__gm__ half*)y);
  TPipe pipe;
  TBuf<TPosition::VECCALC> in, out;
  pipe.InitBuffer(in, kCount * 2);
  pipe.InitBuffer(out, kCount * 2);
  Duplicate(out.Get<half>(), half(0.0f), kCount);
  SetFlag<HardEvent::V_MTE3>(0);
  WaitFlag<HardEvent::V_MTE3>(0);
  for (uint32_t i = 0; i < copies; ++i) {
    DataCopy(in.Get<half>(), from[i * kCount], kCount);
    PipeBarrier<PIPE_MTE2>();
    DataCopy(to[i * kCount], out.Get<half>(), kCount);
    PipeBarrier<PIPE_MTE3>();
  }
}

extern "C" __global__ __aicore__ void load_l0a(GM_ADDR x, uint32_t loads) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
  constexpr uint32_t kFractals = 32, kBuffers = 4;
  GlobalTensor<half> from;
  from.SetGlobalBuffer((__gm__ half*)x);
  TPipe pipe;
  TBuf<TPosition::A1> l1;
  TBuf<TPosition::A2> l0;
  pipe.InitBuffer(l1, kSlab * 2);
  pipe.InitBuffer(l0, kBuffers * kFractals * 512);
  DataCopy(l1.Get<half>(), from, kSlab);
  SetFlag<HardEvent::MTE2_MTE1>(0);
  WaitFlag<HardEvent::MTE2_MTE1>(0);
  for (uint32_t i = 0; i < loads; ++i) {
    if (i % kBuffers == 0) PipeBarrier<PIPE_MTE1>();
    LoadData(l0.Get<half>()[i % kBuffers * kFractals * 256], l1.Get<half>(), LoadData2DParams{0, kFractals, 1, 0, 0, false, 0});
  }
}
