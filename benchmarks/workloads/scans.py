"""Scans and recurrences."""

import numpy as np

import halo
from halo import ops

from .catalogue import inputs, workload

B, S, SLOTS = halo.dims("B S SLOTS")


@workload("W72", shape=(3, 2560, 1536), a=0.3, small=dict(shape=(3, 19, 37)))
def iir_blur(shape):
    x, a, (c, i, j) = halo.Input("x", shape, "float32"), halo.Param("a", "float32"), halo.vars("c i j")
    y = ops.compute("y", shape, lambda c, i, j: x[c, i, j])
    r, s, bottom, right = halo.RVar("r", 1, shape[1]), halo.RVar("s", 1, shape[2]), shape[1] - 1, shape[2] - 1
    y[c, r, j] = (1 - a) * y[c, r - 1, j] + a * y[c, r, j]
    y[c, bottom - r, j] = (1 - a) * y[c, bottom - r + 1, j] + a * y[c, bottom - r, j]
    y[c, i, s] = (1 - a) * y[c, i, s - 1] + a * y[c, i, s]
    y[c, i, right - s] = (1 - a) * y[c, i, right - s + 1] + a * y[c, i, right - s]
    return y


@workload("W73", shape=(128, 4000), dtype="float32", small=dict(shape=(13, 211)))
@workload("W73", "float16", shape=(128, 4000), dtype="float16", small=dict(shape=(13, 211)))
@workload("W73", "int32", shape=(128, 4000), dtype="int32", small=dict(shape=(13, 211)))
@workload("W73", "chunks", shape=(B, 32, S, 64), dtype="float32", B=8, S=64, small=dict(B=1, S=3))
def cumsum(shape, dtype):
    return ops.cumsum(halo.Input("x", shape, dtype), name="y")


@workload("W74", width=2048, state=16, B=4, S=1024, small=dict(width=75, B=2, S=19))
def selective_scan(width, state):
    x, dt = (
        halo.Input("x", (B, S, width), "bfloat16"),
        halo.Input("dt", (B, S, width), "bfloat16", range=(0, 0.5)),
    )
    a, (into, out) = (
        halo.Input("a", (width, state), "float32", range=(-2, -0.1)),
        inputs("b c", (B, S, state), "bfloat16"),
    )
    (n, d, k), t, r = halo.vars("n d k"), halo.RVar("t", 1, S), halo.RVar("r", state)
    h = ops.compute("h", (B, S, width, state), lambda n, s, d, k: dt[n, s, d] * into[n, s, k] * x[n, s, d])
    h[n, t, d, k] += halo.exp(dt[n, t, d] * a[d, k]) * h[n, t - 1, d, k]
    return ops.compute("y", x.shape, lambda n, s, d: halo.sum(h[n, s, d, r] * out[n, s, r], r), "bfloat16")


def requests(random, B, SLOTS, tokens, **_):
    return {
        "slot": np.resize(random.permutation(SLOTS), B).astype("int32"),
        "count": np.int32(1 + np.arange(B) % tokens),
    }


@workload(
    "W75",
    heads=32,
    size=128,
    tokens=4,
    B=16,
    SLOTS=32,
    data=requests,
    small=dict(heads=2, size=24, tokens=3, B=3, SLOTS=5),
)
def gated_delta_rule(heads, size, tokens):
    """One stage for each token that a request can have; those past its `count` leave the state as it is."""
    q, k, v = inputs("q k v", (B, tokens, heads, size), "bfloat16", range=(-0.2, 0.2))
    g, beta = (
        halo.Input(name, (B, tokens, heads), "float32", range=(lo, lo + 1))
        for name, lo in (("g", -1), ("beta", 0))
    )
    stored, (slot, count) = (
        halo.Input("state", (SLOTS, heads, size, size), "float32"),
        inputs("slot count", (B,), "int32"),
    )
    (b, t, h, i, j), r, n = halo.vars("b t h i j"), halo.RVar("r", size), halo.RVar("n", B)
    state, value = stored[slot[b], h, i, j], 0.0
    for step in range(tokens):
        decayed, error, after, read = (
            halo.Func(f"{name}{step}") for name in ("decayed", "error", "state", "read")
        )
        live = step < count[b]
        decayed[b, h, i, j] = state * halo.where(live, halo.exp(g[b, step, h]), 1)
        recalled = halo.sum(k[b, step, h, r] * decayed[b, h, r, j], r)
        error[b, h, j] = halo.where(live, beta[b, step, h] * (v[b, step, h, j] - recalled), 0)
        after[b, h, i, j] = decayed[b, h, i, j] + k[b, step, h, i] * error[b, h, j]
        read[b, h, j] = halo.sum(q[b, step, h, r] * after[b, h, r, j], r)
        state, value = after[b, h, i, j], halo.where(live & (t == step), read[b, h, j], value)
    o, new_state = halo.Func("o", q.shape, "bfloat16"), halo.Func("new_state", inplace=stored)
    o[b, t, h, j] = value
    new_state[slot[n], h, i, j] = after[n, h, i, j]
    return o, new_state


@workload(
    "W76", cube=True, batch=32, width=256, hidden=128, S=50, small=dict(batch=5, width=40, hidden=24, S=4)
)
def lstm(batch, width, hidden):
    """The cell and the hidden state are parts 0 and 1 of one Func, since each needs the other's last step."""
    x, bias = halo.Input("x", (S, batch, width), "bfloat16"), halo.Input("bias", (4 * hidden,), "bfloat16")
    w, u = (
        halo.Input(name, (n, 4 * hidden), "bfloat16", range=(-0.1, 0.1))
        for name, n in (("w", width), ("u", hidden))
    )
    projected = ops.matmul(x, w, dtype="float32", name="projected")
    state = ops.compute("state", (S + 1, 2, batch, hidden), lambda s, part, n, d: 0.0)
    t, part, d, r, n = (
        halo.RVar("t", S),
        halo.RVar("part", 2),
        halo.RVar("d", hidden),
        halo.RVar("r", hidden),
        halo.Var("n"),
    )
    i, f, g, o = (
        projected[t, n, column]
        + bias[column]
        + halo.sum(state[t, 1, n, r].astype("bfloat16") * u[r, column], r)
        for column in (gate * hidden + d for gate in range(4))
    )
    cell = halo.sigmoid(f) * state[t, 0, n, d] + halo.sigmoid(i) * halo.tanh(g)
    state[t + 1, part, n, d] = halo.where(part == 0, cell, halo.sigmoid(o) * halo.tanh(cell))
    return ops.compute("h", (S, batch, hidden), lambda s, n, d: state[s + 1, 1, n, d], "bfloat16")
