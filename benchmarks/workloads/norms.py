"""Workloads built on reductions: statistics, norms, softmax, quantisation and losses."""

import numpy as np

import halo
from halo import ops

from .catalogue import inputs, workload

B, T = halo.dims("B T")


def mean(e, r, count):
    return halo.sum(e, r) / count


@workload("W12", shape=(32, 16, 56, 56, 16), dtype="float16", small=dict(shape=(3, 2, 5, 7, 16)))
@workload("W12", "nchw", shape=(32, 2048, 7, 7), dtype="float32", small=dict(shape=(3, 37, 7, 7)))
def batch_norm_statistics(shape, dtype):
    return channel_sums(halo.Input("x", shape, dtype))


def channel_sums(x):
    axes = n, h, w = [halo.RVar(name, x.shape[axis]) for name, axis in zip("nhw", (0, 2, 3), strict=True)]
    channels = (x.shape[1], *x.shape[4:])
    return [
        ops.compute("s", channels, lambda c, *c0: halo.sum(x[n, c, h, w, *c0], axes)),
        ops.compute("q", channels, lambda c, *c0: halo.sum(x[n, c, h, w, *c0] ** 2, axes)),
    ]


@workload("W13", shape=(32, 16, 56, 56, 16), small=dict(shape=(3, 2, 5, 7, 16)))
def batch_norm_add_relu(shape):
    x, res = inputs("x res", shape, "float16")
    channels = (shape[1], 16)
    mu, g, b, running = inputs("mu g b running", channels, "float32")
    var = halo.Input("var", channels, "float32", range=(0.1, 2))
    n, c, h, w, c0 = halo.vars("n c h w c0")
    y, new_running = halo.Func("y", shape, "float16"), halo.Func("new_running", inplace=running)
    normed = (x[n, c, h, w, c0] - mu[c, c0]) * halo.rsqrt(var[c, c0] + 1e-5) * g[c, c0] + b[c, c0]
    y[n, c, h, w, c0] = halo.maximum(normed + res[n, c, h, w, c0], 0)
    new_running[c, c0] = 0.9 * running[c, c0] + 0.1 * mu[c, c0]
    return y, new_running


@workload("W16", shape=(768, 512), small=dict(shape=(37, 211)))
def square_sum(shape):
    x, r, s = halo.Input("x", shape, "float32"), halo.RVar("r", shape[0]), halo.RVar("s", shape[1])
    return ops.compute("y", (1,), lambda i: halo.sum(x[r, s] * x[r, s], [r, s]))


@workload("W19", width=4096, dtype="bfloat16", T=8192, small=dict(width=211, T=13))
@workload("W19", "narrow", width=128, dtype="float16", T=8192, small=dict(T=77))
@workload("W19", "odd", width=2049, dtype="float32", T=8192, small=dict(T=3))
@workload("W19", "decode", width=7168, dtype="bfloat16", T=1, small={})
def rms_norm(width, dtype):
    return ops.rms_norm(halo.Input("x", (T, width), dtype), halo.Input("g", (width,), dtype), name="y")


def added_and_rstd(width, dtype):
    x, res = inputs("x res", (T, width), dtype)
    r = halo.RVar("r", width)
    h = ops.compute("h", x.shape, lambda t, d: x[t, d] + res[t, d], dtype)
    return h, ops.compute("rstd", (T,), lambda t: halo.rsqrt(mean(h[t, r] * h[t, r], r, width) + 1e-6))


@workload("W20", width=4096, T=8192, small=dict(width=211, T=13))
@workload("W20", "decode", width=7168, T=1, small={})
def add_rms_norm(width):
    h, rstd = added_and_rstd(width, "bfloat16")
    g, b = inputs("g b", (width,), "bfloat16")
    return ops.compute("y", h.shape, lambda t, d: h[t, d] * rstd[t] * g[d] + b[d], "bfloat16"), rstd, h


@workload("W21", width=4096, dtype="bfloat16", T=8192, small=dict(width=211, T=13))
@workload("W21", "odd", width=1021, dtype="float16", T=1009, small=dict(T=5))
def quantize(width, dtype):
    return ops.quantize(halo.Input("x", (T, width), dtype), name="q")


@workload("W22", width=8192, T=4096, small=dict(width=211, T=13))
def add_rms_norm_quantize(width):
    (h, rstd), g = added_and_rstd(width, "float16"), halo.Input("g", (width,), "float16")
    q, scale = ops.quantize(ops.compute("y", h.shape, lambda t, d: h[t, d] * rstd[t] * g[d]), name="q")
    return q, h, scale


