"""One stage as the search sees it: its loops, what may still be done with each, and its work."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from halo.autoschedule.labels import is_added
from halo.autoschedule.vector.remembering import remembered
from halo.autoschedule.vector.spans import Box, Scale, Span, Spans, span_of
from halo.autoschedule.vector.work import Arithmetic, Pattern, arithmetic_of, patterns_of, sliding_axes
from halo.chips import Chip
from halo.lang.indexing import is_loaded, leaves, mentions, poly
from halo.lang.nodes import Tensor, Variable
from halo.schedule.algorithm.regions import Region, implied_interval, limits_of, region_of
from halo.schedule.algorithm.stages import Stage
from halo.schedule.bands import Freedom, freedom_of
from halo.schedule.dependences import find_conflict
from halo.schedule.facts import Facts
from halo.schedule.footprints import Interval, Sweep, facts_within
from halo.schedule.nest import Nest, Skew
from halo.schedule.plan import Plan

# A "lanes" loop may go into the tile. A "steps" loop must run in order, but its data can be moved a chunk at
# a time. The user has made a "kept" loop one that stays a loop, and a "tiled" one part of the tile.
Role = Literal["lanes", "steps", "kept", "tiled"]

_MOST_TAPS = 64


@dataclass(frozen=True)
class Setting:
    """What all the sketches of one plan share."""

    chip: Chip
    typical: Scale
    bounds: Scale
    tilings: dict[object, Any] = field(default_factory=dict, compare=False)  # The searches made so far.


@dataclass(frozen=True)
class Measures:
    """A sketch's numbers at one scale."""

    extents: Spans  # Of its variables over the producer's whole region.
    spans: dict[Pattern, list[Span]]
    shapes: dict[Tensor, Box]


