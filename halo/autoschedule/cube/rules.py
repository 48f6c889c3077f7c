"""Which rule applies to a stage."""

from __future__ import annotations

import math
from collections.abc import Iterator

from halo.autoschedule.cube.chains import chain_candidates
from halo.autoschedule.cube.chains.completion import placed_chain_candidates
from halo.autoschedule.cube.completion import completions
from halo.autoschedule.cube.loops import loops_of
from halo.autoschedule.cube.preparation import Preparer
from halo.autoschedule.cube.products import attached_candidates, belongs_on_cube, product_candidates
from halo.autoschedule.cube.recurrences import recurrence_candidates
from halo.autoschedule.target import Candidate, Target
from halo.schedule.facts import Facts
from halo.schedule.schedule import Schedule


def candidates(schedule: Schedule, label: str, target: Target, facts: Facts) -> Iterator[Candidate]:
    """Ways to run the stage `label` on the Cube, the best first; none if it does not belong there."""
    plan, chip = schedule._plan, target.chip
    stage, nest = plan.graph.stages[label], plan.nest(label)
    if stage.reduction is None or len(plan.team(label)) > 1:
        return
    sizes = max(target.points, key=lambda point: math.prod(point.values()))
    loops = loops_of(plan, label, sizes)
    if loops is None:
        return
    yield from placed_chain_candidates(schedule, loops, sizes, chip, facts)
    if nest.unit == "vector":
        return
    yield from chain_candidates(schedule, loops, sizes, chip, facts)
    placement = plan.placement(stage.producer)
    is_root = not plan.graph.producers[stage.producer].is_pinned and (
        placement is None or placement.kind == "root"
    )
    if plan.graph.producers[stage.producer].is_pinned:
        yield from recurrence_candidates(schedule, loops, sizes, chip, facts)
    if is_root and not nest.tiled and not nest.is_reordered and not nest.copies:
        yield from product_candidates(schedule, loops, sizes, chip)
        return
    start = Preparer(loops, sizes, chip).start(schedule)
    if start and (
        nest.tiled or (belongs_on_cube(start.reading) and not plan.graph.producers[stage.producer].is_pinned)
    ):
        if not is_root and label not in plan.nests:
            yield from attached_candidates(schedule, label, sizes, chip, facts)
        yield from completions(start, chip)
