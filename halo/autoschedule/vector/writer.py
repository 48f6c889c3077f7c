"""Gives a schedule the directives that a choice stands for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce

from halo.autoschedule.labels import label_of
from halo.autoschedule.vector import siblings
from halo.autoschedule.vector.groups import Group, Level, Member
from halo.autoschedule.vector.launches import Caution
from halo.autoschedule.vector.search import Choice, Search
from halo.autoschedule.vector.shapes import Shapes
from halo.autoschedule.vector.sketch import Sketch
from halo.errors import ScheduleError
from halo.lang.nodes import Tensor
from halo.schedule.nest import Fuse, Split
from halo.schedule.schedule import Schedule
from halo.schedule.stage import Loop, Stage

_LARGEST_WORKING_COPY = 1 << 16


@dataclass
class _Loops:
    """A stage's loops as they come out: outside the chunk, in steps, and in the tile."""

    stage: Stage
    outer: list[tuple[int, Loop]] = field(default_factory=list)  # Each with the depth of its level.
    steps: list[Loop] = field(default_factory=list)
    lanes: list[Loop] = field(default_factory=list)


def write(schedule: Schedule, choice: Choice) -> None:
    _Writer(schedule, choice).write()
    for group in _combining(schedule, choice.group):
        _Writer(schedule, Search(group, Caution().room).best()).write()


def _combining(schedule: Schedule, group: Group) -> list[Group]:
    """The launches that combine the partial results of the riders of `group`."""
    plan, launches = schedule._plan, list[Group]()
    for rider in group.riders:
        sketch = Sketch(plan, plan.graph.stages[rider.label], plan.nest(rider.label), group.root.setting)
        both = siblings.joined(launches[-1], sketch, is_larger=False) if launches else None
        launches[len(launches) - bool(both) :] = [both or Group(sketch)]
    return launches


