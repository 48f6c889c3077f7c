"""Reads whose lanes each have an index of their own: a window is brought in, and Gather picks from it."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from halo.backend_ascend.program import BYTES, Let
from halo.backend_ascend.vector import moves, shuffles
from halo.backend_ascend.vector.access import affine, axes_in, buffer_of, in_bounds
from halo.backend_ascend.vector.code import Code
from halo.backend_ascend.vector.strided import BLOCK, Space, Strided, new_axis, restricted, round_up, without
from halo.lang.indexing import (
    TRUE,
    Poly,
    at_most,
    constant,
    is_loaded,
    is_op,
    leaves,
    maximum,
    minimum,
    negate,
    poly,
)
from halo.lang.nodes import Node, Read, Variable, substitute
from halo.lang.operations import arithmetic, cast
from halo.schedule.tiles import Axis

if TYPE_CHECKING:
    from halo.backend_ascend.vector.reader import Reader

_LARGEST_WINDOW = 48 * 1024  # Bytes.
_BYTES_PER_COPY = 256  # What can be brought in with the time that a copy of one element takes.
_SHORT_ROW = 128  # Lanes. A Gather of fewer leaves part of a repeat idle.
_LEAST_CAPACITY = 64  # Elements of a dimension whose size is known only at launch.


@dataclass(frozen=True)
class _Range:
    """The indices of one dimension that a window holds."""

    start: Poly
    axis: Axis


def gathered(reader: Reader, read: Read) -> Strided:
    buffer, code = buffer_of(read), reader.code
    space = reader.frame.space(axes_in(read, reader.variables))
    if buffer.memory == "UB":
        address = reader.layouts.address_of(read)
        return _pick(reader, read, space, reader.layouts.start(buffer), address, range(len(read.args)))
    ranges, fits = _window(reader, read, space)
    if ranges is None:
        return reader.copied(read)
    if fits is TRUE:
        return _through_window(reader, read, space, ranges)
    result = code.temporary(buffer.name, read.dtype.replace("bool", "uint8"), reader.frame, space)
    for condition in (fits, negate(fits)):
        with code.when(condition, share=int(condition is fits)), reader.forgetting():
            source = (
                _through_window(reader, read, space, ranges) if condition is fits else reader.copied(read)
            )
            moves.copy(code, reader.frame, space, result, source)
    return result


def _window(reader: Reader, read: Read, space: Space) -> tuple[dict[int, _Range] | None, Node]:
    """The smallest window that is worth its copy, and the condition on the sizes under which it fits."""
    width, shape = BYTES[read.dtype], buffer_of(read).shape
    irregular = [n for n, arg in enumerate(read.args) if affine(arg, reader.variables).irregular]
    most = min(_LARGEST_WINDOW, _BYTES_PER_COPY * math.prod(axis.bound for axis in space)) // width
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
        if (
            len(known) == len(ranges)
            and 0 < size <= most
            and (reader.gaps_readable(read) or not is_loaded(read.args[dimensions[-1]]))
        ):
            options.append((size, known))
    if options and irregular:
        return min(options, key=lambda option: option[0])[1], TRUE
    last = len(shape) - 1
    if irregular[-1:] != [last] or constant(shape[last]) is not None or not reader.gaps_readable(read):
        return None, TRUE
    capacity = most // 2 // math.prod(axis.bound for axis in _kept(reader, read, space, [last])) // 32 * 32
    if capacity < _LEAST_CAPACITY:
        return None, TRUE
    return {last: _Range(poly(0), new_axis("entry", shape[last], capacity))}, at_most(shape[last], capacity)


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
    varying = Poly({atoms: factor for atoms, factor in position.terms.items() if _varies(reader, atoms)})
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


def _varies(reader: Reader, nodes: tuple[Node, ...]) -> bool:
    return any(axes_in(node, reader.variables) for node in nodes)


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
    code, dtype = reader.code, source.dtype
    source = moves.widened(code, source) if source.width == 1 else source
    guarded = read in reader.guards
    # A base that is added to the offsets is not kept within the buffer as they are.
    clamped = {each for n in indexed if guarded for each in axes_in(read.args[n], reader.variables)}
    steps = {each: step for each, step in _base_steps(reader, space, address).items() if each not in clamped}
    base = sum((poly(variable) * step for variable, step in steps.items()), poly(0))
    limit = source.buffer.size - 1 - replace(source, strides=steps).reach(space)[1]
    offsets = _offsets(reader, address - base, source.width, limit if guarded else None)
    lanes = without(space, steps)[-1]
    frame = reader.frame if lanes is space[-1] else reader.frame.over(space)
    space = (*without(space, {lanes.variable}), lanes)
    offsets = moves.materialized(code, frame, without(space, steps), offsets)
    source, name = replace(source, offset=poly(0), strides=steps), f"{read.source.name} picked"
    if source.width == 8:
        half = new_axis("half", 2, 2)
        words = source.in_parts("int32")
        halves = code.temporary(name, "int32", frame, (half, *space))
        _gather_rows(
            code, (half, *space), halves, replace(words, strides={**words.strides, half.variable: 1}), offsets
        )
        return moves.joined(code, frame, space, halves, half)
    target = code.temporary(name, source.dtype, frame, space)
    _gather_rows(code, space, target, source, offsets)
    return moves.narrowed(code, target, dtype)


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


def _gather_rows(code: Code, space: Space, target: Strided, source: Strided, offsets: Strided) -> None:
    """One call for each row, or for all rows that have no padding: offsets there would be undefined."""
    *rows, lanes = space
    count, most = poly(lanes.extent), lanes.bound
    while (
        rows and count == target.stride(rows[-1]) == offsets.stride(rows[-1]) and not source.stride(rows[-1])
    ):
        axis = rows.pop()
        count, most = count * axis.extent, most * axis.bound
    for axis in rows:
        target, source, offsets = (each.fixed(axis, axis.variable) for each in (target, source, offsets))
    with code.together(), code.points(tuple(rows)):
        shuffles.gather_call(code, target, source, offsets, count, most)


def _offsets(reader: Reader, address: Poly, width: int, limit: int | None) -> Strided:
    """`address` in bytes, for every lane. With a `limit` it is kept between 0 and that."""
    address = _rebased(reader, address)
    total: Node = cast(0, "int32")
    scale = width if limit is None else 1
    for atoms, factor in address.terms.items():
        term = cast(factor * scale, "int32")
        for atom in atoms:
            term = arithmetic("mul", cast(reader.defined(atom), "int32"), term)
        total = arithmetic("add", term, total)
    if limit is not None:
        total = arithmetic("mul", arithmetic("min", arithmetic("max", total, 0), limit), width)
    return reader.evaluate([total])[0]


def _rebased(reader: Reader, address: Poly) -> Poly:
    """`address` with small dividends: lanes have 32 bits, and a position in a tensor may need more."""
    replacements = {}
    for atom in address.atoms:
        divisor = (constant(atom.args[1]) or 0) if is_op(atom, "floordiv", "mod") else 0
        if divisor <= 0 or not _varies(reader, (atom,)):
            continue
        dividend = poly(atom.args[0])
        fixed = Poly(
            {atoms: factor for atoms, factor in dividend.terms.items() if not _varies(reader, atoms)}
        )
        if fixed.constant is None:
            phase = Variable("phase")
            reader.code.add(Let(phase, reader.scalar((fixed % divisor).node)))
            reader.bounds[phase] = (0, divisor - 1)
            near = dividend - fixed + phase
            replacements[atom] = (
                near // divisor + fixed // divisor if is_op(atom, "floordiv") else near % divisor
            ).node
    return poly(substitute([address.node], replacements)[0])
