"""Reductions within a tile, as balanced trees: the same bits on every run, and little rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence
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
    Frame,
    Space,
    Strided,
    resized,
    restricted,
    without,
)
from halo.lang.combiners import builtin
from halo.lang.indexing import TRUE, Poly, constant, index, less, minimum, poly
from halo.lang.nodes import Combiner, Op, Variable, substitute, walk
from halo.lang.operations import bitwise, cast, compare, real, where
from halo.schedule.tiles import Axis, Tile

_INSTRUCTIONS = {"sum": "Sum", "max": "Max", "min": "Min"}
_BLOCK, _REPEAT = 8, 64  # Lanes of float32.
_SHORT_COMBINER = 4  # Nodes. A longer one is written once, in a loop over the levels of the tree.
_FEW_ROWS = 12  # Up to here WholeReduce, at 7 cycles a row, beats more instructions of 1.


def reduce_tile(reader: Reader, tile: Tile, into: Strided | None = None) -> list[Strided]:
    """The tile's values, combined over its reduced axes; in `into` if that saves a copy."""
    combiner, space = tile.combiner, reader.frame.axes
    assert combiner is not None
    axes = restricted(space, tile.reduced)
    if combiner.kind in ("argmax", "argmin") and tile.values[0].dtype == "float32" and len(axes) == 1:
        position = affine(tile.values[1], tile.reduced)
        if (position.step(axes[0].variable) or 0) > 0:
            return _extreme_and_position(reader, tile, axes[0])
    return _reduce(reader, combiner, space, axes, reader.compute(tile.values), into)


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
    reader: Reader,
    combiner: Combiner,
    space: Space,
    axes: Space,
    parts: list[Strided],
    into: Strided | None = None,
) -> list[Strided]:
    varying = {variable for part in parts for variable in part.strides}
    tree = _Tree(reader, combiner, restricted(space, varying | {axis.variable for axis in axes}), parts)
    for axis in axes:
        if axis.variable is not tree.space[-1].variable:
            tree.fold(axis.variable, 1)
            tree.drop(axis.variable)
        elif combiner.kind in _INSTRUCTIONS and parts[0].dtype == "float32":
            tree.reduce_lanes(into)
        else:
            tree.fold_lanes()
    return tree.parts


