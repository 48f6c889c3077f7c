"""Stages, and the producers that they belong to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from halo.errors import Location
from halo.lang.indexing import TRUE, all_of, at_most, less, mentions
from halo.lang.nodes import Combiner, Node, Read, Tensor, Variable
from halo.schedule.conditions import Cases, flatten, guarded_reads


class Alias(Variable):
    """A reduction's own variable in place of the user's, by which directives can still name it."""

    original: Variable

    def __new__(cls, original: Variable) -> Self:
        return cls._intern(object(), original.dtype, name=original.name, bounds=None, original=original)


@dataclass(frozen=True)
class Reduction:
    """The tuple `values` combined over `axes`. The stage's values see the outcome as `results`.

    Only the points that meet `condition` take part. `guard` holds wherever the outcome is used: it keeps
    reads in bounds, and may be ignored where they are so anyway.
    """

    combiner: Combiner
    values: tuple[Node, ...]
    axes: tuple[Variable, ...]
    results: tuple[Variable, ...]
    condition: Node = TRUE
    guard: Node = TRUE


class Access(NamedTuple):
    element: Read
    cases: Cases  # When it happens, within the stage's ranges.
    is_write: bool
    in_reduction: bool


@dataclass(frozen=True, eq=False)
class Stage:
    """One definition: `targets[indices] = values`, for all `variables` in order.

    A variable with an entry in `ranges` is an `RVar`; any other stands bare in `indices` and runs over
    the producer's region. `ranges` has the (start, stop) of the reduction's axes too.
    """

    label: str
    spelling: str  # How a schedule reaches it, such as s["y"].update(0).
    producer: str
    targets: tuple[Tensor, ...]
    indices: tuple[Node, ...]
    values: tuple[Node, ...]
    variables: tuple[Variable, ...]
    ranges: Mapping[Variable, tuple[Node, Node]] = field(default_factory=dict)
    reduction: Reduction | None = None
    is_update: bool = False
    commutes: bool = False  # An update that only combines into its target, so that its order is free.
    is_atomic: bool = False  # Several cores may add into one element.
    reductions: tuple[str, ...] = ()  # The labels of those that became stages of their own.
    owner: Variable | None = None  # Of a partitioned update: the part that `condition` gives an iteration to.
    condition: Node = TRUE
    formula: str = ""
    location: Location | None = None

    @property
    def axes(self) -> tuple[Variable, ...]:
        return self.reduction.axes if self.reduction else ()

    @cached_property
    def plain(self) -> dict[Variable, int]:
        """The position in `indices` of each `Var`."""
        return {each: self.indices.index(each) for each in self.variables if each not in self.ranges}

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        outer = [*self.values, *self.indices, *self._ends(self.variables)]
        found = [Access(read, cases, False, False) for read, cases in guarded_reads(outer)]
        found += [Access(Read(target, self.indices), ((),), True, False) for target in self.targets]
        if self.reduction:
            limits = (*flatten(self.reduction.guard), *flatten(self.reduction.condition))
            for read, cases in guarded_reads([self.reduction.guard]):
                found.append(Access(read, cases, False, False))
            for read, cases in guarded_reads([*self._ends(self.axes), self.reduction.condition]):
                guarded = tuple((*case, *flatten(self.reduction.guard)) for case in cases)
                found.append(Access(read, guarded, False, mentions(read, self.axes)))
            for read, cases in guarded_reads(self.reduction.values):
                found.append(Access(read, tuple((*case, *limits) for case in cases), False, True))
        return tuple(found)

    @cached_property
    def sources(self) -> tuple[Tensor, ...]:
        """What it reads, its own targets included."""
        return tuple(dict.fromkeys(each.element.source for each in self.accesses if not each.is_write))

    def in_range(self, variables: Iterable[Variable]) -> Node:
        """The condition that each `RVar` among `variables` lies in its range."""
        ranged = [(each, *self.ranges[each]) for each in variables if each in self.ranges]
        return all_of(all_of([at_most(start, each), less(each, stop)]) for each, start, stop in ranged)

    def mapped(self, change: Callable[[Sequence[Node]], Sequence[Node]]) -> Stage:
        """The stage with `change` applied to all its expressions, in one call."""
        reduction = self.reduction
        inner = (*reduction.values, reduction.condition, reduction.guard) if reduction else ()
        old = (self.condition, *self.indices, *self.values, *self._ends(tuple(self.ranges)), *inner)
        changed = tuple(change(old))
        if changed == old:
            return self
        new = iter(changed[1:])
        indices, values = (tuple(next(new) for _ in each) for each in (self.indices, self.values))
        ranges = {variable: (next(new), next(new)) for variable in self.ranges}
        if reduction:
            *parts, condition, guard = new
            reduction = replace(reduction, values=tuple(parts), condition=condition, guard=guard)
        return replace(
            self, indices=indices, values=values, ranges=ranges, reduction=reduction, condition=changed[0]
        )

    def _ends(self, variables: Sequence[Variable]) -> Iterator[Node]:
        return (end for variable in variables for end in self.ranges.get(variable, ()))


@dataclass(frozen=True, eq=False)
class Producer:
    """A `Func`, or a reduction with a tensor for each part. It is placed as a whole."""

    label: str
    tensors: tuple[Tensor, ...]
    stages: tuple[Stage, ...]
    start: Tensor | None = None  # The input that it starts as, if its first stage is an update.
    is_pinned: bool = False  # A reduction that reads the Func whose update it is part of.
    written_back: str | None = None  # The producer that it copies out, and whose region it has.

    @property
    def shape(self) -> tuple[Node, ...] | None:
        return self.tensors[0].shape

    @property
    def rank(self) -> int:
        return len(self.stages[0].indices)

    @property
    def has_updates(self) -> bool:
        return self.stages[-1].is_update

    @cached_property
    def whole_axes(self) -> frozenset[int]:
        """The axes along which an update may touch any element, so that no part can be computed alone."""
        return frozenset(
            axis for stage in self.stages for axis in range(self.rank) if axis not in stage.plain.values()
        )
