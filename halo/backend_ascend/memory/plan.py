"""Places buffers so that those which are needed at the same time do not overlap."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from halo.backend_ascend.memory.banks import PERIOD, REGION, Banks
from halo.backend_ascend.memory.lifetimes import Claim, Hold, Lifetimes
from halo.backend_ascend.memory.overflow import overflow_error
from halo.backend_ascend.program import Block, Local, Routine
from halo.backend_ascend.traversal import calls_in
from halo.chips import Chip

_ALIGNMENT = {"UB": 32, "L1": 32, "L0A": 512, "L0B": 512, "L0C": 1024, "BT": 64}
# The vendor's headers keep the end of L1 for messages, and that of UB for Select.
_L1_RESERVE = 128
_SELECT_RESERVE = 8192


def plan_memory(routine: Routine, chip: Chip) -> Routine:
    """Give every buffer an address, or raise `CapacityError`."""
    addresses: dict[Local, int] = {}
    for block in (routine.vector, routine.cube):
        lifetimes = Lifetimes(block)
        for memory in dict.fromkeys(buffer.memory for buffer in lifetimes.of):
            addresses |= _plan(block, lifetimes, routine.copies, memory, chip)
    return replace(routine, addresses=addresses)


def stride_of(buffer: Local) -> int:
    """The bytes that one copy of `buffer` takes."""
    return _round_up(max(buffer.nbytes, 1), _ALIGNMENT[buffer.memory])


def _plan(
    block: Block, lifetimes: Lifetimes, copies: Mapping[Local, int], memory: str, chip: Chip
) -> dict[Local, int]:
    capacity = chip.memories[memory] - _reserved(block, memory)
    banks = Banks(block) if memory == "UB" else None
    for hold in Hold:
        claims = _claims(lifetimes, copies, memory, hold)
        needed, peak = _peak(claims)
        if needed > capacity:
            continue
        rivals = _rivals(claims)
        for order, conflicts in ((_by_size, banks), (_by_size, None), (_by_length, None)):
            addresses = _place(sorted(claims, key=order), rivals, capacity, conflicts)
            needed = max(addresses[claim.buffer] + claim.nbytes for claim in claims)
            if needed <= capacity:
                return addresses
    raise overflow_error(claims, peak, needed, capacity, lifetimes, copies, chip)


def _claims(lifetimes: Lifetimes, copies: Mapping[Local, int], memory: str, hold: Hold) -> list[Claim]:
    return [
        Claim(
            buffer,
            stride_of(buffer) * copies.get(buffer, 1),
            *life.interval(hold, buffer in copies, lifetimes.end),
        )
        for buffer, life in lifetimes.of.items()
        if buffer.memory == memory
    ]


def _reserved(block: Block, memory: str) -> int:
    if memory == "UB" and any(call.name == "Select" for call in calls_in(block)):
        return _SELECT_RESERVE
    return _L1_RESERVE if memory == "L1" else 0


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


def _rivals(claims: list[Claim]) -> dict[Claim, list[Claim]]:
    """For each claim, those that overlap it in time."""
    rivals: dict[Claim, list[Claim]] = {}
    active: list[Claim] = []
    for claim in sorted(claims, key=lambda claim: claim.first):
        active = [other for other in active if other.last >= claim.first]
        rivals[claim] = list(active)
        for other in active:
            rivals[other].append(claim)
        active.append(claim)
    return rivals


def _place(
    claims: list[Claim], rivals: Mapping[Claim, list[Claim]], capacity: int, banks: Banks | None
) -> dict[Local, int]:
    """The lowest free address for each in turn, or with `banks` the one with the fewest conflicts."""
    addresses: dict[Local, int] = {}
    taken: dict[Claim, tuple[int, int]] = {}
    for claim in claims:
        gaps = list(
            _gaps(sorted(taken[each] for each in rivals[claim] if each in taken), claim.nbytes, capacity)
        )
        address = gaps[0][0]
        if banks and claim.nbytes >= PERIOD:
            choices = [
                each for low, high in gaps for each in _starts(low, min(high, capacity) - claim.nbytes)
            ]
            address = banks.best(claim.buffer, choices or [address], addresses)
        addresses[claim.buffer] = address
        taken[claim] = address, address + claim.nbytes
    return addresses


def _gaps(taken: list[tuple[int, int]], nbytes: int, capacity: int) -> Iterator[tuple[int, int]]:
    """The free stretches that can hold `nbytes`. The last is above all that is taken, fit or not."""
    free = 0
    for low, high in taken:
        if low - free >= nbytes:
            yield free, low
        free = max(free, high)
    yield free, capacity


def _starts(lowest: int, highest: int) -> list[int]:
    """The addresses worth trying: both halves of the period, as low as possible in each region."""
    floors = [_round_up(lowest, PERIOD // 2), *range(_round_up(lowest + 1, REGION), highest + 1, REGION)]
    return [start for floor in floors for start in (floor, floor + PERIOD // 2) if start <= highest]


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
