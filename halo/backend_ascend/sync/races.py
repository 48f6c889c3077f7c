"""Decides whether anything would race if a flag or a barrier were taken out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from halo.backend_ascend.program import Call, Local, Loop, Statement
from halo.backend_ascend.sync.accesses import CUBE, Access
from halo.backend_ascend.sync.calls import Sync
from halo.backend_ascend.sync.collisions import extent_of, may_collide, overlaps_in_buffer
from halo.backend_ascend.sync.contradictions import Judge, Lessons
from halo.backend_ascend.sync.graph import Graph, Stretch
from halo.backend_ascend.sync.news import News
from halo.backend_ascend.sync.search import Exposure, Search, Start
from halo.backend_ascend.sync.suspects import Suspects
from halo.backend_ascend.sync.ways import ADDRESS
from halo.lang.indexing import all_of, at_most, less
from halo.lang.nodes import Node

_COLLISION_STEPS, _LESSON_STEPS = 50, 1000  # What a proof of each kind counts for.
# The Mmads that follow another on the same result, each with the barrier that it gets if it is small.
# One that is never small needs none, which is as if it had one that cannot be taken out.
Guards = Mapping[Statement, Sync]


class Race(NamedTuple):
    """Of two accesses, or of a wait and the next set of its id."""

    earlier: Access | Call
    later: Access | Call


class Races:
    def __init__(self, graph: Graph, news: News, guards: Guards) -> None:
        self._graph = graph
        self._news = news
        self._guards = guards
        self._suspects = Suspects(graph, news)
        self._judge = Judge(graph.facts)
        self._collisions: dict[tuple[Access, Access, Loop | None], bool] = {}

    def first(self, search: Search) -> Race | None:
        """One that the calls of `search` prevent. Raises `OutOfSteps`."""
        for events in self._suspects.at_stake(search):
            lessons, cleared = Lessons(), set()
            for exposure in search.exposures(events.start):
                for race in self._races(events.members, events.start, exposure, search):
                    if race.earlier not in cleared:
                        if real := self._confirmed(race, events.start, exposure, search, lessons):
                            return real
                        cleared.add(race.earlier)
                if cleared and cleared.issuperset(events.members):
                    break
        return None

    def _races(
        self, members: list[Access], start: Start, exposure: Exposure, search: Search
    ) -> Iterator[Race]:
        """Those at `exposure`, if its path can be taken."""
        if isinstance(exposed := exposure.what, Sync):
            assert start.wait
            yield Race(start.wait, exposed)
            return
        while exposed:
            later = self._graph.accesses.latest(exposed & -exposed)
            exposed &= ~later.bit
            for earlier in () if self._is_guarded(later, start, search) else members:
                if earlier.rivals & later.bit and self._collide(earlier, later, start, exposure, search):
                    yield Race(earlier, later)

    def _is_guarded(self, later: Access, start: Start, search: Search) -> bool:
        guard = self._guards.get(later.statement) if start.pipe == CUBE else None
        return guard is not None and guard not in search.calls and guard not in self._news.gone

    def _collide(
        self, earlier: Access, later: Access, start: Start, exposure: Exposure, search: Search
    ) -> bool:
        if exposure.turns and earlier.buffer is later.buffer:
            return exposure.turns == start.copies and overlaps_in_buffer(earlier, later)
        key = earlier, later, exposure.carrier.loop if exposure.carrier else None
        if key not in self._collisions:
            search.spend(_COLLISION_STEPS)
            self._collisions[key] = may_collide(*key)
        return self._collisions[key]

    def _confirmed(
        self, race: Race, start: Start, exposure: Exposure, search: Search, lessons: Lessons
    ) -> Race | None:
        """`race`, or another of its earlier event, on a path that is not proved impossible."""
        earlier = race.earlier
        members = [earlier] if isinstance(earlier, Access) else []
        plain = self._conditions(earlier, start.stretch)
        while True:
            origin = plain + (self._touched(earlier, start.stretch) if _may_part(race) else [])
            contradiction = self._judge.contradiction(origin, exposure.path, self._goal(race), start.pipe)
            if not contradiction:
                return race
            search.spend(_LESSON_STEPS)
            lessons.learn(contradiction)
            known = lessons.adding(frozenset(), plain + self._touched(earlier, start.stretch))
            open_races = (
                (each, where)
                for where in (search.exposures(start, lessons, known) if known is not None else ())
                for each in self._races(members, start, where, search)
                if lessons.adding(where.known, self._goal(each)) is not None
            )
            found = next(open_races, None)
            if found is None:
                return None
            race, exposure = found

    def _goal(self, race: Race) -> list[Node]:
        return self._conditions(race.later) + (self._touched(race.later) if _may_part(race) else [])

    def _conditions(self, event: Access | Call, outside: Stretch | None = None) -> list[Node]:
        """What holds at `event`; with `outside`, only what still does after the `Work` that it is in."""
        conditions = [each for way in self._graph.sites[event].around for each in way.conditions]
        return self._lasting(conditions, event, outside)

    def _touched(self, event: Access | Call, outside: Stretch | None = None) -> list[Node]:
        """That it touches `ADDRESS`."""
        ends = extent_of(event) if isinstance(event, Access) else None
        within = all_of([at_most(ends[0], ADDRESS), less(ADDRESS, ends[1])] if ends else [])
        return self._lasting(self._graph.sites[event].names.conditions(within), event, outside)

    def _lasting(self, conditions: list[Node], event: Access | Call, outside: Stretch | None) -> list[Node]:
        left = self._graph.sites[event].rounds[len(outside.rounds) :] if outside else []
        return [each for each in conditions if not any(loop.concerns(each) for loop in left)]


def _may_part(race: Race) -> bool:
    """Whether the path may show that the two touch different parts of their buffer."""
    earlier, later = race
    if not (isinstance(earlier, Access) and isinstance(later, Access) and earlier.buffer is later.buffer):
        return False
    return not isinstance(later.buffer, Local) or None in (earlier.offset.constant, later.offset.constant)
