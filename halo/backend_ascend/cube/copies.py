"""Copies a box of a tensor from GM into fractals in L1."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.dimensions import Run, coalesced, fields, looped, take_longest, within
from halo.backend_ascend.cube.nests import variables_of
from halo.backend_ascend.cube.products import (
    BLOCK_BYTES,
    FRACTAL,
    address_of,
    block_width,
    steps_of,
    stride_of,
)
from halo.backend_ascend.program import BYTES, Block, Call, If, Local, Statement, Struct, Value, View, view
from halo.lang.indexing import TRUE, Index, Poly, all_of, at, at_most, index, less, poly
from halo.lang.nodes import Const, Read, Variable
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis, Buffer

_MOST_FIELD = 65535
_MOST_BURSTS = 4095
_MOST_MATRIX_PITCH = 16384


def is_box(read: Read, axes: Sequence[Axis], column: Axis) -> bool:
    """Whether `copy_box` can move `read`: it is contiguous along `column` and even along the rest."""
    offset, variables = address_of(read), variables_of(axes)
    steps = steps_of(offset, column.variable, variables, block_width(read.dtype))
    if steps is None or (steps.element != 1 and column.bound > 1):
        return False
    return all(
        stride_of(offset, each, variables) is not None for each in variables if each is not column.variable
    )


def copy_box(
    read: Read,
    axes: Sequence[Axis],
    column: Axis,
    target: View,
    pitches: Mapping[Variable, Poly],
    facts: Facts,
) -> Block:
    """Copy `read` over `axes` to `target`. `pitches` count blocks; that of `column` is from block to block.

    Where `column` ends inside a block, the rest of that block becomes zeros.
    """
    offset, variables, width = address_of(read), variables_of(axes), block_width(read.dtype)
    steps = steps_of(offset, column.variable, variables, width)
    assert steps is not None and isinstance(read.source, Buffer)
    runs = [
        Run(axis.variable.name, poly(axis.extent), axis.bound, stride, pitches[axis.variable])
        for axis in axes
        if axis.variable is not column.variable
        and (stride := stride_of(offset, axis.variable, ())) is not None
    ]
    copier = _Copier(read.source, target, width, facts)
    start = facts.simplify(at(offset, dict.fromkeys(variables, 0)))
    length, pitch = poly(column.extent), pitches[column.variable]
    blocks = Run(column.variable.name, length // width, column.bound // width, steps.group, pitch)
    if facts.divides(width, length):
        code = copier.whole_blocks(coalesced([*runs, blocks]), start, poly(0))
    elif steps.group == width or column.bound <= width:
        code = copier.rows(coalesced(runs), length, pitch, start, poly(0))
    else:
        whole = copier.whole_blocks(coalesced([*runs, blocks]), start, poly(0))
        rest = copier.rows(
            coalesced(runs), length % width, pitch, start + blocks.count * steps.group, blocks.count * pitch
        )
        code = (If(less(0, blocks.count), whole), If(less(0, length % width), rest))
    return code


def zeros(target: Local, offset: Index, elements: int) -> Call:
    """Fill part of L1, L0A or L0B with zeros."""
    size, in_level1 = BYTES[target.dtype], target.memory == "L1"
    units = elements * size // (BLOCK_BYTES if in_level1 else FRACTAL * BLOCK_BYTES)
    counts = (1, "uint16"), (units, "uint16"), (0, "uint16")
    params = fields("InitConstValueParams<half>", *counts, (Value(Const(0.0, "float16")), "float16"))
    place = view(target, "write", poly(offset) * size // 2, dtype="float16")
    return Call("InitConstValue", "MTE2" if in_level1 else "MTE1", (place, params))


@dataclass
class _Copier:
    """Offsets and strides count elements in GM and blocks in L1."""

    source: Buffer
    target: View
    width: int
    facts: Facts

    def whole_blocks(self, runs: list[Run], source: Poly, target: Poly) -> Block:
        burst = take_longest(runs, lambda run: run.source == self.width and run.target == 1)
        if burst is None:
            across = take_longest(runs, lambda run: run.source == self.width)
            length, pitch = (
                (across.count * self.width, across.target) if across else (poly(self.width), poly(1))
            )
            return self.rows(runs, length, pitch, source, target)
        if (
            any(self._gaps(run, burst) is None for run in runs)
            and len(runs) == 1
            and burst.most < runs[0].most
        ):
            return self.rows(runs, burst.count * self.width, burst.target, source, target)
        outer = take_longest(runs, lambda run: self._gaps(run, burst) is not None)
        gaps = (outer and self._gaps(outer, burst)) or (0, 0)
        counts = (outer.count if outer else 1, burst.count, *gaps)
        params = fields("DataCopyParams", *((count, "uint16") for count in counts))
        return looped(runs, source, target, lambda source, target: [self._call(source, target, params)])

    def _gaps(self, run: Run, burst: Run) -> tuple[Poly, Poly] | None:
        """The blocks between the bursts that `run` repeats, if the fields can hold them."""
        gaps = run.source // self.width - burst.count, run.target - burst.count
        fit = all_of(each for gap in gaps for each in (at_most(0, gap), at_most(gap, _MOST_FIELD)))
        suits = (
            run.most <= _MOST_BURSTS and self.facts.divides(self.width, run.source) and self.facts.holds(fit)
        )
        return gaps if suits else None

    def rows(self, runs: list[Run], length: Poly, pitch: Poly, source: Poly, target: Poly) -> Block:
        """Rows of `length` elements, whose blocks land `pitch` apart."""

        def may_fit(run: Run) -> bool:
            return run.source.constant is None or within(run.source, 1, _MOST_FIELD)

        def stacks(run: Run) -> bool:
            step = self.facts.range(run.target * self.width)[1]
            small = step is not None and step <= _MOST_MATRIX_PITCH
            return small and run.most <= _MOST_BURSTS and within(run.source, 0, _MOST_FIELD)

        row = take_longest(runs, may_fit)
        matrix = take_longest(runs, stacks)

        def call(row: Run | None, source: Poly, target: Poly) -> list[Statement]:
            counts: list[Index] = [matrix.count if matrix else 1, row.count if row else 1, length]
            counts += [matrix.source if matrix else 0, row.source if row else 1]
            counts += [pitch, row.target if row else 1, matrix.target * self.width if matrix else 0]
            params = fields("Nd2NzParams", *((count, "uint16") for count in counts))
            return [self._call(source, target, params)]

        def one_matrix(source: Poly, target: Poly) -> Sequence[Statement]:
            fits = (
                self.facts.reduced(all_of([less(0, row.source), at_most(row.source, _MOST_FIELD)]))
                if row
                else TRUE
            )
            if row is None or fits is TRUE:
                return call(row, source, target)
            one_by_one = looped([row], source, target, lambda source, target: call(None, source, target))
            return [If(fits, tuple(call(row, source, target)), one_by_one)]

        return looped(runs, source, target, one_matrix)

    def _call(self, source: Poly, target: Poly, params: Struct) -> Call:
        destination = replace(self.target, offset=index(target * self.width + self.target.offset))
        return Call("DataCopy", "MTE2", (destination, view(self.source, "read", source), params))
