"""How the news that one event is complete spreads through a core, as rules on a set of bits.

There is a bit for each pipe that knows it, for the pipe that the event is on, and for each flag that is
under way with it.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from halo.backend_ascend.program import Call, Lags, cross_core_flag
from halo.backend_ascend.sync.accesses import BEFORE, EVERY_PIPE, ISSUED, KNOWN, PIPES, SCALAR
from halo.backend_ascend.sync.calls import Sync
from halo.backend_ascend.sync.flags import Kind
from halo.backend_ascend.sync.graph import Graph, Stretch, Turn, Work

_IDS = 8
# The value of each loop's slot, or None where any will do.
Slots = tuple[int | None, ...]


class Rule(NamedTuple):
    """If one of the bits `trigger` is set, `call` sets the bits `gives`."""

    trigger: int
    gives: int
    call: Call


class Course(NamedTuple):
    """What a stretch does, given its slots."""

    steps: list[Rule | Work | Turn]
    starts: list[int]  # The first step of each item.
    slots: Slots  # Afterwards.


class News:
    def __init__(self, graph: Graph, lags: Lags) -> None:
        self.gone: set[Call] = set()  # The calls that have been taken out.
        self._graph = graph
        self._lags = lags
        self._lengths: Counter[int] = Counter()  # How many sets of each cross-core flag are followed.
        for (_, sent), lag in lags.items():
            self._lengths[sent] = max(self._lengths[sent], lag + 1)
        self._numbers = {slot: number for number, slot in enumerate(graph.slots)}
        self._free = BEFORE.bit_length()
        self._first_bits: dict[Kind | int, int] = {}
        self._to_pipe = [0] * len(PIPES)
        self._ids_of_slot = [0] * len(self._numbers)
        self._slots_in: dict[Stretch, set[int]] = defaultdict(set)
        fixed = 0  # The ids of the flags that have no slot.
        for stretch, flag in _flags_in(graph):
            ids = self.ids_of(flag)
            self._to_pipe[flag.kind[1]] |= ids
            if flag.slot:
                self._ids_of_slot[self._numbers[flag.slot]] |= ids
                self._slots_in[stretch].add(self._numbers[flag.slot])
            else:
                fixed |= ids
        # A slot's first value matters only where something else has its ids too.
        self._starts = [
            range(count if ids & fixed or sum(bool(ids & each) for each in self._ids_of_slot) > 1 else 1)
            for ids, count in zip(self._ids_of_slot, graph.slots.values(), strict=True)
        ]
        self.any_slots: Slots = (None,) * len(self._numbers)
        self.course = cache(self._course)
        self.on_pipes, self.tidied = cache(self._on_pipes), cache(self._tidied)
        self.settled, self.unsettled = cache(self._settled), cache(self._unsettled)

    def ids_of(self, flag: Sync) -> int:
        """The bits that `flag` has, in one slot or another."""
        width = self._graph.slots[flag.slot] if flag.slot else 1
        return ((1 << width) - 1) * self._bit(flag.kind, _IDS) << flag.event.offset

    def id_of(self, flag: Sync, slots: Slots) -> int:
        slot = slots[self._numbers[flag.slot]] if flag.slot else 0
        assert slot is not None
        return self._bit(flag.kind, _IDS) << flag.event.offset + slot

    def _on_pipes(self, bits: int) -> int:
        """The accesses of the pipes among `bits`."""
        return sum(
            there for pipe, there in zip(KNOWN, self._graph.accesses.on_pipe, strict=True) if bits & pipe
        )

    def _settled(self, stretch: Stretch, slots: Slots) -> list[Slots]:
        """`slots` with each value of those that `stretch` needs."""
        needed = self._slots_in[stretch]
        values = (
            self._starts[n] if value is None and n in needed else [value] for n, value in enumerate(slots)
        )
        return list(itertools.product(*values))

    def _unsettled(self, slots: Slots, bits: int) -> Slots:
        """Without the slots that have no flag among `bits`."""
        return tuple(
            value if ids & bits else None for value, ids in zip(slots, self._ids_of_slot, strict=True)
        )

    def _tidied(self, bits: int) -> int:
        """Without the flags that go to a pipe that knows already."""
        moot = sum(ids for pipe, ids in zip(KNOWN, self._to_pipe, strict=True) if bits & pipe)
        return EVERY_PIPE if bits & EVERY_PIPE == EVERY_PIPE else bits & ~moot

    def _course(self, stretch: Stretch, slots: Slots) -> Course:
        steps: list[Rule | Work | Turn] = []
        starts = [0]
        for item in stretch.items:
            if isinstance(item, Call):
                steps += [self._rule(item, slots)] if isinstance(item, Sync) else self._round_trip(item)
            else:
                steps.append(item)
                slots = self._turned(slots, item) if isinstance(item, Turn) else slots
            starts.append(len(steps))
        return Course(steps, starts, slots)

    def _turned(self, slots: Slots, turn: Turn) -> Slots:
        number = self._numbers[turn.slot]
        value = slots[number]
        turned = None if value is None else (value + 1) % self._graph.slots[turn.slot]
        return (*slots[:number], turned, *slots[number + 1 :])

    def _rule(self, call: Sync, slots: Slots) -> Rule:
        source = call.kind[0]
        if call.is_barrier:
            return Rule(ISSUED[source], KNOWN[source], call)
        if call.is_wait:
            return Rule(self.id_of(call, slots), told_by(call), call)
        return Rule(KNOWN[source] | ISSUED[source], self.id_of(call, slots), call)

    def _round_trip(self, call: Call) -> list[Rule]:
        """Bit n of a cross-core flag says that its last n + 1 sets took the news to the other side."""
        found, lengths = cross_core_flag(call), self._lengths
        assert found
        flag, is_wait = found
        if is_wait:
            lags = ((sent, lag) for (awaited, sent), lag in self._lags.items() if awaited == flag)
            return [Rule(sum(self._bit(sent, lengths[sent]) << lag for sent, lag in lags), EVERY_PIPE, call)]
        if not lengths[flag]:
            return []
        first, pipe = self._bit(flag, lengths[flag]), PIPES.index(call.pipe)
        older = [Rule(first << n, first << n + 1, call) for n in reversed(range(lengths[flag] - 1))]
        return [*older, Rule(KNOWN[pipe] | ISSUED[pipe], first, call)]

    def _bit(self, owner: Kind | int, count: int) -> int:
        """The first of the `count` bits of a kind of flag, or of a cross-core flag."""
        if owner not in self._first_bits:
            self._first_bits[owner] = 1 << self._free
            self._free += count
        return self._first_bits[owner]


def told_by(call: Sync) -> int:
    """The scalar unit issues everything, so what it has waited for holds on every pipe."""
    return EVERY_PIPE if call.kind[1] == SCALAR else KNOWN[call.kind[1]]


def _flags_in(graph: Graph) -> Iterator[tuple[Stretch, Sync]]:
    for stretch in graph.stretches:
        yield from (
            (stretch, each) for each in stretch.items if isinstance(each, Sync) and not each.is_barrier
        )
