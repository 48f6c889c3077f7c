"""The reference with errors of a kernel's size, which show how far rounding really moves a result."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from halo.lang import dtypes
from halo.lang.nodes import Op
from halo.reference.arithmetic import Arithmetic, Summation, rounded
from halo.reference.intervals import RELATIVE_ERRORS, UNIT, FloatSum
from halo.reference.values import Array, Value


class Noise(Arithmetic):
    is_exact = False

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def apply(self, node: Op, operands: Sequence[Value]) -> Value:
        if node.name == "cast" and dtypes.is_float(node.dtype) and node.args[0].dtype == "float32":
            step = float(ml_dtypes.finfo(dtypes.numpy_dtype(node.dtype)).eps)
            return super().apply(node, [self.shaken(operands[0], step / 2, node.dtype)])
        result = super().apply(node, operands)
        if node.dtype != "float32" or node.name == "cast":
            return result
        if node.name in RELATIVE_ERRORS:
            return self.shaken(result, RELATIVE_ERRORS[node.name], None)
        return self.shaken(result, 4 * UNIT)

    def summation(self, dtype: str, count: int) -> Summation:
        return _NoisySum(self._random, count) if dtype == "float32" else Summation(dtype, count)

    def reordered(self, value: Value, count: int, are_alike: bool) -> Value:
        roundings = count if are_alike else 4 * math.sqrt(count)
        return self.shaken(value, UNIT * roundings) if value.lo.dtype.kind == "f" else value

    def shaken(self, value: Value, relative: float, dtype: str | None = "float32") -> Value:
        """`value` with errors of up to this `relative` size, except where `dtype` holds it exactly."""
        errors: Array = self._random.uniform(-relative, relative, value.lo.shape)
        if dtype:
            errors = errors * (rounded(value.lo, dtype) != value.lo)
        return Value(value.lo * (1 + errors), flag=value.flag)


class _NoisySum(FloatSum):
    def __init__(self, random: np.random.Generator, count: int) -> None:
        super().__init__("float32", count)
        self._random = random

    def result(self) -> Value:
        bounds = super().result()
        reach = np.nan_to_num((bounds.hi - bounds.lo) / 2, posinf=0)
        return Value(self.total + reach * self._random.uniform(-1, 1, reach.shape), flag=self.flag)


class SinglePrecision(Arithmetic):
    """What plain float32 code on a CPU computes."""

    is_exact = False

    def apply(self, node: Op, operands: Sequence[Value]) -> Value:
        result = super().apply(node, operands)
        return Value(rounded(result.lo, "float32"), flag=result.flag) if node.dtype == "float32" else result

    def summation(self, dtype: str, count: int) -> Summation:
        return _SingleSum(dtype, count) if dtype == "float32" else Summation(dtype, count)


class _SingleSum(Summation):
    def __init__(self, dtype: str, count: int) -> None:
        super().__init__(dtype, count)
        self.total = np.float32(0)

    def add(self, terms: Value, lengths: dict[int, int]) -> None:
        super().add(_single(terms), lengths)

    def add_products(self, left: Value, right: Value, lengths: dict[int, int]) -> None:
        super().add_products(_single(left), _single(right), lengths)

    def result(self) -> Value:
        return Value(self.total.astype(np.float64), flag=self.flag)


def _single(value: Value) -> Value:
    return Value(value.lo.astype(np.float32), flag=value.flag)
