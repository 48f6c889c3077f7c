"""Finds the tilings of a product that the cost model likes best."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from halo.autoschedule.cube.costs import (
    FRACTAL_BYTES,
    RESULT_BYTES,
    Estimate,
    Kept,
    Tiling,
    estimate,
    fits,
    step_cycles,
    tasks_of,
)
from halo.autoschedule.cube.layouts import Layout, Sizes
from halo.autoschedule.cube.workload import Dimension, Workload
from halo.backend_ascend.cube.products import FRACTAL
from halo.backend_ascend.program import round_up
from halo.chips import Chip
from halo.lang.nodes import Variable

_REFINED = 10  # Tiles of the result for which every way to feed them is tried.
_MOST_PIECES = 24
_LONGEST_SLAB = 128  # Fractals.

Ranked = tuple[Estimate, Tiling]


@dataclass(frozen=True)
class Limits:
    """The most columns of a tile, and whether cores may share a sum, or take tiles in groups."""

    widest: int | None = None
    may_factor: bool = False
    may_group: bool = False


@functools.lru_cache(maxsize=512)  # Each repair of a network drafts all of its products again.
def best_tilings(work: Workload, chip: Chip, limits: Limits, *, recurs: bool = False) -> tuple[Ranked, ...]:
    """The promising tilings that fit the chip, fastest first. If the product `recurs`, its ends overlap."""

    def allowed(tiling: Tiling) -> bool:
        is_narrow = limits.widest is None or work.n.fractals(tiling.tile) * FRACTAL <= limits.widest
        return (
            is_narrow
            and (limits.may_factor or tiling.pieces == 1)
            and (limits.may_group or not tiling.grouped)
        )

    def cost(found: Estimate) -> float:
        return found.steady + found.cycles / 32 if recurs else found.cycles

    plain = [
        each for tile in _result_tiles(work, chip) for each in _plainly_fed(work, tile, chip) if allowed(each)
    ]
    chosen = heapq.nsmallest(_REFINED, plain, key=lambda tiling: cost(estimate(work, tiling, chip)))
    refined = (each for tiling in chosen for each in _variations(work, tiling, chip) if allowed(each))
    ranked = [(estimate(work, tiling, chip), tiling) for tiling in refined]
    return tuple(sorted(ranked, key=lambda each: cost(each[0])))


def _result_tiles(work: Workload, chip: Chip) -> Iterator[Sizes]:
    most = chip.memories["L0C"] // RESULT_BYTES // work.products
    longest = min(most, chip.memories["L0A"] // FRACTAL_BYTES // 4)
    rows, columns = (list(dimension.tiles(longest)) for dimension in (work.m, work.n))
    rows += _even_shares(work, work.m, work.left, chip)
    columns += _even_shares(work, work.n, work.right, chip)
    pairs = [
        {**m, **n}
        for m, n in itertools.product(rows, columns)
        if work.m.fractals(m) * work.n.fractals(n) <= most
    ]
    # Small tiles only pay where large ones would leave cores idle.
    largest = max((work.m.fractals(each) * work.n.fractals(each) for each in pairs), default=0)
    for tile in pairs:
        if (
            2 * work.m.fractals(tile) * work.n.fractals(tile) > largest
            or work.count(work.free, tile) <= 4 * chip.cube_cores
            or len(pairs) < 40
        ):
            yield tile


def _even_shares(work: Workload, own: Dimension, layout: Layout, chip: Chip) -> list[dict[Variable, int]]:
    """A tile for each core, where whole fractals would leave some idle: 24 of 576 rows, rather than 32."""
    if len(own.growth) != 1 or own.growth[0].divides or work.windows or layout.blocked or work.result.blocked:
        return []
    (loop,) = own.variables
    share = round_up(-(-work.extents[loop] // chip.cube_cores), FRACTAL // 2)
    is_new = share % FRACTAL and FRACTAL < share < 4 * FRACTAL
    return [{loop: share}] if is_new and layout.stride(loop) > 1 else []


def _steps(work: Workload, tile: Sizes, chip: Chip) -> list[Sizes]:
    """Tiles with the sum's part added, the longest that two of fit L0, and the one of half that length."""
    widest = max(work.m.fractals(tile), work.n.fractals(tile))
    most = chip.memories["L0A"] // FRACTAL_BYTES // 2 // widest // work.products
    tiles = [{**tile, **step} for step in work.k.tiles(most)]

    def waste(each: Sizes) -> float:
        steps = work.count(work.k.variables, each)
        return steps * max(step_cycles(work, each, chip).values())

    fitting = [each for each in tiles[-6:] if fits(work, Tiling(each, each), chip)]
    even = [each for each in fitting if (depth := work.k.fractals(each)) & (depth - 1) == 0]
    return [*even[-1:], *(each for each in sorted(fitting, key=waste)[:1] if each not in even[-1:])]


