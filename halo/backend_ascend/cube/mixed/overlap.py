"""Lets the Cube start on the next iteration while the Vector cores prepare its next operand.

In a chain Cube, Vector, Cube each side would otherwise wait for the other. Every turn of the Cube that
follows one of the Vector cores starts a phase, and each phase runs some iterations behind the one before.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from halo.backend_ascend.cube.edits import Held
from halo.backend_ascend.cube.mixed.rings import Ring
from halo.backend_ascend.cube.mixed.turns import SIDES, closed, conflict, only, opened, side_of, turns_in
from halo.backend_ascend.cube.nests import (
    Selected,
    block_at,
    map_reads,
    read_by,
    with_bodies,
    written_by,
)
from halo.backend_ascend.program import Local
from halo.backend_ascend.traversal import locals_in
from halo.lang.indexing import all_of, at_most, index, less, poly
from halo.lang.nodes import Read, Tensor
from halo.schedule.tiles import Block, Buffer, If, Loop, Statement, tiles_in


def overlapped(block: Block, rings: list[Ring]) -> Block:
    result: list[Statement] = []
    for statement in block:
        statement = with_bodies(statement, lambda inner: overlapped(inner, rings))
        chain = isinstance(statement, Loop) and statement.depth > 1 and _in_phases(statement, rings)
        result += chain or (statement,)
    return tuple(result)


def _in_phases(loop: Loop, rings: list[Ring]) -> Block | None:
    buffers, statements = opened(loop.body)
    phases, lag = _phases(statements), loop.depth - 1
    passed = [ring for ring in rings if ring.buffer in buffers and ring.channel]
    if len(phases) < 2 or not _are_independent(phases, buffers, [ring.memory for ring in passed]):
        return None
    for ring in passed:
        assert ring.channel
        ring.channel.deepen(_lifetime(ring.memory, phases) * lag + 1)
    versions: dict[Tensor, Buffer] = {
        buffer: Buffer(buffer.name, (index(span * lag + 1), *buffer.shape), buffer.dtype)
        for buffer in buffers
        if (span := _lifetime(buffer, phases))
    }

    def versioned(read: Read) -> Read:
        if read.source not in versions:
            return read
        new = versions[read.source]
        return Read(new, (index((poly(loop.variable) - loop.start) % new.shape[0]), *read.args))

    longest = (len(phases) - 1) * lag
    own = [buffer for buffer in buffers if buffer not in versions]
    body = tuple(
        _behind(loop, _allocating(own, map_reads(phase, versioned)), at * lag, longest)
        for at, phase in enumerate(phases)
    )
    return closed(
        versions.values(), [replace(loop, stop=index(poly(loop.stop) + longest), body=body, known=())]
    )


def _allocating(buffers: Sequence[Buffer], phase: Block) -> Block:
    """`phase` with those of `buffers` that it uses."""
    used = {*read_by(phase), *written_by(phase), *_locals_in(phase)}
    return closed(
        (each for each in buffers if (each.local if isinstance(each, Held) else each) in used), phase
    )


def _locals_in(phase: Block) -> list[Local]:
    return locals_in(
        tuple(each for tile in tiles_in(phase) if isinstance(tile, Selected) for each in tile.code)
    )


def _are_independent(phases: list[Block], own: Sequence[Buffer], rings: Sequence[Buffer]) -> bool:
    """Whether phases share only what can be kept once for each iteration: the body's `own` UB, and rings."""
    if any(conflict(first, second, [*own, *rings]) for first, second in itertools.combinations(phases, 2)):
        return False
    if any(_lifetime(ring, [only(side, phase) for phase in phases]) for ring in rings for side in SIDES):
        return False
    uses = Counter(local for phase in phases for local in _locals_in(phase))
    return all(uses[each.local] <= 1 for each in own if isinstance(each, Held) and each.local)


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


def _lifetime(buffer: Buffer, phases: list[Block]) -> int:
    """The phases from the first use of `buffer` to its last."""
    users = [number for number, phase in enumerate(phases) if buffer in read_by(phase) | written_by(phase)]
    return users[-1] - users[0] if users else 0


def _behind(loop: Loop, phase: Block, lag: int, longest: int) -> If:
    """`phase`, `lag` iterations behind in a loop that is `longest` iterations longer than `loop`."""
    own = poly(loop.variable) - lag
    running = [at_most(loop.start, own)] * (lag > 0) + [less(own, loop.stop)] * (lag < longest)
    return If(all_of(running), block_at(phase, {loop.variable: own}) if lag else phase)
