"""Small kernels that between them use all that an exported project can hold."""

import numpy as np

import halo


def norm():
    """A run-time size, a parameter, and two variants of one launch each."""
    T = halo.dim("T")
    x, eps = halo.Input("x", (T, 100), "bfloat16"), halo.Param("eps", "float16")
    (t, d), r = halo.vars("t d"), halo.RVar("r", 100)
    ms, y = halo.Func("ms"), halo.Func("y", x.shape, "bfloat16")
    ms[t] = halo.sum(x[t, r] * x[t, r], r) / 100
    y[t, d] = x[t, d] / halo.sqrt(ms[t] + eps)
    s = halo.Schedule(y)
    for schedule, factor in ((s.specialize(T < 16), 1), (s, 8)):
        rows, row = schedule[y].split(t, factor)
        schedule[y].parallel(rows).double_buffer(rows).vectorize(row, d)
        schedule[ms].compute_at(y, rows).vectorize(t, r)
    return halo.build(y, s)


def layers():
    """Cube and Vector launches, workspace, a constant, outputs new and in place, a named size, bad names."""
    M, N = halo.dims("M int")
    x = halo.Input("new", (M + 1, 32), "float16")
    total = halo.Input("lambda", (32,), "float32")
    w = halo.Constant('shapes"*/\n', np.linspace(-1, 1, 32 * 32).astype("float16").reshape(32, 32))
    (i, j), k, r = halo.vars("i j"), halo.RVar("k", 32), halo.RVar("r", N)
    product, doubled, shifted = halo.Func("product"), halo.Func("doubled"), halo.Func("shifted")
    product[i, j] = halo.sum(x[i, k] * w[k, j], k)
    doubled[i, j] = product[i, j] * 2
    shifted[i, j] = doubled[i, j] + halo.Param("t", "int16")
    top = halo.Func("main", (N, 32))
    top[i, j] = shifted[i, j] - 1
    summed = halo.Func("summed", inplace=total)
    summed[j] += top[r, j]
    first = halo.Func("first", (32,))
    first[j] = product[0, j]
    s = halo.Schedule([top, summed, first])
    rows, row = s[product].split(i, 16)
    s[product].parallel(rows).tensorize(row, j, k)
    for func in (doubled, shifted, top):
        s[func].compute_root().parallel(i).vectorize(j)
    s[first].vectorize(j)
    s[summed].reorder(r, j).vectorize(j)
    return halo.build([top, summed, first], s, auto=False)
