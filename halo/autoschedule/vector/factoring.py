"""Restructures reductions: takes out those that would be repeated, and spreads long ones over the cores."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress

from halo.autoschedule.labels import is_added
from halo.autoschedule.vector.groups import Group
from halo.autoschedule.vector.launches import Launches
from halo.autoschedule.vector.search import Choice
from halo.autoschedule.vector.sketch import Sketch
from halo.backend_ascend.vector.reducing.rescaling import rescaling_of
from halo.errors import ScheduleError
from halo.lang.indexing import constant
from halo.schedule.algorithm.regions import region_of
from halo.schedule.directives.rewrites import needed_by
from halo.schedule.schedule import Schedule

_LEAST_SHARE = 64  # Cycles for one core.
_LONG_PARTS = 0.95  # Few long parts are preferred, since there is less to combine.
_BUSY = 0.94  # The share of the cores that must have work in the last turn too, on average.
_MOST_RESULTS = 1 << 16
_TILE = 8192
_MOST_LANES = 2048
_COMBINING = 600  # Cycles for the short chain of instructions that adds the parts up.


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
    launches: Launches, sketch: Sketch, stored: Choice, is_read: bool
) -> tuple[float, Callable[[], object]] | None:
    """The cycles with partial results on every core, and what gives the directives for that."""
    chip, extents = sketch.setting.chip, sketch.measures(sketch.setting.typical).extents
    if not sketch.is_free or not sketch.stage.reduction or _is_factored(sketch):
        return None
    jobs, cores = stored.estimate.jobs, chip.vector_cores
    if jobs >= 0.85 * cores * math.ceil(jobs / cores) and stored.estimate.bound in ("Vector", "HBM", "L2"):
        return None
    reducing = [n for n, each in enumerate(sketch.reducing) if each]
    terms = math.prod(extents[n] for n in reducing)
    results = math.prod(extents) / terms
    launch = chip.launch.base_us * chip.clock_mhz + chip.launch.core_start_cycles
    shares = min(stored.cycles * min(jobs, cores), 1e18) // _LEAST_SHARE
    if terms < 64 or stored.cycles < 2.5 * launch or results > _MOST_RESULTS:
        return None
    found = []
    for position in [n for n in reducing if extents[n] > 1][:2]:
        most = max(2, int(min(cores, shares, extents[position])))
        fewest = _fewest_ways(sketch, position, most)
        for ways in (fewest,) if _has_lanes_to_spare(sketch, fewest) else dict.fromkeys((fewest, most)):
            trial = launches.schedule._fork()
            with suppress(ScheduleError):
                label = _factor(trial, sketch, position, ways)
                partial = launches.searched(
                    Group(launches.sketch(trial._plan.graph.stages[label], trial._plan))
                )
                combining = _COMBINING + results * ways / 25 / min(cores, results / 128 + 1)
                cycles = partial.cycles * (_LONG_PARTS if ways < most else 1) + combining
                found.append((cycles + (0 if is_read else launch), position, ways))
        if most * results >= cores and most > cores // 2:
            break
    if not found:
        return None
    cycles, position, ways = min(found)
    return cycles, lambda: _factor(launches.schedule, sketch, position, ways)


def _is_factored(sketch: Sketch) -> bool:
    """Whether it computes partial results, or combines them."""
    graph = sketch.plan.graph
    read = graph.producers_read_by(graph.stages[sketch.label])
    return any(is_added(graph, label, "partial") for label in (sketch.label, *read))


def _fewest_ways(sketch: Sketch, position: int, most: int) -> int:
    """The fewest parts that, with the rows outside the loop at `position`, keep all cores busy."""
    extents, cores = sketch.measures(sketch.setting.typical).extents, sketch.setting.chip.vector_cores
    outside = sketch.by_stride[sketch.by_stride.index(position) + 1 :]
    rows = math.prod(extents[n] for n in outside if not sketch.reducing[n])
    return next((n for n in range(2, most) if rows * n >= _BUSY * cores * math.ceil(rows * n / cores)), most)


def _has_lanes_to_spare(sketch: Sketch, ways: int = 1) -> bool:
    """Whether it is a tuple reduction along rows that are long, even in `ways` parts."""
    reduction = sketch.stage.reduction
    if (
        not sketch.is_free
        or not reduction
        or reduction.combiner.kind != "custom"
        or rescaling_of(reduction.combiner)
    ):
        return False
    dense = sketch.by_stride[0]
    return (
        sketch.reducing[dense]
        and sketch.measures(sketch.setting.typical).extents[dense] > 2 * _MOST_LANES * ways
    )


def keep_lanes_apart(schedule: Schedule, sketch: Sketch) -> bool:
    """Give each lane of a long tuple reduction a result of its own, since crossing the lanes is slow."""
    if not _has_lanes_to_spare(sketch):
        return False
    dense = sketch.by_stride
    extent = sketch.measures(sketch.setting.typical).extents[dense[0]]
    stage, before = schedule[sketch.label], (schedule._plan, schedule._log)
    try:
        stage.rfactor(
            stage.split(
                stage.loops[dense[0]], _MOST_LANES if extent > 16 * _MOST_LANES else _MOST_LANES // 2
            )[1]
        )
    except ScheduleError:
        schedule._plan, schedule._log = before
        return False
    return True


def _factor(schedule: Schedule, sketch: Sketch, position: int, ways: int) -> str:
    """Cut the reduction loop at `position` into `ways` parts. Returns the label of the partial results."""
    stage, loop = schedule[sketch.label], sketch.nest.names[sketch.nest.loops[position]]
    extents, bounds = (
        sketch.measures(each).extents for each in (sketch.setting.typical, sketch.setting.bounds)
    )
    is_dense = sketch.by_stride[0] == position
    share = math.ceil(extents[position] / ways)
    if math.isinf(bounds[position]):  # The cores take tiles in turn, so that the number of parts is fixed.
        inner = math.prod(extents[n] for n in sketch.by_stride[: sketch.by_stride.index(position)])
        share = math.ceil(share / math.ceil(share / max(1, _TILE // inner)))
    share = (
        -(-share // 256) * 256 if is_dense and share > 256 else -(-share // 16) * 16 if is_dense else share
    )
    part = stage.split(loop, share)[0] if share > 1 else loop
    partial = schedule[stage.rfactor(stage.split(part, ways)[1] if math.isinf(bounds[position]) else part)]
    return partial.compute_root().name