class _Writer:
    def __init__(self, schedule: Schedule, choice: Choice) -> None:
        self.schedule, self.choice, self.group = schedule, choice, choice.group
        self.shapes = Shapes(self.group, choice.tiling, self.group.root.setting.bounds)
        self.structure = self.shapes.structure
        self.loops: dict[str, _Loops] = {}
        self.staged = self.shapes.staged
        self.shared: list[tuple[int, Loop]] = []  # The root stage's outer loops that siblings share.

    def write(self) -> None:
        root = self._cut(self.group.root, self._anchors())
        self._arrange(self.group.root, root)
        self.shared = [(depth, loop) for depth, loop in root.outer if depth <= self.structure.top.depth]
        self._spread(root)
        for member in self.group.members:
            self._add(member)
        for tensor in self.staged:
            if site := self._site(self.structure.levels[tensor]):
                site[0].stage(self._name(tensor), "UB", at=site[1])
        for label, loops in self.loops.items():
            self._stage_chunks(self.group.sketches[label], loops)
        self._double_buffer()

    def _anchors(self) -> Sequence[int]:
        """The root stage's loops of which one must stay a loop, for its members to stand in."""
        root = self.group.root.label
        depths = (
            [self.structure.top.depth]
            if self.structure.paced
            else [
                level.depth for level in self.structure.levels.values() if level.stage == root and level.depth
            ]
        )
        return self.structure.orders[root][: min(depths, default=0)]

    def _cut(
        self,
        sketch: Sketch,
        anchors: Sequence[int] = (),
        given: Sequence[Loop] | None = None,
        label: str = "",
    ) -> _Loops:
        """Split the loops by their tile sizes. One of `anchors` becomes an outer loop in any case."""
        stage, shape = self.schedule[label or sketch.label], self.shapes.of[sketch.label]
        handles = given or self._fused(sketch)
        loops = _Loops(stage)
        has_steps = any(
            role == "steps" and size > 1 for role, size in zip(sketch.roles, shape.sizes, strict=True)
        )
        forced = (
            list(anchors[:1])
            if all(shape.counts[n] == 1 and sketch.roles[n] != "kept" for n in anchors)
            else []
        )
        forced += self.structure.paced if sketch is self.group.root else ()
        # Left whole, such a loop would go through the ranges of all the tile's rows.
        forced += [n for n, each in enumerate(sketch.sliding) if each and shape.sizes[n] == 1]
        if has_steps:  # The copies of a chunk need a loop to stand in.
            forced.append(
                next(n for n, role in enumerate(sketch.roles) if role == "steps" and shape.sizes[n] > 1)
            )
        if not any(
            role == "tiled" or (role == "lanes" and (shape.sizes[n] > 1 or shape.extents[n] <= 1))
            for n, role in enumerate(sketch.roles)
        ):
            forced += [n for n in sketch.fill_order if sketch.roles[n] == "lanes"][:1]
        for depth, position in enumerate(self.structure.orders[sketch.label], 1):
            role, size, loop = sketch.roles[position], shape.sizes[position], handles[position]
            inner = loops.steps if role == "steps" else loops.lanes
            if role == "tiled" or (
                role != "kept"
                and size >= max(shape.extents[position], 2 * (role == "steps"))
                and position not in forced
            ):
                inner.append(loop)
            elif role == "kept" or (size == 1 and position not in forced):
                loops.outer.append((depth, loop))
            else:
                outer, loop = stage.split(loop, int(size))
                loops.outer.append((depth, outer))
                inner.append(loop)
        self.loops[sketch.label] = loops
        return loops

    def _fused(self, sketch: Sketch) -> list[Loop]:
        stage = self.schedule[sketch.label]
        for step in sketch.nest.steps[len(sketch.plan.nest(sketch.label).steps) :]:
            assert isinstance(step, Fuse)
            stage.fuse(sketch.nest.names[step.outer], sketch.nest.names[step.inner])
        return list(stage.loops)

    def _arrange(self, sketch: Sketch, loops: _Loops, shared: Sequence[Loop] = ()) -> None:
        if sketch.nest.tiled:
            return
        first = {loop: position for position, loop in enumerate(loops.stage.loops)}
        order = (
            *shared,
            *(loop for _, loop in loops.outer),
            *loops.steps,
            *sorted(loops.lanes, key=first.__getitem__),
        )
        if order != loops.stage.loops:
            loops.stage.reorder(*order)
        if loops.lanes:
            loops.stage.vectorize(*order[-len(loops.lanes) :])

    def _dealt(self, stage: Stage, loops: Sequence[Loop]) -> tuple[Loop, Loop]:
        """In place of `loops`, one over the cores and one over the turns of each, for riders to sum along."""
        if len(loops) > 1:
            stage.reorder(*loops, *(each for each in stage.loops if each not in loops))
        turn, core = stage.split(reduce(stage.fuse, loops), self.choice.estimate.cores)
        return core, turn

    def _spread(self, root: _Loops) -> None:
        shape = self.shapes.of[self.group.root.label]
        if self.group.riders:
            core, turn = self._dealt(root.stage, [loop for _, loop in self.shared])
            root.stage.reorder(core, turn).parallel(core)
            root.outer[: len(self.shared)] = [(self.shared[0][0], turn)]
        elif not self.group.root.nest.parallel and any(shape.counts[n] > 1 for n in self.structure.parallel):
            with suppress(ScheduleError):  # A stage that the user joined to this one may forbid it.
                root.stage.parallel(*(loop for _, loop in self.shared))

    def _add(self, member: Member) -> None:
        if member.is_twin:
            self._mirror(member.sketches[0])
            return
        if member.kind == "sibling":
            self._join(member)
            return
        if member.kind == "open":
            site = self._site(self.structure.levels[member.label])
            if site is None:
                raise ScheduleError(f'There is no loop to compute "{member.label}" in')
            graph = self.schedule._plan.graph
            if member.is_output and not graph.is_output(graph.producer_of[member.tensors[0]]):
                self.schedule[member.label].store_root()
            self.schedule[member.label].compute_at(*site)
            if member.scan is not None and (outer := self._site(self.structure.top)):
                self.schedule[member.label].store_at(*outer)
        for sketch in reversed(member.sketches):
            self._arrange(sketch, self._cut(sketch))

    def _mirror(self, sketch: Sketch) -> None:
        """Give a twin the root stage's loops, and let it share all that are outside the tile."""
        root, stage = self.loops[self.group.root.label], self.schedule[sketch.label]
        own = dict(zip(self.group.root.nest.loops, stage.loops, strict=True))
        for step in self.schedule._plan.nest(root.stage.name).steps:
            assert isinstance(step, Split)
            own[step.outer], own[step.inner] = stage.split(own[step.old], step.factor)
        nest = self.schedule._plan.nest(root.stage.name)
        stage.reorder(*(own[loop] for loop in nest.loops)).vectorize(
            *(own[loop] for loop in nest.loops if loop in nest.tiled)
        )
        stage.compute_with(root.stage, root.outer[-1][1])
        self.loops[sketch.label] = _Loops(stage)

    def _join(self, member: Member) -> None:
        """Give the sibling one loop for each shared one: the same split, or a loop that runs once."""
        (sketch,), root = member.sketches, self.group.root
        stage, handles, shared = self.schedule[sketch.label], self._fused(sketch), []
        extents, sizes = self.shapes.of[sketch.label].extents, self.shapes.of[root.label].sizes
        for depth, _ in self.shared:
            position = self.structure.orders[root.label][depth - 1]
            own = member.shared.get(position)
            if own is not None and sketch.roles[own] == "kept":
                shared.append(handles[own])
                continue
            size = 2**30 if own is None else sizes[position]
            if own is None:
                own = min((n for n in range(len(handles)) if sketch.spreadable[n]), key=extents.__getitem__)
            outer, handles[own] = stage.split(
                handles[own], int(size if size < 2**30 else min(size, math.ceil(min(extents[own], size))))
            )
            shared.append(outer)
        shared = list(self._dealt(stage, shared)) if self.group.riders else shared
        stage = self.schedule[stage.rfactor(shared[0])] if member.is_rider else stage
        loops = self._cut(sketch, given=handles, label=stage.name)
        loops.outer = [each for each in loops.outer if each[1] not in shared]
        self._arrange(sketch, loops, shared)
        site = self._site(self.structure.top)
        if site is None:
            raise ScheduleError(f'There is no loop to share with "{sketch.label}"')
        stage.compute_with(*site)

    def _site(self, level: Level) -> tuple[Stage, Loop] | None:
        """The innermost loop that is there at or outside `level`."""
        while True:
            loops = self.loops[level.stage]
            if found := [loop for depth, loop in loops.outer if depth <= level.depth]:
                return loops.stage, found[-1]
            if level.stage == self.group.root.label:
                return None
            level = self.structure.levels[self.group.member_of[level.stage].label]

    def _stage_chunks(self, sketch: Sketch, loops: _Loops) -> None:
        """Steps work on chip: what a chunk of them reads and writes is copied as a whole."""
        if not loops.steps or not loops.outer:
            return
        shape = self.shapes.of[sketch.label]
        present = {*self.group.held, *self.staged, *(copy.source for copy in sketch.nest.copies)}
        for tensor in dict.fromkeys(pattern.tensor for pattern in sketch.patterns if not pattern.is_write):
            own = [pattern for pattern in sketch.patterns if pattern.tensor is tensor]
            nbytes = max(math.prod(shape.box(each, shape.tile)) * each.itemsize for each in own)
            is_one_box = len({pattern.indices for pattern in own}) == 1 or tensor not in sketch.stage.targets
            if tensor not in present and is_one_box and nbytes <= _LARGEST_WORKING_COPY:
                loops.stage.stage(self._name(tensor), "UB", at=loops.outer[-1][1])

    def _double_buffer(self) -> None:
        if self.choice.tiling.depth == 1 or any(
            sketch.nest.depths for sketch in self.group.sketches.values()
        ):
            return
        root, top = self.group.root.label, self.structure.top.depth
        counts, order = self.shapes.of[root].counts, self.structure.orders[root]
        is_repeated = math.prod(counts[n] for n in self.structure.parallel) > self.choice.estimate.cores
        repeating = [
            (depth, loop)
            for depth, loop in self.loops[root].outer
            if (counts[order[depth - 1]] > 1 or (self.group.riders and depth <= top))
            and (is_repeated or depth > top)
        ]
        if repeating:
            self.loops[root].stage.double_buffer(repeating[0][1], self.choice.tiling.depth)
        # A loop passes its depth on to those inside it, so only stages that stand outside need their own.
        marked = Level(root, repeating[0][0]) if repeating else None
        for label, loops in self.loops.items():
            if label != root and loops.outer and marked not in self.structure.path(label):
                loops.stage.double_buffer(loops.outer[0][1], self.choice.tiling.depth)

    def _name(self, tensor: Tensor) -> str:
        return label_of(self.schedule._plan.graph, tensor)
