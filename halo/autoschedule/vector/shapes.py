"""The extents, tiles and counts of every stage of a group under one tiling."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from halo.autoschedule.vector.groups import Group, Level, Member, Reader, Tiling
from halo.autoschedule.vector.remembering import remembered
from halo.autoschedule.vector.sketch import Sketch
from halo.autoschedule.vector.spans import Box, Scale, Spans, loop_extents, variable_spans
from halo.autoschedule.vector.work import Pattern
from halo.lang.nodes import Node, Tensor, Variable

_LANE_GRANULES = (256, 64, 16)


@dataclass(eq=False)
class Shape:
    """One stage at one of its executions. The lists go by loop."""

    sketch: Sketch
    scale: Scale
    variables: Spans
    all_extents: dict[Variable, float]
    extents: list[float]
    sizes: tuple[float, ...]
    memo: dict[object, Any] = field(default_factory=dict)

    @cached_property
    def counts(self) -> list[float]:
        return [count_of(extent, size) for extent, size in zip(self.extents, self.sizes, strict=True)]

    @cached_property
    def tile(self) -> Spans:
        """What the variables cover in one tile."""
        return self.spans(tuple(range(len(self.sizes))))

    @cached_property
    def points(self) -> float:
        """The iterations in one tile."""
        return math.prod(map(min, self.extents, self.sizes))

    @cached_property
    def lanes(self) -> Spans:
        """Likewise, without the loops that run in steps or are unrolled."""
        stepping = self.sketch.stepping
        return (
            tuple(1 if n in stepping else span for n, span in enumerate(self.tile)) if stepping else self.tile
        )

    @cached_property
    def steps(self) -> float:
        """How many times a tile goes over its lanes."""
        return math.prod(self.tile) / math.prod(self.lanes)

    @cached_property
    def lane(self) -> int | None:
        """The position of the variable that the lanes run along."""
        return next((position for position in self.sketch.by_stride if self.lanes[position] > 1), None)

    def is_invariant(self, positions: Collection[int]) -> bool:
        """Whether every tile covers the same values of the variables at `positions`."""
        pairs = zip(self.counts, self.sketch.origins, strict=True)
        return all(count == 1 or origins.isdisjoint(positions) for count, origins in pairs)

    def box(self, pattern: Pattern, spans: Spans) -> Box:
        return self.sketch.box(self.scale, pattern, spans)

    @remembered
    def spans(self, outer: tuple[int, ...]) -> Spans:
        """What the variables cover in one iteration of the loops at `outer`."""
        covered = tuple(
            min(size, extent) if position in outer else extent
            for position, (extent, size) in enumerate(zip(self.extents, self.sizes, strict=True))
        )
        return variable_spans(self.sketch.nest, self.sketch.variables, self.all_extents, covered)


@remembered
def _shape_of(sketch: Sketch, scale: Scale, variables: Spans, sizes: tuple[float, ...] | int) -> Shape:
    """`sizes` are those of its tile, or the most elements that it may have."""
    all_extents = loop_extents(sketch.nest, sketch.variables, variables)
    extents = [all_extents[loop] for loop in sketch.nest.loops]
    sizes = sizes if isinstance(sizes, tuple) else tuple(filled(sketch, extents, sizes))
    return Shape(sketch, scale, variables, all_extents, extents, sizes)


class Shapes:
    """`like` gives the tile sizes, if they were found at another scale."""

    def __init__(self, group: Group, tiling: Tiling, scale: Scale, like: Shapes | None = None) -> None:
        self.group, self.tiling, self.scale = group, tiling, scale
        self.structure = group.structure(tiling.nested)
        self.staged = group.shared_inputs if tiling.staged else []
        self.on_chip = group.held.union(self.staged)
        self.of: dict[str, Shape] = {}
        self.boxes: dict[str, list[Box]] = {}  # By member.
        self._seen: dict[tuple[str, Level], Spans] = {}
        root = group.root
        self.of[root.label] = _shape_of(root, scale, root.measures(scale).extents, tiling.sizes)
        for member in group.members:
            level = self.structure.levels[member.label]
            for sketch in reversed(member.sketches):
                sizes = tiling.sizes if member.is_twin else like.of[sketch.label].sizes if like else ()
                self.of[sketch.label] = _shape_of(
                    sketch, scale, self._variables(member, sketch, level), sizes or tiling.elements
                )

    @cached_property
    def on_vector_cores(self) -> list[Shape]:
        return [shape for shape in self.of.values() if shape.sketch.nest.unit != "cube"]

    @cached_property
    def copies(self) -> dict[Tensor, list[Box]]:
        """The boxes of what is staged."""
        levels = self.structure.levels
        return {tensor: self.footprint(self.group.readers[tensor], levels[tensor]) for tensor in self.staged}

    def runs(self, level: Level) -> float:
        """How often `level` is reached in one iteration of the parallel loops."""
        counts, order = self.of[level.stage].counts, self.structure.orders[level.stage]
        if self.structure.is_step(level):
            return self.runs(Level(level.stage, len(order))) * self.of[level.stage].steps
        if level.stage == self.group.root.label:
            return math.prod([counts[n] for n in order[self.structure.top.depth : level.depth]])
        outer = self.structure.levels[self.group.member_of[level.stage].label]
        return self.runs(outer) * math.prod([counts[n] for n in order[: level.depth]])

    def footprint(self, readers: Sequence[Reader], level: Level) -> list[Box]:
        """The boxes that `readers` need in one iteration at `level`. Those of two stages count once."""
        by_stage: dict[object, list[Box]] = {}
        for sketch, pattern in readers:
            by_stage.setdefault((sketch, pattern.in_reduction, pattern.tensor), []).append(
                sketch.box(self.scale, pattern, self._spans(sketch, level))
            )
        boxes = [box for each in by_stage.values() for box in each]
        widest = tuple(map(max, *boxes)) if len(boxes) > 1 else boxes[0]
        if len(boxes) == len(by_stage):
            return [widest]
        whole = readers[0][0].measures(self.scale).shapes[readers[0][1].tensor]
        apart = max(by_stage.values(), key=lambda each: sum(map(math.prod, each)))
        count = (
            min(len(apart), math.prod(whole) / math.prod(widest)) if math.isfinite(math.prod(widest)) else 1
        )
        if count > 1 and widest[-1] < whole[-1] <= widest[-1] * count:  # Windows that make up a row.
            return [(*widest[:-1], whole[-1])]
        return [widest] * max(1, round(count))

    def _spans(self, sketch: Sketch, level: Level) -> Spans:
        key = (sketch.label, level)
        if key not in self._seen:
            member = self.group.member_of.get(sketch.label)
            if sketch.label == level.stage and self.structure.is_step(level):
                self._seen[key] = self.of[sketch.label].lanes
            elif sketch.label == level.stage:
                self._seen[key] = self.of[sketch.label].spans(
                    tuple(self.structure.orders[sketch.label][: level.depth])
                )
            elif member and member.is_twin:
                self._seen[key] = self._spans(self.group.root, level)
            elif member is None or self.structure.levels[member.label] == level:
                self._seen[key] = self.of[sketch.label].variables
            else:
                self._seen[key] = self._variables(member, sketch, level)
        return self._seen[key]

    def _variables(self, member: Member, sketch: Sketch, level: Level) -> Spans:
        """What the variables of a member's stage cover in one iteration at `level`."""
        whole = sketch.measures(self.scale).extents
        if member.kind == "sibling":
            root, extents = self.of[self.group.root.label], loop_extents(sketch.nest, sketch.variables, whole)
            shared = {
                own: root.sizes[n]
                for n, own in member.shared.items()
                if member.is_twin or n in self.structure.parallel
            }
            covered = tuple(
                min(shared.get(n, math.inf), extents[loop]) for n, loop in enumerate(sketch.nest.loops)
            )
            return variable_spans(sketch.nest, sketch.variables, extents, covered)
        readers = self.structure.readers_of(member)
        if not readers:
            return whole
        boxes = self.footprint(readers, level)
        if spanning := member.whole_axes:
            shape = sketch.measures(self.scale).shapes[sketch.stage.targets[0]]
            boxes = [
                tuple(shape[axis] if axis in spanning else each for axis, each in enumerate(box))
                for box in boxes
            ]
        self.boxes.setdefault(member.label, boxes)
        return _covering(sketch, self.scale, boxes[0], member.scan)


