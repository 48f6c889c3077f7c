"""Stencils: reads of neighbouring elements share one window, which is padded and shifted once."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from halo.backend_ascend.program import BYTES
from halo.backend_ascend.vector import moves
from halo.backend_ascend.vector.access import affine, axes_in, buffer_of, in_bounds, is_exact, parts_of, slack
from halo.backend_ascend.vector.lanewise import lanewise
from halo.backend_ascend.vector.strided import Space, Strided, new_axis
from halo.lang.indexing import Poly, at_most, is_op, leaves, maximum, minimum, poly
from halo.lang.nodes import Node, Read, Variable, substitute, walk
from halo.schedule.tiles import Axis

if TYPE_CHECKING:
    from halo.backend_ascend.vector.reader import Reader

_NEAR = 8  # Reads up to this many elements apart always share a window.
_WIDEST_STEP = 8

_Source = tuple[Node, Callable[[], Strided]]  # What a placeholder stands for, and how to get it.
_Limits = dict[tuple[int, int], Poly]  # By dimension, and 1 for the least index or -1 for the greatest.


@dataclass(frozen=True)
class _Tap:
    """`node` is `read` at `indices`. Past its `limits` it is `fill`, or with none the nearest element."""

    node: Node
    read: Read
    indices: tuple[Poly, ...]
    limits: _Limits
    fill: Node | None = None
    checks: tuple[Node, ...] = ()  # It is `fill` too in the rows where one of these fails.

    @property
    def is_bordered(self) -> bool:
        return bool(self.limits or self.checks)


def share_windows(reader: Reader, values: Sequence[Node]) -> tuple[tuple[Node, ...], dict[Node, _Source]]:
    """`values` with placeholders for the reads that come from windows, and how to get each of those."""
    taps: dict[Node, _Tap] = {}

    def descend(node: Node) -> bool:
        tap = _tap(reader, node)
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
    for group in _groups(reader, list(taps.values())):
        widened = len(group) > 1 and all(_is_only_widened(tap.node, users, values) for tap in group)
        window = _Window(reader, group, widened)
        for tap in group if window.is_useful else ():
            replaced = users[tap.node][0] if widened else tap.node
            replacements[replaced] = placeholder = Variable(tap.read.source.name, dtype=replaced.dtype)
            sources[placeholder] = (replaced, window.source_of(tap))
    return substitute(values, replacements), sources


def _is_only_widened(node: Node, users: dict[Node, list[Node]], roots: Sequence[Node]) -> bool:
    casts = [is_op(user, "cast") and user.dtype == "float32" for user in users[node]]
    return node.dtype in ("float16", "bfloat16") and casts == [True] and node not in roots


def _tap(reader: Reader, node: Node) -> _Tap | None:
    if isinstance(node, Read):
        return _clamped(reader, node) if axes_in(node, reader.variables) else None
    if not is_op(node, "where") or BYTES[node.dtype] not in (2, 4):
        return None
    for holds, (read, fill) in ((True, node.args[1:]), (False, node.args[:0:-1])):
        if isinstance(read, Read) and axes_in(read, reader.variables) and reader.is_plain_scalar(fill):
            return _padded(reader, _Tap(node, read, tuple(map(poly, read.args)), {}, fill), holds)
    return None


def _padded(reader: Reader, tap: _Tap, holds: bool) -> _Tap | None:
    """`tap` with the limits that its `where` sets, if they are all that it tests."""
    if reader.is_gathered(tap.read):
        return None
    looped = affine(reader.layouts.address_of(tap.read), reader.variables).irregular
    limits: _Limits = {}
    checks = []
    for condition in parts_of(tap.node.args[0], holds):
        if axes_in(condition, reader.variables) <= looped and is_exact(condition):
            checks.append(condition)
            continue
        found = _limit(reader, tap.indices, slack(condition))
        if found is None:
            return None
        side, limit = found
        limits[side] = (maximum if side[1] > 0 else minimum)(limit, limits.get(side, limit))
    if any(axes_in(tap.indices[dimension], looped) for dimension, _ in limits):
        return None
    return replace(tap, limits=limits, checks=tuple(checks))


def _limit(reader: Reader, indices: Sequence[Poly], room: Poly | None) -> tuple[tuple[int, int], Poly] | None:
    """The limit on one of `indices` that says the same as `room >= 0`."""
    tested = affine(poly(0) if room is None else room, reader.variables)
    variable = next(iter(tested.strides), None)
    if room is None or variable is None or not (unit := tested.step(variable)):
        return None
    for dimension, position in enumerate(indices):
        step = _steps(reader, position).get(variable, 0)
        if step and step % unit == 0:
            limit = position - room * (step // unit)
            if not axes_in(limit, reader.variables):
                return (dimension, 1 if step // unit > 0 else -1), limit
    return None


def _steps(reader: Reader, position: Poly) -> dict[Variable, int]:
    """The constant strides of an index; none at all if it has any other."""
    parts = affine(position, reader.variables)
    steps = {variable: parts.step(variable) or 0 for variable in parts.strides}
    return steps if all(steps.values()) and not parts.irregular else {}


def _clamped(reader: Reader, read: Read) -> _Tap:
    indices = list(map(poly, read.args))
    limits: _Limits = {}
    for dimension, position in enumerate(
        indices if BYTES[read.dtype] in (2, 4) and read not in reader.guards else ()
    ):
        core, found = _unclamped(reader, position)
        whole = {1: poly(0), -1: poly(buffer_of(read).shape[dimension]) - 1}
        ordered = len(found) < 2 or found == whole or reader.code.facts.holds(at_most(found[1], found[-1]))
        if found and ordered and _steps(reader, core):
            indices[dimension] = core
            limits.update({(dimension, sign): limit for sign, limit in found.items()})
    plain = _Tap(read, read, tuple(map(poly, read.args)), {})
    regular = not any(affine(position, reader.variables).irregular for position in indices)
    return _Tap(read, read, tuple(indices), limits) if regular else plain


def _unclamped(reader: Reader, position: Poly) -> tuple[Poly, dict[int, Poly]]:
    """`position` as `min(max(core, least), greatest)`, where only `core` varies within the tile."""
    limits: dict[int, Poly] = {}
    while True:
        varying = [(atoms, factor) for atoms, factor in position.terms.items() if _vary(reader, atoms)]
        if len(varying) != 1 or varying[0][1] != 1 or len(varying[0][0]) != 1:
            return position, limits
        (atom,), _ = varying[0]
        sign = 1 if is_op(atom, "max") else -1
        fixed = [arg for arg in atom.args if not _vary(reader, (arg,))]
        if not is_op(atom, "min", "max") or len(fixed) != 1 or sign in limits:
            return position, limits
        rest = position - atom
        limits[sign] = rest + fixed[0]
        position = rest + next(arg for arg in atom.args if arg is not fixed[0])


def _vary(reader: Reader, nodes: Sequence[Node]) -> bool:
    return any(not leaves(node).isdisjoint(reader.variables) for node in nodes)


def _groups(reader: Reader, taps: list[_Tap]) -> list[list[_Tap]]:
    groups: list[list[_Tap]] = []
    # Those with borders come first, so that a read that never meets the border can join them.
    for tap in sorted(taps, key=lambda tap: not tap.is_bordered):
        if not tap.is_bordered and reader.is_gathered(tap.read):
            continue
        group = next((each for each in groups if _joins(reader, tap, each)), None)
        if group is None:
            groups.append([tap])
        else:
            group.append(tap)
    return groups


def _joins(reader: Reader, tap: _Tap, group: list[_Tap]) -> bool:
    first = group[0]
    if tap.read.source is not first.read.source or tap.checks != first.checks:
        return False
    if tap.is_bordered and tap.fill is not first.fill:
        return False
    differing = [n for n, position in enumerate(tap.indices) if position != first.indices[n]]
    if not all(_is_near(reader, tap, first, dimension) for dimension in differing):
        return False
    if not reader.gaps_readable(tap.read):
        spanned = {n for each in group for n, at in enumerate(each.indices) if at != first.indices[n]}
        touches = any(
            abs((tap.indices[n] - each.indices[n]).offset) == 1 for each in group for n in differing
        )
        if len(spanned.union(differing)) > 1 or not touches or tap.read in reader.guards:
            return False
    return all(
        _obeys(reader, one, other.limits) for each in group for one, other in ((tap, each), (each, tap))
    )


def _is_near(reader: Reader, tap: _Tap, other: _Tap, dimension: int) -> bool:
    distance = (tap.indices[dimension] - other.indices[dimension]).constant
    steps = _steps(reader, tap.indices[dimension])
    innermost = dimension == len(tap.indices) - 1 and not _vary(reader, (tap.indices[dimension].node,))
    span = sum(abs(steps.get(axis.variable, 0)) * axis.bound for axis in reader.frame.axes)
    in_gm = buffer_of(tap.read).memory == "GM"
    return (
        distance is not None
        and bool(steps or (innermost and in_gm))
        and abs(distance) <= max(_NEAR, span // 4)
    )


def _obeys(reader: Reader, tap: _Tap, limits: _Limits) -> bool:
    """Whether `limits` would change nothing that `tap` reads."""
    for (dimension, sign), limit in limits.items():
        if (dimension, sign) in tap.limits:
            if tap.limits[dimension, sign] != limit:
                return False
        elif limit != (0 if sign > 0 else poly(buffer_of(tap.read).shape[dimension]) - 1):
            if not reader.code.facts.holds(at_most(0, (tap.indices[dimension] - limit) * sign)):
                return False
    return True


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
    def __init__(self, reader: Reader, taps: list[_Tap], widened: bool) -> None:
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
        steps = _steps(self.reader, position)
        points = math.prod(axis.bound for axis in self.reader.frame.space(steps))
        span = 1 + sum(
            abs(steps[axis.variable]) * (axis.bound - 1) for axis in self.reader.frame.space(steps)
        )
        innermost = dimension == len(self.first.indices) - 1
        strided = any(step != 1 for step in steps.values()) and span <= points * _WIDEST_STEP
        return span < points or (innermost and strided and (self.guarded or self.first.is_bordered))

    def _side(self, dimension: int) -> _Side:
        positions = [tap.indices[dimension] for tap in self.taps]
        steps = _steps(self.reader, positions[0])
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
        buffer, fill = buffer_of(self.first.read), self.first.fill
        indices = list(self.first.indices)
        for dimension, side in self.sides.items():
            indices[dimension] = side.start + poly(side.axis.variable) * side.unit
        needed, edges = list(self.first.checks), {}
        if fill is not None:
            needed += [at_most(0, (indices[n] - limit) * sign) for (n, sign), limit in self.limits.items()]
        for dimension in {n for n, _ in self.limits} if fill is None else ():
            side = self.sides[dimension]
            ends = self.limits.get((dimension, 1), side.start), self.limits.get((dimension, -1))
            last = poly(side.axis.extent) - 1 if ends[1] is None else ends[1] - side.start
            first = ends[0] - side.start if (dimension, 1) in self.limits else minimum(0, last)
            edges[side.axis.variable] = (first, last if ends[1] is not None else maximum(first, last))
        if self.guarded:
            clamped = {n for n, _ in self.limits} if fill is None else set()
            others = [n for n in range(len(indices)) if n not in clamped]
            needed += in_bounds([indices[n] for n in others], [buffer.shape[n] for n in others])
        request = self.reader.request(self.first.read, indices, self._space, needed)
        scalar = self.reader.scalar
        edges = {variable: (poly(scalar(a.node)), poly(scalar(b.node))) for variable, (a, b) in edges.items()}
        return self.reader.load(replace(request, fill=fill and scalar(fill), edges=edges), self.first.node)

    def source_of(self, tap: _Tap) -> Callable[[], Strided]:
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

    def _column(self, tap: _Tap, lanes: int | None) -> Strided:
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
