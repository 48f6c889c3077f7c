"""How the tuner picks the points to measure next."""

from __future__ import annotations

import importlib.util
import math
import random
from collections.abc import Iterator, Sequence

from halo.autoschedule.tuning.space import Point, Space

_POOL = 200
_FEWEST_TO_LEARN = 8
_FAILURE = 2.0  # A point that does not compile counts as this many times its estimate.

Measured = Sequence[tuple[Point, float]]


def learned(space: Space, measured: Measured, generator: random.Random) -> Iterator[Point]:
    """Points near the fastest so far, ranked by the cost model as gradient-boosted trees correct it."""
    leaders = [point for point, _ in sorted(measured, key=lambda each: each[1])[:4]]
    seen = {point.identity for point, _ in measured}
    walks = (space.near(generator.choice(leaders), generator.choice((1, 1, 2, 3, 6))) for _ in range(_POOL))
    pool = list({point.identity: point for point in walks if point.identity not in seen}.values())
    scores = [
        math.log(point.cycles) + each for point, each in zip(pool, _corrections(measured, pool), strict=True)
    ]
    ranked = [point for _, point in sorted(zip(scores, pool, strict=True), key=lambda each: each[0])]
    while ranked:
        # Now and then a point that the model doubts, so that it keeps learning.
        yield ranked.pop(generator.randrange(len(ranked)) if generator.random() < 0.1 else 0)


def can_learn() -> bool:
    return importlib.util.find_spec("sklearn") is not None


def _corrections(measured: Measured, pool: Sequence[Point]) -> Sequence[float]:
    """The logarithm of the measured over the estimated time, as predicted for each of `pool`."""
    errors = [math.log(time / point.cycles) for point, time in measured]
    finite = [each for each in errors if math.isfinite(each)]
    if len(finite) < _FEWEST_TO_LEARN or not pool or not can_learn():
        return [0.0] * len(pool)
    from sklearn.ensemble import GradientBoostingRegressor

    failed = max(finite) + math.log(_FAILURE)
    trees = GradientBoostingRegressor(n_estimators=40, learning_rate=0.2, max_depth=3, random_state=0)
    trees.fit([point.features for point, _ in measured], [min(each, failed) for each in errors])
    return list(trees.predict([point.features for point in pool]))
