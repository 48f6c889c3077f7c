"""What isl's scheduler makes of an update's loops: which are parallel or may be tiled, and how to skew."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from halo.lang.indexing import equal
from halo.lang.nodes import Node, Variable, substitute
from halo.schedule.algorithm.graph import Graph
from halo.schedule.algorithm.stages import Stage
from halo.schedule.dependences import precedes, touches_of
from halo.schedule.facts import Facts
from halo.schedule.polyhedra.scheduling import outer_band

_MOST_TOUCHES = 24


@dataclass(frozen=True)
class Freedom:
    """What may be done with some loops of an update."""

    parallel: frozenset[Variable]
    may_tile: bool  # Whether they may be split and put in any order as they stand.
    wavefront: tuple[int, ...] | None  # Iterations with equal sums of these times the loops are independent.


def freedom_of(graph: Graph, stage: Stage, loops: Sequence[Variable]) -> Freedom | None:
    """`loops` are the innermost `RVar`s of the update `stage`. None if isl gives up."""
    twin: dict[Node, Node] = {each: Variable(each.name) for each in loops}
    touches = list(dict.fromkeys(touches_of(graph, stage, stage, {})))
    if len(touches) > _MOST_TOUCHES:
        return None
    inside, twins = stage.in_range(loops), list(twin.values())
    ordered = [inside, *substitute([inside], twin), precedes(loops, twins)]
    dependences = []
    for earlier, later in ((a, b) for a in touches for b in touches if a.is_write or b.is_write):
        element, condition = substitute([later.element, later.condition], twin)
        dependences.append(
            [*ordered, *map(equal, earlier.element.args, element.args), earlier.condition, condition]
        )
    band = outer_band(dependences, loops, twins, Facts().describe)
    if band is None:
        return None
    units = {tuple(int(each is loop) for each in loops): loop for loop in loops}
    is_whole = len(band.rows) == len(loops)
    return Freedom(
        frozenset(units[row] for row, flag in zip(*band, strict=True) if flag and row in units),
        is_whole and all(row in units for row in band.rows),
        tuple(map(sum, zip(*band.rows, strict=True))) if is_whole else None,
    )
