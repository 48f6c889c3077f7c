"""Passes that take out what does nothing: scopes, dead code and loops of one iteration."""

from __future__ import annotations

import copy
from collections import defaultdict
from dataclasses import replace
from functools import partial

from halo.backend_ascend.program import (
    CORE,
    CORES,
    Assign,
    Block,
    If,
    Let,
    Local,
    Loop,
    Routine,
    Scope,
    Slow,
    Statement,
    Together,
)
from halo.backend_ascend.program.effects import effects_of, own_effects
from halo.backend_ascend.program.places import Place
from halo.backend_ascend.program.rewriting import instantiate, rename
from halo.backend_ascend.program.traversal import blocks_in, on_sides, with_blocks
from halo.lang.indexing import FALSE, TRUE, at_most, constant, less, poly
from halo.lang.nodes import Node
from halo.schedule.facts import Facts


def flatten_scopes(routine: Routine) -> Routine:
    """Give each scope's buffers to the loop around it, so that statements can move. Drops `Slow` notes."""
    owners: dict[Local, list[Local]] = {}

    def flatten(block: Block, owner: list[Local], in_instruction: bool) -> Block:
        flat: list[Statement] = []
        for statement in block:
            if isinstance(statement, Scope):
                flat += flatten(declare(statement, owner), owner, in_instruction)
            elif isinstance(statement, Loop) and not in_instruction:
                own: list[Local] = []
                body = flatten(statement.body, own, False)
                flat.append(replace(statement, body=body, buffers=tuple(own)))
            elif not isinstance(statement, Slow):
                inside = in_instruction or isinstance(statement, Together)
                flat.append(with_blocks(statement, partial(flatten, owner=owner, in_instruction=inside)))
        return tuple(flat)

    def declare(scope: Scope, owner: list[Local]) -> Block:
        # Unrolling and peeling repeat a scope. One that recurs in another loop gets a buffer of its own.
        twins = {each: copy.copy(each) for each in scope.buffers if owners.get(each, owner) is not owner}
        for buffer in (twins.get(each, each) for each in scope.buffers):
            if buffer not in owners:
                owners[buffer] = owner
                owner.append(buffer)
        return rename(scope.body, twins) if twins else scope.body

    return on_sides(routine, lambda block: flatten(block, [], False))


def distinguish_variables(routine: Routine) -> Routine:
    """Give a variable of its own to each loop and name that reuses that of an earlier one."""

    def distinguish(block: Block, seen: set[Node]) -> Block:
        rebuilt: list[Statement] = []
        pending = list(reversed(block))
        while pending:
            statement = pending.pop()
            defined = own_effects(statement).defines if isinstance(statement, Loop | Let | Assign) else set()
            if not defined.isdisjoint(seen):
                # A name reaches to the end of its block, and a loop's variable only to the end of the loop.
                reach = [statement] if isinstance(statement, Loop) else [statement, *reversed(pending)]
                del pending[len(pending) + 1 - len(reach) :]
                pending += reversed(instantiate(tuple(reach), {}, only=defined))
            else:
                seen |= defined
                rebuilt.append(with_blocks(statement, partial(distinguish, seen=seen)))
        return tuple(rebuilt)

    return on_sides(routine, lambda block: distinguish(block, set()))


def remove_dead_code(routine: Routine) -> Routine:
    """Drop the statements that neither GM nor another core can notice.

    Must run before the memory plan, after which different buffers may share bytes.
    """
    return on_sides(routine, _without_dead_code)


def _without_dead_code(block: Block) -> Block:
    parents: dict[int, list[Statement | None]] = defaultdict(list)
    makers: dict[object, list[Statement]] = defaultdict(list)
    pending: list[Statement | None] = []

    def survey(block: Block, parent: Statement | None) -> None:
        for statement in block:
            parents[id(statement)].append(parent)
            if isinstance(statement, Loop | If):
                for inner in blocks_in(statement):
                    survey(inner, statement)
                continue
            effects = effects_of(statement)
            for made in (*effects.writes, *effects.defines, *effects.assigns):
                makers[made].append(statement)
            if effects.pinned or not all(isinstance(buffer, Local) for buffer in effects.writes):
                pending.append(statement)

    survey(block, None)
    needed: set[int] = set()
    while pending:
        statement = pending.pop()
        if statement is not None and id(statement) not in needed:
            needed.add(id(statement))
            effects = own_effects(statement) if isinstance(statement, Loop | If) else effects_of(statement)
            for wanted in (*effects.reads, *effects.uses, *effects.assigns):
                pending += makers.pop(wanted, ())
            pending += parents[id(statement)]

    def keep(block: Block) -> Block:
        kept = (statement for statement in block if id(statement) in needed)
        return tuple(each if isinstance(each, Together) else with_blocks(each, keep) for each in kept)

    return keep(block)


def settle_control(routine: Routine, facts: Facts) -> Routine:
    """Remove the conditions that are decided and the loops of one iteration; mark the loops that are entered.

    The buffers of a loop that is removed pass to the loop around it.
    """

    def settle(block: Block, place: Place, owner: list[Local]) -> Block:
        settled: list[Statement] = []
        for statement in block:
            if isinstance(statement, Loop):
                settled += settle_loop(statement, place, owner)
            elif isinstance(statement, If):
                settled += settle_if(statement, place, owner)
            elif isinstance(statement, Together):
                settled.append(Together(settle(statement.body, place, owner)))
            else:
                settled.append(statement)
            place = place.after(statement)
        return tuple(settled)

    def settle_if(choice: If, place: Place, owner: list[Local]) -> Block:
        condition = choice.condition
        if place.is_steady(condition):
            condition = place.facts.reduced(condition)
        if condition in (TRUE, FALSE):
            return settle(choice.body if condition is TRUE else choice.otherwise, place, owner)
        body, otherwise = map(settle, blocks_in(choice), place.inside(choice), (owner, owner))
        return (replace(choice, condition=condition, body=body, otherwise=otherwise),)

    def settle_loop(loop: Loop, place: Place, owner: list[Local]) -> Block:
        entered, once = _trips(loop, routine.blocks, place)
        if entered and once:
            owner += loop.buffers
            if constant(loop.start) is not None:
                return settle(instantiate(loop.body, {loop.variable: loop.start}), place, owner)
            known = less(loop.variable, loop.stop), *loop.known
            return settle((Let(loop.variable, loop.start, known), *loop.body), place, owner)
        if not entered and place.facts.holds(at_most(loop.stop, loop.start)):
            return ()
        own = list(loop.buffers)
        body = settle(loop.body, place.inside(loop)[0], own)
        return (replace(loop, body=body, entered=entered, buffers=tuple(own)),)

    return on_sides(routine, lambda block: settle(block, Place.start(block, facts), []))


def _trips(loop: Loop, blocks: Node, place: Place) -> tuple[bool, bool]:
    """Whether `loop` is certain to run at least once, and at most once."""
    if loop.start is CORE and loop.step is CORES:
        return place.facts.holds(at_most(blocks, loop.stop)), poly(loop.stop) == blocks
    trips = poly(loop.stop) - loop.start
    return place.facts.holds(less(0, trips)), trips == 1
