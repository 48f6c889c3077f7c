"""How fast the simulator is, on hand-written kernels. The engine is built before anything is timed.

Each result is checked, and where a figure is a ratio, NumPy's time is in the benchmark's `extra_info`.
Run with OMP_NUM_THREADS=1, so that NumPy's matmul has one thread, as the simulator has.
"""

import itertools
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import pytest

import halo.sim
from halo.sim.driver import Scratch

# y = exp(x * 0.5 + w) * x
CHAIN = """
#include "kernel_operator.h"
using namespace AscendC;
extern "C" __global__ __aicore__ void chain(GM_ADDR x, GM_ADDR w, GM_ADDR y, uint32_t size, uint32_t tile) {
  TPipe pipe;
  TQue<TPosition::VECIN, 2> xs, ws;
  TQue<TPosition::VECOUT, 2> ys;
  pipe.InitBuffer(xs, 2, tile * 4);
  pipe.InitBuffer(ws, 2, tile * 4);
  pipe.InitBuffer(ys, 2, tile * 4);
  GlobalTensor<float> xGm, wGm, yGm;
  xGm.SetGlobalBuffer((__gm__ float*)x);
  wGm.SetGlobalBuffer((__gm__ float*)w);
  yGm.SetGlobalBuffer((__gm__ float*)y);
  for (uint32_t at = GetBlockIdx() * tile; at < size; at += GetBlockNum() * tile) {
    LocalTensor<float> a = xs.AllocTensor<float>(), b = ws.AllocTensor<float>();
    DataCopy(a, xGm[at], tile);
    DataCopy(b, wGm[at], tile);
    xs.EnQue(a);
    ws.EnQue(b);
    a = xs.DeQue<float>(), b = ws.DeQue<float>();
    LocalTensor<float> c = ys.AllocTensor<float>();
    Muls(c, a, 0.5f, tile);
    Add(c, c, b, tile);
    Exp(c, c, tile);
    Mul(c, c, a, tile);
    ys.EnQue(c);
    xs.FreeTensor(a);
    ws.FreeTensor(b);
    c = ys.DeQue<float>();
    DataCopy(yGm[at], c, tile);
    ys.FreeTensor(c);
  }
}
"""
# Copies, Vector calls, barriers and flags. The calls of the queues are not counted.
INSTRUCTIONS_PER_TILE = 3 + 4 + 3 + 12

# y = x, with no Vector work.
COPIES = """
#include "kernel_operator.h"
using namespace AscendC;
extern "C" __global__ __aicore__ void copies(GM_ADDR x, GM_ADDR y, uint32_t size, uint32_t tile) {
  TPipe pipe;
  TQueBind<TPosition::VECIN, TPosition::VECOUT, 2> tiles;
  pipe.InitBuffer(tiles, 2, tile * 4);
  GlobalTensor<float> xGm, yGm;
  xGm.SetGlobalBuffer((__gm__ float*)x);
  yGm.SetGlobalBuffer((__gm__ float*)y);
  for (uint32_t at = GetBlockIdx() * tile; at < size; at += GetBlockNum() * tile) {
    LocalTensor<float> a = tiles.AllocTensor<float>();
    DataCopy(a, xGm[at], tile);
    tiles.EnQue(a);
    a = tiles.DeQue<float>();
    DataCopy(yGm[at], a, tile);
    tiles.FreeTensor(a);
  }
}
"""

# c = a @ b, all n x n, in tiles of 128 x 256.
GEMM = """
#include "kernel_operator.h"
using namespace AscendC;
extern "C" __global__ __aicore__ void gemm(GM_ADDR a, GM_ADDR b, GM_ADDR c, uint16_t n) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
  TPipe pipe;
  TQue<TPosition::A1, 2> a1s;
  TQue<TPosition::B1, 2> b1s;
  TQue<TPosition::A2, 2> a2s;
  TQue<TPosition::B2, 2> b2s;
  TQue<TPosition::CO1, 1> results;
  pipe.InitBuffer(a1s, 2, 128 * 256 * 2);
  pipe.InitBuffer(b1s, 2, 256 * 256 * 2);
  pipe.InitBuffer(a2s, 2, 128 * 64 * 2);
  pipe.InitBuffer(b2s, 2, 64 * 256 * 2);
  pipe.InitBuffer(results, 1, 128 * 256 * 4);
  GlobalTensor<half> aGm, bGm, cGm;
  aGm.SetGlobalBuffer((__gm__ half*)a);
  bGm.SetGlobalBuffer((__gm__ half*)b);
  cGm.SetGlobalBuffer((__gm__ half*)c);
  for (int tile = GetBlockIdx(); tile < n / 128 * (n / 256); tile += GetBlockNum()) {
    const int i = tile / (n / 256) * 128, j = tile % (n / 256) * 256;
    LocalTensor<float> sums = results.AllocTensor<float>();
    for (int k = 0; k < n; k += 256) {
      LocalTensor<half> a1 = a1s.AllocTensor<half>(), b1 = b1s.AllocTensor<half>();
      DataCopy(a1, aGm[i * n + k], Nd2NzParams{1, 128, 256, 0, n, 128, 1, 0});
      DataCopy(b1, bGm[k * n + j], Nd2NzParams{1, 256, 256, 0, n, 256, 1, 0});
      a1s.EnQue(a1);
      b1s.EnQue(b1);
      a1 = a1s.DeQue<half>(), b1 = b1s.DeQue<half>();
      for (int step = 0; step < 256; step += 64) {
        LocalTensor<half> a2 = a2s.AllocTensor<half>(), b2 = b2s.AllocTensor<half>();
        for (int row = 0; row < 8; ++row) {
          LoadData(a2[row * 1024], a1[step * 128 + row * 256], LoadData2DParams{0, 4, 8, 0, 0, false, 0});
        }
        for (int row = 0; row < 4; ++row) {
          LoadData(b2[row * 4096], b1[step * 16 + row * 256], LoadData2DParams{0, 16, 16, 0, 0, true, 0});
        }
        a2s.EnQue(a2);
        b2s.EnQue(b2);
        a2 = a2s.DeQue<half>(), b2 = b2s.DeQue<half>();
        Mmad(sums, a2, b2, MmadParams{128, 256, 64, 0, false, k + step == 0});
        a2s.FreeTensor(a2);
        b2s.FreeTensor(b2);
      }
      a1s.FreeTensor(a1);
      b1s.FreeTensor(b1);
    }
    results.EnQue(sums);
    sums = results.DeQue<float>();
    Fixpipe(cGm[i * n + j], sums, FixpipeParamsV220{256, 128, 128, n, false, F322F16, 0, 1, 0, 0, 0});
    results.FreeTensor(sums);
  }
}
"""


