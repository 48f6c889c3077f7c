"""Gathers along rows that are too many for one window, or whose length is known only at launch.

As many rows as fit pass through a window of a fixed size at a time. Rows longer than it are read by element.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from halo.backend_ascend.program import BYTES
from halo.backend_ascend.vector.access import affine, axes_in, buffer_of, in_bounds
from halo.backend_ascend.vector.instructions import moves, transfers
from halo.backend_ascend.vector.instructions.code import RUN
from halo.backend_ascend.vector.reading import loads
from halo.backend_ascend.vector.reading.picking import Picking, byte_offsets
from halo.backend_ascend.vector.strided import (
    BLOCK,
    SINGLE,
    Space,
    Strided,
    new_axis,
    resized,
    restricted,
    stored_as,
    without,
)
from halo.lang.indexing import FALSE, TRUE, Poly, all_of, at, at_most, ceildiv, minimum, negate, poly
from halo.lang.nodes import Node, Read, reads_in, substitute
from halo.schedule.tiles import Axis

if TYPE_CHECKING:
    from halo.backend_ascend.vector.reading.reader import Reader

_WINDOW = 16 * 1024  # Bytes.
BYTES_PER_COPY = 256  # What can be brought in with the time that a copy of one element takes.


def along_rows(reader: Reader, read: Read, space: Space) -> dict[Node, Strided]:
    """The elements of `read`, and of the tile's other reads of the same rows; none if this way is no use."""
    row = read.args[:-1]
    kept = restricted(space, {each for arg in row for each in axes_in(arg, reader.variables)})
    picks = without(space, {axis.variable for axis in kept})
    if space[-1] not in picks or not reader.gaps_readable(read):
        return {}
    length, width = poly(buffer_of(read).shape[-1]), BYTES[read.dtype]
    longest = BYTES_PER_COPY * math.prod(axis.bound for axis in picks)
    fits = reader.code.facts.reduced(at_most(length * width, min(longest, _WINDOW)))
    if fits is FALSE:
        return {}
    everything = reads_in(*reader.roots)
    alike = [
        each
        for each in everything
        if each.source is read.source
        and each.args[:-1] == row
        and reader.axes(each) == reader.axes(read)
        and reader.is_gathered(each)
    ]
    # A read in another's index is fetched while that one's offsets are computed, so it must stand alone.
    is_nested = any(inner.source is read.source for each in everything for inner in reads_in(*each.args))
    reads = alike if read in alike and not is_nested else [read]
    results = {each: Picking(reader.code, reader.frame, space, each) for each in reads}
    with reader.code.when(fits), reader.forgetting():
        _through_window(reader, results, kept, space)
    if fits is not TRUE:
        with reader.code.when(negate(fits), share=0), reader.forgetting():
            for each, result in results.items():
                _by_element(reader, each, result, space)
    return {each: result.finished() for each, result in results.items()}


def _through_window(reader: Reader, results: dict[Read, Picking], kept: Space, space: Space) -> None:
    code, first = reader.code, next(iter(results))
    buffer, dtype = buffer_of(first), stored_as(first.dtype)
    length, capacity, block = poly(buffer.shape[-1]), _WINDOW // BYTES[dtype], BLOCK // BYTES[dtype]
    offsets = {}
    for read, result in results.items():
        limit = length - 1 if read in reader.guards else None
        own = restricted(space, axes_in(read.args[-1], reader.variables))
        lanes = byte_offsets(reader, poly(read.args[-1]), result.width, limit)
        offsets[read] = moves.materialized(code, reader.frame, own, lanes)
    entry = new_axis("entry", length, capacity)
    is_guarded = any(read in reader.guards for read in results)
    needed = in_bounds(first.args[:-1], buffer.shape[:-1]) if is_guarded else ()
    request = reader.request(first, [*first.args[:-1], entry.variable], (entry,), needed)
    *outer, rows = kept or (SINGLE,)
    pitch = ceildiv(length, block) * block
    together = poly(capacity) // pitch
    with (
        code.when(code.unless_empty(length)),
        code.points(tuple(outer)),
        code.loop("group", ceildiv(rows.extent, together), rows.bound, share=1 / rows.bound) as group,
    ):
        window = Strided(code.local(buffer.name, dtype, capacity), dtype, poly(0), {entry.variable: 1})
        count = minimum(poly(rows.extent) - group * together, together)
        with _each_row(reader, rows, count) as row:
            here = {rows.variable: (group * together + row).node}
            with code.when(all_of(substitute(request.needed, here))):
                place = affine(at(request.address, here), {entry.variable})
                transfers.load(
                    code,
                    (replace(entry, bound=max(2, capacity // rows.bound)),),
                    window.moved(row * pitch),
                    buffer,
                    place,
                )
        window = moves.widened(code, window) if window.width == 1 else window
        with _each_row(reader, rows, count) as row:
            positions = [*((axis, poly(axis.variable)) for axis in outer), (rows, group * together + row)]
            for read, result in results.items():
                result.gather(replace(window.moved(row * pitch), strides={}), offsets[read], positions)


@contextmanager
def _each_row(reader: Reader, rows: Axis, count: Poly) -> Iterator[Poly]:
    with reader.code.together(), reader.code.loop("row", count, rows.bound) as row:
        yield row


def _by_element(reader: Reader, read: Read, result: Picking, space: Space) -> None:
    """In short strips, since each element takes a block until it is packed."""
    code, (*rows, lanes) = reader.code, space
    needed = in_bounds(read.args, buffer_of(read).shape) if read in reader.guards else ()
    request = reader.request(read, read.args, space, needed)
    with code.points(tuple(rows)), code.chunks("part", lanes.extent, lanes.bound, RUN) as (start, count):
        strip, moved = (
            resized((lanes,), lanes.variable, count, RUN),
            {lanes.variable: (start + lanes.variable).node},
        )
        part = replace(
            request, address=at(request.address, moved), space=strip, needed=substitute(request.needed, moved)
        )
        elements = loads.load(code, reader.frame.over(strip), part, packed=False)
        result.put(strip, elements, [(axis, poly(axis.variable)) for axis in rows], start)
