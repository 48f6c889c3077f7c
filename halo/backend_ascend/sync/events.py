"""Writes the flags and barriers into the program."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import replace

from halo.backend_ascend.program import Block, Call, If, Loop, Routine, Statement, Struct
from halo.backend_ascend.program.traversal import on_sides, transform
from halo.backend_ascend.sync.accesses import PIPES, SCALAR
from halo.backend_ascend.sync.flags import Flag, Kind, Plan, Step
from halo.backend_ascend.sync.ids import STALL_ID, assign_ids, spans_of
from halo.backend_ascend.sync.planner import Planner
from halo.lang.indexing import FALSE, TRUE, Index, index, less, poly
from halo.schedule.facts import Facts

# Mmads of fewer result fractals than this can overtake each other.
_SAFE_FRACTALS = 10
_M, _MTE1 = PIPES.index("M"), PIPES.index("MTE1")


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
    locks = sorted(
        {(c.kind, first + slot) for c, first in first_ids.items() if c.is_lock for slot in range(c.width)}
    )
    body = _write(planner.plan, ids)
    if planner.chained:
        body = transform(body, lambda each: _unchained(each) if each in planner.chained else (each,))
    return (
        *(_set(kind, each) for kind, each in locks),
        *body,
        *(_wait(kind, each) for kind, each in locks),
        _barrier("ALL"),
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
                written.append((_set if position == flag.set_at else _wait)(flag.kind, ids[flag]))
            elif position == flag.wait_at:
                written += _stall(flag.kind)
        if gap < len(plan.steps):
            written += [_barrier(name) for pipe, name in enumerate(PIPES) if (gap, pipe) in plan.barriers]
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
        route.insert(1, target if source == SCALAR else _M)
    return tuple(call(hop, STALL_ID) for hop in itertools.pairwise(route) for call in (_set, _wait))


def _unchained(mmad: Statement) -> Block:
    """`mmad` after the barrier that it needs if its result is small."""
    assert isinstance(mmad, Call)
    parameters = next(each for each in mmad.args if isinstance(each, Struct))
    rows, columns = (poly(field) for field in parameters.fields[:2])  # type: ignore[arg-type]
    small = less((rows // 16) * (columns // 16), _SAFE_FRACTALS)
    if small is FALSE:
        return (mmad,)
    return (_barrier("M") if small is TRUE else If(small, (_barrier("M"),))), mmad


def _set(kind: Kind, event: Index) -> Call:
    return Call("SetFlag", PIPES[kind[0]], (index(event),), (_hard_event(kind),))


def _wait(kind: Kind, event: Index) -> Call:
    return Call("WaitFlag", PIPES[kind[1]], (index(event),), (_hard_event(kind),))


def _barrier(pipe: str) -> Call:
    return Call("PipeBarrier", "S", (), (f"PIPE_{pipe}",))


def _hard_event(kind: Kind) -> str:
    return f"AscendC::HardEvent::{PIPES[kind[0]]}_{PIPES[kind[1]]}"
