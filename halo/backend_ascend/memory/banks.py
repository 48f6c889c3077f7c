"""What it costs the Vector unit that the operands of one instruction share banks of UB."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from halo.backend_ascend.program import BYTES, Block, Call, Local, Loop, View
from halo.backend_ascend.traversal import blocks_in, views_of
from halo.lang.indexing import constant, poly

# Addresses this far apart are in one bank group, and each region has banks of its own in every group.
PERIOD = 512
REGION = 65536
_WRITE_CONFLICT = 0.8  # Against two reads that collide throughout.
_TRIPS_IF_UNKNOWN = 8


class Meeting(NamedTuple):
    """An instruction works on `other` together with the buffer that this is listed for."""

    other: Local
    shift: int  # The other operand's offset, less this one's, in bytes.
    both_read: bool
    weight: int


class Banks:
    def __init__(self, block: Block) -> None:
        self._meetings: dict[Local, list[Meeting]] = defaultdict(list)
        for call, trips in _vector_calls(block, 1):
            views = [view for view in views_of(call) if isinstance(view.buffer, Local)]
            for first, second in itertools.permutations(views[:3], 2):
                self._note(first, second, trips)

    def _note(self, view: View, other: View, trips: int) -> None:
        assert isinstance(view.buffer, Local) and isinstance(other.buffer, Local)
        if view.buffer is not other.buffer:
            shift = (
                poly(other.offset).offset * BYTES[other.dtype] - poly(view.offset).offset * BYTES[view.dtype]
            )
            weight = trips * min(view.buffer.nbytes, other.buffer.nbytes)
            both_read = view.access == other.access == "read"
            self._meetings[view.buffer].append(Meeting(other.buffer, shift, both_read, weight))

    def best(self, buffer: Local, choices: list[int], addresses: Mapping[Local, int]) -> int:
        """The first of `choices` at which `buffer` loses the least against those that have `addresses`."""
        weights: Counter[tuple[int, int, bool]] = Counter()
        for other, shift, both_read, weight in self._meetings.get(buffer, ()):
            if other in addresses:
                weights[addresses[other], shift, both_read] += weight

        def loss(address: int) -> float:
            return sum(weight * _loss(address, *each, buffer.nbytes) for each, weight in weights.items())

        return min(choices, key=loss)


def _loss(address: int, other: int, shift: int, both_read: bool, nbytes: int) -> float:
    """The share by which an instruction is slowed."""
    distance = (other + shift - address) % PERIOD
    if both_read:
        return 1 - min(distance, PERIOD - distance) / (PERIOD / 2)
    return _WRITE_CONFLICT * _share_of_regions(address, other, nbytes) if distance else 0


def _share_of_regions(first: int, second: int, nbytes: int) -> float:
    """The share of a pass over `nbytes` from both addresses in which the two are in one region."""
    samples = [nbytes * eighth // 8 for eighth in (1, 3, 5, 7)]
    return sum((first + at) // REGION == (second + at) // REGION for at in samples) / len(samples)


def _vector_calls(block: Block, trips: int) -> Iterator[tuple[Call, int]]:
    for statement in block:
        if isinstance(statement, Call) and statement.pipe == "V":
            yield statement, trips
        factor = 1
        if isinstance(statement, Loop):
            factor = constant(poly(statement.stop) - statement.start) or _TRIPS_IF_UNKNOWN
        for inner in blocks_in(statement):
            yield from _vector_calls(inner, trips * factor)
