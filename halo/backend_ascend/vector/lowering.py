"""One tile as instructions: read, compute, reduce, write. Where layouts compete, the cheapest is kept."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from halo.backend_ascend.memory.plan import SELECT_RESERVE
from halo.backend_ascend.program import Block, round_up
from halo.backend_ascend.vector.access import Affine, affine, buffer_of
from halo.backend_ascend.vector.computing.evaluation import same_place
from halo.backend_ascend.vector.instructions.code import Code
from halo.backend_ascend.vector.instructions.transfers import LONGEST_PACKED
from halo.backend_ascend.vector.needs import Needs, needs_of
from halo.backend_ascend.vector.reading.reader import Reader
from halo.backend_ascend.vector.reducing.reductions import halves_lanes, reduce_tile
from halo.backend_ascend.vector.reducing.trees import detached
from halo.backend_ascend.vector.shapes.layouts import Layouts, granule_of
from halo.backend_ascend.vector.strided import Frame, Space, Strided, restricted, variables_of, without
from halo.backend_ascend.vector.writing import stores
from halo.backend_ascend.vector.writing.scalars import as_scalars, store_scalars
from halo.backend_ascend.vector.writing.scatters import adds_in_flight, scatter_sum
from halo.chips import Chip
from halo.lang.indexing import any_of, is_loaded, less
from halo.lang.nodes import Node, Read, Variable, reads_in
from halo.lang.operations import cast
from halo.schedule.facts import Facts
from halo.schedule.tiles import Tile

_NARROW = 16  # Lanes. With no more than these, another axis may make better ones.
_DEFINITION = re.compile(r"\.(update|reduction)\(\d+\)")  # Temporaries are named after the Func alone.
_OVERLAP = 0.25  # What the pipes that are not the busiest count for.


@dataclass(frozen=True)
class Lowered:
    """`reading` reads all that the tile reads. If it was asked to, it writes nothing but temporaries."""

    code: Code
    reading: Block
    writing: Block

    @property
    def cost(self) -> float:
        cycles = self.code.cycles.values()
        return max(cycles, default=0) + _OVERLAP * sum(cycles)

    def needs(self) -> Needs:
        return needs_of(self.code, self.reading + self.writing)


def lower(tile: Tile, layouts: Layouts, chip: Chip, facts: Facts, writes_last: bool) -> Lowered:
    """`facts` hold at the points of `tile`. With `writes_last`, other pieces read what it writes."""
    if tile.combiner and not tile.reduced and not adds_in_flight(tile):
        values = tile.values if tile.fresh else _accumulated(tile, tile.values)
        tile = replace(tile, values=values, combiner=None)
    options, name = [], _DEFINITION.sub("", tile.stage)
    written = {target.source for target in tile.targets}
    is_step = any(read.source in written and read not in tile.targets for read in reads_in(*tile.values))
    for frame, packed in _strategies(tile, layouts):
        reader = Reader(Code(chip, facts, name, is_step), frame, layouts, tile, packed)
        options.append(_lower(reader, tile, writes_last))
    return options[0] if len(options) == 1 else _best(options, chip.memories["UB"] - layouts.nbytes)


def _best(options: list[Lowered], room: int) -> Lowered:
    """The fastest of those that are likely to fit with double buffering; failing that, the smallest."""

    def rank(option: Lowered) -> tuple[int, float]:
        copied, others = option.needs()
        return max(room, 2 * copied + others + SELECT_RESERVE), option.cost

    return min(options, key=rank)


def _accumulated(tile: Tile, values: tuple[Node, ...]) -> tuple[Node, ...]:
    assert tile.combiner is not None
    if not tile.fresh:
        held = [
            cast(target, part.dtype) for target, part in zip(tile.targets, tile.combiner.left, strict=True)
        ]
        values = tile.combiner.apply(held, values)
    return tuple(cast(value, target.dtype) for value, target in zip(values, tile.targets, strict=True))


def _lower(reader: Reader, tile: Tile, writes_last: bool) -> Lowered:
    code = reader.code
    if adds_in_flight(tile):
        scatter_sum(reader, tile)
        return Lowered(code, code.take(), ())
    if scalars := as_scalars(reader, tile):
        store_scalars(reader, tile, scalars)
        return Lowered(code, code.take(), ())
    space = without(reader.frame.axes, tile.reduced)
    places = [stores.place_of(reader, target) for target in tile.targets]
    into = [None if writes_last else _direct(reader, tile, target, space) for target in tile.targets]
    if tile.combiner is None:
        values = reader.compute(tile.values, into)
    else:
        parts = reduce_tile(reader, tile, into[0] if tile.fresh else None)
        holders = tuple(Variable("reduced", dtype=part.dtype) for part in tile.combiner.right)
        bound: dict[Node, Strided] = dict(zip(holders, parts, strict=True))
        values = reader.evaluate(_accumulated(tile, holders), bound, into, replace(reader.frame, axes=space))
    written = [
        reader.layouts.start(buffer_of(each)) for each in tile.targets if buffer_of(each).memory == "UB"
    ]
    values = [
        value if place and same_place(value, place) else detached(reader, space, value, written)
        for value, place in zip(values, into, strict=True)
    ]
    reading = code.take()
    for target, place, value in zip(tile.targets, places, values, strict=True):
        stores.store(reader, tile, space, target, place, value)
    return Lowered(code, reading, code.take())


def _direct(reader: Reader, tile: Tile, target: Read, space: Space) -> Strided | None:
    """The target, if the last operation can write it without spoiling what it still has to read."""
    elements = stores.direct_target(reader, target, space)
    others = [
        each
        for each in reads_in(*tile.targets, *tile.values)
        if each.source is target.source and each is not target
    ]
    return elements if elements and all(_is_apart(reader, each, elements, space) for each in others) else None


def _is_apart(reader: Reader, read: Read, elements: Strided, space: Space) -> bool:
    """Whether `read` lies wholly before or after `elements`, as the last step of a scan does."""
    place = affine(reader.layouts.address_of(read), reader.variables)
    if place.irregular or place.strides != elements.strides or is_loaded(place.offset):
        return False
    distance, reach = place.offset - elements.offset, elements.reach(space)[1]
    return reader.code.facts.holds(any_of([less(reach, distance), less(distance, -reach)]))


def _strategies(tile: Tile, layouts: Layouts) -> Iterator[tuple[Frame, bool]]:
    """The orders of the axes that are worth trying, and whether to pack narrow rows for their copies."""
    variables, granule = variables_of(tile.axes), granule_of(tile)
    if len(tile.axes) < 2:
        yield Frame(tile.axes, granule), False
        return
    places = {
        read: affine(layouts.address_of(read), variables) for read in reads_in(*tile.targets, *tile.values)
    }
    sizes = {
        read: _points(restricted(tile.axes, {*place.strides, *place.irregular}))
        for read, place in places.items()
    }
    large = {read: place for read, place in places.items() if 2 * sizes[read] > max(sizes.values())}
    orders: dict[Variable, Space] = {}
    for place in large.values():
        order = tuple(sorted(tile.axes, key=lambda axis: -(place.distance(axis.variable) or math.inf)))
        if place.distance(order[-1].variable) <= _NARROW:
            orders.setdefault(order[-1].variable, order)
    first = next(iter(orders.values()), tile.axes)
    orders.setdefault(first[-1].variable, first)
    # Halving the lanes leaves ever more of them idle, as rows that are short to begin with do.
    halved = tile.combiner and first[-1].variable in tile.reduced and halves_lanes(tile.combiner)
    longest = max(first[:-1], key=lambda axis: axis.bound)
    if (halved and longest.bound >= _NARROW) or (first[-1].bound <= _NARROW and longest.bound >= 2 * _NARROW):
        orders.setdefault(longest.variable, (*without(first, {longest.variable}), longest))
    packable = any(
        buffer_of(read).memory == "GM" and _is_packable(tile, place, granule)
        for read, place in places.items()
    )
    for order in orders.values():
        frame = Frame(order, granule, _pitches(order, granule, large))
        yield from ((frame, packed) for packed in ((False, True) if packable else (False,)))


def _points(space: Space) -> int:
    return math.prod(axis.bound for axis in space)


def _is_packable(tile: Tile, place: Affine, granule: int) -> bool:
    steps = {place.step(axis.variable): axis for axis in tile.axes}
    rows = steps.get(1)
    if rows is None:
        return any(step and 1 < step <= LONGEST_PACKED for step in steps)
    return rows.bound <= LONGEST_PACKED and rows.bound % granule != 0 and rows.bound in steps


def _pitches(order: Space, granule: int, places: dict[Read, Affine]) -> dict[Variable, int]:
    """The pitch of a buffer in UB, if temporaries can take it at little waste."""
    *_, rows, lanes = order
    least = round_up(lanes.bound, granule)
    for read, place in places.items():
        pitch = place.step(rows.variable) or 0
        close = least <= pitch <= least * 1.125 + granule and pitch % granule == 0
        if buffer_of(read).memory == "UB" and place.step(lanes.variable) == 1 and close:
            return {lanes.variable: pitch}
    return {}
