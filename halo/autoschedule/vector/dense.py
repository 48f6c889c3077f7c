"""Fuses loops along which every access runs on, so that a tile need not be made of whole rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from halo.autoschedule.vector.groups import Group, Member
from halo.autoschedule.vector.sketch import Sketch
from halo.lang.indexing import leaves, poly
from halo.lang.nodes import Node, Read, Variable, walk
from halo.schedule.algorithm.regions import region_of
from halo.schedule.directives import loops
from halo.schedule.footprints import Interval

_LONG_ROW = 1024  # The back end merges shorter rows of constant length by itself.


def fused(group: Group) -> Group:
    """`group` with its dense loops fused, if it is one stage, or siblings over the same loops."""
    same = _in_step(group.root)
    is_alike = (
        each.kind == "sibling" and not each.is_twin and each.shared == same == _in_step(each.sketches[0])
        for each in group.members
    )
    if not group.root.is_free or not all(is_alike):
        return group
    runs = _dense_runs(list(group.sketches.values()))
    return _with_sketches(group, [_fused(each, runs) for each in group.sketches.values()]) if runs else group


def unfused(group: Group) -> Group:
    """The reverse of `fused`, since what is computed inside a launch follows its plain loops."""
    if not group.root.is_fused:
        return group
    return _with_sketches(
        group, [each.with_nest(each.plan.nest(each.label)) for each in group.sketches.values()]
    )


def with_reductions_fused(group: Group) -> Group:
    """`group` with the dense reduction loops fused in each member that reads only global memory."""
    on_chip = {*group.held, *group.shared_inputs}

    def changed(member: Member) -> Member:
        sketch, *updates = member.sketches
        if (
            updates
            or member.kind == "sibling"
            or not sketch.is_free
            or not on_chip.isdisjoint(sketch.stage.sources)
        ):
            return member
        runs = [run for run in _dense_runs([sketch]) if sketch.reducing[run[0]]]
        return replace(member, sketches=(_fused(sketch, runs),)) if runs else member

    return replace(group, members=tuple(map(changed, group.members)))


def _in_step(sketch: Sketch) -> dict[int, int]:
    return {position: position for position in range(len(sketch.nest.loops))}


def _with_sketches(group: Group, sketches: Sequence[Sketch]) -> Group:
    root, *others = sketches
    pairs = zip(group.members, others, strict=True)
    return Group(
        root, tuple(replace(member, sketches=(each,), shared=_in_step(root)) for member, each in pairs)
    )


def _fused(sketch: Sketch, runs: list[list[int]]) -> Sketch:
    nest = sketch.nest
    for first, *rest in runs:
        loop = sketch.variables[first]
        for position in rest:
            nest = loops.fuse(nest, loop, sketch.variables[position])
            loop = nest.steps[-1].made[0]
    return sketch.with_nest(nest)


def _dense_runs(sketches: Sequence[Sketch]) -> list[list[int]]:
    """Runs of adjacent loops that are worth fusing in all of these stages, which have like loops."""
    first = sketches[0]
    bounds, typical = (first.measures(each).extents for each in (first.setting.bounds, first.setting.typical))
    runs = [[0]]
    for position in range(1, len(bounds)):
        is_worthwhile = bounds[position:] != typical[position:] or bounds[position] > _LONG_ROW
        if is_worthwhile and all(_is_dense(sketch, position - 1, position) for sketch in sketches):
            runs[-1].append(position)
        else:
            runs.append([position])
    return [run for run in runs if len(run) > 1]


def _is_dense(sketch: Sketch, outer: int, inner: int) -> bool:
    stage, graph = sketch.stage, sketch.plan.graph
    pair = sketch.variables[outer], sketch.variables[inner]
    if {each in stage.plain for each in pair} == {True}:
        row = region_of(stage.targets[0], graph).box[stage.plain[pair[1]]]
    elif set(pair) <= set(stage.axes):
        row = Interval(poly(stage.ranges[pair[1]][0]), poly(stage.ranges[pair[1]][1]) - 1)
    else:
        return False
    if not row.is_bounded:
        return False
    extra = (stage.reduction.guard, stage.reduction.condition) if stage.reduction else ()
    terms = (*stage.values, *(stage.reduction.values if stage.reduction else ()), *extra)
    if any(
        not leaves(end).isdisjoint(pair) for ends in stage.ranges.values() for end in ends
    ) or _uses_as_value(terms, pair):
        return False
    for pattern in sketch.patterns:
        axes = [axis for axis, moving in enumerate(pattern.moving) if outer in moving or inner in moving]
        if not axes:
            continue
        if len(axes) != 2 or axes[1] != axes[0] + 1 or [pattern.indices[axis] for axis in axes] != list(pair):
            return False
        whole = region_of(pattern.tensor, graph).box[axes[1]]
        if whole != row or any(offsets[axes[1]] for offsets in pattern.offsets):
            return False
    return not any(
        position.args
        and not leaves(position).isdisjoint(pair)
        and any(atom.args for atom in poly(position).atoms)
        for access in stage.accesses
        for position in access.element.args
    )


def _uses_as_value(roots: Sequence[Node], variables: Sequence[Variable]) -> bool:
    return any(node in variables for node in walk(roots, lambda node: not isinstance(node, Read)))
