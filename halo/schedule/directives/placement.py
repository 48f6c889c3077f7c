"""The directives that say where a producer is computed, stored or copied, and which loops are shared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from halo.errors import Location, suggest
from halo.lang.nodes import Tensor, Variable
from halo.schedule.algorithm.graph import Graph, quoted
from halo.schedule.algorithm.regions import regions_of
from halo.schedule.algorithm.stages import Producer
from halo.schedule.directives.legality import check_dependences, with_nest
from halo.schedule.directives.refusal import Refusal
from halo.schedule.lowering.layout import is_expression
from halo.schedule.nest import Copy
from halo.schedule.plan import Partner, Placement, Plan, Site

MEMORIES = ("UB", "L1", "L0A", "L0B")


def inline(plan: Plan, producer: Producer, location: Location | None) -> Plan:
    label, stage = producer.label, producer.stages[0].label  # They differ for a Func in place.
    if plan.graph.is_output(producer):
        raise Refusal(f'does not apply: "{label}" is an output or has a store_root, so it must be stored')
    if producer.has_updates:
        raise Refusal(f'does not apply: "{label}" has updates, so it needs storage', "Use compute_at.")
    _check_movable(plan, producer)
    if label in plan.storage or len(plan.team(stage)) > 1 or _is_staged(plan, producer):
        raise Refusal(
            f'conflicts with a store_at, compute_with or stage of "{label}"', "An inline Func has no storage."
        )
    if is_expression(producer) and (stage in plan.nests or plan.users_of(stage)):
        raise Refusal(
            f'conflicts with the directives on the loops of "{label}"', "An inline Func has no loops."
        )
    return _placed(plan, producer, Placement("inline", (), location))


def compute_root(plan: Plan, producer: Producer, location: Location | None) -> Plan:
    _check_unpinned(producer)
    if producer.label in plan.storage:
        raise Refusal(
            f'conflicts with the store_at of "{producer.label}"', "Storage is at or outside the computing."
        )
    return _placed(plan, producer, Placement("root", (), location))


def compute_at(plan: Plan, producer: Producer, sites: Sequence[Site], location: Location | None) -> Plan:
    placement = Placement("at", _legal_sites(plan, producer, sites), location)
    _check_nesting(plan, plan.storage.get(producer.label), placement)
    return _placed(plan, producer, placement)


def store_at(plan: Plan, producer: Producer, sites: Sequence[Site], location: Location | None) -> Plan:
    storage, placement = (
        Placement("at", _legal_sites(plan, producer, sites), location),
        plan.placements.get(producer.label),
    )
    if placement and placement.kind != "at":
        raise Refusal(
            f'needs "{producer.label}" to be computed at a loop, and it is {placement.kind}',
            "Use compute_at first.",
        )
    _check_nesting(plan, storage, placement)
    return replace(plan, storage={**plan.storage, producer.label: storage})


def store_root(plan: Plan, producer: Producer) -> Plan:
    graph, label, placement = plan.graph, producer.label, plan.placements.get(producer.label)
    _check_unpinned(producer)
    if label in plan.storage or (placement and placement.kind == "inline"):
        raise Refusal(f'conflicts with the inline or store_at of "{label}"', "Use compute_at.")
    if len(producer.tensors) > 1 or not regions_of(graph)[label].is_bounded:
        raise Refusal("needs a Func of one value, with a shape or read within a known range")
    return replace(plan, graph=replace(graph, stored=graph.stored | {label}, parent=graph))


def compute_with(plan: Plan, follower: str, site: Site, shift: int, location: Location | None) -> Plan:
    if plan.leader(site.stage) == plan.leader(follower):
        raise Refusal(f'does not apply: "{follower}" and "{site.stage}" share loops already')
    if follower in plan.partners:
        raise Refusal(f'does not apply: "{follower}" follows "{plan.partners[follower].site.stage}" already')
    for label in (follower, site.stage):
        producer = plan.graph.producers[plan.graph.stages[label].producer]
        _check_unpinned(producer)
        if (placement := plan.placement(producer.label)) and placement.kind == "inline":
            raise Refusal(f'does not apply: "{label}" is inline, so it has no loops to share')
    changed = replace(plan, partners={**plan.partners, follower: Partner(site, shift, location)})
    check_team(changed, follower)
    return changed


def check_team(plan: Plan, label: str) -> None:
    """The loops that the stages of one team share must be alike in all."""
    team = plan.team(label)
    parallel = max(len(plan.nest(each).parallel) for each in team)
    for follower in team[1:]:
        site = plan.current(plan.partners[follower].site)
        own, other = plan.nest(follower), plan.nest(site.stage)
        depth, name = other.loops.index(site.loop), other.names[site.loop]
        orders = f'"{site.stage}" has the loops {other.listed()}; "{follower}" has {own.listed()}.'
        namesake = own.named(name)
        if (
            len(own.serial) <= depth
            or site.loop in other.tiled
            or (namesake and own.loops[depth] is not namesake)
        ):
            raise Refusal(
                f'leaves "{follower}" no loop that matches "{name}" of "{site.stage}"',
                orders,
                "Shared loops are matched by depth, outside the tile. Split and reorder both stages alike.",
            )
        for nest in (own, other):
            if staggered := nest.staggered.intersection(nest.loops[: depth + 1]):
                raise Refusal(
                    f"would share the staggered loop {nest.listed(staggered)}, which runs out of order",
                    "Share only the loops outside it, or leave out stagger.",
                )
        if parallel > depth + 1:
            raise Refusal(
                "would leave a parallel loop inside the shared ones", orders, "Share all the parallel loops."
            )
    for each in team if parallel else ():
        nest = plan.nest(each)
        check_dependences(
            plan, plan.graph.stages[each], replace(nest, parallel=frozenset(nest.loops[:parallel]))
        )


def stage(
    plan: Plan, label: str, source: Tensor, memory: object, loop: Variable | None, location: Location | None
) -> Plan:
    nest, graph = plan.nest(label), plan.graph
    if not isinstance(memory, str) or memory not in MEMORIES:
        raise Refusal("names no memory that can hold a copy", suggest(str(memory), MEMORIES))
    if loop in nest.tiled:
        raise Refusal("names a loop inside the tile", f"The loops outside it are {nest.listed(nest.serial)}.")
    if source in graph.stages[label].targets and (memory != "UB" or loop is None):
        raise Refusal(
            f'does not apply: this stage writes "{source.name}"', 'It can work on a copy in "UB", at a loop.'
        )
    if not any(source in graph.stages[each].sources for each in _upstream(graph, *plan.team(label))):
        read = ", ".join(f'"{each.name}"' for each in graph.stages[label].sources) or "nothing"
        raise Refusal(f'does not apply: "{label}" does not read "{source.name}"', f"It reads {read}.")
    producer = graph.producer_of.get(source)
    if producer and (placement := plan.placement(producer.label)) and placement.kind == "inline":
        raise Refusal(
            f'does not apply: "{source.name}" is inline, so there is nothing to copy', "Use compute_at."
        )
    if memory != "UB" and nest.unit == "vector":
        raise Refusal(
            f"does not apply: the Vector cores cannot read {memory}", 'Use "UB", or tensorize the stage.'
        )
    copy = Copy(source, memory, loop, location)  # type: ignore[arg-type]
    return with_nest(plan, label, replace(nest, copies=(*nest.copies, copy)))


def _placed(plan: Plan, producer: Producer, placement: Placement) -> Plan:
    return replace(plan, placements={**plan.placements, producer.label: placement})


def _check_unpinned(producer: Producer) -> None:
    if producer.is_pinned:
        raise Refusal(
            "would change the result",
            f'"{producer.label}" reads the Func that is being updated, so it is computed at each step.',
        )


def _check_movable(plan: Plan, producer: Producer) -> None:
    for each in producer.stages:
        if each.label in plan.nests and plan.nests[each.label].parallel:
            raise Refusal(
                f'conflicts with the parallel loops of "{each.label}"',
                "Inside another stage it runs on that stage's cores. Make those loops parallel instead.",
            )


def _is_staged(plan: Plan, producer: Producer) -> bool:
    return any(copy.source in producer.tensors for nest in plan.nests.values() for copy in nest.copies)


@lru_cache(maxsize=4)  # A long chain is placed at one stage, a producer at a time.
def _upstream(graph: Graph, *stages: str) -> set[str]:
    """`stages`, and the stages of all that they read, directly or not."""
    found, pending = set(stages), list(stages)
    while pending:
        each = graph.stages[pending.pop()]
        for label in (*graph.producers_read_by(each), *each.reductions):
            fresh = [inner.label for inner in graph.producers[label].stages if inner.label not in found]
            found.update(fresh)
            pending += fresh
    return found


def _legal_sites(plan: Plan, producer: Producer, sites: Sequence[Site]) -> tuple[Site, ...]:
    """Those of `sites` whose stages need `producer`."""
    _check_unpinned(producer)
    _check_movable(plan, producer)
    graph = plan.graph
    direct = {each.label for each in graph.readers[producer.label]}
    needing = direct if all(site.stage in direct for site in sites) else graph.downstream(producer.label)
    chosen = tuple(site for site in sites if not needing.isdisjoint(plan.team(site.stage)))
    if not chosen:
        raise Refusal(
            f'does not apply: "{sites[0].stage}" does not read "{producer.label}"', _places(plan, producer)
        )
    for site in chosen:
        host, nest = graph.stages[site.stage], plan.nest(site.stage)
        placement = plan.placement(host.producer)
        if placement and placement.kind == "inline" and is_expression(graph.producers[host.producer]):
            raise Refusal(
                f'does not apply: "{site.stage}" is inline, so it has no loops', _places(plan, producer)
            )
        if site.loop in nest.tiled:
            raise Refusal(f'names a loop inside the tile of "{site.stage}"', _places(plan, producer))
        if host.producer == producer.label or producer.label in _hosts(plan, host.producer):
            raise Refusal(f'would put "{producer.label}" inside itself', _places(plan, producer))
    if not graph.is_output(producer):
        _check_other_readers(plan, producer, chosen)
    return chosen


def _hosts(plan: Plan, label: str) -> list[str]:
    """The producers that `label` is computed inside, innermost first."""
    found = []
    while (placement := plan.placement(label)) and placement.sites:
        label = plan.graph.stages[placement.sites[0].stage].producer
        found.append(label)
    return found


def _check_other_readers(plan: Plan, producer: Producer, sites: Sequence[Site]) -> None:
    """Refuse a reader that no later directive can bring inside the loop. Lowering finds the others."""
    hosts = [label for site in sites for label in plan.team(site.stage)]
    strangers = [each for each in plan.graph.readers[producer.label] if each.label not in hosts]
    upstream = _upstream(plan.graph, *hosts) if strangers else set()
    for reader in strangers:
        placement = plan.placement(reader.producer)
        if reader.label not in upstream or (placement and placement.kind == "root"):
            raise Refusal(
                f'would hide "{producer.label}" from "{reader.label}", which reads it outside that loop',
                f"Use {producer.stages[0].spelling}.compute_root(), .store_root() or .inline(), "
                f'or first put "{reader.label}" in the loop with compute_at or compute_with.',
            )


def _check_nesting(plan: Plan, storage: Placement | None, placement: Placement | None) -> None:
    for outer in map(plan.current, storage.sites if storage and placement else ()):
        for inner in map(plan.current, placement.sites if placement else ()):
            nest = plan.nest(outer.stage)
            if outer.stage == inner.stage and nest.loops.index(outer.loop) > nest.loops.index(inner.loop):
                raise Refusal(
                    f'would keep the storage at "{nest.names[outer.loop]}", '
                    f'inside the computing at "{nest.names[inner.loop]}"',
                    f"Storage is at or outside the computing. The order is {nest.listed()}.",
                )


def _places(plan: Plan, producer: Producer) -> str:
    """The places near at hand, as code to paste."""
    stage = producer.stages[0].spelling
    found = [
        f"{stage}.compute_at({quoted(reader.label)}, {quoted(plan.nest(reader.label).names[loop])})"
        for reader in plan.graph.readers[producer.label][:2]
        for loop in plan.nest(reader.label).serial[:4]
    ]
    return "\n".join(["These would do:", *found, f"{stage}.compute_root()"])
