"""Hands each reduction to the Cube's rules first."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from halo.autoschedule import cube
from halo.autoschedule.target import Candidate, Target
from halo.errors import ScheduleError
from halo.progress import tracked
from halo.schedule.facts import Facts
from halo.schedule.schedule import Schedule


def schedule_products(
    schedule: Schedule, target: Target, skipped: Mapping[str, int], facts: Facts
) -> dict[str, Candidate]:
    """Gives `schedule` the best candidate of each product that applies, after its `skipped` first ones."""
    taken: dict[str, Candidate] = {}
    given = {label for label, nest in schedule._plan.nests.items() if nest.unit == "cube"}
    for label, stage in tracked(list(reversed(schedule._plan.graph.stages.items())), "Scheduling"):
        plan = schedule._plan
        unit = plan.nest(label).unit
        is_settled = unit == "vector" and not plan.users_of(label)
        if not stage.reduction or is_settled or (unit == "cube" and label not in given):
            continue
        for candidate in itertools.islice(
            cube.candidates(schedule, label, target, facts), skipped.get(label, 0), None
        ):
            trial = schedule._fork()
            try:
                candidate.give(trial)
            except ScheduleError:
                continue
            schedule._plan, schedule._log = trial._plan, trial._log
            taken[label] = candidate
            break
    return taken
