"""Plans the synchronisation of a whole core, from the innermost blocks outward."""

from __future__ import annotations

from collections import defaultdict

from halo.backend_ascend.passes.pipelining import MOST_AHEAD
from halo.backend_ascend.program import Block, Call, If, Local, Loop, Routine, Statement, Together
from halo.backend_ascend.program.effects import effects_of
from halo.backend_ascend.program.places import Place
from halo.backend_ascend.program.traversal import COPY_PIPES, blocks_in
from halo.backend_ascend.sync.accesses import (
    BEFORE,
    ISSUED,
    KNOWN,
    VECTOR,
    Access,
    Accesses,
    Event,
    brings_barrier,
)
from halo.backend_ascend.sync.flags import Flag, Knowledge, Plan, Step, replay
from halo.backend_ascend.sync.ordering import Ordering
from halo.backend_ascend.sync.reuse import Channel, Sight, channels_for
from halo.backend_ascend.sync.round_trips import round_trips
from halo.backend_ascend.sync.trips import most_trips, runs_before
from halo.schedule.facts import Facts

# Up to this many copies in a row have a flag each, so that work on the first can start early.
_MOST_SEPARATE_COPIES = 3
_EVERYTHING = -1
_AFTER_BARRIER = [known | ISSUED[VECTOR] * (pipe == VECTOR) for pipe, known in enumerate(KNOWN)]


class Planner:
    def __init__(self, block: Block, routine: Routine, facts: Facts) -> None:
        self._copies = routine.copies
        self._blocks = routine.blocks
        self._lags = routine.lags
        self._accesses = Accesses(routine)
        self.channels: list[Channel] = []
        self.chained: dict[Statement, Place] = {}
        self.plan = self._outline(block, Place.start(block, facts), None, 0, None)
        self._accesses.find_rivals()
        self._solve(self.plan, None, closes=True)

    def _outline(
        self, block: Block, place: Place, loop: Loop | None, depth: int, most_runs: int | None
    ) -> Plan:
        """Cut `block` into steps and number its accesses."""
        steps, start = [], place
        for statements in self._batches(block):
            first = statements[0]
            if isinstance(first, Loop | If):
                inner = loop, depth, most_runs
                if isinstance(first, Loop):
                    is_bounded = first.slots and depth == 0
                    inner = first, depth + 1, most_trips(first, place, self._blocks) if is_bounded else None
                places = zip(blocks_in(first), place.inside(first), strict=True)
                plans = tuple(self._outline(body, inside, *inner) for body, inside in places)
                steps.append(Step(statements, [], plans=plans))
            else:
                accesses = [access for each in statements for access in self._accesses.collect(each, place)]
                steps.append(Step(statements, list(accesses), _AFTER_BARRIER if _is_barrier(first) else None))
            place = place.after(first)
        return Plan(steps, start, loop, depth, most_runs)

    def _batches(self, block: Block) -> list[Block]:
        """The statements one by one, but for runs of independent copies, which share their flags."""
        runs: list[list[Statement]] = []
        written: set[object] = set()
        for statement in block:
            kind, writes = self._copy_kind(statement), effects_of(statement).writes
            if not (runs and kind and kind == self._copy_kind(runs[-1][0]) and written.isdisjoint(writes)):
                runs.append([])
                written = set()
            runs[-1].append(statement)
            written |= writes
        batches: list[Block] = []
        for run in runs:
            kind = self._copy_kind(run[0])
            joined = kind and (kind[1] > 1 or len(run) > _MOST_SEPARATE_COPIES)
            batches += [tuple(run)] if joined else [(each,) for each in run]
        return batches

    def _copy_kind(self, statement: Statement) -> tuple[str, int] | None:
        """The pipe of a copy, and the number of copies of the buffer that it fills or empties."""
        effects = effects_of(statement)
        if not isinstance(statement, Call | Together) or effects.pinned or len(effects.pipes) != 1:
            return None
        (pipe,) = effects.pipes
        filled = [each for each in effects.writes if isinstance(each, Local)]
        buffers = filled or [each for each in effects.reads if isinstance(each, Local)]
        return (pipe, self._copies.get(buffers[0], 1)) if pipe in COPY_PIPES and len(buffers) == 1 else None

    def _solve(self, plan: Plan, carrier: Loop | None, closes: bool) -> Step:
        """Order `plan` and sum it up. If it `closes`, nothing around it helps its flags to be set again."""
        for step in plan.steps:
            if step.plans:
                self._solve_inside(step)
            step.index_events()
        rotating = (
            {each: min(self._copies[each], MOST_AHEAD) for each in carrier.buffers if each in self._copies}
            if carrier
            else {}
        )
        plan.implied += round_trips(plan, self._lags) if carrier else ()
        ordering = Ordering(plan, carrier, rotating, self._accesses)
        ordering.solve()
        self.chained.update(ordering.chained)
        return self._sum_up(plan, ordering, sorted({1, *rotating.values()}) if carrier else [], closes)

    def _solve_inside(self, step: Step) -> None:
        (statement,) = step.statements
        if isinstance(statement, Loop):
            parts = [self._solve(step.plans[0], statement, closes=True)]
            ways = [parts[0].exit] if statement.entered else [parts[0].exit, KNOWN]
        else:
            carriers = step.plans[0].loop if getattr(statement, "regular", False) else None, None
            parts = [
                self._solve(*each, closes=bool(each[1])) for each in zip(step.plans, carriers, strict=True)
            ]
            ways = [part.exit for part in parts]
        step.events = [event for part in parts for event in part.events]
        step.open_flags = [flag for part in parts for flag in part.open_flags]
        # What came before is known only if it is on every way through. An event that did not happen
        # needs no waiting for, so each way speaks for its own events.
        step.exit = [_merge(known) for known in zip(*ways, strict=True)]

    def _sum_up(self, plan: Plan, ordering: Ordering, widths: list[int], closes: bool) -> Step:
        for flag in sorted(plan.flags, key=lambda flag: flag.set_at):
            flag.set_event = self._accesses.new_event(flag.source)
            flag.wait_event = self._accesses.new_event(flag.target)
        sight, exit = _observe(plan, max(widths, default=0))
        events = [event for step in plan.steps for event in step.events]
        flags = [*(flag for step in plan.steps for flag in step.open_flags), *plan.flags]
        events += [end for flag in plan.flags for end in (flag.set_event, flag.wait_event) if end]
        if closes:
            count = len(plan.flags)
            self.channels += channels_for(flags, sight, widths)
            if len(plan.flags) > count and plan.barriers and ordering.drop_implied_barriers():
                plan.needs_answers = True
                sight, exit = _observe(plan, max(widths, default=0))
        ordering.settle()
        for event in events:
            if event in sight:
                event.after = sight[event][0]
                event.settled |= sight[event][1] & ~BEFORE if widths else 0
        if plan.loop and plan.start.variable is plan.loop.variable:
            _credit_skipped_runs(plan.loop, events, sight)
        if not closes:
            return Step((), events, exit, open_flags=flags)
        return Step((), [event for event in events if isinstance(event, Access)], exit)


