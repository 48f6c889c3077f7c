"""From a tile program's loops to an instruction program's; a `Selector` supplies the instructions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

from halo.backend_ascend.program import (
    CORE,
    CORES,
    Assign,
    Block,
    Call,
    If,
    Let,
    Local,
    Loop,
    Scope,
    Statement,
    Store,
)
from halo.backend_ascend.program.rewriting import instantiate
from halo.backend_ascend.program.traversal import transform
from halo.backend_ascend.selection.independence import untouched_reads
from halo.lang.indexing import Poly, at_most, constant, index, leaves, less, maximum, minimum, negate, poly
from halo.lang.nodes import Node, Read, Variable
from halo.schedule import tiles
from halo.schedule.facts import Facts


class Selector(Protocol):
    """Chooses the instructions of one kind of core.

    One that meets a `Staging` also has `stage`, and one that meets a `Sifted` has `sift`.
    """

    def locals_of(self, buffer: tiles.Buffer) -> tuple[Local, ...]: ...

    def select(self, tile: tiles.Tile, facts: Facts) -> Block: ...

    def scalar(self, node: Node) -> Node:
        """`node` with its reads of on-chip buffers turned into reads of `Local`s."""


@dataclass(frozen=True)
class Embedded:
    """Stands in a tile program for statements that are already selected."""

    statements: Block
    body: tuple[()] = ()


@dataclass(frozen=True, kw_only=True)
class Sifted(tiles.Loop):
    """A loop from 0 over just the iterations at which `hits` holds 1. `count` holds how many those are."""

    hits: tiles.Buffer
    count: tiles.Buffer


def translate(block: Iterable[tiles.Statement | Embedded], selector: Selector, facts: Facts) -> Block:
    return tuple(each for statement in block for each in _translate(statement, selector, facts))


def attribute(block: Iterable[Statement], tile: tiles.Tile) -> Block:
    """Mark the instructions that have no origin yet as carrying out `tile`."""

    def mark(statement: Statement) -> Block:
        if isinstance(statement, Call | Store | Assign) and statement.origin is None:
            return (replace(statement, origin=tile),)
        return (statement,)

    return transform(tuple(block), mark)


def blocks_of(block: tiles.Block, cores: int) -> Node:
    """How many blocks to launch: one for each parallel iteration, up to `cores`."""
    for statement in tiles.statements_in(block):
        if isinstance(statement, tiles.Parallel):
            most = min(cores, statement.cores or cores)
            tasks = _tasks(statement.extents, Facts())
            on_device = any(isinstance(leaf, Read | Variable) for leaf in leaves(tasks))
            return index(most if on_device else minimum(tasks, most))
    return index(1)


def _translate(statement: tiles.Statement | Embedded, selector: Any, facts: Facts) -> Block:
    def inner(facts: Facts = facts) -> Block:
        return translate(statement.body, selector, facts)  # type: ignore[union-attr]

    match statement:
        case Embedded():
            return statement.statements
        case tiles.Tile():
            return attribute(selector.select(statement, facts), statement)
        case tiles.Staging():
            return tuple(selector.stage(statement, facts, inner))
        case tiles.Allocate():
            buffers = tuple(each for buffer in statement.buffers for each in selector.locals_of(buffer))
            return (Scope(buffers, inner()),)
        case tiles.If():
            otherwise = translate(statement.otherwise, selector, facts.assuming(negate(statement.condition)))
            return (If(selector.scalar(statement.condition), inner(facts.inside(statement)), otherwise),)
        case tiles.Parallel():
            return _deal(statement, inner(facts.inside(statement)), selector.scalar, facts)
        case Sifted():
            return tuple(selector.sift(statement, facts, inner(facts.inside(statement))))
        case tiles.Loop():
            return _serial(statement, inner(facts.inside(statement)), selector.scalar, facts)


def _serial(loop: tiles.Loop, body: Block, scalar: Callable[[Node], Node], facts: Facts) -> Block:
    first, last = constant(loop.start), constant(loop.stop)
    # Copies of a buffer take turns by iteration, so a loop that asks for them stays a loop.
    if loop.unroll and loop.depth == 1 and first is not None and last is not None:
        steps = (instantiate(body, {loop.variable: index(value)}) for value in range(first, last))
        return tuple(statement for step in steps for statement in step)
    bounds = scalar(loop.start), scalar(loop.stop)
    untouched = untouched_reads(loop, facts)
    return (
        Loop(loop.variable, *bounds, body, loop.depth, loop.stage, known=loop.known, untouched=untouched),
    )


def _deal(parallel: tiles.Parallel, body: Block, scalar: Callable[[Node], Node], facts: Facts) -> Block:
    """Deal the iterations out like cards, so that the cores work on neighbouring memory at any time."""
    extents = [scalar(extent) for extent in parallel.extents]
    known = [less(0, extent) for extent in extents]
    if len(extents) == 1:
        task, tasks = parallel.variables[0], poly(extents[0])
        known += parallel.known
    else:
        task = Variable("task")
        tasks = _tasks(extents, Facts())
        body = (*_coordinates(task, parallel, extents), *body)
    known = [condition for condition in known if not facts.holds(condition)]
    dealt = Loop(task, CORE, tasks.node, body, parallel.depth, parallel.stage, parallel=True)
    return (replace(dealt, step=CORES, known=tuple(known), label=parallel.variables[-1].name),)


def _tasks(extents: Iterable[Node], facts: Facts) -> Poly:
    """The number of iterations, or any number up to 0 if there are none."""
    factors = [poly(extent) for extent in extents]
    doubtful = [factor for factor in factors if not facts.holds(less(-1, factor))]
    if len(doubtful) > 1:
        factors = [maximum(factor, 0) if factor in doubtful else factor for factor in factors]
    return math.prod(factors, start=poly(1))


def _coordinates(task: Variable, parallel: tiles.Parallel, extents: list[Node]) -> Iterator[Let]:
    for position, variable in enumerate(parallel.variables):
        quotient = poly(task)
        for inner in reversed(extents[position + 1 :]):
            quotient = quotient // inner
        known = at_most(0, variable), less(variable, extents[position])
        more = parallel.known if position == len(extents) - 1 else ()
        yield Let(variable, index(quotient % extents[position] if position else quotient), known + more)
