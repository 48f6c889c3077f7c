"""Gives the directives that run a chain as one launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from halo.autoschedule.cube import directives
from halo.autoschedule.cube.chains.finding import Chain, Positions
from halo.autoschedule.cube.chains.tiles import Tile, pieces_of, shared_bytes
from halo.autoschedule.cube.costs import Tiling, bytes_in_l1
from halo.autoschedule.cube.loops import extents_in_place
from halo.autoschedule.cube.neighbours import can_inline, is_product
from halo.autoschedule.cube.products import Job, attached_job, attached_tilings, give_alone
from halo.autoschedule.target import Sizes
from halo.backend_ascend.cube.products import padded_read
from halo.chips import Chip
from halo.chips.chip import FrozenMap
from halo.errors import ScheduleError
from halo.lang.indexing import mentions
from halo.lang.nodes import Variable
from halo.schedule.facts import Facts
from halo.schedule.schedule import Schedule
from halo.schedule.stage import Stage

Site = tuple[str, str]  # A stage and one of its loops.

# A product that takes all of the memories cannot load while the one before it runs.
_TAKING_OVER_CYCLES = 1000
_TAKING_OVER_FACTOR = 1.1


def give_chain(schedule: Schedule, chain: Chain, tile: Tile, sizes: Sizes, chip: Chip, facts: Facts) -> None:
    host, (members, products) = chain.host.label, _with_bare_products(schedule, chain)
    sink, grid, block = _tile_sink(
        schedule, chain, tile, chip, holds_blocks=chain.by_blocks and host == chain.sink
    )
    task = sink.name, grid.outer[-1]
    step = (sink.name, block) if block else (host, chain.host.names[chain.axis]) if chain.by_blocks else task
    stored = []
    for label, positions in members.items():
        by_block = any(mentions(each, [chain.axis]) for each in positions.values())
        if _is_stored(schedule, label):
            if label == step[0]:
                schedule[label].reorder(step[1], *(chain.host.names[loop] for loop in chain.free))
            schedule[label].compute_at(*(step if by_block else task))
            stored.append(label)
    schedule[step[0]].double_buffer(step[1])
    extents = extents_in_place(schedule, stored, facts)
    room = _Room(chip, len(products))
    for label in reversed(stored):
        if label in products:
            job, tiling = room.best(schedule, label, extents[label], sizes)
            job.prepare(schedule)
            if chain.by_blocks:
                job = _with_shared_operands_held(schedule, job, chain, members[label], task, room)
            give_alone(schedule, job, tiling, chip, parallel=False)
        else:
            _vectorize(schedule, label, extents[label], step[1] if label == step[0] else None)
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
            sink.rfactor(piece)
            sink = schedule[f"{sink.name}.partial"]
            grid.tasks.append(piece)
        block, *lanes = (each.name for each in sink.split(block, chain.step))
    for loop in chain.free:
        name, length = chain.names[loop], tile.get(loop, 1)
        # Members need a loop to be computed at, so the last loop of rows is split even if it is short.
        bound = loops.extents[loop] if loop in loops.bounded and [loop] != list(chain.rows)[-1:] else None
        outer, inner = directives.split(sink, name, length, bound) if length > 1 else ([name], [])
        (grid.serial if loop in loops.ordered else grid.tasks).extend(outer)
        grid.tile += inner
        grid.origins |= dict.fromkeys(outer if loop in chain.rows else (), loop)
    if not grid.outer:
        raise ScheduleError(f'"{chain.sink}" has no loop over rows')
    grid.tile = [*(loop.name for loop in sink.loops if loop.name in grid.tile), *lanes]
    # Cores that take the same rows of different batches have equal work, and do not collide in L2.
    if chain.is_uneven or shared_bytes(chain) <= chip.memories["L2"] // 2:
        grid.tasks.sort(key=lambda name: name not in grid.origins)
    sink.reorder(*grid.outer, *([block] if block else []), *grid.tile)
    if grid.tasks:
        sink.parallel(*grid.tasks)
    return sink, grid, block


def _is_stored(schedule: Schedule, label: str) -> bool:
    """Whether `label` is still to be placed. What is used once or costs nothing is inlined here."""
    plan = schedule._plan
    if plan.placement(label):
        return False
    readers = plan.graph.readers[label]
    once = len(readers) == 1 and not is_product(readers[0])
    if can_inline(plan, label) and (once or padded_read(plan.graph.stages[label].values[0])):
        schedule[label].inline()
        return False
    return True


class _Room:
    """Deals out the Cube's memories to the products of a chain."""

    def __init__(self, chip: Chip, products: int) -> None:
        self.chip, self._products, self._waiting = chip, products, products
        self._left = chip.memories["L1"]
        self.held = 0  # The bytes of L1 that stay through all blocks.

    def best(self, schedule: Schedule, label: str, extents: Tile, sizes: Sizes) -> tuple[Job, Tiling]:
        """A product takes an even share of what is left, or all of it for as long as it runs."""
        share = self._left // self._waiting * self._products
        whole = self.chip.memories["L1"] * 3 // 4 - self.held
        job, found = attached_job(schedule, label, extents, sizes, self.chip), []
        for products, level1 in {1: whole, self._products: share}.items():
            chip = replace(self.chip, memories=FrozenMap({**self.chip.memories, "L1": level1}))
            own = job and replace(job, work=replace(job.work, products=products, is_chained=True))
            if own and (tilings := attached_tilings(own, chip)):
                cycles = tilings[0][0].steady / products  # The estimate is for that many alike.
                if products < self._products:
                    cycles = cycles * _TAKING_OVER_FACTOR + _TAKING_OVER_CYCLES
                found.append((cycles, own, tilings[0][1]))
        if not found:
            raise ScheduleError(f'No tile of "{label}" fits the Cube')
        _, job, tiling = min(found, key=lambda each: each[0])
        self._left -= min(bytes_in_l1(job.work, tiling), self._left // self._waiting)
        self._waiting -= 1
        return job, tiling


def _with_shared_operands_held(
    schedule: Schedule, job: Job, chain: Chain, positions: Positions, task: Site, room: _Room
) -> Job:
    """An operand that is the same for every block is copied into L1 once, at `task`."""
    by_block = [own for own, position in positions.items() if mentions(position, [chain.axis])]
    sources = list(job.sources)
    for side, layout in enumerate((job.work.left, job.work.right)):
        nbytes = layout.box(job.work.extents).nbytes
        direct = not job.work.packing[side] and sources[side] not in chain.members
        is_shared = layout.variables.isdisjoint(by_block) and sources.count(sources[side]) == 1
        if nbytes <= room.chip.memories["L1"] // 4 and direct and is_shared:
            schedule[task[0]].stage(sources[side], "L1", at=task[1])
            sources[side] = None
            room.held += nbytes
    return replace(job, sources=(sources[0], sources[1]))


def _vectorize(schedule: Schedule, label: str, extents: Mapping[Variable, int], outer: str | None) -> None:
    """All loops of more than one iteration, but for `outer`."""
    nest = schedule._plan.nest(label)
    single, long = (
        [
            nest.names[loop]
            for loop in nest.loops
            if (extents.get(loop) == 1) == wanted and nest.names[loop] != outer
        ]
        for wanted in (True, False)
    )
    if long:
        schedule[label].reorder(*single, *([outer] if outer else []), *long).vectorize(*long)
