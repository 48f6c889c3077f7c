"""The workloads that are more than an operator mean what they say: each against a NumPy loop."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import halo
from benchmarks.workloads import WORKLOADS
from halo.check import random_arguments
from halo.lang.pipeline import Pipeline


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def rope_halves(q, k, cache, pos, **_):
    turn = (cache[pos, :64] + 1j * cache[pos, 64:])[:, None]
    turned = ((x[..., :64] + 1j * x[..., 64:]) * turn for x in (q, k))
    return [np.concatenate([each.real, each.imag], -1) for each in turned]


def kv_cache_write(k, v, k_cache, v_cache, slot, **_):
    for new, cache in ((k, k_cache), (v, v_cache)):
        cache.reshape(-1, *new.shape[1:])[slot[slot >= 0]] = new[slot >= 0]
    return k_cache, v_cache


def top_k_gating(x, **_):
    ids = np.argsort(-x, kind="stable")[:, :3]
    return softmax(np.take_along_axis(x, ids, 1)), ids


def moe_routing(x, expert, **_):
    order = np.argsort(expert.ravel(), kind="stable")
    return x[order // 3], order, np.bincount(expert.ravel(), minlength=11)


def causal_conv1d(x, state, w, bias, cu, idx, **_):
    y = np.zeros_like(x)
    for start, stop, slot in zip(cu, cu[1:], idx, strict=False):
        rows = np.concatenate([state[slot], x[start:stop]])
        y[start:stop] = bias + sum(w[j] * rows[j : j + stop - start] for j in range(4))
        state[slot] = rows[-3:]
    return y * sigmoid(y), state


def cross_entropy_with_gradient(x, labels, **_):
    kept, chosen = labels != -100, labels[:, None] == np.arange(x.shape[1])
    return -(np.log(softmax(x)) * chosen).sum(1), (softmax(x) - chosen) * kept[:, None] / kept.sum()


def grouped_gemm(x, w, ends, **_):
    parts = np.split(x, ends)
    return [np.concatenate([*map(np.matmul, parts, w), np.zeros((len(parts[-1]), w.shape[2]))])]


def conv_input_gradient_strided(dy, k):
    dx = np.zeros((2, 21, 12, 10))
    for h, w in np.ndindex(dy.shape[2:]):
        dx[:, :, 2 * h : 2 * h + 3, 2 * w : 2 * w + 3] += np.tensordot(dy[:, :, h, w], k, 1)
    return [dx[:, :, 1:-1, 1:-1]]


def conv_filter_gradient(x, dy):
    patches = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return [np.einsum("nohw,nchwrs->ocrs", dy, patches)]


def selective_scan(x, dt, a, b, c, **_):
    h, y = 0, np.zeros_like(x)
    for t in range(x.shape[1]):
        h = np.exp(dt[:, t, :, None] * a) * h + (dt * x)[:, t, :, None] * b[:, t, None]
        y[:, t] = (h * c[:, t, None]).sum(-1)
    return [y]


def gated_delta_rule(q, k, v, g, beta, state, slot, count, **_):
    o = np.zeros_like(q)
    for at in np.ndindex(q.shape[:3]):
        if at[1] < count[at[0]]:
            s = state[slot[at[0]], at[2]]
            s *= np.exp(g[at])
            s += np.outer(k[at], beta[at] * (v[at] - k[at] @ s))
            o[at] = q[at] @ s
    return o, state


def lstm(x, w, u, bias, **_):
    h, c = [np.zeros((5, 24))], 0
    for step in x:
        i, f, g, o = np.split(step @ w + h[-1] @ u + bias, 4, 1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h.append(sigmoid(o) * np.tanh(c))
    return [np.stack(h[1:])]


PLAIN = [
    rope_halves, kv_cache_write, top_k_gating, moe_routing, causal_conv1d, cross_entropy_with_gradient,
    grouped_gemm, conv_input_gradient_strided, conv_filter_gradient, selective_scan, gated_delta_rule, lstm,
]  # fmt: skip


@pytest.mark.parametrize("plain", PLAIN, ids=lambda plain: plain.__name__)
def test_workload(plain):
    case = WORKLOADS[plain.__name__].small()
    args = random_arguments(Pipeline.of(case.outputs), case.arguments())
    results = halo.reference(case.outputs, **args)
    wide = {name: np.asarray(each) for name, each in args.items()}
    wide = {name: each if each.dtype.kind == "i" else each.astype("float64") for name, each in wide.items()}
    for result, expected in zip(results, plain(**wide), strict=True):
        tolerance = {"bfloat16": 2**-7, "float16": 2**-10}.get(result.dtype.name, 1e-5)
        atol = tolerance * np.abs(expected).mean()
        np.testing.assert_allclose(result.astype("float64"), expected, tolerance, atol)
