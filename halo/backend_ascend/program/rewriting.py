"""Copies of statements with other expressions, variables or buffers in them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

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
    Scope,
    Statement,
    Store,
    Struct,
    Value,
    View,
)
from halo.backend_ascend.program.effects import effects_of
from halo.backend_ascend.program.traversal import (
    buffers_of,
    statements_in,
    transform,
)
from halo.lang.indexing import Poly, index, is_loaded, leaves
from halo.lang.nodes import Node, Read, Variable, rewrite, substitute
from halo.schedule.tiles import Tile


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
