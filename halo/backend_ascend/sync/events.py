"""Writes the flags and barriers into the program."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import replace

from halo.backend_ascend.program import Block, Call, If, Loop, Routine, Statement, Struct
from halo.backend_ascend.program.places import Place
from halo.backend_ascend.program.traversal import calls_in, on_sides, transform
from halo.backend_ascend.sync.accesses import CUBE, PIPES, SCALAR
from halo.backend_ascend.sync.calls import Sync, barrier, drain, set_flag, wait_flag
from halo.backend_ascend.sync.flags import Flag, Kind, Plan, Step
from halo.backend_ascend.sync.ids import STALL_ID, assign_ids, spans_of
from halo.backend_ascend.sync.planner import Planner
from halo.backend_ascend.sync.pruning import pruned
from halo.backend_ascend.sync.races import Guards
from halo.lang.indexing import FALSE, TRUE, Index, Poly, less, poly
from halo.schedule.facts import Facts

# Mmads of fewer result fractals than this can overtake each other.
_SAFE_FRACTALS = 10
_MTE1 = PIPES.index("MTE1")


def synchronize(routine: Routine, facts: Facts) -> Routine:
    """Needs addresses, and loops with their `slots`."""
    return on_sides(routine, lambda block: _synchronized(block, routine, facts) if block else ())


def _synchronized(block: Block, routine: Routine, facts: Facts) -> Block:
    planner = Planner(block, routine, facts)
    first_ids = assign_ids(planner.channels, planner.plan)
    ids: dict[Flag, Index] = {}
    for channel, first in first_ids.items():
        for flag in channel.flags:
            loop = flag.plan.loop
            ids[flag] = poly(loop.slots[channel.width]) + first if loop and channel.width > 1 else first
    ids |= dict.fromkeys(_last_from_scalar(planner.plan, ids), STALL_ID)
    body = _write(planner.plan, ids)
    guards: Guards = {mmad: barrier(CUBE) for mmad in planner.chained}
    if guards:
        unchained = {mmad: _unchained(mmad, place, guards[mmad]) for mmad, place in planner.chained.items()}
        body = transform(body, lambda each: unchained.get(each, (each,)))
    body = pruned(body, routine, facts, guards)
    locks = [(c.kind, poly(ids[c.flags[0]]), c.width) for c in first_ids if c.is_lock]
    return *_with_locks_free(body, locks), drain()


def _with_locks_free(body: Block, locks: list[tuple[Kind, Poly, int]]) -> Block:
    """`body` between sets and waits for the `locks` that it still uses, each with its id and its width.

    Where such a set would only meet the first wait, or the last set only such a wait, neither is there.
    """
    uses: dict[tuple[Kind, Poly], list[Sync]] = defaultdict(list)
    for call in calls_in(body):
        if isinstance(call, Sync) and not call.is_barrier:
            uses[call.kind, call.event].append(call)
    ends = [
        (uses[kind, event][0], uses[kind, event][-1], (kind, event.offset + slot))
        for kind, event, width in locks
        if uses[kind, event]
        for slot in range(width)
    ]
    idle = {end for first, last, _ in ends for end in (first, last)}.intersection(body)
    return (
        *(set_flag(*each) for each in sorted({each for first, _, each in ends if first not in idle})),
        *(each for each in body if each not in idle),
        *(wait_flag(*each) for each in sorted({each for _, last, each in ends if last not in idle})),
    )


def _last_from_scalar(top: Plan, ids: dict[Flag, Index]) -> list[Flag]:
    """The flags from the scalar unit that may keep the stalls' id, since nothing sets it after them."""
    spans = spans_of(top)
    stalls: dict[Kind, list[Flag]] = defaultdict(list)
    for flag in sorted(spans, key=lambda flag: spans[flag][1]):
        if flag.source == SCALAR and flag not in ids:
            stalls[flag.kind].append(flag)
    return [
        last
        for *others, last in stalls.values()
        if not last.plan.depth and all(spans[each][1] < spans[last][0] for each in others)
    ]


def _write(plan: Plan, ids: dict[Flag, Index]) -> Block:
    written: list[Statement] = []
    by_gap = plan.ends_by_gap()
    for gap in range(len(plan.steps) + 1):
        for position, flag in by_gap[gap]:
            if flag in ids:
                written.append((set_flag if position == flag.set_at else wait_flag)(flag.kind, ids[flag]))
            elif position == flag.wait_at:
                written += _stall(flag.kind)
        if gap < len(plan.steps):
            written += [barrier(pipe) for pipe in range(len(PIPES)) if (gap, pipe) in plan.barriers]
            written += _write_step(plan.steps[gap], ids)
    return tuple(written)


def _write_step(step: Step, ids: dict[Flag, Index]) -> Block:
    statement = step.statements[0]
    if isinstance(statement, Loop):
        return (replace(statement, body=_write(step.plans[0], ids)),)
    if isinstance(statement, If):
        body, otherwise = (_write(plan, ids) for plan in step.plans)
        return (replace(statement, body=body, otherwise=otherwise),)
    return step.statements


def _stall(kind: Kind) -> Block:
    """Issue nothing more until the source has finished, which orders it before every pipe."""
    source, target = kind
    route = [source, SCALAR]
    if source in (SCALAR, _MTE1):  # The chip has no event from these to the scalar unit.
        route.insert(1, target if source == SCALAR else CUBE)
    return tuple(call(hop, STALL_ID) for hop in itertools.pairwise(route) for call in (set_flag, wait_flag))


def _unchained(mmad: Statement, place: Place, guard: Sync) -> Block:
    """`mmad` after the barrier that it needs if its result is small."""
    assert isinstance(mmad, Call)
    parameters = next(each for each in mmad.args if isinstance(each, Struct))
    rows, columns = (poly(field) for field in parameters.fields[:2])  # type: ignore[arg-type]
    small = less((rows // 16) * (columns // 16), _SAFE_FRACTALS)
    small = place.facts.reduced(small) if place.is_steady(small) else small
    if small is FALSE:
        return (mmad,)
    return (guard if small is TRUE else If(small, (guard,))), mmad
