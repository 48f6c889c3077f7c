"""Small, correct, hand-written kernels, each with its arguments and its right answer."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes  # noqa: F401 (It teaches NumPy the name "bfloat16".)
import numpy as np

import halo.sim

HEAD = '#include "kernel_operator.h"\nusing namespace AscendC;\n'


def random(shape, dtype="float32", seed=0):
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return generator.uniform(-2, 2, shape).astype(dtype)


def whole(shape, dtype, seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


@dataclass(frozen=True)
class Sample:
    """The entry is called `kernel`, and its last array is the result."""

    source: str
    make_arguments: Callable
    expected: Callable
    blocks: int = 1
    auto_sync: bool = False

    def run(self, source=None, **options):
        arguments = self.make_arguments()
        expected = self.expected(*arguments)
        options = {"blocks": self.blocks, "auto_sync": self.auto_sync, "timeout": 60} | options
        profile = halo.sim.run(source or self.source, "kernel", arguments, **options)
        return [each for each in arguments if isinstance(each, np.ndarray)][-1], expected, profile


# Double buffering with every flag written out.
FLAGS = Sample(
    HEAD
    + """
constexpr int32_t TILE = 128, TILES = 4;
extern "C" __global__ __aicore__ void kernel(GM_ADDR x, GM_ADDR y, uint32_t n) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  TPipe pipe;
  TBuf<TPosition::VECCALC> inputs, outputs;
  pipe.InitBuffer(inputs, 2 * TILE * sizeof(float));
  pipe.InitBuffer(outputs, 2 * TILE * sizeof(float));
  pipe.Destroy();
  GlobalTensor<float> from, to;
  from.SetGlobalBuffer((__gm__ float*)x + GetBlockIdx() * TILE * TILES);
  to.SetGlobalBuffer((__gm__ float*)y + GetBlockIdx() * TILE * TILES);
  for (int id = 0; id < 2; ++id) SetFlag<HardEvent::V_MTE2>(id);
  for (int id = 0; id < 2; ++id) SetFlag<HardEvent::MTE3_V>(id);
  for (int i = 0; i < TILES; ++i) {
    const int slot = i % 2;
    LocalTensor<float> in = inputs.Get<float>()[slot * TILE], out = outputs.Get<float>()[slot * TILE];
    WaitFlag<HardEvent::V_MTE2>(slot);
    DataCopy(in, from[i * TILE], TILE);
    SetFlag<HardEvent::MTE2_V>(slot);
    WaitFlag<HardEvent::MTE2_V>(slot);
    WaitFlag<HardEvent::MTE3_V>(slot);
    Muls(out, in, 2.0f, TILE);
    PipeBarrier<PIPE_V>();
    Add(out, out, in, 64, 2, {1, 1, 1, 8, 8, 8});
    SetFlag<HardEvent::V_MTE2>(slot);
    SetFlag<HardEvent::V_MTE3>(slot);
    WaitFlag<HardEvent::V_MTE3>(slot);
    DataCopy(to[i * TILE], out, TILE);
    SetFlag<HardEvent::MTE3_V>(slot);
  }
  for (int id = 0; id < 2; ++id) WaitFlag<HardEvent::V_MTE2>(id);
  for (int id = 0; id < 2; ++id) WaitFlag<HardEvent::MTE3_V>(id);
  PipeBarrier<PIPE_ALL>();
}
""",
    lambda: [random(1024), np.zeros(1024, "float32"), np.uint32(1024)],
    lambda x, y, n: x * 2 + x,
    blocks=2,
)

# The usual form: a class, queues, and the vendor's compiler for the rest. Each row loses its maximum.
QUEUES = Sample(
    HEAD
    + """
