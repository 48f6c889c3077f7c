"""Estimates the time of a group under one tiling, and its bytes of UB, from the chip's parameters."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from halo.autoschedule.vector.groups import Group, Level, Member, Tiling
from halo.autoschedule.vector.shapes import Shape, Shapes
from halo.autoschedule.vector.sketch import Sketch
from halo.autoschedule.vector.spans import Spans
from halo.autoschedule.vector.work import Pattern
from halo.lang import dtypes
from halo.lang.nodes import Tensor

LINE = 512
BLOCK = 32
REPEAT = 64  # Lanes of float32.
_SELECT_RESERVE = 8192  # The vendor's Select keeps this much of UB.
_GATHERED_WINDOW = 32_768  # A row of more bytes than this is not brought into UB to gather from.


@dataclass(frozen=True)
class Estimate:
    cycles: float
    ub_bytes: float
    cores: int
    moved_bytes: float
    jobs: float  # Iterations of the parallel loops.
    pipes: dict[str, float]  # The cycles of the busiest core, and of "HBM" and "L2".

    @property
    def bound(self) -> str:
        return max(self.pipes, key=self.pipes.__getitem__)


@dataclass
class _Load:
    """What one iteration of the parallel loops asks of a core."""

    vector: float = 0
    scalar: float = 0
    reading: float = 0
    writing: float = 0
    stalls: float = 0  # Latencies that nothing can overlap.
    rounds: float = 1  # The most times that one tile runs.
    moved: float = 0


def estimate(group: Group, tiling: Tiling) -> Estimate:
    setting = group.root.setting
    largest = Shapes(group, tiling, setting.bounds)
    ub_bytes = _ub_bytes(largest)
    shapes = largest if setting.bounds is setting.typical else Shapes(group, tiling, setting.typical, largest)
    return _Timing(shapes).estimate(ub_bytes)


def _ub_bytes(shapes: Shapes) -> float:
    group, depth = shapes.group, shapes.tiling.depth
    staged = group.shared_inputs if shapes.tiling.staged else []
    order = {label: position for position, label in enumerate(reversed(group.sketches))}
    lasting = sum(
        _box_bytes(box, tensor) * depth
        for tensor in staged
        for box in shapes.footprint(group.readers[tensor], shapes.structure.levels[tensor])
    )
    passing = [0.0] * len(order)
    for member in group.members:
        nbytes = sum(
            _box_bytes(box, tensor) for box in shapes.boxes.get(member.label, ()) for tensor in member.tensors
        )
        if member.is_output or (member.kind != "sibling" and not member.sketches[0].arithmetic.groups):
            lasting += nbytes * depth
            continue
        last = max((order[sketch.label] for sketch, _ in shapes.structure.readers_of(member)), default=0)
        for position in range(order[member.label], last + 1):
            passing[position] += nbytes
    for label, shape in shapes.of.items():
        sketch, spans = shape.sketch, shape.tile
        if sketch.nest.unit == "cube":
            continue
        for pattern in sketch.patterns:
            if pattern.tensor not in group.held and pattern.tensor not in staged:
                box = _moved_box(shapes, sketch, pattern, spans)
                lasting += _box_bytes(box, pattern.tensor) * (depth if pattern.variables else 1)
        lanes = _lanes(shape, range(len(spans)))
        reshaped = max((_reshaping(shape, pattern, False)[1] for pattern in sketch.patterns), default=0)
        temporaries = sketch.arithmetic.temporary_bytes + (4 if sketch.stage.reduction else 0)
        passing[order[label]] += (
            lanes * temporaries + (math.prod(spans) if "steps" in sketch.roles else lanes) * reshaped
        )
    selects = any(sketch.arithmetic.selects for sketch in group.sketches.values())
    return lasting + max(passing) + _SELECT_RESERVE * selects


def _box_bytes(box: Sequence[float], tensor: Tensor) -> float:
    itemsize = dtypes.itemsize(tensor.dtype)
    wide = [each for each in box if each > 1] or [1]
    if math.isinf(math.prod(wide)):
        return math.inf
    return math.prod(wide[:-1]) * math.ceil(wide[-1] * itemsize / BLOCK) * BLOCK


def _moved_box(shapes: Shapes, sketch: Sketch, pattern: Pattern, spans: Spans) -> list[float]:
    """What a tile moves: only the rows that it needs, but all of a row that it gathers from."""
    box = shapes.box(sketch, pattern, spans)
    for axis, moving in enumerate(pattern.moving):
        if len(moving) == 1 and pattern.indices[axis].terms.get((sketch.variables[moving[0]],)) == 1:
            continue
        needed = math.prod(spans[position] for position in moving) * (len(pattern.gaps[axis]) + 1)
        if axis < len(box) - 1 or box[axis] * pattern.itemsize > _GATHERED_WINDOW * (
            1 + (box[axis] <= 8 * needed) * 8
        ):
            box[axis] = min(box[axis], needed)
    return box


def _lanes(shape: Shape, positions: Collection[int]) -> float:
    """The lanes that an instruction over the variables at `positions` takes, with its rows padded."""
    spans, lane = shape.lanes, shape.lane
    total = math.prod([spans[position] for position in positions])
    if lane is None or lane not in positions or math.isinf(total) or shape.sketch.is_fused:
        return total
    granule = 8 if spans[lane] == shape.variables[lane] else 16
    return total / spans[lane] * math.ceil(spans[lane] / granule) * granule


def _reshaping(shape: Shape, pattern: Pattern, is_on_chip: bool) -> tuple[float, float]:
    """The Vector cycles and the temporary bytes, for each lane, of bringing an operand into the lanes' order."""
    sketch, lane, spans = shape.sketch, shape.lane, shape.tile
    if lane is None or lane not in pattern.variables:
        return 0, 0
    gather = sketch.setting.chip.cycles_per_repeat("Gather", 4) / REPEAT
    last = len(pattern.moving) - 1
    while lane not in pattern.moving[last] and all(spans[position] <= 1 for position in pattern.moving[last]):
        last -= 1
    if lane not in pattern.moving[last]:  # A transposition.
        waste = _padding(spans[lane]) * _padding(
            math.prod([spans[position] for position in pattern.moving[last]])
        )
        return min(gather, 3 / REPEAT * waste), 2 * pattern.itemsize
    if (
        not is_on_chip
        and math.prod(sketch.measures(sketch.setting.typical).shapes[pattern.tensor][last + 1 :]) > 1
    ):
        return gather / 2, BLOCK
    stride = pattern.indices[last].terms.get((sketch.variables[lane],))
    if stride != 1 or not pattern.is_regular[last]:
        is_run = any(lane in moving for moving in pattern.moving[:last])  # The remainder of a reshape.
        return (0, 0) if is_run else (gather * len(pattern.offsets) / (4 if stride in (1, 2) else 1), 8)
    shifts = pattern.shifts[last] + any(spans[each] > 1 for each in pattern.moving[last] if each != lane)
    return 2 / REPEAT * shifts, 4 * min(shifts, 3)


