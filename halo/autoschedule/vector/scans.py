"""Restructures scans: keeps one on chip until it is written out, or cuts a long one into blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from halo.autoschedule.vector import siblings
from halo.autoschedule.vector.groups import Group, Member
from halo.autoschedule.vector.inlining import is_open
from halo.autoschedule.vector.launches import Launches
from halo.autoschedule.vector.sketch import Sketch
from halo.errors import ScheduleError
from halo.schedule.algorithm.stages import Producer
from halo.schedule.directives.scans import exact_scan
from halo.schedule.lowering.windows import history_of
from halo.schedule.schedule import Schedule

_LONG = 512  # Steps. A shorter scan takes less than the launches that blocks would add.
_LEAST_BLOCK, _MOST_BLOCK = 32, 512

Rewrite = tuple[str, float, Callable[[], object]]  # Its name, its cycles, and what gives its directives.


def options(launches: Launches, producer: Producer, sketches: Sequence[Sketch]) -> Iterator[Rewrite]:
    plan = launches.schedule._plan
    if not all(each.is_free for each in sketches) or not is_open(plan, producer) or not history_of(producer):
        return
    for rewrite in (_windowed, _in_blocks):
        with suppress(ScheduleError):
            if found := rewrite(launches, producer, sketches[-1]):
                yield found


def _windowed(launches: Launches, producer: Producer, update: Sketch) -> Rewrite | None:
    """Through global memory, each chunk's load would wait for the last one's store."""
    if update.stage.reduction:
        return None
    trial = launches.schedule._fork()
    copy = trial[producer.label].write_back().name
    graph = trial._plan.graph
    group, local = Group(launches.sketch(graph.stages[copy], trial._plan)), graph.producers[producer.label]
    if (axis := siblings.scan_axis(group, local)) is None:
        return None
    member = Member(tuple(launches.sketch(each, trial._plan) for each in local.stages), "open", scan=axis)
    return (
        "windowed",
        launches.searched(group.adding(member)).cycles,
        launches.schedule[producer.label].write_back,
    )


def _in_blocks(launches: Launches, producer: Producer, update: Sketch) -> Rewrite | None:
    steps = update.measures(update.setting.typical).extents[-1]
    if steps < _LONG or exact_scan(producer) is None:
        return None
    size = min(_MOST_BLOCK, max(_LEAST_BLOCK, 1 << int(math.log2(steps) / 2)))

    def give(schedule: Schedule) -> None:
        stage = schedule[update.label]
        stage.rfactor(stage.split(stage.loops[-1], size)[0])

    give(trial := launches.schedule._fork())
    old, plan = launches.schedule._plan.graph, trial._plan
    stages = (
        each
        for each in plan.graph.stages.values()
        if each.producer == producer.label or each.label not in old.stages
    )
    cycles = sum(launches.searched(Group(launches.sketch(each, plan))).cycles for each in stages)
    return "in blocks", cycles, partial(give, launches.schedule)
