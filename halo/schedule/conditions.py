"""Conditions on indices, and the conditions under which each part of an expression is evaluated."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from halo.lang.indexing import (
    TRUE,
    Poly,
    all_of,
    any_of,
    at_most,
    choices,
    conjuncts,
    is_op,
    leaves,
    less,
    mentions,
    negate,
    poly,
)
from halo.lang.nodes import Node, Read, walk

INTEGERS = ("int32", "int64")
_MOST_CASES = 8

# Alternatives, each a tuple of conditions that hold together.
Cases = tuple[tuple[Node, ...], ...]
ALWAYS: Cases = ((),)


def flatten(condition: Node) -> list[Node]:
    """The conjuncts of `condition`, those of a negated "or" included."""
    parts: dict[Node, None] = {}
    pending = conjuncts(condition)[::-1]
    while pending:
        part = pending.pop()
        if is_op(part, "not") and is_op(part.args[0], "or"):
            pending.extend(each for arg in part.args[0].args for each in conjuncts(negate(arg)))
        else:
            parts[part] = None
    return list(parts)


def slack_of(condition: Node) -> Poly | None:
    """The polynomial that is 0 or more just when the integer inequality `condition` holds."""
    negated = is_op(condition, "not")
    comparison = condition.args[0] if negated else condition
    if not is_op(comparison, "lt", "le") or comparison.args[0].dtype not in INTEGERS:
        return None
    slack = poly(comparison.args[1]) - comparison.args[0] - int(is_op(comparison, "lt"))
    return -slack - 1 if negated else slack


def slacks_of(condition: Node) -> list[Poly]:
    """Polynomials that are all 0 or more just when `condition` holds; none if it has no such form."""
    if is_equation(condition):
        negated = is_op(condition, "not")
        comparison = condition.args[0] if negated else condition
        gap = poly(comparison.args[1]) - comparison.args[0]
        return [gap, -gap] if is_op(comparison, "eq") != negated else []
    slack = slack_of(condition)
    return [] if slack is None else choices("min", slack)


def strongest(conditions: Iterable[Node]) -> list[Node]:
    """`conditions` without those that another one implies by its constant alone."""
    kept: dict[Poly | Node, tuple[int, Node]] = {}
    for condition in conditions:
        slack = slack_of(condition)
        key, offset = (condition, 0) if slack is None else (slack - slack.offset, slack.offset)
        if key not in kept or offset < kept[key][0]:
            kept[key] = offset, condition
    return [condition for _, condition in kept.values()]


def inequality(slack: Poly) -> Node:
    """The condition that `slack` is 0 or more, as a person would write it."""
    larger = Poly({monomial: factor for monomial, factor in slack.terms.items() if monomial and factor > 0})
    smaller = larger + slack.offset - slack
    if not larger.terms:
        return less(smaller, slack.offset + 1)
    return (
        less(smaller - slack.offset - 1, larger)
        if slack.offset < 0
        else at_most(smaller, larger + slack.offset)
    )


def is_equation(condition: Node) -> bool:
    """Whether `condition` says that two integers are equal, or that they are not."""
    comparison = condition.args[0] if is_op(condition, "not") else condition
    return is_op(comparison, "eq", "ne") and comparison.args[0].dtype in INTEGERS


def guards(roots: Iterable[Node]) -> dict[Node, Cases]:
    """For each node under `roots`, the cases in which the `where`s above it select it."""
    roots = list(roots)
    found: dict[Node, Cases] = dict.fromkeys(roots, ALWAYS)
    for node in reversed(list(walk(roots))):
        cases = found[node]
        for position, arg in enumerate(node.args):
            inner = cases
            if position and is_op(node, "where"):
                taken = flatten(node.args[0] if position == 1 else negate(node.args[0]))
                inner = tuple(tuple(dict.fromkeys((*case, *taken))) for case in cases)
            found[arg] = _either(found[arg], inner) if arg in found else inner
    return found


def guarded_reads(roots: Iterable[Node]) -> list[tuple[Read, Cases]]:
    roots = list(roots)
    cases = guards(roots)
    return [(node, cases[node]) for node in walk(roots) if isinstance(node, Read)]


def as_condition(cases: Cases) -> Node:
    return TRUE if cases == ALWAYS else any_of(all_of(case) for case in cases)


def bounds_box(condition: Node, element: Read, axes: Collection[Node]) -> bool:
    """Whether a tile over `axes` is sure not to copy `element` where `condition` fails.

    A tile copies a box. It leaves out a whole read, or the ends of an axis, but not every other element.
    """
    moving, slack = leaves(condition).intersection(axes), slack_of(condition)
    if not moving:
        return slack is not None or is_equation(condition)
    axis, *others = moving
    step = None if slack is None or others else slack.coefficient(axis)
    return step is not None and bool(step.constant) and any(mentions(each, moving) for each in element.args)


def _either(first: Cases, second: Cases) -> Cases:
    if first in (second, ALWAYS):
        return first
    kept: list[tuple[Node, ...]] = []
    for case in sorted((*first, *second), key=len):
        if not any(set(wider) <= set(case) for wider in kept):
            kept.append(case)
    if len(kept) > _MOST_CASES:
        return (tuple(part for part in kept[0] if all(part in case for case in kept)),)
    return tuple(kept)
