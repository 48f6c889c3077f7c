"""Recognises the reads of a stencil, with their borders, and groups those that lie near each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from halo.backend_ascend.program import BYTES
from halo.backend_ascend.vector.access import affine, axes_in, buffer_of, has_no_floats, parts_of
from halo.backend_ascend.vector.reading.picking import varies
from halo.lang.indexing import Poly, at_most, is_op, maximum, minimum, poly
from halo.lang.nodes import Node, Read, Variable
from halo.schedule.conditions import slack_of

if TYPE_CHECKING:
    from halo.backend_ascend.vector.reading.reader import Reader

_NEAR = 8  # Reads up to this many elements apart always share a window.
_MOST_CANDIDATES = 16  # A read is tried in just the latest windows, so that a long sum takes linear time.

_Limits = dict[tuple[int, int], Poly]  # By dimension, and 1 for the least index or -1 for the greatest.


@dataclass(frozen=True)
class Tap:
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


def tap_of(reader: Reader, node: Node) -> Tap | None:
    if isinstance(node, Read):
        return _clamped(reader, node) if axes_in(node, reader.variables) else None
    if not is_op(node, "where") or BYTES[node.dtype] not in (2, 4):
        return None
    for holds, (read, fill) in ((True, node.args[1:]), (False, node.args[:0:-1])):
        if isinstance(read, Read) and axes_in(read, reader.variables) and reader.is_plain_scalar(fill):
            return _padded(reader, Tap(node, read, tuple(map(poly, read.args)), {}, fill), holds)
    return None


def _padded(reader: Reader, tap: Tap, holds: bool) -> Tap | None:
    """`tap` with the limits that its `where` sets, if they are all that it tests."""
    if reader.is_gathered(tap.read):
        return None
    looped = affine(reader.layouts.address_of(tap.read), reader.variables).irregular
    limits: _Limits = {}
    checks = []
    for condition in parts_of(tap.node.args[0], holds):
        if axes_in(condition, reader.variables) <= looped and has_no_floats(condition):
            checks.append(condition)
            continue
        found = _limit(reader, tap.indices, slack_of(condition))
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
        step = steps_of(reader, position).get(variable, 0)
        if step and step % unit == 0:
            limit = position - room * (step // unit)
            if not axes_in(limit, reader.variables):
                return (dimension, 1 if step // unit > 0 else -1), limit
    return None


def steps_of(reader: Reader, position: Poly) -> dict[Variable, int]:
    """The constant strides of an index; none at all if it has any other."""
    parts = affine(position, reader.variables)
    steps = {variable: parts.step(variable) or 0 for variable in parts.strides}
    return steps if all(steps.values()) and not parts.irregular else {}


def _clamped(reader: Reader, read: Read) -> Tap:
    indices = list(map(poly, read.args))
    limits: _Limits = {}
    for dimension, position in enumerate(
        indices if BYTES[read.dtype] in (2, 4) and read not in reader.guards else ()
    ):
        core, found = _unclamped(reader, position)
        whole = {1: poly(0), -1: poly(buffer_of(read).shape[dimension]) - 1}
        ordered = len(found) < 2 or found == whole or reader.code.facts.holds(at_most(found[1], found[-1]))
        if found and ordered and steps_of(reader, core):
            indices[dimension] = core
            limits.update({(dimension, sign): limit for sign, limit in found.items()})
    plain = Tap(read, read, tuple(map(poly, read.args)), {})
    regular = not any(affine(position, reader.variables).irregular for position in indices)
    return Tap(read, read, tuple(indices), limits) if regular else plain


def _unclamped(reader: Reader, position: Poly) -> tuple[Poly, dict[int, Poly]]:
    """`position` as `min(max(core, least), greatest)`, where only `core` varies within the tile."""
    limits: dict[int, Poly] = {}
    while True:
        varying = [(atoms, factor) for atoms, factor in position.terms.items() if varies(reader, atoms)]
        if len(varying) != 1 or varying[0][1] != 1 or len(varying[0][0]) != 1:
            return position, limits
        (atom,), _ = varying[0]
        sign = 1 if is_op(atom, "max") else -1
        fixed = [arg for arg in atom.args if not varies(reader, (arg,))]
        if not is_op(atom, "min", "max") or len(fixed) != 1 or sign in limits:
            return position, limits
        rest = position - atom
        limits[sign] = rest + fixed[0]
        position = rest + next(arg for arg in atom.args if arg is not fixed[0])


def groups_of(reader: Reader, taps: list[Tap]) -> list[list[Tap]]:
    groups: list[list[Tap]] = []
    alike: dict[object, list[list[Tap]]] = defaultdict(list)
    # Those with borders come first, so that a read that never meets the border can join them.
    for tap in sorted(taps, key=lambda tap: not tap.is_bordered):
        if not tap.is_bordered and reader.is_gathered(tap.read):
            continue
        candidates = alike[tap.read.source, tap.checks, *(each - each.offset for each in tap.indices)]
        group = next((each for each in candidates[-_MOST_CANDIDATES:] if _joins(reader, tap, each)), None)
        if group is None:
            groups.append([tap])
            candidates.append(groups[-1])
        else:
            group.append(tap)
    return groups


def _joins(reader: Reader, tap: Tap, group: list[Tap]) -> bool:
    first = group[0]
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
    return not first.is_bordered or all(
        _obeys(reader, one, other.limits) for each in group for one, other in ((tap, each), (each, tap))
    )


def _is_near(reader: Reader, tap: Tap, other: Tap, dimension: int) -> bool:
    distance = (tap.indices[dimension] - other.indices[dimension]).constant
    steps = steps_of(reader, tap.indices[dimension])
    innermost = dimension == len(tap.indices) - 1 and not varies(reader, (tap.indices[dimension].node,))
    span = sum(abs(steps.get(axis.variable, 0)) * axis.bound for axis in reader.frame.axes)
    in_gm = buffer_of(tap.read).memory == "GM"
    return (
        distance is not None
        and bool(steps or (innermost and in_gm))
        and abs(distance) <= max(_NEAR, span // 4)
    )


def _obeys(reader: Reader, tap: Tap, limits: _Limits) -> bool:
    """Whether `limits` would change nothing that `tap` reads."""
    for (dimension, sign), limit in limits.items():
        if (dimension, sign) in tap.limits:
            if tap.limits[dimension, sign] != limit:
                return False
            continue
        # A read that is made is within its tensor, so the tensor's own ends need no proof.
        is_end = limit == (0 if sign > 0 else poly(buffer_of(tap.read).shape[dimension]) - 1)
        if not is_end and not reader.code.facts.holds(at_most(0, (tap.indices[dimension] - limit) * sign)):
            return False
    return True
