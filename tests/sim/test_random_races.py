"""Random programs race in the simulator exactly when a plain model, of sets of bytes and a graph, says so."""

import random
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest

import halo.sim
from tests.sim.kernels import HEAD

LOAD, STORE, FILL, SCALAR_READ, SCALAR_WRITE, FLAG, BARRIER = range(7)
S, V, MTE2, MTE3, ALL = 0, 1, 4, 5, 7

INTERPRETER = f"""{HEAD}
extern "C" __global__ __aicore__ void kernel(GM_ADDR data, GM_ADDR program, int32_t length) {{
  GlobalTensor<uint16_t> gm;
  GlobalTensor<int32_t> words;
  gm.SetGlobalBuffer((__gm__ uint16_t*)data);
  words.SetGlobalBuffer((__gm__ int32_t*)program);
  LocalTensor<uint16_t> ub(TPosition::VECCALC, 0, 4096);
  DataCopy(ub, gm, 4096);
  PipeBarrier<PIPE_ALL>();
  for (int32_t at = 0; at < length; ++at) {{
    uint32_t w[6];
    for (int i = 0; i < 6; ++i) w[i] = words.GetValue(at * 6 + i);
    uint64_t mask[] = {{uint64_t(w[2]) << w[3], w[2]}};
    switch (w[0]) {{
      case {LOAD}: DataCopy(ub[w[1]], gm[w[2]], {{uint16_t(w[3]), 1, uint16_t(w[4]), uint16_t(w[5])}}); break;
      case {STORE}: DataCopyPad(gm[w[2]], ub[w[1]], {{uint16_t(w[3]), w[4] * 2, 0, w[5] * 2, 0}}); break;
      case {FILL}: Duplicate(ub[w[1]], uint16_t(1), mask, 2, w[4], w[5]); break;
      case {SCALAR_READ}: ub.GetValue(w[1]); break;
      case {SCALAR_WRITE}: ub.SetValue(w[1], 1); break;
      case {BARRIER}: pipe_barrier(pipe_t(w[1])); break;
      default:
        set_flag(pipe_t(w[1]), pipe_t(w[2]), event_t(w[3]));
        wait_flag(pipe_t(w[1]), pipe_t(w[2]), event_t(w[3]));
    }}
  }}
  PipeBarrier<PIPE_ALL>();
}}"""


@dataclass(eq=False)
class Work:
    words: list
    pipe: int
    reads: set = field(default_factory=set)
    writes: set = field(default_factory=set)


def rows(memory, start, count, length, pitch):
    return {(memory, start + row * pitch + i) for row in range(count) for i in range(length)}


def random_work(draw):
    kind, ub, gm = draw.randrange(5), draw.randrange(100) * 16, draw.randrange(1500)
    count, a, b = draw.randint(1, 40), draw.randrange(3), draw.randrange(3)
    if kind == LOAD:
        reads, writes = rows("gm", gm, count, 16, 16 + 16 * a), rows("ub", ub, count, 16, 16 + 16 * b)
        return Work([LOAD, ub, gm, count, a, b], MTE2, reads, writes)
    if kind == STORE:
        length = draw.randint(1, 16)
        reads, writes = rows("ub", ub, count, length, 16), rows("gm", gm, count, length, length + 7 * b)
        return Work([STORE, ub, gm, count, length, 7 * b], MTE3, reads, writes)
    if kind == FILL:
        bits, shift, repeat = draw.getrandbits(31), draw.randrange(32), draw.randrange(30)
        lanes = [lane for lane in range(128) if (bits << shift | bits << 64) >> lane & 1]
        places = {ub + (r * repeat + lane // 16 * (a + 1)) * 16 + lane % 16 for r in (0, 1) for lane in lanes}
        return Work([FILL, ub, bits, shift, a + 1, repeat], V, writes={("ub", place) for place in places})
    element = {("ub", gm)}
    return Work([kind, gm], S, *((element, set()) if kind == SCALAR_READ else (set(), element)))


class Model:
    def __init__(self):
        self.program, self.works, self.flags_used = [], [], Counter()
        self.complete = {pipe: set() for pipe in (S, V, MTE2, MTE3)}  # Before the pipe's next work starts.

    def rivals(self, work):
        return [
            other
            for other in self.works
            if other not in self.complete[work.pipe] | self.complete[S]
            and not other.pipe == work.pipe == S
            and (other.writes & (work.reads | work.writes) or other.reads & work.writes)
        ]

    def order(self, first, second):
        done = {work for work in self.works if work.pipe == first} | self.complete[first] | self.complete[S]
        if first == second:
            self.program.append([BARRIER, first])
        elif self.flags_used[first, second] < 8:
            self.program.append([FLAG, first, second, self.flags_used[first, second]])
            self.flags_used[first, second] += 1
        else:
            self.program.append([BARRIER, ALL])
            self.flags_used.clear()
            self.works.clear()
        self.complete[second] |= done


def has_race(program):
    words = np.array([each + [0] * (6 - len(each)) for each in program], "int32")
    try:
        halo.sim.run(INTERPRETER, "kernel", [np.zeros(4096, "uint16"), words, len(words)], auto_sync=False)
    except halo.sim.KernelFault as fault:
        assert fault.kind == "race", fault
        return True
    return False


@pytest.mark.parametrize("seed", range(40))
def test_only_the_synchronisation_that_the_model_needs_is_needed(seed):
    draw, model, racy = random.Random(seed), Model(), []
    for _ in range(150):
        work = random_work(draw)
        while rivals := model.rivals(work):
            racy.append([*model.program, work.words])
            model.order(draw.choice(rivals).pipe, work.pipe)
        model.program.append(work.words)
        model.works.append(work)
    assert not has_race(model.program)
    assert all(has_race(program) for program in draw.sample(racy, 4))
