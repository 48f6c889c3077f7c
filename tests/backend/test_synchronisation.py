import re
from functools import partial

import numpy as np
import pytest

import halo
from benchmarks.workloads import WORKLOADS
from halo.backend_ascend import program as ir
from halo.backend_ascend.sync import ids
from halo.lang.indexing import less
from tests.backend import kernels, mutants, programs
from tests.backend.programs import A, B, X, Y, add, copy, loop, rows

KERNELS = {
    "one buffer": (partial(kernels.rms_norm, 1), [{"T": 13}]),
    "two buffers": (kernels.rms_norm, [{"T": 21}]),
    "three buffers": (partial(kernels.rms_norm, 3), [{"T": 29}]),
    "many streams": (kernels.many_streams, [{"T": 11}]),
    "long rows": (kernels.long_rows, [{"T": 5, "K": 300}, {"T": 5, "K": 1}, {"T": 5, "K": 0}]),
    "recurrence": (kernels.recurrence, [{"T": 7}]),
    "gemm": (kernels.gemm, [{"T": 270, "K": 300}, {"T": 270, "K": 0}]),
    "row gather": (kernels.row_gather, [{"T": 41}]),
    "choices": (kernels.choices, [{"T": 11}]),
}


@pytest.mark.parametrize("name", KERNELS)
def test_every_flag_pair_and_barrier_is_needed(name):
    build, cases = KERNELS[name]
    kernel = build()
    for sizes in cases:
        kernel.check(**sizes)

    runs = [partial(kernels.launches, kernel, **sizes) for sizes in cases]

    assert len(mutants.removable(kernel.source)) > 4
    assert mutants.survivors(kernel.source, runs) == []


# By workload, the run-time sizes at which its loops go round often enough to reuse their buffers.
AUTOMATIC = {
    "softmax_bert": {},
    "rms_norm_odd": {"T": 40},  # These two do work before a loop that loads ahead.
    "argmax_flat": {},
    "top_k_gating_few": {"T": 2000},  # More flags from the scalar unit than there are ids.
    "swiglu": {"T": 400},
    "gemm_1024": {},
    "decode_gemm_down": {"M": 100},
    "conv_filter_gradient_1x1": {},
    "depthwise_conv_odd": {},
    "conv_1x1_strided": {},
    "weight_only_gemm": {"M": 100},
    "unsharp_mask": {},
    "conv_7x7": {},  # These two pass tiles through two rings in turn.
    "weight_only_gemm_int4": {"M": 100},
    "lstm": {"S": 40},  # Its flags share their ids.
    "log_softmax": {"B": 13},
    "grouped_query_attention": {"S": 40},  # Phases that run an iteration apart.
}


@pytest.mark.parametrize("name", AUTOMATIC)
def test_automatic_kernels_need_their_flags_and_barriers_too(name, tmp_path):
    chip = mutants.one_core_chip(tmp_path)
    case = WORKLOADS[name].small()
    kernel = halo.build(case.outputs, typical=case.typical, chip=chip)
    runs = [partial(kernels.launches, kernel, **case.scalars | sizes) for sizes in ({}, AUTOMATIC[name])]

    assert mutants.survivors(kernel.source, runs, chip) == []


def test_a_short_loop_takes_no_locks_on_copies_that_it_never_reuses():
    def locks(trips):
        source = programs.compiled([streamed(programs.poly(0), trips=trips)]).source
        return source.count("WaitFlag<AscendC::HardEvent::V_MTE2>")

    assert locks(2) == 0 < locks(3)


def test_a_needless_barrier_would_be_found():
    kernel = kernels.rms_norm()
    doubled = re.sub(r".*PipeBarrier<PIPE_V>.*\n", r"\g<0>\g<0>", kernel.source, count=1)

    assert len(mutants.survivors(doubled, [partial(kernels.launches, kernel, T=21)])) == 2


@pytest.mark.parametrize("seed", range(16))
def test_a_random_program_means_what_it_would_run_in_order(seed, monkeypatch):
    monkeypatch.setattr(ids, "EVENT_IDS", (6, 2, 6, 1)[seed % 4])  # With few, they are shared or run out.
    block = programs.RandomProgram(seed).block
    kernel = programs.compiled(block)

    for sizes in [(3, 4), (0, 0), (1, 2), (2, 0)]:
        np.testing.assert_array_equal(programs.simulated(kernel, sizes), programs.interpreted(block, sizes))


