"""Shares the Vector side of a launch between the two Vector cores of each block."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace

from halo.backend_ascend.cube.mixed.partition import Partition, cut, partitions, points
from halo.backend_ascend.cube.mixed.rings import Signal
from halo.backend_ascend.cube.mixed.sliding import in_step
from halo.backend_ascend.cube.nests import (
    in_gm,
    map_tiles,
    nonempty,
    read_by,
)
from halo.backend_ascend.program import HALF, round_up
from halo.lang.indexing import (
    FALSE,
    TRUE,
    all_of,
    equal,
    index,
)
from halo.lang.nodes import Tensor
from halo.schedule.facts import Facts
from halo.schedule.tiles import (
    Axis,
    Block,
    If,
    Statement,
    Tile,
    tiles_in,
)

_LINE = 32  # A contiguous axis is cut at multiples of this, so that both pieces start on a block.


def halved(block: Block, rings: Collection[Tensor], facts: Facts) -> Block:
    """What one of the two Vector cores does of `block`."""
    work = [tile for tile in tiles_in(block) if not isinstance(tile, Signal)]
    seeds = [tile for tile in work if any(in_gm(target.source) for target in tile.targets)]
    writers = Counter(target.source for tile in work for target in tile.targets)
    reread = read_by(block)
    # Where GM is used once, either core may take any part of it.
    written = {
        each
        for each, count in writers.items()
        if not in_gm(each) or each in reread or (count > 1 and each not in rings)
    }
    found = min(partitions(block, seeds, written), key=lambda each: _work(work, each))
    whole = [tile for tile in seeds if not found.axis_of(tile)]
    if any(target.source in written for tile in whole for target in tile.targets):
        return map_tiles(block, lambda tile: [tile if isinstance(tile, Signal) else _on_first(tile)])
    lengths = {axis.bound: _half(axis.bound) for axis in found.axes.values()}
    alone = {id(tile.targets) for tile in whole}
    block = in_step(block, found, rings, facts)
    block = cut(block, found, HALF, lengths, [each for each in written if not in_gm(each)])
    return map_tiles(
        block, lambda tile: [_on_first(tile) if id(tile.targets) in alone and tile.targets else tile]
    )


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


def guarded(block: Block, facts: Facts) -> Block:
    """Skip the tiles that a piece leaves without rows, and drop the limits that it cannot reach."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, If):
            condition = facts.reduced(statement.condition)
            body = () if condition is FALSE else guarded(statement.body, facts.inside(statement))
            otherwise = () if condition is TRUE else guarded(statement.otherwise, facts)
            result += body + otherwise if condition in (TRUE, FALSE) else [If(condition, body, otherwise)]
            continue
        if not isinstance(statement, Tile):
            result.append(replace(statement, body=guarded(statement.body, facts.inside(statement))))
            continue
        axes = tuple(
            Axis(axis.variable, index(facts.simplify(axis.extent)), axis.bound) for axis in statement.axes
        )
        needed = facts.reduced(all_of(nonempty(axes)))
        tile = replace(statement, axes=axes)
        if needed is TRUE:
            result.append(tile)
        elif (
            result and isinstance(last := result[-1], If) and last.condition is needed and not last.otherwise
        ):
            result[-1] = If(needed, (*last.body, tile))
        else:
            result.append(If(needed, (tile,)))
    return tuple(result)
