"""Shortens the steps of a recurrence, whose few short instructions must each wait for the one before.

What a step computes without the earlier steps is computed for all of them at once, ahead of the loop.
"""

from __future__ import annotations

import math
from dataclasses import replace

from halo.backend_ascend.program import BYTES
from halo.backend_ascend.vector.access import buffer_of, guards_of
from halo.backend_ascend.vector.strided import new_axis, variables_of
from halo.lang.indexing import index, is_loaded, is_op, less, mentions, poly
from halo.lang.nodes import Node, Op, Read, Variable, reads_in, substitute, walk
from halo.schedule.facts import Facts
from halo.schedule.lowering.statements import allocating, guarded
from halo.schedule.tiles import Block, Buffer, Loop, Tile

_SHORT_STEP = 1024  # Elements. A longer instruction takes about as long as the wait for it.
_LEAST_STEPS = 4
_MOST_BYTES = 48 * 1024  # Of what is computed ahead into buffers of its own.


def with_terms_ahead(loop: Loop, facts: Facts) -> Block | None:
    """`loop` after tiles that compute its independent terms; None if that would gain nothing."""
    step, trips = loop.body[0], poly(loop.stop) - loop.start
    most = facts.range(trips)[1]
    if len(loop.body) > 1 or loop.unroll or most is None or most < _LEAST_STEPS or is_loaded(trips):
        return None
    if not isinstance(step, Tile) or not _is_short_step(step, loop.variable):
        return None
    (target,), (value,) = step.targets, step.values
    terms = _independent_terms(step, loop.variable)
    kept = _kept_in_target(step, terms, loop.variable)
    ahead = new_axis(loop.variable.name, trips, most)
    # Steps are numbered in the order of memory, so that one instruction can cover them.
    is_backward = any(_pace(each, loop.variable) < 0 for each in target.args)
    first, sign = (poly(loop.stop) - 1, -1) if is_backward else (poly(loop.start), 1)

    places: dict[Node, Read] = {}
    for term in sorted(terms, key=lambda term: term is kept):  # The others may read what it replaces.
        lanes = [axis for axis in step.axes if mentions(term, [axis.variable])]
        buffer = Buffer(
            f"{step.stage} term", tuple(index(axis.bound) for axis in (ahead, *lanes)), term.dtype
        )
        own = Read(buffer, [index((poly(loop.variable) - first) * sign), *(axis.variable for axis in lanes)])
        places[term] = target if term is kept else own
    buffers = [buffer_of(place) for place in places.values() if place is not target]
    nbytes = sum(math.prod(poly(n).offset for n in each.shape) * BYTES[each.dtype] for each in buffers)
    if not terms or nbytes > _MOST_BYTES:
        return None

    def for_all_steps(term: Node, place: Read) -> Tile:
        moved = {loop.variable: index(poly(ahead.variable) * sign + first)}
        into = Read(place.source, map(index, substitute(place.args, moved)))
        axes = (ahead, *(axis for axis in step.axes if mentions(place, [axis.variable])))
        return replace(step, axes=axes, targets=(into,), values=substitute([term], moved), known=())

    shorter = replace(loop, body=(replace(step, values=substitute([value], places)),))
    both: Block = (*(for_all_steps(*each) for each in places.items()), shorter)
    return guarded(facts.reduced(less(0, trips)), allocating(buffers, both))


def _is_short_step(tile: Tile, counter: Variable) -> bool:
    """Whether `tile` is small, builds on other elements of its target, and writes new ones each time."""
    target, lanes = tile.targets[0], variables_of(tile.axes)
    return (
        tile.unit == "vector"
        and tile.combiner is None
        and len(tile.targets) == 1
        and math.prod(axis.bound for axis in tile.axes) <= _SHORT_STEP
        and not any(mentions(axis.extent, [counter]) or is_loaded(axis.extent) for axis in tile.axes)
        and not any(map(is_loaded, target.args))
        and any(_pace(each, counter) and not mentions(each, lanes) for each in target.args)
        and any(read.source is target.source and read is not target for read in reads_in(*tile.values))
    )


def _pace(position: Node, counter: Variable) -> int:
    """How far `position` moves from one step to the next; 0 if that is not constant."""
    step = poly(position).coefficient(counter)
    return 0 if step is None else step.constant or 0


def _independent_terms(step: Tile, counter: Variable) -> list[Node]:
    """The largest parts of the value that change with `counter`, and that no earlier step can change."""
    (target,), guards = step.targets, guards_of(step.values)

    def is_independent(node: Node) -> bool:
        reads = reads_in(node)
        return (
            node.dtype != "bool"
            and not is_op(node, "cast")  # The step may do without it, by a narrow instruction.
            and not any(read.source is target.source and read is not target for read in reads)
            and not any(read in guards for read in reads)  # It may be out of bounds on its own.
        )

    def is_work(node: Node) -> bool:
        is_copied = isinstance(node, Read) and buffer_of(node).memory == "GM" and node is not target
        return (is_copied or isinstance(node, Op)) and any(
            mentions(each, [counter]) for each in reads_in(node)
        )

    nodes = walk(step.values, lambda node: isinstance(node, Op) and not is_independent(node))
    return [node for node in nodes if is_independent(node) and is_work(node)]


def _kept_in_target(step: Tile, terms: list[Node], counter: Variable) -> Node | None:
    """A term that can wait in the elements that its step will write, since nothing else reads them."""
    (target,) = step.targets
    rest = substitute(step.values, {term: Variable("term", dtype=term.dtype) for term in terms})
    own = (read for read in reads_in(*rest) if read.source is target.source)
    if buffer_of(target).memory != "UB" or not all(_lies_behind(read, step, counter) for read in own):
        return None
    whole = [term for term in terms if all(mentions(term, [axis.variable]) for axis in step.axes)]
    return next((term for term in whole if term.dtype == target.dtype), None)


def _lies_behind(read: Read, step: Tile, counter: Variable) -> bool:
    """Whether `read` names no element that this step or a later one writes."""
    return any(
        _pace(written, counter) * ((poly(written) - position).constant or 0) > 0
        and not mentions(written, variables_of(step.axes))
        for written, position in zip(step.targets[0].args, read.args, strict=True)
    )
