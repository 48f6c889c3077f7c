"""Copies between GM and UB, exact to the byte."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from halo.backend_ascend.program import Argument, Pipe, Struct, Value, View, round_up, view
from halo.backend_ascend.vector.access import Affine
from halo.backend_ascend.vector.instructions.code import Code
from halo.backend_ascend.vector.strided import BLOCK, Space, Strided, packed_strides
from halo.lang.indexing import FALSE, TRUE, Index, Poly, all_of, at_most, ceildiv, negate, poly
from halo.lang.nodes import Node, Size, Variable
from halo.lang.operations import cast
from halo.schedule.tiles import Buffer

_MOST_BURSTS = 4095
_MOST_GAP = 2**32 - 1  # Bytes.
_REQUEST = 512  # Bytes. A burst is cut into aligned pieces of this size at most.
# The longest row that is packed with the next in UB, so that both move in one burst.
LONGEST_PACKED = 64
_FIELD_TYPES = ("uint16", "uint32", "uint32", "uint32", "uint32")


@dataclass(frozen=True)
class _Run:
    """One axis, or several that run on from each other, with its strides in GM and in UB."""

    name: str
    extent: Poly
    bound: int
    far: Poly
    near: int


def _runs(space: Space, place: Affine, near: Strided) -> tuple[list[_Run], _Run]:
    """The loops or rows of a copy, and its burst."""
    runs: list[_Run] = []
    for axis in sorted((axis for axis in space if axis.bound > 1), key=near.stride):
        far = place.strides.get(axis.variable, poly(0))
        run = _Run(axis.variable.name, poly(axis.extent), axis.bound, far, near.stride(axis))
        inner = runs[-1] if runs else None
        if inner and inner.extent * inner.near == run.near and inner.extent * inner.far == run.far:
            runs[-1] = _Run(
                run.name, run.extent * inner.extent, run.bound * inner.bound, inner.far, inner.near
            )
        else:
            runs.append(run)
    if runs and runs[0].near == 1 and runs[0].far == 1:
        return runs[:0:-1], runs[0]
    return runs[::-1], _Run("element", poly(1), 1, poly(1), 1)


def staging_strides(
    space: Space, place: Affine, granule: int, block: int, packed: bool
) -> dict[Variable, int]:
    """A layout in UB to copy `place` through, where `space` is in the order of GM."""
    if not space or place.step(space[-1].variable) != 1:
        return {variable: stride * block for variable, stride in packed_strides(space).items()}
    inner = len(space) - 1
    while packed and inner and _runs_on(space[inner:], place, space[inner - 1].variable):
        inner -= 1
    strides = packed_strides(space[inner:])
    pitch = round_up(math.prod(axis.bound for axis in space[inner:]), granule)
    return {**{each: stride * pitch for each, stride in packed_strides(space[:inner]).items()}, **strides}


def _runs_on(inner: Space, place: Affine, outer: Variable) -> bool:
    length = math.prod(axis.bound for axis in inner)
    whole = all(poly(axis.extent) == axis.bound for axis in inner)
    return whole and length <= LONGEST_PACKED and place.step(outer) == length


def load(
    code: Code, space: Space, target: Strided, buffer: Buffer, place: Affine, skipped: Index = 0
) -> None:
    """Copy in. Each row lands `skipped` elements into a block; the rest of its blocks becomes undefined."""
    _Transfer(code, space, target, buffer, place, True, poly(skipped)).issue()


def store(code: Code, space: Space, source: Strided, buffer: Buffer, place: Affine) -> None:
    _Transfer(code, space, source, buffer, place, False, poly(0)).issue()


class _Transfer:
    def __init__(
        self,
        code: Code,
        space: Space,
        near: Strided,
        buffer: Buffer,
        place: Affine,
        inward: bool,
        skipped: Poly,
    ) -> None:
        self.code, self.near, self.buffer, self.inward, self.skipped = code, near, buffer, inward, skipped
        self.offset = place.offset
        self.rows, self.burst = _runs(space, place, near)

    def issue(self) -> None:
        code = self.code
        usable = [run for run in self.rows if run.near > 0 and self._gap_fits(run) is not FALSE]
        rows = max(reversed(usable), key=lambda run: run.bound, default=None)
        with code.together(), ExitStack() as loops:
            far, near = self.offset, poly(0)
            for run in (each for each in self.rows if each is not rows):
                step = loops.enter_context(code.loop(run.name, run.extent, run.bound))
                far, near = far + step * run.far, near + step * run.near
            if rows is None:
                self._call(far, near, None, poly(1))
                return
            fits = self._gap_fits(rows)
            with (
                code.when(fits),
                code.chunks("part", rows.extent, rows.bound, _MOST_BURSTS) as (start, count),
            ):
                self._call(far + start * rows.far, near + start * rows.near, rows, count)
            with code.when(negate(fits), share=0), code.loop(rows.name, rows.extent, rows.bound) as step:
                self._call(far + step * rows.far, near + step * rows.near, None, poly(1))

    def _gap(self, rows: _Run) -> Poly:
        return (rows.far - self.burst.extent) * self.near.width

    def _gap_fits(self, rows: _Run) -> Node:
        gap = self._gap(rows)
        # A size is an int32, so a row of one size never leaves a gap of more than 2**31 elements.
        one_size = isinstance(rows.far.node, Size) and self.near.width <= 2
        return self.code.facts.reduced(
            all_of([at_most(0, gap), TRUE if one_size else at_most(gap, _MOST_GAP)])
        )

    def _call(self, far_offset: Poly, near_offset: Poly, rows: _Run | None, count: Poly) -> None:
        near, length = self.near, self.burst.extent
        far = view(self.buffer, "read" if self.inward else "write", far_offset, dtype=near.dtype)
        here = near.operand("write" if self.inward else "read", near_offset)
        operands: Sequence[View] = (here, far) if self.inward else (far, here)
        pipe: Pipe = "MTE2" if self.inward else "MTE3"
        cycles = self._cycles(min(rows.bound, _MOST_BURSTS) if rows else 1)
        if (
            rows is None
            and self.skipped == 0
            and all(factor % near.block == 0 for factor in length.terms.values())
        ):
            self.code.call("DataCopy", pipe, [*operands, length], cycles)
            return
        gaps = [poly(0), poly(0)]
        if rows:
            gaps = [self._gap(rows), rows.near // near.block - ceildiv(length + self.skipped, near.block)]
        fields: tuple[Argument, ...] = (count, length * near.width, *(gaps if self.inward else gaps[::-1]), 0)
        arguments: list[Argument] = [*operands, Struct("DataCopyExtParams", fields, _FIELD_TYPES)]
        if self.inward:
            padding = (False, self.skipped, 0, Value(cast(0, near.dtype)))
            arguments.append(Struct(f"DataCopyPadExtParams<{near.dtype}>", padding, ("", "uint8", "", "")))
        self.code.call("DataCopyPad", pipe, arguments, cycles)

    def _cycles(self, bursts: int) -> float:
        """With every core copying at once, from HBM or to L2."""
        chip, size = self.code.chip, self.burst.bound * self.near.width
        path = chip.paths["gm_to_ub" if self.inward else "ub_to_gm"]
        requests = -(-size // _REQUEST) + (size % _REQUEST != 0) * min(1, size / (4 * BLOCK))
        share = chip.gm.hbm_gb_s * 1000 / chip.clock_mhz / chip.vector_cores
        if self.inward:
            each = max(requests * path.miss_request_cycles, size / share)
        else:
            each = max(requests * path.hit_request_cycles, size / path.bytes_per_cycle)
        return path.setup_cycles + bursts * each
