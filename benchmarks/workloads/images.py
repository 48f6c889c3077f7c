"""Stencils, pooling and resampling."""

import math

import halo
from halo import ops

from .catalogue import workload

H, W = halo.dims("H W")
i, j, c = halo.vars("i j c")


@workload("W18", dtype="float16", H=1922, W=2568, small=dict(H=37, W=211))
@workload("W18", "float32", dtype="float32", H=1922, W=2568, small=dict(H=37, W=211))
@workload("W18", "int16", dtype="int16", H=1922, W=2568, small=dict(H=37, W=211))
def blur(dtype):
    def third(total):
        return total // 3 if dtype == "int16" else total / 3

    x, bx, y = (
        halo.Input("x", (H, W), dtype),
        halo.Func("bx", dtype=dtype),
        halo.Func("y", (H - 2, W - 2), dtype),
    )
    bx[i, j] = third(x[i, j] + x[i, j + 1] + x[i, j + 2])
    y[i, j] = third(bx[i, j] + bx[i + 1, j] + bx[i + 2, j])
    return y


@workload("W65", shape=(2, 64, 32, 32), dtype="float16", small=dict(shape=(2, 5, 8, 16)))
@workload("W65", "odd", shape=(2, 127, 61, 61), dtype="float32", small=dict(shape=(2, 5, 9, 11)))
def depthwise_conv(shape, dtype):
    x, k = halo.Input("x", shape, dtype), halo.Input("k", (shape[1], 1, 3, 3), dtype)
    return ops.conv(x, k, halo.Input("b", shape[1:2], dtype), padding=1, groups=shape[1], name="y")


@workload("W66", shape=(32, 4, 112, 112, 16), small=dict(shape=(2, 2, 9, 12, 16)))
@workload("W66", "nchw", shape=(32, 64, 112, 112), small=dict(shape=(2, 3, 9, 22)))
def max_pool_with_argmax(shape):
    x, r = halo.pad(halo.Input("x", shape, "float16"), -math.inf), halo.RVar("r", 9)
    pooled = (*shape[:2], (shape[2] + 1) // 2, (shape[3] + 1) // 2, *shape[4:])

    def window(n, c, h, w, *c0):
        return x[n, c, 2 * h + r // 3 - 1, 2 * w + r % 3 - 1, *c0]

    return (
        ops.compute("y", pooled, lambda *at: halo.max(window(*at), r), "float16"),
        ops.compute("idx", pooled, lambda *at: halo.argmax(window(*at), r)),
    )


@workload(
    "W68",
    planes=(2, 8),
    size=256,
    dtype="float16",
    H=512,
    W=512,
    small=dict(planes=(1, 3), size=24, H=37, W=19),
)
@workload(
    "W68", "odd", planes=(3, 7), size=128, dtype="float32", H=1537, W=769, small=dict(size=9, H=23, W=50)
)
def bilinear_resize(planes, size, dtype):
    x = halo.Input("x", (*planes, H, W), dtype)

    def neighbours(index, extent):
        position = (index + 0.5) * extent / size - 0.5
        below = halo.floor(position)
        return *(halo.clip(below.astype("int32") + n, 0, extent - 1) for n in (0, 1)), position - below

    def blended(n, c, h, w):
        (top, bottom, down), (left, right, across) = neighbours(h, H), neighbours(w, W)
        upper, lower = (
            x[n, c, row, left] * (1 - across) + x[n, c, row, right] * across for row in (top, bottom)
        )
        return upper * (1 - down) + lower * down

    return ops.compute("y", (*planes, size, size), blended, dtype)


def stage(name, value):
    func = halo.Func(name)
    func[i, j] = value
    return func


def gray(x):
    return stage("gray", 0.299 * x[0, i, j] + 0.587 * x[1, i, j] + 0.114 * x[2, i, j])


@workload("W70", shape=(3, 2560, 1536), small=dict(shape=(3, 37, 101)))
def unsharp_mask(shape):
    x = halo.Input("x", shape, "float32", range=(0.1, 1))
    weights = {n: math.exp(-n * n / 4.5) / (1.5 * math.sqrt(2 * math.pi)) for n in range(-3, 4)}
    g = gray(halo.pad_edge(x))
    down = stage("down", sum(weight * g[i + n, j] for n, weight in weights.items()))
    across = stage("across", sum(weight * down[i, j + n] for n, weight in weights.items()))
    y = halo.Func("y", shape)
    y[c, i, j] = x[c, i, j] * (2 * g[i, j] - across[i, j]) / g[i, j]
    return y


@workload("W71", shape=(3, 2560, 1536), small=dict(shape=(3, 37, 101)))
def harris_corners(shape):
    g = gray(halo.Input("x", shape, "float32", range=(0, 1)))
    taps = list(enumerate((1 / 12, 2 / 12, 1 / 12)))
    ix = stage("ix", sum(weight * (g[i + n, j + 2] - g[i + n, j]) for n, weight in taps))
    iy = stage("iy", sum(weight * (g[i + 2, j + n] - g[i, j + n]) for n, weight in taps))

    def box(name, first, second):
        product = stage(f"i{name}", first[i, j] * second[i, j])
        return stage(f"s{name}", sum(product[i + m, j + n] for m in range(3) for n in range(3)))[i, j]

    xx, yy, xy = box("xx", ix, ix), box("yy", iy, iy), box("xy", ix, iy)
    y = halo.Func("y", (shape[1] - 4, shape[2] - 4))
    y[i, j] = xx * yy - xy * xy - 0.04 * (xx + yy) ** 2
    return y