def _padding(span: float) -> float:
    return math.ceil(span / 16) * 16 / span if math.isfinite(span) else 1


class _Timing:
    def __init__(self, shapes: Shapes) -> None:
        self.shapes, self.group = shapes, shapes.group
        self.chip = self.group.root.setting.chip
        root = shapes.of[self.group.root.label]
        self.jobs = math.prod(root.counts[position] for position in shapes.structure.parallel)
        self.load = _Load()
        self.cold: dict[Tensor, float] = {}  # Bytes that come from HBM, or go to it.
        self.straddling = 0.0
        self.written = 0.0
        self.staged = self.group.shared_inputs if shapes.tiling.staged else []

    def estimate(self, ub_bytes: float) -> Estimate:
        for label, shape in self.shapes.of.items():
            if shape.sketch.nest.unit != "cube":
                self._add_stage(shape, self.group.member_of.get(label))
        for tensor in self.staged:
            level, readers = self.shapes.structure.levels[tensor], self.group.readers[tensor]
            for box in self.shapes.footprint(readers, level):
                self._add_copy(*readers[0], box, self.shapes.runs(level))
        return self._total(ub_bytes)

    def _total(self, ub_bytes: float) -> Estimate:
        chip, load, per_us = self.chip, self.load, self.chip.clock_mhz
        cores = int(min(self.jobs, self.group.root.nest.cores or chip.vector_cores, chip.vector_cores))
        root, turns = self.shapes.of[self.group.root.label], float(math.ceil(self.jobs / cores))
        # Short tails are spread over the cores, once these take many turns.
        fill = math.prod(
            min(1, root.extents[n] / (root.counts[n] * root.sizes[n])) for n in self.shapes.structure.parallel
        )
        steps, turns = turns * load.rounds, max(1, turns * (fill + (1 - fill) / turns))
        copying = load.reading + load.writing * chip.gm.port_write_share
        spilled = max(
            0.0, 1 - chip.gm.dirty_share * chip.memories["L2"] / (1 + self.written + sum(self.cold.values()))
        )
        hbm_bytes = (
            sum(self.cold.values()) + self.straddling + self.written * spilled * chip.gm.write_back_factor
        )
        pipes = {
            "Vector": turns * load.vector,
            "scalar": turns * load.scalar,
            "copies": turns * copying,
            "HBM": hbm_bytes / (0.88e3 * chip.gm.hbm_gb_s) * per_us,
            "L2": self.jobs * fill * load.moved / (0.93e3 * chip.gm.l2_gb_s) * per_us,
        }
        latency = (
            chip.paths["gm_to_ub"].latency_cycles
            + chip.gm.miss_latency_cycles
            + chip.paths["ub_to_gm"].latency_cycles
        )
        memory = max(pipes["copies"], pipes["HBM"], pipes["L2"])
        compute = max(pipes["Vector"], pipes["scalar"])
        if self.shapes.tiling.depth > 1:
            # Only the first load and the last store stand alone, but no more than `depth` are ever in flight.
            busy = max(
                memory,
                compute,
                (pipes["copies"] + compute + steps * latency * 0.7) / self.shapes.tiling.depth,
            )
            busy += min(memory, compute) * (1 / steps + 0.08 * (1 - 1 / steps)) + latency
        else:
            busy = (
                max(
                    memory * (1.12 - 0.12 / steps) + compute / steps,
                    pipes["copies"] + compute + steps * latency * 0.7,
                )
                + latency * 0.3
            )
        busy += 0.03 * pipes["copies"]  # Among equals, the longest bursts.
        launch = (chip.launch.base_us + chip.launch.block_us * cores) * per_us + chip.launch.core_start_cycles
        pipes["launch"] = launch
        return Estimate(
            launch + busy + turns * load.stalls,
            ub_bytes,
            cores,
            self.jobs * fill * load.moved,
            self.jobs,
            pipes,
        )

    def _add_stage(self, shape: Shape, member: Member | None) -> None:
        shapes, sketch, load = self.shapes, shape.sketch, self.load
        order = shapes.structure.orders[sketch.label]
        boxes = len(shapes.boxes.get(member.label, [()])) if member else 1
        tiles = shapes.runs(Level(sketch.label, len(order))) * boxes
        results = tiles / math.prod(
            count for count, reducing in zip(shape.counts, sketch.reducing, strict=True) if reducing
        )
        spans, lanes = shape.tile, shape.lanes
        steps = math.prod(spans) / math.prod(lanes)
        gap = self.chip.instruction("Add").latency_cycles + self.chip.vector.drain_cycles
        issue = (
            self.chip.scalar.call_cycles
            + self.chip.scalar.count_form_cycles
            + 2 * self.chip.scalar.sync_cycles
        )
        instructions, cycles = 1.0, 0.0
        for each in sketch.arithmetic.groups:
            if sketch is self.group.root and self.jobs > 1 and self._is_invariant(shape, each.positions):
                continue
            instructions += each.count
            cycles += each.cycles * max(REPEAT, _lanes(shape, each.positions))
        for pattern in sketch.patterns:
            is_on_chip = pattern.tensor in self.group.held or pattern.tensor in self.staged
            if extra := _reshaping(shape, pattern, is_on_chip or "steps" in sketch.roles)[0]:
                instructions += 2 / steps
                cycles += (
                    extra * _lanes(shape, pattern.variables) / (math.sqrt(steps) if any(sketch.taps) else 1)
                )
            if not is_on_chip:
                self._add_access(shape, pattern, spans, tiles if pattern.in_reduction else results, steps)
            elif pattern.is_write and member and member.is_output:
                self._add_copy(
                    sketch,
                    pattern,
                    shapes.boxes[member.label][0],
                    shapes.runs(shapes.structure.levels[member.label]),
                )
        if sketch.stage.reduction:
            more_instructions, more_cycles = self._combining(shape)
            instructions, cycles = instructions + more_instructions, cycles + more_cycles
        load.vector += tiles * steps * (cycles + instructions * gap)
        load.scalar += tiles * steps * (instructions * issue + 20)
        load.rounds = max(
            load.rounds, tiles if any(each.tensor not in self.group.held for each in sketch.patterns) else 1
        )

    def _combining(self, shape: Shape) -> tuple[float, float]:
        """The instructions and the cycles that it takes to bring a tile's terms down to its results."""
        sketch, count = shape.sketch, len(shape.sketch.stage.variables)
        assert sketch.stage.reduction
        rows, terms = math.prod(shape.lanes[:count]), math.prod(shape.lanes[count:])
        if sketch.stage.reduction.combiner.kind == "custom":  # It is halved again and again.
            return math.log2(terms) * sketch.arithmetic.combining, 0
        parts = len(sketch.stage.reduction.values) ** 2
        if shape.lane is None or shape.lane < count:
            return math.log2(terms) * parts, 0
        across = self.chip.cycles_per_repeat("WholeReduceSum", 4) * min(1, terms / REPEAT + 0.2)
        return (math.log2(max(1.0, terms / REPEAT)) / 2 + 2) * parts, rows * across * parts

    def _add_access(self, shape: Shape, pattern: Pattern, spans: Spans, runs: float, steps: float) -> None:
        sketch = shape.sketch
        is_own = pattern.tensor in sketch.stage.targets and "steps" in sketch.roles
        if is_own and not self._fits_as_a_copy(shape, pattern, spans):
            runs, spans = runs * steps, shape.lanes
        if is_own and not pattern.is_write:  # It waits for the write before it.
            self.load.stalls += runs * (
                self.chip.paths["gm_to_ub"].latency_cycles + self.chip.paths["ub_to_gm"].latency_cycles
            )
        box = _moved_box(self.shapes, sketch, pattern, spans)
        is_invariant = self._is_invariant(shape, pattern.variables)
        if (
            is_invariant
            and (sketch is self.group.root or not pattern.variables & set(range(len(sketch.stage.variables))))
            and not is_own
        ):
            runs = (
                min(1.0, self.chip.vector_cores / self.jobs)
                if sketch is self.group.root or math.prod(shape.counts) == 1
                else runs
            )
        self._add_copy(sketch, pattern, box, runs, spans)

    @staticmethod
    def _is_invariant(shape: Shape, positions: Collection[int]) -> bool:
        """Whether every tile covers the same values of the variables at `positions`."""
        pairs = zip(shape.counts, shape.sketch.origins, strict=True)
        return all(count == 1 or origins.isdisjoint(positions) for count, origins in pairs)

    def _fits_as_a_copy(self, shape: Shape, pattern: Pattern, spans: Spans) -> bool:
        return self.shapes.box(shape.sketch, pattern, spans) == _moved_box(
            self.shapes, shape.sketch, pattern, spans
        )

    def _add_copy(
        self, sketch: Sketch, pattern: Pattern, box: Sequence[float], runs: float, spans: Spans | None = None
    ) -> None:
        chip, load, tensor = self.chip, self.load, pattern.tensor
        whole = sketch.measures(self.shapes.scale).shapes[tensor]
        reach = self.shapes.box(sketch, pattern, spans) if spans else box
        axis, burst = len(box), float(pattern.itemsize)
        while axis > 0 and reach[axis - 1] <= box[axis - 1]:
            axis -= 1
            burst *= box[axis]
            if box[axis] < whole[axis]:
                break
        bursts = math.prod(box[:axis])
        rows = next((n for n in reversed(range(axis)) if box[n] > 1), None)
        is_regular = rows is None or pattern.is_regular[rows]
        calls = bursts / box[rows] if rows is not None and is_regular else bursts
        pitch = math.prod(whole[axis:]) * pattern.itemsize
        is_aligned = (
            burst % LINE == 0 or LINE % burst == 0 or burst >= math.prod(whole) * pattern.itemsize
        ) and (pitch % min(LINE, burst) == 0 or math.prod(whole[:axis]) == 1 or bool(sketch.nest.steps))
        is_aligned = is_aligned and not (
            pattern.offsets[0] and pattern.offsets[0][-1] * pattern.itemsize % LINE
        )
        requests = bursts * (math.ceil(burst / LINE) + (0 if is_aligned else min(2.0, burst / 256)))
        nbytes, total = bursts * burst, max(1, math.prod(whole)) * pattern.itemsize
        path = chip.paths["ub_to_gm" if pattern.is_write else "gm_to_ub"]
        missing = 0.0
        if pattern.is_write:
            self.written += self.jobs * runs * nbytes
        elif tensor in self.group.cold or total > chip.memories["L2"] / 2:
            before = self.cold.get(tensor, 0)
            self.cold[tensor] = (
                min(total, before + self.jobs * runs * nbytes)
                if total < chip.memories["L2"]
                else before + self.jobs * runs * nbytes
            )
            missing = (self.cold[tensor] - before) / max(1.0, self.jobs * runs * nbytes)
            self.straddling += (
                0
                if is_aligned
                else missing * self.jobs * runs * bursts * min(burst, chip.gm.straddle_bytes) / 2
            )
        request = path.hit_request_cycles + (
            path.miss_request_cycles - path.hit_request_cycles
        ) * missing * min(1.0, burst / LINE + 0.5)
        cycles = runs * (max(nbytes / path.bytes_per_cycle, requests * request) + calls * path.setup_cycles)
        if pattern.is_write:
            load.writing += cycles
        else:
            load.reading += cycles
        load.scalar += (
            runs
            * calls
            * (chip.scalar.call_cycles * 3 + (0 if is_regular else chip.scalar.gm_load_cycles * 2))
        )
        load.moved += runs * max(nbytes, requests * 128)
