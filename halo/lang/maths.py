"""Elementwise functions. All but `where` and `cast` compute in float32, int32 or int64."""

from __future__ import annotations

from typing import Any

from halo.lang import dtypes, operations
from halo.lang.expr import Expr, Value, as_operand


def cast(e: Value, dtype: Any) -> Expr:
    """`e.astype(dtype)`, for numbers and sizes too."""
    return Expr(operations.cast(as_operand(e), dtypes.name_of(dtype)))


def where(c: Value, a: Value, b: Value) -> Expr:
    """`a` if `c` holds, else `b`. A read in the branch that is not taken is never out of bounds."""
    return Expr(operations.where(as_operand(c), as_operand(a), as_operand(b)))


def minimum(a: Value, b: Value) -> Expr:
    """The lesser, or NaN if either is."""
    return Expr(operations.arithmetic("min", as_operand(a), as_operand(b)))


def maximum(a: Value, b: Value) -> Expr:
    """The greater, or NaN if either is."""
    return Expr(operations.arithmetic("max", as_operand(a), as_operand(b)))


def clip(e: Value, lo: Value, hi: Value) -> Expr:
    """`minimum(maximum(e, lo), hi)`. A limit of None is left out."""
    e = e if lo is None else maximum(e, lo)
    return Expr(operations.literal(as_operand(e))) if hi is None else minimum(e, hi)


def exp(e: Value) -> Expr:
    """The exponential."""
    return Expr(operations.real("exp", as_operand(e)))


def expm1(e: Value) -> Expr:
    """`exp(e) - 1`, accurate near 0."""
    return Expr(operations.real("expm1", as_operand(e)))


def log(e: Value) -> Expr:
    """The natural logarithm."""
    return Expr(operations.real("log", as_operand(e)))


def log1p(e: Value) -> Expr:
    """`log(1 + e)`, accurate near 0."""
    return Expr(operations.real("log1p", as_operand(e)))


def sqrt(e: Value) -> Expr:
    """The square root."""
    return Expr(operations.real("sqrt", as_operand(e)))


def rsqrt(e: Value) -> Expr:
    """`1 / sqrt(e)`."""
    return Expr(operations.real("rsqrt", as_operand(e)))


def tanh(e: Value) -> Expr:
    """The hyperbolic tangent."""
    return Expr(operations.real("tanh", as_operand(e)))


def sigmoid(e: Value) -> Expr:
    """`1 / (1 + exp(-e))`."""
    return Expr(operations.real("sigmoid", as_operand(e)))


def erf(e: Value) -> Expr:
    """The error function."""
    return Expr(operations.real("erf", as_operand(e)))


def sin(e: Value) -> Expr:
    """The sine of an angle in radians."""
    return Expr(operations.real("sin", as_operand(e)))


def cos(e: Value) -> Expr:
    """The cosine of an angle in radians."""
    return Expr(operations.real("cos", as_operand(e)))


def floor(e: Value) -> Expr:
    """The greatest whole number that is at most `e`. A float stays a float."""
    return Expr(operations.rounding("floor", as_operand(e)))


def ceil(e: Value) -> Expr:
    """The least whole number that is at least `e`. A float stays a float."""
    return Expr(operations.rounding("ceil", as_operand(e)))


def rint(e: Value) -> Expr:
    """The nearest whole number, the even one on ties. A float stays a float."""
    return Expr(operations.rounding("rint", as_operand(e)))


def hf32(e: Value) -> Expr:
    """The nearest float32 with 12 significant bits, the even one on ties.

    The Cube sums `hf32(a) * hf32(b)` at twice the rate of float32, and rounds at no cost.
    """
    return Expr(operations.real("hf32", as_operand(e)))


def isnan(e: Value) -> Expr:
    """Whether `e` is NaN."""
    return Expr(operations.real("isnan", as_operand(e)))


def isinf(e: Value) -> Expr:
    """Whether `e` is an infinity."""
    return Expr(operations.real("isinf", as_operand(e)))
