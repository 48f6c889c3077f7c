"""Estimates the time of a group under one tiling, from the chip's parameters."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from halo.autoschedule.vector.capacity import ub_bytes
from halo.autoschedule.vector.groups import Group, Level, Tiling
from halo.autoschedule.vector.instructions import tile_work
from halo.autoschedule.vector.operands import REPEAT, Reshaping, lanes_of, moved_box, off_blocks
from halo.autoschedule.vector.shapes import Shape, Shapes
from halo.autoschedule.vector.traffic import Traffic
from halo.autoschedule.vector.work import Pattern

# The shares of their limits that streaming kernels sustain.
_HBM_SUSTAINED, _L2_SUSTAINED = 0.88, 0.93
_OVERLAP_LOSS = 0.08  # The share of the shorter of copying and computing that still shows.
_SINGLE_BUFFER_LOSS = 0.12  # Bandwidth that is lost while cores wait for their one buffer.
_BURST_PREFERENCE = 0.05  # Among tilings that are otherwise equal, this picks the longest bursts.
_CONFLICTS = 1.12  # An instruction of two operands that works in place meets itself in a bank.
_SIFTING_CYCLES = 0.25  # For one index of a partition.
_COMBINING_CYCLES = 3600  # The launch that adds up the cores' partial results.
_UNHIDDEN = 0.5  # The share of a wait for loads that the scalar unit's lead does not hide.
_FULL = 0.97  # The share of UB that a memory plan can be expected to fill.
_LOOP_CYCLES = 20  # Scalar work around one tile.


@dataclass(frozen=True)
class Estimate:
    cycles: float
    ub_bytes: float
    cores: int
    jobs: float  # Iterations of the parallel loops.
    pipes: dict[str, float]  # The cycles of the busiest core, and of "HBM", "L2" and the "launch".

    @property
    def bound(self) -> str:
        return max(self.pipes, key=self.pipes.__getitem__)


def estimate(group: Group, tiling: Tiling, capacity: float = math.inf) -> Estimate:
    """Past `capacity`, only the bytes of UB are worked out."""
    setting = group.root.setting
    largest = Shapes(group, tiling, setting.bounds)
    if (needed := ub_bytes(largest)) > capacity:
        return Estimate(math.inf, needed, 0, 0, {})
    shapes = largest if setting.bounds is setting.typical else Shapes(group, tiling, setting.typical, largest)
    return _Job(shapes, setting.chip.memories["UB"] * _FULL - needed).estimate(needed)


class _Work(NamedTuple):
    """One stage's part of a job. `instructions` is for one tile, and `missed_bytes` for all jobs."""

    tiles: float
    instructions: float
    vector: float
    loads: float
    missed_bytes: float


