"""Looks into and rewrites blocks of the tile program."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from halo.lang.indexing import FALSE, TRUE, poly
from halo.lang.nodes import Node, Read, Tensor, reads_in, walk
from halo.schedule.conditions import ALWAYS, Cases, guarded_reads
from halo.schedule.footprints import Limit
from halo.schedule.tiles import (
    Allocate,
    Block,
    Buffer,
    If,
    Loop,
    Parallel,
    Staging,
    Statement,
    Tile,
    tiles_in,
)

Change = Callable[[Sequence[Node]], Sequence[Node]]


@dataclass(frozen=True)
class Use:
    """`element` is read or written by `statement`, which lies inside `path`, outermost first."""

    element: Read
    cases: Cases
    is_write: bool
    statement: Statement
    path: tuple[Statement, ...]

    @property
    def stage(self) -> str:
        statement = self.statement
        return (
            statement if isinstance(statement, Tile | Loop | Parallel) else next(tiles_in([statement]))
        ).stage

    @property
    def is_copy(self) -> bool:
        return isinstance(self.statement, Tile) and self.statement.role == "copy"

    @property
    def limits(self) -> tuple[Limit, ...]:
        around = (*self.path, self.statement) if isinstance(self.statement, Tile) else self.path
        return tuple(limit for statement in around for limit in limits_in(statement))


def limits_in(statement: Statement) -> list[Limit]:
    """The ranges of the variables that `statement` itself binds."""
    match statement:
        case Loop():
            return [Limit(statement.variable, poly(statement.start), poly(statement.stop) - 1)]
        case Parallel():
            pairs = zip(statement.variables, statement.extents, strict=True)
            return [Limit(variable, poly(0), poly(extent) - 1) for variable, extent in pairs]
        case Tile():
            return [Limit(axis.variable, poly(0), poly(axis.extent) - 1) for axis in statement.axes]
    return []


def guarded(condition: Node, body: Block) -> Block:
    if condition is FALSE or not body:
        return ()
    return body if condition is TRUE else (If(condition, body),)


def allocating(buffers: Sequence[Buffer], body: Block) -> Block:
    on_chip = tuple(buffer for buffer in buffers if buffer.memory != "GM")
    return (Allocate(on_chip, body),) if on_chip and body else body


def read_by(*statements: Statement) -> frozenset[Tensor]:
    return frozenset().union(*(_tensors(statement)[0] for statement in statements))


def written_by(*statements: Statement) -> frozenset[Tensor]:
    return frozenset().union(*(_tensors(statement)[1] for statement in statements))


def touches(statement: Statement, tensors: Collection[Tensor]) -> bool:
    return not all(each.isdisjoint(tensors) for each in _tensors(statement))


def uses_of(tensors: Collection[Tensor], block: Block, path: tuple[Statement, ...] = ()) -> Iterator[Use]:
    """In program order, with a tile's reads before its writes."""
    for statement in block:
        if not touches(statement, tensors):
            continue
        for element, cases in guarded_reads(expressions_of(statement)):
            if element.source in tensors:
                yield Use(element, cases, False, statement, path)
        if isinstance(statement, Tile):
            yield from (
                Use(each, ALWAYS, True, statement, path)
                for each in statement.targets
                if each.source in tensors
            )
        else:
            yield from uses_of(tensors, statement.body, (*path, statement))


def rewritten(block: Block, change: Change, tensors: Collection[Tensor] | None = None) -> Block:
    """`block` with `change` applied to its expressions; only where `tensors` occur, if they are given."""
    return tuple(
        _rewritten(statement, change, tensors)
        if tensors is None or touches(statement, tensors)
        else statement
        for statement in block
    )


def redirected(
    block: Block,
    held: Mapping[Tensor, Buffer],
    offsets: Callable[[Sequence[Node]], list[Node]],
    only: Collection[Read] | None = None,
) -> Block:
    """`block`, with the elements of the tensors in `held` (or `only` those) taken from their buffers."""

    def change(roots: Sequence[Node]) -> list[Node]:
        done: dict[Node, Node] = {}
        for node in walk(roots):
            args = tuple(done[arg] for arg in node.args)
            if isinstance(node, Read) and node.source in held and (only is None or node in only):
                done[node] = Read(held[node.source], offsets(args))
            else:
                done[node] = node if args == node.args else node.with_args(args)
        return [done[root] for root in roots]

    return rewritten(block, change, held)


def _rewritten(statement: Statement, change: Change, tensors: Collection[Tensor] | None) -> Statement:
    if isinstance(statement, Tile):
        extents = [axis.extent for axis in statement.axes]
        new = iter(change([*extents, *statement.targets, *statement.values, *statement.known]))
        axes = tuple(replace(axis, extent=next(new)) for axis in statement.axes)
        targets = tuple(each for _ in statement.targets if isinstance(each := next(new), Read))
        values = tuple(next(new) for _ in statement.values)
        return replace(statement, axes=axes, targets=targets, values=values, known=tuple(new))
    body = rewritten(statement.body, change, tensors)
    match statement:
        case Loop():
            start, stop, *known = change([statement.start, statement.stop, *statement.known])
            return replace(statement, start=start, stop=stop, known=tuple(known), body=body)
        case Parallel():
            nodes, count = tuple(change([*statement.extents, *statement.known])), len(statement.extents)
            return replace(statement, extents=nodes[:count], known=nodes[count:], body=body)
        case If():
            return replace(statement, condition=change([statement.condition])[0], body=body)
        case Staging():
            # The source is renamed along with the reads of it.
            sample = next(uses_of([statement.source], statement.body)).element
            renamed = change([sample])[0]
            assert isinstance(renamed, Read)
            return replace(statement, source=renamed.source, body=body)  # type: ignore[arg-type]
    return replace(statement, body=body)


def expressions_of(statement: Statement) -> list[Node]:
    """What `statement` itself evaluates; of a target, only the indices."""
    match statement:
        case Tile():
            indices = [position for target in statement.targets for position in target.args]
            return [*(axis.extent for axis in statement.axes), *indices, *statement.values]
        case Loop():
            return [statement.start, statement.stop]
        case Parallel():
            return list(statement.extents)
        case If():
            return [statement.condition]
    return []


def _tensors(statement: Statement) -> tuple[frozenset[Tensor], frozenset[Tensor]]:
    """What `statement` reads and what it writes, at any depth. Remembered, as statements never change."""
    if "_tensors" not in statement.__dict__:
        read = frozenset(element.source for element in reads_in(*expressions_of(statement)))
        if isinstance(statement, Tile):
            found = read, frozenset(target.source for target in statement.targets)
        else:
            found = read | read_by(*statement.body), written_by(*statement.body)
        statement.__dict__["_tensors"] = found
    return statement.__dict__["_tensors"]
