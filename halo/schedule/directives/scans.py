"""Cuts a scan into blocks that are scanned side by side. Only operations that never round allow it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from halo.lang import combiners
from halo.lang.indexing import at_most, ceildiv, index, is_op, less, maximum, poly
from halo.lang.nodes import Node, Op, Read, Tensor, Variable, reads_in, substitute
from halo.lang.operations import cast
from halo.lang.sizes import is_extent
from halo.schedule.algorithm.graph import Graph, unique
from halo.schedule.algorithm.inlining import as_value, inline
from halo.schedule.algorithm.normalize import plain_stage
from halo.schedule.algorithm.stages import Producer, Stage
from halo.schedule.directives.refusal import Refusal
from halo.schedule.nest import Split
from halo.schedule.plan import Plan


@dataclass(frozen=True)
class Scan:
    """The update `f[step] = operation(f[step - 1], term)`. Both `first` and `term` are free of `f`."""

    step: Variable
    operation: str
    identity: Node
    first: Node  # What `f[step - 1]` was defined as.
    term: Node


def exact_scan(producer: Producer) -> Scan | None:
    """If `producer` is a definition and a running minimum, maximum or integer sum over it."""
    if producer.start or len(producer.stages) != 2 or producer.shape is None:
        return None
    definition, update = producer.stages
    (target,), (value,), steps = update.targets, update.values, list(update.ranges)
    if len(steps) != 1 or update.indices.count(steps[0]) != 1 or len(update.plain) + 1 != len(update.indices):
        return None
    if definition.reduction or update.reduction or update.reductions or update.owner:
        return None
    if is_op(value, "cast") and target.dtype in ("float16", "bfloat16") and value.args[0].dtype == "float32":
        value = value.args[0]  # Rounding keeps the order of floats, so it can wait.
    kind = combiners.kind_of(value)
    if not kind or is_op(value, "sub") or (kind, value.dtype) == ("sum", "float32"):
        return None
    if not all(map(is_extent, update.ranges[steps[0]])):
        return None
    before = cast(
        Read(target, [index(poly(each) - int(each is steps[0])) for each in update.indices]), value.dtype
    )
    if value.args.count(before) != 1:
        return None
    term = value.args[value.args[0] is before]
    if any(read.source is target and read.args != update.indices for read in reads_in(term)):
        return None
    assert isinstance(value, Op)
    first, term = inline(replace(update, values=(before, term)), {target: definition}).values
    return Scan(steps[0], value.name, combiners.builtin(kind, value.dtype).identity[0], first, term)


def factor_scan(plan: Plan, label: str, loop: Variable, scan: Scan) -> tuple[Plan, Producer]:
    """The update now combines each block's own scan with what the blocks before it carry in.

    Its split has then done its work, and its loop is whole again.
    """
    graph, stage, nest = plan.graph, plan.graph.stages[label], plan.nest(label)
    split = nest.steps[0] if len(nest.steps) == 1 else None
    is_marked = not replace(nest, steps=()).is_plain or plan.users_of(label) or len(plan.team(label)) > 1
    if not isinstance(split, Split) or (split.old, split.outer) != (scan.step, loop) or is_marked:
        raise Refusal(
            "needs the outer loop of a split of the scan's steps",
            "Give the split, and then rfactor, before the other directives on the stage's loops.",
        )
    (target,), (start, stop) = stage.targets, stage.ranges[scan.step]
    assert target.shape is not None
    size, dtype = split.factor, scan.term.dtype
    rows, block, place = tuple(stage.plain), Variable(nest.names[loop]), Variable(nest.names[split.inner])
    extents = {row: target.shape[axis] for row, axis in stage.plain.items()}
    extents[block] = index(maximum(ceildiv(poly(stop) - start, size), 0))

    position = index(poly(block) * size + place + start)
    (term,) = substitute([scan.term], {scan.step: as_value(position)})
    term = Op("where", (less(position, stop), term, scan.identity), dtype)
    partial = _scanned(graph, stage, "partial", {**extents, place: index(size)}, term, scan.operation)

    ends = Read(partial.tensors[0], (*rows, index(poly(block) - 1), index(size - 1)))
    (first,) = substitute([scan.first], {scan.step: start})
    carry = Op("where", (at_most(block, 0), first, ends), dtype)
    carried = _scanned(graph, stage, "carried", extents, carry, scan.operation)

    count = poly(scan.step) - start
    parts = (
        Read(carried.tensors[0], (*rows, index(count // size))),
        Read(partial.tensors[0], (*rows, index(count // size), index(count % size))),
    )
    whole = replace(stage, values=(cast(Op(scan.operation, parts, dtype), target.dtype),))
    changed = graph.edited([whole], [partial, carried], before=stage.producer)
    return replace(plan.without_nest(label), graph=changed), partial


def _scanned(
    graph: Graph, scan: Stage, part: str, extents: Mapping[Variable, Node], value: Node, operation: str
) -> Producer:
    """A `part` of `scan`: `value` over `extents`, then scanned along the last of them."""
    label, variables = unique(f"{scan.label}.{part}", graph.labels), tuple(extents)
    tensor = Tensor(f"{scan.targets[0].name}_{part}", tuple(extents.values()), value.dtype)
    first = replace(
        plain_stage(label, (tensor,), variables, (value,)),
        formula=f"part of {scan.formula.removeprefix('part of ')}",
        location=scan.location,
    )
    *others, last = variables
    step = Variable(last.name)
    own = (Read(tensor, (*others, index(poly(step) - lag))) for lag in (1, 0))
    update = replace(
        first,
        label=f"{label}.update(0)",
        spelling=f"{first.spelling}.update(0)",
        indices=(*others, step),
        values=(Op(operation, own, value.dtype),),
        variables=(*others, step),
        ranges={step: (index(1), extents[last])},
        is_update=True,
    )
    return Producer(label, (tensor,), (first, update))
