"""Makes one update of several that write interleaved or adjoining parts of one axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from halo.lang.indexing import TRUE, all_of, at_most, constant, equal, index, less, mentions, poly
from halo.lang.nodes import Node, Op, Read, Variable, rewrite, substitute
from halo.schedule.algorithm.stages import Stage
from halo.schedule.directives.refusal import Refusal
from halo.schedule.facts import Facts
from halo.schedule.plan import Plan

_MOST_UPDATES = 8


class _Part(NamedTuple):
    """`stage` writes the positions `written` of the axis, as `step` goes through its range."""

    stage: Stage
    step: Variable | None
    written: range


def merge(plan: Plan, label: str) -> tuple[Plan, list[str]]:
    """The plan in which the update `label` also does those after it, and the labels of these."""
    first, graph = plan.graph.stages[label], plan.graph
    producer = graph.producers[first.producer]
    run = producer.stages[producer.stages.index(first) :][:_MOST_UPDATES]
    for count in range(len(run), 1, -1):
        for axis in range(len(first.indices)):
            parts = [part for stage in run[:count] if (part := _part(plan, stage, first, axis))]
            if len(parts) == count and (whole := _filled([part.written for part in parts])):
                merged, gone = _merged(parts, axis, whole), run[1:count]
                kept = tuple(
                    merged if each is first else each for each in producer.stages if each not in gone
                )
                producers = {**graph.producers, producer.label: replace(producer, stages=kept)}
                changed = replace(graph, producers=producers, parent=graph)
                return replace(plan, graph=changed), [each.label for each in gone]
    raise Refusal(
        "needs the updates after it to fill a constant range of one axis together with it",
        "They have no reduction, do not read the Func, and have not been given directives.",
    )


def _part(plan: Plan, stage: Stage, first: Stage, axis: int) -> _Part | None:
    label, position = stage.label, poly(stage.indices[axis])
    is_simple = stage.is_update and not (
        stage.reduction or stage.reductions or stage.owner or stage.is_atomic
    )
    is_untouched = label not in plan.nests and not plan.users_of(label) and len(plan.team(label)) == 1
    if not is_simple or not is_untouched or stage.targets[0] in stage.sources:
        return None
    others = [n for n in range(len(stage.indices)) if n != axis]
    if sorted(stage.plain.values()) != others or sorted(first.plain.values()) != others:
        return None
    if not stage.ranges:
        return None if position.atoms else _Part(stage, None, range(position.offset, position.offset + 1))
    step, *more = stage.ranges
    stride, (start, stop) = position.terms.get((step,), 0), map(constant, stage.ranges[step])
    if (
        more
        or stride <= 0
        or position != poly(step) * stride + position.offset
        or start is None
        or stop is None
    ):
        return None
    written = range(position.offset + stride * start, position.offset + stride * stop, stride)
    return _Part(stage, step, written) if written else None


def _filled(ranges: Sequence[range]) -> range | None:
    """The range that they make up, if no position is missing or written twice."""
    whole = range(min(each[0] for each in ranges), max(each[-1] for each in ranges) + 1)
    strides = {each.step for each in ranges if len(each) > 1}
    if sum(map(len, ranges)) != len(whole) or len(strides) > 1:
        return None
    overlap = any(a[0] in b for n, a in enumerate(ranges) for m, b in enumerate(ranges) if n != m)
    return None if overlap else whole


def _merged(parts: Sequence[_Part], axis: int, whole: range) -> Stage:
    first = parts[0].stage
    step = Variable(next((part.step.name for part in parts if part.step), "position"))
    position, facts = poly(step) + whole.start, Facts().within(step, 0, len(whole))
    value = _value_at(parts[0], first, index(position))
    for part in parts[1:]:
        written = part.written
        inside = [at_most(written[0], position), less(position, written.stop)]
        inside += [equal(poly(step) % written.step, (written[0] - whole.start) % written.step)]
        if (condition := facts.reduced(all_of(inside))) is not TRUE:
            value = Op("where", (condition, _value_at(part, first, index(position)), value), value.dtype)
    return replace(
        first,
        indices=(*first.indices[:axis], index(position), *first.indices[axis + 1 :]),
        values=(value,),
        variables=(*first.plain, step),
        ranges={step: (index(0), index(len(whole)))},
        formula="; ".join(part.stage.formula for part in parts),
    )


def _value_at(part: _Part, first: Stage, position: Node) -> Node:
    """What `part` writes at `position`, in terms of the variables of `first`."""
    stage, step, stride = part.stage, part.step, part.written.step
    renamed: dict[Node, Node] = {each: first.indices[axis] for each, axis in stage.plain.items()}
    (value,) = substitute(stage.values, renamed)
    if step is None:
        return value
    scaled = poly(position) - part.written[0] + poly(stage.ranges[step][0]) * stride  # stride * step.

    def undivided(node: Node) -> Node:
        factor = poly(node).coefficient(step) if mentions(node, [step]) else None
        if factor is None or not factor.constant or factor.constant % stride:
            return node
        return index(poly(node) - factor * step + scaled * (factor.constant // stride))

    def rule(node: Node) -> Node:
        return node.with_args([undivided(each) for each in node.args]) if isinstance(node, Read) else node

    return substitute(rewrite([value], rule), {step: index(scaled // stride)})[0]
