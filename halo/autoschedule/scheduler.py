"""Completes a schedule and compiles it: variants, open factors, drafts, and repairs until all fits."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from halo import backend_ascend
from halo.autoschedule import factors, variants
from halo.autoschedule.draft import Draft, Steering, draft, written
from halo.autoschedule.explanation import explain
from halo.autoschedule.repair import Fitting, fused_launches, steered
from halo.autoschedule.target import Target
from halo.autoschedule.vector.launches import Caution
from halo.autoschedule.vector.search import Search
from halo.errors import CapacityError, ScheduleError, UnsupportedError
from halo.lang.pipeline import Pipeline
from halo.schedule.schedule import Schedule

_MOST_REPAIRS = 40
_MOST_REFUSALS = 3  # Other factors seldom help with anything but capacity.
_TOLERABLE = 1.5  # If smaller tiles cost more than this, other placements may be better.


@dataclass(frozen=True)
class Result:
    schedule: Schedule
    compiled: backend_ascend.Compiled
    explanation: str
    outline: Schedule | None = None  # The user's schedule with its variants named.
    cases: Sequence[variants.Case] = ()
    drafts: Sequence[Draft] = ()
    steerings: Sequence[Steering] = ()
    chosen: factors.Factors = field(default_factory=dict)  # For the factors that were left open.


def complete(schedule: Schedule, pipeline: Pipeline, target: Target, *, auto: bool) -> Result:
    """`schedule` is not changed."""
    failures: list[ScheduleError] = []
    for chosen in factors.resolutions(schedule, target):
        try:
            given = factors.resolved(schedule, chosen)
            is_open = auto and not given._is_manual
            return replace((_scheduled if is_open else _as_given)(given, pipeline, target), chosen=chosen)
        except ScheduleError as error:
            failures.append(error)
            if sum(not _is_overflow(each) for each in failures) == _MOST_REFUSALS:
                break
    failure = failures[0]
    if isinstance(failure, CapacityError):
        raise factors.with_remedy(failure, schedule, target) from None
    raise failure


def _is_overflow(error: ScheduleError) -> bool:
    return isinstance(error, CapacityError) and error.needed > 0


def _as_given(given: Schedule, pipeline: Pipeline, target: Target) -> Result:
    compiled = backend_ascend.compile(given._lower(pipeline), target.chip)
    return Result(_closed(given), compiled, "The schedule was used as given.")


def _scheduled(given: Schedule, pipeline: Pipeline, target: Target) -> Result:
    """Whatever compiles with no help is never refused."""
    try:
        return _repaired(*variants.outline(given, target), pipeline, target)
    except (ScheduleError, UnsupportedError) as error:
        with suppress(ScheduleError, UnsupportedError):
            plain = _as_given(given, pipeline, target)
            return replace(plain, explanation=f"{plain.explanation} Completing it failed: {error.headline}.")
        raise


def _repaired(
    outline: Schedule, cases: Sequence[variants.Case], pipeline: Pipeline, target: Target
) -> Result:
    """Drafts every case of `outline`, again and again until the whole compiles."""
    steerings, drafts = [Steering()] * len(cases), [case.first for case in cases]
    fitting, failure = Fitting(outline, target.chip), None
    for _ in range(_MOST_REPAIRS):
        if not any(each.refused for each in drafts):
            schedule = assembled(outline, drafts)
            try:
                compiled = fitting.compile(schedule._lower(pipeline))
                return Result(schedule, compiled, explain(cases, drafts), outline, cases, drafts, steerings)
            except (ScheduleError, UnsupportedError) as error:
                if fitting.is_the_users(error):
                    raise
                failure = error
        before = steerings
        steerings = [
            steered(old, each, fitting.troubles(each, case.facts))
            for case, each, old in zip(cases, drafts, before, strict=True)
        ]
        if steerings == before:  # The fault lies between launches, or is the user's.
            steerings = [
                steered(old, each, fused_launches(each)) for each, old in zip(drafts, before, strict=True)
            ]
        if steerings == before:
            break
        drafts = [
            old if new == same else _redrafted(case, old, same, new)
            for case, old, new, same in zip(cases, drafts, steerings, before, strict=True)
        ]
    raise failure or ScheduleError("The automatic scheduler's directives were refused")


def _redrafted(case: variants.Case, old: Draft, before: Steering, steering: Steering) -> Draft:
    """Smaller tiles in the same launches if that is enough, and otherwise a new plan."""
    shrunk = {label: each for label, each in steering.cautions.items() if each != before.cautions.get(label)}
    if steering.skipped == before.skipped and all(each.room < Caution().room for each in shrunk.values()):
        choices = [
            Search(each.group, shrunk[label].room).best(each.tiling)
            if (label := each.group.root.label) in shrunk
            else each
            for each in old.choices
        ]
        if all(
            new.cycles <= _TOLERABLE * each.cycles for new, each in zip(choices, old.choices, strict=True)
        ):
            return written(replace(old, choices=choices), steering)
    return draft(case.schedule, case.target, case.facts, steering, old)


def assembled(outline: Schedule, drafts: Sequence[Draft]) -> Schedule:
    schedule = outline._fork()
    for (_, _, variant), each in zip(list(schedule._cases()), drafts, strict=True):
        variant._plan, variant._log = each.schedule._plan, each.schedule._log
    return _closed(schedule)


def _closed(schedule: Schedule) -> Schedule:
    """So that building it again adds nothing."""
    return schedule._fork() if schedule._is_manual else schedule._fork().manual()
