"""Hand schedules, each over a range of factors, of which the fastest counts."""

import contextlib
import itertools

import halo
from benchmarks.workloads import WORKLOADS


def rows_on_chip(case, rows):
    """Whole rows to a tile, with every reduction and every reused stage computed in it."""
    s = halo.Schedule(case.outputs)
    *producers, last = s.stages
    first, *others = last.loops
    tiles, row = last.split(first, rows)
    last.parallel(tiles).double_buffer(tiles).vectorize(row, *others).stage("x", "UB", at=tiles)
    for stage in producers:
        stage.compute_at(last, tiles).vectorize(*stage.loops)
    return s


def flat(case, size):
    s = halo.Schedule(case.outputs)
    *producers, last = s.stages
    loop, *others = last.loops
    for inner in others:
        loop = last.fuse(loop, inner)
    tiles, lanes = last.split(loop, size)
    last.parallel(tiles).double_buffer(tiles).vectorize(lanes)
    for stage in producers:
        stage.inline()
    return s


def tiles(case, height, width):
    s = halo.Schedule(case.outputs)
    *producers, last = s.stages
    io, jo, ii, ji = last.tile(*last.loops, height, width)
    last.parallel(io, jo).double_buffer(jo).vectorize(ii, ji)
    for stage in producers:
        stage.compute_at(last, jo).vectorize(*stage.loops)
    return s


def cube(case, height, width):
    s = halo.Schedule(case.outputs)
    (c,) = s.stages
    i, j, k = c.loops
    io, jo, ii, ji = c.tile(i, j, height, width)
    k1, rest = c.split(k, 256)
    k0, ki = c.split(rest, 64)
    c.reorder(io, jo, k1, k0, ii, ji, ki).parallel(io, jo).tensorize(ii, ji, ki).double_buffer(
        k1
    ).double_buffer(k0)
    return s


SIZES = [(2048,), (4096,), (6144,), (8192,)]
SCHEDULES = {
    "rms_norm": (rows_on_chip, [(1,), (2,), (3,)]),
    "softmax": (rows_on_chip, [(1,), (2,), (3,)]),
    "layer_norm": (rows_on_chip, [(4,), (8,), (11,)]),
    "sinh": (flat, SIZES),
    "gelu": (flat, SIZES),
    "blur_float32": (tiles, list(itertools.product((8, 16), (256, 512)))),
    "transpose": (tiles, [(64, 256), (128, 128), (256, 64)]),
    "gemm": (cube, [(128, 256), (256, 128), (128, 128)]),
}


def best_us(name):
    schedule, factors = SCHEDULES[name]
    case, times = WORKLOADS[name].full(), []
    for each in factors:
        with contextlib.suppress(halo.CapacityError):
            kernel = halo.build(case.outputs, schedule(case, *each), auto=False)
            times.append(kernel.profile(**case.arguments()).time_us)
    return min(times)
