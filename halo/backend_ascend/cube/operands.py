"""The two operands of a product, as the memory engine can load them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from halo.backend_ascend.cube.copies import is_box
from halo.backend_ascend.cube.images import Image, Windows, padding_fits, sliding_dimensions
from halo.backend_ascend.cube.products import padded_read
from halo.backend_ascend.program import BYTES
from halo.lang.indexing import TRUE, all_of, conjuncts, index, mentions, minimum, poly
from halo.lang.nodes import Node, Read, Variable
from halo.schedule.conditions import slack_of
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis, If, Loop


@dataclass(frozen=True)
class Factor:
    """One side of a product: `value` over the axes that it has to itself and those that are summed.

    `nest` is what lies between its copy into L1 and the tile; `summing` are all variables of the sum.
    """

    value: Node
    own: tuple[Axis, ...]
    summed: tuple[Axis, ...]
    nest: tuple[Loop | If, ...]
    summing: frozenset[Variable] = field(repr=False)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (*self.own, *self.summed)


@dataclass(frozen=True)
class Operand:
    """`read`, or 0 unless `inside`. It is contiguous along `column`, which L1 cuts into blocks."""

    factor: Factor
    read: Read
    inside: Node
    column: Axis
    image: Image | None = None
    windows: Windows | None = None  # Those of one tile.

    @property
    def transposed(self) -> bool:
        """Whether the way into L0 must turn it: there a fractal's rows run along the sum."""
        return self.column not in self.factor.summed

    @property
    def turns_in_squares(self) -> bool:
        """Whether it is transposed and its fractals are not square, which restricts the instructions."""
        return self.transposed and BYTES[self.read.dtype] != 2

    @property
    def lanes(self) -> list[Axis]:
        """The axes that must lie within a fractal."""
        return [self.column, *(self.windows.pixels[-1:] if self.windows else ())]


def as_operand(factor: Factor, facts: Facts, *, images: bool = True) -> Operand | None:
    """How `factor` can be loaded, or None if the Vector cores must prepare it."""
    found = padded_read(factor.value)
    if found is None:
        return None
    read, inside = found[0], facts.reduced(found[1])
    columns = sorted(factor.axes, key=lambda axis: -axis.bound)
    for column in columns:
        if column.bound > 1 and is_box(read, [column], column):
            rest = [axis for axis in columns if axis.bound == 1]
            return _along(factor, read, inside, column, facts, images) or _plain(factor, read, inside, rest)
    return _plain(factor, read, inside, [axis for axis in columns if axis.bound == 1])


def patch_of(read: Read, windows: Windows, rows: Node, columns: Node) -> Read:
    """`read` at this row and column of its image."""
    indices = list(read.args)
    for slide, position in ((windows.height, rows), (windows.width, columns)):
        if slide.dimension is not None:
            indices[slide.dimension] = position
    return Read(read.source, indices)


def is_patch(read: Read, windows: Windows, axes: Sequence[Axis], column: Axis) -> bool:
    """Whether the image under `windows` is a box that can be copied."""
    sliding = [*windows.pixels, *windows.taps]
    rest = [axis for axis in axes if axis not in sliding]
    return column in rest and is_box(patch_of(read, windows, index(0), index(0)), rest, column)


def clipped(axes: Sequence[Axis], inside: Node) -> tuple[list[Axis], Node] | None:
    """The points of a box at which `inside` holds, if that only cuts axes short, and a condition on all."""
    extents, uniform = {axis.variable: poly(axis.extent) for axis in axes}, []
    for part in conjuncts(inside):
        moving, slack = [each for each in extents if mentions(part, [each])], slack_of(part)
        if not moving:
            uniform.append(part)
        elif len(moving) == 1 and slack is not None and not mentions(slack + moving[0], moving):
            extents[moving[0]] = minimum(extents[moving[0]], slack + moving[0] + 1)
        else:
            return None
    return [replace(axis, extent=index(extents[axis.variable])) for axis in axes], all_of(uniform)


def _plain(factor: Factor, read: Read, inside: Node, columns: Sequence[Axis]) -> Operand | None:
    if clipped(factor.axes, inside) is None:
        return None
    return next(
        (Operand(factor, read, inside, each) for each in columns if is_box(read, factor.axes, each)), None
    )


def _along(
    factor: Factor, read: Read, inside: Node, column: Axis, facts: Facts, images: bool
) -> Operand | None:
    sums_pixels = column not in factor.summed
    in_tile = [axis.variable for axis in factor.axes if axis.bound > 1]
    moving = [*in_tile, *(each.variable for each in factor.nest if isinstance(each, Loop))]
    pixels = [each for each in moving if (each in factor.summing) == sums_pixels]
    taps = [each for each in moving if each not in pixels]
    slides = sliding_dimensions(read, TRUE, pixels, taps, in_tile)
    if not slides and (plain := _plain(factor, read, inside, [column])):
        return plain
    dimensions = sliding_dimensions(read, inside, pixels, taps, in_tile)
    if any(mentions(read.args[each], [column.variable]) for each in dimensions):
        # Windows along the contiguous axis are overlapping rows, which a plain copy can gather.
        sliding = any(axis is not column and mentions(read.args[-1], [axis.variable]) for axis in factor.axes)
        return None if sliding and len(factor.summed) > 1 else _plain(factor, read, inside, [column])
    if images and 1 <= len(dimensions) <= 2 and not (sums_pixels and BYTES[read.dtype] == 1):
        image = Image(dimensions, factor.summing, sums_pixels)
        windows = image.windows(read, inside, factor.axes)
        usable = windows and windows.pixels and is_patch(read, windows, factor.axes, column)
        if windows and usable and padding_fits(windows, read, facts):
            return Operand(factor, read, inside, column, image, windows)
    return _plain(factor, read, inside, [column])
