"""Lets the inputs that a large launch reads only once bypass L2, so that its results can stay there."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from halo.backend_ascend.host import bytes_of
from halo.backend_ascend.program import BYTES, Block, Call, If, Loop, Routine, view
from halo.backend_ascend.program.effects import effects_of
from halo.backend_ascend.program.traversal import blocks_in, views_of
from halo.chips import Chip
from halo.lang.arguments import evaluate
from halo.lang.indexing import (
    FALSE,
    TRUE,
    Index,
    address,
    all_of,
    index,
    is_loaded,
    leaves,
    less,
    mentions,
    poly,
)
from halo.lang.nodes import Node, Read, Size, reads_in
from halo.schedule.tiles import Buffer, Tile

# Below these shares of L2, nothing that the launch writes would be pushed out by what it reads.
_LEAST_TRAFFIC, _LEAST_WRITTEN = 0.7, 0.1
_SHORTEST_BURST = 2048  # Bytes. The ends of a shorter one share too many lines with its neighbours.
_MOST_PASSES = 1.2  # Tails are counted as whole tiles.
_NOTE = "The launch's bytes nearly fill L2. What is read only once would push the results out of it."
_UNCACHED = "AscendC::CacheMode::CACHE_MODE_DISABLE"
_LARGE = 1 << 16  # Stands for every run-time size.


def bypass_l2(routine: Routine, chip: Chip) -> Routine:
    """Needs the loops as they are before `prefetch`."""
    if routine.cube or not routine.vector:
        return routine
    loaded: Counter[Buffer] = Counter()
    reused: set[Buffer] = set()
    for (tile, buffer), trips in dict(_loads(routine.vector, _estimate(routine.blocks))).items():
        for read in (each for each in reads_in(*tile.values) if each.source is buffer):
            extents = (_estimate(axis.extent) for axis in tile.axes if mentions(read, [axis.variable]))
            loaded[buffer] += trips * math.prod(extents) * BYTES[buffer.dtype]
            reused.update([buffer] if _burst(read, tile) < _SHORTEST_BURST else [])
    written = [
        each
        for statement in routine.vector
        for each in effects_of(statement).writes
        if isinstance(each, Buffer)
    ]
    streams = [
        buffer
        for buffer, nbytes in loaded.items()
        if buffer not in reused
        and buffer not in written
        and nbytes <= _MOST_PASSES * _estimate(bytes_of(buffer))
    ]
    read_bytes, written_bytes = (sum(map(bytes_of, set(each)), poly(0)) for each in (streams, written))
    l2 = chip.memories["L2"]
    large = all_of(
        [
            less(int(_LEAST_TRAFFIC * l2), read_bytes + written_bytes),
            less(int(_LEAST_WRITTEN * l2), written_bytes),
        ]
    )
    if not streams or large is FALSE:
        return routine
    hints = tuple(
        Call(".SetL2CacheHint", "S", (view(each, "read"), _UNCACHED), note="" if number else _NOTE)
        for number, each in enumerate(streams)
    )
    return replace(routine, vector=(*(hints if large is TRUE else [If(large, hints)]), *routine.vector))


def _loads(block: Block, trips: int) -> Iterator[tuple[tuple[Tile, Buffer], int]]:
    """Each tile and GM buffer that it copies in, with how often all cores together do so."""
    for statement in block:
        inner_trips = trips
        if isinstance(statement, Call) and statement.pipe == "MTE2" and statement.origin:
            sources = (each.buffer for each in views_of(statement) if isinstance(each.buffer, Buffer))
            yield from (((statement.origin, buffer), trips) for buffer in sources)
        elif isinstance(statement, Loop) and statement.stage:
            iterations = max(1, _estimate(poly(statement.stop) - statement.start))
            inner_trips = iterations if statement.parallel else trips * iterations
        for inner in blocks_in(statement):
            yield from _loads(inner, inner_trips)


def _estimate(value: Index) -> int:
    """At large sizes, and in the first iteration of every loop."""
    guesses: dict[Node, Any] = {
        leaf: _LARGE if isinstance(leaf, Size | Read) else 0 for leaf in leaves(value)
    }
    return evaluate(index(value), guesses)


def _burst(read: Read, tile: Tile) -> int:
    """The bytes of `read` that follow each other in memory; 0 if its place comes from data."""
    position = address(read.args, read.source.shape or ())
    if is_loaded(position):
        return 0
    steps = ((position.coefficient(axis.variable), axis) for axis in tile.axes)
    length = 1
    for step, extent in sorted((_estimate(step), _estimate(axis.extent)) for step, axis in steps if step):
        length *= extent if step == length else 1
    return length * BYTES[read.dtype]
