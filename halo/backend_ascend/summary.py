"""A compiled kernel in a few lines: its launches, and what each takes of the chip."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from halo.backend_ascend.compiler import Compiled
from halo.backend_ascend.host import Plan
from halo.backend_ascend.memory import stride_of
from halo.backend_ascend.printing.names import quoted
from halo.backend_ascend.program import Routine
from halo.backend_ascend.program.traversal import calls_in
from halo.chips import Chip
from halo.lang.indexing import TRUE, poly
from halo.lang.text import describe


def summarize(compiled: Compiled, chip: Chip) -> str:
    lines = []
    for plan in compiled.plans:
        case = "Otherwise" if len(compiled.plans) > 1 else "At every size"
        count = f"{len(plan.steps)} launch{'es' * (len(plan.steps) != 1)}"
        lines.append(f"{case if plan.condition is TRUE else f'If {describe(plan.condition)}'}, {count}:")
        lines += (f"  {line}" for line in _launches(plan, chip))
    lines += (
        f'"{each.stage}" runs {each.expression} on the scalar unit: {each.reason}'
        for each in compiled.warnings
    )
    return "\n".join(lines)


def _launches(plan: Plan, chip: Chip) -> Iterator[str]:
    for step in plan.steps:
        routine = step.entry.routine
        units = " and ".join(
            name for name, side in (("Cube", routine.cube), ("Vector", routine.vector)) if side
        )
        calls = Counter(call.name for call in calls_in(routine.cube + routine.vector))
        yield f"{quoted(step.label)} on the {units} cores; blocks: {describe(step.blocks)}"
        yield f"  calls: {calls.total()}, waits: {calls['WaitFlag']}, barriers: {calls['PipeBarrier']}"
        for memory, used in _heights(routine).items():
            yield f"  {memory}: {used:,} of {chip.memories[memory]:,} bytes"
    if plan.region_bytes:
        yield f"Workspace: {describe(sum(map(poly, plan.region_bytes), poly(0)).node)} bytes"


def _heights(routine: Routine) -> dict[str, int]:
    heights: dict[str, int] = {}
    for buffer, address in routine.addresses.items():
        end = address + stride_of(buffer) * routine.copies.get(buffer, 1)
        heights[buffer.memory] = max(end, heights.get(buffer.memory, 0))
    return heights
