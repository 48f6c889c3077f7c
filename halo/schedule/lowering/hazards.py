"""Checks the order of accesses that no directive can check alone, on the loops as they were built."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations, product

from halo.errors import ScheduleError
from halo.lang.indexing import TRUE, address, all_of, any_of, equal, is_loaded, less, negate
from halo.lang.nodes import Node, Read, Tensor, Variable, rewrite
from halo.lang.text import describe
from halo.schedule.algorithm.graph import Graph
from halo.schedule.conditions import as_condition, bounds_box, flatten
from halo.schedule.facts import Facts
from halo.schedule.lowering.statements import Use, limits_in, read_by, uses_of, written_by
from halo.schedule.nest import Copy
from halo.schedule.plan import Plan
from halo.schedule.polyhedra.solver import TooHard
from halo.schedule.tiles import Block, Buffer, If, Loop, Parallel, Statement, Tile


class OrderError(ScheduleError):
    """Stages that share loops would meet an element in the wrong order."""


@dataclass(frozen=True)
class Overtaking:
    """`late` can reach an element before `early` does, or on another core. The values are of shared loops."""

    early: Use
    late: Use
    early_at: dict[Node, int]
    late_at: dict[Node, int]
    across_cores: bool


def overwrites_old_values(block: Block, old: Tensor, new: Tensor, facts: Facts) -> bool:
    """Whether `block` can write an element of `new` before a read of that element of `old`."""
    uses = list(uses_of([old, new], block))
    return any(
        _overtaking(read, write, block, facts, position < uses.index(read))
        for position, write in enumerate(uses)
        if write.is_write
        for read in uses
        if read.element.source is old
    )


def check_order(block: Block, plan: Plan, facts: Facts) -> None:
    """Raise unless each stage in `block` meets every element after the stages that are defined before it."""
    for tensor in sorted(
        (each for each in written_by(*block) if not isinstance(each, Buffer)), key=lambda t: t.name
    ):
        uses = [(use, turn_of(use, plan.graph)) for use in uses_of([tensor], block)]
        for (first, (early, early_turn)), (second, (late, late_turn)) in permutations(enumerate(uses), 2):
            conflicts = early_turn < late_turn and (early.is_write or late.is_write)
            if conflicts and (found := _overtaking(early, late, block, facts, second < first)):
                raise _refusal(found, plan)


def check_copies(block: Block, plan: Plan, facts: Facts) -> None:
    """Raise if one core copies a box in which another writes. It may hold more than the stage touches."""
    changed = written_by(*block) & read_by(*block)
    for copy in (copy for nest in plan.nests.values() for copy in nest.copies if copy.source in changed):
        uses = list(uses_of([copy.source], block))
        loads = (use for use in uses if use.is_copy and not use.is_write)
        for load, write in product(loads, (use for use in uses if use.is_write)):
            if _overtaking(load, write, block, facts, False, only_across_cores=True):
                raise copy_refusal(
                    copy, "The box that one core copies holds elements that another core writes."
                )


def copy_refusal(copy: Copy, reason: str) -> ScheduleError:
    return ScheduleError(
        f'"{copy.source.name}" cannot be copied here',
        reason,
        "Stage it at a loop further in, or leave it in global memory.",
        location=copy.location,
    )


def check_exports(tensor: Tensor, block: Block, plan: Plan, facts: Facts) -> None:
    """Raise if `tensor` is written out from the loops of two stages, so that two cores write one element."""
    for first, second in combinations((use for use in uses_of([tensor], block) if use.is_write), 2):
        loops = [[id(each) for each in use.path if isinstance(each, Loop)] for use in (first, second)]
        if loops[0] != loops[1] and _overtaking(first, second, block, facts, False, only_across_cores=True):
            label = plan.graph.producer_of[tensor].label
            raise ScheduleError(
                f'"{label}" is an output or stored, and two cores would write the same part of it',
                "It is computed in the loops of several stages of one launch.",
                "Compute it at a loop that they share, or inside one of them alone, or leave it at the root.",
                location=plan.placements[label].location,
            )


def turn_of(use: Use, graph: Graph) -> int:
    """The number of the definition of its tensor that `use` is part of; the readers come after all."""
    producer = graph.producer_of.get(use.element.source)
    stages = producer.stages if producer else ()
    return next(
        (n for n, stage in enumerate(stages) if use.stage in (stage.label, *stage.reductions)), len(stages)
    )


def _overtaking(
    early: Use,
    late: Use,
    block: Block,
    facts: Facts,
    late_stands_first: bool,
    *,
    only_across_cores: bool = False,
) -> Overtaking | None:
    shared = [
        a for a, b in zip(early.path, late.path, strict=False) if a is b and isinstance(a, Loop | Parallel)
    ]
    loops = _counters(shared)
    # What stands ahead of the parallel loop is done by each core in its own time.
    is_adrift = not shared and any(isinstance(each, Parallel) for each in late.path)
    for level in range(len(shared) + (late_stands_first or is_adrift)):
        carrier = shared[level] if level < len(shared) else None  # The first loop in which the two differ.
        across_cores = isinstance(carrier, Parallel)
        if only_across_cores and not across_cores:
            continue
        in_boxes = across_cores or is_adrift
        same = _counters(shared[:level])
        twin: dict[Node, Node] = {
            each.variable: Variable("twin") for each in late.limits if each.variable not in same
        }
        changing = written_by(carrier) if carrier else written_by(*block)
        theirs = _elsewhere([*late.element.args, *_conditions(late, in_boxes)], twin, changing)
        rank = len(late.element.args)
        conditions = [*_conditions(early, in_boxes), *theirs[rank:], _runs_ahead(twin, carrier)]
        meeting = facts.assuming(all_of([*conditions, *_same_element(early.element, theirs[:rank])]))
        try:
            point = meeting.example(*loops, *(twin.get(loop, loop) for loop in loops))
        except TooHard:
            return Overtaking(early, late, {}, {}, across_cores)
        if point is not None:
            early_at, late_at = {v: point[v] for v in loops}, {v: point[twin.get(v, v)] for v in loops}
            return Overtaking(early, late, early_at, late_at, across_cores)
    return None


def _counters(loops: Sequence[Statement]) -> list[Node]:
    return [limit.variable for statement in loops for limit in limits_in(statement)]


def _runs_ahead(twin: dict[Node, Node], carrier: Loop | Parallel | None) -> Node:
    """That the iteration `twin` of `carrier` is another one, and may be the first to run."""
    if carrier is None:
        return TRUE
    if isinstance(carrier, Loop) and not carrier.staggered:
        return less(twin[carrier.variable], carrier.variable)
    return any_of(negate(equal(twin[each], each)) for each in _counters([carrier]))


def _elsewhere(
    roots: Sequence[Node], twin: dict[Node, Node], changing: Collection[Tensor]
) -> tuple[Node, ...]:
    """`roots` at the iteration `twin`, by when an element of `changing` may hold another index."""
    later: dict[Tensor, Tensor] = {}

    def rule(node: Node) -> Node:
        if isinstance(node, Read) and node.source in changing:
            return Read(later.setdefault(node.source, replace(node.source)), node.args)
        return twin.get(node, node)

    return rewrite(roots, rule)


def _conditions(use: Use, in_boxes: bool) -> Iterator[Node]:
    """With `in_boxes` what a tile copies counts, selected or not: another core must leave all of it alone."""
    yield from (limit.condition for limit in use.limits)
    around: Sequence[Statement] = (*use.path, use.statement) if isinstance(use.statement, Tile) else use.path
    for statement in around:
        yield from (statement.condition,) if isinstance(statement, If) else getattr(statement, "known", ())
    axes = [axis.variable for axis in use.statement.axes] if isinstance(use.statement, Tile) else []
    for part in flatten(as_condition(use.cases)):
        if not is_loaded(part) and not (in_boxes and axes and not bounds_box(part, use.element, axes)):
            yield part


def _same_element(element: Read, indices: Sequence[Node]) -> list[Node]:
    conditions = list(map(equal, element.args, indices))
    if shape := element.source.shape:  # The address undoes a fuse that isl cannot see through.
        conditions.append(equal(address(element.args, shape), address(indices, shape)))
    return conditions


def _refusal(found: Overtaking, plan: Plan) -> ScheduleError:
    early, late = found.early.stage, found.late.stage
    partner = next(
        (plan.partners[label] for label in (late, early, *plan.partners) if label in plan.partners), None
    )
    name = found.early.element.source.name

    def when(values: dict[Node, int]) -> str:
        return (
            " at " + ", ".join(f"{describe(loop)} = {value}" for loop, value in values.items())
            if values
            else ""
        )

    verbs = ["writes" if use.is_write else "reads" for use in (found.late, found.early)]
    gaps = [found.early_at[loop] - found.late_at[loop] for loop in found.early_at]
    advice = "Share fewer loops, or leave the stages apart."
    if found.across_cores:
        advice = "Leave the shared loop serial, or use compute_at, which recomputes what neighbours share."
    elif partner and gaps and gaps[-1] > 0:
        advice = f'"{late}" must run further behind "{early}": raise its shift by {gaps[-1]} or more.'
    trouble = "they could run on different cores" if found.across_cores else "it would come too soon"
    return OrderError(
        f'Computing "{late}" in the same loops as "{early}" would change the result',
        f'"{late}"{when(found.late_at)} {verbs[0]} an element of "{name}" '
        f'that "{early}"{when(found.early_at)} '
        f"{verbs[1]} first, and {trouble}.",
        advice,
        location=partner.location if partner else None,
    )
