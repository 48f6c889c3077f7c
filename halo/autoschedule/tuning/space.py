"""The points that the tuner can try for one variant, and their features."""

from __future__ import annotations

import hashlib
import math
import random
from dataclasses import dataclass, replace
from functools import cached_property

from halo.autoschedule.draft import Draft, Steering, draft, written
from halo.autoschedule.variants import Case
from halo.autoschedule.vector.groups import Group
from halo.autoschedule.vector.search import Choice, Search
from halo.errors import ScheduleError, UnsupportedError

_MOST_CANDIDATES = 48  # Of the Cube's rules, for one product.
_MOST_STRUCTURES = 64
_SIZES = 8
_ROOM = 1.15  # The estimate of UB errs both ways, and compiling tells.


@dataclass(frozen=True, eq=False)
class Point:
    """`structure` has the placements and the Cube's tiles; `choices` are its launches in their tilings."""

    structure: Draft
    steering: Steering
    choices: tuple[Choice, ...]

    @cached_property
    def draft(self) -> Draft:
        tilings = {choice.group.root.label: choice.tiling for choice in self.choices}
        return written(self.structure, replace(self.steering, tilings=tilings))

    @property
    def identity(self) -> object:
        return id(self.structure), tuple(choice.tiling for choice in self.choices)

    @cached_property
    def key(self) -> str:
        """The same for points with the same directives, in any run."""
        calls = [(each.stage, each.call) for each in self.draft.schedule._log]
        return hashlib.sha256(ascii(calls).encode()).hexdigest()[:16]

    @cached_property
    def cycles(self) -> float:
        """As the cost model sees it."""
        vector = sum(each.estimate.cycles for each in self.choices if not each.group.is_foreign)
        return max(1.0, vector + sum(each.cycles for each in self.structure.products.values()))

    @cached_property
    def features(self) -> list[float]:
        values = [self.cycles, len(self.choices), sum(self.steering.skipped.values())]
        longest = sorted(self.choices, key=lambda each: -each.estimate.cycles)
        for choice in (longest[0], longest[min(1, len(longest) - 1)]):
            tiling, estimate = choice.tiling, choice.estimate
            values += [
                *estimate.pipes.values(),
                estimate.ub_bytes,
                estimate.jobs,
                estimate.cores,
                len(choice.group.members),
            ]
            values += [tiling.elements, tiling.depth, tiling.nested, tiling.staged, math.prod(tiling.sizes)]
            values += (*tiling.sizes[::-1], *[1] * _SIZES)[:_SIZES]
            values.append(max(size & -size for size in (*tiling.sizes[-1:], 1)))  # Its alignment.
        return [math.log2(1 + min(1e15, each)) for each in values]


class Space:
    def __init__(self, case: Case, start: Draft, steering: Steering, generator: random.Random) -> None:
        self.first = Point(start, steering, tuple(start.choices))
        self._case, self.random = case, generator
        self._structures: dict[str, Point | None] = {}
        self._searches: dict[Group, Search] = {}

    def near(self, point: Point, steps: int) -> Point:
        """A random walk of `steps` from `point`."""
        tunable = [n for n, each in enumerate(point.choices) if not each.group.is_foreign]
        if not tunable or self.random.random() < (0.5 if point.structure.products else 0.06):
            point = self._restructured(point) or point
            return self.near(point, steps - 1) if steps > 1 and tunable else point
        weights = [min(1e15, point.choices[n].estimate.cycles) for n in tunable]
        (position,) = self.random.choices(tunable, weights)
        choice = point.choices[position]
        if choice.group not in self._searches:
            self._searches[choice.group] = Search(choice.group, _ROOM)
        search = self._searches[choice.group]
        for _ in range(steps):
            deeper = replace(choice.tiling, depth=3)
            moved = search.choice(
                self.random.choice([*search.neighbours(choice.tiling), *search.trades(choice.tiling), deeper])
            )
            choice = moved if math.isfinite(moved.cycles) else choice
        return replace(point, choices=(*point.choices[:position], choice, *point.choices[position + 1 :]))

    def _restructured(self, point: Point) -> Point | None:
        """With one product or one placement changed."""
        steering, structure = point.steering, point.structure
        changes = [
            replace(steering, skipped={**steering.skipped, label: self.random.randrange(_MOST_CANDIDATES)})
            for label in structure.products
        ]
        for label, names in structure.alternatives.items():
            changes += [replace(steering, forced={**steering.forced, label: name}) for name in names[1:]]
        if not changes:
            return None
        steering = self.random.choice(changes)
        key = repr((sorted(steering.skipped.items()), sorted(steering.forced.items())))
        if key not in self._structures and len(self._structures) < _MOST_STRUCTURES:
            try:
                made = draft(
                    self._case.schedule, self._case.target, self._case.facts, steering, self.first.structure
                )
                self._structures[key] = Point(made, steering, tuple(made.choices))
            except (ScheduleError, UnsupportedError):
                self._structures[key] = None
        return self._structures.get(key)
