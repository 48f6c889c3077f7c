"""`halo.build`: from an algorithm and its schedule to a kernel."""

from __future__ import annotations

import gc
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from halo import autoschedule, chips
from halo.autoschedule.tuning.log import TuningLog
from halo.backend_ascend import Compiled
from halo.errors import ArgumentError, HaloError, InternalError, PerformanceWarning, user_location
from halo.kernel import Kernel
from halo.lang.func import Func
from halo.lang.pipeline import Pipeline
from halo.schedule.algorithm.bounds import BoundsCheck
from halo.schedule.algorithm.graph import quoted
from halo.schedule.schedule import Schedule

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def build(
    outputs: Func | Sequence[Func],
    schedule: Schedule | None = None,
    *,
    chip: str | os.PathLike[str] = "910B2",
    typical: Mapping[Any, Any] | None = None,
    auto: bool = True,
    log: str | os.PathLike[str] | None = None,
) -> Kernel:
    """Compile `outputs` to Ascend C. Every directive in `schedule` is kept, and `schedule` is not changed.

    The automatic scheduler decides what was left open; with `auto=False` that is at the root, serial and
    scalar. `typical`, such as `{"T": [1, 64, 8192]}`, names the sizes to be fast at. `log` is a log of
    `halo.tune`: if it has a result for this very problem, that is used.
    """
    with reporting_faults(), _collecting_seldom():
        pipeline, schedule = checked(outputs, schedule)
        target = autoschedule.Target.of(pipeline, chips.load(chip), typical)
        bounds = BoundsCheck(schedule._blank.graph)
        if log is not None and auto:
            schedule = TuningLog(log, schedule, target).best() or schedule
        result = autoschedule.complete(schedule, pipeline, target, auto=auto)
    warn_of_scalar_code(result.compiled)
    return Kernel(pipeline, result.schedule, result.compiled, target.chip, bounds, result.explanation)


def checked(outputs: Func | Sequence[Func], schedule: Schedule | None) -> tuple[Pipeline, Schedule]:
    if schedule is None:
        schedule = Schedule(outputs)
        return schedule._pipeline, schedule
    if not isinstance(schedule, Schedule):
        raise ArgumentError(
            f"schedule must be a halo.Schedule, not {schedule!r:.80}",
            "Pass the schedule itself, not s[f]. Several outputs go in one list: build([f, g]).",
        )
    pipeline = Pipeline.of(outputs)
    schedule._check_belongs_to(pipeline)
    return pipeline, schedule


def warn_of_scalar_code(compiled: Compiled) -> None:
    for slow in compiled.warnings:
        file, line = slow.location or user_location() or ("<unknown>", 0)
        what = f"{quoted(slow.stage)} runs {slow.expression} on the scalar unit"
        message = f"{what}, element by element: {slow.reason}."
        warnings.warn_explicit(message, PerformanceWarning, file, line)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Compiling makes many small objects that live on, and Python's collector would spend a sixth of it."""
    first, *others = gc.get_threshold()
    if not 0 < first < _ALLOCATIONS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS, *others)
    try:
        yield
    finally:
        gc.set_threshold(first, *others)


@contextmanager
def reporting_faults() -> Iterator[None]:
    """Whatever goes wrong in the compiler and is not the user's doing is an `InternalError`."""
    try:
        yield
    except (HaloError, Warning, MemoryError, OSError):
        raise
    except Exception as error:
        raise InternalError(
            f"halo failed with {type(error).__name__}: {error}",
            "This is a fault of halo's own. Please report it, with the algorithm and the schedule.",
        ) from error
