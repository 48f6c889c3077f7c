"""Recognises an operand that img2col can load: windows that slide over an image of channels."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.dimensions import unit_axis, within
from halo.backend_ascend.cube.nests import variables_of
from halo.backend_ascend.cube.products import FRACTAL
from halo.lang.indexing import (
    Poly,
    all_of,
    at,
    ceildiv,
    conjuncts,
    constant,
    index,
    is_op,
    leaves,
    maximum,
    mentions,
    minimum,
    poly,
)
from halo.lang.nodes import Node, Read, Variable
from halo.schedule.conditions import slack_of
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis

MOST_STRIDE = 63
MOST_PADDING = 255  # Also the most taps and the largest dilation.
MOST_PIXELS = 32767
MOST_COLUMNS = 65535  # Channels times taps.


@dataclass(frozen=True)
class Slide:
    """The index `start + stride * pixel + dilation * tap` of one dimension; outside its limits lie zeros."""

    dimension: int | None  # None for the height of an image that is one row.
    start: Poly
    pixel: Axis
    stride: int
    tap: Axis
    dilation: int
    lowest: Poly
    end: Poly
    padded: bool = False

    @property
    def span(self) -> Poly:
        return (poly(self.pixel.extent) - 1) * self.stride + (poly(self.tap.extent) - 1) * self.dilation + 1

    @property
    def longest(self) -> int:
        return (self.pixel.bound - 1) * self.stride + (self.tap.bound - 1) * self.dilation + 1

    def stored(self, facts: Facts) -> tuple[Poly, Poly]:
        """The first index that is not padding, and the one after the last."""
        first = facts.simplify(maximum(self.start, self.lowest))
        return first, facts.simplify(minimum(self.start + self.span, self.end))


@dataclass(frozen=True)
class Windows:
    """The windows that a box of axes reads. Unless `present` holds, all of them are zeros.

    With a `raster`, that one axis runs through the pixels row by row, from pixel number `skipped`.
    """

    height: Slide
    width: Slide
    present: Node
    raster: Axis | None = None
    skipped: Poly = poly(0)  # noqa: RUF009 - immutable

    @property
    def pixels(self) -> list[Axis]:
        """The axes of the box that choose a window, outermost first."""
        if self.raster:
            return [self.raster]
        return [slide.pixel for slide in (self.height, self.width) if slide.pixel.bound > 1]

    @property
    def taps(self) -> list[Axis]:
        return [slide.tap for slide in (self.height, self.width) if slide.tap.bound > 1]


@dataclass(frozen=True)
class Image:
    """Windows slide along `dimensions` of a tensor. The variables in `summed` are those of the sum.

    In a convolution the sum runs over channels and taps; in the gradient of its weights, over pixels.
    """

    dimensions: tuple[int, ...]
    summed: frozenset[Variable]
    sums_pixels: bool

    def windows(
        self, read: Read, inside: Node, axes: Sequence[Axis], summed: Collection[Node] = ()
    ) -> Windows | None:
        """The windows over `axes`, of which those in `summed` count as summed too."""
        is_pixel = {
            axis.variable: (axis.variable in self.summed or axis.variable in summed) == self.sums_pixels
            for axis in axes
        }
        indices = [poly(read.args[dimension]) for dimension in self.dimensions]
        rest = [arg for dimension, arg in enumerate(read.args) if dimension not in self.dimensions]
        sliding = [variable for variable in is_pixel if any(mentions(each, [variable]) for each in indices)]
        limits = _limits(inside, indices, list(is_pixel))
        if limits is None or any(mentions(arg, sliding) for arg in rest):
            return None
        raster, skipped, indices, grid = _without_raster(indices, [a for a in axes if is_pixel[a.variable]])
        is_pixel |= dict.fromkeys(variables_of(grid), True)
        slides = [
            _slide(read, dimension, position, [*axes, *grid], is_pixel, limits.ranges[number])
            for number, (dimension, position) in enumerate(zip(self.dimensions, indices, strict=True))
        ]
        one_row = Slide(None, poly(0), unit_axis(), 1, unit_axis(), 1, poly(0), poly(1))
        height, width = [one_row, *slides][-2:]
        if not height or not width or height.pixel is width.pixel or height.tap is width.tap:
            return None
        if raster and [height.pixel, width.pixel] != grid:
            return None
        fits = max(height.longest, width.longest, height.pixel.bound * width.pixel.bound) <= MOST_PIXELS
        return Windows(height, width, limits.present, raster, skipped) if fits else None


def sliding_dimensions(
    read: Read,
    inside: Node,
    pixels: Collection[Variable],
    taps: Collection[Variable],
    in_tile: Collection[Variable],
) -> tuple[int, ...]:
    """The dimensions of `read` that windows slide along, if it reads windows at all."""
    tested = [slack for part in conjuncts(inside) if (slack := slack_of(part)) is not None]
    needed: list[int] = []
    useful: list[int] = []
    possible: list[int] = []
    for dimension, position in enumerate(map(poly, read.args)):
        found = leaves(position)
        moving = [variable for variable in (*pixels, *taps) if variable in found]
        padded = bool(moving) and any(
            not mentions(slack - position, moving) or not mentions(slack + position, moving)
            for slack in tested
        )
        own_pixels, own_taps = (found.intersection(each) for each in (pixels, taps))
        strided = any(
            within(position.coefficient(each) or 0, 2, MOST_STRIDE)
            for each in moving
            if each in pixels and each in in_tile
        )
        if padded or (own_pixels and own_taps):
            (needed if found.intersection(in_tile) else useful).append(dimension)
        elif own_pixels.intersection(in_tile) or any(
            is_op(atom, "mod") for atom in position.atoms if own_pixels
        ):
            (useful if strided or _strided_raster(position) else possible).append(dimension)
    if not needed and not useful:
        return ()
    return tuple(sorted([*needed, *useful[::-1], *possible[::-1]][: max(2, len(needed))]))


def padding_fits(windows: Windows, read: Read, facts: Facts) -> bool:
    """Whether the instruction's fields can hold the padding; `facts` hold at the points of the tile."""
    for slide in (windows.height, windows.width):
        room = MOST_PADDING - (FRACTAL - 1) * slide.stride * (slide is windows.width and not windows.raster)
        reaches = []
        if slide.dimension is not None and slide.padded:
            position = read.args[slide.dimension]
            reaches = [facts.range(each)[1] for each in (slide.lowest - position, 1 - slide.end + position)]
        if any(reach is None or reach > room for reach in (0, *reaches)):
            return False
    return True


