"""Follows the news of one event along every path, with some flags or barriers and without them.

The program is right as it stands, so a race can only be where the news comes with them and not without.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from halo.backend_ascend.sync.accesses import EVERY_PIPE, ISSUED
from halo.backend_ascend.sync.calls import Sync
from halo.backend_ascend.sync.contradictions import Known, Lessons
from halo.backend_ascend.sync.graph import Stretch, Turn
from halo.backend_ascend.sync.news import News, Rule, Slots, told_by
from halo.backend_ascend.sync.ways import Round, Way
from halo.lang.nodes import Node

_CALLS_IN_A_STEP = 32


class Start(NamedTuple):
    """An event on `pipe`, just before the item `position` of `stretch`."""

    stretch: Stretch
    position: int
    pipe: int
    rivals: int = -1  # The accesses that must follow it; with all bits set, every set of a flag too.
    concerns: int = EVERY_PIPE  # The pipes that those are on.
    wait: Sync | None = None  # If it is one. The next set of its id must follow it.
    slot: Node | None = None  # Of the buffer that it accesses, if that has copies.
    copies: int = 1


class _Setting(NamedTuple):
    """What a path has come to, apart from the news."""

    stretch: Stretch
    slots: Slots
    own_id: int  # Of the event, if it is a wait.
    turns: int
    carrier: Round | None
    known: Known


# A setting, the news there with the calls and without them, the way that led there, and the trail before.
_Trail = tuple[_Setting, int, int, Way | None, "_Trail | None"]


class Exposure(NamedTuple):
    """Accesses, or the set of a flag, that would no longer follow the event."""

    what: int | Sync
    turns: int  # Of the event's slot since; 1 again after a whole round.
    trail: _Trail

    @property
    def carrier(self) -> Round | None:
        """The outermost loop around both that has gone round since."""
        return self.trail[0].carrier

    @property
    def known(self) -> Known:
        return self.trail[0].known

    @property
    def path(self) -> list[Way]:
        ways: list[Way] = []
        trail: _Trail | None = self.trail
        while trail:
            *_, way, trail = trail
            ways += [way] if way else []
        return ways[::-1]


class OutOfSteps(Exception):
    """The search has gone on for too long."""


class Search:
    """For the flags or barriers `calls`. Its runs take at most `steps` in all: one for a short stretch."""

    def __init__(self, news: News, calls: tuple[Sync, ...], steps: int) -> None:
        self.calls = calls
        self.steps = steps
        self._news = news
        self._told = functools.reduce(operator.or_, map(told_by, calls))

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfSteps

    def exposures(
        self, start: Start, lessons: Lessons | None = None, known: Known = frozenset()
    ) -> Iterator[Exposure]:
        """The nearest first, on the paths that `lessons` leave open if `known` holds at the start."""
        lessons = lessons or Lessons()
        news, first = self._news, ISSUED[start.pipe]
        queue: deque[_Trail] = deque()
        for slots in news.settled(start.stretch, news.any_slots):
            own_id = news.id_of(start.wait, slots) if start.wait else 0
            queue.append((_Setting(start.stretch, slots, own_id, 0, None, known), first, first, None, None))
        seen: dict[_Setting, list[tuple[int, int]]] = defaultdict(list)
        while queue:
            trail = queue.popleft()
            exposures, kept, cut, onward = self._through(start, trail, lessons)
            yield from exposures
            for way, setting in onward:
                for other_kept, other_cut in (alike := seen[setting]):
                    if not (kept & ~other_kept or other_cut & ~cut):  # That one exposes at least as much.
                        break
                else:
                    alike.append((kept, cut))
                    queue.append((setting, kept, cut, way, trail))

    def _through(
        self, start: Start, trail: _Trail, lessons: Lessons
    ) -> tuple[list[Exposure], int, int, list[tuple[Way | None, _Setting]]]:
        """What a stretch exposes, the news at its end, and where that must be followed from there."""
        (stretch, slots, own_id, turns, carrier, known), kept, cut, _, before = trail
        news, calls, concerns, exposures = self._news, self.calls, start.concerns, []
        steps, starts, slots = news.course(stretch, slots)
        first = number = 0 if before else starts[start.position]
        for number in range(first, len(steps)):
            if isinstance(step := steps[number], Rule):
                trigger, gives, call = step
                if call in news.gone:
                    continue
                if cut & trigger:
                    kept, cut = kept | gives, cut if call in calls else cut | gives
                    if self._is_settled(kept, cut, concerns):
                        break
                elif kept & trigger:
                    kept |= gives
                    is_rival = (gives == own_id or start.rivals < 0) and trigger & EVERY_PIPE
                    if is_rival and isinstance(call, Sync) and call not in calls:
                        exposures.append(Exposure(call, turns, trail))
            elif isinstance(step, Turn):
                turns = turns % start.copies + 1 if step.slot is start.slot else turns
            elif kept != cut and (exposed := step.bits & start.rivals & news.on_pipes(kept & ~cut)):
                exposures.append(Exposure(exposed, turns, trail))
        self.spend(1 + (number - first) // _CALLS_IN_A_STEP)
        kept, cut = news.tidied(kept), news.tidied(cut)
        onward: list[tuple[Way | None, _Setting]] = []
        if self._is_settled(kept, cut, concerns):
            return exposures, kept, cut, onward
        slots = news.unsettled(slots, kept | cut | own_id)
        for way, following in stretch.exits:
            if (there := lessons.along(way, known) if way else known) is not None:
                outermost = _carrier_after(way, carrier, start) if way and way.move else carrier
                for values in news.settled(following, slots):
                    onward.append((way, _Setting(following, values, own_id, turns, outermost, there)))
        return exposures, kept, cut, onward

    def _is_settled(self, kept: int, cut: int, concerns: int) -> bool:
        """Whether all who care know anyway, or the calls can no longer make a difference."""
        return cut & concerns == concerns or (kept == cut and cut & self._told == self._told)


def _carrier_after(way: Way, carrier: Round | None, start: Start) -> Round | None:
    if way.move == "end":
        return None if carrier is way.round else carrier
    # Any loop that goes round while there is a carrier lies inside that.
    return way.round if carrier is None and way.round in start.stretch.rounds else carrier
