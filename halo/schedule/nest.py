"""The loops of one stage: how they came from its variables, their order, and what is marked on them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from halo.errors import Location
from halo.lang.nodes import Tensor, Variable
from halo.schedule.algorithm.graph import unique
from halo.schedule.algorithm.stages import Alias, Stage


@dataclass(frozen=True)
class Split:
    """old = its start + factor * outer + inner."""

    old: Variable
    outer: Variable
    inner: Variable
    factor: int

    @property
    def used(self) -> tuple[Variable, ...]:
        return (self.old,)

    @property
    def made(self) -> tuple[Variable, ...]:
        return self.outer, self.inner


@dataclass(frozen=True)
class Fuse:
    """`fused` counts the pairs (outer, inner) in order, from 0."""

    outer: Variable
    inner: Variable
    fused: Variable

    @property
    def used(self) -> tuple[Variable, ...]:
        return self.outer, self.inner

    @property
    def made(self) -> tuple[Variable, ...]:
        return (self.fused,)


@dataclass(frozen=True)
class Skew:
    """skewed = inner + factor * outer. `outer` stays a loop."""

    outer: Variable
    inner: Variable
    skewed: Variable
    factor: int

    @property
    def used(self) -> tuple[Variable, ...]:
        return self.outer, self.inner

    @property
    def made(self) -> tuple[Variable, ...]:
        return (self.skewed,)


Step = Split | Fuse | Skew


@dataclass(frozen=True)
class Copy:
    """A `stage` directive. Without a `loop` the copy is made once on each core."""

    source: Tensor
    memory: Literal["UB", "L1", "L0A", "L0B"]
    loop: Variable | None
    location: Location | None


@dataclass(frozen=True)
class Nest:
    loops: tuple[Variable, ...]  # Outermost first.
    names: Mapping[Variable, str]  # Of former loops too.
    reducing: frozenset[Variable]  # Likewise: those that come from the reduction's axes.
    steps: tuple[Step, ...] = ()
    is_reordered: bool = False
    parallel: frozenset[Variable] = frozenset()
    cores: int | None = None
    tiled: frozenset[Variable] = frozenset()  # The loops that become instructions of `unit`.
    unit: Literal["scalar", "vector", "cube"] = "scalar"
    unrolled: frozenset[Variable] = frozenset()
    staggered: frozenset[Variable] = frozenset()
    depths: Mapping[Variable, int] = field(default_factory=dict)
    copies: tuple[Copy, ...] = ()
    locations: Mapping[str, Location | None] = field(default_factory=dict)  # By directive, of the last one.

    @classmethod
    def of(cls, stage: Stage) -> Nest:
        loops = (*stage.variables, *stage.axes)
        names: dict[Variable, str] = {}
        for variable in loops:
            names[variable] = unique(variable.name, names.values(), "_")
        return cls(loops, names, frozenset(stage.axes))

    @property
    def is_plain(self) -> bool:
        """Whether no directive has changed or marked a loop."""
        marks = (self.parallel, self.tiled, self.unrolled, self.depths, self.copies)
        return not self.steps and not self.is_reordered and not any(marks)

    @property
    def serial(self) -> tuple[Variable, ...]:
        """The loops outside the tile, parallel ones included."""
        return tuple(loop for loop in self.loops if loop not in self.tiled)

    def named(self, name: str) -> Variable | None:
        return next((loop for loop in self.loops if self.names[loop] == name), None)

    def name_of(self, variable: object) -> str | None:
        """What the user's `variable` is called here. Two may have one name, but two loops never do."""
        aliases = (each for each in self.names if isinstance(each, Alias) and each.original is variable)
        loop = variable if isinstance(variable, Variable) and variable in self.names else next(aliases, None)
        return None if loop is None else self.names[loop]

    def listed(self, loops: Iterable[Variable] | None = None) -> str:
        chosen = set(self.loops if loops is None else loops)
        return ", ".join(self.names[loop] for loop in self.loops if loop in chosen) or "none"

    def fresh(self, name: str) -> Variable:
        return Variable(unique(name, self.names.values(), "_"))

    def heir(self, loop: Variable) -> Variable | None:
        """The loop whose iterations are now those of `loop`; None if it was fused with an inner one."""
        for step in self.steps:
            if isinstance(step, Split) and loop is step.old:
                loop = step.inner
            elif not isinstance(step, Split) and loop is step.inner:
                loop = step.made[0]
        return loop if loop in self.loops else None

    def origins(self, loop: Variable) -> set[Variable]:
        """The variables of the stage that `loop` comes from."""
        found = {loop}
        for step in reversed(self.steps):
            if not found.isdisjoint(step.made):
                found.update(step.used)
        return found.difference(made for step in self.steps for made in step.made)

    def after(self, step: Step) -> Nest:
        """The nest with the loops that `step` makes in the place, and with the marks, of those it ends."""
        ended = (step.inner,) if isinstance(step, Skew) else step.used
        position = self.loops.index(ended[0])

        def inherited(marked: frozenset[Variable]) -> frozenset[Variable]:
            return marked.difference(ended).union(step.made) if marked.issuperset(ended) else marked

        depths = {step.made[-1] if loop in ended else loop: depth for loop, depth in self.depths.items()}
        return replace(
            self,
            loops=(*self.loops[:position], *step.made, *self.loops[position + len(ended) :]),
            names={**self.names, **{loop: loop.name for loop in step.made}},
            reducing=self.reducing | inherited(self.reducing),
            steps=(*self.steps, step),
            parallel=inherited(self.parallel),
            tiled=inherited(self.tiled),
            unrolled=inherited(self.unrolled),
            staggered=inherited(self.staggered),
            depths=depths,
        )
