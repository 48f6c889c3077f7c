"""Constant vectors that instructions need: positions, Gather's offsets and GatherMask's patterns."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from halo.backend_ascend.program import Store, Value, round_up
from halo.backend_ascend.vector.instructions.code import Code
from halo.backend_ascend.vector.instructions.lanewise import lanewise, with_scalar
from halo.backend_ascend.vector.strided import Space, Strided, new_axis
from halo.lang.indexing import Index, index, poly
from halo.lang.nodes import Const, Op, Read, Variable
from halo.lang.operations import cast
from halo.lang.simplify import fold

# The longest table of offsets. Up to it, k // d is exactly (k * ceil(2**20 / d)) >> 20.
MOST_OFFSETS = 1024
_FRACTION_BITS = 20

_POSITION = Variable("position")


def _run(count: int) -> Space:
    return (replace(new_axis("position", count, count), variable=_POSITION),)


def _vector(code: Code, name: str, count: int) -> Strided:
    return code.strided(name, "int32", _run(count), {_POSITION: 1})


def positions(code: Code, count: int) -> Strided:
    """The int32 values 0, 1, 2 ..., at least `count` of them."""
    return code.table(("positions", count), lambda: _count_up(code, round_up(count, 8)))


def _count_up(code: Code, count: int) -> Strided:
    # CreateVecIndex would do, but it takes an event id that the kernel's own flags may hold.
    table = _vector(code, "positions", count)
    with code.loop("lane", 8, 8) as lane:
        code.add(Store(Read(table.buffer, (lane.node,)), lane.node))
    done = 8
    if count > done:
        code.explain("Count on from the first block.")
    while done < count:
        copies = min(8, -(-count // done))
        code.reserve(table, copies * done)
        with code.together(), code.loop("part", copies, copies, start=1) as part:
            with_scalar(code, "Adds", _run(done), table.moved(part * done), table, part * done)
        done *= 8
    return table


def offsets(code: Code, count: int, steps: Sequence[tuple[int, int]], start: int, limit: int) -> Strided:
    """The bytes from which to gather `count` consecutive elements; all between 0 and `limit`.

    `steps` has, innermost axis first, the stride in elements of the result and in bytes of the source.
    """
    key = ("offsets", count, tuple(steps), start, limit)
    return code.table(key, lambda: _offsets(code, count, steps, start, limit))


def _offsets(code: Code, count: int, steps: Sequence[tuple[int, int]], start: int, limit: int) -> Strided:
    space, position = _run(count), positions(code, count)
    table = _vector(code, "offsets", count)
    code.explain("The byte that Gather takes each lane from.")
    with_scalar(code, "Muls", space, table, position, steps[0][1])
    for (inner, inner_bytes), (outer, outer_bytes) in itertools.pairwise(steps):
        # Each new row takes back what the axis inside it has advanced.
        rows = _vector(code, "rows", count)
        with_scalar(code, "Muls", space, rows, position, -(-(1 << _FRACTION_BITS) // outer))
        with_scalar(code, "ShiftRight", space, rows, rows, _FRACTION_BITS)
        with_scalar(code, "Muls", space, rows, rows, outer_bytes - inner_bytes * (outer // inner))
        lanewise(code, "Add", space, table, [table, rows])
    if start:
        with_scalar(code, "Adds", space, table, table, start)
    # The padding of a row would be gathered from outside the source.
    if len(steps) > 1 and any(stride < 0 for _, stride in steps):
        with_scalar(code, "Maxs", space, table, table, 0)
    if len(steps) > 1:
        with_scalar(code, "Mins", space, table, table, limit)
    return table


def pattern(code: Code, count: int, skipped: Index, step: int) -> Strided:
    """Bits that choose, of `count` lanes, every `step`-th from lane `skipped` on; as uint16.

    `step` divides 16 and `skipped` is below 16. It must be constant if `step` is above 1.
    """
    first = poly(skipped).constant

    def build() -> Strided:
        words = round_up(count, 256) // 16
        bits = code.strided("pattern", "int16", _run(words), {_POSITION: 1})
        code.explain("A bit for each lane that GatherMask keeps: no operand can start inside a block.")
        word = sum(1 << lane for lane in range((first or 0) % step, 16, step))
        lanewise(
            code, "Duplicate", _run(words), bits, extra=[Value(cast(word - (word >> 15 << 16), "int16"))]
        )
        if skipped != 0:
            kept = Op("shl", (Const(-1, "int32"), cast(index(skipped), "int32")), "int32")
            head = cast(Op("and", (Const(word, "int32"), kept), "int32"), "int16")
            lanewise(code, "Duplicate", _run(1), bits.moved(0), extra=[Value(fold(head))])
        return bits

    return build() if first is None else code.table(("pattern", count, first, step), build)
