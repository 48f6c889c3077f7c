"""Completes a product whose loops the user has ordered or tensorized, and changes nothing that was given."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from halo.autoschedule.cube.loops import Loops
from halo.autoschedule.cube.preparation import Prepared
from halo.autoschedule.target import Candidate
from halo.chips import Chip
from halo.errors import ScheduleError
from halo.lang.nodes import Variable
from halo.schedule.algorithm.graph import quoted
from halo.schedule.schedule import Schedule


def completions(prepared: Prepared, chip: Chip) -> Iterator[Candidate]:
    """The largest tiles first, each with double buffers and then without."""
    loops = prepared.reading.loops
    nest = prepared.schedule._plan.nest(loops.label)
    cycles = math.prod(loops.extents.values()) / 16**3 / chip.cube_cores
    for tile in [()] if nest.tiled else _tiles(nest.loops, loops):
        for overlap in (True, False):

            def give(schedule: Schedule, tile: Sequence[Variable] = tile, overlap: bool = overlap) -> None:
                for step in prepared.steps:
                    step(schedule)
                _complete(schedule, loops, tile, overlap=overlap)

            yield Candidate(
                cycles, f"{quoted(loops.label)} runs on the Cube in the loops that were given", give
            )


def _tiles(order: Sequence[Variable], loops: Loops) -> Iterator[Sequence[Variable]]:
    for start in range(len(order)):
        tile = order[start:]
        summed = loops.summed.intersection(tile)
        if loops.bounded.issuperset(tile) and loops.fixed.isdisjoint(tile) and 0 < len(summed) < len(tile):
            yield tile


def _complete(schedule: Schedule, loops: Loops, tile: Sequence[Variable], *, overlap: bool) -> None:
    stage, plan = schedule[loops.label], schedule._plan
    nest = plan.nest(loops.label)
    if tile:
        stage.tensorize(*(nest.names[loop] for loop in tile))
    serial = [loop for loop in nest.serial if loop not in tile]
    placement = plan.placement(plan.graph.stages[loops.label].producer)
    if not nest.parallel and (placement is None or placement.kind == "root"):
        _spread(schedule, loops, serial)
    if overlap and not nest.depths:
        copied = [copy.loop for copy in nest.copies if copy.loop in serial and copy.loop in loops.summed]
        for loop in dict.fromkeys([*copied, *serial[-1:]]):
            stage.double_buffer(nest.names[loop])


def _spread(schedule: Schedule, loops: Loops, serial: Sequence[Variable]) -> None:
    """Make as many outer loops parallel as can be, but none inside one that holds a copy or a producer."""
    users, outer = schedule._plan.users_of(loops.label), []
    for loop in serial:
        if loop in loops.summed or loop in loops.ordered:
            break
        outer.append(loops.names[loop])
        if loop in users:
            break
    for count in range(len(outer), 0, -1):
        try:
            schedule[loops.label].parallel(*outer[:count])
        except ScheduleError:
            continue
        return
