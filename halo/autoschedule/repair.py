"""What fits is only estimated. This finds the launches that do not compile, and steers around them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from halo import backend_ascend
from halo.autoschedule.draft import Draft, Steering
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


class Fitting:
    """Remembers which launches fit, so that each is tried once however often it recurs."""

    def __init__(self, given: Schedule, chip: Chip) -> None:
        plans = (variant._plan for _, _, variant in given._cases())
        # Only the user's own tiles are cut into strips. The scheduler's are resized, which fills UB better.
        may_cut = {label for plan in plans for label, nest in plan.nests.items() if nest.tiled}
        self._select, self._chip = partial(selections, may_cut=may_cut), chip
        self._verdicts: dict[Hashable, HaloError | None] = {}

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

    def troubles(self, draft: Draft, facts: Facts) -> Iterator[tuple[Choice, HaloError]]:
        for choice in draft.choices:
            if error := self._verdict(draft, facts, choice.group.root.label):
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


def steered(steering: Steering, draft: Draft, choice: Choice, error: HaloError | None) -> Steering:
    """The next thing to try for the launch of `choice`, or `steering` itself if nothing is left."""
    label = choice.group.root.label
    products = [
        each
        for each in draft.products
        if any(name == each or name.startswith(f"{each}.") for name in choice.group.sketches)
    ]
    if choice.group.is_foreign and (products := products or list(draft.products)):
        counts = {each: steering.skipped.get(each, 0) + 1 for each in products[:1]}
        counts = {each: count if count <= _MOST_SKIPPED else _ALL_SKIPPED for each, count in counts.items()}
        return replace(steering, skipped={**steering.skipped, **counts})
    caution = steering.cautions.get(label, Caution())
    room = 0.0
    if (
        isinstance(error, CapacityError)
        and error.needed
        and caution.level < 2
        and choice.cycles < float("inf")
    ):
        room = min(
            caution.room * 0.97,
            choice.estimate.ub_bytes
            / error.needed
            * 0.98
            * error.available
            / choice.group.root.setting.chip.memories["UB"],
        )
    least = _LEAST_ROOM if choice.group.members else _LEAST_ROOM_ALONE
    if room < least and caution.level == 3:
        return steering
    changed = replace(caution, room=room) if room >= least else Caution(level=caution.level + 1)
    tilings = {each: tiling for each, tiling in steering.tilings.items() if each != label}
    return replace(steering, cautions={**steering.cautions, label: changed}, tilings=tilings)
