"""Divides a tensorized stage between the Cube and the Vector cores, which do what the Cube cannot."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.arrangement import Product, column_lane, contiguous_axis, required_lane
from halo.backend_ascend.cube.contraction import Contraction
from halo.backend_ascend.cube.copies import is_box
from halo.backend_ascend.cube.nests import controls, facts_in, in_gm
from halo.backend_ascend.cube.operands import Factor, Operand, as_operand
from halo.backend_ascend.cube.packing import Packed, Site, pack
from halo.backend_ascend.cube.products import FRACTAL
from halo.backend_ascend.cube.results import Outflow, is_storable, outflow_of, with_early_rounding
from halo.backend_ascend.program import round_up
from halo.errors import InternalError
from halo.lang.indexing import index, leaves, mentions
from halo.lang.nodes import Read, Variable, substitute
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis, Buffer, Loop, Tile

BIAS_TABLE = 256  # Values.


@dataclass(frozen=True)
class Operands:
    """The operands of the first and the second factor, what packs each, and which is the left one."""

    operands: tuple[Operand, Operand]
    packed: tuple[Packed | None, Packed | None]
    left: int


def operands_of(
    found: Contraction, factors: Sequence[Factor], left: int | None, sites: Sequence[Site], facts: Facts
) -> Operands:
    """`left` is the user's choice, if any. `sites` say where each factor would be packed."""
    operands = [as_operand(factor, facts) for factor in factors]
    packed: list[Packed | None] = [None, None]

    def repack(side: int, *, images: bool) -> None:
        other = operands[1 - side]
        column = next(iter(required_lane([other], factors[side].summed)), None) if other else None
        packed[side] = done = pack(factors[side], found.product, column, sites[side], images=images)
        operands[side] = as_operand(done.factor, facts, images=images)

    def misfits(side: int) -> bool:
        operand, other = operands[side], operands[1 - side]
        if operand is None:
            return True
        if operand.image and not operand.transposed and left == 1 - side:
            return True
        if other is None:
            return False
        return (
            bool(operand.image and other.image)
            or len(required_lane([operand, other], operand.factor.summed)) > 1
        )

    # A factor with windows goes first and keeps its lanes, since packing all its windows costs the most.
    for side in sorted((0, 1), key=lambda side: -math.prod(axis.bound for axis in factors[side].own)):
        if operands[side] is None:
            repack(side, images=True)
    for side in sorted((0, 1), key=lambda side: _worth(operands[side])):
        if misfits(side):
            repack(side, images=False)
    first, second = operands
    if first is None or second is None or misfits(0) or misfits(1):
        raise InternalError(f'the operands of "{found.product.stage}" could not be laid out for the Cube')
    return Operands(
        (first, second), (packed[0], packed[1]), _left(found, first, second) if left is None else left
    )


def _worth(operand: Operand | None) -> tuple[bool, int]:
    return (bool(operand.image), operand.column.bound) if operand else (False, 0)


def _left(found: Contraction, first: Operand, second: Operand) -> int:
    """img2col fills the left operand's rows, and Fixpipe wants the right one's axis contiguous."""
    for side, operand in enumerate((first, second)):
        if operand.image and not operand.transposed:
            return side
    contiguous = contiguous_axis(found.finish.targets[0], [*first.factor.own, *second.factor.own])
    if contiguous is None:
        return int(all(axis.bound == 1 for axis in first.factor.own))
    return int(contiguous in first.factor.own)


@dataclass(frozen=True)
class Finish:
    """Fixpipe stores `flow`. If that is not all, it goes to `buffer`, from which `rest` takes it."""

    flow: Outflow
    product: Product
    buffer: Buffer | None = None
    rest: Tile | None = None


def finish_of(
    found: Contraction, left: Operand, right: Operand, batch: Sequence[Axis], facts: Facts
) -> Finish:
    tile = found.finish
    tile = replace(tile, values=tuple(with_early_rounding(each, found.total) for each in tile.values))
    target, value = tile.targets[0], tile.values[0]
    facts = facts_in((*found.finish_path, tile), facts)
    free = [*batch, *left.factor.own, *right.factor.own]
    lane = column_lane(right, target)
    ends = {axis.variable: axis.extent for axis in tile.axes}
    same_box = set(ends) == {axis.variable for axis in free if axis.bound > 1} and len(tile.targets) == 1
    storable = same_box and is_storable(target, free[len(batch) :], lane, facts)
    adds_to = target if storable and in_gm(target.source) else None
    flow = outflow_of(value, found.total, adds_to, lambda read: _is_bias(read, found, right, lane))
    if len(tile.values) > 1:
        flow = Outflow(found.total, found.total)
    if storable and flow.value is value:
        return Finish(flow, Product(left, right, target, flow.bias, ends))
    axes = [axis for axis in (tile.axes if storable else free) if axis.bound > 1]
    if storable:  # In the target's order, so that the Vector cores need not rearrange it.
        axes.sort(
            key=lambda axis: max(at for at, arg in enumerate(target.args) if mentions(arg, [axis.variable]))
        )
    axes.sort(key=lambda axis: axis.variable is lane.variable)
    buffer = Buffer(f"{tile.stage}_sum", tuple(index(axis.bound) for axis in axes), flow.value.dtype)
    element = Read(buffer, (axis.variable for axis in axes))
    rest = replace(tile, unit="vector", role="compute", values=substitute(tile.values, {flow.value: element}))
    return Finish(flow, Product(left, right, element, flow.bias, ends), buffer, rest)


def _is_bias(read: Read, found: Contraction, right: Operand, lane: Axis) -> bool:
    """Whether `read` is one row of values that the bias table can hold throughout the sum."""
    own = right.factor.own
    inner = {axis.variable for axis in found.finish.axes}.difference(axis.variable for axis in own)
    for path in (found.path, found.finish_path):
        inner.update(each.variable for each in controls(path[found.scope :]) if isinstance(each, Loop))
    used = leaves(read).union(*(leaves(axis.extent) for axis in own))
    if (
        right.image
        or not in_gm(read.source)
        or any(isinstance(leaf, Variable) and leaf in inner for leaf in used)
    ):
        return False
    if right.turns_in_squares and len(own) > 1:
        return False
    width = math.prod(
        round_up(axis.bound, 2 * FRACTAL if right.turns_in_squares else FRACTAL)
        if axis == lane
        else axis.bound
        for axis in own
    )
    return width <= BIAS_TABLE and is_box(read, own, lane)
