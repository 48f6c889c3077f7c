"""Sums into elements that data chooses. The copies to GM add by themselves, so nothing is read back."""

from __future__ import annotations

from dataclasses import replace

from halo.backend_ascend.vector.access import affine, axes_in, buffer_of
from halo.backend_ascend.vector.reading.reader import Reader
from halo.backend_ascend.vector.reducing.reductions import reduce_tile
from halo.backend_ascend.vector.strided import without
from halo.backend_ascend.vector.writing import stores
from halo.lang.combiners import builtin
from halo.lang.indexing import is_loaded, is_op
from halo.lang.nodes import Variable, reads_in
from halo.lang.operations import cast
from halo.schedule.tiles import Tile

_NARROW = ("float16", "bfloat16")


def colliding_axes(tile: Tile) -> frozenset[Variable]:
    """The axes along which two points may, or may not, write the same element."""
    return frozenset().union(*(axes_in(target, tile.reduced) for target in tile.targets))


def as_sum(tile: Tile) -> Tile:
    """`tile` with a combiner, if it is `f[ids[r]] = f[ids[r]] + e`."""
    target, value = tile.targets[0], tile.values[0]
    # One addition of two 16-bit floats rounds the same, whether it is made in their type or in float32.
    is_narrow = target.dtype in _NARROW and is_op(value, "cast")
    value, held = (value.args[0], cast(target, "float32")) if is_narrow else (value, target)
    if tile.combiner or len(tile.targets) > 1 or not is_op(value, "add") or held not in value.args:
        return tile
    term = value.args[value.args[0] is held]
    term = term.args[0] if is_narrow and is_op(term, "cast") else term
    summed = replace(tile, values=(term,), combiner=builtin("sum", target.dtype))
    return summed if adds_in_flight(summed) else tile


def adds_in_flight(tile: Tile) -> bool:
    """Whether `tile` scatters a sum that atomic copies can make."""
    target = tile.targets[0]
    return (
        (tile.unit == "vector" or tile.atomic)
        and tile.combiner is not None
        and tile.combiner.kind == "sum"
        and not tile.fresh
        and buffer_of(target).memory == "GM"
        and target.dtype == tile.values[0].dtype
        and target.dtype in ("float32", "int32", *(() if tile.reduced else _NARROW))
        and (any(map(is_loaded, target.args)) or bool(colliding_axes(tile)) or tile.atomic)
        and not any(read.source is target.source for read in reads_in(*tile.values, *target.args))
    )


def scatter_sum(reader: Reader, tile: Tile) -> None:
    (target,) = tile.targets
    colliding = colliding_axes(tile)
    address = reader.scalar(reader.layouts.address_of(target).node)
    terms = replace(tile, reduced=tile.reduced - colliding)
    (value,) = reduce_tile(reader, terms) if terms.reduced else reader.compute(tile.values)
    place = affine(address, reader.variables, colliding)
    stores.store(reader, tile, without(reader.frame.axes, terms.reduced), target, place, value, adding=True)
