"""Puts the nests of stages in an order in which every tensor is complete before it is read."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from halo.errors import ScheduleError
from halo.lang.nodes import Tensor
from halo.schedule.lowering.statements import read_by, written_by
from halo.schedule.plan import Partner, Placement, Plan
from halo.schedule.tiles import Block, Buffer


@dataclass(frozen=True)
class Built:
    """The nest of one stage, or of several that share loops."""

    stages: tuple[str, ...]
    body: Block


def in_order(nests: Sequence[Built], plan: Plan) -> list[Built]:
    """`nests` are in the order of their first stages. Those that read old values go early if they can."""
    waits_for = _dependences(nests, plan)
    old_readers: dict[Tensor, set[int]] = {}
    for number, nest in enumerate(nests):
        for tensor in read_by(*nest.body):
            old_readers.setdefault(tensor, set()).add(number)
    followers: dict[int, list[int]] = {number: [] for number in range(len(nests))}
    for number, earlier in enumerate(waits_for):
        for each in earlier:
            followers[each].append(number)

    def priority(number: int) -> tuple[bool, int]:
        overwritten = (tensor.inplace for tensor in written_by(*nests[number].body) if tensor.inplace)
        return any(old_readers.get(tensor, set()) - {number} for tensor in overwritten), number

    ready = sorted(priority(number) for number, earlier in enumerate(waits_for) if not earlier)
    ordered = []
    while ready:
        _, number = heapq.heappop(ready)
        ordered.append(nests[number])
        for follower in followers[number]:
            waits_for[follower].remove(number)
            if not waits_for[follower]:
                heapq.heappush(ready, priority(follower))
    if len(ordered) < len(nests):
        raise _cycle([nest for nest, earlier in zip(nests, waits_for, strict=True) if earlier], plan)
    return ordered


def _dependences(nests: Sequence[Built], plan: Plan) -> list[set[int]]:
    nest_of = {label: number for number, nest in enumerate(nests) for label in nest.stages}
    writers: dict[Tensor, list[int]] = {}
    for number, nest in enumerate(nests):
        for tensor in written_by(*nest.body):
            if not isinstance(tensor, Buffer):
                stages = plan.graph.producer_of[tensor].stages
                writers[tensor] = [nest_of[each.label] for each in stages if each.label in nest_of] or [
                    number
                ]
    waits_for: list[set[int]] = [set() for _ in nests]
    for chain in writers.values():
        for earlier, later in pairwise(chain):
            waits_for[later].add(earlier)
    for number, nest in enumerate(nests):
        for tensor in read_by(*nest.body).intersection(writers):
            if number not in writers[tensor] or _others_read(nest, tensor, plan):
                waits_for[number].add(writers[tensor][-1])
    return [earlier - {number} for number, earlier in enumerate(waits_for)]


def _others_read(nest: Built, tensor: Tensor, plan: Plan) -> bool:
    label = plan.graph.producer_of[tensor].label
    return len(nest.stages) > 1 and not plan.graph.downstream(label).isdisjoint(nest.stages)


def _cycle(stuck: Sequence[Built], plan: Plan) -> ScheduleError:
    joined = next((nest for nest in stuck if len(nest.stages) > 1), stuck[0])
    between = next(nest for nest in stuck if nest is not joined)
    names = " and ".join(f'"{label}"' for label in joined.stages)
    # Without shared loops, the cause is a stored Func that is read ahead of the loop that computes it.
    hosts = {label for nest in stuck for label in nest.stages}
    causes: list[Partner | Placement] = [
        *(plan.partners[label] for label in joined.stages if label in plan.partners),
        *(
            placement
            for label, placement in plan.placements.items()
            if plan.graph.is_output(plan.graph.producers[label])
            and any(site.stage in hosts for site in placement.sites)
        ),
    ]
    return ScheduleError(
        f'The loops of {names} would have to run both before and after "{between.stages[0]}"',
        "It needs a result from those loops, and they need one from it.",
        "Compute it inside those loops too, or leave the stages apart."
        if len(joined.stages) > 1
        else "Compute an output, or a Func with store_root, at a loop of its first reader.",
        location=causes[0].location if causes else None,
    )
