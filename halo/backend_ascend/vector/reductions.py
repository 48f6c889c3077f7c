"""Reductions within a tile, as balanced trees: the same bits on every run, and little rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from halo.backend_ascend.memory.banks import PERIOD
from halo.backend_ascend.program import Let
from halo.backend_ascend.vector import moves
from halo.backend_ascend.vector.access import affine
from halo.backend_ascend.vector.evaluation import same_place
from halo.backend_ascend.vector.reader import Reader
from halo.backend_ascend.vector.rescaling import Rescaling, rescaling_of
from halo.backend_ascend.vector.rows import has_instruction, reduce_rows
from halo.backend_ascend.vector.shaping import holds_extreme
from halo.backend_ascend.vector.strided import (
    BLOCK,
    SINGLE,
    Space,
    Strided,
    resized,
    restricted,
    round_up,
    without,
)
from halo.lang.combiners import builtin
from halo.lang.indexing import TRUE, Poly, constant, index, is_op, maximum, minimum, poly
from halo.lang.nodes import Combiner, Const, Node, Op, Variable, substitute, walk
from halo.lang.operations import cast, compare, where
from halo.schedule.tiles import Axis, Tile

_EXACT_IN_FLOATS = 2**24
_SMALL = {"bool": 1, "int8": 2**7, "uint8": 2**8, "int16": 2**15}  # No value is larger in size.
_LONG_LEVEL = 8192  # Bytes.
_SHORT_COMBINER = 4  # Nodes. A longer one is written once, in a loop over the levels of the tree.


def halves_lanes(combiner: Combiner) -> bool:
    """Whether a reduction along the lanes has to combine halves, for want of an instruction."""
    return not has_instruction(combiner) and not rescaling_of(combiner)


def reduce_tile(reader: Reader, tile: Tile, into: Strided | None = None) -> list[Strided]:
    """The tile's values, combined over its reduced axes; in `into` if that saves a copy."""
    combiner, space = tile.combiner, reader.frame.axes
    assert combiner is not None
    axes = restricted(space, tile.reduced)
    if combiner.kind in ("argmax", "argmin") and tile.values[0].dtype == "float32" and len(axes) == 1:
        position = affine(tile.values[1], tile.reduced)
        if (position.step(axes[0].variable) or 0) > 0:
            return _extreme_and_position(reader, tile, axes[0])
    if rescaling := rescaling_of(combiner):
        return _extreme_and_sums(reader, tile, rescaling)
    if space[-1] in axes and (terms := _as_exact_floats(tile)):
        total = Variable("total", dtype="float32")
        (found,) = _reduce(reader, builtin(combiner.kind, "float32"), space, axes, reader.compute([terms]))
        return reader.evaluate([cast(total, "int32")], {total: found})
    if combiner.kind in ("any", "all"):
        # Lanes hold a bool as a byte, which no instruction combines.
        ones = reader.compute([where(tile.values[0], 1.0, 0.0)])
        extreme = Variable("extreme", dtype="float32")
        (found,) = _reduce(
            reader, builtin("max" if combiner.kind == "any" else "min", "float32"), space, axes, ones
        )
        return reader.evaluate([compare("lt", 0.0, extreme)], {extreme: found})
    return _reduce(reader, combiner, space, axes, reader.compute(tile.values), into)


def _as_exact_floats(tile: Tile) -> Node | None:
    """The terms of a count, or of another sum of small integers, as floats whose sum is exact."""
    assert tile.combiner is not None
    if tile.combiner.kind != "sum" or tile.values[0].dtype != "int32":
        return None
    most = _EXACT_IN_FLOATS // math.prod(axis.bound for axis in restricted(tile.axes, tile.reduced))
    floats: dict[Node, Node] = {}
    for node in walk(tile.values, lambda node: is_op(node, "where") and node.dtype == "int32"):
        if isinstance(node, Const) and abs(node.value) <= most:
            floats[node] = cast(node.value, "float32")
        elif (
            is_op(node, "cast") and node.dtype == "int32" and _SMALL.get(node.args[0].dtype, math.inf) <= most
        ):
            floats[node] = cast(node.args[0], "float32")
        elif is_op(node, "where") and node.args[1] in floats and node.args[2] in floats:
            floats[node] = where(node.args[0], floats[node.args[1]], floats[node.args[2]])
    return floats.get(tile.values[0])