class Sketch:
    """`stage` has its inlined producers in it. `nest` is the user's, or that with dense loops fused."""

    def __init__(self, plan: Plan, stage: Stage, nest: Nest, setting: Setting) -> None:
        self.plan, self.stage, self.nest, self.setting = plan, stage, nest, setting
        self.label = stage.label
        given = plan.nest(stage.label)
        self.is_free = given.is_plain and not plan.users_of(stage.label) and len(plan.team(stage.label)) == 1
        self.variables = given.loops if given.is_plain else (*stage.variables, *stage.axes)
        self.patterns = patterns_of(stage, self.variables)
        self.is_fused = nest.steps != given.steps

        self.memo: dict[object, Any] = {}
        self.roles = self._roles()

    @cached_property
    def may_share(self) -> bool:
        """Whether other stages may join its parallel loops: it is free, or no more than partitioned."""
        plan, nest = self.plan, self.plan.nest(self.label)
        is_partitioned = nest.parallel == {self.stage.owner} and replace(nest, parallel=frozenset()).is_plain
        return self.is_free or (
            is_partitioned and not plan.users_of(self.label) and len(plan.team(self.label)) == 1
        )

    def with_nest(self, nest: Nest) -> Sketch:
        return Sketch(self.plan, self.stage, nest, self.setting)

    @cached_property
    def arithmetic(self) -> Arithmetic:
        return arithmetic_of(self.stage, self.variables, self.setting.chip)

    @cached_property
    def is_recurrence(self) -> bool:
        """Whether each step builds on an earlier one, at regular indices and with no reduction."""
        stage = self.stage
        is_regular = not stage.reduction and not stage.reductions and not any(map(is_loaded, stage.indices))
        return (
            is_regular and "steps" in self.roles and any(each.is_recurrent for each in self.arithmetic.groups)
        )

    @cached_property
    def reads_target(self) -> bool:
        return any(each.tensor in self.stage.targets and not each.is_write for each in self.patterns)

    @cached_property
    def origins(self) -> list[frozenset[int]]:
        """For each loop, the positions of the variables that it moves."""
        return [frozenset(map(self.variables.index, self.nest.origins(loop))) for loop in self.nest.loops]

    @cached_property
    def single(self) -> list[bool]:
        """For each loop, whether a tile takes one iteration.

        So it is if the loop moves another's range irregularly, is sifted by a partition, or is skewed.
        """
        lengths = [poly(stop) - start for start, stop in self.stage.ranges.values()]
        ends = [poly(end) for each in self.stage.ranges.values() for end in each if is_loaded(end)]
        moving = {
            leaf for each in (*lengths, *ends) for atom in each.atoms if atom.args for leaf in leaves(atom)
        }
        moving |= leaves(self.stage.condition)
        return [
            not moving.isdisjoint(self.nest.origins(loop)) or (self.is_skewed and role == "steps")
            for loop, role in zip(self.nest.loops, self.roles, strict=True)
        ]

    @cached_property
    def ragged(self) -> list[bool]:
        """For each loop, whether its range is loaded."""
        loaded = {each for each, ends in self.stage.ranges.items() if any(map(is_loaded, ends))}
        return [not loaded.isdisjoint(self.nest.origins(loop)) for loop in self.nest.loops]

    @cached_property
    def updating(self) -> list[Variable]:
        """The `RVar`s that an update runs over."""
        return [each for each in self.stage.variables if each in self.stage.ranges]

    @cached_property
    def freedom(self) -> Freedom | None:
        """Of those loops. For loops that the user has changed, each move is put to the test by itself."""
        stage, is_plain = self.plan.graph.stages[self.label], self.nest.is_plain
        is_recurrence = (
            stage.is_update and self.updating and not (stage.commutes or stage.owner or stage.reduction)
        )
        return freedom_of(self.plan.graph, stage, self.updating) if is_recurrence and is_plain else None

    @cached_property
    def is_skewed(self) -> bool:
        return any(isinstance(step, Skew) for step in self.nest.steps)

    @cached_property
    def ordered(self) -> list[bool]:
        """For each loop, whether it must keep its place among the others that must."""
        updating = {n for n, each in enumerate(self.stage.variables) if each in self.stage.ranges}
        is_bound = "steps" in self.roles and not (self.freedom and self.freedom.may_tile)
        return [
            self.nest.is_reordered or (is_bound and not each.isdisjoint(updating)) for each in self.origins
        ]

    @cached_property
    def taps(self) -> list[bool]:
        """For each loop, whether it is a short reduction over a window, which a tile unrolls in place."""
        bounds = self.measures(self.setting.bounds).extents
        windows = {
            n
            for each in self.patterns
            for position, moving in zip(each.indices, each.moving, strict=True)
            for n in moving
            if any(
                0 < abs(position.terms.get((self.variables[other],), 0)) < bounds[n]
                for other in moving
                if other != n
            )
        }
        short = [
            reducing
            and role == "lanes"
            and origins <= windows
            and all(bounds[n] <= _MOST_TAPS for n in origins)
            for reducing, role, origins in zip(self.reducing, self.roles, self.origins, strict=True)
        ]
        count = math.prod(
            bounds[n] for origins, each in zip(self.origins, short, strict=True) if each for n in origins
        )
        unrolls = (
            count <= _MOST_TAPS and self.is_free and not is_added(self.plan.graph, self.label, "partial")
        )
        return [each and unrolls for each in short]

    @cached_property
    def stepping(self) -> frozenset[int]:
        """The positions of the variables that a tile goes through one value at a time."""
        loops = zip(self.roles, self.taps, self.origins, strict=True)
        found = (n for role, is_tap, origins in loops if role == "steps" or is_tap for n in origins)
        return frozenset(() if self.is_skewed else found)

    @cached_property
    def reducing(self) -> list[bool]:
        return [loop in self.nest.reducing for loop in self.nest.loops]

    @cached_property
    def spreadable(self) -> list[bool]:
        """For each loop, whether it may be parallel."""
        nest = self.nest
        if nest.parallel:
            return [loop in nest.parallel for loop in nest.loops]
        # A parallel loop further in than a site would repeat what is computed there.
        sites = [nest.loops.index(loop) for loop in self.plan.users_of(self.label) if loop in nest.loops]
        reach = min(sites, default=len(nest.loops)) if self.label not in self.plan.partners else -1
        found = [
            position <= reach
            and loop not in nest.reducing | nest.unrolled | nest.tiled
            and self._is_legal(loop, "parallel")
            for position, loop in enumerate(nest.loops)
        ]
        return found if self.may_reorder else [all(found[: position + 1]) for position in range(len(found))]

    @property
    def may_reorder(self) -> bool:
        return not self.nest.is_reordered and not self.nest.tiled and "kept" not in self.roles

    @cached_property
    def dominant(self) -> Pattern:
        """The access that decides which way the lanes run: the write, or a reduction's widest read."""
        inner = [each for each in self.patterns if each.in_reduction and not each.is_write]
        write = next(each for each in self.patterns if each.is_write)
        return max(inner, key=lambda each: len(each.variables), default=write)

    @cached_property
    def by_stride(self) -> list[int]:
        """The positions of the variables, from the one that is densest in the dominant access."""

        def key(position: int) -> tuple[float, float, int]:
            for axis in reversed(range(len(self.dominant.indices))):
                if position in self.dominant.moving[axis]:
                    stride = self.dominant.indices[axis].terms.get((self.variables[position],), 1)
                    return -axis, abs(stride), -self.measures(self.setting.typical).extents[position]  # type: ignore[return-value]
            return 1, 0, -position

        return sorted(range(len(self.variables)), key=key)

    @cached_property
    def fill_order(self) -> list[int]:
        """The positions of the loops, in the order in which a tile takes them in."""
        positions = range(len(self.nest.loops))
        if self.nest.is_reordered:
            return list(reversed(positions))
        return sorted(
            positions,
            key=lambda n: (
                self.roles[n] == "steps",
                -n if self.roles[n] == "steps" else min(map(self.by_stride.index, self.origins[n])),
                -n,
            ),
        )

    @cached_property
    def tensors(self) -> frozenset[Tensor]:
        return frozenset(pattern.tensor for pattern in self.patterns)

    @cached_property
    def sliding(self) -> list[bool]:
        """For each loop, whether it is a reduction's whose start moves with the stage's variables."""
        axes = sliding_axes(self.stage)
        return [loop in axes for loop in self.nest.loops]

    @remembered
    def measures(self, scale: Scale) -> Measures:
        graph = self.plan.graph
        region = region_of(self.stage.targets[0], graph)
        shapes = {
            tensor: tuple(_length(each, scale) for each in region_of(tensor, graph).box)
            for tensor in self.tensors
        }
        spans = {
            each: [span_of(position, self.variables, scale) for position in each.indices]
            for each in self.patterns
        }
        extents = tuple(max(1, self._extent(variable, region, scale)) for variable in self.variables)
        return Measures(extents, spans, shapes)

    @remembered
    def box(self, scale: Scale, pattern: Pattern, spans: Spans) -> Box:
        """What `pattern` reaches while the variables cover `spans`."""
        measures, box = self.measures(scale), []
        for span, gaps, whole in zip(
            measures.spans[pattern], pattern.gaps, measures.shapes[pattern.tensor], strict=True
        ):
            extent = span(spans)
            if gaps:
                extent += sum(min(gap, max(extent, 8)) for gap in gaps)
            box.append(1 if whole < 1 else extent if extent < whole else whole)
        return tuple(box)

    def _extent(self, variable: Variable, region: Region, scale: Scale) -> float:
        if variable in self.stage.plain:
            return _length(region.box[self.stage.plain[variable]], scale)
        start, stop = self.stage.ranges[variable]
        length = poly(stop) - start
        if leaves(length).isdisjoint(self.variables) and not is_loaded(length):
            return scale.most(length)
        limits = limits_of(self.stage, region, True)
        if scale.sizes is None:
            return replace(scale, facts=facts_within(limits, scale.facts)).most(length)
        longest = Sweep(limits, Facts()).interval(length).last
        if longest is not None:
            return scale.most(longest)
        # Loaded ranges that follow each other share the axis between them.
        sharing = [each for each in self.variables if is_loaded(start) and each in leaves(start)]
        whole = _length(implied_interval(self.stage, variable), scale)
        return whole / math.prod(max(1, self._extent(each, region, scale)) for each in sharing)

    def _roles(self) -> list[Role]:
        nest = self.nest
        if nest.tiled:
            return ["tiled" if loop in nest.tiled else "kept" for loop in nest.loops]
        anchors = [
            nest.loops.index(loop)
            for loop in (*nest.parallel, *self.plan.users_of(self.label))
            if loop in nest.loops
        ]
        if partner := self.plan.partners.get(self.label):
            site = self.plan.current(partner.site)
            anchors.append(self.plan.nest(site.stage).loops.index(site.loop))
        return [
            "kept"
            if position <= max(anchors, default=-1) or loop in nest.unrolled or loop in nest.depths
            else "lanes"
            if self._is_legal(loop, "vector")
            else "steps"
            for position, loop in enumerate(nest.loops)
        ]

    def _is_legal(self, loop: Variable, use: Literal["parallel", "vector"]) -> bool:
        stage, nest = self.plan.graph.stages[self.label], self.nest
        if loop in nest.reducing or nest.origins(loop) <= set(stage.plain):
            return True
        ends = [end for each in nest.origins(loop) for end in stage.ranges.get(each, ())]
        if use == "parallel" and any(mentions(end, stage.variables) for end in ends):
            return False
        if self.freedom and (use == "parallel" or loop in self.freedom.parallel):
            return loop in self.freedom.parallel
        others = tuple(each for each in nest.loops if each is not loop)
        trial = replace(nest, loops=(*others, loop), tiled=frozenset([loop]), is_reordered=True)
        if use == "parallel":
            trial = replace(nest, loops=(loop, *others), parallel=frozenset([loop]), is_reordered=True)
        return find_conflict(self.plan.graph, stage, trial) is None


def _length(interval: Interval, scale: Scale) -> float:
    if interval.is_bounded:
        return max(1, scale.most(interval.extent))  # An empty axis is priced as one element.
    return math.inf if scale.sizes is None else scale.most(Variable("unknown"))
