"""Shares the Vector side of a launch between the two Vector cores, and cuts it into strips that fit UB."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.dimensions import round_up
from halo.backend_ascend.cube.mixed.partition import Partition, cut, partitions, points
from halo.backend_ascend.cube.mixed.rings import Signal
from halo.backend_ascend.cube.mixed.turns import closed, opened
from halo.backend_ascend.cube.nests import map_tiles, nonempty, read_by, reads_of, with_bodies, written_by
from halo.backend_ascend.program import BYTES, HALF
from halo.lang.indexing import TRUE, all_of, ceildiv, constant, equal, index, leaves, mentions
from halo.lang.nodes import Op, Tensor, Variable, walk
from halo.schedule.facts import Facts
from halo.schedule.tiles import (
    Allocate,
    Axis,
    Block,
    Buffer,
    If,
    Loop,
    Statement,
    Tile,
    statements_in,
    tiles_in,
)

_LINE = 32  # A contiguous axis is cut at multiples of this, so that both pieces start on a block.


def halved(block: Block, rings: Collection[Tensor]) -> Block:
    """What one of the two Vector cores does of `block`."""
    work = [tile for tile in tiles_in(block) if not isinstance(tile, Signal)]
    seeds = [tile for tile in work if any(_in_gm(target.source) for target in tile.targets)]
    writers = Counter(target.source for tile in work for target in tile.targets)
    reread = read_by(block)
    # Where GM is used once, either core may take any part of it.
    written = {
        each
        for each, count in writers.items()
        if not _in_gm(each) or each in reread or (count > 1 and each not in rings)
    }
    found = min(partitions(block, seeds, written), key=lambda each: _work(work, each))
    whole = [tile for tile in seeds if not found.axis_of(tile)]
    if any(target.source in written for tile in whole for target in tile.targets):
        return map_tiles(block, lambda tile: [tile if isinstance(tile, Signal) else _on_first(tile)])
    lengths = {axis.bound: _half(axis.bound) for axis in found.axes.values()}
    alone = {id(tile.targets) for tile in whole}
    block, smaller = cut(block, found, HALF, lengths, [each for each in written if not _in_gm(each)])
    block = map_tiles(
        block, lambda tile: [_on_first(tile) if id(tile.targets) in alone and tile.targets else tile]
    )
    return _allocating(block, smaller)


def _half(bound: int) -> int:
    half = -(-bound // 2)
    return round_up(half, _LINE) if bound > 4 * _LINE else half


def _on_first(tile: Tile) -> If:
    return If(equal(HALF, 0), (tile,))


def _work(tiles: Iterable[Tile], partition: Partition) -> float:
    def share(tile: Tile) -> float:
        axis = partition.axis_of(tile)
        return 1 if axis is None else _half(axis.bound) / axis.bound * (1.2 if axis is tile.axes[-1] else 1)

    return sum(points(tile) * share(tile) for tile in tiles)


def _allocating(block: Block, replacements: Mapping[Tensor, Buffer]) -> Block:
    result = [with_bodies(each, lambda inner: _allocating(inner, replacements)) for each in block]
    return tuple(
        replace(each, buffers=tuple(replacements.get(old, old) for old in each.buffers))
        if isinstance(each, Allocate)
        else each
        for each in result
    )


def in_strips(block: Block, room: int, squeeze: int) -> Block:
    """Cut the work between signals into strips of rows, so that its buffers take about `room` bytes.

    Each step of `squeeze` halves the strips once more.
    """
    buffers, statements = opened(block)
    runs = [(signals, tuple(run)) for signals, run in itertools.groupby(statements, _has_signals)]
    used = [read_by(run) | written_by(run) for _, run in runs]
    own = [
        []
        if signals
        else [each for each in buffers if each in mine and sum(each in other for other in used) == 1]
        for (signals, _), mine in zip(runs, used, strict=True)
    ]
    shared = [
        each
        for each in buffers
        if not any(each in mine for mine in own) and any(each in mine for mine in used)
    ]
    room -= sum(map(_bytes, shared))
    result: list[Statement] = []
    for (signals, run), private in zip(runs, own, strict=True):
        if signals:
            result += [with_bodies(each, lambda inner: in_strips(inner, room, squeeze)) for each in run]
        else:
            result += _strips(closed(private, run), room, squeeze)
    return closed(shared, result)


def _has_signals(statement: Statement) -> bool:
    return any(isinstance(tile, Signal) for tile in tiles_in([statement]))


@dataclass(frozen=True)
class _Strips:
    partition: Partition
    bound: int
    rows: int
    fits: bool


def _strips(run: Block, room: int, squeeze: int) -> Block:
    tiles = list(tiles_in(run))
    private = [buffer for each in statements_in(run) if isinstance(each, Allocate) for buffer in each.buffers]
    seeds = [tile for tile in tiles if any(target.source not in private for target in tile.targets)]
    needed = _needed(run, private)
    if needed << squeeze <= room:
        return run
    writers = Counter(target.source for tile in tiles for target in tile.targets)
    written = {
        each for each, count in writers.items() if not _in_gm(each) or each in read_by(run) or count > 1
    }
    options = []
    for found in partitions(run, seeds, written):
        bounds = {axis.bound for axis in found.axes.values()}
        if len(bounds) == 1 and all(found.axis_of(tile) for tile in seeds):
            bound = bounds.pop()
            most = bound * room // (needed << squeeze)
            options.append(_Strips(found, bound, _rows(bound, most), most > 0 or squeeze > 0))
    if not options:
        return run
    best = max(options, key=lambda each: (each.fits, len(each.partition.axes)))
    strip = Variable("strip")
    body, smaller = cut(run, best.partition, strip, {best.bound: best.rows}, private)
    extents = {axis.extent for axis in best.partition.axes.values()}
    inner = {each.variable for each in statements_in(run) if isinstance(each, Loop)}
    total = (
        extents.pop() if len(extents) == 1 and not mentions(next(iter(extents)), inner) else index(best.bound)
    )
    return (Loop("", strip, index(0), index(ceildiv(total, best.rows)), _allocating(body, smaller), depth=2),)


def _rows(bound: int, most: int) -> int:
    """Strips as even as can be; whole blocks of float32, if there is room, for what holds one value a row."""
    unit = 8 if most >= 8 else 1
    strips = -(-bound // max(1, most // unit * unit))
    return round_up(-(-bound // strips), unit)


def _needed(run: Block, private: list[Buffer]) -> int:
    """About how much of UB `run` takes: its buffers, its copies, and the temporaries of a tile."""
    total, temporaries = sum(map(_bytes, private)), 0
    for tile in tiles_in(run):
        for read in (*tile.targets, *reads_of([tile])):
            if _in_gm(read.source):
                size = (
                    math.prod(axis.bound for axis in tile.axes if axis.variable in leaves(read))
                    * BYTES[read.dtype]
                )
                total += size * (1 if tile.role == "copy" else 2)
        operations = sum(
            isinstance(node, Op) for node in walk(tile.values, lambda node: isinstance(node, Op))
        )
        temporaries = max(temporaries, points(tile) * 4 * min(operations, 1 + operations // 6, 3))
    return total + temporaries


def _bytes(buffer: Buffer) -> int:
    return math.prod(constant(extent) or 1 for extent in buffer.shape) * BYTES[buffer.dtype]


def _in_gm(buffer: Tensor) -> bool:
    return isinstance(buffer, Buffer) and buffer.memory == "GM"


def guarded(block: Block, facts: Facts) -> Block:
    """Skip the tiles that a piece leaves without rows, and drop the limits that it cannot reach."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, If):
            result.append(
                If(
                    statement.condition,
                    guarded(statement.body, facts.inside(statement)),
                    guarded(statement.otherwise, facts),
                )
            )
            continue
        if not isinstance(statement, Tile):
            result.append(replace(statement, body=guarded(statement.body, facts.inside(statement))))
            continue
        axes = tuple(
            Axis(axis.variable, index(facts.simplify(axis.extent)), axis.bound) for axis in statement.axes
        )
        tile, needed = replace(statement, axes=axes), facts.reduced(all_of(nonempty(axes)))
        if needed is TRUE:
            result.append(tile)
        elif (
            result and isinstance(last := result[-1], If) and last.condition is needed and not last.otherwise
        ):
            result[-1] = If(needed, (*last.body, tile))
        else:
            result.append(If(needed, (tile,)))
    return tuple(result)
