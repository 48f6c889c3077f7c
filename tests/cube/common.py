"""Products, schedules and data that the Cube's tests share."""

import ml_dtypes
import numpy as np

import halo


def whole_numbers(shape, dtype, seed=0):
    """Small integers, whose products add up exactly in any order."""
    values = np.random.default_rng([seed, *shape]).integers(-4, 5, shape)
    return values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def product(
    m, n, k, dtype="float16", *, a_turned=False, b_turned=False, finish=lambda total, i, j: total, out=None
):
    a = halo.Input("a", (k, m) if a_turned else (m, k), dtype)
    b = halo.Input("b", (n, k) if b_turned else (k, n), dtype)
    (i, j), r = halo.vars("i j"), halo.RVar("k", k)
    c = halo.Func("c", (m, n), out)
    c[i, j] = finish(
        halo.sum((a[r, i] if a_turned else a[i, r]) * (b[j, r] if b_turned else b[r, j]), r), i, j
    )
    return a, b, c


def two_levels(a, b, c, tile=(32, 64), steps=(128, 32)):
    s = halo.Schedule(c)
    io, jo, ii, ji = s[c].tile("i", "j", *tile)
    k1, rest = s[c].split("k", steps[0])
    k0, ki = s[c].split(rest, steps[1])
    s[c].reorder(io, jo, k1, k0, ii, ji, ki).parallel(io, jo, cores=3).tensorize(ii, ji, ki)
    s[c].stage(a, "L1", at=k1).stage(b, "L1", at=k1).double_buffer(k1)
    s[c].stage(a, "L0A", at=k0).stage(b, "L0B", at=k0).double_buffer(k0)
    return s


def run(kernel, m, n, k, dtype="float16", *, a_turned=False, b_turned=False, **more):
    """The kernel's result and the exact product."""
    a, b = whole_numbers((m, k), dtype), whole_numbers((k, n), dtype, seed=1)
    result = kernel(a=a.T if a_turned else a, b=b.T if b_turned else b, **more)
    return result, a.astype("float64") @ b.astype("float64")
