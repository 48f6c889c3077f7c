"""The launches that a plan has so far: their tilings, their stages, and which must wait for which."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from halo.autoschedule.vector import dense
from halo.autoschedule.vector.groups import Group
from halo.autoschedule.vector.search import MOST_ROUNDS, Choice, Search
from halo.autoschedule.vector.sketch import Setting, Sketch
from halo.lang.nodes import Tensor
from halo.schedule.algorithm.graph import Graph
from halo.schedule.algorithm.inlining import inline
from halo.schedule.algorithm.stages import Producer, Stage
from halo.schedule.plan import Plan
from halo.schedule.schedule import Schedule

_MOST_MEMBERS = 48
_WITH_RESULTS = 1.5  # What a launch leaves in L2, over the inputs that it reads.
# By the number of members. An estimate costs in proportion to them, and each launch's last search is full.
_ROUNDS = (MOST_ROUNDS, 6, 6, 2, 2, 2, 0)


@dataclass(frozen=True)
class Caution:
    """What a launch that did not compile must do without.

    `room` is the share of UB that its estimate may take. From `level` 1 nothing is fused into it, from 2
    only its innermost loop is vectorized, and at 3 it is left alone.
    """

    room: float = 0.95
    level: int = 0


class Launches:
    """A launch is known by the label of its root stage. Readers are placed before what they read."""

    def __init__(self, schedule: Schedule, setting: Setting, cautions: Mapping[str, Caution]) -> None:
        self.schedule, self.setting = schedule, setting
        self.choices: dict[str, Choice] = {}
        self.launch_of: dict[str, str] = {}  # By stage.
        self.inlined: dict[Tensor, Stage] = {}
        self._cautions = cautions
        self._input_readers: dict[Graph, dict[Tensor, list[Stage]]] = {}
        self._feeds: dict[str, set[str]] = {}  # By launch, those that read what it writes.

    def caution(self, label: str) -> Caution:
        return self._cautions.get(label, Caution())

    def sketch(self, stage: Stage, plan: Plan | None = None) -> Sketch:
        plan = plan or self.schedule._plan
        return Sketch(plan, inline(stage, self.inlined), plan.nest(stage.label), self.setting)

    def search(self, group: Group, absorbed: Container[Tensor] = ()) -> Search:
        caution = self.caution(group.root.label)
        group = group if caution.level else dense.fused(group)
        return Search(replace(group, warm=self._warm(group, absorbed)), caution.room)

    def searched(self, group: Group, like: Choice | None = None, absorbed: Container[Tensor] = ()) -> Choice:
        """The best tiling of `group`, sought from that of `like`. It has the `absorbed` producers inline."""
        search = self.search(group, absorbed)
        group, key = search.group, (search.group.identity, self.caution(group.root.label).room)
        if key not in self.setting.tilings:
            start = like.tiling if like and like.group.root.nest.loops == group.root.nest.loops else None
            rounds = _ROUNDS[min(len(group.members), len(_ROUNDS) - 1)]
            self.setting.tilings[key] = search.best(start, rounds).tiling
        return search.choice(self.setting.tilings[key])

    def readers_of(self, producer: Producer) -> list[str]:
        """The launches that read it, once all that is inline has been."""
        graph = self.schedule._plan.graph
        stages = self._past_inline(graph, graph.readers[producer.label])
        return list(dict.fromkeys(self.launch_of[label] for label in stages if label in self.launch_of))

    def accept(self, producer: Producer, changed: Mapping[str, Choice], readers: Sequence[str]) -> None:
        self.choices.update(changed)
        for launch, choice in changed.items():
            self.launch_of.update(dict.fromkeys(choice.group.sketches, launch))
        for stage in reversed(producer.stages):
            if launch := self.launch_of.get(stage.label, ""):
                self._feeds.setdefault(launch, set()).update(each for each in readers if each != launch)
                readers = [launch]

    def has_room(self, choice: Choice) -> bool:
        """Whether the launch may take in another stage."""
        group = choice.group
        return (
            not group.is_foreign
            and len(group.members) < _MOST_MEMBERS
            and not self.caution(group.root.label).level
        )

    def waits_for(self, launch: str, others: Sequence[str]) -> bool:
        """Whether `launch` is one of `others`, or needs what one of them writes."""
        seen, pending = set(others), list(others)
        while pending:
            fresh = self._feeds.get(pending.pop(), set()) - seen
            seen |= fresh
            pending += fresh
        return launch in seen

    def finished(self) -> list[Choice]:
        """In the order in which they run, more or less, each after a full search."""
        return [self._polished(each) for each in reversed(self.choices.values())]

    def _polished(self, choice: Choice) -> Choice:
        room = self.caution(choice.group.root.label).room
        search = Search(dense.with_reductions_fused(choice.group), room)
        key = search.group.identity, room, choice.tiling
        if key not in self.setting.tilings:
            self.setting.tilings[key] = search.thorough(choice.tiling).tiling
        return search.choice(self.setting.tilings[key])

    def _warm(self, group: Group, absorbed: Container[Tensor]) -> frozenset[Tensor]:
        """The inputs that a stage of an earlier launch reads too, if L2 can hold them."""
        graph, chip = self.schedule._plan.graph, self.setting.chip
        graph = graph if group.root.label in graph.stages else group.root.plan.graph
        if graph not in self._input_readers:
            self._input_readers[graph] = {tensor: [] for tensor in graph.pipeline.inputs}
            for stage in graph.stages.values():
                for source in self._input_readers[graph].keys() & stage.sources:
                    self._input_readers[graph][source].append(stage)
        readers, nbytes, warm = self._input_readers[graph], 0.0, set()
        for tensor in (each for each in group.readers if each in readers):
            sketch, pattern = group.readers[tensor][0]
            nbytes += math.prod(sketch.measures(self.setting.typical).shapes[tensor]) * pattern.itemsize
            stages = self._past_inline(graph, readers[tensor], absorbed)
            first = min(stages, key=graph.ranks.__getitem__, default=None)
            warm.update([tensor] if first and first not in group.sketches else [])
        return frozenset(warm if nbytes * _WITH_RESULTS < chip.memories["L2"] * chip.gm.dirty_share else ())

    def _past_inline(
        self, graph: Graph, stages: Iterable[Stage], absorbed: Container[Tensor] = ()
    ) -> Iterator[str]:
        """`stages`, with each that is inline replaced by those that read it."""
        seen, pending = set(), [stages]
        while pending:
            for stage in pending.pop():
                if stage.label in seen:
                    continue
                seen.add(stage.label)
                if stage.targets[0] in self.inlined or stage.targets[0] in absorbed:
                    pending.append(graph.readers[stage.producer])
                else:
                    yield stage.label
