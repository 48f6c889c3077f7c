"""The stages around a product that can join its launch: views before it, elementwise stages after it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from halo.backend_ascend.cube.products import factors, with_masked_factors, without_scale
from halo.lang.nodes import Read, Tensor, Variable, reads_in
from halo.schedule.algorithm.inlining import inline
from halo.schedule.algorithm.stages import Stage
from halo.schedule.lowering.layout import is_expression
from halo.schedule.plan import Plan

_LONGEST_EPILOGUE = 24


def is_open(plan: Plan, label: str) -> bool:
    """Whether no directive has said anything of the producer `label`."""
    return plan.placement(label) is None and is_untouched(plan, label)


def is_untouched(plan: Plan, label: str) -> bool:
    return label not in plan.nests and not plan.users_of(label) and len(plan.team(label)) == 1


def can_inline(plan: Plan, label: str) -> bool:
    producer = plan.graph.producers[label]
    staged = any(copy.source in producer.tensors for nest in plan.nests.values() for copy in nest.copies)
    return (
        is_expression(producer) and not plan.graph.is_output(producer) and is_open(plan, label) and not staged
    )


def as_inlined(plan: Plan, label: str, also: Collection[str] = ()) -> Stage:
    """The stage with all that is inline written out in it, and the producers `also` too."""
    definitions = {
        producer.tensors[0]: producer.stages[0]
        for name, producer in plan.graph.producers.items()
        if is_expression(producer)
        and (name in also or ((place := plan.placement(name)) and place.kind == "inline"))
    }
    return inline(plan.graph.stages[label], definitions)


def is_product(stage: Stage) -> bool:
    reduction = stage.reduction
    if not reduction or reduction.combiner.kind != "sum":
        return False
    return bool(factors(without_scale(with_masked_factors(reduction.values[0], ()))[0]))


def inlinable_under(plan: Plan, tensors: Collection[Tensor]) -> list[str]:
    """The producers of `tensors` that can be inlined, and of what they read in turn, nearest first."""
    found: list[str] = []
    pending = list(tensors)
    while pending and len(found) < _LONGEST_EPILOGUE:
        producer = plan.graph.producer_of.get(pending.pop(0))
        if producer and producer.label not in found and can_inline(plan, producer.label):
            found.append(producer.label)
            pending += producer.stages[0].sources
    return found


@dataclass(frozen=True)
class Epilogue:
    """`host` computes each element from the same element of `products`, through the stages `between`.

    Each product comes with the host's variable for each of its own.
    """

    host: str
    between: tuple[str, ...]
    products: Mapping[str, Mapping[Variable, Variable]]


def epilogue_of(plan: Plan, label: str) -> Epilogue | None:
    """The longest run of elementwise stages that alone use the product `label`."""
    graph, group, best = plan.graph, [label], None
    if not can_attach(plan, label):
        return None
    while len(group) <= _LONGEST_EPILOGUE:
        readers = {each.label for member in group for each in graph.readers[member]}.difference(group)
        host = min(readers, key=graph.ranks.__getitem__, default=None)
        if (
            host is None
            or host not in graph.producers
            or not is_expression(graph.producers[host])
            or not is_untouched(plan, host)
        ):
            break
        placement = plan.placement(host)
        if len(readers) == 1 and (placement is None or placement.kind == "root"):
            products = _products_in(plan, as_inlined(plan, host, group[1:]), {*group, host})
            if label not in products:
                break
            best = Epilogue(host, tuple(each for each in group[1:] if can_inline(plan, each)), products)
        if not can_inline(plan, host) and not (placement and placement.kind == "inline"):
            break
        group.append(host)
    return best


def can_attach(plan: Plan, label: str) -> bool:
    producer = plan.graph.producers.get(label)
    if producer is None or producer.has_updates or producer.is_pinned or plan.graph.is_output(producer):
        return False
    return is_open(plan, label)


def _products_in(plan: Plan, host: Stage, group: Collection[str]) -> dict[str, dict[Variable, Variable]]:
    elements: dict[Tensor, list[Read]] = {}
    for element in reads_in(*host.values):
        elements.setdefault(element.source, []).append(element)
    found = {}
    for tensor, (element, *others) in elements.items():
        producer = plan.graph.producer_of.get(tensor)
        if (
            others
            or not producer
            or not can_attach(plan, producer.label)
            or not is_product(producer.stages[0])
        ):
            continue
        private = all(reader.label in group for reader in plan.graph.readers[producer.label])
        pairs = {
            own: arg
            for own, arg in zip(producer.stages[0].variables, element.args, strict=True)
            if isinstance(arg, Variable)
        }
        if (
            private
            and len(pairs) == len(element.args) == len(host.variables)
            and set(pairs.values()) == set(host.variables)
        ):
            found[producer.label] = pairs
    return found
