"""Spells out how the copies of a buffer take turns: a counter for each loop, and an offset for each use."""

from __future__ import annotations

from dataclasses import replace

from halo.backend_ascend.memory import stride_of
from halo.backend_ascend.program import BYTES, Assign, Block, If, Local, Loop, Routine, Statement, View
from halo.backend_ascend.program.rewriting import with_expressions
from halo.backend_ascend.program.traversal import buffers_of, on_sides, statements_in, transform
from halo.lang.indexing import Poly, index, is_loaded, poly
from halo.lang.nodes import Const, Node, Read, Tensor, Variable, rewrite


def rotate_buffers(routine: Routine) -> Routine:
    """The counters run on from one entry of a loop to the next, so that its pipeline never drains."""
    return on_sides(routine, lambda block: _rotated(block, routine))


def with_turns(loop: Loop) -> Loop:
    """`loop` with its slots counted on at the end of each iteration that does anything."""
    turns = [Assign(slot, index((poly(slot) + 1) % n), declares=False) for n, slot in loop.slots.items()]
    last = loop.body[-1] if loop.body else None
    if isinstance(last, If) and last.regular:
        return replace(loop, body=(*loop.body[:-1], replace(last, body=(*last.body, *turns))))
    return replace(loop, body=(*loop.body, *turns))


def _rotated(block: Block, routine: Routine) -> Block:
    loops = [each for each in statements_in(block) if isinstance(each, Loop) and each.slots]
    slot_of: dict[Tensor, Variable] = {
        buffer: loop.slots[routine.copies[buffer]]
        for loop in loops
        for buffer in loop.buffers
        if buffer in routine.copies
    }

    def start_of(buffer: Tensor, dtype: str) -> Poly:
        assert isinstance(buffer, Local)
        return poly(slot_of[buffer]) * (stride_of(buffer) // BYTES[dtype])

    def on_view(view: View) -> View:
        if view.buffer not in slot_of:
            return view
        return replace(view, offset=index(start_of(view.buffer, view.dtype) + view.offset))

    def on_read(node: Node) -> Node:
        if isinstance(node, Read) and node.source in slot_of:
            return Read(node.source, [index(start_of(node.source, node.dtype) + node.args[0])])
        return node

    def on_node(node: Node) -> Node:
        return rewrite([node], on_read)[0] if is_loaded(node) else node

    def rule(statement: Statement) -> Block:
        if isinstance(statement, Loop) and statement.slots:
            return (with_turns(statement),)
        if slot_of.keys().isdisjoint(buffers_of(statement)):
            return (statement,)
        return (with_expressions(statement, on_node, on_node, on_view),)

    counters = (Assign(slot, Const(0, "int64")) for loop in loops for slot in loop.slots.values())
    return (*counters, *transform(block, rule))
