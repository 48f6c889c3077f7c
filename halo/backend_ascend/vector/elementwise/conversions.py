"""Casts, conditions and `where`. A cast that is left may round or saturate, but never wraps."""

from __future__ import annotations

from halo.lang import dtypes

from . import wide
from .terms import Rules, Term, where


def cast(a: Term, dtype: str) -> Term | None:
    if dtype == "bool":
        return a.astype(dtypes.computing(a.dtype)).ne(0)
    if a.dtype == "bool":
        return _from_condition(a, dtype)
    if a.is_op("cast") and _can_skip(a.args[0], a.dtype, dtype):
        return a.args[0].astype(dtype)
    if dtypes.is_float(a.dtype):
        return _without_clip(a, dtype)
    if a.dtype == "int64" and not (dtypes.is_float(dtype) and not a.fits("int32")):
        return wide.low(a).astype(dtype)
    if dtypes.is_float(dtype) or a.fits(dtype) or dtypes.itemsize(a.dtype) == dtypes.itemsize(dtype):
        return None
    return _wrapped(a.astype("int32"), dtype).apply("cast", dtype=dtype)


def _can_skip(origin: Term, middle: str, dtype: str) -> bool:
    # A float saturates where an integer wraps.
    same_rule = dtypes.is_float(origin.dtype) == dtypes.is_float(middle) or origin.fits(dtype)
    return origin.fits(middle) and same_rule


def _wrapped(a: Term, dtype: str) -> Term:
    spare = 32 - 8 * dtypes.itemsize(dtype)
    return a & 255 if dtype == "uint8" else (a << spare) >> spare


def _without_clip(a: Term, dtype: str) -> Term | None:
    """Drop a `min` or `max` that the saturation of a cast to an integer repeats."""
    if dtypes.is_integer(dtype) and a.is_op("min", "max") and (limit := a.args[1].constant) is not None:
        least, greatest = dtypes.limits(dtype)
        if limit >= greatest if a.is_op("min") else limit <= least:
            return a.args[0].astype(dtype)
    return None


def _from_condition(a: Term, dtype: str) -> Term:
    if a.is_op("truth"):
        return a.args[0].astype(dtype)
    if dtype in ("int32", "int64"):
        return where(a, 1, 0).astype(dtype)
    return where(a, 1.0, 0.0).astype(dtype)


def choose(condition: Term, a: Term, b: Term) -> Term | None:
    """`Select` takes 32-bit lanes."""
    if condition.is_op("not"):
        return where(condition.args[0], b, a)
    if a.dtype == "bool":
        return (condition & a) | (~condition & b)
    wider = dtypes.computing(a.dtype)
    return None if wider == a.dtype else where(condition, a.astype(wider), b.astype(wider)).astype(a.dtype)


def _both_negated(a: Term, b: Term, dual: str) -> Term | None:
    return ~a.args[0].apply(dual, b.args[0]) if a.is_op("not") and b.is_op("not") else None


CONDITIONS: Rules = {
    "and": lambda a, b: _both_negated(a, b, "or"),
    "or": lambda a, b: _both_negated(a, b, "and"),
    "xor": lambda a, b: (a | b) & ~(a & b),
}
