"""Copies what the Cube has left in a ring into UB, next to the Vector tiles that read it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from halo.backend_ascend.cube.mixed.turns import closed, only, opened
from halo.backend_ascend.cube.nests import reads_of, substituted, with_bodies
from halo.lang.indexing import constant, index, is_op, mentions, poly
from halo.lang.nodes import Node, Read, Variable, reads_in, substitute, walk
from halo.schedule.tiles import Axis, Block, Buffer, Statement, Tile, tiles_in


def with_arrivals(turn: Block, buffer: Buffer, in_ring: Callable[[Read], Read]) -> Block:
    """Tiles that read boxes of `buffer` get just those; otherwise the whole of it is copied first."""
    vector = only("vector", turn)
    reads = {read for read in reads_of(vector) if read.source is buffer}
    if not reads:
        return turn
    pairs = [(tile, read) for tile in tiles_in(vector) for read in reads_in(*tile.values) if read in reads]
    in_values = {read for _, read in pairs} == reads
    if in_values and all(_box_of(read, tile) is not None for tile, read in pairs):
        return _by_boxes(turn, buffer, in_ring)
    axes = tuple(
        Axis(Variable(f"{buffer.name}{at}"), extent, constant(extent) or 1)
        for at, extent in enumerate(buffer.shape)
    )
    element = Read(buffer, (axis.variable for axis in axes))
    return (_copy(buffer.name, axes, element, in_ring(element)), *turn)


def _by_boxes(block: Block, buffer: Buffer, in_ring: Callable[[Read], Read]) -> Block:
    buffers, statements = opened(block)
    arrived: dict[tuple[Node, ...], Buffer] = {}
    result: list[Statement] = []
    for statement in statements:
        if not isinstance(statement, Tile):
            result.append(with_bodies(statement, lambda inner: _by_boxes(inner, buffer, in_ring)))
            continue
        local: dict[Node, Node] = {}
        for read in reads_in(*statement.values) if statement.unit != "cube" else ():
            axes = _box_of(read, statement) if read.source is buffer else None
            if axes is None:
                continue
            if all(axis.bound == 1 for axis in axes) and not _is_always_read(read, statement):
                # The scalar unit would copy it, and may load only what the Cube has computed.
                local[read] = in_ring(read)
                continue
            variables = [axis.variable for axis in axes]
            key = (
                *substituted([read], dict(zip(variables, _PLACES, strict=False))),
                *(axis.extent for axis in axes),
            )
            if key not in arrived:
                arrived[key] = Buffer(buffer.name, tuple(index(axis.bound) for axis in axes), buffer.dtype)
                result.append(_copy(statement.stage, axes, Read(arrived[key], variables), in_ring(read)))
            local[read] = Read(arrived[key], variables)
        result.append(replace(statement, values=substitute(statement.values, local)) if local else statement)
    return closed((*buffers, *arrived.values()), result)


_PLACES = [Variable(f"axis{number}") for number in range(16)]


def _is_always_read(read: Read, tile: Tile) -> bool:
    return read in walk(tile.values, lambda node: not is_op(node, "where"))


def _box_of(read: Read, tile: Tile) -> tuple[Axis, ...] | None:
    """The axes along which `read` runs through a box that lies within its buffer."""
    assert read.source.shape is not None
    always = _is_always_read(read, tile)
    axes: list[Axis] = []
    for position, extent in zip(read.args, read.source.shape, strict=True):
        moving = [axis for axis in tile.axes if mentions(position, [axis.variable])]
        if len(moving) > 1 or any(
            axis in axes or poly(position).coefficient(axis.variable) != 1 for axis in moving
        ):
            return None
        inside = (
            position is moving[0].variable and moving[0].bound <= (constant(extent) or 0)
            if moving
            else constant(position) == 0
        )
        if not always and not inside:
            return None
        axes += moving
    return tuple(axes)


def _copy(stage: str, axes: tuple[Axis, ...], target: Read, source: Read) -> Tile:
    return Tile(
        stage, "vector" if axes else "scalar", "copy", axes, (target,), (source,), formula="from the Cube"
    )
