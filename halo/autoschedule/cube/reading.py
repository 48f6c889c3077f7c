"""Reads a sum of products as a workload for the cost model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from halo.autoschedule.cube.layouts import Layout
from halo.autoschedule.cube.loops import Loops
from halo.autoschedule.cube.workload import Dimension, Growth, Windows, Workload
from halo.backend_ascend.cube.arrangement import contiguous_axis, required_lane
from halo.backend_ascend.cube.contraction import reversal
from halo.backend_ascend.cube.dimensions import unit_axis
from halo.backend_ascend.cube.nests import substituted, variables_of
from halo.backend_ascend.cube.operands import Factor, Operand, as_operand
from halo.backend_ascend.cube.packing import linear_forms
from halo.backend_ascend.cube.products import FRACTAL, address_of, block_width, padded_read, role_of, steps_of
from halo.backend_ascend.program import BYTES
from halo.backend_ascend.vector.elementwise import cycles_per_element
from halo.chips import Chip
from halo.lang.indexing import constant, index, is_op, mentions, poly
from halo.lang.nodes import Node, Read, Variable, reads_in, walk
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis

_SAMPLE = 96  # Whether an operand can be loaded is asked of a tile of at most this length along each loop.
MOVING_CYCLES = 1 / 24  # For a Vector core to take one element in and send it out again.
_REARRANGING_CYCLES = 1 / 4


@dataclass(frozen=True)
class Reading:
    """The two factors of a sum. An entry of `operands` is None where the Vector cores must pack it.

    Tiles must not straddle the multiples of `periods`, where an index such as `h // 4` changes.
    """

    loops: Loops
    values: tuple[Node, Node]
    factors: tuple[Factor, Factor]
    operands: tuple[Operand | None, Operand | None]
    batch: tuple[Variable, ...]
    periods: Mapping[Variable, int]
    is_hf32: bool = False

    def points(self, axes: Sequence[Axis]) -> int:
        """The extent of the whole matrix along `axes`."""
        return math.prod(
            self.periods.get(each) or self.loops.extents.get(each, 1) for each in variables_of(axes)
        )

    def windows_of(self, side: int) -> list[tuple[Variable, Variable]]:
        """The pairs of an own and a summed loop that move one index of a factor together."""
        factor = self.factors[side]
        pairs = []
        for form in linear_forms(factor.value):
            own, summed = (
                [each for each in variables_of(axes) if mentions(form, [each])]
                for axes in (factor.own, factor.summed)
            )
            if len(own) == len(summed) == 1:
                pairs.append((own[0], summed[0]))
        return list(dict.fromkeys(pairs))


def read(pair: tuple[Node, Node], loops: Loops) -> Reading:
    periods = _periods(pair, loops)
    # A loop that is typically 1 long still has a role, for the sizes at which it is longer.
    extents = {loop: max(extent, 1 + (loop not in loops.bounded)) for loop, extent in loops.extents.items()}
    lengths = {loop: min(extent, _SAMPLE, periods.get(loop, extent)) for loop, extent in extents.items()}
    axes = [Axis(loop, index(n), n) for loop, n in lengths.items() if n > 1 and loop not in loops.fixed]
    facts = Facts()
    for loop, extent in extents.items():
        facts = facts.within(loop, 0, periods.get(loop, extent))
    taps = [
        replace(axis, extent=index(loops.extents[axis.variable]))
        for axis in axes
        if axis.variable in loops.summed
    ]
    first, second = substituted(pair, reversal(pair, taps, loops.extents.keys() - loops.summed), facts)
    roles = {axis: role_of(axis.variable, (first, second), axis.variable in loops.summed) for axis in axes}
    own, other, summed = (
        tuple(a for a in axes if roles[a] == role) or (unit_axis(),) for role in ("first", "second", "summed")
    )
    summing = loops.summed.union(variables_of(summed))
    factors = Factor(first, own, summed, (), summing), Factor(second, other, summed, (), summing)
    operands = [as_operand(factor, facts) for factor in factors]
    if operands[0] and operands[1] and len(required_lane([operands[0], operands[1]], summed)) > 1:
        worth = [(bool(each and each.image), each.column.bound if each else 0) for each in operands]
        operands[int(worth[1] < worth[0])] = None
    tiled = variables_of((*own, *other))
    batch = tuple(loop for loop in loops.extents if loop not in loops.summed and loop not in tiled)
    return Reading(loops, pair, factors, (operands[0], operands[1]), batch, periods)


def _periods(pair: tuple[Node, Node], loops: Loops) -> dict[Variable, int]:
    periods: dict[Variable, int] = {}
    for element in (found[0] for value in pair if (found := padded_read(value))):
        offset = address_of(element)
        for node in walk([index(offset)]):
            divisor = constant(node.args[1]) if is_op(node, "floordiv") else None
            loop = node.args[0] if divisor else None
            if divisor and isinstance(loop, Variable) and loop in loops.extents:
                steps = steps_of(offset, loop, (), block_width(element.dtype))
                if steps is None or steps.element == 0:
                    periods[loop] = math.gcd(periods.get(loop, 0), divisor)
    return periods


def left_side(reading: Reading, target: Read) -> int:
    """Which factor the back end makes the left operand."""
    for side, operand in enumerate(reading.operands):
        if (operand.image and not operand.transposed) if operand else slides_forwards(reading, side):
            return side
    first, second = reading.factors
    contiguous = contiguous_axis(target, [*first.own, *second.own])
    return int(contiguous in first.own if contiguous else reading.points(first.own) == 1)


def slides_forwards(reading: Reading, side: int) -> bool:
    pairs, extents = reading.windows_of(side), reading.loops.extents
    return bool(pairs) and math.prod(extents[own] for own, _ in pairs) >= math.prod(
        extents[summed] for _, summed in pairs
    )


def workload_of(reading: Reading, target: Read, finishing: float, chip: Chip) -> Workload:
    """`finishing` is what the Vector cores spend on each element of `target`; 0 if Fixpipe does all."""
    left = left_side(reading, target)
    sides, loops = (left, 1 - left), reading.loops
    layouts = [_layout(reading, side) for side in sides]
    result = _layout_of(target)
    shaper = _Shaper(reading, sides, layouts, result)
    m, n, k = shaper.own(0), shaper.own(1), shaper.summed()
    runs = [each.variables[: each.joined] for each in (m, n, k)]
    layouts, result = [_with_row(each, runs) for each in layouts], _with_row(result, runs)
    if n.growth and result.stride(n.growth[0].variable) != 1:
        finishing += MOVING_CYCLES + _REARRANGING_CYCLES / 4
    packing = [0.0 if reading.operands[side] else _packing(reading, side, chip) for side in sides]
    unbounded = frozenset(loops.extents).difference(loops.bounded)
    return Workload(
        loops.extents, reading.batch, m, n, k, layouts[0], layouts[1], result, shaper.windows(),
        (packing[0], packing[1]), finishing, unbounded, loops.ordered, is_hf32=reading.is_hf32,
    )  # fmt: skip


def _with_row(layout: Layout, runs: Sequence[Sequence[Variable]]) -> Layout:
    return replace(
        layout, row=frozenset(next((run for run in runs if run and layout.stride(run[0]) == 1), ()))
    )


def _packing(reading: Reading, side: int, chip: Chip) -> float:
    value, layout = reading.values[side], _layout(reading, side)
    contiguous = any(
        layout.stride(axis.variable) == 1 for axis in reading.factors[side].axes if axis.bound >= FRACTAL
    )
    rearranged = isinstance(value, Read) or bool(reading.windows_of(side)) or not contiguous
    return cycles_per_element([value], chip) + MOVING_CYCLES + _REARRANGING_CYCLES * rearranged


def largest_read(value: Node, loops: Loops) -> Read | None:
    """The read in `value` that changes along the most loops."""
    return max(
        reads_in(value), key=lambda each: sum(mentions(each, [loop]) for loop in loops.extents), default=None
    )


def _layout(reading: Reading, side: int) -> Layout:
    value = reading.values[side]
    element = largest_read(value, reading.loops)
    if element is None:
        return Layout(BYTES[value.dtype], (), ())
    return replace(_layout_of(element), itemsize=BYTES[value.dtype])


def _layout_of(element: Read) -> Layout:
    assert element.source.shape is not None
    extents = tuple(constant(extent) or 1 for extent in element.source.shape)
    return Layout(BYTES[element.dtype], extents, tuple(map(poly, element.args)))


@dataclass
class _Shaper:
    """Says in which order tiles grow along the loops. Sides are numbered left, right."""

    reading: Reading
    sides: tuple[int, int]
    layouts: Sequence[Layout]
    result: Layout

    def own(self, number: int) -> Dimension:
        side = self.sides[number]
        operand, axes = self.reading.operands[side], self.reading.factors[side].own
        guide = self.result if number else self.layouts[0]
        loops = sorted(
            self._real(axes),
            key=lambda loop: (self._rank(loop, [side]), abs(guide.stride(loop)), self.result.stride(loop)),
        )
        if operand and operand.windows and operand.transposed:
            return self._of_image(operand, loops, FRACTAL)
        joined = self._joined(loops, [self.layouts[number], self.result], side)
        if operand and operand.turns_in_squares:
            loops, outside = loops[:joined], loops[joined:]
            return Dimension(
                (
                    *self._growth(loops, FRACTAL * (1 + (self.layouts[0].itemsize == 1))),
                    *(Growth(each, 1) for each in outside),
                ),
                joined,
            )
        return Dimension(tuple(self._growth(loops, FRACTAL)), joined)

    def summed(self) -> Dimension:
        reading, width = self.reading, 32 // self.layouts[0].itemsize
        operands = [each for each in reading.operands if each]
        loops = sorted(
            self._real(reading.factors[0].summed),
            key=lambda loop: (self._rank(loop, (0, 1)), min(abs(each.stride(loop)) for each in self.layouts)),
        )
        outside = tuple(
            Growth(loop, 1)
            for loop in reversed(list(reading.loops.extents))
            if loop in reading.loops.summed and loop not in loops
        )
        image = next((each for each in operands if each.windows and not each.transposed), None)
        packed = [side for side in (0, 1) if not reading.operands[side] and slides_forwards(reading, side)]
        taps = [tap for side in packed[:1] for _, tap in reading.windows_of(side)[::-1] if tap in loops]
        channels = [loop for loop in loops if loop not in taps and reading.loops.extents[loop] >= width]
        if image:
            dimension = self._of_image(image, loops, width)
        elif taps and channels:  # With all taps in a slab, the Vector cores pack each pixel once.
            dimension = self._with_taps(channels[0], taps, loops, width)
        else:
            joined = self._joined(loops, self.layouts, self.sides[1])
            dimension = Dimension(tuple(self._growth(loops, max(width, FRACTAL))), joined, width)
        return replace(dimension, growth=(*dimension.growth, *outside))

    def windows(self) -> Windows | None:
        for operand in self.reading.operands:
            if operand and operand.windows:
                return Windows(
                    operand.windows.width.stride, operand.windows.pixels[-1].variable, operand.transposed
                )
        return None

    def _real(self, axes: Sequence[Axis]) -> list[Variable]:
        return [axis.variable for axis in axes if axis.bound > 1]

    def _rank(self, loop: Variable, sides: Sequence[int]) -> int:
        """Lanes come first, then the other loop over pixels."""
        for operand in (self.reading.operands[side] for side in sides):
            if operand and loop in variables_of(operand.lanes):
                return 0
            if operand and operand.windows and loop in variables_of(operand.windows.pixels):
                return 1
        short = self.reading.loops.extents[loop] < FRACTAL and any(
            self.reading.operands[side] is None for side in sides
        )
        return 2 + short

    def _of_image(self, operand: Operand, loops: list[Variable], width: int) -> Dimension:
        assert operand.windows
        return self._with_taps(
            operand.column.variable, variables_of(operand.windows.taps[::-1]), loops, width
        )

    def _with_taps(
        self, lane: Variable, taps: list[Variable], loops: list[Variable], width: int
    ) -> Dimension:
        """img2col lays out one block of channels at every tap before it goes on to the next block."""
        extents = self.reading.loops.extents
        rest = [loop for loop in loops if loop is not lane and loop not in taps]
        if lane not in extents or not taps:
            return Dimension(tuple(self._growth(loops, width)), 1, width)
        growth = [
            Growth(lane, min(width, extents[lane]), width),
            *(Growth(tap, extents[tap], extents[tap]) for tap in taps),
        ]
        growth += [Growth(lane, extents[lane], width)] * (extents[lane] > width)
        return Dimension((*growth, *self._growth(rest, 1)), 1, width)

    def _growth(self, loops: Sequence[Variable], granule: int) -> Iterator[Growth]:
        extents, periods = self.reading.loops.extents, self.reading.periods
        for position, loop in enumerate(loops):
            unit = 1 if position else granule
            limit = extents[loop] if loop in self.reading.loops.bounded else -(-extents[loop] // unit) * unit
            yield Growth(loop, periods.get(loop, limit), unit, loop in periods)

    def _joined(self, loops: Sequence[Variable], layouts: Sequence[Layout], side: int) -> int:
        """How many of `loops` follow each other in every tensor, so that the back end makes them one."""
        operand, count = self.reading.operands[side], 1
        pixels = variables_of(operand.windows.pixels) if operand and operand.windows else []
        for inner, outer in itertools.pairwise(loops):
            length = self.reading.loops.extents[inner]
            tested = [
                each
                for each in layouts
                if [outer, inner] != pixels or each is not self.layouts[self.sides.index(side)]
            ]
            if inner not in self.reading.loops.bounded or any(
                each.stride(outer) != each.stride(inner) * length for each in tested
            ):
                break
            count += 1
        return count
