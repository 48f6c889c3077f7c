"""Reads whose lanes each have an index of their own: a window is brought in, and Gather picks from it."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from halo.backend_ascend.program import BYTES, round_up
from halo.backend_ascend.vector.access import affine, axes_in, buffer_of, in_bounds
from halo.backend_ascend.vector.instructions import moves
from halo.backend_ascend.vector.reading.picking import Picking, byte_offsets, varies
from halo.backend_ascend.vector.reading.row_windows import BYTES_PER_COPY, along_rows
from halo.backend_ascend.vector.strided import BLOCK, Space, Strided, new_axis, restricted, without
from halo.lang.indexing import (
    Poly,
    constant,
    is_loaded,
    is_op,
    leaves,
    maximum,
    minimum,
    poly,
)
from halo.lang.nodes import Node, Read, Variable
from halo.schedule.tiles import Axis

if TYPE_CHECKING:
    from halo.backend_ascend.vector.reading.reader import Reader

_LARGEST_WINDOW = 48 * 1024  # Bytes.
_SHORT_ROW = 128  # Lanes. A Gather of fewer leaves part of a repeat idle.


@dataclass(frozen=True)
class _Range:
    """The indices of one dimension that a window holds."""

    start: Poly
    axis: Axis


def gathered(reader: Reader, read: Read) -> Strided:
    buffer = buffer_of(read)
    space = reader.frame.space(axes_in(read, reader.variables))
    if buffer.memory == "UB":
        address = reader.layouts.address_of(read)
        return _pick(reader, read, space, reader.layouts.start(buffer), address, range(len(read.args)))
    if ranges := _window(reader, read, space):
        return _through_window(reader, read, space, ranges)
    return reader.keep(along_rows(reader, read, space)).get(read) or reader.copied(read)


def _window(reader: Reader, read: Read, space: Space) -> dict[int, _Range] | None:
    """The smallest window that is worth its copy."""
    width, shape = BYTES[read.dtype], buffer_of(read).shape
    irregular = [n for n, arg in enumerate(read.args) if affine(arg, reader.variables).irregular]
    most = min(_LARGEST_WINDOW, BYTES_PER_COPY * math.prod(axis.bound for axis in space)) // width
    options = []
    for dimensions in (irregular[-1:], irregular):
        ranges = {n: _range(reader, poly(read.args[n]), shape[n]) for n in dimensions}
        rows = math.prod(axis.bound for axis in _kept(reader, read, space, ranges))
        known = {n: found for n, found in ranges.items() if found}
        size = rows * math.prod(found.axis.bound for found in known.values())
        if dimensions and dimensions[-1] != len(shape) - 1:
            # Each run along the last dimension arrives in blocks of its own.
            along = affine(read.args[-1], reader.variables)
            run = next((axis.bound for axis in space if along.strides == {axis.variable: 1}), 1)
            size = size // run * round_up(run, BLOCK // width)
        # A window holds more than is read, and another core must not be writing the rest.
        is_safe = reader.gaps_readable(read) or all(
            reader.layouts.is_undivided(read, n, reader.variables) for n in dimensions
        )
        if len(known) == len(ranges) and 0 < size <= most and is_safe:
            options.append((size, known))
    return min(options, key=lambda option: option[0])[1] if options and irregular else None


def _kept(reader: Reader, read: Read, space: Space, windowed: Collection[int]) -> Space:
    """The axes of the dimensions outside the window."""
    others = [arg for n, arg in enumerate(read.args) if n not in windowed]
    return restricted(space, {each for arg in others for each in axes_in(arg, reader.variables)})


def _range(reader: Reader, position: Poly, size: Node) -> _Range | None:
    span, whole = _span(reader, position), constant(size)
    if span is not None and (whole is None or span[1] + 1 < whole):
        return _Range(span[0], new_axis("entry", span[1] + 1, span[1] + 1))
    return _Range(poly(0), new_axis("entry", whole, whole)) if whole else None


def _span(reader: Reader, position: Poly) -> tuple[Poly, int] | None:
    """A value that `position` is never below within the tile, and the most that it is above that."""
    varying = Poly({atoms: factor for atoms, factor in position.terms.items() if varies(reader, atoms)})
    least, width = position - varying, 0
    if leaves(varying) <= reader.variables:
        low, high = reader.code.facts.range(varying)
        if low is not None and high is not None:
            return least + low, high - low
    for atoms, factor in varying.terms.items():
        span = _atom_span(reader, atoms[0]) if len(atoms) == 1 else None
        if span is None:
            return None
        least += (span[0] if factor > 0 else span[0] + span[1]) * factor
        width += abs(factor) * span[1]
    return least, width


def _atom_span(reader: Reader, atom: Node) -> tuple[Poly, int] | None:
    spans = (
        [_span(reader, poly(arg)) for arg in atom.args]
        if is_op(atom, "floordiv", "min", "max", "abs")
        else [None]
    )
    if is_op(atom, "floordiv") and spans[0] and (divisor := constant(atom.args[1]) or 0) > 0:
        return spans[0][0] // divisor, -(-spans[0][1] // divisor)
    if is_op(atom, "min", "max") and spans[0] and spans[1]:
        least = (minimum if is_op(atom, "min") else maximum)(spans[0][0], spans[1][0])
        return least, max(spans[0][1], spans[1][1])
    if is_op(atom, "abs") and spans[0]:
        return maximum(spans[0][0], -spans[0][0] - spans[0][1], 0), spans[0][1]
    low, high = reader.code.facts.range(atom)
    return None if low is None or high is None else (poly(low), high - low)


def _through_window(reader: Reader, read: Read, space: Space, ranges: dict[int, _Range]) -> Strided:
    shape, indices = buffer_of(read).shape, list(map(poly, read.args))
    for dimension, found in ranges.items():
        indices[dimension] = found.start + found.axis.variable
    partial = [
        n
        for n in range(len(shape))
        if read in reader.guards or (n in ranges and ranges[n].axis.extent is not shape[n])
    ]
    needed = in_bounds([indices[n] for n in partial], [shape[n] for n in partial])
    kept = _kept(reader, read, space, ranges)
    window = reader.load(
        reader.request(read, indices, (*kept, *(each.axis for each in ranges.values())), needed)
    )
    address = window.offset + sum(poly(axis.variable) * window.stride(axis) for axis in kept)
    for dimension, found in ranges.items():
        address += (poly(read.args[dimension]) - found.start) * window.stride(found.axis)
    return _pick(reader, read, space, window, address, ranges)


def _pick(
    reader: Reader, read: Read, space: Space, source: Strided, address: Poly, indexed: Collection[int]
) -> Strided:
    """The elements at `address` in the buffer of `source`, in which the dimensions `indexed` are picked."""
    code = reader.code
    source = moves.widened(code, source) if source.width == 1 else source
    guarded = read in reader.guards
    # A base that is added to the offsets is not kept within the buffer as they are.
    clamped = {each for n in indexed if guarded for each in axes_in(read.args[n], reader.variables)}
    steps = {each: step for each, step in _base_steps(reader, space, address).items() if each not in clamped}
    base = sum((poly(variable) * step for variable, step in steps.items()), poly(0))
    limit = source.buffer.size - 1 - replace(source, strides=steps).reach(space)[1]
    offsets = byte_offsets(reader, address - base, source.width, limit if guarded else None)
    lanes = without(space, steps)[-1]
    frame = reader.frame if lanes is space[-1] else reader.frame.over(space)
    space = (*without(space, {lanes.variable}), lanes)
    offsets = moves.materialized(code, frame, without(space, steps), offsets)
    result = Picking(code, frame, space, read)
    result.gather(replace(source, offset=poly(0), strides=steps), offsets)
    return result.finished()


def _base_steps(reader: Reader, space: Space, address: Poly) -> dict[Variable, int]:
    """The axes that need no offsets of their own, since each step moves all lanes alike."""
    place = affine(address, reader.variables)
    steps = {each: step for each in place.strides if (step := place.step(each) or 0) > 0 and place.irregular}
    if len(space) > 1 and space[-1].variable not in steps and not is_loaded(address):
        rows, lanes = space[-2:]
        whole = constant(lanes.extent) == reader.frame.strides(space)[rows.variable]
        if whole and lanes.bound < _SHORT_ROW:
            steps.pop(rows.variable, None)
    return steps
