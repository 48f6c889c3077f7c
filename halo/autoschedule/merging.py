"""Merges the updates that write parts of one axis. Alone, each would make scattered or partial copies."""

from __future__ import annotations

from contextlib import suppress

from halo.errors import ScheduleError
from halo.schedule.schedule import Schedule


def merge_updates(schedule: Schedule) -> None:
    for producer in list(schedule._plan.graph.producers.values()):
        for stage in producer.stages[:-1]:
            if stage.is_update and stage.label in schedule._plan.graph.stages:
                with suppress(ScheduleError):
                    schedule[stage.label].merge()
