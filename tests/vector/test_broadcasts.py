"""Dense and broadcast operands, for rows of any width and tiles with tails."""

import numpy as np
import pytest

import halo
from tests.vector.support import define, staged, tiled

i, j, k = halo.vars("i j k")


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
def test_one_kernel_serves_every_length(dtype):
    n = halo.dim("N")
    x = halo.Input("x", (n,), dtype)
    kernel = tiled(define((n,), i, x[i] + x[i], dtype), {i: 512})
    for length in (0, 1, 513, 3001):
        values = (np.arange(length) % 50).astype(dtype)
        np.testing.assert_array_equal(kernel(x=values), values * 2)


@pytest.mark.parametrize(
    ("rows", "width", "size"),
    [(700, 3, 300), (700, 8, 600), (90, 16, 43), (300, 49, 280), (21, 200, 8), (5, 2200, 2), (2, 17000, 1)],
)
def test_row_and_column_operands_reach_every_element(rows, width, size):
    x = halo.Input("x", (rows, width), "float16")
    scale, bias = halo.Input("scale", (rows,), "float32"), halo.Input("bias", (width,), "float16")
    y = define(x.shape, (i, j), x[i, j] * scale[i] + bias[j], "float16")
    tiled(y, {i: size, j: min(width, 6000)}).check()


def test_broadcasts_have_exact_tails_at_run_time():
    m, n = halo.dims("M N")
    a, b = halo.Input("a", (m,), "float32"), halo.Input("b", (n,), "float32")
    kernel = tiled(define((m, n), (i, j), a[i] - b[j]), {i: 20, j: 150})
    for sizes in ((1, 1), (21, 64), (19, 151), (45, 7)):
        kernel.check(M=sizes[0], N=sizes[1])


@pytest.mark.parametrize(
    ("dtype", "axis"), [("bool", 0), ("int8", 2), ("bfloat16", 1), ("int32", 0), ("int64", 1), ("int64", 2)]
)
def test_every_type_is_repeated_along_any_axes(dtype, axis):
    shape = (5, 11, 37)
    x = halo.Input("x", (shape[axis],), dtype)
    tiled(define(shape, (i, j, k), x[(i, j, k)[axis]]), {i: 3, j: 11, k: 37}).check()


@pytest.mark.parametrize("depth", [2, 6, 1000])
def test_an_index_is_a_value(depth):
    ids = halo.Input("ids", (333,), "int32", range=(0, depth))
    y = define((333, depth), (i, j), halo.where(ids[i] == j, 1.0, 0.0))
    tiled(y, {i: min(200, 4000 // depth), j: depth}).check()


def test_a_mask_may_vary_along_fewer_axes_than_what_it_selects():
    keep, x = halo.Input("keep", (37,), "bool"), halo.Input("x", (37, 70), "float32")
    y = define(x.shape, (i, j), halo.where(keep[i] & (j <= i), x[i, j], -x[i, j]))
    tiled(y, {i: 16, j: 48}).check()


def test_channel_factors_are_computed_once_for_a_blocked_layout():
    x = halo.Input("x", (3, 50, 16), "float16")
    variance = halo.Input("variance", (3, 16), "float32", range=(0.5, 2))
    y = define(x.shape, (i, j, k), x[i, j, k] * halo.rsqrt(variance[i, k]), "float16")
    staged(y, {i: 2, j: 27, k: 16}, x, variance).check()


def test_rows_further_apart_than_a_stride_field_holds():
    x = halo.Input("x", (3, 2_200_001), "float16")
    values = np.zeros(x.shape, "float16")
    values[:, :50] = np.arange(150).reshape(3, 50)
    kernel = tiled(define((3, 40), (i, j), x[i, j + 1]), {i: 3, j: 40})
    np.testing.assert_array_equal(kernel(x=values), values[:, 1:41])


def test_rows_more_than_four_gigabytes_apart_are_copied_one_by_one():
    n = halo.dim("N")
    x = halo.Input("x", (3, n + 64), "float32")
    kernel = tiled(define((3, 64), (i, j), x[i, j]), {i: 3, j: 64})
    kernel.check(N=5)
    assert kernel.profile(N=2**30 + 5).time_us > 0  # The simulator refuses a gap that overflows its field.


def test_more_rows_than_one_copy_takes():
    x = halo.Input("x", (4500, 200), "int8")
    tiled(define((4500, 5), (i, j), x[i, j + 7]), {i: 4500, j: 5}).check()


@pytest.mark.parametrize("varies", ["rows", "lanes", "planes", "nothing"])
@pytest.mark.parametrize("width", [250, 512])
def test_a_condition_is_tested_once_for_each_point_of_its_own_axes(varies, width):
    x, flags = halo.Input("x", (5, 7, width), "float32"), halo.Input("flags", (width,), "float32")
    plane, row, lane = halo.vars("plane row lane")
    tested = flags[{"rows": row, "lanes": lane, "planes": plane, "nothing": 0}[varies]]
    value = halo.where(halo.exp(tested) > 1, x[plane, row, lane] * 2, -1.0) + 1
    kernel = tiled(define(x.shape, (plane, row, lane), value), {plane: 2, row: 5, lane: width})
    assert "flags_ub_copy" not in kernel.source and "exp_copy" not in kernel.source
    kernel.check()