@workload("W24", width=4096, T=8192, small=dict(width=202, T=13))
def dequantize_swiglu_quantize(width):
    acc = halo.Input("acc", (T, width), "int32", range=(-30000, 30000))
    ws, xs = (
        halo.Input(name, (n,), "float32", range=(0.005, 0.015)) for name, n in (("ws", width), ("xs", T))
    )
    z = ops.compute("z", acc.shape, lambda t, n: acc[t, n] * ws[n] * xs[t])
    return ops.quantize(ops.swiglu(z), name="q")


@workload("W30", shape=(4096, 4096), dtype="bfloat16", small=dict(shape=(13, 1000)))
@workload("W30", "bert", shape=(64, 16, 128, 128), dtype="float16", small=dict(shape=(2, 3, 7, 128)))
@workload("W30", "odd", shape=(2049, 4097), dtype="float32", small=dict(shape=(13, 65)))
def softmax(shape, dtype):
    return ops.softmax(halo.Input("x", shape, dtype), name="y")


def log_sum_exp(e, r):
    """In one pass. The identity's peak is finite, so that two empty parts combine without inf - inf."""

    def combine(a, b):
        peak = halo.maximum(a[0], b[0])
        return peak, a[1] * halo.exp(a[0] - peak) + b[1] * halo.exp(b[0] - peak)

    peak, total = halo.reduce(combine, (-3e38, 0), (halo.maximum(e, -3e38), 1), r)
    return peak + halo.log(total)


@workload("W31", vocabulary=151936, B=64, small=dict(vocabulary=50021, B=3))
@workload("W31", "one_row", vocabulary=151936, B=1, small=dict(vocabulary=4099))
def log_softmax(vocabulary):
    x, r = halo.Input("x", (B, vocabulary), "bfloat16"), halo.RVar("r", vocabulary)
    temperature = halo.Input("temperature", (B,), "float32", range=(0.5, 1.5))
    total = ops.compute("total", (B,), lambda b: log_sum_exp(x[b, r] / temperature[b], r))
    return ops.compute("y", x.shape, lambda b, v: x[b, v] / temperature[b] - total[b])


@workload("W32", shape=(B, 151936), dtype="bfloat16", B=64, small=dict(shape=(B, 50021), B=3))
@workload("W32", "flat", shape=(1048576,), dtype="float32", small=dict(shape=(70001,)))
def argmax(shape, dtype):
    return ops.argmax(halo.Input("x", shape, dtype), dtype="int64", name="token")


@workload("W33", experts=256, k=8, T=16384, small=dict(experts=67, k=3, T=13))
@workload("W33", "few", experts=16, k=2, T=131072, small=dict(T=77))
def top_k_gating(experts, k):
    p = left = ops.softmax(halo.Input("x", (T, experts), "bfloat16"), dtype="float32", name="p")
    r, winners, peaks = halo.RVar("r", experts), [], []
    t, e, j = halo.vars("t e j")
    for n in range(k):  # Each round hides the last one's winner.
        if winners:
            left, before = halo.Func(f"left{n}", p.shape), left
            left[t, e] = halo.where(e == winners[-1][t], -1, before[t, e])
        winners.append(halo.Func(f"winner{n}", (T,)))
        peaks.append(halo.Func(f"peak{n}", (T,)))
        winners[-1][t], peaks[-1][t] = halo.argmax(left[t, r], r), halo.max(left[t, r], r)

    def chosen(rounds):
        value = rounds[0][t]
        for n in range(1, k):
            value = halo.where(j == n, rounds[n][t], value)
        return value

    weights, ids = halo.Func("weights", (T, k)), halo.Func("ids", (T, k))
    weights[t, j], ids[t, j] = chosen(peaks) / sum(peak[t] for peak in peaks), chosen(winners)
    return weights, ids


@workload("W52", shape=(8192, 1024), dtype="float16", small=dict(shape=(13, 211)))
@workload("W52", "short", shape=(20, 768), dtype="float32", small=dict(shape=(3, 768)))
def layer_norm(shape, dtype):
    x, (g, b), r = halo.Input("x", shape, dtype), inputs("g b", shape[1:], dtype), halo.RVar("r", shape[1])
    mu = ops.compute("mu", shape[:1], lambda t: mean(x[t, r], r, shape[1]))
    rstd = ops.compute(
        "rstd", shape[:1], lambda t: halo.rsqrt(mean((x[t, r] - mu[t]) ** 2, r, shape[1]) + 1e-5)
    )
    return ops.compute("y", shape, lambda t, d: (x[t, d] - mu[t]) * rstd[t] * g[d] + b[d], dtype), mu, rstd


