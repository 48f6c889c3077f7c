"""Loops that skip most of their iterations, as each part of a partitioned scatter does.

The Vector unit tests a chunk of iterations at once and lists those that pass. The scalar unit then goes
through that list alone, in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from halo.backend_ascend import program
from halo.backend_ascend.passes.loads import certain_reads
from halo.backend_ascend.program import Argument, Let, Struct, Unused, Value, round_up, view
from halo.backend_ascend.selection.translation import Sifted
from halo.backend_ascend.vector.access import buffer_of, has_no_floats
from halo.backend_ascend.vector.instructions import tables
from halo.backend_ascend.vector.instructions.code import RUN, Code
from halo.backend_ascend.vector.shapes.layouts import Layouts
from halo.backend_ascend.vector.strided import new_axis
from halo.lang.combiners import builtin
from halo.lang.indexing import (
    all_of,
    ceildiv,
    conjuncts,
    index,
    is_loaded,
    is_op,
    mentions,
    minimum,
    poly,
)
from halo.lang.nodes import Node, Read, Variable, reads_in, substitute
from halo.lang.operations import cast, where
from halo.schedule.facts import Facts
from halo.schedule.lowering.statements import guarded, rewritten, written_by
from halo.schedule.tiles import Allocate, Block, Buffer, If, Loop, Statement, Tile

_CHUNK = 2048  # Iterations.
_FEW = 16  # So few iterations are tested sooner one by one.


def sifted(loop: Loop, facts: Facts) -> Block | None:
    """`loop` in chunks that are sifted, if all that it does stands under an equality of loaded integers."""
    trips = poly(loop.stop) - loop.start
    most = facts.range(trips)[1]
    tests, body = _tests(loop)
    is_sparse = any(is_op(test, "eq") and mentions(test, [loop.variable]) for test in tests)
    if not is_sparse or loop.unroll or is_loaded(trips) or (most is not None and most <= _FEW):
        return None
    size = round_up(min(most or _CHUNK, _CHUNK), RUN)
    chunk, position = Variable(f"{loop.variable.name} chunk"), Variable(loop.variable.name)
    first = poly(chunk) * size + loop.start
    axis = new_axis(loop.variable.name, minimum(trips - poly(chunk) * size, size), size)

    # The scalar unit finds what was tested in UB: in GM nearly every load would miss its cache.
    loaded = [
        read
        for read in reads_in(*tests)
        if buffer_of(read).memory == "GM" and mentions(read, [loop.variable])
    ]
    held = {read: Buffer(read.source.name, (index(size),), read.dtype) for read in loaded}

    def at(variable: Variable, roots: Sequence[Node]) -> tuple[Node, ...]:
        on_chip = substitute(roots, {read: Read(buffer, [variable]) for read, buffer in held.items()})
        return substitute(on_chip, {loop.variable: index(first + variable)})

    def tile(target: Read, value: Node) -> Tile:
        return Tile(loop.stage, "vector", "compute", (axis,), (target,), (value,))

    hits = Buffer(f"{loop.variable.name} hits", (index(size),), "float32")
    count = Buffer(f"{loop.variable.name} turns", (), "int32")
    hit = Read(hits, [axis.variable])
    copies = (
        tile(
            Read(buffer, [axis.variable]), *substitute([read], {loop.variable: index(first + axis.variable)})
        )
        for read, buffer in held.items()
    )
    steps: Block = (
        *(replace(copy, role="copy") for copy in copies),
        tile(hit, where(at(axis.variable, [all_of(tests)])[0], 1.0, 0.0)),
        replace(
            tile(Read(count, []), hit),
            role="accumulate",
            combiner=builtin("sum", "float32"),
            reduced=frozenset([axis.variable]),
            fresh=True,
        ),
        Sifted(
            loop.stage,
            position,
            index(0),
            axis.extent,
            rewritten(body, lambda roots: at(position, roots)),
            loop.depth,
            known=at(position, loop.known),
            hits=hits,
            count=count,
        ),
    )
    whole = Allocate((*held.values(), hits, count), steps)
    return (Loop(loop.stage, chunk, index(0), ceildiv(trips, size).node, (whole,)),)


def _tests(loop: Loop) -> tuple[list[Node], Block]:
    """The conditions on all of the body that can be tested for every iteration ahead of it, and the rest."""
    tests: list[Node] = []
    body, written, readable = loop.body, written_by(loop), None
    while body and all(_is_guard(each, body[0]) for each in body):
        condition = body[0].condition  # type: ignore[union-attr]
        readable = set(certain_reads([condition])) if readable is None else readable
        early = [
            part
            for part in conjuncts(condition)
            if is_loaded(part)
            and has_no_floats(part)
            and all(read in readable and read.source not in written for read in reads_in(part))
        ]
        # Merging two guards is sound only if the first body cannot change the second's condition.
        if not early or (len(body) > 1 and len(early) < len(conjuncts(condition))):
            break
        tests += early
        inner = tuple(statement for each in body for statement in each.body)  # type: ignore[union-attr]
        body = guarded(all_of(part for part in conjuncts(condition) if part not in early), inner)
    return tests, body


def _is_guard(statement: Statement, like: Statement) -> bool:
    return (
        isinstance(statement, If)
        and isinstance(like, If)
        and statement.condition is like.condition
        and not statement.otherwise
    )


def through_hits(code: Code, layouts: Layouts, loop: Sifted, body: program.Block) -> program.Block:
    """Pack the positions of the hits, and run `body` at each."""
    hits, name = layouts.local(loop.hits), loop.variable.name
    size, trips = poly(loop.hits.shape[0]).offset, poly(loop.stop)
    positions = tables.positions(code, size)
    mask, listed = code.local(f"{name} mask", "uint8", size // 8), code.local(f"{name} list", "int32", size)
    code.explain("List the iterations that have something to do.")
    test: list[Argument] = [Value(cast(0, "float32")), "AscendC::CMPMODE::GT", ceildiv(trips, RUN) * RUN]
    code.vector("CompareScalar", [view(mask, "write"), view(hits, "read"), *test], size / RUN, 4)
    operands = view(listed, "write"), positions.operand("read"), view(mask, "read", dtype="uint32")
    layout = Struct("GatherMaskParams", (1, 1, 8, 0))
    code.vector("GatherMask", [*operands, True, trips, layout, Unused("uint64")], size / RUN, 4)
    turn, count = Variable(f"{name} turn"), Read(layouts.local(loop.count), [index(0)])
    each = (Let(loop.variable, Read(listed, [turn])), *body)
    code.add(program.Loop(turn, index(0), count, each, loop.depth, loop.stage, label=name))
    return (program.Scope(tuple(code.locals), code.take()),)
