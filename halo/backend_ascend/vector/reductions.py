"""Reductions within a tile, as balanced trees: the same bits on every run, and little rounding."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from halo.backend_ascend.program import Argument, Let, Value
from halo.backend_ascend.vector import moves
from halo.backend_ascend.vector.access import affine
from halo.backend_ascend.vector.evaluation import same_place
from halo.backend_ascend.vector.lanewise import lanewise
from halo.backend_ascend.vector.reader import Reader
from halo.backend_ascend.vector.strided import (
    MOST_REPEATS,
    SINGLE,
    Space,
    Strided,
    resized,
    restricted,
    without,
)
from halo.lang.combiners import builtin
from halo.lang.indexing import Poly, constant, index, less, minimum, poly
from halo.lang.nodes import Combiner, Const, Op, Variable, substitute
from halo.lang.operations import bitwise, cast, compare, real, where
from halo.schedule.tiles import Axis, Tile

_INSTRUCTIONS = {"sum": "Sum", "max": "Max", "min": "Min"}
_BLOCK, _REPEAT = 8, 64  # Lanes of float32.
_FEW_ROWS = 12  # Up to here WholeReduce, at 7 cycles a row, beats more instructions of 1.


def reduce_tile(reader: Reader, tile: Tile) -> list[Strided]:
    """The tile's values, combined over its reduced axes."""
    combiner, space = tile.combiner, reader.frame.axes
    assert combiner is not None
    axes = restricted(space, tile.reduced)
    if combiner.kind in ("argmax", "argmin") and tile.values[0].dtype == "float32" and len(axes) == 1:
        position = affine(tile.values[1], tile.reduced)
        if (position.step(axes[0].variable) or 0) > 0:
            return _extreme_and_position(reader, tile, axes[0])
    return _reduce(reader, combiner, space, axes, reader.compute(tile.values))


def _extreme_and_position(reader: Reader, tile: Tile, axis: Axis) -> list[Strided]:
    """Two plain reductions: the extreme, and then the first position that holds it or a NaN."""
    assert tile.combiner is not None
    space = reader.frame.axes
    (values,) = reader.compute(tile.values[:1])
    values = moves.operand(reader.code, reader.frame, space, values)
    (extreme,) = _reduce(reader, builtin(tile.combiner.kind[3:], "float32"), space, (axis,), [values])
    value, best, first = (Variable(name, dtype="float32") for name in ("value", "best", "first"))
    wins = bitwise("or", compare("eq", value, best), real("isnan", value))
    positions = reader.evaluate(
        [where(wins, cast(axis.variable, "float32"), math.inf)], {value: values, best: extreme}
    )
    (lowest,) = _reduce(reader, builtin("min", "float32"), space, (axis,), positions)
    position = substitute(tile.values[1:], {axis.variable: cast(first, "int32")})
    return [extreme, *reader.evaluate(position, {first: lowest})]


def _reduce(
    reader: Reader, combiner: Combiner, space: Space, axes: Space, parts: list[Strided]
) -> list[Strided]:
    varying = {variable for part in parts for variable in part.strides}
    tree = _Tree(reader, combiner, restricted(space, varying | {axis.variable for axis in axes}), parts)
    for axis in axes:
        if axis.variable is not tree.space[-1].variable:
            tree.fold(axis.variable, 1)
            tree.drop(axis.variable)
        elif combiner.kind in _INSTRUCTIONS and parts[0].dtype == "float32":
            tree.reduce_lanes()
        else:
            tree.fold_lanes()
    return tree.parts


