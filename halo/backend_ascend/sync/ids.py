"""Shares the chip's few event ids among the channels. A flag that gets none is turned into a stall."""

from __future__ import annotations

from collections import Counter, defaultdict

from halo.backend_ascend.sync.accesses import PIPES, SCALAR
from halo.backend_ascend.sync.flags import Flag, Kind, Plan
from halo.backend_ascend.sync.reuse import Channel, with_answer

EVENT_IDS = 6  # The chip has two more, which the vendor keeps.
STALL_ID = EVENT_IDS - 1  # For flags that the scalar unit waits for at once.
_MTE1_M = PIPES.index("MTE1"), PIPES.index("M")


def assign_ids(channels: list[Channel], top: Plan) -> dict[Channel, int]:
    """The first id of each channel that gets any. The others lose their answers, unless those are needed."""
    first_ids = _first_ids(channels, top, share=False)
    if len(first_ids) == len(channels):
        return first_ids
    first_ids = _first_ids(channels, top, share=True)
    # Flags with answers can all take turns with one id, and unlike stalls they let the scalar unit go on.
    while left := [each for each in _answerable(channels) if each not in first_ids]:
        channels = [each for each in channels if each not in left]
        channels += [new for each in left for flag in each.flags for new in with_answer(flag)]
        first_ids = _first_ids(channels, top, share=True)
    for channel in channels:
        if channel.answer and channel not in first_ids:
            first_ids.pop(channel.answer, None)
            (flag,) = channel.answer.flags
            if not flag.plan.needs_answers:
                flag.plan.flags.remove(flag)
    return first_ids


def _answerable(channels: list[Channel]) -> list[Channel]:
    answers = {each.answer for each in channels}
    return [
        each
        for each in channels
        if not (each.is_lock or each.answer or each in answers or SCALAR in each.kind)
    ]


def _first_ids(channels: list[Channel], top: Plan, share: bool) -> dict[Channel, int]:
    """The first id of as many channels as there are ids for, those of inner loops first.

    With `share`, locks that are never held together use the same ids, and so do the channels that they
    guard. That is always safe, but one may then wait for the other.
    """
    first_ids: dict[Channel, int] = {}
    used: Counter[Kind] = Counter()
    holders: dict[tuple[Kind, int, int], list[tuple[int, int]]] = defaultdict(list)
    guarded: dict[object, int] = {}
    ordinals: Counter[object] = Counter()
    spans = spans_of(top) if share else {}

    def fresh(channel: Channel) -> int | None:
        reserved = SCALAR in channel.kind or channel.kind == _MTE1_M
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

    def rank(channel: Channel) -> tuple[int, bool, bool]:
        # One id may serve all the answered channels of a kind, so they come before those that keep theirs.
        return -channel.flags[0].plan.depth, not channel.is_lock, not (share and channel.answer)

    for channel in sorted(channels, key=rank):
        if share and channel.is_lock:
            found = for_lock(channel)
        elif share and channel.guard and channel.guard in first_ids:
            found = for_guarded(channel, channel.guard)
        elif share and channel.answer:
            found = None  # Its answer would stall in its place.
        else:
            found = fresh(channel)
        if found is not None:
            first_ids[channel] = found
    return first_ids


def spans_of(top: Plan) -> dict[Flag, tuple[int, int]]:
    """Where along the program's text each flag's two ends are."""
    ends: dict[Flag, list[int]] = defaultdict(list)
    count = 0

    def visit(plan: Plan) -> None:
        nonlocal count
        by_gap = plan.ends_by_gap()
        for gap in range(len(plan.steps) + 1):
            for _, flag in by_gap[gap]:
                count += 1
                ends[flag].append(count)
            for inner in plan.steps[gap].plans if gap < len(plan.steps) else ():
                visit(inner)

    visit(top)
    return {flag: (first, last) for flag, (first, last) in ends.items()}
