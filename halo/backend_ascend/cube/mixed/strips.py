"""Cuts the Vector work between two signals into strips of rows that fit UB.

All the tiles of a run share one loop, so the buffers between them shrink too. `selection/strips.py` cuts
single tiles, and keeps the buffers that a schedule has named.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import dataclass, replace

from halo.backend_ascend import vector
from halo.backend_ascend.cube.mixed.interior import forms_of
from halo.backend_ascend.cube.mixed.partition import Partition, cut, partitions, points
from halo.backend_ascend.cube.mixed.rings import Signal
from halo.backend_ascend.cube.mixed.turns import closed, opened
from halo.backend_ascend.cube.nests import in_gm, read_by, with_bodies, written_by
from halo.backend_ascend.program import BYTES, round_up
from halo.chips import Chip
from halo.lang.indexing import ceildiv, constant, index, mentions
from halo.lang.nodes import Tensor, Variable
from halo.schedule.tiles import (
    Allocate,
    Axis,
    Block,
    Buffer,
    If,
    Loop,
    Parallel,
    Statement,
    Tile,
    statements_in,
    tiles_in,
)

_STRIP = "strip"
_RESERVE = 2048  # Of UB, for tables and other small buffers.
_LONG_CHAIN = 3  # With this many tiles between its copies, a strip overlaps them without second buffers.


def runs_in_strips(block: Block, chip: Chip, squeeze: int) -> Block:
    """Each step of `squeeze` takes a third off the room that strips may fill."""
    return _Cutter(chip, (2 / 3) ** squeeze).block(block, chip.memories["UB"] - _RESERVE)


@dataclass(frozen=True)
class _Cutter:
    chip: Chip
    share: float

    def block(self, block: Block, room: int) -> Block:
        buffers, statements = opened(block)
        runs = [(signals, tuple(run)) for signals, run in itertools.groupby(statements, _has_signals)]
        used = [read_by(run) | written_by(run) for _, run in runs]
        users = Counter(each for mine in used for each in mine)
        own = [
            [each for each in buffers if each in mine and users[each] == 1 and not signals]
            for (signals, _), mine in zip(runs, used, strict=True)
        ]
        shared = [each for each in buffers if users[each] and not any(each in mine for mine in own)]
        room -= sum(map(_bytes, shared))
        result: list[Statement] = []
        for (signals, run), private in zip(runs, own, strict=True):
            if signals:
                result += [_single(with_bodies(each, lambda inner: self.block(inner, room))) for each in run]
            else:
                result += self.in_forms(closed(private, run), int(room * self.share))
        return closed(shared, result)

    def in_forms(self, run: Block, room: int) -> Block:
        forms = forms_of(run)
        if forms is None:
            return self.run(run, room)
        return (If(forms.condition, self.run(forms.interior, room), self.run(forms.border, room)),)

    def run(self, run: Block, room: int) -> Block:
        tiles = list(tiles_in(run))
        private = [
            buffer for each in statements_in(run) if isinstance(each, Allocate) for buffer in each.buffers
        ]
        depth = 1 if _overlaps_by_itself(tiles) else 2
        needed = self._needed(tiles, private, depth)
        streams = any(in_gm(each) for each in read_by(run)) and any(in_gm(each) for each in written_by(run))
        # A run that both loads and stores is cut anyway, so that those copies overlap its computing.
        pieces = max(needed / max(room, 1), min(2, max(map(points, tiles)) // 4096) * streams)
        found = _by_rows(run, private, pieces) if pieces > 1 else None
        if found is None:
            return run
        partition, bound = found
        rows, strip = _rows(bound, int(bound / pieces)), Variable(_STRIP)
        extents = {axis.extent for axis in partition.axes.values()}
        inner = [each.variable for each in statements_in(run) if isinstance(each, Loop)]
        total = (
            next(iter(extents)) if len(extents) == 1 and not mentions(next(iter(extents)), inner) else bound
        )
        body = cut(run, partition, strip, {bound: rows}, private)
        return (Loop("", strip, index(0), index(ceildiv(total, rows)), body, depth),)

    def _needed(self, tiles: list[Tile], private: list[Buffer], depth: int) -> int:
        """The bytes of UB: what copies pass through, and the most that is needed besides at any tile."""
        copied = read_by(tile for tile in tiles if tile.role == "copy") | written_by(
            tile for tile in tiles if tile.role == "copy"
        )
        uses = [read_by([tile]) | written_by([tile]) for tile in tiles]
        passing, peak = sum(_bytes(each) for each in private if each in copied), 0
        for position, tile in enumerate(tiles):
            if tile.role == "copy":
                continue
            full = replace(
                tile, axes=tuple(Axis(axis.variable, index(axis.bound), axis.bound) for axis in tile.axes)
            )
            estimate = vector.estimate(full, self.chip)
            earlier, later = (set().union(*each) for each in (uses[:position], uses[position + 1 :]))
            live = ((earlier & later) | uses[position]).intersection(private) - copied
            # A source that ends in a temporary makes way for the result.
            reused = min(
                estimate.temporary_bytes, *(sum(map(_bytes, live - each)) for each in (earlier, later))
            )
            passing += estimate.copied_bytes
            peak = max(peak, estimate.temporary_bytes + sum(map(_bytes, live)) - reused)
        return passing * depth + peak


def _has_signals(statement: Statement) -> bool:
    return any(isinstance(tile, Signal) for tile in tiles_in([statement]))


def _single(statement: Statement) -> Statement:
    """A loop around strips has its depth in its rings. The strips choose their own buffers."""
    has_strips = any(
        isinstance(each, Loop) and each.variable.name == _STRIP for each in statements_in([statement])
    )
    return replace(statement, depth=1) if has_strips and isinstance(statement, Loop | Parallel) else statement


def _overlaps_by_itself(tiles: list[Tile]) -> bool:
    """Whether only the first tile reads what arrives, so that the next strip can arrive during the others."""
    work = [tile for tile in tiles if tile.role != "copy"]
    arriving = written_by(tile for tile in tiles if tile.role == "copy")
    late = read_by(work[1:])
    return len(work) >= _LONG_CHAIN and late.isdisjoint(arriving) and not any(map(in_gm, late))


def _by_rows(run: Block, private: list[Buffer], pieces: float) -> tuple[Partition, int] | None:
    """The outermost way to cut all that `run` leaves behind into enough pieces, and its length."""
    tiles = list(tiles_in(run))
    seeds = [tile for tile in tiles if any(target.source not in private for target in tile.targets)]
    writers = Counter(target.source for tile in tiles for target in tile.targets)
    reread = read_by(run)
    written = {each for each, count in writers.items() if not in_gm(each) or each in reread or count > 1}
    options = []
    for found in partitions(run, seeds, written):
        bounds = {axis.bound for axis in found.axes.values()}
        if len(bounds) == 1 and all(found.axis_of(tile) for tile in seeds):
            options.append((found, bounds.pop()))
    return max(options, key=lambda each: (len(each[0].axes), min(each[1], pieces)), default=None)


def _rows(bound: int, most: int) -> int:
    """Even strips; if there is room, such that a float32 for each row fills whole blocks."""
    unit = 8 if most >= 8 else 1
    strips = -(-bound // max(1, most // unit * unit))
    return round_up(-(-bound // strips), unit)


def _bytes(buffer: Tensor) -> int:
    return math.prod(constant(extent) or 1 for extent in buffer.shape or ()) * BYTES[buffer.dtype]
