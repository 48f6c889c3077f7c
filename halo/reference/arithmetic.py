"""What the operations mean, in float64 and int64. Floats are rounded only where the algorithm says so."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from halo.lang import dtypes
from halo.lang.nodes import Op
from halo.reference.values import Array, Value, merge_flags, working_type

_ERF_STEPS, _ERF_REACH, _ERF_DEGREE = 256, 6, 5


@functools.cache
def _erf_table() -> list[np.ndarray]:
    """Taylor coefficients at evenly spaced centres. Derivatives follow the Hermite recurrence."""
    centres = np.arange(_ERF_STEPS * _ERF_REACH + 1) / _ERF_STEPS
    table = [np.array([math.erf(centre) for centre in centres])]
    before, derivative = np.zeros_like(centres), 2 / math.sqrt(math.pi) * np.exp(-centres * centres)
    for order in range(1, _ERF_DEGREE + 1):
        table.append(derivative / math.factorial(order))
        before, derivative = derivative, -2 * centres * derivative - 2 * (order - 1) * before
    return table


def _erf(x: Array) -> Array:
    size = np.minimum(np.abs(x), _ERF_REACH)
    nearest = np.rint(np.fmax(size, 0) * _ERF_STEPS)
    row, offset = nearest.astype(np.intp), size - nearest / _ERF_STEPS
    total: Array = 0.0
    for coefficients in reversed(_erf_table()):
        total = total * offset + coefficients[row]
    return np.copysign(total, x)


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind == "f":
        return np.power(base, exponent)
    return np.where((exponent >= 0) | (np.abs(base) == 1), np.power(base, exponent & (2**63 - 1)), 0)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("abs", "mod", "exp", "expm1", "log", "log1p", "sqrt", "tanh")},
    **{name: getattr(np, name) for name in ("sin", "cos", "floor", "ceil", "rint", "isnan", "isinf")},
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "floordiv": np.floor_divide,
    "neg": np.negative, "min": np.minimum, "max": np.maximum, "pow": _power, "erf": _erf,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "shl": np.left_shift, "shr": np.right_shift,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal,
    "hf32": dtypes.to_hf32,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}  # fmt: skip
_MAY_OVERFLOW = frozenset({"add", "sub", "mul", "neg", "abs", "floordiv", "pow", "shl"})


def convert(array: Array, source: str, dtype: str) -> Array:
    """`astype`, from and to the working types."""
    if dtype == "bool":
        return array != 0
    if dtypes.is_float(source) and not dtypes.is_float(dtype):
        return dtypes.saturated(array, dtype)
    if dtypes.holds_all(dtype, source) and source != dtype:
        return array.astype(working_type(dtype), copy=False)
    return rounded(array, dtype)


def rounded(array: Array, dtype: str) -> Array:
    """The nearest float of `dtype`, or the integer wrapped to it."""
    return array.astype(dtypes.numpy_dtype(dtype)).astype(working_type(dtype))


def compute(node: Op, operands: Sequence[Array]) -> Array:
    if node.name == "cast":
        return convert(operands[0], node.args[0].dtype, node.dtype)
    result = FUNCTIONS[node.name](*operands)
    return rounded(result, "int32") if node.dtype == "int32" and node.name in _MAY_OVERFLOW else result


def spread(array: Array, lengths: dict[int, int]) -> Array:
    """`array` with the reduced dimensions, which are its first, at their full `lengths` and made into one."""
    rank = -min(lengths)
    kept = ((1,) * rank + array.shape)[len(lengths) - rank :] if len(lengths) < rank else ()
    full = np.broadcast_to(array, (*(lengths[dim] for dim in sorted(lengths)), *kept))
    return full.reshape(-1, *kept)


def collapse(function: Any, array: Array, lengths: dict[int, int]) -> Array:
    """Apply the ufunc `function` along the reduced dimensions."""
    shape = np.broadcast_shapes(array.shape, tuple(lengths.get(dim, 1) for dim in range(min(lengths), 0)))
    return function.reduce(np.broadcast_to(array, shape), axis=tuple(lengths))


def collapse_flags(value: Value, lengths: dict[int, int]) -> Array:
    return None if value.flag is None else collapse(np.maximum, value.flag, lengths)


def contract(left: Array, right: Array, lengths: dict[int, int]) -> Array:
    """The sum of `left * right` along the reduced dimensions, as one matrix product."""
    rank = -min(lengths)
    left, right = (each.reshape((1,) * (rank - each.ndim) + each.shape) for each in (left, right))
    roles: list[list[int]] = [[], [], [], []]
    inner, batch, rows, columns = roles
    for axis in range(rank):
        length = lengths.get(axis - rank)
        if length is None:
            (columns if left.shape[axis] == 1 else rows if right.shape[axis] == 1 else batch).append(axis)
        elif left.shape[axis] == right.shape[axis] == length:
            inner.append(axis)
        else:
            left, right = (_stretched(each, axis, length) for each in (left, right))
            inner.append(axis)
    product = _matrices(left, batch, rows, inner) @ _matrices(right, batch, inner, columns)
    kept = [*batch, *rows, *columns]
    shape = [max(left.shape[axis], right.shape[axis]) for axis in kept]
    return product.reshape(shape).transpose(np.argsort(kept))


def _stretched(array: Array, axis: int, length: int) -> Array:
    return np.broadcast_to(array, (*array.shape[:axis], length, *array.shape[axis + 1 :]))


def _matrices(array: np.ndarray, batch: list[int], rows: list[int], columns: list[int]) -> np.ndarray:
    def run(axes: list[int]) -> int:
        """How many elements in a row a copy would find close together."""
        long = [axis for axis in axes if array.shape[axis] > 1]
        return array.shape[long[-1]] if long and abs(array.strides[long[-1]]) <= 2 * array.itemsize else 0

    if run(rows) > run(columns):
        return _matrices(array, batch, columns, rows).swapaxes(1, 2)
    groups = (batch, rows, columns)
    used = [*batch, *rows, *columns]
    ordered = array.transpose([*used, *(axis for axis in range(array.ndim) if axis not in used)])
    return np.ascontiguousarray(
        ordered.reshape([math.prod(array.shape[axis] for axis in each) for each in groups])
    )


class Summation:
    """A sum of `count` terms that arrive a block at a time."""

    def __init__(self, dtype: str, count: int) -> None:
        self.dtype, self.count = dtype, count
        self.total: Array = working_type(dtype)(0)
        self.flag: Array = None

    def add(self, terms: Value, lengths: dict[int, int]) -> None:
        self.total = self.total + collapse(np.add, terms.lo, lengths)
        self._take_flags(lengths, terms)

    def add_products(self, left: Value, right: Value, lengths: dict[int, int]) -> None:
        if self.dtype != "float32" and _greatest(left.lo) * _greatest(right.lo) * self.count < 2**53:
            # Only floats have a fast matrix product, and this one is exact.
            products = contract(left.lo.astype(np.float64), right.lo.astype(np.float64), lengths).astype(
                np.int64
            )
        else:
            products = contract(left.lo, right.lo, lengths)
        self.total = self.total + products if self.total.ndim or self.total else products
        self._take_flags(lengths, left, right)

    def result(self) -> Value:
        return Value(rounded(self.total, "int32") if self.dtype == "int32" else self.total, flag=self.flag)

    def _take_flags(self, lengths: dict[int, int], *values: Value) -> None:
        self.flag = merge_flags([self.flag, *(collapse_flags(value, lengths) for value in values)])


def _greatest(integers: Array) -> int:
    return max(int(integers.max()), -int(integers.min()))


class Arithmetic:
    """The reference's own arithmetic. Subclasses follow what a kernel's rounding could make of it."""

    is_exact = True  # Only then is an access outside a tensor an error.
    gives_bounds = False

    def apply(self, node: Op, operands: Sequence[Value]) -> Value:
        result = Value(compute(node, [operand.lo for operand in operands]))
        return result.flagged(*(operand.flag for operand in operands))

    def summation(self, dtype: str, count: int) -> Summation:
        return Summation(dtype, count)

    def reordered(self, value: Value, count: int, are_alike: bool) -> Value:
        """`value`, the result of combining `count` floats in one order, given that any order is right."""
        return value
