"""Cuts Vector tiles into strips where their operands fit UB but their temporaries do not.

A schedule answers for the buffers that it names or copies. How many temporaries an expression takes is the
back end's own affair, so running out of room for those is no reason to refuse it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from halo.backend_ascend.program import BYTES
from halo.lang.indexing import ceildiv, constant, index, mentions, minimum, poly
from halo.lang.nodes import Node, Read, Variable, reads_in, rewrite, substitute
from halo.schedule.tiles import Allocate, Axis, Block, If, Loop, Statement, Tile

_LANE_GRANULE = 64


def operand_bytes(block: Block, depth: int = 1) -> int:
    """The least that `block` holds at one time: its buffers, and what its largest tile copies."""
    needs = [0]
    for statement in block:
        if isinstance(statement, Tile):
            needs.append(_copied_bytes(statement) * depth)
            continue
        buffers = statement.buffers if isinstance(statement, Allocate) else ()
        held = sum(math.prod(constant(n) or 1 for n in each.shape) * BYTES[each.dtype] for each in buffers)
        needs.append(held + operand_bytes(statement.body, max(depth, getattr(statement, "depth", 1))))
    return max(needs)


def in_strips(block: Block, count: int) -> Block:
    """`block` with each tile that allows it as a loop over about `count` strips."""
    return tuple(_in_strips(statement, count) for statement in block)


def _copied_bytes(tile: Tile) -> int:
    boxes: dict[object, int] = {}
    for read in reads_in(*tile.targets, *tile.values):
        if getattr(read.source, "memory", "") == "GM":
            elements = math.prod(axis.bound for axis in tile.axes if mentions(read, [axis.variable]))
            key = read.source, read in tile.targets
            boxes[key] = max(boxes.get(key, 0), elements * BYTES[read.dtype])
    return sum(boxes.values())


def _in_strips(statement: Statement, count: int) -> Statement:
    if isinstance(statement, If):
        return If(
            statement.condition, in_strips(statement.body, count), in_strips(statement.otherwise, count)
        )
    if not isinstance(statement, Tile):
        return replace(statement, body=in_strips(statement.body, count))
    tile = statement
    axis = next((each for each in tile.axes if each.variable not in tile.reduced and each.bound > 1), None)
    written = {target.source for target in tile.targets}
    # A tile reads all before it writes, which its strips would not.
    overlaps = any(read.source in written and read not in tile.targets for read in reads_in(*tile.values))
    return tile if axis is None or overlaps or tile.role == "copy" else _cut(tile, axis, count)


def _cut(tile: Tile, axis: Axis, count: int) -> Loop:
    granule = _LANE_GRANULE if axis.bound >= count * _LANE_GRANULE else 1
    size = math.ceil(axis.bound / count / granule) * granule
    strip = Variable(f"{axis.variable.name}_strip")
    return Loop(
        tile.stage, strip, index(0), ceildiv(axis.extent, size).node, (strip_of(tile, axis, strip, size),)
    )


def strip_of(tile: Tile, axis: Axis, number: Node, length: int) -> Tile:
    """The part of `tile` in strip `number` of those that are `length` long along `axis`."""
    first, whole = poly(number) * length, constant(axis.extent)
    extent = poly(length) if whole and whole % length == 0 else minimum(length, poly(axis.extent) - first)

    def moved(roots: Sequence[Node]) -> tuple[Node, ...]:
        shifted = substitute(roots, {axis.variable: index(first + axis.variable)})
        return rewrite(
            shifted, lambda node: node.with_args([*map(index, node.args)]) if isinstance(node, Read) else node
        )

    return replace(
        tile,
        axes=tuple(Axis(axis.variable, extent.node, length) if each is axis else each for each in tile.axes),
        targets=tuple(each for each in moved(tile.targets) if isinstance(each, Read)),
        values=moved(tile.values),
        known=moved(tile.known),
    )
