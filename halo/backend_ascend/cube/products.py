"""Recognises a matrix product by its index functions."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from halo.backend_ascend.program import BYTES
from halo.backend_ascend.vector.access import in_bounds
from halo.lang.indexing import (
    TRUE,
    Index,
    Poly,
    address,
    all_of,
    at,
    is_loaded,
    is_op,
    is_zero,
    mentions,
    poly,
)
from halo.lang.nodes import Const, Node, Op, Read, Variable, reads_in
from halo.schedule.facts import Facts

FRACTAL = 16  # The rows of a fractal, and the rows and columns of one in L0C.
BLOCK_BYTES = 32  # One row of a fractal.

# The first factor alone has its own axes, the second its own; both have the batch and the summed ones.
Role = Literal["first", "second", "batch", "summed"]

_NARROW = ("float16", "bfloat16", "int8")


def block_width(dtype: str) -> int:
    """The elements in one row of a fractal."""
    return BLOCK_BYTES // BYTES[dtype]


def factors(value: Node) -> tuple[Node, Node] | None:
    """The two sides of the product `value`, in the narrowest of the Cube's types that holds both."""
    if not is_op(value, "mul"):
        return None
    if is_hf32(value):
        first, second = map(_unrounded, value.args)
        assert first and second
        return first, second
    first, second = map(_narrowed, value.args)
    if first.dtype == second.dtype and first.dtype in _NARROW:
        return first, second
    if value.dtype != "float32":
        return None
    halves = {first.dtype, second.dtype} - {"int8"}
    if halves in ({"float16"}, {"bfloat16"}):  # Either holds every int8.
        (dtype,) = halves
        return _cast(first, dtype), _cast(second, dtype)
    return value.args[0], value.args[1]


def is_hf32(product: Node) -> bool:
    """Whether both sides are rounded to HF32, which `Mmad` then does itself."""
    return all(map(_unrounded, product.args))


def _unrounded(node: Node) -> Node | None:
    if is_op(node, "where") and is_zero(node.args[2]) and (chosen := _unrounded(node.args[1])):
        return node.with_args((node.args[0], chosen, node.args[2]))
    return node.args[0] if is_op(node, "hf32") else None


def without_scale(term: Node) -> tuple[Node, Node | None]:
    """`a * b * 0.125` as the product and the constant, which can multiply the whole sum instead."""
    for product, scale in (term.args, term.args[::-1]) if is_op(term, "mul") else ():
        if isinstance(scale, Const) and 0 < abs(scale.value) < math.inf and is_op(product, "mul"):
            return product, scale
    return term, None


def with_masked_factors(term: Node, free: Iterable[Variable], facts: Facts | None = None) -> Node:
    """`where(c, a * b, 0)` as a product of masked factors, if that is exact; `free` loops are not summed.

    A float must be 0 on both sides, since 0 times infinity is not 0. Of integers one may go unmasked, and
    is then kept inside its tensor. That needs `facts`; without them the result only serves to plan.
    """
    if not is_op(term, "where") or not is_zero(term.args[2]) or not is_op(term.args[1], "mul"):
        return term
    condition, product, zero = term.args
    moving = [each for each in free if mentions(condition, [each])]
    takes = [all(mentions(factor, [each]) for each in moving) for factor in product.args]
    if not (all(takes) if "float" in term.dtype else any(takes)):
        return term
    masked = []
    for factor, is_masked in zip(product.args, takes, strict=True):
        guard = condition if is_masked else _inside(factor, facts) if facts else TRUE
        if guard is None:
            return term
        masked.append(factor if guard is TRUE else Op("where", (guard, factor, zero), term.dtype))
    return product.with_args(masked)


def _inside(factor: Node, facts: Facts) -> Node | None:
    """When all the reads of `factor` are in bounds. None if that cannot be tested without reading."""
    reads = reads_in(factor)
    if any(is_loaded(position) for read in reads for position in read.args):
        return None
    limits = (limit for read in reads for limit in in_bounds(read.args, read.source.shape or ()))
    return all_of(map(facts.reduced, limits))


def role_of(variable: Variable, pair: tuple[Node, Node], summed: bool) -> Role:
    if summed:
        return "summed"
    first, second = (mentions(factor, [variable]) for factor in pair)
    return "batch" if first == second else "first" if first else "second"


def padded_read(factor: Node) -> tuple[Read, Node] | None:
    """The read that `factor` is, and the condition outside which it is 0."""
    if isinstance(factor, Read):
        return factor, TRUE
    if is_op(factor, "where") and is_zero(factor.args[2]) and (inner := padded_read(factor.args[1])):
        return inner[0], all_of([factor.args[0], inner[1]])
    return None


def address_of(read: Read) -> Poly:
    assert read.source.shape is not None
    return address(read.args, read.source.shape)


class Steps(NamedTuple):
    """How far an address moves along an axis: to the next element of a group, and to the next group."""

    element: Poly
    group: Poly


def stride_of(offset: Index, variable: Variable, others: Iterable[Variable]) -> Poly | None:
    """The step of `offset` along `variable`, if it is even and the same wherever the `others` are."""
    stride = poly(offset).coefficient(variable)
    return None if stride is None or mentions(stride, others) else stride


def steps_of(offset: Index, variable: Variable, others: Iterable[Variable], width: int) -> Steps | None:
    """Like `stride_of`, for an axis that may be stored in groups of `width`, as in the layout NZ."""
    others = list(others)
    if (stride := stride_of(offset, variable, others)) is not None:
        return Steps(stride, stride * width)
    group, element = Variable("group"), Variable("element")
    facts = Facts().within(element, 0, width)
    split = facts.simplify(at(offset, {variable: poly(group) * width + element}))
    inner, outer = (stride_of(split, each, [*others, group, element]) for each in (element, group))
    return None if inner is None or outer is None else Steps(inner, outer)


def _narrowed(node: Node) -> Node:
    if is_op(node, "cast") and node.args[0].dtype in _NARROW and node.dtype in ("float32", "int32"):
        exact = node.dtype == "float32" or node.args[0].dtype == "int8"
        return node.args[0] if exact else node
    if is_op(node, "where") and is_zero(node.args[2]):
        chosen = _narrowed(node.args[1])
        zero = Const(0 if chosen.dtype.startswith("int") else 0.0, chosen.dtype)
        return Op("where", (node.args[0], chosen, zero), chosen.dtype)
    return node


def _cast(node: Node, dtype: str) -> Node:
    return node if node.dtype == dtype else Op("cast", (node,), dtype)
