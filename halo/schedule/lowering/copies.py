"""Tiles that move a box of elements unchanged."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from halo.lang.indexing import FALSE, Poly, all_of, ceildiv, index, less, minimum, poly
from halo.lang.nodes import Read, Tensor, Variable
from halo.schedule.algorithm.regions import Region
from halo.schedule.facts import Facts
from halo.schedule.footprints import Interval
from halo.schedule.lowering.patches import Patch, View
from halo.schedule.lowering.statements import guarded
from halo.schedule.tiles import Axis, Block, Buffer, Launch, Parallel, Tile

Element = Callable[[Sequence[Poly]], Read]
_SNAPSHOT_TILE = 8192


def copy_box(stage: str, box: Sequence[Interval], target: Element, source: Element, facts: Facts) -> Block:
    """`target` = `source` at each point of `box`, whose extents have constant bounds."""
    extents = [facts.extreme("min", [interval.extent]) for interval in box]
    nonempty = all_of(facts.reduced(less(0, extent)) for extent in extents)
    if nonempty is FALSE:
        return ()
    axes, point = [], []
    for number, (interval, extent) in enumerate(zip(box, extents, strict=True)):
        bound = facts.range(extent)[1] or 1
        if bound > 1:
            axes.append(Axis(Variable(f"c{number}"), extent.node, bound))
        point.append(interval.ends[0] + (axes[-1].variable if bound > 1 else 0))
    read = source(point)
    tile = Tile(
        stage, "vector", "copy", tuple(axes), (target(point),), (read,), formula=f"copy of {read.source.name}"
    )
    return guarded(nonempty, (tile,))


def in_buffer(buffer: Buffer, box: Sequence[Interval]) -> Element:
    return lambda point: Read(
        buffer, [index(each - interval.ends[0]) for each, interval in zip(point, box, strict=True)]
    )


def in_tensor(tensor: Tensor, patch: Patch) -> Element:
    return lambda point: Read(tensor, map(index, patch.view.original(point)))


def snapshot(source: Buffer, target: Buffer) -> Launch:
    """A launch that copies all of `source`."""
    view = View(Region.of_shape(source.shape), range(len(source.shape)))
    total = view.box[0].extent if source.shape else poly(1)
    tile = Variable("tile")
    first = poly(tile) * _SNAPSHOT_TILE
    count = ceildiv(total, _SNAPSHOT_TILE)
    box = [Interval(first, minimum(first + _SNAPSHOT_TILE, total) - 1)][: len(source.shape)]

    def element(buffer: Buffer) -> Element:
        return lambda point: Read(buffer, map(index, view.original(point)))

    body = copy_box(target.name, box, element(target), element(source), Facts().within(tile, 0, count))
    return Launch(target.name, (Parallel(target.name, (tile,), (count.node,), body, depth=2),))