def _is_barrier(statement: Statement) -> bool:
    return any(map(brings_barrier, statement.body if isinstance(statement, Together) else [statement]))


def _credit_skipped_runs(loop: Loop, events: list[Event], sight: Sight) -> None:
    """A loop's locks pass on what came before it only from their second round.

    That counts for the `events` that it skips until then, as a loop that loads ahead does with its work.
    """
    for event in events:
        if isinstance(event, Access) and (runs := sight[event])[-1] & BEFORE & ~event.after:
            event.after |= runs[runs_before(event.place, loop, len(runs) - 1)] & BEFORE


def _observe(plan: Plan, last_run: int) -> tuple[Sight, list[int]]:
    """What each event knows in each run of the block, and what each pipe knows after the first."""
    knowledge = Knowledge()
    sight: dict[Event | None, list[int]] = defaultdict(list)

    def at_step(position: int) -> None:
        for event in plan.steps[position].events:
            inside = 0 if knowledge.run else event.after & ~BEFORE
            sight[event].append(knowledge.known_to(event) | inside)

    def at_set(flag: Flag) -> None:
        sight[flag.set_event].append(knowledge.done[flag.source])

    replay(plan, knowledge, at_step, at_set)
    exit = list(knowledge.done)
    for knowledge.run in range(1, last_run + 1):
        replay(plan, knowledge, at_step, at_set)
    for known in sight.values() if plan.most_runs else ():
        known[plan.most_runs :] = [_EVERYTHING] * len(known[plan.most_runs :])  # Those runs never come.
    return sight, exit


def _merge(ways: tuple[int, ...]) -> int:
    before, own = BEFORE, 0
    for known in ways:
        before &= known
        own |= known & ~BEFORE
    return before | own
