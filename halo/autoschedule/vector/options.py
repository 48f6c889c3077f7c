"""The ways to place one producer, each with its estimated cost."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice

from halo.autoschedule.vector import dense, factoring, riders, scans, siblings
from halo.autoschedule.vector.groups import Group, Member
from halo.autoschedule.vector.inlining import is_open, may_inline
from halo.autoschedule.vector.launches import Launches
from halo.autoschedule.vector.search import Choice
from halo.autoschedule.vector.sketch import Sketch
from halo.errors import ScheduleError
from halo.schedule.algorithm.inlining import inline
from halo.schedule.algorithm.stages import Producer
from halo.schedule.bands import freedom_of
from halo.schedule.directives.legality import may_be_atomic
from halo.schedule.directives.rewrites import owner_key
from halo.schedule.stage import Stage

_UNFIT = 1e30  # The cycles of a launch that does not fit, where it must still be compared.
_CROWDING = 0.06  # What stages in one loop lose by getting in the way of each other's copies.
_RETILED = 0.8  # Other tiles win back no more than this, after inlining has added work.
_MOST_HOSTS, _RECENT_HOSTS = 3, 12  # How many launches are tried as company, and of how many.
_MOST_MEMBERS_TO_INLINE = 16  # In a longer launch, what can be attached is.
_MOST_INLINED_READERS, _MOST_INLINED_ACCESSES = 8, 256


@dataclass(frozen=True)
class Option:
    name: str
    changed: dict[str, Choice]  # The launches that it changes or adds.
    added: float  # Cycles, over the plan without the producer.
    give: Callable[[], object] = field(default=lambda: None)
    shares: bool = False  # Whether data stays on chip that would otherwise be read again.


class Options:
    """`readers` are the launches that read `producer`."""

    def __init__(
        self, launches: Launches, producer: Producer, sketches: tuple[Sketch, ...], readers: list[str]
    ) -> None:
        self._launches, self._producer, self._sketches, self._readers = launches, producer, sketches, readers
        self._plan = launches.schedule._plan

    def __iter__(self) -> Iterator[Option]:
        launches, (first, *updates) = self._launches, self._sketches
        yield (stored := self._stored())
        if launches.caution(self._sketches[-1].label).level:
            return
        if not updates and (
            found := factoring.option(launches, first, stored.changed[first.label], bool(self._readers))
        ):
            yield Option("factored", {}, *found)
        yield from self._scattered()
        yield from self._skewed()
        for name, cycles, give in scans.options(launches, self._producer, self._sketches):
            yield Option(name, {}, cycles, give)
        attached = list(self._attached()) if self._readers and is_open(self._plan, self._producer) else []
        yield from attached
        rival = min(each.added for each in (stored, *attached))
        is_deep = any(
            len(c.group.members) > _MOST_MEMBERS_TO_INLINE and math.isfinite(c.cycles)
            for each in attached
            for c in each.changed.values()
        )
        if self._readers and not is_deep and may_inline(self._plan, self._producer):
            yield from self._substituted(rival)
        if not updates and first.may_share:
            yield from self._joined(stored.changed[first.label], rival)

    def _stored(self) -> Option:
        """A launch for each definition, but for those that can share the next one's parallel loops."""
        changed: dict[str, Choice] = {}
        following = None
        for sketch in reversed(self._sketches):
            alone = self._launches.searched(Group(sketch))
            joined = self._ahead_of(following, sketch) if following else None
            following = (
                joined if following and joined and joined.cycles < following.cycles + alone.cycles else alone
            )
            changed[following.group.root.label] = following
        return Option("stored", changed, min(_UNFIT, sum(choice.cycles for choice in changed.values())))

    def _ahead_of(self, update: Choice, sketch: Sketch) -> Choice | None:
        if not sketch.is_free or not update.group.root.is_free or not self._launches.has_room(update):
            return None
        group = dense.unfused(update.group)
        member = siblings.earlier_definition(group, sketch)
        joined = self._launches.searched(group.adding(member), update) if member else None
        return joined if joined and siblings.is_shared_in_full(joined) else None

    def _scattered(self) -> Iterator[Option]:
        """Each core takes a share of a scatter's elements, or of its indices if it only adds."""
        last, cores = self._sketches[-1], self._launches.setting.chip.vector_cores
        if not last.is_free or owner_key(last.stage) is None or last.stage.is_atomic:
            return
        if "steps" in last.roles:
            yield from self._after("partitioned", lambda update: update.parallel(update.partition(cores)))
        if may_be_atomic(last.stage):
            yield from self._after("atomic", Stage.atomic)

    def _skewed(self) -> Iterator[Option]:
        """Where neither inner loop of a recurrence can be vectorized, the wavefronts across them can."""
        last = self._sketches[-1]
        pair = last.updating[-2:]
        if not last.is_free or not last.freedom or last.roles[-2:] != ["steps", "steps"]:
            return
        freedom = freedom_of(self._plan.graph, self._plan.graph.stages[last.label], pair)
        if freedom and freedom.wavefront and freedom.wavefront[1] == 1:
            (outer, inner), factor = (last.nest.names[each] for each in pair), freedom.wavefront[0]
            yield from self._after(
                "skewed", lambda update: update.reorder(update.skew(outer, inner, factor), outer)
            )

    def _after(self, name: str, direct: Callable[[Stage], object]) -> Iterator[Option]:
        """A launch for each definition, once the last has been given the directives of `direct`."""
        launches, (*earlier, last) = self._launches, self._sketches
        trial = launches.schedule._fork()
        with suppress(ScheduleError):
            direct(trial[last.label])
            sketches = (*earlier, launches.sketch(trial._plan.graph.stages[last.label], trial._plan))
            cycles = sum(launches.searched(Group(each)).cycles for each in sketches)
            yield Option(name, {}, cycles, lambda: direct(launches.schedule[last.label]))

    def _attached(self) -> Iterator[Option]:
        """What is written out as well may stand inside the first of its readers, since the others find it."""
        launches, readers = self._launches, self._readers
        if len(readers) > 1 and len(self._producer.tensors) > 1:
            return
        earliest = (
            each for each in readers if not launches.waits_for(each, [r for r in readers if r != each])
        )
        for first in islice(
            (each for each in earliest if launches.has_room(launches.choices[each])), _MOST_HOSTS
        ):
            yield from self._inside(first, len(readers) > 1 or self._plan.graph.is_output(self._producer))

    def _inside(self, first: str, is_output: bool) -> Iterator[Option]:
        launches, old = self._launches, self._launches.choices[first]
        alone = dense.unfused(old.group)
        scan = None if is_output else siblings.scan_axis(alone, self._producer)
        reductions = (label for stage in self._producer.stages for label in stage.reductions)
        if scan is None and any(self._plan.graph.producers[each].is_pinned for each in reductions):
            return  # They are placed later, and all the steps' results would leave them no room.
        member = Member(self._sketches, "open", is_output=is_output, scan=scan)
        group = alone.adding(member)
        if is_output and not siblings.covers(group, member):
            return
        if any(group.structure(nested).has_site(member) for nested in (False, True)):
            choice = launches.searched(group, old)
            if choice.structure.has_site(member):
                yield Option("attached", {first: choice}, self._extra(first, choice), shares=True)
        elif not is_output and self._may_float(old):
            choice = launches.searched(old.group.adding(Member(self._sketches, "floating")), old)
            yield Option(
                "inline",
                {first: choice},
                self._extra(first, choice),
                launches.schedule[member.label].inline,
                True,
            )

    def _may_float(self, reader: Choice) -> bool:
        """A stage without loops has no site for a reduction, but that can stand ahead of its tile."""
        sketch, *updates = self._sketches
        reads = [
            each for tensor in self._producer.tensors for each, _ in reader.group.readers.get(tensor, ())
        ]
        is_read_once = len(set(reads)) == 1 and not reads[0].variables and not reads[0].stage.reduction
        return not updates and sketch.is_free and sketch.stage.reduction is not None and is_read_once

    def _substituted(self, rival: float) -> Iterator[Option]:
        """`rival` is the least that another option adds."""
        launches, producer = self._launches, self._producer
        definitions = {**launches.inlined, producer.tensors[0]: producer.stages[0]}

        def expanded(sketch: Sketch) -> Sketch:
            stage = inline(sketch.stage, definitions)
            return (
                sketch if stage is sketch.stage else Sketch(sketch.plan, stage, sketch.nest, launches.setting)
            )

        def give() -> None:
            launches.schedule[producer.label].inline()
            launches.inlined = definitions

        changed = {}
        for launch in self._readers:
            group = dense.unfused(launches.choices[launch].group)
            accesses = sum(len(each.stage.accesses) for each in group.sketches.values())
            if (
                group.is_foreign
                or len(self._readers) > _MOST_INLINED_READERS
                or accesses > _MOST_INLINED_ACCESSES
            ):
                return
            try:
                members = tuple(
                    replace(each, sketches=tuple(map(expanded, each.sketches))) for each in group.members
                )
                group, old = Group(expanded(group.root), members), launches.choices[launch]
            except ScheduleError:  # The expression has grown too large.
                return
            if not old.group.root.is_fused and math.isfinite(old.cycles):
                search = launches.search(group, producer.tensors)
                is_like = not search.root.is_fused
                if is_like and search.choice(old.tiling).estimate.cycles * _RETILED > old.cycles + rival:
                    return
            changed[launch] = launches.searched(group, old, producer.tensors)
        yield Option("inline", changed, sum(self._extra(*each) for each in changed.items()), give)

    def _joined(self, stored: Choice, rival: float) -> Iterator[Option]:
        launches, (sketch,), alone = self._launches, self._sketches, min(_UNFIT, stored.cycles)
        # With no data in common, company saves no more than a launch and its latencies.
        needs_sharing = rival < alone - 2 * stored.estimate.pipes["launch"]

        bulk = siblings.bulk_of(sketch, is_last=not self._readers)

        def shares(launch: str) -> bool:
            return not launches.choices[launch].group.readers.keys().isdisjoint(bulk)

        hosts = [
            launch
            for launch, choice in list(launches.choices.items())[-_RECENT_HOSTS:]
            if choice.group.root.may_share
            and choice.group.root.is_free == sketch.is_free
            and launches.has_room(choice)
            and (not needs_sharing or shares(launch))
            and not launches.waits_for(launch, self._readers)
        ]
        # Next to shared data, a host that runs late is best: it leaves the most room for the producers.
        for launch in sorted(hosts, key=lambda each: not shares(each))[:_MOST_HOSTS]:
            old = launches.choices[launch]
            if carrying := shares(launch) and riders.carrying(dense.unfused(old.group), sketch):
                choice = launches.searched(carrying, old)
                yield Option(f"along {launch}", {launch: choice}, self._extra(launch, choice), shares=True)
            group = siblings.joined(dense.unfused(old.group), sketch, is_larger=alone > 2 * old.cycles)
            if group and (
                (choice := launches.searched(group, old)).structure.parallel or not any(sketch.spreadable)
            ):
                risk = 0 if group.members[-1].is_twin else _CROWDING * min(_UNFIT, choice.cycles)
                yield Option(
                    f"beside {launch}",
                    {launch: choice},
                    self._extra(launch, choice) + risk,
                    shares=shares(launch),
                )
                if self._extra(launch, choice) < alone:
                    return

    def _extra(self, launch: str, choice: Choice) -> float:
        return choice.cycles - min(_UNFIT, self._launches.choices[launch].cycles)
