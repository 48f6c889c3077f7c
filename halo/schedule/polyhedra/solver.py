"""Questions about integer sets, as isl text or as matrices, with bounded work and remembered answers."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import islpy as isl

# Counted by isl, so that giving up does not depend on the machine's load.
MOST_OPERATIONS = 300_000
# Of a matrix: each has a factor for every coordinate and then a constant, with spaces between.
Rows = tuple[str, ...]

_context = isl.Context()
_lock = threading.RLock()


class TooHard(Exception):
    """isl ran out of operations."""


@contextmanager
def limited(share: float = 1) -> Iterator[isl.Context]:
    """halo's one isl context, for one thread at a time, and for that `share` of the most operations."""
    with _lock:
        _context.reset_operations()
        _context.set_max_operations(math.ceil(MOST_OPERATIONS * share))
        try:
            yield _context
        except isl.Error as error:
            raise TooHard(str(error)) from None
        finally:
            _context.set_max_operations(0)


@lru_cache(maxsize=1 << 15)
def point_in(rows: Rows, rank: int) -> tuple[int, ...] | None:
    """Any point at which each row is 0 or more; None if there is none. Raises `TooHard`."""
    matrix = "\n1 ".join([f"{len(rows)} {rank + 2}", *rows])
    with limited(0.1) as context:  # One question may take many points.
        point = isl.BasicSet(matrix, context).sample_point()
        return None if point.is_void() else tuple(map(int, re.findall(r"-?\d+", str(point))))


@lru_cache(maxsize=1 << 15)
def extremes(text: str, position: int) -> tuple[int | None, int | None]:
    """The least and the greatest value of one coordinate; None where there is none or isl gives up."""
    try:
        with limited() as context:
            points = isl.Set(text, context)
            low, high = points.dim_min_val(position), points.dim_max_val(position)
            return (low.to_python() if low.is_int() else None, high.to_python() if high.is_int() else None)
    except TooHard:
        return None, None


def sample(text: str) -> list[int] | None:
    """A point of the set, with coordinates near 0 where there are such; None if it is empty."""
    with limited() as context:
        points = isl.Set(text, context)
        if points.is_empty():
            return None
        rank = points.dim(isl.dim_type.set)
        found = []
        for position in range(rank):
            found.append(_nearest_zero(points, position))
            points = points.fix_val(isl.dim_type.set, position, isl.Val(str(found[-1]), context))
        return found


def _nearest_zero(points: isl.Set, position: int) -> int:
    zero = isl.Val.zero(points.get_ctx())
    above = points.lower_bound_val(isl.dim_type.set, position, zero)
    value = points.dim_max_val(position) if above.is_empty() else above.dim_min_val(position)
    if not value.is_int():  # isl gives NaN if a part of a union has rational points only.
        value = points.sample_point().get_coordinate_val(isl.dim_type.set, position)
    return int(value.to_python())
