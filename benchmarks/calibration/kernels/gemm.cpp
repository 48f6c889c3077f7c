// C = A B on float16, with A stored M x K and B stored N x K, in the tile orders of three libraries.
#include "kernel_operator.h"
using namespace AscendC;

constexpr uint32_t kStep = 64;  // Of K, in L0.
constexpr uint32_t kBandRows = 3;

struct Plan {
  uint32_t m, n, k;
  uint32_t tileM, tileN;
  uint32_t slabA, slabB;    // Of K, in L1.
  uint32_t buffers;         // In L1, for each operand: 1 or 2.
  uint32_t panelM, panelN;  // A block's part of C in one round. 0 deals out single tiles, in bands.
  uint32_t gridM;           // Panels down C in one round.
  uint32_t byColumns;       // The order of the tiles in a panel.
  uint32_t rotates;         // Block i starts K at slab i.
  uint32_t unitFlag;
};

struct Tile {
  uint32_t top, left;
  uint16_t rows, columns;
};

__aicore__ inline uint32_t Least(uint32_t a, uint32_t b) { return a < b ? a : b; }
__aicore__ inline uint32_t Pieces(uint32_t whole, uint32_t piece) { return (whole + piece - 1) / piece; }

// The tiles of this block, in order.
class Tiles {
 public:
  __aicore__ inline explicit Tiles(const Plan& plan) : p(plan), block(GetBlockIdx()), blocks(GetBlockNum()) {}

  // Returns false if there is no tile `index`.
  __aicore__ inline bool Find(uint32_t index, Tile& tile) const {
    return p.panelM == 0 ? InBands(block + index * blocks, tile) : InPanels(index, tile);
  }

 private:
  __aicore__ inline bool InBands(uint32_t number, Tile& tile) const {
    uint32_t rows = Pieces(p.m, p.tileM), columns = Pieces(p.n, p.tileN);
    if (number >= rows * columns) return false;
    uint32_t band = number / (kBandRows * columns), within = number % (kBandRows * columns);
    uint32_t height = Least(kBandRows, rows - band * kBandRows);
    uint32_t column = band % 2 == 0 ? within / height : columns - 1 - within / height;
    tile = At((band * kBandRows + within % height) * p.tileM, column * p.tileN, p.n);
    return true;
  }

  __aicore__ inline bool InPanels(uint32_t index, Tile& tile) const {
    uint32_t left = block / p.gridM * p.panelN, right = Least(left + p.panelN, p.n);
    uint32_t rows = p.panelM / p.tileM, columns = Pieces(right - left, p.tileN);
    uint32_t top = (index / (rows * columns) * p.gridM + block % p.gridM) * p.panelM;
    if (top >= p.m) return false;
    index %= rows * columns;
    uint32_t row = p.byColumns != 0 ? index % rows : index / columns;
    uint32_t column = p.byColumns != 0 ? index / rows : index % columns;
    tile = At(top + row * p.tileM, left + column * p.tileN, right);
    return true;
  }

  __aicore__ inline Tile At(uint32_t top, uint32_t left, uint32_t right) const {
    return {top, left, uint16_t(Least(p.tileM, p.m - top)), uint16_t(Least(p.tileN, right - left))};
  }

  const Plan& p;
  uint32_t block, blocks;
};

// One operand's slabs on their way through L1.
class Slabs {
 public:
  __aicore__ inline Slabs(GM_ADDR matrix, const LocalTensor<half>& room, const Plan& plan, uint32_t rows, uint32_t depth,
                          uint32_t firstFlag)
      : depth(depth), room(room), k(plan.k), size(rows * depth), mask(plan.buffers - 1), firstFlag(firstFlag) {
    source.SetGlobalBuffer((__gm__ half*)matrix);
    shift = plan.rotates != 0 ? GetBlockIdx() % (k / depth) * depth : 0;
    for (uint32_t slot = 0; slot <= mask; ++slot) SetFlag<HardEvent::MTE1_MTE2>(firstFlag + slot);
  }

  __aicore__ inline void Request(uint32_t row, uint16_t rows, uint32_t from) {
    uint32_t slot = requested++ & mask, start = from + shift < k ? from + shift : from + shift - k;
    WaitFlag<HardEvent::MTE1_MTE2>(firstFlag + slot);
    DataCopy(room[slot * size], source[row * k + start],
             Nd2NzParams{1, rows, uint16_t(depth), 0, uint16_t(k), uint16_t((rows + 15) / 16 * 16), 1, 0});
    SetFlag<HardEvent::MTE2_MTE1>(firstFlag + slot);
  }

  __aicore__ inline LocalTensor<half> Await() {
    WaitFlag<HardEvent::MTE2_MTE1>(firstFlag + (used & mask));
    return room[(used & mask) * size];
  }

  __aicore__ inline void Release() { SetFlag<HardEvent::MTE1_MTE2>(firstFlag + (used++ & mask)); }

  __aicore__ inline void Drain() {
    for (uint32_t slot = 0; slot <= mask; ++slot) WaitFlag<HardEvent::MTE1_MTE2>(firstFlag + slot);
  }

