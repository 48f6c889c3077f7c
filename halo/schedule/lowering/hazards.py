"""Checks the order of accesses between stages that share loops, on the loops as they were built."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from halo.errors import ScheduleError
from halo.lang.indexing import address, all_of, any_of, equal, is_loaded, less, negate
from halo.lang.nodes import Node, Tensor, Variable, substitute
from halo.lang.text import describe
from halo.schedule.conditions import as_condition, flatten
from halo.schedule.facts import Facts
from halo.schedule.lowering.statements import Use, limits_in, uses_of, written_by
from halo.schedule.plan import Plan
from halo.schedule.polyhedra.solver import TooHard
from halo.schedule.tiles import Block, Buffer, If, Loop, Parallel, Statement, Tile, tiles_in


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
        _overtaking(read, write, position < uses.index(read), facts)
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
        uses = [(use, _turn(use, tensor, plan)) for use in uses_of([tensor], block)]
        for (first, (early, early_turn)), (second, (late, late_turn)) in permutations(enumerate(uses), 2):
            conflicts = early_turn < late_turn and (early.is_write or late.is_write)
            if conflicts and (found := _overtaking(early, late, second < first, facts)):
                raise _refusal(found, plan)


def _turn(use: Use, tensor: Tensor, plan: Plan) -> int:
    """The number of the definition of `tensor` that `use` is part of; its readers come after all."""
    producer, label = plan.graph.producer_of[tensor], _stage_of(use)
    stages = producer.stages
    is_copy = isinstance(use.statement, Tile) and use.statement.role == "copy"
    if is_copy and not use.is_write and label == producer.label:  # A reader's copy is named for its source.
        return len(stages)
    return next(
        (n for n, stage in enumerate(stages) if label in (stage.label, *stage.reductions)), len(stages)
    )


def _stage_of(use: Use) -> str:
    return (
        use.statement.stage
        if isinstance(use.statement, Tile | Loop | Parallel)
        else next(tiles_in([use.statement])).stage
    )


def _overtaking(early: Use, late: Use, late_stands_first: bool, facts: Facts) -> Overtaking | None:
    shared = [
        a for a, b in zip(early.path, late.path, strict=False) if a is b and isinstance(a, Loop | Parallel)
    ]
    loops = [limit.variable for statement in shared for limit in limits_in(statement)]
    # What stands ahead of the parallel loop is done by each core in its own time.
    is_adrift = not shared and any(isinstance(each, Parallel) for each in late.path)
    for level in range(len(shared) + (late_stands_first or is_adrift)):
        same = [limit.variable for statement in shared[:level] for limit in limits_in(statement)]
        twin: dict[Node, Node] = {
            each.variable: Variable("twin") for each in late.limits if each.variable not in same
        }
        differing = [
            limit.variable for statement in shared[level : level + 1] for limit in limits_in(statement)
        ]
        across_cores = bool(differing) and isinstance(shared[level], Parallel)
        ahead = [less(twin[v], v) for v in differing]
        if across_cores:
            ahead = [any_of(negate(equal(twin[v], v)) for v in differing)]
        conditions = [*_conditions(early), *substitute(list(_conditions(late)), twin), *ahead]
        meeting = facts.assuming(all_of([*conditions, *_same_element(early, late, twin)]))
        try:
            point = meeting.example(*loops, *(twin.get(loop, loop) for loop in loops))
        except TooHard:
            return Overtaking(early, late, {}, {}, across_cores)
        if point is not None:
            return Overtaking(
                early,
                late,
                {v: point[v] for v in loops},
                {v: point[twin.get(v, v)] for v in loops},
                across_cores,
            )
    return None


def _conditions(use: Use) -> Iterator[Node]:
    yield from (limit.condition for limit in use.limits)
    around: Sequence[Statement] = (*use.path, use.statement) if isinstance(use.statement, Tile) else use.path
    for statement in around:
        yield from (statement.condition,) if isinstance(statement, If) else getattr(statement, "known", ())
    yield from (part for part in flatten(as_condition(use.cases)) if not is_loaded(part))


def _same_element(early: Use, late: Use, twin: dict[Node, Node]) -> list[Node]:
    theirs = substitute(late.element.args, twin)
    conditions = list(map(equal, early.element.args, theirs))
    if shape := early.element.source.shape:  # The address undoes a fuse that isl cannot see through.
        conditions.append(equal(address(early.element.args, shape), address(theirs, shape)))
    return conditions


def _refusal(found: Overtaking, plan: Plan) -> ScheduleError:
    early, late = _stage_of(found.early), _stage_of(found.late)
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
