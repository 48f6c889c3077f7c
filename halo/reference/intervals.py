"""Bounds on what a correct kernel can compute, by interval arithmetic.

A kernel works in float32, may fuse a product into a sum, may reorder reductions, and has maths functions
that are a few units off. Rounding, comparing and choosing are monotonic, so a value that lies on a boundary
simply gets both outcomes. An element about which nothing can be said is flagged.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from halo.lang import dtypes
from halo.lang.nodes import Node, Op, Read, Tensor, walk
from halo.lang.pipeline import Pipeline
from halo.reference.arithmetic import (
    FUNCTIONS,
    Arithmetic,
    Summation,
    collapse,
    compute,
    contract,
    rounded,
    spread,
)
from halo.reference.values import Array, Value, merge_flags

UNIT = 2.0**-24  # The relative error of one float32 rounding.
_APPROXIMATED = ("exp", "expm1", "log", "log1p", "rsqrt", "tanh", "sigmoid", "erf", "sin", "cos")
RELATIVE_ERRORS = {**dict.fromkeys(_APPROXIMATED, 2.0**-19), "pow": 2.0**-16}
# Sums such as 1 + erf(x) are computed as one function that does not cancel, with this error.
_SATURATING, _OF_THEIR_SUMS = ("erf", "tanh", "expm1"), 2.0**-17
_OF_SHORT_ERF = 2.0**-11.9  # x * (1 + erf(c * x)) has a shorter polynomial where it is rounded to 16 bits.
SMALLEST_NORMAL, LARGEST = 2.0**-126, float(np.finfo(np.float32).max)

_RISING = ("add", "min", "max", "exp", "expm1", "log", "log1p", "sqrt", "tanh", "sigmoid", "erf")
_STEPS = ("floor", "ceil", "rint", "hf32")
_NEVER_ROUND = ("neg", "abs", "min", "max", *_STEPS)


class Intervals(Arithmetic):
    is_exact = False
    gives_bounds = True

    def __init__(self, pipeline: Pipeline) -> None:
        self._saturating = _fed_by(pipeline, _SATURATING, ("mul", "neg"))
        self._after_erf = _fed_by(pipeline, ("erf",), ("add", "sub", "mul", "div"))

    def apply(self, node: Op, operands: Sequence[Value]) -> Value:
        if node.name == "cast":
            is_short = node.dtype in ("float16", "bfloat16") and node.args[0] in self._after_erf
            result = self._cast(node, _widened(operands[0], _OF_SHORT_ERF) if is_short else operands[0])
        elif dtypes.is_float(node.dtype):
            result = _float_operation(node.name, operands)
            if node.name in ("add", "sub") and not self._saturating.isdisjoint(node.args):
                result = _widened(result, _OF_THEIR_SUMS)
        elif all(operand.exact for operand in operands):
            return super().apply(node, operands)
        else:
            result = _narrowed(
                _condition(node, *operands) if node.dtype == "bool" else _integer(node, operands)
            )
        return result.flagged(*(operand.flag for operand in operands))

    def summation(self, dtype: str, count: int) -> Summation:
        return FloatSum(dtype, count) if dtype == "float32" else _IntegerSum(dtype, count)

    def reordered(self, value: Value, count: int, are_alike: bool) -> Value:
        if value.exact or value.lo.dtype.kind != "f":
            return value
        roundings = count if are_alike else growth(count)
        wider = _widened(Value(value.lo, value.hi), (value.lo != value.hi) * (UNIT * roundings))
        return wider.flagged(value.flag)

    def _cast(self, node: Op, value: Value) -> Value:
        if value.exact:
            return Value(compute(node, [value.lo]))
        result = Value(compute(node, [value.lo]), compute(node, [value.hi]))
        if node.dtype == "bool":
            return Value(result.lo, flag=value.lo != value.hi)
        if dtypes.is_float(node.dtype):
            return _settled(result)
        if not dtypes.is_float(node.args[0].dtype):
            result = result.flagged(result.hi - result.lo != value.hi.astype(np.int64) - value.lo)
        return _narrowed(result)


def _fed_by(pipeline: Pipeline, functions: Sequence[str], through: Sequence[str]) -> set[Node | Tensor]:
    """The expressions and stages that one of `functions` reaches by the operations in `through`."""
    found: set[Node | Tensor] = set()
    for tensor in pipeline.funcs:
        for definition in tensor.definitions:
            for node in walk([definition.value]):
                if isinstance(node, Op):
                    fed = node.name in functions or (node.name in through and not found.isdisjoint(node.args))
                else:
                    fed = isinstance(node, Read) and node.source in found
                if fed and node.dtype == "float32":
                    found.add(node)
            if definition.value in found:
                found.add(tensor)
    return found


def _float_operation(name: str, operands: Sequence[Value]) -> Value:
    if all(operand.exact for operand in operands):
        result = Value(FUNCTIONS[name](*(operand.lo for operand in operands)))
    else:
        result = _image(name, operands)
    if name in _NEVER_ROUND:
        return _settled(result)
    if name in RELATIVE_ERRORS:
        result = _widened(result, RELATIVE_ERRORS[name])
        margin = 2.0**-36 if name in ("sin", "cos") else 0.0
        lo = np.where((result.lo > 0) & (result.lo < SMALLEST_NORMAL), 0, result.lo) - margin
        hi = np.where((result.hi < 0) & (result.hi > -SMALLEST_NORMAL), 0, result.hi) + margin
        result = Value(lo, hi, result.flag)
    elif name in ("div", "sqrt", "floordiv"):
        inexact = (result.lo != result.hi) | (rounded(result.lo, "float32") != result.lo)
        result = _widened(result, inexact * (4 * UNIT))
    return _settled(_in_float32(result))


def _image(name: str, operands: Sequence[Value]) -> Value:
    """The bounds of the exact function over the bounds of its operands."""
    function, a, b = FUNCTIONS[name], operands[0], operands[-1]
    if name in _RISING or name in _STEPS:
        return Value(function(*(each.lo for each in operands)), function(*(each.hi for each in operands)))
    match name:
        case "neg" | "rsqrt":
            return Value(function(a.hi), function(a.lo))
        case "sub":
            return Value(a.lo - b.hi, a.hi - b.lo)
        case "abs":
            return Value(np.maximum(np.maximum(a.lo, -a.hi), 0), np.maximum(-a.lo, a.hi))
        case "sin" | "cos":
            centre, radius = function((a.lo + a.hi) / 2), (a.hi - a.lo) / 2
            radius = np.where(a.lo == a.hi, 0, radius)
            return Value(np.maximum(centre - radius, -1), np.minimum(centre + radius, 1))
    result = _corners(name, operands)
    match name:
        case "div" | "floordiv":
            return result.flagged(_straddles(b))
        case "mod":
            quotient = _corners("floordiv", operands)
            return result.flagged(quotient.lo < quotient.hi, _straddles(b))
        case "pow":
            lo = np.where(_straddles(a), np.minimum(result.lo, 0), result.lo)
            return Value(lo, result.hi).flagged(_straddles(a) & (b.lo < 0), (a.lo < 0) & (b.lo < b.hi))
    if a is b:  # A square.
        return Value(np.maximum(result.lo, 0), result.hi)
    return result


def _corners(name: str, operands: Sequence[Value]) -> Value:
    ends = [(each.lo,) if each.exact else (each.lo, each.hi) for each in operands]
    corners = [FUNCTIONS[name](*corner) for corner in itertools.product(*ends)]
    # If only some corners are NaN, only one end is, and `_settled` flags that.
    return Value(functools.reduce(np.minimum, corners), functools.reduce(np.fmax, corners))


def _straddles(value: Value) -> Array:
    return (value.lo <= 0) & (value.hi >= 0) & (value.lo < value.hi)


def _widened(value: Value, relative: Array) -> Value:
    lo = value.lo * (1 - np.copysign(relative, value.lo))
    return Value(lo, value.hi * (1 + np.copysign(relative, value.hi)), value.flag)


def _in_float32(value: Value) -> Value:
    """Bounds that hold the result both rounded to float32 and, as in a fused operation, not rounded."""
    low = value.lo.astype(np.float32)
    high = low if value.exact else value.hi.astype(np.float32)
    if value.exact and (low == value.lo).all():
        return value
    lo, hi = np.minimum(value.lo, low), np.maximum(value.hi, high)
    if not np.isfinite(low.sum() + high.sum()):
        lo, hi = np.where(np.isinf(low), low, lo), np.where(np.isinf(high), high, hi)
    return Value(lo, hi, value.flag)


def _settled(value: Value) -> Value:
    """Flag the elements that may or may not be finite: later operations could make anything of them."""
    if value.exact or np.isfinite(value.lo.sum() + value.hi.sum()):
        return value
    agreed = (value.lo == value.hi) | (np.isnan(value.lo) & np.isnan(value.hi))
    return value.flagged(~agreed & ~np.isfinite(value.hi - value.lo))


def _narrowed(value: Value) -> Value:
    return Value(value.lo, flag=value.flag) if value.exact or (value.lo == value.hi).all() else value


def _condition(node: Op, a: Value, b: Value | None = None) -> Value:
    """Whether the condition surely holds, and whether it may."""
    function = FUNCTIONS[node.name]
    if b is None:
        return Value(~a.hi, ~a.lo) if node.name == "not" else Value(function(a.lo))
    if node.name in ("and", "or"):
        return Value(function(a.lo, b.lo), function(a.hi, b.hi))
    if node.name in ("lt", "le"):
        return Value(function(a.hi, b.lo), function(a.lo, b.hi))
    surely, maybe = (a.lo == b.hi) & (a.hi == b.lo), (a.lo <= b.hi) & (b.lo <= a.hi)
    surely &= a.lo == a.hi
    return Value(surely, maybe) if node.name == "eq" else Value(~maybe, ~surely)


def _integer(node: Op, operands: Sequence[Value]) -> Value:
    unsure = functools.reduce(np.logical_or, (each.lo != each.hi for each in operands))
    wrapped = compute(node, [each.lo for each in operands])
    if node.name == "abs":
        result = _image("abs", operands)
    elif node.name in ("add", "sub", "mul", "neg", "min", "max") or (
        node.name == "floordiv" and operands[1].exact
    ):
        result = _corners(node.name, operands)
    else:
        return Value(wrapped).flagged(unsure)
    least, greatest = dtypes.limits(node.dtype)
    overflows = unsure & ((result.lo < least) | (result.hi > greatest))
    return Value(np.where(unsure, result.lo, wrapped), np.where(unsure, result.hi, wrapped)).flagged(
        overflows
    )


def growth(count: int) -> float:
    """How many roundings' worth of error `count` additions gather. They are independent, so most cancel."""
    return min(count, 3 + 1.5 * math.sqrt(count))