@remembered
def _covering(sketch: Sketch, scale: Scale, box: Box, scan: int | None) -> Spans:
    """What the variables cover in computing `box`."""
    axes = dict[Node, int](sketch.stage.plain.items())
    axes |= {} if scan is None else {sketch.stage.indices[scan]: scan}
    pairs = zip(sketch.variables, sketch.measures(scale).extents, strict=True)
    return tuple(box[axes[each]] if each in axes else extent for each, extent in pairs)


def count_of(extent: float, size: float) -> float:
    return 1 if size >= extent else extent if math.isinf(extent) else math.ceil(extent / size - 1e-9)


def filled(sketch: Sketch, extents: Sequence[float], elements: float) -> list[float]:
    """A tile of at most about `elements`, dense loops first."""
    sizes: list[float] = [
        extent if role == "tiled" else 1 for role, extent in zip(sketch.roles, extents, strict=True)
    ]
    room, is_closed = elements, False
    for position in sketch.fill_order:
        role, extent = sketch.roles[position], extents[position]
        if sketch.taps[position]:
            sizes[position] = math.ceil(extent)
        elif (
            role in ("lanes", "steps")
            and not (is_closed and sketch.ordered[position])
            and not sketch.single[position]
        ):
            sizes[position] = (
                math.ceil(extent) if extent <= room else balanced(extent, room, is_lanes=room == elements)
            )
            room = max(1, room // sizes[position])
        is_closed |= sizes[position] < extent and sketch.ordered[position]
    return sizes


def balanced(extent: float, most: float, *, is_lanes: bool) -> int:
    """A size up to `most` that cuts `extent` into nearly equal parts, in whole blocks if they are lanes."""
    size = int(most) if math.isinf(extent) else math.ceil(extent / math.ceil(extent / max(1, int(most))))
    granule = next(
        (each for each in _LANE_GRANULES if is_lanes and size >= 4 * each),
        16 if is_lanes and size > 16 else 1,
    )
    rounded = -(-size // granule) * granule
    return max(1, rounded if rounded <= most else int(most) // granule * granule)
