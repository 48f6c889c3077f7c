"""Decides whether anything would race if a flag or a barrier were taken out."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from halo.backend_ascend.program import Call, Local, Loop, Statement
from halo.backend_ascend.sync.accesses import CUBE, KNOWN, SCALAR, Access
from halo.backend_ascend.sync.calls import Sync
from halo.backend_ascend.sync.collisions import extent_of, may_collide, overlaps_in_buffer
from halo.backend_ascend.sync.contradictions import Judge, Lessons
from halo.backend_ascend.sync.graph import Graph, Stretch, Work
from halo.backend_ascend.sync.news import News, told_by
from halo.backend_ascend.sync.search import Exposure, Search, Start
from halo.backend_ascend.sync.ways import ADDRESS
from halo.lang.indexing import all_of, at_most, less
from halo.lang.nodes import Node

_COLLISION_STEPS, _LESSON_STEPS = 50, 1000  # What a proof of each kind counts for.
_MOST_GUESSES = 3
# The Mmads that follow another on the same result, each with the barrier that it gets if it is small.
# One that is never small needs none, which is as if it had one that cannot be taken out.
Guards = Mapping[Statement, Sync]


class Race(NamedTuple):
    """Of two accesses, or of a wait and the next set of its id."""

    earlier: Access | Call
    later: Access | Call


class _Events(NamedTuple):
    """Those that one search follows together: accesses, or one wait."""

    start: Start
    members: list[Access]


class Races:
    def __init__(self, graph: Graph, news: News, guards: Guards) -> None:
        self._graph = graph
        self._news = news
        self._guards = guards
        self._judge = Judge(graph.facts)
        self._events: dict[tuple[Stretch, int], list[_Events]] = {}
        self._collisions: dict[tuple[Access, Access, Loop | None], bool] = {}
        self._places = {
            item: (stretch, position)
            for stretch in graph.stretches
            for position, item in enumerate(stretch.items)
            if isinstance(item, Sync)
        }

    def first(self, search: Search) -> Race | None:
        """One that the calls of `search` prevent. Raises `OutOfSteps`."""
        for events in self._at_stake(search):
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

    def _at_stake(self, search: Search) -> Iterator[_Events]:
        """The nearest that the calls tell of directly, which mostly settle the matter, and then the rest."""
        heads = [each for each in search.calls if not each.is_wait]
        tried = []
        for head in heads:
            direct = (
                events
                for events in self._before(head, search.calls)
                if events.start.pipe == head.kind[0] and events.start.concerns & told_by(head)
            )
            for events in itertools.islice(direct, _MOST_GUESSES):
                tried.append(events.start)
                yield events
        accesses, ids = self._exposed(heads, search)
        others = {each.start: each for head in heads for each in self._before(head, search.calls)}
        search.spend(len(others))
        for start, members in others.values():
            rivals = start.rivals & accesses
            if start not in tried and (rivals or (start.wait and self._news.ids_of(start.wait) & ids)):
                concerns = self._pipes_of(rivals) if rivals else start.concerns
                yield _Events(start._replace(rivals=rivals, concerns=concerns), members)

    def _exposed(self, heads: list[Sync], search: Search) -> tuple[int, int]:
        """The accesses, and the ids of the sets, that follow anything only because of the calls."""
        accesses = ids = 0
        for call in dict.fromkeys(each for head in heads for each in self._feeders(head)):
            for exposure in search.exposures(Start(*self._places[call], call.kind[0])):
                if isinstance(exposure.what, Sync):
                    ids |= self._news.ids_of(exposure.what)
                else:
                    accesses |= exposure.what
        return accesses, ids

    def _feeders(self, head: Sync) -> list[Sync]:
        """Where the news that passes a barrier or a flag sets out: a wait may be for another flag's set."""
        if head.is_barrier:
            return [head]
        ids = self._news.ids_of(head)
        sets = (each for each in self._places if each.kind == head.kind and not each.is_wait)
        return [each for each in sets if self._news.ids_of(each) & ids and each not in self._news.gone]

    def _before(self, head: Sync, calls: tuple[Sync, ...]) -> Iterator[_Events]:
        """The latest first. A barrier matters only to its own pipe, and only back to the one before."""
        queue = deque([self._places[head]])
        seen: set[Stretch] = set()
        while queue:
            stretch, stop = queue.popleft()
            for position in reversed(range(stop)):
                item = stretch.items[position]
                if item in self._news.gone:
                    continue
                if head.is_barrier and isinstance(item, Sync) and item.kind == head.kind:
                    break
                for events in self._at(stretch, position) if item not in calls else ():
                    if events.start.pipe == head.kind[0] or not head.is_barrier:
                        yield events
            else:
                queue += [(each, len(each.items)) for each in stretch.entries if each not in seen]
                seen.update(stretch.entries)

    def _at(self, stretch: Stretch, position: int) -> list[_Events]:
        if (stretch, position) in self._events:
            return self._events[stretch, position]
        item, found = stretch.items[position], self._events.setdefault((stretch, position), [])
        if isinstance(item, Sync) and item.is_wait and item.kind[1] != SCALAR:
            found.append(
                _Events(Start(stretch, position + 1, item.kind[1], 0, KNOWN[item.kind[0]], item), [])
            )
        groups: dict[tuple[int, Node | None], list[Access]] = defaultdict(list)
        for access in reversed(item.accesses) if isinstance(item, Work) else ():
            if access.rivals:
                groups[access.pipe, self._graph.slot_of.get(access.buffer)].append(access)
        for (pipe, slot), accesses in groups.items():
            copies = self._graph.slots[slot] if slot else 1
            rivals = functools.reduce(operator.or_, (each.rivals for each in accesses))
            start = Start(stretch, position + 1, pipe, rivals, self._pipes_of(rivals), None, slot, copies)
            found.append(_Events(start, accesses))
        return found

    def _pipes_of(self, accesses: int) -> int:
        return sum(pipe for pipe in KNOWN if self._news.on_pipes(pipe) & accesses)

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
        touched = self._touched(earlier, start.stretch)
        while True:
            origin = plain + touched * _may_part(race)
            contradiction = self._judge.contradiction(origin, exposure.path, self._goal(race), start.pipe)
            if not contradiction:
                return race
            search.spend(_LESSON_STEPS)
            lessons.learn(contradiction)
            known = lessons.adding(frozenset(), plain + touched)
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
        return self._lasting(
            [each for way in self._graph.sites[event].around for each in way.conditions], event, outside
        )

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
