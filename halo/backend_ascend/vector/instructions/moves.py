"""Moves within UB, between any layouts and for every type, each by the cheapest instructions that serve."""

from __future__ import annotations

import math
from dataclasses import replace

from halo.backend_ascend.program import Let, Value
from halo.backend_ascend.vector.instructions import shuffles
from halo.backend_ascend.vector.instructions.code import Code
from halo.backend_ascend.vector.instructions.lanewise import copy_lanes, is_ready, lanewise
from halo.backend_ascend.vector.strided import (
    SINGLE,
    Frame,
    Space,
    Strided,
    new_axis,
    resized,
    restricted,
)
from halo.lang.indexing import Index, Poly, index, minimum, poly
from halo.lang.nodes import Node, Op, Variable
from halo.schedule.tiles import Axis

_NO_ROUNDING = "AscendC::RoundMode::CAST_NONE"


def operand(code: Code, frame: Frame, space: Space, source: Strided) -> Strided:
    """`source` in a form that an instruction over `space` can take; it may lack some of the axes."""
    if is_ready(code, space, source):
        return source
    own = restricted(space, source.strides)
    if own and own[-1] is space[-1]:
        return _aligned(code, frame, own, source)
    if source.width in (2, 4):
        return _spread(code, frame, own, source)
    return _aligned(code, frame, (*own, *space[-1:]), source)


def _spread(code: Code, frame: Frame, space: Space, source: Strided) -> Strided:
    before, after = source.reach(space)
    if before or after > 4 * math.prod(axis.bound for axis in space) + 8:
        source = _aligned(code, frame, space, source)
    return shuffles.spread(code, space, source, f"{source.buffer.name} blocks")


def _aligned(code: Code, frame: Frame, space: Space, source: Strided) -> Strided:
    """A copy of `source` that is ready for `space`."""
    space, name = space or (SINGLE,), source.buffer.name
    if source.width in (2, 4) and (dense := shuffles.transposed_axis(code, space, source)):
        return shuffles.transpose(code, frame, space, source, dense, f"{name} transposed")
    target = code.temporary(f"{name} aligned", source.dtype, frame, space)
    shuffle(code, frame, space, target, source)
    return target


def shuffle(code: Code, frame: Frame, space: Space, target: Strided, source: Strided) -> None:
    """Fill the new buffer `target`, whose rows need not start on blocks, from `source`."""
    if source.width == 1:
        _shuffle_bytes(code, frame, space, target, source)
    elif source.width == 8:
        half = new_axis("half", 2, 2)
        target, source = (_with_stride(each.in_parts("int32"), half) for each in (target, source))
        shuffles.gather(code, (*space, half), target, source)
    elif _rows_are_ready(code, space, source) and is_ready(code, space, target):
        backwards = [axis for axis in space[:-1] if source.stride(axis) < 0]
        with code.together(), code.points(tuple(backwards)):
            target, source = target.at_point(backwards), source.at_point(backwards)
            lanewise(code, "Copy", tuple(axis for axis in space if axis not in backwards), target, [source])
    elif shuffles.compaction_cycles(code, space, target, source) < shuffles.gather_cycles(
        code, space, target
    ):
        shuffles.compact(code, space, target, source)
    else:
        shuffles.gather(code, space, target, source)


def _with_stride(elements: Strided, axis: Axis, stride: int = 1) -> Strided:
    return replace(elements, strides={**elements.strides, axis.variable: stride})


def _rows_are_ready(code: Code, space: Space, source: Strided) -> bool:
    forwards = {**source.strides, **{axis.variable: abs(source.stride(axis)) for axis in space[:-1]}}
    return is_ready(code, space, replace(source, strides=forwards))


def _shuffle_bytes(code: Code, frame: Frame, space: Space, target: Strided, source: Strided) -> None:
    """The chip moves no 8-bit elements between lanes, but float16 holds each of them exactly."""
    wide = widened(code, source, space)
    if is_ready(code, space, target):
        lanewise(code, "Cast", space, target, [operand(code, frame, space, wide)], [_NO_ROUNDING])
        return
    moved = code.strided(wide.buffer.name, "float16", space, target.strides)
    shuffle(code, frame, space, moved, wide)
    _cast_run(code, target, moved, min(target.buffer.size, moved.buffer.size))


def widened(code: Code, source: Strided, space: Space | None = None) -> Strided:
    """8-bit elements as float16, at the same offsets in a new buffer: all of them, or those of `space`."""
    count, first = source.buffer.size, source.offset.constant
    if first is not None and space is not None:
        count = min(count, first + source.reach(space)[1] + 1)
    wide = replace(source, buffer=code.local(f"{source.buffer.name} wide", "float16", count), dtype="float16")
    _cast_run(code, wide, source, count)
    return replace(wide, spare={})


def narrowed(code: Code, source: Strided, dtype: str) -> Strided:
    """`source` as the type that it may have been widened from."""
    if source.dtype == dtype:
        return source
    narrow = replace(source, buffer=code.local(source.buffer.name, dtype, source.buffer.size), dtype=dtype)
    _cast_run(code, narrow, source, source.buffer.size)
    return narrow


def _cast_run(code: Code, target: Strided, source: Strided, count: int) -> None:
    run = new_axis("element", count, count)
    target, source = (
        Strided(each.buffer, each.dtype, poly(0), {run.variable: 1}) for each in (target, source)
    )
    lanewise(code, "Cast", (run,), target, [source], [_NO_ROUNDING])


