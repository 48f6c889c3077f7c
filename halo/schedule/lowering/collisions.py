"""Tiles whose points may update one element, as those of a scatter do."""

from __future__ import annotations

from dataclasses import replace

from halo.lang.combiners import builtin, kind_of
from halo.lang.indexing import is_op, leaves, poly
from halo.lang.nodes import Op, Variable, reads_in
from halo.schedule.tiles import Tile


def as_accumulation(tile: Tile) -> Tile | None:
    """`f[p] = f[p] + e` as `e` combined into `f[p]`, reduced along the axes where two `p` may meet."""
    target, value = tile.targets[0], tile.values[0]
    if tile.combiner or len(tile.targets) > 1 or not (kind := kind_of(value)):
        return None
    if target not in value.args[: 1 if is_op(value, "sub") else 2]:
        return None
    term = value.args[value.args[0] is target]
    if any(read.source is target.source for read in reads_in(term, *target.args)):
        return None
    variables = {axis.variable for axis in tile.axes}
    distinct: set[Variable] = set()
    for position in target.args:
        own = variables & leaves(position)
        step = poly(position).coefficient(*own) if len(own) == 1 else None
        distinct |= own if step is not None and step.constant else set()
    return replace(
        tile,
        role="accumulate",
        values=(Op("neg", (term,), term.dtype) if is_op(value, "sub") else term,),
        combiner=builtin(kind, value.dtype),
        reduced=frozenset(variables - distinct),
    )
