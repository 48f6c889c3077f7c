"""Seeing a sum as matrix products, so that its whole index space is never built."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from halo.lang.nodes import Const, Node, Op, Variable
from halo.lang.operations import cast
from halo.lang.scopes import free_variables

_MOST_OPERANDS = 16  # A shared graph can stand for exponentially many.


class Products(NamedTuple):
    """The term is the sum of `left * right` over `pairs`.

    If it is `guarded`, a condition became zeros in one operand, which fail to hide a NaN in the other.
    """

    pairs: list[tuple[Node, Node]]
    guarded: bool


def as_products(term: Node, axes: Sequence[Variable]) -> Products | None:
    conditions: list[Node] = []
    while isinstance(term, Op) and term.name == "where" and _is_zero(term.args[2]):
        conditions += _operands("and", term.args[0], axes)
        term = term.args[1]
    pairs = []
    for addend in _operands("add", term, axes):
        pair = _two_factors(_operands("mul", addend, axes), conditions)
        if pair is None:
            return None
        pairs.append(pair)
    return Products(pairs, guarded=bool(conditions))


def _is_zero(node: Node) -> bool:
    return isinstance(node, Const) and node.value == 0


def _operands(name: str, root: Node, axes: Sequence[Variable]) -> list[Node]:
    """The operands of a chain of one operation. What does not vary along `axes` stays whole."""
    found: list[Node] = []
    pending = [root]
    while pending:
        node = pending.pop()
        splits = isinstance(node, Op) and node.name == name and not free_variables(node).isdisjoint(axes)
        if splits and len(found) + len(pending) < _MOST_OPERANDS:
            pending.extend(reversed(node.args))
        else:
            found.append(node)
    return found


def _two_factors(factors: list[Node], conditions: list[Node]) -> tuple[Node, Node] | None:
    """Group `factors` in two, each of which lacks some variable of the other."""
    first, *others = sorted(factors, key=lambda factor: -len(free_variables(factor)))
    groups: tuple[list[Node], list[Node]] = ([first], [])
    for factor in others:
        growth = [len(free_variables(factor) - free_variables(*group)) for group in groups]
        groups[growth[0] > 0 and (not groups[1] or growth[1] < growth[0])].append(factor)
    if not groups[1]:
        return None
    sides = [functools.reduce(lambda a, b: Op("mul", (a, b), a.dtype), group) for group in groups]
    for condition in conditions:
        growth = [len(free_variables(condition) - free_variables(side)) for side in sides]
        for n, side in enumerate(sides):
            if growth[n] == 0 or n == growth.index(min(growth)):
                sides[n] = Op("where", (condition, side, cast(0, side.dtype)), side.dtype)
    left, right = map(free_variables, sides)
    return None if left <= right or right <= left else (sides[0], sides[1])