struct Tiling { uint32_t rows; uint32_t width; };
template <typename T>
class Centre {
 public:
  __aicore__ inline void Init(GM_ADDR x, GM_ADDR y, const Tiling& tiling) {
    rows = tiling.rows / GetBlockNum();
    width = tiling.width;
    from.SetGlobalBuffer((__gm__ T*)x + GetBlockIdx() * rows * width, rows * width);
    to.SetGlobalBuffer((__gm__ T*)y + GetBlockIdx() * rows * width, rows * width);
    pipe.InitBuffer(inQueue, 2, width * sizeof(T));
    pipe.InitBuffer(outQueue, 2, width * sizeof(T));
    pipe.InitBuffer(scratch, 256);
  }
  __aicore__ inline void Process() {
    for (uint32_t row = 0; row < rows; ++row) {
      CopyIn(row);
      Compute();
      CopyOut(row);
    }
  }
 private:
  __aicore__ inline void CopyIn(uint32_t row) {
    LocalTensor<T> loaded = inQueue.AllocTensor<T>();
    DataCopyPad(loaded, from[row * width], {1, uint32_t(width * sizeof(T)), 0, 0, 0}, {false, 0, 0, 0});
    inQueue.EnQue(loaded);
  }
  __aicore__ inline void Compute() {
    LocalTensor<T> in = inQueue.DeQue<T>();
    LocalTensor<T> out = outQueue.AllocTensor<T>();
    LocalTensor<T> top = scratch.Get<T>();
    ReduceMax(top, in, top[8], width);
    Adds(out, in, -top.GetValue(0), width);
    Abs(out, out, width);
    outQueue.EnQue(out);
    inQueue.FreeTensor(in);
  }
  __aicore__ inline void CopyOut(uint32_t row) {
    LocalTensor<T> done = outQueue.DeQue<T>();
    DataCopyPad(to[row * width], done, {1, uint32_t(width * sizeof(T)), 0, 0, 0});
    outQueue.FreeTensor(done);
  }
  TPipe pipe;
  TQue<TPosition::VECIN, 1> inQueue;
  TQue<TPosition::VECOUT, 1> outQueue;
  TBuf<TPosition::VECCALC> scratch;
  GlobalTensor<T> from, to;
  uint32_t rows, width;
};
extern "C" __global__ __aicore__ void kernel(GM_ADDR x, GM_ADDR y, Tiling tiling) {
  Centre<float> op;
  op.Init(x, y, tiling);
  op.Process();
}
""",
    lambda: [random((12, 100)), np.zeros((12, 100), "float32"), np.array([12, 100], "uint32").tobytes()],
    lambda x, y, tiling: abs(x - x.max(1, keepdims=True)),
    blocks=3,
    auto_sync=True,
)

# c = a @ b.T, in two steps along K.
CUBE = Sample(
    HEAD
    + """
extern "C" __global__ __aicore__ void kernel(GM_ADDR a, GM_ADDR b, GM_ADDR c) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
  TPipe pipe;
  TBuf<TPosition::A1> l1;
  TBuf<TPosition::A2> l0a;
  TBuf<TPosition::B2> l0b;
  TBuf<TPosition::CO1> l0c;
  pipe.InitBuffer(l1, 4096);
  pipe.InitBuffer(l0a, 2048);
  pipe.InitBuffer(l0b, 2048);
  pipe.InitBuffer(l0c, 4096);
  GlobalTensor<half> left, right;
  GlobalTensor<float> result;
  left.SetGlobalBuffer((__gm__ half*)a);
  right.SetGlobalBuffer((__gm__ half*)b);
  result.SetGlobalBuffer((__gm__ float*)c);
  LocalTensor<half> a1 = l1.Get<half>(), b1 = a1[1024], a2 = l0a.Get<half>(), b2 = l0b.Get<half>();
  LocalTensor<float> sums = l0c.Get<float>();
  DataCopy(a1, left, Nd2NzParams{1, 30, 32, 0, 32, 32, 1, 0});
  DataCopy(b1, right, Nd2NzParams{1, 32, 32, 0, 32, 32, 1, 0});
  SetFlag<HardEvent::MTE2_MTE1>(0);
  WaitFlag<HardEvent::MTE2_MTE1>(0);
  LoadData(a2, a1, LoadData2DParams{0, 4, 1, 0, 0, false, 0});
  LoadData(b2, b1, LoadData2DParams{0, 4, 1, 0, 0, false, 0});
  SetFlag<HardEvent::MTE1_M>(0);
  WaitFlag<HardEvent::MTE1_M>(0);
  Mmad(sums, a2, b2, MmadParams{30, 32, 16, 0, false, true});
  PipeBarrier<PIPE_M>();
  Mmad(sums, a2[512], b2[512], MmadParams{30, 32, 16, 3, false, false});
  Fixpipe(result, sums, FixpipeParamsV220{32, 30, 32, 32, false, NoQuant, 0, 1, 0, 0, 3});
}
""",
    lambda: [whole((30, 32), "float16"), whole((32, 32), "float16", 1), np.zeros((32, 32), "float32")],
    lambda a, b, c: np.vstack([a.astype("float32") @ b.T, c[30:]]),
)

# c = a @ b.T + bias for three tiles of a, with a queue at each of the Cube's positions.
CUBE_QUEUES = Sample(
    HEAD
    + """
