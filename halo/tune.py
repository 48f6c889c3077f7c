"""`halo.tune`: a search by measurement, which starts from what `halo.build` would choose."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from halo import autoschedule, backend_ascend, chips
from halo.autoschedule import factors
from halo.autoschedule.draft import Draft
from halo.autoschedule.explanation import explain
from halo.autoschedule.scheduler import Result, assembled
from halo.autoschedule.target import Sizes, Target, whole_number
from halo.autoschedule.tuning import batches, open_factors, strategies
from halo.autoschedule.tuning.bench import Bench, Entrant, Measure
from halo.autoschedule.tuning.inputs import Inputs
from halo.autoschedule.tuning.log import TuningLog
from halo.autoschedule.tuning.space import Point, Space
from halo.autoschedule.tuning.trials import Trial, simulate
from halo.build import checked, reporting_faults, warn_of_scalar_code
from halo.errors import ArgumentError, ScheduleError
from halo.kernel import Kernel
from halo.lang.arguments import evaluate
from halo.lang.func import Func
from halo.lang.indexing import all_of
from halo.lang.text import describe
from halo.progress import working
from halo.schedule.algorithm.bounds import BoundsCheck
from halo.schedule.lowering.lower import lower
from halo.schedule.schedule import Schedule


def tune(
    outputs: Func | Sequence[Func],
    schedule: Schedule | None = None,
    *,
    chip: str | os.PathLike[str] = "910B2",
    typical: Mapping[Any, Any] | None = None,
    trials: int = 200,
    seed: int = 0,
    log: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    inputs: Mapping[str, Any] | None = None,
    measure: Measure | None = None,
) -> Kernel:
    """Measure up to `trials` ways to complete `schedule`, and return the fastest, its values checked.

    `log` is a file that every measurement is appended to: a later run resumes from it, and `build` can
    take the winner. `inputs` gives the arrays that addresses or loop bounds depend on. `measure` takes
    the simulator's place; it runs on `executor`, is given a trial, and returns microseconds.
    """
    _check_options(trials, seed, executor, inputs, measure)
    tuner = _Tuner(outputs, schedule, chip, typical, inputs or {})
    return tuner.run(int(trials), int(seed), log, executor, measure or simulate, strategies.learned)


def _check_options(trials: Any, seed: Any, executor: Any, inputs: Any, measure: Any) -> None:
    if whole_number(trials) is None or trials < 0:
        raise ArgumentError(f"trials must be a whole number, 0 or more, not {trials!r:.60}")
    if whole_number(seed) is None:
        raise ArgumentError(f"seed must be a whole number, not {seed!r:.60}")
    if executor is not None and not hasattr(executor, "submit"):
        raise ArgumentError(
            f"executor cannot be {executor!r:.60}",
            "Give a concurrent.futures executor; for Dask, client.get_executor().",
        )
    if inputs is not None and not isinstance(inputs, Mapping):
        raise ArgumentError(
            f"inputs cannot be {inputs!r:.60}", 'It maps names to arrays, as in {"ids": ids}.'
        )
    if measure is not None and not callable(measure):
        raise ArgumentError(f"measure must be a function, not {measure!r:.60}")


class _Tuner:
    def __init__(
        self,
        outputs: Func | Sequence[Func],
        schedule: Schedule | None,
        chip: str | os.PathLike[str],
        typical: Mapping[Any, Any] | None,
        inputs: Mapping[str, Any],
    ) -> None:
        with reporting_faults():
            self.pipeline, self.given = checked(outputs, schedule)
            self.problem = Target.of(self.pipeline, chips.load(chip), typical)
            self.inputs = Inputs(inputs, self.pipeline, self.problem)
            self.target = self.inputs.target
            self.bounds = BoundsCheck(self.given._blank.graph)
        self.start = self._completed(self.given)
        self.history: list[float] = []  # Every time, in the order measured.

    def run(
        self,
        trials: int,
        seed: int,
        path: str | os.PathLike[str] | None,
        executor: Executor | None,
        measure: Measure,
        strategy: batches.Strategy,
    ) -> Kernel:
        log, searches = TuningLog(path, self.given, self.problem), []
        with _workers(executor) as pool, _progress(trials, self.history) as report:
            bench = Bench(pool, measure, log, self.inputs.digest, report)
            if self.start.chosen and (share := trials // 2 if self.start.outline else trials):
                searches.append(self._tune_factors(bench, share))
            served, drafts, left = self._served(), list(self.start.drafts), trials - len(self.history)
            for turn, (number, points) in enumerate(served.items()):
                if share := (left + turn) // len(served):
                    entrant = partial(self._entrant, number, points)
                    measured = batches.search(bench, self._space(number, seed), strategy, entrant, share)
                    drafts[number] = min(measured, key=lambda each: each[1])[0].draft
                    searches.append([time for _, time in measured])
        kernel = self._kernel(self._finished(drafts, _notes(searches, is_simulated=measure is simulate)))
        for point in [points[0] for points in served.values()] or self.target.points[:1]:
            kernel.check(**self.inputs.at(point))
        log.add_winner(kernel.schedule)
        warn_of_scalar_code(kernel._compiled)
        return kernel

    def _completed(self, schedule: Schedule) -> Result:
        with reporting_faults():
            return autoschedule.complete(schedule, self.pipeline, self.target, auto=True)

    def _tune_factors(self, bench: Bench, count: int) -> list[float]:
        """Makes the fastest choice of the open factors the start for the rest. Returns the times."""

        def entrant(chosen: factors.Factors) -> Entrant | None:
            try:
                schedule = factors.resolved(self.given, chosen)
            except ScheduleError:
                return None
            key = f"factors:{','.join(map(str, chosen.values()))}"
            return Entrant(key, schedule, lambda: self._trials(self._completed(schedule), self.target.points))

        slots = factors.open_slots(self.given)
        measured = open_factors.search(bench, slots, self.start.chosen, entrant, count)
        best = min(measured, key=lambda each: each[1])[0]
        if best != self.start.chosen:
            self.start = self._completed(factors.resolved(self.given, best))
        return [time for _, time in measured]

    def _served(self) -> dict[int, list[Sizes]]:
        """The typical sizes that each variant serves. A manual schedule has none to tune."""
        served: dict[int, list[Sizes]] = {}
        if self.start.outline:
            conditions = [condition for condition, _, _ in self.start.outline._cases()]
            for point in self.target.points:
                number = next(n for n, each in enumerate(conditions) if evaluate(each, point))
                served.setdefault(number, []).append(point)
        return served

    def _space(self, number: int, seed: int) -> Space:
        start, generator = self.start, random.Random(f"{seed} {number}")
        return Space(start.cases[number], start.drafts[number], start.steerings[number], generator)

    def _entrant(self, number: int, sizes: Sequence[Sizes], point: Point) -> Entrant:
        facts, schedule = self.start.cases[number].facts, point.draft.schedule

        def compile_alone() -> list[Trial]:
            with reporting_faults():
                program = lower(self.pipeline, [(all_of(facts.conditions), facts, schedule._plan)])
                compiled = backend_ascend.compile(program, self.target.chip)
            return self._trials(Result(schedule, compiled, ""), sizes)

        return Entrant(f"{number}:{point.key}", schedule, compile_alone)

    def _trials(self, result: Result, points: Sequence[Sizes]) -> list[Trial]:
        kernel = self._kernel(result)
        return [
            Trial(
                kernel.source,
                kernel._timed_launches(self.inputs.at(point)),
                {describe(size): value for size, value in point.items()},
                self.target.chip,
            )
            for point in points
        ]

    def _finished(self, drafts: Sequence[Draft], notes: Sequence[str]) -> Result:
        result = self.start
        if result.outline and notes:
            schedule = assembled(result.outline, drafts)
            with reporting_faults():
                compiled = backend_ascend.compile(schedule._lower(self.pipeline), self.target.chip)
            result = Result(schedule, compiled, explain(result.cases, drafts))
        return replace(result, explanation="\n".join([result.explanation, *notes]))

    def _kernel(self, result: Result) -> Kernel:
        return Kernel(
            self.pipeline, result.schedule, result.compiled, self.target.chip, self.bounds, result.explanation
        )


def _notes(searches: Sequence[Sequence[float]], *, is_simulated: bool) -> list[str]:
    """What `explain` says of the searches, each given as its times."""
    kind = "simulated" if is_simulated else "measured"
    notes = [
        f"Tuning: {len(times)} trials took it from {times[0]:.2f} to {min(times):.2f} us, {kind}."
        for times in searches
    ]
    if notes and not strategies.can_learn():
        notes.append('The cost model alone ranked the trials. For the learned one, install the extra "tune".')
    return notes


@contextmanager
def _workers(executor: Executor | None) -> Iterator[Executor]:
    if executor is not None:
        yield executor
        return
    # The simulator is a process of its own, so a thread for each keeps every core busy.
    pool = ThreadPoolExecutor(os.cpu_count() or 1)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)  # After an error or Ctrl-C, the rest of the batch is of no use.


@contextmanager
def _progress(total: int, history: list[float]) -> Iterator[Callable[[float], None]]:
    with working("Tuning", total) as show:

        def report(time: float) -> None:
            history.append(time)
            show(len(history))

        yield report
