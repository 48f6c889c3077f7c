"""The elements of a tensor over a box of indices, read and written a block at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from halo.lang import dtypes
from halo.reference.values import (
    Array,
    Operand,
    Ramp,
    Value,
    dense,
    dims_of,
    hull,
    merge_flags,
    select,
    shape_of,
    working_type,
)

Box = tuple[range, ...]


class Storage:
    """`elements` are in the tensor's own type, and the first has the index where `box` starts."""

    def __init__(self, dtype: str, box: Box, array: np.ndarray | None = None) -> None:
        self.dtype, self.box = dtype, box
        self.elements = Value(
            np.zeros(list(map(len, box)), dtypes.numpy_dtype(dtype)) if array is None else array
        )

    def read(self, indices: Sequence[Operand]) -> Value:
        """The elements at `indices`, in the working type; 0 outside the box."""
        ramps = [ramp for index in indices if (ramp := _as_ramp(index)) is not None]
        if len(ramps) == len(indices) and (view := self._strided(ramps)) is not None:
            return view
        positions = [dense(index) for index in indices]
        if all(position.exact for position in positions):
            return self._gather([position.lo for position in positions])
        return self._read_unsure(positions)

    def write(self, indices: Sequence[Operand], value: Value, lengths: dict[int, int]) -> None:
        """Store a block of these `lengths`. The last write wins, and those outside the box are dropped."""
        channels = self.channels(value)
        ramps = [index for index in indices if isinstance(index, Ramp) and len(index.steps) <= 1]
        written = {dim for ramp in ramps for dim, _, _ in ramp.steps}
        if (
            len(ramps) == len(indices)
            and all(dim in written for dim, length in lengths.items() if length > 1)
            and self.contains(ramps)
        ):
            for target, source in channels:
                # A flagged bound may not fit its type, which NumPy takes from an array but not from a scalar.
                _view(target, ramps, [axis.start for axis in self.box])[...] = np.asarray(source)
            return
        positions = [dense(index) for index in indices]
        addresses, kept = self.addresses(positions, lengths)
        for target, source in channels:
            target.reshape(-1)[addresses] = flatten(source, lengths)[kept]
        self.flag_unsure_writes(positions)

    def channels(self, value: Value) -> list[tuple[np.ndarray, Array]]:
        """Each array here with its counterpart in `value`, after making room for bounds and flags."""
        own = self.elements
        if own.exact and not value.exact:
            own.hi = own.lo.copy()
        pairs = [(own.lo, value.lo)] if own.exact else [(own.lo, value.lo), (own.hi, value.hi)]
        if own.flag is None and value.flag is None:
            return pairs
        return [*pairs, (self.flags(), np.int64(0) if value.flag is None else value.flag)]

    def flags(self) -> np.ndarray:
        if self.elements.flag is None:
            self.elements.flag = np.zeros(self.elements.lo.shape, np.int64)
        return self.elements.flag

    def addresses(self, positions: Sequence[Value], lengths: dict[int, int]) -> tuple[np.ndarray, Array]:
        """The flat addresses of those points of a block that are in the box, and which points they are."""
        address, inside = np.int64(0), np.True_
        for position, axis in zip(positions, self.box, strict=True):
            address = address * len(axis) + (position.lo - axis.start)
            inside = inside & (axis.start <= position.lo) & (position.lo < axis.stop)
        kept = slice(None) if inside.all() else flatten(inside, lengths)
        return flatten(address, lengths)[kept], kept

    def flag_unsure_writes(self, positions: Sequence[Value]) -> None:
        """Where an index could go either way, any element within its reach could hold anything."""
        if all(position.exact and position.flag is None for position in positions):
            return
        ends = []
        for position, axis in zip(positions, self.box, strict=True):
            lost = False if position.flag is None else position.flag != 0
            ends += [
                np.where(lost, 0, position.lo - axis.start),
                np.where(lost, len(axis), position.hi - axis.start),
            ]
        table = np.stack(np.broadcast_arrays(*ends), axis=-1).reshape(-1, len(positions), 2)
        for reach in np.unique(table[(table[..., 0] != table[..., 1]).any(axis=1)], axis=0):
            self.flags()[tuple(slice(max(0, first), max(0, last + 1)) for first, last in reach)] = 1

    def contains(self, ramps: Sequence[Ramp]) -> bool:
        return all(ramp_within(ramp, axis) for ramp, axis in zip(ramps, self.box, strict=True))

    def _strided(self, ramps: Sequence[Ramp]) -> Value | None:
        wide = working_type(self.dtype)
        spans = [range(least, greatest + 1) for least, greatest in (ramp.span for ramp in ramps)]
        points = math.prod({dim: length for ramp in ramps for dim, _, length in ramp.steps}.values())
        spanned = math.prod(span.stop - span.start for span in spans)
        if spanned >= points and self.contains(ramps):
            origin = [axis.start for axis in self.box]
            return self.elements.map(lambda array: self._widen(array, _view(array, ramps, origin)))
        if spanned > 8 * points:
            return None
        # Overlapping windows: converting and padding the box that they span is less work than doing each.
        overlap = [
            range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(spans, self.box, strict=True)
        ]

        def windows(array: np.ndarray) -> np.ndarray:
            padded: np.ndarray = np.zeros(
                list(map(len, spans)), np.int64 if array is self.elements.flag else wide
            )
            if all(overlap):
                padded[_slices(overlap, spans)] = array[_slices(overlap, self.box)]
            return _view(padded, ramps, [span.start for span in spans])

        return self.elements.map(windows)

    def _widen(self, channel: np.ndarray, taken: Array) -> Array:
        return taken.astype(np.int64 if channel is self.elements.flag else working_type(self.dtype))

    def _gather(self, positions: Sequence[Array]) -> Value:
        zero = Value(working_type(self.dtype)(0))
        if not all(self.box):
            return zero
        nearest, inside = [], np.True_
        for position, axis in zip(positions, self.box, strict=True):
            nearest.append(np.clip(position, axis.start, axis.stop - 1) - axis.start)
            if (moved := nearest[-1] + axis.start != position).any():
                inside = inside & ~moved
        return select(
            Value(inside), self.elements.map(lambda array: self._widen(array, array[tuple(nearest)])), zero
        )

    def _read_unsure(self, positions: Sequence[Value]) -> Value:
        choices = [(each.lo,) if each.exact else (each.lo, each.hi) for each in positions]
        near = hull([self._gather(corner) for corner in itertools.product(*choices)])
        far = merge_flags(each.hi - each.lo > 1 for each in positions)
        return near.flagged(far)


