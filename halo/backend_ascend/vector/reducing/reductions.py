"""Chooses how a tile's reduction is made: by one tree, or by several cheaper ones."""

from __future__ import annotations

import math

from halo.backend_ascend.vector.access import affine
from halo.backend_ascend.vector.instructions import moves
from halo.backend_ascend.vector.reading.reader import Reader
from halo.backend_ascend.vector.reducing.rescaling import Rescaling, rescaling_of
from halo.backend_ascend.vector.reducing.rows import has_instruction
from halo.backend_ascend.vector.reducing.trees import reduce_parts
from halo.backend_ascend.vector.shapes.extremes import holds_extreme
from halo.backend_ascend.vector.strided import (
    Strided,
    restricted,
)
from halo.lang.combiners import builtin
from halo.lang.indexing import is_op
from halo.lang.nodes import Combiner, Const, Node, Variable, substitute, walk
from halo.lang.operations import cast, compare, where
from halo.schedule.tiles import Axis, Tile

_EXACT_IN_FLOATS = 2**24
_SMALL = {"bool": 1, "int8": 2**7, "uint8": 2**8, "int16": 2**15}  # No value is larger in size.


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
        (found,) = reduce_parts(
            reader, builtin(combiner.kind, "float32"), space, axes, reader.compute([terms])
        )
        return reader.evaluate([cast(total, "int32")], {total: found})
    if combiner.kind in ("any", "all"):
        # Lanes hold a bool as a byte, which no instruction combines.
        ones = reader.compute([where(tile.values[0], 1.0, 0.0)])
        extreme = Variable("extreme", dtype="float32")
        (found,) = reduce_parts(
            reader, builtin("max" if combiner.kind == "any" else "min", "float32"), space, axes, ones
        )
        return reader.evaluate([compare("lt", 0.0, extreme)], {extreme: found})
    return reduce_parts(reader, combiner, space, axes, reader.compute(tile.values), into)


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
    (extreme,) = reduce_parts(reader, builtin(tile.combiner.kind[3:], "float32"), space, (axis,), [values])
    value, best, first = (Variable(name, dtype="float32") for name in ("value", "best", "first"))
    wins = holds_extreme(value, best)
    positions = reader.evaluate(
        [where(wins, cast(axis.variable, "float32"), math.inf)], {value: values, best: extreme}
    )
    (lowest,) = reduce_parts(reader, builtin("min", "float32"), space, (axis,), positions)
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
        return reduce_parts(
            reader, builtin(kind, "float32"), space, restricted(space, tile.reduced), [values]
        )[0]

    bound[rescaling.extreme] = reduced(rescaling.kind, bound[peak])
    terms = reader.evaluate(substitute(rescaling.terms.values(), constants), bound)
    sums = {part: reduced("sum", term) for part, term in zip(rescaling.terms, terms, strict=True)}
    return [sums.get(part, bound[rescaling.extreme]) for part in range(len(parts))]
