"""Estimates the cycles of a tiled product: those of the slowest pipe, plus filling and draining."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from halo.autoschedule.cube.layouts import LINE, Box, Layout, Sizes
from halo.autoschedule.cube.workload import Workload
from halo.backend_ascend.cube.products import FRACTAL
from halo.chips import Chip
from halo.lang.nodes import Variable

FRACTAL_BYTES = 512
RESULT_BYTES = 1024  # Of one fractal in L0C.
_BARRIER_BELOW = 10  # With fewer fractals of result, each Mmad waits for the one before.
_CALLS_A_STEP = 14  # Flags and loop control around each Mmad, counted as calls.
_QUEUED_BEHIND = 0.15  # The share of copies that hit L2 and still lose their time, behind one that misses.
_L1_RESERVE = 4096  # For the vendor's library, and for a bias.


Kept = Literal["left", "right"]


@dataclass(frozen=True)
class Tiling:
    """`tile` is one Mmad, and `slab` the part of the sum that L1 takes at a time.

    The operand `kept` stays in L1 for its whole sum, while `group` tiles along `grouped` use it; without
    `grouped`, all tiles do. With `pieces`, the outermost loop of the sum is dealt out to cores too.
    """

    tile: Sizes
    slab: Sizes
    kept: Kept | None = None
    grouped: Variable | None = None
    group: int = 1
    pieces: int = 1
    staggered: bool = True


@dataclass(frozen=True)
class Estimate:
    cycles: float
    limit: str  # What takes the longest, in words.
    steady: float  # Without the launch, filling and draining.


def tasks_of(work: Workload, tiling: Tiling) -> int:
    sizes = dict(tiling.tile)
    if tiling.grouped:
        sizes[tiling.grouped] *= tiling.group
    return work.count([each for each in work.free if each not in work.ordered], sizes) * tiling.pieces


def fits(work: Workload, tiling: Tiling, chip: Chip) -> bool:
    m, n, k = (each.fractals(tiling.tile) for each in (work.m, work.n, work.k))
    if work.itemsize == 1:  # Transposed, int8 moves in squares of two fractals.
        m, n = m + m % 2, n + n % 2
    k += k % 2 * (work.itemsize == 4)
    memories = chip.memories
    if m * n * RESULT_BYTES > memories["L0C"] or 2 * max(m, n) * k * FRACTAL_BYTES > memories["L0A"]:
        return False
    return bytes_in_l1(work, tiling) * work.products <= memories["L1"] - _L1_RESERVE


def bytes_in_l1(work: Workload, tiling: Tiling) -> int:
    held = 0
    for side, layout in (("left", work.left), ("right", work.right)):
        resident = tiling.kept == side
        sizes = {**tiling.tile, **(piece_of(work, tiling) if resident else tiling.slab)}
        held += _operand_bytes(work, layout, sizes) * (1 if resident else 2)
    return held


def _operand_bytes(work: Workload, layout: Layout, sizes: Sizes) -> int:
    own = work.m if layout is work.left else work.n
    if work.windows and (layout is work.right) == work.windows.sums_pixels:
        *spans, channels = layout.spans(sizes)
        return math.prod(spans) * -(-channels // work.block) * work.block * layout.itemsize
    rows, depth = own.fractals(sizes), work.k.fractals(sizes)
    return (
        (rows + rows % 2 * (work.itemsize == 1)) * (depth + depth % 2 * (work.itemsize == 4)) * FRACTAL_BYTES
    )


def piece_of(work: Workload, tiling: Tiling) -> dict[Variable, int]:
    """The part of the sum that one task does, in whole slabs."""
    sizes = {
        each: -(-work.extents[each] // tiling.slab[each]) * tiling.slab[each] for each in work.k.variables
    }
    if tiling.pieces > 1:
        last = work.k.growth[-1].variable
        sizes[last] = -(-sizes[last] // (tiling.slab[last] * tiling.pieces)) * tiling.slab[last]
    return sizes


def step_cycles(work: Workload, tile: Sizes, chip: Chip) -> dict[str, float]:
    """What one Mmad keeps each on-chip pipe busy for."""
    m, n, k = (each.fractals(tile) for each in (work.m, work.n, work.k))
    rate = chip.cube.b32_product_cycles if work.itemsize == 4 else chip.cube.b16_product_cycles
    rate = chip.cube.hf32_product_cycles if work.is_hf32 else rate
    waits = chip.cube.latency_cycles + chip.cube.wake_cycles if m * n < _BARRIER_BELOW else 0
    loads = [FRACTAL_BYTES / chip.paths[path].bytes_per_cycle for path in ("l1_to_l0a", "l1_to_l0b")]
    if work.windows:
        side = int(work.windows.sums_pixels)
        loads[side] = max(loads[side], _window_cycles(work.windows.stride, tile[work.windows.row]))
    calls = min(m, k) + min(n, k) + _CALLS_A_STEP
    return {
        "the Cube": m * n * k * rate + chip.cube.setup_cycles + waits,
        "the loads into L0": (m * loads[0] + n * loads[1]) * k + calls,
        "the scalar unit": calls * (chip.scalar.call_cycles + 2 * chip.scalar.work_cycles),
    }


def _window_cycles(stride: int, width: int) -> float:
    """For one fractal of img2col, by the manual: more for each row of the image that it spans."""
    if stride not in (1, 2, 4, 8):
        return FRACTAL
    rows = 1 + (FRACTAL - math.gcd(width, FRACTAL)) / width
    return min(FRACTAL, 2 * stride + (rows if rows >= 2 else 2 * (rows - 1)))


def launch_cycles(chip: Chip, blocks: int, *, mixed: bool = False) -> float:
    microseconds = chip.launch.base_us + chip.launch.block_us * blocks + chip.launch.mixed_us * mixed
    return microseconds * chip.clock_mhz + chip.launch.core_start_cycles


def estimate(work: Workload, tiling: Tiling, chip: Chip) -> Estimate:
    tasks, piece = tasks_of(work, tiling), piece_of(work, tiling)
    cores = min(tasks, chip.cube_cores)
    tiles = -(-tasks // cores) * tiling.group * work.count(list(work.ordered), tiling.tile) * work.products
    sums = work.k.variables
    steps = math.prod(min(piece[each], work.extents[each]) / tiling.tile[each] for each in sums)
    step = step_cycles(work, tiling.tile, chip)
    busy = {
        pipe: cycles * tiles * (math.ceil(steps) if pipe == "the scalar unit" else steps)
        for pipe, cycles in step.items()
    }
    traffic = _Traffic(work, tiling, chip, tasks, cores, tiles, piece)
    busy |= traffic.cycles()
    busy["the Cube"] += max(0, traffic.last - step["the Cube"]) * (tiles - 1) * traffic.has_one_accumulator
    results = math.prod(tiling.tile[each] for each in (*work.m.variables, *work.n.variables))
    handover = (chip.sync.cross_core_cycles + 2 * chip.paths["gm_to_ub"].latency_cycles) * work.is_mixed
    busy["the Vector cores"] = tiles * (results * work.finishing / 2 + handover) + traffic.packing / 2
    if any(work.packing):  # Each slab is handed over by itself.
        busy["the Vector cores"] += tiles * traffic.slabs * handover
    if work.is_chained:
        del busy["the Vector cores"]
    limit = max(busy, key=lambda pipe: busy[pipe])
    # Pipes that are nearly as busy as the slowest also hold it up now and then.
    steady = sum(cycles**8 for cycles in busy.values()) ** (1 / 8)
    ends = traffic.first + traffic.last + step["the loads into L0"] + results * work.finishing / 2
    ends += handover
    total = launch_cycles(chip, cores, mixed=work.is_mixed) + steady + ends
    return Estimate(total + _combining(work, tiling, chip), limit, steady)


def _combining(work: Workload, tiling: Tiling, chip: Chip) -> float:
    """The launch that adds up the pieces of a sum."""
    if tiling.pieces == 1:
        return 0
    nbytes = 4 * tiling.pieces * work.count(work.free, {})
    return streaming_cycles(nbytes, chip, chip.gm.l2_gb_s / 2)


def streaming_cycles(nbytes: float, chip: Chip, gb_s: float) -> float:
    """A launch of the Vector cores that only moves `nbytes`."""
    path = chip.paths["gm_to_ub"]
    cores = max(1, min(chip.vector_cores, round(math.sqrt(nbytes / 4096))))
    rate = min(gb_s * 1000 / chip.clock_mhz, cores * path.bytes_per_cycle / 2)
    return launch_cycles(chip, cores) + 3 * path.latency_cycles + nbytes / rate


class _Traffic:
    """What the busiest core moves to and from GM."""

    def __init__(
        self, work: Workload, tiling: Tiling, chip: Chip, tasks: int, cores: int, tiles: int, piece: Sizes
    ) -> None:
        self._chip = chip
        busy = tasks / -(-tasks // cores)  # Cores, on average.
        self._hits = self._misses = self._l2 = self._hbm = self.first = self.packing = 0.0
        self.slabs = slabs = math.prod(
            min(piece[each], work.extents[each]) / tiling.slab[each] for each in work.k.variables
        )
        for side, layout, packing, is_warm in zip(
            ("left", "right"), (work.left, work.right), work.packing, work.warm, strict=True
        ):
            resident = tiling.kept == side
            box = layout.box({**tiling.tile, **(piece if resident else tiling.slab)})
            copies = slabs * tiles if not resident else tiles / tiling.group if tiling.grouped else 1
            in_all = copies * busy
            cold = 0 if is_warm else layout.box(work.extents).nbytes
            self._read(box, copies, in_all, cold, stalls=resident)
            self.packing += packing * copies * box.nbytes / layout.itemsize
            self.first += packing * box.nbytes / layout.itemsize / 2
        direct = tiling.pieces == 1 and not work.finishing
        path = chip.paths["l0c_to_gm"]
        if direct:
            box = work.result.box(tiling.tile)
            # Only the first write to a line misses.
            missing = min(1.0, box.burst / LINE)
            request = path.hit_request_cycles + missing * (path.miss_request_cycles - path.hit_request_cycles)
        else:
            row = work.passed_itemsize * work.n.fractals(tiling.tile) * FRACTAL
            rows = math.prod(tiling.tile[each] for each in work.m.variables)
            box, request = Box(rows, row, row, False), path.hit_request_cycles
        self.last = path.setup_cycles + max(box.nbytes / path.bytes_per_cycle, box.requests * request)
        self._stores = tiles * self.last
        self._l2 += box.sectors * tiles * busy * (1 if direct else 2.5)
        self.has_one_accumulator = (
            2 * work.m.fractals(tiling.tile) * work.n.fractals(tiling.tile) * RESULT_BYTES * work.products
            > chip.memories["L0C"]
        )

        self.first += chip.paths["gm_to_l1"].latency_cycles + chip.gm.miss_latency_cycles

    def _read(self, box: Box, copies: float, in_all: float, distinct: int, *, stalls: bool) -> None:
        path = self._chip.paths["gm_to_l1" if box.blocked else "gm_to_l1_nz"]
        fresh = min(1.0, distinct / (in_all * box.nbytes))
        hit, miss = (
            path.setup_cycles + max(box.nbytes / path.bytes_per_cycle, box.requests * request)
            for request in (path.hit_request_cycles, path.miss_request_cycles)
        )
        self._hits += copies * (1 - fresh) * hit
        self._misses += copies * fresh * miss
        self._l2 += in_all * box.sectors
        self._hbm += distinct
        self.first += (miss if distinct else hit) + (copies - 1) * hit * stalls

    def cycles(self) -> dict[str, float]:
        gm, per_cycle = self._chip.gm, 1000 / self._chip.clock_mhz
        hbm, l2 = self._hbm / (gm.hbm_gb_s * per_cycle), self._l2 / (gm.l2_gb_s * per_cycle)
        alone = self._hits + self._misses
        crowded = _stretch(l2 / max(alone, self._stores), gm.l2_queueing)
        copies = self._hits * crowded + self._misses * max(crowded, _stretch(hbm / alone, gm.hbm_queueing))
        return {
            "the copies into L1": max(copies, hbm) + self._hits * _QUEUED_BEHIND,
            "Fixpipe": self._stores * crowded,
        }


def _stretch(demand: float, queueing: float) -> float:
    """How much longer requests take on a shared channel that they would fill `demand` times over."""
    return (1 + demand + math.sqrt((1 - demand) ** 2 + 4 * queueing * demand)) / 2
