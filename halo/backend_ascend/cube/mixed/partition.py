"""Cuts the Vector tiles of a block along one axis each, into pieces that do not depend on each other."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.nests import map_tiles, with_bodies
from halo.backend_ascend.selection.strips import strip_of
from halo.lang.indexing import Poly, constant, index, mentions, poly
from halo.lang.nodes import Node, Read, Tensor, reads_in, rewrite
from halo.schedule.lowering.statements import expressions_of
from halo.schedule.tiles import Allocate, Axis, Block, Buffer, Statement, Tile, statements_in, tiles_in

_RANKS = 4  # How many of a tile's outer axes are tried.


@dataclass
class Partition:
    """The axis of each tile that is cut, by `id`, and the dimension and tile length of each such buffer.

    A tile that is not cut runs whole for every piece, and a buffer that is not holds all of its elements.
    """

    axes: dict[int, Axis]
    buffers: dict[Tensor, tuple[int, int]]

    def axis_of(self, tile: Tile) -> Axis | None:
        return self.axes.get(id(tile))


def partitions(block: Block, seeds: Sequence[Tile], written: Collection[Tensor]) -> Iterator[Partition]:
    """Ways to cut `seeds` and all tiles connected to them through the buffers `written`."""
    tiles = list(tiles_in(block))
    accesses = {id(tile): [read for read in _accesses(tile) if read.source in written] for tile in tiles}
    steering = [read for each in statements_in(block) for read in reads_in(*_steering(each))]
    for rank in range(_RANKS):
        found = Partition({}, {})
        for seed in seeds:
            free = [axis for axis in seed.axes if axis.variable not in seed.reduced and axis.bound > 1]
            if free and id(seed) not in found.axes:
                found.axes[id(seed)] = free[min(rank, len(free) - 1)]
                _spread(found, tiles, accesses)
        for read in steering:
            found.buffers.pop(read.source, None)
        _prune(found, tiles, accesses)
        yield found


def is_aligned(read: Read, axis: Axis) -> bool:
    """Whether each element of `read` falls in one piece of `axis`, wherever its tile starts."""
    return _place(read, axis) is not None


def points(tile: Tile) -> int:
    return math.prod(axis.bound for axis in tile.axes)


def cut(
    block: Block, partition: Partition, piece: Node, lengths: Mapping[int, int], shrunk: Collection[Tensor]
) -> Block:
    """Piece number `piece` of `block`, in which an axis of bound `b` has the bound `lengths[b]`.

    The buffers in `shrunk` hold only one piece.
    """
    smaller: dict[Tensor, Buffer] = {}
    for buffer, (dimension, bound) in partition.buffers.items():
        if buffer in shrunk and isinstance(buffer, Buffer):
            shape = list(buffer.shape)
            shape[dimension] = index(-(-(constant(shape[dimension]) or 1) // bound) * lengths[bound])
            smaller[buffer] = replace(buffer, shape=tuple(shape))

    def rule(tile: Tile) -> list[Tile]:
        axis = partition.axis_of(tile)
        if axis is None:
            return [tile]
        length = lengths[axis.bound]
        skipped = poly(piece) * length

        def local(node: Node) -> Node:
            if not isinstance(node, Read) or node.source not in smaller:
                return node
            dimension, indices = partition.buffers[node.source][0], list(node.args)
            start = poly(indices[dimension]) - skipped - axis.variable
            indices[dimension] = index(start // axis.bound * length + axis.variable)
            return Read(smaller[node.source], indices)

        moved = strip_of(tile, axis, piece, length)
        targets = tuple(each for each in rewrite(moved.targets, local) if isinstance(each, Read))
        return [replace(moved, targets=targets, values=rewrite(moved.values, local))]

    return _allocating(map_tiles(block, rule), smaller)


def _allocating(block: Block, replacements: Mapping[Tensor, Buffer]) -> Block:
    result = [with_bodies(each, lambda inner: _allocating(inner, replacements)) for each in block]
    for position, each in enumerate(result):
        if isinstance(each, Allocate):
            result[position] = replace(
                each, buffers=tuple(replacements.get(old, old) for old in each.buffers)
            )
    return tuple(result)


def _accesses(tile: Tile) -> list[Read]:
    return [*tile.targets, *reads_in(*expressions_of(tile))]


def _steering(statement: Statement) -> list[Node]:
    return (
        [axis.extent for axis in statement.axes] if isinstance(statement, Tile) else expressions_of(statement)
    )


def _place(read: Read, axis: Axis) -> tuple[int, int] | None:
    """The one dimension along which `axis` runs through `read`, in whole tiles, and their length."""
    along = [at for at, position in enumerate(read.args) if mentions(position, [axis.variable])]
    if len(along) != 1:
        return None
    start: Poly = poly(read.args[along[0]]) - axis.variable
    aligned = not mentions(start, [axis.variable]) and all(
        factor % axis.bound == 0 for factor in start.terms.values()
    )
    return (along[0], axis.bound) if aligned else None


def _spread(found: Partition, tiles: list[Tile], accesses: dict[int, list[Read]]) -> None:
    known = -1
    while known < (known := len(found.axes) + len(found.buffers)):
        for tile in tiles:
            for read in accesses[id(tile)]:
                axis = found.axis_of(tile)
                if axis and read.source not in found.buffers and (place := _place(read, axis)):
                    found.buffers[read.source] = place
                elif not axis and read.source in found.buffers:
                    fitting = (each for each in tile.axes if _place(read, each) == found.buffers[read.source])
                    if axis := next(fitting, None):
                        found.axes[id(tile)] = axis


def _prune(found: Partition, tiles: list[Tile], accesses: dict[int, list[Read]]) -> None:
    """Leave whole every buffer that some tile uses across pieces, and every tile that writes one."""
    known = math.inf
    while known > (known := len(found.axes) + len(found.buffers)):
        for tile in tiles:
            axis, own = found.axis_of(tile), accesses[id(tile)]
            whole = any(read in tile.targets and read.source not in found.buffers for read in own)
            if axis and (whole or axis.variable in tile.reduced):
                del found.axes[id(tile)]
                axis = None
            for read in own:
                if read.source in found.buffers and (
                    not axis or _place(read, axis) != found.buffers[read.source]
                ):
                    del found.buffers[read.source]
