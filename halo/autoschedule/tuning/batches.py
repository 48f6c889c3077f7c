"""Tunes one variant: a strategy proposes points in batches, and learns from their times."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from itertools import islice

from halo.autoschedule.tuning.bench import Bench, Entrant
from halo.autoschedule.tuning.space import Point, Space
from halo.autoschedule.tuning.strategies import Measured

BATCH = 8

Strategy = Callable[[Space, Measured, random.Random], Iterator[Point]]


def search(
    bench: Bench, space: Space, strategy: Strategy, entrant: Callable[[Point], Entrant], count: int
) -> Measured:
    """Measures up to `count` points, the scheduler's own first."""
    measured: list[tuple[Point, float]] = []
    keys = {space.first.key}

    def fresh(proposals: Iterator[Point]) -> Iterator[Point]:
        for point in proposals:
            if not point.draft.refused and point.key not in keys:
                keys.add(point.key)
                yield point

    batch = [space.first]
    while batch:
        measured += zip(batch, bench.times(map(entrant, batch)), strict=True)
        proposals = fresh(strategy(space, measured, space.random))
        batch = list(islice(proposals, min(BATCH, count - len(measured))))
    return measured
