"""The elementwise operations on single Python numbers. Integers are exact here: nothing wraps."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from halo.lang import dtypes
from halo.lang.dtypes import Number


def _integer_power(base: int, exponent: int) -> int:
    if abs(base) == 1:
        return base ** (exponent % 2)
    if exponent < 0:
        return 0
    return base**exponent if exponent < 64 else pow(base, exponent, 1 << 64)


_ANY_TYPE: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")},
    "and": operator.and_,
    "or": operator.or_,
    "not": lambda a: not a if isinstance(a, bool) else ~a,
    "where": lambda condition, a, b: a if condition else b,
    "isnan": math.isnan,
    "isinf": math.isinf,
}
_INTEGER: dict[str, Callable[..., Any]] = {
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "pow": _integer_power,
    "min": min,
    "max": max,
    "shl": lambda a, b: a << b if 0 <= b < 64 else 0,
    "shr": lambda a, b: a >> (b if b >= 0 else 64),
}
_FLOAT: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "rint", "mod")},
    "div": np.divide,
    "floordiv": np.floor_divide,
    "pow": np.power,
    "min": np.minimum,
    "max": np.maximum,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "erf": math.erf,
    "hf32": dtypes.to_hf32,
}


def apply(name: str, operands: Sequence[Number], dtype: str) -> Number:
    """The result of `Op(name, operands, dtype)`."""
    if name == "cast":
        return dtypes.convert(operands[0], dtype)
    if not dtypes.is_float(dtype):
        return (_ANY_TYPE.get(name) or _INTEGER[name])(*operands)
    with np.errstate(all="ignore"):
        result = (_ANY_TYPE.get(name) or _FLOAT[name])(*map(np.float64, operands))
    return dtypes.convert(float(result), dtype)
