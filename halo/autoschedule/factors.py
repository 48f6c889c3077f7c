"""Chooses the split factors that were left open, and finds one that fits where the user's does not."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from halo import backend_ascend
from halo.autoschedule.draft import Steering, draft
from halo.autoschedule.target import Target
from halo.errors import CapacityError, HaloError
from halo.schedule.algorithm.graph import quoted
from halo.schedule.log import Directive
from halo.schedule.schedule import Schedule

_ANY_FACTOR = tuple(1 << power for power in range(15))
_MOST_ATTEMPTS = 6
_FEW = 4  # So many factors are all tried.
_WORTHWHILE = 0.995

Slot = tuple[int, int]  # A directive's identity, and the position of one of its arguments.


def resolutions(schedule: Schedule, target: Target) -> Iterator[Schedule]:
    """`schedule` with a number for every factor, best first."""
    slots = {
        (id(directive), position): sorted(set(directive.args[position] or _ANY_FACTOR))
        for directive in _directives(schedule)
        for position in directive.open_factors
    }
    if not slots:
        yield schedule
        return
    scores: dict[tuple[int, ...], float] = {}
    current = {slot: options[len(options) // 3] for slot, options in slots.items()}

    def score(values: Mapping[Slot, int]) -> float:
        key = tuple(values.values())
        if key not in scores:
            scores[key] = _cycles(schedule, values, target)
        return scores[key]

    for _ in range(1 + (len(slots) > 1)):
        for slot, options in slots.items():
            current = _downhill(current, slot, options, score)
    # What fits is only estimated, so smaller factors follow, down to the least.
    tried = [key for key in sorted(scores, key=scores.__getitem__) if math.isfinite(scores[key])][
        :_MOST_ATTEMPTS
    ]
    smaller = (
        tuple(options[max(0, options.index(current[slot]) - step)] for slot, options in slots.items())
        for step in (1, 2, 4, max(map(len, slots.values())))
    )
    for key in dict.fromkeys((*tried[:1], *smaller, *tried)):
        yield _with(schedule, dict(zip(slots, key, strict=True)))


def _downhill(
    values: dict[Slot, int], slot: Slot, options: Sequence[int], score: Callable[[Mapping[Slot, int]], float]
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


def _fits(schedule: Schedule, values: Mapping[Slot, int], target: Target) -> bool:
    try:
        backend_ascend.fit(_with(schedule, values)._lower(), target.chip)
    except HaloError:
        return False
    return True


def _cycles(schedule: Schedule, values: Mapping[Slot, int], target: Target) -> float:
    try:
        _, facts, general = list(_with(schedule, values)._cases())[-1]
        found = draft(general, target, facts, Steering())
    except HaloError:
        return math.inf
    if any(choice.group.is_foreign for choice in found.choices):  # The Cube likes the largest tiles that fit.
        return (
            1e12 / math.prod(min(each, 256) for each in values.values())
            if _fits(schedule, values, target)
            else math.inf
        )
    return found.cycles


def _with(schedule: Schedule, values: Mapping[Slot, int]) -> Schedule:
    def edit(directive: Directive) -> Directive:
        args = tuple(
            values.get((id(directive), position), each) for position, each in enumerate(directive.args)
        )
        return replace(directive, args=args)

    return schedule._edited(edit)


def _directives(schedule: Schedule) -> Iterator[Directive]:
    for directive, variant in schedule._own_log():
        yield directive
        if variant:
            yield from _directives(variant)
