"""Cuts a tile where a `where` changes sides, so that each piece reads and computes one side alone."""

from __future__ import annotations

from dataclasses import dataclass, replace

from halo.backend_ascend.vector.access import affine, axes_in, buffer_of, has_no_floats
from halo.backend_ascend.vector.shapes.layouts import Layouts, granule_of
from halo.backend_ascend.vector.shapes.shaping import substituted, without_unit_axes
from halo.backend_ascend.vector.strided import resized, restricted, variables_of
from halo.lang.indexing import (
    FALSE,
    TRUE,
    Poly,
    all_of,
    at_most,
    ceildiv,
    is_loaded,
    is_op,
    less,
    maximum,
    minimum,
    negate,
    poly,
)
from halo.lang.nodes import Const, Node, Read, reads_in, walk
from halo.schedule.conditions import slack_of
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis, Tile

_MOST_PIECES = 8
_NARROWEST = 32  # Elements. Narrower pieces cost more in short bursts than a Select does.


@dataclass(frozen=True)
class Piece:
    """A part of a tile that exists if `condition` holds."""

    tile: Tile
    condition: Node = TRUE


def pieces_of(tile: Tile, layouts: Layouts, facts: Facts) -> list[Piece]:
    """The pieces that change something. All their reads are to come before their writes."""
    done: list[Piece] = []
    pending = [Piece(tile)]
    while pending:
        piece = pending.pop(0)
        room = len(done) + len(pending) + 1 < _MOST_PIECES
        parts = _parts(piece.tile, layouts, facts.assuming(piece.condition)) if room else None
        if parts is None:
            done.append(piece)
        else:
            pending[:0] = [
                replace(part, condition=all_of([piece.condition, part.condition])) for part in parts
            ]
    return [piece for piece in done if piece.tile.combiner or piece.tile.values != piece.tile.targets]


def _parts(tile: Tile, layouts: Layouts, facts: Facts) -> list[Piece] | None:
    variables = variables_of(tile.axes)
    for choice in reversed(list(walk(tile.values, lambda node: not isinstance(node, Read)))):
        if not is_op(choice, "where"):
            continue
        condition, *sides = choice.args
        reading = [any(axes_in(read, variables) for read in reads_in(side)) for side in sides]
        keeps = choice in tile.values and any(side in tile.targets for side in sides)
        if not axes_in(condition, variables):
            if (keeps or (choice in tile.values and any(reading))) and _is_settled(condition, layouts):
                return [
                    Piece(_deciding(tile, condition, TRUE), condition),
                    Piece(_deciding(tile, condition, FALSE), negate(condition)),
                ]
        elif keeps or all(reading):
            for test in walk([condition], lambda node: is_op(node, "and", "or", "not")):
                parts = None if is_op(test, "not") else _cut(tile, test, layouts, facts)
                if parts is not None:
                    return parts
    return None


def _is_settled(condition: Node, layouts: Layouts) -> bool:
    """Whether the scalar unit can test `condition` at any time, and always finds the same."""
    buffers = [buffer_of(read) for read in reads_in(condition)]
    return has_no_floats(condition) and not any(
        each.memory == "UB" or layouts.is_written(each) for each in buffers
    )


def _deciding(tile: Tile, test: Node, outcome: Node) -> Tile:
    return substituted(tile, tile.axes, {test: outcome})


def _cut(tile: Tile, test: Node, layouts: Layouts, facts: Facts) -> list[Piece] | None:
    """The pieces before and after the position along one axis at which `test` changes."""
    room = slack_of(test)
    axes = restricted(tile.axes, axes_in(test, variables_of(tile.axes)))
    if room is None or len(axes) != 1 or is_loaded(room):
        return None
    outcome = facts.inside(tile).reduced(at_most(0, room) if is_loaded(test) else test)
    if isinstance(outcome, Const):
        return [Piece(_deciding(tile, test, outcome))]
    (axis,) = axes
    parts = affine(room, {axis.variable})
    step = parts.step(axis.variable)
    if not step or axis.variable in tile.reduced:
        return None
    position = ceildiv(-parts.offset, step) if step > 0 else parts.offset // -step + 1
    if not _is_worth_cutting(tile, axis, position, layouts):
        return None
    simplify, (before, after) = facts.simplify, (FALSE, TRUE) if step > 0 else (TRUE, FALSE)
    start = simplify(maximum(position, 0))
    return [
        *_piece(
            _deciding(tile, test, before), axis, poly(0), simplify(minimum(position, axis.extent)), facts
        ),
        *_piece(_deciding(tile, test, after), axis, start, poly(axis.extent), facts),
    ]


def _is_worth_cutting(tile: Tile, axis: Axis, position: Poly, layouts: Layouts) -> bool:
    """Not if it leaves slivers of rows, or has a buffer in UB start in the middle of a block."""
    granule = granule_of(tile)
    for read in reads_in(*tile.targets, *tile.values):
        step = affine(layouts.address_of(read), {axis.variable}).step(axis.variable)
        if buffer_of(read).memory == "UB" and any(
            each % granule for each in (position * (step or 0)).terms.values()
        ):
            return False
        cut = position.constant
        if (
            step == 1
            and len(tile.axes) > 1
            and min(axis.bound // 2 if cut is None else min(cut, axis.bound - cut), _NARROWEST) < _NARROWEST
        ):
            return False
    return True


def _piece(tile: Tile, axis: Axis, start: Poly, stop: Poly, facts: Facts) -> list[Piece]:
    exists = facts.reduced(less(start, stop))
    if exists is FALSE:
        return []
    most = facts.range(stop - start)[1]
    axes = resized(
        tile.axes, axis.variable, stop - start, min(axis.bound - (start.constant or 0), most or axis.bound)
    )
    return [
        Piece(
            without_unit_axes(substituted(tile, axes, {axis.variable: (start + axis.variable).node})), exists
        )
    ]
