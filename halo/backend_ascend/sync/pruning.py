"""Takes out the flags and barriers that the others make needless.

The planner sees one block at a time. This sees the finished program: what shared ids, stalls and the other
kind of core add, and which branches go together. Whatever it cannot prove needless stays.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from halo.backend_ascend.program import Block, Call, If, Loop, Routine, Statement
from halo.backend_ascend.program.traversal import blocks_in, transform
from halo.backend_ascend.sync.accesses import SCALAR
from halo.backend_ascend.sync.calls import Sync
from halo.backend_ascend.sync.graph import Graph
from halo.backend_ascend.sync.news import News
from halo.backend_ascend.sync.races import Guards, Race, Races
from halo.backend_ascend.sync.search import OutOfSteps, Search
from halo.schedule.facts import Facts

# Steps, not time, so that the same input gives the same bytes on any machine.
MOST_STEPS = 100_000  # For one flag or barrier.
_SHARED_STEPS = 300_000  # For all of them together,
_STEPS_EACH = 200  # and this much more for each.
Calls = tuple[Sync, ...]


def pruned(block: Block, routine: Routine, facts: Facts, guards: Guards) -> Block:
    """`block` has yet to get the sets that free its locks at the start, and the waits for them at the end."""
    graph = Graph(block, routine, facts)
    news = News(graph, routine.lags)
    _drop_needless(sorted(_removable(block), key=_cost, reverse=True), Races(graph, news, guards), news)

    def rule(statement: Statement) -> Block:
        is_empty = isinstance(statement, If) and not statement.body and not statement.otherwise
        return () if is_empty or statement in news.gone else (statement,)

    return transform(block, rule) if news.gone else block


def _drop_needless(removable: list[Calls], races: Races, news: News) -> None:
    flag_of: dict[Call, Calls] = {call: calls for calls in removable for call in calls}
    # Those kept so that another flag may be set again. They are tried anew if that one goes.
    answers: dict[Calls, Race] = {}
    queue, steps_left = deque(removable), _SHARED_STEPS + _STEPS_EACH * len(removable)
    while queue:
        calls = queue.popleft()
        if not news.gone.isdisjoint(calls):
            continue
        search = Search(news, calls, min(MOST_STEPS, steps_left))
        steps_left -= search.steps
        try:
            race = races.first(search)
        except OutOfSteps:
            continue
        finally:
            steps_left += max(search.steps, 0)
        if race is None:
            news.gone.update(calls)
            idle = [each for each, served in answers.items() if not news.gone.isdisjoint(served)]
            queue += idle
            answers = {each: served for each, served in answers.items() if each not in idle}
        elif isinstance(race.later, Call):
            answers[calls] = race
            if flag_of[race.later] in answers:  # They may be there only for each other.
                queue.append(calls + flag_of[race.later])


def _removable(block: Block) -> Iterator[Calls]:
    """Each barrier and each flag, whose two ends are in one block with no other use of its id between."""
    unpaired: dict[object, Sync] = {}
    for statement in block:
        if isinstance(statement, Loop | If):
            yield from (each for inner in blocks_in(statement) for each in _removable(inner))
        elif isinstance(statement, Sync) and statement.is_barrier:
            yield (statement,)
        elif isinstance(statement, Sync):
            if other := unpaired.pop((statement.kind, statement.event), None):
                yield other, statement
            else:
                unpaired[statement.kind, statement.event] = statement


def _cost(calls: Calls) -> tuple[bool, bool]:
    """Of two that make each other needless, the one that holds up more goes."""
    return calls[0].kind[1] == SCALAR, calls[0].is_barrier
