"""Hand-scheduled kernels on two cores, so that every loop runs several times at small sizes."""

import numpy as np

import halo
from halo import launching
from halo.check import random_arguments

i, j = halo.vars("i j")
T, K = halo.dims("T K")


def launches(kernel, **args):
    arguments = kernel._bind(random_arguments(kernel._pipeline, args))
    memory, _ = launching.memory_for_values(kernel._compiled.program, arguments)
    return launching.launches(kernel._compiled, arguments.values, memory)


def rms_norm(depth=2):
    x, g = halo.Input("x", (T, 512), "bfloat16"), halo.Input("g", (512,), "bfloat16")
    r = halo.RVar("r", 512)
    ms, y = halo.Func("ms"), halo.Func("y", x.shape, "bfloat16")
    ms[i] = halo.sum(x[i, r] * x[i, r], r) / 512
    y[i, j] = x[i, j] / halo.sqrt(ms[i] + 1e-6) * g[j]
    s = halo.Schedule(y)
    rows, row = s[y].split(i, 2)
    s[y].parallel(rows, cores=2).vectorize(row, j)
    if depth > 1:
        s[y].double_buffer(rows, depth)
    s[ms].compute_at(y, rows).vectorize(i, r)
    return halo.build(y, s, auto=False)


def many_streams(count=7):
    """More inputs and outputs than there are event ids."""
    inputs = [halo.Input(f"x{n}", (T, 64), "float32") for n in range(count)]
    outputs = [halo.Func(f"y{n}", (T, 64)) for n in range(count)]
    for n, y in enumerate(outputs):
        y[i, j] = inputs[n][i, j] * inputs[n - 1][i, j]
    s = halo.Schedule(outputs)
    for y in outputs:
        s[y].parallel(i, cores=2).double_buffer(i).vectorize(j)
    for y in outputs[1:]:
        s[y].compute_with(outputs[0], i)
    return halo.build(outputs, s, auto=False)


def long_rows():
    """A pipelined reduction loop, which may not run at all, inside a parallel one."""
    x, r = halo.Input("x", (T, K), "float32"), halo.RVar("r", K)
    top, y = halo.Func("top"), halo.Func("y", x.shape)
    top[i] = halo.max(x[i, r], r)
    y[i, j] = x[i, j] - top[i]
    s = halo.Schedule(y)
    pieces, piece = s[y].split(j, 64)
    s[y].parallel(i, cores=2).double_buffer(pieces).vectorize(piece)
    pieces, piece = s[top].compute_at(y, i).split(r, 64)
    s[top].double_buffer(pieces).vectorize(piece)
    return halo.build(y, s, auto=False)


def recurrence():
    """Each step reads from GM what the one before wrote."""
    x, r = halo.Input("x", (T, 64), "float32"), halo.RVar("r", 1, T)
    y = halo.Func("y", inplace=x)
    y[r, j] = y[r - 1, j] * 0.5 + y[r, j]
    s = halo.Schedule(y)
    s[y].reorder(r, j).vectorize(j).double_buffer(r)
    return halo.build(y, s, auto=False)


def gemm():
    a, b, k = halo.Input("a", (T, K), "float16"), halo.Input("b", (K, 64), "float16"), halo.RVar("k", K)
    c = halo.Func("c", (T, 64), "float16")
    c[i, j] = halo.sum(a[i, k] * b[k, j], k)
    s = halo.Schedule(c)
    rows, row = s[c].split(i, 64)
    outer, rest = s[c].split(k, 64)
    middle, inner = s[c].split(rest, 32)
    s[c].reorder(rows, outer, middle, row, j, inner).parallel(rows, cores=2).tensorize(row, j, inner)
    s[c].stage(a, "L1", at=outer).stage(b, "L1", at=outer).double_buffer(outer)
    s[c].stage(a, "L0A", at=middle).stage(b, "L0B", at=middle).double_buffer(middle)
    return halo.build(c, s, auto=False)


def row_gather():
    table, ids = halo.Input("table", (50, 64), "float32"), halo.Input("ids", (T,), "int32", range=(0, 50))
    y = halo.Func("y", (T, 64))
    y[i, j] = table[ids[i], j] * np.float32(2)
    s = halo.Schedule(y)
    rows, row = s[y].split(i, 4)
    s[y].parallel(rows, cores=2).double_buffer(rows).vectorize(row, j)
    return halo.build(y, s, auto=False)


def choices():
    x = halo.Input("x", (T, 64), "float32")
    y = halo.Func("y", x.shape)
    y[i, j] = halo.where(x[i, j] > 0, x[i, j] * 2, halo.exp(x[i, j])) + 1
    s = halo.Schedule(y)
    s[y].parallel(i, cores=2).double_buffer(i).vectorize(j)
    return halo.build(y, s, auto=False)
