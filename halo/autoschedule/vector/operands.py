"""How a tile holds its operands: in how many lanes, in what box, and at what cost to rearrange."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from halo.autoschedule.vector.remembering import remembered
from halo.autoschedule.vector.shapes import Shape
from halo.autoschedule.vector.spans import Box, Spans
from halo.autoschedule.vector.work import Pattern

BLOCK = 32
REPEAT = 64  # Lanes of float32.
GATHERED = 49_152  # The most bytes that are brought into UB to pick scattered elements from.
_STRIDED_ROW = 6 * GATHERED  # Likewise of one row, where at least every eighth element is used.
_SHIFT_CYCLES, _TRANSPOSE_CYCLES = 2, 3  # For a repeat.


class Reshaping(NamedTuple):
    """What it takes, for each lane, to bring an operand into the lanes' order."""

    cycles: float = 0
    temporary_bytes: float = 0
    instructions: float = 0  # For the whole tile.


def lanes_of(shape: Shape, positions: Collection[int]) -> float:
    """The lanes that an instruction over the variables at `positions` takes, with its rows padded."""
    spans, lane = shape.lanes, shape.lane
    total = math.prod([spans[position] for position in positions])
    if shape.sketch.is_skewed:
        return min(total, shape.points)
    if lane is None or lane not in positions or math.isinf(total) or shape.sketch.is_fused:
        return total
    granule = 8 if spans[lane] == shape.variables[lane] else 16
    return total / spans[lane] * math.ceil(spans[lane] / granule) * granule


@remembered
def moved_box(shape: Shape, pattern: Pattern, spans: Spans) -> Box:
    """What a tile moves: only the rows that it needs, but all of a row that it picks from."""
    sketch, box = shape.sketch, list(shape.box(pattern, spans))
    is_diagonal = sketch.is_skewed and len(box) > 1
    if is_diagonal and math.prod(box) > (picked := shape.points * len(pattern.offsets)) * 8:
        return (*[1] * (len(box) - 2), picked, 1)  # Along a diagonal, each element is a copy of its own.
    for axis, moving in enumerate(pattern.moving):
        if len(moving) == 1 and pattern.indices[axis].terms.get((sketch.variables[moving[0]],)) == 1:
            continue
        needed = math.prod(spans[position] for position in moving) * (len(pattern.gaps[axis]) + 1)
        is_too_long = box[axis] * pattern.itemsize > (_STRIDED_ROW if box[axis] <= 8 * needed else GATHERED)
        if axis < len(box) - 1 or is_too_long:
            box[axis] = min(box[axis], needed)
    if not all(pattern.is_regular[-1:]) and math.prod(box) * pattern.itemsize > GATHERED:
        picked = math.prod(spans[position] for position in pattern.variables) * len(pattern.offsets)
        box[-1] = box[-1] if math.prod(box) <= 8 * picked else max(1, picked / math.prod(box[:-1]))
    return tuple(box)


@remembered
def reshaping(shape: Shape, pattern: Pattern, is_on_chip: bool) -> Reshaping:
    sketch, lane, spans = shape.sketch, shape.lane, shape.tile
    if lane is None or lane not in pattern.variables:
        return Reshaping()
    gather = sketch.setting.chip.cycles_per_repeat("Gather", 4) / REPEAT
    last = len(pattern.moving) - 1
    while lane not in pattern.moving[last] and all(spans[position] <= 1 for position in pattern.moving[last]):
        last -= 1
    moving = pattern.moving[last]
    if lane not in moving:
        waste = _padding(spans[lane]) * _padding(math.prod([spans[position] for position in moving]))
        return Reshaping(min(gather, _TRANSPOSE_CYCLES / REPEAT * waste), 2 * pattern.itemsize, 2)
    pitch = math.prod(sketch.measures(sketch.setting.typical).shapes[pattern.tensor][last + 1 :])
    if pitch > 1 and not is_on_chip:  # Each element arrives in a block of its own.
        return Reshaping(gather / 2, BLOCK, 2)
    stride = pattern.indices[last].terms.get((sketch.variables[lane],))
    if stride == 1 and sketch.variables[lane] not in pattern.irregular:
        shifts = pattern.shifts[last] + any(spans[each] > 1 for each in moving if each != lane)
        return Reshaping(_SHIFT_CYCLES / REPEAT * shifts, 4 * min(shifts, 3), shifts)
    if any(lane in each for each in pattern.moving[:last]):  # The remainder of a reshape, which runs on.
        return Reshaping()
    return Reshaping(
        gather * len(pattern.offsets) / (4 if stride in (1, 2) else 1), 8, 1 + len(pattern.offsets)
    )


def off_blocks(shape: Shape, pattern: Pattern, held: Box) -> Reshaping:
    """The shift that a reader needs if the box that is `held` has a margin for another reader."""
    if not held or shape.lane not in pattern.moving[-1]:
        return Reshaping()
    margin = held[-1] - shape.box(pattern, shape.variables)[-1]
    return Reshaping(_SHIFT_CYCLES / REPEAT, 4, 1) if 0 < margin < BLOCK else Reshaping()


def _padding(span: float) -> float:
    return math.ceil(span / 16) * 16 / span if math.isfinite(span) else 1