template <class Que, class T> __aicore__ inline void Pass(Que& que, LocalTensor<T>& tensor) {
  que.EnQue(tensor);
  tensor = que.template DeQue<T>();
}
extern "C" __global__ __aicore__ void kernel(GM_ADDR a, GM_ADDR b, GM_ADDR bias, GM_ADDR c) {
  TPipe pipe;
  TQue<TPosition::A1, 1> qA1; TQue<TPosition::B1, 1> qB1; TQue<TPosition::C1, 1> qC1;
  TQue<TPosition::A2, 1> qA2; TQue<TPosition::B2, 1> qB2; TQue<TPosition::C2, 1> qC2;
  TQue<TPosition::CO1, 1> qSums;
  pipe.InitBuffer(qA1, 2, 512); pipe.InitBuffer(qB1, 1, 512); pipe.InitBuffer(qC1, 1, 64);
  pipe.InitBuffer(qA2, 2, 512); pipe.InitBuffer(qB2, 1, 512); pipe.InitBuffer(qC2, 1, 128);
  pipe.InitBuffer(qSums, 2, 2048);
  GlobalTensor<half> left, right;
  GlobalTensor<float> offsets, result;
  left.SetGlobalBuffer((__gm__ half*)a); right.SetGlobalBuffer((__gm__ half*)b);
  offsets.SetGlobalBuffer((__gm__ float*)bias); result.SetGlobalBuffer((__gm__ float*)c);
  const LoadData2DParams fractal{0, 1, 0, 0, 0, false, 0};
  auto b1 = qB1.AllocTensor<half>(), b2 = qB2.AllocTensor<half>();
  auto c1 = qC1.AllocTensor<float>(), table = qC2.AllocTensor<float>();
  DataCopy(b1, right, 256); Pass(qB1, b1);
  LoadData(b2, b1, fractal); Pass(qB2, b2);
  DataCopy(c1, offsets, 16); Pass(qC1, c1);
  DataCopy(table, c1, {1, 1, 0, 0}); Pass(qC2, table);
  for (int tile = 0; tile < 3; ++tile) {
    auto a1 = qA1.AllocTensor<half>(), a2 = qA2.AllocTensor<half>();
    auto sums = qSums.AllocTensor<float>();
    DataCopy(a1, left[tile * 256], 256); Pass(qA1, a1);
    LoadData(a2, a1, fractal); Pass(qA2, a2);
    Mmad(sums, a2, b2, table, MmadParams{16, 16, 16, 0, false, false}); Pass(qSums, sums);
    Fixpipe(result[tile * 256], sums, FixpipeParamsV220{16, 16, 16, 16, false});
    qA1.FreeTensor(a1); qA2.FreeTensor(a2); qSums.FreeTensor(sums);
  }
}
""",
    lambda: [
        *(whole((48, 16), "float16"), whole((16, 16), "float16", 1), whole(16, "float32", 2)),
        np.zeros((48, 16), "float32"),
    ],
    lambda a, b, bias, c: a.astype("float32") @ b.T + bias,
)

# The Cube core passes tiles through GM to its two Vector cores, which signal back. They add 1.
MIXED = Sample(
    HEAD
    + """
