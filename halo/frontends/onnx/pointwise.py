"""Elementwise operators."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import halo
from halo import ops
from halo.frontends.common import truncated_quotient
from halo.frontends.onnx.call import Call, translates
from halo.frontends.onnx.values import Computed, Known, Listed, looks_negative, simplified
from halo.frontends.onnx.weights import constant_type, type_name
from halo.lang import dtypes
from halo.ops.core import View, is_float
from halo.ops.views import mapped, reshaped


def _softplus(x: Any) -> Any:
    return halo.maximum(x, 0) + halo.log1p(halo.exp(-abs(x)))


def _truncated_remainder(a: Any, b: Any) -> Any:
    return halo.where(a < 0, -(abs(a) % abs(b)), abs(a) % abs(b))


_SAME_TYPE: dict[str, Callable[..., Any]] = {
    **{name: getattr(halo, name.lower()) for name in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Erf")},
    **{name: getattr(halo, name.lower()) for name in ("Sin", "Cos", "Floor", "Ceil", "Expm1", "Log1p")},
    **{name: getattr(operator, name.lower()) for name in ("Abs", "Neg", "Add", "Sub", "Mul", "Xor")},
    **dict.fromkeys(("And", "BitwiseAnd"), operator.and_),
    **dict.fromkeys(("Or", "BitwiseOr"), operator.or_),
    **dict.fromkeys(("Not", "BitwiseNot"), operator.invert),
    "BitwiseXor": operator.xor,
    "Round": halo.rint,
    "Reciprocal": lambda x: 1 / x,
    "Sign": lambda x: halo.where(x > 0, 1, halo.where(x < 0, -1, x)),
    "Relu": ops.relu,
    "HardSwish": lambda x: x * halo.clip(x / 6 + 0.5, 0, 1),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * halo.tanh(_softplus(x)),
    "Max": lambda *terms: functools.reduce(halo.maximum, terms),
    "Min": lambda *terms: functools.reduce(halo.minimum, terms),
    "Sum": lambda *terms: functools.reduce(operator.add, terms),
    "Mean": lambda *terms: functools.reduce(operator.add, terms) / len(terms),
}
_CONDITIONS: dict[str, Callable[..., Any]] = {
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": halo.isnan,
}
# Each with the default of its attribute "alpha".
_WITH_ALPHA: dict[str, tuple[float, Callable[..., Any]]] = {
    "LeakyRelu": (0.01, lambda alpha, x: halo.where(x < 0, x * alpha, x)),
    "Elu": (1.0, lambda alpha, x: halo.where(x < 0, halo.expm1(x) * alpha, x)),
    "Swish": (1.0, lambda alpha, x: x * halo.sigmoid(x * alpha)),
    "SwiGLU": (1.0, lambda alpha, x, linear: x * halo.sigmoid(x * alpha) * linear),
}


@translates(" ".join(_SAME_TYPE), "pointwise")
def _arithmetic(call: Call) -> View:
    return mapped(_SAME_TYPE[call.operator], call.inputs, call.same_types(*call.inputs))


@translates(" ".join(_CONDITIONS), "pointwise")
def _condition(call: Call) -> View:
    call.same_types(*call.inputs)
    return mapped(_CONDITIONS[call.operator], call.inputs, "bool")


@translates(" ".join(_WITH_ALPHA), "pointwise", "alpha")
def _activation(call: Call) -> View:
    default, function = _WITH_ALPHA[call.operator]
    return mapped(
        functools.partial(function, call.attribute("alpha", default)), call.inputs, call.inputs[0].dtype
    )


@translates("PRelu", "pointwise")
def _sloped(call: Call) -> View:
    x, slope = call.inputs
    if call.opset < 7 and len(slope.shape) == 1 < len(x.shape):  # It had one for each channel then.
        slope = reshaped(slope, (*slope.shape, *[1] * (len(x.shape) - 2)))
    return mapped(lambda e, by: halo.where(e < 0, e * by, e), [x, slope], call.same_types(x, slope))


@translates("HardSigmoid", "pointwise", "alpha beta")
def _hard_sigmoid(call: Call) -> View:
    alpha, beta = call.attribute("alpha", 0.2), call.attribute("beta", 0.5)
    return mapped(lambda x: halo.clip(x * alpha + beta, 0, 1), call.inputs, call.inputs[0].dtype)


@translates("Gelu GeGLU", "pointwise", "approximate")
def _gelu(call: Call) -> View:
    approximate = call.choice("approximate", "none", "tanh") == "tanh"

    def gated(x: Any, linear: Any = 1) -> Any:
        return ops.gelu(x, approximate=approximate) * linear

    return mapped(gated, call.inputs, call.same_types(*call.inputs))


@translates("Div", "pointwise")
def _divide(call: Call) -> View:
    dtype = call.same_types(*call.inputs)
    if dtypes.is_float(dtype):
        return mapped(operator.truediv, call.inputs, dtype)
    if not isinstance(call.inputs[0], Listed) or not isinstance(call.inputs[1], Known | Listed):
        return mapped(truncated_quotient, call.inputs, dtype)
    return mapped(functools.partial(_quotient_of_extents, call), call.inputs, dtype)


def _quotient_of_extents(call: Call, dividend: halo.Expr, divisor: halo.Expr) -> Any:
    """Only rounding down has a closed form, so the signs must be known."""
    a, b = simplified(dividend), simplified(divisor)
    if isinstance(a, halo.Expr) or isinstance(b, halo.Expr) or b == 0:
        return truncated_quotient(dividend, divisor)
    first, second = (-1 if looks_negative(each) else 1 for each in (a, b))
    call.assume(first * a >= 0)
    call.assume(second * b >= 0)
    return first * second * (first * dividend // (second * divisor))


@translates("Mod", "pointwise", "fmod")
def _modulo(call: Call) -> View:
    function = _truncated_remainder if call.attribute("fmod") else operator.mod
    return mapped(function, call.inputs, call.same_types(*call.inputs))


@translates("Pow", "pointwise")
def _power(call: Call) -> View:
    base, known = call.inputs[0], call.number(1)
    if is_float(base) and known == 2:
        return mapped(lambda x, _: x * x, call.inputs, base.dtype)
    if not is_float(base) and known is not None and 0 <= known < 64 and known == int(known):
        return mapped(lambda x, _: x ** int(known), call.inputs, base.dtype)  # Exact, whatever its type.
    return mapped(operator.pow, call.inputs, base.dtype)


@translates("Clip", "pointwise", "min max")
def _clip(call: Call) -> View:
    low, high = call.scalar(1, call.attribute("min")), call.scalar(2, call.attribute("max"))
    return mapped(lambda x: halo.clip(x, low, high), call.inputs[:1], call.same_types(*call.inputs))


@translates("IsInf", "pointwise", "detect_negative detect_positive")
def _is_infinite(call: Call) -> View:
    below, above = (bool(call.attribute(f"detect_{sign}", 1)) for sign in ("negative", "positive"))
    return mapped(lambda x: ((x == -math.inf) & below) | ((x == math.inf) & above), call.inputs, "bool")


@translates("Where", "pointwise")
def _where(call: Call) -> View:
    return mapped(halo.where, call.inputs, call.same_types(*call.inputs[1:]))


@translates("Cast CastLike", "pointwise", "to saturate round_mode")
def _cast(call: Call) -> View:
    x = call.inputs[0]
    name_of = type_name if isinstance(x, Computed) else constant_type
    dtype = call.inputs[1].dtype if call.operator == "CastLike" else name_of(call.attribute("to"))
    if dtype not in dtypes.NAMES:
        raise halo.UnsupportedError(f"It converts to {dtype}")
    return x if dtype == x.dtype else View(x.shape, dtype, lambda *i: x[i])


@translates("Identity Dropout", "view", "ratio seed")
def _identity(call: Call) -> list[View]:
    x = call.inputs[0]
    if call.optional(2) is not None and call.number(2) is not False:
        raise halo.UnsupportedError("It drops elements at random, as in training")
    return [x, View(x.shape, "bool", lambda *_: True)]
