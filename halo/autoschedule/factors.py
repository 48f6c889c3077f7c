"""Chooses the split factors that were left open, and finds one that fits where the user's does not."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from halo import backend_ascend
from halo.autoschedule.draft import Steering, draft
from halo.autoschedule.target import Target
from halo.autoschedule.variants import Case, cases_of
from halo.errors import CapacityError, ScheduleError, UnsupportedError
from halo.schedule.algorithm.graph import quoted
from halo.schedule.log import Directive
from halo.schedule.schedule import Schedule

_ANY_FACTOR = tuple(1 << power for power in range(15))
_MOST_ATTEMPTS = 6
_FEW = 4  # So many factors are all tried.
_WORTHWHILE = 0.995

Slot = tuple[int, int]  # A directive's identity, and the position of one of its arguments.
Factors = Mapping[Slot, int]


def open_slots(schedule: Schedule) -> dict[Slot, list[int]]:
    """The factors that were left open, each with the values that it may take."""
    return {
        (id(directive), position): sorted(set(directive.args[position] or _ANY_FACTOR))
        for directive in _directives(schedule)
        for position in directive.open_factors
    }


def resolutions(schedule: Schedule, target: Target) -> Iterator[Factors]:
    """A number for every open factor, best first."""
    slots = open_slots(schedule)
    if not slots:
        yield {}
        return
    scores: dict[tuple[int, ...], float] = {}
    drafted: dict[tuple[int, str], float] = {}
    current = {slot: options[len(options) // 3] for slot, options in slots.items()}

    def score(values: Factors) -> float:
        key = tuple(values.values())
        if key not in scores:
            scores[key] = _cycles(schedule, values, target, drafted)
        return scores[key]

    for _ in range(1 + (len(slots) > 1)):
        for slot, options in slots.items():
            current = _downhill(current, slot, options, score)
    # What fits is only estimated, so smaller factors follow, down to the least.
    tried = sorted((key for key in scores if math.isfinite(scores[key])), key=scores.__getitem__)
    smaller = (
        tuple(options[max(0, options.index(current[slot]) - step)] for slot, options in slots.items())
        for step in (1, 2, 4, max(map(len, slots.values())))
    )
    for key in dict.fromkeys((*tried[:1], *smaller, *tried[:_MOST_ATTEMPTS])):
        yield dict(zip(slots, key, strict=True))


def _downhill(
    values: dict[Slot, int], slot: Slot, options: Sequence[int], score: Callable[[Factors], float]
) -> dict[Slot, int]:
    """`values` with the best of `options`, which ascend, for `slot`. Each score takes a draft."""

    def at(position: int) -> float:
        return score({**values, slot: options[position]})

    here = options.index(values[slot])
    if len(options) <= _FEW or not math.isfinite(at(here)):
        here = min(range(0, len(options), 1 if len(options) <= _FEW else 3), key=at)
    for step in (3, -3, 1, -1):
        while 0 <= here + step < len(options) and at(here + step) < at(here) * _WORTHWHILE:
            here += step
    return {**values, slot: options[here]}


def with_remedy(error: CapacityError, schedule: Schedule, target: Target) -> CapacityError:
    """`error`, at the user's line and with a change to one directive that makes the kernel fit."""
    own = [each for each in _directives(schedule) if each.stage]
    blamed = next((each for each in reversed(own) if each.stage == error.stage), own[-1] if own else None)
    if not error.needed or any(each.open_factors for each in own):
        return error
    advice = next(
        _remedies(error, schedule, own, target),
        "Split the loops into smaller tiles, or copy and compute at a loop further in.",
    )
    remedied = CapacityError(
        error.headline, *error.details, advice, location=blamed.location if blamed else error.location
    )
    remedied.__dict__.update(
        {name: getattr(error, name) for name in ("memory", "needed", "available", "stage", "loop")}
    )
    return remedied


def _remedies(
    error: CapacityError, schedule: Schedule, directives: list[Directive], target: Target
) -> Iterator[str]:
    splits = [
        (each, position)
        for each in directives
        for position in {"split": (1,), "tile": (2, 3)}.get(each.name, ())
    ]
    for directive, position in sorted(splits, key=lambda slot: slot[0].stage != error.stage)[:4]:
        given = directive.args[position]
        factor = min(given - 1, given * error.available // error.needed)
        for _ in range(4):
            factor = max(1, factor // 16 * 16 if factor > 16 else factor)
            if factor < given and _fits(schedule, {(id(directive), position): factor}, target):
                changed = replace(
                    directive, args=(*directive.args[:position], factor, *directive.args[position + 1 :])
                )
                yield f"s[{quoted(directive.stage or '')}].{changed.call} fits."
            factor = factor * 2 // 3


def _fits(schedule: Schedule, values: Factors, target: Target) -> bool:
    try:
        backend_ascend.fit(resolved(schedule, values)._lower(), target.chip)
    except (ScheduleError, UnsupportedError):
        return False
    return True


def _cycles(
    schedule: Schedule, values: Factors, target: Target, drafted: dict[tuple[int, str], float]
) -> float:
    """The mean over the variants. `drafted` remembers each, since a factor often changes only one."""

    def cycles_of(number: int, case: Case) -> float:
        key = number, "".join(each.call for each in case.schedule._log)
        if key not in drafted:
            found = draft(case.schedule, case.target, case.facts, Steering())
            if not any(choice.group.is_foreign for choice in found.choices):
                drafted[key] = found.cycles
            else:  # The Cube likes the largest tiles that fit.
                volume = math.prod(min(each, 256) for each in values.values())
                return 1e12 / volume if _fits(schedule, values, target) else math.inf
        return drafted[key]

    try:
        cycles = [cycles_of(*each) for each in enumerate(cases_of(resolved(schedule, values), target))]
    except (ScheduleError, UnsupportedError):
        return math.inf
    return statistics.geometric_mean(cycles)


def resolved(schedule: Schedule, values: Factors) -> Schedule:
    """`schedule` with these factors in its directives."""

    def edit(directive: Directive) -> Directive:
        args = tuple(
            values.get((id(directive), position), each) for position, each in enumerate(directive.args)
        )
        return replace(directive, args=args)

    return schedule._edited(edit) if values else schedule


def _directives(schedule: Schedule) -> Iterator[Directive]:
    for directive, variant in schedule._own_log():
        yield directive
        if variant:
            yield from _directives(variant)
