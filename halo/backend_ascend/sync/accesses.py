"""The memory accesses of one core's program, and which of them may touch the same bytes.

Sets of accesses are integers with one bit for each, so that whole sets are compared at once.
"""

from __future__ import annotations

import bisect
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from halo.backend_ascend.memory import stride_of
from halo.backend_ascend.program import BYTES, Call, Local, Pipe, Routine, Statement, Store, View
from halo.backend_ascend.program.places import Place
from halo.backend_ascend.program.traversal import blocks_in, loads_of, views_of
from halo.backend_ascend.sync.footprints import footprint, lane_range
from halo.lang.indexing import Poly, poly
from halo.lang.nodes import Read, Tensor
from halo.schedule.tiles import Tile

PIPES: tuple[Pipe, ...] = ("S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX")
SCALAR, VECTOR, CUBE = 0, 1, 2
# The lowest bits of a set stand for what came before a statement: what each pipe knew to be complete,
# and what had been issued to each.
KNOWN = [1 << pipe for pipe in range(len(PIPES))]
ISSUED = [bit << len(PIPES) for bit in KNOWN]
EVERY_PIPE = sum(KNOWN)
FIRST_BIT = 2 * len(PIPES)
BEFORE = (1 << FIRST_BIT) - 1


@dataclass(eq=False)
class Event:
    """Something that a pipe does: an access, or one end of a flag."""

    pipe: int
    bit: int
    # Relative to the largest statement around it that has been ordered so far:
    after: int = 0  # What it is sure to follow, in that statement and before it.
    settled: int = 0  # The accesses that need no more ordering from one run of that statement to the next.


@dataclass(eq=False, kw_only=True)
class Access(Event):
    buffer: Tensor
    writes: bool
    updates: bool = False  # It builds on what was there.
    place: Place
    statement: Statement
    element: Read | None = None  # Of the scalar unit.
    view: View | None = None  # Of a call.
    # On chip, in bytes from the buffer's start; `span` is None if only the buffer's end bounds it.
    offset: Poly = field(default_factory=lambda: poly(0))
    span: Poly | None = None
    rivals: int = 0  # The accesses that need ordering against it if they touch the same bytes.

    @property
    def origin(self) -> Tile | None:
        return getattr(self.statement, "origin", None)

    @cached_property
    def footprint(self) -> int | None:
        """One bit for each byte of its buffer that it touches, if that is known better than its range."""
        first = self.offset.constant
        if self.pipe != VECTOR or first is None or not (self.view and isinstance(self.statement, Call)):
            return None
        bits = footprint(self.statement, self.view)
        return None if bits is None else bits << first

    def fixed_range(self) -> tuple[int, int]:
        """The bytes of its buffer that it may touch, whatever the variables are."""
        assert isinstance(self.buffer, Local)
        size, first = stride_of(self.buffer), self.offset.constant
        if first is None:
            return 0, size
        length = None if self.span is None else self.span.constant
        return first, size if length is None else min(size, first + length)


