"""Decides which run-time sizes get a variant of the kernel to themselves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from halo.autoschedule.draft import Draft, Start, Steering, draft, setting_of
from halo.autoschedule.target import Sizes, Target
from halo.autoschedule.vector.search import Search
from halo.autoschedule.vector.sketch import Sketch
from halo.lang.arguments import evaluate
from halo.lang.indexing import TRUE, all_of, at_most, leaves
from halo.lang.nodes import Node
from halo.schedule import size_conditions
from halo.schedule.algorithm.graph import Graph
from halo.schedule.facts import Facts
from halo.schedule.schedule import Schedule

_MOST_VARIANTS = 6
_WORTHWHILE = 1.07
_WORTHWHILE_AT_A_GUESS = 1.3


@dataclass(frozen=True, eq=False)
class Case:
    """A variant before it is completed. The last of the target's points is the one to be fast at."""

    schedule: Schedule
    facts: Facts
    target: Target
    known: Draft | None = None

    @cached_property
    def first(self) -> Draft:
        if self.schedule._is_manual:
            start = Start(self.schedule, {}, setting_of(self.target, self.facts))
            return Draft(self.schedule, self.schedule, start, {}, [], {}, {})
        return self.known or draft(self.schedule, self.target, self.facts, Steering())


def outline(given: Schedule, target: Target) -> tuple[Schedule, list[Case]]:
    """`given` with the variants that pay, and all its cases in the order in which they are tried."""
    if not given._variants and target.points[-1]:
        return _with_variants(given, target)
    return given, cases_of(given, target)


def cases_of(given: Schedule, target: Target) -> list[Case]:
    """The user's own variants, each with the typical sizes that it serves."""
    cases, unserved = [], list(target.points)
    for condition, facts, variant in given._cases():
        own = [point for point in unserved if evaluate(condition, point)]
        unserved = [point for point in unserved if point not in own]
        points = tuple(own) or (_point_within(facts, target.points[-1]),)
        cases.append(Case(variant._fork(), facts, replace(target, points=points)))
    return cases


def _with_variants(given: Schedule, target: Target) -> tuple[Schedule, list[Case]]:
    points = sorted(target.points, key=lambda point: math.prod(max(1, each) for each in point.values()))
    general = Case(given, Facts(), replace(target, points=(points[-1],)))
    chosen: list[tuple[Node, Case]] = []
    for point in reversed(points):
        condition = _condition(given, point, points)
        if (
            condition is TRUE
            or len(chosen) == _MOST_VARIANTS
            or any(condition is other for other, _ in chosen)
        ):
            continue
        own = Case(given, Facts().assuming(condition), replace(target, points=(point,)))
        serving = next((case for other, case in chosen if evaluate(other, point)), general)
        gain = _WORTHWHILE_AT_A_GUESS if target.guessed else _WORTHWHILE
        if _cycles_at(serving, own) > own.first.cycles * gain:
            chosen.insert(0, (condition, own))
    schedule = given._fork()
    for condition, _ in chosen:
        schedule.specialize(size_conditions.to_text(condition))
    cases = []
    for case, (_, _, variant) in zip(
        [*(case for _, case in chosen), general], schedule._cases(), strict=True
    ):
        # The draft was made before the variants were named, so its directives go after theirs.
        first = case.first
        known, untiled, started = (
            each._fork() for each in (first.schedule, first.untiled, first.start.schedule)
        )
        for each in (known, untiled, started):
            each._log = (*variant._log, *each._log[len(given._log) :])
        first = replace(first, schedule=known, untiled=untiled, start=replace(first.start, schedule=started))
        cases.append(Case(variant._fork(), case.facts, case.target, first))
    return schedule, cases


def _condition(given: Schedule, point: Sizes, points: Sequence[Sizes]) -> Node:
    """A size that is reduced over is bounded tightly, to keep a row on chip. Others reach halfway up."""
    reduced, parts = _row_lengths(given._plan.graph), []
    for size, value in point.items():
        larger = [each[size] for each in points if each[size] > value]
        if size in reduced and value <= 1 << 16:
            parts.append(at_most(size, max(value, 1)))
        elif larger:
            parts.append(at_most(size, math.isqrt(max(value, 1) * min(larger))))
    return all_of(parts)


def _row_lengths(graph: Graph) -> set[Node]:
    """The sizes that are reduced over, along rows in memory or on the way to another stage."""
    found: set[Node] = set()
    for stage in graph.stages.values():
        innermost = {leaf for each in stage.accesses for at in each.element.args[-1:] for leaf in leaves(at)}
        for variable, ends in stage.ranges.items():
            if graph.readers[stage.producer] or (variable in innermost and variable in stage.axes):
                found.update(*map(leaves, ends))
    return found


def _cycles_at(serving: Case, own: Case) -> float:
    """What the draft of `serving` would take at the sizes of `own`."""
    mine, its = (case.first.products for case in (own, serving))
    if [each.note for each in mine.values()] != [each.note for each in its.values()]:
        return math.inf
    setting = setting_of(own.target, serving.facts)

    def rescaled(sketch: Sketch) -> Sketch:
        return Sketch(sketch.plan, sketch.stage, sketch.nest, setting)

    total = sum(each.cycles for each in mine.values())
    for choice in serving.first.choices:
        if not choice.group.is_foreign:
            members = tuple(
                replace(each, sketches=tuple(map(rescaled, each.sketches))) for each in choice.group.members
            )
            total += (
                Search(replace(choice.group, root=rescaled(choice.group.root), members=members))
                .choice(choice.tiling)
                .estimate.cycles
            )
    return total


def _point_within(facts: Facts, near: Sizes) -> Sizes:
    """Sizes close to `near` that a variant serves."""
    point = {}
    for size, value in near.items():
        low, high = facts.range(size)
        point[size] = max(low or 0, value if high is None else min(value, high))
    return point
