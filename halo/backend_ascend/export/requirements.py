"""What the host must check so that accesses stay in bounds: the claims that were not proved at build."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from halo.lang.dtypes import is_float
from halo.lang.indexing import (
    TRUE,
    Poly,
    all_of,
    any_of,
    at,
    at_most,
    ceildiv,
    is_loaded,
    leaves,
    less,
    maximum,
    mentions,
    minimum,
    negate,
    poly,
)
from halo.lang.nodes import Node, Op, walk
from halo.lang.pipeline import Pipeline
from halo.lang.text import describe
from halo.schedule.algorithm.bounds import Claim
from halo.schedule.conditions import slacks_of
from halo.schedule.facts import Facts

_HOST_FLOAT_OPERATIONS = ("add", "sub", "mul", "div", "neg", "abs", "min", "max", "floor", "ceil", "rint")


class Loop(NamedTuple):
    """Both ends are included."""

    variable: Node
    first: Poly
    last: Poly


class Requirement(NamedTuple):
    """At each point of `loops` where the access `runs`, it must be `inside`. Mostly there are no loops."""

    loops: tuple[Loop, ...]  # The outermost first.
    runs: Node
    inside: Node

    @property
    def condition(self) -> Node:
        return any_of([negate(self.runs), self.inside])

    @property
    def roots(self) -> list[Node]:
        return [self.runs, self.inside, *(end.node for loop in self.loops for end in loop[1:])]


def requirements_of(claims: Iterable[Claim]) -> dict[Requirement, str]:
    """Each with what it is for."""
    found: dict[Requirement, str] = {}
    for claim in claims:
        requirement = _simplest(claim)
        if requirement.inside is not TRUE and all(map(_host_computes, walk(requirement.roots))):
            found.setdefault(requirement, f"{describe(claim.access.element)} must stay inside its tensor")
    return found


def assumed_by(pipeline: Pipeline) -> dict[Requirement, str]:
    """What the reader of a model assumed of the sizes that the kernel takes."""
    return {
        Requirement((), TRUE, condition): f"{place} must mean what it was read as"
        for condition, place in pipeline.assumptions
        if leaves(condition).issubset(pipeline.sizes)
    }


def _simplest(claim: Claim) -> Requirement:
    """From the inside out, a loop along which the index is linear gives way to its two ends."""
    loops, conditions = _known_to_host(claim)
    least = greatest = poly(claim.position)
    kept: list[Loop] = []
    for loop in reversed(loops):
        loop, conditions = _narrowed(loop, conditions)
        inner = [*conditions, *(end.node for each in kept for end in each[1:])]
        low, high = _least(least, loop), _least(-greatest, loop)
        if low is None or high is None or any(mentions(each, [loop.variable]) for each in inner):
            kept.insert(0, loop)
        else:
            least, greatest = low, -high
            conditions.append(at_most(loop.first, loop.last))
    runs = all_of(conditions)
    inside = Facts().assuming(runs).reduced(all_of([at_most(0, least), less(greatest, claim.extent)]))
    return Requirement(tuple(kept), runs, inside)


def _least(value: Poly, loop: Loop) -> Poly | None:
    """None if `value` is not linear along `loop`."""
    slope = value.coefficient(loop.variable)
    if slope is None:
        return None
    first, last = (at(value, {loop.variable: end}) for end in loop[1:])
    rises, falls = (Facts().holds(at_most(0, each)) for each in (slope, -slope))
    return first if rises else last if falls else minimum(first, last)


def _known_to_host(claim: Claim) -> tuple[list[Loop], list[Node]]:
    """What comes from memory is left out, so the access is taken to happen whatever is there."""
    loops: list[Loop] = []
    unknown: list[Node] = []
    for variable, first, last in claim.limits:
        if first is None or last is None or any(is_loaded(e) or mentions(e, unknown) for e in (first, last)):
            unknown.append(variable)
        else:
            loops.append(Loop(variable, first, last))
    return loops, [each for each in claim.conditions if not is_loaded(each) and not mentions(each, unknown)]


def _narrowed(loop: Loop, conditions: Sequence[Node]) -> tuple[Loop, list[Node]]:
    """`loop` cut to the conditions that only bound its variable, and the other conditions."""
    (variable, first, last), rest = loop, []
    for condition in conditions:
        slacks = slacks_of(condition)
        slopes = [(slack.coefficient(variable) or poly(0)).constant for slack in slacks]
        if not slacks or not all(slopes):
            rest.append(condition)
            continue
        for slack, slope in zip(slacks, filter(None, slopes), strict=True):
            offset = at(slack, {variable: 0})
            if slope > 0:
                first = maximum(first, ceildiv(-offset, slope))
            else:
                last = minimum(last, offset // -slope)
    return Loop(variable, first, last), rest


def _host_computes(node: Node) -> bool:
    """The host has no narrow floats, and its maths library would round differently from the kernel's."""
    if not isinstance(node, Op) or not is_float(node.dtype):
        return True
    return node.dtype == "float32" and node.name in (*_HOST_FLOAT_OPERATIONS, "cast", "where")
