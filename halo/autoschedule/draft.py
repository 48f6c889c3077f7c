"""Completes one variant of a schedule, for one set of typical sizes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from halo.autoschedule.merging import merge_updates
from halo.autoschedule.products import schedule_products
from halo.autoschedule.target import Candidate, Target
from halo.autoschedule.vector.groups import Tiling
from halo.autoschedule.vector.launches import Caution, Launches
from halo.autoschedule.vector.planner import Planner
from halo.autoschedule.vector.search import Choice, Search
from halo.autoschedule.vector.sketch import Setting
from halo.autoschedule.vector.spans import Scale
from halo.autoschedule.vector.writer import write
from halo.errors import ScheduleError
from halo.schedule.facts import Facts
from halo.schedule.schedule import Schedule

# A fused kernel needs less workspace and leans less on L2.
_FOR_FUSION = 1.03


@dataclass(frozen=True)
class Steering:
    """Where a draft departs from the cost model's first choices: after a failure, or for the tuner."""

    cautions: Mapping[str, Caution] = field(default_factory=dict)  # By a launch's root stage.
    skipped: Mapping[str, int] = field(default_factory=dict)  # By product, the candidates passed over.
    forced: Mapping[str, str] = field(default_factory=dict)  # By producer, the name of its placement.
    tilings: Mapping[str, Tiling] = field(default_factory=dict)  # By a launch's root stage.


@dataclass(frozen=True)
class Start:
    """A schedule with its products in it, from which the Vector stages are planned."""

    schedule: Schedule
    skipped: Mapping[str, int]
    setting: Setting


@dataclass(frozen=True)
class Draft:
    schedule: Schedule
    untiled: Schedule  # Before the directives of `choices`.
    start: Start
    products: Mapping[str, Candidate]
    choices: list[Choice]
    alternatives: Mapping[str, list[str]]
    refused: Mapping[str, ScheduleError]  # The launches whose directives were refused.

    @property
    def cycles(self) -> float:
        vector = sum(choice.cycles for choice in self.choices if not choice.group.is_foreign)
        return vector + sum(candidate.cycles for candidate in self.products.values())


def setting_of(target: Target, facts: Facts) -> Setting:
    typical = Scale(facts, target.points[-1])
    return Setting(target.chip, typical, Scale(facts) if target.points[-1] else typical)


def draft(
    partial: Schedule, target: Target, facts: Facts, steering: Steering, like: Draft | None = None
) -> Draft:
    """`partial` is not changed. `like` is an earlier draft of it, whose searches need not be made again."""
    if like and like.start.skipped == steering.skipped:
        start, products = like.start, like.products
    else:
        start = Start(partial._fork(), steering.skipped, setting_of(target, facts))
        merge_updates(start.schedule)
        products = schedule_products(start.schedule, target, steering.skipped, facts)
    planner, planned = _planned(start.schedule, start.setting, steering)
    outline = Draft(planner.schedule, planner.schedule, start, products, planned, planner.alternatives, {})
    return written(outline, steering)


def written(outline: Draft, steering: Steering) -> Draft:
    """`outline` with its launches' directives given anew, in the tilings that `steering` has for them."""
    schedule, choices, refused = outline.untiled._fork(), [], {}
    for choice in outline.choices:
        label = choice.group.root.label
        caution = steering.cautions.get(label, Caution())
        tiling = steering.tilings.get(label)
        if tiling and len(tiling.sizes) == len(choice.tiling.sizes):
            choice = Search(choice.group, caution.room).choice(tiling)
        if caution.level == 2:
            choice = _plainest(choice, caution)
        before = schedule._plan, schedule._log
        try:
            if caution.level < 3:
                write(schedule, choice)
        except ScheduleError as error:
            schedule._plan, schedule._log = before
            refused[label] = error
        choices.append(choice)
    return replace(outline, schedule=schedule, choices=choices, refused=refused)


def _planned(schedule: Schedule, setting: Setting, steering: Steering) -> tuple[Planner, list[Choice]]:
    """The better of the eager plan and the cautious one."""
    plans = []
    for is_eager in (True, False):
        planner = Planner(
            Launches(schedule._fork(), setting, steering.cautions), steering.forced, is_eager=is_eager
        )
        plans.append((planner, planner.plan()))
        if not planner.overruled:
            break
    return min(
        plans,
        key=lambda each: sum(choice.cycles for choice in each[1]) * (1 if each is plans[0] else _FOR_FUSION),
    )


def _plainest(choice: Choice, caution: Caution) -> Choice:
    """Short runs along one loop, and one buffer."""
    root, sizes = choice.group.root, choice.tiling.sizes
    lanes = [n for n, role in enumerate(root.roles) if role == "lanes" and sizes[n] > 1][-1:]
    kept = tuple(
        size if role == "tiled" else min(size, 64) if n in lanes else 1
        for n, (role, size) in enumerate(zip(root.roles, sizes, strict=True))
    )
    return Search(choice.group, caution.room).choice(
        replace(choice.tiling, sizes=kept, elements=64, depth=1, staged=False)
    )
