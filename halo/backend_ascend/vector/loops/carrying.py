"""Keeps on chip the few rows that one chunk of a scan hands to the next.

A scan in global memory works on a copy of a chunk and of the rows before it. Reading those rows back would
make each chunk's load wait for the last one's store, so that nothing overlapped.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from halo.backend_ascend.vector.access import buffer_of
from halo.backend_ascend.vector.strided import new_axis
from halo.lang.indexing import Index, Poly, all_of, at, at_most, equal, index, is_loaded, less, mentions, poly
from halo.lang.nodes import Node, Read, substitute
from halo.schedule.facts import Facts
from halo.schedule.lowering.statements import guarded, touches, written_by
from halo.schedule.tiles import Allocate, Axis, Block, Buffer, Loop, Statement, Tile


@dataclass(frozen=True)
class _Window:
    """`load` fills a working copy along `axis`. All but `halo` rows, from `first` on, are written back."""

    load: Tile
    axis: Axis
    origin: Poly  # The index in global memory of the copy's first row.
    first: Poly
    halo: int

    def rows(self, start: Index, count: Index, bound: int) -> Tile:
        """The part of `load` for `count` rows from `start`."""
        load, axis = self.load, new_axis(self.axis.variable.name, count, bound)
        moved = {self.axis.variable: index(poly(start) + axis.variable)}
        target, value = substitute([*load.targets, *load.values], moved)
        assert isinstance(target, Read)
        axes = tuple(axis if each is self.axis else each for each in load.axes)
        return replace(load, axes=axes, targets=(target,), values=(value,))


def with_rows_carried(loop: Loop, facts: Facts) -> Block | None:
    """`loop` with the rows that an iteration reads but does not write taken from the last one's copy."""
    (scope, *others), inside = loop.body, facts.inside(loop)
    if others or not isinstance(scope, Allocate) or loop.unroll:
        return None
    window = next(filter(None, (_window(each, scope, loop, inside) for each in scope.body)), None)
    if window is None:
        return None
    fresh, following = poly(window.axis.extent) - window.halo, {loop.variable: poly(loop.variable) + 1}
    start = fresh if window.first == 0 else poly(0)
    next_start, goes_on = (
        at(window.origin + start, following) - window.origin,
        less(following[loop.variable], loop.stop),
    )
    within = all_of([at_most(0, next_start), at_most(next_start + window.halo, window.axis.extent)])
    if not inside.assuming(goes_on).holds(within):
        return None

    arriving, leaving = (window.rows(each, window.halo, window.halo) for each in (start, next_start))
    held = buffer_of(window.load.targets[0])
    carry = Buffer(f"{held.name} carry", tuple(index(axis.bound) for axis in arriving.axes), held.dtype)

    def in_carry(tile: Tile) -> tuple[Read]:
        return (Read(carry, [axis.variable for axis in tile.axes]),)

    at_start = substitute(arriving.values, {loop.variable: loop.start})
    loads = (
        window.rows(window.first, fresh, window.axis.bound - window.halo),
        replace(arriving, role="compute", values=in_carry(arriving)),
    )
    keeping = replace(leaving, role="compute", targets=in_carry(leaving), values=leaving.targets)
    body = tuple(part for each in scope.body for part in (loads if each is window.load else (each,)))
    carrying = replace(loop, body=(replace(scope, body=(*body, *guarded(goes_on, (keeping,)))),))
    whole = Allocate((carry,), (replace(arriving, targets=in_carry(arriving), values=at_start), carrying))
    return guarded(facts.reduced(less(loop.start, loop.stop)), (whole,))


def _window(load: Statement, scope: Allocate, loop: Loop, facts: Facts) -> _Window | None:
    """The window of `load`, if that and one store are all that the loop does with a tensor."""
    if not _is_copy(load, "GM") or not isinstance(load, Tile):
        return None
    (held,), (source,) = load.targets, load.values
    assert isinstance(source, Read)
    users = [each for each in scope.body if touches(each, [source.source])]
    store = users[-1]
    if len(users) != 2 or users[0] is not load or not _is_copy(store, "UB") or not isinstance(store, Tile):
        return None
    (written,), (result,) = store.targets, store.values
    later = scope.body[next(n for n, each in enumerate(scope.body) if each is store) :]
    is_pair = isinstance(result, Read) and result.source is held.source and written.source is source.source
    if not is_pair or len(load.axes) != len(store.axes) or held.source in written_by(*later):
        return None
    differing = [
        pair for pair in zip(load.axes, store.axes, strict=True) if pair[0].extent is not pair[1].extent
    ]
    moving = [each for each in source.args if mentions(each, [loop.variable])]
    extents = [axis.extent for axis in load.axes]
    if len(differing) != 1 or len(moving) != 1 or any(map(is_loaded, (*source.args, *extents))):
        return None
    ((axis, own),) = differing
    same = {theirs.variable: mine.variable for mine, theirs in zip(load.axes, store.axes, strict=True)}
    (halo, most), origin = facts.range(poly(axis.extent) - own.extent), poly(moving[0]) - axis.variable
    is_steady = not any(mentions(each.extent, [loop.variable]) for each in load.axes if each is not axis)
    if not halo or halo != most or halo < 0 or not is_steady or mentions(origin, same.values()):
        return None
    # The store must be the load's mirror image, but for the halo at one end.
    for first in (0, halo):
        shifted = substitute([*held.args, *source.args], {axis.variable: index(poly(axis.variable) + first)})
        mirrored: tuple[Node, ...] = substitute([*result.args, *written.args], same)
        if facts.holds(all_of(map(equal, shifted, mirrored))):
            return _Window(load, axis, origin, poly(first), halo)
    return None


def _is_copy(statement: Statement, memory: str) -> bool:
    """Whether `statement` copies from `memory` to the other."""
    if not isinstance(statement, Tile) or statement.role != "copy":
        return False
    (value,) = statement.values
    return (
        isinstance(value, Read)
        and buffer_of(value).memory == memory != buffer_of(statement.targets[0]).memory
    )
