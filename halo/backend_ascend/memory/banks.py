"""What it costs the Vector unit that the operands of one instruction share banks of UB.

Two reads collide in one bank group. A write collides with the next repeat's read only in one bank, which
dense operands of one width avoid by starting in the same group, and all others by lying in different regions.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

from halo.backend_ascend.program import BYTES, Block, Call, Local, Loop, Struct, View
from halo.backend_ascend.program.traversal import blocks_in, views_of
from halo.chips import Chip
from halo.chips.chip import VectorInstruction
from halo.lang.indexing import Poly, constant, poly

# Addresses this far apart are in one bank group, and each region has banks of its own in every group.
PERIOD = 512
REGION = 65536
_WRITE_CONFLICT = 0.8  # Against two reads that collide throughout.
_TRIPS_IF_UNKNOWN = 8
_MOST_OPERANDS = 4


class Clash(Enum):
    READS = auto()
    WRITE_IN_STEP = auto()
    WRITE_OUT_OF_STEP = auto()  # A cast, a broadcast or a reduction.


class Meeting(NamedTuple):
    """An instruction works on `other` together with the buffer that this is listed for."""

    other: Local
    shift: int  # The other operand's offset, less this one's, in bytes.
    clash: Clash


class _Stream(NamedTuple):
    view: View
    pace: object  # Equal for operands that move through memory alike; None if that is not known.


def _streams(call: Call) -> list[_Stream]:
    views = views_of(call)[:_MOST_OPERANDS]
    layout = call.args[-1] if call.args else None
    if (
        isinstance(layout, Struct)
        and layout.name.endswith("RepeatParams")
        and len(layout.fields) == 2 * len(views)
    ):
        strides = zip(layout.fields, layout.fields[len(views) :], strict=False)
        # Repeats that lie whole periods further apart meet the same groups.
        paces = [(block, poly(repeat) % (PERIOD // 32)) for block, repeat in strides]  # type: ignore[arg-type]
        return [_Stream(*each) for each in zip(views, paces, strict=True)]
    return [_Stream(view, view.span) for view in views]


class Banks:
    def __init__(self, block: Block, copies: Mapping[Local, int], chip: Chip) -> None:
        self._copies = copies
        self._meetings: dict[Local, Counter[Meeting]] = defaultdict(Counter)
        self.work = 0  # In the unit of `loss`.
        for call, trips in _vector_calls(block, 1):
            streams = _streams(call)
            for stream, other in itertools.permutations(streams, 2):
                if stream.view.buffer is not other.view.buffer:
                    self._note(stream, other, trips, chip.instruction(call.name))
            self.work += trips * max((_bytes_touched(each.view) for each in streams), default=0)

    def _note(self, stream: _Stream, its: _Stream, trips: int, costs: VectorInstruction) -> None:
        view, other = stream.view, its.view
        assert isinstance(view.buffer, Local) and isinstance(other.buffer, Local)
        shorter, longer = sorted(map(_bytes_touched, (view, other)))
        apart = _start(other) - _start(view)
        is_alike = stream.pace == its.pace if stream.pace and its.pace else 4 * shorter > longer
        in_step = (
            BYTES[view.dtype] == BYTES[other.dtype]
            and is_alike
            and not any(factor % PERIOD for factor in (apart - apart.offset).terms.values())
        )
        weight = trips * (shorter if is_alike else longer)
        if weight < trips * PERIOD:
            return
        meetings, accesses = self._meetings[view.buffer], (view.access, other.access)
        if in_step and "write" not in accesses:
            meetings[Meeting(other.buffer, apart.offset % PERIOD, Clash.READS)] += round(
                weight * costs.conflict_cycles
            )
        # A slower instruction leaves its writes time to get out of the way.
        if accesses != ("read", "read") and costs.b32_cycles <= 1:
            clash = Clash.WRITE_IN_STEP if in_step else Clash.WRITE_OUT_OF_STEP
            meetings[Meeting(other.buffer, apart.offset % PERIOD, clash)] += weight

    def loss(self, buffer: Local, address: int, addresses: Mapping[Local, int]) -> float:
        """In proportion to the cycles that `buffer` loses at `address`, against those with `addresses`."""
        total = 0.0
        for (other, shift, clash), weight in self._meetings.get(buffer, {}).items():
            if other not in addresses:
                continue
            distance = (addresses[other] + shift - address) % PERIOD
            if clash is Clash.READS:
                total += weight * (distance != PERIOD // 2)
            elif distance or clash is Clash.WRITE_OUT_OF_STEP:
                shared = zip(
                    self._regions(buffer, address), self._regions(other, addresses[other]), strict=True
                )
                share = sum(first == second for first, second in shared) / 4
                total += weight * share * _WRITE_CONFLICT / (1 if clash is Clash.WRITE_IN_STEP else 2)
        return total

    def _regions(self, buffer: Local, address: int) -> Iterator[int]:
        """Those of four points: early and late in a pass over the first copy, and over the last."""
        last = (self._copies.get(buffer, 1) - 1) * buffer.nbytes
        early, late = buffer.nbytes // 4, 3 * buffer.nbytes // 4
        return ((address + at) // REGION for at in (early, late, last + early, last + late))


def _start(view: View) -> Poly:
    return poly(view.offset) * BYTES[view.dtype]


def _bytes_touched(view: View) -> int:
    assert isinstance(view.buffer, Local)
    span = None if view.span is None else constant(view.span)
    return view.buffer.nbytes if span is None else min(view.buffer.nbytes, span * BYTES[view.dtype])


def _vector_calls(block: Block, trips: int) -> Iterator[tuple[Call, int]]:
    """With how often each runs. The calls of one instruction together pass once over their operands."""
    for statement in block:
        if isinstance(statement, Call) and statement.pipe == "V":
            yield statement, trips
        factor = 1
        if isinstance(statement, Loop) and statement.stage:
            factor = constant(poly(statement.stop) - statement.start) or _TRIPS_IF_UNKNOWN
        for inner in blocks_in(statement):
            yield from _vector_calls(inner, trips * factor)
