"""Rearrangements, as views: they change where elements are read, and compute nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import halo
from halo.ops.core import (
    Shape,
    ShapeError,
    Tensor,
    View,
    axis_of,
    broadcast_read,
    broadcast_shapes,
    plain,
    replaced,
    require_same,
    same,
    shape_of,
)


def transposed(x: Tensor, order: Sequence[int]) -> View:
    rank = len(shape_of(x))
    axes = [axis_of(axis, rank) for axis in order]
    if sorted(axes) != list(range(rank)):
        raise halo.AlgorithmError(f"{tuple(order)} is not an order of {rank} axes")
    return View(
        [x.shape[axis] for axis in axes], x.dtype, lambda *i: x[[i[axes.index(n)] for n in range(rank)]]
    )


def broadcast(x: Tensor, shape: Shape) -> View:
    require_same("The broadcast shape and the one asked for", broadcast_shapes(shape_of(x), shape), shape)
    return View(shape, x.dtype, lambda *i: broadcast_read(x, i))


def reshaped(x: Tensor, shape: Sequence[Any], assume: Callable[[Any, Any], None] | None = None) -> View:
    """One extent may be -1. If that works at some sizes only, `assume` gets the counts that must agree."""
    old, new = shape_of(x), list(shape)
    total, is_assumed = math.prod(old), False
    if new.count(-1) == 1 and (rest := -math.prod(new)) != 0:
        extent = total // rest
        if not isinstance(extent, int):
            exact = (total / rest).cancel()
            extent, is_assumed = (exact, False) if exact.is_integer else (extent, True)
        new[new.index(-1)] = plain(extent)
    if assume and is_assumed:
        assume(total, math.prod(new))
    elif not same(total, math.prod(new)) or any(isinstance(n, int) and n < 0 for n in new):
        headline = f"The shape {old} cannot become {tuple(shape)}: the counts of elements differ"
        raise ShapeError.of(headline, [total], [math.prod(new)])
    groups = list(_groups(old, new))

    def element(*indices: Any) -> Any:
        position: list[Any] = [0] * len(old)
        for old_axes, new_axes in groups:
            flat = ravel([indices[axis] for axis in new_axes], [new[axis] for axis in new_axes])
            for axis, index in zip(old_axes, unravel(flat, [old[axis] for axis in old_axes]), strict=True):
                position[axis] = index
        return x[position]

    return View(new, x.dtype, element)


def merges_axes(old: Shape, new: Shape) -> bool:
    """Whether reshaping reads some axis at a quotient or a remainder."""
    return any(len(old_axes) > 1 for old_axes, _ in _groups(old, new))


def mapped(function: Any, operands: Sequence[Tensor], dtype: str) -> View:
    """`function` of corresponding elements, broadcast as in NumPy."""
    shape = broadcast_shapes(*map(shape_of, operands))
    return View(shape, dtype, lambda *i: function(*(broadcast_read(each, i) for each in operands)))


def ravel(indices: Sequence[Any], shape: Sequence[Any]) -> Any:
    flat = 0
    for index, extent in zip(indices, shape, strict=True):
        flat = flat * extent + index
    return flat


def unravel(flat: Any, shape: Sequence[Any]) -> list[Any]:
    quotients = [flat // _divisor(math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    return quotients[:1] + [
        each % _divisor(extent) for each, extent in zip(quotients[1:], shape[1:], strict=True)
    ]


def _divisor(count: Any) -> Any:
    """A divisor that is safe in Python. It is 0 only where there are no elements to find."""
    return 1 if count == 0 else count


def _groups(old: Sequence[Any], new: Sequence[Any]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold as many elements in both shapes. Others keep their own index."""
    left, right = ([axis for axis, extent in enumerate(shape) if extent != 1] for shape in (old, new))
    while left and right:
        lengths = itertools.product(range(1, len(left) + 1), range(1, len(right) + 1))
        for m, n in sorted(lengths, key=sum):
            count = math.prod(old[axis] for axis in left[:m])
            if count != 0 and same(count, math.prod(new[axis] for axis in right[:n])):
                break
        yield left[:m], right[:n]
        left, right = left[m:], right[n:]


def strided(x: Tensor, starts: Sequence[Any], steps: Sequence[int], shape: Shape) -> View:
    def element(*indices: Any) -> Any:
        return x[[index * step + start for index, start, step in zip(indices, starts, steps, strict=True)]]

    return View(shape, x.dtype, element)


def sliced(x: Tensor, axis: int, start: Any, length: Any, step: int = 1) -> View:
    rank = len(shape_of(x))
    axis = axis_of(axis, rank)
    starts, steps = replaced([0] * rank, axis, start), replaced([1] * rank, axis, step)
    return strided(x, starts, steps, replaced(x.shape, axis, length))


def padded(x: Tensor, before: Sequence[Any], after: Sequence[Any], value: Any = 0) -> View:
    """A negative amount cuts instead."""
    edges = list(zip(shape_of(x), before, after, strict=True))

    def element(*indices: Any) -> Any:
        inner, inside = [], halo.cast(True, "bool")
        for index, (extent, head, tail) in zip(indices, edges, strict=True):
            inner.append(halo.cast(index - head, getattr(index, "dtype", "int32")))
            if head != 0 or tail != 0:
                inside = inside & (inner[-1] >= 0) & (inner[-1] < extent)
        return halo.where(inside, x[inner], halo.cast(value, x.dtype))

    if not any(amount != 0 for amount in (*before, *after)):
        return View(x.shape, x.dtype, lambda *i: x[i])
    return View(map(sum, edges), x.dtype, element)


def concatenated(parts: Sequence[Tensor], axis: int) -> View:
    if not parts:
        raise halo.AlgorithmError("There is nothing to concatenate")
    first = shape_of(parts[0])
    axis = axis_of(axis, len(first))
    for part in parts:
        require_same(
            "The other axes of the parts", replaced(shape_of(part), axis, 0), replaced(first, axis, 0)
        )
    filled = [part for part in parts if part.shape[axis] != 0] or list(parts[:1])
    starts = [0, *itertools.accumulate(part.shape[axis] for part in filled)]

    def element(*indices: Any) -> Any:
        reads = [part[replaced(indices, axis, indices[axis] - starts[n])] for n, part in enumerate(filled)]
        value = reads.pop()
        while reads:
            value = halo.where(indices[axis] < starts[len(reads)], reads.pop(), value)
        return value

    return View(replaced(first, axis, starts[-1]), parts[0].dtype, element)


def taken(x: Tensor, indices: Tensor, axis: int) -> View:
    """`numpy.take`, for indices of 0 or more."""
    axis, rank = axis_of(axis, len(shape_of(x))), len(shape_of(indices))
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return View(shape, x.dtype, lambda *i: x[*i[:axis], indices[i[axis : axis + rank]], *i[axis + rank :]])
