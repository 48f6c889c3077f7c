"""Places buffers so that those which are needed at the same time do not overlap."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from dataclasses import replace

from halo.backend_ascend.memory.banks import PERIOD, REGION, Banks
from halo.backend_ascend.memory.lifetimes import Claim, Hold, Lifetimes
from halo.backend_ascend.memory.overflow import overflow_error
from halo.backend_ascend.program import Block, Local, Routine, round_up
from halo.backend_ascend.program.traversal import calls_in
from halo.chips import Chip

_ALIGNMENT = {"UB": 32, "L1": 32, "L0A": 512, "L0B": 512, "L0C": 1024, "BT": 64}
# The vendor's headers keep the end of L1 for messages, and that of UB for Select.
_L1_RESERVE = 128
SELECT_RESERVE = 8192
_MOST_SWEEPS = 3
_MOST_ATTEMPTS, _MOST_PLACINGS = 40, 800  # The second counts each buffer of each attempt.
_NEGLIGIBLE = 0.01
_LARGE_BYTES = 2048


def plan_memory(routine: Routine, chip: Chip, *, avoid_conflicts: bool = True) -> Routine:
    """Give every buffer an address, or raise `CapacityError`."""
    addresses: dict[Local, int] = {}
    for block in (routine.vector, routine.cube):
        lifetimes = Lifetimes(block)
        for memory in dict.fromkeys(buffer.memory for buffer in lifetimes.of):
            layout = _fitted(lifetimes, routine.copies, memory, _capacity(block, memory, chip), chip)
            if memory == "UB" and avoid_conflicts:
                layout.avoid_conflicts(Banks(block, routine.copies, chip))
            addresses |= layout.addresses
    return replace(routine, addresses=addresses)


def stride_of(buffer: Local) -> int:
    """The bytes that one copy of `buffer` takes."""
    return round_up(max(buffer.nbytes, 1), _ALIGNMENT[buffer.memory])


def _capacity(block: Block, memory: str, chip: Chip) -> int:
    selects = memory == "UB" and any(call.name == "Select" for call in calls_in(block))
    return chip.memories[memory] - (SELECT_RESERVE if selects else _L1_RESERVE if memory == "L1" else 0)


def _fitted(
    lifetimes: Lifetimes, copies: Mapping[Local, int], memory: str, capacity: int, chip: Chip
) -> _Layout:
    for hold in Hold:
        claims = [
            Claim(
                buffer,
                stride_of(buffer) * copies.get(buffer, 1),
                *life.interval(hold, buffer in copies, lifetimes.end),
            )
            for buffer, life in lifetimes.of.items()
            if buffer.memory == memory
        ]
        needed, peak = _peak(claims)
        if needed <= capacity:
            layout = _Layout(claims, capacity)
            for order in (_by_size, _by_length):
                if (needed := layout.pack(sorted(claims, key=order))) <= capacity:
                    return layout
    raise overflow_error(claims, peak, needed, capacity, lifetimes, copies, chip)


def _by_size(claim: Claim) -> tuple[int, int]:
    return -claim.nbytes, claim.first


def _by_length(claim: Claim) -> tuple[int, int]:
    return claim.first - claim.last, -claim.nbytes


def _peak(claims: list[Claim]) -> tuple[int, int]:
    """The most bytes that are held at once, and the first position where they are."""
    changes = [(claim.first, claim.nbytes) for claim in claims]
    changes += [(claim.last + 1, -claim.nbytes) for claim in claims]
    held = most = place = 0
    for position, change in sorted(changes):
        held += change
        if held > most:
            most, place = held, position
    return most, place


class _Layout:
    """The addresses in one memory."""

    def __init__(self, claims: list[Claim], capacity: int) -> None:
        self.addresses: dict[Local, int] = {}
        self._capacity = capacity
        self._rivals: dict[Claim, list[Claim]] = {}  # Those that overlap each claim in time.
        active: list[Claim] = []
        for claim in sorted(claims, key=lambda claim: claim.first):
            active = [other for other in active if other.last >= claim.first]
            self._rivals[claim] = list(active)
            for other in active:
                self._rivals[other].append(claim)
            active.append(claim)

    def pack(self, claims: list[Claim], banks: Banks | None = None) -> int:
        """Give each in turn the lowest free address, or the best for `banks`. Returns the bytes needed."""
        self.addresses = {}
        for claim in claims:
            lowest = next(self._gaps(claim))[0]
            self.addresses[claim.buffer] = self._best(claim, banks, lowest) if banks else lowest
        return max(self.addresses[claim.buffer] + claim.nbytes for claim in claims)

    def avoid_conflicts(self, banks: Banks) -> None:
        """Improve on the tight layout, and on others that mind the banks from the start; keep the best."""
        claims = sorted(self._rivals, key=_by_size)
        least, best = self._improve(claims, banks), self.addresses
        order, shuffler = list(claims), random.Random(0)
        for attempt in range(max(1, min(_MOST_ATTEMPTS, _MOST_PLACINGS // len(claims)))):
            if least <= _NEGLIGIBLE * banks.work:
                break
            fits = self.pack(order, None if attempt % 2 else banks) <= self._capacity
            if fits and (loss := self._improve(claims, banks)) < least:
                least, best = loss, self.addresses
            shuffler.shuffle(order)
            order.sort(key=lambda claim: claim.nbytes < _LARGE_BYTES)
        self.addresses = best

    def _improve(self, claims: list[Claim], banks: Banks) -> float:
        """Move one buffer at a time to where it loses less. Returns the loss that is left."""

        def loss(claim: Claim) -> float:
            return banks.loss(claim.buffer, self.addresses[claim.buffer], self.addresses)

        for _ in range(_MOST_SWEEPS):
            before = dict(self.addresses)
            for claim in filter(loss, claims):
                self.addresses[claim.buffer] = self._best(claim, banks, self.addresses[claim.buffer])
            if self.addresses == before:
                break
        return sum(map(loss, claims))

    def _best(self, claim: Claim, banks: Banks, fallback: int) -> int:
        choices = [each for low, high in self._gaps(claim) for each in _starts(low, high - claim.nbytes)]
        return min(
            [fallback, *choices], key=lambda address: banks.loss(claim.buffer, address, self.addresses)
        )

    def _gaps(self, claim: Claim) -> Iterator[tuple[int, int]]:
        """The free stretches that can hold `claim`. The last is above all that is taken, fit or not."""
        placed = (each for each in self._rivals[claim] if each.buffer in self.addresses)
        free = 0
        for low, nbytes in sorted((self.addresses[each.buffer], each.nbytes) for each in placed):
            if low - free >= claim.nbytes:
                yield free, min(low, self._capacity)
            free = max(free, low + nbytes)
        yield free, self._capacity


def _starts(lowest: int, highest: int) -> list[int]:
    """The addresses worth trying: both halves of the period, at the ends of a gap and of each region."""
    half = PERIOD // 2
    floors = [round_up(lowest, half), *range(round_up(lowest + 1, REGION), highest + 1, REGION)]
    floors.append(highest // half * half - half)
    return [start for floor in floors for start in (floor, floor + half) if lowest <= start <= highest]
