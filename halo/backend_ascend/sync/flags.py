"""Flags and barriers between the steps of a block, and what each pipe knows because of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from halo.backend_ascend.program import Block, Loop
from halo.backend_ascend.program.places import Place
from halo.backend_ascend.sync.accesses import BEFORE, ISSUED, KNOWN, PIPES, SCALAR, Access, Event

# A position is (gap, phase); gap n lies before step n, and within it the phases come in this order.
EARLY_WAIT, SET, WAIT, LATE_SET = range(4)
Position = tuple[int, int]
Kind = tuple[int, int]  # Of a flag: its source and its target.


@dataclass(eq=False)
class Flag:
    """Pipe `target` waits at `wait_at` for what `source` was given before `set_at`.

    With a `distance`, that is the set of so many iterations ago, and the flag works like a lock for each
    of `distance` slots: taken at the wait, given back at the set, and free when the kernel starts.
    """

    plan: Plan
    source: int
    target: int
    set_at: Position
    wait_at: Position
    distance: int = 0
    set_event: Event | None = None
    wait_event: Event | None = None

    @property
    def kind(self) -> Kind:
        return self.source, self.target


@dataclass(eq=False)
class Step:
    """Statements that nothing is put between, as seen from the block that holds them."""

    statements: Block
    events: list[Event]
    # What each pipe knows afterwards, of what came before and of `events`; None if no more than before.
    exit: list[int] | None = None
    plans: tuple[Plan, ...] = ()  # Of the blocks inside.
    open_flags: list[Flag] = field(default_factory=list)  # Those inside that no loop inside repeats.
    issued: dict[int, int] = field(default_factory=dict)

    def index_events(self) -> None:
        self.issued = defaultdict(int)
        for event in self.events:
            self.issued[event.pipe] |= event.bit

    @property
    def accesses(self) -> list[Access]:
        return [event for event in self.events if isinstance(event, Access)]


@dataclass(eq=False)
class Plan:
    """The synchronisation of one block, whose nearest enclosing loop is `loop`."""

    steps: list[Step]
    start: Place
    loop: Loop | None
    depth: int
    most_runs: int | None = None  # On one core, where that is known and its loop's buffers have copies.
    flags: list[Flag] = field(default_factory=list)
    implied: list[Flag] = field(default_factory=list)  # By what the block does anyway: never written.
    barriers: set[tuple[int, int]] = field(default_factory=set)  # Gap and pipe.
    needs_answers: bool = False  # Its answering flags stand in for a barrier.

    def ends_by_gap(self) -> dict[int, list[tuple[Position, Flag]]]:
        ends = [(position, flag) for flag in self.flags for position in (flag.set_at, flag.wait_at)]
        by_gap = defaultdict(list)
        for end in sorted(ends, key=lambda end: end[0]):
            by_gap[end[0][0]].append(end)
        return by_gap


class Knowledge:
    """What each pipe is sure is complete, as a block runs for the first time and then again.

    Only the events of the first run are followed: what is known of them in run n is known of any
    iteration n iterations later. All earlier runs of an event are complete before it is.
    """

    def __init__(self) -> None:
        self.done = list(KNOWN)
        self.issued = list(ISSUED)
        self.run = 0
        self._signals: dict[tuple[int, Flag], int] = {}
        self._history: dict[tuple[int, int], list[int]] = {}

    def of(self, before: int) -> int:
        """What a set that is relative to the next step's start stands for here."""
        known = 0
        for pipe in range(len(PIPES)):
            if before & KNOWN[pipe]:
                known |= self.done[pipe]
            if before & ISSUED[pipe]:
                known |= self.issued[pipe]
        return known

    def known_to(self, event: Event) -> int:
        return self.done[event.pipe] if event.after == KNOWN[event.pipe] else self.of(event.after)

    def enter_gap(self, gap: int) -> None:
        self._history[self.run, gap] = [
            done | issued for done, issued in zip(self.done, self.issued, strict=True)
        ]

    def set(self, flag: Flag) -> None:
        self._signals[self.run, flag] = self.done[flag.source] | self.issued[flag.source]

    def set_in_hindsight(self, flag: Flag) -> None:
        """For a flag that was placed, or moved, after its set was passed."""
        run = self.run - flag.distance
        self._signals[run, flag] = self._history[run, flag.set_at[0]][flag.source]
        for later in range(run + 1, self.run):
            self._signals[later, flag] = self._history[later, flag.set_at[0]][flag.source]

    def wait(self, flag: Flag) -> None:
        news = self._signals.get((self.run - flag.distance, flag), 0)
        if flag.wait_event and self.run == 0:
            self.issued[flag.target] |= flag.wait_event.bit
            news |= flag.wait_event.bit
        # The scalar unit issues everything, so what it has waited for holds on every pipe.
        for pipe in range(len(PIPES)) if flag.target == SCALAR else (flag.target,):
            self.done[pipe] |= news

    def barrier(self, pipe: int) -> None:
        self.done[pipe] |= self.issued[pipe]

    def perform(self, step: Step) -> None:
        if step.exit:
            self.done = [self.of(known) | (0 if self.run else known & ~BEFORE) for known in step.exit]
        if self.run == 0:
            for pipe, events in step.issued.items():
                self.issued[pipe] |= events


def replay(
    plan: Plan,
    knowledge: Knowledge,
    at_step: Callable[[int], None],
    at_set: Callable[[Flag], None] = lambda flag: None,
) -> None:
    """Take `knowledge` through the block once. `at_step` may add flags that wait before that step."""
    ends: dict[int, list[tuple[int, bool, Flag]]] = defaultdict(list)
    for flag in (*plan.implied, *plan.flags):
        ends[flag.set_at[0]].append((flag.set_at[1], True, flag))
        ends[flag.wait_at[0]].append((flag.wait_at[1], False, flag))
    for gap in range(len(plan.steps) + 1):
        knowledge.enter_gap(gap)
        for _, sets, flag in sorted(ends.get(gap, ()), key=lambda end: end[0]):
            if sets:
                at_set(flag)
                knowledge.set(flag)
            else:
                knowledge.wait(flag)
        if gap < len(plan.steps):
            for pipe in range(len(PIPES)):
                if (gap, pipe) in plan.barriers:
                    knowledge.barrier(pipe)
            at_step(gap)
            knowledge.perform(plan.steps[gap])
