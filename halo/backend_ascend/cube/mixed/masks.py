"""Spares Vector tiles the cost of a mask such as that of causal attention."""

from __future__ import annotations

from dataclasses import replace

from halo.backend_ascend.cube.nests import map_tiles
from halo.backend_ascend.cube.products import slack_of
from halo.lang.indexing import at, at_most, index, is_op, mentions, poly
from halo.lang.nodes import Op, substitute, walk
from halo.lang.operations import cast
from halo.schedule.tiles import Block, If, Statement, Tile


def with_cheap_masks(block: Block) -> Block:
    return map_tiles(block, lambda tile: [_unmasked(tile)])


def _unmasked(tile: Tile) -> Statement:
    """Most tiles lie wholly on one side of a mask like `j <= i`, and then do without it."""
    for node in walk(tile.values):
        slack = slack_of(node.args[0]) if is_op(node, "where") else None
        moving = [axis for axis in tile.axes if slack and mentions(slack, [axis.variable])]
        if (
            slack is None
            or len(moving) < 2
            or any(slack.coefficient(axis.variable) not in (1, -1) for axis in moving)
        ):
            continue
        falling = [axis for axis in moving if slack.coefficient(axis.variable) == -1]
        least = at(slack, {axis.variable: poly(axis.extent) - 1 if axis in falling else 0 for axis in moving})
        lanes = poly(moving[-1].variable) * (1 if moving[-1] in falling else -1)
        # Only float32 has an order that the Vector unit can test. It holds every lane's number exactly.
        by_floats = Op("le", (cast(index(lanes), "float32"), cast(index(slack + lanes), "float32")), "bool")
        plain, masked = (
            replace(tile, values=substitute(tile.values, change))
            for change in ({node: node.args[1]}, {node.args[0]: by_floats})
        )
        return If(at_most(0, least), (plain,), (masked,))
    return tile
