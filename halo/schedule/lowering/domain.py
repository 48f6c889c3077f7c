"""The iterations of a stage that remain while its loops are opened one by one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from halo.lang.indexing import (
    TRUE,
    Index,
    Poly,
    all_of,
    at_most,
    choices,
    index,
    is_loaded,
    leaves,
    less,
    mentions,
    poly,
)
from halo.lang.nodes import Node, Variable, substitute
from halo.schedule.conditions import flatten, inequality, is_equation, slacks_of
from halo.schedule.facts import Facts
from halo.schedule.footprints import Limit, Sweep
from halo.schedule.nest import Fuse, Split, Step
from halo.schedule.polyhedra.projection import shadow

# "own" constraints limit what is written, "term" ones what is reduced. The others follow from those:
# a "hint" bounds a loop that nothing else does, and "known" is passed on to the back end.
Kind = Literal["own", "term", "hint", "known"]


class Constraint(NamedTuple):
    condition: Poly | Node  # A polynomial is 0 or more.
    kind: Kind
    is_premise: bool = False  # The "known" ones follow from it, and hold only where it does.

    @property
    def node(self) -> Node:
        return inequality(self.condition) if isinstance(self.condition, Poly) else self.condition


@dataclass(frozen=True)
class Span:
    """A loop from `start` to `stop`, which sees to the constraints in `enforced`."""

    start: Poly
    stop: Poly
    extent: Poly
    enforced: frozenset[Constraint] | None = frozenset()  # None if the loop that is used runs further.


class Unbounded(Exception):
    """A loop stands outside one that its range depends on, and nothing else limits it."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable


