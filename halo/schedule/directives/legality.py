"""The rules that a stage's nest must meet after every directive. Each is a small check of its own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from halo.lang.indexing import is_op
from halo.lang.nodes import Variable, reads_in
from halo.lang.text import describe
from halo.schedule.algorithm.stages import Stage
from halo.schedule.dependences import Conflict, find_conflict
from halo.schedule.directives.refusal import Refusal
from halo.schedule.directives.rewrites import owner_key
from halo.schedule.lowering.layout import is_expression
from halo.schedule.nest import Nest
from halo.schedule.plan import Plan

MOST_LOOPS = 64

_CONSEQUENCES = {
    "order": "this order would run them the other way round",
    "cores": "they could run on different cores",
    "vector": "they would be one instruction, which reads all before it writes",
    "accumulator": "the reduction would read it before it is written",
}


def with_nest(plan: Plan, label: str, nest: Nest) -> Plan:
    """The plan in which the stage `label` has `nest`, if that is legal."""
    stage, changed = plan.graph.stages[label], plan.with_nest(label, nest)
    placement = plan.placements.get(stage.producer)
    if placement and placement.kind == "inline" and is_expression(plan.graph.producers[stage.producer]):
        raise Refusal(
            f'does not apply: "{label}" is inline, so it has no loops', "Schedule the stage that reads it."
        )
    if len(nest.loops) > MOST_LOOPS:
        raise Refusal(f"would make more than {MOST_LOOPS} loops")
    _check_positions(nest)
    _check_parallel(changed, stage, nest)
    _check_atomic(stage, nest)
    if nest.tiled != plan.nest(label).tiled or len(nest.loops) < len(plan.nest(label).loops):
        _check_sites(plan, label, nest)
    check_dependences(plan, stage, nest)
    return changed


def check_dependences(plan: Plan, stage: Stage, nest: Nest) -> None:
    if reducing := [loop for loop in nest.loops if loop in nest.parallel & nest.reducing]:
        name = nest.names[reducing[0]]
        raise Refusal(
            "would change the result",
            f'"{name}" is a reduction loop: {name} = 0 and {name} = 1 combine into the same element of '
            f'"{stage.targets[0].name}", and they could run on different cores.',
            f'Use rfactor("{name}"), and make that loop parallel in the Func that it returns.',
            _alternative(plan, stage, nest, "parallel"),
        )
    if conflict := find_conflict(plan.graph, stage, nest):
        raise Refusal(
            "would change the result", _explain(conflict, nest), _way_out(plan, stage, nest, conflict)
        )


def _check_positions(nest: Nest) -> None:
    if both := nest.parallel & nest.tiled or nest.unrolled & (nest.parallel | nest.tiled):
        raise Refusal(
            f"would mark {nest.listed(both)} in two ways",
            "A loop is parallel, unrolled, vectorized or tensorized. Split it to have two of these.",
        )
    inner = [loop for loop in nest.loops if loop in nest.tiled]
    outer = [loop for loop in nest.loops if loop in nest.parallel]
    order = [*outer, *(loop for loop in nest.serial if loop not in outer), *inner]
    if order != list(nest.loops):
        kind = "tensorized" if nest.unit == "cube" else "vectorized"
        rule = (
            "parallel loops outermost"
            if order[: len(outer)] != list(nest.loops[: len(outer)])
            else f"{kind} loops innermost"
        )
        names = ", ".join(f'"{nest.names[loop]}"' for loop in order)
        raise Refusal(
            f"does not leave the {rule}",
            f"The order would be {nest.listed()}.",
            f"They are so after reorder({names}).",
        )
    if buffered := nest.tiled.intersection(nest.depths):
        raise Refusal(
            f"leaves no iterations of {nest.listed(buffered)} for double_buffer to overlap",
            "Double-buffer a loop outside the tile.",
        )


def _check_parallel(plan: Plan, stage: Stage, nest: Nest) -> None:
    placement = plan.placement(stage.producer)
    is_inside = placement.kind != "root" if placement else plan.graph.producers[stage.producer].is_pinned
    if nest.parallel and is_inside:
        raise Refusal(
            f'does not apply: "{stage.label}" is computed inside another stage, on that stage\'s cores',
            "Make the outer stage's loops parallel, or use compute_root().",
        )


def may_be_atomic(stage: Stage) -> bool:
    """Whether `stage` is a scatter that only adds, in a type that atomic copies have."""
    return (
        stage.commutes
        and stage.reduction is None
        and owner_key(stage) is not None
        and is_op(stage.values[0], "add", "sub")
        and stage.targets[0].dtype in ("float32", "int32")
        and not any(read.source in stage.targets for read in reads_in(*stage.indices))
    )


def _check_atomic(stage: Stage, nest: Nest) -> None:
    if stage.is_atomic and not may_be_atomic(stage):
        raise Refusal(
            "needs an update such as f[ids[r]] += e, of float32 or int32 and with no reduction of its own",
            "For any other scatter, use partition.",
        )
    if stage.is_atomic and any(copy.source in stage.targets for copy in nest.copies):
        raise Refusal(
            f'would have atomic additions work on a copy of "{stage.targets[0].name}"',
            "They are made in global memory. Leave out either stage or atomic.",
        )


def _check_sites(plan: Plan, label: str, nest: Nest) -> None:
    """A loop that another directive refers to must remain a loop."""
    for loop, user in plan.users_of(label).items():
        heir = nest.heir(loop)
        if heir is None or heir in nest.tiled:
            raise Refusal(
                f'would take away the loop "{nest.names[loop]}", which {user} refers to',
                "Split the loop first, and give that directive the outer part.",
            )


def _explain(conflict: Conflict, nest: Nest) -> str:
    earlier, later = conflict.earlier, conflict.later
    if not conflict.first:
        return f"halo cannot tell which iterations of {describe(later.element)} depend on each other."

    def iteration(values: Mapping[Variable, int]) -> str:
        return ", ".join(f"{nest.names[variable]} = {value}" for variable, value in values.items())

    first, second = iteration(conflict.first), iteration(conflict.second)
    if earlier.is_write and later.is_write:
        cause = f"{first} and then {second} can write the same {describe(later.element)}"
    elif earlier.is_write:
        cause = f"{describe(earlier.element)} reads {describe(later.element)}, "
        cause += f"so {second} needs what {first} wrote"
    else:
        cause = f"{first} reads {describe(earlier.element)}, which {second} overwrites"
    return f"{cause}, and {_CONSEQUENCES[conflict.breach]}."


def _way_out(plan: Plan, stage: Stage, nest: Nest, conflict: Conflict) -> str:
    if conflict.is_unselected:
        return (
            "A tile copies that element even where it is not selected. Make a loop parallel that the "
            "condition does not depend on, or write an update for each case."
        )
    if conflict.breach == "cores":
        partial = "For partial results on each core, use rfactor. " if stage.commutes else ""
        if owner_key(stage) is not None and not stage.owner:
            partial += "To give each core its own elements, use partition. "
        if may_be_atomic(stage):
            partial += "To let the cores add in any order, use atomic. "
        return partial + _alternative(plan, stage, nest, "parallel")
    if conflict.breach == "vector":
        return _alternative(plan, stage, nest, "vectorized")
    if conflict.breach == "accumulator":
        return "Keep the reduction's loops inside those of the update."
    return "Keep the order of these loops, or skew the inner one first."


def _alternative(plan: Plan, stage: Stage, nest: Nest, kind: str) -> str:
    plain = replace(nest, parallel=frozenset(), tiled=frozenset(), is_reordered=True)
    legal = []
    for loop in nest.loops:
        others = tuple(each for each in nest.loops if each is not loop)
        trial = replace(plain, loops=(*others, loop), tiled=frozenset([loop]))
        if kind == "parallel":
            trial = replace(plain, loops=(loop, *others), parallel=frozenset([loop]))
        if trial.parallel.isdisjoint(nest.reducing) and not find_conflict(plan.graph, stage, trial):
            legal.append(loop)
    if not legal:
        return f"No loop of this stage can be {kind} as it stands."
    return f"{'This loop' if len(legal) == 1 else 'These loops'} can be {kind}: {nest.listed(legal)}."
