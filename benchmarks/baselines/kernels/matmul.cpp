// C = A B on float16, with A stored kM x kK and B stored kN x kK. Sizes are multiples of 16.
//
// Tiles of C go round-robin to the blocks, numbered down bands of kBand tile rows, so that the tiles in
// flight share rows and columns in L2. With kRotate, each block starts K at a slab of its own.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t kDown = (kM + kTileM - 1) / kTileM, kAcross = (kN + kTileN - 1) / kTileN, kSlabs = kK / kSlab;
constexpr uint32_t kInL1 = (kTileM + kTileN) * kSlab, kInL0 = 16384;
static_assert(kK % kSlab == 0 && kSlab % kStep == 0, "unsupported sizes");
static_assert(kTileM * kStep <= kInL0 && kTileN * kStep <= kInL0 && kTileM * kTileN <= 32768, "tiles too large for L0");

struct Tile {
  uint32_t top, left;
  uint16_t rows, columns;
};

__aicore__ inline uint32_t Least(uint32_t a, uint32_t b) { return a < b ? a : b; }

__aicore__ inline Tile TileAt(uint32_t number) {
  uint32_t band = number / (kBand * kAcross), within = number % (kBand * kAcross);
  uint32_t height = Least(kBand, kDown - band * kBand);
  uint32_t top = (band * kBand + within % height) * kTileM, left = within / height * kTileN;
  return {top, left, uint16_t(Least(kTileM, kM - top)), uint16_t(Least(kTileN, kN - left))};
}

class Product {
 public:
  __aicore__ inline Product(GM_ADDR a, GM_ADDR b, GM_ADDR c) {
    aGm.SetGlobalBuffer((__gm__ half*)a);
    bGm.SetGlobalBuffer((__gm__ half*)b);
    cGm.SetGlobalBuffer((__gm__ half*)c);
    TPipe pipe;
    TBuf<TPosition::A1> l1Room;
    TBuf<TPosition::A2> leftRoom;
    TBuf<TPosition::B2> rightRoom;
    TBuf<TPosition::CO1> sumsRoom;
    pipe.InitBuffer(l1Room, kBuffers * kInL1 * 2);
    pipe.InitBuffer(leftRoom, 65536);
    pipe.InitBuffer(rightRoom, 65536);
    pipe.InitBuffer(sumsRoom, 131072);
    l1 = l1Room.Get<half>();
    left = leftRoom.Get<half>();
    right = rightRoom.Get<half>();
    sums = sumsRoom.Get<float>();
    pipe.Destroy();
  }

  // Slabs are requested kBuffers - 1 ahead of their use, also from one tile to the next.
  __aicore__ inline void Run() {
    for (uint32_t slot = 0; slot < kBuffers; ++slot) SetFlag<HardEvent::MTE1_MTE2>(slot);
    for (uint32_t slot = 0; slot < kL0Buffers; ++slot) SetFlag<HardEvent::M_MTE1>(slot);
    uint32_t block = GetBlockIdx(), total = (kDown * kAcross + kBlocks - 1 - block) / kBlocks * kSlabs;
    Tile ahead{}, tile{};
    for (uint32_t used = 0, requested = 0; used < total; ++used) {
      for (; requested < total && requested < used + kBuffers; ++requested) {
        if (requested % kSlabs == 0) ahead = TileAt(block + requested / kSlabs * kBlocks);
        Request(ahead, (requested + kRotate * block) % kSlabs * kSlab, requested % kBuffers);
      }
      if (used % kSlabs == 0) tile = TileAt(block + used / kSlabs * kBlocks);
      Multiply(tile, used % kSlabs, used % kBuffers);
      if (used % kSlabs == kSlabs - 1) Store(tile);
    }
    for (uint32_t slot = 0; slot < kBuffers; ++slot) WaitFlag<HardEvent::MTE1_MTE2>(slot);
    for (uint32_t slot = 0; slot < kL0Buffers; ++slot) WaitFlag<HardEvent::M_MTE1>(slot);
    PipeBarrier<PIPE_ALL>();
  }

 private:
  static constexpr uint32_t kL0Buffers = kBuffers > 1 ? 2 : 1;
  static constexpr bool kOverlapsStore = kBuffers > 1;  // By unit flags.

  __aicore__ inline void Request(const Tile& tile, uint32_t k, uint32_t slot) {
    WaitFlag<HardEvent::MTE1_MTE2>(slot);
    DataCopy(l1[slot * kInL1], aGm[tile.top * kK + k], Nd2NzParams{1, tile.rows, kSlab, 0, kK, tile.rows, 1, 0});
    DataCopy(l1[slot * kInL1 + kTileM * kSlab], bGm[tile.left * kK + k],
             Nd2NzParams{1, tile.columns, kSlab, 0, kK, tile.columns, 1, 0});
    SetFlag<HardEvent::MTE2_MTE1>(slot);
  }

  __aicore__ inline void Multiply(const Tile& tile, uint32_t slab, uint32_t slot) {
    LocalTensor<half> a = l1[slot * kInL1], b = a[kTileM * kSlab];
    uint16_t fractalRows = tile.rows / 16;
    WaitFlag<HardEvent::MTE2_MTE1>(slot);
    for (uint32_t k = 0; k < kSlab; k += kStep, part = (part + 1) % kL0Buffers) {
      WaitFlag<HardEvent::M_MTE1>(part);
      for (uint16_t i = 0; i < fractalRows; ++i) {
        LoadData(left[part * kInL0 + i * 16 * kStep], a[k * tile.rows],
                 LoadData2DParams{i, kStep / 16, fractalRows, 0, 0, false, 0});
      }
      LoadData(right[part * kInL0], b[k * tile.columns],
               LoadData2DParams{0, uint8_t(kStep * tile.columns / 256), 1, 0, 0, false, 0});
      if (k + kStep == kSlab) SetFlag<HardEvent::MTE1_MTE2>(slot);
      SetFlag<HardEvent::MTE1_M>(part);
      WaitFlag<HardEvent::MTE1_M>(part);
      uint8_t unitFlag = !kOverlapsStore ? 0 : slab == kSlabs - 1 && k + kStep == kSlab ? 3 : 2;
      Mmad(sums, left[part * kInL0], right[part * kInL0],
           MmadParams{tile.rows, tile.columns, kStep, unitFlag, false, slab == 0 && k == 0});
      if (fractalRows * (tile.columns / 16) < 10) PipeBarrier<PIPE_M>();
      SetFlag<HardEvent::M_MTE1>(part);
    }
  }

  __aicore__ inline void Store(const Tile& tile) {
    FixpipeParamsV220 params{tile.columns, tile.rows, tile.rows, kN, false};
    params.quantPre = QuantMode_t::F322F16;
    params.unitFlag = kOverlapsStore ? 3 : 0;
    if constexpr (!kOverlapsStore) {
      SetFlag<HardEvent::M_FIX>(0);
      WaitFlag<HardEvent::M_FIX>(0);
    }
    Fixpipe(cGm[tile.top * kN + tile.left], sums, params);
    if constexpr (!kOverlapsStore) {
      SetFlag<HardEvent::FIX_M>(0);
      WaitFlag<HardEvent::FIX_M>(0);
    }
  }

  GlobalTensor<half> aGm, bGm, cGm;
  LocalTensor<half> l1, left, right;
  LocalTensor<float> sums;
  uint32_t part = 0;  // The part of L0A and L0B to fill next.
};

extern "C" __global__ __aicore__ void matmul(GM_ADDR a, GM_ADDR b, GM_ADDR c) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
  Product(a, b, c).Run();
}
