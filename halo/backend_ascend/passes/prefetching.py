"""Issues a loop's loads some iterations early, where the scalar unit cannot run that far ahead by itself."""

from __future__ import annotations

import itertools
from dataclasses import replace

from halo.backend_ascend.passes.cleanup import remove_dead_code
from halo.backend_ascend.program import Assign, Block, Call, If, Let, Local, Loop, Routine, Statement
from halo.backend_ascend.program.effects import effects_of, shared_between_sides
from halo.backend_ascend.program.rewriting import instantiate
from halo.backend_ascend.program.traversal import blocks_in, loads_of, statements_in, transform
from halo.chips import Chip
from halo.lang.indexing import at_most, index, less, maximum, poly
from halo.lang.nodes import Tensor, Variable, substitute
from halo.schedule.facts import Facts

_TRIPS_IF_UNKNOWN = 4


def prefetch(routine: Routine, chip: Chip) -> Routine:
    """Turn `for i: load(i); work(i)` into `for i: work(i); load(i + copies)`, begun that much earlier.

    The load refills the copy that the work has just left. Needs loops with their `slots`.
    """

    def rule(statement: Statement) -> Block:
        if isinstance(statement, Loop) and len(statement.slots) == 1 and _holds_up_issue(statement, chip):
            body = tuple(part for each in statement.body for part in _with_loads_apart(each))
            loop = replace(statement, body=body)
            loads = _movable_loads(loop, routine)
            return (_shifted(loop, loads) if any(effects_of(each).pipes for each in loads) else statement,)
        return (statement,)

    # On a Cube core the early round would cost more, at each entry of a short loop, than it gains.
    shifted = transform(routine.vector, rule)
    # The work keeps the names that the loads needed, some of them in vain.
    return routine if shifted == routine.vector else remove_dead_code(replace(routine, vector=shifted))


def _with_loads_apart(statement: Statement) -> Block:
    """An `If` that starts with loads as two, so that those can move on their own."""
    if not isinstance(statement, If) or statement.otherwise or statement.regular:
        return (statement,)
    head = list(itertools.takewhile(_is_load_or_name, statement.body))
    names = tuple(each for each in head if not effects_of(each).pipes)
    reads_on_chip = any(isinstance(each, Local) for name in names for each in effects_of(name).reads)
    if len(names) == len(head) or len(head) == len(statement.body) or reads_on_chip:
        return (statement,)
    loads = replace(statement, body=instantiate(tuple(head), {}))
    return loads, replace(statement, body=(*names, *statement.body[len(head) :]))


def _is_load_or_name(statement: Statement) -> bool:
    effects = effects_of(statement)
    is_load = effects.pipes == {"MTE2"} and not effects.pinned
    return not effects.assigns and (is_load or isinstance(statement, Let | Assign))


def _holds_up_issue(loop: Loop, chip: Chip) -> bool:
    """Whether an iteration makes the scalar unit wait for a pipe, or overfills a pipe's queue."""
    written = effects_of(loop).writes
    statements = list(statements_in(loop.body))
    if any(read.source in written for each in statements for read in loads_of(each)):
        return True
    # Most calls bring a barrier or a flag, which takes a place in the queue too.
    return 2 * _calls_made(loop.body) > chip.scalar.queue_depth


def _calls_made(block: Block) -> int:
    """An estimate, leaving out the loads."""
    total = 0
    for statement in block:
        trips = 1
        if isinstance(statement, Loop):
            trips = (poly(statement.stop) - statement.start).constant or _TRIPS_IF_UNKNOWN
        total += isinstance(statement, Call) and statement.pipe != "MTE2"
        total += trips * max(map(_calls_made, blocks_in(statement)), default=0)
    return total


def _movable_loads(loop: Loop, routine: Routine) -> list[Statement]:
    """The loads that nothing in the loop affects, with the names that they need, in order."""
    whole = effects_of(loop)
    # No iteration of a parallel loop reads in GM what another writes, so there only its own writes count.
    changing = {
        each for each in whole.writes if isinstance(each, Local) or not loop.parallel
    } - loop.untouched
    unstable = changing | shared_between_sides(routine)
    rotating = {buffer for buffer in loop.buffers if buffer in routine.copies}
    names: list[Statement] = []
    loads: list[Statement] = []
    unavailable = set(whole.assigns)
    touched: set[Tensor] = set()
    for position, statement in enumerate(loop.body):
        effects = effects_of(statement)
        steady = (
            effects.reads.isdisjoint(unstable) and effects.uses.isdisjoint(unavailable) and not effects.pinned
        )
        if steady and isinstance(statement, Let | Assign) and not effects.assigns:
            names.append(statement)
        elif (
            steady
            and effects.pipes == {"MTE2"}
            and effects.writes <= rotating - touched
            and (not loop.parallel or _outruns_stores(statement, loop.body[position + 1 :]))
        ):
            loads.append(statement)
        else:
            unavailable |= effects.defines
            touched |= effects.reads | effects.writes
            unstable |= effects.writes
    return [each for each in loop.body if each in loads or each in names] if loads else []


def _outruns_stores(load: Statement, later: Block) -> bool:
    """Whether all that overwrites the source of `load` is made from its data, and so waits for it anyway."""
    sources, made = effects_of(load).reads, set(effects_of(load).writes)
    for effects in map(effects_of, later):
        follows = len(effects.pipes) == 1 and not made.isdisjoint(effects.reads)
        if not follows and not sources.isdisjoint(effects.writes):
            return False
        made |= effects.writes if follows and effects.pipes == {"V"} else set()
    return True


def _shifted(loop: Loop, loads: list[Statement]) -> Loop:
    (copies,) = loop.slots
    lead, ahead = poly(loop.step) * copies, Variable(f"{loop.variable.name} ahead")
    work = tuple(each for each in loop.body if each not in loads or isinstance(each, Let | Assign))
    body = (
        If(at_most(loop.start, loop.variable), work, known=loop.known, regular=True),
        Let(ahead, index(lead + loop.variable)),
        If(
            less(ahead, loop.stop),
            instantiate(tuple(loads), {loop.variable: ahead}),
            known=substitute(loop.known, {loop.variable: ahead}),
        ),
    )
    # With no iterations, a stop far below the start would cut the early round short.
    whole = loop.entered or Facts().holds(at_most(loop.start, loop.stop))
    stop = loop.stop if whole else index(maximum(loop.stop, loop.start))
    return replace(loop, start=index(loop.start - lead), stop=stop, body=body, known=(), entered=True)
