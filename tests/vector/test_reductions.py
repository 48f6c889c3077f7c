"""Reductions along any axes."""

import math

import numpy as np
import pytest

import halo
from tests.vector.support import build, define, staged, tile, tiled

i, j = halo.vars("i j")


# Around one block and one repeat of float32, for few rows and for more than one instruction takes.
@pytest.mark.parametrize(
    ("rows", "width"), [(3, 1), (3, 9), (3, 65), (300, 3), (300, 8), (300, 9), (300, 49), (300, 64)]
)
def test_a_row_maximum_ignores_padding(rows, width):
    x, r = halo.Input("x", (rows + 5, width), "float32"), halo.RVar("r", width)
    values = -np.random.default_rng(0).uniform(1, 2, x.shape).astype("float32")  # A padding of 0 would win.
    kernel = tiled(define((rows + 5,), i, halo.max(x[i, r], r)), {i: rows // (1 + width // 40), r: width})
    np.testing.assert_array_equal(kernel(x=values), values.max(axis=1))


@pytest.mark.parametrize(("rows", "size"), [(1, 4096), (3, 1000), (20, 128), (40, 7)])
def test_row_sums_of_any_length(rows, size):
    m, n = halo.dims("M N")
    x, r = halo.Input("x", (m, n), "float16"), halo.RVar("r", n)
    kernel = tiled(define((m,), i, halo.sum(x[i, r], r)), {i: rows, r: size})
    for length in (0, 1, size // 2 + 1, size, 2 * size + 3):
        values = np.random.default_rng(length).integers(-9, 9, (rows + 2, length)).astype("float16")
        np.testing.assert_array_equal(kernel(x=values), values.astype("float32").sum(axis=1))


@pytest.mark.parametrize(
    ("axes", "dtype"),
    [
        ((0,), "float32"),
        ((1,), "float32"),
        ((2,), "int32"),
        ((0, 1), "int32"),
        ((0, 2), "float32"),
        ((1, 2), "int32"),
        ((0, 1, 2), "float32"),
    ],
)
def test_sums_along_every_set_of_axes(axes, dtype):
    x = halo.Input("x", (7, 11, 37), dtype)
    loops = [halo.RVar(f"r{n}", size) if n in axes else halo.Var(f"v{n}") for n, size in enumerate(x.shape)]
    kept = [n for n in range(3) if n not in axes]
    total = halo.sum(x[tuple(loops)], [loops[n] for n in axes])
    y = define([x.shape[n] for n in kept], tuple(loops[n] for n in kept), total)
    values = np.random.default_rng(0).integers(-99, 99, x.shape).astype(dtype)
    kernel = tiled(y, {loops[n]: (5, 6, 37)[n] for n in (*kept, *axes)})
    np.testing.assert_array_equal(kernel(x=values), values.sum(axis=axes))


@pytest.mark.parametrize(
    ("reduction", "dtype"),
    [(halo.prod, "int32"), (halo.min, "int8"), (halo.max, "int64"), (halo.any, "bool"), (halo.all, "bool")],
)
def test_reductions_that_have_no_instruction(reduction, dtype):
    n = halo.dim("N")
    x, r = halo.Input("x", (9, n), dtype), halo.RVar("r", n)
    kernel = tiled(define((9,), i, reduction(x[i, r], r)), {i: 4, r: 200})
    for length in (2, 77, 431):
        kernel.check(N=length)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(("name", "axis"), [("argmax", 1), ("argmin", 0)])
def test_the_first_extreme_wins_and_nan_beats_it(name, axis, dtype):
    values = np.random.default_rng(1).integers(0, 40, (70, 300)).astype(dtype)
    if dtype == "float32":
        values[3], values[4, 7], values[4, [130, 290]] = -math.inf, math.inf, math.nan
    x, r = halo.Input("x", values.shape, dtype), halo.RVar("r", values.shape[axis])
    y = define((values.shape[1 - axis],), i, getattr(halo, name)(x[(r, i) if axis == 0 else (i, r)], r))
    kernel = tiled(y, {i: 20, r: 50} if axis == 0 else {i: 6, r: 128})
    np.testing.assert_array_equal(kernel(x=values), getattr(values, name)(axis=axis))


def _weighed(a, b, weight):
    top = halo.maximum(a[1], b[1])
    return weight(a, top) * a[0] + weight(b, top) * b[0], top, b[2] * weight(b, top) + a[2] * weight(a, top)


COMBINERS = {
    "plain": lambda a, b: _weighed(a, b, lambda own, top: halo.exp(own[1] - top)),
    "guarded": lambda a, b: _weighed(
        a, b, lambda own, top: halo.where(own[1] == -math.inf, 0.0, halo.exp(own[1] - top))
    ),
    "ties": lambda a, b: _weighed(a, b, lambda own, top: halo.where(own[1] == top, 1.0, 0.0)),
}


@pytest.mark.parametrize("along", ["lanes", "rows"])
@pytest.mark.parametrize("name", COMBINERS)
def test_sums_weighed_against_a_running_maximum_take_two_plain_reductions(name, along):
    x, r = halo.Input("x", (150, 150), "float32", range=(-4, 4)), halo.RVar("r", 150)
    term = halo.rint(x[i, r] if along == "lanes" else x[r, i])
    count, top, total = halo.reduce(COMBINERS[name], (0.0, -math.inf, 0.0), (1.0, term, term * term), r)
    kernel = tiled(define((150,), i, top + total / count), {i: 20, r: 70})
    assert ("ReduceMax" in kernel.source) == (along == "lanes")
    kernel.check()


@pytest.mark.parametrize("rows", [1, 5])
def test_a_tuple_reduction_never_combines_two_identities(rows):
    def combine(a, b):
        top = halo.maximum(a[0], b[0])  # With both at -inf, the differences below are NaN.
        return top, a[1] * halo.exp(a[0] - top) + b[1] * halo.exp(b[0] - top)

    n = halo.dim("N")
    x, r = halo.Input("x", (7, n), "float32"), halo.RVar("r", n)
    top, total = halo.reduce(combine, (-math.inf, 0.0), (x[i, r], 1.0), r)
    kernel = tiled(define((7,), i, top + halo.log(total)), {i: rows, r: 300})
    for length in (1, 9, 301, 1000):
        values = np.random.default_rng(length).normal(size=(7, length)).astype("float32")
        np.testing.assert_allclose(kernel(x=values), np.log(np.exp(values).sum(axis=1)), atol=1e-5)


@pytest.mark.parametrize(("rows", "width"), [(100, 3), (50, 49), (20, 128), (2, 1000), (1, 4096)])
def test_a_softmax_stays_on_chip(rows, width):
    x, r = halo.Input("x", (2 * rows + 1, width), "float16"), halo.RVar("r", width)
    top = define(None, i, halo.max(x[i, r], r), name="top")
    power = define(None, (i, j), halo.exp(x[i, j] - top[i]), name="power")
    total = define(None, i, halo.sum(power[i, r], r), name="total")
    y = define(x.shape, (i, j), power[i, j] / total[i], "float16")
    schedule = halo.Schedule(y)
    outer, inner = schedule[y].split(i, rows)
    schedule[y].parallel(outer).double_buffer(outer).vectorize(inner, j).stage(x, "UB", at=outer)
    for stage, lanes in ((top, r), (power, j), (total, r)):
        schedule[stage].compute_at(y, outer).vectorize(i, lanes)
    build(y, schedule).check()


def test_rows_that_run_on_are_reduced_as_one():
    x = halo.Input("x", (90, 7, 7), "float16")
    r, s = halo.RVar("r", 7), halo.RVar("s", 7)
    staged(define((90,), i, halo.sum(x[i, r, s], (r, s)) / 49), {i: 40, r: 7, s: 7}, x).check()


def test_a_value_that_lacks_the_reduced_axis_is_counted_each_time():
    x, r = halo.Input("x", (9,), "float32"), halo.RVar("r", 100)
    y = define((9,), i, halo.sum(x[i], r))
    schedule = halo.Schedule(y)
    tile(schedule[y], {i: 4, r: 70})
    values = np.arange(9, dtype="float32")
    np.testing.assert_array_equal(build(y, schedule)(x=values), values * 100)


def test_conditions_are_reduced_alone_and_in_a_tuple():
    x, r = halo.Input("x", (3, 100), "float32"), halo.RVar("r", 100)
    found, total = halo.reduce(
        lambda a, b: (a[0] | b[0], a[1] + b[1]), (False, 0.0), (x[i, r] > 0, x[i, r]), r
    )
    values = -np.ones(x.shape, "float32")
    values[1, 77] = 1
    anywhere = tiled(define((3,), i, halo.any(x[i, r] > 0, r)), {i: 1, r: 100})
    assert anywhere(x=values).tolist() == [False, True, False]
    chosen = tiled(define((3,), i, halo.where(found, total, 0.0)), {i: 1, r: 100})
    assert chosen(x=values).tolist() == [0, -98, 0]


@pytest.mark.parametrize(("width", "in_floats"), [(500, True), (3000, False)])
def test_integers_are_summed_as_floats_only_where_that_is_exact(width, in_floats):
    x, r = halo.Input("x", (3, width), "int16"), halo.RVar("r", width)
    kernel = tiled(
        define((3,), i, halo.sum(halo.where(x[i, r] != 5, x[i, r].astype("int32"), 1), r)), {i: 2, r: width}
    )
    assert ("ReduceSum" in kernel.source) == in_floats
    values = np.random.default_rng(0).integers(32000, 32768, x.shape, "int16")
    values[1, ::3] = 5
    np.testing.assert_array_equal(kernel(x=values), np.where(values != 5, values, 1).sum(axis=1))
