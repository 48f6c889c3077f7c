"""Shifted operands, and the borders of an image."""

import math

import pytest

import halo
from tests.vector.support import build, define, staged, tile, tiled

i, j, c = halo.vars("i j c")
H, W = halo.dims("H W")
BORDERS = {"zero": halo.pad, "value": lambda x: halo.pad(x, 3), "edge": halo.pad_edge}


@pytest.mark.parametrize("source", ["GM", "UB"])
@pytest.mark.parametrize(("border", "dtype"), [("value", "float32"), ("edge", "float16")])
def test_borders_are_right_at_every_size(border, dtype, source):
    x = halo.Input("x", (H, W), dtype)
    p = BORDERS[border](x)
    y = define((H, W), (i, j), sum(p[i + a, j + b] * (a * 5 + b) for a in (-1, 0, 1) for b in (-2, 0, 1)))
    kernel = staged(y, {i: 6, j: 40}, *[x][: source == "UB"])
    for height, width in ((1, 1), (6, 40), (7, 41), (20, 130)):
        kernel.check(H=height, W=width)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "int64"])
@pytest.mark.parametrize("border", ["zero", "edge"])
def test_padding_wider_than_a_tile(border, dtype):
    x = halo.Input("x", (5, 50), dtype)
    tiled(define((20, 200), (i, j), BORDERS[border](x)[i - 7, j - 75]), {i: 4, j: 64}).check()


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_a_producer_on_chip_is_read_off_its_blocks(dtype):
    x = halo.Input("x", (H + 2, W + 2), dtype)
    rows = define(None, (i, j), halo.maximum(x[i, j], x[i + 2, j]), dtype, "rows")
    y = define((H, W), (i, j), rows[i, j] + rows[i, j + 1] - rows[i, j + 2])
    schedule = halo.Schedule(y)
    _, columns = tile(schedule[y], {i: 5, j: 100})
    schedule[rows].compute_at(y, columns).vectorize(i, j)
    kernel = build(y, schedule)
    kernel.check(H=11, W=231)
    kernel.check(H=1, W=1)


@pytest.mark.parametrize("vectorized", [True, False])
def test_a_depthwise_convolution(vectorized):
    x, w = halo.Input("x", (5, 13, 29), "float16"), halo.Input("w", (5, 3, 3), "float16")
    r, s = halo.RVar("r", 3), halo.RVar("s", 3)
    y = define(x.shape, (c, i, j), halo.sum(halo.pad(x)[c, i + r - 1, j + s - 1] * w[c, r, s], (r, s)))
    taps = 3 if vectorized else 1
    tiled(y, {c: 2, i: 13, j: 29, r: taps, s: taps}).check()


def test_a_strided_pool_finds_its_first_winner():
    x = halo.Input("x", (3, 23, 45), "float16", range=(-3, -2.99))  # Many ties, and all below a padding of 0.
    r = halo.RVar("r", 9)
    window = halo.pad(x, -math.inf)[c, 2 * i + r // 3 - 1, 2 * j + r % 3 - 1]
    for reduction in (halo.max, halo.argmax):
        tiled(define((3, 12, 23), (c, i, j), reduction(window, r)), {c: 2, i: 5, j: 23, r: 9}).check()


def test_a_long_filter():
    x, w = halo.Input("x", (299,), "float32"), halo.Input("w", (100,), "float32")
    r = halo.RVar("r", 100)
    tiled(define((300,), i, halo.sum(halo.pad(x)[i + r - 50] * w[r], r)), {i: 48, r: 100}).check()


def test_channels_are_padded_transposed_and_narrowed_in_one_pass():
    x = halo.Input("x", (19, 49), "float32")
    y = define((2, 49, 16), (c, i, j), halo.pad(x)[16 * c + j, i], "float16")
    tiled(y, {c: 2, i: 49, j: 16}).check()


def test_padding_a_middle_axis_leaves_the_other_rows_alone():
    x = halo.Input("x", (16, 9, 11), "float16")
    tiled(define((10, 13, 16), (i, j, c), halo.pad(x)[c, i - 1, j - 1]), {i: 2, j: 13, c: 16}).check()
