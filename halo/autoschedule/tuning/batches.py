"""Tunes one variant: proposes points in batches, compiles each, and has an executor measure them."""

from __future__ import annotations

import math
import numbers
import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from dataclasses import dataclass

from halo.autoschedule.draft import Draft
from halo.autoschedule.tuning.log import TuningLog
from halo.autoschedule.tuning.space import Point, Space
from halo.autoschedule.tuning.strategies import Measured
from halo.autoschedule.tuning.trials import Trial
from halo.errors import ArgumentError, ScheduleError, UnsupportedError

_BATCH = 8

Strategy = Callable[[Space, Measured, random.Random], Iterator[Point]]
Measure = Callable[[Trial], float]


@dataclass(frozen=True)
class Bench:
    """What all variants share. `report` is told each time, in microseconds, as it comes in."""

    executor: Executor
    measure: Measure
    strategy: Strategy
    log: TuningLog
    report: Callable[[float], None]

    @property
    def meter(self) -> str:
        return getattr(self.measure, "__qualname__", type(self.measure).__qualname__)


class BatchedSearch:
    """`trials_of` compiles a draft and gives a trial for each typical size."""

    def __init__(
        self,
        bench: Bench,
        space: Space,
        name: str,
        trials_of: Callable[[Draft], list[Trial]],
        generator: random.Random,
    ) -> None:
        self.measured: list[tuple[Point, float]] = []
        self._bench, self._space, self._name = bench, space, name
        self._trials_of, self._random = trials_of, generator
        self._logged = bench.log.times(bench.meter)
        self._keys: set[str] = set()

    def run(self, count: int) -> list[tuple[Point, float]]:
        """Measures up to `count` points, the scheduler's own first. Returns them all, the fastest first."""
        batch = list(self._fresh(iter([self._space.first]), 1))
        while batch:
            self._measure(batch)
            proposals = self._bench.strategy(self._space, self.measured, self._random)
            batch = list(self._fresh(proposals, min(_BATCH, count - len(self.measured))))
        return sorted(self.measured, key=lambda each: each[1])

    def _fresh(self, proposals: Iterator[Point], count: int) -> Iterator[Point]:
        while count > 0 and (point := next(proposals, None)):
            if not point.draft.refused and point.key not in self._keys:
                self._keys.add(point.key)
                count -= 1
                yield point

    def _measure(self, batch: Sequence[Point]) -> None:
        # Each is compiled while the workers measure those before it.
        started = [
            (point, None if self._key(point) in self._logged else self._submit(point)) for point in batch
        ]
        for point, running in started:
            if running is None:
                time = self._logged[self._key(point)]
            else:
                times = [self._result(trial, future) for trial, future in running]
                time = (
                    statistics.geometric_mean(times) if times and all(map(math.isfinite, times)) else math.inf
                )
                self._bench.log.add_trial(self._bench.meter, self._key(point), time, point.draft.schedule)
            self.measured.append((point, time))
            self._bench.report(time)

    def _key(self, point: Point) -> str:
        return f"{self._name}:{point.key}"

    def _submit(self, point: Point) -> list[tuple[Trial, Future[float] | None]]:
        try:
            trials = self._trials_of(point.draft)
        except (ScheduleError, UnsupportedError):
            return []
        try:
            return [(trial, self._bench.executor.submit(self._bench.measure, trial)) for trial in trials]
        except BrokenExecutor:
            return [(trial, None) for trial in trials]

    def _result(self, trial: Trial, future: Future[float] | None) -> float:
        try:
            time = future.result() if future else self._bench.measure(trial)
        except (BrokenExecutor, CancelledError):  # Its worker died, so it is measured here.
            time = self._bench.measure(trial)
        if isinstance(time, bool) or not isinstance(time, numbers.Real) or not time >= 0:
            raise ArgumentError(
                f"measure returned {time!r:.60}",
                "It returns microseconds, or infinity for a trial that failed.",
            )
        return max(float(time), 1e-6)
