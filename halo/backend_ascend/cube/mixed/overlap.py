"""Lets the Cube start on the next iteration while the Vector cores prepare its next operand.

In a chain Cube, Vector, Cube each side would otherwise wait for the other. So each phase runs some
iterations behind the one before, and where it can, it stays behind from one task to the next.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend import program
from halo.backend_ascend.cube.edits import Held
from halo.backend_ascend.cube.mixed.phases import Phases, phases_of, used_in
from halo.backend_ascend.cube.mixed.rings import MOST_PLACES, Ring, Signal, signal
from halo.backend_ascend.cube.mixed.turns import SIDES, closed, conflict, only, opened, side_of
from halo.backend_ascend.cube.nests import block_at, with_bodies
from halo.backend_ascend.program import CORE, CORES, Assign, Let
from halo.lang.indexing import (
    FALSE,
    Index,
    Poly,
    all_of,
    at,
    at_most,
    ceildiv,
    equal,
    index,
    less,
    maximum,
    poly,
    select,
)
from halo.lang.nodes import Node, Variable
from halo.schedule.tiles import Block, Buffer, If, Loop, Parallel, Statement, tiles_in


def overlapped(block: Block, rings: Sequence[Ring]) -> Block:
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Parallel) and (task := _task_of(statement, rings)):
            result += _across_tasks(statement, task)
            continue
        statement = with_bodies(statement, lambda inner: overlapped(inner, rings))
        phases = (
            phases_of(statement.body, rings) if isinstance(statement, Loop) and statement.depth > 1 else None
        )
        result += _within_loop(statement, phases) if phases and isinstance(statement, Loop) else [statement]
    return tuple(result)


def _within_loop(loop: Loop, phases: Phases) -> Block:
    # A ring needs a place for each iteration from the phase that fills it to the one that empties it.
    lag = min(loop.depth - 1, max(1, (MOST_PLACES - 1) // (len(phases.blocks) - 1)))
    blocks, lasting = phases.apart(lag, lambda _: poly(loop.variable) - loop.start)
    longest, body = (len(blocks) - 1) * lag, []
    for number, block in enumerate(blocks):
        own = poly(loop.variable) - number * lag
        running = [at_most(loop.start, own)] * (number > 0) + [less(own, loop.stop)] * (
            number * lag < longest
        )
        body.append(If(all_of(running), block_at(block, {loop.variable: own}) if number else block))
    return closed(lasting, [replace(loop, stop=index(poly(loop.stop) + longest), body=tuple(body), known=())])


@dataclass(frozen=True)
class _Task:
    """An iteration of a `Parallel`: `before`, then a loop of two phases, then `after`."""

    buffers: tuple[Buffer, ...]
    before: Block
    loop: Loop
    phases: Phases
    after: Block


def _task_of(parallel: Parallel, rings: Sequence[Ring]) -> _Task | None:
    buffers, statements = opened(parallel.body)
    shared = [at for at, each in enumerate(statements) if side_of(each) is None]
    if not shared:  # The task is one step.
        buffers, shared = (), [0]
        statements = (
            Loop(parallel.stage, Variable("step"), index(0), index(1), parallel.body, parallel.depth),
        )
    loop, before, after = statements[shared[0]], statements[: shared[0]], statements[shared[0] + 1 :]
    if (
        not isinstance(loop, Loop)
        or loop.depth != 2
        or any(isinstance(each, Signal) for each in tiles_in(before + after))
    ):
        return None
    phases = phases_of(loop.body, rings)
    if phases is None or len(phases.blocks) != 2 or only("cube", after):
        return None
    early, late = (
        (*only("cube", before), *phases.blocks[0]),
        (*only("vector", before), *phases.blocks[1], *after),
    )
    own = [*phases.buffers, *(ring.memory for ring in phases.rings)]
    held = [each for each in buffers if isinstance(each, Held)]
    if conflict(early, late, own) or used_in(late, held):
        return None
    return _Task(buffers, before, loop, phases, after)


def _across_tasks(parallel: Parallel, task: _Task) -> Block:
    """Each step does its own first phase and the second of the step before, which may be another task's."""
    loop, parity = task.loop, Variable("parity")
    (first, second), lasting = task.phases.apart(1, lambda phase: poly(parity) + phase)
    tasks = math.prod(map(poly, parallel.extents), start=poly(1))
    turn, step = Variable("round"), Variable(loop.variable.name)
    now, last = _Place(parallel, loop, ""), _Place(parallel, loop, "last_")
    is_later = FALSE if now.steps == 1 else less(0, step)
    last_number = select(is_later, now.number, poly(now.number) - CORES)

    ahead = If(now.runs(step), now.of(first, step))
    catching_up = (
        If(equal(last.step, 0), last.of(only("vector", task.before))),
        If(last.runs(last.step), last.of(second, last.step)),
        If(equal(last.step, last.steps - 1), last.of(task.after)),
    )
    behind = (
        *last.defined(last_number),
        *_on_both(Let(last.step, index(select(is_later, poly(step) - 1, last.steps - 1)))),
        If(last.exists, tuple(each for each in catching_up if each.body)),
    )
    flip = signal("vector", Assign(parity, index(1 - poly(parity)), declares=False))
    each_step = (If(now.exists, (ahead,)), If(at_most(0, last_number), behind), flip)
    steps = Loop(
        loop.stage,
        step,
        index(0),
        index(select(less(now.number, tasks), now.steps, 1)),
        each_step,
        loop.depth,
    )
    start = now.of(only("cube", task.before))
    early = used_in((*start, *first), task.buffers)
    each_task = (*now.defined(poly(turn) * CORES + CORE), *[If(now.exists, start)] * bool(start), steps)
    rounds = Loop(
        parallel.stage, turn, index(0), index(ceildiv(tasks - CORE, CORES) + 1), closed(early, each_task)
    )
    lasting += [each for each in task.buffers if each not in early]
    has_work = all_of(less(0, extent) for extent in parallel.extents)
    return (If(has_work, closed(lasting, [signal("vector", Assign(parity, index(0))), rounds])),)


class _Place:
    """A task by its number and coordinates, and a step in it. Even an empty loop takes one step."""

    def __init__(self, parallel: Parallel, loop: Loop, prefix: str) -> None:
        self._extents, self._loop = parallel.extents, loop
        self.number, self.step = Variable(f"{prefix}task"), Variable(prefix + loop.variable.name)
        self._values: Mapping[Variable, Variable] = {
            each: Variable(prefix + each.name) for each in parallel.variables
        }
        self._trips = at(poly(loop.stop) - loop.start, self._values)
        self.steps = maximum(self._trips, 1)
        pairs = zip(self._values.values(), self._extents, strict=True)
        self.exists = all_of(
            each for value, extent in pairs for each in (at_most(0, value), less(value, extent))
        )

    def runs(self, step: Variable) -> Node:
        return all_of([at_most(0, step), less(step, self._trips)])

    def of(self, block: Block, step: Index = 0) -> Block:
        return block_at(
            block, {**self._values, self._loop.variable: at(self._loop.start, self._values) + step}
        )

    def defined(self, number: Poly) -> Block:
        lets: list[Let] = []
        rest = poly(self.number)
        for variable, extent in reversed(list(zip(self._values.values(), self._extents, strict=True))):
            outermost = len(lets) == len(self._extents) - 1
            lets.append(Let(variable, index(rest if outermost else rest % extent)))
            rest //= extent
        return _on_both(Let(self.number, index(number)), *reversed(lets))


def _on_both(*code: program.Statement) -> Block:
    return tuple(signal(side, *code) for side in SIDES)
