"""Refuses placements that do not fit together. Until the last directive, another could have mended them."""

from __future__ import annotations

from collections.abc import Sequence

from halo.errors import ScheduleError
from halo.schedule.algorithm.stages import Producer
from halo.schedule.lowering.ordering import Built
from halo.schedule.lowering.statements import read_by, uses_of, written_by
from halo.schedule.plan import Placement, Plan, Site


def check_teams(plan: Plan) -> None:
    def place(stage: str) -> set[Site]:
        placement = plan.placement(plan.graph.stages[stage].producer)
        return set(map(plan.current, placement.sites if placement else ()))

    for follower, partner in plan.partners.items():
        if place(follower) != place(partner.site.stage):
            raise ScheduleError(
                f'"{follower}" cannot share loops with "{partner.site.stage}", which is computed elsewhere',
                "Give both the same compute_at, or leave both at the root.",
                location=partner.location,
            )


def check_reach(nests: Sequence[Built], plan: Plan, *, whole: bool) -> None:
    """Whatever is computed inside a loop must be read only there, and an output must be written whole.

    `whole` says that `nests` are all the launches.
    """
    body = [statement for nest in nests for statement in nest.body]
    read, written, built = read_by(*body), written_by(*body), {each for nest in nests for each in nest.stages}
    for label, producer in plan.graph.producers.items():
        placement = plan.placement(label)
        if not placement or not placement.sites:
            continue
        if not plan.graph.is_output(producer):
            if not read.isdisjoint(producer.tensors):
                raise _hidden(plan, producer, placement, next(uses_of(producer.tensors, tuple(body))).stage)
        elif producer.tensors[0] not in written and (whole or any(s.stage in built for s in placement.sites)):
            raise ScheduleError(
                f'"{label}" is an output or stored, but the tiles of its compute_at do not make up all of it',
                "They must cover every element, and no two cores may write the same one.",
                "Use compute_with to share loops with another stage, or leave it at the root.",
                location=placement.location,
            )


def _hidden(plan: Plan, producer: Producer, placement: Placement, reader: str) -> ScheduleError:
    site = plan.current(placement.sites[0])
    inside = "Choose" if reader == site.stage else f'Compute "{reader}" inside the loop too, or choose'
    return ScheduleError(
        f'"{producer.label}" is computed at "{plan.nest(site.stage).names[site.loop]}" of "{site.stage}", '
        f'but "{reader}" reads it outside that loop',
        f"{inside} a loop further out, or use {producer.stages[0].spelling}.compute_root().",
        location=placement.location,
    )
