"""Gives a long run of Vector tiles a second, plainer form for the usual case: full tiles and no mask."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.mixed.turns import closed, opened
from halo.backend_ascend.cube.nests import in_gm, map_reads
from halo.lang.indexing import TRUE, all_of, at, at_most, index, is_op, mentions, negate, poly
from halo.lang.nodes import Const, Node, Op, Read, Tensor, reads_in, substitute, walk
from halo.lang.operations import cast
from halo.schedule.conditions import flatten, slack_of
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
        plain: dict[Node, Node] = {}
        masked: dict[Node, Node] = {}
        for choice in (node for node in walk(tile.values) if is_op(node, "where")):
            usual, rare = choice.args[1:]
            flipped = _is_filler(usual, rare)
            parts = flatten(negate(choice.args[0]) if flipped else choice.args[0])
            masks = [mask for part in parts if (mask := _mask(part, replace(tile, axes=full)))]
            if len(masks) == len(parts):
                usual, rare = (rare, usual) if flipped else (usual, rare)
                conditions += [throughout for throughout, _ in masks]
                plain[choice] = usual
                masked[choice] = Op("where", (all_of(form for _, form in masks), usual, rare), choice.dtype)
        interior.append(replace(tile, axes=full, values=_replaced(tile.values, plain)))
        border.append(replace(tile, values=_replaced(tile.values, masked)))
    condition = all_of(conditions)
    return (
        None
        if condition is TRUE
        else Forms(condition, _with_own_buffers(buffers, tuple(interior)), closed(buffers, border))
    )


def _is_filler(value: Node, other: Node) -> bool:
    """Whether `value` is what a mask puts in, as -inf is beside a score or beside 0."""
    return isinstance(value, Const) and (not isinstance(other, Const) or abs(value.value) > abs(other.value))


def _replaced(values: tuple[Node, ...], choices: Mapping[Node, Node]) -> tuple[Node, ...]:
    """`choices` come inner ones first, and each replacement may hold earlier ones."""
    done: dict[Node, Node] = {}
    for old, new in choices.items():
        done[old] = substitute([new], done)[0]
    return substitute(values, done)


def _mask(condition: Node, tile: Tile) -> tuple[Node, Node] | None:
    """For a condition like `j <= i`: when it holds throughout the tile, and its cheapest form."""
    slack = slack_of(condition)
    moving = [axis for axis in tile.axes if slack and mentions(slack, [axis.variable])]
    if slack is None or not moving or any(slack.coefficient(a.variable) not in (1, -1) for a in moving):
        return None
    if any(not in_gm(element.source) for element in reads_in(condition)):  # The run may compute it.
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
