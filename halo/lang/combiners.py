"""The combiners of the built-in reductions."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from halo.lang import dtypes
from halo.lang.nodes import Combiner, Node, Op, Variable
from halo.lang.operations import bitwise, cast, compare, real, where

_OPERATIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "any": "or", "all": "and"}


def placeholders(types: Sequence[str]) -> tuple[tuple[Variable, ...], tuple[Variable, ...]]:
    """Fresh left and right operands for a combiner whose parts have these types."""
    left, right = (
        tuple(Variable(f"{side}{n}", dtype=dtype) for n, dtype in enumerate(types)) for side in "ab"
    )
    return left, right


@functools.cache
def builtin(kind: str, dtype: str) -> Combiner:
    """The one combiner of `kind` over values of the computing type `dtype`.

    "argmax" and "argmin" pair each value with a position that counts from 0.
    """
    least, greatest = dtypes.limits(dtype)
    if kind in ("argmax", "argmin"):
        left, right = placeholders((dtype, "int32"))
        identity = (cast(least if kind == "argmax" else greatest, dtype), cast(0, "int32"))
        wins = _left_wins(kind, left, right)
        return Combiner(
            kind, identity, left, right, (where(wins, left[0], right[0]), where(wins, left[1], right[1]))
        )
    left, right = placeholders((dtype,))
    start = {"sum": 0, "prod": 1, "max": least, "min": greatest, "any": False, "all": True}[kind]
    return Combiner(
        kind, (cast(start, dtype),), left, right, (Op(_OPERATIONS[kind], (*left, *right), dtype),)
    )


def _left_wins(kind: str, left: Sequence[Node], right: Sequence[Node]) -> Node:
    (a, a_position), (b, b_position) = left, right
    better = compare("lt", b, a) if kind == "argmax" else compare("lt", a, b)
    tied = compare("eq", a, b)
    if dtypes.is_float(a.dtype):
        a_nan, b_nan = real("isnan", a), real("isnan", b)
        better = bitwise("or", better, bitwise("and", a_nan, bitwise("not", b_nan)))
        tied = bitwise("or", tied, bitwise("and", a_nan, b_nan))
    return bitwise("or", better, bitwise("and", tied, compare("le", a_position, b_position)))


def kind_of(update: Node) -> str | None:
    """The combiner that `update`, such as `f[i] - e`, applies to its target. None if there is none."""
    kinds = {"add": "sum", "sub": "sum", "min": "min", "max": "max"}
    return kinds.get(update.name) if isinstance(update, Op) else None
