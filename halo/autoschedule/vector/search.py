"""Finds the best tiling of a group, by walking downhill from a few good starts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from halo.autoschedule.vector.costs import Estimate, estimate
from halo.autoschedule.vector.groups import Group, Structure, Tiling
from halo.autoschedule.vector.shapes import balanced, count_of, filled
from halo.autoschedule.vector.spans import loop_extents

_MOST_ELEMENTS = 1 << 16
MOST_ROUNDS = 24
_MOST_HALVINGS = 3
_LONG = 3  # Times what the launch itself takes.
_MOST_DESCENTS, _PROMISING = 3, 1.3
_WORTHWHILE = 0.998
_OVERFLOW = 1e18  # More cycles than any tiling that fits.
# The elements of a first tile, and the most that its densest loop takes of them.
_STARTS = ((2, 2), (512, 512), (4096, 4096), (16384, 16384), (4096, 64), (8192, 128), (8192, 512))


@dataclass(frozen=True)
class Choice:
    """`cycles` is infinite unless the tiling fits."""

    group: Group
    tiling: Tiling
    estimate: Estimate
    cycles: float

    @property
    def structure(self) -> Structure:
        return self.group.structure(self.tiling.nested)


class Search:
    """`room` is the share of UB that the estimate may take."""

    def __init__(self, group: Group, room: float = 1.0) -> None:
        self.group, self.root = group, group.root
        setting = self.root.setting
        self._capacity = math.inf if group.is_foreign else setting.chip.memories["UB"] * room
        self.typical_extents, self._bounds = (
            [
                loop_extents(self.root.nest, self.root.variables, self.root.measures(scale).extents)[loop]
                for loop in self.root.nest.loops
            ]
            for scale in (setting.typical, setting.bounds)
        )
        self._open = [
            n
            for n in self.root.fill_order
            if self.root.roles[n] in ("lanes", "steps")
            and self._bounds[n] > 1
            and not self.root.single[n]
            and not self.root.taps[n]
        ]
        self._nestings = (False,) if group.structure(True) is group.structure(False) else (False, True)
        self._estimates: dict[Tiling, Estimate] = {}

    def best(self, start: Tiling | None = None, rounds: int = MOST_ROUNDS) -> Choice:
        """With no `rounds`, `start` stays if it can be made to fit."""
        if start and not rounds and len(start.sizes) == len(self._bounds):
            near = min(
                (self._shrunk(replace(start, nested=each)) for each in self._nestings), key=self._score
            )
            if self._score(near) < _OVERFLOW:
                return self.choice(near)
        starts = sorted(self._starts(start), key=self._score)
        distinct = {each.nested and rounds > 2: each for each in reversed(starts)}.values()
        return self.choice(min((self._descend(each, rounds) for each in distinct), key=self._score))

    def thorough(self, start: Tiling) -> Choice:
        """`best`, from several more starts if the launch is long enough to repay that."""
        found = self.best(start)
        if found.cycles < _LONG * found.estimate.pipes["launch"]:
            return found
        starts = sorted(dict.fromkeys(map(self._shrunk, self._starts(None))), key=self._score)
        near = [each for each in starts if self._score(each) < _PROMISING * found.cycles][:_MOST_DESCENTS]
        return self.choice(
            min((found.tiling, *(self._descend(each, MOST_ROUNDS) for each in near)), key=self._score)
        )

    def choice(self, tiling: Tiling) -> Choice:
        found = self._estimates.get(tiling)
        if found is None or not found.pipes:
            found = self._estimates[tiling] = estimate(self.group, tiling)
        return Choice(
            self.group, tiling, found, found.cycles if found.ub_bytes <= self._capacity else math.inf
        )

    def neighbours(self, tiling: Tiling) -> Iterator[Tiling]:
        for position in self._open:
            for size in self._sizes_near(tiling, position):
                yield self._sized(tiling, {position: size})
        yield from (replace(tiling, depth=each) for each in ((1, 4) if tiling.depth == 2 else (2,)))
        if self.group.members:
            yield from (
                replace(tiling, elements=each)
                for each in (tiling.elements // 2, tiling.elements * 2)
                if 64 <= each <= _MOST_ELEMENTS
            )
        if self.group.shared_inputs:
            yield replace(tiling, staged=not tiling.staged)

    def trades(self, tiling: Tiling) -> Iterator[Tiling]:
        """Tilings of about the same bytes in another shape, and those in which inner tiles grow along."""
        for position in self._open:
            larger = self._sized(tiling, {position: tiling.sizes[position] * 2})
            yield from [replace(larger, depth=2)] * (tiling.depth > 2)
            if self.group.members and tiling.elements < _MOST_ELEMENTS:
                yield replace(larger, depth=min(2, tiling.depth), elements=tiling.elements * 2)
        for grown, shrunk in itertools.permutations(self._open, 2):
            size = tiling.sizes[grown]
            if size < self._limit(grown) and tiling.sizes[shrunk] > 1:
                for factor in {2, min(self._limit(grown) / size, tiling.sizes[shrunk])}:
                    yield self._sized(tiling, {grown: size * factor, shrunk: tiling.sizes[shrunk] / factor})

    def _starts(self, start: Tiling | None) -> Iterator[Tiling]:
        extents = [
            min(self._limit(n), extent) if self.root.roles[n] != "tiled" else extent
            for n, extent in enumerate(self._bounds)
        ]
        for nested in self._nestings:
            if start and len(start.sizes) == len(extents):
                yield self._shrunk(replace(start, nested=nested))
            for elements, row in _STARTS:
                shorter = [
                    min(each, row) if [n] == self._open[:1] else each for n, each in enumerate(extents)
                ]
                sizes = self._in_order(
                    [int(min(each, 2**31)) for each in filled(self.root, shorter, elements)]
                )
                yield (tiling := Tiling(sizes, max(8192, elements), nested=nested))
                if self.group.shared_inputs and self._score(tiling) >= _OVERFLOW:
                    yield replace(tiling, staged=False)

    def _shrunk(self, tiling: Tiling) -> Tiling:
        """`tiling`, halved in the best ways until it fits."""
        for _ in range(_MOST_HALVINGS):
            if self._score(tiling) < _OVERFLOW:
                break
            halves = [
                self._sized(tiling, {n: tiling.sizes[n] / 2}) for n in self._open if tiling.sizes[n] > 1
            ]
            tiling = min([*halves, replace(tiling, elements=max(64, tiling.elements // 2))], key=self._score)
        return tiling

    def _descend(self, tiling: Tiling, rounds: int) -> Tiling:
        for _ in range(rounds):
            for moves in (self.neighbours, self.trades):
                better = min(moves(tiling), key=self._score, default=tiling)
                if self._score(better) < self._score(tiling) * _WORTHWHILE:
                    tiling = better
                    break
            else:
                break
        return tiling

    def _score(self, tiling: Tiling) -> float:
        found = self._estimates.get(tiling)
        if found is None:
            found = self._estimates[tiling] = estimate(self.group, tiling, self._capacity)
        # An overflow is scored by its size, so that the walk finds its way back.
        score = (
            _OVERFLOW * found.ub_bytes / self._capacity if found.ub_bytes > self._capacity else found.cycles
        )
        return math.inf if math.isnan(score) else score

    def _limit(self, position: int) -> float:
        """The largest size worth trying."""
        bound, typical = self._bounds[position], self.typical_extents[position]
        return (
            math.ceil(bound)
            if bound <= 2 * typical
            else max(math.ceil(typical), 64 * (position == self._open[0]) if self._open else 1)
        )

    def _sizes_near(self, tiling: Tiling, position: int) -> Iterator[float]:
        size = tiling.sizes[position]
        yield from (size * 2, size / 2, size * 1.3 + 1, size * 0.8, self._limit(position))
        parallel = self.group.structure(tiling.nested).parallel
        if position in parallel:  # Sizes that give every core the same number of tiles.
            cores = self.root.setting.chip.vector_cores
            others = math.prod(
                count_of(self.typical_extents[n], tiling.sizes[n]) for n in parallel if n != position
            )
            turns = math.ceil(others * count_of(self.typical_extents[position], size) / cores)
            for count in {each * cores // others for each in (turns - 1, turns, turns + 1)} - {0}:
                yield -math.ceil(self.typical_extents[position] / count)

    def _sized(self, tiling: Tiling, wanted: dict[int, float]) -> Tiling:
        """A negative size is a least one; any other is a most."""
        sizes = list(tiling.sizes)
        for position, size in wanted.items():
            is_lanes = self._is_dense(position)
            if abs(size) >= self._limit(position):
                sizes[position] = int(self._limit(position))
            elif size < 0:
                granule = next((each for each in (256, 64, 16) if is_lanes and -size >= 4 * each), 1)
                sizes[position] = math.ceil(-size / granule) * granule
            else:
                sizes[position] = balanced(self.typical_extents[position], max(1, size), is_lanes=is_lanes)
        return replace(tiling, sizes=tuple(sizes)) if self._in_order(sizes) == tuple(sizes) else tiling

    def _is_dense(self, position: int) -> bool:
        """Whether some access runs along this loop in memory."""
        origins = self.root.origins[position]
        return any(each.moving and not origins.isdisjoint(each.moving[-1]) for each in self.root.patterns)

    def _in_order(self, sizes: list[int]) -> tuple[int, ...]:
        """Where loops may not change places, one is in the tile only if all inside it are whole."""
        root = self.root
        cut = [n for n, each in enumerate(root.ordered) if each and sizes[n] < self._bounds[n]]
        return tuple(
            1 if root.ordered[n] and root.roles[n] != "tiled" and n < max(cut, default=0) else size
            for n, size in enumerate(sizes)
        )
