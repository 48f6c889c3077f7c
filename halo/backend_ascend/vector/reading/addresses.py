"""Addresses of copies that the Vector unit computes, many at a time, for the scalar unit to pick up."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from halo.backend_ascend.vector.access import affine, axes_in, buffer_of, has_no_floats
from halo.lang.dtypes import limits
from halo.lang.indexing import Poly, constant, is_loaded, poly
from halo.lang.nodes import Node, Read
from halo.lang.operations import arithmetic, cast

if TYPE_CHECKING:
    from halo.backend_ascend.vector.reading.reader import Reader

_LEAST_ROWS = 8  # Whose indices take arithmetic on floats.
_LEAST_ELEMENTS = 64  # Whose indices are loaded, which from GM misses the scalar unit's cache every 16.


def computed_dimensions(reader: Reader, read: Read) -> list[int]:
    """The dimensions of a read from GM whose indices are better computed in lanes; perhaps none."""
    buffer = buffer_of(read)
    if buffer.memory != "GM":
        return []
    place = affine(reader.layouts.address_of(read), reader.variables)
    dimensions = [n for n, arg in enumerate(read.args) if is_loaded(arg) or not has_no_floats(arg)]
    copies = math.prod(axis.bound for axis in reader.frame.space(place.irregular))
    has_floats = any(not has_no_floats(arg) and axes_in(arg, place.irregular) for arg in read.args)
    is_worth_it = (
        copies >= _LEAST_ROWS if has_floats else copies >= _LEAST_ELEMENTS and reader.is_gathered(read)
    )
    # The lanes of a clamped index may name an element that another core is writing.
    is_safe = read not in reader.guards or reader.gaps_readable(read)
    return dimensions if is_worth_it and is_safe else []


def picked_up(reader: Reader, read: Read, dimensions: list[int]) -> list[Poly]:
    """Indices that name the element of `read`, or one within its tensor where the read is not made.

    Neighbouring `dimensions` are merged in the last one's index, so that the scalar unit loads one number.
    """
    shape, indices = buffer_of(read).shape, list(map(poly, read.args))
    merged: Node | None = None
    reach = 1
    for n in dimensions:
        position = cast(reader.defined(read.args[n]), "int32")
        if read in reader.guards:
            position = arithmetic(
                "max", arithmetic("min", position, cast((poly(shape[n]) - 1).node, "int32")), 0
            )
        merged = (
            position if merged is None else arithmetic("add", arithmetic("mul", merged, shape[n]), position)
        )
        reach *= constant(shape[n]) or limits("int32")[1]
        following = constant(shape[n + 1]) if n + 1 in dimensions else None
        if following and reach * following <= limits("int32")[1]:
            indices[n] = poly(0)
        else:
            indices[n], merged, reach = poly(reader.picked(merged)), None, 1
    return indices
