"""The events that might race if a flag or a barrier were taken out, the likeliest first."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from halo.backend_ascend.sync.accesses import KNOWN, SCALAR, Access
from halo.backend_ascend.sync.calls import Sync
from halo.backend_ascend.sync.graph import Graph, Stretch, Work
from halo.backend_ascend.sync.news import News, told_by
from halo.backend_ascend.sync.search import Search, Start
from halo.lang.nodes import Node

_MOST_GUESSES = 3


class Events(NamedTuple):
    """Those that one search follows together: accesses, or one wait."""

    start: Start
    members: list[Access]


class Suspects:
    def __init__(self, graph: Graph, news: News) -> None:
        self._graph = graph
        self._news = news
        self._events: dict[tuple[Stretch, int], list[Events]] = {}
        self._places = {
            item: (stretch, position)
            for stretch in graph.stretches
            for position, item in enumerate(stretch.items)
            if isinstance(item, Sync)
        }

    def at_stake(self, search: Search) -> Iterator[Events]:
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
                yield Events(start._replace(rivals=rivals, concerns=concerns), members)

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

    def _before(self, head: Sync, calls: tuple[Sync, ...]) -> Iterator[Events]:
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

    def _at(self, stretch: Stretch, position: int) -> list[Events]:
        if (stretch, position) in self._events:
            return self._events[stretch, position]
        item, found = stretch.items[position], self._events.setdefault((stretch, position), [])
        if isinstance(item, Sync) and item.is_wait and item.kind[1] != SCALAR:
            source, target = item.kind
            found.append(Events(Start(stretch, position + 1, target, 0, KNOWN[source], item), []))
        groups: dict[tuple[int, Node | None], list[Access]] = defaultdict(list)
        for access in reversed(item.accesses) if isinstance(item, Work) else ():
            if access.rivals:
                groups[access.pipe, self._graph.slot_of.get(access.buffer)].append(access)
        for (pipe, slot), accesses in groups.items():
            copies = self._graph.slots[slot] if slot else 1
            rivals = functools.reduce(operator.or_, (each.rivals for each in accesses))
            start = Start(stretch, position + 1, pipe, rivals, self._pipes_of(rivals), None, slot, copies)
            found.append(Events(start, accesses))
        return found

    def _pipes_of(self, accesses: int) -> int:
        return sum(pipe for pipe in KNOWN if self._news.on_pipes(pipe) & accesses)
