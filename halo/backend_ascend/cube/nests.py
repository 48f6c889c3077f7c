"""Ways to look through the loop nests of a tile program and to rebuild them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from halo.backend_ascend import program
from halo.backend_ascend.program.rewriting import instantiate
from halo.lang.indexing import TRUE, Index, Poly, all_of, index, is_op, leaves, less, negate, poly
from halo.lang.nodes import Const, Node, Op, Read, Tensor, Variable, reads_in, rewrite, substitute
from halo.schedule.facts import Facts
from halo.schedule.lowering.statements import expressions_of
from halo.schedule.tiles import (
    Axis,
    Block,
    Buffer,
    If,
    Loop,
    Parallel,
    Statement,
    Tile,
    statements_in,
    tiles_in,
)

# The statements around a tile, outermost first.
Path = tuple[Statement, ...]
AnyTile = TypeVar("AnyTile", bound=Tile)


@dataclass(frozen=True)
class Selected(Tile):
    """A tile whose instructions are chosen. Its targets and values still say what it touches in GM."""

    code: program.Block = ()


def paths_in(block: Iterable[Statement], path: Path = ()) -> Iterator[tuple[Tile, Path]]:
    """Each tile with its path. An `If` stands in a path with the condition that leads to the tile."""
    for statement in block:
        if isinstance(statement, Tile):
            yield statement, path
            continue
        yield from paths_in(statement.body, (*path, statement))
        if isinstance(statement, If) and statement.otherwise:
            yield from paths_in(statement.otherwise, (*path, Otherwise.of(statement)))


@dataclass(frozen=True)
class Otherwise(If):
    """The second branch of `whole`."""

    whole: If | None = None

    @classmethod
    def of(cls, statement: If) -> Otherwise:
        return cls(negate(statement.condition), statement.otherwise, whole=statement)


def identity(statement: Statement) -> int:
    """Tells apart the statements of one program, equal ones too."""
    return id(statement.whole if isinstance(statement, Otherwise) else statement)


def facts_in(path: Iterable[Statement], facts: Facts) -> Facts:
    for statement in path:
        facts = facts.inside(statement)
    return facts


def with_bodies(statement: Statement, rebuild: Callable[[Block], Block]) -> Statement:
    if isinstance(statement, Tile):
        return statement
    if isinstance(statement, If):
        return If(statement.condition, rebuild(statement.body), rebuild(statement.otherwise))
    return replace(statement, body=rebuild(statement.body))


def map_tiles(block: Block, rule: Callable[[Tile], Iterable[Statement]]) -> Block:
    """Replace each tile by what `rule` makes of it, and drop what is left empty."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Tile):
            result.extend(rule(statement))
            continue
        rebuilt = with_bodies(statement, lambda inner: map_tiles(inner, rule))
        if any(tiles_in([rebuilt])):
            result.append(rebuilt)
    return tuple(result)


def map_reads(block: Block, rule: Callable[[Read], Read]) -> Block:
    """Replace the elements that tiles read and write."""

    def on_node(node: Node) -> Node:
        return rule(node) if isinstance(node, Read) else node

    def on_tile(tile: Tile) -> list[Tile]:
        targets = tuple(each for each in rewrite(tile.targets, on_node) if isinstance(each, Read))
        return [replace(tile, targets=targets, values=rewrite(tile.values, on_node))]

    return map_tiles(block, on_tile)


def repeat(nest: Sequence[Loop | If], body: Block) -> Block:
    """`body` inside the conditions of `nest`, which is outermost first, and new loops like its loops."""
    for statement in reversed(nest):
        if isinstance(statement, If):
            body = (If(statement.condition, body),)
            continue
        values = {statement.variable: Variable(statement.variable.name)}
        known = substituted(statement.known, values)
        body = (
            Loop(
                "",
                values[statement.variable],
                statement.start,
                statement.stop,
                block_at(body, values),
                known=known,
            ),
        )
    return body


