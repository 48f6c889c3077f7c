"""The bytes of UB that a tile's own buffers take."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from halo.backend_ascend.passes.pipelining import copied_buffers
from halo.backend_ascend.program import Block, Local, Scope
from halo.backend_ascend.program.effects import effects_of
from halo.backend_ascend.program.traversal import statements_in
from halo.backend_ascend.vector.instructions.code import Code


class Needs(NamedTuple):
    copied: int  # Of the buffers that copies pass through, which double buffering multiplies.
    others: int  # The most that the rest hold at one time.


def needs_of(code: Code, steps: Block) -> Needs:
    inner = (buffer for each in statements_in(steps) if isinstance(each, Scope) for buffer in each.buffers)
    own = {*code.locals, *inner} - code.origins.keys()
    copied = {code.origins.get(each, each) for each in copied_buffers(steps)} & own
    tables = {table.buffer for table in code.tables.values()}
    others = _peak(steps, own - copied - tables, code.origins) + sum(buffer.nbytes for buffer in tables)
    return Needs(sum(buffer.nbytes for buffer in copied), others)


def _peak(steps: Block, buffers: set[Local], origins: Mapping[Any, Local]) -> int:
    """The most bytes that are held at once, each buffer from its first use to its last."""
    first: dict[Local, int] = {}
    last: dict[Local, int] = {}
    for position, statement in enumerate(steps):
        effects = effects_of(statement)
        for buffer in buffers.intersection(
            origins.get(each, each) for each in effects.reads | effects.writes
        ):
            first.setdefault(buffer, position)
            last[buffer] = position
    changes: Counter[int] = Counter()
    for buffer, position in first.items():
        changes[position] += buffer.nbytes
        changes[last[buffer] + 1] -= buffer.nbytes
    return max(itertools.accumulate(changes[position] for position in range(len(steps))), default=0)