def _centre_and_radius(value: Value) -> tuple[Array, Array]:
    if value.exact:
        return value.lo, None
    return value.lo / 2 + value.hi / 2, finite((value.hi - value.lo) / 2)


def finite(array: Array) -> Array:
    return array if np.isfinite(array.sum()) else np.where(np.isfinite(array), array, 0)


def repeats(array: Array, lengths: dict[int, int]) -> bool:
    """Whether a factor takes few values along the sum, so that its rounding errors may all fall one way."""
    array = array.reshape((1,) * (-min(lengths) - array.ndim) + array.shape)
    middle = array[(..., *(length // 2 for length in array.shape[len(lengths) :]))]
    sample = np.abs(middle.reshape(-1)[:: middle.size // 256 | 1])
    sample = sample[sample > 0]
    return len(np.unique(sample)) <= max(1, len(sample) // 8) or sample.std() < 0.01 * sample.mean()


class FloatSum(Summation):
    """`total` is the centre. `radius` is what the terms' own bounds add to it, `size` their absolute sum."""

    def __init__(self, dtype: str, count: int) -> None:
        super().__init__(dtype, count)
        self.radius: Array = np.float64(0)
        self.size: Array = np.float64(0)
        self.growth = growth(count)
        self.serial: Array = None  # The sum in float32, term after term: the order that drifts the most.

    def add(self, terms: Value, lengths: dict[int, int]) -> None:
        centre, radius = _centre_and_radius(terms)
        super().add(Value(centre, flag=terms.flag), lengths)
        self.size = self.size + collapse(np.add, finite(np.abs(centre)), lengths)
        if radius is not None:
            self.radius = self.radius + collapse(np.add, radius, lengths)
        if self.growth < self.count:
            rows = spread(centre.astype(np.float32), lengths)
            before = np.float32(0) if self.serial is None else self.serial
            rows = np.array(np.broadcast_to(rows, np.broadcast_shapes(rows.shape, before.shape)))
            rows[0] += before
            self.serial = np.cumsum(rows, axis=0)[-1]

    def add_products(self, left: Value, right: Value, lengths: dict[int, int]) -> None:
        (a, a_radius), (b, b_radius) = _centre_and_radius(left), _centre_and_radius(right)
        super().add_products(Value(a, flag=left.flag), Value(b, flag=right.flag), lengths)
        if repeats(a, lengths) and repeats(b, lengths):
            self.growth = self.count
        a, b = finite(np.abs(a)), finite(np.abs(b))
        self.size = self.size + contract(a, b, lengths)
        if a_radius is not None:
            self.radius = self.radius + contract(a_radius, b if b_radius is None else b + b_radius, lengths)
        if b_radius is not None:
            self.radius = self.radius + contract(a, b_radius, lengths)

    def result(self) -> Value:
        radius = (
            self.radius
            + UNIT * self.growth * (self.size + self.radius)
            + (self.size > 0) * self.count * 2.0**-149
        )
        if self.serial is not None:
            radius = radius + 2 * finite(np.abs(self.serial - self.total))
        bounds = Value(self.total - radius, self.total + radius, self.flag)
        return _settled(_in_float32(bounds)).flagged(self.size > LARGEST)


class _IntegerSum(Summation):
    """`total` is the sum of the lower bounds, and `excess` how much more it could be."""

    excess: Array = np.int64(0)

    def add(self, terms: Value, lengths: dict[int, int]) -> None:
        super().add(terms, lengths)
        if not terms.exact:
            self.excess = self.excess + collapse(np.add, terms.hi - terms.lo, lengths)

    def add_products(self, left: Value, right: Value, lengths: dict[int, int]) -> None:
        super().add_products(left, right, lengths)
        for unsure, other in ((left, right), (right, left)):
            if not unsure.exact:
                size = np.maximum(np.abs(other.lo), np.abs(other.hi)).astype(np.float64)
                reach = contract((unsure.hi - unsure.lo).astype(np.float64), size, lengths).astype(np.int64)
                self.total, self.excess = self.total - reach, self.excess + 2 * reach

    def result(self) -> Value:
        lo = super().result().lo
        overflows = lo > dtypes.limits(self.dtype)[1] - self.excess
        return _narrowed(Value(lo, lo + self.excess, merge_flags([self.flag, overflows])))