@workload("W53", width=1024, T=8192, small=dict(width=211, T=77))
def layer_norm_backward(width):
    (x, dy), g = inputs("x dy", (T, width), "float16"), halo.Input("g", (width,), "float16")
    mu, rstd = inputs("mu rstd", (T,), "float32", range=(0.5, 1.5))
    r, s = halo.RVar("r", width), halo.RVar("s", T)
    xh = ops.compute("xh", x.shape, lambda t, d: (x[t, d] - mu[t]) * rstd[t])
    u = ops.compute("u", x.shape, lambda t, d: dy[t, d] * g[d])
    shift = ops.compute("shift", (T,), lambda t: mean(u[t, r], r, width))
    slope = ops.compute("slope", (T,), lambda t: mean(u[t, r] * xh[t, r], r, width))
    return (
        ops.compute(
            "dx", x.shape, lambda t, d: rstd[t] * (u[t, d] - shift[t] - xh[t, d] * slope[t]), "float16"
        ),
        ops.compute("dg", (width,), lambda d: halo.sum(dy[s, d] * xh[s, d], s)),
        ops.compute("db", (width,), lambda d: halo.sum(dy[s, d], s)),
    )


@workload("W54", width=4096, T=8192, small=dict(width=211, T=77))
def rms_norm_backward(width):
    (x, dy), g = inputs("x dy", (T, width), "bfloat16"), halo.Input("g", (width,), "bfloat16")
    rstd = halo.Input("rstd", (T,), "float32", range=(0.5, 1.5))
    r, s = halo.RVar("r", width), halo.RVar("s", T)
    u = ops.compute("u", x.shape, lambda t, d: dy[t, d] * g[d])
    slope = ops.compute("slope", (T,), lambda t: rstd[t] ** 2 * mean(u[t, r] * x[t, r], r, width))
    return (
        ops.compute("dx", x.shape, lambda t, d: rstd[t] * (u[t, d] - x[t, d] * slope[t]), "bfloat16"),
        ops.compute("dg", (width,), lambda d: halo.sum(dy[s, d] * x[s, d] * rstd[s], s)),
    )


def labels(random, T, vocabulary, **_):
    return {"labels": np.where(np.arange(T) % 5 == 1, -100, random.integers(0, vocabulary, T))}


@workload("W55", vocabulary=128256, T=512, data=labels, small=dict(vocabulary=4099, T=7))
def cross_entropy_with_gradient(vocabulary):
    x, label = (
        halo.Input("x", (T, vocabulary), "bfloat16"),
        halo.Input("labels", (T,), "int64", range=(0, vocabulary)),
    )
    r, s, (t, v) = halo.RVar("r", vocabulary), halo.RVar("s", T), halo.vars("t v")
    total = ops.compute("total", (T,), lambda t: log_sum_exp(x[t, r], r))
    kept = ops.compute("kept", (), lambda: halo.sum(label[s] != -100, s))
    loss = ops.compute("loss", (T,), lambda t: halo.where(label[t] == -100, 0, total[t] - x[t, label[t]]))
    gradient = halo.Func("gradient", inplace=x)
    gradient[t, v] = halo.where(
        label[t] == -100, 0, (halo.exp(x[t, v] - total[t]) - (v == label[t])) / kept[()]
    )
    return loss, gradient


@workload("W67", shape=(32, 2048, 7, 7), dtype="float16", small=dict(shape=(3, 37, 7, 7)))
def global_average_pool(shape, dtype):
    return ops.reduce("mean", halo.Input("x", shape, dtype), (2, 3), name="y")


@workload(
    "W69", shape=(2, 128, 256, 256), groups=32, dtype="float16", small=dict(shape=(2, 6, 9, 11), groups=3)
)
@workload("W69", "many", shape=(8, 32, 64, 64), groups=8, dtype="bfloat16", small=dict(shape=(3, 16, 5, 8)))
def group_norm(shape, groups, dtype):
    x, (g, b), size = halo.Input("x", shape, dtype), inputs("g b", shape[1:2], dtype), shape[1] // groups
    axes = k, r, s = halo.RVar("k", size), halo.RVar("r", shape[2]), halo.RVar("s", shape[3])
    count, rows = size * shape[2] * shape[3], (shape[0], groups)
    mu = ops.compute("mu", rows, lambda n, m: mean(x[n, m * size + k, r, s], axes, count))
    rstd = ops.compute(
        "rstd",
        rows,
        lambda n, m: halo.rsqrt(mean((x[n, m * size + k, r, s] - mu[n, m]) ** 2, axes, count) + 1e-5),
    )
    return ops.compute(
        "y",
        shape,
        lambda n, c, h, w: (x[n, c, h, w] - mu[n, c // size]) * rstd[n, c // size] * g[c] + b[c],
        dtype,
    )
