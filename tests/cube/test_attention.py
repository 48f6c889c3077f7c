"""Blockwise attention against a plain softmax in NumPy."""

import re

import numpy as np
import pytest

import halo
from benchmarks.workloads import WORKLOADS
from halo import ops


def normal(shape, seed):
    return np.random.default_rng(seed).standard_normal(shape).astype("float16")


def plain_attention(q, k, v, causal=False):
    """For arrays of (heads, tokens, size)."""
    k, v = (np.repeat(each.astype("float64"), len(q) // len(k), axis=0) for each in (k, v))
    scores = q.astype("float64") @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1])
    if causal:
        scores = np.where(np.tri(*scores.shape[1:], scores.shape[2] - scores.shape[1], bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize("causal", [False, True])
def test_grouped_attention_is_one_launch_at_every_length(causal):
    length = halo.dim("S")
    q = halo.Input("q", (1, 14, length, 32), "float16")
    k, v = (halo.Input(name, (1, 2, length, 32), "float16") for name in "kv")
    kernel = halo.build(ops.attention(q, k, v, causal=causal, block=128), typical={"S": 1024})

    assert kernel.source.count("KERNEL_TASK_TYPE_DEFAULT(") == kernel.source.count("MIX_AIC_1_2") == 1
    for tokens in (1, 300):  # At 300, some cores go on to a second tile of queries.
        arrays = [normal((heads, tokens, 32), seed) for seed, heads in enumerate((14, 2, 2))]
        result = kernel(**{name: array[None] for name, array in zip("qkv", arrays, strict=True)})
        np.testing.assert_allclose(result[0], plain_attention(*arrays, causal), atol=3e-3)


def test_paged_attention_reads_nothing_past_a_length():
    lengths, table = np.array([1, 70, 32], "int32"), np.array([[4, -9, -9], [0, 5, 2], [3, -9, -9]], "int32")
    q, caches = normal((3, 8, 32), 0), [normal((6, 32, 2, 32), seed) for seed in (1, 2)]
    for cache in caches:
        cache[1], cache[4, 1:], cache[2, 6:] = np.nan, np.nan, np.nan
    arrays = dict(zip(("q", "k", "v", "table", "lengths"), (q, *caches, table, lengths), strict=True))
    tensors = [halo.Input(name, array.shape, array.dtype) for name, array in arrays.items()]
    kernel = halo.build(ops.paged_attention(*tensors, block=64))

    assert "Mmad" in kernel.source
    for request, result in enumerate(kernel(**arrays)):
        pages = table[request][table[request] >= 0]
        k, v = (cache[pages].reshape(-1, 2, 32)[: lengths[request]].transpose(1, 0, 2) for cache in caches)
        np.testing.assert_allclose(result, plain_attention(q[request][:, None], k, v)[:, 0], atol=3e-3)


def test_heads_that_cannot_be_grouped_are_refused():
    q, k = halo.Input("q", (1, 6, 8, 16), "float16"), halo.Input("k", (1, 4, 8, 16), "float16")

    with pytest.raises(halo.AlgorithmError, match="4 heads of keys among 6"):
        ops.attention(q, k, k)


S, BLOCK, HEADS, SIZE = halo.dim("S"), 64, 4, 32
h, i, j, n, d = halo.vars("h i j n d")


def merge(first, second):
    top = halo.maximum(first[0], second[0])
    one, other = halo.exp(first[0] - top), halo.exp(second[0] - top)
    return top, first[1] * one + second[1] * other, first[2] * one + second[2] * other


def by_blocks(phrasing):
    """Causal attention in which a block is an axis of its own, and two heads share their keys."""
    q = halo.Input("q", (HEADS, S, SIZE), "float16")
    k, v = (halo.Input(name, (HEADS // 2, S, SIZE), "float16") for name in "kv")
    c, r, m = halo.RVar("c", SIZE), halo.RVar("r", BLOCK), halo.RVar("m", i // BLOCK + 1)
    scores, peak, weights, total, partial, wide = map(
        halo.Func, ["scores", "peak", "weights", "total", "partial", "wide"]
    )
    key, row = n * BLOCK + j, n * BLOCK + r
    if phrasing == "padded":
        score = halo.sum(q[h, i, c] * halo.pad(k)[h // 2, key, c], c) * SIZE**-0.5
        scores[h, i, n, j] = score + halo.where((key > i) | (key >= S), -np.inf, 0.0)
    else:
        score = halo.sum(q[h, i, c] * k[h // 2, key, c], c) * SIZE**-0.5
        scores[h, i, n, j] = halo.where(key <= i, score, -np.inf)
    peak[h, i, n] = halo.max(scores[h, i, n, r], r)
    weights[h, i, n, j] = halo.exp(scores[h, i, n, j] - peak[h, i, n])
    total[h, i, n] = halo.sum(weights[h, i, n, r], r)
    weight = weights[h, i, n, r].astype("float16")
    masked = halo.where(row < S, weight * v[h // 2, row, d], 0)
    partial[h, i, n, d] = halo.sum(
        weight * halo.pad(v)[h // 2, row, d] if phrasing == "padded" else masked, r
    )
    parts = peak[h, i, m], total[h, i, m], partial[h, i, m, d]
    _, below, above = halo.reduce(merge, (-np.inf, 0.0, 0.0), parts, m)
    if phrasing == "padded":
        sums = halo.Func("sums")
        sums[h, i] = halo.reduce(lambda a, b: merge((*a, 0.0), (*b, 0.0))[:2], (-np.inf, 0.0), parts[:2], m)[
            1
        ]
        values = halo.Func("values")
        values[h, i, d] = above
        above, below = values[h, i, d], sums[h, i]
    wide[h, i, d] = above / below
    o = halo.Func("o", (S, HEADS, SIZE), "float16")
    o[i, h, d] = wide[h, i, d]
    return o


@pytest.mark.parametrize("phrasing", ["padded", "guarded"])
def test_attention_by_blocks_is_one_launch_with_a_fixed_workspace(phrasing):
    kernel = halo.build(by_blocks(phrasing), typical={"S": 1024})
    arrays = [normal((heads, 141, SIZE), seed) for seed, heads in enumerate((HEADS, 2, 2))]

    result = kernel(**dict(zip("qkv", arrays, strict=True)))
    assert kernel.source.count("KERNEL_TASK_TYPE_DEFAULT(") == 1
    assert re.search(r"Workspace: \d+ bytes", kernel.explain())
    np.testing.assert_allclose(result.transpose(1, 0, 2), plain_attention(*arrays, causal=True), atol=3e-3)


def test_plain_attention_over_short_rows_is_one_launch():
    q, k, v = (halo.Input(name, (12, 77, 40), "float16") for name in "qkv")
    scores = ops.matmul(q, k, transpose_b=True, dtype="float32", name="scores")
    weights = ops.softmax(ops.elementwise(lambda e: e * 40**-0.5, scores), dtype="float16")
    kernel = halo.build(ops.matmul(weights, v))
    arrays = [normal(q.shape, seed) for seed in range(3)]

    assert kernel.source.count("KERNEL_TASK_TYPE_DEFAULT(") == 1
    np.testing.assert_allclose(
        kernel(**dict(zip("qkv", arrays, strict=True))), plain_attention(*arrays), atol=3e-3
    )


def test_packed_sequences_are_attended_by_blocks_on_the_cube():
    case = WORKLOADS["packed_attention"].small()
    kernel = halo.build(case.outputs)

    assert kernel.source.count("MIX_AIC_1_2") == 1
    assert re.search(r"Workspace: \d+ bytes", kernel.explain())
    kernel.check(T=101, cu=np.array([0, 3, 3, 70, 101], "int32"))


def test_a_chain_that_is_only_placed_is_completed():
    q, k, v = (halo.Input(name, (1, 2, 150, 32), "float16") for name in "qkv")
    o = ops.attention(q, k, v, block=64, name="o")
    s = halo.Schedule(o)
    io, ii = s[o].split("i", 64)
    s[o].reorder("b", "h", io, "m", ii, "d").parallel("b", "h", io)
    for part in ("partial", "total", "weights", "peak", "logits", "scores"):
        s[f"o_{part}"].compute_at(o, "m")
    kernel = halo.build(o, s)

    assert 's["o"].vectorize("i_inner", "d")' in str(kernel.schedule)
    assert kernel.source.count("Mmad(") >= 2
    kernel.check()
