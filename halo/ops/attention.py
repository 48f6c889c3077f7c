"""Attention, a block of keys at a time, so that the scores never exist whole."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import halo
from halo.ops.core import Tensor, require_same, shape_of

# What a block's maximum is when all its keys are masked. With -inf, exp(-inf - -inf) would be NaN.
_LOWEST = -3.0e38
# This many successive queries visit the same keys, so that they can share a tile.
_QUERY_TILE = 256


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: Any = None,
    block: int | None = None,
    name: str = "attention",
) -> halo.Func:
    """softmax(q @ k.T * scale) @ v, for `q` of shape (batch, heads, queries, size).

    `k` and `v` are (batch, kv heads, keys, size); each kv head serves `heads // kv heads` query heads.
    With `causal`, the last query sees all keys and each earlier one sees one fewer. `scale` defaults to
    1 / sqrt(size). The weights are rounded to the type of `v` before the second product. `block` keys
    are taken at a time: by default 1024, or 512 if `causal`, since a block on the diagonal is masked whole.
    """
    _check_ranks(name, q=(q, 4), k=(k, 4), v=(v, 4))
    block = (512 if causal else 1024) if block is None else block
    if not isinstance(block, int) or block < 1:
        raise halo.AlgorithmError(f'The block of "{name}" must be an int, 1 or more, not {block!r}')
    batch, heads, queries, size = q.shape
    require_same("The batch and head size of the queries and the keys", (batch, size), k.shape[::3])
    require_same("The first three axes of the keys and the values", k.shape[:3], v.shape[:3])
    keys, group = k.shape[2], _group(name, heads, k.shape[1])
    b, h, i, d = halo.vars("b h i d")
    c = halo.RVar("c", size)
    last_in_tile = i // _QUERY_TILE * _QUERY_TILE + _QUERY_TILE - 1
    seen = halo.minimum(last_in_tile + keys - queries + 1, keys) if causal else keys
    out = halo.Func(name, (batch, heads, queries, v.shape[3]), q.dtype)
    out[b, h, i, d] = _blockwise(
        name,
        (b, h, i),
        d,
        score=lambda key: halo.sum(q[b, h, i, c] * k[b, h // group, key, c], c),
        value=lambda key: v[b, h // group, key, d],
        visible=(lambda key: key <= i + keys - queries) if causal else None,
        scale=_scale(scale, size),
        keys=seen,
        block=block,
    )
    return out


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    table: Tensor,
    lengths: Tensor,
    *,
    scale: Any = None,
    block: int = 512,
    name: str = "attention",
) -> halo.Func:
    """Attention of one new token for each request, over the first `lengths[b]` keys of a paged cache.

    `q` is (requests, heads, size) and the caches are (pages, page size, kv heads, size). Key `t` of
    request `b` is in page `table[b, t // page size]`. Nothing past a request's length is read.
    """
    _check_ranks(
        name, q=(q, 3), k_cache=(k_cache, 4), v_cache=(v_cache, 4), table=(table, 2), lengths=(lengths, 1)
    )
    requests, heads, size = q.shape
    require_same("The head sizes of the queries and the keys", [size], k_cache.shape[3:])
    require_same("The first three axes of the caches", k_cache.shape[:3], v_cache.shape[:3])
    page, group = k_cache.shape[1], _group(name, heads, k_cache.shape[2])
    if not isinstance(page, int):
        raise halo.AlgorithmError(f'The page size of "{name}" must be a constant, not {page}')
    block = max(1, block // page) * page
    b, h, d = halo.vars("b h d")
    c = halo.RVar("c", size)

    def cached(cache: Tensor, key: Any, position: Any) -> Any:
        return cache[table[b, key // page], key % page, h // group, position]

    keys = halo.minimum(lengths[b], table.shape[1] * page)
    out = halo.Func(name, (requests, heads, v_cache.shape[3]), q.dtype)
    out[b, h, d] = _blockwise(
        name,
        (b, h),
        d,
        score=lambda key: halo.sum(q[b, h, c] * cached(k_cache, key, c), c),
        value=lambda key: cached(v_cache, key, d),
        visible=None,
        scale=_scale(scale, size),
        keys=keys,
        block=block,
    )
    return out


def _blockwise(
    name: str,
    row: Sequence[halo.Var],
    d: halo.Var,
    *,
    score: Callable[[Any], Any],
    value: Callable[[Any], Any],
    visible: Callable[[Any], Any] | None,
    scale: Any,
    keys: Any,
    block: int,
) -> Any:
    """Element `d` of the attention of query `row`. `score` and `value` take the number of a key."""
    n, j = halo.vars("n j")
    r = halo.RVar("r", halo.minimum(block, keys - n * block))
    scores, logits, peak = (halo.Func(f"{name}_{part}") for part in ("scores", "logits", "peak"))
    weights, total, partial = (halo.Func(f"{name}_{part}") for part in ("weights", "total", "partial"))

    scores[*row, j] = score(j)
    scaled = scores[*row, j] * scale
    logits[*row, j] = halo.where(visible(j), scaled, -float("inf")) if visible else scaled
    key = n * block + r
    peak[*row, n] = halo.maximum(halo.max(logits[*row, key], r), _LOWEST)
    weights[*row, j] = halo.exp(logits[*row, j] - peak[*row, j // block])
    total[*row, n] = halo.sum(weights[*row, key], r)
    partial[*row, n, d] = halo.sum(weights[*row, key].astype(value(key).dtype) * value(key), r)

    m = halo.RVar("m", (keys + block - 1) // block)
    parts = peak[*row, m], total[*row, m], partial[*row, m, d]
    _, denominator, numerator = halo.reduce(_merge, (_LOWEST, 0.0, 0.0), parts, m)
    return numerator / denominator


def _merge(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
    """Two partial results, each a peak and the sums of weights and of values relative to it."""
    peak = halo.maximum(first[0], second[0])
    one, other = halo.exp(first[0] - peak), halo.exp(second[0] - peak)
    return peak, first[1] * one + second[1] * other, first[2] * one + second[2] * other


def _scale(scale: Any, size: Any) -> Any:
    if scale is not None:
        return scale
    return size**-0.5 if isinstance(size, int) else halo.rsqrt(size)


def _group(name: str, heads: Any, shared: Any) -> int:
    if heads == shared:
        return 1
    if not isinstance(heads, int) or not isinstance(shared, int) or not shared or heads % shared:
        raise halo.AlgorithmError(
            f'"{name}" cannot share {shared} heads of keys among {heads} heads of queries',
            "The first must divide the second, and both must be constants unless they are equal.",
        )
    return heads // shared


def _check_ranks(name: str, **tensors: tuple[Tensor, int]) -> None:
    for argument, (tensor, rank) in tensors.items():
        if len(shape_of(tensor)) != rank:
            raise halo.AlgorithmError(
                f'{argument} of "{name}" needs a shape with {rank} axes, not {tensor.shape}'
            )
