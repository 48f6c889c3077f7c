"""Seeing a sum as matrix products, so that its whole index space is never built."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from halo.lang.indexing import is_zero
from halo.lang.nodes import Node, Op, Reduce, Variable, walk
from halo.lang.operations import cast
from halo.lang.scopes import free_variables

_MOST_OPERANDS = 16  # A shared graph can stand for exponentially many.


class Products(NamedTuple):
    """The term is the sum of `left * right` over `pairs`, or 0 where there is a `guard` and it fails.

    The guard's zeros may be in one operand only, where they do not hide a NaN in the other.
    """

    pairs: list[tuple[Node, Node]]
    guard: Node | None


def as_products(term: Node, axes: Sequence[Variable]) -> Products | None:
    conditions: list[Node] = []
    while isinstance(term, Op) and term.name == "where" and is_zero(term.args[2]):
        conditions += _operands("and", term.args[0], axes)
        term = term.args[1]
    pairs = []
    for addend in _operands("add", term, axes):
        pair = _two_factors(_operands("mul", addend, axes), conditions, axes)
        if pair is None:
            return None
        pairs.append(pair)
    return Products(pairs, _chain("and", conditions) if conditions else None)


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


def _chain(name: str, operands: Sequence[Node]) -> Node:
    return functools.reduce(lambda a, b: Op(name, (a, b), a.dtype), operands)


def _varying(roots: Sequence[Node], axes: Sequence[Variable]) -> set[Variable]:
    """The variables along which the values of `roots` vary. Where an axis stops makes no difference."""
    found: set[Variable] = set()
    for node in walk(roots, lambda node: not isinstance(node, Reduce)):
        if isinstance(node, Reduce):
            found |= free_variables(node)
        elif isinstance(node, Variable):
            found |= {node, *(free_variables(node.bounds[0]) if node.bounds and node in axes else ())}
    return found


def _two_factors(
    factors: list[Node], conditions: list[Node], axes: Sequence[Variable]
) -> tuple[Node, Node] | None:
    """Group `factors` in two, each of which lacks some variable of the other."""

    def varying(*roots: Node) -> set[Variable]:
        return _varying(roots, axes)

    first, *others = sorted(factors, key=lambda factor: -len(varying(factor)))
    groups: tuple[list[Node], list[Node]] = ([first], [])
    for factor in others:
        growth = [len(varying(factor) - varying(*group)) for group in groups]
        groups[growth[0] > 0 and (not groups[1] or growth[1] < growth[0])].append(factor)
    if not groups[1]:
        return None
    sides = [_chain("mul", group) for group in groups]
    for condition in conditions:
        growth = [len(varying(condition) - varying(side)) for side in sides]
        n = growth.index(min(growth))
        sides[n] = Op("where", (condition, sides[n], cast(0, sides[n].dtype)), sides[n].dtype)
    left, right = map(varying, sides)
    return None if left <= right or right <= left else (sides[0], sides[1])
