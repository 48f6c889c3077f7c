"""The float32 sum, maximum or minimum of each row, by the instructions that reduce along the lanes."""

from __future__ import annotations

import math
from dataclasses import replace

from halo.backend_ascend.program import Argument, Value, round_up
from halo.backend_ascend.vector.instructions import moves
from halo.backend_ascend.vector.instructions.code import Code
from halo.backend_ascend.vector.instructions.lanewise import lanewise
from halo.backend_ascend.vector.strided import MOST_REPEATS, Frame, Space, Strided, resized
from halo.lang.indexing import Index, Poly, ceildiv, constant, poly
from halo.lang.nodes import Combiner

_SUFFIXES = {"sum": "Sum", "max": "Max", "min": "Min"}
_BLOCK, _REPEAT = 8, 64  # Lanes.
_FEW_ROWS = 12  # Up to here WholeReduce, at 7 cycles a row, beats two instructions of 1.


def has_instruction(combiner: Combiner) -> bool:
    return combiner.kind in _SUFFIXES and combiner.results[0].dtype == "float32"


def reduce_rows(
    code: Code, frame: Frame, space: Space, combiner: Combiner, source: Strided, into: Strided | None
) -> Strided:
    """`source`, which is ready for `space`, reduced along the lanes; in `into` if that saves a copy."""
    rows = _Rows(code, combiner, space, source)
    if not rows.pitch:
        rows = _Rows(code, combiner, space, moves.materialized(code, frame, space, source))
    many = rows.most > _FEW_ROWS
    while rows.lanes.bound > 1:
        length = constant(rows.lanes.extent)
        if (
            length == rows.pitch
            and (length % _REPEAT == 0 or length == _BLOCK)
            and (many or length > _REPEAT)
        ):
            rows = rows.by_blocks_as_one_run()
        elif rows.lanes.bound > (_BLOCK if many else _REPEAT):
            rows = rows.by_blocks(filled=many and rows.lanes.bound <= _REPEAT)
        else:
            rows = rows.by_repeats(into)
    return rows.elements.fixed(rows.lanes, 0)


class _Rows:
    """The rows of `space`, numbered as if all its outer axes but the first were at their bounds."""

    def __init__(self, code: Code, combiner: Combiner, space: Space, elements: Strided) -> None:
        self.code, self.combiner, self.space, self.elements = code, combiner, space, elements
        *outer, self.lanes = space
        self.steps = {axis: math.prod(each.bound for each in outer[n + 1 :]) for n, axis in enumerate(outer)}
        self.count = sum(((poly(axis.extent) - 1) * step for axis, step in self.steps.items()), poly(1))
        self.most = math.prod(axis.bound for axis in outer)
        pitch = elements.stride(outer[-1]) if outer else round_up(self.lanes.bound, _BLOCK)
        even = all(elements.stride(axis) == step * pitch for axis, step in self.steps.items())
        # 0 if the rows are not evenly spaced.
        self.pitch = pitch if even and not elements.spread and pitch >= self.lanes.bound else 0

    def _shortened(self, length: Index, bound: int, pitch: int, into: Strided | None = None) -> _Rows:
        space = resized(self.space, self.lanes.variable, length, bound)
        strides = {
            **{axis.variable: step * pitch for axis, step in self.steps.items()},
            self.lanes.variable: 1,
        }
        target = into or self.code.strided(f"{self.code.name} partial", "float32", space, strides)
        return _Rows(self.code, self.combiner, space, replace(target, spare={}))

    def _blocks(
        self, target: Strided, source: Strided, mask: Index, repeats: Index, most: int, across: bool
    ) -> None:
        """A BlockReduce whose repeats run along a row, or `across` the rows."""
        steps = (-(-self.lanes.bound // _REPEAT), self.pitch // _BLOCK) if across else (1, _BLOCK)
        with self.code.chunks("part", repeats, most, MOST_REPEATS) as (start, count):
            operands = (
                target.operand("write", start * steps[0] * _BLOCK),
                source.operand("read", start * steps[1] * _BLOCK),
            )
            arguments: list[Argument] = [*operands, count, poly(mask), steps[0], 1, steps[1]]
            self.code.vector(
                f"BlockReduce{_SUFFIXES[self.combiner.kind]}", arguments, min(most, MOST_REPEATS), 4
            )

    def _run(self, target: Strided, source: Strided, length: Poly, bound: int) -> None:
        whole, rest = length // _REPEAT, length % _REPEAT
        with self.code.when(self.code.unless_empty(whole)):
            self._blocks(target, source, _REPEAT, whole, bound // _REPEAT, across=False)
        with self.code.when(self.code.unless_empty(rest)):
            self._blocks(
                target.moved(whole * _BLOCK), source.moved(whole * _REPEAT), rest, 1, 1, across=False
            )

    def by_blocks_as_one_run(self) -> _Rows:
        length = self.pitch // _BLOCK
        result = self._shortened(length, length, length)
        with self.code.together():
            self._run(result.elements, self.elements, self.count * self.pitch, self.most * self.pitch)
        return result

    def by_blocks(self, filled: bool) -> _Rows:
        """Each block becomes one element. If `filled`, the identity makes each new row a whole block."""
        code, lanes, columns = self.code, self.lanes, -(-self.lanes.bound // _REPEAT)
        length, bound = (
            (_BLOCK, _BLOCK) if filled else (ceildiv(lanes.extent, _BLOCK), -(-lanes.bound // _BLOCK))
        )
        result = self._shortened(length, bound, columns * _BLOCK)
        target, source = result.elements, self.elements
        if filled:
            lanewise(code, "Duplicate", result.space, target, extra=[Value(self.combiner.identity[0])])
        if self.most < columns:
            with code.together(), code.loop("row", self.count, self.most) as row:
                self._run(
                    target.moved(row * columns * _BLOCK),
                    source.moved(row * self.pitch),
                    poly(lanes.extent),
                    lanes.bound,
                )
        else:
            with code.together(), code.chunks("column", lanes.extent, lanes.bound, _REPEAT) as (start, mask):
                self._blocks(
                    target.moved(start // _BLOCK),
                    source.moved(start),
                    mask,
                    self.count,
                    self.most,
                    across=True,
                )
        return result

    def by_repeats(self, into: Strided | None) -> _Rows:
        kind, dense = self.combiner.kind, {axis.variable: step for axis, step in self.steps.items()}
        fits = into and into.dtype == "float32" and into.strides == dense and len(dense) < 2
        result = self._shortened(1, 1, 1, into if fits else None)
        order = [] if kind == "sum" else ["AscendC::ReduceOrder::ORDER_ONLY_VALUE"]
        with (
            self.code.together(),
            self.code.chunks("part", self.count, self.most, MOST_REPEATS) as (start, count),
        ):
            operands = (
                result.elements.operand("write", start),
                self.elements.operand("read", start * self.pitch),
            )
            arguments: list[Argument] = [
                *operands,
                self.lanes.extent,
                count,
                1,
                1,
                self.pitch // _BLOCK,
                *order,
            ]
            self.code.vector(f"WholeReduce{_SUFFIXES[kind]}", arguments, min(self.most, MOST_REPEATS), 4)
        return result
