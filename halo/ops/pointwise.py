"""Activations, and other operators whose work for each element is small and fixed."""

from __future__ import annotations

import math
from typing import Any

import halo
from halo.ops.core import Tensor, compute, elementwise, float_type, require_same, shape_of


def _applied(function: Any, x: Any, name: str, keeps_integers: bool = False) -> Any:
    if isinstance(x, halo.Expr):
        return function(x)
    shape_of(x)  # Refuses what is not a tensor.
    return elementwise(function, x, dtype=x.dtype if keeps_integers else float_type(x), name=name)


def relu(x: Any, *, name: str = "relu") -> Any:
    """Of a tensor, a `Func`; of one element, an expression. So are `silu` and `gelu`."""
    return _applied(lambda e: halo.maximum(e, 0), x, name, keeps_integers=True)


def silu(x: Any, *, name: str = "silu") -> Any:
    """`x * sigmoid(x)`."""
    return _applied(lambda e: e * halo.sigmoid(e), x, name)


def gelu(x: Any, *, approximate: bool = False, name: str = "gelu") -> Any:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or with `approximate` its tanh form."""
    if approximate:  # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative x.
        slope = 2 * math.sqrt(2 / math.pi)
        return _applied(lambda e: e * halo.sigmoid(e * (slope + slope * 0.044715 * (e * e))), x, name)
    return _applied(lambda e: e * 0.5 * (1 + halo.erf(e * math.sqrt(0.5))), x, name)


def swiglu(x: Tensor, *, name: str = "swiglu") -> halo.Func:
    """`silu(a) * b`, where `a` and `b` are the halves of the last axis."""
    half = _half(x)
    return compute(
        name, (*x.shape[:-1], half), lambda *i: silu(x[i]) * x[*i[:-1], i[-1] + half], float_type(x)
    )


def rope(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False, name: str = "rope") -> halo.Func:
    """Rotary embedding of `x`, (tokens, heads, size), by `cos` and `sin`, (tokens, size // 2).

    The two halves of a head form the pairs, or with `interleaved` its neighbouring elements.
    """
    half = _half(x)

    def rotated(t: Any, h: Any, d: Any) -> Any:
        if interleaved:
            partner = x[t, h, d + 1 - d % 2 * 2]
            return x[t, h, d] * cos[t, d // 2] + halo.where(d % 2 == 0, -partner, partner) * sin[t, d // 2]
        first = x[t, h, d] * cos[t, d] - x[t, h, d + half] * sin[t, d]
        return halo.where(
            d < half, first, x[t, h, d] * cos[t, d - half] + x[t, h, d - half] * sin[t, d - half]
        )

    if len(x.shape) != 3:
        raise halo.AlgorithmError(f"rope needs the shape (tokens, heads, size), not {x.shape}")
    for table in (cos, sin):
        require_same("The length of a row of cos or sin and half a head", shape_of(table)[1:], [half])
    return compute(name, x.shape, rotated, float_type(x))


def quantize(x: Tensor, *, name: str = "quantized") -> tuple[halo.Func, halo.Func]:
    """int8 values, and for each row the float32 scale that maps its largest to 127. Zeros stay zeros."""
    r = halo.RVar("r", shape_of(x, 1)[-1])
    scale = compute(f"{name}_scale", x.shape[:-1], lambda *i: halo.max(abs(x[*i, r]), r) / 127)
    values = compute(name, x.shape, lambda *i: halo.clip(halo.rint(x[i] / scale[i[:-1]]), -128, 127), "int8")
    return values, scale


def _half(x: Tensor) -> Any:
    last = shape_of(x, 1)[-1]
    if isinstance(last, int) and last % 2:
        raise halo.AlgorithmError(f"The last axis is split in two, so it cannot be {last} long")
    return last // 2
