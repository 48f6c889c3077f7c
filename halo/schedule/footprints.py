"""The least and the greatest value that an index takes while some loops run, as formulas in the rest.

This one computation gives a `Func` its region, `compute_at` its tile and `stage` its copy. It substitutes
the ends of each loop where the index is monotone, so unlike isl it can handle products of sizes; isl then
removes the cases that cannot occur.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from halo.lang.indexing import (
    Index,
    Monomial,
    Poly,
    all_of,
    at_most,
    choices,
    equal,
    is_op,
    leaves,
    maximum,
    mentions,
    minimum,
    poly,
    select,
)
from halo.lang.nodes import Node, Read
from halo.schedule.facts import Facts


class Limit(NamedTuple):
    """`variable` runs from `first` to `last`, both included. None is no limit."""

    variable: Node
    first: Poly | None
    last: Poly | None

    @property
    def condition(self) -> Node:
        variable = self.variable
        return all_of([at_most(self.first or variable, variable), at_most(variable, self.last or variable)])


@dataclass(frozen=True)
class Interval:
    """Both ends are included. None is no limit."""

    first: Poly | None
    last: Poly | None

    @property
    def ends(self) -> tuple[Poly, Poly]:
        assert self.first is not None and self.last is not None
        return self.first, self.last

    @property
    def is_bounded(self) -> bool:
        return self.first is not None and self.last is not None

    @cached_property
    def extent(self) -> Poly:
        first, last = self.ends
        return minimum(*choices("min", last - first + 1))

    def meet(self, other: Interval, facts: Facts) -> Interval:
        firsts = [end for end in (self.first, other.first) if end is not None]
        lasts = [end for end in (self.last, other.last) if end is not None]
        return Interval(
            facts.extreme("max", firsts) if firsts else None, facts.extreme("min", lasts) if lasts else None
        )


def in_box(point: Sequence[Index], box: Sequence[Interval]) -> Node:
    """The condition that `point` lies in `box`, which is bounded."""
    pairs = zip(point, (interval.ends for interval in box), strict=True)
    return all_of(
        limit for each, (first, last) in pairs for limit in (at_most(first, each), at_most(each, last))
    )


def facts_within(limits: Iterable[Limit], facts: Facts) -> Facts:
    for variable, first, last in limits:
        if first is not None and last is not None:
            facts = facts.within(variable, first, last + 1)
        elif first is not None or last is not None:
            facts = facts.assuming(at_most(first or variable, last or variable))
    return facts


def hull(intervals: Iterable[Interval], facts: Facts) -> Interval:
    distinct = list(dict.fromkeys(intervals))
    if len(distinct) == 1:
        return distinct[0]
    firsts = [each.first for each in distinct if each.first is not None]
    lasts = [each.last for each in distinct if each.last is not None]
    return Interval(
        _outermost("min", firsts, facts) if len(firsts) == len(distinct) else None,
        _outermost("max", lasts, facts) if len(lasts) == len(distinct) else None,
    )


def _outermost(name: str, ends: list[Poly], facts: Facts) -> Poly:
    # Neighbouring reads differ by constants in every case, which needs no proof.
    inner = "max" if name == "min" else "min"
    pick = minimum if name == "min" else maximum
    alike: dict[frozenset[Poly], list[Poly]] = {}
    for end in ends:
        parts = choices(inner, end)
        alike.setdefault(frozenset(part - part.offset for part in parts), []).extend(parts)
    merged = [
        (maximum if name == "min" else minimum)(
            *(pick(*(part for part in parts if part - part.offset == varying)) for varying in shapes)
        )
        for shapes, parts in alike.items()
    ]
    return merged[0] if len(merged) == 1 else facts.extreme(name, merged)


class Sweep:
    """Some loops, outermost first, seen from outside them.

    `outside` are the facts around the loops. An end may mention a read only if `is_settled` says that
    its value can be had there.
    """

    def __init__(
        self,
        limits: Sequence[Limit],
        outside: Facts,
        is_settled: Callable[[Read], bool] = lambda _: False,
        conditions: Sequence[Node] = (),
    ) -> None:
        self.limits, self.outside = limits, outside
        self._is_settled, self._conditions = is_settled, conditions
        self._found: dict[Poly, Interval] = {}

    @cached_property
    def inside(self) -> Facts:
        return facts_within(self.limits, self.outside).assuming(all_of(self._conditions))

    def interval(self, value: Index) -> Interval:
        value = poly(value)
        varying = value - value.offset
        if varying not in self._found:
            self._found[varying] = Interval(self._end(varying, upper=False), self._end(varying, upper=True))
        found = self._found[varying]
        if not value.offset:
            return found
        return Interval(
            None if found.first is None else maximum(*choices("max", found.first + value.offset)),
            None if found.last is None else minimum(*choices("min", found.last + value.offset)),
        )

    def _end(self, value: Poly, upper: bool) -> Poly | None:
        end: Poly | None = value
        for limit in reversed(self.limits):
            end = None if end is None else self._over(end, limit, upper)
        while end is not None and (unknown := self._unsettled(end)):
            end = self._over(end, Limit(unknown, *self._numeric(poly(unknown))), upper)
        if end is not None:
            end = self.outside.extreme("min" if upper else "max", [self.outside.simplify(end)])
        variables = [limit.variable for limit in self.limits]
        if self._conditions or any(atom.args and mentions(atom, variables) for atom in value.atoms):
            return self._tightened(value, end, upper)
        return end

    def _unsettled(self, value: Poly) -> Read | None:
        reads = [leaf for leaf in leaves(value) if isinstance(leaf, Read) and not self._is_settled(leaf)]
        return max(reads, key=lambda read: read.serial, default=None)

    def _tightened(self, value: Poly, end: Poly | None, upper: bool) -> Poly | None:
        """Terms that were bounded one by one, and conditions, leave slack that isl can find."""
        number = self._numeric(value)[upper]
        if end is None:
            return number
        sign = 1 if upper else -1
        if end.constant is None and self.inside.holds(at_most(value * sign + 1, end * sign)):
            end -= sign
        return end if number is None else self.outside.extreme("min" if upper else "max", [end, number])

    def _numeric(self, value: Poly) -> tuple[Poly | None, Poly | None]:
        low, high = self.inside.range(value)
        return None if low is None else poly(low), None if high is None else poly(high)

    def _over(self, value: Poly, limit: Limit, upper: bool) -> Poly | None:
        """A bound of `value` that is free of the variable of `limit`."""
        variable = limit.variable
        if not mentions(value, [variable]):
            return value
        if (factor := value.coefficient(variable)) is not None:
            term = self._scaled(factor, lambda upper: limit.last if upper else limit.first, upper)
            return None if term is None else value - factor * variable + term
        for monomial, scale in value.terms.items():
            if (
                len(monomial) == 1
                and is_op(monomial[0], "min", "max", "where")
                and mentions(monomial[0], [variable])
            ):
                return self._over_choice(value - Poly({monomial: scale}), monomial[0], scale, limit, upper)
        total = poly(0)
        for monomial, scale in value.terms.items():
            term = self._over_term(monomial, scale, limit, upper)
            if term is None:
                return None
            total += term
        return total

    def _over_choice(self, rest: Poly, atom: Node, scale: int, limit: Limit, upper: bool) -> Poly | None:
        ends = [self._over(rest + poly(arg) * scale, limit, upper) for arg in atom.args[-2:]]
        known = [end for end in ends if end is not None]
        if is_op(atom, "where"):
            if len(known) == 2 and not mentions(atom.args[0], [limit.variable]):
                return select(atom.args[0], *known)
            is_minimum = not upper
        else:
            is_minimum = is_op(atom, "min") == (scale > 0)
        if len(known) < (1 if is_minimum == upper else 2):
            return None
        return minimum(*known) if is_minimum else maximum(*known)

    def _over_term(self, monomial: Monomial, scale: int, limit: Limit, upper: bool) -> Poly | None:
        moving = [atom for atom in monomial if mentions(atom, [limit.variable])]
        factor = Poly({tuple(atom for atom in monomial if atom not in moving): scale})

        def product_end(upper: bool) -> Poly | None:
            if len(moving) > 1 and not all(self._is_natural(poly(atom)) for atom in moving):
                return self._numeric(Poly({tuple(moving): 1}))[upper]
            ends = [self._over_atom(atom, limit, upper) for atom in moving]
            known = [end if upper or len(ends) == 1 else maximum(end, 0) for end in ends if end is not None]
            return math.prod(known, start=poly(1)) if len(known) == len(ends) else None

        return self._scaled(factor, product_end, upper)

    def _over_atom(self, atom: Node, limit: Limit, upper: bool) -> Poly | None:
        if atom is limit.variable or is_op(atom, "min", "max", "where"):
            return self._over(poly(atom), limit, upper)
        if is_op(atom, "floordiv", "mod"):
            dividend, divisor = map(poly, atom.args)
            if not mentions(divisor, [limit.variable]) and self._is_natural(divisor):
                if is_op(atom, "mod"):
                    return self._over_remainder(dividend, divisor, limit, upper)
                end = self._over(dividend, limit, upper)
                return None if end is None else self._quotient(end, divisor, upper)
        return self._numeric(poly(atom))[upper]

    def _quotient(self, end: Poly, divisor: Poly, upper: bool) -> Poly:
        parts = []
        for part in choices("min" if upper else "max", end):
            # (n * d - 1) // d is n - 1: the end of a reshape between run-time sizes.
            whole = (part + 1).coefficient(divisor.node) if divisor.constant is None else None
            parts.append(whole - 1 if whole is not None and whole * divisor == part + 1 else part // divisor)
        return minimum(*parts) if upper else maximum(*parts)

    def _over_remainder(self, dividend: Poly, divisor: Poly, limit: Limit, upper: bool) -> Poly:
        first, last = self._over(dividend, limit, False), self._over(dividend, limit, True)
        if (
            divisor.constant
            and first
            and last
            and self.inside.holds(equal(first // divisor, last // divisor))
        ):
            return first % divisor + (last - first if upper else 0)
        if not upper:
            return poly(0)
        return divisor - 1 if self.inside.holds(at_most(1, divisor)) else maximum(divisor - 1, 0)

    def _scaled(self, factor: Poly, end: Callable[[bool], Poly | None], upper: bool) -> Poly | None:
        """A bound of `factor` times something whose own bounds `end` gives."""
        if self._is_natural(factor):
            wanted = [upper]
        else:
            wanted = [not upper] if self._is_natural(-factor) else [True, False]
        products = [factor * each for each in map(end, wanted) if each is not None]
        return (maximum if upper else minimum)(*products) if len(products) == len(wanted) else None

    def _is_natural(self, value: Poly) -> bool:
        return value.constant >= 0 if value.constant is not None else self.inside.holds(at_most(0, value))
