"""Loads one tile of an operand from L1 into the layout that `Mmad` reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.copies import zeros
from halo.backend_ascend.cube.dimensions import Dimension, Run, coalesced, fields, looped, take_longest
from halo.backend_ascend.cube.level1 import Staged
from halo.backend_ascend.cube.operands import Operand
from halo.backend_ascend.cube.products import FRACTAL, block_width
from halo.backend_ascend.program import (
    BYTES,
    Array,
    Block,
    Call,
    If,
    Local,
    Struct,
    Value,
    View,
    round_up,
    view,
)
from halo.lang.indexing import FALSE, TRUE, Index, Poly, at_most, ceildiv, index, minimum, poly
from halo.lang.nodes import Const
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis

# Loads move bits, and every release of the toolkit has them for these types.
_CARRIERS = {1: ("int8", "int8_t"), 2: ("float16", "half"), 4: ("float32", "float")}


@dataclass(frozen=True)
class Side:
    """The left operand, whose fractals run along the sum, or the right, whose fractals run across it."""

    operand: Operand
    left: bool
    own: Dimension
    summed: Dimension

    @property
    def rows(self) -> Dimension:
        return self.summed if self.operand.transposed else self.own

    @property
    def columns(self) -> Dimension:
        return self.own if self.operand.transposed else self.summed

    @property
    def size(self) -> int:
        """The elements that a tile takes in L0."""
        return self.own.capacity * round_up(self.summed.capacity, FRACTAL if self.operand.transposed else 1)

    def pitch(self, dimension: Dimension, axis: Axis) -> Poly:
        """The fractals in L0 from one value of a digit to the next."""
        if self.left:
            return dimension.pitch(axis) * (self.summed.groups if dimension is self.own else 1)
        return dimension.pitch(axis) * (1 if dimension is self.own else self.own.padded // FRACTAL)


def load(side: Side, staged: Staged, target: Local, offset: Poly, facts: Facts) -> Block:
    loader = _Loader(side, staged, target, offset, facts)
    if staged.image:
        return loader.windows()
    if side.operand.turns_in_squares:
        return loader.byte_squares() if BYTES[target.dtype] == 1 else loader.as_image()
    return loader.fractals()


@dataclass
class _Loader:
    """Runs count blocks in L1 and fractals in L0."""

    side: Side
    staged: Staged
    target: Local
    offset: Poly
    facts: Facts

    def fractals(self) -> Block:
        runs = coalesced([*self._runs(self.side.rows), *self._runs(self.side.columns)])
        inner = take_longest(runs) or Run("", poly(1), 1, poly(0), poly(1))
        side = self.side
        if runs and not side.own.others and not side.summed.others and (side.left or side.operand.transposed):
            return self.as_image()  # One instruction in place of a loop, so that issue runs further ahead.
        is_full = self.facts.reduced(at_most(side.own.capacity, side.own.padded))
        if runs and not side.own.others and is_full not in (TRUE, FALSE):
            lane = replace(side.own.lane, extent=index(side.own.lane.bound))
            full = replace(self, side=replace(side, own=Dimension(lane, (lane,), side.own.granule)))
            if len(coalesced([*full._runs(full.side.rows), *full._runs(full.side.columns)])) == 1:
                return (If(is_full, full.fractals(), self._in_runs(runs, inner)),)
        return self._in_runs(runs, inner)

    def _in_runs(self, runs: list[Run], inner: Run) -> Block:
        params = fields(
            "LoadData2DParams",
            (0, "uint16"),
            (inner.count, "uint8"),
            (inner.source // FRACTAL, "uint16"),
            (0, "uint8"),
            (inner.target - 1, "uint16"),
            (self.side.operand.transposed, "bool"),
            (0, "uint8"),
        )
        return looped(runs, self.staged.start, 0, lambda at, to: [self._call("LoadData", at, to, params)])

    def byte_squares(self) -> Block:
        """int8 turns in squares of 32. The two fractals of one differ in the operand's own axis."""
        own, summed, square = self.side.own, self.side.summed, 2 * FRACTAL
        pitch = self.staged.pitches[own.lane.variable]
        down = Run(summed.lane.variable.name, summed.groups, summed.most(summed.lane), poly(square), poly(1))
        across = Run(own.lane.variable.name, own.groups, own.most(own.lane), pitch, summed.groups * 2)
        if self.side.left:
            inner, outer, gap = down, across, summed.groups - 1
        else:
            inner, outer, gap = replace(across, target=poly(2)), replace(down, target=own.groups * 2), poly(0)
        counts = (0, "uint16"), (inner.count, "uint8"), (inner.source // square, "uint16")
        params = fields("LoadData2dTransposeParams", *counts, (inner.target - 1, "uint16"), (gap, "uint16"))
        start = self.staged.start
        return looped(
            coalesced([outer]), start, 0, lambda at, to: [self._call("LoadDataWithTranspose", at, to, params)]
        )

    def as_image(self) -> Block:
        """A plain matrix is an image of one row, with a window for each pixel."""
        rows, columns, width = self.side.rows.lane, self.side.columns.lane, block_width(self.target.dtype)
        first = self.staged.region.position[rows.variable]
        channels, count = ceildiv(columns.extent, width) * width, ceildiv(rows.extent, FRACTAL) * FRACTAL
        image = [0, 0, 0, 0], 1, self.staged.pitches[columns.variable], channels
        params = self._image_params(*image, (channels, count, 0, first), [1] * 6)
        return (self._call("LoadData", self.staged.start - first, poly(0), params),)

    def windows(self) -> Block:
        side, image, width = self.side, self.staged.image, block_width(self.target.dtype)
        assert image is not None
        height, across = image.windows.height, image.windows.width
        shape = (
            across.stride,
            image.row_stride,
            across.tap.extent,
            height.tap.extent,
            across.dilation,
            height.dilation,
        )
        columns = (
            side.columns.padded if not side.operand.turns_in_squares else ceildiv(side.own.lane.extent, 8) * 8
        )
        by_rows: list[Run] = []

        def lanes(source: Poly, target: Poly, first: Poly) -> Call:
            count = self.facts.simplify(
                minimum(ceildiv(side.rows.lane.extent, FRACTAL) * FRACTAL, image.pixel_count - first)
            )
            window = columns, count, image.first_block * width, first
            params = self._image_params(
                image.padding, image.height, image.width, image.channels, window, shape
            )
            return self._call("LoadData", source, target, params)

        def one_image(source: Poly, target: Poly) -> Block:
            return looped(
                by_rows, image.first_pixel, target, lambda first, target: [lanes(source, target, first)]
            )

        images: list[Run] = []
        for axis in side.rows.others:
            is_row = axis.variable is height.pixel.variable
            pitch = image.row_length if is_row else self.staged.pitches[axis.variable]
            run = Run(axis.variable.name, poly(axis.extent), axis.bound, pitch, side.pitch(side.rows, axis))
            (by_rows if is_row else images).append(run)
        code = looped(images, self.staged.start, 0, one_image)
        exists = self.facts.reduced(image.exists)
        return code if exists is TRUE else (If(exists, code, (zeros(self.target, self.offset, side.size),)),)

    def _runs(self, dimension: Dimension) -> list[Run]:
        runs = []
        for axis in dimension.order:
            pitch = self.staged.pitches[axis.variable]
            if dimension is self.side.rows and axis is dimension.lane:
                pitch *= FRACTAL
            target = self.side.pitch(dimension, axis)
            runs.append(Run(axis.variable.name, dimension.count(axis), dimension.most(axis), pitch, target))
        return runs

    def _image_params(
        self,
        padding: Sequence[Index],
        height: Index,
        width: Index,
        channels: Index,
        window: Sequence[Index],
        shape: Sequence[Index],
    ) -> Struct:
        dtype, spelling = _CARRIERS[BYTES[self.target.dtype]]
        return fields(
            f"LoadData3DParamsV2<{spelling}>",
            (Array("padding", "uint8", tuple(padding)), ""),
            *((each, "uint16") for each in (height, width, channels, *window)),
            *((each, "uint8") for each in shape),
            (self.side.left and self.side.operand.transposed, "bool"),
            (False, "bool"),
            (Value(Const(0 if dtype == "int8" else 0.0, dtype)), dtype),
        )

    def _call(self, name: str, source: Poly, target: Poly, params: Struct) -> Call:
        size, width = BYTES[self.target.dtype], block_width(self.target.dtype)
        operands: tuple[View, View] = (
            view(self.target, "write", self.offset + target * width * FRACTAL, dtype=_CARRIERS[size][0]),
            view(self.staged.local, "read", source * width, dtype=_CARRIERS[size][0]),
        )
        return Call(name, "MTE1", (*operands, params))