def streamed(row, depth=2, trips=A):
    def body(step):
        loaded, doubled = rows("loaded"), rows("doubled")
        work = (
            copy(loaded, 0, X, step),
            add((doubled, 0), (loaded, 0), (loaded, 0)),
            copy(Y, row + step, doubled, 0),
        )
        return [ir.Scope((loaded, doubled), work)]

    return loop("step", trips, body, depth)


def test_more_pipelined_loops_than_event_ids_share_them_without_stalling():
    block = [streamed(programs.poly(6 * n)) for n in range(9)]
    kernel = programs.compiled(block)

    assert "_S>" not in kernel.source
    assert max(map(int, re.findall(r"Flag<.*>\((\d+)\)", kernel.source))) <= 5
    for sizes in [(5, 0), (1, 0), (0, 0)]:
        np.testing.assert_array_equal(programs.simulated(kernel, sizes), programs.interpreted(block, sizes))


def test_more_buffers_than_event_ids_do_not_stall_either():
    block = [streamed(programs.poly(0), depth=8)]
    kernel = programs.compiled(block)

    assert "_S>" not in kernel.source
    np.testing.assert_array_equal(programs.simulated(kernel, (20, 0)), programs.interpreted(block, (20, 0)))


def test_flags_that_find_no_event_id_are_waited_for_by_the_scalar_unit():
    def body(step):
        buffers = [rows("part") for _ in range(8)]
        work = [
            each
            for n, part in enumerate(buffers)
            for each in (copy(part, 0, X, n + step), loop("inner", B, partial(doubling, part)))
        ]
        return [ir.Scope(tuple(buffers), (*work, *(copy(Y, n, part, 0) for n, part in enumerate(buffers))))]

    def doubling(part, _):
        return [add((part, 0), (part, 0), (part, 0))]

    block = [loop("step", A, lambda step: body(programs.poly(step)), depth=2)]
    kernel = programs.compiled(block)

    assert "_S>" in kernel.source
    for sizes in [(5, 2), (3, 0)]:
        np.testing.assert_array_equal(programs.simulated(kernel, sizes), programs.interpreted(block, sizes))


def test_flags_with_answers_share_an_event_id_rather_than_stall():
    def body(step):
        buffers = [rows("part") for _ in range(14)]
        work = [
            ir.If(less(n % 3, B), (copy(part, 0, X, n), add((part, 0), (part, 0), (part, 0))))
            for n, part in enumerate(buffers)
        ]
        return [ir.Scope(tuple(buffers), (*work, *(copy(Y, n, part, 0) for n, part in enumerate(buffers))))]

    block = [loop("step", A, body)]
    kernel = programs.compiled(block)

    assert "MTE2_S>" not in kernel.source
    np.testing.assert_array_equal(programs.simulated(kernel, (3, 3)), programs.interpreted(block, (3, 3)))


def test_a_loop_that_fills_one_large_buffer_does_not_set_a_flag_twice():
    whole, doubled = rows("whole", 8), rows("doubled", 8)
    filling = loop("step", A, lambda n: [copy(whole, n, X, n), add((doubled, n), (whole, n), (whole, n))])
    block = [ir.Scope((whole, doubled), (filling, loop("step", A, lambda n: [copy(Y, n, doubled, n)])))]
    kernel = programs.compiled(block)

    assert "PipeBarrier<PIPE_V>" not in kernel.source and "PipeBarrier<PIPE_MTE" not in kernel.source
    np.testing.assert_array_equal(programs.simulated(kernel, (8, 0)), programs.interpreted(block, (8, 0)))


@pytest.mark.parametrize("name", KERNELS)
def test_all_pipes_are_drained_only_at_the_end(name):
    source = KERNELS[name][0]().source

    assert source.count("PIPE_ALL") == source.count("\n    AscendC::PipeBarrier<PIPE_ALL>();\n}") == 1
