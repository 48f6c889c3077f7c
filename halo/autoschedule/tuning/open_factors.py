"""Tunes the factors that the user left open, by walking from the cost model's choice to faster ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from halo.autoschedule.factors import Factors, Slot
from halo.autoschedule.tuning.batches import BATCH
from halo.autoschedule.tuning.bench import Bench, Entrant


def search(
    bench: Bench,
    slots: Mapping[Slot, Sequence[int]],
    first: Factors,
    entrant: Callable[[Factors], Entrant | None],
    count: int,
) -> list[tuple[Factors, float]]:
    """Measures up to `count` choices, from `first` on. Each next one differs from the best in one factor."""
    measured: list[tuple[Factors, float]] = []
    tried, batch = [], [first]
    while batch:
        tried += batch
        legal = [(each, made) for each in batch if (made := entrant(each))]
        times = bench.times(made for _, made in legal)
        measured += [(each, time) for (each, _), time in zip(legal, times, strict=True)]
        best = min(measured, key=lambda each: each[1])[0]
        untried = [each for each in _around(best, slots) if each not in tried]
        batch = untried[: min(BATCH, count - len(measured))]
    return measured


def _around(factors: Factors, slots: Mapping[Slot, Sequence[int]]) -> list[Factors]:
    """Nearest first."""
    changes = [
        (abs(position - options.index(factors[slot])), {**factors, slot: value})
        for slot, options in slots.items()
        for position, value in enumerate(options)
    ]
    return [each for _, each in sorted(changes, key=lambda each: each[0])]
