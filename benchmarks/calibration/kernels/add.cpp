// z = x + y on float16, with buffers at fixed addresses and flags set by hand.
#include "kernel_operator.h"
using namespace AscendC;

// Byte addresses in UB. The second buffer of each tensor is `step` bytes after the first.
struct Layout {
  uint32_t tile, buffers;
  uint32_t x, y, z;
  uint32_t inputStep, outputStep;
};

template <bool onScalarUnit>
__aicore__ inline void AddRows(GM_ADDR x, GM_ADDR y, GM_ADDR z, uint32_t rows, uint32_t columns, const Layout& at,
                               bool bypass) {
  uint32_t block = GetBlockIdx(), blocks = GetBlockNum();
  uint32_t longer = rows % blocks;
  uint32_t first = (block * (rows / blocks) + (block < longer ? block : longer)) * columns;
  uint32_t last = first + (rows / blocks + (block < longer ? 1 : 0)) * columns;
  GlobalTensor<half> xGm, yGm, zGm;
  xGm.SetGlobalBuffer((__gm__ half*)x);
  yGm.SetGlobalBuffer((__gm__ half*)y);
  zGm.SetGlobalBuffer((__gm__ half*)z);
  if (bypass) {
    xGm.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
    yGm.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
  }
  TPipe pipe;
  TBuf<TPosition::VECCALC> whole;
  pipe.InitBuffer(whole, 196608);
  LocalTensor<half> ub = whole.Get<half>();

  for (uint32_t slot = 0; slot < at.buffers; ++slot) SetFlag<HardEvent::MTE3_MTE2>(slot);
  uint32_t slot = 0;
  for (uint32_t start = first; start < last; start += at.tile) {
    uint32_t count = last - start < at.tile ? last - start : at.tile;
    LocalTensor<half> a = ub[(at.x + slot * at.inputStep) / 2];
    LocalTensor<half> b = ub[(at.y + slot * at.inputStep) / 2];
    LocalTensor<half> sum = ub[(at.z + slot * at.outputStep) / 2];
    WaitFlag<HardEvent::MTE3_MTE2>(slot);
    DataCopy(a, xGm[start], count);
    DataCopy(b, yGm[start], count);
    if constexpr (onScalarUnit) {
      SetFlag<HardEvent::MTE2_S>(slot);
      WaitFlag<HardEvent::MTE2_S>(slot);
      for (uint32_t i = 0; i < count; ++i) {
        sum.SetValue(i, static_cast<half>(static_cast<float>(a.GetValue(i)) + static_cast<float>(b.GetValue(i))));
      }
      SetFlag<HardEvent::S_MTE3>(slot);
      WaitFlag<HardEvent::S_MTE3>(slot);
    } else {
      SetFlag<HardEvent::MTE2_V>(slot);
      WaitFlag<HardEvent::MTE2_V>(slot);
      Add(sum, a, b, count);
      SetFlag<HardEvent::V_MTE3>(slot);
      WaitFlag<HardEvent::V_MTE3>(slot);
    }
    DataCopy(zGm[start], sum, count);
    SetFlag<HardEvent::MTE3_MTE2>(slot);
    slot = slot + 1 == at.buffers ? 0 : slot + 1;
  }
  for (slot = 0; slot < at.buffers; ++slot) WaitFlag<HardEvent::MTE3_MTE2>(slot);
}

extern "C" __global__ __aicore__ void add_scalar(GM_ADDR x, GM_ADDR y, GM_ADDR z, uint32_t rows, uint32_t columns,
                                                 Layout at, uint32_t bypass) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  AddRows<true>(x, y, z, rows, columns, at, bypass != 0);
}

extern "C" __global__ __aicore__ void add_vector(GM_ADDR x, GM_ADDR y, GM_ADDR z, uint32_t rows, uint32_t columns,
                                                 Layout at, uint32_t bypass) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  AddRows<false>(x, y, z, rows, columns, at, bypass != 0);
}
