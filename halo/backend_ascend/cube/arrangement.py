"""Decides which axes of a tile make up M, N and K, and which are left to loops."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.dimensions import Dimension
from halo.backend_ascend.cube.level0 import Side
from halo.backend_ascend.cube.nests import substituted, variables_of
from halo.backend_ascend.cube.operands import Factor, Operand, as_operand
from halo.backend_ascend.cube.products import FRACTAL, address_of, block_width, steps_of, stride_of
from halo.backend_ascend.program import BYTES
from halo.lang.indexing import Poly, constant, index, poly
from halo.lang.nodes import Node, Read, Variable
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis


@dataclass(frozen=True)
class Product:
    """`target = left @ right + bias` on one tile. `ends` are the extents of its axes when it is stored."""

    left: Operand
    right: Operand
    target: Read
    bias: Read | None
    ends: dict[Variable, Node]


@dataclass(frozen=True)
class Arrangement:
    """One `Mmad` for each point of the axes `looped`."""

    left: Side
    right: Side
    looped: tuple[Axis, ...]

    @property
    def m(self) -> Dimension:
        return self.left.own

    @property
    def n(self) -> Dimension:
        return self.right.own

    @property
    def k(self) -> Dimension:
        return self.left.summed


def contiguous_axis(target: Read, axes: Sequence[Axis]) -> Axis | None:
    offset = address_of(target)
    for axis in axes:
        steps = steps_of(offset, axis.variable, variables_of(axes), FRACTAL)
        if axis.bound > 1 and steps and steps.element == 1:
            return axis
    return None


def required_lane(operands: Iterable[Operand], axes: Sequence[Axis]) -> list[Axis]:
    """Those of `axes` that the operands need within a fractal. More than one is a conflict."""
    return list(dict.fromkeys(lane for operand in operands for lane in operand.lanes if lane in axes))


def column_lane(right: Operand, target: Read) -> Axis:
    own = right.factor.own
    wanted = required_lane([right], own)
    return wanted[0] if wanted else contiguous_axis(target, own) or _longest(own)


def joined(product: Product, facts: Facts) -> Product:
    """`product` with axes that follow each other in every tensor made one, so that fractals are full."""
    for axes in (product.left.factor.own, product.right.factor.own, product.left.factor.summed):
        for outer, inner in itertools.permutations(axes, 2):
            if constant(inner.extent) == inner.bound and (larger := _join(product, outer, inner, facts)):
                return joined(larger, facts)
    return product


def _join(product: Product, outer: Axis, inner: Axis, facts: Facts) -> Product | None:
    operands = [each for each in (product.left, product.right) if inner in each.factor.axes]
    reads = [each for each in (product.target, product.bias) if each]
    for operand in operands:
        sliding = [*operand.windows.pixels, *operand.windows.taps] if operand.windows else []
        if operand.windows and operand.windows.pixels == [outer, inner]:
            continue
        if outer in sliding or inner in sliding:
            return None
        reads.append(operand.read)
    for read in reads:
        strides = [stride_of(address_of(read), axis.variable, ()) for axis in (outer, inner)]
        if strides[1] is None or strides[0] != strides[1] * inner.bound:
            return None
    variable = Variable(f"{outer.variable.name}_{inner.variable.name}")
    both = Axis(variable, index(poly(outer.extent) * inner.bound), outer.bound * inner.bound)
    values = {outer.variable: poly(variable) // inner.bound, inner.variable: poly(variable) % inner.bound}
    facts = facts.within(variable, 0, both.extent)
    left, right = (
        _with_joined(each, outer, inner, both, values, facts) for each in (product.left, product.right)
    )
    target, bias = (read and _read_at(read, values) for read in (product.target, product.bias))
    if not left or not right or not target or stride_of(address_of(target), variable, ()) is None:
        return None
    if len(required_lane([left, right], left.factor.summed)) > 1:
        return None
    ends = dict(product.ends)
    if outer.variable in ends:
        ends[variable] = index(poly(ends[outer.variable]) * inner.bound)
    return Product(left, right, target, bias, ends)


def _with_joined(
    operand: Operand, outer: Axis, inner: Axis, both: Axis, values: dict[Variable, Poly], facts: Facts
) -> Operand | None:
    factor = operand.factor
    if inner not in factor.axes:
        return operand

    def renamed(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple(both if axis == inner else axis for axis in axes if axis != outer)

    summing = factor.summing | ({both.variable} if inner in factor.summed else set())
    value = substituted([factor.value], values)[0]
    factor = Factor(value, renamed(factor.own), renamed(factor.summed), factor.nest, summing)
    found = as_operand(factor, facts, images=bool(operand.image))
    return found if found and bool(found.image) == bool(operand.image) else None


def _read_at(read: Read, values: dict[Variable, Poly]) -> Read:
    (result,) = substituted([read], values)
    assert isinstance(result, Read)
    return result


def arrange(product: Product, facts: Facts) -> Arrangement:
    left, right = product.left, product.right
    summed = left.factor.summed
    lanes = [*required_lane([left], left.factor.own), _longest(left.factor.own)]
    m = _dimension(left, left.factor.own, lanes[0], _own_granule(left), alone=left.turns_in_squares)
    lane = column_lane(right, product.target)
    n = _dimension(right, right.factor.own, lane, _own_granule(right), alone=right.turns_in_squares)
    lane, width = (*required_lane([left, right], summed), _longest(summed))[0], block_width(left.read.dtype)
    alone = any(each.turns_in_squares or (each.image and each.transposed) for each in (left, right))
    # A hole inside the sum must be zeros on both sides, and only the copy of a column makes it so.
    alone = alone or ((left.transposed or right.transposed) and not facts.divides(width, lane.extent))
    k = _dimension(left, summed, lane, width, alone=alone)
    inside = [axis for dimension in (m, n, k) for axis in dimension.order]
    looped = tuple(axis for axis in (*left.factor.own, *right.factor.own, *summed) if axis not in inside)
    sides = Side(_on(left, inside), True, m, k), Side(_on(right, inside), False, n, k)
    return Arrangement(*sides, looped)


def _dimension(operand: Operand, axes: Sequence[Axis], lane: Axis, granule: int, *, alone: bool) -> Dimension:
    if alone:
        return Dimension(lane, (lane,), granule)
    taps = [axis for axis in operand.windows.taps if axis in axes] if operand.windows else []
    others = [axis for axis in axes if axis != lane and axis not in taps and axis.bound > 1]
    return Dimension(lane, (*others, lane, *taps), granule)


def _own_granule(operand: Operand) -> int:
    return 2 * FRACTAL if operand.transposed and BYTES[operand.read.dtype] == 1 else FRACTAL


def _on(operand: Operand, axes: Sequence[Axis]) -> Operand:
    """`operand` in a tile that has only `axes`."""
    if operand.image is None:
        return operand
    kept = [axis for axis in operand.factor.axes if axis in axes]
    return replace(operand, windows=operand.image.windows(operand.read, operand.inside, kept))


def _longest(axes: Sequence[Axis]) -> Axis:
    return max(reversed(axes), key=lambda axis: axis.bound)
