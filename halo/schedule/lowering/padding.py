"""Lets the Cube compute a whole tile of a sum that a `where` uses only in part."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from halo.lang.indexing import TRUE, all_of, is_loaded, leaves, mentions
from halo.lang.nodes import Const, Node, Op, Read, Variable, reads_in, substitute, walk
from halo.schedule.algorithm.graph import Graph
from halo.schedule.algorithm.regions import limits_of, region_of
from halo.schedule.algorithm.stages import Stage
from halo.schedule.conditions import as_condition, flatten, guards
from halo.schedule.facts import Facts
from halo.schedule.footprints import facts_within, in_box


def with_padded_operands(stage: Stage, tiled: Collection[Variable], graph: Graph) -> Stage:
    """`stage` without the parts of its guard that change along `tiled`, and reading 0 where they protected.

    The sums that this adds are never used. `stage` comes back as it is if one read needs all of the guard.
    """
    reduction = stage.reduction
    assert reduction
    parts = flatten(reduction.guard)
    changing = all_of(part for part in parts if mentions(part, tiled))
    ends = [end for axis in stage.axes for end in stage.ranges[axis]]
    if changing is TRUE or any(map(is_loaded, ends)):
        return stage
    kept = all_of(part for part in parts if not mentions(part, tiled))
    facts = facts_within(limits_of(stage, region_of(stage.targets[0], graph), True), Facts())
    facts, cases = facts.assuming(all_of([reduction.condition, kept])), guards(reduction.values)
    padded: dict[Node, Node] = {}
    for element in walk(reduction.values, lambda node: not isinstance(node, Read)):
        if not isinstance(element, Read):
            continue
        known, loads = facts.assuming(as_condition(cases[element])), reads_in(*element.args)
        inside = _inside(element, graph, known)
        if (inside is None or loads) and leaves(changing).intersection(tiled) <= leaves(element):
            inside = changing
        elif inside is None or any(mentions(e, tiled) or _inside(e, graph, known) is not TRUE for e in loads):
            return stage
        if inside is not TRUE:
            zero = Const(0.0 if "float" in element.dtype else 0, element.dtype)
            padded[element] = Op("where", (inside, element, zero), element.dtype)
    values = substitute(reduction.values, padded)
    return replace(stage, reduction=replace(reduction, values=values, guard=kept))


def _inside(element: Read, graph: Graph, facts: Facts) -> Node | None:
    """What must be tested before `element` is read; None if its source has no known bounds."""
    region = region_of(element.source, graph)
    if not region.is_bounded or region.condition is not TRUE:
        return None
    return facts.reduced(all_of([region.needed, in_box(element.args, region.box)]))
