"""Gather, GatherMask, TransDataTo5HD and Brcb, which move 16-bit and 32-bit elements between lanes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from halo.backend_ascend.program import Argument, Array, Struct, Unused, round_up, view
from halo.backend_ascend.vector.instructions import tables
from halo.backend_ascend.vector.instructions.code import Code
from halo.backend_ascend.vector.instructions.lanewise import with_scalar
from halo.backend_ascend.vector.strided import MOST_REPEATS, REPEAT, SINGLE, Frame, Space, Strided, new_axis
from halo.lang.indexing import Index, Poly, ceildiv, less, poly, select
from halo.schedule.tiles import Axis

_ROWS = 16  # That TransDataTo5HD takes at a time.


@dataclass(frozen=True)
class _Walk:
    """A loop or a repeat, and the elements by which each step moves the target and the source."""

    name: str
    extent: Poly
    bound: int
    target: int
    source: int


def _walks(space: Sequence[Axis], target: Strided, source: Strided) -> list[_Walk]:
    return [
        _Walk(axis.variable.name, poly(axis.extent), axis.bound, target.stride(axis), source.stride(axis))
        for axis in space
        if axis.bound > 1
    ]


@contextmanager
def _walking(code: Code, walks: Sequence[_Walk]) -> Iterator[tuple[Poly, Poly]]:
    """Loop over `walks`, giving how far the target and the source have moved."""
    with ExitStack() as loops:
        target = source = poly(0)
        for walk in walks:
            step = loops.enter_context(code.loop(walk.name, walk.extent, walk.bound))
            target, source = target + step * walk.target, source + step * walk.source
        yield target, source


def gather_call(
    code: Code, target: Strided, source: Strided, offsets: Strided, count: Index, most: int
) -> None:
    """`count` consecutive elements, from the bytes `offsets` after the offset of `source`."""
    per_repeat = REPEAT // source.width
    # Unlike the other count forms, the vendor's Gather keeps its repeats in 8 bits, and drops the rest.
    with code.chunks("part", count, most, MOST_REPEATS * per_repeat) as (start, length):
        arguments: list[Argument] = [
            target.operand("write", start, length),
            view(source.buffer, "read", dtype=source.dtype),
            offsets.seen_as("uint32").operand("read", start, length),
            source.offset * source.width,
            length,
        ]
        code.vector("Gather", arguments, min(most / per_repeat, MOST_REPEATS), source.width)


def gather_cycles(code: Code, space: Space, target: Strided) -> float:
    elements = max((target.stride(axis) * axis.bound for axis in space), default=1)
    return elements * target.width / REPEAT * code.chip.cycles_per_repeat("Gather", target.width)


def gather(code: Code, space: Space, target: Strided, source: Strided) -> None:
    """Fill the new buffer `target` from `source`, whatever its strides."""
    split = len(space) - 1
    while split and _fits_table(target, space[split - 1], space[split]):
        split -= 1
    along, inner = space[split], space[split + 1 :]
    pitch = target.stride(along)
    whole_blocks = target.block // math.gcd(target.block, pitch)
    size = min(along.bound, tables.MOST_OFFSETS // pitch // whole_blocks * whole_blocks)
    covered = (replace(along, bound=size), *inner)
    before, after = source.reach(covered)
    steps = [(target.stride(axis), source.stride(axis) * source.width) for axis in reversed(covered)]
    table = tables.offsets(code, size * pitch, steps, before * source.width, (before + after) * source.width)

    padded = (*space[:split], replace(along, bound=round_up(along.bound, size)), *inner)
    padding = sum(
        (target.stride(outer) // target.stride(axis) - axis.bound) * max(0, source.stride(axis))
        for outer, axis in zip(covered, inner, strict=False)
    )
    code.reserve(source, min(source.reach(space)[1] + padding, source.reach(padded)[1]) + 1)
    lowest = code.facts.range(source.offset)[0] if before else None
    underflows = before > 0 and (lowest is None or lowest < source.reach(padded)[0])

    with (
        ExitStack() if underflows else code.together(),
        _walking(code, _walks(space[:split], target, source)) as (target_shift, source_shift),
        code.chunks("part", along.extent, along.bound, size) as (start, count),
    ):
        first = source.moved(source_shift + start * source.stride(along) - before)
        if underflows:
            table, first = _from_the_start(code, table, first, size * pitch), replace(first, offset=poly(0))
        gather_call(
            code, target.moved(target_shift + start * pitch), first, table, count * pitch, size * pitch
        )


def _fits_table(target: Strided, outer: Axis, inner: Axis) -> bool:
    pitch = target.stride(outer)
    whole_blocks = target.block // math.gcd(target.block, pitch)
    return pitch % target.stride(inner) == 0 and (
        pitch * whole_blocks * 2 <= tables.MOST_OFFSETS or pitch % target.block != 0
    )


def _from_the_start(code: Code, table: Strided, source: Strided, count: int) -> Strided:
    """`table` counted from the start of the buffer, for a base that may be negative in a tail."""
    axis = replace(new_axis("position", count, count), variable=next(iter(table.strides)))
    moved = code.strided("offsets", "int32", (axis,), table.strides)
    with_scalar(code, "Adds", (axis,), moved, table, source.offset * source.width)
    with_scalar(code, "Maxs", (axis,), moved, moved, 0)
    return moved


def _row_walks(space: Space, target: Strided, source: Strided) -> list[_Walk]:
    """The rows of `space`, those that follow each other evenly on both sides taken as one walk."""
    walks: list[_Walk] = []
    for outer in reversed(_walks(space[:-1], target, source)):
        inner = walks[0] if walks else None
        if inner and (outer.target, outer.source) == (inner.target * inner.bound, inner.source * inner.bound):
            extent = (outer.extent - 1) * inner.bound + inner.extent
            walks[0] = replace(inner, extent=extent, bound=outer.bound * inner.bound)
        else:
            walks.insert(0, outer)
    return walks or [_Walk("row", poly(1), 1, space[-1].bound, 0)]


def _skipped(code: Code, source: Strided) -> Poly:
    return poly(0) if code.on_block(source) else source.offset % source.block


def compaction_cycles(code: Code, space: Space, target: Strided, source: Strided) -> float:
    """Of `compact`; infinite where that does not apply."""
    step, skipped = source.stride(space[-1]), _skipped(code, source).constant
    *outer, rows = _row_walks(space, target, source)
    if (
        step not in (1, 2, 4, 8)
        or (step > 1 and skipped is None)
        or rows.source < 0
        or rows.target > space[-1].bound * 1.25 + 64
        or any(walk.source % source.block for walk in (*outer, rows))
        or any(walk.target % target.block for walk in outer)
    ):
        return math.inf
    repeats = -(-(rows.target * step + (skipped or 0)) * source.width // REPEAT) * rows.bound
    return (
        math.prod(walk.bound for walk in outer)
        * repeats
        * code.chip.cycles_per_repeat("GatherMask", source.width)
    )


def compact(code: Code, space: Space, target: Strided, source: Strided) -> None:
    """Fill the new buffer `target` from rows that start off a block or have a small stride."""
    lanes, step, skipped = space[-1], source.stride(space[-1]), _skipped(code, source)
    *outer, rows = _row_walks(space, target, source)
    if rows.source == rows.target * step and rows.bound > 1:
        # The rows are as far apart on both sides, so they make one long row, with no repeat left part idle.
        length, most = (
            (rows.extent - 1) * rows.target + lanes.extent,
            (rows.bound - 1) * rows.target + lanes.bound,
        )
        lanes, rows = Axis(lanes.variable, length.node, most), _Walk(rows.name, poly(1), 1, most, 0)
    # The results of all repeats are packed, so each row must yield exactly one pitch of the target.
    kept = poly(rows.target if rows.bound > 1 else lanes.extent)
    most = (rows.target if rows.bound > 1 else lanes.bound) * step
    chosen: Argument
    if skipped.constant is not None and skipped.offset < step <= 4:
        chosen, count = {1: 7, 2: 1, 4: 3}[step] + skipped.offset, kept * step
    else:
        bits = tables.pattern(code, most + source.block, skipped, step)
        chosen = view(bits.buffer, "read", dtype=f"uint{source.width * 8}")
        count = skipped + (kept - 1) * step + 1
    code.reserve(
        source, sum(walk.source * (walk.bound - 1) for walk in (*outer, rows) if walk.source > 0) + most
    )
    repeats = rows.bound * -(-(most + (skipped != 0)) * source.width // REPEAT)
    layout = Struct(
        "GatherMaskParams", (1, rows.extent, rows.source // source.block, 0), ("", "uint16", "", "")
    )
    with code.together(), _walking(code, outer) as (target_shift, source_shift):
        operands = target.operand("write", target_shift), source.operand("read", source_shift - skipped)
        code.vector(
            "GatherMask", [*operands, chosen, True, count, layout, Unused("uint64")], repeats, source.width
        )


def transposed_axis(code: Code, space: Space, source: Strided) -> Axis | None:
    """The axis along which `source` is dense, if `transpose` can exchange it with the lanes."""
    dense = next((axis for axis in space[:-1] if source.stride(axis) == 1), None)
    others = (source.stride(axis) for axis in space if axis is not dense)
    if dense is None or any(stride % source.block for stride in others) or source.stride(space[-1]) <= 0:
        return None
    return dense if code.on_block(source) else None


def transpose(code: Code, frame: Frame, space: Space, source: Strided, dense: Axis, name: str) -> Strided:
    """A copy of `source`, which is dense along `dense`, that is dense along the lanes of `space`."""
    lanes, block = space[-1], source.block
    rounding = {dense: block, lanes: _ROWS}
    whole = tuple(replace(axis, bound=round_up(axis.bound, rounding.get(axis, 1))) for axis in space)
    target = code.temporary(name, source.dtype, frame, whole)
    down, across = target.stride(dense), source.stride(lanes)
    walks = [
        *_walks([axis for axis in space if axis not in rounding], target, source),
        _Walk(
            dense.variable.name, ceildiv(dense.extent, block), -(-dense.bound // block), down * block, block
        ),
        _Walk(
            lanes.variable.name, ceildiv(lanes.extent, _ROWS), -(-lanes.bound // _ROWS), _ROWS, across * _ROWS
        ),
    ]
    repeated = max((walk for walk in walks if walk.source >= 0), key=lambda walk: walk.bound)
    # Too few rows are made up by the last one, unless what follows them is small enough to read on into.
    rows = lanes.bound if lanes.bound < _ROWS and across > _ROWS * block // 2 else _ROWS
    last_row = (round_up(lanes.bound, rows) - lanes.bound) * across
    code.reserve(source, source.reach(space)[1] + last_row + 1)

    dtype = "uint16" if source.dtype == "bfloat16" else source.dtype
    halves = _ROWS // block  # A column of sixteen 32-bit elements fills two blocks.
    with (
        code.together(),
        _walking(code, [walk for walk in walks if walk is not repeated]) as (target_shift, source_shift),
        code.chunks("part", repeated.extent, repeated.bound, MOST_REPEATS) as (start, count),
    ):
        first_target = target.seen_as(dtype).moved(target_shift + start * repeated.target)
        first_source = source.seen_as(dtype).moved(source_shift + start * repeated.source)
        written = (
            first_target.operand("write", n // halves * down + n % halves * block) for n in range(_ROWS)
        )
        read = (first_source.operand("read", min(n, rows - 1) * across) for n in range(_ROWS))
        # A single repeat starts one stride on, so it must be given none.
        strides = [select(less(1, count), step // block, 0) for step in (repeated.target, repeated.source)]
        layout = Struct(
            "TransDataTo5HDParams", (False, False, count, *strides), ("", "", "uint8", "uint16", "uint16")
        )
        arguments: list[Argument] = [
            Array("targets", "uint64", tuple(written)),
            Array("sources", "uint64", tuple(read)),
            layout,
        ]
        code.vector(
            "TransDataTo5HD",
            arguments,
            2 * min(repeated.bound, MOST_REPEATS),
            source.width,
            template=(dtype,),
        )
        code.charge_scalar(2 * _ROWS)
    return target


def spread(code: Code, space: Space, source: Strided, name: str) -> Strided:
    """`source`, which has no negative stride, with a block for each element from its first to its last."""
    skipped, block = _skipped(code, source), source.block
    most = -(-(source.reach(space)[1] + 1 + (block - 1 if skipped.constant is None else skipped.offset)) // 8)
    buffer = code.local(name, source.dtype, most * 8 * block)
    strides = {variable: stride * block for variable, stride in source.strides.items()}
    repeats = ceildiv(source.length(space or (SINGLE,)) + skipped, 8) if most > 1 else poly(1)
    # An even number of repeats keeps a 16-bit source on a block.
    with code.together(), code.chunks("part", repeats, most, MOST_REPEATS - 1) as (start, count):
        operands = (
            view(buffer, "write", start * 8 * block),
            source.operand("read", start * 8 - skipped, poly(count) * 8),
        )
        code.vector(
            "Brcb",
            [*operands, count, Struct("BrcbRepeatParams", (1, 8))],
            min(most, MOST_REPEATS),
            source.width,
        )
    return Strided(buffer, source.dtype, skipped * block, strides, spread=True)
