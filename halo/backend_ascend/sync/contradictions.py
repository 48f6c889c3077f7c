"""Finds the paths that no run can take, and keeps a search off them.

A search that carried every condition would drown in them. So it carries none at first, and after each
path that proves impossible, those few more that rule it out.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from halo.backend_ascend.sync.ways import Way
from halo.lang.indexing import all_of
from halo.lang.nodes import Node
from halo.schedule.facts import Facts

Known = frozenset[Node]
# Each condition with the forms that it has had since it was met, the present one last.
_Histories = dict[Node, tuple[Node, ...]]


class Contradiction(NamedTuple):
    conditions: Known
    forms: Known  # Those, and what they were in earlier iterations.


class Judge:
    """For the paths through one program, where `facts` always hold."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._impossible: list[Known] = []
        self._possible: list[Known] = []

    def contradiction(
        self, origin: Sequence[Node], path: Sequence[Way], goal: Sequence[Node], pipe: int
    ) -> Contradiction | None:
        """Among the conditions at the ends of `path`, and those of its choices that matter to `pipe`."""
        known: _Histories = {each: (each,) for each in origin}
        is_checked = True
        for way in path:
            if way.move == "next":
                if not is_checked and (found := self._among(known)):
                    return found
                known, is_checked = _moved(known, way), True
            if way.decides >> pipe & 1 and (added := [each for each in way.conditions if each not in known]):
                known, is_checked = known | {each: (each,) for each in added}, False
            if way.move == "end":
                if not is_checked and (found := self._among(known)):
                    return found
                known, is_checked = _moved(known, way), True
        added = [each for each in goal if each not in known]
        return None if is_checked and not added else self._among(known | {each: (each,) for each in added})

    def _among(self, known: _Histories) -> Contradiction | None:
        given = frozenset(known)
        if any(given <= each for each in self._possible):
            return None
        core = next((each for each in self._impossible if each <= given), None)
        if core is None:
            if self._is_possible(list(known)):
                self._possible.append(given)
                return None
            core = frozenset(self._needed([], list(known)))
            self._impossible.append(core)
        return Contradiction(core, frozenset(form for each in core for form in known[each]))

    def _needed(self, kept: list[Node], others: list[Node]) -> list[Node]:
        """Those of `others` that it takes to contradict `kept`; the later ones, if there is a choice."""
        if len(others) <= 1:
            return others
        early, late = others[: len(others) // 2], others[len(others) // 2 :]
        if not self._is_possible(kept + late):
            return self._needed(kept, late)
        first = self._needed(kept + late, early)
        return first + (self._needed(kept + first, late) if self._is_possible(kept + first) else [])

    def _is_possible(self, conditions: list[Node]) -> bool:
        return self._facts.assuming(all_of(conditions)).is_possible


def _moved(known: _Histories, way: Way) -> _Histories:
    assert way.round
    # Further iterations tell no pipe anything new, so there is no need to count them.
    most_forms = max(way.round.loop.slots, default=1) + 2
    moved: _Histories = {}
    for condition, forms in known.items():
        after = way.round.after(way.move, condition)
        if after is condition:
            moved[after] = forms
        elif after is not None and len(forms) < most_forms:
            moved[after] = (*forms, after)
    return moved


class Lessons:
    """The contradictions that a search knows of."""

    def __init__(self) -> None:
        self._contradictions: list[Known] = []
        self._watched: Known = frozenset()

    def learn(self, contradiction: Contradiction) -> None:
        self._contradictions.append(contradiction.conditions)
        self._watched |= contradiction.forms

    def adding(self, known: Known, conditions: Iterable[Node]) -> Known | None:
        """None if they contradict each other."""
        known |= self._watched.intersection(conditions)
        return None if any(each <= known for each in self._contradictions) else known

    def along(self, way: Way, known: Known) -> Known | None:
        """What is known at the far end of `way`; None if it cannot be taken."""
        if not self._contradictions:
            return known
        if way.move == "next":
            known = self._moved(known, way)
        there = self.adding(known, way.conditions)
        return self._moved(there, way) if there and way.move == "end" else there

    def _moved(self, known: Known, way: Way) -> Known:
        assert way.round
        return self._watched.intersection(way.round.after(way.move, each) for each in known)