def _extreme_and_position(reader: Reader, tile: Tile, axis: Axis) -> list[Strided]:
    """Two plain reductions: the extreme, and then the first position that holds it or a NaN."""
    assert tile.combiner is not None
    space = reader.frame.axes
    (values,) = reader.compute(tile.values[:1])
    values = moves.operand(reader.code, reader.frame, space, values)
    (extreme,) = _reduce(reader, builtin(tile.combiner.kind[3:], "float32"), space, (axis,), [values])
    value, best, first = (Variable(name, dtype="float32") for name in ("value", "best", "first"))
    wins = holds_extreme(value, best)
    positions = reader.evaluate(
        [where(wins, cast(axis.variable, "float32"), math.inf)], {value: values, best: extreme}
    )
    (lowest,) = _reduce(reader, builtin("min", "float32"), space, (axis,), positions)
    position = substitute(tile.values[1:], {axis.variable: cast(first, "int32")})
    return [extreme, *reader.evaluate(position, {first: lowest})]


def _extreme_and_sums(reader: Reader, tile: Tile, rescaling: Rescaling) -> list[Strided]:
    assert tile.combiner is not None
    space, parts = reader.frame.axes, dict(zip(tile.combiner.left, tile.values, strict=True))
    constants = {part: value for part, value in parts.items() if isinstance(value, Const)}
    peak = tile.combiner.left[rescaling.part]
    varying = [part for part in parts if part is peak or part not in constants]
    bound: dict[Node, Strided] = dict(
        zip(varying, reader.compute([parts[each] for each in varying]), strict=True)
    )

    def reduced(kind: str, values: Strided) -> Strided:
        return _reduce(reader, builtin(kind, "float32"), space, restricted(space, tile.reduced), [values])[0]

    bound[rescaling.extreme] = reduced(rescaling.kind, bound[peak])
    terms = reader.evaluate(substitute(rescaling.terms.values(), constants), bound)
    sums = {part: reduced("sum", term) for part, term in zip(rescaling.terms, terms, strict=True)}
    return [sums.get(part, bound[rescaling.extreme]) for part in range(len(parts))]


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
        elif has_instruction(combiner):
            return [reduce_rows(reader.code, tree.frame, tree.space, combiner, tree.parts[0], into)]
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
        bound: dict[Node, Strided] = dict(
            zip((*self.combiner.left, *self.combiner.right), (*self.parts, *rights), strict=True)
        )
        frame = replace(self.frame, axes=space)
        results = self.reader.evaluate(self.combiner.results, bound, targets, frame)
        copies = [
            (target, detached(self.reader, space, result, targets))
            for target, result in zip(targets, results, strict=True)
            if not same_place(target, result)
        ]
        for target, result in copies:
            moves.copy(self.code, frame, space, target, result)

    def _off_the_banks(self, axis: Axis, distance: int, least: int) -> int:
        """`distance` or a little more, so that positions that far apart lie in different bank groups."""
        step = self.parts[0].stride(axis) * self.parts[0].width
        longer = range(distance, min(distance + distance // 16 + 1, axis.bound), least)
        return next((each for each in longer if each * step % PERIOD == PERIOD // 2), distance)

    def _halve(self, axis: Axis, least: int) -> None:
        """Move to new buffers of about half the positions along `axis`, a multiple of `least`."""
        code, variable, simplify = self.code, axis.variable, self.code.facts.simplify
        half = self._off_the_banks(axis, round_up(-(-axis.bound // 2), least), least)
        kept, pairs = simplify(minimum(axis.extent, half)), poly(axis.extent) - half
        space = resized(self.space, variable, kept, half)
        self.frame = self.frame.over(self.frame.axes) if axis is self.space[-1] else self.frame
        targets = [
            code.temporary(f"{code.name} partial", each.dtype, self.frame, space) for each in self.parts
        ]
        targets = [each.starting(axis, 0) for each in targets]
        # Positions without a partner are copied, from the start of the block that the first is in.
        single = simplify(maximum(pairs, 0)) // least * least
        with code.when(code.unless_empty(kept - single), share=0.2):
            rest = resized(space, variable, kept - single)
            for target, part in zip(targets, self.parts, strict=True):
                moves.copy(code, self.frame, rest, target.starting(axis, single), part.starting(axis, single))
        with code.when(code.unless_empty(pairs)):
            rights = [part.starting(axis, half) for part in self.parts]
            self._combine(resized(self.space, variable, pairs, axis.bound - half), targets, rights)
        self.parts, self.space = targets, space

    def fold(self, variable: Variable, least: int) -> None:
        """Combine halves along an axis until at most `least`, a power of two, positions are left."""
        if self._axis(variable).bound <= least:
            return
        self._halve(self._axis(variable), least)
        # In place, the two halves and the result would share banks, which doubles the time of a long level.
        while self._is_long(variable, least):
            self._halve(self._axis(variable), least)
        axis = self._axis(variable)
        levels = (-(-axis.bound // least) - 1).bit_length()
        if levels > 2 and len(list(walk(self.combiner.results))) > _SHORT_COMBINER:
            with self.code.loop("level", levels, levels, share=2 / levels) as level:
                units = Variable("distance")
                self.code.add(Let(units, Op("shr", (index(1 << levels - 1), level.node), "int32")))
                self._fold_at(axis, poly(units) * least, least << levels - 1)
        else:
            for step in reversed(range(levels)):
                self._fold_at(axis, poly(least << step), least << step)
        left = self.code.facts.simplify(minimum(axis.extent, least))
        self.space = resized(self.space, variable, left, least)

    def _is_long(self, variable: Variable, least: int) -> bool:
        """Whether the next level is a long one whose halves can be kept in different bank groups."""
        axis, part = self._axis(variable), self.parts[0]
        step, is_fixed = part.stride(axis) * part.width, constant(axis.extent) is not None
        is_plain = len(list(walk(self.combiner.results))) <= _SHORT_COMBINER
        nbytes = math.prod(each.bound for each in self.space) * part.width
        return (
            is_fixed
            and is_plain
            and step * least % PERIOD != 0
            and axis.bound >= 16 * least
            and nbytes >= _LONG_LEVEL
        )

    def _fold_at(self, axis: Axis, distance: Poly, most: int) -> None:
        """Combine, in place, each of the first positions with any that lies `distance` after it."""
        full = (constant(axis.extent) or 0) >= 2 * most
        count = distance if full else minimum(axis.extent, distance * 2) - distance
        with self.code.when(TRUE if constant(axis.extent) else self.code.unless_empty(count)):
            rights = [part.starting(axis, distance) for part in self.parts]
            self._combine(resized(self.space, axis.variable, count, most), self.parts, rights)

    def fold_lanes(self) -> None:
        """Any combiner: halves down to one block, whose lanes are then made rows."""
        variable = self.space[-1].variable
        self.fold(variable, max(BLOCK // 4, *(part.block for part in self.parts)))
        self.space = (self.space[-1], *(self.space[:-1] or (replace(SINGLE, bound=2),)))
        self.frame = self.frame.over(self.space)
        self.parts = [moves.operand(self.code, self.frame, self.space, part) for part in self.parts]
        self.fold(variable, 1)
        self.drop(variable)
        self.parts = [replace(part.fixed(SINGLE, 0), spare={}) for part in self.parts]


def detached(reader: Reader, space: Space, value: Strided, targets: Sequence[Strided]) -> Strided:
    """`value`, copied if writing `targets` could change it."""
    if not any(value.buffer is target.buffer for target in targets):
        return value
    own = restricted(space, value.strides)
    copy = reader.code.temporary(f"{value.buffer.name} old", value.dtype, reader.frame, own)
    moves.copy(reader.code, reader.frame, own, copy, value)
    return copy
