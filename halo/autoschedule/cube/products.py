"""Schedules for one product, alone or with the elementwise stages that follow it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from halo.autoschedule.cube import directives
from halo.autoschedule.cube.costs import Estimate, Tiling, streaming_cycles
from halo.autoschedule.cube.loops import Loops, at_typical_sizes, extents_in_place, loops_of
from halo.autoschedule.cube.neighbours import Epilogue, as_inlined, epilogue_of
from halo.autoschedule.cube.preparation import Prepared, Preparer
from halo.autoschedule.cube.reading import MOVING_CYCLES, Reading, left_side, workload_of
from halo.autoschedule.cube.search import Limits, Ranked, best_tilings
from halo.autoschedule.cube.workload import Workload
from halo.autoschedule.target import Candidate, Sizes
from halo.backend_ascend.cube.handover import BIAS_TABLE
from halo.backend_ascend.cube.nests import variables_of
from halo.backend_ascend.cube.products import FRACTAL
from halo.backend_ascend.cube.results import outflow_of, with_early_rounding
from halo.backend_ascend.program import BYTES
from halo.backend_ascend.vector.elementwise import cycles_per_element
from halo.chips import Chip
from halo.lang.indexing import mentions
from halo.lang.nodes import Node, Read, Tensor, Variable, reads_in, substitute
from halo.schedule.algorithm.graph import quoted
from halo.schedule.facts import Facts
from halo.schedule.plan import Plan
from halo.schedule.schedule import Schedule

_FEWEST_PRODUCTS = 2048  # For one matrix; below it the Vector unit is done before the Cube has started.


def belongs_on_cube(reading: Reading) -> bool:
    """Whether there is a matrix to multiply by. With only a vector, the matrix must be fit to stream."""
    first, second = reading.factors
    (fewer, more), depth = sorted(map(reading.points, (first.own, second.own))), reading.points(first.summed)
    if depth >= 4 and (fewer >= 3 or (fewer == 2 and min(more, depth) >= 4 * FRACTAL)):
        return fewer * more * depth >= _FEWEST_PRODUCTS
    return (
        more >= FRACTAL and depth >= 4 * FRACTAL and all(each and not each.image for each in reading.operands)
    )


def products_among(
    schedule: Schedule, labels: Collection[str], sizes: Sizes, chip: Chip
) -> dict[str, Reading]:
    """Those of `labels` that belong on the Cube."""
    plan, products = schedule._plan, {}
    for label in labels:
        loops = loops_of(plan, label, sizes) if plan.graph.stages[label].reduction else None
        start = Preparer(loops, sizes, chip).start(schedule) if loops else None
        if start and belongs_on_cube(start.reading):
            products[label] = start.reading
    return products


@dataclass(frozen=True)
class Job:
    """A product, ready to be tiled."""

    prepared: Prepared
    work: Workload
    sources: tuple[str | None, str | None]  # Of the left and the right operand.
    has_bias: bool

    @property
    def loops(self) -> Loops:
        return self.prepared.reading.loops

    def prepare(self, schedule: Schedule) -> None:
        for step in self.prepared.steps:
            step(schedule)

    def describe(self, tiling: Tiling, estimate: Estimate) -> str:
        work = self.work
        sizes = " x ".join(
            str(math.prod(tiling.tile[loop] for loop in each.variables)) for each in (work.m, work.n, work.k)
        )
        kept = self.sources[tiling.kept == "right"]
        parts = [f"{quoted(self.loops.label)} runs on the Cube in tiles of {sizes}", *self.prepared.notes]
        parts += [f"{quoted(kept)} stays in L1"] if tiling.kept and kept else []
        parts += [f"the sum is in {tiling.pieces} pieces"] * (tiling.pieces > 1)
        return "; ".join([*parts, f"the limit should be {estimate.limit}"])


def job_of(prepared: Prepared, sizes: Sizes, chip: Chip, epilogue: Epilogue | None = None) -> Job:
    reading, plan = prepared.reading, prepared.schedule._plan
    total, target, value = _outcome(plan, reading.loops, sizes, epilogue)
    left = left_side(reading, target)
    across = [*reading.batch, *variables_of(reading.factors[left].own)]
    value = with_early_rounding(value, total)
    flow = outflow_of(value, total, target, lambda bias: not mentions(bias, across))
    finishing = 0.0
    if flow.value is not value:
        streams = sum(mentions(each, across) and each is not total for each in reads_in(value))
        finishing = 1.3 * cycles_per_element([value], chip) + MOVING_CYCLES * (1 + streams / 2)
    sources = prepared.sources
    work = workload_of(reading, target, finishing, chip)
    first, second = (
        sources[side] in plan.graph.producers and layout.box(work.extents).nbytes <= chip.memories["L2"] // 4
        for side, layout in ((left, work.left), (1 - left, work.right))
    )
    work = replace(work, warm=(first, second), passed_itemsize=BYTES[flow.value.dtype] if finishing else 4)
    return Job(prepared, work, (sources[left], sources[1 - left]), flow.bias is not None and not finishing)


def _outcome(plan: Plan, loops: Loops, sizes: Sizes, epilogue: Epilogue | None) -> tuple[Read, Read, Node]:
    """The sum, the element that is stored, and its value in terms of the sum."""
    stage = as_inlined(plan, loops.label)
    assert stage.reduction
    result = stage.reduction.results[0]
    target, value = Read(stage.targets[0], stage.indices), stage.values[0]
    if epilogue:
        host = as_inlined(plan, epilogue.host, epilogue.between)
        names = {theirs: ours for ours, theirs in epilogue.products[loops.label].items()}
        stored, computed = substitute([Read(host.targets[0], host.indices), host.values[0]], names)
        assert isinstance(stored, Read)
        target, value = stored, substitute([computed], {target: value})[0]
    typical, value = at_typical_sizes([target, value], plan, loops, sizes)
    total = Read(Tensor("total", (), result.dtype), ())
    assert isinstance(typical, Read)
    return total, typical, substitute([value], {result: total})[0]


def product_candidates(schedule: Schedule, loops: Loops, sizes: Sizes, chip: Chip) -> list[Candidate]:
    preparer = Preparer(loops, sizes, chip)
    start = preparer.start(schedule)
    if start is None or not belongs_on_cube(start.reading):
        return []
    epilogue = epilogue_of(start.schedule._plan, loops.label)
    found: list[Candidate] = []
    for prepared in preparer.ways(start):
        alone = job_of(prepared, sizes, chip)
        if epilogue:
            found += _with_epilogue(prepared, epilogue, sizes, chip)
        found += _alone(alone, chip, _apart(alone, chip) if epilogue else 0)
    return sorted(found, key=lambda candidate: candidate.cycles)


def _apart(job: Job, chip: Chip) -> float:
    """What the stages after a product cost as a launch of their own."""
    return streaming_cycles(2 * job.work.result.box(job.work.extents).nbytes, chip, chip.gm.l2_gb_s / 2)


def _widest(job: Job) -> int | None:
    return BIAS_TABLE if job.has_bias else None


def _alone(job: Job, chip: Chip, later: float) -> Iterator[Candidate]:
    plan, label = job.prepared.schedule._plan, job.loops.label
    may_factor = label not in plan.nests and not plan.users_of(label) and not job.work.ordered
    for estimate, tiling in best_tilings(job.work, chip, Limits(_widest(job), may_factor, may_group=True)):

        def give(schedule: Schedule, tiling: Tiling = tiling) -> None:
            job.prepare(schedule)
            give_alone(schedule, job, tiling, chip, parallel=True)

        cycles = estimate.cycles + job.prepared.cycles + later * (tiling.pieces == 1)
        yield Candidate(cycles, job.describe(tiling, estimate), give)


def give_alone(schedule: Schedule, job: Job, tiling: Tiling, chip: Chip, *, parallel: bool) -> None:
    stage, names, work, pieces = schedule[job.loops.label], job.loops.names, job.work, []
    if tiling.pieces > 1:
        label, loop, names = directives.in_pieces(stage, names, work, tiling)
        stage, pieces, work = schedule[label], [loop], directives.one_piece(work, tiling)
    grid = directives.tile_result(stage, names, work, tiling, chip)
    grid.tasks[:0] = pieces
    grid.attached = not parallel
    directives.feed(stage, names, work, tiling, grid, job.sources)
    directives.spread(stage, grid, parallel=parallel)


def attached_candidates(
    schedule: Schedule, label: str, sizes: Sizes, chip: Chip, facts: Facts
) -> Iterator[Candidate]:
    """For a product that the user has placed inside another stage."""
    job = attached_job(schedule, label, extents_in_place(schedule, [label], facts)[label], sizes, chip)
    for estimate, tiling in attached_tilings(job, chip) if job else ():
        assert job

        def give(schedule: Schedule, job: Job = job, tiling: Tiling = tiling) -> None:
            job.prepare(schedule)
            give_alone(schedule, job, tiling, chip, parallel=False)

        yield Candidate(estimate.cycles, job.describe(tiling, estimate), give)


def attached_job(
    schedule: Schedule,
    label: str,
    extents: Mapping[Variable, int],
    sizes: Sizes,
    chip: Chip,
    products: int = 1,
) -> Job | None:
    """The part of a product that one iteration of its host computes."""
    loops = loops_of(schedule._plan, label, sizes, extents)
    start = Preparer(loops, sizes, chip).start(schedule) if loops else None
    if start is None:
        return None
    job = job_of(start, sizes, chip)
    return replace(job, work=replace(job.work, products=products))


def attached_tilings(job: Job, chip: Chip) -> Sequence[Ranked]:
    return best_tilings(job.work, replace(chip, cube_cores=1), Limits(), recurs=True)


def _with_epilogue(prepared: Prepared, epilogue: Epilogue, sizes: Sizes, chip: Chip) -> Iterator[Candidate]:
    job = job_of(prepared, sizes, chip, epilogue)
    twins = _twins(job, epilogue, sizes, chip)
    job = replace(job, work=replace(job.work, products=1 + len(twins)))
    for estimate, tiling in best_tilings(job.work, chip, Limits(_widest(job))):

        def give(schedule: Schedule, tiling: Tiling = tiling) -> None:
            job.prepare(schedule)
            _give_fused(schedule, job, twins, epilogue, tiling, chip)

        note = f"{job.describe(tiling, estimate)}; {quoted(epilogue.host)} is in the same launch"
        yield Candidate(estimate.cycles + prepared.cycles, note, give)


def _twins(job: Job, epilogue: Epilogue, sizes: Sizes, chip: Chip) -> list[Job]:
    """The epilogue's other products that can take the same tiles."""
    twins = []
    for label in epilogue.products.keys() - {job.loops.label}:
        loops = loops_of(job.prepared.schedule._plan, label, sizes)
        start = Preparer(loops, sizes, chip).start(job.prepared.schedule) if loops else None
        if start and all(start.reading.operands):
            twin = job_of(start, sizes, chip, epilogue)
            if _signature(twin, epilogue) == _signature(job, epilogue):
                twins.append(twin)
    return sorted(twins, key=lambda twin: twin.loops.label)


