"""Combines values in UB as a balanced tree: the same bits on every run, and little rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from halo.backend_ascend.memory.banks import PERIOD
from halo.backend_ascend.program import Let, round_up
from halo.backend_ascend.vector.computing.evaluation import same_place
from halo.backend_ascend.vector.instructions import moves
from halo.backend_ascend.vector.reading.reader import Reader
from halo.backend_ascend.vector.reducing.rows import has_instruction, reduce_rows
from halo.backend_ascend.vector.strided import BLOCK, SINGLE, Space, Strided, resized, restricted, without
from halo.lang.indexing import TRUE, Poly, constant, index, maximum, minimum, poly
from halo.lang.nodes import Combiner, Node, Op, Variable, walk
from halo.schedule.tiles import Axis

_LONG_LEVEL = 8192  # Bytes.
_SHORT_COMBINER = 4  # Nodes. A longer one is written once, in a loop over the levels of the tree.


def reduce_parts(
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
