"""Whether two accesses whose buffers overlap can touch the same bytes, given their indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from halo.backend_ascend.program import Local, Loop
from halo.backend_ascend.program.places import Place
from halo.backend_ascend.sync.accesses import CUBE, Access
from halo.lang.indexing import (
    Poly,
    address,
    any_of,
    at,
    at_most,
    is_loaded,
    leaves,
    less,
    maximum,
    mentions,
    minimum,
    poly,
)
from halo.lang.nodes import Node, Read, Variable, reads_in, substitute
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis

# From the first position to one past the last, along each of several measures; None where unknown.
Ranges = list[tuple[Poly, Poly] | None]


def may_collide(earlier: Access, later: Access, carrier: Loop | None) -> bool:
    """`later` is in a later iteration of `carrier`, or in the same one of all loops around both."""
    buffer = later.buffer
    if carrier and _never_in_turn(earlier.place, later.place, carrier):
        return False
    if earlier.buffer is not buffer:
        return True
    if isinstance(buffer, Local):
        if not overlaps_in_buffer(earlier, later):
            return False
        if _surely_overlap(earlier, later):
            return True
        ranges = _on_chip(earlier), _on_chip(later)
    elif (carrier and carrier.parallel) or _stores_of_one_tile(earlier, later, carrier):
        return False
    else:
        ranges = _in_gm(earlier), _in_gm(later)
    facts, renamed = _both_places(earlier.place, later.place, carrier)
    apart = []
    for first, second in zip(*ranges, strict=False):
        if first and second:
            start, stop = (at(end, renamed) for end in second)
            apart += [at_most(first[1], start), at_most(stop, first[0])]
    return not (any(map(facts.holds, apart)) or facts.holds(any_of(apart)))


def overlaps_in_buffer(earlier: Access, later: Access) -> bool:
    """For two accesses to one copy of an on-chip buffer, whatever their variables are."""
    assert isinstance(later.buffer, Local)
    # Unit flags hand the buffer from Mmad to Fixpipe and back, which also parts one product from the next.
    if later.buffer.unit_flags and not (earlier.pipe == later.pipe == CUBE and later.updates):
        return False
    (first, stop), (other_first, other_stop) = earlier.fixed_range(), later.fixed_range()
    first, stop = max(first, other_first), min(stop, other_stop)
    footprints = [each.footprint for each in (earlier, later) if first < stop and each.footprint is not None]
    if not footprints:
        return first < stop
    return bool(footprints[0] & footprints[-1] & ((1 << stop) - (1 << first)))


def _surely_overlap(earlier: Access, later: Access) -> bool:
    """Whether no fact can part two accesses whose fixed ranges overlap: the lower one's is exact."""
    if earlier.offset.constant is None or later.offset.constant is None:
        return False
    lower = min(earlier, later, key=lambda access: access.fixed_range()[0])
    return earlier.offset == later.offset or lower.span is None or lower.span.constant is not None


def _never_in_turn(earlier: Place, later: Place, carrier: Loop) -> bool:
    """Whether `earlier` is reached only in the last iteration of `carrier`, or `later` only in the first."""
    variable = carrier.variable

    def is_only_if(place: Place, condition: Node) -> bool:
        branches = (each for each in place.chain() if each.variable is None)
        is_branched = any(mentions(each.condition, (variable,)) for each in branches)
        return is_branched and place.is_steady(condition) and place.facts.holds(condition)

    return is_only_if(later, at_most(variable, carrier.start)) or is_only_if(
        earlier, at_most(carrier.stop, poly(variable) + carrier.step)
    )


def _stores_of_one_tile(earlier: Access, later: Access, carrier: Loop | None) -> bool:
    """A tile writes each element once, however many calls and loops of their own that takes."""
    tile = later.origin
    same_run = carrier is None or not (carrier.stage or mentions_in_tile(later, carrier.variable))
    return tile is not None and tile is earlier.origin and earlier.writes and later.writes and same_run


def mentions_in_tile(access: Access, variable: Variable) -> bool:
    assert access.origin
    return any(mentions(target, (variable,)) for target in access.origin.targets)


def extent_of(access: Access) -> tuple[Poly, Poly] | None:
    """The first and one past the last address in its buffer that it may touch, if those are known."""
    return next(iter(_on_chip(access) if isinstance(access.buffer, Local) else _in_gm(access)), None)


def _on_chip(access: Access) -> Ranges:
    span = access.span
    if span is None or is_loaded(span) or is_loaded(access.offset):
        return []
    return [(access.offset, access.offset + span)]


def _in_gm(access: Access) -> Ranges:
    """The box around what the access's tile touches: its range in each of `_measures`."""
    tile, buffer = access.origin, access.buffer
    elements: list[Read] = [access.element] if access.element else []
    if tile and not elements:
        elements = [*tile.targets, *([] if access.writes else reads_in(*tile.values, *tile.targets))]
        elements = [each for each in elements if each.source is buffer]
    axes = tile.axes if tile and not access.element else ()
    measures = [_measures(each.args, buffer.shape or ()) for each in elements]
    return [_hull(positions, axes) for positions in zip(*measures, strict=True)]


def _measures(indices: Sequence[Node], shape: Sequence[Node]) -> list[Poly]:
    """The address, each index, and the number of its row, where a fused loop counts the rows."""
    row = [address(indices[:-1], shape[:-1])] if len(indices) > 2 else []  # Else it says nothing new.
    return [address(indices, shape), *map(poly, indices), *row]


def _hull(positions: tuple[Poly, ...], axes: tuple[Axis, ...]) -> tuple[Poly, Poly] | None:
    firsts, lasts = [], []
    for position in positions:
        first = last = position
        for axis in axes:
            step = position.coefficient(axis.variable)
            if step is None or mentions(step, (each.variable for each in axes)):
                return None
            signs = {factor > 0 for factor in step.terms.values()}
            if len(signs) > 1 or any(atom.args for atom in step.atoms):
                return None
            reach = step * (poly(axis.extent) - 1)
            first += (0 if True in signs else reach) - step * axis.variable
            last += (reach if True in signs else 0) - step * axis.variable
        firsts.append(first)
        lasts.append(last)
    low, high = minimum(*firsts), maximum(*lasts)
    return None if is_loaded(low) or is_loaded(high) else (low, high + 1)


def _both_places(earlier: Place, later: Place, carrier: Loop | None) -> tuple[Facts, dict[Node, Node]]:
    """The facts of both places, and the names that the later one's own variables have among them."""
    facts = earlier.facts
    renamed: dict[Node, Node] = {each: Variable("later") for each in later.changing}
    for place in reversed(list(_own_places(earlier, later, carrier))):
        if place.variable:
            twin = renamed[place.variable] = Variable(place.variable.name, dtype=place.variable.dtype)
            if place.bounds:
                facts = facts.within(twin, *substitute(place.bounds, renamed))
            if carrier and place.variable is carrier.variable:
                facts = facts.assuming(less(carrier.variable, twin))
        if leaves(place.condition):
            facts = facts.assuming(substitute([place.condition], renamed)[0])
    return facts, renamed


def _own_places(earlier: Place, later: Place, carrier: Loop | None) -> Iterator[Place]:
    shared = set() if carrier else set(earlier.chain())
    for place in later.chain():
        if place in shared:
            return
        yield place
        if carrier and place.variable is carrier.variable:
            return
