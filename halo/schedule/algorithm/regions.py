"""The part of each producer that the whole algorithm needs: its shape, or a box around all its reads."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from halo.lang.indexing import (
    TRUE,
    Poly,
    all_of,
    any_of,
    at_most,
    is_loaded,
    leaves,
    less,
    maximum,
    mentions,
    minimum,
    poly,
)
from halo.lang.nodes import Node, Tensor, Variable, substitute
from halo.schedule.algorithm.graph import Graph
from halo.schedule.algorithm.stages import Access, Producer, Stage
from halo.schedule.conditions import flatten, slacks_of, strongest
from halo.schedule.facts import Facts
from halo.schedule.footprints import Interval, Limit, Sweep, hull

# Stand for the indices of a region's points in its condition.
COORDINATES = tuple(Variable(f"axis{n}") for n in range(128))

_known: weakref.WeakKeyDictionary[Graph, dict[str, Region]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Region:
    """The points of `box` that meet `condition`, which is in terms of `COORDINATES`.

    `needed` is a condition on sizes without which no reader runs at all.
    """

    box: tuple[Interval, ...]
    condition: Node = TRUE
    needed: Node = TRUE

    @classmethod
    def of_shape(cls, shape: Sequence[Node]) -> Region:
        return cls(tuple(Interval(poly(0), poly(extent) - 1) for extent in shape))

    @property
    def is_bounded(self) -> bool:
        return all(interval.is_bounded for interval in self.box)

    def conditions_for(self, stage: Stage) -> list[Node]:
        """The conjuncts of `condition` that can be put in terms of the `Var`s of `stage`."""
        variables = {COORDINATES[axis]: variable for variable, axis in stage.plain.items()}
        others = set(COORDINATES).difference(variables)
        return list(
            substitute([part for part in flatten(self.condition) if not mentions(part, others)], variables)
        )


def regions_of(graph: Graph) -> dict[str, Region]:
    """The region of each producer, by its label."""
    missing = []
    ancestor: Graph | None = graph
    while ancestor and ancestor not in _known:
        missing.append(ancestor)
        ancestor = ancestor.parent
    # A directive adds producers without changing what the others must compute. Their regions are kept,
    # since the rewritten reads may have looser bounds, which would reach outside the inputs.
    for each in reversed(missing):
        regions = dict(_known[each.parent]) if each.parent else {}
        for label, producer in reversed(list(each.producers.items())):
            if label not in regions:
                source = producer.written_back
                regions[label] = regions[source] if source else _infer(producer, each, regions)
        _known[each] = regions
    return _known[graph]


def region_of(tensor: Tensor, graph: Graph) -> Region:
    if tensor.shape is not None:
        return Region.of_shape(tensor.shape)
    return regions_of(graph)[graph.producer_of[tensor].label]


def limits_of(stage: Stage, region: Region, in_reduction: bool) -> list[Limit]:
    """The ranges of the variables of `stage`, outermost first."""
    limits = []
    for variable in (*stage.variables, *(stage.axes if in_reduction else ())):
        if variable in stage.plain:
            interval = region.box[stage.plain[variable]]
            limits.append(Limit(variable, interval.first, interval.last))
        else:
            start, stop = stage.ranges[variable]
            limits.append(Limit(variable, poly(start), poly(stop) - 1))
    return limits


def implied_interval(stage: Stage, variable: Variable) -> Interval:
    """Where `variable` must lie for the stage's accesses to be in bounds: a limit for loaded ranges."""
    found = Interval(None, None)
    guard = set(flatten(stage.reduction.guard)) if stage.reduction else set()
    for element, cases, _, _ in stage.accesses:
        if element.source.shape is None or not any(guard.issuperset(case) for case in cases):
            continue
        for position, extent in zip(element.args, element.source.shape, strict=True):
            found = found.meet(_preimage(poly(position), variable, poly(extent), stage), Facts())
    return found


def _implied_by_sources(stage: Stage, variable: Variable, graph: Graph) -> Interval:
    """`implied_interval`, or else that of the nearest producer without a shape to which it is handed on."""
    pending = [(stage, variable)]
    for each, own in pending:
        if (found := implied_interval(each, own)).is_bounded:
            return found
        guard = set(flatten(each.reduction.guard)) if each.reduction else set()
        for element, cases, is_write, _ in each.accesses:
            producer = graph.producer_of.get(element.source)
            if producer and not is_write and own in element.args and any(map(guard.issuperset, cases)):
                first = producer.stages[0]
                step = first, first.variables[element.args.index(own)]
                pending += [step] * (producer.shape is None and step not in pending)
    return implied_interval(stage, variable)


def _preimage(position: Poly, variable: Variable, extent: Poly, stage: Stage) -> Interval:
    others = [each for each in (*stage.variables, *stage.axes) if each is not variable]
    if not mentions(position, others) and not is_loaded(position):
        if position.coefficient(variable) == 1:
            offset = position - variable
            return Interval(-offset, extent - offset - 1)
        block = getattr(position.node.args[-1], "value", 0) if position.node.args else 0
        if block > 0 and position == poly(variable) // block:
            return Interval(poly(0), extent * block - 1)
    return Interval(None, None)


