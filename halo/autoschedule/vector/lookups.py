"""Stages that look single elements up by data, which costs a copy for each unless the table is rearranged.

`x[ids[i, j], j]` is served from some columns of `x` that stay in UB. `x[c, row[p], column[p]]` reads a copy
of `x` with `c` last, so that one copy brings all channels of a point.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

from halo.autoschedule.labels import label_of
from halo.autoschedule.vector.launches import Launches
from halo.autoschedule.vector.operands import BLOCK, GATHERED, REPEAT
from halo.autoschedule.vector.shapes import balanced
from halo.autoschedule.vector.sketch import Sketch
from halo.autoschedule.vector.work import Pattern
from halo.errors import ScheduleError
from halo.lang.indexing import constant, is_loaded
from halo.schedule.stage import Loop, Stage

_COPY_CYCLES = 26  # Of a short copy to an address from data.
_STREAM_BYTES = 20  # That a core moves in a cycle while all do.
_RESIDENT = 131_072  # The most that stay in UB beside the tiles.
_RESERVE = 16_384
_LONGEST_RUN = 512  # Bytes. Longer bursts are no faster.
_POINT_BYTES = 400  # For the positions and the weights of a point.


def rearrange_tables(launches: Launches) -> None:
    """Schedule each open stage with such a look-up in full, where that is estimated to pay."""
    schedule = launches.schedule
    for producer in list(schedule._plan.graph.producers.values()):
        stage, caution = producer.stages[0], launches.caution(producer.stages[0].label)
        is_open = len(producer.stages) == 1 and not stage.is_update and not producer.is_pinned
        if not is_open or caution.level or producer.label in schedule._plan.placements:
            continue
        if not any(is_loaded(position) for each in stage.accesses for position in each.element.args):
            continue
        sketch, before = launches.sketch(stage), (schedule._plan, schedule._log)
        tables = [
            each
            for each in sketch.patterns
            if any(map(is_loaded, each.indices))
            and each.tensor.shape
            and len(each.variables) == len(sketch.variables)
        ]
        if sketch.is_free and tables:
            lookup = _Lookup(sketch, tables, schedule[stage.label], caution.room)
            with suppress(ScheduleError):
                if lookup.points and (lookup.by_columns() or lookup.by_channels()):
                    continue
            schedule._plan, schedule._log = before


class _Lookup:
    """The reads of the largest of `tables`. Variables go by their positions in the sketch."""

    def __init__(self, sketch: Sketch, tables: Sequence[Pattern], stage: Stage, room: float) -> None:
        measures = sketch.measures(sketch.setting.typical)
        self.sketch, self.stage, self.chip = sketch, stage, sketch.setting.chip
        self.extents, self.loops = measures.extents, list(stage.loops)
        self.read = max(tables, key=lambda each: math.prod(measures.shapes[each.tensor]))
        self.shape, self.sizes = measures.shapes[self.read.tensor], self.read.tensor.shape or ()
        self.reads = [each for each in sketch.patterns if each.tensor is self.read.tensor]
        self.taps = sum(len(each.offsets) for each in self.reads)
        self.room = room * self.chip.memories["UB"] - _RESERVE
        self.own = range(len(sketch.stage.variables))
        # The dimensions that every read indexes by one and the same variable, and that variable.
        self.plain = {
            dimension: position
            for dimension, index in enumerate(self.read.indices)
            for position in self.own
            if index == sketch.variables[position]
            and all(each.indices[dimension] == index and not each.gaps[dimension] for each in self.reads)
        }
        self.chosen = [dimension for dimension in range(len(self.shape)) if dimension not in self.plain]
        self.entries = math.prod(self.shape[dimension] for dimension in self.chosen)
        self.points = [position for position in self.own if position not in self.plain.values()]
        others = (n for n in range(len(self.extents)) if n not in self.plain.values())
        self.picks = self.taps * math.prod(self.extents[position] for position in others)

    @property
    def _table(self) -> str:
        return label_of(self.sketch.plan.graph, self.read.tensor)

    def _moves_index(self, position: int) -> bool:
        return self.sketch.variables[position] in self.read.irregular

    def by_columns(self) -> bool:
        lane, width = self.plain.get(len(self.shape) - 1), self.read.itemsize
        is_fixed = all(constant(self.sizes[dimension]) for dimension in self.chosen)
        if lane != self.own[-1] or not self._moves_index(lane) or not is_fixed:
            return False
        least = BLOCK // min(width, 4)
        if self.entries * least * width > _RESIDENT or self.entries > 2 * self.picks * min(
            least, self.extents[lane]
        ):
            return False
        outer = [position for position in self.plain.values() if position != lane]
        slices, lanes = math.prod(self.extents[position] for position in outer), least
        while (
            lanes < self.extents[lane]
            and 2 * lanes * width * self.entries <= _RESIDENT
            and (lanes * width < _LONGEST_RUN or lanes * self.picks < 4096)
            and slices * self.extents[lane] / (2 * lanes) >= self.chip.vector_cores / 2
        ):
            lanes *= 2
        room = self.room - self.entries * lanes * width
        element = 2 * (width + 8) * self.taps + self.sketch.arithmetic.temporary_bytes + 8 * (1 + width // 8)
        columns, within = self.stage.split(self.loops[lane], lanes)
        steps, tile = self._tiled_points(room / element / lanes)
        parallel = [*(self.loops[position] for position in outer), columns]
        if steps and slices * math.ceil(self.extents[lane] / lanes) * 2 <= self.chip.vector_cores:
            parallel.append(steps.pop(0))
        self._give(parallel, steps, [*tile, within])
        self.stage.stage(self._table, "UB", at=parallel[-1])
        return True

    def by_channels(self) -> bool:
        channels = [each for each, position in self.plain.items() if not self._moves_index(position)]
        if not channels or not is_loaded(self.read.indices[-1]):
            return False
        dimension, width = max(channels, key=self.shape.__getitem__), self.read.itemsize
        count = self.extents[self.plain[dimension]]
        if not math.isfinite(count * self.entries * self.picks):
            return False
        lanes = (
            math.ceil(count)
            if count * width <= _LONGEST_RUN
            else balanced(count, _LONGEST_RUN // width, is_lanes=True)
        )
        if not self._packing_pays(dimension, math.ceil(count / lanes)):
            return False
        layout = [*(each for each in range(len(self.shape)) if each != dimension), dimension]
        packed = self.stage.pack(self._table, layout)
        self.stage._schedule[packed].compute_root()
        element = 2 * width * (self.taps + 1) + 20
        blocks, within = self.stage.split(self.loops[self.plain[dimension]], lanes)
        outer = [position for each, position in self.plain.items() if each != dimension]
        share = math.prod(self.extents[n] for n in (*outer, *self.points)) * math.ceil(count / lanes)
        fitting = self.room / (element * math.ceil(lanes / 16) * 16 + _POINT_BYTES)
        steps, tile = self._tiled_points(min(fitting, max(16, share / self.chip.vector_cores)))
        self._give([*(self.loops[position] for position in outer), blocks, *steps], [], [*tile, within])
        return True

    def _packing_pays(self, dimension: int, blocks: int) -> bool:
        """Compares the cycles, of all cores together, for one value of the other plain variables."""
        count, width = self.shape[dimension], self.read.itemsize
        others = math.prod(self.extents[n] for each, n in self.plain.items() if each != dimension)
        streamed = count * self.entries * width / _STREAM_BYTES
        launch = (self.chip.launch.core_start_cycles + self.chip.clock_mhz) * self.chip.vector_cores / others
        packed = self.picks * (blocks * _COPY_CYCLES + 4 * count / REPEAT) + 3 * streamed + launch
        if self.entries * width > GATHERED:
            return packed < self.picks * count * _COPY_CYCLES
        # The channels whose tables fit a tile together share the arithmetic on positions, and its waits.
        work = sum(each.cycles for each in self.sketch.arithmetic.groups) / self.taps
        sharing = min(count, GATHERED // (self.entries * width))
        gather = self.chip.cycles_per_repeat("Gather", 4) / REPEAT
        return packed < self.picks * count * 2 * (gather + work / sharing) + streamed

    def _tiled_points(self, most: float) -> tuple[list[Loop], list[Loop]]:
        """The loops over the points outside a tile of at most `most` of them, and those inside it."""
        outside: list[Loop] = []
        inside: list[Loop] = []
        for position in reversed(self.points):
            extent, loop = self.extents[position], self.loops[position]
            size = math.ceil(extent) if extent <= most else balanced(extent, most, is_lanes=False)
            if outside or (inside and size == 1):
                outside.insert(0, loop)
                continue
            is_whole = extent <= most and math.isfinite(
                self.sketch.measures(self.sketch.setting.bounds).extents[position]
            )
            *outer, inner = (loop,) if is_whole else self.stage.split(loop, size)
            outside, inside, most = [*outer], [inner, *inside], most / size
        return outside, inside

    def _give(self, parallel: list[Loop], serial: list[Loop], tile: list[Loop]) -> None:
        terms = self.loops[len(self.own) :]
        self.stage.reorder(*parallel, *serial, *terms, *tile).parallel(*parallel).vectorize(*tile)
        if serial:
            self.stage.double_buffer(serial[-1])