class _Tree:
    """The parts of a tuple over `space`, which shrinks as its axes are reduced."""

    def __init__(self, reader: Reader, combiner: Combiner, space: Space, parts: list[Strided]) -> None:
        self.reader, self.code, self.combiner = reader, reader.code, combiner
        self.space, self.frame = space, reader.frame
        self.parts = [moves.operand(self.code, self.frame, space, part) for part in parts]
        self.own = False  # Whether the parts may be overwritten.

    def _axis(self, variable: Variable) -> Axis:
        return restricted(self.space, {variable})[0]

    def drop(self, variable: Variable) -> None:
        self.parts = [part.fixed(self._axis(variable), 0) for part in self.parts]
        self.space = without(self.space, {variable})

    def _combine(self, space: Space, targets: Sequence[Strided], rights: Sequence[Strided]) -> None:
        """Combine the parts with `rights` into `targets`."""
        bound = dict(zip((*self.combiner.left, *self.combiner.right), (*self.parts, *rights), strict=True))
        frame = replace(self.frame, axes=space)
        single = targets[0] if len(targets) == 1 else None
        results = self.reader.evaluate(self.combiner.results, bound, single, frame)  # type: ignore[arg-type]
        if len(targets) > 1:
            results = [detached(self.reader, space, each, targets) for each in results]
        for target, result in zip(targets, results, strict=True):
            if not same_place(target, result):
                moves.copy(self.code, frame, space, target, result)

    def halve(self, variable: Variable, half: int, padded: bool = False) -> None:
        """Move to new buffers of `half` positions along an axis, combining the rest into the first.

        If `padded`, they are filled up with the identity.
        """
        axis, code = self._axis(variable), self.code
        kept = code.facts.simplify(minimum(axis.extent, half))
        space = resized(self.space, variable, kept, half)
        self.frame = (
            self.frame
            if variable is not self.space[-1].variable
            else replace(
                self.frame,
                pitches={},
                granule=min(self.frame.granule, max(half, _BLOCK)) if self._is_wide() else self.frame.granule,
            )
        )
        whole = resized(self.space, variable, half)
        targets = [
            code.temporary(f"{code.name} partial", part.dtype, self.frame, whole) for part in self.parts
        ]
        rights = [part.starting(axis, half) for part in self.parts]
        if constant(axis.extent) == 2 * half:
            self._combine(space, targets, rights)
        else:
            if padded:
                with code.when(code.facts.reduced(less(axis.extent, half)), share=0):
                    lanewise(code, "Duplicate", whole, targets[0], extra=[Value(self.combiner.identity[0])])
            targets = [replace(each, spare=each.spare - {variable}) for each in targets]
            for target, part in zip(targets, self.parts, strict=True):
                moves.copy(code, self.frame, space, target, part)
            self.parts = targets
            with code.when(code.unless_empty(poly(axis.extent) - half)):
                rest = resized(self.space, variable, poly(axis.extent) - half, axis.bound - half)
                self._combine(rest, targets, rights)
        self.parts = [replace(each, spare=each.spare - {variable}) for each in targets]
        self.space, self.own = whole if padded else space, True

    def _is_wide(self) -> bool:
        return len(self.parts) == 1 and self.combiner.kind in _INSTRUCTIONS

    def fold(self, variable: Variable, least: int) -> None:
        """Combine halves along an axis until at most `least`, a power of two, positions are left."""
        if self._axis(variable).bound <= least:
            return
        half = _power_below(self._axis(variable).bound)
        self.halve(variable, half)
        axis = self._axis(variable)
        for steps in self._halves(half // 2, least):
            with steps as (distance, most):
                count = (
                    distance
                    if constant(axis.extent) == half
                    else minimum(axis.extent, distance * 2) - distance
                )
                with self.code.when(
                    self.code.unless_empty(count) if count is not distance else Const(True, "bool")
                ):
                    space = resized(self.space, variable, count, most)
                    self._combine(space, self.parts, [part.starting(axis, distance) for part in self.parts])
        self.space = resized(
            self.space, variable, self.code.facts.simplify(minimum(axis.extent, least)), least
        )

    def _halves(self, first: int, last: int) -> Iterator:  # type: ignore[type-arg]
        """The distances from `first` down to `last`. A combiner of many instructions gets a loop."""
        count = (first // last).bit_length()
        if count > 2 and self.combiner.kind not in (*_INSTRUCTIONS, "prod"):
            yield self._halving_loop(first, last, count)
            return
        for step in range(count):
            yield _given((poly(first >> step), first >> step))

    @contextmanager
    def _halving_loop(self, first: int, last: int, count: int) -> Iterator[tuple[Poly, int]]:
        with self.code.loop("level", count, count, share=2 / count) as level:
            units = Variable("half")
            self.code.add(Let(units, Op("shr", (index(first // last), level.node), "int32")))
            yield poly(units) * last, first

    def fold_lanes(self) -> None:
        """Any combiner: halves down to one block, whose lanes are then made rows."""
        variable = self.space[-1].variable
        self.fold(variable, max(_BLOCK, *(part.block for part in self.parts)))
        self.space = (self.space[-1], *(self.space[:-1] or (replace(SINGLE, bound=2),)))
        self.frame = self.frame.over(self.space)
        self.parts = [moves.operand(self.code, self.frame, self.space, part) for part in self.parts]
        self.fold(variable, 1)
        self.drop(variable)
        self.parts = [replace(part.fixed(SINGLE, 0), spare=frozenset()) for part in self.parts]

    def reduce_lanes(self) -> None:
        """A float32 sum, maximum or minimum of each row."""
        variable = self.space[-1].variable
        many = math.prod(axis.bound for axis in self.space[:-1]) > _FEW_ROWS
        while self.space[-1].bound > 1:
            lanes = self.space[-1]
            length = constant(lanes.extent) or 0
            in_blocks = length % (_BLOCK * _REPEAT) == 0 or (many and length in (_BLOCK, _REPEAT))
            if length and in_blocks and self._pitch() == length:
                self._reduce_blocks(length)
            elif lanes.bound <= (_BLOCK if many else _REPEAT):
                self._reduce_repeats()
            else:
                self.halve(variable, _power_below(lanes.bound), padded=True)
        self.drop(variable)

    def _pitch(self) -> int | None:
        """The distance between rows, if it is the same throughout."""
        (part,), (*rows, lanes) = self.parts, self.space
        pitch = step = part.stride(rows[-1]) if rows else lanes.bound
        for axis in reversed(rows):
            if part.stride(axis) != step:
                return None
            step *= axis.bound
        return None if part.spread or pitch < lanes.bound else pitch

    def _shortened(self, pitch: int, length: int) -> tuple[Strided, Poly, int]:
        """A new buffer for rows of `length`, and how many rows there are and can be, counting those between."""
        rows = self.space[:-1]
        strides = {axis.variable: self.parts[0].stride(axis) // pitch for axis in rows}
        count = sum(((poly(axis.extent) - 1) * strides[axis.variable] for axis in rows), poly(1))
        self.space = resized(self.space, self.space[-1].variable, length)
        strides = {**{each: stride * length for each, stride in strides.items()}, self.space[-1].variable: 1}
        target = self.code.strided(f"{self.code.name} partial", "float32", self.space, strides)
        return replace(target, spare=frozenset()), count, math.prod(axis.bound for axis in rows)

    def _reduce_blocks(self, length: int) -> None:
        code, source, name = self.code, self.parts[0], f"BlockReduce{_INSTRUCTIONS[self.combiner.kind]}"
        target, rows, most = self._shortened(length, length // _BLOCK)
        whole, rest = rows * length // _REPEAT, rows * length % _REPEAT
        most = most * length // _REPEAT

        def call(start: Poly, repeats: Argument, mask: Argument, bound: int) -> None:
            operands = target.operand("write", start * _BLOCK), source.operand("read", start * _REPEAT)
            code.vector(name, [*operands, repeats, mask, 1, 1, _REPEAT // _BLOCK], bound, 4)

        with code.together():
            with (
                code.when(code.unless_empty(whole)),
                code.chunks("part", whole, most, MOST_REPEATS) as (start, count),
            ):
                call(start, count, _REPEAT, min(most, MOST_REPEATS))
            with code.when(code.unless_empty(rest)):
                call(whole, 1, rest, 1)
        self.parts = [target]

    def _reduce_repeats(self) -> None:
        code, kind, mask = self.code, self.combiner.kind, poly(self.space[-1].extent)
        if self._pitch() is None:
            self.parts = [moves.materialized(code, self.frame, self.space, self.parts[0])]
        source, pitch = self.parts[0], self._pitch() or 0
        target, rows, most = self._shortened(pitch, 1)
        order = [] if kind == "sum" else ["AscendC::ReduceOrder::ORDER_ONLY_VALUE"]
        with code.together(), code.chunks("part", rows, most, MOST_REPEATS - 7) as (start, count):
            operands = target.operand("write", start), source.operand("read", start * pitch)
            arguments = [*operands, mask, count, 1, 1, -(-pitch // _BLOCK), *order]
            code.vector(f"WholeReduce{_INSTRUCTIONS[kind]}", arguments, min(most, MOST_REPEATS), 4)
        self.parts = [target]


@contextmanager
def _given(value: tuple[Poly, int]) -> Iterator[tuple[Poly, int]]:
    yield value


def _power_below(count: int) -> int:
    return 1 << (count - 1).bit_length() - 1


def detached(reader: Reader, space: Space, value: Strided, targets: Sequence[Strided]) -> Strided:
    """`value`, copied if writing `targets` could change it."""
    if not any(value.buffer is target.buffer for target in targets):
        return value
    own = restricted(space, value.strides)
    copy = reader.code.temporary(f"{value.buffer.name} old", value.dtype, reader.frame, own)
    moves.copy(reader.code, reader.frame, own, copy, value)
    return copy
