"""The directives that rewrite a stage: to detach its reduction, write it back or share out its scatter."""

from __future__ import annotations

from dataclasses import replace

from halo.lang.indexing import (
    Poly,
    all_of,
    equal,
    index,
    is_loaded,
    leaves,
    poly,
)
from halo.lang.nodes import Node, Read, Tensor, Variable, reads_in, rewrite, substitute
from halo.lang.operations import cast
from halo.schedule.algorithm.graph import unique
from halo.schedule.algorithm.normalize import plain_stage, reduction_stage
from halo.schedule.algorithm.stages import Producer, Stage
from halo.schedule.directives.refusal import Refusal
from halo.schedule.plan import Plan


def detach(plan: Plan, label: str) -> tuple[Plan, Producer]:
    """The stage's one reduction as a producer over just the variables that it depends on."""
    stage, graph = plan.graph.stages[label], plan.graph
    reduction = stage.reduction
    if reduction is None:
        raise Refusal("does not apply: this stage has no reduction of its own")
    if label in plan.nests or plan.users_of(label) or len(plan.team(label)) > 1:
        raise Refusal("must come before the directives on the stage's loops")
    check_separable(plan, stage)
    variables = needed_by(stage)
    own = replace(reduction, guard=all_of([reduction.guard, stage.in_range(variables)]))
    name = unique(f"{label}.reduction({len(stage.reductions)})", graph.labels)
    ranges = {axis: stage.ranges[axis] for axis in stage.axes}
    inner = reduction_stage(
        name,
        f"{stage.spelling}.reduction({len(stage.reductions)})",
        f"{stage.targets[0].name}_{reduction.combiner.kind.replace('custom', 'reduced')}",
        own,
        ranges,
        variables,
    )
    inner = replace(inner, formula=f"the reduction in {stage.formula}", location=stage.location)
    producer = Producer(name, inner.targets, (inner,))
    reads = {
        result: Read(target, variables)
        for result, target in zip(reduction.results, inner.targets, strict=True)
    }
    outer = replace(
        stage,
        values=substitute(stage.values, reads),
        ranges={variable: ends for variable, ends in stage.ranges.items() if variable not in ranges},
        reduction=None,
        reductions=(*stage.reductions, name),
    )
    return replace(plan, graph=graph.edited([outer], [producer], before=stage.producer)), producer


def check_separable(plan: Plan, stage: Stage) -> None:
    """Refuse to compute the reduction of `stage` ahead of it, if it reads what the stage changes."""
    early = (each.element.source for each in stage.accesses if each.in_reduction)
    if plan.graph.producers[stage.producer].is_pinned or any(source in stage.targets for source in early):
        raise Refusal(
            "would change the result",
            "The reduction reads the Func that it updates, so it is computed at each step.",
        )


def needed_by(stage: Stage) -> list[Variable]:
    """The variables of `stage` that its reduction depends on."""
    assert stage.reduction
    roots = [*stage.reduction.values, stage.reduction.condition, stage.reduction.guard]
    used = {leaf for root in roots for leaf in leaves(root)}
    for variable in reversed((*stage.variables, *stage.axes)):
        if variable in used or variable in stage.axes:
            used.update(leaf for end in stage.ranges.get(variable, ()) for leaf in leaves(end))
    return [variable for variable in stage.variables if variable in used]


def write_back(plan: Plan, producer: Producer) -> tuple[Plan, Producer]:
    """The producer's stages now work on a tensor of their own, which a new stage copies to the Func."""
    graph, (tensor, *others) = plan.graph, producer.tensors
    label = f"{producer.label}.write_back"
    if others or producer.is_pinned or label in graph.labels or producer.label in plan.placements:
        raise Refusal("does not apply", "It is given once to a Func, before that Func is placed.")
    local = Tensor(f"{tensor.name}_local", tensor.shape, tensor.dtype, location=tensor.location)

    def localized(stage: Stage) -> Stage:
        def rule(node: Node) -> Node:
            return Read(local, node.args) if isinstance(node, Read) and node.source is tensor else node

        return stage.mapped(lambda roots: rewrite(roots, rule))

    first = producer.stages[0]
    variables = tuple(
        Variable(each.name if each in first.plain else f"axis{n}") for n, each in enumerate(first.indices)
    )
    copy = plain_stage(label, (tensor,), variables, (Read(local, variables),))
    copy = replace(copy, formula=f"{tensor.name} is written back", location=first.location)
    copier = Producer(label, (tensor,), (copy,), written_back=producer.label)
    pinned = {
        name for stage in producer.stages for name in stage.reductions if graph.producers[name].is_pinned
    }
    producers: dict[str, Producer] = {}
    for each in graph.producers.values():
        if each is producer:
            stages = tuple(replace(localized(stage), targets=(local,)) for stage in producer.stages)
            producers |= {each.label: replace(each, tensors=(local,), stages=stages), label: copier}
        else:
            producers[each.label] = (
                replace(each, stages=tuple(map(localized, each.stages))) if each.label in pinned else each
            )
    for own in {*pinned, *(stage.label for stage in producer.stages)} & plan.nests.keys():
        nest = plan.nests[own]
        copies = (replace(each, source=local) if each.source is tensor else each for each in nest.copies)
        plan = plan.with_nest(own, replace(nest, copies=tuple(copies)))
    return replace(plan, graph=replace(graph, producers=producers, parent=graph)), copier


def partition(plan: Plan, label: str, ways: int) -> tuple[Plan, Variable]:
    """A new outermost loop, each iteration of which does the updates of its own share of the elements."""
    stage = plan.graph.stages[label]
    if not plan.nest(label).is_plain or plan.users_of(label) or len(plan.team(label)) > 1 or stage.owner:
        raise Refusal("must come before the other directives on the stage's loops")
    if stage.is_atomic:
        raise Refusal("does not apply to an atomic update", "Its own loops can be parallel.")
    key = owner_key(stage)
    if key is None:
        raise Refusal(
            "needs an update with a loaded index that all its reads of the Func share",
            "Only then do iterations on different elements never depend on each other.",
        )
    owner = plan.nest(label).fresh("owner")
    changed = replace(
        stage,
        variables=(owner, *stage.variables),
        ranges={owner: (index(0), index(ways)), **stage.ranges},
        commutes=False,
        owner=owner,
        condition=equal(key % ways, owner),
    )
    return replace(plan.without_nest(label), graph=plan.graph.edited([changed])), owner


def atomic(plan: Plan, label: str) -> Plan:
    changed = replace(plan.graph.stages[label], is_atomic=True)
    return replace(plan, graph=plan.graph.edited([changed]))


def owner_key(stage: Stage) -> Poly | None:
    """A number that is the same for two iterations that touch one element, and seldom otherwise."""
    own = [each.element for each in stage.accesses if each.element.source in stage.targets]
    loaded = [
        position
        for axis, position in enumerate(stage.indices)
        if is_loaded(position)
        and all(element.args[axis] is position for element in own)
        and not any(read.source in stage.targets for read in reads_in(position))
    ]
    # An index within its tensor fits int32, in which the Vector unit tests it several times as fast.
    return (
        sum((poly(cast(each, "int32")) for each in loaded), poly(0))
        if loaded and not stage.reductions
        else None
    )
