"""Restructures reductions: takes out those that would be repeated, and spreads long ones over the cores."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from halo.autoschedule.vector.groups import Group
from halo.autoschedule.vector.search import Choice
from halo.autoschedule.vector.shapes import Shapes
from halo.autoschedule.vector.sketch import Sketch
from halo.errors import ScheduleError
from halo.lang.indexing import constant
from halo.schedule.algorithm.regions import region_of
from halo.schedule.directives.rewrites import needed_by
from halo.schedule.nest import Fuse
from halo.schedule.schedule import Schedule

if TYPE_CHECKING:
    from halo.autoschedule.vector.planner import Planner

_LEAST_SHARE = 2048  # Terms for one core.


def detach_repeated(schedule: Schedule) -> None:
    """A reduction that does not depend on all of its stage's variables becomes a stage of its own."""
    plan = schedule._plan
    for stage in plan.graph.stages.values():
        if not stage.reduction or stage.label in plan.nests:
            continue
        box = region_of(stage.targets[0], plan.graph).box
        idle = set(stage.variables).difference(needed_by(stage))
        if any(
            each not in stage.plain
            or not box[stage.plain[each]].is_bounded
            or constant(box[stage.plain[each]].extent) != 1
            for each in idle
        ):
            with suppress(ScheduleError):
                schedule[stage.label].detach()


def option(
    planner: Planner, sketch: Sketch, stored: Choice, is_read: bool
) -> tuple[float, Callable[[], object]] | None:
    """The cycles with partial results on every core, and what gives the directives for that."""
    chip, root = sketch.setting.chip, stored.group.root
    shape = Shapes(stored.group, stored.tiling, sketch.setting.typical).of[root.label]
    reducing = [n for n, each in enumerate(root.reducing) if each]
    results = math.prod(extent for n, extent in enumerate(shape.extents) if n not in reducing)
    terms = math.prod(shape.extents[n] for n in reducing)
    if (
        not sketch.is_free
        or ".partial" in sketch.label
        or terms < 64
        or results * terms < 8 * _LEAST_SHARE
        or results > 64 * 1024
    ):
        return None
    # The outermost loop that is long enough is cut into tiles, which the cores take in turn.
    position = next(
        (n for n in reducing if shape.extents[n] >= chip.vector_cores),
        max(reducing, key=shape.extents.__getitem__),
    )
    inner = results * math.prod(shape.extents[n] for n in reducing if n > position)
    if root.by_stride[0] in root.origins[position]:
        inner = 1
    ways = max(2, min(chip.vector_cores, int(results * terms // _LEAST_SHARE), int(shape.extents[position])))
    share = shape.extents[position] / ways
    turns = math.ceil(share / max(1, 8192 // inner))
    size = math.ceil(share / turns)
    size = (
        math.ceil(size / 256) * 256
        if inner == 1 and size > 256
        else math.ceil(size / 16) * 16
        if inner == 1
        else size
    )

    def give(schedule: Schedule) -> str:
        stage = schedule[sketch.label]
        for step in root.nest.steps:
            if isinstance(step, Fuse) and step.fused in root.nest.reducing:
                stage.fuse(root.nest.names[step.outer], root.nest.names[step.inner])
        loop = root.nest.names[root.nest.loops[position]]
        tiles = stage.split(loop, size)[0] if size > 1 else loop
        is_fixed = sketch.setting.bounds is sketch.setting.typical
        return schedule[stage.rfactor(tiles if turns == 1 and is_fixed else stage.split(tiles, ways)[1])].name

    trial = planner.schedule._fork()
    try:
        label = give(trial)
    except ScheduleError:
        return None
    partial = planner.searched(Group(planner.sketch(trial._plan.graph.stages[label], trial._plan)))
    launch = chip.launch.base_us * chip.clock_mhz + chip.launch.core_start_cycles
    combining = (
        600
        + results * ways * 4 / 100 / (1 if is_read else min(chip.vector_cores, results / 128 + 1))
        + (0 if is_read else launch)
    )
    return partial.cycles + combining, lambda: give(planner.schedule)
