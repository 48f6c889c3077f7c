"""Convolutions on the Cube, forward and backward, in NCHW."""

import functools

import halo
from halo import ops

from . import catalogue
from .norms import channel_sums

N = halo.dim("N")
workload = functools.partial(catalogue.workload, cube=True)


def operands(shape, outputs, size):
    weights = halo.Input("k", (outputs, shape[1], size, size), "float16", range=(-0.1, 0.1))
    return halo.Input("x", shape, "float16"), weights


@workload("W14", shape=(32, 256, 14, 14), outputs=256, small=dict(shape=(2, 19, 7, 9), outputs=21))
def conv_abs_relu(shape, outputs):
    total = ops.conv(*operands(shape, outputs, 3), padding=1, dtype="float32")
    return ops.elementwise(lambda e: halo.maximum(abs(e), 0), total, dtype="float16", name="y")


@workload("W15", shape=(32, 256, 14, 14), outputs=1024, small=dict(shape=(3, 19, 7, 9), outputs=37))
def conv_batch_norm_statistics(shape, outputs):
    y = ops.conv(*operands(shape, outputs, 1), name="y")
    return y, *channel_sums(y)


@workload("W60", shape=(N, 64, 56, 56), outputs=64, N=32, small=dict(shape=(N, 16, 9, 11), outputs=32, N=3))
@workload("W60", "odd", shape=(2, 127, 61, 61), outputs=127, small=dict(shape=(2, 19, 13, 13), outputs=21))
def conv_3x3_bias(shape, outputs):
    return ops.conv(*operands(shape, outputs, 3), halo.Input("b", (outputs,), "float16"), padding=1, name="y")


@workload(
    "W61",
    "7x7",
    shape=(32, 3, 224, 224),
    outputs=64,
    size=7,
    stride=2,
    small=dict(shape=(2, 3, 23, 30), outputs=21),
)
@workload(
    "W62",
    "1x1",
    shape=(32, 2048, 7, 7),
    outputs=512,
    size=1,
    stride=1,
    small=dict(shape=(3, 75, 7, 7), outputs=37),
)
@workload(
    "W62",
    "1x1_strided",
    shape=(1, 1024, 14, 14),
    outputs=2048,
    size=1,
    stride=2,
    small=dict(shape=(1, 75, 13, 14), outputs=37),
)
def conv(shape, outputs, size, stride):
    return ops.conv(*operands(shape, outputs, size), stride=stride, padding=size // 2, name="y")


@workload(
    "W63", shape=(32, 256, 14, 14), channels=256, stride=1, small=dict(shape=(2, 19, 7, 9), channels=21)
)
@workload(
    "W63",
    "strided",
    shape=(32, 256, 14, 14),
    channels=256,
    stride=2,
    small=dict(shape=(2, 19, 5, 4), channels=21),
)
def conv_input_gradient(shape, channels, stride):
    dy, k = (
        halo.pad(halo.Input("dy", shape, "float16")),
        halo.Input("k", (shape[1], channels, 3, 3), "float16"),
    )
    axes = o, r, s = halo.RVar("o", shape[1]), halo.RVar("r", 3), halo.RVar("s", 3)

    def element(n, c, h, w):
        row, column = h + 1 - r, w + 1 - s
        spread = dy[n, o, row // stride, column // stride]
        if stride > 1:
            spread = halo.where((row % stride == 0) & (column % stride == 0), spread, 0)
        return halo.sum(spread * k[o, c, r, s], axes)

    return ops.compute("dx", (shape[0], channels, shape[2] * stride, shape[3] * stride), element, "float16")


@workload("W64", shape=(32, 256, 14, 14), outputs=256, size=3, small=dict(shape=(3, 19, 7, 9), outputs=21))
@workload(
    "W64", "1x1", shape=(32, 256, 56, 56), outputs=128, size=1, small=dict(shape=(3, 19, 7, 9), outputs=21)
)
def conv_filter_gradient(shape, outputs, size):
    x, dy = halo.Input("x", shape, "float16"), halo.Input("dy", (shape[0], outputs, *shape[2:]), "float16")
    axes = n, h, w = halo.RVar("n", shape[0]), halo.RVar("h", shape[2]), halo.RVar("w", shape[3])
    source, border = halo.pad(x) if size > 1 else x, size // 2
    return ops.compute(
        "dk",
        (outputs, shape[1], size, size),
        lambda o, c, r, s: halo.sum(dy[n, o, h, w] * source[n, c, h + r - border, w + s - border], axes),
    )