constexpr int32_t TILES = 20;
extern "C" __global__ __aicore__ void kernel(GM_ADDR x, GM_ADDR ring, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
  GlobalTensor<float> from, slot, to;
  from.SetGlobalBuffer((__gm__ float*)x);
  slot.SetGlobalBuffer((__gm__ float*)ring);
  to.SetGlobalBuffer((__gm__ float*)y);
  if ASCEND_IS_AIC {
    LocalTensor<float> tile(TPosition::A1, 0, 16);
    for (int i = 0; i < TILES; ++i) {
      DataCopy(tile, from[(GetBlockIdx() * TILES + i) * 16], 16);
      PipeBarrier<PIPE_ALL>();
      DataCopy(slot[GetBlockIdx() * 16], tile, 16);
      CrossCoreSetFlag<2, PIPE_MTE3>(0);
      CrossCoreWaitFlag(1);
    }
  }
  if ASCEND_IS_AIV {
    LocalTensor<float> part(TPosition::VECCALC, 0, 8);
    for (int i = 0; i < TILES; ++i) {
      CrossCoreWaitFlag(0);
      DataCopy(part, slot[GetBlockIdx() * 8], 8);
      CrossCoreSetFlag<2, PIPE_MTE2>(1);
      PipeBarrier<PIPE_ALL>();
      Adds(part, part, 1.0f, 8);
      PipeBarrier<PIPE_ALL>();
      DataCopy(to[(GetBlockIdx() / 2 * TILES + i) * 16 + GetSubBlockIdx() * 8], part, 8);
      PipeBarrier<PIPE_ALL>();
    }
  }
}
""",
    lambda: [random(640), np.zeros(32, "float32"), np.zeros(640, "float32")],
    lambda x, ring, y: x + 1,
    blocks=2,
)

# Every core adds its row to a total, and after a barrier takes a copy of the total.
ALL_CORES = Sample(
    HEAD
    + """
extern "C" __global__ __aicore__ void kernel(GM_ADDR x, GM_ADDR sum, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIV_1_0);
  GlobalTensor<int32_t> from, total, to;
  from.SetGlobalBuffer((__gm__ int32_t*)x);
  total.SetGlobalBuffer((__gm__ int32_t*)sum);
  to.SetGlobalBuffer((__gm__ int32_t*)y);
  LocalTensor<int32_t> row(TPosition::VECCALC, 0, 8);
  DataCopy(row, from[GetBlockIdx() * 8], 8);
  PipeBarrier<PIPE_ALL>();
  SetAtomicAdd<int32_t>();
  DataCopy(total, row, 8);
  SetAtomicNone();
  SyncAll();
  DataCopy(row, total, 8);
  PipeBarrier<PIPE_ALL>();
  DataCopy(to[GetBlockIdx() * 8], row, 8);
  PipeBarrier<PIPE_ALL>();
}
""",
    lambda: [whole((64, 8), "int32"), np.zeros(8, "int32"), np.zeros((64, 8), "int32")],
    lambda x, total, y: np.vstack([np.tile(x[:5].sum(0), (5, 1)), y[5:]]),
    blocks=5,
)

# Scalar loads and stores in GM: each core passes a number to the next, in a cache line of its own.
SCALARS = Sample(
    HEAD
    + """
