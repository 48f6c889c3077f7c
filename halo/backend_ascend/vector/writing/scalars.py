"""Tiles of one element on the scalar unit."""

from __future__ import annotations

from dataclasses import replace

from halo.backend_ascend.program import Assign, Store
from halo.backend_ascend.vector.access import buffer_of
from halo.backend_ascend.vector.elementwise import Scalar, legalize
from halo.backend_ascend.vector.instructions import transfers
from halo.backend_ascend.vector.reading.reader import Reader
from halo.backend_ascend.vector.writing import stores
from halo.lang.nodes import Node, Read, Variable
from halo.schedule.tiles import Tile


def as_scalars(reader: Reader, tile: Tile) -> list[Node] | None:
    """The tile's values for the scalar unit; None if they need a function that only the Vector unit has."""
    if tile.unit != "scalar":
        return None
    values = legalize(tile.values, lambda leaf: True, reader.ranges(tile.values), keep_scalars=True)
    scalars = [value.value for value in values if isinstance(value, Scalar)]
    return list(map(reader.scalar, scalars)) if len(scalars) == len(values) else None


def store_scalars(reader: Reader, tile: Tile, values: list[Node]) -> None:
    code = reader.code
    places = [stores.place_of(reader, target) for target in tile.targets]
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