class _Job:
    """What one iteration of the parallel loops asks of a core."""

    def __init__(self, shapes: Shapes, spare_bytes: float) -> None:
        self.shapes, self.group = shapes, shapes.group
        self.chip, self.root = self.group.root.setting.chip, shapes.of[self.group.root.label]
        self.jobs = math.prod(self.root.counts[position] for position in shapes.structure.parallel)
        self.traffic = Traffic(shapes, self.jobs)
        self._is_one_nest = all(each.is_twin for each in self.group.members)
        self.vector = self.scalar = 0.0
        self.stalls = 0.0  # Latencies that nothing can overlap.
        self.waits = 0.0  # For loads in a stage's own loops, which only that stage's work can hide.
        self.rounds = 1.0  # The most times that a tile with copies runs.
        self.round_trip = (
            self.chip.paths["gm_to_ub"].latency_cycles + self.chip.paths["ub_to_gm"].latency_cycles
        )
        for shape in shapes.on_vector_cores:
            self._add_stage(shape)
        for tensor, boxes in shapes.copies.items():
            for box in boxes:
                self.traffic.add(
                    *self.group.readers[tensor][0], box, box, shapes.runs(shapes.structure.levels[tensor])
                )
        self._share_casts(spare_bytes)

    def _waits(self, shape: Shape, work: _Work) -> float:
        """Loads run ahead only within one loop, so those in a stage's own loops hide behind little."""
        sketch, member = shape.sketch, self.group.member_of.get(shape.sketch.label)
        own = [n for n in self._serial(shape) if shape.counts[n] > 1 or sketch.ragged[n]]
        if not own or not work.loads or (member and member.is_twin) or math.isinf(work.tiles):
            return 0
        entries, latency = work.tiles / shape.counts[own[-1]], self.round_trip
        # The scalar unit gets to the next entry's first load late, or that queues behind another stage's.
        is_late = 2 * work.instructions > self.chip.scalar.queue_depth or not self._is_one_nest
        waits = entries * (work.loads / work.tiles + latency) if is_late else 0
        if sketch.ragged[own[-1]]:  # Nothing of the next range is begun before the last store of this one.
            waits += entries * (work.vector / work.tiles / 2 + latency)
        if self._is_one_nest:
            return waits
        if self.jobs <= self.chip.vector_cores:  # All cores go through the stages in step.
            missed = work.missed_bytes / (_HBM_SUSTAINED * self.chip.gm.hbm_gb_s) * self.chip.clock_mhz / 1000
            return max(waits, max(work.loads, missed) - work.vector)
        return max(waits, _UNHIDDEN * (work.loads + latency - work.vector))

    def _serial(self, shape: Shape) -> tuple[int, ...]:
        structure = self.shapes.structure
        return tuple(structure.orders[shape.sketch.label][structure.top.depth * (shape is self.root) :])

    def _share_casts(self, spare_bytes: float) -> None:
        """Stages that read one narrow copy widen it once between them, if UB can hold the result."""
        shapes, saved = self.shapes, 0.0
        for tensor, boxes in shapes.copies.items():
            readers = self.group.readers[tensor]
            whole = [
                each
                for each in readers
                if math.prod(shapes.of[each[0].label].counts) == 1 or each[0] is self.group.root
            ]
            if readers[0][1].itemsize < 4 and len(whole) > 1:
                elements = sum(map(math.prod, boxes))
                spare_bytes -= 4 * elements
                saved += (len(whole) - 1) * elements / REPEAT * shapes.runs(shapes.structure.levels[tensor])
        self.vector -= min(saved, self.vector / 2) if spare_bytes >= 0 else 0

    def estimate(self, ub_bytes: float) -> Estimate:
        chip, root, traffic = self.chip, self.root, self.traffic
        cores = int(min(self.jobs, self.group.root.nest.cores or chip.vector_cores, chip.vector_cores))
        most = math.ceil(self.jobs / cores)
        # Short tails are spread over the cores, unless the same cores get them at every turn.
        parallel = [n for n in self.shapes.structure.parallel if root.counts[n] > 1]
        spread = [n for n in parallel if n == parallel[0] or math.gcd(int(root.counts[n]), cores) == 1]
        fill = math.prod(
            min(1, root.extents[n] / (root.counts[n] * root.sizes[n]))
            for n in spread
            if n in self.shapes.structure.divided
        )
        turns, moved = most * fill + 1 - fill, self.jobs * fill * traffic.l2_bytes
        per_gigabyte = chip.clock_mhz / 1000
        pipes = {
            "Vector": turns * self.vector,
            "scalar": turns * (self.scalar + traffic.scalar_cycles),
            "copies": turns * traffic.copy_cycles,
            "HBM": traffic.hbm_bytes / (_HBM_SUSTAINED * chip.gm.hbm_gb_s) * per_gigabyte,
            "L2": moved / (_L2_SUSTAINED * chip.gm.l2_gb_s) * per_gigabyte,
            "launch": (chip.launch.base_us + chip.launch.block_us * cores) * chip.clock_mhz
            + chip.launch.core_start_cycles,
        }
        cycles = (
            pipes["launch"]
            + self._overlapped(pipes, most * self.rounds, turns * self.waits)
            + turns * self.stalls
        )
        cycles += _COMBINING_CYCLES if self.group.riders else 0
        return Estimate(cycles + _BURST_PREFERENCE * pipes["copies"], ub_bytes, cores, self.jobs, pipes)

    def _overlapped(self, pipes: dict[str, float], tiles: float, waits: float) -> float:
        """The time of `tiles` on one core. The first load and the last store overlap nothing."""
        memory, compute = (
            max(pipes["copies"], pipes["HBM"], pipes["L2"]),
            max(pipes["Vector"], pipes["scalar"]) + _OVERLAP_LOSS * min(pipes["Vector"], pipes["scalar"]),
        )
        latency, depth, later = (
            self.round_trip + self.chip.gm.miss_latency_cycles,
            self.shapes.tiling.depth,
            1 - 1 / tiles,
        )
        compute += waits if depth > 1 else 0
        one_by_one = pipes["copies"] + compute + (tiles - 1) * latency * 0.7
        if depth == 1:
            return max(memory * (1 + _SINGLE_BUFFER_LOSS * later) + compute / tiles, one_by_one) + latency
        exposed = min(memory, compute) * (1 / tiles + _OVERLAP_LOSS * later * math.sqrt(2 / depth))
        return max(memory, compute, one_by_one / depth) + exposed + latency

    def _add_stage(self, shape: Shape) -> None:
        shapes, sketch, scalar = self.shapes, shape.sketch, self.chip.scalar
        member = self.group.member_of.get(sketch.label)
        boxes = shapes.boxes.get(member.label, []) if member else []
        tiles = shapes.runs(Level(sketch.label, len(shape.sizes))) * max(1, len(boxes))
        if sketch.stage.owner:  # Every core tests every index, and does its share of the work.
            self.scalar += tiles * (_SIFTING_CYCLES + (scalar.ub_load_cycles + _LOOP_CYCLES) / self.jobs)
            tiles /= self.jobs
        results = tiles / math.prod(
            n for n, reducing in zip(shape.counts, sketch.reducing, strict=True) if reducing
        )
        loads, missed = self.traffic.load_cycles, self.traffic.missed_bytes
        for pattern in sketch.patterns:
            if pattern.tensor not in shapes.on_chip:
                self._add_access(shape, pattern, tiles if pattern.in_reduction else results)
            elif pattern.is_write and member and member.is_output and boxes:
                self.traffic.add(
                    sketch, pattern, boxes[0], boxes[0], shapes.runs(shapes.structure.levels[member.label])
                )
            if pattern.tensor not in self.group.held:
                self.rounds = max(self.rounds, tiles)
        is_spread = shape is self.root and self.jobs > 1
        instructions, cycles = tile_work(
            shape, self._serial(shape), is_spread, sketch.tensors & shapes.on_chip
        )
        for pattern, shift in self._shifts(shape) if self.group.members else ():
            instructions += shift.instructions
            cycles += shift.cycles and shift.cycles * lanes_of(shape, pattern.variables)
        gap = self.chip.instruction("Add").latency_cycles + self.chip.vector.drain_cycles
        issue = scalar.call_cycles + scalar.count_form_cycles + 2 * scalar.sync_cycles
        vector = tiles * (cycles * _CONFLICTS + instructions * gap)
        loads, missed = self.traffic.load_cycles - loads, self.traffic.missed_bytes - missed
        self.vector += vector
        self.waits += self._waits(shape, _Work(tiles, instructions, vector, loads, missed))
        self.scalar += tiles * (instructions * issue + shape.steps * _LOOP_CYCLES)

    def _shifts(self, shape: Shape) -> Iterator[tuple[Pattern, Reshaping]]:
        """Of what it reads on chip, where the box has a margin for another stage."""
        shapes, sketch = self.shapes, shape.sketch
        for pattern in (each for each in sketch.patterns if each.tensor in shapes.on_chip):
            if len(self.group.readers.get(pattern.tensor, ())) > 1 and not pattern.is_write:
                holder = self.group.holders.get(pattern.tensor)
                boxes = shapes.boxes.get(holder.label) if holder else shapes.copies[pattern.tensor]
                yield pattern, off_blocks(shape, pattern, boxes[0] if boxes else ())

    def _add_access(self, shape: Shape, pattern: Pattern, runs: float) -> None:
        sketch, spans = shape.sketch, shape.tile
        is_in_steps = pattern.tensor in sketch.stage.targets and "steps" in sketch.roles
        if pattern.tensor in self.group.carried or (not is_in_steps and self._is_loaded_once(shape, pattern)):
            runs = min(1.0, self.chip.vector_cores / self.jobs)
        elif (
            is_in_steps
            and not sketch.is_skewed
            and shape.box(pattern, spans) != moved_box(shape, pattern, spans)
        ):
            runs, spans = runs * shape.steps, shape.lanes  # Too scattered for a working copy.
        before = self.traffic.copy_cycles
        self.traffic.add(sketch, pattern, moved_box(shape, pattern, spans), shape.box(pattern, spans), runs)
        # Unless the rows that it needs are carried on chip, the next load waits for this store.
        if is_in_steps and sketch.reads_target and not (sketch.is_recurrence and len(sketch.updating) == 1):
            self.stalls += (
                self.traffic.copy_cycles - before + (0 if pattern.is_write else runs * self.round_trip)
            )
            self.traffic.copy_cycles = before

    def _is_loaded_once(self, shape: Shape, pattern: Pattern) -> bool:
        if shape is self.root:
            return shape.is_invariant(pattern.variables)
        count = len(shape.sketch.stage.variables)
        return math.prod(shape.counts) == 1 and all(position >= count for position in pattern.variables)
