"""Completes a schedule and compiles it: variants, open factors, drafts, and repairs until all fits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from halo import backend_ascend
from halo.autoschedule import factors, variants
from halo.autoschedule.draft import Draft, Steering, draft, written
from halo.autoschedule.explanation import explain
from halo.autoschedule.repair import Fitting, steered
from halo.autoschedule.target import Target
from halo.autoschedule.vector.launches import Caution
from halo.autoschedule.vector.search import Choice, Search
from halo.errors import CapacityError, HaloError, ScheduleError, UnsupportedError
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


def complete(schedule: Schedule, pipeline: Pipeline, target: Target, *, auto: bool) -> Result:
    """`schedule` is not changed."""
    failures: list[ScheduleError] = []
    for given in factors.resolutions(schedule, target):
        try:
            if auto and not given._is_manual:
                outline, cases = variants.outline(given, target)
                return _finish(outline, cases, pipeline, target)
            return Result(
                _closed(given), backend_ascend.compile(given._lower(pipeline), target.chip), explain((), ())
            )
        except ScheduleError as error:
            failures.append(error)
            if sum(not isinstance(each, CapacityError) for each in failures) == _MOST_REFUSALS:
                break
    failure = failures[0]
    if isinstance(failure, CapacityError):
        raise factors.with_remedy(failure, schedule, target) from None
    raise failure


def _finish(
    outline: Schedule,
    cases: Sequence[variants.Case],
    pipeline: Pipeline,
    target: Target,
) -> Result:
    """Drafts every case of `outline` and compiles the whole."""
    steerings, drafts, repairs = [Steering()] * len(cases), [case.first for case in cases], _MOST_REPAIRS
    fitting = Fitting(outline, target.chip)
    while True:
        schedule = assembled(outline, drafts)
        failure: HaloError | None = None
        if not any(each.refused for each in drafts):
            try:
                compiled = fitting.compile(schedule._lower(pipeline))
                return Result(schedule, compiled, explain(cases, drafts), outline, cases, drafts, steerings)
            except (ScheduleError, UnsupportedError) as error:
                failure = error
        before = list(steerings)
        for number, (case, each) in enumerate(zip(cases, drafts, strict=True) if repairs else ()):
            faults: list[tuple[Choice, HaloError]] = [
                (choice, each.refused[label])
                for choice in each.choices
                if (label := choice.group.root.label) in each.refused
            ]
            for choice, fault in faults or fitting.troubles(each, case.facts):
                steerings[number] = steered(steerings[number], each, choice, fault)
        if steerings == before and repairs:  # The fault lies between launches, or is the user's.
            for number, each in enumerate(drafts):
                for choice in (
                    choice
                    for choice in each.choices
                    if any(m.kind in ("open", "sibling") for m in choice.group.members)
                ):
                    steerings[number] = steered(steerings[number], each, choice, None)
        if steerings == before:
            raise failure or ScheduleError("The automatic scheduler's directives were refused")
        drafts = [
            old if new == same else _redrafted(case, old, same, new)
            for case, old, new, same in zip(cases, drafts, steerings, before, strict=True)
        ]
        repairs -= 1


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
