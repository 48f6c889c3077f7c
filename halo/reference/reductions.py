"""Reductions, a block of terms at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from halo.lang.nodes import Combiner, Const, Node, Op, Read, Reduce, Variable, walk
from halo.lang.scopes import free_variables
from halo.reference import values
from halo.reference.arithmetic import collapse, collapse_flags, spread
from halo.reference.orders import Orders
from halo.reference.products import as_products
from halo.reference.program import Program, bounds_of, operands_of
from halo.reference.values import Array, Block, Operand, Ramp, Value, dense, dims_of

if TYPE_CHECKING:
    from halo.reference.evaluator import Evaluator, Frame

ELEMENTWISE_BLOCK = 2**16  # Points at a time: few enough to stay in the cache.
PRODUCT_BLOCK = 2**22  # Enough for a matrix product to outweigh the copies of its operands.
_UFUNCS = {"max": np.maximum, "min": np.minimum, "any": np.logical_or, "all": np.logical_and}


class Reduction:
    """What can be worked out about a `Reduce` before any values are known."""

    def __init__(self, node: Reduce) -> None:
        self.parts = [Reduce(node.combiner, node.args, node.axes, part) for part in range(len(node.args))]
        self.fixed = operands_of(node)
        self.axes, self.combiner, terms = node.axes, node.combiner, node.args
        for n, axis in enumerate(node.axes):
            if not free_variables(axis).isdisjoint(node.axes[:n]):  # Its range moves, so it runs inside.
                self.axes = node.axes[:n]
                terms = tuple(Reduce(node.combiner, terms, node.axes[n:], part) for part in range(len(terms)))
                break
        self.bounds = Program([bound for axis in self.axes for bound in bounds_of(axis)], self.fixed)
        ends = [
            Op("lt", (axis, bounds_of(axis)[1]), "bool")
            for axis in self.axes
            if len(free_variables(axis)) > 1
        ]
        if ends:
            terms = self._masked(terms, ends)
        self.terms = Program(terms, self.fixed)
        self.identity = Program(self.combiner.identity)
        self.combine = Program(self.combiner.results)
        self.products = as_products(terms[0], self.axes) if self.combiner.kind == "sum" else None
        self.factors = [Program(pair, self.fixed) for pair in (self.products.pairs if self.products else ())]
        guard = self.products.guard if self.products else None
        self.guard = None if guard is None else Program([guard], self.fixed)
        self.footprints = [Program([root], self.fixed).given for each in self.factors for root in each.roots]
        self.depth = _depths(terms)

    def _masked(self, terms: Sequence[Node], ends: Sequence[Node]) -> tuple[Node, ...]:
        """The terms for a block whose points have ranges of different lengths: the identity past each end."""
        inside = functools.reduce(lambda a, b: Op("and", (a, b), "bool"), ends)
        masked = [_where(inside, *pair) for pair in zip(terms, self.combiner.identity, strict=True)]
        if self.combiner.kind != "custom":
            return tuple(masked)
        # The user's function sees real terms only: given two identities, it might compute inf - inf.
        old, (has_left, has_right) = self.combiner, (Variable(name, dtype="bool") for name in "ab")
        results = [
            _where(has_left, _where(has_right, both, left), right)
            for both, left, right in zip(old.results, old.left, old.right, strict=True)
        ]
        self.combiner = Combiner(
            "custom",
            (*old.identity, Const(False, "bool")),
            (*old.left, has_left),
            (*old.right, has_right),
            (*results, Op("or", (has_left, has_right), "bool")),
        )
        return (*masked, inside)


def _where(condition: Node, chosen: Node, otherwise: Node) -> Node:
    return Op("where", (condition, chosen, otherwise), chosen.dtype)


def _depths(terms: Sequence[Node]) -> dict[Node, int]:
    """How many axes from the last each variable indexes. Blocks keep the shallow ones long."""
    depth: dict[Node, int] = {}
    for read in walk(terms):
        for n, index in enumerate(reversed(read.args) if isinstance(read, Read) else ()):
            for variable in free_variables(index):
                depth[variable] = max(n, depth.get(variable, 0))
    return depth


class Reducer:
    """One run of a `Reduction`, for a block of the points outside it."""

    def __init__(self, evaluator: Evaluator, plan: Reduction, fixed: Frame) -> None:
        self.evaluator, self.plan, self.fixed = evaluator, plan, fixed
        self.outer = dims_of(*fixed.values())
        rank = max((len(value.shape) for value in fixed.values()), default=0)
        self.dims = {axis: n - rank - len(plan.axes) for n, axis in enumerate(plan.axes)}

    def run(self) -> list[Value]:
        lengths = self.outer | self._ranges(self.fixed)[1]
        if self.plan.products:
            footprints = [self._dims_of(given) for given in self.plan.footprints]
            total = self._in_blocks(values.tile_sizes(lengths, footprints, PRODUCT_BLOCK), by_products=True)
            clean = total[0].flag is None and np.isfinite(total[0].lo).all()
            if clean or self.plan.guard is None:
                return total
        depth = {dim: n for node, n in self.plan.depth.items() for dim in self._dims_of([node])}
        ordered = dict(sorted(lengths.items(), key=lambda item: -depth.get(item[0], len(depth))))
        return self._in_blocks(values.slab_sizes(ordered, ELEMENTWISE_BLOCK), by_products=False)

    def _dims_of(self, nodes: Sequence[Node]) -> set[int]:
        dims = set(dims_of(*(self.fixed[node] for node in nodes if node in self.fixed)))
        for axis, dim in self.dims.items():
            if axis in nodes:
                start = bounds_of(axis)[0]
                dims |= {dim, *(dims_of(self.fixed[start]) if start in self.fixed else ())}
        return dims

    def _ranges(self, fixed: Frame) -> tuple[list[Operand], dict[int, int], Array]:
        """The start of each axis, its greatest length, and the flags of points whose range is not known."""
        bounds = self.evaluator.run(self.plan.bounds, fixed)
        lengths, flags = {}, []
        for dim, start, stop in zip(self.dims.values(), bounds[::2], bounds[1::2], strict=True):
            first, last = dense(start), dense(stop)
            unsure = None if first.exact and last.exact else (first.lo != first.hi) | (last.lo != last.hi)
            flags.append(values.merge_flags([first.flag, last.flag, unsure]))
            length = last.lo - first.lo
            lengths[dim] = max(0, int((length if flags[-1] is None else length * (flags[-1] == 0)).max()))
        return bounds[::2], lengths, values.merge_flags(flags)

    def _in_blocks(self, sizes: dict[int, int], by_products: bool) -> list[Value]:
        pieces = []
        for block in values.blocks(self.outer, sizes):
            fixed = {node: values.part(value, block) for node, value in self.fixed.items()}
            starts, lengths, flag = self._ranges(fixed)
            frames = self._frames(fixed, starts, values.blocks(lengths, sizes))
            count = math.prod(lengths.values())
            if self.plan.combiner.kind == "sum":
                results = [self._sum(frames, count, by_products)]
            else:
                results = self._combine_all(frames, count)
            pieces.append((block, [result.flagged(flag) for result in results]))
        return [
            values.assemble(self.outer, [(block, results[part]) for block, results in pieces])
            for part in range(len(self.plan.parts))
        ]

    def _frames(
        self, fixed: Frame, starts: Sequence[Operand], blocks: Iterator[Block]
    ) -> Iterator[tuple[Frame, dict[int, int]]]:
        for block in blocks:
            frame = dict(fixed)
            for (axis, dim), start in zip(self.dims.items(), starts, strict=True):
                steps = Ramp.along(dim, block[dim])
                frame[axis] = (
                    start.plus(steps) if isinstance(start, Ramp) else Value(start.lo + dense(steps).lo)
                )
            yield frame, {dim: len(taken) for dim, taken in block.items()}

    def _sum(self, frames: Iterator[tuple[Frame, dict[int, int]]], count: int, by_products: bool) -> Value:
        terms = count * len(self.plan.factors) if by_products else count
        total = self.evaluator.arithmetic.summation(self.plan.parts[0].dtype, terms)
        for frame, lengths in frames:
            if by_products:
                for factors in self.plan.factors:
                    left, right = (
                        self._without_unused(side, frame) for side in self._evaluate(factors, frame)
                    )
                    total.add_products(left, right, lengths)
            else:
                total.add(self._evaluate(self.plan.terms, frame)[0], lengths)
        return total.result()

    def _without_unused(self, side: Value, frame: Frame) -> Value:
        """`side` with zeros in place of garbage that the guard hides at every point."""
        if self.plan.guard is None or (side.flag is None and np.isfinite(side.lo.sum())):
            return side
        (guard,) = self._evaluate(self.plan.guard, frame)
        lacking = tuple(dims_of(Value(guard.hi)).keys() - dims_of(side).keys())
        used = np.logical_or.reduce(guard.hi, axis=lacking, keepdims=True)
        return values.select(Value(used), side, Value(side.lo.dtype.type(0)))

    def _combine_all(self, frames: Iterator[tuple[Frame, dict[int, int]]], count: int) -> list[Value]:
        orders = Orders(self.plan.parts[0].combiner, self.evaluator.arithmetic, count)
        # Partial results merge as the digits of a binary counter carry, which keeps the tree shallow.
        partials: list[list[Value]] = []
        for number, (frame, lengths) in enumerate(frames, start=1):
            terms = self._evaluate(self.plan.terms, frame)
            orders.see_terms(terms, lengths)
            partials.append(self._collapse(terms, lengths, orders))
            for _ in range((number & -number).bit_length() - 1):
                partials[-2:] = [self._combine(*partials[-2:])]
        if not partials:
            return self._evaluate(self.plan.identity, {})
        return orders.allow_for(functools.reduce(self._combine, partials))

    def _collapse(self, terms: list[Value], lengths: dict[int, int], orders: Orders) -> list[Value]:
        kind = self.plan.combiner.kind
        if kind in _UFUNCS:
            ends = Value(terms[0].lo, terms[0].hi).map(lambda array: collapse(_UFUNCS[kind], array, lengths))
            return [ends.flagged(collapse_flags(terms[0], lengths))]
        rows = [term.map(lambda array: spread(array, lengths)) for term in terms]
        if kind in ("argmax", "argmin"):
            return _extreme(kind, *rows)
        left_over = []
        while (count := len(rows[0].lo)) > 1:
            orders.see_partials(rows)
            if count % 2:
                left_over.append(_rows(rows, -1))
            rows = self._combine(
                _rows(rows, slice(count // 2)), _rows(rows, slice(count // 2, count // 2 * 2))
            )
            rows = [
                row.map(functools.partial(spread, lengths={min(lengths) + len(lengths) - 1: count // 2}))
                for row in rows
            ]
        return functools.reduce(self._combine, [*left_over, _rows(rows, 0)])

    def _combine(self, left: list[Value], right: list[Value]) -> list[Value]:
        combiner = self.plan.combiner
        return self._evaluate(
            self.plan.combine, dict(zip((*combiner.left, *combiner.right), (*left, *right), strict=True))
        )

    def _evaluate(self, program: Program, frame: Frame) -> list[Value]:
        return [dense(value) for value in self.evaluator.run(program, frame)]


def _rows(parts: list[Value], key: int | slice) -> list[Value]:
    return [each.map(lambda array: array[key]) for each in parts]


def _extreme(kind: str, terms: Value, positions: Value) -> list[Value]:
    """The best of `terms` along their first dimension, and the first and last position that could be its."""
    find, best, beats = (np.argmax, np.max, np.greater) if kind == "argmax" else (np.argmin, np.min, np.less)
    surely, at_best = np.broadcast_arrays(
        *((terms.lo, terms.hi) if kind == "argmax" else (terms.hi, terms.lo))
    )
    first = last = find(surely, axis=0)
    if not terms.exact:
        bar = best(surely, axis=0)
        rivals = beats(at_best, bar)
        first = np.where(np.isnan(bar), first, np.argmax(rivals | (at_best == bar), axis=0))
        last = np.where(
            rivals.any(axis=0), np.maximum(last, len(rivals) - 1 - np.argmax(rivals[::-1], axis=0)), last
        )
    flag = None if terms.flag is None else terms.flag.max(axis=0)
    base = positions.lo[0]  # Positions count up from it. Masked ones do not, but they only win first place.
    return [
        Value(best(terms.lo, axis=0), None if terms.exact else best(terms.hi, axis=0), flag),
        Value(base + first, None if terms.exact else base + last, flag),
    ]
