// 128 x 128 x 128 products through single queue buffers, so that each pipe waits for the one before.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint16_t kSide = 128, kFractals = kSide / 16, kRowOfA = 4096;
constexpr uint32_t kSquare = kSide * kSide;

class Product {
 public:
  __aicore__ inline Product(TPipe& pipe, GM_ADDR a, GM_ADDR b, GM_ADDR c) {
    aGm.SetGlobalBuffer((__gm__ half*)a);
    bGm.SetGlobalBuffer((__gm__ half*)b);
    cGm.SetGlobalBuffer((__gm__ float*)c);
    pipe.InitBuffer(a1, 1, kSquare * 2);
    pipe.InitBuffer(b1, 1, kSquare * 2);
    pipe.InitBuffer(a2, 1, kSquare * 2);
    pipe.InitBuffer(b2, 1, kSquare * 2);
    pipe.InitBuffer(c1, 1, kSquare * 4);
  }

  __aicore__ inline void Step(uint32_t step, uint32_t stores) {
    CopyIn(step);
    Load();
    Multiply();
    LocalTensor<float> c = c1.DeQue<float>();
    for (uint32_t i = 0; i < stores; ++i) {
      Fixpipe(cGm, c, FixpipeParamsV220{kSide, kSide, kSide, kSide, false});
      PipeBarrier<PIPE_FIX>();
    }
    c1.FreeTensor(c);
  }

 private:
  __aicore__ inline void CopyIn(uint32_t step) {
    LocalTensor<half> a = a1.AllocTensor<half>();
    LocalTensor<half> b = b1.AllocTensor<half>();
    DataCopy(a, aGm[step * kSide], Nd2NzParams{1, kSide, kSide, 0, kRowOfA, kSide, 1, 0});
    DataCopy(b, bGm[step * kSquare], Nd2NzParams{1, kSide, kSide, 0, kSide, kSide, 1, 0});
    a1.EnQue(a);
    b1.EnQue(b);
  }

  __aicore__ inline void Load() {
    LocalTensor<half> a = a1.DeQue<half>();
    LocalTensor<half> left = a2.AllocTensor<half>();
    for (uint16_t i = 0; i < kFractals; ++i) {
      LoadData(left[i * kSide * 16], a, LoadData2DParams{i, kFractals, kFractals, 0, 0, false, 0});
    }
    a2.EnQue(left);
    a1.FreeTensor(a);
    LocalTensor<half> b = b1.DeQue<half>();
    LocalTensor<half> right = b2.AllocTensor<half>();
    for (uint16_t i = 0; i < kFractals; ++i) {
      LoadData(right[i * kSide * 16], b, LoadData2DParams{i, kFractals, kFractals, 0, 0, true, 0});
    }
    b2.EnQue(right);
    b1.FreeTensor(b);
  }

  __aicore__ inline void Multiply() {
    LocalTensor<half> left = a2.DeQue<half>();
    LocalTensor<half> right = b2.DeQue<half>();
    LocalTensor<float> c = c1.AllocTensor<float>();
    Mmad(c, left, right, MmadParams{kSide, kSide, kSide, 0, false, true});
    c1.EnQue(c);
    a2.FreeTensor(left);
    b2.FreeTensor(right);
  }

  GlobalTensor<half> aGm, bGm;
  GlobalTensor<float> cGm;
  TQue<TPosition::A1, 1> a1;
  TQue<TPosition::B1, 1> b1;
  TQue<TPosition::A2, 1> a2;
  TQue<TPosition::B2, 1> b2;
  TQue<TPosition::CO1, 1> c1;
};

__aicore__ inline void AddOnVectorCore(TPipe& pipe, GM_ADDR x, GM_ADDR y) {
  constexpr int32_t kCount = 256;
  GlobalTensor<half> xGm, yGm;
  xGm.SetGlobalBuffer((__gm__ half*)x);
  yGm.SetGlobalBuffer((__gm__ half*)y);
  TBuf<TPosition::VECCALC> whole;
  pipe.InitBuffer(whole, 3 * kCount * 2);
  LocalTensor<half> a = whole.Get<half>(), b = a[kCount], sum = a[2 * kCount];
  DataCopy(a, xGm, kCount);
  DataCopy(b, xGm[kCount], kCount);
  SetFlag<HardEvent::MTE2_V>(0);
  WaitFlag<HardEvent::MTE2_V>(0);
  Add(sum, a, b, kCount);
  SetFlag<HardEvent::V_MTE3>(0);
  WaitFlag<HardEvent::V_MTE3>(0);
  DataCopy(yGm, sum, kCount);
}

extern "C" __global__ __aicore__ void handoff(GM_ADDR a, GM_ADDR b, GM_ADDR c, GM_ADDR y, uint32_t steps) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_1);
  TPipe pipe;
  if ASCEND_IS_AIC {
    Product product(pipe, a, b, c);
    for (uint32_t step = 0; step < steps; ++step) product.Step(step, 1);
    SyncAll<false>();
  }
  if ASCEND_IS_AIV {
    SyncAll<false>();
    AddOnVectorCore(pipe, a, y);
  }
}

extern "C" __global__ __aicore__ void fixpipe_loop(GM_ADDR a, GM_ADDR b, GM_ADDR c, uint32_t times) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
  TPipe pipe;
  Product product(pipe, a, b, c);
  product.Step(0, times);
}
