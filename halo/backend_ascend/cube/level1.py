"""An operand's copy in L1: its layout, and the instructions that make it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend import program
from halo.backend_ascend.cube.copies import copy_box, is_box, zeros
from halo.backend_ascend.cube.dimensions import Dimension
from halo.backend_ascend.cube.images import MOST_COLUMNS, MOST_PIXELS, Slide, Windows
from halo.backend_ascend.cube.nests import facts_in, nonempty, variables_of
from halo.backend_ascend.cube.operands import Operand, clipped, is_patch, patch_of
from halo.backend_ascend.cube.products import FRACTAL, address_of, block_width
from halo.backend_ascend.cube.regions import Region, gather
from halo.backend_ascend.program import Local, round_up, view
from halo.backend_ascend.program.rewriting import instantiate
from halo.lang.indexing import (
    FALSE,
    TRUE,
    Poly,
    all_of,
    at_most,
    ceildiv,
    conjuncts,
    constant,
    index,
    mentions,
    negate,
    poly,
)
from halo.lang.nodes import Node, Read, Variable
from halo.schedule.conditions import slack_of
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis, If, Loop


@dataclass(frozen=True)
class Staged:
    """An operand in L1. `pitches` count blocks, along each axis of the tile; that of the column is per block.

    `start` is the block at which a tile starts. For a windowed operand it is that of the tile's image.
    """

    local: Local
    region: Region
    read: Read  # Over the region.
    axes: tuple[Axis, ...]  # Those of `read`.
    code: program.Block
    pitches: Mapping[Variable, Poly]
    start: Poly
    image: StagedImage | None = None


@dataclass(frozen=True)
class StagedImage:
    """The image that L1 holds, the padding that completes it, and a tile's place among its windows."""

    windows: Windows
    height: Poly
    width: Poly
    padding: tuple[Poly, Poly, Poly, Poly]  # Left, right, top, bottom.
    row_stride: int
    exists: Node  # Otherwise all windows are padding.
    channels: Poly
    row_length: Poly  # In windows, those that only round it up to whole fractals included.
    pixel_count: Poly
    first_pixel: Poly
    first_block: Poly


