"""Moves work between a sum and its finishing expression, so that the Cube gets all that it can do."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from halo.backend_ascend.cube.mixed.turns import closed, opened
from halo.backend_ascend.cube.nests import (
    facts_in,
    map_tiles,
    paths_in,
    read_by,
    reads_of,
    tile_at,
    with_bodies,
    written_by,
)
from halo.backend_ascend.cube.products import with_masked_factors, without_scale
from halo.backend_ascend.cube.results import outflow_of, with_early_rounding
from halo.lang.indexing import all_of, at_most, constant, is_op, less
from halo.lang.nodes import Node, Op, Read, Tensor, Variable, reads_in, rewrite, substitute, walk
from halo.schedule.facts import Facts
from halo.schedule.lowering.statements import expressions_of
from halo.schedule.tiles import (
    Allocate,
    Block,
    Staging,
    Statement,
    Tile,
    statements_in,
    tiles_in,
)


def without_empty_sums(block: Block) -> Block:
    """A sum of no terms leaves only its start and its finish, which are work for the Vector cores."""
    summed = written_by(tile for tile in tiles_in(block) if tile.unit == "cube" and tile.role == "accumulate")

    def rule(tile: Tile) -> list[Tile]:
        idle = tile.unit == "cube" and summed.isdisjoint(written_by([tile]) | read_by([tile]))
        return [replace(tile, unit="vector") if idle else tile]

    return map_tiles(block, rule)


def with_bare_products(block: Block, facts: Facts) -> Block:
    """Take out of each sum a constant factor, and a condition that its finish tests anyway."""
    for tile, path in paths_in(block):
        if tile.unit != "cube" or tile.role != "accumulate" or len(tile.values) != 1:
            continue
        term, total = tile.values[0], tile.targets[0].source
        inside = facts_in((*path, tile), facts)
        if is_op(term, "where") and _is_needless(term, total, block, inside):
            term = term.args[1]
        free = [axis.variable for axis in tile.axes if axis.variable not in tile.reduced and axis.bound > 1]
        term, scale = without_scale(with_masked_factors(term, free, inside))
        if term is not tile.values[0]:
            block = _with_term(block, tile, term, scale)
    return block


def _is_needless(guarded: Node, total: Tensor, block: Block, facts: Facts) -> bool:
    """Whether the sum is used only where its guard holds, and reads nothing out of bounds elsewhere."""
    condition, product, _ = guarded.args

    def is_unguarded(node: Node) -> bool:
        return not (
            is_op(node, "where") and node.args[0] is condition and total not in _sources(node.args[2])
        )

    finishes = (tile for tile in tiles_in(block) if tile.role == "finish")
    uses = walk([value for tile in finishes for value in tile.values], is_unguarded)
    inside = (
        all_of([at_most(0, position), less(position, extent)])
        for element in reads_in(product)
        for position, extent in zip(element.args, element.source.shape or (), strict=True)
    )
    return not any(isinstance(node, Read) and node.source is total for node in uses) and facts.holds(
        all_of(inside)
    )


def _sources(value: Node) -> set[Tensor]:
    return {element.source for element in reads_in(value)}


def _with_term(block: Block, product: Tile, term: Node, scale: Node | None) -> Block:
    def scaled(node: Node) -> Node:
        is_total = isinstance(node, Read) and node.source is product.targets[0].source
        return Op("mul", (node, scale), node.dtype) if scale and is_total else node

    def rule(tile: Tile) -> list[Tile]:
        if tile is product:
            return [replace(tile, values=(term,))]
        values = rewrite(tile.values, scaled) if tile.role == "finish" else tile.values
        return [tile if values == tile.values else replace(tile, values=values)]

    return map_tiles(block, rule)


def with_epilogues(block: Block) -> Block:
    """Make the Vector tile that follows a product part of its finish, if Fixpipe can do some of it."""
    readers = Counter(source for statement in statements_in(block) for source in _read_directly(statement))
    from_cube = written_by(tile for tile in tiles_in(block) if tile.unit == "cube")

    def absorb(inner: Block) -> Block:
        buffers, statements = opened(inner)
        result: list[Statement] = []
        for statement in (with_bodies(each, absorb) for each in statements):
            finish = _last_tile(result[-1]) if result else None
            source = finish.targets[0].source if finish else None
            alone = (
                source
                and source in buffers
                and readers[source] == 1
                and read_by([statement]) & from_cube == {source}
            )
            both = finish and alone and isinstance(statement, Tile) and _joined(finish, statement, from_cube)
            if both:
                result[-1:] = [_ending_with(result[-1], both)]
            else:
                result.append(statement)
        return closed(buffers, result)

    return absorb(block)


def _read_directly(statement: Statement) -> set[Tensor]:
    return {element.source for element in reads_in(*expressions_of(statement))}


def _last_tile(statement: Statement) -> Tile | None:
    """The finish of a product, if that is the last thing that `statement` does, and does once."""
    while isinstance(statement, Allocate | Staging) and statement.body:
        statement = statement.body[-1]
    return (
        statement
        if isinstance(statement, Tile) and (statement.unit, statement.role) == ("cube", "finish")
        else None
    )


def _ending_with(statement: Statement, tile: Tile) -> Statement:
    return (
        tile
        if isinstance(statement, Tile)
        else with_bodies(statement, lambda body: (*body[:-1], _ending_with(body[-1], tile)))
    )


def _joined(finish: Tile, following: Tile, totals: set[Tensor]) -> Tile | None:
    written = finish.targets[0]
    elements = [each for each in reads_of([following]) if each.source is written.source]
    if following.unit != "vector" or following.combiner or len(following.targets) != 1 or len(elements) != 1:
        return None
    pairs = [
        pair for pair in zip(elements[0].args, written.args, strict=True) if {*map(constant, pair)} != {0}
    ]
    names = {theirs: ours for theirs, ours in pairs if isinstance(theirs, Variable)}
    axes = {(names.get(axis.variable), axis.extent, axis.bound) for axis in following.axes}
    if len(names) != len(pairs) or axes != {(axis.variable, axis.extent, axis.bound) for axis in finish.axes}:
        return None
    renamed = tile_at(following, names, finish.axes)
    (value,) = substitute(renamed.values, {written: finish.values[0]})
    total = next(each for each in reads_in(*finish.values) if each.source in totals)
    value = with_early_rounding(value, total)
    flow = outflow_of(value, total, None, lambda bias: len(bias.args) < len(written.args))
    if flow.value in walk(finish.values):
        return None
    return replace(finish, targets=renamed.targets, values=(value,), formula=following.formula)