def _slabs(work: Workload, tile: Sizes, chip: Chip) -> list[Tiling]:
    step = {each: tile[each] for each in work.k.variables}
    tilings = (Tiling(tile, slab) for slab in work.k.tiles(_LONGEST_SLAB, step))
    return list(itertools.takewhile(lambda each: fits(work, each, chip), tilings))


def _plainly_fed(work: Workload, tile: Sizes, chip: Chip) -> Iterator[Tiling]:
    """One good way to feed `tile`, and another with the sum in pieces if cores would idle."""
    for step in _steps(work, tile, chip)[:1]:
        slabs = _slabs(work, step, chip)
        if not slabs:
            continue
        # A row of one line of GM is the shortest that moves at the full rate.
        tiling = min(slabs, key=lambda each: abs(work.k.fractals(each.slab) - 16))
        yield tiling
        yield from _in_pieces(work, tiling, chip)[-1:]


def _in_pieces(work: Workload, tiling: Tiling, chip: Chip) -> list[Tiling]:
    if not work.k.growth or work.products > 1:
        return []
    last, tasks = work.k.growth[-1].variable, tasks_of(work, tiling)
    slabs = -(-work.extents[last] // tiling.slab[last])
    counts = {min(slabs, _MOST_PIECES, rounds * chip.cube_cores // tasks) for rounds in (1, 2)}
    even = {-(-slabs // -(-slabs // count)) for count in counts if count > 1}
    return [replace(tiling, pieces=count) for count in sorted(even, reverse=True) if count > 1]


def _variations(work: Workload, tiling: Tiling, chip: Chip) -> Iterator[Tiling]:
    result = {each: tiling.tile[each] for each in (*work.m.variables, *work.n.variables)}
    for step in _steps(work, result, chip):
        slabs = _slabs(work, step, chip)
        for streamed in _thinned(slabs, work):
            if tiling.pieces > 1:
                yield from _in_pieces(work, streamed, chip)
                continue
            yield streamed
            yield from (each for each in _resident(work, streamed, chip) if fits(work, each, chip))


def _thinned(slabs: list[Tiling], work: Workload) -> list[Tiling]:
    """Slabs of a power of two fractals, the longest, and enough of the rest."""
    depths = [work.k.fractals(each.slab) for each in slabs]
    if len(slabs) <= 6:
        return slabs
    return [
        each
        for each, depth in zip(slabs, depths, strict=True)
        if depth & (depth - 1) == 0 or depth == depths[-1]
    ] or slabs[::2]


def _resident(work: Workload, tiling: Tiling, chip: Chip) -> Iterator[Tiling]:
    if not work.open_ended.isdisjoint(work.k.variables):
        return
    sides: tuple[Kept, Kept] = ("left", "right")
    for kept, layout, across in zip(sides, (work.left, work.right), (work.n, work.m), strict=True):
        changing = [each for each in work.free if each in layout.variables]
        if work.count(changing, tiling.tile) == 1 and work.open_ended.isdisjoint(changing):
            yield replace(tiling, kept=kept)
            continue
        sharing = [each for each in across.variables if each not in layout.variables]
        sharing = [
            each for each in sharing if each not in work.ordered and not work.ordered & layout.variables
        ]
        grouped = max(sharing, key=lambda each: work.count([each], tiling.tile), default=None)
        if grouped is None:
            continue
        tiles = work.count([grouped], tiling.tile)
        others = tasks_of(work, tiling) // tiles
        parts = {max(1, rounds * chip.cube_cores // others) for rounds in (1, 2, 3)}
        for group in sorted({math.ceil(tiles / count) for count in parts} - {1}):
            yield replace(tiling, kept=kept, grouped=grouped, group=group)
