"""Matrix products, alone and with what is fused around them."""

import functools

import halo
from halo import ops

from . import catalogue
from .catalogue import inputs, offsets
from .norms import labels, log_sum_exp

M, T = halo.dims("M T")
workload = functools.partial(catalogue.workload, cube=True)


@workload("W06", size=4096, dtype="float16", small=dict(size=133))
@workload("W06", "1024", size=1024, dtype="float32", small=dict(size=64))
def gemm(size, dtype):
    return ops.matmul(*inputs("a b", (size, size), "float16"), dtype=dtype, name="c")


@workload("W07", shape=(64, 16, 128, 64), dtype="float16", small=dict(shape=(2, 3, 37, 24)))
def batched_scores(shape, dtype):
    return ops.matmul(*inputs("q k", shape, dtype), transpose_b=True, name="s")


@workload("W07", shape=(64, 16, 128, 64), dtype="float32", small=dict(shape=(2, 3, 37, 24)))
def batched_values(shape, dtype):
    return ops.matmul(halo.Input("p", (*shape[:3], shape[2]), dtype), halo.Input("v", shape, dtype), name="o")


@workload("W38", k=4096, n=6144, M=16, small=dict(k=300, n=211, M=3))
@workload("W38", "down", k=14336, n=4096, M=64, small=dict(k=1000, n=48, M=1))
@workload("W38", "narrow", k=7168, n=576, M=1, small=dict(k=2100, n=40, M=17))
def decode_gemm(k, n):
    return ops.linear(halo.Input("x", (M, k), "bfloat16"), halo.Input("w", (n, k), "bfloat16"), name="y")


@workload("W39", k=4096, n=14336, M=2048, small=dict(k=150, n=211, M=65))
def gemm_bias_gelu(k, n):
    x, w = halo.Input("x", (M, k), "bfloat16"), halo.Input("w", (n, k), "bfloat16", range=(-0.05, 0.05))
    b, r = halo.Input("b", (n,), "bfloat16"), halo.RVar("k", k)
    return ops.compute("y", (M, n), lambda i, j: ops.gelu(halo.sum(x[i, r] * w[j, r], r) + b[j]), "bfloat16")


def scales(name, *shape):
    return halo.Input(name, shape, "float32", range=(0.001, 0.005))


@workload("W40", k=4096, n=14336, M=999, small=dict(k=150, n=211, M=37))
def int8_gemm(k, n):
    x, w, bias = (
        halo.Input("x", (M, k), "int8"),
        halo.Input("w", (k, n), "int8"),
        halo.Input("bias", (n,), "int32"),
    )
    ws, xs, r = scales("ws", n), scales("xs", M), halo.RVar("k", k)
    return ops.compute(
        "y", (M, n), lambda i, j: (halo.sum(x[i, r] * w[r, j], r) + bias[j]) * ws[j] * xs[i], "bfloat16"
    )


@workload("W41", k=4096, n=4096, packed=False, M=16, small=dict(k=150, n=211, M=3))
@workload("W41", "int4", k=4096, n=4096, packed=True, M=16, small=dict(k=150, n=208, M=3))
def weight_only_gemm(k, n, packed):
    x, r = halo.Input("x", (M, k), "float16"), halo.RVar("k", k)
    w = (
        halo.Input("w", (k, n // 8), "int32", range=(-(2**31), 2**31))
        if packed
        else halo.Input("w", (k, n), "int8")
    )
    (off, b), s = inputs("off b", (n,), "float16"), halo.Input("s", (n,), "float16", range=(0.001, 0.005))

    def element(i, j):
        stored = ((w[r, j // 8] >> (j % 8 * 4)) & 15) - 8 if packed else w[r, j]
        return halo.sum(x[i, r] * ((stored + off[j]) * s[j]).astype("float16"), r) + b[j]

    return ops.compute("y", (M, n), element, "float16")


def group_ends(random, M, groups, **_):
    return {"ends": offsets(random, groups, M - M // 16, "int64")[1:]}


def grouped(name, k, n, groups, operands, dtype, finish):
    x, w = halo.Input("x", (M, k), operands), halo.Input("w", (groups, k, n), operands)
    ends, g, r, j = (
        halo.Input("ends", (groups,), "int64"),
        halo.RVar("g", groups),
        halo.RVar("k", k),
        halo.Var("j"),
    )
    i = halo.RVar("i", halo.pad(ends)[g - 1], ends[g])
    y = ops.compute(name, (M, n), lambda i, j: 0, dtype)
    y[i, j] = finish(halo.sum(x[i, r] * w[g, r, j], r), g, i, j)
    return y


@workload("W42", k=7168, n=4096, groups=16, M=2048, data=group_ends, small=dict(k=150, n=72, groups=5, M=101))
def grouped_gemm(k, n, groups):
    return grouped("y", k, n, groups, "bfloat16", "bfloat16", lambda total, g, i, j: total)


@workload("W43", k=7168, n=4096, groups=8, M=1024, data=group_ends, small=dict(k=150, n=72, groups=3, M=53))
def grouped_gemm_swiglu_quantize(k, n, groups):
    ws, xs = scales("ws", groups, n), scales("xs", M)
    z = grouped("z", k, n, groups, "int8", "float32", lambda total, g, i, j: total * ws[g, j] * xs[i])
    return ops.quantize(ops.swiglu(z), name="q")


@workload("W44", heads=128, k=512, n=128, T=32, small=dict(heads=3, k=80, n=40, T=7))
def gemm_with_inner_batch(heads, k, n):
    x, w, r = (
        halo.Input("x", (T, heads, k), "bfloat16"),
        halo.Input("w", (heads, k, n), "bfloat16"),
        halo.RVar("k", k),
    )
    return ops.compute("y", (T, heads, n), lambda t, h, j: halo.sum(x[t, h, r] * w[h, r, j], r), "bfloat16")


@workload(
    "W56", width=4096, vocabulary=128256, T=1024, data=labels, small=dict(width=72, vocabulary=1001, T=19)
)
def linear_cross_entropy(width, vocabulary):
    h, w = (
        halo.Input("h", (T, width), "bfloat16"),
        halo.Input("w", (vocabulary, width), "bfloat16", range=(-0.05, 0.05)),
    )
    label = halo.Input("labels", (T,), "int64", range=(0, vocabulary))
    logits = ops.linear(h, w, dtype="float32", name="logits")
    v, k = halo.RVar("v", vocabulary), halo.RVar("k", width)
    total = ops.compute("total", (T,), lambda t: log_sum_exp(logits[t, v], v))
    return ops.compute(
        "loss",
        (T,),
        lambda t: halo.where(label[t] == -100, 0, total[t] - halo.sum(h[t, k] * w[label[t], k], k)),
    )


@workload("W59", n=4096, k=1024, T=8192, small=dict(n=72, k=53, T=211))
def weight_gradient(n, k):
    dy, x, t = halo.Input("dy", (T, n), "bfloat16"), halo.Input("x", (T, k), "bfloat16"), halo.RVar("t", T)
    dw, (i, j) = halo.Func("new_dw", inplace=halo.Input("dw", (n, k), "float32")), halo.vars("i j")
    dw[i, j] += halo.sum(dy[t, i] * x[t, j], t)
    return dw, ops.compute("db", (n,), lambda i: halo.sum(dy[t, i], t))
