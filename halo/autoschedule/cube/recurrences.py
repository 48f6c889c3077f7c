"""Schedules for an update in which every step multiplies the state that the last one left, as in an LSTM."""

from __future__ import annotations

import math
from collections.abc import Iterator

from halo.autoschedule.cube import directives
from halo.autoschedule.cube.costs import launch_cycles
from halo.autoschedule.cube.loops import Loops, extents_in_place, loops_of
from halo.autoschedule.cube.neighbours import is_product, is_untouched
from halo.autoschedule.cube.products import attached_job, attached_tilings, give_alone, products_among
from halo.autoschedule.target import Candidate, Sizes
from halo.backend_ascend.cube.products import FRACTAL
from halo.chips import Chip
from halo.errors import ScheduleError
from halo.schedule.algorithm.graph import quoted
from halo.schedule.facts import Facts
from halo.schedule.schedule import Schedule

_STEP_CYCLES = 4000  # A step is mostly latency: three passes between the two kinds of core.


def recurrence_candidates(
    schedule: Schedule, product: Loops, sizes: Sizes, chip: Chip, facts: Facts
) -> Iterator[Candidate]:
    """Each core takes some rows of the state through all steps."""
    plan = schedule._plan
    reader = plan.graph.readers[product.label][0]
    is_open = reader.is_update and is_untouched(plan, reader.label)
    host = loops_of(plan, reader.label, sizes) if is_open else None
    if host is None or len(host.ordered) < 2:
        return
    rows = [loop for loop in host.extents if loop not in host.ordered]
    step, *rest = (loop for loop in host.extents if loop in host.ordered)
    products = [
        each for each in reader.reductions if is_product(plan.graph.stages[each]) and is_untouched(plan, each)
    ]
    # The candidate covers all of them, so only one offers it.
    speaker = list(products_among(schedule, products, sizes, chip))[-1:]
    if not host.bounded.issuperset(rest) or speaker != [product.label]:
        return

    def give(schedule: Schedule) -> None:
        stage, grid = schedule[host.label], directives.Grid()
        for loop in rows:
            length = min(FRACTAL, -(-host.extents[loop] // chip.cube_cores) * 4) if loop is rows[-1] else 1
            outer, inner = directives.split(stage, host.names[loop], length, None)
            grid.tasks, grid.tile = grid.tasks + outer, grid.tile + inner
        *serial, columns = (host.names[loop] for loop in (step, *rest))
        stage.reorder(*grid.tasks, *serial, *grid.tile, columns).vectorize(*grid.tile, columns)
        if grid.tasks:
            stage.parallel(*grid.tasks)
        for label, extents in extents_in_place(schedule, products, facts).items():
            job = attached_job(schedule, label, extents, sizes, chip, len(products))
            tilings = attached_tilings(job, chip) if job else []
            if job is None or not tilings:
                raise ScheduleError(f'No tile of "{label}" fits the Cube')
            job.prepare(schedule)
            give_alone(schedule, job, tilings[0][1], chip, parallel=False)

    steps = math.prod(host.extents[loop] for loop in (step, *rest[:-1]))
    cycles = launch_cycles(chip, chip.cube_cores, mixed=True) + steps * _STEP_CYCLES
    yield Candidate(cycles, f"every step of {quoted(host.label)} multiplies its state on the Cube", give)
