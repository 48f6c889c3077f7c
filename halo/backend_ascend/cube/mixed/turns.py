"""Sees a block as turns that the two kinds of core take."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Literal

from halo.backend_ascend.cube.nests import map_tiles, read_by, with_bodies, written_by
from halo.schedule.tiles import Allocate, Block, Buffer, Statement, Tile, tiles_in

Side = Literal["cube", "vector"]
SIDES: tuple[Side, Side] = ("cube", "vector")


def other_side(side: Side) -> Side:
    return SIDES[side == "cube"]


def side_of(statement: Statement) -> Side | None:
    """The kind of core that runs all of `statement`; None if both have a part in it."""
    sides = {_side(tile) for tile in tiles_in([statement])}
    return sides.pop() if len(sides) == 1 else None


def only(side: Side, block: Block) -> Block:
    return map_tiles(block, lambda tile: [tile] * (_side(tile) == side))


def turns_in(statements: Iterable[Statement]) -> list[Block]:
    """Successive statements of one side; one that is of both stands alone."""
    turns: list[Block] = []
    for side, group in itertools.groupby(statements, side_of):
        turn = tuple(group)
        turns += [turn] if side else [(statement,) for statement in turn]
    return turns


def opened(block: Block) -> tuple[tuple[Buffer, ...], Block]:
    """The buffers that `block` allocates directly, and its statements without those `Allocate`s."""
    buffers: list[Buffer] = []
    statements: list[Statement] = []
    for statement in block:
        if isinstance(statement, Allocate):
            held, inner = opened(statement.body)
            buffers += [*statement.buffers, *held]
            statements += inner
        else:
            statements.append(statement)
    return tuple(buffers), tuple(statements)


def closed(buffers: Iterable[Buffer], statements: Iterable[Statement]) -> Block:
    held, body = tuple(buffers), tuple(statements)
    return (Allocate(held, body),) if held and body else body


def in_few_turns(block: Block) -> Block:
    """Move each Vector statement up to the earliest turn that it can join, so that less is kept."""
    buffers, statements = opened(block)
    ordered: list[Statement] = []
    for statement in (with_bodies(each, in_few_turns) for each in statements):
        position = len(ordered)
        if side_of(statement) == "vector":
            earliest = max(
                (at + 1 for at, each in enumerate(ordered) if conflict([each], [statement])), default=0
            )
            sides = [*map(side_of, ordered), None]
            ends = (at for at in range(max(earliest, 1), position) if sides[at - 1] == "vector" != sides[at])
            position = next(ends, position)
        ordered.insert(position, statement)
    return closed(buffers, ordered)


def conflict(first: Iterable[Statement], second: Iterable[Statement], apart: Iterable[Buffer] = ()) -> bool:
    """Whether one writes a buffer that the other uses, those that are kept `apart` aside."""
    first, second = tuple(first), tuple(second)
    shared = written_by(first) & (read_by(second) | written_by(second)) | read_by(first) & written_by(second)
    return bool(shared.difference(apart))


def _side(tile: Tile) -> Side:
    return "cube" if tile.unit == "cube" else "vector"
