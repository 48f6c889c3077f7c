"""One lane-by-lane operation over a space, mapped onto counts, masks, block strides and repeat strides."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from halo.backend_ascend.program import Access, Argument, Array, Struct, Value, round_up
from halo.backend_ascend.vector.instructions.code import Code
from halo.backend_ascend.vector.strided import MOST_REPEATS, REPEAT, SINGLE, Space, Strided
from halo.lang.indexing import TRUE, Index, Poly, ceildiv, index, poly
from halo.lang.nodes import Const, Node
from halo.lang.operations import cast

BITWISE = ("And", "Or", "Not")
_BLOCKS = 8  # In a repeat.
_MOST_STRIDE = 255  # Blocks.
_SHORT_ROW = 32  # Repeats.
_CALL_CYCLES = 10  # What it takes to issue one more call, against the cycle of a repeat.


@dataclass(frozen=True)
class _Dimension:
    """One axis, or several that run on from each other, with the stride of each operand."""

    name: str
    extent: Poly
    bound: int
    strides: tuple[int, ...]
    spare: int  # As in `Strided`; 0 for none.


def is_ready(code: Code, space: Space, elements: Strided) -> bool:
    """Whether an instruction over `space` can take `elements` where they are."""
    *rows, lanes = space or (SINGLE,)
    return (
        (lanes.bound == 1 or elements.stride(lanes) == (0 if elements.spread else 1))
        and all(axis.bound == 1 or _is_pitch(elements.stride(axis), elements.block) for axis in rows)
        and code.on_block(elements)
    )


def _is_pitch(stride: int, block: int) -> bool:
    return stride >= 0 and stride % block == 0


def lanewise(
    code: Code,
    name: str,
    space: Space,
    target: Strided,
    sources: Sequence[Strided] = (),
    extra: Sequence[Argument] = (),
) -> None:
    """Call `name(target, *sources, *extra)` on every point of `space`. All operands must be ready."""
    with code.together():
        _Instruction(code, name, space or (SINGLE,), (target, *sources), extra).issue()


def with_scalar(code: Code, name: str, space: Space, target: Strided, source: Strided, value: Index) -> None:
    """An int32 operation with a scalar operand."""
    lanewise(code, name, space, target, [source], [int32(value)])


def int32(value: Index) -> Value:
    return Value(cast(index(value), "int32"))


def bitwise(code: Code, name: str, space: Space, target: Strided, sources: Sequence[Strided]) -> None:
    """And, Or or Not, which the chip has for 16-bit lanes only."""
    *rows, lanes = space or (SINGLE,)
    parts = target.width // 2
    wide = replace(lanes, extent=index(poly(lanes.extent) * parts), bound=lanes.bound * parts)
    halves = [each.in_parts("uint16") for each in (target, *sources)]
    lanewise(code, name, (*rows, wide), halves[0], halves[1:])


def copy_lanes(code: Code, rows: Space, target: Strided, source: Strided | Node, lanes: Index) -> None:
    """Write the lanes whose bits are set in `lanes`, of one block in each row, from `source` or a scalar."""
    space = (*rows, SINGLE)
    mask = Array("mask", "uint64", (poly(lanes), 0))
    with code.together():
        if isinstance(source, Strided):
            _Instruction(code, "Copy", space, (target, source), (), mask).issue()
        else:
            _Instruction(code, "Duplicate", space, (target,), (Value(source),), mask).issue()


class _Instruction:
    def __init__(
        self,
        code: Code,
        name: str,
        space: Space,
        operands: Sequence[Strided],
        extra: Sequence[Argument],
        bits: Array | None = None,
    ) -> None:
        self.code, self.name, self.operands, self.extra, self.bits = code, name, operands, extra, bits
        self.width = max(operand.width for operand in operands)
        self.per_repeat = REPEAT // self.width
        *self.rows, self.lanes = _dimensions(space, operands, merge_lanes=bits is None)
        self.shifts = [poly(0)] * len(operands)

    def issue(self) -> None:
        plans = [] if self.bits else [(self._cost_along_lanes(), self._along_lanes)]
        for rows in self.rows:
            steps = self._in_blocks(rows)
            if max(steps) <= _MOST_STRIDE:
                plans.append((self._cost_repeating(rows), partial(self._repeating, rows)))
            if max(steps) * _BLOCKS <= _MOST_STRIDE and self._has_whole_blocks():
                plans.append((self._cost_eight_rows(rows), partial(self._eight_rows, rows)))
        if plans:
            min(plans, key=lambda plan: plan[0])[1]()
        else:
            with self._looping(self.rows):
                self._masked(1, 1, 1, self.lanes.strides, [0] * len(self.operands))

    def _cost(self, skipped: _Dimension | None, calls: int, repeats: float) -> float:
        trips = math.prod(rows.bound for rows in self.rows if rows is not skipped)
        busy = repeats * self.code.chip.cycles_per_repeat(self.name, self.width)
        return trips * (max(calls * _CALL_CYCLES, busy) + calls * 2)

    # One call for each row, with as many repeats as the row is long.

    def _cost_along_lanes(self) -> float:
        return self._cost(None, 1, -(-self.lanes.bound // self.per_repeat))

    def _along_lanes(self) -> None:
        lanes = self.lanes
        with self._looping(self.rows):
            if not all(lanes.strides):
                self._runs(lanes, self.per_repeat, 1, lanes.strides, self._steps_of(self.per_repeat))
            elif (self.rows or self.code.is_step) and (repeats := self._equal_repeats()):
                # The count form switches the mask's mode twice, which shows in a loop of short calls.
                mask = lanes.bound // repeats
                self._masked(mask, repeats, repeats, lanes.strides, self._steps_of(mask), span=lanes.bound)
            else:
                self._counted()

    def _steps_of(self, mask: int) -> list[int]:
        """The repeat strides that go `mask` elements along the lanes."""
        return [stride * mask // operand.block for stride, operand in self._paired(self.lanes)]

    def _equal_repeats(self) -> int:
        """How many repeats of one length cover a short row, with one more than it needs at most; or 0."""
        count, least = self.lanes.extent.constant, -(-self.lanes.bound // self.per_repeat)
        block = max(operand.block for operand in self.operands)
        if count != self.lanes.bound or least > _SHORT_ROW:
            return 0
        return next((each for each in (least, least + 1) if each == 1 or count % (each * block) == 0), 0)

    # A repeat for each row, and a call for each 256 bytes of the rows.

    def _cost_repeating(self, rows: _Dimension) -> float:
        columns = -(-self.lanes.bound // self.per_repeat)
        return self._cost(rows, columns * -(-rows.bound // MOST_REPEATS), columns * rows.bound)

    def _repeating(self, rows: _Dimension) -> None:
        lanes = self.lanes
        with (
            self._looping([each for each in self.rows if each is not rows]),
            self._in_chunks("column", lanes, self.per_repeat) as mask,
            self._in_chunks("part", rows, MOST_REPEATS) as repeats,
        ):
            self._masked(mask, repeats, min(rows.bound, MOST_REPEATS), lanes.strides, self._in_blocks(rows))

    # A repeat for the same block of eight rows, so that narrow rows leave no lane idle.

    def _has_whole_blocks(self) -> bool:
        block = self.operands[0].block
        alike = all(operand.block == block for operand in self.operands)
        return alike and not self.bits and (self.lanes.spare > 0 or _is_multiple(self.lanes.extent, block))

    def _cost_eight_rows(self, rows: _Dimension) -> float:
        columns = -(-self.lanes.bound // self.operands[0].block)
        # UB has 16 bank groups, and blocks in the same one take turns.
        conflicts = max(1, *(math.gcd(step, 16) // 2 for step in self._in_blocks(rows) if step))
        calls = -(-rows.bound // (_BLOCKS * MOST_REPEATS)) + (not _is_multiple(rows.extent, _BLOCKS))
        return self._cost(rows, columns * calls, columns * conflicts * -(-rows.bound // _BLOCKS)) + 1

    def _eight_rows(self, rows: _Dimension) -> None:
        lanes, block, steps = self.lanes, self.operands[0].block, self._in_blocks(rows)
        with (
            self._looping([each for each in self.rows if each is not rows]),
            self.code.loop("column", ceildiv(lanes.extent, block), -(-lanes.bound // block)) as column,
            self._shifted(lanes, column * block),
        ):
            self._runs(rows, _BLOCKS, block, steps, [step * _BLOCKS for step in steps])

    def _runs(
        self, along: _Dimension, step: int, lanes_each: int, blocks: Sequence[int], repeats: Sequence[int]
    ) -> None:
        """Cover `along` with whole repeats of `step` of its elements each, and then with a part of one."""
        whole, rest = along.extent // step, along.extent % step
        most = along.bound // step
        if along.bound <= step:
            self._masked(along.extent * lanes_each, 1, 1, blocks, repeats)
            return
        if self._may_round_up(along, step):
            whole, rest, most = ceildiv(along.extent, step), poly(0), -(-along.bound // step)
        with (
            self.code.when(self.code.unless_empty(whole) if rest != 0 else TRUE),
            self.code.chunks("part", whole, most, MOST_REPEATS) as (start, count),
            self._shifted(along, start * step),
        ):
            self._masked(step * lanes_each, count, min(most, MOST_REPEATS), blocks, repeats)
        if not _is_multiple(rest, step):
            with self.code.when(self.code.unless_empty(rest)), self._shifted(along, whole * step):
                self._masked(rest * lanes_each, 1, 1, blocks, repeats)

    def _may_round_up(self, along: _Dimension, step: int) -> bool:
        """Whether `along` is all there is, and every operand's buffer goes on to the end of a repeat."""
        end = round_up(along.bound, step)
        return (
            along.spare >= end * along.strides[0]
            and len(self.rows) == (along is not self.lanes)
            and all(
                not stride or (it.offset == 0 and end * stride * it.width <= it.buffer.nbytes)
                for stride, it in self._paired(along)
            )
        )

    def _paired(self, dimension: _Dimension) -> Iterator[tuple[int, Strided]]:
        return zip(dimension.strides, self.operands, strict=True)

    def _in_blocks(self, dimension: _Dimension) -> list[int]:
        return [stride // operand.block for stride, operand in self._paired(dimension)]

    @contextmanager
    def _shifted(self, along: _Dimension, position: Poly) -> Iterator[None]:
        before = self.shifts
        self.shifts = [shift + position * stride for shift, stride in zip(before, along.strides, strict=True)]
        yield
        self.shifts = before

    @contextmanager
    def _looping(self, dimensions: Sequence[_Dimension]) -> Iterator[None]:
        with ExitStack() as loops:
            for each in dimensions:
                position = loops.enter_context(self.code.loop(each.name, each.extent, each.bound))
                loops.enter_context(self._shifted(each, position))
            yield

    @contextmanager
    def _in_chunks(self, name: str, along: _Dimension, size: int) -> Iterator[Poly]:
        with (
            self.code.chunks(name, along.extent, along.bound, size) as (start, count),
            self._shifted(along, start),
        ):
            yield count

    def _views(self, span: Index | None = None) -> list[Argument]:
        written: Access = "update" if self.name == "Axpy" else "write"
        return [
            operand.operand("read" if position else written, shift, span)
            for position, (operand, shift) in enumerate(zip(self.operands, self.shifts, strict=True))
        ]

    def _counted(self) -> None:
        name, extra, count = self.name, self.extra, self.lanes.extent
        if name == "Copy":  # It has no count form.
            block = self.operands[0].block
            if self.lanes.spare or _is_multiple(count, block):
                name, count = (
                    "DataCopy",
                    count if _is_multiple(count, block) else ceildiv(count, block) * block,
                )
            else:
                integers = "int16" if self.width == 2 else "int32"
                self.operands = [operand.seen_as(integers) for operand in self.operands]
                name, extra = "Adds", [Value(Const(0, integers))]
        repeats = self.lanes.bound / self.per_repeat
        self.code.vector(name, [*self._views(count), *extra, count], repeats, self.width)

    def _masked(
        self,
        mask: Index,
        count: Index,
        most: int,
        blocks: Sequence[int],
        repeats: Sequence[int],
        span: int | None = None,
    ) -> None:
        strides: list[Argument] = [*blocks, *repeats]
        if self.name == "Copy":
            strides = [Struct("CopyRepeatParams", tuple(strides))]
        elif self.name != "Duplicate":
            strides = [
                Struct("BinaryRepeatParams" if len(blocks) == 3 else "UnaryRepeatParams", tuple(strides))
            ]
        arguments = [*self._views(span), *self.extra, self.bits or mask, count, *strides]
        self.code.vector(self.name, arguments, most, self.width)


def _is_multiple(count: Poly, divisor: int) -> bool:
    return all(factor % divisor == 0 for factor in count.terms.values())


def _dimensions(space: Space, operands: Sequence[Strided], merge_lanes: bool) -> list[_Dimension]:
    *rows, lanes = space
    target = operands[0]
    along = tuple(int(not operand.spread or lanes.bound == 1) for operand in operands)
    found = [_Dimension("lane", poly(lanes.extent), lanes.bound, along, target.spare.get(lanes.variable, 0))]
    for axis in reversed([axis for axis in rows if axis.bound > 1]):
        strides = tuple(operand.stride(axis) for operand in operands)
        outer = _Dimension(
            axis.variable.name, poly(axis.extent), axis.bound, strides, target.spare.get(axis.variable, 0)
        )
        joined = _joined(outer, found[0]) if merge_lanes or len(found) > 1 else None
        found[: 1 if joined else 0] = [joined or outer]
    return found


def _joined(outer: _Dimension, inner: _Dimension) -> _Dimension | None:
    """The two as one dimension, if they run on from each other but for padding that may be overwritten."""
    pitch = outer.strides[0] // inner.strides[0]
    if pitch < inner.bound or outer.strides != tuple(pitch * stride for stride in inner.strides):
        return None
    if inner.extent != pitch and (inner.spare < outer.strides[0] or pitch > inner.bound * 1.25 + 32):
        return None
    extent, bound = (outer.extent - 1) * pitch + inner.extent, (outer.bound - 1) * pitch + inner.bound
    return _Dimension(outer.name, extent, bound, inner.strides, outer.spare)
