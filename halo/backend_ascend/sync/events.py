"""Gives flags their event ids and writes them into the program."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from dataclasses import replace

from halo.backend_ascend.program import Block, Call, If, Loop, Routine, Statement, Struct
from halo.backend_ascend.program.traversal import on_sides, transform
from halo.backend_ascend.sync.accesses import PIPES, SCALAR
from halo.backend_ascend.sync.flags import Flag, Plan, Position, Step
from halo.backend_ascend.sync.planner import Planner
from halo.backend_ascend.sync.reuse import Channel
from halo.lang.indexing import FALSE, TRUE, Index, index, less, poly
from halo.schedule.facts import Facts

EVENT_IDS = 6  # The chip has two more, which the vendor keeps.
# For flags that the scalar unit waits for at once. Those that find no id are turned into such flags.
_STALL_ID = EVENT_IDS - 1
# Mmads of fewer result fractals than this can overtake each other.
_SAFE_FRACTALS = 10
_M, _MTE1 = PIPES.index("M"), PIPES.index("MTE1")

Kind = tuple[int, int]


def synchronize(routine: Routine, facts: Facts) -> Routine:
    """Needs addresses, and loops with their `slots`."""
    return on_sides(routine, lambda block: _synchronized(block, routine, facts) if block else ())


def _synchronized(block: Block, routine: Routine, facts: Facts) -> Block:
    planner = Planner(block, routine, facts)
    first_ids = _assign_ids(planner.channels, planner.plan, share=False)
    if len(first_ids) < len(planner.channels):
        first_ids = _assign_ids(planner.channels, planner.plan, share=True)
    ids: dict[Flag, Index] = {}
    for channel, first in first_ids.items():
        for flag in channel.flags:
            loop = flag.plan.loop
            ids[flag] = poly(loop.slots[channel.width]) + first if loop and channel.width > 1 else first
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


def _assign_ids(channels: list[Channel], top: Plan, share: bool) -> dict[Channel, int]:
    """The first id of as many channels as there are ids for, those of inner loops first.

    With `share`, locks that are never held together use the same ids, and so do the channels that they
    guard. That is always safe, but one may then wait for the other.
    """
    first_ids: dict[Channel, int] = {}
    used: Counter[Kind] = Counter()
    holders: dict[tuple[Kind, int, int], list[tuple[int, int]]] = defaultdict(list)
    guarded: dict[object, int] = {}
    ordinals: Counter[object] = Counter()
    spans = _spans(top)

    def fresh(channel: Channel) -> int | None:
        reserved = SCALAR in channel.kind or channel.kind == (_MTE1, _M)
        if used[channel.kind] + channel.width > EVENT_IDS - reserved:
            return None
        used[channel.kind] += channel.width
        return used[channel.kind] - channel.width

    def for_lock(lock: Channel) -> int | None:
        first, last = spans[lock.flags[0]]
        for (kind, width, known_id), others in holders.items():
            if (kind, width) == (lock.kind, lock.width) and all(b < first or last < a for a, b in others):
                others.append((first, last))
                return known_id
        if (new_id := fresh(lock)) is not None:
            holders[lock.kind, lock.width, new_id].append((first, last))
        return new_id

    def for_guarded(channel: Channel, guard: Channel) -> int | None:
        ordinals[guard, channel.kind] += 1
        key = guard.kind, first_ids[guard], channel.kind, ordinals[guard, channel.kind]
        if key not in guarded and (new_id := fresh(channel)) is not None:
            guarded[key] = new_id
        return guarded.get(key)

    for channel in sorted(channels, key=lambda each: (-each.flags[0].plan.depth, not each.is_lock)):
        if share and channel.is_lock:
            found = for_lock(channel)
        elif share and channel.guard and channel.guard in first_ids:
            found = for_guarded(channel, channel.guard)
        else:
            found = fresh(channel)
        if found is not None:
            first_ids[channel] = found
    return first_ids


def _spans(top: Plan) -> dict[Flag, tuple[int, int]]:
    """Where along the program's text each flag's two ends are."""
    ends: dict[Flag, list[int]] = defaultdict(list)
    count = 0

    def visit(plan: Plan) -> None:
        nonlocal count
        by_gap = _ends_by_gap(plan)
        for gap in range(len(plan.steps) + 1):
            for _, flag in by_gap[gap]:
                count += 1
                ends[flag].append(count)
            for inner in plan.steps[gap].plans if gap < len(plan.steps) else ():
                visit(inner)

    visit(top)
    return {flag: (first, last) for flag, (first, last) in ends.items()}


def _ends_by_gap(plan: Plan) -> dict[int, list[tuple[Position, Flag]]]:
    ends = [(position, flag) for flag in plan.flags for position in (flag.set_at, flag.wait_at)]
    by_gap = defaultdict(list)
    for end in sorted(ends, key=lambda end: end[0]):
        by_gap[end[0][0]].append(end)
    return by_gap


def _write(plan: Plan, ids: dict[Flag, Index]) -> Block:
    written: list[Statement] = []
    by_gap = _ends_by_gap(plan)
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
    return tuple(call(hop, _STALL_ID) for hop in itertools.pairwise(route) for call in (_set, _wait))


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
