"""Inputs and constants, and what they share with a `Func`: a name, a shape, and elements to read."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from halo.errors import AlgorithmError, user_location
from halo.lang import dtypes, sizes
from halo.lang.arrays import as_array
from halo.lang.expr import Expr, Value, as_integer, as_node, as_operand
from halo.lang.nodes import Const, Node, Read, Tensor
from halo.lang.operations import Operand
from halo.lang.text import describe, describe_shape

LARGEST_EXTENT = 2**31 - 1  # Index variables are int32.
_MOST_AXES = 32
_MOST_ELEMENTS = 2**48


@dataclass(eq=False)
class InputTensor(Tensor):
    """An argument. Random test data is drawn from `range`, whose ends are numbers or in terms of sizes."""

    range: tuple[Operand, Operand] | None = field(default=None, repr=False)


@dataclass(eq=False)
class ConstantTensor(Tensor):
    """An input whose elements are bound already, so that the caller does not pass it."""

    value: np.ndarray = field(repr=False, kw_only=True)


class Readable:
    """Something with elements."""

    _tensor: Tensor
    __array_ufunc__ = None

    @property
    def name(self) -> str:
        return self._tensor.name

    @property
    def shape(self) -> Any:
        """A tuple of ints and expressions in sizes; None for a `Func` whose region is inferred."""
        shape = self._tensor.shape
        return None if shape is None else tuple(map(sizes.to_sympy, shape))

    @property
    def dtype(self) -> Any:
        """The name of the type; None for a `Func` that has yet to get one from its definition."""
        return self._tensor.dtype or None

    def __getitem__(self, key: Any) -> Expr:
        return Expr(Read(self._tensor, self._indices(key)))

    def _indices(self, key: Any) -> tuple[Node, ...]:
        positions = tuple(key) if isinstance(key, tuple | list) else (key,)
        if any(each is None or each is Ellipsis or isinstance(each, slice) for each in positions):
            raise AlgorithmError(
                f'"{self.name}" is read and written one element at a time, without slices',
                "Give every axis an index: x[i + 1, j] in place of x[1:, :].",
            )
        rank = rank_of(self._tensor)
        if rank not in (None, len(positions)):
            raise AlgorithmError(
                f'"{self.name}" has {rank} {"axis" if rank == 1 else "axes"}, '
                f"but is given {len(positions)} {'index' if len(positions) == 1 else 'indices'}",
                f"It is read as {self._example()}.",
            )
        return tuple(as_integer(each, f'An index of "{self.name}"') for each in positions)

    def _example(self) -> str:
        rank = rank_of(self._tensor)
        names = ["ijkl"[n] if n < 4 else f"i{n}" for n in range(1 if rank is None else rank)]
        return f"{self.name}[{', '.join(names) or '()'}]"

    def _needs_indices(self) -> AlgorithmError:
        return AlgorithmError(
            f'"{self.name}" is a tensor, not a value', f"Read an element: {self._example()}."
        )

    def _refuse(self, *_: object) -> NoReturn:
        raise self._needs_indices()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __matmul__ = __pow__ = __neg__ = __abs__ = __lt__ = __le__ = __gt__ = __ge__ = __call__ = _refuse
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __rpow__ = __invert__ = _refuse
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __lshift__ = __rshift__ = _refuse
    __hash__ = object.__hash__
    __iter__ = None  # Python would otherwise iterate for ever through __getitem__.

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float | np.generic | Expr):  # `mask == 0` would be False everywhere.
            self._refuse()
        return self is other

    def __setitem__(self, key: Any, value: Value) -> None:
        raise AlgorithmError(
            f'"{self.name}" cannot be written', "To change an input, define a Func(name, inplace=that_input)."
        )

    def __repr__(self) -> str:
        shape = "None" if self._tensor.shape is None else describe_shape(self._tensor.shape)
        return f"{type(self).__name__}({self.name!r}, {shape}, {self.dtype!r})"


class Input(Readable):
    """A dense row-major tensor that is given at launch.

    `range=(lo, hi)` says where random test data is drawn from, `hi` left out.
    """

    def __init__(
        self, name: str, shape: Any, dtype: Any, *, range: tuple[Value, Value] | None = None
    ) -> None:
        name = sizes.checked_name(name, "an Input")
        dtype = dtypes.name_of(dtype)
        ends = None if range is None else _checked_range(name, range, dtype)
        self._tensor = InputTensor(
            name, checked_shape(name, shape), dtype, location=user_location(), range=ends
        )


class Constant(Readable):
    """A tensor whose elements are known when the kernel is built, such as a weight or a table.

    It keeps a copy of `value`, converted as by `astype` if a `dtype` is given.
    """

    def __init__(self, name: str, value: Any, dtype: Any = None) -> None:
        name = sizes.checked_name(name, "a Constant")
        array = as_array(value, name)
        if dtype is None and array.dtype == np.float64:
            dtype = "float32"
        dtype = dtypes.name_of(array.dtype if dtype is None else dtype)
        if array.dtype.kind not in "biuf" and array.dtype.name not in dtypes.NAMES:
            raise AlgorithmError(f'"{name}" must hold real numbers, but its array is {array.dtype}')
        if dtypes.is_integer(dtype) and "float" in array.dtype.name:
            array = dtypes.saturated(array.astype(np.float64), dtype)
        with np.errstate(over="ignore"):
            array = np.array(array, dtypes.numpy_dtype(dtype), order="C")
        array.flags.writeable = False
        shape = checked_shape(name, array.shape)
        self._tensor = ConstantTensor(name, shape, dtype, location=user_location(), value=array)


def rank_of(tensor: Tensor) -> int | None:
    if tensor.shape is not None:
        return len(tensor.shape)
    return len(tensor.definitions[0].indices) if tensor.definitions else None


def checked_shape(name: str, shape: Any) -> tuple[Node, ...]:
    if shape is None or isinstance(shape, str | type | np.dtype):
        raise AlgorithmError(
            f'The shape of "{name}" must be a tuple, not {shape!r}', "The order is name, shape, dtype."
        )
    extents = tuple(map(as_node, shape if isinstance(shape, tuple | list) else (shape,)))
    for extent in extents:
        if not sizes.is_extent(extent):
            raise AlgorithmError(
                f'"{name}" cannot have the extent {describe(extent)}',
                "An extent is an int, or integer arithmetic on sizes from halo.dim. Divide with //.",
            )
        if isinstance(extent, Const) and not 0 <= extent.value <= LARGEST_EXTENT:
            raise AlgorithmError(
                f'"{name}" cannot have the extent {extent.value}',
                f"Extents run from 0 to {LARGEST_EXTENT:,}. One that is known only at launch is a halo.dim.",
            )
    elements = math.prod(extent.value for extent in extents if isinstance(extent, Const))
    if len(extents) > _MOST_AXES or elements > _MOST_ELEMENTS:
        raise AlgorithmError(
            f'"{name}" is too large, with the shape {describe_shape(extents)}',
            f"A tensor has at most {_MOST_AXES} axes and 2**48 elements.",
        )
    return extents


def _checked_range(name: str, ends: Any, dtype: str) -> tuple[Operand, Operand]:
    advice = "It is (lo, hi), with hi left out: numbers, or expressions in sizes."
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise AlgorithmError(f'"{name}" cannot have the range {ends!r}', advice)
    low, high = (end.value if isinstance(end, Const) else end for end in map(as_operand, ends))
    valid = all(sizes.is_extent(end) if isinstance(end, Node) else math.isfinite(end) for end in (low, high))
    if valid and not isinstance(low, Node) and not isinstance(high, Node):
        least, greatest = dtypes.limits(dtype)
        first = low if dtypes.is_float(dtype) else math.ceil(low)
        valid = least <= first < high <= greatest + 1
    if not valid:
        raise AlgorithmError(f'"{name}" cannot have the range {tuple(ends)} of {dtype}', advice)
    return low, high
