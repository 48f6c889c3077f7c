"""Chooses the flags and barriers of a block whose inner blocks already have theirs.

The block is followed in time order, through as many iterations as its buffers have copies, and a hazard
gets a flag only if those placed so far do not order it. The latest source goes first, since its flag may
cover the others. Both ends of a flag lie in one block, so a loop or branch that is skipped leaves none
unpaired; and nothing inside one is relied on unless it is certain to run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from halo.backend_ascend.program import Local, Loop, Statement
from halo.backend_ascend.program.places import Place
from halo.backend_ascend.sync.accesses import BEFORE, CUBE, Access, Accesses
from halo.backend_ascend.sync.collisions import may_collide, overlaps_in_buffer
from halo.backend_ascend.sync.flags import SET, WAIT, Flag, Knowledge, Plan, replay

# After this many accesses to one buffer that prove to be apart, the rest are assumed to collide.
_MOST_PROOFS = 32


class Ordering:
    """`carrier` is the loop whose body the block is, if any; `rotating` has its buffers with copies."""

    def __init__(
        self, plan: Plan, carrier: Loop | None, rotating: Mapping[Local, int], accesses: Accesses
    ) -> None:
        self._plan = plan
        self._carrier = carrier
        self._rotating: Mapping[object, int] = rotating  # type: ignore[assignment]
        self._accesses = accesses
        self._knowledge = Knowledge()
        self._step_of: dict[Access, int] = {}
        self._on_buffer: dict[object, int] = defaultdict(int)
        self._apart: dict[tuple[Access, int], int] = defaultdict(int)
        self._placed: dict[tuple[int, int, int, int], Flag] = {}
        self._seen = 0
        # The Mmads that may follow another on the same result too closely.
        self.chained: dict[Statement, Place] = {}

    def solve(self) -> None:
        runs = 1 + (max([1, *self._rotating.values()]) if self._carrier else 0)
        for run in range(min(runs, self._plan.most_runs or runs)):
            self._knowledge.run = run
            replay(self._plan, self._knowledge, self._order_step)

    def drop_implied_barriers(self) -> bool:
        """Place the barriers anew, now that the plan has more flags. True if that takes fewer."""
        before, self._plan.barriers = self._plan.barriers, set()
        self._knowledge, self._seen = Knowledge(), 0
        self.solve()
        if len(self._plan.barriers) >= len(before):
            self._plan.barriers = before
        return self._plan.barriers is not before

    def settle(self) -> None:
        """Record that the loop's buffers with copies need no more ordering further out."""
        for access in self._step_of:
            if access.buffer in self._rotating:
                access.settled |= self._on_buffer[access.buffer]

    def _order_step(self, position: int) -> None:
        accesses = self._plan.steps[position].accesses
        alike: dict[tuple[int, int], list[Access]] = defaultdict(list)
        for access in accesses:
            alike[access.pipe, access.after & BEFORE].append(access)
        # Flags first, since a chain of them can make a barrier needless, but never the reverse.
        for same_pipe in (False, True):
            for group in alike.values():
                while hazards := [
                    (source, each) for each in group if (source := self._unordered(each, same_pipe))
                ]:
                    self._separate(*max(hazards, key=lambda hazard: hazard[0].bit), position)
        if self._knowledge.run == 0:
            for access in accesses:
                self._step_of[access] = position
                self._on_buffer[access.buffer] |= access.bit
                self._seen |= access.bit

    def _unordered(self, access: Access, same_pipe: bool) -> Access | None:
        """The latest access that `access` must follow at the present distance and is not sure to."""
        run = self._knowledge.run
        own_pipe = self._knowledge.issued[access.pipe]
        suspects = access.rivals & self._seen & (own_pipe if same_pipe else ~own_pipe)
        if run:
            suspects &= ~access.settled if run == self._rotating.get(access.buffer, 1) else 0
        if suspects:
            suspects &= ~(self._knowledge.known_to(access) | self._apart.get((access, run), 0) | BEFORE)
        while suspects:
            suspect = self._accesses.latest(suspects)
            if self._apart[access, run].bit_count() >= _MOST_PROOFS or self._collide(suspect, access):
                return suspect
            self._apart[access, run] |= suspect.bit
            suspects &= ~suspect.bit
        return None

    def _collide(self, earlier: Access, later: Access) -> bool:
        if not self._knowledge.run:
            return may_collide(earlier, later, None)
        if later.buffer in self._rotating:
            return overlaps_in_buffer(earlier, later)
        return may_collide(earlier, later, self._carrier)

    def _separate(self, source: Access, access: Access, position: int) -> None:
        if source.pipe != access.pipe:
            self._add_flag(source, access, position)
        elif access.pipe == CUBE:
            # Whether Mmads need a barrier depends on their size, which may be known only there.
            self.chained[access.statement] = access.place
            access.rivals &= ~self._knowledge.issued[CUBE]
        else:
            if self._knowledge.run:
                # At the top, where it cannot make a barrier further down needless.
                position = next(n for n, step in enumerate(self._plan.steps) if access.pipe in step.issued)
            self._plan.barriers.add((position, access.pipe))
            self._knowledge.barrier(access.pipe)

    def _add_flag(self, source: Access, access: Access, position: int) -> None:
        distance = self._knowledge.run
        after = max(self._step_of[source], position) if distance else self._step_of[source]
        key = source.pipe, access.pipe, position, distance
        if key not in self._placed:
            self._placed[key] = Flag(
                self._plan, source.pipe, access.pipe, (0, SET), (position, WAIT), distance
            )
            self._plan.flags.append(self._placed[key])
        flag = self._placed[key]
        flag.set_at = after + 1, SET
        self._knowledge.set_in_hindsight(flag)
        self._knowledge.wait(flag)
