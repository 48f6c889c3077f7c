"""Gives the scalar unit's loads statements of their own, so that each is made once and can be waited for."""

from __future__ import annotations

from functools import partial

from halo.backend_ascend.program import Assign, Block, Call, If, Let, Loop, Routine, Statement, Together
from halo.backend_ascend.program.effects import effects_of, shared_between_sides
from halo.backend_ascend.program.rewriting import with_expressions
from halo.backend_ascend.program.traversal import expressions_of, on_sides, with_blocks
from halo.lang.indexing import FALSE, TRUE, is_loaded, is_op
from halo.lang.nodes import Const, Node, Read, Variable, substitute, walk

Named = dict[Node, Node]
_MOST_INLINE = 8


def name_loads(routine: Routine) -> Routine:
    """Afterwards only `Let`, `Assign` and `Store` hold reads."""
    changing = [effects_of(each).assigns for each in routine.vector + routine.cube]
    assigned = frozenset().union(*changing)
    return on_sides(routine, lambda block: _name_block(block, {}, assigned, shared_between_sides(routine)))


def _name_block(block: Block, known: Named, assigned: frozenset[Node], shared: frozenset[object]) -> Block:
    rebuilt: list[Statement] = []
    known = dict(known)
    # Lazily, so that each statement meets the names that those before it have made.
    for statement in (each for original in block for each in _with_branches(_with_names(original, known))):
        effects = effects_of(statement)
        indices, values = expressions_of(statement)
        if any(map(is_loaded, indices + values)):
            statement = _name_own(statement, known, rebuilt)
        if known:
            stale = effects.writes | shared
            for read in [read for read in known if not _lasts(read, stale, assigned)]:
                del known[read]
        if isinstance(statement, Together | Loop | If):
            statement = with_blocks(
                statement, partial(_name_block, known=known, assigned=assigned, shared=shared)
            )
        rebuilt.append(statement)
    return tuple(rebuilt)


def _with_names(statement: Statement, known: Named) -> Statement:
    indices, values = expressions_of(statement)
    if not known or not any(map(is_loaded, indices + values)):
        return statement

    def named(node: Node) -> Node:
        return substitute([node], known)[0] if is_loaded(node) else node

    return with_expressions(statement, named, named)


def _with_branches(statement: Statement) -> Block:
    """Turn into an `If` each choice that guards both a load and more than one line can hold."""
    indices, values = expressions_of(statement)
    roots = [each for each in indices + values if is_loaded(each)]
    certain, in_values = certain_nodes(roots), set(walk(filter(is_loaded, values)))
    names: Named = {}
    branches: list[Statement] = []
    for node in walk(roots):
        if node in certain and _is_lazy(node) and any(_is_heavy(arg) for arg in node.args[1:]):
            condition, chosen, otherwise = substitute(_as_choice(node), names)
            taken, result = Variable("taken", dtype="bool"), Variable("chosen", dtype=node.dtype)
            is_index = node.dtype == "bool" and node not in in_values
            body, other = (_assigning(result, value, is_index) for value in (chosen, otherwise))
            branches += [
                Let(taken, condition) if is_index else Assign(taken, condition),
                Assign(result, Const(0, node.dtype)),
                If(taken, body, other),
            ]
            names[node] = result
    if not names:
        return (statement,)

    def named(node: Node) -> Node:
        return substitute([node], names)[0]

    return (*branches, with_expressions(statement, named, named))


def _assigning(result: Variable, value: Node, is_index: bool) -> Block:
    """A condition on indices is tested exactly, where one on values would wrap."""
    if not is_index or isinstance(value, Const):
        return (Assign(result, value, declares=False),)
    holds = Variable("holds", dtype="bool")
    return Let(holds, value), Assign(result, holds, declares=False)


def _is_lazy(node: Node) -> bool:
    return is_op(node, "where") or (is_op(node, "and", "or") and node.dtype == "bool")


def _as_choice(node: Node) -> tuple[Node, ...]:
    if is_op(node, "where"):
        return node.args
    return (*node.args, FALSE) if is_op(node, "and") else (node.args[0], TRUE, node.args[1])


def _is_heavy(root: Node) -> bool:
    """Whether the part of `root` that depends on loads is too large to be written out as a tree."""
    pending, budget = [root], _MOST_INLINE
    while pending and budget:
        node = pending.pop()
        if is_loaded(node):
            pending += node.args
            budget -= 1
    return not budget


def _lasts(read: Node, written: set[object] | frozenset[object], assigned: frozenset[Node]) -> bool:
    return not any(
        node in assigned or (isinstance(node, Read) and node.source in written) for node in walk([read])
    )


def _name_own(statement: Statement, known: Named, before: list[Statement]) -> Statement:
    indices, values = expressions_of(statement)
    origin = getattr(statement, "origin", None)
    for read in certain_reads(indices + values):
        if read not in known and not (isinstance(statement, Assign) and statement.value is read):
            name = Variable(f"{read.source.name} value", dtype=read.dtype)
            before.append(Assign(name, substitute([read], known)[0], origin=origin))
            known[read] = name

    def named(node: Node, is_index: bool) -> Node:
        (node,) = substitute([node], known) if is_loaded(node) else (node,)
        if not is_loaded(node) or not isinstance(statement, Call | Loop | If):
            return node
        name = Variable("loaded", dtype=node.dtype)
        before.append(Let(name, node) if is_index else Assign(name, node, origin=origin))
        return name

    return with_expressions(statement, lambda node: named(node, True), lambda node: named(node, False))


def certain_reads(roots: list[Node]) -> list[Read]:
    """The reads that are made whatever the conditions in `roots` are, inner ones first."""
    certain = certain_nodes(roots)
    return [node for node in walk(roots) if isinstance(node, Read) and node in certain]


def certain_nodes(roots: list[Node]) -> set[Node]:
    """The nodes that are evaluated outside the branches of every `where`, and after no "and" or "or"."""
    certain, pending = set(roots), list(roots)
    while pending:
        node = pending.pop()
        fresh = [arg for arg in (node.args[:1] if _is_lazy(node) else node.args) if arg not in certain]
        certain.update(fresh)
        pending += fresh
    return certain
