"""The element types, by name, and the rules that combine them."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from halo.errors import AlgorithmError

Number = bool | int | float

FLOATS = ("float16", "bfloat16", "float32")
INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
NAMES = ("bool", *INTEGERS, *FLOATS)

_NUMPY = {name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in NAMES}


def name_of(dtype: Any) -> str:
    """The name of a type that the user gave as a string, or as a NumPy or PyTorch type."""
    if isinstance(dtype, str):
        name = dtype
    elif type(dtype).__module__ == "torch":
        name = str(dtype).removeprefix("torch.")
    else:
        try:
            name = "None" if dtype is None else np.dtype(dtype).name
        except (TypeError, ValueError):
            name = repr(dtype)
    if name not in NAMES:
        raise AlgorithmError(f'halo has no type "{name}"', f"The types are: {', '.join(NAMES)}.")
    return name


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    return _NUMPY[dtype]


def itemsize(dtype: str) -> int:
    return _NUMPY[dtype].itemsize


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def is_integer(dtype: str) -> bool:
    return dtype in INTEGERS


def computing(dtype: str) -> str:
    """The type in which operations on `dtype` are carried out: bool, int32, int64 or float32."""
    if dtype in FLOATS:
        return "float32"
    return dtype if dtype in ("bool", "int64") else "int32"


def arithmetic(*dtypes: str) -> str:
    """The type of arithmetic on operands of these types."""
    if any(dtype in FLOATS for dtype in dtypes):
        return "float32"
    return "int64" if "int64" in dtypes else "int32"


def limits(dtype: str) -> tuple[Any, Any]:
    """The least and the greatest value, which for floats are the infinities."""
    if dtype in FLOATS:
        return -math.inf, math.inf
    if dtype == "bool":
        return False, True
    bounds = np.iinfo(_NUMPY[dtype])
    return int(bounds.min), int(bounds.max)


def holds_all(wide: str, narrow: str) -> bool:
    """Whether converting from `narrow` to `wide` keeps every value."""
    if wide == narrow or narrow == "bool":
        return True
    if narrow in FLOATS:
        return wide == "float32"
    if wide in FLOATS:
        return itemsize(narrow) < itemsize(wide)
    return limits(wide)[0] <= limits(narrow)[0] and limits(narrow)[1] <= limits(wide)[1]


def convert(value: Number, dtype: str) -> Number:
    """What `astype` makes of one number."""
    if dtype == "bool":
        return bool(value)
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return float(np.float32(value).astype(_NUMPY[dtype]))
    least, greatest = limits(dtype)
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(max(least, min(greatest, value)))
    return (value - least) % (greatest - least + 1) + least


def saturated(floats: Any, dtype: str) -> Any:
    """What `astype` makes of an array of float64 for the integer type `dtype`, as int64."""
    least, greatest = limits(dtype)
    whole = np.where(np.abs(floats) < 2.0**63, floats, 0).astype(np.int64)
    return np.where(floats >= greatest, greatest, np.where(floats <= least, least, whole))


def to_hf32(values: Any) -> Any:
    """Floats, or an array of them, rounded to the 12 significant bits of HF32 and to its range."""
    unit = np.ldexp(1.0, np.maximum(np.frexp(values)[1], -125) - 12)
    rounded = np.rint(values / unit) * unit
    return np.where(np.abs(rounded) >= 2.0**128, np.copysign(np.inf, values), rounded)[()]
