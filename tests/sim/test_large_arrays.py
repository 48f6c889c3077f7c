"""Arrays that are large enough for the engine to read them where they lie."""

import numpy as np
import pytest

import halo.sim
from halo import ArgumentError
from halo.sim.arguments import Output, Tensor
from tests.sim.kernels import HEAD, whole

SIZE = 300_001
# Each move is a source, a target, a count, and whether it adds.
MOVES = (
    HEAD
    + """
extern "C" __global__ __aicore__ void kernel(GM_ADDR moves, int32_t n, GM_ADDR x, GM_ADDR y, int32_t traps) {
  TPipe pipe;
  TBuf<TPosition::VECCALC> buffer;
  pipe.InitBuffer(buffer, 32768);
  LocalTensor<int32_t> tile = buffer.Get<int32_t>();
  GlobalTensor<int32_t> plan, from, to;
  plan.SetGlobalBuffer((__gm__ int32_t*)moves);
  from.SetGlobalBuffer((__gm__ int32_t*)x);
  to.SetGlobalBuffer((__gm__ int32_t*)y);
  for (int32_t at = 0; at < 4 * n; at += 4) {
    const DataCopyExtParams burst(1, plan.GetValue(at + 2) * 4, 0, 0, 0);
    DataCopyPad(tile, from[plan.GetValue(at)], burst, DataCopyPadExtParams<int32_t>());
    PipeBarrier<PIPE_ALL>();
    if (plan.GetValue(at + 3)) SetAtomicAdd<int32_t>();
    DataCopyPad(to[plan.GetValue(at + 1)], tile, burst);
    SetAtomicNone();
    PipeBarrier<PIPE_ALL>();
  }
  if (traps) Trap();
}
"""
)


def random_moves(count, seed):
    generator = np.random.default_rng(seed)
    lengths = generator.choice([1, 7, 1023, 1024, 1025, 3000, 8192], count)
    sources, targets = generator.integers(0, SIZE - lengths + 1, (2, count))
    whole_pages = generator.random(count) < 0.3
    targets[whole_pages] &= -1024
    sources[0], targets[-1] = SIZE - lengths[0], SIZE - lengths[-1]
    return np.stack([sources, targets, lengths, generator.integers(0, 2, count)], 1).astype("int32")


def moved(moves, x, y):
    for source, target, count, adds in moves:
        y[target : target + count] = x[source : source + count] + adds * y[target : target + count]
    return y


def run(moves, x, y, traps=0):
    halo.sim.run(MOVES, "kernel", [moves, len(moves), x, y, traps])


@pytest.mark.parametrize("count", [1, 20, 400])
def test_bursts_of_any_size_and_place_change_their_bytes_alone(count):
    moves, x, y = random_moves(count, count), whole(SIZE, "int32", 1), whole(SIZE, "int32", 2)
    expected = moved(moves, x, y.copy())
    run(moves, x, y)
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(x, whole(SIZE, "int32", 1))


@pytest.mark.parametrize("count", [20, 400])
def test_a_kernel_reads_what_it_wrote_itself(count):
    moves, x = random_moves(count, count), whole(SIZE, "int32")
    expected = x.copy()
    moved(moves, expected, expected)
    run(moves, x, x)
    np.testing.assert_array_equal(x, expected)


def test_an_output_is_filled():
    x, y = whole(SIZE, "int32"), np.zeros(SIZE, "int32")
    moves = np.array([[at, at, min(5000, SIZE - at), 0] for at in range(0, SIZE, 5000)], "int32")
    run(moves, x, Output(y))
    np.testing.assert_array_equal(y, x)


def test_a_view_with_gaps_keeps_them():
    moves, x, both = random_moves(20, 0), whole(SIZE, "int32"), np.ones((SIZE, 2), "int32")
    run(moves, x, both[:, 0])
    np.testing.assert_array_equal(both[:, 0], moved(moves, x, np.ones(SIZE, "int32")))
    assert (both[:, 1] == 1).all()


def test_a_fault_or_a_refusal_changes_nothing():
    moves, x, y = random_moves(20, 0), whole(SIZE, "int32"), np.zeros(SIZE, "int32")
    with pytest.raises(halo.sim.KernelFault, match="Trap"):
        run(moves, x, y, traps=1)
    y.flags.writeable = False
    with pytest.raises(ArgumentError, match="read-only"):
        run(moves, x, y)
    assert not y.any()


def test_arrays_that_the_engine_cannot_reach_are_sent(monkeypatch):
    asked, lent_at = set(), Tensor.lent_at

    def unmapped(tensor, large):
        asked.add(large)
        return lent_at(tensor, large) and 8

    monkeypatch.setattr(Tensor, "lent_at", unmapped)
    moves, x, y = random_moves(20, 0), whole(SIZE, "int32"), np.zeros(SIZE, "int32")
    run(moves, x, y)
    np.testing.assert_array_equal(y, moved(moves, x, np.zeros_like(y)))
    assert asked == {"lent", "sent"}
