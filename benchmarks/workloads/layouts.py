"""Workloads that rearrange elements, and rotary embeddings."""

import halo
from halo import ops

from .catalogue import inputs, workload

T = halo.dim("T")


@workload(
    "W08",
    "heads",
    shape=(64, 32, 512, 128),
    order=(0, 2, 1, 3),
    dtype="float16",
    small=dict(shape=(2, 3, 37, 128)),
)
@workload(
    "W08",
    "bert",
    shape=(64, 128, 12, 64),
    order=(0, 2, 1, 3),
    dtype="float32",
    small=dict(shape=(3, 7, 5, 20)),
)
@workload("W09", shape=(4096, 4096), order=(1, 0), dtype="bfloat16", small=dict(shape=(67, 131)))
@workload("W09", "float32", shape=(1009, 1021), order=(1, 0), dtype="float32", small=dict(shape=(67, 131)))
@workload("W09", "int8", shape=(1009, 1021), order=(1, 0), dtype="int8", small=dict(shape=(67, 131)))
def transpose(shape, order, dtype):
    return ops.transpose(halo.Input("x", shape, dtype), order, name="y")


@workload(
    "W10",
    order=(0, 1, 2, 3, 5, 4),
    dtype="float16",
    D0=1,
    D1=1,
    D2=1,
    D3=1,
    D4=1024,
    D5=1024,
    small=dict(D0=2, D2=3, D4=19, D5=37),
)
@workload(
    "W10",
    "mixed",
    order=(1, 4, 0, 5, 3, 2),
    dtype="float32",
    D0=4,
    D1=8,
    D2=32,
    D3=4,
    D4=8,
    D5=32,
    small=dict(D0=2, D1=3, D2=9, D3=2, D4=3, D5=11),
)
def permute(order, dtype):
    return ops.transpose(halo.Input("x", halo.dims("D0 D1 D2 D3 D4 D5"), dtype), order, name="y")


@workload("W11", "image", shape=(32, 3, 224, 224), small=dict(shape=(2, 3, 9, 11)))
@workload("W11", shape=(32, 2048, 7, 7), small=dict(shape=(2, 37, 7, 7)))
def to_nc1hwc0(shape):
    x = halo.pad(halo.Input("x", shape, "float32"))
    blocked = (shape[0], -(-shape[1] // 16), *shape[2:], 16)
    return ops.compute("y", blocked, lambda n, c1, h, w, c0: x[n, c1 * 16 + c0, h, w], "float16")


@workload(
    "W26", heads=(32, 8), size=128, positions=32768, T=4096, small=dict(heads=(3, 2), positions=50, T=13)
)
def rope_halves(heads, size, positions):
    cache = halo.Input("cache", (positions, size), "bfloat16", range=(-1, 1))
    pos, half = halo.Input("pos", (T,), "int64", range=(0, positions)), size // 2
    t, h, d = halo.vars("t h d")
    outputs = []
    for name, count in zip("qk", heads, strict=True):
        x = halo.Input(name, (T, count, size), "bfloat16")
        y = halo.Func(f"new_{name}", inplace=x)
        first = x[t, h, d] * cache[pos[t], d] - x[t, h, d + half] * cache[pos[t], d + half]
        second = x[t, h, d] * cache[pos[t], d - half] + x[t, h, d - half] * cache[pos[t], d]
        y[t, h, d] = halo.where(d < half, first, second)
        outputs.append(y)
    return outputs


@workload("W27", heads=128, size=192, rotated=64, T=2048, small=dict(heads=5, T=7))
def rope_interleaved(heads, size, rotated):
    x = halo.Input("x", (T, heads, size), "bfloat16")
    cos, sin = inputs("cos sin", (T, rotated // 2), "bfloat16", range=(-1, 1))
    (t, h), d, start = halo.vars("t h"), halo.RVar("d", rotated), size - rotated
    y, partner = halo.Func("y", inplace=x), x[t, h, start + (d ^ 1)]
    signed = halo.where(d % 2 == 0, -partner, partner)
    y[t, h, start + d] = x[t, h, start + d] * cos[t, d // 2] + signed * sin[t, d // 2]
    return y


@workload("W28", heads=32, shared=8, size=128, T=4096, small=dict(heads=4, shared=2, T=7))
def split_qkv_norm_rope(heads, shared, size):
    qkv = halo.Input("qkv", (T, (heads + 2 * shared) * size), "bfloat16")
    cos, sin = inputs("cos sin", (T, size // 2), "bfloat16", range=(-1, 1))
    r = halo.RVar("r", size)

    def rotated(name, first, count):
        gain = halo.Input(f"{name}_gain", (size,), "bfloat16")

        def x(t, h, d):
            return qkv[t, (first + h) * size + d]

        rstd = ops.compute(
            f"{name}_rstd", (T, count), lambda t, h: halo.rsqrt(halo.sum(x(t, h, r) ** 2, r) / size + 1e-6)
        )
        normed = ops.compute(
            f"{name}_norm", (T, count, size), lambda t, h, d: x(t, h, d) * rstd[t, h] * gain[d], "bfloat16"
        )
        return ops.rope(normed, cos, sin, name=name)

    v = ops.compute("v", (T, shared, size), lambda t, h, d: qkv[t, (heads + shared + h) * size + d])
    return rotated("q", 0, heads), rotated("k", heads, shared), v
