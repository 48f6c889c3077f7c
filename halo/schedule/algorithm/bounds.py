"""Proves that accesses stay inside their tensors, when the kernel is built or else at each launch."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from halo.errors import BoundsError
from halo.lang.arguments import evaluate
from halo.lang.indexing import (
    all_of,
    at_most,
    is_loaded,
    leaves,
    less,
    mentions,
    negate,
    poly,
)
from halo.lang.nodes import Const, Node, Parameter, Read, Size, Variable, substitute
from halo.lang.simplify import fold
from halo.lang.text import describe, describe_shape
from halo.schedule.algorithm.graph import Graph
from halo.schedule.algorithm.regions import Region, limits_of, regions_of
from halo.schedule.algorithm.stages import Access, Stage
from halo.schedule.conditions import flatten, slacks_of
from halo.schedule.facts import Facts
from halo.schedule.footprints import Limit, facts_within
from halo.schedule.polyhedra.solver import TooHard

# A read that is outside at all of these values of its one size is refused before any launch.
_TRIAL_SIZES = (1, 2, 3, 4, 7, 64, 720720, 46126080)
_SAMPLES = 512


@dataclass(frozen=True)
class Claim:
    """That `position` is from 0 to below `extent` wherever `limits` and `conditions` hold."""

    stage: Stage
    access: Access
    axis: int
    position: Node
    extent: Node
    limits: tuple[Limit, ...]
    conditions: tuple[Node, ...]

    @property
    def statement(self) -> Node:
        return all_of([at_most(0, self.position), less(self.position, self.extent)])

    @property
    def facts(self) -> Facts:
        return facts_within(self.limits, Facts()).assuming(all_of(self.conditions))

    @property
    def arguments(self) -> list[Size | Parameter]:
        ends = [end.node for limit in self.limits for end in limit[1:] if end is not None]
        found = {
            leaf for root in (self.position, self.extent, *self.conditions, *ends) for leaf in leaves(root)
        }
        return sorted(
            (leaf for leaf in found if isinstance(leaf, Size | Parameter)), key=lambda leaf: leaf.name
        )

    def given(self, values: Mapping[Node, Any]) -> Claim:
        numbers = {node: Const(value, node.dtype) for node, value in values.items()}

        def known(node: Node) -> Node:
            return fold(substitute([node], numbers)[0])

        limits = tuple(
            Limit(variable, *(None if end is None else poly(known(end.node)) for end in ends))
            for variable, *ends in self.limits
        )
        conditions = tuple(map(known, self.conditions))
        return replace(
            self,
            position=known(self.position),
            extent=known(self.extent),
            limits=limits,
            conditions=conditions,
        )


class BoundsCheck:
    """Raises `BoundsError` for what is wrong at any size, and keeps the rest `open` for `check`."""

    def __init__(self, graph: Graph) -> None:
        regions = regions_of(graph)
        self.open: list[Claim] = []
        self._passed: set[tuple[Any, ...]] = set()
        for stage in graph.stages.values():
            for claim in _unproved(stage, regions[stage.producer]):
                self._admit(claim)

    def check(self, values: Mapping[Node, Any]) -> None:
        """Raise unless all accesses are in bounds for these sizes and parameters."""
        for number, claim in enumerate(self.open):
            if any(node not in values for node in claim.arguments):
                continue
            own: dict[Node, Any] = {node: values[node] for node in claim.arguments}
            if (number, *own.values()) not in self._passed:
                if error := _violation(claim, own):
                    raise error
                self._passed.add((number, *own.values()))

    def _admit(self, claim: Claim) -> None:
        arguments = claim.arguments
        if len(arguments) == 1 and isinstance(arguments[0], Size):
            errors = (_violation(claim, {arguments[0]: size}) for size in _TRIAL_SIZES)
            first = next(errors)
            if first and all(errors):
                raise first
        elif not arguments and (error := _violation(claim, {})):
            raise error
        if arguments:
            self.open.append(claim)


def _unproved(stage: Stage, region: Region) -> Iterator[Claim]:
    seen = set()
    known: dict[object, Facts] = {}
    common = (*flatten(region.needed), *region.conditions_for(stage))
    for access in stage.accesses:
        shape = access.element.source.shape
        if shape is None:
            continue
        limits = tuple(limits_of(stage, region, access.in_reduction))
        for case, axis in itertools.product(access.cases, range(len(shape))):
            position, key = access.element.args[axis], (case, access.in_reduction)
            if (position, shape[axis], key) in seen or is_loaded(position):
                continue
            seen.add((position, shape[axis], key))
            claim = Claim(stage, access, axis, position, shape[axis], limits, (*common, *case))
            if key not in known:
                known[key] = claim.facts
            if not known[key].holds(claim.statement) and not _is_promised(claim):
                yield claim


def _is_promised(claim: Claim) -> bool:
    """Whether the range of the index comes from memory, which makes it the caller's promise."""
    loaded: set[Node] = set()
    for variable, *ends in claim.limits:
        if any(end is None or is_loaded(end) or mentions(end, loaded) for end in ends):
            loaded.add(variable)
    for slack in (slack for condition in claim.conditions for slack in slacks_of(condition)):
        if is_loaded(slack):
            loaded.update(atom for atom in slack.atoms if isinstance(atom, Variable))
    return mentions(claim.position, loaded)


