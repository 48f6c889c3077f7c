"""Completes a chain whose stages the user has placed at a loop over blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator

from halo.autoschedule.cube.chains.members import Room, vectorize
from halo.autoschedule.cube.loops import Loops, extents_in_place
from halo.autoschedule.cube.neighbours import is_product, is_untouched
from halo.autoschedule.cube.products import give_alone, products_among
from halo.autoschedule.target import Candidate, Sizes
from halo.chips import Chip
from halo.schedule.algorithm.graph import quoted
from halo.schedule.facts import Facts
from halo.schedule.plan import Plan, Site
from halo.schedule.schedule import Schedule


def placed_chain_candidates(
    schedule: Schedule, host: Loops, sizes: Sizes, chip: Chip, facts: Facts
) -> Iterator[Candidate]:
    plan = schedule._plan
    nest = plan.nest(host.label)
    blocks = [loop for loop in nest.loops if loop in nest.reducing and loop in plan.users_of(host.label)]
    if len(blocks) != 1 or is_product(plan.graph.stages[host.label]):
        return
    site, block = Site(host.label, blocks[0]), nest.names[blocks[0]]
    members = [label for label in plan.placements if _is_at(plan, label, site)]
    members.sort(key=plan.graph.ranks.__getitem__)
    open_to_cube = [label for label in members if plan.nest(label).unit != "vector"]
    products = products_among(schedule, open_to_cube, sizes, chip)
    tile = [] if nest.tiled else nest.loops[nest.loops.index(site.loop) + 1 :]
    untouched = [label for label in members if is_untouched(plan, label)]
    if not products or not (tile or untouched) or not host.bounded.issuperset(tile):
        return

    def give(schedule: Schedule) -> None:
        sums = [_bare(schedule, label, host.label, block) for label in untouched if label in products]
        if not nest.depths:
            schedule[host.label].double_buffer(block)
        extents, room = extents_in_place(schedule, {*untouched, *sums}, facts), Room(chip, len(products))
        for label in sums:
            job, tiling = room.best(schedule, label, extents[label], sizes)
            job.prepare(schedule)
            give_alone(schedule, job, tiling, chip, parallel=False)
        for label in (each for each in untouched if each not in sums):
            vectorize(schedule, label, extents[label], None)
        if tile:
            schedule[host.label].vectorize(*(nest.names[loop] for loop in tile))

    work = sum(math.prod(products[label].loops.extents.values()) for label in untouched if label in products)
    yield Candidate(
        work / 16**3 / chip.cube_cores, f"{quoted(host.label)} takes its blocks as they were placed", give
    )


def _is_at(plan: Plan, label: str, site: Site) -> bool:
    placement = plan.placement(label)
    sites = [plan.current(each) for each in placement.sites] if placement else []
    return sites == [site] and [stage.label for stage in plan.graph.producers[label].stages] == [label]


def _bare(schedule: Schedule, label: str, host: str, block: str) -> str:
    """The stage that is just the sum of the product `label`."""
    stage = schedule._plan.graph.stages[label]
    if stage.reduction and stage.values == stage.reduction.results:
        return label
    schedule[label].detach().compute_at(host, block)
    return schedule._plan.graph.stages[label].reductions[-1]
