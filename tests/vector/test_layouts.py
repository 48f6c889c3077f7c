"""Transposes, slices, reversal, concatenation and reshapes."""

import itertools

import numpy as np
import pytest

import halo
from tests.vector.support import build, define, staged, tile, tiled

i, j, k = halo.vars("i j k")
WIDTHS = ["int8", "bfloat16", "float32", "int64"]


def counting(shape, dtype):
    return (np.arange(np.prod(shape)).reshape(shape) % 251 - 125).astype(dtype)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_a_transpose_with_ragged_edges(dtype):
    m, n = halo.dims("M N")
    x = halo.Input("x", (m, n), dtype)
    kernel = tiled(define((n, m), (i, j), x[j, i]), {i: 48, j: 40})
    for shape in ((1, 1), (101, 67), (16, 48)):
        values = counting(shape, dtype)
        np.testing.assert_array_equal(kernel(x=values), values.T)


@pytest.mark.parametrize(
    ("order", "shape"),
    list(zip(list(itertools.permutations(range(3)))[1:], itertools.cycle([(3, 21, 50), (70, 5, 3)]))),
)
def test_every_permutation(order, shape):
    x = halo.Input("x", shape, "float16")
    y = define([shape[n] for n in order], (i, j, k), x[tuple((i, j, k)[order.index(n)] for n in range(3))])
    values = counting(shape, "float16")
    kernel = tiled(y, {v: min(shape[n], 40) for v, n in zip((i, j, k), order, strict=True)})
    np.testing.assert_array_equal(kernel(x=values), values.transpose(order))


@pytest.mark.parametrize("source", ["GM", "UB"])
@pytest.mark.parametrize(("start", "step"), [(1, 1), (3, 2), (0, 3), (2, 50), (290, -2)])
def test_slices_of_any_step(start, step, source):
    values = counting((9, 300), "float32")
    expected = values[::-1, start::step]
    x = halo.Input("x", values.shape, "float32")
    y = define(expected.shape, (i, j), x[8 - i, start + step * j])
    kernel = staged(y, {i: 4, j: 70}, *[x][: source == "UB"])
    np.testing.assert_array_equal(kernel(x=values), expected)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_reversal_at_any_length(dtype):
    n = halo.dim("N")
    x = halo.Input("x", (n,), dtype)
    kernel = tiled(define((n,), i, x[n - 1 - i]), {i: 1500})
    for length in (1, 1100, 3001):
        values = counting((length,), dtype)
        np.testing.assert_array_equal(kernel(x=values), values[::-1])


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(("widths", "size"), [((13, 20), 33), ((70, 50, 41), 161), ((70, 50, 41), 64)])
def test_concatenation(widths, size, dtype):
    parts = [halo.Input(f"x{n}", (7, width), dtype) for n, width in enumerate(widths)]
    value, end = parts[0][i, j], widths[0]
    for part in parts[1:]:
        value, end = halo.where(j < end, value, part[i, j - end]), end + part.shape[1]
    arrays = {part.name: counting(part.shape, dtype) for part in parts}
    kernel = tiled(define((7, end), (i, j), value), {i: 4, j: size})
    np.testing.assert_array_equal(kernel(**arrays), np.concatenate(list(arrays.values()), axis=1))


@pytest.mark.parametrize("source", ["GM", "UB"])
@pytest.mark.parametrize(
    "position",
    [
        lambda n: n // 7,
        lambda n: n // 64,
        lambda n: (n - 5) % 384,
        lambda n: n ^ 1,
        lambda n: n ^ 32,
        lambda n: n % 16 * 24 + n // 16,
        lambda n: abs(n - 100),
    ],
)
def test_indices_that_divide_and_wrap(position, source):
    x = halo.Input("x", (5, 384), "float16")
    values = counting(x.shape, "float16")
    kernel = staged(define(x.shape, (i, j), x[i, position(j)]), {i: 2, j: 128}, *[x][: source == "UB"])
    np.testing.assert_array_equal(kernel(x=values), values[:, position(np.arange(384))])


@pytest.mark.parametrize("width", [30, 3001])
def test_a_fused_loop_cuts_across_rows(width):
    x = halo.Input("x", (7, width), "float32")
    a, b = halo.Input("a", (7,), "float32"), halo.Input("b", (width,), "float32")
    y = define(x.shape, (i, j), x[i, j] * a[i] + b[j])
    schedule = halo.Schedule(y)
    tile(schedule[y], {schedule[y].fuse(i, j): 200})
    build(y, schedule).check()


def test_halves_that_are_swapped_in_place_see_the_old_values():
    x = halo.Input("x", (9, 128), "float32")
    y = halo.Func("y", inplace=x)
    y[i, j] = halo.where(j < 64, -x[i, j + 64], x[i, j - 64])
    schedule = halo.Schedule(y)
    tile(schedule[y].update(0), {i: 4, j: 128})
    values = counting(x.shape, "float32")
    expected = np.concatenate([-values[:, 64:], values[:, :64]], axis=1)
    np.testing.assert_array_equal(build(y, schedule)(x=values), expected)


@pytest.mark.parametrize(("start", "step"), [(3, 1), (1, 2), (150, -1)])
def test_a_slice_is_updated_and_its_neighbours_are_not(start, step):
    x, v = halo.Input("x", (6, 170), "float16"), halo.Input("v", (6, 77), "float16")
    y, r = halo.Func("y", inplace=x), halo.RVar("r", 77)
    y[i, start + step * r] = v[i, r]
    schedule = halo.Schedule(y)
    tile(schedule[y].update(0), {i: 4, r: 50})
    build(y, schedule).check()


@pytest.mark.parametrize(
    ("dtype", "start", "step"), [("int8", 3, 1), ("bfloat16", 150, -1), ("float32", 3, 1), ("int64", 150, -1)]
)
def test_a_slice_of_a_buffer_on_chip_is_updated(start, step, dtype):
    x, v = halo.Input("x", (6, 170), dtype), halo.Input("v", (6, 77), dtype)
    p, r = define(x.shape, (i, j), x[i, j], name="p"), halo.RVar("r", 77)
    p[i, start + step * r] = v[i, r]
    y = define(x.shape, (i, j), p[i, j])
    schedule = halo.Schedule(y)
    rows, _ = tile(schedule[y], {i: 4, j: 170}, parallel=False)
    schedule[p].compute_at(y, rows).vectorize(i, j)
    tile(schedule[p].update(0), {i: 4, r: 50}, parallel=False)
    build(y, schedule).check()
