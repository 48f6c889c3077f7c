"""The passes from an expression to primitives, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from halo.chips import Chip, load
from halo.lang import dtypes
from halo.lang.nodes import Const, Node, Op, Parameter, Size, walk

from . import conversions, floats, integers, maths, trigonometry, wide
from .bounds import Range
from .identities import avoid_cancellation
from .narrowing import narrowed
from .primitives import Lanes, Primitive, Scalar
from .selection import lanes, select
from .terms import Builder, Rules, Term

_RULES: Mapping[str, Rules] = {
    "bool": conversions.CONDITIONS,
    "int32": integers.RULES,
    "float32": {**floats.RULES, **maths.RULES, **trigonometry.RULES},
}


def legalize(
    values: Sequence[Node],
    is_uniform: Callable[[Node], bool],
    ranges: Mapping[Node, Range] | None = None,
    *,
    keep_scalars: bool = False,
) -> tuple[Node, ...]:
    """The `Primitive` or `Lanes` that holds each of `values` in its storage type.

    `is_uniform` tells the leaves that are the same in every lane, and `ranges` bounds integer leaves.
    With `keep_scalars`, a value that the scalar unit computes whole stays a `Scalar`.
    """
    wrapped = _wrap_leaves(values, is_uniform)
    builder = Builder(_expand, ranges or {})
    terms: dict[Node, Term] = {}
    roots = avoid_cancellation(wrapped)
    for node in walk(roots):
        if isinstance(node, Op):
            terms[node] = builder.op(node.name, tuple(terms[arg] for arg in node.args), node.dtype)
        else:
            terms[node] = Term(node, builder)
    stored = [terms[root].astype("uint8") if root.dtype == "bool" else terms[root] for root in roots]
    selected = select([term.node for term in stored])
    return selected if keep_scalars else tuple(map(lanes, selected))


def _wrap_leaves(values: Sequence[Node], is_uniform: Callable[[Node], bool]) -> list[Node]:
    """Hide the indices of reads from the passes that follow."""
    done: dict[Node, Node] = {}
    for node in walk(values, lambda node: isinstance(node, Op)):
        if isinstance(node, Op | Const):
            done[node] = node.with_args([done[arg] for arg in node.args])
        elif is_uniform(node):
            done[node] = Scalar(node)
        else:
            done[node] = Op("truth", (Lanes(node),), "bool") if node.dtype == "bool" else Lanes(node)
    return [done[value] for value in values]


def _expand(op: Term) -> Term | None:
    assert isinstance(op.node, Op)
    name, operand = op.node.name, op.args[-1]
    if name == "cast":
        return narrowed(operand, op.dtype) or conversions.cast(operand, op.dtype)
    if operand.dtype == "int64":
        return wide.expand(op, name)
    rule = conversions.choose if name == "where" else _RULES.get(operand.dtype, {}).get(name)
    return rule(*op.args) if rule else None


def cycles_per_element(values: Sequence[Node], chip: Chip | None = None) -> float:
    """The Vector cycles for one element of `values`, at full rate and with every read in place."""
    return _cycles(tuple(values), chip or load("910B2"))


@lru_cache(maxsize=1024)
def _cycles(values: tuple[Node, ...], chip: Chip) -> float:
    roots = legalize(values, lambda leaf: isinstance(leaf, Parameter | Size))
    primitives = (node for node in walk(roots) if isinstance(node, Primitive))
    return sum(
        primitive_cycles(each, chip) for each in primitives if each.name != "Duplicate" or each in roots
    )


def primitive_cycles(node: Primitive, chip: Chip) -> float:
    """For one element."""
    if node.name == "Reinterpret":
        return 0.0
    nbytes = max(lane_bytes(each.dtype) for each in (node, *node.args))
    return chip.cycles_per_repeat(_MOVES.get(node.name, node.name), 2 if nbytes <= 2 else 4) * nbytes / 256


_MOVES = {"Low": "GatherMask", "High": "GatherMask", "Join": "Gather"}


def lane_bytes(dtype: str) -> float:
    return 1 / 8 if dtype == "mask" else 4 if dtype == "uint32" else dtypes.itemsize(dtype)