def guard(conditions: Iterable[Node], body: Block, facts: Facts) -> Block:
    condition = facts.reduced(all_of(conditions))
    return body if condition is TRUE else (If(condition, body),)


def nonempty(axes: Iterable[Axis]) -> list[Node]:
    return [less(0, axis.extent) for axis in axes]


def controls(path: Iterable[Statement]) -> list[Loop | If]:
    """The loops and conditions of `path`, with a `Parallel` as plain loops."""
    found: list[Loop | If] = []
    for statement in path:
        if isinstance(statement, Loop | If):
            found.append(statement)
        elif isinstance(statement, Parallel):
            pairs = zip(statement.variables, statement.extents, strict=True)
            found += [Loop(statement.stage, variable, index(0), extent, ()) for variable, extent in pairs]
    return found


def depends_on(control: Loop | If) -> frozenset[Node]:
    if isinstance(control, If):
        return leaves(control.condition)
    return leaves(control.start) | leaves(control.stop)


def trips(loop: Loop) -> Poly:
    return poly(loop.stop) - loop.start


def reads_of(block: Iterable[Statement]) -> list[Read]:
    return reads_in(*(each for statement in statements_in(block) for each in expressions_of(statement)))


def in_gm(buffer: Tensor) -> bool:
    return isinstance(buffer, Buffer) and buffer.memory == "GM"


def read_by(block: Iterable[Statement]) -> set[Tensor]:
    return {read.source for read in reads_of(block)}


def written_by(block: Iterable[Statement]) -> set[Tensor]:
    return {target.source for tile in tiles_in(block) for target in tile.targets}


def substituted(
    roots: Iterable[Node], values: Mapping[Any, Index], facts: Facts | None = None
) -> tuple[Node, ...]:
    """`roots` with variables replaced, and the indices of their reads in canonical form again."""

    def tidy(node: Node) -> Node:
        if isinstance(node, Read):
            return Read(node.source, (index(facts.simplify(arg) if facts else arg) for arg in node.args))
        if facts and is_op(node, "where") and isinstance(condition := facts.reduced(node.args[0]), Const):
            return node.args[1 if condition.value else 2]
        if facts and is_op(node, "where"):
            return Op("where", (condition, *node.args[1:]), node.dtype)
        return node

    return rewrite(substitute(roots, {old: index(new) for old, new in values.items()}), tidy)


def tile_at(tile: AnyTile, values: Mapping[Any, Index], axes: Iterable[Axis] | None = None) -> AnyTile:
    """`tile` with variables replaced, perhaps over other axes."""
    old = tile.axes if axes is None else axes
    return replace(
        tile,
        axes=tuple(replace(axis, extent=index(substituted([axis.extent], values)[0])) for axis in old),
        targets=tuple(each for each in substituted(tile.targets, values) if isinstance(each, Read)),
        values=substituted(tile.values, values),
        known=substituted(tile.known, values),
    )


def block_at(block: Block, values: Mapping[Variable, Index]) -> Block:
    """`block` with variables replaced."""
    result: list[Statement] = []
    for statement in (with_bodies(each, lambda inner: block_at(inner, values)) for each in block):
        if isinstance(statement, Selected):
            code = instantiate(statement.code, {old: index(new) for old, new in values.items()})
            statement = replace(statement, code=code)
        if isinstance(statement, Tile):
            statement = tile_at(statement, values)
        elif isinstance(statement, If):
            statement = replace(statement, condition=substituted([statement.condition], values)[0])
        elif isinstance(statement, Loop):
            start, stop, *known = substituted([statement.start, statement.stop, *statement.known], values)
            statement = replace(statement, start=index(start), stop=index(stop), known=tuple(known))
        result.append(statement)
    return tuple(result)


def variables_of(axes: Iterable[Axis]) -> list[Variable]:
    return [axis.variable for axis in axes]