def _strided_raster(position: Poly) -> bool:
    return any(
        len(term) == 1 and is_op(term[0], "mod") and factor > 1 for term, factor in position.terms.items()
    )


@dataclass
class _Limits:
    ranges: list[tuple[list[Poly], list[Poly]]]  # For each index, its lower limits and its ends.
    present: Node


def _limits(inside: Node, indices: Sequence[Poly], variables: Sequence[Variable]) -> _Limits | None:
    ranges: list[tuple[list[Poly], list[Poly]]] = [([], []) for _ in indices]
    uniform = []
    for part in conjuncts(inside):
        slack = slack_of(part)
        if not mentions(part, variables):
            uniform.append(part)
            continue
        if slack is None:
            return None
        for position, (lows, ends) in zip(indices, ranges, strict=True):
            if not mentions(slack - position, variables):
                lows.append(position - slack)
                break
            if not mentions(slack + position, variables):
                ends.append(position + slack + 1)
                break
        else:
            return None
    return _Limits(ranges, all_of(uniform))


def _without_raster(
    indices: list[Poly], pixels: Sequence[Axis]
) -> tuple[Axis | None, Poly, list[Poly], list[Axis]]:
    """Turn the indices `p // W` and `p % W` of a fused pixel axis into a row axis and a column axis."""
    for atom in indices[-1].atoms if len(indices) == 2 else ():
        axis = next((axis for axis in pixels if mentions(atom, [axis.variable])), None)
        width = constant(atom.args[1]) if is_op(atom, "mod") else None
        if axis is None or not width or poly(atom.args[0]).coefficient(axis.variable) != 1:
            continue
        number = poly(atom.args[0])
        first = number - axis.variable
        # The instruction starts on a whole fractal of pixels, so the image starts on a row that does.
        rows = FRACTAL // math.gcd(FRACTAL, width)
        top = first // (width * rows) * rows
        most = -(-axis.bound // width) + (0 if first.constant == 0 else rows)
        row = Axis(Variable("row"), index(ceildiv(first + axis.extent, width) - top), most)
        column = Axis(Variable("column"), index(width), width)
        quotient = next((each for each in (number // width).atoms if mentions(each, [axis.variable])), None)
        values = {atom: poly(column.variable)}
        if quotient is not None:
            values[quotient] = top + row.variable - (number // width - quotient)
        return axis, first - top * width, [at(each, values) for each in indices], [row, column]
    return None, poly(0), indices, []


def _slide(
    read: Read,
    dimension: int,
    position: Poly,
    axes: Sequence[Axis],
    is_pixel: dict[Variable, bool],
    limits: tuple[list[Poly], list[Poly]],
) -> Slide | None:
    assert read.source.shape is not None
    lows, ends = limits
    lowest, end = maximum(0, *lows), minimum(read.source.shape[dimension], *ends)
    slide = Slide(dimension, position, unit_axis(), 1, unit_axis(), 1, lowest, end, bool(lows or ends))
    for axis in axes:
        factor = position.coefficient(axis.variable)
        if factor == 0:
            continue
        pixel = is_pixel[axis.variable]
        taken = (slide.pixel if pixel else slide.tap).bound > 1
        if factor is None or taken or not within(factor, 1, MOST_STRIDE if pixel else MOST_PADDING):
            return None
        start = slide.start - factor * axis.variable
        if pixel:
            slide = replace(slide, start=start, pixel=axis, stride=factor.offset)
        else:
            slide = replace(slide, start=start, tap=axis, dilation=factor.offset)
    return slide if slide.tap.bound <= MOST_PADDING else None
