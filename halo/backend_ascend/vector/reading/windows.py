"""Stencils: reads of neighbouring elements share one window, which is padded and shifted once."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from halo.backend_ascend.vector.access import affine, axes_in, buffer_of, in_bounds
from halo.backend_ascend.vector.instructions import moves
from halo.backend_ascend.vector.instructions.lanewise import lanewise
from halo.backend_ascend.vector.reading.taps import Tap, groups_of, steps_of, tap_of
from halo.backend_ascend.vector.strided import Space, Strided, new_axis
from halo.lang.indexing import Poly, at_most, is_op, maximum, minimum, poly
from halo.lang.nodes import Node, Read, Variable, substitute, walk
from halo.schedule.tiles import Axis

if TYPE_CHECKING:
    from halo.backend_ascend.vector.reading.reader import Reader

_WIDEST_STEP = 8

_Source = tuple[Node, Callable[[], Strided]]  # What a placeholder stands for, and how to get it.


def share_windows(reader: Reader, values: Sequence[Node]) -> tuple[tuple[Node, ...], dict[Node, _Source]]:
    """`values` with placeholders for the reads that come from windows, and how to get each of those."""
    taps: dict[Node, Tap] = {}

    def descend(node: Node) -> bool:
        tap = tap_of(reader, node)
        if tap:
            taps[node] = tap
        return not tap and not isinstance(node, Read)

    nodes = list(walk(values, descend))
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for arg in () if node in taps or isinstance(node, Read) else node.args:
            users[arg].append(node)
    # Reads stand for themselves, so that their indices keep the form that the scalar unit can compute.
    replacements: dict[Node, Node] = {node: node for node in nodes if isinstance(node, Read)}
    sources: dict[Node, _Source] = {}
    for group in groups_of(reader, list(taps.values())):
        widened = len(group) > 1 and all(_is_only_widened(tap.node, users, values) for tap in group)
        window = _Window(reader, group, widened)
        for tap in group if window.is_useful else ():
            replaced = users[tap.node][0] if widened else tap.node
            replacements[replaced] = placeholder = Variable(tap.read.source.name, dtype=replaced.dtype)
            sources[placeholder] = (replaced, window.source_of(tap))
    return substitute(values, replacements), sources


def _is_only_widened(node: Node, users: dict[Node, list[Node]], roots: Sequence[Node]) -> bool:
    casts = [is_op(user, "cast") and user.dtype == "float32" for user in users[node]]
    if node.dtype not in ("float16", "bfloat16") or casts != [True] or node in roots:
        return False
    # One operation that is rounded straight back can run in float16, on twice the lanes.
    results = [result for operation in users[users[node][0]] for result in users[operation] or [operation]]
    return node.dtype == "bfloat16" or not all(each.dtype == "float16" for each in results)


@dataclass(frozen=True)
class _Side:
    """One dimension of a window: `axis` counts its indices from `start`, `unit` apart."""

    axis: Axis
    start: Poly
    unit: int
    steps: dict[Variable, int]

    def view(self, window: Strided, position: Poly) -> Strided:
        """`window` with the tile's axes in place of this side's, for the index `position`."""
        origin = position - sum(poly(variable) * step for variable, step in self.steps.items())
        moved = window.fixed(self.axis, (origin - self.start) // self.unit)
        strides = Counter(moved.strides)
        strides.update(
            {each: window.stride(self.axis) * step // self.unit for each, step in self.steps.items()}
        )
        return replace(moved, strides={each: step for each, step in strides.items() if step}, spare={})


class _Window:
    def __init__(self, reader: Reader, taps: list[Tap], widened: bool) -> None:
        self.reader, self.taps, self.widened = reader, taps, widened
        self.first = taps[0]
        self.limits = {side: limit for tap in taps for side, limit in tap.limits.items()}
        self.guarded = any(tap.read in reader.guards for tap in taps)
        self.sides = {n: self._side(n) for n in range(len(self.first.indices)) if self._spans(n)}
        self.is_useful = bool(self.sides or self.first.checks)
        self._columns: dict[Poly | None, Strided] = {}

    def _spans(self, dimension: int) -> bool:
        position = self.first.indices[dimension]
        if any(tap.indices[dimension] != position for tap in self.taps) or any(
            n == dimension for n, _ in self.limits
        ):
            return True
        if buffer_of(self.first.read).memory == "UB" or not self.reader.gaps_readable(self.first.read):
            return False
        steps = steps_of(self.reader, position)
        points = math.prod(axis.bound for axis in self.reader.frame.space(steps))
        span = 1 + sum(
            abs(steps[axis.variable]) * (axis.bound - 1) for axis in self.reader.frame.space(steps)
        )
        innermost = dimension == len(self.first.indices) - 1
        strided = any(step != 1 for step in steps.values()) and span <= points * _WIDEST_STEP
        return span < points or (innermost and strided and (self.guarded or self.first.is_bordered))

    def _side(self, dimension: int) -> _Side:
        positions = [tap.indices[dimension] for tap in self.taps]
        steps = steps_of(self.reader, positions[0])
        shifts = [(position - positions[0]).offset for position in positions]
        unit = math.gcd(*steps.values(), *shifts)
        clamped = self.first.fill is None and any(n == dimension for n, _ in self.limits)
        innermost = dimension == len(self.first.indices) - 1
        if clamped or (innermost and unit <= _WIDEST_STEP and self.reader.gaps_readable(self.first.read)):
            unit = 1
        start = affine(positions[0], self.reader.variables).offset + min(shifts)
        most = (max(shifts) - min(shifts)) // unit + 1
        extent, axes = poly(most), self.reader.frame.space(steps)
        for axis in axes:
            step = steps[axis.variable]
            start += (poly(axis.extent) - 1) * min(0, step)
            extent += (poly(axis.extent) - 1) * (abs(step) // unit)
            most += (axis.bound - 1) * abs(step) // unit
        return _Side(new_axis(axes[-1].variable.name if axes else "part", extent, most), start, unit, steps)

    @cached_property
    def _space(self) -> Space:
        """Each side stands where the innermost of its axes does in the frame."""
        indices = [position for n, position in enumerate(self.first.indices) if n not in self.sides]
        places = {axis.variable: place for place, axis in enumerate(self.reader.frame.axes)}
        kept = self.reader.frame.space(frozenset().union(*(axes_in(each, places) for each in indices)))
        ranked = [(places[axis.variable], axis) for axis in kept]
        ranked += [
            (max((places[each] for each in side.steps), default=-1), side.axis)
            for side in self.sides.values()
        ]
        return tuple(axis for _, axis in sorted(ranked, key=lambda pair: pair[0]))

    @cached_property
    def _elements(self) -> Strided:
        reader, fill, shape = self.reader, self.first.fill, buffer_of(self.first.read).shape
        indices = list(self.first.indices)
        for dimension, side in self.sides.items():
            indices[dimension] = side.start + poly(side.axis.variable) * side.unit
        needed, clamped = list(self.first.checks), set()
        if fill is None:
            clamped = {dimension for dimension, _ in self.limits}
        else:
            needed += [at_most(0, (indices[n] - limit) * sign) for (n, sign), limit in self.limits.items()]
        if self.guarded and not self.sides and reader.is_guarded_by_row(self.first.read):
            needed += reader.guards[self.first.read]
        elif self.guarded:
            others = [n for n in range(len(indices)) if n not in clamped]
            needed += in_bounds([indices[n] for n in others], [shape[n] for n in others])
        request = reader.request(self.first.read, indices, self._space, needed)
        edges = {self.sides[dimension].axis.variable: self._edges(dimension) for dimension in clamped}
        return reader.load(replace(request, fill=fill and reader.scalar(fill), edges=edges), self.first.node)

    def _edges(self, dimension: int) -> tuple[Poly, Poly]:
        """The first and the last position that exist along a clamped side."""
        side = self.sides[dimension]
        least, greatest = (self.limits.get((dimension, sign)) for sign in (1, -1))
        last = poly(side.axis.extent) - 1 if greatest is None else greatest - side.start
        first = minimum(0, last) if least is None else least - side.start
        last = maximum(first, last) if greatest is None else last
        return poly(self.reader.scalar(first.node)), poly(self.reader.scalar(last.node))

    def source_of(self, tap: Tap) -> Callable[[], Strided]:
        def elements() -> Strided:
            lanes = next((n for n, side in self.sides.items() if side.axis is self._space[-1]), None)
            lanes = lanes if lanes is not None and self._is_own_lanes(self.sides[lanes]) else None
            view = self._column(tap, lanes)
            for dimension, side in self.sides.items():
                view = view if dimension == lanes else side.view(view, tap.indices[dimension])
            return view

        return elements

    def _is_own_lanes(self, side: _Side) -> bool:
        """Whether `side` has one axis of the tile, which nothing else in the window has."""
        others = [each for other in self.sides.values() if other is not side for each in other.steps]
        others += [axis.variable for axis in self._space]
        return len(side.steps) == 1 and not any(variable in side.steps for variable in others)

    def _column(self, tap: Tap, lanes: int | None) -> Strided:
        """All the window's rows at the lanes of `tap`. Taps that differ in their row alone share it."""
        key = None if lanes is None else tap.indices[lanes]
        if key not in self._columns:
            code, frame, space, view = self.reader.code, self.reader.frame, self._space, self._elements
            if lanes is not None:
                view = self.sides[lanes].view(view, tap.indices[lanes])
                space = (*space[:-1], *frame.space(self.sides[lanes].steps))
            if self.widened or lanes is not None:
                view = moves.operand(code, frame, space, view)
            if self.widened:
                wide = code.temporary(f"{tap.read.source.name} wide", "float32", frame, space)
                lanewise(code, "Cast", space, wide, [view], ["AscendC::RoundMode::CAST_NONE"])
                view = wide
            self._columns[key] = view
        return self._columns[key]
