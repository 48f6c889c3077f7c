"""Gives the directives that run a chain as one launch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from halo.autoschedule.cube import directives
from halo.autoschedule.cube.chains.finding import Chain, Positions
from halo.autoschedule.cube.chains.members import Room, vectorize
from halo.autoschedule.cube.chains.tiles import Tile, pieces_of, shared_bytes
from halo.autoschedule.cube.loops import extents_in_place
from halo.autoschedule.cube.neighbours import can_inline, is_product
from halo.autoschedule.cube.products import Job, give_alone
from halo.autoschedule.target import Sizes
from halo.backend_ascend.cube.products import padded_read
from halo.chips import Chip
from halo.errors import ScheduleError
from halo.lang.indexing import mentions
from halo.schedule.facts import Facts
from halo.schedule.schedule import Schedule
from halo.schedule.stage import Stage

Site = tuple[str, str]  # A stage and one of its loops.


def give_chain(schedule: Schedule, chain: Chain, tile: Tile, sizes: Sizes, chip: Chip, facts: Facts) -> None:
    host, (members, products) = chain.host.label, _with_bare_products(schedule, chain)
    sink, grid, block = _tile_sink(
        schedule, chain, tile, chip, holds_blocks=chain.by_blocks and host == chain.sink
    )
    task = sink.name, grid.outer[-1]
    step = (sink.name, block) if block else (host, chain.host.names[chain.axis]) if chain.by_blocks else task
    by_block = [n for n, each in members.items() if any(mentions(at, [chain.axis]) for at in each.values())]
    stored = _placed(schedule, [label for label in members if label not in by_block], task)
    merging = _merging_together(schedule, stored, by_block, host) if chain.by_blocks else {}
    stored += _placed(schedule, by_block, step)
    schedule[step[0]].double_buffer(step[1])
    extents = extents_in_place(schedule, stored, facts)
    room = Room(chip, len(products))
    for label in reversed([each for each in members if each in stored]):
        if label in products:
            job, tiling = room.best(schedule, label, extents[label], sizes)
            job.prepare(schedule)
            if chain.by_blocks:
                job = _with_shared_operands_held(schedule, job, chain, members[label], task, room)
            give_alone(schedule, job, tiling, chip, parallel=False)
        else:
            vectorize(schedule, label, extents[label], merging.get(label))
    sink.vectorize(*grid.tile)


def _with_bare_products(schedule: Schedule, chain: Chain) -> tuple[dict[str, Positions], list[str]]:
    """The members and the products, after each sum is taken out of the expression around it.

    That expression then joins the other Vector stages, and is not stored tile by tile for them.
    """
    members: dict[str, Positions] = {}
    products = []
    for label, positions in {chain.sink: {each: each for each in chain.free}, **chain.members}.items():
        stage, members[label] = schedule._plan.graph.stages[label], positions
        if label not in chain.products:
            continue
        assert stage.reduction
        if label == chain.sink or stage.values != stage.reduction.results:
            schedule[label].detach()
            label = schedule._plan.graph.stages[label].reductions[-1]
            members[label] = positions
        products.append(label)
    del members[chain.sink]
    return members, products


def _tile_sink(
    schedule: Schedule, chain: Chain, tile: Tile, chip: Chip, *, holds_blocks: bool
) -> tuple[Stage, directives.Grid, str | None]:
    """Also returns the sink's loop over blocks, if it has one."""
    loops, sink, grid = chain.host, schedule[chain.sink], directives.Grid()
    block = chain.names[chain.axis] if holds_blocks else None
    lanes: Sequence[str] = []
    if block and chain.step > 1:
        pieces = pieces_of(chain, tile, chip)
        if pieces > 1:
            length = -(-loops.extents[chain.axis] // (pieces * chain.step)) * chain.step
            piece, block = (each.name for each in sink.split(block, length))
            sink = schedule[sink.rfactor(piece)]
            grid.tasks.append(piece)
        block, *lanes = (each.name for each in sink.split(block, chain.step))
    for loop in sorted(chain.free, key=lambda loop: chain.places[loop]):
        name, length = chain.names[loop], tile.get(loop, 1)
        # Members need a loop to be computed at, so the last loop of rows is split even if it is short.
        bound = loops.extents[loop] if loop in loops.bounded and [loop] != list(chain.rows)[-1:] else None
        outer, inner = directives.split(sink, name, length, bound) if length > 1 else ([name], [])
        (grid.serial if loop in loops.ordered else grid.tasks).extend(outer)
        grid.tile += inner
        grid.origins |= dict.fromkeys(outer if loop in chain.rows else (), loop)
    if not grid.outer:
        raise ScheduleError(f'"{chain.sink}" has no loop over rows')
    grid.tile += lanes
    # Cores that take the same rows of different batches have equal work, and do not collide in L2.
    if chain.is_uneven or shared_bytes(chain) <= chip.memories["L2"] // 2:
        grid.tasks.sort(key=lambda name: name not in grid.origins)
    sink.reorder(*grid.outer, *([block] if block else []), *grid.tile)
    if grid.tasks:
        sink.parallel(*grid.tasks)
    return sink, grid, block


def _placed(schedule: Schedule, labels: Sequence[str], site: Site) -> list[str]:
    """Inline what is used once or costs nothing, and compute the rest at `site`. Returns the rest."""
    stored = []
    for label in (each for each in labels if not schedule._plan.placement(each)):
        plan = schedule._plan
        readers = plan.graph.readers[label]
        once = len(readers) == 1 and not is_product(readers[0])
        if can_inline(plan, label) and (once or padded_read(plan.graph.stages[label].values[0])):
            schedule[label].inline()
        else:
            schedule[label].compute_at(*site)
            stored.append(label)
    return stored


def _merging_together(
    schedule: Schedule, labels: Sequence[str], by_block: Sequence[str], host: str
) -> dict[str, str]:
    """Those of `labels` that reduce over the blocks share the host's loop. Returns each one's name for it."""
    graph, blocks = schedule._plan.graph, {}
    for label in labels:
        stage, nest = graph.stages[label], schedule._plan.nest(label)
        if len(stage.axes) == 1 and not set(graph.producers_read_by(stage)).isdisjoint(by_block):
            blocks[label] = nest.names[stage.axes[0]]
            schedule[label].reorder(blocks[label], *(nest.names[each] for each in stage.variables))
    for label in (each for each in blocks if each != host and host in blocks):
        schedule[label].compute_with(host, blocks[host])
    return blocks


def _with_shared_operands_held(
    schedule: Schedule, job: Job, chain: Chain, positions: Positions, task: Site, room: Room
) -> Job:
    """An operand that is the same for every block is copied into L1 once, at `task`."""
    by_block = [own for own, position in positions.items() if mentions(position, [chain.axis])]
    sources = list(job.sources)
    for side, layout in enumerate((job.work.left, job.work.right)):
        nbytes = layout.box(job.work.extents).nbytes
        direct = sources[side] is not None and sources[side] not in chain.members
        is_shared = layout.variables.isdisjoint(by_block) and sources.count(sources[side]) == 1
        if nbytes <= room.chip.memories["L1"] // 4 and direct and is_shared:
            schedule[task[0]].stage(sources[side], "L1", at=task[1])
            sources[side] = None
            room.held += nbytes
    return replace(job, sources=(sources[0], sources[1]))