extern "C" __global__ __aicore__ void kernel(GM_ADDR lines, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIV_1_0);
  GlobalTensor<int32_t> posts;
  posts.SetGlobalBuffer((__gm__ int32_t*)lines);
  const int32_t own = GetBlockIdx() * 16, next = (GetBlockIdx() + 1) % GetBlockNum() * 16;
  const int32_t before = posts.GetValue(next);
  SyncAll();
  posts.SetValue(own, 10 + own);
  DataCacheCleanAndInvalid<int32_t, CacheLine::SINGLE_CACHE_LINE>(posts[own]);
  SyncAll<true>();
  DataCacheCleanAndInvalid<int32_t, CacheLine::ENTIRE_DATA_CACHE>(posts);
  const int32_t after = posts.GetValue(next);
  ((__gm__ int32_t*)y)[own] = after - before;
}
""",
    lambda: [np.ones((3, 16), "int32"), np.zeros((3, 16), "int32")],
    lambda lines, y: np.hstack([[[25], [41], [9]], y[:, 1:]]),
    blocks=3,
)

# y = where(x > 0, x, 0) gathered backwards, over 40 of a repeat's 64 lanes.
LANES = Sample(
    HEAD
    + """
extern "C" __global__ __aicore__ void kernel(GM_ADDR x, GM_ADDR y) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  TPipe pipe;
  TBuf<> first, second, third, fourth;
  pipe.InitBuffer(first, 256);
  pipe.InitBuffer(second, 256);
  pipe.InitBuffer(third, 256);
  pipe.InitBuffer(fourth, 32);
  GlobalTensor<float> from, to;
  from.SetGlobalBuffer((__gm__ float*)x);
  to.SetGlobalBuffer((__gm__ float*)y);
  LocalTensor<float> in = first.Get<float>(), out = second.Get<float>();
  LocalTensor<int32_t> offsets = third.Get<int32_t>();
  LocalTensor<uint8_t> bits = fourth.Get<uint8_t>();
  DataCopy(in, from, DataCopyParams{1, 5, 0, 0});
  PipeBarrier<PIPE_ALL>();
  CompareScalar(bits, in, 0.0f, CMPMODE::GT, 64);
  Select(in, bits, in, 0.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 40);
  CreateVecIndex(offsets, -39, 40);
  Muls(offsets, offsets, -4, 40);
  Gather(out, in, offsets.ReinterpretCast<uint32_t>(), 0, 40);
  SetMaskCount();
  SetVectorMask<float, MaskMode::COUNTER>(40);
  Abs<float, false>(out, out, MASK_PLACEHOLDER, 1, {1, 1, 8, 8});
  SetMaskNorm();
  PipeBarrier<PIPE_ALL>();
  DataCopy(to, out, 40);
}
""",
    lambda: [random(64), np.zeros(64, "float32")],
    lambda x, y: np.concatenate([np.maximum(x[39::-1], 0), y[40:]]),
    auto_sync=True,
)

SAMPLES = {name: sample for name, sample in vars().items() if isinstance(sample, Sample)}


def c_type(array):
    return {"float32": "float", "float16": "half"}.get(array.dtype.name, f"{array.dtype.name}_t")


def in_ub(body, *, x, y, z):
    """Runs `body` with copies of three arrays in UB, under their names, and returns what it leaves in z."""
    arrays = {"x": x, "y": y, "z": z.copy()}
    lines = []
    for index, (name, array) in enumerate(arrays.items()):
        element = c_type(array)
        lines += [
            f"GlobalTensor<{element}> {name}Gm; {name}Gm.SetGlobalBuffer((__gm__ {element}*){name}Address);",
            f"LocalTensor<{element}> {name}(TPosition::VECCALC, {index * 49152}, {array.size});",
            f"DataCopy({name}, {name}Gm, {array.size});",
        ]
    source = f"""{HEAD}
extern "C" __global__ __aicore__ void kernel(GM_ADDR xAddress, GM_ADDR yAddress, GM_ADDR zAddress) {{
  {" ".join(lines)}
  LocalTensor<uint8_t> spare(TPosition::VECCALC, 147456, 16384);
  PipeBarrier<PIPE_ALL>();
  {body}
  PipeBarrier<PIPE_ALL>();
  DataCopy(zGm, z, {z.size});
  PipeBarrier<PIPE_ALL>();
}}"""
    halo.sim.run(source, "kernel", [x.copy(), y.copy(), arrays["z"]])
    return arrays["z"]
