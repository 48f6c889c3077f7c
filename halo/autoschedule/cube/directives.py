"""Gives the directives that carry out a tiling."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from halo.autoschedule.cube.costs import Tiling, piece_of
from halo.autoschedule.cube.workload import Workload
from halo.chips import Chip
from halo.lang.nodes import Variable
from halo.schedule.stage import Stage

Names = Mapping[Variable, str]

_SHARE_OF_L2 = 3  # The operand that is read again for each row of tiles may fill this fraction of L2.


@dataclass
class Grid:
    """The loops over the tiles of a result: those for the cores, those for one core, and those of a tile."""

    tasks: list[str] = field(default_factory=list)
    serial: list[str] = field(default_factory=list)
    tile: list[str] = field(default_factory=list)
    origins: dict[str, Variable] = field(default_factory=dict)  # Of outer loops that have several iterations.
    attached: bool = False  # The stage is computed inside another, on one core.

    @property
    def outer(self) -> list[str]:
        return [*self.tasks, *self.serial]


def split(stage: Stage, name: str, length: int, extent: int | None) -> tuple[list[str], list[str]]:
    """The loop over pieces of `length` and the loop within one, where there is need of them."""
    if extent is not None and length >= extent:
        return [], [name]
    if length == 1:
        return [name], []
    outer, inner = stage.split(name, length)
    return [outer.name], [inner.name]


def tile_result(stage: Stage, names: Names, work: Workload, tiling: Tiling, chip: Chip) -> Grid:
    """Split the loops of the result. Cores take tiles along the smaller operand, so that it stays in L2."""
    grid = Grid()
    sizes = [layout.box(work.extents).nbytes for layout in (work.left, work.right)]
    slow, fast = (work.m, work.n) if sizes[0] >= sizes[1] else (work.n, work.m)
    tiles: dict[Variable, list[str]] = {}
    for loop in (*work.batch, *slow.variables[::-1], *fast.variables[::-1]):
        length = tiling.tile.get(loop, 1)
        outer, tiles[loop] = (
            split(stage, names[loop], length, work.bound(loop)) if length > 1 else ([names[loop]], [])
        )
        if loop is tiling.grouped and outer:
            outer, shared = split(
                stage, outer[0], tiling.group, work.bound(loop) and work.count([loop], tiling.tile)
            )
            grid.serial += shared
        (grid.serial if loop in work.ordered else grid.tasks).extend(outer)
        grid.origins |= dict.fromkeys(outer if work.count([loop], tiling.tile) > 1 else (), loop)
        banded = fast.growth and loop is fast.variables[-1] and outer and loop not in work.ordered
        bands = -(-min(sizes) // work.count(work.batch, {}) * _SHARE_OF_L2 // chip.memories["L2"])
        if banded and bands > 1 and loop is not tiling.grouped:
            band, grid.tasks[-1] = (
                each.name for each in stage.split(outer[0], -(-work.count([loop], tiling.tile) // bands))
            )
            grid.tasks.insert(len(work.batch), band)
    grid.tile = [name for loop in work.extents for name in tiles.get(loop, ())]
    return grid


def spread(stage: Stage, grid: Grid, *, parallel: bool) -> None:
    if parallel and grid.tasks:
        stage.parallel(*grid.tasks)
    if grid.outer:
        stage.double_buffer(grid.outer[-1])


def feed(
    stage: Stage, names: Names, work: Workload, tiling: Tiling, grid: Grid, sources: Sequence[str | None]
) -> None:
    """Split the sum into slabs for L1 and steps for L0, and tensorize. `sources` name the two operands."""
    slabs: list[str] = []
    steps: list[str] = []
    lanes: dict[Variable, list[str]] = {}
    for loop in reversed(dict.fromkeys(each.variable for each in work.k.growth[::-1])):
        slab, step, bound = tiling.slab[loop], tiling.tile[loop], work.bound(loop)
        outer, inner = split(stage, names[loop], slab, bound) if slab > 1 else ([names[loop]], [])
        middle, lanes[loop] = split(stage, inner[0], step, min(slab, bound or slab)) if inner else ([], [])
        slabs, steps = outer + slabs, middle + steps
    tile = [*grid.tile, *(name for loop in work.extents for name in lanes.get(loop, ()))]
    stage.reorder(*grid.outer, *slabs, *steps, *tile).tensorize(*tile)
    places: dict[str, str | None] = {}
    for side, source, layout in zip(("left", "right"), sources, (work.left, work.right), strict=True):
        around = [*grid.outer, *slabs] if tiling.kept != side else grid.tasks if tiling.grouped else []
        if grid.attached and (tiling.kept == side or not slabs):
            around = [
                name
                for name in grid.outer
                if name not in grid.origins or grid.origins[name] in layout.variables
            ]
        if source and (around or not grid.attached):
            places.setdefault(source, around[-1] if around else None)
    for source, loop_name in places.items():
        stage.stage(source, "L1", at=loop_name)
    if slabs and tiling.staggered and not grid.attached:
        stage.stagger(slabs[0])
    if (
        any(work.packing)
        and sources[0]
        and sources[0] != sources[1]
        and (serial := [*grid.outer, *slabs, *steps])
    ):
        stage.stage(sources[0], "L0A", at=serial[-1])  # A packed operand could otherwise take either side.
    for name in (*slabs[-1:], *steps[-1:]):
        stage.double_buffer(name)


def one_piece(work: Workload, tiling: Tiling) -> Workload:
    loop = work.k.growth[-1].variable
    return replace(
        work,
        extents={**work.extents, loop: piece_of(work, tiling)[loop]},
        open_ended=work.open_ended - {loop},
    )


def in_pieces(stage: Stage, names: Names, work: Workload, tiling: Tiling) -> tuple[str, str, Names]:
    """Split the sum over the cores. Returns the partial stage, its loop over pieces, and its others."""
    loop = work.k.growth[-1].variable
    pieces, rest = stage.split(names[loop], piece_of(work, tiling)[loop])
    return stage._schedule[stage.rfactor(pieces)].name, pieces.name, {**names, loop: rest.name}
