"""Makes it safe to set each flag again: an id is one bit, so its last wait must be certain to be over.

Mostly the flags that protect the data see to that. Where they do not, the pipe that waits answers with
a flag of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from halo.backend_ascend.sync.accesses import SCALAR, Event
from halo.backend_ascend.sync.flags import EARLY_WAIT, LATE_SET, Flag, Kind


@dataclass(eq=False)
class Channel:
    """Flags of one kind that take turns with the same `width` ids, one for each slot of their loop.

    All of them are set and waited for while the lock `guard` is held. An `answer` is there only to
    free their ids.
    """

    flags: list[Flag]
    width: int
    guard: Channel | None = None
    answer: Channel | None = None

    @property
    def kind(self) -> Kind:
        return self.flags[0].kind

    @property
    def is_lock(self) -> bool:
        return self.flags[0].distance > 0


# For the set of a flag, what is known to be complete there in each run of its loop.
Sight = Mapping[Event | None, list[int]]


def channels_for(flags: list[Flag], sight: Sight, widths: list[int]) -> list[Channel]:
    """The channels of the flags that one loop repeats; without `widths`, of those that run once."""
    locks, answered = [], []
    for flag in flags:
        if flag.distance:
            locks.append(Channel([flag], flag.distance))
            if not sight[flag.set_event][0] & _event(flag.wait_event).bit:
                locks[-1].answer = Channel([_answer(flag)], flag.distance, guard=locks[-1])
                answered.append(locks[-1].answer)
    by_kind: dict[Kind, list[Channel]] = defaultdict(list)
    for flag in sorted(
        (flag for flag in flags if not flag.distance), key=lambda flag: _event(flag.set_event).bit
    ):
        width = next((each for each in widths if _follows(flag, [flag], sight, each)), 0) if widths else 1
        if not width:
            answered += with_answer(flag)
        elif not stalls(flag):
            _join(flag, width, by_kind[flag.kind], sight, repeats=bool(widths))
    forward = [channel for channels in by_kind.values() for channel in channels]
    for channel in forward:
        channel.guard = next((lock for lock in locks if _is_guarded(channel, lock, sight)), None)
    return [*locks, *forward, *answered]


def with_answer(flag: Flag) -> tuple[Channel, Channel]:
    """A lock that is held from just before the set of `flag` until its wait is over, and its own channel."""
    lock = Channel([_answer(flag)], 1)
    return lock, Channel([flag], 1, guard=lock, answer=lock)


def stalls(flag: Flag) -> bool:
    """Whether the scalar unit waits for `flag` as soon as it is set, so that its id is free at once."""
    return flag.target == SCALAR and flag.set_at[0] == flag.wait_at[0] and not flag.distance


def _join(flag: Flag, width: int, channels: list[Channel], sight: Sight, repeats: bool) -> None:
    for channel in channels:
        around = not repeats or all(_follows(each, [flag], sight, width) for each in channel.flags)
        if channel.width == width and _follows(flag, channel.flags, sight, 0) and around:
            channel.flags.append(flag)
            return
    channels.append(Channel([flag], width))


def _follows(flag: Flag, others: list[Flag], sight: Sight, run: int) -> bool:
    """Whether `flag` is set after the waits that `others` made `run` iterations before."""
    known = sight[flag.set_event][run]
    return all(known & _event(other.wait_event).bit for other in others)


def _is_guarded(channel: Channel, lock: Channel, sight: Sight) -> bool:
    held = all(_follows(flag, lock.flags, sight, 0) for flag in channel.flags)
    return lock.width == channel.width and held and _follows(lock.flags[0], channel.flags, sight, 0)


def _answer(flag: Flag) -> Flag:
    """The flag that tells the source of `flag`, just before it sets it, that the last wait is over."""
    set_at, wait_at = (flag.wait_at[0], LATE_SET), (flag.set_at[0], EARLY_WAIT)
    answer = Flag(flag.plan, flag.target, flag.source, set_at, wait_at, 0 if flag.distance else 1)
    flag.plan.flags.append(answer)
    return answer


def _event(event: Event | None) -> Event:
    assert event is not None
    return event
