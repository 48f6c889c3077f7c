"""Ways to look through an instruction program and to rebuild its blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from halo.backend_ascend.program import (
    Argument,
    Array,
    Assign,
    Block,
    Call,
    If,
    Let,
    Local,
    Loop,
    Routine,
    Scope,
    Statement,
    Store,
    Struct,
    Together,
    Value,
    View,
)
from halo.lang.indexing import Poly, leaves
from halo.lang.nodes import Node, Read, Tensor, reads_in

S = TypeVar("S")
T = TypeVar("T")
Compound = Together | Loop | If | Scope
COPY_PIPES = frozenset({"MTE1", "MTE2", "MTE3", "FIX"})


def once(compute: Callable[[S], T]) -> Callable[[S], T]:
    """Compute once for each statement, since none ever changes."""
    name = f"_{compute.__name__}"

    @functools.wraps(compute)
    def kept(statement: S) -> T:
        if name not in statement.__dict__:
            statement.__dict__[name] = compute(statement)
        return statement.__dict__[name]

    return kept


def blocks_in(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.body, statement.otherwise
    return (statement.body,) if isinstance(statement, Compound) else ()


def statements_in(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement at any depth, in program order, outer before inner."""
    for statement in block:
        yield statement
        for inner in blocks_in(statement):
            yield from statements_in(inner)


def instructions_in(block: Iterable[Statement]) -> Iterator[Statement]:
    """The statements inside all loops and ifs, in program order, with each `Together` as one."""
    for statement in block:
        inner = () if isinstance(statement, Together) else blocks_in(statement)
        yield from (each for body in inner for each in instructions_in(body)) if inner else [statement]


def calls_in(block: Iterable[Statement]) -> Iterator[Call]:
    return (statement for statement in statements_in(block) if isinstance(statement, Call))


def with_blocks(statement: Statement, rebuild: Callable[[Block], Block]) -> Statement:
    """`statement` with `rebuild` applied to the blocks directly inside it."""
    if isinstance(statement, If):
        body, otherwise = rebuild(statement.body), rebuild(statement.otherwise)
        unchanged = body == statement.body and otherwise == statement.otherwise
        return statement if unchanged else replace(statement, body=body, otherwise=otherwise)
    if isinstance(statement, Compound):
        body = rebuild(statement.body)
        return statement if body == statement.body else replace(statement, body=body)
    return statement


def transform(block: Block, rule: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Replace each statement by what `rule` makes of it, inner ones first."""
    rebuilt = (with_blocks(statement, lambda inner: transform(inner, rule)) for statement in block)
    return tuple(each for statement in rebuilt for each in rule(statement))


def on_sides(routine: Routine, rebuild: Callable[[Block], Block]) -> Routine:
    return replace(routine, vector=rebuild(routine.vector), cube=rebuild(routine.cube))


def operands_of(arguments: Iterable[Argument]) -> Iterator[Argument]:
    """The arguments, with structs and arrays opened."""
    for argument in arguments:
        if isinstance(argument, Struct):
            yield from operands_of((*argument.fields, *(value for _, value in argument.members)))
        elif isinstance(argument, Array):
            yield from operands_of(argument.items)
        else:
            yield argument


@once
def views_of(call: Call) -> list[View]:
    return [operand for operand in operands_of(call.args) if isinstance(operand, View)]


@once
def expressions_of(statement: Statement) -> tuple[list[Node], list[Node]]:
    """The indices and the values that `statement` itself evaluates."""
    match statement:
        case Call():
            indices, values = [], []
            for operand in operands_of(statement.args):
                if isinstance(operand, View):
                    indices.append(operand.offset)
                elif isinstance(operand, Value):
                    values.append(operand.node)
                elif isinstance(operand, Node | Poly):
                    indices.append(operand if isinstance(operand, Node) else operand.node)
            return indices, values
        case Store():
            return list(statement.target.args), [statement.value]
        case Assign():
            return [], [statement.value]
        case Let():
            return [statement.value], []
        case If():
            return [statement.condition], []
        case Loop():
            return [statement.start, statement.stop, statement.step], []
    return [], []


def locals_in(block: Block) -> list[Local]:
    """The on-chip buffers that `block` touches, in order of first use."""
    found: dict[Tensor, None] = {}
    for statement in statements_in(block):
        found.update(dict.fromkeys(buffers_of(statement)))
    return [buffer for buffer in found if isinstance(buffer, Local)]


@once
def buffers_of(statement: Statement) -> list[Tensor]:
    """The buffers that `statement` itself touches, in an order that repeats from run to run."""
    buffers: list[Tensor] = [read.source for read in loads_of(statement)]
    if isinstance(statement, Call):
        buffers += [view.buffer for view in views_of(statement)]
    elif isinstance(statement, Store):
        buffers.append(statement.target.source)
    return buffers


@once
def loads_of(statement: Statement) -> list[Read]:
    """The loads that `statement` itself makes on the scalar unit."""
    indices, values = expressions_of(statement)
    loaded = [each for each in (*indices, *values) if any(isinstance(leaf, Read) for leaf in leaves(each))]
    return reads_in(*loaded) if loaded else []
