"""Writes computed elements to a tile's targets, and to no other byte."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from halo.backend_ascend.program import Slow, Store
from halo.backend_ascend.vector.access import Affine, affine, buffer_of
from halo.backend_ascend.vector.computing.evaluation import same_place
from halo.backend_ascend.vector.instructions import moves, transfers
from halo.backend_ascend.vector.instructions.lanewise import is_ready
from halo.backend_ascend.vector.reading.loads import in_memory_order
from halo.backend_ascend.vector.reading.reader import Reader, element
from halo.backend_ascend.vector.strided import SINGLE, Frame, Space, Strided, new_axis, restricted, without
from halo.lang.indexing import poly
from halo.lang.nodes import Read
from halo.lang.text import describe
from halo.schedule.tiles import Tile


def place_of(reader: Reader, target: Read) -> Affine:
    return affine(reader.scalar(reader.layouts.address_of(target).node), reader.variables)


def _in_ub(reader: Reader, target: Read, space: Space, place: Affine) -> Strided:
    buffer = buffer_of(target)
    strides = {variable: stride.offset for variable, stride in place.strides.items()}
    elements = replace(reader.layouts.start(buffer), offset=place.offset, strides=strides)
    rooms = {axis.variable: reader.layouts.room(buffer, elements, axis) for axis in space}
    return replace(elements, spare={variable: room for variable, room in rooms.items() if room})


def direct_target(reader: Reader, target: Read, space: Space) -> Strided | None:
    """The elements of `target`, if an instruction over `space` can write them where they are."""
    if buffer_of(target).memory == "GM":
        return None
    place = affine(reader.layouts.address_of(target), reader.variables)
    if place.irregular:
        return None
    elements = _in_ub(reader, target, space, place_of(reader, target))
    return elements if is_ready(reader.code, space, elements) else None


def store(
    reader: Reader,
    tile: Tile,
    space: Space,
    target: Read,
    place: Affine,
    value: Strided,
    adding: bool = False,
) -> None:
    """Write `value` over `space` to `target`, which is at `place`; if `adding`, add it to what GM holds."""
    for axis in space:
        # Where the target runs backwards, both sides are walked from the end.
        if (place.step(axis.variable) or 0) < 0 and (
            buffer_of(target).memory == "UB" or place.step(axis.variable) == -1
        ):
            stride = place.strides[axis.variable]
            offset = place.offset + stride * (poly(axis.extent) - 1)
            place, value = (
                Affine(offset, {**place.strides, axis.variable: -stride}, place.irregular),
                value.reversed(axis),
            )
    value = replace(value, strides={variable: stride for variable, stride in value.strides.items() if stride})
    ordered = in_memory_order(space, place)
    frame = reader.frame
    if ordered[-1:] == space[-1:]:
        ordered = ordered if reader.packed else space
    else:
        frame = frame.over(ordered)
    if buffer_of(target).memory == "GM":
        _to_gm(reader, frame, ordered, target, place, value, adding)
    else:
        _to_ub(reader, frame, tile, ordered, target, place, value)


def _to_gm(
    reader: Reader, frame: Frame, space: Space, target: Read, place: Affine, value: Strided, adding: bool
) -> None:
    code, looped = reader.code, restricted(space, place.irregular)
    value = _for_bursts(reader, frame, space, place, value)
    value = value.at_point(looped)
    with code.together():
        if adding:
            code.call("SetAtomicAdd", "MTE3", (), 0, template=(value.dtype,))
        with code.points(looped):
            transfers.store(code, without(space, place.irregular), value, buffer_of(target), place)
        if adding:
            code.call("SetAtomicNone", "MTE3", (), 0)


def _for_bursts(reader: Reader, frame: Frame, space: Space, place: Affine, value: Strided) -> Strided:
    """`value` laid out so that every burst to `place` starts on a block."""
    code = reader.code
    if not space or place.step(space[-1].variable) != 1:
        return moves.operand(code, frame, (*space, new_axis("lane", 1, 2)) if space else (), value)
    if reader.packed:
        strides = transfers.staging_strides(space, place, frame.granule, value.block, packed=True)
        if any(stride > 1 and stride % value.block for stride in strides.values()):
            if strides == value.strides and code.on_block(value):
                return value
            packed = code.strided(f"{code.name} packed", value.dtype, space, strides)
            moves.shuffle(code, frame, space, packed, value)
            return packed
    if all(value.stride(axis) or axis.variable in place.irregular for axis in space):
        return moves.operand(code, frame, space, value)
    return moves.materialized(code, frame, space, value)


def _to_ub(
    reader: Reader, frame: Frame, tile: Tile, space: Space, target: Read, place: Affine, value: Strided
) -> None:
    code, elements = reader.code, _in_ub(reader, target, space, place)
    if same_place(elements, value):
        return
    looped, rows = restricted(space, place.irregular), without(space, place.irregular)
    if not rows or elements.stride(rows[-1]) != 1:
        rows = (*rows, SINGLE)
    pitched = all(elements.stride(axis) % elements.block == 0 for axis in rows[:-1])
    if not pitched or (looped and rows == (SINGLE,)):
        _element_by_element(reader, tile, space, target, elements, value)
        return
    lanes = (replace(SINGLE, bound=2),) if rows[-1] is SINGLE and space else rows[-1:]
    if looped or (rows[-1] is SINGLE and space):
        value = moves.operand(code, frame, (*looped, *rows[:-1], *lanes), value)
    with ExitStack() as nest:
        if looped and code.on_block(elements) and value.width > 1:
            nest.enter_context(code.together())
        nest.enter_context(code.points(looped))
        value = value.at_point(looped)
        moves.place(code, frame, rows, elements, value)


def _element_by_element(
    reader: Reader, tile: Tile, space: Space, target: Read, elements: Strided, value: Strided
) -> None:
    code = reader.code
    if space:
        reason = "the Vector unit cannot write elements that are scattered within the blocks of UB"
        code.add(Slow(tile.stage, tile.formula or describe(target), reason, tile.location))
    with code.points(space):
        stored = Store(Read(elements.buffer, (elements.address().node,)), element(value, value.dtype))
        code.add(stored, code.chip.scalar.ub_load_cycles + code.chip.scalar.ub_store_cycles)
