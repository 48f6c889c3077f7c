"""Reductions, normalisations and scans along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import halo
from halo.lang import dtypes
from halo.ops.core import (
    Element,
    Tensor,
    axes_of,
    axis_of,
    broadcast_read,
    broadcast_shapes,
    compute,
    float_type,
    is_float,
    replaced,
    require_same,
    shape_of,
)

Axes = int | Iterable[int] | None
_KINDS = ("sum", "mean", "max", "min", "prod", "any", "all")


class Rows:
    """The slices of a shape along some `axes`, for stages that have one value for each slice."""

    def __init__(self, shape: Sequence[Any], axes: Axes) -> None:
        self.axes = axes_of(axes, len(shape))
        self.kept = [axis for axis in range(len(shape)) if axis not in self.axes]
        self.shape = [shape[axis] for axis in self.kept]
        self.count = math.prod(shape[axis] for axis in self.axes)
        self.rvars = [
            halo.RVar("r" if len(self.axes) == 1 else f"r{axis}", shape[axis]) for axis in self.axes
        ]

    def along(self, row: Sequence[Any]) -> tuple[Any, ...]:
        """The indices that run over one slice."""
        by_axis = dict(zip((*self.kept, *self.axes), (*row, *self.rvars), strict=True))
        return tuple(by_axis[axis] for axis in sorted(by_axis))

    def of(self, indices: Sequence[Any]) -> tuple[Any, ...]:
        """The slice that an element is in."""
        return tuple(indices[axis] for axis in self.kept)

    def reduced(self, kind: str, element: Element, row: Sequence[Any]) -> Any:
        value = element(*self.along(row))
        if kind == "mean":
            return halo.sum(value, self.rvars) / self.count
        total = getattr(halo, kind)(value, self.rvars)
        may_be_empty = not isinstance(self.count, int) or not self.count
        if kind in ("max", "min") and may_be_empty and not is_float(value) and total.dtype != value.dtype:
            return halo.clip(total, *dtypes.limits(value.dtype))  # The identity of int32 would wrap.
        return total

    def stage(
        self, name: str, kind: str, element: Element, then: Callable[[Any], Any] = lambda e: e
    ) -> halo.Func:
        return compute(name, self.shape, lambda *row: then(self.reduced(kind, element, row)))


def reduce(
    kind: str,
    x: Tensor,
    axes: Axes = None,
    *,
    keepdims: bool = False,
    dtype: Any = None,
    name: str | None = None,
) -> halo.Func:
    """The "sum", "mean", "max", "min", "prod", "any" or "all" of `x` along `axes`, by default all of them."""
    if kind not in _KINDS:
        raise halo.AlgorithmError(f'There is no reduction "{kind}"', f"They are: {', '.join(_KINDS)}.")
    rows = Rows(shape_of(x), axes)
    if dtype is None and (kind in ("max", "min") or (is_float(x) and kind not in ("any", "all"))):
        dtype = x.dtype
    shape = (
        [1 if axis in rows.axes else extent for axis, extent in enumerate(x.shape)]
        if keepdims
        else rows.shape
    )
    return compute(
        name or kind,
        shape,
        lambda *i: rows.reduced(kind, lambda *j: x[j], rows.of(i) if keepdims else i),
        dtype,
    )


def argmax(x: Tensor, axis: int = -1, *, dtype: Any = "int32", name: str = "argmax") -> halo.Func:
    """The first position of the greatest element along `axis`."""
    rows = Rows(shape_of(x), axis)
    return compute(name, rows.shape, lambda *row: halo.argmax(x[rows.along(row)], rows.rvars[0]), dtype)


def softmax(x: Tensor, axis: Axes = -1, *, dtype: Any = None, name: str = "softmax") -> halo.Func:
    rows = Rows(shape_of(x), axis)
    peak = rows.stage(f"{name}_peak", "max", lambda *i: x[i])
    weights = compute(f"{name}_exp", x.shape, lambda *i: halo.exp(x[i] - peak[rows.of(i)]))
    total = rows.stage(f"{name}_total", "sum", lambda *i: weights[i])
    return compute(name, x.shape, lambda *i: weights[i] / total[rows.of(i)], dtype or float_type(x))


def _peak_and_log_total(x: Tensor, rows: Rows, name: str) -> tuple[halo.Func, halo.Func]:
    peak = rows.stage(f"{name}_peak", "max", lambda *i: x[i])
    return peak, rows.stage(f"{name}_total", "sum", lambda *i: halo.exp(x[i] - peak[rows.of(i)]), halo.log)


def log_softmax(x: Tensor, axis: Axes = -1, *, dtype: Any = None, name: str = "log_softmax") -> halo.Func:
    rows = Rows(shape_of(x), axis)
    peak, total = _peak_and_log_total(x, rows, name)
    return compute(
        name, x.shape, lambda *i: x[i] - peak[rows.of(i)] - total[rows.of(i)], dtype or float_type(x)
    )


def cross_entropy(logits: Tensor, labels: Tensor, *, ignore: int = -100, name: str = "loss") -> halo.Func:
    """The float32 loss of each row of `logits`; 0 where the label is `ignore`."""
    rows = Rows(shape_of(logits, 1), -1)
    require_same("The shapes of the labels and of the rows", shape_of(labels), rows.shape)
    peak, total = _peak_and_log_total(logits, rows, name)
    return compute(
        name,
        rows.shape,
        lambda *i: halo.where(labels[i] == ignore, 0, peak[i] - logits[*i, labels[i]] + total[i]),
    )


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: Any = 1e-6,
    *,
    axes: Axes = -1,
    dtype: Any = None,
    name: str = "rms_norm",
) -> halo.Func:
    """`x * rsqrt(mean(x * x) + eps) * weight`."""
    rows = Rows(shape_of(x), axes)
    rstd = rows.stage(f"{name}_rstd", "mean", lambda *i: x[i] * x[i], lambda mean: halo.rsqrt(mean + eps))
    return _affine(name, x, lambda *i: x[i] * rstd[rows.of(i)], weight, None, dtype)


def moments(x: Tensor, rows: Rows, eps: Any, name: str) -> tuple[halo.Func, halo.Func]:
    """The mean and the reciprocal deviation, in two passes: one would cancel when the mean is large."""
    mean = rows.stage(f"{name}_mean", "mean", lambda *i: x[i])
    rstd = rows.stage(
        f"{name}_rstd",
        "mean",
        lambda *i: (x[i] - mean[rows.of(i)]) ** 2,
        lambda variance: halo.rsqrt(variance + eps),
    )
    return mean, rstd


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: Any = 1e-5,
    *,
    axes: Axes = -1,
    name: str = "layer_norm",
) -> halo.Func:
    """`(x - mean) * rsqrt(variance + eps) * weight + bias`."""
    rows = Rows(shape_of(x), axes)
    return normalized(x, rows, *moments(x, rows, eps, name), weight, bias, name)


def normalized(
    x: Tensor, rows: Rows, mean: Tensor, rstd: Tensor, weight: Tensor | None, bias: Tensor | None, name: str
) -> halo.Func:
    return _affine(name, x, lambda *i: (x[i] - mean[rows.of(i)]) * rstd[rows.of(i)], weight, bias)


def _affine(
    name: str, x: Tensor, element: Element, weight: Tensor | None, bias: Tensor | None, dtype: Any = None
) -> halo.Func:
    factors = [shape_of(each) for each in (weight, bias) if each is not None]
    require_same("The shapes of a norm's input and result", x.shape, broadcast_shapes(x.shape, *factors))

    def scaled(*i: Any) -> Any:
        value = element(*i) if weight is None else element(*i) * broadcast_read(weight, i)
        return value if bias is None else value + broadcast_read(bias, i)

    return compute(name, x.shape, scaled, dtype or float_type(x))


def cumsum(x: Tensor, axis: int = -1, *, name: str = "cumsum") -> halo.Func:
    """Running totals along `axis`. They are kept at full width, and only then rounded to a narrow float."""
    axis = axis_of(axis, len(shape_of(x)))
    narrow = x.dtype in ("float16", "bfloat16")
    total = compute(f"{name}_total" if narrow else name, x.shape, lambda *i: x[i], dtypes.arithmetic(x.dtype))
    indices, r = halo.vars(" ".join(f"i{n}" for n in range(len(x.shape)))), halo.RVar("r", 1, x.shape[axis])
    total[replaced(indices, axis, r)] += total[replaced(indices, axis, r - 1)]
    return compute(name, x.shape, lambda *i: total[i], x.dtype) if narrow else total
