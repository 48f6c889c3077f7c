"""What another order of its terms can do to a product, or to a user's own reduction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from halo.lang.indexing import is_op
from halo.lang.nodes import Combiner, walk
from halo.reference.arithmetic import Arithmetic, Summation, spread
from halo.reference.intervals import LARGEST, SMALLEST_NORMAL, UNIT, finite, growth, repeats
from halo.reference.values import Array, Value


class Orders:
    """Watches a reduction of `count` terms run in one order, to allow for a kernel that takes another."""

    def __init__(self, combiner: Combiner, arithmetic: Arithmetic, count: int) -> None:
        self._arithmetic, self._count = arithmetic, count
        self._matters = combiner.kind in ("custom", "prod") and not arithmetic.is_exact
        self._are_alike = True
        self._sums: dict[int, Summation] = {}  # The parts that only add, and so are sums like any other.
        self._peaks: dict[int, Array] = {}  # Of the other parts that add, the largest partial result.
        self._gains: dict[int, Array] = {}  # Of a product, its `_excursion`.
        for part, result in enumerate(combiner.results if self._matters else ()):
            if result.dtype != "float32":
                continue
            if is_op(result, "add") and set(result.args) == {combiner.left[part], combiner.right[part]}:
                self._sums[part] = arithmetic.summation("float32", count)
            elif arithmetic.gives_bounds and combiner.kind == "prod":
                self._gains[part] = np.float64(1)
            elif arithmetic.gives_bounds and any(
                is_op(each, "add", "sub") and each.dtype == "float32" for each in walk([result])
            ):
                self._peaks[part] = np.float64(0)

    def see_terms(self, terms: Sequence[Value], lengths: dict[int, int]) -> None:
        if self._matters and self._are_alike:
            self._are_alike = all(repeats(np.asarray(term.lo, np.float64), lengths) for term in terms)
        for part, total in self._sums.items():
            total.add(terms[part], lengths)
        for part, gain in self._gains.items():
            self._gains[part] = gain * _excursion(terms[part], lengths)

    def see_partials(self, rows: Sequence[Value]) -> None:
        """The partial results of each part lie along its first dimension."""
        for part, peak in self._peaks.items():
            self._peaks[part] = np.fmax(peak, np.fmax.reduce(np.abs(rows[part].lo)))

    def allow_for(self, results: list[Value]) -> list[Value]:
        return [self._widened(*each) for each in enumerate(results)] if self._matters else results

    def _widened(self, part: int, result: Value) -> Value:
        if part in self._sums:
            return self._sums[part].result()
        if part in self._gains:
            result = _leaving_range(result, self._gains[part], self._count)
        if part in self._peaks:
            result = _cancelling(result, self._peaks[part], self._count)
        return self._arithmetic.reordered(result, self._count, self._are_alike)


def _cancelling(total: Value, peak: Array, count: int) -> Value:
    """Allow for another order of additions, which rounds partial results as large as `peak`."""
    radius = 2 * UNIT * growth(count) * finite(peak)
    return Value(total.lo - radius, total.hi + radius, total.flag)


def _excursion(terms: Value, lengths: dict[int, int]) -> Array:
    """The factor by which a product of some of `terms` may exceed 1, in the orders that loops can give."""
    logs = spread(finite(np.log(np.fmax(np.abs(terms.lo), np.abs(terms.hi)))), lengths)
    running = np.cumsum(logs, axis=0)
    rise = (running - np.minimum(np.minimum.accumulate(running), 0)).max(axis=0)
    by_chance = 6 * np.sqrt((logs * logs).sum(axis=0))
    return np.exp(np.minimum(rise + by_chance, np.maximum(logs, 0).sum(axis=0)))


def _leaving_range(product: Value, gain: Array, count: int) -> Value:
    """Allow for a product that overflows or underflows on its way. `gain` is its `_excursion`."""
    size = np.maximum(np.abs(product.lo), np.abs(product.hi))
    lost = np.where((size > 0) & (size < gain * SMALLEST_NORMAL), gain * count * 2.0**-149, 0)
    result = Value(product.lo - lost, product.hi + lost, product.flag) if lost.any() else product
    return result.flagged((gain > LARGEST) & (size < LARGEST))
