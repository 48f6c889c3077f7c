"""How the axes of a tile are laid along M, N or K, and how nested repetitions become instructions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from halo.backend_ascend import program
from halo.lang.indexing import Index, Poly, ceildiv, constant, index, poly
from halo.lang.nodes import Variable
from halo.schedule.tiles import Axis


@dataclass(frozen=True)
class Dimension:
    """Each fractal holds `granule` successive points of `lane`.

    The fractals follow each other as the digits of a number do: `order` is outermost first, and the lane
    stands in it for its groups. A lane that ends inside a group leaves a hole there.
    """

    lane: Axis
    order: tuple[Axis, ...]
    granule: int

    @property
    def others(self) -> list[Axis]:
        return [axis for axis in self.order if axis.variable is not self.lane.variable]

    def count(self, axis: Axis) -> Poly:
        return ceildiv(axis.extent, self.granule if axis.variable is self.lane.variable else 1)

    def most(self, axis: Axis) -> int:
        return -(-axis.bound // (self.granule if axis.variable is self.lane.variable else 1))

    def pitch(self, axis: Axis) -> Poly:
        """The groups from one value of the digit `axis` to the next."""
        return math.prod(map(self.count, self.order[self.order.index(axis) + 1 :]), start=poly(1))

    @property
    def groups(self) -> Poly:
        return math.prod(map(self.count, self.order), start=poly(1))

    @property
    def padded(self) -> Poly:
        return self.groups * self.granule

    @property
    def capacity(self) -> int:
        """The most that `padded` can be."""
        return math.prod(map(self.most, self.order)) * self.granule


def unit_axis() -> Axis:
    """The lane of a dimension that the tile does not have, as in a product with a vector."""
    return Axis(Variable("unit"), index(1), 1)


@dataclass(frozen=True)
class Run:
    """`count` repetitions, at most `most`, each `source` and `target` further on than the last."""

    name: str
    count: Poly
    most: int
    source: Poly
    target: Poly


def coalesced(runs: Iterable[Run]) -> list[Run]:
    """The same repetitions in as few runs as possible."""
    left = [run for run in runs if run.most > 1]
    for inner in left:
        for outer in left:
            follows = (
                outer.source == inner.source * inner.count and outer.target == inner.target * inner.count
            )
            if outer is not inner and follows:
                both = Run(
                    inner.name, inner.count * outer.count, inner.most * outer.most, inner.source, inner.target
                )
                return coalesced(both if run is inner else run for run in left if run is not outer)
    return left


def take_longest(runs: list[Run], suits: Callable[[Run], bool] = lambda run: True) -> Run | None:
    """Remove and return the longest run that an instruction can do by itself."""
    longest = max(filter(suits, runs), key=lambda run: run.most, default=None)
    if longest:
        runs.remove(longest)
    return longest


def looped(
    runs: Sequence[Run],
    source: Index,
    target: Index,
    body: Callable[[Poly, Poly], Iterable[program.Statement]],
) -> program.Block:
    """Loops over `runs` around what `body` makes of the two offsets."""
    if not runs:
        return tuple(body(poly(source), poly(target)))
    run, counter = runs[0], Variable(runs[0].name)
    inner = looped(runs[1:], run.source * counter + source, run.target * counter + target, body)
    return (program.loop(counter, run.count, inner),)


def within(value: Index, least: int, most: int) -> bool:
    """Whether `value` is a constant in this range."""
    known = constant(value)
    return known is not None and least <= known <= most


def fields(name: str, *pairs: tuple[program.Argument, str]) -> program.Struct:
    """A parameter struct from its fields, each with its type."""
    return program.Struct(name, tuple(value for value, _ in pairs), tuple(dtype for _, dtype in pairs))
