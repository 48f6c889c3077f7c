"""How many values an index takes when each variable takes some consecutive ones: footprints as plain numbers.

A search compares thousands of tile shapes, so these are estimates. Lowering finds the exact boxes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from halo.autoschedule.target import Sizes
from halo.lang.arguments import evaluate
from halo.lang.indexing import Index, Poly, index, is_op, leaves, mentions, poly
from halo.lang.nodes import Node, Variable
from halo.schedule.facts import Facts
from halo.schedule.nest import Fuse, Nest, Split

Spans = tuple[float, ...]  # One for each variable of a stage.
Box = tuple[float, ...]  # An extent for each axis of a tensor.
Span = Callable[[Spans], float]
_UNKNOWN_EXTENT = 256


@dataclass(frozen=True, eq=False)
class Scale:
    """Gives run-time extents a number: at `sizes`, or without them the most that `facts` allow."""

    facts: Facts
    sizes: Sizes | None = None

    def most(self, value: Index) -> float:
        if (number := poly(value).constant) is not None:
            return number
        if self.sizes is None:
            high = self.facts.range(value)[1]
            return math.inf if high is None else high
        return evaluate(index(value), self.sizes) if leaves(value) <= self.sizes.keys() else _UNKNOWN_EXTENT

    def least(self, value: Index) -> float:
        return self.most(value) if self.sizes is not None else self.facts.range(value)[0] or 0


def span_of(value: Poly, variables: Sequence[Variable], scale: Scale) -> Span:
    """Infinite where the index is loaded or irregular and its variables move."""
    terms: list[tuple[float, Span]] = []
    for monomial, factor in value.terms.items():
        moving = [atom for atom in monomial if mentions(atom, variables)]
        if len(moving) == 1:
            stride = abs(factor) * math.prod(scale.most(atom) for atom in monomial if atom is not moving[0])
            terms.append((stride, _atom_span(moving[0], variables, scale)))
        elif moving:
            terms.append((1, _irregular(Poly({monomial: 1}).node, variables)))
    if len(terms) == 1 and terms[0][0] == 1:
        return terms[0][1]
    return lambda spans: 1 + sum(stride * (each - 1) for stride, span in terms if (each := span(spans)) > 1)


def _atom_span(atom: Node, variables: Sequence[Variable], scale: Scale) -> Span:
    if isinstance(atom, Variable):
        position = variables.index(atom)
        return lambda spans: spans[position]
    if is_op(atom, "floordiv", "mod") and not mentions(atom.args[1], variables):
        dividend = span_of(poly(atom.args[0]), variables, scale)
        if is_op(atom, "mod"):
            period = max(1, scale.most(atom.args[1]))
            return lambda spans: min(dividend(spans), period)
        divisor = max(1, scale.least(atom.args[1]))
        return lambda spans: _quotients(dividend(spans), divisor)
    if is_op(atom, "min", "max", "where"):
        first, second = (span_of(poly(arg), variables, scale) for arg in atom.args[-2:])
        return lambda spans: max(first(spans), second(spans))
    return _irregular(atom, variables)


def _quotients(span: float, divisor: float) -> float:
    """Tiles that do not line up with the divisor straddle its multiples."""
    if math.isinf(span) or span % divisor == 0 or divisor % span == 0:
        return max(1, span / divisor)
    return (span - 1) // divisor + 2


def _irregular(node: Node, variables: Sequence[Variable]) -> Span:
    positions = [position for position, variable in enumerate(variables) if variable in leaves(node)]
    return lambda spans: math.inf if any(spans[position] > 1 for position in positions) else 1


def loop_extents(nest: Nest, variables: Sequence[Variable], extents: Spans) -> dict[Variable, float]:
    """Of every loop, former ones included."""
    found = dict(zip(variables, extents, strict=True))
    for step in nest.steps:
        if isinstance(step, Split):
            whole = found[step.old]
            found[step.outer] = whole if math.isinf(whole) else math.ceil(whole / step.factor)
            found[step.inner] = min(whole, step.factor)
        elif isinstance(step, Fuse):
            found[step.fused] = found[step.outer] * found[step.inner]
        else:
            found[step.skewed] = found[step.inner] + (
                abs(step.factor) * (found[step.outer] - 1) if step.factor else 0
            )
    return found


def variable_spans(
    nest: Nest, variables: Sequence[Variable], extents: dict[Variable, float], spans: Spans
) -> Spans:
    """What the variables cover while the loops cover `spans`."""
    if not nest.steps and not nest.is_reordered and nest.loops == variables:
        return spans
    found = dict(zip(nest.loops, spans, strict=True))
    for step in reversed(nest.steps):
        if isinstance(step, Split):
            found[step.old] = min(
                extents[step.old], (found[step.outer] - 1) * step.factor + found[step.inner]
            )
        elif isinstance(step, Fuse):
            run, width = found[step.fused], extents[step.inner]
            found[step.inner] = min(run, width)
            found[step.outer] = run / width if run > width else extents[step.outer] if math.isinf(run) else 1
        else:
            slant = abs(step.factor) * (found[step.outer] - 1) if step.factor else 0
            found[step.inner] = min(extents[step.inner], found[step.skewed] + slant)
    return tuple([found[variable] for variable in variables])
