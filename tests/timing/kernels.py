"""Small hand-written kernels for the tests of the clock and the profiler."""

import numpy as np

from halo.sim.driver import Launch, Scratch, run_launches

MIB = 1 << 20

VECTOR = """
#include "kernel_operator.h"
using namespace AscendC;
extern "C" __global__ __aicore__ void kernel(GM_ADDR in, GM_ADDR out, uint32_t a, uint32_t b,
                                             uint32_t c, uint32_t d) {
  KERNEL_TASK_TYPE_DEFAULT(%s);
  GlobalTensor<float> x, y;
  x.SetGlobalBuffer((__gm__ float*)in);
  y.SetGlobalBuffer((__gm__ float*)out);
  TPipe pipe;
  TBuf<TPosition::VECCALC> whole;
  pipe.InitBuffer(whole, 196608);
  LocalTensor<float> ub = whole.Get<float>();
  uint32_t block = GetBlockIdx();
%s
}
"""

# Each block doubles `a` tiles of `b` floats, through `c` buffers.
STREAM = """
  for (uint32_t slot = 0; slot < c; ++slot) SetFlag<HardEvent::MTE3_MTE2>(slot);
  for (uint32_t i = 0; i < a; ++i) {
    uint32_t slot = i % c, start = (block * a + i) * b;
    WaitFlag<HardEvent::MTE3_MTE2>(slot);
    DataCopy(ub[slot * b], x[start], b);
    SetFlag<HardEvent::MTE2_V>(slot);
    WaitFlag<HardEvent::MTE2_V>(slot);
    Muls(ub[slot * b], ub[slot * b], 2.0f, b);
    SetFlag<HardEvent::V_MTE3>(slot);
    WaitFlag<HardEvent::V_MTE3>(slot);
    DataCopy(y[start], ub[slot * b], b);
    SetFlag<HardEvent::MTE3_MTE2>(slot);
  }
  for (uint32_t slot = 0; slot < c; ++slot) WaitFlag<HardEvent::MTE3_MTE2>(slot);
"""


def source(body, task="KERNEL_TYPE_AIV_ONLY"):
    return VECTOR % (task, body)


def launch(numbers, blocks=1, tensors=None, label=""):
    tensors = tensors or [Scratch(1024 * MIB), Scratch(1024 * MIB)]
    return Launch("kernel", [*tensors, *np.uint32([*numbers, 0, 0, 0, 0][:4])], blocks=blocks, label=label)


def timed(text, *launches, chip="910B2", warm=False):
    return run_launches(text, list(launches), chip=chip, warm=warm, values=False)


def profile(body, *numbers, blocks=1, task="KERNEL_TYPE_AIV_ONLY", **options):
    """The timing of `body`, with `numbers` for a, b, c and d."""
    return timed(source(body, task), launch(numbers, blocks), **options)


def cycles_each(body, *numbers, count=200, **options):
    """The cycles that each further turn of a loop over `a` takes."""
    short, long = (profile(body, turns, *numbers, **options).cycles for turns in (count, 2 * count))
    return (long - short) / count
