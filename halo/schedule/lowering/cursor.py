"""Where lowering stands: in one stage's nest, and in the program that is being built."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from halo.lang.indexing import TRUE, at_most, index, is_loaded, mentions, poly
from halo.lang.nodes import Combiner, Node, Read, Variable, substitute
from halo.schedule.algorithm.regions import COORDINATES, Region, implied_interval, limits_of
from halo.schedule.algorithm.stages import Stage
from halo.schedule.facts import Facts
from halo.schedule.footprints import Limit, Sweep, facts_within
from halo.schedule.lowering.domain import Domain
from halo.schedule.nest import Nest
from halo.schedule.plan import Site


@dataclass(frozen=True)
class Place:
    """A point in the program: the loops and sites around it, and what holds there."""

    facts: Facts
    limits: tuple[Limit, ...] = ()
    parallel: frozenset[Node] = frozenset()
    sites: frozenset[Site] = frozenset()
    unrolled: int = 1  # How many times the code here is written out.

    def assuming(self, condition: Node) -> Place:
        return self if condition is TRUE else replace(self, facts=self.facts.assuming(condition))

    def within(self, limits: Sequence[Limit], *, parallel: bool = False) -> Place:
        spread = self.parallel.union(limit.variable for limit in limits) if parallel else self.parallel
        return replace(
            self, facts=facts_within(limits, self.facts), limits=(*self.limits, *limits), parallel=spread
        )

    def at(self, sites: Iterable[Site]) -> Place:
        return replace(self, sites=self.sites.union(sites))


@dataclass(frozen=True)
class Work:
    """What the tiles of a nest do, in terms of the stage's variables and loops."""

    role: Literal["compute", "init", "accumulate", "finish"]
    targets: tuple[Read, ...]
    values: tuple[Node, ...]
    combiner: Combiner | None = None
    # Parts that do not depend on these loops follow in a tile of their own.
    rest: tuple[frozenset[Variable], Work] | None = None


@dataclass(frozen=True)
class Cursor:
    """A stage with `loops` still to be opened. `work` is None until its accumulators are made."""

    stage: Stage
    nest: Nest
    region: Region
    is_root: bool
    loops: tuple[Variable, ...]
    domain: Domain = field(repr=False)
    work: Work | None

    @classmethod
    def start(cls, stage: Stage, nest: Nest, region: Region, facts: Facts, *, is_root: bool) -> Cursor:
        domain = Domain(steps=nest.steps)
        limits = limits_of(stage, region, False)
        for variable, first, last in limits:
            assert isinstance(variable, Variable) and first is not None and last is not None
            domain = domain.with_variable(variable, first, last + 1, "own")
        coordinates = dict(zip(COORDINATES, stage.indices, strict=False))
        needed = facts_within(limits, facts).reduced(region.needed)
        domain = domain.requiring(
            [*substitute([region.condition], coordinates), needed, stage.condition], "own"
        )
        domain = domain.requiring(hints(stage, region, stage.variables), "hint")
        targets = tuple(Read(target, stage.indices) for target in stage.targets)
        work = None if stage.reduction else Work("compute", targets, stage.values)
        return cls(stage, nest, region, is_root, nest.loops, domain, work)

    @property
    def needs_accumulators(self) -> bool:
        """Whether the next loop is the reduction's outermost, or opens a tile that holds it."""
        return self.work is None and self.loops[0] in self.nest.reducing | self.nest.tiled

    def promised(self) -> tuple[Node, ...]:
        """What holds once the next loop runs, if it is over a loaded range of the target's own indices."""
        stage, found = self.stage, []
        variable, *others = self.nest.origins(self.loops[0])
        if others or variable not in stage.ranges or stage.condition is not TRUE:
            return ()
        for position, extent in zip(stage.indices, stage.targets[0].shape or (), strict=False):
            if poly(position).coefficient(variable) == 1:
                ends = self.domain.evaluate(
                    [index(poly(position) - variable + end) for end in stage.ranges[variable]]
                )
                if any(map(is_loaded, ends)) and not any(mentions(end, self.domain.free) for end in ends):
                    found += [at_most(0, ends[0]), at_most(ends[1], extent)]
        return tuple(found)

    def skipping(self, loops: frozenset[Variable], work: Work) -> Cursor | None:
        """A cursor for `work` that leaves out `loops`; None if the others' ranges depend on them."""
        domain = self.domain.without(loops)
        kept = tuple(loop for loop in self.loops if loop not in loops)
        return None if domain is None else replace(self, loops=kept, domain=domain, work=work)


def hints(stage: Stage, region: Region, variables: Sequence[Variable]) -> list[Node]:
    """Bounds for the `RVar`s whose own are of no use once a `reorder` lifts them, or are loaded."""
    found = []
    for variable in variables:
        ends = stage.ranges.get(variable, ())
        if not any(is_loaded(end) or mentions(end, (*stage.variables, *stage.axes)) for end in ends):
            continue
        interval = Sweep(limits_of(stage, region, variable in stage.axes), Facts()).interval(variable)
        interval = interval.meet(implied_interval(stage, variable), Facts())
        found += [at_most(interval.first or variable, variable), at_most(variable, interval.last or variable)]
    return found
