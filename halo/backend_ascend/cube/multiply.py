"""The `Mmad` of one tile, and how its accumulator starts: from zero or from the bias table."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.arrangement import Arrangement
from halo.backend_ascend.cube.copies import copy_box, zeros
from halo.backend_ascend.cube.dimensions import Dimension, fields
from halo.backend_ascend.cube.nests import depends_on, trips
from halo.backend_ascend.cube.products import FRACTAL, block_width
from halo.backend_ascend.program import (
    BYTES,
    Argument,
    Block,
    Call,
    If,
    Local,
    Scope,
    Together,
    View,
    round_up,
    view,
)
from halo.lang.indexing import (
    FALSE,
    TRUE,
    Index,
    Poly,
    all_of,
    any_of,
    at_most,
    ceildiv,
    equal,
    less,
    maximum,
    negate,
    poly,
)
from halo.lang.nodes import Node, Read, Variable, substitute
from halo.schedule import tiles
from halo.schedule.facts import Facts

MOST_TERMS = 4095  # That one Mmad adds up.
_BIAS_UNIT = 64  # Bytes that the bias table takes at a time.
# Unit flags: a step that leaves L0C to the Cube, and one that hands it over.
KEEP, HAND_OVER = 2, 3


@dataclass(frozen=True)
class Steps:
    """Which step of a sum is its first and its last. Where `skipped` holds, none of the steps is first."""

    first: Node
    last: Node | None
    skipped: Node


def steps_of(
    nest: Sequence[tiles.Loop | tiles.If],
    summing: Sequence[tiles.Loop],
    counters: Mapping[Variable, Variable],
    finishing: Collection[Node],
    facts: Facts,
) -> Steps:
    """The steps of the loops `summing`, which are among `nest`. A staggered one counts them in `counters`.

    Nothing is stored unless the conditions `finishing` hold.
    """
    variables = {each.variable for each in nest if isinstance(each, tiles.Loop)}
    summed = {loop.variable for loop in summing}
    empty, inside = [], facts
    for control in nest:
        if isinstance(control, tiles.If):
            if control.condition not in finishing:
                if depends_on(control) & variables:
                    return Steps(FALSE, None, TRUE)
                empty.append(negate(control.condition))
        elif control.variable in summed and not inside.holds(less(0, trips(control))):
            if depends_on(control) & variables:
                return Steps(FALSE, None, TRUE)
            empty.append(at_most(trips(control), 0))
        inside = inside.inside(control)

    def is_at(loop: tiles.Loop, step: Index) -> Node:
        # Only its own counter: the length of an inner loop follows the piece in hand, not the count.
        own = {loop.variable: counters.get(loop.variable, loop.variable)}
        return substitute([inside.reduced(equal(loop.variable, step))], own)[0]

    first = all_of(is_at(loop, loop.start) for loop in summing)
    last = all_of(is_at(loop, poly(loop.stop) - 1) for loop in summing)
    return Steps(first, last, facts.reduced(any_of(empty)))


def multiply(
    plan: Arrangement,
    operands: tuple[View, View, View],
    bias: Local | None,
    first: Node,
    flag: Index,
    facts: Facts,
) -> Block:
    """`operands` are the accumulator, then left and right. `flag` is the unit flag."""
    sizes = _rows(plan.m, facts), _size(plan.n), plan.k.padded if plan.k.others else plan.k.lane.extent
    squares = plan.left.operand.turns_in_squares and BYTES[operands[1].dtype] == 4

    def call(fresh: Node, table: Local | None) -> Call:
        params = fields(
            "MmadParams",
            *((size, "uint16") for size in sizes),
            (flag, "uint8"),
            (False, "bool"),
            (fresh, "bool"),
        )
        params = replace(params, members=(("kDirectionAlign", True),) * squares)
        return _mmad(operands, table, params)

    if bias is None:
        return (call(first, None),)
    if first in (TRUE, FALSE):
        return (call(FALSE, bias if first is TRUE else None),)
    return (Together((If(first, (call(FALSE, bias),), (call(FALSE, None),)),)),)


def in_hf32(code: Block) -> Block:
    """The mode is set only around `code`, since another product of the launch may be in full precision."""
    on, off = (Call("SetHF32Mode", "M", (each,)) for each in (True, False))
    return (Together((on, *code, off)),)


def clear(plan: Arrangement, total: View, bias: Local | None, flag: int, facts: Facts) -> Block:
    """Start an accumulator by multiplying zeros, since an `Mmad` with nothing to add does nothing."""
    dtype = plan.left.operand.read.dtype
    width = block_width(dtype)
    left = Local("zeros_l0a", dtype, plan.m.capacity * width, "L0A", copies=1)
    right = Local("zeros_l0b", dtype, plan.n.capacity * width, "L0B", copies=1)
    sizes = (_rows(plan.m, facts), "uint16"), (_size(plan.n), "uint16"), (width, "uint16")
    params = fields("MmadParams", *sizes, (flag, "uint8"), (False, "bool"), (bias is None, "bool"))
    product = _mmad((replace(total, access="write"), view(left, "read"), view(right, "read")), bias, params)
    return (Scope((left, right), (zeros(left, 0, left.size), zeros(right, 0, right.size), product)),)


def load_bias(read: Read, n: Dimension, dtype: str, facts: Facts) -> tuple[Local, Local, Block]:
    """The copies of the bias `read` in L1 and in the bias table, and the code that makes them."""
    name, per_group = read.source.name, FRACTAL // min(FRACTAL, block_width(read.dtype))
    size = round_up(n.capacity, _BIAS_UNIT // BYTES[read.dtype])
    staged, table = Local(f"{name}_l1", read.dtype, size, "L1"), Local(f"{name}_bias", dtype, size, "BT")
    pitches = {axis.variable: n.pitch(axis) * per_group for axis in n.others} | {n.lane.variable: poly(1)}
    copy = copy_box(read, n.order, n.lane, view(staged, "write"), pitches, facts)
    counts = 1, ceildiv(n.padded * BYTES[read.dtype], _BIAS_UNIT), 0, 0
    params = fields("DataCopyParams", *((count, "uint16") for count in counts))
    return (
        staged,
        table,
        (Together(copy), Call("DataCopy", "MTE1", (view(table, "write"), view(staged, "read"), params))),
    )


def _mmad(operands: tuple[View, View, View], bias: Local | None, params: Argument) -> Call:
    return Call("Mmad", "M", (*operands, *([view(bias, "read")] if bias else []), params))


def _size(dimension: Dimension) -> Poly:
    return (
        dimension.padded if dimension.others or dimension.granule != FRACTAL else poly(dimension.lane.extent)
    )


def _rows(m: Dimension, facts: Facts) -> Poly:
    # With a single row, Mmad would read the left operand as a plain vector.
    return facts.simplify(maximum(_size(m), 2))
