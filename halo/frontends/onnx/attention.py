"""The operators of a transformer's attention: its rotary embedding, and attention itself."""

from __future__ import annotations

import math
from typing import Any

import halo
from halo.frontends.onnx.call import Call, translates
from halo.ops import views
from halo.ops.core import Tensor, View, compute, replaced, require_same, store
from halo.ops.rows import Rows

_HEADS_INSIDE = (0, 2, 1, 3)  # Between (batch, heads, tokens, size) and (batch, tokens, heads, size).


def _by_head(x: Tensor, heads: int | None) -> Tensor:
    """As (batch, heads, tokens, size). With three axes, the heads of a token lie side by side."""
    if len(x.shape) == 4:
        return x
    if len(x.shape) != 3 or not heads:
        raise halo.AlgorithmError("Its inputs need four axes, or three and a number of heads")
    return views.transposed(views.reshaped(x, (*x.shape[:2], heads, -1)), _HEADS_INSIDE)


def _side_by_side(x: Tensor) -> View:
    batch, heads, tokens, size = x.shape
    return views.reshaped(views.transposed(x, _HEADS_INSIDE), (batch, tokens, heads * size))


@translates("RotaryEmbedding", "other", "interleaved num_heads rotary_embedding_dim")
def _rotary_embedding(call: Call) -> View:
    x, positions = _by_head(call.inputs[0], call.attribute("num_heads")), call.optional(3)
    tables = call.inputs[1:3]
    rotated = call.attribute("rotary_embedding_dim") or x.shape[3]
    half, interleaved = rotated // 2, call.attribute("interleaved")
    by_token = tables if positions is None else [views.taken(table, positions, 0) for table in tables]
    cos, sin = (views.broadcast(table, (x.shape[0], x.shape[2], half)) for table in by_token)

    def element(b: Any, h: Any, t: Any, d: Any) -> Any:
        def turned(pair: Any, partner: Any, sign: int) -> Any:
            return x[b, h, t, d] * cos[b, t, pair] + sign * x[b, h, t, partner] * sin[b, t, pair]

        if interleaved:
            value = halo.where(d % 2 == 0, turned(d // 2, d + 1, -1), turned(d // 2, d - 1, 1))
        else:
            value = halo.where(d < half, turned(d, d + half, -1), turned(d - half, d - half, 1))
        return value if rotated == x.shape[3] else halo.where(d < rotated, value, x[b, h, t, d])

    y = View(x.shape, x.dtype, element)
    return _side_by_side(y) if len(call.inputs[0].shape) == 3 else y


@translates(
    "Attention",
    "product",
    "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale"
    " softcap softmax_precision",
)
def _attention(call: Call) -> list[Tensor]:
    dtype = call.same_types(*call.inputs[:2])
    q = _by_head(call.operand(0), call.attribute("q_num_heads"))
    (keys, k), (values, v) = _with_past(call, 1), _with_past(call, 2)
    (batch, heads, queries, size), length = q.shape, k.shape[2]
    require_same("The shapes of the keys and the values", k.shape[:3], v.shape[:3])
    require_same("The batch and head size of the queries and the keys", (batch, size), k.shape[::3])
    if not isinstance(heads + k.shape[1] + size, int):
        raise halo.UnsupportedError("Its heads depend on a run-time size: fix it with sizes={...}")
    if heads % k.shape[1]:
        raise halo.AlgorithmError(f"{heads} heads of queries cannot share {k.shape[1]} heads of keys")
    group, c, r = heads // k.shape[1], halo.RVar("k", size), halo.RVar("k", length)

    shape, cap = (batch, heads, queries, length), call.attribute("softcap", 0)
    products = compute(
        f"{call.name}_scores", shape, lambda b, h, i, j: halo.sum(q[b, h, i, c] * k[b, h // group, j, c], c)
    )
    scale = call.attribute("scale", size**-0.5)
    scaled = views.mapped(lambda e: e * scale, [products], "float32")
    capped = views.mapped(lambda e: halo.tanh(e / cap) * cap, [scaled], "float32") if cap > 0 else scaled
    logits = store(f"{call.name}_logits", _masked(call, capped))
    weights = _softmax(logits, call.name)
    narrow = compute(f"{call.name}_weights", shape, lambda *i: weights[i], v.dtype)
    y = View(
        (batch, heads, queries, v.shape[3]),
        dtype,
        lambda b, h, i, d: halo.sum(narrow[b, h, i, r] * v[b, h // group, r, d], r),
    )
    if len(call.inputs[0].shape) == 3:
        y = call.importer.placement.joined(call, y, _HEADS_INSIDE, _side_by_side)
    shown = (scaled, capped, logits, weights)[call.choice("qk_matmul_output_mode", 0, 1, 2, 3)]
    return [y, keys, values, View(shape, dtype, lambda *i: shown[i])]


def _with_past(call: Call, position: int) -> tuple[Tensor, Tensor]:
    """All the keys or values so far: in the model's type, and as the Cube loads them."""
    heads, past = call.attribute("kv_num_heads"), call.optional(position + 3)
    new = _by_head(call.inputs[position], heads)
    if past is None:
        whole = View(new.shape, new.dtype, lambda *i: new[i])
        return whole, _by_head(call.operand(position), heads)
    whole = views.concatenated([past, new], 2)
    narrow = call.narrow(call.same_types(past, call.inputs[position]))
    return whole, compute(f"{call.node.input[position]}_all", whole.shape, lambda *i: whole[i], narrow)


def _masked(call: Call, scores: View) -> View:
    """`scores` plus the mask, and -inf for the keys that a query does not see."""
    mask, past, lengths = map(call.optional, (3, 4, 6))
    behind, ahead = (call.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    ahead = 0 if call.attribute("is_causal") else ahead
    if mask is not None:
        missing = scores.shape[3] - mask.shape[-1]
        if isinstance(missing, int) and missing > 0:  # The keys past its end are hidden.
            after = replaced([0] * len(mask.shape), len(mask.shape) - 1, missing)
            mask = views.padded(mask, [0] * len(after), after, mask.dtype != "bool" and -math.inf)
        mask = views.broadcast(mask, scores.shape)
    if lengths is not None:
        require_same("The shape of the lengths and the batch", lengths.shape, scores.shape[:1])

    def element(b: Any, h: Any, i: Any, j: Any) -> Any:
        value, place, seen = scores[b, h, i, j], i if past is None else i + past.shape[2], []
        if lengths is not None:
            length = halo.cast(lengths[b], "int32")
            place, seen = i + length - scores.shape[2], [j < length]
        if behind >= 0:
            seen.append(place - behind <= j)
        if ahead >= 0:
            seen.append(j <= place + ahead)
        if mask is not None and mask.dtype == "bool":
            seen.append(mask[b, h, i, j])
        elif mask is not None:
            value = value + mask[b, h, i, j]
        for condition in seen:
            value = halo.where(condition, value, -math.inf)
        return value

    return View(scores.shape, scores.dtype, element)


def _softmax(logits: Tensor, name: str) -> View:
    """A row with all its keys hidden gives zeros."""
    rows = Rows(logits.shape, -1)
    peak = rows.stage(f"{name}_peak", "max", lambda *i: logits[i], lambda e: halo.where(e == -math.inf, 0, e))
    powers = compute(f"{name}_exp", logits.shape, lambda *i: halo.exp(logits[i] - peak[rows.of(i)]))
    # The peak adds 1, so only such a row has a smaller total.
    total = rows.stage(f"{name}_total", "sum", lambda *i: powers[i], lambda e: halo.maximum(e, 1))
    return View(logits.shape, "float32", lambda *i: powers[i] / total[rows.of(i)])
