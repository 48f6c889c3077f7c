"""Ways to look through an instruction program and to rebuild it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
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
from halo.lang.indexing import Poly, index, is_loaded, leaves
from halo.lang.nodes import Node, Read, Tensor, Variable, reads_in, rewrite, substitute
from halo.schedule.tiles import Tile

S = TypeVar("S")
T = TypeVar("T")
Compound = Together | Loop | If | Scope
COPY_PIPES = frozenset({"MTE1", "MTE2", "MTE3", "FIX"})


def _kept(compute: Callable[[S], T]) -> Callable[[S], T]:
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


@_kept
def views_of(call: Call) -> list[View]:
    return [operand for operand in operands_of(call.args) if isinstance(operand, View)]


@_kept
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


def with_expressions(
    statement: Statement,
    on_index: Callable[[Node], Node],
    on_value: Callable[[Node], Node],
    on_view: Callable[[View], View] = lambda view: view,
) -> Statement:
    """`statement` with its own expressions rewritten, but not those of the blocks inside it."""

    def argument(old: Argument) -> Argument:
        match old:
            case View():
                return on_view(replace(old, offset=on_index(old.offset)))
            case Value():
                return Value(on_value(old.node))
            case Struct():
                members = tuple((name, argument(value)) for name, value in old.members)
                return replace(old, fields=tuple(map(argument, old.fields)), members=members)
            case Array():
                return replace(old, items=tuple(map(argument, old.items)))
            case Node():
                return on_index(old)
            case Poly():
                return on_index(old.node)
        return old

    match statement:
        case Call():
            return replace(statement, args=tuple(map(argument, statement.args)))
        case Store():
            (offset,) = statement.target.args
            element = View(statement.target.source, "write", on_index(offset), None, statement.target.dtype)  # type: ignore[arg-type]
            element = on_view(element)
            return replace(
                statement, target=Read(element.buffer, [element.offset]), value=on_value(statement.value)
            )
        case Assign():
            return replace(statement, value=on_value(statement.value))
        case Let():
            return replace(statement, value=on_index(statement.value))
        case If():
            return replace(statement, condition=on_index(statement.condition))
        case Loop():
            start, stop, step = map(on_index, (statement.start, statement.stop, statement.step))
            return replace(statement, start=start, stop=stop, step=step)
    return statement


def instantiate(block: Block, values: Mapping[Node, Node], only: set[Node] | None = None) -> Block:
    """A copy of `block` with variables replaced by `values`, and its own made anew: all, or `only` these."""
    defined = only or set().union(*(effects_of(statement).defines for statement in block))
    values = dict(values)
    for statement in statements_in(block):
        if isinstance(statement, Let | Loop | Assign) and statement.variable in defined:
            values[statement.variable] = Variable(statement.variable.name, dtype=statement.variable.dtype)
    origins: dict[int, Tile] = {}

    def on_value(node: Node) -> Node:
        return node if leaves(node).isdisjoint(values) else substitute([node], values)[0]

    def on_index(node: Node) -> Node:
        return on_value(node) if node.dtype == "bool" else index(on_value(node))

    def on_view(view: View) -> View:
        return view if view.span is None else replace(view, span=on_index(view.span))

    def rule(old: Statement) -> Block:
        new = with_expressions(old, on_index, on_value, on_view)
        if isinstance(new, Let | Loop | Assign) and new.variable in values:
            new = replace(new, variable=values[new.variable])  # type: ignore[arg-type]
        if isinstance(new, Loop | Let | If):
            new = replace(new, known=tuple(map(on_value, new.known)))
        if isinstance(new, Call | Store | Assign) and new.origin:
            if id(new.origin) not in origins:
                origins[id(new.origin)] = _instantiate_tile(new.origin, values)
            new = replace(new, origin=origins[id(new.origin)])
        return (new,)

    return transform(block, rule)


def _instantiate_tile(tile: Tile, values: Mapping[Node, Node]) -> Tile:
    roots = (*tile.targets, *tile.values, *(axis.extent for axis in tile.axes))
    # An instruction's own loop may borrow an axis's variable, which to the tile still means the whole axis.
    outer = frozenset().union(*map(leaves, roots)).difference(axis.variable for axis in tile.axes)
    values = {each: values[each] for each in outer if each in values}
    if not values:
        return tile
    axes = tuple(replace(axis, extent=index(substitute([axis.extent], values)[0])) for axis in tile.axes)
    targets = tuple(each for each in substitute(tile.targets, values) if isinstance(each, Read))
    known = substitute(tile.known, values)
    return replace(tile, axes=axes, targets=targets, values=substitute(tile.values, values), known=known)


@dataclass
class Effects:
    """What a statement does, the statements inside it included."""

    reads: set[Tensor] = field(default_factory=set)
    writes: set[Tensor] = field(default_factory=set)
    uses: set[Node] = field(default_factory=set)  # Variables.
    defines: set[Node] = field(default_factory=set)
    assigns: set[Node] = field(default_factory=set)  # Variables that get a second value.
    owns: set[Tensor] = field(default_factory=set)  # The buffers of its loops.
    pipes: set[str] = field(default_factory=set)  # Of its calls and stores.
    pinned: bool = False  # It does something that its operands do not show.

    def include(self, other: Effects) -> None:
        self.reads |= other.reads
        self.writes |= other.writes
        self.uses |= other.uses
        self.defines |= other.defines
        self.assigns |= other.assigns
        self.owns |= other.owns
        self.pipes |= other.pipes
        self.pinned |= other.pinned


@_kept
def effects_of(statement: Statement) -> Effects:
    total = own_effects(statement)
    for block in blocks_in(statement):
        for inner in block:
            total.include(effects_of(inner))
    if isinstance(statement, Together) and total.writes:
        total.pinned = False
    return total


def own_effects(statement: Statement) -> Effects:
    effects = Effects()
    indices, values = expressions_of(statement)
    for expression in (*indices, *values):
        for leaf in leaves(expression):
            if isinstance(leaf, Read):
                effects.reads.add(leaf.source)
            elif isinstance(leaf, Variable):
                effects.uses.add(leaf)
    match statement:
        case Call():
            for view in views_of(statement):
                if view.access != "write":
                    effects.reads.add(view.buffer)
                if view.access != "read":
                    effects.writes.add(view.buffer)
            effects.pipes.add(statement.pipe)
            effects.pinned = not effects.writes
        case Store():
            effects.writes.add(statement.target.source)
            effects.pipes.add("S")
        case Assign(declares=False):
            effects.assigns.add(statement.variable)
        case Assign() | Let():
            effects.defines.add(statement.variable)
        case Loop():
            effects.defines.add(statement.variable)
            effects.owns.update(statement.buffers)
    return effects


def shared_between_sides(routine: Routine) -> frozenset[Tensor]:
    """The GM buffers that another core of the block may change, so that a load of one must stay in place."""
    both = routine.vector + routine.cube if routine.vector and routine.cube else ()
    written = (buffer for statement in both for buffer in effects_of(statement).writes)
    return frozenset([*routine.rings, *(each for each in written if not isinstance(each, Local))])


def locals_in(block: Block) -> list[Local]:
    """The on-chip buffers that `block` touches, in order of first use."""
    found: dict[Tensor, None] = {}
    for statement in statements_in(block):
        found.update(dict.fromkeys(buffers_of(statement)))
    return [buffer for buffer in found if isinstance(buffer, Local)]


@_kept
def buffers_of(statement: Statement) -> list[Tensor]:
    """The buffers that `statement` itself touches, in an order that repeats from run to run."""
    buffers: list[Tensor] = [read.source for read in loads_of(statement)]
    if isinstance(statement, Call):
        buffers += [view.buffer for view in views_of(statement)]
    elif isinstance(statement, Store):
        buffers.append(statement.target.source)
    return buffers


@_kept
def loads_of(statement: Statement) -> list[Read]:
    """The loads that `statement` itself makes on the scalar unit."""
    indices, values = expressions_of(statement)
    loaded = [each for each in (*indices, *values) if any(isinstance(leaf, Read) for leaf in leaves(each))]
    return reads_in(*loaded) if loaded else []


def rename(block: Block, buffers: Mapping[Local, Local]) -> Block:
    """`block` working on other on-chip buffers."""

    def on_read(node: Node) -> Node:
        if isinstance(node, Read) and isinstance(node.source, Local) and node.source in buffers:
            return Read(buffers[node.source], node.args)
        return node

    def on_node(node: Node) -> Node:
        return rewrite([node], on_read)[0] if is_loaded(node) else node

    def on_view(view: View) -> View:
        return replace(view, buffer=buffers.get(view.buffer, view.buffer))  # type: ignore[arg-type]

    def rule(statement: Statement) -> Block:
        if isinstance(statement, Loop | Scope):
            kept = dict.fromkeys(buffers.get(buffer, buffer) for buffer in statement.buffers)
            statement = replace(statement, buffers=tuple(kept))
        if buffers.keys().isdisjoint(buffers_of(statement)):
            return (statement,)
        return (with_expressions(statement, on_node, on_node, on_view),)

    return transform(block, rule)
