"""What another order of its terms can do to a product, or to a user's own reduction."""

from __future__ import annotations

import numpy as np

from halo.reference.arithmetic import spread
from halo.reference.intervals import LARGEST, SMALLEST_NORMAL, UNIT, finite, growth
from halo.reference.values import Array, Value


def cancelling(total: Value, peak: Array, count: int) -> Value:
    """Allow for another order of additions, which rounds partial results as large as `peak`."""
    radius = 2 * UNIT * growth(count) * finite(peak)
    return Value(total.lo - radius, total.hi + radius, total.flag)


def excursion(terms: Value, lengths: dict[int, int]) -> Array:
    """The factor by which a product of some of `terms` may exceed 1, in the orders that loops can give."""
    logs = spread(finite(np.log(np.fmax(np.abs(terms.lo), np.abs(terms.hi)))), lengths)
    running = np.cumsum(logs, axis=0)
    rise = (running - np.minimum(np.minimum.accumulate(running), 0)).max(axis=0)
    by_chance = 6 * np.sqrt((logs * logs).sum(axis=0))
    return np.exp(np.minimum(rise + by_chance, np.maximum(logs, 0).sum(axis=0)))


def leaving_range(product: Value, gain: Array, count: int) -> Value:
    """Allow for a product that overflows or underflows on its way. `gain` is its `excursion`."""
    size = np.maximum(np.abs(product.lo), np.abs(product.hi))
    lost = np.where((size > 0) & (size < gain * SMALLEST_NORMAL), gain * count * 2.0**-149, 0)
    result = Value(product.lo - lost, product.hi + lost, product.flag) if lost.any() else product
    return result.flagged((gain > LARGEST) & (size < LARGEST))
