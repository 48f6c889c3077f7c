"""What the iterations of some loops read through one tile, as a single box wherever they allow it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.nests import depends_on, facts_in, substituted, trips, variables_of
from halo.errors import CapacityError
from halo.lang.indexing import Index, Poly, at, at_most, choices, index, leaves, mentions, minimum, poly
from halo.lang.nodes import Node, Variable
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis, If, Loop


@dataclass(frozen=True)
class Region:
    """The box `axes`, once for each iteration of `repeated`.

    A loop that continues an axis of the tile lengthens that axis; any other that can becomes an axis of
    its own, in front. An extent may be 0 or less.
    """

    axes: tuple[Axis, ...]
    position: Mapping[Variable, Poly]  # Where the tile starts along each axis.
    origin: Mapping[Variable, Poly]  # Turns an expression over the tile into one over the box.
    repeated: tuple[Loop | If, ...] = ()
    counts: tuple[tuple[Loop, int], ...] = ()  # The repeated loops, each with its most iterations.

    @property
    def boxes(self) -> int:
        return math.prod(most for _, most in self.counts)

    @property
    def box_number(self) -> Poly:
        number = poly(0)
        for loop, most in self.counts:
            number = number * most + loop.variable - loop.start
        return number

    def over_box(self, node: Node) -> Node:
        return substituted([node], self.origin)[0]


class UnboundedRegion(CapacityError):
    def __init__(self, what: str, loop: Loop) -> None:
        name = loop.variable.name
        super().__init__(
            f'{what} spans the whole loop "{name}", whose length has no constant bound',
            f'Place it at "{name}" or further in, or bound the length with a split or with specialize.',
        )


def gather(
    what: str,
    signature: Sequence[Index],
    axes: Iterable[Axis],
    nest: Sequence[Loop | If],
    facts: Facts,
    *,
    granules: Mapping[Variable, int] | None = None,
    accept: Callable[[Region], bool] = lambda region: True,
) -> Region:
    """The region of a tile over `axes` inside `nest`; `facts` hold outside `nest`.

    Two points read the same if they agree in every index of `signature`. Tiles start on multiples of
    `granules` along those axes, and the box grows only as far as `accept` allows.
    """
    axes = tuple(axes)
    region = Region(axes, dict.fromkeys(variables_of(axes), poly(0)), {})
    for depth in reversed(range(len(nest))):
        control = nest[depth]
        if isinstance(control, If):
            region = replace(region, repeated=(control, *region.repeated))
            continue
        current = [at(each, region.origin) for each in signature]
        steers = any(control.variable in depends_on(inner) for inner in region.repeated)
        extents = [poly(axis.extent) for axis in region.axes]
        if not steers and not any(mentions(each, [control.variable]) for each in (*current, *extents)):
            continue
        outside = facts_in(nest[:depth], facts)
        most = outside.range(trips(control))[1]
        if most is None:
            raise UnboundedRegion(what, control)
        most = max(most, 1)
        options = [] if steers else _absorbing(region, control, most, current, granules or {}, outside)
        kept = replace(region, repeated=(control, *region.repeated), counts=((control, most), *region.counts))
        region = next((option for option in options if accept(option)), kept)
    return region


def _absorbing(
    region: Region,
    loop: Loop,
    most: int,
    signature: list[Poly],
    granules: Mapping[Variable, int],
    facts: Facts,
) -> list[Region]:
    """The larger boxes that would hold all iterations of `loop`, the best first."""
    variable, step = loop.variable, poly(loop.variable) - loop.start
    tied = [axis for axis in region.axes if variable in leaves(axis.extent)]
    options = []
    for axis in tied if len(tied) == 1 else [] if tied else region.axes:
        moved = {variable: poly(loop.start), axis.variable: step * axis.bound + axis.variable}
        if axis.bound % granules.get(axis.variable, 1) or any(at(each, moved) != each for each in signature):
            continue
        extent = _joint_extent(axis, loop, facts)
        if extent is not None:
            bound = min(axis.bound * most, max(facts.range(extent)[1] or axis.bound * most, axis.bound))
            longer = Axis(axis.variable, index(extent), bound)
            options.append(
                replace(
                    region,
                    axes=tuple(longer if each is axis else each for each in region.axes),
                    position={
                        **region.position,
                        axis.variable: region.position[axis.variable] + step * axis.bound,
                    },
                    origin=_then(region.origin, variable, poly(loop.start)),
                )
            )
    if not tied:
        added = Axis(Variable(variable.name), index(trips(loop)), most)
        origin = _then(region.origin, variable, poly(loop.start) + added.variable)
        position = {**region.position, added.variable: step}
        options.append(replace(region, axes=(added, *region.axes), position=position, origin=origin))
    return options


def _joint_extent(axis: Axis, loop: Loop, facts: Facts) -> Poly | None:
    """The length of the tiles of `loop` end to end, if all but the last are full."""
    before = (poly(loop.variable) - loop.start) * axis.bound
    ends = []
    for choice in choices("min", axis.extent):
        if choice.constant is not None and choice.constant >= axis.bound:
            continue
        if mentions(choice + before, [loop.variable]):
            return None
        ends.append(choice + before)
    for whole in choices("min", trips(loop) * axis.bound):
        if not any(facts.holds(at_most(end, whole)) for end in ends):
            ends.append(whole)
    return facts.simplify(minimum(*ends))


def _then(origin: Mapping[Variable, Poly], variable: Variable, value: Poly) -> dict[Variable, Poly]:
    return {**{old: at(new, {variable: value}) for old, new in origin.items()}, variable: value}
