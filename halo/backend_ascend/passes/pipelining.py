"""Makes the copies of one iteration overlap the computing of another.

The scalar unit issues far ahead of the pipes, so it is mostly enough that successive iterations use
different buffers; the flags that are derived later then let each pipe run as far as it safely can.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from halo.backend_ascend.program import (
    Assign,
    Block,
    Call,
    If,
    Let,
    Local,
    Loop,
    Routine,
    Statement,
    Together,
)
from halo.backend_ascend.program.effects import Effects, effects_of
from halo.backend_ascend.program.traversal import (
    COPY_PIPES,
    blocks_in,
    calls_in,
    loads_of,
    on_sides,
    statements_in,
    transform,
    views_of,
    with_blocks,
)
from halo.lang.nodes import Variable

# Beyond this many flags of one kind, a loop's stores are issued together so that they share one.
_MOST_SEPARATE_FLAGS = 4
# Each iteration that a pipe may be ahead takes an event id, so further copies add nothing.
MOST_AHEAD = 5


def count_copies(routine: Routine) -> Routine:
    """Give the buffers that copies pass through the depth of the nearest loop that asks for one."""
    copied = copied_buffers(routine.vector + routine.cube)
    copies: dict[Local, int] = {}

    def visit(block: Block, depth: int) -> None:
        for statement in block:
            inner_depth = depth
            if isinstance(statement, Loop):
                inner_depth = statement.depth if statement.depth > 1 else depth
                for buffer in statement.buffers:
                    copies[buffer] = buffer.copies or (inner_depth if buffer in copied else 1)
            for inner in blocks_in(statement):
                visit(inner, inner_depth)

    visit(routine.vector + routine.cube, 1)
    return replace(routine, copies={buffer: count for buffer, count in copies.items() if count > 1})


def copied_buffers(block: Block) -> set[Local]:
    views = (view for call in calls_in(block) if call.pipe in COPY_PIPES for view in views_of(call))
    return {view.buffer for view in views if isinstance(view.buffer, Local)}


def overlap_copies(routine: Routine) -> Routine:
    """Order each pipelined body as loads, computing, stores. A buffer outside all loops keeps one copy."""
    loops = [each for each in statements_in(routine.vector + routine.cube) if isinstance(each, Loop)]
    copies = {each: routine.copies[each] for loop in loops for each in loop.buffers if each in routine.copies}

    def rule(statement: Statement) -> Block:
        if not isinstance(statement, Loop) or not statement.body:
            return (statement,)
        rotating = {buffer: copies[buffer] for buffer in statement.buffers if buffer in copies}
        name = f"{statement.variable.name} slot"
        counts = {*rotating.values(), *(min(each, MOST_AHEAD) for each in rotating.values())}
        slots = {count: Variable(name, dtype="int64") for count in sorted(counts)}
        body = _in_phases(statement.body, rotating) if rotating else statement.body
        return (replace(statement, body=_with_guard_marked(body), slots=slots),)

    return replace(on_sides(routine, lambda block: transform(block, rule)), copies=copies)


def _with_guard_marked(body: Block) -> Block:
    """An `If` around all of a body only takes iterations out, so the flags can stay inside it."""
    *names, last = body
    if (
        isinstance(last, If)
        and not last.otherwise
        and all(isinstance(each, Let) and not loads_of(each) for each in names)
    ):
        return (*names, replace(last, regular=True))
    return body


def _in_phases(body: Block, rotating: dict[Local, int]) -> Block:
    inside = partial(_in_phases, rotating=rotating)
    body = tuple(with_blocks(each, inside) if isinstance(each, If) else each for each in body)
    loads = [each for each in body if _is_copy(each, "MTE2") and effects_of(each).writes <= rotating.keys()]
    body = _advance(body, _with_their_names(loads, body))
    stores = [each for each in body if _is_copy(each, "MTE3") and effects_of(each).reads <= rotating.keys()]
    if len(stores) * max(rotating.values()) > _MOST_SEPARATE_FLAGS:
        body = _advance(body[::-1], stores)[::-1]
    return body


def _with_their_names(loads: list[Statement], body: Block) -> list[Statement]:
    """`loads`, and the statements of `body` that name what they use without reading on chip."""
    wanted = {variable for each in loads for variable in effects_of(each).uses}
    chosen = list(loads)
    for statement in reversed(body):
        effects = effects_of(statement)
        is_free = not effects.assigns and not any(isinstance(each, Local) for each in effects.reads)
        if isinstance(statement, Let | Assign) and statement.variable in wanted and is_free:
            chosen.append(statement)
            wanted |= effects.uses
    return chosen


def _is_copy(statement: Statement, pipe: str) -> bool:
    effects = effects_of(statement)
    return isinstance(statement, Call | Together | If) and effects.pipes == {pipe} and not effects.pinned


def _advance(body: Block, chosen: list[Statement]) -> Block:
    """Move each of `chosen` as far towards the start as it can go, keeping their order."""
    ordered: list[Statement] = []
    floor, wanted = 0, set(map(id, chosen))
    for statement in body:
        position = len(ordered)
        if id(statement) in wanted:
            effects = effects_of(statement)
            while position > floor and _commute(effects, effects_of(ordered[position - 1])):
                position -= 1
            floor = position + 1
        ordered.insert(position, statement)
    return tuple(ordered)


def _commute(first: Effects, second: Effects) -> bool:
    return not second.pinned and _unseen_by(first, second) and _unseen_by(second, first)


def _unseen_by(maker: Effects, other: Effects) -> bool:
    return (
        maker.writes.isdisjoint(other.reads)
        and maker.writes.isdisjoint(other.writes)
        and maker.defines.isdisjoint(other.uses)
        and maker.assigns.isdisjoint(other.uses)
    )