def _signature(job: Job, epilogue: Epilogue) -> tuple[object, ...]:
    work, hosts = job.work, epilogue.products[job.loops.label]
    free = [
        [(hosts[each.variable], each.limit, each.divides) for each in side.growth]
        for side in (work.m, work.n)
    ]
    return *free, work.itemsize, work.windows is None, len(work.k.growth), len(work.k.variables)


def _give_fused(
    schedule: Schedule, job: Job, twins: list[Job], epilogue: Epilogue, tiling: Tiling, chip: Chip
) -> None:
    for twin in twins:
        twin.prepare(schedule)
    for label in epilogue.between:
        schedule[label].inline()
    host, hosts = schedule[epilogue.host], epilogue.products[job.loops.label]
    own_names = schedule._plan.nest(epilogue.host).names
    names = {ours: own_names[theirs] for ours, theirs in hosts.items()}
    grid = directives.tile_result(host, names, job.work, tiling, chip)
    if not grid.outer:  # A product needs a loop to be computed at.
        whole, grid.tile[0] = (each.name for each in host.split(grid.tile[0], max(tiling.tile.values())))
        grid.tasks.append(whole)
    tile = [loop.name for loop in host.loops if loop.name in grid.tile]
    host.reorder(*grid.outer, *tile).vectorize(*tile)
    directives.spread(host, grid, parallel=True)
    for each in (job, *twins):
        stage, own = schedule[each.loops.label], _renamed(tiling, job, each, epilogue)
        free = [loop for loop in each.work.extents if loop not in each.loops.summed]
        inner = [each.loops.names[loop] for loop in free if own.tile.get(loop, 1) > 1]
        outer = [each.loops.names[loop] for loop in free if own.tile.get(loop, 1) == 1]
        if not outer:  # Its operands need a loop to be copied at, or each core would copy them whole.
            whole, inner[0] = (loop.name for loop in stage.split(inner[0], max(own.tile.values())))
            outer.append(whole)
        stage.compute_at(host, grid.outer[-1])
        directives.feed(
            stage, each.loops.names, each.work, own, directives.Grid([], outer, inner), each.sources
        )


def _renamed(tiling: Tiling, job: Job, twin: Job, epilogue: Epilogue) -> Tiling:
    theirs = {host: own for own, host in epilogue.products[twin.loops.label].items()}
    names: dict[Variable, Variable] = {
        own: theirs[host] for own, host in epilogue.products[job.loops.label].items()
    }
    names |= dict(zip(job.work.k.variables, twin.work.k.variables, strict=True))

    def renamed(sizes: Mapping[Variable, int]) -> dict[Variable, int]:
        return {names[loop]: length for loop, length in sizes.items()}

    return replace(tiling, tile=renamed(tiling.tile), slab=renamed(tiling.slab))
