"""`halo.tune`: a search by measurement, which starts from what `halo.build` would choose."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from halo import autoschedule, backend_ascend, chips
from halo.autoschedule.draft import Draft
from halo.autoschedule.explanation import explain
from halo.autoschedule.scheduler import Result, assembled
from halo.autoschedule.target import Sizes, Target
from halo.autoschedule.tuning import strategies
from halo.autoschedule.tuning.batches import BatchedSearch, Bench, Strategy
from halo.autoschedule.tuning.log import TuningLog
from halo.autoschedule.tuning.space import Space
from halo.autoschedule.tuning.trials import Trial, simulate
from halo.build import checked, reporting_faults, warn_of_scalar_code
from halo.errors import ArgumentError, suggest
from halo.kernel import Kernel
from halo.lang.arguments import bind, evaluate
from halo.lang.func import Func
from halo.lang.indexing import all_of
from halo.lang.pipeline import Pipeline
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
    measure: Callable[[Trial], float] | None = None,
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
    if not hasattr(trials, "__index__") or trials < 0:
        raise ArgumentError(f"trials must be a whole number, 0 or more, not {trials!r:.60}")
    if not hasattr(seed, "__index__"):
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
            self.inputs = inputs
            self.problem = Target.of(self.pipeline, chips.load(chip), typical)
            self.target = _with_sizes_of(inputs, self.pipeline, self.problem, typical)
            self.bounds = BoundsCheck(self.given._blank.graph)
            self.start = autoschedule.complete(self.given, self.pipeline, self.target, auto=True)
        self.history: list[float] = []  # Every time, in the order measured.

    def run(
        self,
        trials: int,
        seed: int,
        path: str | os.PathLike[str] | None,
        executor: Executor | None,
        measure: Callable[[Trial], float],
        strategy: Strategy,
    ) -> Kernel:
        log, served = TuningLog(path, self.given, self.problem), self._served()
        with ExitStack() as stack:
            # The simulator is a process of its own, so a thread for each keeps every core busy.
            pool = executor or stack.enter_context(ThreadPoolExecutor(os.cpu_count() or 1))
            bench = Bench(pool, measure, strategy, log, stack.enter_context(_progress(trials, self.history)))
            drafts, gains = list(self.start.drafts), []
            for turn, (number, points) in enumerate(served.items() if trials else ()):
                share = (trials + turn) // len(served)
                drafts[number], gain = self._tuned(
                    bench, number, points, share, random.Random(f"{seed} {number}")
                )
                gains.append(gain)
        kernel = self._kernel(self._finished(drafts, gains))
        for point in [points[0] for points in served.values()] or self.target.points[:1]:
            kernel.check(**self._arguments(point))
        log.add_winner(kernel.schedule)
        warn_of_scalar_code(kernel._compiled)
        return kernel

    def _served(self) -> dict[int, list[Sizes]]:
        """The typical sizes that each variant serves."""
        conditions = (
            [condition for condition, _, _ in self.start.outline._cases()] if self.start.outline else []
        )
        served: dict[int, list[Sizes]] = {}
        for point in self.target.points if conditions else ():
            served.setdefault(
                next(n for n, each in enumerate(conditions) if evaluate(each, point)), []
            ).append(point)
        return served

    def _tuned(
        self, bench: Bench, number: int, points: list[Sizes], trials: int, generator: random.Random
    ) -> tuple[Draft, str]:
        case, start = self.start.cases[number], self.start.drafts[number]

        def trials_of(draft: Draft) -> list[Trial]:
            with reporting_faults():
                program = lower(
                    self.pipeline, [(all_of(case.facts.conditions), case.facts, draft.schedule._plan)]
                )
                kernel = self._kernel(
                    Result(draft.schedule, backend_ascend.compile(program, self.target.chip), "")
                )
            return [self._trial(kernel, point) for point in points]

        search = BatchedSearch(
            bench,
            Space(case, start, self.start.steerings[number], generator),
            str(number),
            trials_of,
            generator,
        )
        (best, time), before = search.run(trials)[0], search.measured[0][1]
        kind = "simulated" if bench.measure is simulate else "measured"
        return (
            best.draft,
            f"{len(search.measured)} trials took it from {before:.2f} to {time:.2f} us, {kind}.",
        )

    def _trial(self, kernel: Kernel, point: Sizes) -> Trial:
        launches = kernel._timed_launches(self._arguments(point))
        sizes = {describe(size): value for size, value in point.items()}
        return Trial(kernel.source, launches, sizes, self.target.chip)

    def _arguments(self, point: Sizes) -> dict[str, Any]:
        """The sizes of `point`, with the inputs if they are of those sizes."""
        sizes = {size.name: point[size] for size in self.pipeline.sizes}
        try:
            bind(self.pipeline, {**self.inputs, **sizes}, partial=True)
        except ArgumentError:
            return {
                name: value for name, value in self.inputs.items() if not getattr(value, "shape", ())
            } | sizes
        return {**self.inputs, **sizes}

    def _finished(self, drafts: Sequence[Draft], gains: Sequence[str]) -> Result:
        if not self.start.outline or not gains:
            return self.start
        schedule = assembled(self.start.outline, drafts)
        with reporting_faults():
            compiled = backend_ascend.compile(schedule._lower(self.pipeline), self.target.chip)
        notes = [f"Tuning: {gain}" for gain in gains]
        if not strategies.can_learn():
            notes.append(
                'The cost model alone ranked the trials. For the learned one, install the extra "tune".'
            )
        return Result(schedule, compiled, "\n".join([explain(self.start.cases, drafts), *notes]))

    def _kernel(self, result: Result) -> Kernel:
        return Kernel(
            self.pipeline, result.schedule, result.compiled, self.target.chip, self.bounds, result.explanation
        )


def _with_sizes_of(
    inputs: Mapping[str, Any], pipeline: Pipeline, target: Target, typical: Mapping[Any, Any] | None
) -> Target:
    """`target`, with the sizes that `typical` leaves out read off the inputs."""
    found: dict[str, int] = {}
    for name, value in inputs.items():
        if name not in pipeline.arguments:
            raise ArgumentError(
                f'inputs names "{name}", which is not an argument', suggest(name, pipeline.arguments)
            )
        shapes = (getattr(each, "shape", ()) for each in (pipeline.arguments[name], value))
        found |= {
            extent.name: length for extent, length in zip(*shapes, strict=False) if extent in target.guessed
        }
    return Target.of(pipeline, target.chip, {**(typical or {}), **found})


@contextmanager
def _progress(total: int, history: list[float]) -> Iterator[Callable[[float], None]]:
    with working("Tuning", total) as show:

        def report(time: float) -> None:
            history.append(time)
            show(len(history))

        yield report
