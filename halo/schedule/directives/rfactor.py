"""Splits a reduction into partial results and their combination."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from halo.lang import combiners
from halo.lang.indexing import TRUE, all_of, constant, index
from halo.lang.nodes import Node, Op, Read, Tensor, Variable, substitute, variables_in
from halo.lang.sizes import is_extent
from halo.schedule.algorithm.graph import quoted, unique
from halo.schedule.algorithm.inlining import as_value
from halo.schedule.algorithm.normalize import plain_stage, reduction_stage
from halo.schedule.algorithm.regions import limits_of, regions_of
from halo.schedule.algorithm.stages import Producer, Reduction, Stage
from halo.schedule.directives.refusal import Refusal
from halo.schedule.directives.rewrites import check_separable
from halo.schedule.directives.scans import exact_scan, factor_scan
from halo.schedule.facts import Facts
from halo.schedule.footprints import facts_within
from halo.schedule.lowering.cursor import hints
from halo.schedule.lowering.domain import Domain, Span, Unbounded
from halo.schedule.nest import Nest, Step
from halo.schedule.plan import Plan

Ranges = dict[Variable, tuple[Node, Node]]


def rfactor(plan: Plan, label: str, loop: Variable) -> tuple[Plan, Producer]:
    stage, nest = plan.graph.stages[label], plan.nest(label)
    if stage.is_atomic:
        raise Refusal("does not apply to an atomic update", "Its own loops can be parallel.")
    if stage.is_update and (scan := exact_scan(plan.graph.producers[stage.producer])):
        return factor_scan(plan, label, loop, scan)
    own = _combined_loops(stage, nest, loop)
    marked = {*nest.parallel, *nest.tiled, *nest.unrolled, *nest.depths, *plan.users_of(label)}
    # What is left of a scatter has new loops altogether.
    if not marked.isdisjoint(own if loop in nest.reducing else nest.loops) or len(plan.team(label)) > 1:
        raise Refusal(
            "must come before the directives that use the reduction's loops",
            "Give them to the Func that it returns.",
        )
    check_separable(plan, stage)
    factoring = _Factoring(plan, stage, nest, loop, own)
    return factoring.of_reduction() if loop in nest.reducing else factoring.of_scatter()


def _combined_loops(stage: Stage, nest: Nest, loop: Variable) -> list[Variable]:
    """The loops of the reduction, or of the scatter that only combines, to which `loop` belongs."""
    if loop in nest.reducing:
        return [each for each in nest.loops if each in nest.reducing]
    scattered = [each for each in nest.loops if not nest.origins(each) <= set(stage.plain)]
    is_apart = all(nest.origins(each) <= set(stage.ranges) for each in scattered)
    if stage.commutes and stage.reduction is None and loop in scattered and is_apart:
        return scattered
    raise Refusal(
        f'needs a reduction loop, and "{nest.names[loop]}" is not one',
        f"The reduction loops are {nest.listed(nest.reducing)}."
        if nest.reducing or not stage.reductions
        else f"Each reduction of this definition is a stage of its own: {stage.spelling}.reduction(0).",
    )


class _Factoring:
    """`own` are the loops being reduced over; `loop` is the one that stays with the stage."""

    def __init__(self, plan: Plan, stage: Stage, nest: Nest, loop: Variable, own: Sequence[Variable]) -> None:
        self.plan, self.stage, self.nest, self.loop = plan, stage, nest, loop
        self.rest = tuple(each for each in own if each is not loop)
        self.axes = (
            stage.axes if loop in nest.reducing else tuple(v for v in stage.variables if v in stage.ranges)
        )
        self.outer = tuple(each for each in stage.variables if each not in self.axes)
        self.steps = tuple(
            step for step in nest.steps if not nest.origins(step.made[0]).isdisjoint(self.axes)
        )
        if any(not nest.origins(step.made[0]) <= set(self.axes) for step in self.steps):
            raise Refusal(
                "does not apply to a reduction loop that was skewed against another loop",
                "Use rfactor first.",
            )
        self.label = unique(f"{stage.label}.partial", plan.graph.labels)
        self.name = f"{stage.targets[0].name}_partial"
        self.values, self.ranges, self.condition = self._in_loops()

    def of_reduction(self) -> tuple[Plan, Producer]:
        stage, loop, reduction = self.stage, self.loop, self.stage.reduction
        assert reduction
        # Partial results for the lanes of a vector lie side by side; those for cores lie apart.
        variables = (*self.outer, loop) if self.rest and self.nest.loops[-1] is loop else (loop, *self.outer)
        inner = Reduction(
            reduction.combiner,
            substitute(reduction.values, self.values),
            self.rest,
            tuple(Variable("result", dtype=each.dtype) for each in reduction.results),
            all_of([self.condition, stage.in_range(self.outer)]),
            reduction.guard,
        )
        spelling = f"s[{quoted(self.label)}]"
        partial = reduction_stage(
            self.label, spelling, self.name, inner, {v: self.ranges[v] for v in self.rest}, variables
        )
        partial = replace(partial, formula=f"part of {stage.formula}", location=stage.location)
        if not self.rest:
            partial = _without_axes(partial, inner)
        parts = tuple(Read(target, variables) for target in partial.targets)
        combined = replace(reduction, values=parts, axes=(loop,), condition=TRUE)
        ranges = {**{v: stage.ranges[v] for v in self.outer if v in stage.ranges}, loop: self.ranges[loop]}
        kept = tuple(each for each in self.nest.loops if each not in self.rest)
        outer_loops = tuple(each for each in kept if each is not loop)
        nests = {self.label: self._nest((loop, *outer_loops, *self.rest), self.rest)}
        return self._plan(replace(stage, reduction=combined, ranges=ranges), kept, [partial], nests)

    def of_scatter(self) -> tuple[Plan, Producer]:
        """Each value of the loop adds into a tensor of its own, and the stage adds those up."""
        stage, loop, (value,), (target,) = self.stage, self.loop, self.stage.values, self.stage.targets
        own = Read(target, stage.indices)
        kind = combiners.kind_of(value)
        assert kind
        combiner = combiners.builtin(kind, value.dtype)
        if target.shape is None or constant(self.ranges[loop][0]) != 0 or not is_extent(self.ranges[loop][1]):
            raise Refusal(f'needs a shape for "{target.name}", and a loop that runs from 0 to a size')
        tensor = Tensor(self.name, (self.ranges[loop][1], *target.shape), value.dtype)
        plain = tuple(
            each if each in stage.plain else Variable(f"axis{n}") for n, each in enumerate(stage.indices)
        )
        variables = tuple(each for each in plain if isinstance(each, Variable))
        start = (loop, *variables)
        first = plain_stage(self.label, (tensor,), start, combiner.identity)
        first = replace(first, formula=f"{self.name} = identity")
        element = Read(tensor, (loop, *substitute(stage.indices, self.values)))
        step = substitute(substitute([value], {own: Read(tensor, (loop, *stage.indices))}), self.values)[0]
        if self._facts(with_loops=True).reduced(self.condition) is not TRUE:
            raise Refusal(
                "does not apply to a scatter whose loops have no rectangular range", "Factor an outer loop."
            )
        update = replace(
            stage,
            label=f"{self.label}.update(0)",
            spelling=f"{first.spelling}.update(0)",
            producer=self.label,
            targets=(tensor,),
            indices=element.args,
            values=(step,),
            variables=(loop, *self.outer, *self.rest),
            ranges={v: self.ranges[v] for v in self.rest},
        )
        result = Variable("result", dtype=value.dtype)
        total = Op("add" if kind == "sum" else kind, (Read(target, plain), result), value.dtype)
        combined = Reduction(combiner, (Read(tensor, start),), (loop,), (result,))
        whole = replace(
            stage,
            indices=plain,
            values=(total,),
            variables=variables,
            ranges={loop: self.ranges[loop]},
            reduction=combined,
        )
        outer_loops = tuple(each for each in self.nest.loops if each is not loop and each not in self.rest)
        nests = {update.label: self._nest((loop, *outer_loops, *self.rest), ())}
        plan, producer = self._plan(whole, (), [first, update], nests)
        return plan.without_nest(stage.label), producer

    def _facts(self, *, with_loops: bool = False) -> Facts:
        region = regions_of(self.plan.graph)[self.stage.producer]
        facts = facts_within(
            [each for each in limits_of(self.stage, region, False) if each.variable in self.outer], Facts()
        )
        for loop in (self.loop, *self.rest) if with_loops else ():
            facts = facts.within(loop, *self.ranges[loop])
        return facts

    def _in_loops(self) -> tuple[dict[Node, Node], Ranges, Node]:
        """The axes in terms of the loops, the loops' ranges, and what those ranges leave unsaid."""
        stage, facts = self.stage, self._facts()
        domain = Domain(steps=self.steps)
        for axis in self.axes:
            domain = domain.with_variable(axis, *stage.ranges[axis], "term")
        region = regions_of(self.plan.graph)[stage.producer]
        domain = domain.requiring([stage.reduction.condition] if stage.reduction else [], "term")
        domain = domain.requiring(hints(stage, region, self.axes), "hint").reaching(
            (self.loop, *self.rest), facts
        )
        ranges: Ranges = {self.loop: self._range(domain, self.loop, facts)[0]}
        for loop in (each for each in self.nest.loops if each is self.loop or each in self.rest):
            if loop is self.loop:
                # The partial results may be computed for more values of this loop than it has.
                domain = domain.bind(loop, loop)
                facts = facts if variables_in(*ranges[loop]) else facts.within(loop, *ranges[loop])
            else:
                ranges[loop], span = self._range(domain, loop, facts)
                domain, facts = domain.bind(loop, loop, span.enforced), facts.within(loop, *ranges[loop])
        condition = all_of(each.node for each in domain.settled("term")[0])
        return {axis: as_value(domain.values[axis]) for axis in self.axes}, ranges, condition

    def _range(self, domain: Domain, loop: Variable, facts: Facts) -> tuple[tuple[Node, Node], Span]:
        try:
            span = domain.span(loop, facts)
        except Unbounded:
            raise Refusal(
                f'finds no range for "{self.nest.names[loop]}" outside the other reduction loops'
            ) from None
        return (index(span.start), index(span.stop)), span

    def _nest(self, loops: tuple[Variable, ...], reducing: Sequence[Variable]) -> Nest:
        return Nest(loops, self.nest.names, frozenset(reducing), self._outer_steps())

    def _outer_steps(self) -> tuple[Step, ...]:
        return tuple(step for step in self.nest.steps if step not in self.steps)

    def _plan(
        self, stage: Stage, loops: tuple[Variable, ...], partial: Sequence[Stage], nests: Mapping[str, Nest]
    ) -> tuple[Plan, Producer]:
        producer = Producer(self.label, partial[0].targets, tuple(partial))
        graph = self.plan.graph.edited([stage], [producer], before=stage.producer)
        own = replace(self.nest, loops=loops, steps=self._outer_steps(), reducing=frozenset([self.loop]))
        return replace(self.plan, graph=graph, nests={**self.plan.nests, stage.label: own, **nests}), producer


def _without_axes(partial: Stage, reduction: Reduction) -> Stage:
    """Each partial result is a single term."""
    counts = all_of([reduction.guard, reduction.condition])
    pairs = zip(reduction.values, reduction.combiner.identity, strict=True)
    values = tuple(
        value if counts is TRUE else Op("where", (counts, value, identity), value.dtype)
        for value, identity in pairs
    )
    return replace(partial, values=values, reduction=None)
