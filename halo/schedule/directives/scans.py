"""Cuts a scan into blocks that are scanned side by side. Only operations that never round allow it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from halo.lang import combiners
from halo.lang.indexing import at_most, ceildiv, index, is_op, less, maximum, poly
from halo.lang.nodes import Node, Op, Read, Tensor, Variable, reads_in, substitute
from halo.lang.operations import cast
from halo.lang.sizes import is_extent
from halo.schedule.algorithm.graph import quoted, unique
from halo.schedule.algorithm.inlining import as_value, inline
from halo.schedule.algorithm.stages import Producer, Stage
from halo.schedule.directives.refusal import Refusal
from halo.schedule.nest import Split
from halo.schedule.plan import Plan

_KINDS = {"add": "sum", "min": "min", "max": "max"}


@dataclass(frozen=True)
class Scan:
    """The update `f[step] = operation(f[step - 1], term)`. Both `first` and `term` are free of `f`."""

    step: Variable
    operation: str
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
    exact = ("min", "max") if value.dtype == "float32" else tuple(_KINDS)
    if (
        not isinstance(value, Op)
        or value.name not in exact
        or not all(map(is_extent, update.ranges[steps[0]]))
    ):
        return None
    before = cast(
        Read(target, [index(poly(each) - int(each is steps[0])) for each in update.indices]), value.dtype
    )
    if value.args.count(before) != 1:
        return None
    term = value.args[value.args[0] is before]
    if any(read.source is target and read.args != update.indices for read in reads_in(term)):
        return None
    alone = replace(update, values=(before, term))
    return Scan(steps[0], value.name, *inline(alone, {target: definition}).values)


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
    (target,), (start, stop), size, dtype = (
        stage.targets,
        stage.ranges[scan.step],
        split.factor,
        scan.term.dtype,
    )
    assert target.shape is not None
    rows, block, place = tuple(stage.plain), Variable(nest.names[loop]), Variable(nest.names[split.inner])
    shape = (
        *(target.shape[axis] for axis in stage.plain.values()),
        index(maximum(ceildiv(poly(stop) - start, size), 0)),
    )

    def scanned(
        part: str, extents: tuple[Node, ...], variables: tuple[Variable, ...], value: Node
    ) -> Producer:
        name, tensor = (
            unique(f"{label}.{part}", graph.labels),
            Tensor(f"{target.name}_{part}", extents, dtype),
        )
        spelling, formula = f"s[{quoted(name)}]", f"part of {stage.formula.removeprefix('part of ')}"
        first = Stage(
            name,
            spelling,
            name,
            (tensor,),
            variables,
            (value,),
            variables,
            formula=formula,
            location=stage.location,
        )
        *others, last = variables
        step = Variable(last.name)
        own = (Read(tensor, (*others, index(poly(step) - lag))) for lag in (1, 0))
        update = replace(
            first,
            label=f"{name}.update(0)",
            spelling=f"{spelling}.update(0)",
            indices=(*others, step),
            values=(Op(scan.operation, own, dtype),),
            variables=(*others, step),
            ranges={step: (index(1), extents[-1])},
            is_update=True,
        )
        return Producer(name, (tensor,), (first, update))

    position = index(poly(block) * size + place + start)
    (term,), (identity,) = (
        substitute([scan.term], {scan.step: as_value(position)}),
        combiners.builtin(_KINDS[scan.operation], dtype).identity,
    )
    partial = scanned(
        "partial",
        (*shape, index(size)),
        (*rows, block, place),
        Op("where", (less(position, stop), term, identity), dtype),
    )
    ends = Read(partial.tensors[0], (*rows, index(poly(block) - 1), index(size - 1)))
    (first,) = substitute([scan.first], {scan.step: start})
    carried = scanned("carried", shape, (*rows, block), Op("where", (at_most(block, 0), first, ends), dtype))
    count = poly(scan.step) - start
    parts = (
        Read(carried.tensors[0], (*rows, index(count // size))),
        Read(partial.tensors[0], (*rows, index(count // size), index(count % size))),
    )
    whole = replace(stage, values=(cast(Op(scan.operation, parts, dtype), target.dtype),))
    nests = {key: each for key, each in plan.nests.items() if key != label}
    changed = graph.edited([whole], [partial, carried], before=stage.producer)
    return replace(plan, graph=changed, nests=nests), partial
