"""One core's finished program as straight stretches, and the ways that lead from each to the next."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from halo.backend_ascend.passes.rotation import with_turns
from halo.backend_ascend.program import (
    CORES,
    Assign,
    Block,
    Call,
    If,
    Let,
    Local,
    Loop,
    Routine,
    Statement,
    Together,
    cross_core_flag,
)
from halo.backend_ascend.program.effects import effects_of
from halo.backend_ascend.program.places import Place
from halo.backend_ascend.program.traversal import blocks_in, once
from halo.backend_ascend.sync.accesses import EVERY_PIPE, KNOWN, VECTOR, Access, Accesses, brings_barrier
from halo.backend_ascend.sync.calls import Sync, barrier
from halo.backend_ascend.sync.ways import Names, Round, Way
from halo.lang.indexing import TRUE, all_of, at_most, equal, less, negate, poly
from halo.lang.nodes import Node, Read, Tensor, Variable
from halo.schedule.facts import Facts


@dataclass(eq=False)
class Work:
    """Instructions with no synchronisation between them, whatever loops and branches they are in."""

    accesses: list[Access]

    @cached_property
    def bits(self) -> int:
        return sum(each.bit for each in self.accesses)


@dataclass(eq=False)
class Turn:
    """A loop goes on to its next slot."""

    slot: Node


Item = Work | Turn | Call  # A call is a `Sync`, or one end of a cross-core flag.


@dataclass(eq=False)
class Stretch:
    rounds: list[Round]  # The loops around it.
    entries: list[Stretch]
    items: list[Item] = field(default_factory=list)
    exits: list[tuple[Way | None, Stretch]] = field(default_factory=list)


class Site(NamedTuple):
    around: tuple[Way, ...]  # The ways into the loops and branches that hold it.
    names: Names
    place: Place

    @property
    def rounds(self) -> list[Round]:
        return [way.round for way in self.around if way.round]

    def inside(self, way: Way, place: Place) -> Site:
        return Site((*self.around, way), way.names, place)

    def after(self, statement: Statement) -> Site:
        """A value that cannot be spelled out is an unknown of its iteration."""
        if not isinstance(statement, Let | Assign) or statement.variable in self.place.changing:
            return self
        is_exact = isinstance(statement, Let) or isinstance(statement.value, Read)
        value = self.names.spelled_out(statement.value) if is_exact else None
        if value is None:
            value = Variable(statement.variable.name, dtype=statement.variable.dtype)
            for each in self.rounds:
                each.unknowns.add(value)
        return Site(
            self.around, self.names.with_value(statement.variable, value), self.place.after(statement)
        )


class Graph:
    def __init__(self, block: Block, routine: Routine, facts: Facts) -> None:
        self._copies = routine.copies
        self.accesses = Accesses(routine)
        self.sites: dict[Access | Call, Site] = {}
        self.stretches = [Stretch([], [])]
        self.slots: dict[Node, int] = {}  # How many values each takes.
        self.slot_of: dict[Tensor, Node] = {}  # For the buffers with copies.
        start = Place.start(block, facts)
        self.facts = start.facts.assuming(equal(CORES, routine.blocks))
        effects = [effects_of(each) for each in routine.vector + routine.cube]
        written = {buffer for each in effects for buffer in each.writes}
        written |= {buffer for each in effects for buffer in each.reads if isinstance(buffer, Local)}
        self._add(block, Site((), Names(frozenset(written)), start))
        self.accesses.find_rivals()

    def _add(self, block: Block, site: Site) -> None:
        for statement in block:
            if isinstance(statement, Loop):
                self._add_loop(statement, site)
            elif isinstance(statement, If):
                self._add_branch(statement, site)
            elif isinstance(statement, Together):
                self._add(statement.body, site)
            elif isinstance(statement, Assign) and statement.variable in self.slots:
                self.stretches[-1].items.append(Turn(statement.variable))
            else:
                self._add_instruction(statement, site)
                site = site.after(statement)

    def _add_instruction(self, statement: Statement, site: Site) -> None:
        items = self.stretches[-1].items
        if isinstance(statement, Call) and _served_by(statement):
            items.append(barrier(VECTOR) if brings_barrier(statement) else statement)
            assert not (isinstance(statement, Sync) and statement in self.sites), "each has one place"
            self.sites[statement] = site
        if accesses := self.accesses.collect(statement, site.place):
            self.sites |= dict.fromkeys(accesses, site)
            if items and isinstance(items[-1], Work):
                items[-1].accesses += accesses
            else:
                items.append(Work(accesses))

    def _add_branch(self, branch: If, site: Site) -> None:
        before, ends = self.stretches[-1], []
        bodies, conditions = blocks_in(branch), (branch.condition, negate(branch.condition))
        for body, other, condition, place in zip(
            bodies, bodies[::-1], conditions, site.place.inside(branch), strict=True
        ):
            way = Way(condition, site.names, site.place, decides=_served_in(other))
            if _served_by(branch) and body:
                self._begin(site.rounds, (before, way))
            self._add(body, site.inside(way, place))
            ends.append((self.stretches[-1], None) if body else (before, way))
        if _served_by(branch):
            self._begin(site.rounds, *ends)

    def _add_loop(self, loop: Loop, site: Site) -> None:
        self.slots |= {slot: count for count, slot in loop.slots.items()}
        self.slot_of |= {
            each: loop.slots[self._copies[each]] for each in loop.buffers if each in self._copies
        }
        variable, start, stop = loop.variable, loop.start, loop.stop
        is_entered = TRUE if loop.entered else less(start, stop)
        within = all_of([is_entered, at_most(start, variable), less(variable, stop)])
        served, before = _served_by(loop), self.stretches[-1]
        # Only flags make the number of iterations matter, and it is costly to follow.
        counts = served == EVERY_PIPE
        names = site.names.with_value(variable, variable)
        way = Way(within, names, site.place, Round(loop, names), decides=EVERY_PIPE * counts)
        inside = site.inside(way, site.place.inside(loop)[0])
        if not served:
            self._add(loop.body, inside)
            return
        first = replace(way, condition=all_of([within, at_most(variable, start)])) if counts else way
        head = self._begin(inside.rounds, (before, first))
        # Nothing may be taken out whose absence would move the turns.
        last = next(each for each in reversed((loop, *loop.body)) if not isinstance(each, Sync))
        assert not getattr(last, "regular", False) or last is loop.body[-1]
        self._add(with_turns(loop).body, inside)
        tail = self.stretches[-1]
        tail.exits.append((replace(way, move="next"), head))
        head.entries.insert(0, tail)
        is_last = at_most(stop, poly(variable) + loop.step) if counts else TRUE
        skipped = Way(at_most(stop, start), site.names, site.place, decides=served)
        ends = [(tail, replace(way, condition=is_last, move="end")), (before, skipped)]
        self._begin(site.rounds, *ends[: 2 - loop.entered])

    def _begin(self, rounds: list[Round], *entries: tuple[Stretch, Way | None]) -> Stretch:
        self.stretches.append(Stretch(rounds, [earlier for earlier, _ in entries]))
        for earlier, way in entries:
            earlier.exits.append((way, self.stretches[-1]))
        return self.stretches[-1]


@once
def _served_by(statement: Statement) -> int:
    """The pipes whose news it may spread: any by a flag, its own by a barrier."""
    if isinstance(statement, Sync):
        return KNOWN[statement.kind[0]] if statement.is_barrier else EVERY_PIPE
    if isinstance(statement, Call):
        return EVERY_PIPE if cross_core_flag(statement) else KNOWN[VECTOR] * brings_barrier(statement)
    # Slots decide which flags and copies meet.
    is_turning = (isinstance(statement, Loop) and statement.slots) or getattr(statement, "regular", False)
    return EVERY_PIPE if is_turning else _served_in(sum(blocks_in(statement), ()))


def _served_in(block: Block) -> int:
    pipes = 0
    for statement in block:
        pipes |= _served_by(statement)
    return pipes
