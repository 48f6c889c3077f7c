"""Opens the loops of stages from the outside in, down to their tiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from halo.errors import ScheduleError
from halo.lang.indexing import (
    FALSE,
    TRUE,
    Poly,
    all_of,
    at_most,
    index,
    is_loaded,
    less,
    mentions,
    poly,
    select,
)
from halo.lang.nodes import Node, Variable
from halo.schedule.footprints import Limit
from halo.schedule.lowering.accumulators import open_reduction, without_init
from halo.schedule.lowering.boxes import make_tile
from halo.schedule.lowering.collisions import as_accumulation
from halo.schedule.lowering.cursor import Cursor, Place
from halo.schedule.lowering.domain import Span, Unbounded
from halo.schedule.lowering.statements import allocating, guarded
from halo.schedule.plan import Plan, Site
from halo.schedule.tiles import Block, Buffer, Loop, Parallel

MOST_UNROLLED = 1024

Team = Sequence[Cursor]


class Supplier(Protocol):
    """Puts the producers and copies that belong to some sites ahead of their body."""

    def slides_at(self, sites: Sequence[Site]) -> bool: ...

    def supply(
        self, sites: Sequence[Site], body: Block, place: Place, loop: Limit | None = None
    ) -> tuple[Block, list[Buffer]]:
        """The whole body, and the buffers that must outlive the iterations of `loop`."""


class LoopBuilder:
    def __init__(self, plan: Plan, supplier: Supplier) -> None:
        self._plan, self._supplier = plan, supplier

    def build(self, cursors: Team, place: Place, depth: int = 0) -> Block:
        """The nests of `cursors`, which share `depth` open loops, in order but for those that share more."""
        teams: dict[str, list[Cursor]] = {}
        for cursor in cursors:
            teams.setdefault(self._head(cursor.stage.label, depth), []).append(cursor)
        return tuple(statement for team in teams.values() for statement in self._team(team, place, depth))

    def _head(self, label: str, depth: int) -> str:
        while label in self._plan.partners and self._shared(label) > depth:
            label = self._plan.partners[label].site.stage
        return label

    def _shared(self, follower: str) -> int:
        site = self._plan.current(self._plan.partners[follower].site)
        return self._plan.nest(site.stage).loops.index(site.loop) + 1

    def _lag(self, label: str, depth: int) -> int:
        lag = 0
        while label in self._plan.partners and self._shared(label) > depth:
            partner = self._plan.partners[label]
            lag += partner.shift if self._shared(label) == depth + 1 else 0
            label = partner.site.stage
        return lag

    def _team(self, team: Team, place: Place, depth: int) -> Block:
        try:
            return self._guarded(team, place, lambda team, place: self._opened(team, place, depth))
        except Unbounded as error:
            raise _unbounded(team, error.variable) from None

    def _guarded(self, team: Team, place: Place, inner: Callable[[Team, Place], Block]) -> Block:
        """A stage tests its own conditions as soon as it is alone."""
        if len(team) > 1:
            return inner(team, place)
        condition, domain = team[0].domain.guard(place.facts)
        if condition is FALSE:
            return ()
        return guarded(condition, inner([replace(team[0], domain=domain)], place.assuming(condition)))

    def _opened(self, team: Team, place: Place, depth: int) -> Block:
        if any(cursor.needs_accumulators for cursor in team):
            return self._reductions(team, place, depth)
        first = team[0]
        if not first.loops or first.loops[0] in first.nest.tiled:
            return self._tiles(first, place, depth)
        if any(cursor.loops[0] in cursor.nest.parallel for cursor in team):
            return self._parallel(team, place)
        return self._loop(team, place, depth)

    def _reductions(self, team: Team, place: Place, depth: int) -> Block:
        buffers: list[Buffer] = []
        inits: list[Cursor] = []
        finishes: list[Cursor] = []
        inner, nonempty = [], TRUE
        for cursor in team:
            if cursor.needs_accumulators:
                nests = open_reduction(cursor, self._plan.graph, place.facts, is_alone=len(team) == 1)
                nonempty = nests.nonempty if len(team) == 1 else TRUE
                buffers += nests.buffers
                inits += [nests.init] if nests.init else []
                finishes += [nests.finish] if nests.finish else []
                cursor = nests.accumulate
            inner.append(cursor)
        if nonempty is FALSE:
            return ()
        place = place.assuming(nonempty)
        before, after = (
            tuple(statement for cursor in cursors for statement in self._team([cursor], place, depth))
            for cursors in (inits, finishes)
        )
        body = self._team(inner, place, depth)
        fresh = without_init(before, body) if len(team) == 1 else None
        return guarded(nonempty, allocating(buffers, (*(fresh or (*before, *body)), *after)))

    def _tiles(self, cursor: Cursor, place: Place, depth: int) -> Block:
        assert cursor.work
        if cursor.work.rest:
            parts = replace(cursor, work=replace(cursor.work, rest=None)), cursor.skipping(*cursor.work.rest)
            return tuple(statement for part in parts if part for statement in self._tiles(part, place, depth))
        made = make_tile(cursor, place.facts)
        if made and made[1] and cursor.stage.is_atomic:
            summed = as_accumulation(made[1])
            assert summed or made[1].values == made[1].targets  # Its term was 0, so it writes nothing.
            made = made[0], summed and replace(summed, atomic=True)
        elif made and made[1] and _may_collide(cursor):
            summed = as_accumulation(made[1])
            made = (made[0], summed) if summed else None
        if made is None:
            serial = replace(cursor.nest, tiled=cursor.nest.tiled - {cursor.loops[0]})
            return self._loop([replace(cursor, nest=serial)], place, depth)
        condition, tile = made
        if tile is None:
            return ()
        return guarded(condition, self._supplier.supply((), (tile,), place.assuming(condition))[0])

    def _loop(self, team: Team, place: Place, depth: int) -> Block:
        team = [replace(each, domain=each.domain.reaching(each.loops[:1], place.facts)) for each in team]
        union, spans = self._union(team, 0, place, depth)
        name, owner = team[-1].nest.names[team[-1].loops[0]], team[-1].stage.label
        sites = [Site(cursor.stage.label, cursor.loops[0]) for cursor in team]
        if place.facts.holds(at_most(union.extent, 1)):
            runs = place.facts.reduced(less(0, union.extent))
            if runs is FALSE:
                return ()
            team, known = _bound(team, spans, union.start)
            return guarded(
                runs, self._body(team, sites, place.assuming(all_of([runs, *known])), depth + 1)[0]
            )
        variable = Variable(name)
        value, start, stop = poly(variable), union.start, union.stop
        unroll = any(cursor.loops[0] in cursor.nest.unrolled for cursor in team)
        staggered = any(cursor.loops[0] in cursor.nest.staggered for cursor in team)
        if unroll:
            count = _unrolled_count(team, union, place)
            spans = (
                spans
                if union.extent == count
                else [(lag, replace(span, enforced=None)) for lag, span in spans]
            )
            value, start, stop = union.start + variable, poly(0), poly(count)
            place = replace(place, unrolled=place.unrolled * count)
        promised = team[0].promised() if len(team) == 1 and not unroll else ()
        team, known = _bound(team, spans, value)
        known += promised
        limit = Limit(variable, start, stop - 1)
        body, kept = self._body(team, sites, place.within([limit]).assuming(all_of(known)), depth + 1, limit)
        buffers = max(cursor.nest.depths.get(site.loop, 1) for cursor, site in zip(team, sites, strict=True))
        loop = Loop(owner, variable, start.node, stop.node, body, buffers, unroll, known, staggered)
        return allocating(kept, (loop,) if body else ())

    def _parallel(self, team: Team, place: Place) -> Block:
        count = max(len(cursor.nest.parallel) for cursor in team)
        team = [replace(each, domain=each.domain.reaching(each.loops[:count], place.facts)) for each in team]
        owner = max(team, key=lambda cursor: len(cursor.nest.parallel))
        sites = [Site(cursor.stage.label, loop) for cursor in team for loop in cursor.loops[:count]]
        buffers = max(cursor.nest.depths.get(loop, 1) for cursor in team for loop in cursor.loops[:count])
        cores = min((cursor.nest.cores for cursor in team if cursor.nest.cores), default=None)
        unions = [self._union(team, position, place, position) for position in range(count)]
        limits: list[Limit] = []
        known: tuple[Node, ...] = ()
        for loop, (union, spans) in zip(owner.loops, unions, strict=False):
            if union.extent.constant is not None and union.extent.constant <= 0:
                return ()
            value = union.start
            if union.extent != 1:
                limits.append(Limit(Variable(owner.nest.names[loop]), poly(0), union.extent - 1))
                value += limits[-1].variable
            team, more = _bound(team, spans, value)
            known += more
        inner = place.within(limits, parallel=True).assuming(all_of(known))
        body, _ = self._body(team, sites, inner, count)
        if not limits or not body:
            return body
        variables = tuple(each.variable for each in limits if isinstance(each.variable, Variable))
        extents = tuple(index(each.last + 1) for each in limits if each.last)
        return (Parallel(owner.stage.label, variables, extents, body, cores, buffers, known),)

    def _union(
        self, team: Team, position: int, place: Place, depth: int
    ) -> tuple[Span, list[tuple[int, Span]]]:
        """The range of a shared loop, and each stage's lag and own range in it."""
        spans = [
            (
                self._lag(cursor.stage.label, depth) if len(team) > 1 else 0,
                cursor.domain.span(cursor.loops[position], place.facts),
            )
            for cursor in team
        ]
        if len(team) == 1:
            return spans[0][1], spans
        ends = [
            (_if_running(cursor, span.start, place) + lag, _if_running(cursor, span.stop, place) + lag)
            for cursor, (lag, span) in zip(team, spans, strict=True)
        ]
        start = place.facts.extreme("min", [first for first, _ in ends])
        stop = place.facts.extreme("max", [last for _, last in ends])
        union = Span(start, stop, place.facts.extreme("min", [stop - start]))
        return union, [
            (
                lag,
                span
                if (span.start + lag, span.stop + lag) == (start, stop)
                else replace(span, enforced=None),
            )
            for lag, span in spans
        ]

    def _body(
        self, team: Team, sites: Sequence[Site], place: Place, depth: int, loop: Limit | None = None
    ) -> tuple[Block, list[Buffer]]:
        place = place.at(sites)
        if loop and self._supplier.slides_at(sites):  # A window must move in every iteration.
            return self._supplier.supply(sites, self.build(team, place, depth), place, loop)

        def supplied(team: Team, place: Place) -> Block:
            return self._supplier.supply(sites, self.build(team, place, depth), place)[0]

        return self._guarded(team, place, supplied), []


