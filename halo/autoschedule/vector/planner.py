"""Cuts an algorithm into launches, readers first: each producer is inlined, computed in a tile, or stored."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from halo.autoschedule.vector import factoring, siblings
from halo.autoschedule.vector.groups import Group, Level, Member
from halo.autoschedule.vector.inlining import follow_given_sites, inline_obvious, is_open, may_inline
from halo.autoschedule.vector.search import MOST_ROUNDS, Choice, Search
from halo.autoschedule.vector.sketch import Setting, Sketch, dense_runs
from halo.errors import ScheduleError
from halo.lang.nodes import Tensor
from halo.schedule.algorithm.inlining import inline
from halo.schedule.algorithm.regions import regions_of
from halo.schedule.algorithm.stages import Producer, Stage
from halo.schedule.directives import loops
from halo.schedule.lowering.layout import is_expression
from halo.schedule.lowering.windows import history_of
from halo.schedule.plan import Plan
from halo.schedule.schedule import Schedule

_MOST_MEMBERS = 48
_EAGERNESS = 0.35
_NEARBY = 3  # How many launches are tried as company for an independent stage.


@dataclass(frozen=True)
class Caution:
    """What a launch that did not compile must do without. `room` is the share of UB that its estimate may take.

    From level 1 nothing is fused into it, from 2 only its innermost loop is vectorized, and at 3 it is left alone.
    """

    room: float = 0.95
    level: int = 0


@dataclass
class Option:
    """One way to place a producer: the launches that it changes or adds, by their root stages."""

    name: str
    changed: dict[str, Choice]
    added: float  # Cycles, over the plan without the producer.
    give: Callable[[], object] = field(default=lambda: None)
    shares: bool = False  # Whether data stays on chip that would otherwise be read again.


class Planner:
    """Gives `schedule` the directives that change its stages, and finds a `Choice` for every launch.

    `forced` maps a producer to the name of the option that it must take if it can. Fusing a producer often
    pays only once its own producers follow, so an eager planner fuses even at a small loss.
    """

    def __init__(
        self,
        schedule: Schedule,
        setting: Setting,
        cautions: Mapping[str, Caution],
        forced: Mapping[str, str],
        *,
        is_eager: bool,
    ) -> None:
        self.schedule, self.setting = schedule, setting
        self.choices: dict[str, Choice] = {}
        self.alternatives: dict[str, list[str]] = {}  # By producer, the names of its options, best first.
        self.overruled = False  # Whether being eager has made a difference.
        self._cautions, self._forced, self._is_eager = cautions, forced, is_eager
        self._launch_of: dict[str, str] = {}  # By stage.
        self._inlined: dict[Tensor, Stage] = {}
        self._feeds: dict[str, set[str]] = {}  # By launch, those that read what it writes.

    def plan(self) -> list[Choice]:
        """In the order in which the launches run, more or less."""
        factoring.detach_repeated(self.schedule)
        follow_given_sites(self.schedule)
        inline_obvious(self.schedule)
        plan = self.schedule._plan
        pending = []
        for producer in plan.graph.producers.values():
            if (
                (placement := plan.placement(producer.label))
                and placement.kind == "inline"
                and is_expression(producer)
            ):
                self._inlined[producer.tensors[0]] = producer.stages[0]
            else:
                pending.append(producer.label)
        while pending:
            pending += self._place(self.schedule._plan.graph.producers[pending.pop()])
        return [self._polished(choice) for choice in reversed(self.choices.values())]

    def caution(self, label: str) -> Caution:
        return self._cautions.get(label, Caution())

    def sketch(self, stage: Stage, plan: Plan | None = None) -> Sketch:
        plan = plan or self.schedule._plan
        return Sketch(plan, inline(stage, self._inlined), plan.nest(stage.label), self.setting)

    def alone(self, sketch: Sketch) -> Choice:
        """The best launch of just this stage, with its dense loops fused."""
        return self.searched(Group(self._fused(sketch, dense_runs([sketch]) if sketch.is_free else [])))

    def searched(self, group: Group, like: Choice | None = None) -> Choice:
        cached = self.setting.chip.memories["L2"] * self.setting.chip.gm.dirty_share
        nearby = (
            choice
            for label, choice in list(self.choices.items())[-_NEARBY * 2 :]
            if label != group.root.label
        )
        others = (choice.group.cold for choice in nearby if choice.estimate.moved_bytes < cached)
        group = replace(group, warm=frozenset().union(*others))
        room = self.caution(group.root.label).room
        search, key = Search(group, room), (group.identity, room)
        if key not in self.setting.tilings:
            # An estimate costs in proportion to the group, and the last search of each launch is a full one.
            start = like.tiling if like and like.group.root.nest.loops == group.root.nest.loops else None
            rounds = (
                MOST_ROUNDS
                if not group.members
                else 6
                if len(group.members) < 3
                else 2
                if len(group.members) < 6
                else 0
            )
            self.setting.tilings[key] = search.best(start, rounds).tiling
        return search.choice(self.setting.tilings[key])

    def _place(self, producer: Producer) -> list[str]:
        """Returns the producers that placing this one has added."""
        plan = self.schedule._plan
        sketches = tuple(map(self.sketch, producer.stages))
        readers = list(dict.fromkeys(self._launch_of[label] for label in self._readers(producer)))
        placement = plan.placement(producer.label)
        if (
            producer.is_pinned
            or (placement and placement.kind != "root")
            or not regions_of(plan.graph)[producer.label].is_bounded
        ):
            self._take_given(producer, sketches, readers)
            return []
        options = list(self._options(producer, sketches, readers))
        options.sort(
            key=lambda option: (
                option.name != self._forced.get(producer.label) or math.isinf(option.added),
                option.added,
            )
        )
        if (
            self._is_eager
            and options[0].name in ("stored", "factored")
            and producer.label not in self._forced
        ):
            allowance = _EAGERNESS * (options[0].added + sum(self.choices[each].cycles for each in readers))
            fusing = (each for each in options if each.shares and each.added - options[0].added < allowance)
            if fused := next(fusing, None):
                self.overruled = True
                options.sort(key=lambda option: option is not fused)
        self.alternatives[producer.label] = [option.name for option in options if math.isfinite(option.added)]
        before = set(plan.graph.producers)
        if options[0].name == "factored" or not self._keeps_lanes_apart(sketches):
            options[0].give()
        if added := [label for label in self.schedule._plan.graph.producers if label not in before]:
            return [*added, producer.label]
        self._accept(options[0].changed, readers, producer)
        return []

    def _keeps_lanes_apart(self, sketches: tuple[Sketch, ...]) -> bool:
        is_allowed = len(sketches) == 1 and self.caution(sketches[0].label).level == 0
        return is_allowed and factoring.keep_lanes_apart(self.schedule, sketches[0])

    def _readers(self, producer: Producer) -> Iterator[str]:
        """The stages that read it once all that is inline has been."""
        graph, seen, pending = self.schedule._plan.graph, set(), [producer.label]
        while pending:
            for stage in graph.readers[pending.pop()]:
                if stage.label not in seen:
                    seen.add(stage.label)
                    if stage.targets[0] in self._inlined:
                        pending.append(stage.producer)
                    elif stage.label in self._launch_of:
                        yield stage.label

    def _accept(self, changed: Mapping[str, Choice], readers: list[str], producer: Producer) -> None:
        self.choices.update(changed)
        for launch, choice in changed.items():
            self._launch_of.update(dict.fromkeys(choice.group.sketches, launch))
        later = readers
        for stage in reversed(producer.stages):
            if launch := self._launch_of.get(stage.label, ""):
                self._feeds.setdefault(launch, set()).update(each for each in later if each != launch)
                later = [launch]

    def _take_given(self, producer: Producer, sketches: tuple[Sketch, ...], readers: list[str]) -> None:
        plan = self.schedule._plan
        placement = plan.placement(producer.label)
        member = Member(sketches, "floating")
        if placement and placement.sites:
            site = plan.current(placement.sites[0])
            level = Level(site.stage, plan.nest(site.stage).loops.index(site.loop) + 1)
            scan = (
                min(producer.whole_axes)
                if producer.label in plan.storage and history_of(producer) is not None
                else None
            )
            member = Member(sketches, "given", level, is_output=plan.graph.is_output(producer), scan=scan)
            readers = [self._launch_of[site.stage], *readers] if site.stage in self._launch_of else []
        if readers:
            old = self.choices[readers[0]]
            self._accept(
                {readers[0]: self.searched(self._unfused(old.group).adding(member), old)}, readers, producer
            )

    def _options(
        self, producer: Producer, sketches: tuple[Sketch, ...], readers: list[str]
    ) -> Iterator[Option]:
        plan = self.schedule._plan
        stored = self._stored(producer, sketches, readers)
        yield stored
        if self.caution(sketches[-1].label).level > 0:
            return
        if len(sketches) == 1 and (
            factored := factoring.option(self, sketches[0], stored.changed[sketches[0].label], bool(readers))
        ):
            yield Option("factored", {}, *factored)
        if readers and is_open(plan, producer) and (option := self._attached(producer, sketches, readers)):
            yield option
        if readers and may_inline(plan, producer) and (option := self._substituted(producer, readers)):
            yield option
        if len(sketches) == 1 and sketches[0].is_free:
            yield from self._joined(sketches[0], readers, stored.added)

    def _stored(self, producer: Producer, sketches: tuple[Sketch, ...], readers: list[str]) -> Option:
        """A launch for each definition, but for those that can share the next one's parallel loops."""
        changed: dict[str, Choice] = {}
        following: Choice | None = None
        for sketch in reversed(sketches):
            choice = self.alone(sketch)
            if following and self._is_hospitable(following) and sketch.is_free:
                group = self._unfused(following.group)
                if member := siblings.earlier_definition(group, sketch):
                    joined = self.searched(group.adding(member), following)
                    if joined.cycles < following.cycles + choice.cycles and siblings.is_shared_in_full(
                        joined, member
                    ):
                        choice = joined
            changed[choice.group.root.label] = following = choice
        return Option("stored", changed, min(1e30, sum(choice.cycles for choice in changed.values())))

    def _attached(
        self, producer: Producer, sketches: tuple[Sketch, ...], readers: list[str]
    ) -> Option | None:
        is_output = self.schedule._plan.graph.is_output(producer)
        first = [
            launch
            for launch in readers
            if not self._is_fed(launch, [each for each in readers if each != launch])
        ]
        if (len(readers) > 1 and not is_output) or not self._is_hospitable(
            old := self.choices[first[0]], given=True
        ):
            return None
        member = Member(
            sketches,
            "open",
            is_output=is_output,
            scan=None if is_output else siblings.scan_axis(old.group, producer),
        )
        group = self._unfused(old.group).adding(member)
        if not any(self._has_site(group, member, nested) for nested in (False, True)):
            return None
        choice = self.searched(group, old)
        if not self._has_site(group, member, choice.tiling.nested) or (
            is_output and not siblings.covers(choice, member)
        ):
            return None
        return Option("attached", {first[0]: choice}, choice.cycles - min(1e30, old.cycles), shares=True)

    def _substituted(self, producer: Producer, readers: list[str]) -> Option | None:
        definitions = {**self._inlined, producer.tensors[0]: producer.stages[0]}

        def expanded(sketch: Sketch) -> Sketch:
            stage = inline(sketch.stage, definitions)
            return (
                sketch
                if stage is sketch.stage
                else Sketch(sketch.plan, stage, sketch.plan.nest(sketch.label), self.setting)
            )

        changed = {}
        for launch in readers:
            old = self.choices[launch]
            group = self._unfused(old.group)
            if (
                group.is_foreign
                or len(readers) > 8
                or sum(len(each.stage.accesses) for each in group.sketches.values()) > 256
            ):
                return None
            with suppress(ScheduleError):
                members = tuple(
                    replace(each, sketches=tuple(map(expanded, each.sketches))) for each in group.members
                )
                root = expanded(group.root)
                changed[launch] = self.searched(Group(root, members), old) if members else self.alone(root)
        if len(changed) < len(readers):
            return None

        def give() -> None:
            self.schedule[producer.label].inline()
            self._inlined = definitions

        return Option(
            "inline",
            changed,
            sum(new.cycles - min(1e30, self.choices[launch].cycles) for launch, new in changed.items()),
            give,
        )

    def _joined(self, sketch: Sketch, readers: list[str], alone: float) -> Iterator[Option]:
        hosts = [
            launch
            for launch, choice in list(self.choices.items())[-_NEARBY * 4 :]
            if self._is_hospitable(choice) and launch not in readers and not self._is_fed(launch, readers)
        ]
        hosts.sort(
            key=lambda launch: self.choices[launch].group.readers.keys().isdisjoint(sketch.stage.sources)
        )
        for launch in hosts[:_NEARBY]:  # The later it runs, the more room its own producers have.
            old = self.choices[launch]
            if group := siblings.joined(self._unfused(old.group), sketch):
                choice = self.searched(self._fused_alike(group), old)
                if choice.group.structure(choice.tiling.nested).parallel:
                    shares = not old.group.readers.keys().isdisjoint(sketch.stage.sources)
                    yield Option(
                        f"beside {launch}",
                        {launch: choice},
                        choice.cycles - min(1e30, old.cycles),
                        shares=shares,
                    )
                    if choice.cycles < old.cycles + alone:
                        return

    def _is_hospitable(self, choice: Choice, *, given: bool = False) -> bool:
        """Whether the launch may take in another stage. With `given`, also where the user made its loops."""
        group = choice.group
        is_plain = (
            not group.is_foreign
            and len(group.members) < _MOST_MEMBERS
            and self.caution(group.root.label).level == 0
        )
        return is_plain and (given or group.root.is_free)

    def _is_fed(self, launch: str, sources: list[str]) -> bool:
        """Whether `launch` must wait for one of `sources`."""
        seen, pending = set(sources), list(sources)
        while pending:
            fresh = self._feeds.get(pending.pop(), set()) - seen
            seen |= fresh
            pending += fresh
        return launch in seen

    @staticmethod
    def _has_site(group: Group, member: Member, nested: bool) -> bool:
        structure = group.structure(nested)
        level = structure.levels[member.label]
        return structure.top.depth > 0 or (level.stage == group.root.label and level.depth > 0)

    def _polished(self, choice: Choice) -> Choice:
        if not choice.group.members:
            return choice
        members = tuple(
            replace(each, sketches=(self._fused(each.sketches[0], runs),))
            if (runs := self._reduced_runs(choice.group, each))
            else each
            for each in choice.group.members
        )
        group = replace(choice.group, members=members)
        return Search(group, self.caution(group.root.label).room).best(choice.tiling)

    @staticmethod
    def _reduced_runs(group: Group, member: Member) -> list[list[int]]:
        """The dense runs among the reduction loops of a member that reads only global memory."""
        sketch = member.sketches[0]
        if len(member.sketches) > 1 or member.kind == "sibling" or not sketch.is_free:
            return []
        if not group.held.isdisjoint(sketch.stage.sources) or not set(group.shared_inputs).isdisjoint(
            sketch.stage.sources
        ):
            return []
        return [run for run in dense_runs([sketch]) if sketch.reducing[run[0]]]

    def _fused(self, sketch: Sketch, runs: list[list[int]]) -> Sketch:
        nest = sketch.nest
        for run in runs if self.caution(sketch.label).level == 0 else ():
            fused = sketch.variables[run[0]]
            for position in run[1:]:
                nest = loops.fuse(nest, fused, sketch.variables[position])
                fused = nest.steps[-1].made[0]
        return sketch if nest is sketch.nest else sketch.with_nest(nest)

    def _fused_alike(self, group: Group) -> Group:
        """Siblings over the same loops fuse those that are dense in all of them."""
        count = len(group.root.variables)
        same = dict(enumerate(range(count)))
        if any(
            each.kind != "sibling"
            or each.is_twin
            or each.shared != same
            or len(each.sketches[0].variables) != count
            for each in group.members
        ):
            return group
        runs = dense_runs(list(group.sketches.values()))
        root = self._fused(group.root, runs)
        shared = dict(enumerate(range(len(root.nest.loops))))
        return Group(
            root,
            tuple(
                replace(each, sketches=(self._fused(each.sketches[0], runs),), shared=shared)
                for each in group.members
            ),
        )

    @staticmethod
    def _unfused(group: Group) -> Group:
        def plain(sketch: Sketch) -> Sketch:
            nest = sketch.plan.nest(sketch.label)
            return sketch.with_nest(nest) if sketch.is_fused else sketch

        root = plain(group.root)
        if root is group.root:
            return group
        shared = dict(enumerate(range(len(root.variables))))
        return Group(
            root,
            tuple(
                replace(each, sketches=(plain(each.sketches[0]),), shared=shared) for each in group.members
            ),
        )
