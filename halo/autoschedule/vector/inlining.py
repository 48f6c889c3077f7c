"""Settles the placements that need no search."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from halo.autoschedule.labels import is_added
from halo.errors import ScheduleError
from halo.lang.indexing import is_loaded, leaves
from halo.lang.nodes import Node, Op, Read, Tensor, walk
from halo.schedule.algorithm.regions import regions_of
from halo.schedule.algorithm.stages import Access, Producer, Stage
from halo.schedule.lowering.layout import is_expression
from halo.schedule.plan import Plan, Site
from halo.schedule.schedule import Schedule

_CHEAP = 6  # Operations that may be repeated for every reuse of an element.
_LARGEST = 4000


def is_open(plan: Plan, producer: Producer) -> bool:
    """Whether the scheduler is free to say where `producer` is computed."""
    nests = (plan.nests.get(stage.label) for stage in producer.stages)
    return (
        plan.placement(producer.label) is None
        and not producer.is_pinned
        and not any(nest and (nest.parallel or nest.unit == "cube") for nest in nests)
        and all(len(plan.team(stage.label)) == 1 for stage in producer.stages)
    )


def may_inline(plan: Plan, producer: Producer) -> bool:
    return (
        is_expression(producer)
        and is_open(plan, producer)
        and not plan.graph.is_output(producer)
        and not is_added(plan.graph, producer.label, "packed")  # Inlining the copy would undo `pack`.
        and producer.stages[0].label not in plan.nests
        and not plan.users_of(producer.stages[0].label)
        and not any(copy.source in producer.tensors for nest in plan.nests.values() for copy in nest.copies)
        and not any(plan.nest(each.label).unit == "cube" for each in plan.graph.readers[producer.label])
    )


def joins_reductions(plan: Plan, producer: Producer) -> bool:
    """Whether it reads several reductions, which could share their data if it had a launch of its own."""
    graph = plan.graph
    read = (graph.producers[label].stages[0] for label in graph.producers_read_by(producer.stages[0]))
    return sum(stage.reduction is not None for stage in read) > 1


def inline_obvious(schedule: Schedule) -> None:
    """Inline what is read once, and what only moves data."""
    graph = schedule._plan.graph
    sizes: dict[Tensor, tuple[int, int]] = {}
    for producer in graph.producers.values():
        placement = schedule._plan.placement(producer.label)
        is_inline = placement is not None and placement.kind == "inline" and is_expression(producer)
        if not is_inline and not may_inline(schedule._plan, producer):
            continue
        operations, reads = _size(producer.stages[0], sizes)
        if not is_inline and _is_obvious(schedule._plan, producer, operations, reads):
            schedule[producer.label].inline()
            is_inline = True
        if is_inline:
            sizes[producer.tensors[0]] = operations, reads


def follow_given_sites(schedule: Schedule) -> None:
    """What shares loops with a producer that the user put in a loop, or reads it, must be there too."""
    graph = schedule._plan.graph
    for producer in graph.producers.values():
        placement = schedule._plan.placement(producer.label)
        for label in (label for stage in producer.stages for label in schedule._plan.team(stage.label)):
            partner = graph.stages[label].producer
            if placement and placement.sites and not schedule._plan.placement(partner):
                _compute_at(schedule, partner, placement.sites[0])
    for producer in graph.producers.values():
        placement = schedule._plan.placement(producer.label)
        if placement and placement.sites and not graph.is_output(producer):
            _bring_readers_in(schedule, producer, placement.sites)


def _bring_readers_in(schedule: Schedule, producer: Producer, sites: Sequence[Site]) -> None:
    graph = schedule._plan.graph
    hosts = {label for site in sites for label in schedule._plan.team(site.stage)}
    pending = list(graph.readers[producer.label])
    while pending:
        plan, reader = schedule._plan, pending.pop()
        between, placed = graph.producers[reader.producer], plan.placement(reader.producer)
        if reader.label in hosts or hosts.isdisjoint(graph.downstream(between.label)):
            continue
        if may_inline(plan, between):
            schedule[between.label].inline()
        elif is_open(plan, between):
            _compute_at(schedule, between.label, sites[0])
            continue
        elif not placed or placed.kind != "inline":
            continue
        pending += graph.readers[between.label]


def _compute_at(schedule: Schedule, label: str, site: Site) -> None:
    site = schedule._plan.current(site)
    with suppress(ScheduleError):  # Lowering then blames the user's directive, and not this one.
        schedule[label].compute_at(site.stage, schedule._plan.nest(site.stage).names[site.loop])


def _size(stage: Stage, inlined: dict[Tensor, tuple[int, int]]) -> tuple[int, int]:
    """Its operations and its reads, once the producers in `inlined` are."""
    operations = reads = 0
    for node in walk(stage.values, lambda node: not isinstance(node, Read) and not _is_on_indices(node)):
        if isinstance(node, Read):
            inner = inlined.get(node.source, (0, 1))
            operations, reads = operations + inner[0], reads + inner[1]
        elif isinstance(node, Op) and node.dtype != "bool" and node.name not in ("cast", "where"):
            operations += 1 if node.name in ("add", "sub", "mul", "neg", "min", "max") else 4
    return operations, reads


def _is_on_indices(node: Node) -> bool:
    return node.dtype == "bool" and not is_loaded(node)


def _is_obvious(plan: Plan, producer: Producer, operations: int, reads: int) -> bool:
    uses = [
        (stage, access)
        for stage in plan.graph.readers[producer.label]
        for access in stage.accesses
        if access.element.source in producer.tensors
    ]
    if not regions_of(plan.graph)[producer.label].is_bounded or (operations == 0 and reads <= 1) or not uses:
        return True
    if (
        len({(stage.label, access.element, access.in_reduction) for stage, access in uses}) > 1
        or operations > _LARGEST
    ):
        return False
    stage, access = uses[0]
    if access.in_reduction and joins_reductions(plan, producer):
        return False
    if stage.is_update and len(stage.plain) < len(stage.variables) and not stage.commutes:
        return operations <= 1  # Outside the steps of a scan it can be computed for many of them at once.
    return operations <= _CHEAP or not _is_reused(stage, access) or any(map(is_loaded, access.element.args))


def _is_reused(stage: Stage, access: Access) -> bool:
    """Whether several iterations of the reader need one element. Broadcasts in a tile are not repeated."""
    variables = {*stage.variables, *(stage.axes if access.in_reduction else ())}
    windows = any(len(leaves(position) & variables) > 1 for position in access.element.args)
    return windows or (access.in_reduction and not variables <= leaves(access.element))
