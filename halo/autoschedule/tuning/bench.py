"""Measures candidate kernels on an executor, unless the log has their times."""

from __future__ import annotations

import math
import numbers
import statistics
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from typing import NamedTuple

from halo.autoschedule.tuning.log import TuningLog
from halo.autoschedule.tuning.trials import Trial
from halo.errors import ArgumentError, ScheduleError, UnsupportedError
from halo.schedule.schedule import Schedule

Measure = Callable[[Trial], float]


class Entrant(NamedTuple):
    """`key` is the same in every run. `compile` gives a trial for each typical size."""

    key: str
    schedule: Schedule
    compile: Callable[[], list[Trial]]


class Bench:
    """`data` stands for the inputs that the times depend on. `report` is told each time as it comes in."""

    def __init__(
        self, executor: Executor, measure: Measure, log: TuningLog, data: str, report: Callable[[float], None]
    ) -> None:
        self._executor, self._measure, self._log, self._data = executor, measure, log, data
        self._report = report
        self._meter = getattr(measure, "__qualname__", type(measure).__qualname__)
        self._logged = log.times(self._meter)

    def times(self, entrants: Iterable[Entrant]) -> list[float]:
        """For each, the geometric mean over its trials in microseconds, or infinity if it failed."""
        keyed = [(each.key + self._data, each) for each in entrants]
        # Each is compiled while the workers measure those before it.
        started = {key: self._submit(each) for key, each in keyed if key not in self._logged}
        for key, each in keyed:
            if key not in self._logged:
                times = [self._result(*running) for running in started[key]] or [math.inf]
                self._logged[key] = statistics.geometric_mean(times)
                self._log.add_trial(self._meter, key, self._logged[key], each.schedule)
            self._report(self._logged[key])
        return [self._logged[key] for key, _ in keyed]

    def _submit(self, entrant: Entrant) -> list[tuple[Trial, Future[float] | None]]:
        try:
            trials = entrant.compile()
        except (ScheduleError, UnsupportedError):
            return []
        try:
            return [(trial, self._executor.submit(self._measure, trial)) for trial in trials]
        except BrokenExecutor:
            return [(trial, None) for trial in trials]

    def _result(self, trial: Trial, future: Future[float] | None) -> float:
        try:
            time = future.result() if future else self._measure(trial)
        except (BrokenExecutor, CancelledError):  # Its worker died, so it is measured here.
            time = self._measure(trial)
        if isinstance(time, bool) or not isinstance(time, numbers.Real) or not time >= 0:
            raise ArgumentError(
                f"measure returned {time!r:.60}",
                "It returns microseconds, or infinity for a trial that failed.",
            )
        return max(float(time), 1e-6)
