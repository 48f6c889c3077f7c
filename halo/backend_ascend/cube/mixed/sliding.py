"""Keeps the two Vector cores in step where a loop writes windows of GM that may overlap.

That happens where a producer is computed again, or where offsets come from a tensor. An element may then
be in one core's half of a tile, and later in the other's.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from halo.backend_ascend.cube.mixed.partition import Partition, is_aligned
from halo.backend_ascend.cube.mixed.rings import PAIR_FLAG, Signal, signal
from halo.backend_ascend.cube.nests import Path, facts_in, in_gm, paths_in, with_bodies, written_by
from halo.backend_ascend.program import Assign, Let, await_cores, signal_cores
from halo.lang.indexing import Poly, leaves, mentions, poly
from halo.lang.nodes import Node, Read, Tensor, Variable
from halo.schedule.facts import Facts
from halo.schedule.tiles import Block, Loop, Statement, Tile, tiles_in


def in_step(block: Block, partition: Partition, rings: Collection[Tensor], facts: Facts) -> Block:
    """`block` with the cores waiting for each other's stores after each iteration of such a loop."""
    loops = {
        _sliding_loop(target, tile, path, facts)
        for tile, path in paths_in(block)
        if (axis := partition.axis_of(tile))
        for target in tile.targets
        if in_gm(target.source) and target.source not in rings and not is_aligned(target, axis)
    }

    def with_wait(statement: Statement) -> Statement:
        statement = with_bodies(statement, lambda body: tuple(map(with_wait, body)))
        if not (isinstance(statement, Loop) and statement.variable in loops):
            return statement
        wait = signal("vector", signal_cores("MTE3", PAIR_FLAG, mode=1), await_cores(PAIR_FLAG))
        return replace(statement, body=(*statement.body, wait))

    return tuple(map(with_wait, block))


def _sliding_loop(target: Read, tile: Tile, path: Path, facts: Facts) -> Variable | None:
    """The innermost loop that may move `target` by less than its length."""
    inside = facts_in((*path, tile), facts)
    inner = [axis.variable for axis in tile.axes]
    for loop in reversed([each for each in path if isinstance(each, Loop)]):
        changing = _changed_by(loop, target)
        steady = [poly(position) for position in target.args if not mentions(position, changing)]
        is_moved = any(mentions(position, [loop.variable, *changing]) for position in target.args)
        if is_moved and not any(_steps_past(position, loop.variable, inner, inside) for position in steady):
            return loop.variable
        inner.append(loop.variable)
    return None


def _changed_by(loop: Loop, target: Read) -> set[Node]:
    """The loads and variables in the indices of `target` to which the body of `loop` gives new values."""
    written = written_by(loop.body)
    code = [line for tile in tiles_in(loop.body) if isinstance(tile, Signal) for line in tile.code]
    variables = {line.variable for line in code if isinstance(line, Let | Assign)}
    return {
        leaf
        for position in target.args
        for leaf in leaves(position)
        if leaf in variables or (isinstance(leaf, Read) and leaf.source in written)
    }


def _steps_past(position: Poly, variable: Variable, inner: list[Variable], facts: Facts) -> bool:
    """Whether a step of `variable` takes `position` beyond all that the `inner` variables reach."""
    coefficient = position.coefficient(variable)
    if coefficient is None or not coefficient.constant:
        return False
    varying = {term: n for term, n in position.terms.items() if any(mentions(each, inner) for each in term)}
    low, high = facts.range(Poly(varying))
    return low is not None and high is not None and high - low < abs(coefficient.constant)
