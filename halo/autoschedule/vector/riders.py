"""Lets a reduction over a launch's parallel loops ride along in them, as column sums do beside work on rows.

Each core keeps partial results through all its turns, and a short launch then combines them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from halo.autoschedule.vector.groups import Group, Member
from halo.autoschedule.vector.siblings import range_of
from halo.autoschedule.vector.sketch import Sketch
from halo.lang.nodes import Variable
from halo.schedule.algorithm.graph import Graph

_MOST_RESULTS = 1 << 14


def carrying(group: Group, sketch: Sketch) -> Group | None:
    """`group` with the independent stage `sketch` as a rider, if they read the same rows."""
    root, bounds = group.root, sketch.measures(sketch.setting.bounds).extents
    results = math.prod(
        extent for extent, reducing in zip(bounds, sketch.reducing, strict=True) if not reducing
    )
    if (
        not (sketch.is_free and root.is_free and any(sketch.reducing))
        or sketch.stage.is_update
        or root.stage.is_update
        or results > _MOST_RESULTS
        or any(not each.in_reduction and not each.is_write for each in sketch.patterns)
        or any(member.is_twin or member.scan is not None for member in group.members)
    ):
        return None
    shared: dict[int, int] = {}
    for mine, its in _same_rows(group, sketch):
        is_new = mine not in shared and its not in shared.values()
        if (
            is_new
            and root.spreadable[mine]
            and sketch.reducing[its]
            and range_of(root, mine) == range_of(sketch, its, True)
        ):
            shared[mine] = its
    # Several loops are fused before the cores get them, which takes constant extents.
    is_dealt = len(shared) == 1 or (shared and all(math.isfinite(bounds[each]) for each in shared.values()))
    if not is_dealt or any(rider.shared.keys() != shared.keys() for rider in group.riders):
        return None
    return group.adding(Member((sketch,), "sibling", shared=dict(sorted(shared.items())), is_rider=True))


def _same_rows(group: Group, sketch: Sketch) -> Iterator[tuple[int, int]]:
    """The root stage's loops and those of `sketch` that go along the same axis of what both read."""
    structure = group.structure(False)
    for its in sketch.patterns:
        for reader, mine in group.readers.get(its.tensor, ()):
            for axis, pair in enumerate(zip(mine.indices, its.indices, strict=True)):
                if all(isinstance(each.node, Variable) for each in pair):
                    movers = structure.movers(reader, mine.moving[axis])
                    yield from (
                        (n, its.moving[axis][0]) for label, n in sorted(movers) if label == group.root.label
                    )


def with_hosts_last(graph: Graph, labels: list[str]) -> list[str]:
    """`labels`, with each reduction that nothing reads as early as it can be, so that it is placed late."""
    turns: dict[str, int] = {}  # The last of `labels` that each producer needs, itself included.
    position = {label: n for n, label in enumerate(labels)}
    for label, producer in graph.producers.items():
        read = (turns[each] for stage in producer.stages for each in graph.producers_read_by(stage))
        is_early = producer.stages[0].reduction and not producer.has_updates and not graph.readers[label]
        turns[label] = max(read, default=-1) if is_early or label not in position else position[label]
    return sorted(labels, key=turns.__getitem__)
