"""What is known about indices at one place in a program, and what follows from it.

Every answer is safe: `holds` is False, and a bound is None, where nothing could be proved. Indices and
the operands of comparisons are taken as exact integers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from halo.lang.indexing import (
    FALSE,
    TRUE,
    Index,
    Monomial,
    Poly,
    all_of,
    any_of,
    at_most,
    choices,
    constant,
    equal,
    index,
    is_op,
    joined_by,
    leaves,
    less,
    maximum,
    minimum,
    negate,
    poly,
)
from halo.lang.nodes import Const, Node, Op, Size, Variable, rewrite
from halo.schedule.conditions import INTEGERS, flatten, is_equation, slack_of
from halo.schedule.polyhedra import solver
from halo.schedule.polyhedra.contradicting import contradict
from halo.schedule.polyhedra.encoding import Encoder
from halo.schedule.tiles import If, Loop, Parallel, Statement, Tile
from halo.schedule.witnesses import Witness

Range = tuple[int | None, int | None]
_Interval = tuple[float, float]

_NARROW = {"bool": (0, 1), "int8": (-128, 127), "uint8": (0, 255), "int16": (-32768, 32767)}
_UNBOUNDED = (-math.inf, math.inf)
_SEARCH_STEPS = 60


class Facts:
    """An immutable set of conditions. Sizes are always 0 or more."""

    def __init__(self) -> None:
        self.conditions: tuple[Node, ...] = ()
        self._limits: dict[Node, tuple[Poly, Poly]] = {}  # First and last value, outer variables first.
        self._least: dict[Poly, int] = {}  # Of polynomials without a constant term.
        self._others: frozenset[Node] = frozenset()  # What conditions that are not plain limits mention.
        self._answers: dict[Node, bool] = {}
        self._intervals: dict[Node, _Interval] = {}
        self._ranges: dict[Poly, Range] = {}
        self._find_witnesses: Callable[[], Iterable[Witness | None]] = Witness.anywhere

    def inside(self, statement: Statement) -> Facts:
        """The facts in the body of `statement`, or at the points of a tile."""
        facts = self
        match statement:
            case Loop():
                facts = facts.within(statement.variable, statement.start, statement.stop)
            case Parallel():
                for variable, extent in zip(statement.variables, statement.extents, strict=True):
                    facts = facts.within(variable, 0, extent)
            case Tile():
                for axis in statement.axes:
                    facts = facts.within(axis.variable, 0, axis.extent)
                    if constant(axis.extent) is None:
                        facts = facts.assuming(at_most(axis.extent, axis.bound))
            case If():
                return facts.assuming(statement.condition)
            case _:
                return facts
        return facts.assuming(all_of(statement.known))

    def within(self, variable: Node, start: Index, stop: Index) -> Facts:
        first, last = poly(start), poly(stop) - 1
        added = [at_most(first, variable), less(variable, stop), *_nonempty(last - first + 1)]
        facts = self._adding(added, (variable, first, last))
        facts._limits = {**self._limits, variable: (first, last)}
        if first.constant is not None and last.constant is not None and variable not in self._limits:
            facts._others = self._others
        return facts

    def assuming(self, condition: Node) -> Facts:
        added = [part for part in flatten(condition) if part not in self.conditions]
        return self._adding(added) if added else self

    @property
    def is_possible(self) -> bool:
        """False if the facts contradict each other."""
        return not contradict(reversed(self.conditions), self.describe)

    def holds(self, condition: Node) -> bool:
        if isinstance(condition, Const):
            return bool(condition.value)
        if condition not in self._answers:
            self._answers[condition] = all(self._decide(part) for part in flatten(condition))
        return self._answers[condition]

    def range(self, value: Index) -> Range:
        """The least and the greatest value."""
        value = poly(value)
        if value not in self._ranges:
            low, high = self._interval(value)
            if low != high and not self._is_box(value):
                encoder = Encoder(self.describe)
                for condition in self._connected(equal(_SOUGHT, value)):
                    encoder.require(condition)
                least, most = solver.extremes(encoder.set_text(), list(encoder.names).index(_SOUGHT))
                low, high = (
                    max(low, low if least is None else least),
                    min(high, high if most is None else most),
                )
            self._ranges[value] = (
                None if low == -math.inf else int(low),
                None if high == math.inf else int(high),
            )
        return self._ranges[value]

    def divides(self, divisor: int, value: Index) -> bool:
        """Whether `value` is always a multiple of `divisor`."""
        rest = Poly({monomial: factor % divisor for monomial, factor in poly(value).terms.items()})
        if rest.constant is not None:
            return rest.constant == 0
        return self.holds(equal(rest % divisor, 0))

    def simplify(self, value: Index) -> Poly:
        """`value` without the minimums, maximums, choices, divisions and remainders that are decided."""
        value = poly(value)
        if all(not atom.args for atom in value.atoms):
            return value
        return poly(rewrite([value.node], self._simplified)[0])

    def extreme(self, name: str, values: Iterable[Index]) -> Poly:
        """The "min" or "max" of `values`, over only those operands that can decide it."""
        pick, sign = (minimum, 1) if name == "min" else (maximum, -1)
        kept: list[Poly] = []
        for value in choices(name, pick(*(part for each in values for part in choices(name, each)))):
            if not any(self.holds(at_most(other * sign, value * sign)) for other in kept):
                kept = [other for other in kept if not self.holds(at_most(value * sign, other * sign))]
                kept.append(value)
        return pick(*kept)

    def reduced(self, condition: Node) -> Node:
        """`condition` without the parts that are decided: TRUE or FALSE if all are."""
        if is_op(condition, "and", "or"):
            name = "and" if is_op(condition, "and") else "or"
            return (all_of if name == "and" else any_of)(map(self.reduced, joined_by(name, condition)))
        if slack_of(condition) is None and not is_equation(condition):
            return TRUE if condition in self.conditions else condition
        return TRUE if self.holds(condition) else FALSE if self.holds(negate(condition)) else condition

    def example(self, *wanted: Node) -> dict[Node, int] | None:
        """Small values of the unknowns that meet the facts, or None if there are none.

        Raises `solver.TooHard`. Where something is not affine the values may be spurious.
        """
        if not self.is_possible:
            return None
        encoder = Encoder(self.describe)
        for node in wanted:
            encoder.name(node)
        for condition in self.conditions:
            encoder.require(condition)
        point = solver.sample(encoder.set_text())
        return None if point is None else dict(zip(encoder.names, point, strict=True))

    @cached_property
    def _witnesses(self) -> list[Witness]:
        return [each for each in self._find_witnesses() if each]

    def _adding(self, conditions: list[Node], limit: tuple[Node, Poly, Poly] | None = None) -> Facts:
        facts = Facts()
        facts._find_witnesses = lambda: [each.narrowed(conditions, limit) for each in self._witnesses]
        facts.conditions = (*self.conditions, *(each for each in conditions if each is not TRUE))
        facts._limits, facts._least = self._limits, dict(self._least)
        facts._others = self._others.union(*(leaves(condition) for condition in conditions))
        for condition in conditions:
            slack = slack_of(condition)
            for part in [] if slack is None else choices("min", slack):
                for varying, least in _lower_bounds(part):
                    facts._least[varying] = max(least, facts._least.get(varying, least))
        return facts

    def _decide(self, condition: Node) -> bool:
        if condition in self.conditions:
            return True
        slack = slack_of(condition)
        if slack is not None and self._interval(slack)[0] >= 0:
            return True
        is_box = slack is not None and self._is_box(slack)
        if not is_box and not all(each.value(condition) for each in self._witnesses):
            return False
        if slack is not None and self._never_negative(slack, [_SEARCH_STEPS]):
            return True
        return not is_box and contradict(self._connected(negate(condition)), self.describe)

    def _is_box(self, value: Poly) -> bool:
        """Whether `value` is linear in independent unknowns, so that intervals are exact."""
        return all(
            len(monomial) == 1 and not monomial[0].args and monomial[0] not in self._others
            for monomial in value.terms
            if monomial
        )

    def _connected(self, question: Node) -> list[Node]:
        """`question` and the conditions that are connected to it, the latest first."""
        reached, chosen = set(leaves(question)), set()
        while fresh := [c for c in self.conditions if c not in chosen and not reached.isdisjoint(leaves(c))]:
            chosen.update(fresh)
            reached.update(*map(leaves, fresh))
        return [question, *(each for each in reversed(self.conditions) if each in chosen)]

    def describe(self, unknown: Node) -> Iterator[Node]:
        """What can be said in affine terms of something that isl takes as an unknown."""
        if isinstance(unknown, Size):
            yield at_most(0, unknown)
        if not unknown.args or unknown.dtype == "bool" or is_op(unknown, "min", "max", "where"):
            return
        low, high = self._interval(poly(unknown))
        if low > -math.inf:
            yield at_most(int(low), unknown)
        if high < math.inf:
            yield at_most(unknown, int(high))
        if is_op(unknown, "mod") and self._interval(poly(unknown.args[1]))[0] > 0:
            yield less(unknown, unknown.args[1])

    def _never_negative(self, value: Poly, budget: list[int]) -> bool:
        """A quick proof that also sees through products, which isl cannot."""
        if self._interval(value)[0] >= 0:
            return True
        budget[0] -= 1
        if value.constant is not None or budget[0] < 0:
            return False
        return any(
            all(self._never_negative(part, budget) for part in case) for case in self._sufficient(value)
        )

    def _sufficient(self, value: Poly) -> Iterator[list[Poly]]:
        """Lists of simpler polynomials: if none in a list is negative, neither is `value`."""
        if len(parts := choices("min", value)) > 1:
            yield parts
            return
        if len(parts := choices("max", value)) > 1:
            yield from ([part] for part in parts)
            return
        atoms = value.atoms
        compound = [atom for atom in atoms if is_op(atom, "floordiv", "mod")]
        innermost = [variable for variable in self._limits if variable in atoms][-1:]
        for atom in compound[:1] or innermost:
            factor = value.coefficient(atom)
            if factor is None:
                return
            rest = value - factor * atom
            rising = self._interval(factor)[0] >= 0
            sign = factor if rising else -factor
            if is_op(atom, "floordiv"):
                dividend, divisor = map(poly, atom.args)
                if (times := factor.coefficient(divisor.node)) and times * divisor == factor:
                    yield [divisor - 1, rest + times * (dividend - dividend % divisor)]
                elif sign == 1:
                    yield [
                        divisor - 1,
                        dividend + rest * divisor if rising else (rest + 1) * divisor - 1 - dividend,
                    ]
            elif is_op(atom, "mod"):
                yield [
                    poly(atom.args[1]) - 1,
                    sign,
                    rest if rising else rest + factor * (poly(atom.args[1]) - 1),
                ]
            else:
                yield [sign, rest + factor * self._limits[atom][not rising]]

    def _interval(self, value: Poly) -> _Interval:
        low: float = 0
        high: float = 0
        for monomial, factor in value.terms.items():
            least, most = self._term_interval(monomial, factor)
            low, high = low + least, high + most
        if len(value.terms) > 1 and self._least and low != high:
            varying = value - value.offset
            low = max(low, self._least.get(varying, -math.inf) + value.offset)
            high = min(high, value.offset - self._least.get(-varying, -math.inf))
        return low, high

    def _term_interval(self, monomial: Monomial, factor: int) -> _Interval:
        result: _Interval = (factor, factor)
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in result for b in self._atom_interval(atom)]
            result = min(corners), max(corners)
        return result

    def _atom_interval(self, atom: Node) -> _Interval:
        if atom not in self._intervals:
            self._intervals[atom] = _UNBOUNDED  # Ends a cycle through the limits of variables.
            low, high = self._natural_interval(atom)
            single = Poly({(atom,): 1})
            low, high = max(low, self._least.get(single, low)), min(high, -self._least.get(-single, -high))
            self._intervals[atom] = low, high
        return self._intervals[atom]

    def _natural_interval(self, atom: Node) -> _Interval:
        if atom in self._limits:
            first, last = self._limits[atom]
            return self._interval(first)[0], self._interval(last)[1]
        if isinstance(atom, Size):
            return 0, math.inf
        if is_op(atom, "cast"):
            return _NARROW.get(atom.args[0].dtype, _NARROW.get(atom.dtype, _UNBOUNDED))
        if not is_op(atom, "min", "max", "where", "floordiv", "mod", "and") or atom.dtype not in INTEGERS:
            return _NARROW.get(atom.dtype, _UNBOUNDED)
        assert isinstance(atom, Op)
        first_operand, second_operand = (self._interval(poly(arg)) for arg in atom.args[-2:])
        return _combine(atom.name, first_operand, second_operand)

    def _simplified(self, node: Node) -> Node:
        if not isinstance(node, Op) or node.dtype not in INTEGERS:
            return node
        simpler: Index = node
        if node.name in ("min", "max"):
            simpler = self.extreme(node.name, [node])
        elif node.name == "where" and isinstance(condition := self.reduced(node.args[0]), Const):
            simpler = node.args[1 if condition.value else 2]
        elif node.name in ("floordiv", "mod") and (divisor := constant(node.args[1])) and divisor > 0:
            quotient = self._quotient(poly(node.args[0]), divisor)
            if quotient is not None:
                simpler = quotient if node.name == "floordiv" else poly(node.args[0]) - quotient * divisor
        result = simpler if isinstance(simpler, Node) else index(simpler)
        return result if result.dtype == node.dtype else Op("cast", (result,), node.dtype)

    def _quotient(self, dividend: Poly, divisor: int) -> Poly | None:
        """`dividend // divisor` without a division, if there is such a form."""
        whole = Poly({m: f // divisor for m, f in dividend.terms.items() if f % divisor == 0})
        low, high = self._interval(dividend - whole * divisor)
        if math.isinf(low) or math.isinf(high) or low // divisor != high // divisor:
            return None
        return whole + int(low // divisor)


_SOUGHT = Variable("sought")


def _lower_bounds(slack: Poly) -> Iterator[tuple[Poly, int]]:
    """What `slack` being 0 or more says of its varying part, and of that without a common factor."""
    varying = slack - slack.offset
    yield varying, -slack.offset
    if (common := math.gcd(*varying.terms.values())) > 1:
        yield varying // common, -(slack.offset // common)


def _combine(name: str, first: _Interval, second: _Interval) -> _Interval:
    """The interval of the operation `name`, or of a choice between the two."""
    if name in ("min", "max"):
        pick = min if name == "min" else max
        return pick(first[0], second[0]), pick(first[1], second[1])
    if name == "where":
        return min(first[0], second[0]), max(first[1], second[1])
    if name == "and":
        masks = [high for low, high in (first, second) if low >= 0]
        return (0, min(masks)) if masks else _UNBOUNDED
    if second[0] < 0:
        return _UNBOUNDED
    if name == "mod":
        return 0, max(0, min(second[1] - 1, first[1] if first[0] >= 0 else math.inf))
    if second[0] == second[1] > 0:
        low, high = (end if math.isinf(end) else end // second[0] for end in first)
        return low, high
    return min(first[0], 0), max(first[1], 0)


def _nonempty(extent: Poly) -> Iterable[Node]:
    """A product of sizes is positive only if each is, which isl cannot know."""
    if len(extent.terms) != 1 or len(extent.atoms) < 2:
        return ()
    return [at_most(1, atom) for atom in extent.atoms if isinstance(atom, Size)]