def chain_arguments(size, tile=4096):
    x = np.random.default_rng(0).random(size, "float32")
    return [x, 1 - x, np.zeros_like(x), np.uint32(size), np.uint32(tile)]


def run_chain(arguments, source=CHAIN, **options):
    return halo.sim.run(source, "chain", arguments, blocks=48, **options)


def best_time(work):
    return min(timeit.repeat(work, number=1, repeat=3))


def measure(benchmark, work):
    return benchmark.pedantic(work, rounds=3, warmup_rounds=1)


@pytest.mark.parametrize("source_is", ["new", "cached"])
def test_source_to_result(benchmark, source_is):
    x, w, y, *_ = arguments = chain_arguments(16384, 256)
    marks = itertools.count(time.time_ns(), source_is == "new")
    measure(benchmark, lambda: run_chain(arguments, f"{CHAIN}// {next(marks)}"))
    np.testing.assert_allclose(y, np.exp(x * 0.5 + w) * x, rtol=1e-6)


@pytest.mark.parametrize("size", [16 << 20, 160 << 20])
def test_elementwise_chain(benchmark, size):
    x, w, y, *_ = arguments = chain_arguments(size)
    measure(benchmark, lambda: run_chain(arguments))
    benchmark.extra_info["numpy_seconds"] = best_time(lambda: np.exp(x * 0.5 + w) * x)
    np.testing.assert_allclose(y[::97], np.exp(x[::97] * 0.5 + w[::97]) * x[::97], rtol=1e-6)


def test_memory_beyond_the_tensors(benchmark):
    # In a process of its own, since the peak of a process's children is never reset.
    size = 160 << 20
    script = f"""
import resource, runpy
module = runpy.run_path({str(Path(__file__))!r})
module["run_chain"](module["chain_arguments"]({size}))
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
    peak = benchmark.pedantic(
        lambda: int(subprocess.check_output([sys.executable, "-c", script])) * 1024, rounds=1
    )
    benchmark.extra_info["megabytes_beyond_tensors"] = (peak - 3 * 4 * size) / 1e6
    assert peak - 3 * 4 * size < 500e6


def test_gemm_with_values(benchmark):
    n = 2048
    a, b = np.random.default_rng(0).integers(-2, 3, (2, n, n)).astype("float16")
    c, wide_a, wide_b = np.zeros_like(a), a.astype("float32"), b.astype("float32")
    measure(benchmark, lambda: halo.sim.run(GEMM, "gemm", [a, b, c, np.uint16(n)], blocks=24))
    benchmark.extra_info["numpy_seconds"] = best_time(lambda: wide_a @ wide_b)
    np.testing.assert_array_equal(c, wide_a @ wide_b)


def test_timing_only_gemm(benchmark):
    n = 4096
    arguments = [Scratch(2 * n * n) for _ in "abc"] + [np.uint16(n)]
    profile = measure(benchmark, lambda: halo.sim.run(GEMM, "gemm", arguments, blocks=24, values=False))
    assert profile.cycles > (n / 16) ** 3 / 24  # One product of fractals a cycle, on each of 24 cores.


def test_timing_only_instructions(benchmark):
    tiles, tile = 100_000, 256
    arguments = [Scratch(4 * tiles * tile) for _ in "xwy"] + [np.uint32(tiles * tile), np.uint32(tile)]
    profile = measure(benchmark, lambda: run_chain(arguments, values=False))
    benchmark.extra_info["instructions"] = tiles * INSTRUCTIONS_PER_TILE
    assert profile.blocks == 48


@pytest.mark.parametrize("tile", [1024, 4096, 16384])
def test_timing_only_copies(benchmark, tile):
    tiles = 100_000
    arguments = [Scratch(4 * tiles * tile) for _ in "xy"] + [np.uint32(tiles * tile), np.uint32(tile)]
    profile = measure(benchmark, lambda: halo.sim.run(COPIES, "copies", arguments, blocks=48, values=False))
    benchmark.extra_info["instructions"] = tiles * (2 + 4)  # Copies and flags.
    assert sum(core.bytes["gm_to_ub"] for core in profile.cores) == 4 * tiles * tile
