"""Eliminates unknowns from linear inequalities, which gives an outer loop its bounds."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import islpy as isl

from halo.errors import ScheduleError
from halo.lang.indexing import Monomial, Poly, is_op, mentions
from halo.lang.nodes import Node, walk
from halo.schedule.polyhedra import solver
from halo.schedule.polyhedra.encoding import MOST_CHOICES, Describe, Encoder
from halo.schedule.polyhedra.solver import TooHard, limited

_Row = tuple[int, ...]  # A factor for each unknown, then the constant.


def shadow(slacks: Sequence[Poly], hidden: Collection[Node]) -> list[Poly]:
    """Polynomials without `hidden` that are 0 or more wherever all `slacks` are, which are linear in it."""
    found = dict.fromkeys(monomial for slack in slacks for monomial in slack.terms if monomial)
    kept: list[Monomial] = [monomial for monomial in found if monomial[0] not in hidden]
    columns = [*kept, *(monomial for monomial in found if monomial[0] in hidden), ()]
    rows = tuple(tuple(slack.terms.get(column, 0) for column in columns) for slack in slacks)
    try:
        projected = _project(rows, len(kept))
    except TooHard:
        raise ScheduleError(
            f"The bounds of a loop take isl more than {solver.MOST_OPERATIONS:,} operations",
            "Use fewer splits and skews in one stage, or keep their loops in the order that they were made.",
        ) from None
    return [Poly(dict(zip((*kept, ()), row, strict=True))) for row in projected]


@lru_cache(maxsize=1 << 14)
def _project(rows: tuple[_Row, ...], kept: int) -> list[_Row]:
    names = [f"x{n}" for n in range(len(rows[0]) - 1)]
    sums = [
        " + ".join([str(row[-1]), *(f"{f}*{n}" for f, n in zip(row, names, strict=False) if f)])
        for row in rows
    ]
    text = f"{{ [{', '.join(names)}] : {' and '.join(f'{each} >= 0' for each in sums)} }}".replace(
        "+ -", "- "
    )
    with limited() as context:
        points = isl.BasicSet(text, context)
        outline = points.project_out(isl.dim_type.set, kept, len(names) - kept).remove_divs()
        result = []
        for constraint in outline.get_constraints():
            factors = [constraint.get_coefficient_val(isl.dim_type.set, n) for n in range(kept)]
            row = tuple(int(each.to_python()) for each in (*factors, constraint.get_constant_val()))
            result += [row, tuple(-each for each in row)] if constraint.is_equality() else [row]
        return result


def covers(
    wanted: Iterable[Node], reached: Sequence[Node], loops: Collection[Node], describe: Describe
) -> bool:
    """Whether wherever `wanted` holds, some values of `loops` meet `reached`. False if isl cannot tell."""
    survey = Encoder(describe)
    for condition in reached:
        survey.require(condition)
    moving = [unknown for unknown in survey.names if mentions(unknown, loops)]
    if any(each not in loops and not is_op(each, "min", "max") for each in moving):
        return False
    encoder = Encoder(describe)
    for condition in wanted:
        encoder.require(condition)
    for unknown in walk(survey.names):
        if unknown in survey.names and unknown not in moving:
            encoder.define(unknown)
    outer_text, count = encoder.set_text(), len(encoder.names)
    for condition in reached:
        encoder.require(condition)
    if encoder.choices > MOST_CHOICES:
        return False
    try:
        with limited() as context:
            inner = isl.Set(encoder.set_text(), context)
            inner = inner.project_out(isl.dim_type.set, count, len(encoder.names) - count)
            return bool(isl.Set(outer_text, context).is_subset(inner))
    except TooHard:
        return False
