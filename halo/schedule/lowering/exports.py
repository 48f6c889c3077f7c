"""Writes out an output that is computed tile by tile inside another stage."""

from __future__ import annotations

from halo.lang.indexing import all_of, equal, leaves
from halo.lang.nodes import Node, Variable, substitute
from halo.schedule.facts import Facts
from halo.schedule.footprints import in_box
from halo.schedule.lowering.cursor import Place
from halo.schedule.lowering.patches import Patch
from halo.schedule.polyhedra.projection import covers


def export_condition(patch: Patch, place: Place, given: Facts) -> Node | None:
    """When to write `patch`, so that all of the tensor is written and no element by two cores.

    None if there is no such condition. `given` is what holds outside all loops.
    """
    used = {leaf for interval in patch.box for end in interval.ends for leaf in leaves(end)}
    once = all_of(
        equal(each.variable, each.first) for each in place.limits if each.variable not in used and each.first
    )
    point = [Variable(f"p{axis}") for axis in range(len(patch.box))]
    loops = [limit.variable for limit in place.limits]
    reached = [*place.facts.conditions, once, in_box(point, patch.box)]
    if not covers([*given.conditions, in_box(point, patch.view.box)], reached, loops, given.describe):
        return None
    return once if _is_exclusive(patch, place.assuming(once)) else None


def _is_exclusive(patch: Patch, place: Place) -> bool:
    """Whether no element of `patch` is also in the patch of another core."""
    if not place.parallel:
        return True
    point = [Variable(f"p{axis}") for axis in range(len(patch.box))]
    reached = [*place.facts.conditions, in_box(point, patch.box)]
    twin = {limit.variable: Variable("twin") for limit in place.limits}
    both = place.facts.assuming(all_of([*reached, *substitute(reached, twin)]))
    return both.holds(all_of(equal(loop, other) for loop, other in twin.items() if loop in place.parallel))