class _Tree:
    """The parts of a tuple over `space`, which shrinks as its axes are reduced."""

    def __init__(self, reader: Reader, combiner: Combiner, space: Space, parts: list[Strided]) -> None:
        self.reader, self.code, self.combiner = reader, reader.code, combiner
        self.space, self.frame = space, reader.frame
        self.parts = [moves.operand(self.code, self.frame, space, part) for part in parts]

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
        space = resized(self.space, variable, code.facts.simplify(minimum(axis.extent, half)), half)
        whole = resized(self.space, variable, half)
        if axis is self.space[-1]:
            self.frame = Frame(self.frame.axes, _BLOCK if padded else self.frame.granule)
        targets = [
            code.temporary(f"{code.name} partial", each.dtype, self.frame, whole) for each in self.parts
        ]
        targets = [each.starting(axis, 0) for each in targets]
        rights = [part.starting(axis, half) for part in self.parts]
        if constant(axis.extent) == 2 * half:
            self._combine(space, targets, rights)
        else:
            if padded:
                with code.when(code.facts.reduced(less(axis.extent, half)), share=0):
                    lanewise(code, "Duplicate", whole, targets[0], extra=[Value(self.combiner.identity[0])])
            for target, part in zip(targets, self.parts, strict=True):
                moves.copy(code, self.frame, space, target, part)
            self.parts, rest = targets, poly(axis.extent) - half
            with code.when(code.unless_empty(rest)):
                self._combine(resized(self.space, variable, rest, axis.bound - half), targets, rights)
        self.parts, self.space = targets, whole if padded else space

    def fold(self, variable: Variable, least: int) -> None:
        """Combine halves along an axis until at most `least`, a power of two, positions are left."""
        if self._axis(variable).bound <= least:
            return
        half = _power_below(self._axis(variable).bound)
        self.halve(variable, half)
        axis, levels = self._axis(variable), (half // least).bit_length() - 1
        if levels > 2 and len(list(walk(self.combiner.results))) > _SHORT_COMBINER:
            with self.code.loop("level", levels, levels, share=2 / levels) as level:
                units = Variable("half")
                self.code.add(Let(units, Op("shr", (index(half // 2 // least), level.node), "int32")))
                self._fold_at(axis, poly(units) * least, half // 2)
        else:
            for step in range(1, levels + 1):
                self._fold_at(axis, poly(half >> step), half >> step)
        left = self.code.facts.simplify(minimum(axis.extent, least))
        self.space = resized(self.space, variable, left, least)

    def _fold_at(self, axis: Axis, distance: Poly, most: int) -> None:
        """Combine, in place, each of the first positions with the one `distance` after it, if there is one."""
        full = constant(axis.extent) == axis.bound
        count = distance if full else minimum(axis.extent, distance * 2) - distance
        with self.code.when(TRUE if full else self.code.unless_empty(count)):
            rights = [part.starting(axis, distance) for part in self.parts]
            self._combine(resized(self.space, axis.variable, count, most), self.parts, rights)

    def fold_lanes(self) -> None:
        """Any combiner: halves down to one block, whose lanes are then made rows."""
        variable = self.space[-1].variable
        self.fold(variable, max(_BLOCK, *(part.block for part in self.parts)))
        self.space = (self.space[-1], *(self.space[:-1] or (replace(SINGLE, bound=2),)))
        self.frame = self.frame.over(self.space)
        self.parts = [moves.operand(self.code, self.frame, self.space, part) for part in self.parts]
        self.fold(variable, 1)
        self.drop(variable)
        self.parts = [replace(part.fixed(SINGLE, 0), spare={}) for part in self.parts]

    def reduce_lanes(self, into: Strided | None) -> None:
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
                self._reduce_repeats(into)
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

    def _shortened(self, pitch: int, length: int, into: Strided | None = None) -> tuple[Strided, Poly, int]:
        """A new buffer for rows of `length`, and how many rows there are and can be, counting those between."""
        rows = self.space[:-1]
        strides = {axis.variable: self.parts[0].stride(axis) // pitch for axis in rows}
        count = sum(((poly(axis.extent) - 1) * strides[axis.variable] for axis in rows), poly(1))
        self.space = resized(self.space, self.space[-1].variable, length)
        strides = {**{each: stride * length for each, stride in strides.items()}, self.space[-1].variable: 1}
        target = into or self.code.strided(f"{self.code.name} partial", "float32", self.space, strides)
        return replace(target, spare={}), count, math.prod(axis.bound for axis in rows)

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

    def _reduce_repeats(self, into: Strided | None) -> None:
        code, kind, mask = self.code, self.combiner.kind, poly(self.space[-1].extent)
        if self._pitch() is None:
            self.parts = [moves.materialized(code, self.frame, self.space, self.parts[0])]
        source, pitch = self.parts[0], self._pitch() or 0
        fits = (
            into
            and into.dtype == "float32"
            and into.strides == {axis.variable: 1 for axis in self.space[:-1]}
        )
        target, rows, most = self._shortened(pitch, 1, into if fits and len(self.space) <= 2 else None)
        order = [] if kind == "sum" else ["AscendC::ReduceOrder::ORDER_ONLY_VALUE"]
        with code.together(), code.chunks("part", rows, most, MOST_REPEATS - 7) as (start, count):
            operands = target.operand("write", start), source.operand("read", start * pitch)
            arguments: list[Argument] = [*operands, mask, count, 1, 1, -(-pitch // _BLOCK), *order]
            code.vector(f"WholeReduce{_INSTRUCTIONS[kind]}", arguments, min(most, MOST_REPEATS), 4)
        self.parts = [target]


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
