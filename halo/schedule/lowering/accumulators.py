"""Turns the rest of a stage with a reduction into three nests: init, accumulate and finish."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from halo.errors import CapacityError
from halo.lang.combiners import kind_of
from halo.lang.indexing import TRUE, all_of, index, is_loaded, is_op, leaves, less, poly
from halo.lang.nodes import Combiner, Node, Op, Read, Variable, substitute
from halo.schedule.algorithm.graph import Graph
from halo.schedule.algorithm.regions import limits_of, region_of
from halo.schedule.algorithm.stages import Reduction
from halo.schedule.conditions import as_condition, guarded_reads
from halo.schedule.facts import Facts
from halo.schedule.footprints import facts_within, in_box
from halo.schedule.lowering.cursor import Cursor, Work, hints
from halo.schedule.lowering.domain import Span
from halo.schedule.lowering.padding import with_padded_operands
from halo.schedule.nest import Skew
from halo.schedule.tiles import Allocate, Block, Buffer, Staging, Tile, tiles_in

_MOST_ELEMENTS = 8192  # An update with more than these open sums adds straight into its target.


@dataclass(frozen=True)
class Nests:
    """Nothing is to be done unless `nonempty` holds."""

    nonempty: Node
    buffers: tuple[Buffer, ...]
    init: Cursor | None
    accumulate: Cursor
    finish: Cursor | None


def open_reduction(cursor: Cursor, graph: Graph, facts: Facts, *, is_alone: bool) -> Nests:
    """`cursor` stands at its outermost reduction loop."""
    if cursor.nest.unit == "cube":
        tiled = {each for loop in cursor.nest.tiled for each in cursor.nest.origins(loop)}
        cursor = replace(cursor, stage=with_padded_operands(cursor.stage, tiled, graph))
    stage, reduction = cursor.stage, cursor.stage.reduction
    assert reduction
    inner = tuple(loop for loop in cursor.loops if loop not in cursor.nest.reducing)
    outer = replace(cursor, domain=cursor.domain.reaching(inner, facts), loops=inner)
    spans = {loop: outer.domain.span(loop, facts) for loop in inner}
    nonempty = all_of(facts.reduced(less(0, span.extent)) for span in spans.values())
    sizes = {loop: facts.range(span.extent)[1] for loop, span in spans.items()}
    terms = _with_terms(replace(outer, loops=cursor.loops), graph)
    own = tuple(Read(target, stage.indices) for target in stage.targets)
    if _adds_into_target(cursor, list(sizes.values())):
        values = reduction.values
        if is_op(stage.values[0], "sub"):
            values = (Op("neg", values, values[0].dtype),)
        return Nests(
            nonempty, (), None, replace(terms, work=Work("accumulate", own, values, reduction.combiner)), None
        )
    idle = _idle_loops(terms, inner) if is_alone else [frozenset() for _ in reduction.values]
    if any(sizes[loop] is None and loop not in skipped for skipped in idle for loop in inner):
        idle = [frozenset() for _ in idle]  # An accumulator in GM has an element for every iteration.
    buffers: tuple[Buffer, ...] = ()
    if _target_can_accumulate(cursor, None in sizes.values()) and not any(idle):
        totals, finish = own, None
    else:
        totals = tuple(
            _accumulator(
                cursor, part, {loop: (spans[loop], sizes[loop]) for loop in inner if loop not in skipped}
            )
            for part, skipped in enumerate(idle)
        )
        buffers = tuple(total.source for total in totals if isinstance(total.source, Buffer))
        values = substitute(stage.values, dict(zip(reduction.results, totals, strict=True)))
        finish = replace(outer, work=Work("finish", own, values))
    init = _by_rank(outer, idle, Work("init", totals, reduction.combiner.identity))
    accumulate = _by_rank(terms, idle, Work("accumulate", totals, reduction.values, reduction.combiner))
    return Nests(nonempty, buffers, init, accumulate, finish)


def without_init(init: Block, accumulate: Block) -> Block | None:
    """`accumulate` as a tile that starts afresh, if one tile does the whole reduction."""
    if len(init) != 1 or not isinstance(start := init[0], Tile) or start.unit == "cube":
        return None
    *before, last = accumulate or (None,)
    earlier = tuple(each for each in before if each is not None)
    if any(tile.stage == start.stage and tile.role == "accumulate" for tile in tiles_in(earlier)):
        return None
    if isinstance(last, Allocate | Staging):
        body = without_init(init, last.body)
        return None if body is None else (*earlier, replace(last, body=body))
    if not isinstance(last, Tile) or last.combiner is None:
        return None
    kept = [axis.extent for axis in last.axes if axis.variable not in last.reduced]
    return (*earlier, replace(last, fresh=True)) if kept == [axis.extent for axis in start.axes] else None


def _with_terms(cursor: Cursor, graph: Graph) -> Cursor:
    """The cursor with the reduction's axes in its domain."""
    stage, domain = cursor.stage, cursor.domain
    assert stage.reduction
    for axis in stage.axes:
        domain = domain.with_variable(axis, *stage.ranges[axis], "term")
    guard = stage.reduction.guard if _needs_guard(cursor, stage.reduction, graph) else TRUE
    domain = domain.requiring([guard, stage.reduction.condition], "term")
    return replace(cursor, domain=domain.requiring(hints(stage, cursor.region, stage.axes), "hint"))


