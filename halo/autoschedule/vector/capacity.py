"""Estimates the bytes of UB that a group needs under one tiling."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from halo.autoschedule.vector.groups import Member
from halo.autoschedule.vector.operands import BLOCK, lanes_of, moved_box, reshaping
from halo.autoschedule.vector.remembering import remembered
from halo.autoschedule.vector.shapes import Shape, Shapes
from halo.autoschedule.vector.spans import Box
from halo.autoschedule.vector.work import Pattern
from halo.lang import dtypes
from halo.lang.nodes import Tensor

_WIDEST_BORDER = 16
_TOTALS = Tensor("totals", None, "float32")
_SELECT_RESERVE = 8192  # The vendor's Select keeps this much of UB.


def ub_bytes(shapes: Shapes) -> float:
    """What copies pass through is held throughout. The rest shares bytes by live range."""
    group = shapes.group
    order = {label: position for position, label in enumerate(reversed(group.sketches))}
    live = [0.0] * len(order)
    for member in group.members:
        if not _is_copied(member):
            last = max((order[sketch.label] for sketch, _ in shapes.structure.readers_of(member)), default=0)
            for position in range(order[member.label], last + 1):
                live[position] += _held_bytes(shapes, member)
    for shape in shapes.on_vector_cores:
        live[order[shape.sketch.label]] += _temporary_bytes(shape)
    selects = any(shape.sketch.arithmetic.selects for shape in shapes.on_vector_cores)
    return sum(_copied_bytes(shapes)) + max(live) + _SELECT_RESERVE * selects


def _copied_bytes(shapes: Shapes) -> Iterator[float]:
    group, depth = shapes.group, shapes.tiling.depth
    for tensor, boxes in shapes.copies.items():
        yield from (_box_bytes(box, tensor) * depth for box in boxes)
    yield from (_held_bytes(shapes, member) * depth for member in group.members if _is_copied(member))
    for rider in (sketch for member in group.riders for sketch in member.sketches):
        yield sum(
            _box_bytes(rider.measures(shapes.scale).shapes[each], _TOTALS) for each in rider.stage.targets
        )
    for shape in shapes.on_vector_cores:
        yield _operand_bytes(shape, shape.sketch.tensors - shapes.on_chip - group.carried, depth)


@remembered
def _operand_bytes(shape: Shape, moved: frozenset[Tensor], depth: int) -> float:
    total = 0.0
    for pattern in (each for each in shape.sketch.patterns if each.tensor in moved):
        box = moved_box(shape, pattern, shape.tile)
        box = _with_border(shape, pattern, box) if pattern.has_border else box
        total += _box_bytes(box, pattern.tensor) * (depth if pattern.variables else 1)
    return total


def _with_border(shape: Shape, pattern: Pattern, box: Box) -> Box:
    """A window holds the border that it reads as well as the tensor's own elements."""
    measures = shape.sketch.measures(shape.scale)
    axes = zip(box, measures.spans[pattern], pattern.gaps, measures.shapes[pattern.tensor], strict=True)
    return tuple(
        min(span(shape.tile) + sum(gaps), extent + _WIDEST_BORDER) if extent == whole else extent
        for extent, span, gaps, whole in axes
    )


def _is_copied(member: Member) -> bool:
    return member.is_output or not member.sketches[0].arithmetic.groups


def _held_bytes(shapes: Shapes, member: Member) -> float:
    return sum(
        _box_bytes(box, tensor) for box in shapes.boxes.get(member.label, ()) for tensor in member.tensors
    )


@remembered
def _temporary_bytes(shape: Shape) -> float:
    sketch = shape.sketch
    lanes = lanes_of(shape, range(len(shape.tile)))
    rearranged = max(reshaping(shape, each, False).temporary_bytes for each in sketch.patterns)
    computed = sketch.arithmetic.temporary_bytes + (4 if sketch.stage.reduction else 0)
    return lanes * computed + (shape.points if "steps" in sketch.roles else lanes) * rearranged


def _box_bytes(box: Sequence[float], tensor: Tensor) -> float:
    wide = [each for each in box if each > 1] or [1]
    if math.isinf(math.prod(wide)):
        return math.inf
    return math.prod(wide[:-1]) * math.ceil(wide[-1] * dtypes.itemsize(tensor.dtype) / BLOCK) * BLOCK