def _violation(claim: Claim, values: Mapping[Node, Any]) -> BoundsError | None:
    exact = claim.given(values)
    facts = exact.facts
    if facts.holds(exact.statement):
        return None
    for point in _suspects(exact, facts):
        if _is_outside(exact, point):
            return _error(claim, exact, point, values)
    return None


def _suspects(claim: Claim, facts: Facts) -> Iterator[dict[Node, int]]:
    """isl's counterexample, which is real if all is affine, and then points spread over the ranges."""
    variables = [limit.variable for limit in claim.limits]
    try:
        example = facts.assuming(negate(claim.statement)).example(*variables)
        if example is None:
            return
        yield {variable: example[variable] for variable in variables}
    except TooHard:
        pass
    moving = [
        v for v in variables if any(mentions(root, [v]) for root in (claim.position, *claim.conditions))
    ]
    count = max(2, round(_SAMPLES ** (1 / max(1, len(moving)))))
    choices = []
    for variable in variables:
        first, last = (end or 0 for end in facts.range(variable))
        steps = range(count) if variable in moving else (0,)
        choices.append(sorted({first + (last - first) * step // (count - 1) for step in steps}))
    for point in itertools.islice(itertools.product(*choices), 4 * _SAMPLES):
        yield dict(zip(variables, point, strict=True))


def _is_outside(claim: Claim, point: dict[Node, int]) -> bool:
    conditions = [*claim.conditions, *(limit.condition for limit in claim.limits)]
    reached = all(evaluate(each, point) for each in conditions if not is_loaded(each))
    return reached and not evaluate(claim.statement, point)


def _error(claim: Claim, exact: Claim, point: dict[Node, int], values: Mapping[Node, Any]) -> BoundsError:
    element: Read = claim.access.element
    source = element.source
    shown = {**{v: n for v, n in point.items() if mentions(claim.position, [v])}, **values}
    setting = ", ".join(f"{describe(node)} = {value}" for node, value in shown.items())
    verb = "writes" if claim.access.is_write else "reads"
    opening = f"At {setting}, the" if setting else "The"
    return BoundsError(
        f'"{claim.stage.label}" {verb} {describe(element)} outside "{source.name}"',
        f"{opening} index on axis {claim.axis} is {evaluate(exact.position, point)}, "
        f'but "{source.name}" has the shape {describe_shape(source.shape or ())}, '
        f"with {evaluate(exact.extent, point)} elements on that axis.",
        "Shrink the output or the range, guard the access with halo.where, or read through halo.pad.",
        location=claim.stage.location,
    )