def _needs_guard(cursor: Cursor, reduction: Reduction, graph: Graph) -> bool:
    if reduction.guard is TRUE or is_loaded(reduction.guard):
        return reduction.guard is not TRUE
    stage = cursor.stage
    whole = region_of(stage.targets[0], graph)
    facts = facts_within(limits_of(stage, whole, True), Facts()).assuming(reduction.condition)
    ends = [end for axis in stage.axes for end in stage.ranges[axis]]
    for element, cases in guarded_reads([*reduction.values, *ends]):
        region = region_of(element.source, graph)
        if not region.is_bounded or region.condition is not TRUE or not facts.holds(region.needed):
            return True
        if not facts.assuming(as_condition(cases)).holds(in_box(element.args, region.box)):
            return True
    return False


def _adds_into_target(cursor: Cursor, sizes: Sequence[int | None]) -> bool:
    stage = cursor.stage
    assert stage.reduction
    (value, *_), result = stage.values, stage.reduction.results[0]
    if (
        not stage.commutes
        or cursor.nest.unit == "cube"
        or kind_of(value) != stage.reduction.combiner.kind
        or result not in value.args
    ):
        return False
    if len(stage.plain) < len(stage.variables):
        return None in sizes and cursor.nest.unit == "scalar"
    known = [size for size in sizes if size is not None]
    return not cursor.is_root or len(known) < len(sizes) or math.prod(known) > _MOST_ELEMENTS


def _target_can_accumulate(cursor: Cursor, is_unbounded: bool) -> bool:
    stage = cursor.stage
    assert stage.reduction
    is_plain = (
        stage.values == stage.reduction.results and not stage.is_update and stage.targets[0].inplace is None
    )
    return is_plain and cursor.nest.unit != "cube" and (is_unbounded or not cursor.is_root)


def _accumulator(cursor: Cursor, part: int, axes: dict[Variable, tuple[Span, int | None]]) -> Read:
    stage = cursor.stage
    assert stage.reduction
    results = stage.reduction.results
    name = f"{stage.targets[0].name}_acc{part if len(results) > 1 else ''}"
    sizes = [size for _, size in axes.values() if size is not None]
    if len(sizes) == len(axes):
        buffer = Buffer(name, tuple(index(max(size, 1)) for size in sizes), results[part].dtype)
        return Read(buffer, [index(poly(loop) - span.start) for loop, (span, _) in axes.items()])
    if cursor.is_root and len(stage.plain) == len(stage.variables) and cursor.nest.unit != "cube":
        box = [cursor.region.box[axis] for axis in stage.plain.values()]
        buffer = Buffer(name, tuple(each.extent.node for each in box), results[part].dtype, memory="GM")
        return Read(buffer, [index(poly(v) - each.ends[0]) for v, each in zip(stage.plain, box, strict=True)])
    names, nest = cursor.nest.names, cursor.nest
    loop = next(loop for loop, (_, size) in axes.items() if size is None)
    raise CapacityError(
        f'The accumulator of "{stage.label}" has no constant size',
        f'It lives outside the reduction loop "{names[cursor.loops[0]]}", so it holds one value for each '
        f'"{names[loop]}", whose extent is known only at launch.',
        f'Split "{names[loop]}" and reorder its outer part outside the reduction.',
        location=nest.locations.get("reorder"),
    )


def _idle_loops(cursor: Cursor, inner: Sequence[Variable]) -> list[frozenset[Variable]]:
    """For each part of the reduction, the loops that it does not depend on and can do without."""
    stage, nest, domain = cursor.stage, cursor.nest, cursor.domain
    assert stage.reduction
    values, nothing = domain.evaluate(stage.reduction.values), frozenset[Variable]()
    limiting = {leaf for each in domain.constraints if each.kind == "term" for leaf in leaves(each.condition)}
    skewing = domain.evaluate([step.outer for step in domain.steps if isinstance(step, Skew)])
    limiting.update(*map(leaves, skewing))
    idle = [
        frozenset(inner).difference(
            limiting, *(leaves(values[n]) for n in _inputs_of(stage.reduction.combiner, part))
        )
        for part in range(len(values))
    ]
    common = frozenset.intersection(*idle)
    if nest.unit == "cube" or domain.without(common) is None:
        return [nothing] * len(idle)
    further = [each - common for each in idle if each != common]
    extra = frozenset.intersection(*further) & nest.tiled if further else nothing
    if not nest.tiled.isdisjoint(nest.reducing) or domain.without(extra) is None:
        extra = nothing
    return [common | extra if each != common else common for each in idle]


def _inputs_of(combiner: Combiner, part: int) -> set[int]:
    """The parts whose values reach `part`."""
    found, pending = {part}, [part]
    while pending:
        used = leaves(combiner.results[pending.pop()])
        fresh = {
            n
            for n, pair in enumerate(zip(combiner.left, combiner.right, strict=True))
            if not used.isdisjoint(pair)
        }
        pending += fresh - found
        found |= fresh
    return found


def _by_rank(cursor: Cursor, idle: Sequence[frozenset[Variable]], work: Work) -> Cursor:
    """A cursor for `work` in which each part skips its `idle` loops."""
    common = frozenset.intersection(*idle)
    if any(each != common for each in idle):
        # The wider parts go first, since they read the others' old values.
        values = work.combiner.apply(work.targets, work.values) if work.combiner else work.values
        wide, narrow = (
            [n for n, each in enumerate(idle) if (each == common) == same] for same in (True, False)
        )
        first, second = (
            Work(work.role, tuple(work.targets[n] for n in parts), tuple(values[n] for n in parts))
            for parts in (wide, narrow)
        )
        work = replace(first, rest=(idle[narrow[0]] - common, second))
    result = cursor.skipping(common, work)
    assert result
    return result
