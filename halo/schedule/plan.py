"""All that the directives of a schedule have said so far. Each directive makes a new plan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from halo.errors import Location
from halo.lang.nodes import Variable
from halo.schedule.algorithm.graph import Graph
from halo.schedule.nest import Nest


class Site(NamedTuple):
    """The start of each iteration of a loop. The loop may have been split or fused since."""

    stage: str
    loop: Variable


@dataclass(frozen=True)
class Placement:
    kind: Literal["root", "inline", "at"]
    sites: tuple[Site, ...] = ()  # Several if the consumer reads the producer in several definitions.
    location: Location | None = None


@dataclass(frozen=True)
class Partner:
    """A stage shares the loops down to `site`, and is `shift` iterations behind in that last one."""

    site: Site
    shift: int
    location: Location | None


@dataclass(frozen=True, eq=False)
class Plan:
    graph: Graph
    nests: Mapping[str, Nest] = field(default_factory=dict)  # By stage, where a directive was given.
    placements: Mapping[str, Placement] = field(default_factory=dict)  # By producer; absent while open.
    storage: Mapping[str, Placement] = field(default_factory=dict)
    partners: Mapping[str, Partner] = field(default_factory=dict)  # By the stage that follows.

    def nest(self, stage: str) -> Nest:
        return self.nests.get(stage) or Nest.of(self.graph.stages[stage])

    def with_nest(self, stage: str, nest: Nest) -> Plan:
        return replace(self, nests={**self.nests, stage: nest})

    def without_nest(self, stage: str) -> Plan:
        """For a stage that was given other variables."""
        return replace(self, nests={label: nest for label, nest in self.nests.items() if label != stage})

    def placement(self, producer: str) -> Placement | None:
        """Where the producer is computed, if that was said. Storage alone says it too."""
        return self.placements.get(producer) or self.storage.get(producer)

    def current(self, site: Site) -> Site:
        loop = self.nest(site.stage).heir(site.loop)
        assert loop is not None
        return Site(site.stage, loop)

    def users_of(self, stage: str) -> dict[Variable, str]:
        """The loops of `stage` that other directives refer to, each with one such directive."""
        nest = self.nest(stage)
        found = [(copy.loop, f'the copy of "{copy.source.name}"') for copy in nest.copies if copy.loop]
        for directive, placements in (("compute_at", self.placements), ("store_at", self.storage)):
            for label, placement in placements.items():
                found += [
                    (site.loop, f'{directive} of "{label}"')
                    for site in placement.sites
                    if site.stage == stage
                ]
        for label, partner in self.partners.items():
            if partner.site.stage == stage:
                found.append((partner.site.loop, f'compute_with of "{label}"'))
        return {heir: user for loop, user in found if (heir := nest.heir(loop))}

    def leader(self, stage: str) -> str:
        while stage in self.partners:
            stage = self.partners[stage].site.stage
        return stage

    def team(self, stage: str) -> list[str]:
        """The stages that share their outermost loop with `stage`, itself included."""
        leader = self.leader(stage)
        return [leader, *(label for label in self.partners if self.leader(label) == leader)]
