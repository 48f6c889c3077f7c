"""Tiles of one element on the scalar unit."""

from __future__ import annotations

from dataclasses import replace

from halo.backend_ascend.program import Assign, Store
from halo.backend_ascend.vector import stores, transfers
from halo.backend_ascend.vector.layouts import buffer_of
from halo.backend_ascend.vector.reader import Reader
from halo.backend_ascend.vector.strided import stored_as
from halo.lang.dtypes import is_float
from halo.lang.nodes import Node, Op, Read, Variable, walk
from halo.lang.operations import cast
from halo.schedule.tiles import Tile

_FOR_ALL = frozenset(
    {"add", "sub", "mul", "div", "neg", "abs", "min", "max", "lt", "le", "eq", "ne", "where"}
)
_FOR_INTEGERS = frozenset({"floordiv", "mod", "and", "or", "xor", "not", "shl", "shr"})


def can_run_as_scalars(tile: Tile) -> bool:
    """The scalar unit has no maths functions: those run on the Vector unit, even for one value."""
    nodes = walk(tile.values, lambda node: not isinstance(node, Read))
    return tile.unit == "scalar" and all(_is_native(node) for node in nodes if isinstance(node, Op))


def _is_native(op: Op) -> bool:
    if op.name == "cast":
        return op.dtype != "bfloat16" or is_float(op.args[0].dtype)
    return op.name in _FOR_ALL or (op.name in _FOR_INTEGERS and not is_float(op.dtype))


def run_as_scalars(reader: Reader, tile: Tile) -> None:
    code = reader.code
    places = [stores.place_of(reader, target) for target in tile.targets]
    values: list[Node] = [cast(reader.scalar(value), stored_as(value.dtype)) for value in tile.values]
    if len(values) > 1:
        held = [Variable(f"{tile.stage} part", dtype=value.dtype) for value in values]
        for variable, value in zip(held, values, strict=True):
            code.add(Assign(variable, value))
        values = [*held]
    for target, place, value in zip(tile.targets, places, values, strict=True):
        buffer = buffer_of(target)
        if buffer.memory == "UB":
            element = replace(reader.layouts.start(buffer), offset=place.offset)
        else:
            # The scalar unit writes GM through a cache whose lines other cores share.
            element = code.temporary(f"{buffer.name} element", value.dtype, reader.frame, ())
        code.add(Store(Read(element.buffer, (element.offset.node,)), value), code.chip.scalar.ub_store_cycles)
        if buffer.memory == "GM":
            transfers.store(code, (), element, buffer, place)
