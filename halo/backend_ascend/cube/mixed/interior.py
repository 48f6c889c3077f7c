"""Gives a long run of Vector tiles a second, plainer form for the usual case: full tiles and no mask."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.mixed.turns import closed, opened
from halo.backend_ascend.cube.nests import map_reads
from halo.backend_ascend.cube.products import slack_of
from halo.lang.indexing import TRUE, all_of, at, at_most, index, is_op, mentions, poly
from halo.lang.nodes import Node, Op, Read, Tensor, substitute, walk
from halo.lang.operations import cast
from halo.schedule.tiles import Block, Buffer, Tile

_WORTH_TWO_FORMS = 3  # Tiles, besides copies.


@dataclass(frozen=True)
class Forms:
    """`interior` does what `border` does wherever `condition` holds."""

    condition: Node
    interior: Block
    border: Block


def forms_of(run: Block) -> Forms | None:
    buffers, statements = opened(run)
    tiles = [each for each in statements if isinstance(each, Tile)]
    if len(tiles) < len(statements) or sum(tile.role != "copy" for tile in tiles) < _WORTH_TWO_FORMS:
        return None
    conditions = [at_most(axis.bound, axis.extent) for tile in tiles for axis in tile.axes]
    interior, border = [], []
    for tile in tiles:
        full = tuple(replace(axis, extent=index(axis.bound)) for axis in tile.axes)
        plain, masked = tile.values, tile.values
        for choice in walk(tile.values):
            if is_op(choice, "where") and (mask := _mask(choice.args[0], replace(tile, axes=full))):
                conditions.append(mask[0])
                plain, masked = (
                    substitute(plain, {choice: choice.args[1]}),
                    substitute(masked, {choice.args[0]: mask[1]}),
                )
        interior.append(replace(tile, axes=full, values=plain))
        border.append(replace(tile, values=masked))
    condition = all_of(conditions)
    return (
        None
        if condition is TRUE
        else Forms(condition, _with_own_buffers(buffers, tuple(interior)), closed(buffers, border))
    )


def _mask(condition: Node, tile: Tile) -> tuple[Node, Node] | None:
    """For a condition like `j <= i`: when it holds throughout the tile, and its cheapest form."""
    slack = slack_of(condition)
    moving = [axis for axis in tile.axes if slack and mentions(slack, [axis.variable])]
    if (
        slack is None
        or len(moving) < 2
        or any(slack.coefficient(axis.variable) not in (1, -1) for axis in moving)
    ):
        return None
    falling = [axis for axis in moving if slack.coefficient(axis.variable) == -1]
    least = at(slack, {axis.variable: axis.bound - 1 if axis in falling else 0 for axis in moving})
    lanes = poly(moving[-1].variable) * (1 if moving[-1] in falling else -1)
    # Only floats have an order that the Vector unit can test, and they hold every lane's number exactly.
    return at_most(0, least), Op(
        "le", (cast(index(lanes), "float32"), cast(index(slack + lanes), "float32")), "bool"
    )


def _with_own_buffers(buffers: Collection[Buffer], block: Block) -> Block:
    twins: dict[Tensor, Buffer] = {buffer: replace(buffer) for buffer in buffers}
    return closed(
        twins.values(), map_reads(block, lambda read: Read(twins.get(read.source, read.source), read.args))
    )
