"""Operators that reduce or normalise along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import halo
from halo import ops
from halo.frontends.common import truncated_quotient
from halo.frontends.onnx.call import Call, translates
from halo.frontends.onnx.values import Known, Listed, listed
from halo.ops import views
from halo.ops.core import Tensor, View, axes_of, axis_of, is_float, replaced, require_same
from halo.ops.rows import Rows, moments, normalized


def _same(e: Any) -> Any:
    return e


def _square(e: Any) -> Any:
    return e * e


# The reduction, and what is applied before and after it.
_REDUCTIONS: dict[str, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    **{f"Reduce{kind.title()}": (kind, _same, _same) for kind in ("sum", "mean", "max", "min", "prod")},
    "ReduceL1": ("sum", abs, _same),
    "ReduceL2": ("sum", _square, halo.sqrt),
    "ReduceSumSquare": ("sum", _square, _same),
    "ReduceLogSum": ("sum", _same, halo.log),
}


def _with_unit_axes(x: Tensor, rows: Rows) -> View:
    shape = [x.shape[rows.kept.index(n)] if n in rows.kept else 1 for n in range(len(rows.kept + rows.axes))]
    return views.reshaped(x, shape)


def _reduced(call: Call, rows: Rows, dtype: str, element: Callable[..., Any]) -> View:
    result = View(rows.shape, dtype, element)
    return _with_unit_axes(result, rows) if call.attribute("keepdims", 1) else result


@translates(" ".join(_REDUCTIONS) + " ReduceLogSumExp", "other", "axes keepdims noop_with_empty_axes")
def _reduce(call: Call) -> View:
    x, axes = call.inputs[0], call.fixed(1, "axes")
    rows = Rows(
        x.shape,
        {axis_of(axis, len(x.shape)) for axis in axes or ()}
        or ([] if call.attribute("noop_with_empty_axes") else None),
    )
    if call.operator == "ReduceProd" and isinstance(x, Listed) and not rows.kept:
        total = listed(call.name, (), x.dtype, [math.prod(x.items)])
        return _reduced(call, rows, x.dtype, lambda: total[()])
    if call.operator == "ReduceLogSumExp":
        peak = rows.stage(
            f"{call.name}_peak", "max", lambda *i: x[i], lambda e: halo.where(halo.isinf(e), 0, e)
        )
        shifted = View(x.shape, "float32", lambda *i: halo.exp(x[i] - peak[rows.of(i)]))
        return _reduced(
            call,
            rows,
            x.dtype,
            lambda *row: halo.log(rows.reduced("sum", lambda *i: shifted[i], row)) + peak[row],
        )
    kind, before, after = _REDUCTIONS[call.operator]
    if kind == "mean" and not is_float(x):  # A float32 quotient would lose the low digits.
        kind, after = "sum", functools.partial(truncated_quotient, b=halo.cast(rows.count, "int32"))
    kind = {"max": "any", "min": "all"}.get(kind, kind) if x.dtype == "bool" else kind
    return _reduced(call, rows, x.dtype, lambda *row: after(rows.reduced(kind, lambda *i: before(x[i]), row)))


@translates("ArgMax ArgMin", "other", "axis keepdims select_last_index")
def _position(call: Call) -> View:
    x, find = call.inputs[0], getattr(halo, call.operator.lower())
    rows = Rows(x.shape, call.attribute("axis", 0))
    (axis,), (r,) = rows.axes, rows.rvars
    if not call.attribute("select_last_index"):
        return _reduced(call, rows, "int64", lambda *row: find(x[rows.along(row)], r))
    last = x.shape[axis] - 1
    return _reduced(
        call, rows, "int64", lambda *row: last - find(x[replaced(rows.along(row), axis, last - r)], r)
    )


@translates("GlobalAveragePool GlobalMaxPool", "norm")
def _global_pool(call: Call) -> View:
    x, kind = call.inputs[0], "max" if call.operator == "GlobalMaxPool" else "mean"
    rows = Rows(x.shape, range(2, len(x.shape)))
    return _reduced(call, rows, x.dtype, lambda *row: rows.reduced(kind, lambda *i: x[i], row))


@translates("CumSum", "other", "exclusive reverse")
def _cumulative_sum(call: Call) -> View:
    x = call.inputs[0]
    (axis,) = axes_of(call.fixed(1), len(x.shape))
    length, reverse = x.shape[axis], call.attribute("reverse")
    x = views.sliced(x, axis, length - 1, length, -1) if reverse else x
    if call.attribute("exclusive"):
        x = views.padded(x, *(replaced([0] * len(x.shape), axis, amount) for amount in (1, -1)))
    total = ops.cumsum(x, axis, name=f"{call.name}_total")
    return views.sliced(total, axis, length - 1 if reverse else 0, length, -1 if reverse else 1)


@translates("Softmax LogSoftmax", "other", "axis")
def _softmax(call: Call) -> halo.Func:
    x, function = call.inputs[0], ops.softmax if call.operator == "Softmax" else ops.log_softmax
    if call.opset >= 13:
        return function(x, call.attribute("axis", -1), name=call.name)
    return function(x, range(axis_of(call.attribute("axis", 1), len(x.shape)), len(x.shape)), name=call.name)


def _trailing_axes(call: Call) -> range:
    rank = len(call.inputs[0].shape)
    return range(axis_of(call.attribute("axis", -1), rank), rank)


@translates("LayerNormalization", "norm", "axis epsilon stash_type")
def _layer_norm(call: Call) -> list[Tensor]:
    x, rows = call.inputs[0], Rows(call.inputs[0].shape, _trailing_axes(call))
    mean, rstd = moments(x, rows, call.attribute("epsilon", 1e-5), call.name)
    y = normalized(x, rows, mean, rstd, call.inputs[1], call.optional(2), call.name)
    return [y, _with_unit_axes(mean, rows), _with_unit_axes(rstd, rows)]


@translates("RMSNormalization", "norm", "axis epsilon stash_type")
def _rms_norm(call: Call) -> halo.Func:
    (x, scale), epsilon = call.inputs, call.attribute("epsilon", 1e-5)
    return ops.rms_norm(x, scale, epsilon, axes=_trailing_axes(call), dtype=scale.dtype, name=call.name)


@translates("LpNormalization", "other", "axis p")
def _unit_length(call: Call) -> View:
    x, rows = call.inputs[0], Rows(call.inputs[0].shape, call.attribute("axis", -1))
    kind, before, after = _REDUCTIONS[f"ReduceL{call.choice('p', 2, 1)}"]
    norm = rows.stage(f"{call.name}_norm", kind, lambda *i: before(x[i]), after)
    return View(x.shape, x.dtype, lambda *i: halo.where(norm[rows.of(i)] == 0, 0, x[i] / norm[rows.of(i)]))


def _per_channel(x: Tensor, *factors: Tensor) -> list[View]:
    for factor in factors:
        require_same("The shape of a factor and the channels", factor.shape, x.shape[1:2])
    return [views.reshaped(factor, (x.shape[1], *[1] * (len(x.shape) - 2))) for factor in factors]


@translates("InstanceNormalization", "norm", "epsilon")
def _instance_norm(call: Call) -> halo.Func:
    x, scale, bias = call.inputs
    weight, shift = _per_channel(x, scale, bias)
    return ops.layer_norm(
        x, weight, shift, call.attribute("epsilon", 1e-5), axes=range(2, len(x.shape)), name=call.name
    )


def batch_norm_factors(call: Call) -> tuple[np.ndarray, np.ndarray] | None:
    """The scale and the shift that a batch normalisation comes to, in float64, if they are known now."""
    if call.attribute("training_mode") or call.wants(1) or call.wants(2) or not call.attribute("spatial", 1):
        raise halo.UnsupportedError("It gathers statistics, as in training")
    if not all(isinstance(each, Known) and each.shape == call.inputs[1].shape for each in call.inputs[1:]):
        return None
    scale, bias, mean, variance = (each.load().astype(np.float64) for each in call.inputs[1:])
    with np.errstate(all="ignore"):
        scale /= np.sqrt(variance + call.attribute("epsilon", 1e-5))
        return scale, bias - mean * scale


@translates("BatchNormalization", "pointwise", "epsilon momentum training_mode spatial")
def _batch_norm(call: Call) -> View:
    x, folded = call.inputs[0], batch_norm_factors(call)
    if folded:
        names = (f"{call.name}_scale", f"{call.name}_shift")
        factors = [
            Known.of(name, array.astype(np.float32)) for name, array in zip(names, folded, strict=True)
        ]
        return views.mapped(
            lambda e, scale, shift: e * scale + shift, [x, *_per_channel(x, *factors)], x.dtype
        )
    epsilon = call.attribute("epsilon", 1e-5)
    return views.mapped(
        lambda e, scale, bias, mean, variance: (e - mean) * (halo.rsqrt(variance + epsilon) * scale) + bias,
        [x, *_per_channel(x, *call.inputs[1:])],
        x.dtype,
    )


@translates("LRN", "window", "alpha beta bias size")
def _local_response(call: Call) -> View:
    x, size, rank = call.inputs[0], call.attribute("size"), len(call.inputs[0].shape)
    alpha, beta, bias = (
        call.attribute("alpha", 1e-4),
        call.attribute("beta", 0.75),
        call.attribute("bias", 1.0),
    )
    padded = views.padded(x, replaced([0] * rank, 1, (size - 1) // 2), replaced([0] * rank, 1, size // 2))
    r = halo.RVar("r", size)

    def element(*i: Any) -> Any:
        return x[i] * (halo.sum(padded[replaced(i, 1, i[1] + r)] ** 2, r) * (alpha / size) + bias) ** -beta

    return View(x.shape, x.dtype, element)
