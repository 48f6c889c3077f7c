"""Cheaper forms of the maximum, the minimum and their positions, where the terms are written out."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from dataclasses import replace

from halo.backend_ascend.vector.access import axes_in
from halo.backend_ascend.vector.strided import variables_of
from halo.lang.indexing import is_op, poly
from halo.lang.nodes import Combiner, Node, Op, Read, rewrite, walk
from halo.lang.operations import arithmetic, bitwise, cast, compare, real, where
from halo.schedule.tiles import Tile

POSITIONAL = ("argmax", "argmin")


def combined(combiner: Combiner, terms: list[tuple[Node, ...]]) -> tuple[Node, ...]:
    if combiner.kind in POSITIONAL and terms[0][0].dtype == "float32":
        steps = [(poly(later[1]) - earlier[1]).constant for earlier, later in itertools.pairwise(terms)]
        if all(step and step > 0 for step in steps):
            # With the positions in order, ties need no comparing of them.
            extreme = functools.reduce(
                functools.partial(arithmetic, combiner.kind[3:]), (term[0] for term in terms)
            )
            # Counted from the first and as floats, they are scalar operands of Select.
            start = poly(terms[0][1])
            offsets = [float((poly(position) - start).offset) for _, position in terms]
            first: Node = cast(offsets[-1], "float32")
            for (value, _), offset in zip(terms[-2::-1], offsets[-2::-1], strict=True):
                first = where(holds_extreme(value, extreme), offset, first)
            return extreme, arithmetic("add", cast(first, "int32"), terms[0][1])
    return functools.reduce(combiner.apply, terms)


def with_narrow_extremes(tile: Tile) -> Tile:
    """Take the greater or lesser of two float16 elements before widening, if nothing else needs them wide."""
    nodes = list(walk(tile.values, lambda node: not isinstance(node, Read)))
    uses = Counter([*tile.values, *(arg for node in nodes for arg in node.args)])
    variables = variables_of(tile.axes)

    def is_widened(node: Node) -> bool:
        is_half = is_op(node, "cast") and node.args[0].dtype == "float16" and node.dtype == "float32"
        return is_half and uses[node] <= 1 and bool(axes_in(node, variables))

    def rule(node: Node) -> Node:
        if isinstance(node, Op) and is_op(node, "min", "max") and all(map(is_widened, node.args)):
            return Op("cast", (Op(node.name, (arg.args[0] for arg in node.args), "float16"),), "float32")
        return node

    has_extremes = any(is_op(node, "min", "max") and node.dtype == "float32" for node in nodes)
    return replace(tile, values=rewrite(tile.values, rule)) if has_extremes else tile


def holds_extreme(value: Node, extreme: Node) -> Node:
    """Whether `value` is a winner among floats whose maximum or minimum is `extreme`. NaN beats all."""
    return bitwise("or", compare("eq", value, extreme), real("isnan", value))