@dataclass(frozen=True)
class Domain:
    """Constraints on the variables in `free`. `values` has every variable that is no longer free.

    A step is applied only when a loop that it makes is needed, so that `fuse` sees the exact extents
    which the loops outside it leave.
    """

    free: frozenset[Variable] = frozenset()
    constraints: tuple[Constraint, ...] = ()
    values: Mapping[Variable, Node] = field(default_factory=dict)
    starts: Mapping[Variable, Node] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()

    def with_variable(
        self, variable: Variable, start: Index, stop: Index, kind: Kind, *, is_premise: bool = False
    ) -> Domain:
        (first,) = self.evaluate([index(start)])
        widened = replace(self, free=self.free | {variable}, starts={**self.starts, variable: first})
        return widened.requiring(
            [at_most(start, variable), less(variable, stop)], kind, is_premise=is_premise
        )

    def requiring(self, conditions: Iterable[Node], kind: Kind, *, is_premise: bool = False) -> Domain:
        added = [
            Constraint(part, kind, is_premise)
            for condition in flatten(all_of(self.evaluate(list(conditions))))
            for part in _parts(condition, kind)
        ]
        return replace(self, constraints=tuple(dict.fromkeys((*self.constraints, *added))))

    def evaluate(self, roots: Sequence[Node]) -> tuple[Node, ...]:
        return substitute(roots, self.values) if self.values else tuple(roots)

    def bind(self, variable: Variable, value: Index, enforced: Collection[Constraint] | None = ()) -> Domain:
        replacement = {variable: index(value)}

        def changed(node: Node) -> Node:
            return substitute([node], replacement)[0] if variable in leaves(node) else node

        constraints = []
        for constraint in self.constraints:
            condition = constraint.condition
            if enforced and constraint in enforced:
                continue
            if not mentions(condition, [variable]):
                constraints.append(constraint)
            elif isinstance(condition, Poly):
                parts = choices("min", changed(condition.node))
                constraints += [constraint._replace(condition=part) for part in parts]
            else:
                constraints.append(constraint._replace(condition=changed(condition)))
        values = {old: index(changed(new)) for old, new in self.values.items()}
        starts = {old: changed(start) for old, start in self.starts.items()}
        return Domain(self.free - {variable}, tuple(constraints), values | replacement, starts, self.steps)

    def settled(self, *kinds: Kind) -> tuple[list[Constraint], Domain]:
        """The constraints of these kinds that mention no free variable, and the domain without them."""
        taken = [c for c in self.constraints if c.kind in kinds and not mentions(c.condition, self.free)]
        return taken, replace(
            self, constraints=tuple(c for c in self.constraints if c not in taken)
        ) if taken else self

    def known(self, holds: Callable[[Node], bool]) -> tuple[tuple[Node, ...], Domain]:
        """What can be passed on here, and the domain without it. Nothing can while a premise may fail."""
        if any(each.is_premise and not holds(each.node) for each in self.settled("own", "term")[0]):
            return (), self
        taken, rest = self.settled("known")
        return tuple(each.node for each in taken), rest

    def guard(self, facts: Facts) -> tuple[Node, Domain]:
        """What must be tested here, and the domain in which it holds."""
        taken, rest = self.settled("own", "term")
        return all_of(facts.reduced(each.node) for each in taken), rest

    def without(self, loops: Collection[Variable]) -> Domain | None:
        """The domain of the other loops; None if they and `loops` limit each other."""
        others = self.free.difference(loops)
        involved = [c for c in self.constraints if mentions(c.condition, loops)]
        if any(mentions(c.condition, others) for c in involved):
            return None
        return replace(self, free=others, constraints=tuple(c for c in self.constraints if c not in involved))

    def reaching(self, loops: Iterable[Variable], facts: Facts) -> Domain:
        """The domain after the steps that make `loops`."""
        needed, due = set(loops), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.made):
                needed.update(step.used)
                due.append(step)
        domain = replace(self, steps=tuple(step for step in self.steps if step not in due)) if due else self
        for step in reversed(due):
            domain = domain._after(step, facts)
        return domain

    def span(self, variable: Variable, facts: Facts) -> Span:
        """The range of `variable` over all values of the other free variables."""
        others = self.free - {variable}
        linear = [
            c for c in self.constraints if isinstance(c.condition, Poly) and self._is_linear(c.condition)
        ]
        direct = frozenset(
            c
            for c in linear
            if c.kind != "hint" and mentions(c.condition, [variable]) and not mentions(c.condition, others)
        )
        linear += self._relaxed(variable, linear, facts)
        for usable in ([c for c in linear if c.kind != "hint"], linear):
            slacks = _connected([poly(c.condition) for c in usable], variable, others)
            if any(mentions(slack, others) for slack in slacks):
                slacks = [*shadow(slacks, others), *(poly(c.condition) for c in linear if c in direct)]
            if slacks and not all(slack.constant is None or slack.offset >= 0 for slack in slacks):
                return Span(poly(0), poly(0), poly(0), direct)
            starts, stops = _ends(slacks, variable)
            if starts and stops:
                start = facts.extreme("max", map(facts.simplify, starts))
                stop = facts.extreme("min", map(facts.simplify, stops))
                rest = [slack for slack in slacks if not mentions(slack, [variable])]
                misleads = self._would_mislead(rest, start, stop, facts)
                return Span(start, stop, facts.extreme("min", [stop - start]), None if misleads else direct)
        raise Unbounded(variable)

    def _would_mislead(self, slacks: Sequence[Poly], start: Poly, stop: Poly, facts: Facts) -> bool:
        """Whether a loop may run where `slacks` leave no iteration, so that nothing is "known" inside it."""
        if not slacks or not any(each.kind == "known" for each in self.constraints):
            return False
        running = facts.assuming(less(start, stop))
        return not all(running.holds(inequality(slack)) for slack in slacks)

    def unprojected(self, variable: Variable) -> Domain:
        """The domain without the limits on terms that tie `variable` to other free variables."""
        others = self.free - {variable}
        kept = (c for c in self.constraints if c.kind != "term" or not mentions(c.condition, others))
        return replace(self, constraints=tuple(kept))

    def hinted_extent(self, variable: Variable, start: Poly, facts: Facts) -> int | None:
        """The most iterations that the tensors' shapes allow a loop whose range is loaded."""
        slacks = [c.condition for c in self.constraints if c.kind == "hint" and isinstance(c.condition, Poly)]
        alone = [s for s in slacks if self._is_linear(s) and not mentions(s, self.free - {variable})]
        starts, stops = _ends(alone, variable)
        found = [facts.range(stop - first)[1] for stop in stops for first in (start, *starts)]
        return min((most for most in found if most is not None), default=None)

    def _relaxed(self, variable: Variable, linear: list[Constraint], facts: Facts) -> list[Constraint]:
        """Linear forms of bounds of `variable` that divide another free variable, as n <= i // 512 does."""
        relaxed = []
        for condition, kind, _ in self.constraints:
            if (
                not isinstance(condition, Poly)
                or (variable,) not in condition.terms
                or self._is_linear(condition)
            ):
                continue
            others = sorted(self.free & leaves(condition) - {variable}, key=lambda each: each.serial)
            simple = replace(self, constraints=tuple(linear))
            try:
                spans = [simple.span(each, facts) for each in others]
            except Unbounded:
                continue
            limits = [
                Limit(each, span.start, span.stop - 1) for each, span in zip(others, spans, strict=True)
            ]
            most = Sweep(limits, facts, lambda read: not mentions(read, self.free)).interval(condition).last
            parts = [] if most is None else choices("min", most)
            relaxed += [Constraint(part, kind) for part in parts if self._is_linear(part)]
        return relaxed

    def _is_linear(self, slack: Poly) -> bool:
        return all(
            (len(monomial) == 1 and not monomial[0].args)
            or not any(mentions(atom, self.free) for atom in monomial)
            for monomial in slack.terms
        )

    def _after(self, step: Step, facts: Facts) -> Domain:
        if isinstance(step, Fuse):
            return self._fused(step, facts)
        widened = replace(self, free=self.free | set(step.made))
        if isinstance(step, Split):
            kind = self._kind_of(step)
            value = poly(self.starts.get(step.old, 0)) + poly(step.outer) * step.factor + step.inner
            return widened.bind(step.old, value).with_variable(step.inner, 0, step.factor, kind)
        (outer,) = self.evaluate([step.outer])
        return widened.bind(step.inner, poly(step.skewed) - poly(outer) * step.factor)

    def _kind_of(self, step: Step) -> Kind:
        is_own = any(each.kind == "own" and mentions(each.condition, step.used) for each in self.constraints)
        return "own" if is_own else "term"

    def _fused(self, step: Fuse, facts: Facts) -> Domain:
        # What ties the two together stays a constraint, so that whole rows remain whole.
        apart = tuple(c for c in self.constraints if not leaves(c.condition).issuperset(step.used))
        try:
            outer, inner = (replace(self, constraints=apart).span(each, facts) for each in step.used)
        except Unbounded:
            outer, inner = (self.span(each, facts) for each in step.used)
        kind = self._kind_of(step)
        # Two negative extents would make a positive count.
        rows, columns = (facts.extreme("max", [span.extent, 0]) for span in (outer, inner))
        row, column = poly(step.fused) // columns, poly(step.fused) % columns
        domain = self.with_variable(step.fused, 0, rows * columns, kind, is_premise=True)
        domain = domain.bind(step.outer, outer.start + row, outer.enforced)
        domain = domain.bind(step.inner, inner.start + column, inner.enforced)
        if columns.constant is not None:
            return domain
        known = [
            less(0, rows),
            less(0, columns),
            at_most(0, row),
            less(row, rows),
            at_most(0, column),
            less(column, columns),
        ]
        return domain.requiring([each for each in known if each is not TRUE], "known")


def _parts(condition: Node, kind: Kind) -> Sequence[Poly | Node]:
    slacks = (
        [] if kind == "known" or (is_equation(condition) and is_loaded(condition)) else slacks_of(condition)
    )
    return slacks if slacks else [condition]


def _connected(slacks: list[Poly], variable: Variable, others: Collection[Variable]) -> list[Poly]:
    reached: set[Node] = {variable}
    found: list[Poly] = []
    while fresh := [slack for slack in slacks if slack not in found and mentions(slack, reached)]:
        found += fresh
        reached.update(leaf for slack in fresh for leaf in leaves(slack) if leaf in others)
    return found


def _ends(slacks: Iterable[Poly], variable: Variable) -> tuple[list[Poly], list[Poly]]:
    """The starts and the stops that `slacks` give `variable`."""
    starts, stops = [], []
    for slack in slacks:
        factor = slack.terms.get((variable,), 0)
        rest = slack - poly(variable) * factor
        if factor > 0:
            starts.append((-rest + factor - 1) // factor)
        elif factor < 0:
            stops.append((rest - factor) // -factor)
    return starts, stops