class Accesses:
    """Numbers the events of a program as they are met."""

    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self.events: list[Event] = []
        self.on_pipe: list[int] = []

    def new_event(self, pipe: int) -> Event:
        self.events.append(Event(pipe, self._next_bit(), KNOWN[pipe]))
        return self.events[-1]

    def latest(self, members: int) -> Access:
        access = self.events[members.bit_length() - 1 - FIRST_BIT]
        assert isinstance(access, Access)
        return access

    def collect(self, statement: Statement, place: Place) -> list[Access]:
        """The accesses of one instruction."""
        found = []
        for buffer, pipe, writes, where in _operands(statement):
            if buffer not in self._routine.rings:
                access = Access(
                    pipe,
                    self._next_bit(),
                    KNOWN[pipe],
                    buffer=buffer,
                    writes=writes,
                    place=place,
                    statement=statement,
                )
                _locate(access, where)
                access.after |= ISSUED[pipe] if pipe == VECTOR and brings_barrier(statement) else 0
                self.events.append(access)
                found.append(access)
        for block, inner in zip(blocks_in(statement), place.inside(statement), strict=True):
            for each in block:
                found += self.collect(each, inner)
                inner = inner.after(each)
        return found

    def find_rivals(self) -> None:
        """Fill in `on_pipe` and `Access.rivals`, once all accesses are collected."""
        accesses = [each for each in self.events if isinstance(each, Access)]
        writers = _union(each for each in accesses if each.writes)
        self.on_pipe = [_union(each for each in accesses if each.pipe == pipe) for pipe in range(len(PIPES))]
        by_memory: dict[object, list[Access]] = defaultdict(list)
        for access in accesses:
            by_memory[access.buffer.memory if isinstance(access.buffer, Local) else access.buffer].append(
                access
            )
        for group in by_memory.values():
            for access, near in zip(group, self._neighbours(group), strict=True):
                access.rivals = near if access.writes else near & writers
                if access.pipe == SCALAR or (access.pipe != VECTOR and not access.writes):
                    access.rivals &= ~self.on_pipe[access.pipe]
                elif access.pipe != VECTOR:
                    access.rivals &= ~self.on_pipe[access.pipe] | writers

    def _neighbours(self, group: list[Access]) -> Iterator[int]:
        """For each access to one memory, those whose addresses may overlap its own."""
        if not isinstance(group[0].buffer, Local):
            yield from itertools.repeat(_union(group), len(group))
            return
        ranges = [self._addresses(access) for access in group]
        starts, started = _running_unions([first for first, _ in ranges], group)
        stops, stopped = _running_unions([stop for _, stop in ranges], group)
        for first, stop in ranges:
            yield started[bisect.bisect_left(starts, stop)] & ~stopped[bisect.bisect_right(stops, first)]

    def _addresses(self, access: Access) -> tuple[int, int]:
        buffer = access.buffer
        assert isinstance(buffer, Local)
        base, copies = self._routine.addresses[buffer], self._routine.copies.get(buffer, 1)
        first, stop = access.fixed_range() if copies == 1 else (0, copies * stride_of(buffer))
        return base + first, base + stop

    def _next_bit(self) -> int:
        return 1 << (FIRST_BIT + len(self.events))


def brings_barrier(statement: Statement) -> bool:
    """The vendor's Select loads a register first, and puts a Vector barrier between the two."""
    return isinstance(statement, Call) and statement.name == "Select"


def _operands(statement: Statement) -> Iterator[tuple[Tensor, int, bool, View | Read]]:
    for read in loads_of(statement):
        yield read.source, SCALAR, False, read
    if isinstance(statement, Store):
        yield statement.target.source, SCALAR, True, statement.target
    elif isinstance(statement, Call):
        for view in views_of(statement):
            yield view.buffer, PIPES.index(statement.pipe), view.access != "read", view


def _locate(access: Access, where: View | Read) -> None:
    width = BYTES[where.dtype]
    if isinstance(where, View):
        access.view, access.updates = where, where.access == "update"
        if isinstance(access.buffer, Local):
            access.offset = poly(where.offset) * width
            access.span = None if where.span is None else poly(where.span) * width
            if access.writes and isinstance(call := access.statement, Call) and (lanes := lane_range(call)):
                access.offset, access.span = access.offset + lanes[0] * width, (lanes[1] - lanes[0]) * width
    else:
        access.element = where
        if isinstance(access.buffer, Local):
            access.offset, access.span = poly(where.args[0]) * width, poly(width)


def _union(events: Iterator[Access] | list[Access]) -> int:
    return sum(event.bit for event in events)


def _running_unions(keys: list[int], accesses: list[Access]) -> tuple[list[int], list[int]]:
    """The keys in order, and for each n the set of the accesses with the first n."""
    ordered = sorted(zip(keys, (access.bit for access in accesses), strict=True))
    unions = itertools.accumulate((bit for _, bit in ordered), operator.or_, initial=0)
    return [key for key, _ in ordered], list(unions)
