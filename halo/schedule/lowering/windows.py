"""Sliding windows: each iteration of a loop computes only what the one before it did not."""

from __future__ import annotations

from dataclasses import dataclass, replace

from halo.lang.indexing import (
    FALSE,
    TRUE,
    Poly,
    all_of,
    at,
    at_most,
    equal,
    is_loaded,
    less,
    mentions,
    poly,
    select,
)
from halo.lang.nodes import Node
from halo.schedule.algorithm.regions import COORDINATES, Region
from halo.schedule.algorithm.stages import Producer
from halo.schedule.facts import Facts
from halo.schedule.footprints import Interval, Limit
from halo.schedule.lowering.patches import Patch


@dataclass(frozen=True)
class Window:
    """`patch` is held. Where `when` holds, `fresh` is computed; the rest is left from before.

    The window moves along `axis`, if any, and was `before` in the iteration before, if `is_later`.
    """

    patch: Patch
    fresh: Region
    when: Node = TRUE
    axis: int | None = None
    before: Interval | None = None
    is_later: Node = FALSE


def sliding(patch: Patch, loop: Limit, facts: Facts) -> Window | None:
    """None where successive iterations share nothing, or the box does not move forward along one axis."""
    assert loop.first is not None
    if any(not interval.is_bounded or any(map(is_loaded, interval.ends)) for interval in patch.box):
        return None
    is_first, is_later = equal(loop.variable, loop.first), less(loop.first, loop.variable)
    moving = _moving_axes(patch, loop)
    if not moving:
        return Window(patch, patch.view.part(patch.box), is_first)
    later, (axis, *others) = facts.assuming(is_later), moving
    (first, last), before = patch.box[axis].ends, _before(patch.box[axis], loop)
    if others or not later.holds(at_most(before.ends[0], first)) or later.holds(less(before.ends[1], first)):
        return None
    fresh = Interval(
        select(is_first, first, later.extreme("max", [first, later.simplify(before.ends[1] + 1)])), last
    )
    return Window(patch, patch.view.part(_with(patch.box, axis, fresh)), TRUE, axis, before, is_later)


def recurrence(producer: Producer, patch: Patch, loop: Limit, facts: Facts) -> Window | None:
    """A window over a scan that keeps pace with its reader. `patch` is what the reader reads."""
    assert loop.first is not None
    history = history_of(producer)
    if history is None or not all(each.is_bounded for each in (*patch.box, *patch.view.box)):
        return None
    (axis,) = producer.whole_axes
    if _moving_axes(patch, loop) != [axis] or any(map(is_loaded, patch.box[axis].ends)):
        return None
    (first, last), origin = patch.box[axis].ends, patch.view.box[axis].ends[0]
    done, is_later = _before(patch.box[axis], loop).ends[1], less(loop.first, loop.variable)
    held = Interval(facts.extreme("max", [facts.extreme("min", [first, done + 1 - history]), origin]), last)
    before = _before(held, loop)
    starts_at_origin = facts.assuming(equal(loop.variable, loop.first)).holds(less(done, origin))
    advances = facts.assuming(is_later).holds(
        all_of([at_most(done, last), at_most(before.ends[0], held.ends[0])])
    )
    if not starts_at_origin or not advances:
        return None
    fresh = Interval(facts.extreme("max", [facts.simplify(done + 1), origin]), last)
    region = patch.view.part(_with(patch.box, axis, fresh))
    steps = all_of([at_most(fresh.ends[0], COORDINATES[axis]), at_most(COORDINATES[axis], last)])
    kept = Patch.of(patch.view, _with(patch.box, axis, held), patch.reads, facts)
    return Window(kept, replace(region, condition=steps), TRUE, axis, before, is_later)


def history_of(producer: Producer) -> int | None:
    """How far back a scan reads, if `producer` is a definition and one update that steps along one axis."""
    if producer.start or len(producer.stages) != 2 or len(producer.whole_axes) != 1:
        return None
    update, (axis,) = producer.stages[1], producer.whole_axes
    step = update.indices[axis]
    if update.reductions or [each for each in update.variables if each in update.ranges] != [step]:
        return None
    own = [each.element for each in update.accesses if each.element.source in update.targets]
    distances = [(poly(step) - element.args[axis]).constant for element in own]
    known = [distance for distance in distances if distance is not None and distance >= 0]
    return max(known) if len(known) == len(distances) else None


def _moving_axes(patch: Patch, loop: Limit) -> list[int]:
    return [
        axis
        for axis, each in enumerate(patch.box)
        if any(mentions(end, [loop.variable]) for end in each.ends)
    ]


def _before(interval: Interval, loop: Limit) -> Interval:
    earlier: dict[Node, Poly] = {loop.variable: poly(loop.variable) - 1}
    return Interval(*(at(end, earlier) for end in interval.ends))


def _with(box: tuple[Interval, ...], axis: int, interval: Interval) -> tuple[Interval, ...]:
    return *box[:axis], interval, *box[axis + 1 :]
