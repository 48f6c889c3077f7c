"""The parts of a tensor that a block reads, as a short list of boxes that can be held on chip."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from halo.errors import CapacityError, Location
from halo.lang.indexing import (
    Index,
    Poly,
    address,
    all_of,
    at_most,
    index,
    is_loaded,
    is_op,
    leaves,
    mentions,
    poly,
)
from halo.lang.nodes import Node, Read, Tensor, Variable, walk
from halo.lang.text import describe
from halo.schedule.algorithm.graph import Graph
from halo.schedule.algorithm.regions import COORDINATES, Region, region_of
from halo.schedule.conditions import ALWAYS
from halo.schedule.facts import Facts
from halo.schedule.footprints import Interval, Sweep, hull
from halo.schedule.lowering.statements import Use, written_by
from halo.schedule.tiles import Block, Buffer, If

T = TypeVar("T")


@dataclass(frozen=True)
class View:
    """A region with the axes in `merged` made one, so that a run across its rows is a box."""

    region: Region
    merged: range = range(0)

    @property
    def box(self) -> tuple[Interval, ...]:
        if not self.merged:
            return self.region.box
        return self._spliced(
            self.region.box, [Interval(poly(0), math.prod(self._extents, start=poly(1)) - 1)]
        )

    def indices(self, original: Sequence[Index]) -> tuple[Poly, ...]:
        indices = tuple(map(poly, original))
        if not self.merged:
            return indices
        relative = [indices[axis] - self.region.box[axis].ends[0] for axis in self.merged]
        return self._spliced(indices, [address(relative, self._extents)])

    def original(self, indices: Sequence[Poly]) -> tuple[Poly, ...]:
        if not self.merged:
            return tuple(indices)
        rest, parts = indices[self.merged.start], []
        for axis, extent in reversed(list(zip(self.merged, self._extents, strict=True))):
            parts.append(
                self.region.box[axis].ends[0] + (rest if axis == self.merged.start else rest % extent)
            )
            rest //= extent
        return *indices[: self.merged.start], *reversed(parts), *indices[self.merged.start + 1 :]

    def part(self, box: Sequence[Interval]) -> Region:
        """The points of the region that lie in `box`, a box of this view."""
        if not self.merged:
            return replace(self.region, box=tuple(box))
        start = self.merged.start
        first, last = box[start].ends
        rows = Interval(*(self.original([*[poly(0)] * start, end])[start] for end in (first, last)))
        whole = self.region.box[start + 1 : self.merged.stop]
        flat = self.indices(COORDINATES[: len(self.region.box)])[start]
        condition = all_of([self.region.condition, at_most(first, flat), at_most(flat, last)])
        return replace(self.region, box=(*box[:start], rows, *whole, *box[start + 1 :]), condition=condition)

    @property
    def _extents(self) -> list[Poly]:
        return [self.region.box[axis].extent for axis in self.merged]

    def _spliced(self, items: Sequence[T], middle: list[T]) -> tuple[T, ...]:
        return *items[: self.merged.start], *middle, *items[self.merged.stop :]


@dataclass(frozen=True)
class Patch:
    """A box of `view` that holds the elements `reads`. A size is None where it has no constant bound."""

    view: View
    box: tuple[Interval, ...]
    sizes: tuple[int | None, ...]
    reads: frozenset[Read]

    @classmethod
    def of(cls, view: View, box: Sequence[Interval], reads: frozenset[Read], facts: Facts) -> Patch:
        most = [facts.range(interval.extent)[1] if interval.is_bounded else None for interval in box]
        return cls(view, tuple(box), tuple(None if each is None else max(each, 1) for each in most), reads)

    @property
    def volume(self) -> float:
        return math.prod(math.inf if size is None else size for size in self.sizes)

    def buffer(self, tensor: Tensor, directive: str, location: Location | None) -> Buffer:
        """Room on chip for this part of `tensor`, which `directive` asked for."""
        for axis, (size, interval) in enumerate(zip(self.sizes, self.box, strict=True)):
            if size is None:
                extent = describe(interval.extent.node) if interval.is_bounded else "any number of"
                raise CapacityError(
                    f'{directive} needs a part of "{tensor.name}" that has no constant size',
                    f"One iteration needs {extent} elements along axis {axis}, and on-chip memory is "
                    "planned when the kernel is built.",
                    "Split the loop along that axis and use its outer part, bound the size with specialize, "
                    "or leave it in global memory.",
                    location=location,
                )
        shape = tuple(index(size or 1) for size in self.sizes)
        return Buffer(tensor.name, shape, tensor.dtype, location=location)

    def offsets(self, original: Sequence[Node]) -> list[Node]:
        """Where an element lies in a buffer that holds the box."""
        return [
            index(each - interval.ends[0])
            for each, interval in zip(self.view.indices(original), self.box, strict=True)
        ]


def find_patches(
    uses: Sequence[Use],
    body: Block,
    graph: Graph,
    facts: Facts,
    whole_axes: frozenset[int] = frozenset(),
    *,
    single: bool = False,
    view: View | None = None,
) -> list[Patch]:
    """Boxes that hold all that `uses` read while `body` runs once. They span `whole_axes` entirely."""
    view = view or _view(uses, region_of(uses[0].element.source, graph), whole_axes)
    sweeps: dict[object, Sweep] = {}
    boxes: dict[Read, list[tuple[Interval, ...]]] = {}
    for use in uses:
        key = (id(use.statement), use.cases if any(map(is_loaded, use.element.args)) else None)
        if key not in sweeps:
            sweeps[key] = Sweep(use.limits, facts, _Settled(use, body, graph, facts))
        intervals = [sweeps[key].interval(position) for position in view.indices(use.element.args)]
        boxes.setdefault(use.element, []).append(tuple(intervals))
    groups = _groups({read: _hull(each, facts) for read, each in boxes.items()}, facts, single)
    trusted = all(use.cases == ALWAYS for use in uses)
    patches = []
    for box, reads in groups:
        clipped = [
            _clipped(interval, whole, facts, trusted) for interval, whole in zip(box, view.box, strict=True)
        ]
        spanned = [
            view.box[axis] if axis in whole_axes else interval for axis, interval in enumerate(clipped)
        ]
        patches.append(Patch.of(view, spanned, reads, facts))
    return patches


def _clipped(interval: Interval, whole: Interval, facts: Facts, trusted: bool) -> Interval:
    # A loaded index that breaks the caller's promise must reach the simulator as it is.
    if (
        trusted
        and interval.is_bounded
        and is_loaded(interval.ends[0])
        and interval.extent.constant is not None
    ):
        return interval
    return interval.meet(whole, facts)


class _Settled:
    """Tells whether a value that an index loads can also be loaded ahead of the body."""

    def __init__(self, use: Use, body: Block, graph: Graph, facts: Facts) -> None:
        self._body, self._graph, self._facts = body, graph, facts
        self._guards = [part for case in use.cases for part in case]
        self._guards += [statement.condition for statement in use.path if isinstance(statement, If)]

    def __call__(self, read: Read) -> bool:
        if read.source in written_by(*self._body):
            return False
        variables = [leaf for leaf in leaves(read) if isinstance(leaf, Variable)]
        if isinstance(read.source, Buffer) or not any(mentions(guard, variables) for guard in self._guards):
            return True
        return all(
            interval.is_bounded
            and self._facts.holds(all_of([at_most(interval.ends[0], each), at_most(each, interval.ends[1])]))
            for each, interval in zip(read.args, region_of(read.source, self._graph).box, strict=True)
        )


def _view(uses: Sequence[Use], region: Region, whole_axes: frozenset[int]) -> View:
    """The view that takes the most remainders of fused loops out of the indices."""

    def remainders(view: View) -> int:
        return sum(
            is_op(node, "mod", "floordiv") and mentions(node, [limit.variable for limit in use.limits])
            for use in uses
            for node in walk(each.node for each in view.indices(use.element.args))
        )

    plain = View(region)
    if whole_axes or not region.is_bounded:
        return plain
    if not any(
        is_op(atom, "mod") for use in uses for position in use.element.args for atom in poly(position).atoms
    ):
        return plain
    ranges = (range(first, last + 1) for first, last in itertools.combinations(range(len(region.box)), 2))
    return min([plain, *(View(region, merged) for merged in sorted(ranges, key=len))], key=remainders)


def _hull(boxes: Sequence[Sequence[Interval]], facts: Facts) -> tuple[Interval, ...]:
    return tuple(hull(intervals, facts) for intervals in zip(*boxes, strict=True))


_Group = tuple[tuple[Interval, ...], frozenset[Read]]


def _groups(boxes: dict[Read, tuple[Interval, ...]], facts: Facts, single: bool) -> list[_Group]:
    """Reads share a box where that wastes little: two distant windows stay apart."""
    alike: dict[tuple[Interval, ...], list[Read]] = {}
    for read, box in boxes.items():
        alike.setdefault(box, []).append(read)
    if single or len(alike) == 1:
        return [(_hull(list(alike), facts), frozenset(boxes))]
    groups: list[_Group] = []
    for box, reads in alike.items():
        group = (box, frozenset(reads))
        for other in list(groups):
            if _belong_together(group[0], other[0], facts):
                groups.remove(other)
                group = (_hull([other[0], group[0]], facts), group[1] | other[1])
        groups.append(group)
    return groups


def _belong_together(first: Sequence[Interval], second: Sequence[Interval], facts: Facts) -> bool:
    def volume(box: Sequence[Interval]) -> float:
        sizes = (facts.range(each.extent)[1] if each.is_bounded else None for each in box)
        return math.prod(math.inf if size is None else max(size, 1) for size in sizes)

    return volume(_hull([first, second], facts)) <= 1.5 * (volume(first) + volume(second)) + 32
