"""The ways to get a product's operands to the Cube: as they are, by an earlier launch, or by a prologue."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from halo.autoschedule.cube.costs import streaming_cycles
from halo.autoschedule.cube.layouts import LINE
from halo.autoschedule.cube.loops import Loops, at_typical_sizes
from halo.autoschedule.cube.neighbours import as_inlined, inlinable_under
from halo.autoschedule.cube.reading import Reading, largest_read, read, slides_forwards
from halo.autoschedule.labels import label_of
from halo.autoschedule.target import Sizes
from halo.backend_ascend.cube.arrangement import required_lane
from halo.backend_ascend.cube.nests import variables_of
from halo.backend_ascend.cube.products import (
    block_width,
    factors,
    is_hf32,
    padded_read,
    with_masked_factors,
    without_scale,
)
from halo.backend_ascend.program import BYTES
from halo.chips import Chip
from halo.lang.indexing import constant, mentions
from halo.lang.nodes import Read, Tensor, Variable, reads_in
from halo.schedule.algorithm.graph import quoted
from halo.schedule.schedule import Schedule

Step = Callable[[Schedule], object]

_MANY_USES = 384  # An operand that is multiplied by this many rows or columns is read several times.


@dataclass(frozen=True)
class Prepared:
    """The product after `steps`, which add launches of `cycles` in all."""

    schedule: Schedule
    reading: Reading
    steps: tuple[Step, ...] = ()
    cycles: float = 0.0
    notes: tuple[str, ...] = ()

    @property
    def sources(self) -> list[str | None]:
        """For each factor, the name by which `stage` reaches it."""
        elements = (largest_read(value, self.reading.loops) for value in self.reading.values)
        graph = self.schedule._plan.graph
        return [label_of(graph, _real(element)) if element else None for element in elements]


class Preparer:
    def __init__(self, loops: Loops, sizes: Sizes, chip: Chip) -> None:
        self._loops, self._sizes, self._chip = loops, sizes, chip

    def start(self, schedule: Schedule) -> Prepared | None:
        """The product with the views that it can read through inlined; None if it is no product."""
        reading = self._read(schedule, ())
        if reading is None:
            return None
        found = Prepared(schedule, reading)
        for side in (0, 1):
            for count, _ in enumerate(labels := self._producers(found, side), 1):
                view = self._read(found.schedule, labels[:count])
                if view is None or not self._is_view(view, found.reading, side):
                    break
                if view.operands[side] or not reading.operands[side]:
                    found = self._inlining(found, labels[:count])
                    return self._merged(found, self.start(found.schedule))
        return found

    def ways(self, start: Prepared) -> list[Prepared]:
        """The ways that are worth a search for tiles."""
        packed = self._packed(self._packed(start))
        is_small = math.prod(self._loops.extents.values()) < 1 << 22
        ways = [packed] if packed is not start else []
        if not ways or not any(start.reading.windows_of(side) for side in (0, 1)) or is_small:
            ways.append(start)
        ways += self._with_prologues(start)
        aligned = self._aligned(self._aligned(ways[0], 0), 1)
        return ways + [aligned] * (aligned is not ways[0])

    def _read(self, schedule: Schedule, also: Sequence[str]) -> Reading | None:
        plan = schedule._plan
        stage = as_inlined(plan, self._loops.label, also)
        if stage.reduction is None or stage.reduction.combiner.kind != "sum":
            return None
        (term,) = at_typical_sizes(stage.reduction.values, plan, self._loops, self._sizes)
        free = self._loops.extents.keys() - self._loops.summed
        product = without_scale(with_masked_factors(term, free))[0]
        pair = factors(product)
        return replace(read(pair, self._loops), is_hf32=is_hf32(product)) if pair else None

    def _producers(self, found: Prepared, side: int) -> list[str]:
        return inlinable_under(
            found.schedule._plan, [_real(each) for each in reads_in(found.reading.values[side])]
        )

    def _is_view(self, view: Reading, before: Reading, side: int) -> bool:
        """Whether the factor is still one read, of no wider a type."""
        narrow = BYTES[view.values[side].dtype] <= BYTES[before.values[side].dtype]
        return narrow and padded_read(view.values[side]) is not None

    def _merged(self, first: Prepared, rest: Prepared | None) -> Prepared:
        return Prepared(rest.schedule, rest.reading, first.steps + rest.steps) if rest else first

    def _after(self, found: Prepared, steps: Sequence[Step], cycles: float, note: str) -> Prepared:
        schedule = found.schedule._fork()
        for step in steps:
            step(schedule)
        reading = self._read(schedule, ())
        assert reading
        return Prepared(
            schedule,
            reading,
            (*found.steps, *steps),
            found.cycles + cycles,
            (*found.notes, *[note] * bool(note)),
        )

    def _inlining(
        self, found: Prepared, labels: Sequence[str], cycles: float = 0.0, note: str = ""
    ) -> Prepared:
        def inline_all(schedule: Schedule) -> None:
            for label in labels:
                schedule[label].inline()

        return self._after(found, [inline_all], cycles, note)

    def _with_prologues(self, start: Prepared) -> Iterator[Prepared]:
        """An operand that is used few times is better computed on its way than stored."""
        plan, reading = start.schedule._plan, start.reading
        for side in (0, 1):
            labels = self._producers(start, side)
            group = {self._loops.label, *labels}
            private = all(each.label in group for label in labels for each in plan.graph.readers[label])
            uses = reading.points(reading.factors[1 - side].own)
            if (
                labels
                and private
                and uses < _MANY_USES
                and not reading.windows_of(side)
                and self._read(start.schedule, labels)
            ):
                saved = self._copying(largest_read(reading.values[side], self._loops))
                yield self._inlining(
                    start, labels, -saved, f"{quoted(labels[0])} is computed on its way to the Cube"
                )

    def _packed(self, found: Prepared) -> Prepared:
        """With one operand that cannot be loaded copied into blocks of its channels."""
        reading = found.reading
        for side in sorted((0, 1), key=lambda side: not reading.windows_of(side)):
            padded = padded_read(reading.values[side])
            layout = (
                None if reading.operands[side] or not padded else _blocked_layout(reading, side, padded[0])
            )
            if padded is None or layout is None:
                continue
            packed = self._packing(found, padded[0], layout)
            if packed.reading.operands[side]:
                return packed
            if reading.windows_of(side) and layout[-1] != len(layout) - 2:
                # The Vector cores must still spread it out, which they do best in whole pixels.
                return self._packing(found, padded[0], [each for each in layout if isinstance(each, int)])
        return found

    def _aligned(self, found: Prepared, side: int) -> Prepared:
        """With an operand that is read many times copied into rows that start on lines of GM."""
        reading = found.reading
        operand = reading.operands[side]
        if not operand or operand.image or reading.points(reading.factors[1 - side].own) < _MANY_USES:
            return found
        *outer, length = _shape(operand.read)
        width = LINE // BYTES[operand.read.dtype]
        if not outer or length <= width or length % (width // 4) == 0:
            return found
        return self._packing(found, operand.read, [*range(len(outer)), (len(outer), width), len(outer)])

    def _packing(self, found: Prepared, element: Read, layout: Sequence[int | tuple[int, int]]) -> Prepared:
        plan, tensor = found.schedule._plan, _real(element)
        reader = next(
            (each for each in self._readers(found) if tensor in plan.graph.stages[each].sources), None
        )
        name = label_of(plan.graph, tensor)
        if reader is None or tensor.shape is None or tensor in plan.graph.stages[reader].targets:
            return found
        note = f"{quoted(name)} is laid out for the Cube by an earlier launch"
        return self._after(
            found, [lambda schedule: schedule[reader].pack(name, layout)], self._copying(element), note
        )

    def _readers(self, found: Prepared) -> Iterator[str]:
        """The product, and the stages that are inlined in it."""
        plan, pending = found.schedule._plan, [self._loops.label]
        while pending:
            yield (label := pending.pop(0))
            producers = plan.graph.producers_read_by(plan.graph.stages[label])
            pending += [
                each for each in producers if (place := plan.placement(each)) and place.kind == "inline"
            ]

    def _copying(self, element: Read | None) -> float:
        nbytes = math.prod(_shape(element)) * BYTES[element.dtype] if element else 0
        # A core's port carries the bytes twice, and HBM only once.
        return streaming_cycles(2 * nbytes, self._chip, 2 * self._chip.gm.hbm_gb_s)


def _blocked_layout(reading: Reading, side: int, element: Read) -> list[int | tuple[int, int]] | None:
    """Images as NC1HWC0, and anything else with the sum outside its own axes."""
    factor, other = reading.factors[side], reading.operands[1 - side]
    sliding = {loop for pair in reading.windows_of(side) for loop in pair}
    still = [
        axis for axis in (*factor.summed, *factor.own) if axis.variable not in sliding and axis.bound > 1
    ]
    wanted = [] if sliding or not other else required_lane([other], factor.summed)
    if sliding:
        wanted = sorted(still, key=lambda axis: (axis in factor.summed) != slides_forwards(reading, side))
    lane = next(
        iter([*wanted, *sorted((a for a in still if a in factor.summed), key=lambda axis: -axis.bound)]), None
    )
    places = [at for at, position in enumerate(element.args) if lane and mentions(position, [lane.variable])]
    if len(places) != 1:
        return None
    (channels,) = places

    def moving(loops: Sequence[Variable]) -> list[int]:
        return [
            at for at, position in enumerate(element.args) if at != channels and mentions(position, loops)
        ]

    inner = (
        moving(list(sliding))
        if sliding
        else [*moving(variables_of(factor.summed)), *moving(variables_of(factor.own))]
    )
    inner = list(dict.fromkeys(inner))
    outer = [at for at in range(len(element.args)) if at != channels and at not in inner]
    return [*outer, (channels, block_width(element.dtype)), *inner, channels]


def _real(element: Read) -> Tensor:
    return element.source.inplace or element.source


def _shape(element: Read) -> list[int]:
    return [constant(extent) or 1 for extent in element.source.shape or ()]