def _bound(
    team: Team, spans: Sequence[tuple[int, Span]], value: Poly
) -> tuple[list[Cursor], tuple[Node, ...]]:
    """The cursors past their next loop, which has `value`, and what becomes known there."""
    cursors = []
    known: list[Node] = []
    for cursor, (lag, span) in zip(team, spans, strict=True):
        bound = cursor.domain.bind(cursor.loops[0], value - lag, span.enforced)
        taken, domain = bound.known(lambda _: False)  # The guard that follows sees to what the loop does not.
        known += taken if span.enforced is not None else ()
        cursors.append(replace(cursor, loops=cursor.loops[1:], domain=domain))
    return cursors, tuple(dict.fromkeys(known))


def _if_running(cursor: Cursor, end: Poly, place: Place) -> Poly:
    """An end of a shared loop. Where another stage runs on alone, this one's cannot be loaded."""
    return select(cursor.domain.guard(place.facts)[0], end, 0) if is_loaded(end) else end


def _may_collide(cursor: Cursor) -> bool:
    """Whether a tile would add into one element twice. The order is free, but each sum must see the last."""
    stage, nest = cursor.stage, cursor.nest
    if not stage.commutes or not cursor.work or cursor.work.targets[0].source not in stage.targets:
        return False
    scattered = {variable for variable in stage.variables if variable in stage.ranges}
    moving = {variable for loop in cursor.loops for variable in nest.origins(loop)}
    distinct: set[Node] = set()
    for position in map(poly, stage.indices):  # Such as `r` in start[g] + r, if the tile has one `g`.
        terms = [term for term in position.terms if any(mentions(atom, moving) for atom in term)]
        distinct.update(terms[0] if len(terms) == 1 and len(terms[0]) == 1 else ())
    return any(nest.origins(loop) & (scattered - distinct) for loop in cursor.loops)


def _unrolled_count(team: Team, span: Span, place: Place) -> int:
    cursor = next(cursor for cursor in team if cursor.loops[0] in cursor.nest.unrolled)
    count, name = place.facts.range(span.extent)[1], cursor.nest.names[cursor.loops[0]]
    if count is not None and count * place.unrolled <= MOST_UNROLLED:
        return count
    raise ScheduleError(
        f'{cursor.stage.spelling}.unroll("{name}") cannot be written out',
        "The loop has no constant upper bound."
        if count is None
        else f"Its body would stand {count * place.unrolled:,} times, and the limit is {MOST_UNROLLED:,}.",
        f'Split it first, as in split("{name}", 4), and unroll the inner loop.',
        location=cursor.nest.locations.get("unroll"),
    )


def _unbounded(team: Team, loop: Variable) -> ScheduleError:
    cursor = next(cursor for cursor in team if loop in cursor.nest.names)
    return ScheduleError(
        f'The loop "{cursor.nest.names[loop]}" of "{cursor.stage.label}" has no range where it stands',
        f"Its bounds depend on a loop inside it; the order is {cursor.nest.listed()}.",
        "Reorder it inside the loops that its bounds use.",
        location=cursor.nest.locations.get("reorder"),
    )
