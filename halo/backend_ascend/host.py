"""What the host does for one call: choose a variant, lay out the workspace, and launch in order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from halo.backend_ascend.program import BYTES, Routine
from halo.backend_ascend.program.effects import effects_of
from halo.backend_ascend.program.traversal import (
    buffers_of,
    calls_in,
    expressions_of,
    loads_of,
    statements_in,
)
from halo.errors import InternalError
from halo.lang.arguments import evaluate
from halo.lang.indexing import Poly, at_most, index, leaves, maximum, poly
from halo.lang.nodes import Node, Parameter, Size, Tensor
from halo.schedule.facts import Facts
from halo.schedule.tiles import Buffer, TileProgram

WORKSPACE_ALIGNMENT = 512  # A whole line of L2.
_GUESSED_SIZE = 1024


@dataclass(frozen=True, eq=False)
class Entry:
    """A launchable function. Its parameters are pointers to `buffers`, then `scalars`."""

    stem: str
    routine: Routine
    facts: Facts
    buffers: tuple[Buffer, ...]
    scalars: tuple[Size | Parameter, ...]

    @classmethod
    def of(cls, stem: str, routine: Routine, facts: Facts, program: TileProgram) -> Entry:
        statements = list(statements_in(routine.cube + routine.vector))
        touched = dict.fromkeys(each for statement in statements for each in buffers_of(statement))
        ordered = dict.fromkeys([*program.inputs, *program.outputs, *touched])
        buffers = tuple(each for each in ordered if each in touched and isinstance(each, Buffer))
        used: set[Node] = set()
        for statement in statements:
            indices, values = expressions_of(statement)
            # A scalar load's address is made of all but the first of its tensor's extents.
            extents = [extent for read in loads_of(statement) for extent in (read.source.shape or ())[1:]]
            used.update(*map(leaves, indices + values + extents))
        offered: list[Size | Parameter] = [*program.sizes, *program.parameters]
        scalars = tuple(each for each in offered if each in used)
        return cls(stem, routine, facts, buffers, scalars)

    @property
    def name(self) -> str:
        return f"{self.stem}_kernel"

    @property
    def function(self) -> str:
        """The inline function that does the entry's work."""
        return f"run_{self.stem}"

    @property
    def task_type(self) -> str:
        if self.routine.cube and self.routine.vector:
            return "KERNEL_TYPE_MIX_AIC_1_2"
        kind = "AIC" if self.routine.cube else "AIV"
        calls = calls_in(self.routine.cube + self.routine.vector)
        signals = any(call.name.startswith(("CrossCore", "SyncAll")) for call in calls)
        return f"KERNEL_TYPE_MIX_{kind}_1_0" if signals else f"KERNEL_TYPE_{kind}_ONLY"


@dataclass(frozen=True)
class Step:
    """One launch of `entry`, on `buffers` in place of its own."""

    label: str
    entry: Entry
    buffers: tuple[Buffer, ...]

    @property
    def written(self) -> list[Buffer]:
        routine = self.entry.routine
        writes = set().union(*(effects_of(each).writes for each in routine.cube + routine.vector))
        return [buffer for buffer, own in zip(self.buffers, self.entry.buffers, strict=True) if own in writes]

    @property
    def blocks(self) -> Node:
        return self.entry.routine.blocks


@dataclass(frozen=True)
class Plan:
    """A variant. The workspace is a row of regions, each shared by buffers that are needed in turn."""

    condition: Node
    steps: tuple[Step, ...]
    region_of: Mapping[Buffer, int]
    region_bytes: tuple[Node, ...]

    @classmethod
    def of(cls, condition: Node, steps: Sequence[Step]) -> Plan:
        last_use = {
            buffer: n for n, step in enumerate(steps) for buffer in step.buffers if not buffer.argument
        }
        region_of: dict[Buffer, int] = {}
        sizes: list[Poly] = []
        free: list[int] = []
        for position, step in enumerate(steps):
            for buffer in sorted(step.buffers, key=lambda each: -_guess(bytes_of(each))):
                if buffer in last_use and buffer not in region_of:
                    region_of[buffer] = _claim(bytes_of(buffer), sizes, free)
            free += [region_of[buffer] for buffer in step.buffers if last_use.get(buffer) == position]
        return cls(condition, tuple(steps), region_of, tuple(map(index, sizes)))


@dataclass(frozen=True)
class Tiling:
    """The host's decisions for one set of sizes. A step with 0 blocks is not launched."""

    variant: int
    blocks: tuple[int, ...]
    region_bytes: tuple[int, ...]

    @property
    def offsets(self) -> tuple[int, ...]:
        """Where each region starts, and last where the workspace ends."""
        padded = (-(-nbytes // WORKSPACE_ALIGNMENT) * WORKSPACE_ALIGNMENT for nbytes in self.region_bytes)
        return tuple(itertools.accumulate(padded, initial=0))

    @property
    def workspace_bytes(self) -> int:
        return self.offsets[-1]


def tile(plans: Sequence[Plan], values: Mapping[Node, Any]) -> Tiling:
    """The host tiling function. An exported project has the same in C++."""
    for variant, plan in enumerate(plans):
        if evaluate(plan.condition, values):
            blocks = tuple(max(0, evaluate(step.blocks, values)) for step in plan.steps)
            return Tiling(variant, blocks, tuple(evaluate(nbytes, values) for nbytes in plan.region_bytes))
    raise InternalError("No variant of the kernel serves these sizes")


def input_of(buffer: Buffer) -> Tensor:
    """The tensor that the caller passes for an input or an output in place."""
    assert buffer.argument is not None
    return buffer.argument.inplace or buffer.argument


def bytes_of(buffer: Buffer) -> Poly:
    facts = Facts()
    extents = (poly(each) if facts.holds(at_most(0, each)) else maximum(each, 0) for each in buffer.shape)
    return math.prod(extents, start=poly(BYTES[buffer.dtype]))


def _claim(nbytes: Poly, sizes: list[Poly], free: list[int]) -> int:
    """Take the free region that is nearest in size, or a new one."""
    if not free:
        sizes.append(nbytes)
        return len(sizes) - 1
    wanted = _guess(nbytes)
    region = min(free, key=lambda each: (_guess(sizes[each]) < wanted, abs(_guess(sizes[each]) - wanted)))
    free.remove(region)
    sizes[region] = maximum(sizes[region], nbytes)
    return region


def _guess(nbytes: Poly) -> int:
    return evaluate(nbytes.node, dict.fromkeys(leaves(nbytes), _GUESSED_SIZE))
