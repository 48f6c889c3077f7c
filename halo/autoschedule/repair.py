"""What fits is only estimated. This finds the launches that do not compile, and steers around them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial

from halo import backend_ascend
from halo.autoschedule.draft import Draft, Steering
from halo.autoschedule.labels import origin_of
from halo.autoschedule.vector.launches import Caution
from halo.autoschedule.vector.search import Choice
from halo.backend_ascend.compiler import Compiled, selections
from halo.backend_ascend.fingerprints import fingerprint
from halo.backend_ascend.program import Routine
from halo.chips import Chip
from halo.errors import CapacityError, HaloError, ScheduleError, UnsupportedError
from halo.schedule.facts import Facts
from halo.schedule.lowering.lower import lower_part
from halo.schedule.schedule import Schedule
from halo.schedule.tiles import Launch, TileProgram

_LEAST_ROOM, _LEAST_ROOM_ALONE = 0.08, 0.01  # Below the first, a launch had better give up its fusion.
_MOST_SKIPPED = 6
_ALL_SKIPPED = 1 << 20

Trouble = tuple[Choice, HaloError | None]


class Fitting:
    """Remembers which launches fit, so that each is tried once however often it recurs."""

    def __init__(self, given: Schedule, chip: Chip) -> None:
        plans = (variant._plan for _, _, variant in given._cases())
        # Only the user's own tiles are cut into strips. The scheduler's are resized, which fills UB better.
        may_cut = {label for plan in plans for label, nest in plan.nests.items() if nest.tiled}
        self._select, self._chip = partial(selections, may_cut=may_cut), chip
        self._verdicts: dict[Hashable, HaloError | None] = {}
        self._given = given

    def is_the_users(self, error: HaloError) -> bool:
        """Whether the given directives alone are refused alike. Repairs lead towards them, so none helps."""
        return error.headline == self._own_refusal

    @cached_property
    def _own_refusal(self) -> str | None:
        try:
            if any(each.stage for _, _, variant in self._given._cases() for each in variant._log):
                self._given._lower()
        except (ScheduleError, UnsupportedError) as error:
            return error.headline
        return None

    def compile(self, program: TileProgram) -> Compiled:
        begun: list[tuple[Launch, Facts]] = []

        def select(launch: Launch, chip: Chip, facts: Facts) -> Iterable[Routine]:
            begun.append((launch, facts))
            return self._select(launch, chip, facts)

        try:
            return backend_ascend.compile(program, self._chip, select)
        except (ScheduleError, UnsupportedError) as error:
            self._verdicts |= {_identity([each], facts): None for each, facts in begun}
            self._verdicts |= {_identity([each], facts): error for each, facts in begun[-1:]}
            raise

    def troubles(self, draft: Draft, facts: Facts) -> Iterator[Trouble]:
        """The launches whose directives were refused, or else those that do not compile."""
        for choice in draft.choices:
            label = choice.group.root.label
            if error := draft.refused.get(label) if draft.refused else self._verdict(draft, facts, label):
                yield choice, error

    def _verdict(self, draft: Draft, facts: Facts, label: str) -> HaloError | None:
        try:
            part = lower_part(draft.schedule._plan, facts, label)
        except (ScheduleError, UnsupportedError) as error:
            return error
        key = _identity(part.variants[0].launches, facts)
        if key not in self._verdicts:
            try:
                backend_ascend.fit(part, self._chip, self._select)
                self._verdicts[key] = None
            except (ScheduleError, UnsupportedError) as error:
                self._verdicts[key] = error
        return self._verdicts[key]


def _identity(launches: Iterable[Launch], facts: Facts) -> Hashable:
    return tuple(fingerprint(each)[0] for each in launches), frozenset(facts.conditions)


def fused_launches(draft: Draft) -> Iterator[Trouble]:
    """The suspects, where no launch fails by itself."""
    for choice in draft.choices:
        if any(member.kind in ("open", "sibling") for member in choice.group.members):
            yield choice, None


def steered(steering: Steering, draft: Draft, troubles: Iterable[Trouble]) -> Steering:
    for choice, error in troubles:
        steering = _around(steering, draft, choice, error)
    return steering


def _around(steering: Steering, draft: Draft, choice: Choice, error: HaloError | None) -> Steering:
    """The next thing to try for the launch of `choice`, or `steering` itself if nothing is left."""
    label = choice.group.root.label
    if choice.group.is_foreign and draft.products:
        product = _product_in(draft, choice)
        count = steering.skipped.get(product, 0) + 1
        count = count if count <= _MOST_SKIPPED else _ALL_SKIPPED
        return replace(steering, skipped={**steering.skipped, product: count})
    caution = steering.cautions.get(label, Caution())
    room = _room_after(error, choice, caution)
    least = _LEAST_ROOM if choice.group.members else _LEAST_ROOM_ALONE
    if room < least and caution.level == 3:
        return steering
    changed = replace(caution, room=room) if room >= least else Caution(level=caution.level + 1)
    tilings = {each: tiling for each, tiling in steering.tilings.items() if each != label}
    return replace(steering, cautions={**steering.cautions, label: changed}, tilings=tilings)


def _product_in(draft: Draft, choice: Choice) -> str:
    """The product whose candidate has made this launch, or else any."""
    graph = draft.schedule._plan.graph
    origins = {origin_of(graph, label) for label in choice.group.sketches}
    return min(draft.products, key=lambda label: origin_of(graph, label) not in origins)


def _room_after(error: HaloError | None, choice: Choice, caution: Caution) -> float:
    """The share of UB at which the estimate should fit; 0 if smaller tiles will not help."""
    if not isinstance(error, CapacityError) or not error.needed:
        return 0
    if caution.level >= 2 or not math.isfinite(choice.cycles):
        return 0
    estimated = choice.estimate.ub_bytes / choice.group.root.setting.chip.memories["UB"]
    return min(caution.room * 0.97, estimated * 0.98 * error.available / error.needed)
