"""Whether a loop nest keeps the order that an update's iterations need among themselves.

Two iterations depend on each other if they touch one element and one of them writes it. They always
agree in their `Var`s and their owner, so only the `RVar`s of the second are renamed. A loaded index may be
anything.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from halo.lang.indexing import (
    FALSE,
    Index,
    Poly,
    all_of,
    any_of,
    at,
    at_most,
    equal,
    is_loaded,
    less,
    negate,
    poly,
)
from halo.lang.nodes import Node, Read, Variable, reads_in, substitute
from halo.schedule.algorithm.graph import Graph
from halo.schedule.algorithm.stages import Stage
from halo.schedule.conditions import INTEGERS, as_condition, bounds_box, flatten
from halo.schedule.facts import Facts
from halo.schedule.nest import Fuse, Nest, Split
from halo.schedule.polyhedra.solver import TooHard

Breach = Literal["order", "cores", "vector", "accumulator"]


class Touch(NamedTuple):
    element: Read
    condition: Node
    is_write: bool
    is_early: bool  # Read while accumulating, which may be long before the iteration's write.


@dataclass(frozen=True)
class Conflict:
    """The iteration `second` must follow `first`, but may not. Both are empty if isl gave up."""

    breach: Breach
    earlier: Touch
    later: Touch
    first: Mapping[Variable, int]
    second: Mapping[Variable, int]
    is_unselected: bool = False  # The element that is read is only copied along with a tile's others.


def find_conflict(graph: Graph, stage: Stage, nest: Nest) -> Conflict | None:
    ordered = [
        variable for variable in stage.variables if variable in stage.ranges and variable is not stage.owner
    ]
    if not stage.is_update or not ordered or stage.is_atomic:
        return None
    twin: dict[Node, Node] = {variable: Variable(variable.name) for variable in ordered}
    facts, first, second = _two_iterations(stage, nest, twin)
    plain = Facts().assuming(precedes(ordered, [twin[variable] for variable in ordered]))
    plain = plain.assuming(_same_loads(graph, stage, twin))
    facts = facts.assuming(all_of(plain.conditions))
    touches = list(dict.fromkeys(touches_of(graph, stage, stage, {})))
    for earlier, later, is_unselected in _pairs(touches, nest):
        breaches = _breaches(stage, nest, first, second, earlier, later)
        if is_unselected:
            breaches = {"cores": breaches["cores"]}
        if any_of(breaches.values()) is FALSE:
            continue
        element, condition = substitute([later.element, later.condition], twin)
        same = all_of(map(equal, earlier.element.args, element.args))
        meeting = facts.assuming(all_of([same, earlier.condition, condition]))
        # Most pairs never meet in this order, which is far quicker to see without the loops.
        if not plain.assuming(all_of([same, earlier.condition, condition])).is_possible:
            continue
        for breach, happens in breaches.items():
            try:
                point = (
                    None if happens is FALSE else meeting.assuming(happens).example(*ordered, *twin.values())
                )
            except TooHard:
                return Conflict(breach, earlier, later, {}, {})
            if point is not None:
                values = {v: point[v] for v in ordered}, {v: point[twin[v]] for v in ordered}
                return Conflict(breach, earlier, later, *values, is_unselected)
    return None


def _pairs(touches: Sequence[Touch], nest: Nest) -> Iterator[tuple[Touch, Touch, bool]]:
    """Those that may conflict; then again, marked, where a tile copies more than its conditions select."""
    pairs = [(a, b) for a in touches for b in touches if a.is_write or b.is_write]
    yield from ((a, b, False) for a, b in pairs)
    axes = {variable for loop in nest.tiled for variable in nest.origins(loop)}

    def as_copied(touch: Touch) -> Touch:
        parts = flatten(touch.condition)
        kept = [part for part in parts if touch.is_write or bounds_box(part, touch.element, axes)]
        return touch if kept == parts else touch._replace(condition=all_of(kept))

    for a, b in pairs if axes and nest.parallel else ():
        if (copied := (as_copied(a), as_copied(b))) != (a, b):
            yield *copied, True


def _same_loads(graph: Graph, stage: Stage, twin: dict[Node, Node]) -> Node:
    """Two iterations that load an index from one place get the same, as in `y[start[g] + r]`."""
    known = []
    for load in reads_in(*stage.indices):
        producer, (other,) = graph.producer_of.get(load.source), substitute([load], twin)
        changes = load.source in stage.targets or (producer and producer.is_pinned)
        if not changes and load.dtype in INTEGERS:
            known.append(any_of([negate(all_of(map(equal, load.args, other.args))), equal(load, other)]))
    return all_of(known)


def precedes(first: Sequence[Index], second: Sequence[Index]) -> Node:
    """Lexicographic order."""
    return any_of(
        all_of([*map(equal, first[:position], second[:position]), less(first[position], second[position])])
        for position in range(len(first))
    )


def _breaches(
    stage: Stage,
    nest: Nest,
    first: Mapping[Variable, Poly],
    second: Mapping[Variable, Poly],
    earlier: Touch,
    later: Touch,
) -> dict[Breach, Node]:
    """For each way in which the nest can break the dependence, the condition under which it does."""

    def agree(loops: Sequence[Variable]) -> Node:
        return all_of(equal(first[loop], second[loop]) for loop in loops if loop not in nest.reducing)

    found: dict[Breach, Node] = {
        "cores": negate(agree([loop for loop in nest.loops if loop in nest.parallel]))
    }
    if stage.commutes:
        return found
    loops = [loop for loop in nest.loops if loop not in nest.reducing]
    if nest.is_reordered:
        found["order"] = precedes([second[loop] for loop in loops], [first[loop] for loop in loops])
    if earlier.is_write and not nest.tiled <= nest.reducing:  # A tile reads all before it writes.
        found["vector"] = agree(nest.serial)
    if later.is_early:
        outermost = next(position for position, loop in enumerate(nest.loops) if loop in nest.reducing)
        found["accumulator"] = agree(nest.loops[:outermost])
    return found


def _two_iterations(
    stage: Stage, nest: Nest, twin: dict[Node, Node]
) -> tuple[Facts, dict[Variable, Poly], dict[Variable, Poly]]:
    """What is known of two iterations, and the value of every loop at each."""
    facts = Facts()
    starts: dict[Variable, Poly] = {}
    for variable in stage.variables:
        if variable in stage.ranges:
            starts[variable] = poly(stage.ranges[variable][0])
            facts = facts.within(variable, *stage.ranges[variable])
            facts = facts.within(twin.get(variable, variable), *substitute(stage.ranges[variable], twin))
        else:  # Where a Var starts depends on where the stage is computed.
            starts[variable] = poly(Variable("start"))
            shape = stage.targets[0].shape
            facts = facts if shape is None else facts.within(variable, 0, shape[stage.plain[variable]])
    first = {variable: poly(variable) for variable in stage.variables}
    for step in nest.steps:
        if step.made[0] in nest.reducing:
            continue
        if isinstance(step, Split):
            position = first[step.old] - starts.get(step.old, 0)
            first[step.outer], first[step.inner] = position // step.factor, position % step.factor
        elif isinstance(step, Fuse):
            first[step.fused] = poly(step.fused)
            facts = facts.assuming(_fused_order(step, first, twin))
        else:
            first[step.skewed] = first[step.inner] + first[step.outer] * step.factor
    return facts, first, {loop: at(value, twin) for loop, value in first.items()}


def _fused_order(step: Fuse, values: Mapping[Variable, Poly], twin: dict[Node, Node]) -> Node:
    """The inner extent may be a run-time value, so a fused loop is only known to keep order."""
    pair = [values[step.outer], values[step.inner]]
    other = [at(value, twin) for value in pair]
    if pair == other:
        return at_most(0, step.fused)
    mine, its = step.fused, twin.setdefault(step.fused, Variable(step.fused.name))
    return any_of(
        [
            all_of([precedes(pair, other), less(mine, its)]),
            all_of([precedes(other, pair), less(its, mine)]),
            all_of([*map(equal, pair, other), equal(mine, its)]),
        ]
    )


def touches_of(graph: Graph, update: Stage, stage: Stage, given: dict[Node, Node]) -> Iterator[Touch]:
    """The accesses of `update` to its own target, those made by its pinned reductions included."""
    given = {**given, **{axis: Variable(axis.name) for axis in stage.axes}}
    for element, cases, is_write, in_reduction in stage.accesses:
        parts = flatten(all_of([as_condition(cases), stage.in_range(stage.axes if in_reduction else ())]))
        # What a loaded condition reads may change from one iteration to the next.
        condition, *indices = substitute(
            [all_of(part for part in parts if not is_loaded(part)), *element.args], given
        )
        producer = graph.producer_of.get(element.source)
        if element.source in update.targets:
            yield Touch(Read(element.source, indices), condition, is_write, in_reduction and stage is update)
        elif producer and producer.is_pinned and not is_write:
            (inner,) = producer.stages
            for touch in touches_of(graph, update, inner, dict(zip(inner.variables, indices, strict=True))):
                yield touch._replace(condition=all_of([condition, touch.condition]))
