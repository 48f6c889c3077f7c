"""Small algorithms at awkward sizes, each with its answer in plain NumPy."""

import warnings
from types import SimpleNamespace

import numpy as np

import halo

i, j = halo.vars("i j")


def floats(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")


def exact(outputs, schedule):
    """The kernel with just the directives given."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", halo.PerformanceWarning)
        return halo.build(outputs, schedule, auto=False)


def blur(height=None, width=70):
    x = halo.Input("x", (height or halo.dim("H"), width), "float32")
    bx = halo.Func("bx")
    bx[i, j] = x[i, j] + x[i, j + 1] + x[i, j + 2]
    y = halo.Func("y", (x.shape[0] - 2, x.shape[1] - 2))
    y[i, j] = bx[i, j] + bx[i + 1, j] + bx[i + 2, j]

    def answer(x):
        bx = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
        return bx[:-2] + bx[1:-1] + bx[2:]

    return SimpleNamespace(x=x, bx=bx, y=y, s=halo.Schedule(y), answer=answer)


def row_sums(rows=None, columns=203):
    x = halo.Input("x", (rows or halo.dim("N"), columns), "float32")
    r = halo.RVar("r", columns)
    y = halo.Func("y", x.shape[:1])
    y[i] = halo.sum(x[i, r], r)
    return SimpleNamespace(x=x, r=r, y=y, s=halo.Schedule(y))


def wavefront(rows=9, columns=21):
    """Each element needs the one above it and the one to its left."""
    x = halo.Input("x", (rows, columns), "float32")
    p, q = halo.RVar("p", 1, rows), halo.RVar("q", 1, columns)
    y = halo.Func("y", x.shape)
    y[i, j] = x[i, j]
    y[p, q] = y[p, q] + 0.5 * y[p - 1, q] - 0.25 * y[p, q - 1]

    def answer(x):
        y = x.astype("float64")
        for p, q in np.ndindex(rows - 1, columns - 1):
            y[p + 1, q + 1] += 0.5 * y[p, q + 1] - 0.25 * y[p + 1, q]
        return y

    return SimpleNamespace(p=p, q=q, y=y, s=halo.Schedule(y), answer=answer)