def stage(
    operand: Operand, rows: Dimension, columns: Dimension, nest: Sequence[Loop | If], facts: Facts
) -> Staged:
    """Copy what the iterations of `nest` read of `operand`, whose rows and columns these dimensions are."""
    if operand.image:
        return _stage_image(operand, rows, columns, nest, facts)
    width, column = block_width(operand.read.dtype), columns.lane.variable

    def accept(region: Region) -> bool:
        read = region.over_box(operand.read)
        is_clipped_box = clipped(region.axes, region.over_box(operand.inside)) is not None
        return isinstance(read, Read) and is_box(read, region.axes, _axis(region, column)) and is_clipped_box

    granules = _granules(operand, rows, columns)
    axes = (*columns.order, *rows.others, rows.lane)
    signature = [address_of(operand.read), *_limits(operand)]
    region = gather(_what(operand), signature, axes, nest, facts, granules=granules, accept=accept)
    sizes = {axis.variable: axis.bound for axis in region.axes}
    for lane in (column, rows.lane.variable):
        sizes[lane] = round_up(sizes[lane], granules[lane])
    sizes[column] //= width
    pitches, box = _pitches({variable: poly(size) for variable, size in sizes.items()})
    local = _local(
        operand, region, box.offset, [size * (width if v is column else 1) for v, size in sizes.items()]
    )
    read = region.over_box(operand.read)
    inside = clipped(region.axes, region.over_box(operand.inside))
    assert isinstance(read, Read) and inside
    stored, present = inside
    code = _copy(
        read, stored, column, local, box, pitches, region, all_of([present, *nonempty(stored)]), facts
    )
    if operand.inside is not TRUE:
        whole = [at_most(axis.extent, part.extent) for axis, part in zip(region.axes, stored, strict=True)]
        code = (*_zeroing(local, box, region, all_of([present, *whole]), facts), *code)
    moved = [region.position[each] // (width if each is column else 1) * pitches[each] for each in sizes]
    return Staged(local, region, read, tuple(stored), code, pitches, sum(moved, region.box_number * box))


def _stage_image(
    operand: Operand, rows: Dimension, columns: Dimension, nest: Sequence[Loop | If], facts: Facts
) -> Staged:
    image, tile = operand.image, operand.windows
    assert image and tile
    width, column = block_width(operand.read.dtype), columns.lane.variable

    def windows_of(region: Region) -> Windows | None:
        summed = [variable for variable, step in region.position.items() if mentions(step, image.summed)]
        read = region.over_box(operand.read)
        assert isinstance(read, Read)
        found = image.windows(read, region.over_box(operand.inside), region.axes, summed)
        if found is None or not is_patch(read, found, region.axes, _axis(region, column)):
            return None
        return found if _tile_is_one_window(tile, found, columns, region) else None

    def accept(region: Region) -> bool:
        found = windows_of(region)
        return found is not None and _is_within_reach(found, columns, region, width)

    signature = [*operand.read.args, *_limits(operand)]
    axes, granules = (*rows.order, *columns.order), _granules(operand, rows, columns)
    region = gather(_what(operand), signature, axes, nest, facts, granules=granules, accept=accept)
    windows, read = windows_of(region), region.over_box(operand.read)
    assert windows and isinstance(read, Read)
    inner = facts_in(region.repeated, facts).assuming(all_of(nonempty(region.axes)))
    down, across = _Stretch.of(windows.height, inner, skips=True), _Stretch.of(windows.width, inner)
    sliding = [axis.variable for axis in (*windows.pixels, *windows.taps)]
    channels = [_axis(region, axis.variable) for axis in columns.order if axis.variable not in sliding]
    images = [axis for axis in region.axes if axis.variable not in sliding and axis not in channels]
    patch = (*images, *channels, down.axis, across.axis)
    sizes = {axis.variable: ceildiv(axis.extent, width if axis.variable is column else 1) for axis in patch}
    most = [round_up(axis.bound, width if axis.variable is column else 1) for axis in patch]
    pitches, _ = _pitches(sizes)
    box = poly(math.prod(most) // width)
    local = _local(operand, region, box.offset, most)
    exists = inner.reduced(all_of([windows.present, *nonempty([down.axis, across.axis])]))
    read = patch_of(read, windows, down.position, across.position)
    if not columns.others and read.args[-1] is column and constant((read.source.shape or ())[-1]) == width:
        # Whole blocks move in long bursts, and Mmad leaves out the channels that are too many.
        patch = tuple(Axis(column, index(width), width) if a.variable is column else a for a in patch)
    code = _copy(read, patch, column, local, box, pitches, region, exists, facts)
    start = sum(
        (region.position[axis.variable] * pitches[axis.variable] for axis in images), region.box_number * box
    )
    staged = _describe(
        windows,
        down,
        across,
        exists,
        region,
        [(axis, sizes[axis.variable]) for axis in channels],
        column,
        width,
    )
    return Staged(local, region, read, patch, code, pitches, start, staged)


@dataclass(frozen=True)
class _Stretch:
    """The stored part of one dimension of an image: `axis` counts it, and it lies at `position`."""

    axis: Axis
    position: Node
    before: Poly
    after: Poly
    stride: int

    @classmethod
    def of(cls, slide: Slide, facts: Facts, *, skips: bool = False) -> _Stretch:
        variable = Variable("row" if skips else "column")
        first, end = slide.stored(facts)
        before, after = facts.simplify(first - slide.start), facts.simplify(slide.start + slide.span - end)
        if skips and slide.tap.bound == 1 and before == 0 and after == 0:  # No window has the rows between.
            axis = replace(slide.pixel, variable=variable)
            return cls(axis, index(first + poly(variable) * slide.stride), before, after, 1)
        size = (slide.end - slide.lowest).constant
        axis = Axis(variable, index(end - first), max(1, min(slide.longest, size or slide.longest)))
        return cls(axis, index(first + variable), before, after, slide.stride)


def _describe(
    windows: Windows,
    down: _Stretch,
    across: _Stretch,
    exists: Node,
    region: Region,
    channels: list[tuple[Axis, Poly]],
    column: Variable,
    width: int,
) -> StagedImage:
    def position(axis: Axis) -> Poly:
        return region.position.get(axis.variable, poly(0))

    height, row = windows.height.pixel, windows.width.pixel
    row_length = poly(row.extent)
    if len(windows.pixels) == 2:  # Each row is loaded by itself, and must start a fractal.
        row_length = ceildiv(row_length, FRACTAL) * FRACTAL
    right = across.after + (row_length - row.extent) * across.stride
    first_pixel = position(height) * row_length + position(row)
    if windows.raster:
        first_pixel = windows.skipped + position(windows.raster)
    first_block = poly(0)
    for axis, count in (*channels, *((tap, poly(tap.extent)) for tap in windows.taps)):
        first_block = first_block * count + position(axis) // (width if axis.variable is column else 1)
    return StagedImage(
        windows,
        poly(down.axis.extent),
        poly(across.axis.extent),
        (across.before, right, down.before, down.after),
        down.stride,
        exists,
        math.prod((count for _, count in channels), start=poly(width)),
        row_length,
        row_length * height.extent,
        first_pixel,
        first_block,
    )


def _tile_is_one_window(tile: Windows, staged: Windows, columns: Dimension, region: Region) -> bool:
    """Whether the tile's lanes of pixels, and all its columns, are consecutive among those of `staged`."""
    # A pixel that was merged with a loop over taps has become a tap, or the other way round.
    for own, all_staged in ((tile.pixels, staged.pixels), (tile.taps, staged.taps)):
        if not set(variables_of(own)) <= set(variables_of(all_staged)):
            return False
    if tile.pixels and staged.pixels[-1].variable is not tile.pixels[-1].variable:
        return False
    if not tile.pixels and staged.pixels:
        return False
    in_tile = {axis.variable: axis for axis in columns.order}
    taps = [axis.variable for axis in staged.taps]
    spread = False
    for variable in (*(each for each in in_tile if each not in taps), *taps):
        if spread and region.position[variable] != 0:
            return False
        spread = spread or (variable in in_tile and columns.most(in_tile[variable]) > 1)
    return True


def _is_within_reach(windows: Windows, columns: Dimension, region: Region, width: int) -> bool:
    """Whether the fields that say where img2col starts can name every pixel and column of `windows`."""
    channels = (_axis(region, axis.variable) for axis in columns.order)
    taps = [axis.variable for axis in windows.taps]
    depth = math.prod(
        round_up(axis.bound, width if axis.variable is columns.lane.variable else 1)
        for axis in (*(each for each in channels if each.variable not in taps), *windows.taps)
    )
    row = round_up(windows.width.pixel.bound, FRACTAL if len(windows.pixels) == 2 else 1)
    return depth <= MOST_COLUMNS and windows.height.pixel.bound * row <= MOST_PIXELS


def _granules(operand: Operand, rows: Dimension, columns: Dimension) -> dict[Variable, int]:
    width = block_width(operand.read.dtype)
    return {
        rows.lane.variable: max(FRACTAL, width if operand.transposed else 0),
        columns.lane.variable: max(width, FRACTAL if operand.transposed else 0),
    }


def _pitches(sizes: Mapping[Variable, Poly]) -> tuple[dict[Variable, Poly], Poly]:
    pitches, total = {}, poly(1)
    for variable in reversed(list(sizes)):
        pitches[variable] = total
        total *= sizes[variable]
    return pitches, total


def _local(operand: Operand, region: Region, blocks: int, shape: Sequence[int]) -> Local:
    dtype = operand.read.dtype
    layout = " x ".join(str(size) for size in (region.boxes, *shape) if size > 1)
    return Local(
        f"{operand.read.source.name}_l1",
        dtype,
        region.boxes * blocks * block_width(dtype),
        "L1",
        layout=layout,
    )


def _copy(
    read: Read,
    axes: Sequence[Axis],
    column: Variable,
    local: Local,
    box: Poly,
    pitches: Mapping[Variable, Poly],
    region: Region,
    exists: Node,
    facts: Facts,
) -> program.Block:
    facts = facts_in(region.repeated, facts)
    needed = facts.reduced(all_of([*nonempty(region.axes), exists]))
    target = view(local, "write", region.box_number * box * block_width(read.dtype))
    lane = next(axis for axis in axes if axis.variable is column)
    code = copy_box(read, axes, lane, target, pitches, facts.assuming(needed))
    return (program.Together(replayed(region, code if needed is TRUE else (program.If(needed, code),))),)


def _zeroing(local: Local, box: Poly, region: Region, is_whole: Node, facts: Facts) -> program.Block:
    """Fill with zeros each box that its copy will not cover."""
    is_short = facts_in(region.repeated, facts).reduced(negate(is_whole))
    if is_short is FALSE:
        return ()
    width = block_width(local.dtype)
    fill = zeros(local, region.box_number * box * width, box.offset * width)
    return (program.Together(replayed(region, (program.If(is_short, (fill,)),))),)


def _limits(operand: Operand) -> list[Poly | Node]:
    return [slack_of(part) or part for part in conjuncts(operand.inside) if part is not TRUE]


def replayed(region: Region, body: program.Block) -> program.Block:
    """`body` once for each box of `region`, in loops with variables of their own."""
    for control in reversed(region.repeated):
        if isinstance(control, If):
            body = (program.If(control.condition, body),)
        else:
            body = (program.loop(control.variable, control.stop, body, control.start),)
    return instantiate(body, {})


def _axis(region: Region, variable: Variable) -> Axis:
    return next(axis for axis in region.axes if axis.variable is variable)


def _what(operand: Operand) -> str:
    return f'the copy of "{operand.read.source.name}" in L1'
