"""What a tile will take, for a scheduler that compares tile shapes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from halo.backend_ascend.pipelining import copied_buffers
from halo.backend_ascend.program import Block, Local, Scope
from halo.backend_ascend.traversal import effects_of, statements_in
from halo.backend_ascend.vector.selector import Selector
from halo.chips import Chip
from halo.schedule.facts import Facts
from halo.schedule.tiles import Tile


@dataclass(frozen=True)
class Estimate:
    """For the tile at its full size. The bytes leave out the UB buffers that the tile itself names."""

    cycles: Mapping[str, float]  # By pipe: "V", "S", "MTE2" and "MTE3", with all cores at work.
    copied_bytes: int  # Of the buffers that copies pass through, which double buffering multiplies.
    temporary_bytes: int  # The most that other buffers hold at one time.


def estimate(tile: Tile, chip: Chip, facts: Facts | None = None) -> Estimate:
    """Selects the instructions of `tile` alone, which takes a few milliseconds."""
    block, parts = Selector([tile], chip).lowered(tile, facts or Facts())
    cycles = {pipe: sum(part.code.cycles[pipe] for part in parts) for pipe in ("V", "S", "MTE2", "MTE3")}
    own = {buffer for each in statements_in(block) if isinstance(each, Scope) for buffer in each.buffers}
    copied = copied_buffers(block) & own
    tables = {table.buffer for part in parts for table in part.code.tables.values()}
    steps = [statement for part in parts for statement in (*part.reading, *part.writing)]
    temporaries = _peak(tuple(steps), own - copied - tables) + sum(buffer.nbytes for buffer in tables)
    return Estimate(cycles, sum(buffer.nbytes for buffer in copied), temporaries)


def _peak(steps: Block, buffers: set[Local]) -> int:
    """The most bytes that are held at once, each buffer from its first use to its last."""
    first: dict[Local, int] = {}
    last: dict[Local, int] = {}
    for position, statement in enumerate(steps):
        effects = effects_of(statement)
        for buffer in buffers.intersection(effects.reads | effects.writes):
            first.setdefault(buffer, position)
            last[buffer] = position
    changes: Counter[int] = Counter()
    for buffer, position in first.items():
        changes[position] += buffer.nbytes
        changes[last[buffer] + 1] -= buffer.nbytes
    return max(itertools.accumulate(changes[position] for position in range(len(steps))), default=0)
