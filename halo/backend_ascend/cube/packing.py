"""Has the Vector cores prepare an operand that the memory engine cannot load as it is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.nests import guard, nonempty, repeat, substituted
from halo.backend_ascend.cube.operands import Factor
from halo.backend_ascend.cube.products import address_of
from halo.backend_ascend.cube.regions import Region, gather
from halo.lang.indexing import Poly, at, index, is_op, mentions, poly
from halo.lang.nodes import Node, Read, Variable, reads_in, walk
from halo.lang.text import describe
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis, Block, Buffer, If, Loop, Tile

_INTEGERS = ("int32", "int64")


@dataclass(frozen=True)
class Site:
    """A place outside the loops `nest`, where `facts` hold."""

    nest: tuple[Loop | If, ...]
    facts: Facts


@dataclass(frozen=True)
class Packed:
    """`body` fills `buffer` with all that the tiles inside its site take; `factor` reads it there."""

    buffer: Buffer
    body: Block
    factor: Factor


@dataclass(frozen=True)
class _Coordinate:
    """A dimension of the packed buffer: the axis that fills it, and the index at which the tile reads it."""

    axis: Axis
    position: Poly
    window: bool = False


def pack(factor: Factor, product: Tile, column: Axis | None, site: Site, *, images: bool) -> Packed:
    """Pack `factor` of the tile `product`. If it is summed along its contiguous axis, that is `column`.

    With `images`, overlapping windows are packed as the image that they slide over.
    """
    name = next((read.source.name for read in reversed(reads_in(factor.value))), product.stage)
    region = gather(f'the operand "{name}"', index_forms(factor.value), factor.axes, site.nest, site.facts)
    value = region.over_box(factor.value)
    in_tile = {axis.variable for axis in factor.axes}
    coordinates = [
        _Coordinate(axis, region.position[axis.variable] + (axis.variable if axis.variable in in_tile else 0))
        for axis in region.axes
        if axis.bound > 1
    ]
    summed = {each.axis.variable for each in coordinates if mentions(each.position, factor.summing)}
    channel = None
    if images:
        value, coordinates, channel = _as_image(value, coordinates, summed, factor)
    last = channel or _contiguous(value, factor, column)
    coordinates = _ordered(coordinates, last, summed, in_tile)
    leading = [region.box_number] * (region.boxes > 1)
    shape = [*[region.boxes] * len(leading), *(each.axis.bound for each in coordinates)]
    buffer = Buffer(f"{name}_packed", tuple(map(index, shape)), value.dtype)
    axes = tuple(each.axis for each in coordinates)
    target = Read(buffer, [*map(index, leading), *(axis.variable for axis in axes)])
    formula = f"{describe(factor.value)}, laid out for the Cube"
    tile = Tile(
        product.stage,
        "vector",
        "compute",
        axes,
        (target,),
        (value,),
        formula=formula,
        location=product.location,
    )
    read = Read(buffer, map(index, [*leading, *(each.position for each in coordinates)]))
    return Packed(buffer, _where_needed(tile, region, site.facts), replace(factor, value=read))


def index_forms(value: Node) -> list[Poly]:
    """The integer expressions through which alone `value` depends on variables."""
    forms: list[Poly] = []
    for node in walk([value], lambda node: not _is_index(node)):
        if isinstance(node, Read):
            forms += map(poly, node.args)
        elif _compares_indices(node):
            forms.append(poly(node.args[0]) - node.args[1])
        elif _is_index(node):
            forms.append(poly(node))
    return [form for form in dict.fromkeys(forms) if form.constant is None]


def linear_forms(value: Node) -> Iterator[Poly]:
    """`index_forms`, and the dividends in them."""
    pending = index_forms(value)
    while pending:
        form = pending.pop(0)
        yield form
        pending += [poly(atom.args[0]) for atom in form.atoms if is_op(atom, "floordiv", "mod")]


def _is_index(node: Node) -> bool:
    if isinstance(node, Variable | Read) or _compares_indices(node):
        return True
    return node.dtype in _INTEGERS and is_op(
        node, "add", "sub", "mul", "neg", "floordiv", "mod", "min", "max"
    )


def _compares_indices(node: Node) -> bool:
    return is_op(node, "lt", "le", "eq", "ne") and node.args[0].dtype in _INTEGERS


def _where_needed(tile: Tile, region: Region, facts: Facts) -> Block:
    for control in region.repeated:
        facts = facts.inside(control)
    return repeat(region.repeated, guard(nonempty(region.axes), (tile,), facts))


def _as_image(
    value: Node, coordinates: list[_Coordinate], summed: set[Variable], factor: Factor
) -> tuple[Node, list[_Coordinate], Variable | None]:
    """Join each pixel axis with its tap axis. That needs an axis of channels, which is returned."""
    joined: list[_Coordinate] = []
    rest, image = list(coordinates), value
    own_points = summed_points = 1
    for form in linear_forms(value):
        moving = [each for each in rest if mentions(form, [each.axis.variable])]
        if (
            len(joined) == 2
            or len(moving) != 2
            or len({each.axis.variable in summed for each in moving}) != 2
        ):
            continue
        moving.sort(key=lambda each: each.axis.variable in summed)
        if found := _joined(image, form, *moving) or _joined(image, form, *moving[::-1]):
            image = found[0]
            joined.append(found[1])
            own_points, summed_points = (
                own_points * moving[0].axis.bound,
                summed_points * moving[1].axis.bound,
            )
            rest = [each for each in rest if each not in moving]
    still = [each.axis.variable for each in rest]
    channels = [axis for axis in (*factor.summed, *factor.own) if axis.variable in still]
    if not joined or not channels:
        return value, coordinates, None
    # Taps are few and pixels many. The channels go with the taps, and a batch of images with the pixels.
    channels.sort(key=lambda axis: ((axis in factor.summed) == (own_points >= summed_points), axis.bound))
    return image, [*rest, *joined], channels[-1].variable


def _joined(
    value: Node, form: Poly, strided: _Coordinate, dense: _Coordinate
) -> tuple[Node, _Coordinate] | None:
    """One coordinate `step * strided + dense`, if `value` depends on the two only through that."""
    outer, inner = strided.axis, dense.axis
    factor = form.coefficient(outer.variable)
    step = (factor and factor.constant) or 0
    moved = {outer.variable: poly(0), inner.variable: poly(outer.variable) * step + inner.variable}
    if step < 1 or any(at(each, moved) != each for each in index_forms(value)):
        return None
    extent = (poly(outer.extent) - 1) * step + inner.extent
    axis = Axis(inner.variable, index(extent), (outer.bound - 1) * step + inner.bound)
    return substituted([value], {outer.variable: 0})[0], _Coordinate(
        axis, strided.position * step + dense.position, True
    )


def _contiguous(value: Node, factor: Factor, column: Axis | None) -> Variable:
    """The axis to lay last: that of the largest source, if the Cube can use it, to spare a transposition."""
    allowed = [axis for axis in (*factor.own, *([column] if column else factor.summed)) if axis.bound > 1]
    reads = sorted(
        reads_in(value), key=lambda read: -sum(mentions(read, [axis.variable]) for axis in factor.axes)
    )
    for axis in allowed:
        if reads and axis.bound >= 16 and address_of(reads[0]).coefficient(axis.variable) == 1:
            return axis.variable
    return (column or max(factor.summed, key=lambda axis: axis.bound)).variable


def _ordered(
    coordinates: Sequence[_Coordinate], last: Variable, summed: set[Variable], in_tile: set[Variable]
) -> list[_Coordinate]:
    def rank(each: _Coordinate) -> tuple[bool, ...]:
        variable = each.axis.variable
        if each.window:
            return False, True
        return variable is last, False, variable in in_tile, (variable in summed) == (last in summed)

    return sorted(coordinates, key=rank)
