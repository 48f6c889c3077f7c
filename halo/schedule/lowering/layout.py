"""A plan with nothing left open, indexed for lowering."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from halo.errors import ScheduleError, UnsupportedError
from halo.lang.nodes import Tensor
from halo.schedule.algorithm.inlining import inline
from halo.schedule.algorithm.regions import regions_of
from halo.schedule.algorithm.stages import Producer, Stage
from halo.schedule.nest import Copy
from halo.schedule.plan import Placement, Plan, Site


class Layout:
    """Sorts the producers into `roots`, those at sites, those that are substituted, and `floating` ones.

    A floating producer has a reduction and is inline, so it is computed ahead of each tile that reads it.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.roots: list[Producer] = []
        self.floating: list[Producer] = []
        self._substituted: dict[Tensor, Stage] = {}
        self._attached: dict[Site, list[Producer]] = {}
        self._copies: dict[Site, list[Copy]] = {}
        self._stages: dict[str, list[Stage]] = {}
        self._sharing = {
            label for follower, partner in plan.partners.items() for label in (follower, partner.site.stage)
        }
        for producer in plan.graph.producers.values():
            self._place(producer)
        for label, nest in plan.nests.items():
            for copy in nest.copies:
                if copy.loop:
                    self._copies.setdefault(plan.current(Site(label, copy.loop)), []).append(copy)

    def rank(self, producer: str) -> int:
        return self.plan.graph.ranks[self.plan.graph.producers[producer].stages[0].label]

    def stages_of(self, producer: str) -> list[Stage]:
        """With all that is inlined in them."""
        if producer not in self._stages:
            self._stages[producer] = [
                inline(each, self._substituted) for each in self.plan.graph.producers[producer].stages
            ]
        return self._stages[producer]

    def producers_at(self, sites: Sequence[Site]) -> list[Producer]:
        return [producer for site in sites for producer in self._attached.get(site, ())]

    def copies_at(self, sites: Sequence[Site]) -> list[Copy]:
        return [copy for site in sites for copy in self._copies.get(site, ())]

    def shares_loops(self, producer: Producer) -> bool:
        return any(stage.label in self._sharing for stage in producer.stages)

    def is_stored_further_out(self, producer: str) -> bool:
        storage, placement = self.plan.storage.get(producer), self.plan.placement(producer)
        return bool(storage and placement and self._current(storage.sites) != self._current(placement.sites))

    def check_storage(self, producer: str, around: Collection[Site]) -> None:
        storage = self.plan.storage.get(producer)
        if storage and self._current(storage.sites).isdisjoint(around):
            raise ScheduleError(
                f'The loop that store_at gives "{producer}" is not around the one where it is computed',
                "Store it at that loop or at one further out.",
                location=storage.location,
            )

    def _current(self, sites: Sequence[Site]) -> set[Site]:
        return {self.plan.current(site) for site in sites}

    def _place(self, producer: Producer) -> None:
        placement = self.plan.placement(producer.label)
        kind = placement.kind if placement else "inline" if producer.is_pinned else "root"
        if kind == "root" and not regions_of(self.plan.graph)[producer.label].is_bounded:
            self._check_may_be_inline(producer, placement)
            kind = "inline"
        if kind == "root":
            self.roots.append(producer)
        elif placement and kind == "at":
            for site in placement.sites:
                self._attached.setdefault(self.plan.current(site), []).append(producer)
        elif is_expression(producer):
            self._substituted[producer.tensors[0]] = producer.stages[0]
        else:
            self.floating.append(producer)

    def _check_may_be_inline(self, producer: Producer, placement: Placement | None) -> None:
        """For a producer that has no bounded region, and so no place at the root."""
        first, cause = producer.stages[0], "since it is read at indices of no known range"
        advice = "Give the Func a shape, or clip those indices."
        headline = f'"{producer.label}" cannot be stored, {cause}'
        if producer.has_updates:  # No directive is at fault, and few can help.
            raise UnsupportedError(headline, advice, location=first.location)
        if placement:
            raise ScheduleError(headline, advice, "Or leave out compute_root.", location=placement.location)
        if self.plan.nest(first.label).parallel:
            raise ScheduleError(
                f'"{producer.label}" cannot have parallel loops, {cause}',
                "It is therefore computed inside its readers, on their cores.",
                advice,
                location=first.location,
            )


def is_expression(producer: Producer) -> bool:
    """Whether inlining `producer` leaves it no loops of its own."""
    return len(producer.tensors) == 1 and not producer.has_updates and producer.stages[0].reduction is None