def joined(code: Code, frame: Frame, space: Space, halves: Strided, half: Axis) -> Strided:
    """The int64 elements whose low and high words lie along the axis `half` of `halves`."""
    target = code.temporary(f"{halves.buffer.name} joined", "int64", frame, space)
    shuffles.gather(code, (*space, half), _with_stride(target.in_parts("int32"), half), halves)
    return target


def in_words(space: Space, *operands: Strided) -> tuple[Space, list[Strided]]:
    """Rows of int64 as rows of twice as many int32."""
    *rows, lanes = space or (SINGLE,)
    doubled = Axis(lanes.variable, index(poly(lanes.extent) * 2), lanes.bound * 2)
    return (*rows, doubled), [_with_stride(each.in_parts("int32"), lanes) for each in operands]


def copy(code: Code, frame: Frame, space: Space, target: Strided, source: Strided) -> None:
    """Copy `source` to `target`, which must be ready for `space`."""
    if source.width == 1:
        _shuffle_bytes(code, frame, space, target, source)
        return
    source = operand(code, frame, space, source)
    if source.width == 8:
        space, (target, source) = in_words(space, target, source)
    lanewise(code, "Copy", space, target, [source])


def materialized(code: Code, frame: Frame, space: Space, source: Strided) -> Strided:
    """`source` with every element of `space` present, laid out as the frame's temporaries are."""
    if restricted(space, source.strides) == space:
        source = operand(code, frame, space, source)
    if is_framed(code, frame, space, source):
        return source
    target = code.temporary(f"{source.buffer.name} copy", source.dtype, frame, space)
    copy(code, frame, space, target, source)
    return target


def is_framed(code: Code, frame: Frame, space: Space, elements: Strided) -> bool:
    strides = frame.strides(space)
    alike = all(axis.bound == 1 or elements.stride(axis) == strides[axis.variable] for axis in space)
    return alike and code.on_block(elements)


def place(code: Code, frame: Frame, space: Space, target: Strided, source: Strided) -> None:
    """Copy to dense rows of `target` that start anywhere, each at the same place in its block."""
    if code.on_block(target):
        copy(code, frame, space, target, source)
        return
    if source.width == 1:
        # No instruction writes single bytes, so the target's whole buffer goes through float16 and back.
        wide = widened(code, target)
        place(code, frame, space, wide, widened(code, source, space))
        _cast_run(code, target, wide, target.buffer.size)
        return
    if source.width == 8:
        space, (target, source) = in_words(space, target, operand(code, frame, space, source))
    lanes, skipped = space[-1], target.offset % target.block
    most = lanes.bound + (target.block - 1 if skipped.constant is None else skipped.offset)
    longer = (*space[:-1], Axis(lanes.variable, index(skipped + lanes.extent), most))
    if source.stride(lanes) and not (source.margin and source.stride(lanes) == 1):
        source = _with_margin(code, frame, space, source)
    source = operand(code, frame, longer, source.starting(lanes, -skipped))
    start = _with_stride(target.moved(-skipped), lanes)
    paste(code, longer, start, longer[-1], skipped, skipped + lanes.extent, source)


def _with_margin(code: Code, frame: Frame, space: Space, source: Strided) -> Strided:
    strides = frame.strides(space)
    size = strides[space[0].variable] * space[0].bound + source.block
    buffer = code.local(f"{source.buffer.name} copy", source.dtype, size)
    target = Strided(buffer, source.dtype, poly(source.block), strides, margin=True)
    copy(code, frame, space, target, source)
    return target


def paste(
    code: Code, space: Space, target: Strided, axis: Axis, start: Index, stop: Index, source: Strided | Node
) -> None:
    """Write the part of `target` from `start` to `stop` along `axis`, from a ready `source` or a scalar."""
    start, stop = poly(start), poly(stop)
    with code.together(), code.when(code.unless_empty(stop - start), share=0.5):
        if axis is space[-1] and not code.facts.divides(target.block, start):
            skipped = code.facts.simplify(start % target.block)
            first = start - skipped
            lanes = _bit(code, minimum(stop - first, target.block)) - _bit(code, skipped)
            head = source.starting(axis, first) if isinstance(source, Strided) else source
            copy_lanes(code, space[:-1], target.starting(axis, first), head, lanes)
            start = first + target.block
            with code.when(code.unless_empty(stop - start), share=0.5):
                _paste_blocks(code, space, target, axis, start, stop, source)
        else:
            _paste_blocks(code, space, target, axis, start, stop, source)


def _bit(code: Code, position: Poly) -> Poly:
    if position.constant is not None:
        return poly(1 << max(0, position.offset))
    lane = Variable("lane")
    code.add(Let(lane, position.node))
    return poly(Op("shl", (index(1), lane), "int32"))


def _paste_blocks(
    code: Code, space: Space, target: Strided, axis: Axis, start: Poly, stop: Poly, source: Strided | Node
) -> None:
    most = code.facts.range(stop - start)[1]
    if most is not None and most <= 0:
        return
    part = resized(space, axis.variable, stop - start, most)
    if isinstance(source, Strided):
        lanewise(code, "Copy", part, target.starting(axis, start), [source.starting(axis, start)])
    else:
        lanewise(code, "Duplicate", part, target.starting(axis, start), extra=[Value(source)])
