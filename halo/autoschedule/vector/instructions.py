"""Estimates the Vector instructions of one tile."""

from __future__ import annotations

import math
from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

from halo.autoschedule.vector.operands import REPEAT, lanes_of, reshaping
from halo.autoschedule.vector.remembering import remembered
from halo.autoschedule.vector.shapes import Shape
from halo.backend_ascend.vector.reducing.rescaling import rescaling_of
from halo.lang.nodes import Tensor

_SHORT_STEP = 1024  # Elements.
_TURNING = 16  # Instructions that make rows of the last block's lanes.


class TileWork(NamedTuple):
    instructions: float
    cycles: float  # Of their repeats, without the waits between them.


@remembered
def tile_work(shape: Shape, serial: tuple[int, ...], is_spread: bool, on_chip: frozenset[Tensor]) -> TileWork:
    """The average tile. `serial` are the loops around it; if it `is_spread`, so are many parallel turns."""

    def share(positions: Collection[int]) -> float:
        """The back end takes an instruction out of the loops that it does not depend on."""
        if is_spread and shape.is_invariant(positions):
            return 0
        moving = (n for n in reversed(serial) if shape.counts[n] > 1)
        idle = takewhile(lambda n: sketch.origins[n].isdisjoint(positions) and not sketch.reducing[n], moving)
        return 1 / math.prod(shape.counts[n] for n in idle)

    sketch, steps = shape.sketch, shape.steps
    has_taps = any(sketch.taps)
    # What a short step of a recurrence does without the earlier ones is done for all steps at once.
    is_batched = sketch.is_recurrence and math.prod(shape.lanes) <= _SHORT_STEP
    instructions, cycles = (each * steps for each in _combining(shape))
    for each in sketch.arithmetic.groups:
        times = share(each.positions) * (
            1 if has_taps and sketch.stepping.isdisjoint(each.positions) else steps
        )
        instructions += times * each.count / (steps if is_batched and not each.is_recurrent else 1)
        cycles += times * each.cycles * max(REPEAT, lanes_of(shape, each.positions))
    for pattern in sketch.patterns:
        extra = reshaping(shape, pattern, pattern.tensor in on_chip or "steps" in sketch.roles)
        if extra.cycles:
            times = math.sqrt(steps) if has_taps else steps  # The rows of a window share their shifts.
            instructions += share(pattern.variables) * extra.instructions * (times if has_taps else 1)
            cycles += share(pattern.variables) * times * extra.cycles * lanes_of(shape, pattern.variables)
    return TileWork(instructions + (1 if has_taps or is_batched else steps), cycles)


def _combining(shape: Shape) -> TileWork:
    """What it takes to bring a tile's terms down to its results."""
    sketch = shape.sketch
    reduction, count = sketch.stage.reduction, len(sketch.stage.variables)
    if reduction is None:
        return TileWork(0, 0)
    rows, terms = math.prod(shape.lanes[:count]), math.prod(shape.lanes[count:])
    if reduction.combiner.kind == "custom" and not rescaling_of(reduction.combiner):
        # The terms are halved again and again.
        return TileWork(math.log2(terms) * (sketch.arithmetic.combining + 2), 0)
    parts = len(reduction.values) ** 2
    if shape.lane is None or shape.lane < count:
        return TileWork(math.log2(terms) * parts, 0)
    if reduction.values[0].dtype != "float32" or reduction.combiner.kind == "prod":
        # No instruction goes along a row of these.
        return TileWork((2 * math.log2(terms) + _TURNING) * parts, 0)
    across = sketch.setting.chip.cycles_per_repeat("WholeReduceSum", 4) * min(1, terms / REPEAT + 0.2)
    return TileWork((math.log2(max(1.0, terms / REPEAT)) / 2 + 2) * parts, rows * across * parts)
