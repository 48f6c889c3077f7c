"""Completes a schedule and compiles it."""

from __future__ import annotations

from dataclasses import dataclass

from halo import backend_ascend
from halo.autoschedule.target import Target
from halo.lang.pipeline import Pipeline
from halo.schedule.schedule import Schedule


@dataclass(frozen=True)
class Result:
    schedule: Schedule
    compiled: backend_ascend.Compiled
    explanation: str


def complete(schedule: Schedule, pipeline: Pipeline, target: Target, *, auto: bool) -> Result:
    schedule = schedule._fork()
    return Result(schedule, backend_ascend.compile(schedule._lower(pipeline), target.chip), "")