def _infer(producer: Producer, graph: Graph, regions: dict[str, Region]) -> Region:
    if producer.shape is not None:
        return Region.of_shape(producer.shape)
    uses = [
        (stage, regions[stage.producer], access)
        for stage in graph.readers[producer.label]
        for access in stage.accesses
        if access.element.source in producer.tensors
    ]
    if not uses:  # Folding removed every read.
        return Region((Interval(poly(0), poly(-1)),) * producer.rank)
    sweeps: dict[object, list[Sweep]] = {}
    box = _around([box for use in uses for box in _boxes(*use, sweeps)])
    if producer.has_updates:
        box = _with_updates(producer, box, graph)
    for axis, interval in enumerate(box):
        if not interval.is_bounded:
            first = producer.stages[0]
            implied = _implied_by_sources(first, first.variables[axis], graph)
            box[axis] = Interval(interval.first or implied.first, interval.last or implied.last)
    needed = any_of(_runs(stage, region, access) for stage, region, access in uses)
    condition = TRUE if producer.has_updates else any_of(_loaded_limits(*use) for use in uses)
    return Region(tuple(box), condition, needed if len(leaves(needed)) <= 8 else TRUE)


def _with_updates(producer: Producer, box: list[Interval], graph: Graph) -> list[Interval]:
    """`box`, grown to hold all that the producer's updates write and read of it."""
    grown = [box]
    for stage in producer.stages[1:]:
        reached = {stage: Region(tuple(box))}
        for reduction in (graph.producers[label] for label in reversed(stage.reductions)):
            if reduction.is_pinned and (boxes := _touched(reduction, reached)):
                reached[reduction.stages[0]] = Region(tuple(_around(boxes)))
        grown += _touched(producer, reached)
    return [each if axis in producer.whole_axes else box[axis] for axis, each in enumerate(_around(grown))]


def _touched(producer: Producer, stages: Mapping[Stage, Region]) -> list[list[Interval]]:
    """The boxes of `producer` that each of `stages` reads or writes while it covers its region."""
    return [
        box
        for stage, region in stages.items()
        for access in stage.accesses
        if access.element.source in producer.tensors
        for box in _boxes(stage, region, access, {})
    ]


def _around(boxes: Sequence[Sequence[Interval]]) -> list[Interval]:
    return [hull(intervals, Facts()) for intervals in zip(*boxes, strict=True)]


def _boxes(
    stage: Stage, region: Region, access: Access, sweeps: dict[object, list[Sweep]]
) -> Iterator[list[Interval]]:
    key = (stage, access.cases, access.in_reduction)
    if key not in sweeps:
        limits = limits_of(stage, region, access.in_reduction)
        sweeps[key] = [Sweep(_narrowed(limits, case), Facts(), conditions=case) for case in access.cases]
    for sweep in sweeps[key]:
        yield [sweep.interval(position) for position in access.element.args]


def _narrowed(limits: list[Limit], conditions: Sequence[Node]) -> list[Limit]:
    """`limits`, with each condition applied to the innermost variable that it mentions."""
    limits = list(limits)
    for slack in (slack for condition in conditions for slack in slacks_of(condition)):
        for position in reversed(range(len(limits))):
            variable, first, last = limits[position]
            if not mentions(slack, [variable]):
                continue
            factor = slack.coefficient(variable)
            if factor is not None and factor.constant and not is_loaded(slack):
                rest = slack - factor * variable
                if factor.constant > 0:
                    first = maximum(-(rest // factor), *([] if first is None else [first]))
                else:
                    last = minimum(rest // -factor, *([] if last is None else [last]))
                limits[position] = Limit(variable, first, last)
            break
    return limits


def _runs(stage: Stage, region: Region, access: Access) -> Node:
    """A condition on sizes that holds whenever `access` happens."""
    variables = (*stage.variables, *stage.axes)
    parts = flatten(region.needed)
    for _, first, last in limits_of(stage, region, access.in_reduction):
        if first is not None and last is not None:
            parts.append(at_most(0, last - first))
    if len(access.cases) == 1:
        parts += access.cases[0]
    return all_of(strongest(part for part in parts if not mentions(part, variables) and not is_loaded(part)))


def _loaded_limits(stage: Stage, region: Region, access: Access) -> Node:
    """What the loaded ranges of the reader say of the element read. Past them may lie garbage indices."""
    conditions = region.conditions_for(stage)
    for variable in (*stage.variables, *(stage.axes if access.in_reduction else ())):
        if variable in stage.ranges:
            start, stop = stage.ranges[variable]
            conditions += [
                each for each in (at_most(start, variable), less(variable, stop)) if is_loaded(each)
            ]
    bare = {position: COORDINATES[axis] for axis, position in enumerate(access.element.args)}
    variables = {each: bare[each] for each in (*stage.variables, *stage.axes) if each in bare}
    others = {*stage.variables, *stage.axes}.difference(variables)
    return all_of(substitute([each for each in conditions if not mentions(each, others)], variables))
