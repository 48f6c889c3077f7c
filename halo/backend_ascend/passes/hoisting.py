"""Moves what every iteration of a loop would compute alike to before the loop."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

from halo.backend_ascend.program import Assign, Block, If, Let, Local, Loop, Routine, Statement, Together
from halo.backend_ascend.program.effects import effects_of, shared_between_sides
from halo.backend_ascend.program.traversal import on_sides, with_blocks
from halo.lang.indexing import less
from halo.lang.nodes import Tensor


def hoist_invariants(routine: Routine, largest: float = math.inf) -> Routine:
    """Needs flat scopes, named loads and `Loop.entered`.

    What is hoisted is held longer, so may not fit. Buffers of more than `largest` bytes stay where they are.
    """
    shared = shared_between_sides(routine)

    def hoist(block: Block, owner: list[Local]) -> Block:
        rebuilt: list[Statement] = []
        for statement in block:
            if isinstance(statement, Loop):
                own = list(statement.buffers)
                body = hoist(statement.body, own)
                changed = replace(statement, body=body, buffers=tuple(own))
                rebuilt += _split(statement if body == statement.body else changed, owner, shared, largest)
            elif isinstance(statement, Together):
                rebuilt.append(statement)
            else:
                rebuilt.append(with_blocks(statement, lambda inner: hoist(inner, owner)))
        return tuple(rebuilt)

    return on_sides(routine, lambda block: hoist(block, []))


def _split(loop: Loop, owner: list[Local], shared: frozenset[Tensor], largest: float) -> Block:
    """The invariant statements of `loop`, then the loop without them."""
    varying = _varying(loop, shared, largest)
    before = [each for position, each in enumerate(loop.body) if position not in varying]
    if not before:
        return (loop,)
    moved = {buffer for statement in before for buffer in effects_of(statement).writes}
    owner += [buffer for buffer in loop.buffers if buffer in moved]
    rest = replace(
        loop,
        body=tuple(each for position, each in enumerate(loop.body) if position in varying),
        buffers=tuple(buffer for buffer in loop.buffers if buffer not in moved),
    )
    if loop.entered or all(effects_of(statement).reads <= moved for statement in before):
        return (*before, rest)
    # What they read may not exist unless the loop runs.
    names = [each for each in before if isinstance(each, Let | Assign)]
    work = tuple(each for each in before if not isinstance(each, Let | Assign))
    return (*names, If(less(loop.start, loop.stop), work), rest)


def _varying(loop: Loop, shared: frozenset[Tensor], largest: float) -> set[int]:
    """The positions of the statements that must stay in the body."""
    users: dict[object, list[int]] = defaultdict(list)
    makers: dict[object, list[int]] = defaultdict(list)
    pending = []
    for position, statement in enumerate(loop.body):
        effects = effects_of(statement)
        for used in (*effects.reads, *effects.uses):
            users[used].append(position)
        for made in (*effects.writes, *effects.defines, *effects.assigns):
            makers[made].append(position)
        is_large = any(isinstance(each, Local) and each.nbytes > largest for each in effects.writes)
        if is_large or not _may_leave(statement, loop) or not shared.isdisjoint(effects.reads):
            pending.append(position)
    for made, positions in makers.items():
        # A buffer that is read and then written again holds two things in turn.
        if not set(positions).issuperset(user for user in users[made] if user < positions[-1]):
            pending += positions
    varying: set[int] = set()
    while pending:
        position = pending.pop()
        if position not in varying:
            varying.add(position)
            effects = effects_of(loop.body[position])
            for made in (*effects.writes, *effects.defines, *effects.assigns):
                pending += users.pop(made, []) + makers.pop(made, [])
    return varying


def _may_leave(statement: Statement, loop: Loop) -> bool:
    """Whether `statement` could run once for all iterations, if what it reads did not change."""
    effects = effects_of(statement)
    if effects.pinned or loop.variable in effects.uses or not effects.assigns <= effects.defines:
        return False
    if isinstance(statement, Let | Assign):
        return loop.entered or not effects.reads
    return effects.writes <= effects_of(loop).owns
