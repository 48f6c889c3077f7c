"""Whether conditions on indices contradict each other.

isl reads a matrix many times faster than text, and it multiplies unions out. So it gets only inequalities,
and a choice between them is made only where the point that it has found meets none. As in `encoding`,
whatever is not quasi-affine is an unknown of its own.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from halo.lang.indexing import Poly, choices, constant, is_op, joined_by, poly
from halo.lang.nodes import Const, Node
from halo.schedule.conditions import INTEGERS, is_equation, slack_of
from halo.schedule.polyhedra import solver
from halo.schedule.polyhedra.encoding import DEEPEST, Describe

_MOST_DEFINITIONS = 100  # Further unknowns are only described.
_MOST_POINTS = 200


class _Inequality(NamedTuple):
    """The sum of `terms` and `offset` is 0 or more."""

    terms: tuple[tuple[Node, int], ...]
    offset: int


class _Junction(NamedTuple):
    is_choice: bool
    parts: tuple[_Formula, ...]


_Formula = _Inequality | _Junction


def contradict(conditions: Iterable[Node], describe: Describe) -> bool:
    """False also where that is too hard to prove."""
    formulas = [_formula(each, True) for each in conditions]
    columns: dict[Node, int] = {}
    pending = deque(formulas)
    while pending:
        for unknown in _unknowns(pending.popleft()):
            if unknown not in columns:
                columns[unknown] = len(columns)
                added = [_formula(each, True) for each in describe(unknown)]
                added += _definition(unknown) if len(columns) <= _MOST_DEFINITIONS else ()
                formulas += added
                pending += added
    try:
        return _is_empty(formulas, columns)
    except solver.TooHard:
        return False


def _is_empty(formulas: list[_Formula], columns: dict[Node, int]) -> bool:
    cases: list[tuple[solver.Rows, list[_Junction], list[_Formula]]] = [((), [], formulas)]
    for _ in range(_MOST_POINTS):
        rows, unions, added = cases.pop()
        parts = list(_conjuncts(added))
        rows += tuple(_row(each, columns) for each in parts if isinstance(each, _Inequality))
        if (point := solver.point_in(rows, len(columns))) is not None:
            values = dict(zip(columns, point, strict=True))
            unions = unions + [each for each in parts if isinstance(each, _Junction)]
            missed = next((each for each in unions if not _holds(each, values)), None)
            if missed is None:
                return False
            others = [each for each in unions if each is not missed]
            cases += [(rows, others, [each]) for each in reversed(missed.parts)]
        if not cases:
            return True
    return False


def _row(inequality: _Inequality, columns: dict[Node, int]) -> str:
    factors = ["0"] * len(columns)
    for unknown, factor in inequality.terms:
        factors[columns[unknown]] = str(factor)
    return " ".join([*factors, str(inequality.offset)])


def _holds(formula: _Formula, values: dict[Node, int]) -> bool:
    if isinstance(formula, _Inequality):
        return sum(values[unknown] * factor for unknown, factor in formula.terms) + formula.offset >= 0
    return (any if formula.is_choice else all)(_holds(each, values) for each in formula.parts)


def _conjuncts(formulas: Iterable[_Formula]) -> Iterator[_Formula]:
    for each in formulas:
        yield from _conjuncts(each.parts) if isinstance(each, _Junction) and not each.is_choice else (each,)


def _unknowns(formula: _Formula) -> Iterator[Node]:
    if isinstance(formula, _Inequality):
        return (unknown for unknown, _ in formula.terms)
    return (unknown for part in formula.parts for unknown in _unknowns(part))


@lru_cache(maxsize=1 << 14)
def _formula(node: Node, truth: bool, depth: int = 0) -> _Formula:
    """That the condition `node` is `truth`."""
    if isinstance(node, Const):
        return _Inequality((), 0 if bool(node.value) == truth else -1)
    if is_op(node, "not"):
        return _formula(node.args[0], not truth, depth)
    if is_op(node, "and", "or") and depth < DEEPEST:
        name = "or" if is_op(node, "or") else "and"
        parts = tuple(_formula(each, truth, depth + 1) for each in joined_by(name, node))
        return _Junction((name == "or") == truth, parts)
    if is_equation(node):
        gap = poly(node.args[1]) - node.args[0]
        return _zero(gap) if is_op(node, "eq") == truth else _any(_natural(gap - 1), _natural(-gap - 1))
    if (slack := slack_of(node)) is not None:
        # v < min(a, b) as two inequalities needs no choice.
        return _all(*map(_natural, choices("min", slack if truth else -slack - 1)))
    return _Inequality(((node, 1),), -1) if truth else _Inequality(((node, -1),), 0)


@lru_cache(maxsize=1 << 14)
def _definition(unknown: Node) -> tuple[_Formula, ...]:
    own = Poly({(unknown,): 1})
    if unknown.dtype == "bool":
        return ()
    if is_op(unknown, "floordiv", "mod") and (divisor := constant(unknown.args[1])) and divisor > 0:
        dividend = poly(unknown.args[0])
        quotient = own if is_op(unknown, "floordiv") else dividend // divisor
        rest = _minus(dividend, quotient * divisor)
        within = _natural(rest), _natural(_minus(poly(divisor - 1), rest))
        return within if quotient is own else (*within, _zero(_minus(own, rest)))
    if is_op(unknown, "min", "max"):
        gaps = [_minus(poly(arg), own) * (1 if is_op(unknown, "min") else -1) for arg in unknown.args]
        return *map(_natural, gaps), _any(*(_natural(-gap) for gap in gaps))
    if is_op(unknown, "where") and unknown.dtype in INTEGERS:
        condition, *branches = unknown.args
        cases = zip((True, False), branches, strict=True)
        return (
            _any(*(_all(_formula(condition, truth), _zero(_minus(own, poly(arg)))) for truth, arg in cases)),
        )
    return ()


def _minus(left: Poly, right: Poly) -> Poly:
    """The difference term by term, since `-` knows what is to be said here: how quotient and rest add up."""
    return Poly(
        {each: left.terms.get(each, 0) - right.terms.get(each, 0) for each in left.terms | right.terms}
    )


def _natural(value: Poly) -> _Inequality:
    terms = tuple(
        (atoms[0] if len(atoms) == 1 else Poly({atoms: 1}).node, factor)
        for atoms, factor in value.terms.items()
        if atoms
    )
    return _Inequality(terms, value.offset)


def _zero(value: Poly) -> _Junction:
    return _all(_natural(value), _natural(-value))


def _all(*parts: _Formula) -> _Junction:
    return _Junction(False, parts)


def _any(*parts: _Formula) -> _Junction:
    return _Junction(True, parts)
