"""The operators that have a hand-written kernel, as halo algorithms with no schedule."""

from __future__ import annotations

import math

import halo
from halo import Func, Input, RVar

i, j, h = halo.vars("i j h")

Algorithm = tuple[list[Input], list[Func]]  # In the order of the hand-written kernel's parameters.


def add(count: int) -> Algorithm:
    x, y = Input("x", (count,), "float16"), Input("y", (count,), "float16")
    z = Func("z", x.shape, "float16")
    z[i] = x[i] + y[i]
    return [x, y], [z]


def gelu(count: int) -> Algorithm:
    x = Input("x", (count,), "bfloat16")
    y = Func("y", x.shape, "bfloat16")
    slope = -2 * math.sqrt(2 / math.pi)
    y[i] = x[i] / (1 + halo.exp((x[i] * x[i] * (slope * 0.044715) + slope) * x[i]))
    return [x], [y]


def swiglu(height: int, width: int) -> Algorithm:
    x = Input("x", (height, 2 * width), "bfloat16")
    y = Func("y", (height, width), "bfloat16")
    y[i, j] = x[i, j] / (1 + halo.exp(-x[i, j])) * x[i, j + width]
    return [x], [y]


def _inverse_rms(x: Input | Func, width: int, epsilon: float) -> Func:
    r, scale = RVar("r", width), Func("scale")
    scale[i] = 1 / halo.sqrt(halo.sum(x[i, r] * x[i, r], r) / width + epsilon)
    return scale


def rms_norm(height: int, width: int) -> Algorithm:
    x, g = Input("x", (height, width), "bfloat16"), Input("g", (width,), "bfloat16")
    y = Func("y", x.shape, "bfloat16")
    y[i, j] = x[i, j] * _inverse_rms(x, width, 1e-6)[i] * g[j]
    return [x, g], [y]


def add_rms_norm(height: int, width: int) -> Algorithm:
    x, residual = Input("x", (height, width), "float16"), Input("residual", (height, width), "float16")
    g = Input("g", (width,), "float16")
    total, y = Func("total", x.shape, "float16"), Func("y", x.shape, "float16")
    total[i, j] = x[i, j] + residual[i, j]
    y[i, j] = total[i, j] * _inverse_rms(total, width, 1e-6)[i] * g[j]
    return [x, residual, g], [total, y]


def layer_norm(height: int, width: int) -> Algorithm:
    x = Input("x", (height, width), "float16")
    g, b = Input("g", (width,), "float16"), Input("b", (width,), "float16")
    r, mean, centred, y = RVar("r", width), Func("mean"), Func("centred"), Func("y", x.shape, "float16")
    mean[i] = halo.sum(x[i, r], r) / width
    centred[i, j] = x[i, j] - mean[i]
    y[i, j] = centred[i, j] * _inverse_rms(centred, width, 1e-5)[i] * g[j] + b[j]
    return [x, g, b], [y]


def softmax(height: int, width: int) -> Algorithm:
    x = Input("x", (height, width), "float16")
    r, top, e, scale = RVar("r", width), Func("top"), Func("e"), Func("scale")
    y = Func("y", x.shape, "float16")
    top[i] = halo.max(x[i, r], r)
    e[i, j] = halo.exp(x[i, j] - top[i])
    scale[i] = 1 / halo.sum(e[i, r], r)
    y[i, j] = e[i, j] * scale[i]
    return [x], [y]


def dynamic_quant(height: int, width: int) -> Algorithm:
    x = Input("x", (height, width), "float16")
    r, top = RVar("r", width), Func("top")
    q, scale = Func("q", x.shape, "int8"), Func("scale", (height,), "float32")
    top[i] = halo.max(abs(x[i, r]), r)
    scale[i] = top[i] / 127
    q[i, j] = halo.rint(x[i, j] * (127 / top[i]))
    return [x], [q, scale]


def column_sum(height: int, width: int) -> Algorithm:
    x, r = Input("x", (height, width), "float32"), RVar("r", height)
    y = Func("y", (width,), "float32")
    y[j] = halo.sum(x[r, j], r)
    return [x], [y]


def transpose(height: int, width: int) -> Algorithm:
    x = Input("x", (height, width), "float16")
    y = Func("y", (width, height), "float16")
    y[i, j] = x[j, i]
    return [x], [y]


def rope(height: int, heads: int) -> Algorithm:
    x = Input("x", (height, heads, 128), "float16")
    cos, sin = Input("cos", (height, 64), "float32"), Input("sin", (height, 64), "float32")
    y = Func("y", x.shape, "float16")
    y[i, h, j] = halo.where(
        j < 64,
        x[i, h, j] * cos[i, j] - x[i, h, j + 64] * sin[i, j],
        x[i, h, j] * cos[i, j - 64] + x[i, h, j - 64] * sin[i, j - 64],
    )
    return [x, cos, sin], [y]


def embedding(height: int, width: int, words: int) -> Algorithm:
    table, ids = Input("table", (words, width), "float16"), Input("ids", (height,), "int32", range=(0, words))
    y = Func("y", (height, width), "float16")
    y[i, j] = table[ids[i], j]
    return [table, ids], [y]


def matmul(m: int, n: int, k: int) -> Algorithm:
    a, b, r = Input("a", (m, k), "float16"), Input("b", (n, k), "float16"), RVar("r", k)
    c = Func("c", (m, n), "float16")
    c[i, j] = halo.sum(a[i, r] * b[j, r], r)
    return [a, b], [c]
