"""Matches the loops of stages that can share a launch without one being computed inside the other."""

from __future__ import annotations

from halo.autoschedule.vector.groups import Group, Member
from halo.autoschedule.vector.search import Choice
from halo.autoschedule.vector.sketch import Sketch
from halo.lang.indexing import TRUE, poly
from halo.lang.nodes import Node, Tensor, Variable, substitute
from halo.schedule.algorithm.regions import region_of
from halo.schedule.algorithm.stages import Producer
from halo.schedule.footprints import Interval
from halo.schedule.lowering.windows import history_of

_ANCESTRY = 3  # Generations of producers.


def joined(group: Group, sketch: Sketch, *, is_larger: bool) -> Group | None:
    """`group` with the independent stage `sketch` in its parallel loops.

    A stage that `is_larger` than the group joins only if those loops can divide it as it would itself.
    """
    root = group.root
    is_serial = not any(sketch.spreadable) and not any(root.spreadable)
    if (
        not group.riders
        and _is_twin(root, sketch)
        and (is_serial or not set(root.stage.sources).isdisjoint(sketch.stage.sources))
    ):
        return group.adding(
            Member((sketch,), "sibling", shared={n: n for n in range(len(sketch.variables))}, is_twin=True)
        )
    if not any(sketch.spreadable) or not any(root.spreadable):
        return None
    shared: dict[int, int] = {}
    for pair in (*_reading_alike(group, sketch), *_in_order(root, sketch)):
        if (
            pair[0] not in shared
            and pair[1] not in shared.values()
            and range_of(root, pair[0]) == range_of(sketch, pair[1]) is not None
        ):
            shared[pair[0]] = pair[1]
    if is_larger and sketch.spreadable.index(True) not in shared.values():
        return None
    return group.adding(Member((sketch,), "sibling", shared=shared))


def bulk_of(sketch: Sketch, *, is_last: bool) -> set[Tensor]:
    """What is worth reading in company: no small tables, but for a last stage what its producers read."""
    graph, rank = sketch.plan.graph, len(sketch.variables)
    found = {
        each.tensor
        for each in sketch.patterns
        if each.tensor in graph.producer_of or len(each.variables) == rank
    }
    stages = [sketch.stage]
    for _ in range(_ANCESTRY * is_last):
        labels = dict.fromkeys(label for stage in stages for label in graph.producers_read_by(stage))
        stages = [stage for label in labels for stage in graph.producers[label].stages]
        found.update(each for stage in stages for each in stage.sources if each in graph.producer_of)
    return found


def earlier_definition(group: Group, sketch: Sketch) -> Member | None:
    """`sketch` in the loops of a later definition of the same Func, along the `Var`s of both."""
    root = group.root
    own = {axis: sketch.variables.index(variable) for variable, axis in sketch.stage.plain.items()}
    shared = {
        root.variables.index(variable): own[axis]
        for variable, axis in root.stage.plain.items()
        if axis in own
    }
    return Member((sketch,), "sibling", shared=shared) if shared else None


def is_shared_in_full(choice: Choice) -> bool:
    """Whether each core defines just the part of the Func that it updates."""
    parallel = choice.structure.parallel
    return bool(parallel) and set(parallel) <= choice.group.members[-1].shared.keys()


def covers(group: Group, member: Member) -> bool:
    """Whether some stage reads each element of the output `member` in one tile only, and none reads more."""
    readers = [reader for tensor in member.tensors for reader in group.readers.get(tensor, ())]
    shape = region_of(member.tensors[0], member.sketches[0].plan.graph).box
    for sketch, pattern in readers:
        reduction = sketch.stage.reduction
        if reduction and (reduction.guard, reduction.condition) != (TRUE, TRUE):
            return False
        if any(any(offsets) for offsets in pattern.offsets):
            return False
        axes = [
            (position, moving, whole)
            for position, moving, whole in zip(pattern.indices, pattern.moving, shape, strict=True)
            if whole != Interval(position, position)  # An axis that is kept at length 1.
        ]
        if len(pattern.variables) != len(axes) or not all(
            len(moving) == 1
            and position == sketch.variables[moving[0]]
            and range_of(sketch, moving[0], True) == whole
            for position, moving, whole in axes
        ):
            return False
    return bool(readers)


def scan_axis(group: Group, producer: Producer) -> int | None:
    """The axis of a recurrence that only the root stage reads, step by step from the start."""
    root = group.root
    readers = [reader for tensor in producer.tensors for reader in group.readers.get(tensor, ())]
    if (
        history_of(producer) is None
        or group.riders
        or not root.is_free
        or len(readers) != 1
        or readers[0][0].label != root.label
    ):
        return None
    (axis,), pattern = producer.whole_axes, readers[0][1]
    step = pattern.indices[axis].node
    if (
        step not in root.stage.plain
        or any(offsets[axis] for offsets in pattern.offsets)
        or sum(root.spreadable) < 2
    ):
        return None
    whole = region_of(pattern.tensor, root.plan.graph).box[axis]
    own = range_of(root, root.variables.index(step))
    return axis if own and own.first == whole.first else None


def range_of(sketch: Sketch, position: int, with_axes: bool = False) -> Interval | None:
    stage, variable = sketch.stage, sketch.variables[position]
    if variable in stage.plain:
        return region_of(stage.targets[0], sketch.plan.graph).box[stage.plain[variable]]
    start, stop = stage.ranges[variable]
    return Interval(poly(start), poly(stop) - 1) if with_axes or sketch.spreadable[position] else None


def _is_twin(root: Sketch, sketch: Sketch) -> bool:
    """Whether both reduce over the same loops, or sift the same indices, so that they can share each tile."""
    if not (any(root.reducing) or root.stage.owner) or (root.reducing, root.roles, root.taps) != (
        sketch.reducing,
        sketch.roles,
        sketch.taps,
    ):
        return False

    def ranges(each: Sketch) -> list[Node] | None:
        intervals = [range_of(each, n, True) for n in range(len(each.variables))]
        if not all(interval and interval.is_bounded for interval in intervals):
            return None
        ends = [end.node for interval in intervals if interval for end in interval.ends]
        return list(
            substitute([*ends, each.stage.condition], dict(zip(each.variables, root.variables, strict=True)))
        )

    return (
        (own := ranges(root)) is not None and own == ranges(sketch) and root.spreadable == sketch.spreadable
    )


def _reading_alike(group: Group, sketch: Sketch) -> list[tuple[int, int]]:
    """Pairs of variables that stand bare at the same axis of a tensor that both stages read."""
    return [
        (mine.moving[axis][0], its.moving[axis][0])
        for mine in group.root.patterns
        for its in sketch.patterns
        if mine.tensor is its.tensor
        for axis in range(len(mine.indices))
        if isinstance(mine.indices[axis].node, Variable) and isinstance(its.indices[axis].node, Variable)
    ]


def _in_order(root: Sketch, sketch: Sketch) -> list[tuple[int, int]]:
    pairs = [(mine, its) for mine in range(len(root.variables)) for its in range(len(sketch.variables))]
    return sorted(pairs, key=lambda pair: abs(pair[0] - pair[1]))
