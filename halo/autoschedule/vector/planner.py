"""Cuts an algorithm into launches, readers first: each producer is inlined, computed in a tile, or stored."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from halo.autoschedule.vector import dense, factoring, riders
from halo.autoschedule.vector.groups import Level, Member
from halo.autoschedule.vector.inlining import follow_given_sites, inline_obvious, joins_reductions
from halo.autoschedule.vector.launches import Launches
from halo.autoschedule.vector.lookups import rearrange_tables
from halo.autoschedule.vector.options import Option, Options
from halo.autoschedule.vector.search import Choice
from halo.autoschedule.vector.sketch import Sketch
from halo.schedule.algorithm.regions import regions_of
from halo.schedule.algorithm.stages import Producer
from halo.schedule.lowering.layout import is_expression
from halo.schedule.lowering.windows import history_of

_EAGERNESS = 0.35  # The share of their time that the launches concerned may lose by being fused.
_MOST_SEARCHED = 8


class Planner:
    """Gives the schedule the directives that change its stages, and finds a `Choice` for every launch.

    `forced` maps a producer to the name of the option that it must take if it can. Fusing a producer often
    pays only once its own producers follow, so an eager planner fuses even at a small loss.
    """

    def __init__(self, launches: Launches, forced: Mapping[str, str], *, is_eager: bool) -> None:
        self.schedule = launches.schedule
        self.alternatives: dict[str, list[str]] = {}  # By producer, the names of its options, best first.
        self.overruled = False  # Whether being eager has made a difference.
        self._launches, self._forced, self._is_eager = launches, forced, is_eager

    def plan(self) -> list[Choice]:
        factoring.detach_repeated(self.schedule)
        follow_given_sites(self.schedule)
        inline_obvious(self.schedule)
        plan, inlined = self.schedule._plan, self._launches.inlined
        for producer in plan.graph.producers.values():
            placement = plan.placement(producer.label)
            if placement and placement.kind == "inline" and is_expression(producer):
                inlined[producer.tensors[0]] = producer.stages[0]
        rearrange_tables(self._launches)
        plan = self.schedule._plan
        pending = [label for label, each in plan.graph.producers.items() if each.tensors[0] not in inlined]
        pending = riders.with_hosts_last(plan.graph, pending)
        while pending:
            pending += self._place(self.schedule._plan.graph.producers[pending.pop()])
        return self._launches.finished()

    def _place(self, producer: Producer) -> list[str]:
        """Returns what is still to be placed, if the best for `producer` was to rewrite it."""
        launches, plan = self._launches, self.schedule._plan
        sketches, readers = tuple(map(launches.sketch, producer.stages)), launches.readers_of(producer)
        placement = plan.placement(producer.label)
        is_placed = producer.is_pinned or (placement and placement.kind != "root")
        if is_placed or not regions_of(plan.graph)[producer.label].is_bounded:
            self._take_given(producer, sketches, readers)
            return []
        best = self._best(producer, list(Options(launches, producer, sketches, readers)), readers)
        may_split = (
            best.name != "factored" and len(sketches) == 1 and not launches.caution(producer.label).level
        )
        if not (may_split and factoring.keep_lanes_apart(self.schedule, sketches[0])):
            best.give()
        if self.schedule._plan.graph is not plan.graph or not best.changed:
            labels = self.schedule._plan.graph.producers
            return [label for label in labels if label == producer.label or label not in plan.graph.producers]
        launches.accept(producer, best.changed, readers)
        return []

    def _best(self, producer: Producer, options: list[Option], readers: list[str]) -> Option:
        options.sort(key=lambda option: option.added)
        possible = [option for option in options if math.isfinite(option.added)]
        best = next((each for each in possible if each.name == self._forced.get(producer.label)), options[0])
        if self._is_eager and producer.label not in self._forced:
            eager = self._eager(producer, best, options, readers)
            best, self.overruled = eager, self.overruled or eager is not best
        self.alternatives[producer.label] = [best.name, *(each.name for each in possible if each is not best)]
        return best

    def _eager(self, producer: Producer, best: Option, options: list[Option], readers: list[str]) -> Option:
        """The option that leaves the most for the producers still to come, if it loses little."""
        if self._crowds(producer, best):
            return next(each for each in options if each.name == "stored")
        if best.name not in ("stored", "factored"):
            return best
        allowance = _EAGERNESS * (best.added + sum(self._launches.choices[each].cycles for each in readers))
        return next((each for each in options if each.shares and each.added - best.added < allowance), best)

    def _crowds(self, producer: Producer, option: Option) -> bool:
        """Whether `option` leaves the reductions that `producer` reads to few cores, or to foreign loops."""
        few = self._launches.setting.chip.vector_cores // 4
        is_narrow = option.name == "inline" and all(
            each.estimate.cores <= few for each in option.changed.values()
        )
        return (
            (is_narrow or (option.name.startswith("beside") and not option.shares))
            and not producer.stages[0].reduction
            and joins_reductions(self.schedule._plan, producer)
        )

    def _take_given(self, producer: Producer, sketches: tuple[Sketch, ...], readers: list[str]) -> None:
        launches, plan = self._launches, self.schedule._plan
        placement, member = plan.placement(producer.label), Member(sketches, "floating")
        if placement and placement.sites:
            site = plan.current(placement.sites[0])
            level = Level(site.stage, plan.nest(site.stage).loops.index(site.loop) + 1)
            slides = producer.label in plan.storage and history_of(producer) is not None
            scan = min(producer.whole_axes) if slides else None
            member = Member(sketches, "given", level, is_output=plan.graph.is_output(producer), scan=scan)
            readers = [launches.launch_of[site.stage], *readers] if site.stage in launches.launch_of else []
        if readers:
            old = launches.choices[readers[0]]
            group = dense.unfused(old.group).adding(member)
            # Nothing is being decided, so a long chain can wait for the launch's last search.
            is_long = len(group.members) > _MOST_SEARCHED
            choice = replace(old, group=group) if is_long else launches.searched(group, old)
            launches.accept(producer, {readers[0]: choice}, readers)
