"""Finds the data that a kernel's addresses and control flow depend on, and so its time."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from halo.backend_ascend.host import Step
from halo.backend_ascend.program import Local
from halo.backend_ascend.program.effects import own_effects
from halo.backend_ascend.program.traversal import expressions_of, loads_of, statements_in
from halo.lang.indexing import leaves
from halo.lang.nodes import Read


def steering_of(steps: Iterable[Step]) -> frozenset[object]:
    """All that an index is made from, GM buffers and parameters among it."""
    made_from: dict[object, set[object]] = defaultdict(set)
    pending: list[object] = []
    for number, step in enumerate(steps):
        own = functools.partial(_in_step, number, dict(zip(step.entry.buffers, step.buffers, strict=True)))
        for statement in statements_in(step.entry.routine.cube + step.entry.routine.vector):
            indices, values = expressions_of(statement)
            indices = indices + [index for read in loads_of(statement) for index in read.args]
            pending += own(leaf for each in indices for leaf in leaves(each))
            effects = own_effects(statement)
            sources = own([*effects.reads, *(leaf for each in values for leaf in leaves(each))])
            for made in own([*effects.writes, *effects.defines, *effects.assigns]):
                made_from[made] |= sources
    reached = set()
    while pending:
        thing = pending.pop()
        reached.add(thing)
        pending += made_from.pop(thing, ())
    return frozenset(reached)


def _in_step(number: int, instead: Mapping[Any, object], things: Iterable[object]) -> set[object]:
    """What an entry's buffers, loads and variables stand for in launch `number`."""
    sources = (each.source if isinstance(each, Read) else each for each in things)
    return {(number, each) if isinstance(each, Local) else instead.get(each, each) for each in sources}
