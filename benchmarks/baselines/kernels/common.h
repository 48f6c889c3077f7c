// What the hand-written Vector kernels share. Sizes and tuning knobs are constants, defined ahead of this file.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t kLanes = 64;  // Of float, in one repeat.

template <typename T>
__aicore__ inline GlobalTensor<T> Global(GM_ADDR address) {
  GlobalTensor<T> tensor;
  tensor.SetGlobalBuffer((__gm__ T*)address);
  return tensor;
}

// An input that is read once, and so need not pass through L2.
template <typename T>
__aicore__ inline GlobalTensor<T> Streamed(GM_ADDR address) {
  GlobalTensor<T> tensor = Global<T>(address);
  if constexpr (kBypass != 0) tensor.SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);
  return tensor;
}

// Hands out UB. Two sources of one instruction avoid each other's bank groups when one is `shifted`,
// and a result avoids its sources' banks when it is taken from the other end.
class Arena {
 public:
  __aicore__ inline Arena() {
    TPipe pipe;
    TBuf<TPosition::VECCALC> whole;
    pipe.InitBuffer(whole, kBytes);
    ub = whole.Get<uint8_t>();
    pipe.Destroy();
  }

  template <typename T>
  __aicore__ inline LocalTensor<T> Low(uint32_t count, bool shifted = false) {
    uint32_t start = low + Shift(shifted);
    low = (start + count * sizeof(T) + 511) / 512 * 512;
    return At<T>(start);
  }

  template <typename T>
  __aicore__ inline LocalTensor<T> High(uint32_t count, bool shifted = false) {
    high -= (count * sizeof(T) + Shift(shifted) + 511) / 512 * 512;
    return At<T>(high + Shift(shifted));
  }

 private:
  static constexpr uint32_t kBytes = 196608;

  __aicore__ inline static uint32_t Shift(bool shifted) { return shifted && kAvoidConflicts != 0 ? 256 : 0; }

  template <typename T>
  __aicore__ inline LocalTensor<T> At(uint32_t start) {
    if (low > high || high > kBytes) Trap();  // These knobs do not fit.
    return ub[start].ReinterpretCast<T>();
  }

  LocalTensor<uint8_t> ub;
  uint32_t low = 0, high = kBytes;
};

template <HardEvent event>
__aicore__ inline void Order(int32_t id) {
  SetFlag<event>(id);
  WaitFlag<event>(id);
}

// Runs this block's share of the tiles through Load, Compute and Store, loading kBuffers - 1 tiles ahead.
template <typename Kernel>
__aicore__ inline void Pipeline(Kernel& kernel, uint32_t tiles) {
  uint32_t first = GetBlockIdx() * tiles / kBlocks, last = (GetBlockIdx() + 1) * tiles / kBlocks;
  for (uint32_t slot = 0; slot < kBuffers; ++slot) {
    SetFlag<HardEvent::V_MTE2>(slot);
    SetFlag<HardEvent::MTE3_V>(slot);
  }
  uint32_t loaded = first;
  for (uint32_t tile = first; tile < last; ++tile) {
    for (; loaded < last && loaded < tile + kBuffers; ++loaded) {
      uint32_t slot = loaded % kBuffers;
      WaitFlag<HardEvent::V_MTE2>(slot);
      kernel.Load(loaded, slot);
      SetFlag<HardEvent::MTE2_V>(slot);
    }
    uint32_t slot = tile % kBuffers;
    WaitFlag<HardEvent::MTE2_V>(slot);
    WaitFlag<HardEvent::MTE3_V>(slot);
    kernel.Compute(tile, slot);
    SetFlag<HardEvent::V_MTE2>(slot);
    Order<HardEvent::V_MTE3>(slot);
    kernel.Store(tile, slot);
    SetFlag<HardEvent::MTE3_V>(slot);
  }
  for (uint32_t slot = 0; slot < kBuffers; ++slot) {
    WaitFlag<HardEvent::V_MTE2>(slot);
    WaitFlag<HardEvent::MTE3_V>(slot);
  }
}

template <typename Kernel, typename... Addresses>
__aicore__ inline void Run(uint32_t tiles, Addresses... addresses) {
  Arena arena;
  Kernel kernel(arena, addresses...);
  Pipeline(kernel, tiles);
  PipeBarrier<PIPE_ALL>();
}
