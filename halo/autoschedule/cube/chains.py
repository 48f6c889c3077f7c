"""Schedules for chains like attention, in which products and Vector stages take turns on a tile of rows.

The chain ends in a host: a reduction over blocks, at whose loop all else is computed, or a last product,
which takes whole rows. Either way nothing between the first product and the host is ever stored whole.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from halo.autoschedule.cube import directives
from halo.autoschedule.cube.costs import bytes_in_l1, launch_cycles
from halo.autoschedule.cube.loops import Loops, extents_in_place, loops_of
from halo.autoschedule.cube.neighbours import can_attach, can_inline, is_product, is_untouched
from halo.autoschedule.cube.preparation import Preparer
from halo.autoschedule.cube.products import attached_job, attached_tilings, belongs_on_cube, give_alone
from halo.autoschedule.cube.reading import Reading
from halo.autoschedule.target import Candidate, Sizes
from halo.backend_ascend.cube.nests import variables_of
from halo.backend_ascend.cube.products import FRACTAL, padded_read
from halo.backend_ascend.program import BYTES
from halo.chips import Chip
from halo.chips.chip import FrozenMap
from halo.errors import ScheduleError
from halo.lang.indexing import mentions
from halo.lang.nodes import Node, Variable, substitute
from halo.schedule.plan import Plan
from halo.schedule.schedule import Schedule

_LONGEST = 32  # Stages in a chain.
_COLUMNS_A_STEP = 256
_ROW_TILES = (256, 128, 64, 32, 16)
_ACCUMULATOR_SHARE = 3  # A Vector core's half of the running result may fill this fraction of UB.

# For each stage of a chain, the index that each of its variables is read at, in terms of the host's.
Members = Mapping[str, Mapping[Variable, Node]]


@dataclass(frozen=True)
class Chain:
    """`rows` are the host's loops that are rows of every product, each with its longest tile.

    `columns` are the host's loops that some product does not have.
    """

    host: Loops
    members: Members
    products: Mapping[str, Reading]
    rows: Mapping[Variable, int]
    columns: tuple[Variable, ...]
    step: int = 1  # How much of the host's reduction one turn takes.

    @property
    def free(self) -> list[Variable]:
        return [loop for loop in self.host.extents if loop not in self.host.summed]


def chain_candidates(schedule: Schedule, host: Loops, sizes: Sizes, chip: Chip) -> Iterator[Candidate]:
    chain = _chain(schedule, host, sizes, chip)
    if chain is None:
        return
    for cycles, tile in sorted(
        ((_cycles(chain, tile, chip), tile) for tile in _tiles(chain, chip)), key=lambda each: each[0]
    ):

        def give(schedule: Schedule, tile: Mapping[Variable, int] = tile) -> None:
            _give(schedule, chain, tile, sizes, chip)

        rows = math.prod(tile[loop] for loop in chain.rows)
        products = " and ".join(f'"{label}"' for label in chain.products)
        yield Candidate(
            cycles, f'"{host.label}" takes {rows} rows at a time through {products} in one launch', give
        )


def _chain(schedule: Schedule, host: Loops, sizes: Sizes, chip: Chip) -> Chain | None:
    plan = schedule._plan
    stage, placement = plan.graph.stages[host.label], plan.placement(host.label)
    if stage.is_update or not is_untouched(plan, host.label) or (placement and placement.kind != "root"):
        return None
    if is_product(stage) or len(stage.axes) != 1:
        return None
    members = _members(plan, host.label, stage.axes[0])
    products = {}
    for label in members:
        loops = loops_of(plan, label, sizes) if plan.graph.stages[label].reduction else None
        start = Preparer(loops, sizes, chip).start(schedule) if loops else None
        if start and belongs_on_cube(start.reading):
            products[label] = start.reading
    if not products:
        return None
    rows, columns = _rows_and_columns(host, members, products)
    (axis,) = stage.axes
    if not any(_is_reduced_by_element(members[label], each, axis) for label, each in products.items()):
        return Chain(host, members, products, rows, columns)
    # The host reduces a product's own columns. That is worth a chain only to spare a large workspace.
    large = 4 * math.prod(host.extents.values()) > chip.memories["L2"] // 2
    return Chain(host, members, products, rows, columns, _COLUMNS_A_STEP) if large else None


def _is_reduced_by_element(positions: Mapping[Variable, Node], product: Reading, axis: Variable) -> bool:
    """Whether a step of `axis` takes one row or column of the product, rather than a block of them."""
    for factor in product.factors:
        own = [positions[each] for each in variables_of(factor.own) if each in positions]
        if own == [axis]:
            return True
    return False


def _members(plan: Plan, host: str, block: Variable) -> Members:
    """The stages that only the host needs, and that differ from one `block` to the next. Readers first."""
    graph = plan.graph
    own = graph.stages[host]
    indices: dict[str, Mapping[Variable, Node]] = {host: {each: each for each in (*own.variables, *own.axes)}}
    for label in reversed(list(graph.producers)):
        readers = graph.readers[label]
        if (
            label == host
            or not readers
            or any(each.label not in indices for each in readers)
            or len(indices) > _LONGEST
        ):
            continue
        producer, placement = graph.producers[label], plan.placement(label)
        if not can_attach(plan, label) and not (
            placement and placement.kind == "inline" and not producer.has_updates
        ):
            continue
        element = next(
            each.element for each in readers[0].accesses if each.element.source in producer.tensors
        )
        positions = substitute(element.args, indices[readers[0].label])
        if any(mentions(position, [block]) for position in positions):
            indices[label] = dict(zip(producer.stages[0].variables, positions, strict=True))
    del indices[host]
    return indices


def _rows_and_columns(
    host: Loops, members: Members, products: Mapping[str, Reading]
) -> tuple[dict[Variable, int], tuple[Variable, ...]]:
    rows, columns = {}, []
    for loop in (each for each in host.extents if each not in host.summed):
        longest = []
        for label, reading in products.items():
            own = [each for each, position in members[label].items() if mentions(position, [loop])]
            free = variables_of(itertools.chain(*(factor.own for factor in reading.factors)))
            if not own:
                columns.append(loop)
                break
            is_row = len(own) == 1 and members[label][own[0]] is loop and own[0] in free
            longest.append(reading.periods.get(own[0], max(_ROW_TILES)) if is_row else 1)
        else:
            if min(longest) > 1:
                rows[loop] = min(longest)
    return rows, tuple(columns)


def _tiles(chain: Chain, chip: Chip) -> Iterator[dict[Variable, int]]:
    """Rows come from the longest loop first, so that a tile is a few long runs."""
    extents, seen = chain.host.extents, []
    columns = {loop: extents[loop] for loop in chain.columns}
    for wanted in _ROW_TILES:
        tile, left = dict(columns), wanted
        for loop in sorted(chain.rows, key=lambda loop: -min(extents[loop], chain.rows[loop])):
            limit = chain.rows[loop]
            if limit < max(_ROW_TILES):
                tile[loop] = max(each for each in range(1, limit + 1) if limit % each == 0 and each <= left)
            else:
                tile[loop] = min(
                    left,
                    extents[loop]
                    if loop in chain.host.bounded
                    else max(FRACTAL, 1 << (extents[loop] - 1).bit_length()),
                )
            left //= tile[loop]
        fits = math.prod(tile.values()) * 4 // 2 * _ACCUMULATOR_SHARE <= chip.memories["UB"]
        if tile not in seen and (fits or wanted == min(_ROW_TILES)):
            seen.append(tile)
            yield tile


def _shared_bytes(chain: Chain) -> float:
    """The size of the operands that every tile of rows reads."""
    rows = math.prod(
        min(chain.host.extents[loop], math.inf if most == max(_ROW_TILES) else most)
        for loop, most in chain.rows.items()
    )
    return (
        sum(
            math.prod(each.loops.extents.values()) * BYTES[each.values[0].dtype]
            for each in chain.products.values()
        )
        / rows
    )


def _pieces(chain: Chain, tile: Mapping[Variable, int], chip: Chip) -> int:
    """Into how many pieces the host's reduction is cut, so that all cores have the same work."""
    tasks = math.prod(-(-chain.host.extents[loop] // tile.get(loop, 1)) for loop in chain.free)
    return chip.cube_cores // math.gcd(tasks, chip.cube_cores) if chain.step > 1 else 1


def _cycles(chain: Chain, tile: Mapping[Variable, int], chip: Chip) -> float:
    """The rounds of tiles, each bound by the Cube or by fetching the other operands once more."""
    extents = chain.host.extents
    tasks = math.prod(-(-extents[loop] // tile.get(loop, 1)) for loop in chain.free)
    rows = math.prod(tile[loop] for loop in chain.rows)
    points = math.prod(extents[loop] for loop in chain.free if loop not in chain.columns)
    elements = sum(math.prod(each.loops.extents.values()) / points for each in chain.products.values())
    pieces = _pieces(chain, tile, chip)
    fetching = 2 / chip.paths["gm_to_l1_nz"].bytes_per_cycle
    each = elements * (-(-rows // FRACTAL) * 2 / FRACTAL**2 + fetching)
    return (
        launch_cycles(chip, min(tasks, chip.cube_cores), mixed=True)
        + -(-tasks * pieces // chip.cube_cores) * each / pieces
    )


def _give(schedule: Schedule, chain: Chain, tile: Mapping[Variable, int], sizes: Sizes, chip: Chip) -> None:
    loops, host = chain.host, schedule[chain.host.label]
    grid = directives.Grid()
    (axis,) = (loop for loop in loops.extents if loop in loops.summed)
    block, ends = loops.names[axis], schedule._plan.graph.stages[loops.label].ranges[axis]
    lanes = []
    if chain.step > 1:
        pieces = _pieces(chain, tile, chip)
        if pieces > 1:
            length = -(-loops.extents[axis] // (pieces * chain.step)) * chain.step
            piece, block = (each.name for each in host.split(block, length))
            host.rfactor(piece)
            host = schedule[f"{host.name}.partial"]
            grid.tasks.append(piece)
        block, *lanes = (each.name for each in host.split(block, chain.step))
    for loop in chain.free:
        bound = loops.extents[loop] if loop in loops.bounded else None
        outer, inner = (
            directives.split(host, loops.names[loop], tile[loop], bound)
            if tile.get(loop, 1) > 1
            else ([loops.names[loop]], [])
        )
        grid.tasks += outer
        grid.tile += inner
        grid.origins |= dict.fromkeys(outer if loop in chain.rows else (), loop)
    grid.tile += lanes
    # Cores that take the same rows of different batches have equal work, and do not collide in L2.
    uneven = any(mentions(end, chain.rows) for end in ends)
    if uneven or _shared_bytes(chain) <= chip.memories["L2"] // 2:
        grid.tasks.sort(key=lambda name: name not in grid.origins)
    host.reorder(*grid.tasks, block, *grid.tile).double_buffer(block)
    if grid.tasks:
        host.parallel(*grid.tasks)
    stored = _place(schedule, chain, host.name, block)
    extents = extents_in_place(schedule, stored)
    room, waiting = chip.memories["L1"], len(chain.products)
    for label in reversed(stored):
        if label not in chain.products:
            _vectorize(schedule, label, extents[label])
            continue
        # Each product may take an even share of what the earlier ones have left of L1.
        memories = FrozenMap({**chip.memories, "L1": room // waiting * len(chain.products)})
        share = replace(chip, memories=memories)
        room -= _tensorize(schedule, chain, label, extents[label], host.name, grid.tasks, sizes, share)
        waiting -= 1
    host.vectorize(*grid.tile)


def _place(schedule: Schedule, chain: Chain, host: str, loop: str) -> list[str]:
    """Inline what is used once or costs nothing, and compute the rest at `loop`. Returns the rest."""
    stored = []
    for label in chain.members:
        plan = schedule._plan
        if plan.placement(label):
            continue
        readers = plan.graph.readers[label]
        once = len(readers) == 1 and readers[0].label not in chain.products
        if can_inline(plan, label) and (once or padded_read(plan.graph.stages[label].values[0])):
            schedule[label].inline()
        else:
            schedule[label].compute_at(host, loop)
            stored.append(label)
    return stored


def _tensorize(
    schedule: Schedule,
    chain: Chain,
    label: str,
    extents: Mapping[Variable, int],
    host: str,
    tasks: Sequence[str],
    sizes: Sizes,
    chip: Chip,
) -> int:
    """Returns the bytes of L1 that the product takes."""
    job = attached_job(schedule, label, extents, sizes, chip, len(chain.products))
    tilings = attached_tilings(job, chip) if job else []
    if job is None or not tilings:
        raise ScheduleError(f'No tile of "{label}" fits the Cube')
    job.prepare(schedule)
    by_block = [
        own for own, position in chain.members[label].items() if mentions(position, chain.host.summed)
    ]
    sources = list(job.sources)
    for side, layout in enumerate((job.work.left, job.work.right)):
        small = layout.box(job.work.extents).nbytes <= chip.memories["L1"] // 4
        direct = not job.work.packing[side] and sources[side] not in chain.members
        if (
            tasks
            and small
            and direct
            and layout.variables.isdisjoint(by_block)
            and sources.count(sources[side]) == 1
        ):
            schedule[host].stage(sources[side], "L1", at=tasks[-1])  # The same for every block.
            sources[side] = None
    give_alone(schedule, replace(job, sources=(sources[0], sources[1])), tilings[0][1], chip, parallel=False)
    return bytes_in_l1(job.work, tilings[0][1])


def _vectorize(schedule: Schedule, label: str, extents: Mapping[Variable, int]) -> None:
    nest = schedule._plan.nest(label)
    single, long = (
        [nest.names[loop] for loop in nest.loops if (extents.get(loop) == 1) == wanted]
        for wanted in (True, False)
    )
    if long:
        schedule[label].reorder(*single, *long).vectorize(*long)
