"""The values of an expression at a whole block of points.

Each variable that runs over a block owns one dimension. Dimensions are numbered from the right (-1, -2, ...),
so a reduction adds its own on the left, and whatever does not depend on a dimension broadcasts along it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from halo.lang import dtypes

Array = Any  # An ndarray, or the NumPy scalar that operations on 0-d arrays give.
Block = dict[int, range]  # The part of each dimension that is taken.


def working_type(dtype: str) -> type:
    return np.float64 if dtypes.is_float(dtype) else np.bool_ if dtype == "bool" else np.int64


class Value:
    """Elements that lie between `lo` and `hi`. Where they are known exactly, `hi is lo`.

    An element whose `flag` is not 0 has no meaning: it came from outside a tensor, or could be anything.
    Flags travel with values, so one in a branch that is not taken does no harm.
    """

    __slots__ = ("flag", "hi", "lo")

    def __init__(self, lo: Array, hi: Array = None, flag: Array = None) -> None:
        self.lo = lo
        self.hi = lo if hi is None else hi
        self.flag = flag

    @property
    def exact(self) -> bool:
        return self.hi is self.lo

    @property
    def shape(self) -> tuple[int, ...]:
        if self.exact and self.flag is None:
            return self.lo.shape
        return np.broadcast_shapes(self.lo.shape, self.hi.shape, np.shape(self.flag))

    def map(self, function: Callable[[Array], Array]) -> Value:
        """Rearrange the elements, and their flags with them."""
        return Value(
            function(self.lo),
            None if self.exact else function(self.hi),
            None if self.flag is None else function(self.flag),
        )

    def flagged(self, *flags: Array) -> Value:
        flag = merge_flags((self.flag, *flags))
        return self if flag is self.flag else Value(self.lo, self.hi, flag)


class Ramp(NamedTuple):
    """Integers that step evenly: a read at such indices is a strided view, with nothing to gather."""

    offset: int
    steps: tuple[tuple[int, int, int], ...] = ()  # Dimension, stride and length, the last above 1.

    @classmethod
    def along(cls, dim: int, values: range) -> Ramp:
        return cls(values.start, ((dim, 1, len(values)),) if len(values) > 1 else ())

    @property
    def span(self) -> tuple[int, int]:
        least = greatest = self.offset
        for _, stride, length in self.steps:
            least += min(0, stride * (length - 1))
            greatest += max(0, stride * (length - 1))
        return least, greatest

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of({dim: length for dim, _, length in self.steps})

    def plus(self, other: Ramp) -> Ramp:
        if not self.steps or not other.steps:
            return Ramp(self.offset + other.offset, self.steps or other.steps)
        strides: dict[tuple[int, int], int] = {}
        for dim, stride, length in (*self.steps, *other.steps):
            strides[dim, length] = strides.get((dim, length), 0) + stride
        steps = tuple((dim, stride, length) for (dim, length), stride in strides.items() if stride)
        return Ramp(self.offset + other.offset, steps)

    def times(self, factor: int) -> Ramp:
        steps = tuple((dim, stride * factor, length) for dim, stride, length in self.steps if factor)
        return Ramp(self.offset * factor, steps)


Operand = Value | Ramp


def dense(value: Operand) -> Value:
    if isinstance(value, Value):
        return value
    array: Array = np.int64(value.offset)
    for dim, stride, length in value.steps:
        array = array + (np.arange(length, dtype=np.int64) * stride).reshape(shape_of({dim: length}))
    return Value(array)


def shape_of(lengths: Mapping[int, int]) -> tuple[int, ...]:
    return tuple(lengths.get(dim, 1) for dim in range(min(lengths, default=0), 0))


def dims_of(*values: Operand) -> dict[int, int]:
    """The length of each dimension along which any of `values` varies."""
    shapes = [value.shape for value in values]
    return {dim: shape[dim] for shape in shapes for dim in range(-len(shape), 0) if shape[dim] != 1}


def merge_flags(flags: Iterable[Array]) -> Array:
    present = [flag for flag in flags if flag is not None and flag.any()]
    return functools.reduce(np.maximum, present) if present else None


def select(condition: Value, chosen: Value, otherwise: Value) -> Value:
    """`where`. If the condition could go either way, the result covers both branches."""
    if condition.exact and condition.lo.all():
        return chosen.flagged(condition.flag)
    if condition.exact and not condition.lo.any():
        return otherwise.flagged(condition.flag)
    flags = [condition.flag]
    if chosen.flag is not None:
        flags.append(chosen.flag * condition.hi)
    if otherwise.flag is not None:
        flags.append(otherwise.flag * ~condition.lo)
    lo = np.where(condition.lo, chosen.lo, otherwise.lo)
    hi = lo if chosen.exact and otherwise.exact else np.where(condition.lo, chosen.hi, otherwise.hi)
    result = Value(lo, hi, merge_flags(flags))
    if condition.exact:
        return result
    other = select(Value(condition.hi), chosen, otherwise)
    return hull([result, other])


def hull(values: Sequence[Value]) -> Value:
    """The narrowest bounds that hold all of `values`."""
    lo = functools.reduce(np.minimum, (value.lo for value in values))
    hi = functools.reduce(np.fmax, (value.hi for value in values))
    torn = np.isnan(lo) != np.isnan(hi) if lo.dtype.kind == "f" else None
    return Value(lo, hi).flagged(torn, *(value.flag for value in values))


def part(value: Operand, block: Block) -> Operand:
    if isinstance(value, Value):
        return value.map(lambda array: array[_key(array.shape, block)])
    offset, steps = value.offset, []
    for dim, stride, length in value.steps:
        taken = block.get(dim, range(length))
        offset += stride * taken.start
        if len(taken) > 1:
            steps.append((dim, stride, len(taken)))
    return Ramp(offset, tuple(steps))


def assemble(lengths: Mapping[int, int], pieces: Sequence[tuple[Block, Value]]) -> Value:
    """The value whose parts are `pieces`."""
    if len(pieces) == 1:
        return pieces[0][1]
    shape = shape_of(lengths)

    def joined(channel: str, dtype: Any) -> Array:
        whole = np.zeros(shape, dtype)
        for block, value in pieces:
            if (array := getattr(value, channel)) is not None:
                whole[_key(shape, block)] = array
        return whole

    dtype = pieces[0][1].lo.dtype
    return Value(
        joined("lo", dtype),
        None if all(value.exact for _, value in pieces) else joined("hi", dtype),
        None if all(value.flag is None for _, value in pieces) else joined("flag", np.int64),
    )


def _key(shape: tuple[int, ...], block: Block) -> tuple[slice, ...]:
    return tuple(
        slice(block[dim].start, block[dim].stop) if dim in block and shape[dim] != 1 else slice(None)
        for dim in range(-len(shape), 0)
    )


def slab_sizes(lengths: Mapping[int, int], budget: int) -> dict[int, int]:
    """Block sizes of at most `budget` points that cut the first dimensions of `lengths` before later ones."""
    sizes = {}
    for dim, length in reversed(list(lengths.items())):
        sizes[dim] = max(1, min(length, budget))
        budget //= max(1, length)
    return {dim: sizes[dim] for dim in lengths}


def tile_sizes(
    lengths: Mapping[int, int], footprints: Iterable[Collection[int]], budget: int
) -> dict[int, int]:
    """Squarish block sizes at which no footprint, a set of dimensions, has more than `budget` points."""
    sizes = {dim: max(1, length) for dim, length in lengths.items()}
    for footprint in footprints:
        dims = sorted(dim for dim in footprint if dim in sizes)
        while math.prod(sizes[dim] for dim in dims) > budget:
            longest = max(dims, key=sizes.__getitem__)
            sizes[longest] = (sizes[longest] + 1) // 2
    return sizes


def blocks(lengths: Mapping[int, int], sizes: Mapping[int, int]) -> Iterator[Block]:
    """The blocks that cover `lengths`, its first dimension outermost."""
    cuts = [
        [range(start, min(length, start + sizes[dim])) for start in range(0, length, sizes[dim])]
        for dim, length in lengths.items()
    ]
    return (dict(zip(lengths, chosen, strict=True)) for chosen in itertools.product(*cuts))
