"""Attention in the forms that servers use."""

import functools
import math

import numpy as np

import halo
from halo import ops
from halo.ops import views

from . import catalogue
from .catalogue import inputs, offsets

B, L, P, S, T = halo.dims("B L P S T")
workload = functools.partial(catalogue.workload, cube=True)


@workload("W45", heads=32, size=128, block=512, B=1, S=4096, small=dict(heads=2, size=64, block=128, S=211))
def causal_attention(heads, size, block):
    return ops.attention(*inputs("q k v", (B, heads, S, size), "float16"), causal=True, block=block, name="o")


@workload("W46", heads=32, size=128, block=512, B=2, S=2048, small=dict(heads=8, size=32, block=64, S=77))
def grouped_query_attention(heads, size, block):
    tensors = [
        halo.Input("q", (B, S, heads, size), "bfloat16"),
        *inputs("k v", (B, S, heads // 4, size), "bfloat16"),
    ]
    by_head = ops.attention(*(views.transposed(each, (0, 2, 1, 3)) for each in tensors), block=block)
    return ops.transpose(by_head, (0, 2, 1, 3), name="o")


def pages(random, B, L, P, page, **_):
    lengths = random.integers(1, L * page + 1, B, "int32")
    table = random.permutation(P)[: B * L].reshape(B, L)
    used = np.arange(L) * page < lengths[:, None]
    return {"table": np.where(used, table, -12345).astype("int32"), "lengths": lengths}


@workload(
    "W47",
    heads=32,
    size=128,
    page=128,
    B=32,
    L=32,
    P=1024,
    data=pages,
    small=dict(heads=8, size=32, page=32, B=3, L=4, P=13),
)
def paged_attention(heads, size, page):
    q, caches = (
        halo.Input("q", (B, heads, size), "bfloat16"),
        inputs("k v", (P, page, heads // 4, size), "bfloat16"),
    )
    table = halo.Input("table", (B, L), "int32", range=(0, P))
    lengths = halo.Input("lengths", (B,), "int32", range=(1, L * page + 1))
    return ops.paged_attention(q, *caches, table, lengths, block=4 * page, name="o")


def sequences(random, B, T, **_):
    return {"cu": offsets(random, B, T)}


def merged(first, second):
    peak = halo.maximum(first[0], second[0])
    one, other = halo.exp(first[0] - peak), halo.exp(second[0] - peak)
    return peak, first[1] * one + second[1] * other, first[2] * one + second[2] * other


@workload(
    "W48",
    heads=32,
    size=128,
    block=512,
    T=4096,
    B=8,
    data=sequences,
    small=dict(heads=2, size=32, block=32, T=101, B=4),
)
def packed_attention(heads, size, block):
    (q, k, v), cu = inputs("q k v", (T, heads, size), "float16"), halo.Input("cu", (B + 1,), "int32")
    (b, h, i, n, j, d), c, r = halo.vars("b h i n j d"), halo.RVar("c", size), halo.RVar("r", block)
    scores, peak, weights, total, partial = map(halo.Func, ("scores", "peak", "weights", "total", "partial"))
    key, row = cu[b] + n * block + j, cu[b] + n * block + r
    score = halo.sum(q[i, h, c] * k[key, h, c], c) * size**-0.5
    scores[b, h, i, n, j] = halo.where(key < cu[b + 1], score, -math.inf)
    peak[b, h, i, n] = halo.max(scores[b, h, i, n, r], r)
    weights[b, h, i, n, j] = halo.exp(scores[b, h, i, n, j] - peak[b, h, i, n])
    total[b, h, i, n] = halo.sum(weights[b, h, i, n, r], r)
    value = halo.where(row < cu[b + 1], v[row, h, d], 0)
    partial[b, h, i, n, d] = halo.sum(weights[b, h, i, n, r].astype("float16") * value, r)
    s = halo.RVar("s", B)
    t, m = halo.RVar("t", cu[s], cu[s + 1]), halo.RVar("m", (cu[s + 1] - cu[s] + block - 1) // block)
    parts = peak[s, h, t, m], total[s, h, t, m], partial[s, h, t, m, d]
    _, below, above = halo.reduce(merged, (-math.inf, 0.0, 0.0), parts, m)
    o = ops.compute("o", q.shape, lambda i, h, d: 0, "float16")
    o[t, h, d] = above / below
    return o


@workload("W48", heads=32, size=128, T=1024, B=8, data=sequences, small=dict(heads=2, size=32, T=101, B=4))
def whole_packed_attention(heads, size):
    (q, k, v), cu = inputs("q k v", (T, heads, size), "float16"), halo.Input("cu", (B + 1,), "int32")
    (h, i, j, d), n, c = halo.vars("h i j d"), halo.Var("n"), halo.RVar("c", size)
    scores, peak, weights, total = (halo.Func(name) for name in ("scores", "peak", "weights", "total"))
    r = halo.RVar("r", cu[n], cu[n + 1])
    scores[h, i, j] = halo.sum(q[i, h, c] * k[j, h, c], c) / math.sqrt(size)
    peak[n, h, i] = halo.max(scores[h, i, r], r)
    weights[n, h, i, j] = halo.exp(scores[h, i, j] - peak[n, h, i])
    total[n, h, i] = halo.sum(weights[n, h, i, r], r)
    b = halo.RVar("b", B)
    t, s = (halo.RVar(name, cu[b], cu[b + 1]) for name in "ts")
    o = ops.compute("o", q.shape, lambda i, h, d: 0, "float16")
    o[t, h, d] = halo.sum(weights[b, h, t, s].astype("float16") * v[s, h, d], s) / total[b, h, t]
    return o


@workload(
    "W49",
    heads=128,
    latent=512,
    rotary=64,
    B=24,
    S=4096,
    small=dict(heads=19, latent=48, rotary=16, B=2, S=77),
)
def latent_attention(heads, latent, rotary):
    qn, qr = (
        halo.Input("qn", (B, heads, latent), "bfloat16"),
        halo.Input("qr", (B, heads, rotary), "bfloat16"),
    )
    c, kr = halo.Input("c", (B, S, latent), "bfloat16"), halo.Input("kr", (B, S, rotary), "bfloat16")
    m, n, r, scale = (
        halo.RVar("m", latent),
        halo.RVar("n", rotary),
        halo.RVar("r", S),
        (latent + rotary) ** -0.5,
    )

    def score(b, h, j):
        return (halo.sum(qn[b, h, m] * c[b, j, m], m) + halo.sum(qr[b, h, n] * kr[b, j, n], n)) * scale

    p = ops.softmax(ops.compute("scores", (B, heads, S), score), dtype="bfloat16", name="p")
    return ops.compute("o", qn.shape, lambda b, h, d: halo.sum(p[b, h, r] * c[b, r, d], r), "bfloat16")
