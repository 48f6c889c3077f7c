"""Lets the Cube start on the next iteration while the Vector cores prepare its next operand.

In a chain Cube, Vector, Cube each side would otherwise wait for the other. Every turn of the Cube that
follows one of the Vector cores starts a phase, and each phase runs some iterations behind the one before.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace

from halo.backend_ascend.cube.edits import Held
from halo.backend_ascend.cube.mixed.rings import Ring
from halo.backend_ascend.cube.mixed.turns import closed, conflict, only, opened, side_of, turns_in
from halo.backend_ascend.cube.nests import (
    Selected,
    map_reads,
    read_by,
    substituted,
    tile_at,
    with_bodies,
    written_by,
)
from halo.backend_ascend.traversal import instantiate, locals_in
from halo.lang.indexing import Poly, all_of, at_most, index, less, poly
from halo.lang.nodes import Node, Read, Variable
from halo.schedule.tiles import Block, Buffer, If, Loop, Statement, Tile, tiles_in


def overlapped(block: Block, rings: list[Ring]) -> Block:
    result: list[Statement] = []
    for statement in block:
        statement = with_bodies(statement, lambda inner: overlapped(inner, rings))
        chain = isinstance(statement, Loop) and statement.depth > 1 and _in_phases(statement, rings)
        result += chain or (statement,)
    return tuple(result)


def _in_phases(loop: Loop, rings: list[Ring]) -> Block | None:
    buffers, statements = opened(loop.body)
    phases = _phases(statements)
    passed = [ring for ring in rings if ring.buffer in buffers and ring.producer]
    apart = [*buffers, *(ring.memory for ring in passed)]
    if len(phases) < 2 or any(conflict(*pair, apart) for pair in itertools.combinations(phases, 2)):
        return None
    if any(
        len(_using(ring.memory, [only(side, phase) for phase in phases])) > 1
        for ring in passed
        for side in (ring.producer, ring.consumer)
        if side
    ):
        return None
    held = [
        {each for tile in tiles_in(phase) if isinstance(tile, Selected) for each in locals_in(tile.code)}
        for phase in phases
    ]
    if any(
        first & second & {each.local for each in buffers if isinstance(each, Held)}
        for first, second in itertools.combinations(held, 2)
    ):
        return None
    lag = loop.depth - 1
    for ring in passed:
        users = _using(ring.memory, phases)
        ring.deepen((users[-1] - users[0]) * lag + 1)
    versions = {}
    for buffer in buffers:
        if len(users := _using(buffer, phases)) > 1:
            versions[buffer] = Buffer(
                buffer.name, (index((users[-1] - users[0]) * lag + 1), *buffer.shape), buffer.dtype
            )

    def versioned(read: Read) -> Read:
        new = versions.get(read.source)  # type: ignore[call-overload]
        return (
            Read(new, (index((poly(loop.variable) - loop.start) % new.shape[0]), *read.args)) if new else read
        )

    body = [
        _behind(loop, map_reads(phase, versioned), number * lag, (len(phases) - 1) * lag)
        for number, phase in enumerate(phases)
    ]
    stop = index(poly(loop.stop) + (len(phases) - 1) * lag)
    inner = closed((buffer for buffer in buffers if buffer not in versions), body)
    return closed(versions.values(), [replace(loop, stop=stop, body=inner, known=())])


def _phases(statements: Block) -> list[Block]:
    """The statements by phase; a single phase if there is no round trip to overlap."""
    turns = turns_in(statements)
    sides = [side_of(turn[0]) for turn in turns]
    if None in sides or len(turns) < 3:
        return [statements]
    phases: list[Block] = [()]
    for side, turn in zip(sides, turns, strict=True):
        if (
            side == "cube"
            and phases[-1]
            and (conflict(only("vector", phases[-1]), turn) or "cube" in map(side_of, phases[-1]))
        ):
            phases.append(())
        phases[-1] += turn
    return phases


def _using(buffer: Buffer, phases: list[Block]) -> list[int]:
    return [number for number, phase in enumerate(phases) if buffer in read_by(phase) | written_by(phase)]


def _behind(loop: Loop, phase: Block, lag: int, longest: int) -> If:
    """`phase`, `lag` iterations behind in a loop that is `longest` iterations longer than `loop`."""
    own = poly(loop.variable) - lag
    running = [at_most(loop.start, own)] * (lag > 0) + [less(own, loop.stop)] * (lag < longest)
    return If(all_of(running), _shifted(phase, {loop.variable: own}) if lag else phase)


def _shifted(block: Block, values: Mapping[Variable, Poly]) -> Block:
    def moved(node: Node) -> Node:
        return substituted([node], values)[0]

    result: list[Statement] = []
    for statement in block:
        statement = with_bodies(statement, lambda inner: _shifted(inner, values))
        if isinstance(statement, Selected):
            statement = replace(
                statement, code=instantiate(statement.code, {old: index(new) for old, new in values.items()})
            )
        if isinstance(statement, Tile):
            statement = tile_at(statement, values)
        elif isinstance(statement, If):
            statement = replace(statement, condition=moved(statement.condition))
        elif isinstance(statement, Loop):
            bounds = (index(moved(each)) for each in (statement.start, statement.stop))
            statement = replace(
                statement, start=next(bounds), stop=next(bounds), known=tuple(map(moved, statement.known))
            )
        result.append(statement)
    return tuple(result)