  const uint32_t depth;

 private:
  GlobalTensor<half> source;
  LocalTensor<half> room;
  uint32_t k, size, mask, firstFlag, shift;
  uint32_t requested = 0, used = 0;
};

template <typename Out>
__aicore__ inline void Store(const GlobalTensor<Out>& c, const LocalTensor<float>& sums, const Tile& tile, const Plan& p) {
  FixpipeParamsV220 params{tile.columns, tile.rows, tile.rows, p.n, false};
  params.quantPre = sizeof(Out) == 2 ? QuantMode_t::F322F16 : QuantMode_t::NoQuant;
  params.unitFlag = p.unitFlag != 0 ? 3 : 0;
  if (p.unitFlag == 0) {
    SetFlag<HardEvent::M_FIX>(0);
    WaitFlag<HardEvent::M_FIX>(0);
  }
  Fixpipe(c[tile.top * p.n + tile.left], sums, params);
  if (p.unitFlag == 0) {
    SetFlag<HardEvent::FIX_M>(0);
    WaitFlag<HardEvent::FIX_M>(0);
  }
}

template <typename Out>
__aicore__ inline void Multiply(GM_ADDR aGm, GM_ADDR bGm, GM_ADDR cGm, const Plan& p) {
  TPipe pipe;
  TBuf<TPosition::A1> l1;
  TBuf<TPosition::A2> l0a;
  TBuf<TPosition::B2> l0b;
  TBuf<TPosition::CO1> l0c;
  pipe.InitBuffer(l1, 2 * p.buffers * (p.tileM * p.slabA + p.tileN * p.slabB));
  pipe.InitBuffer(l0a, 65536);
  pipe.InitBuffer(l0b, 65536);
  pipe.InitBuffer(l0c, 131072);
  LocalTensor<half> room = l1.Get<half>(), left = l0a.Get<half>(), right = l0b.Get<half>();
  LocalTensor<float> sums = l0c.Get<float>();
  pipe.Destroy();
  GlobalTensor<Out> c;
  c.SetGlobalBuffer((__gm__ Out*)cGm);

  Slabs a(aGm, room, p, p.tileM, p.slabA, 0);
  Slabs b(bGm, room[p.buffers * p.tileM * p.slabA], p, p.tileN, p.slabB, 2);
  SetFlag<HardEvent::M_MTE1>(0);
  SetFlag<HardEvent::M_MTE1>(1);
  Tiles tiles(p);
  Tile tile;
  uint32_t slot = 0;
  for (uint32_t index = 0; tiles.Find(index, tile); ++index) {
    LocalTensor<half> slabA, slabB;
    uint16_t fractalRows = tile.rows / 16, fractalColumns = (tile.columns + 15) / 16;
    for (uint32_t k = 0; k < p.k; k += kStep) {
      uint32_t inA = k & (a.depth - 1), inB = k & (b.depth - 1);
      if (inA == 0) a.Request(tile.top, tile.rows, k);
      if (inB == 0) b.Request(tile.left, tile.columns, k);
      WaitFlag<HardEvent::M_MTE1>(slot);
      if (inA == 0) slabA = a.Await();
      for (uint16_t i = 0; i < fractalRows; ++i) {
        LoadData(left[slot * 16384 + i * kStep * 16], slabA[inA * tile.rows],
                 LoadData2DParams{i, kStep / 16, fractalRows, 0, 0, false, 0});
      }
      if (inA + kStep == a.depth) a.Release();
      if (inB == 0) slabB = b.Await();
      LoadData(right[slot * 16384], slabB[inB * fractalColumns * 16],
               LoadData2DParams{0, uint8_t(kStep / 16 * fractalColumns), 1, 0, 0, false, 0});
      if (inB + kStep == b.depth) b.Release();
      SetFlag<HardEvent::MTE1_M>(slot);
      WaitFlag<HardEvent::MTE1_M>(slot);
      uint8_t unitFlag = p.unitFlag == 0 ? 0 : k + kStep == p.k ? 3 : 2;
      Mmad(sums, left[slot * 16384], right[slot * 16384], MmadParams{tile.rows, tile.columns, kStep, unitFlag, false, k == 0});
      SetFlag<HardEvent::M_MTE1>(slot);
      slot ^= 1;
    }
    Store(c, sums, tile, p);
  }
  WaitFlag<HardEvent::M_MTE1>(0);
  WaitFlag<HardEvent::M_MTE1>(1);
  a.Drain();
  b.Drain();
  PipeBarrier<PIPE_ALL>();
}

extern "C" __global__ __aicore__ void gemm_float16(GM_ADDR a, GM_ADDR b, GM_ADDR c, Plan plan) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
  Multiply<half>(a, b, c, plan);
}

extern "C" __global__ __aicore__ void gemm_float32(GM_ADDR a, GM_ADDR b, GM_ADDR c, Plan plan) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
  Multiply<float>(a, b, c, plan);
}