def flatten(array: Array, lengths: dict[int, int]) -> np.ndarray:
    """One element for each point of a block, in order."""
    return np.broadcast_to(array, np.broadcast_shapes(array.shape, shape_of(lengths))).reshape(-1)


def ramp_within(ramp: Ramp, axis: range) -> bool:
    least, greatest = ramp.span
    return axis.start <= least and greatest < axis.stop


def _as_ramp(index: Operand) -> Ramp | None:
    if isinstance(index, Ramp):
        return index
    return Ramp(index.lo.item()) if index.exact and not dims_of(index) else None


def _slices(inner: Sequence[range], outer: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def _view(array: np.ndarray, ramps: Sequence[Ramp], origin: Sequence[int]) -> np.ndarray:
    first = [ramp.offset - start for ramp, start in zip(ramps, origin, strict=True)]
    lengths: dict[int, int] = {}
    strides: dict[int, int] = {}
    for ramp, pitch in zip(ramps, array.strides, strict=True):
        for dim, stride, length in ramp.steps:
            lengths[dim] = length
            strides[dim] = strides.get(dim, 0) + stride * pitch
    corner = array[(*first, ...)]  # type: ignore[arg-type]
    if not lengths:
        return corner
    return as_strided(corner, shape_of(lengths), [strides.get(dim, 0) for dim in range(min(lengths), 0)])
