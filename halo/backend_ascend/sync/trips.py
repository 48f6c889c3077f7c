"""How many iterations of a loop there are, or have been, where the facts can tell."""

from __future__ import annotations

from halo.backend_ascend.program import CORES, Loop
from halo.backend_ascend.program.places import Place
from halo.lang.indexing import at_most, constant, mentions, poly
from halo.lang.nodes import Node


def most_trips(loop: Loop, before: Place, blocks: Node) -> int | None:
    """On one core of a launch with that many `blocks`."""
    step = constant(blocks if loop.step is CORES else loop.step)
    if not (step and before.is_steady(loop.start) and before.is_steady(loop.stop)):
        return None
    length = before.facts.range(poly(loop.stop) - loop.start)[1]
    return None if length is None else max(1, -(-length // step))


def runs_before(place: Place, loop: Loop, most: int) -> int:
    """How many iterations, up to `most`, are sure to come before any that reaches `place`."""
    for each in place.chain():
        if each.variable is loop.variable:
            break
        if each.variable is None and mentions(each.condition, (loop.variable,)):
            return _steps_taken(loop, each, most)
    return 0


def _steps_taken(loop: Loop, place: Place, most: int) -> int:
    for count in range(most):
        reached = at_most(poly(loop.start) + poly(loop.step) * (count + 1), loop.variable)
        if not (place.is_steady(reached) and place.facts.holds(reached)):
            return count
    return most
