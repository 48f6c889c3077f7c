"""The copies that `stage` asks for, around the body of their loop."""

from __future__ import annotations

from halo.errors import ScheduleError
from halo.schedule.algorithm.graph import Graph
from halo.schedule.facts import Facts
from halo.schedule.lowering.copies import copy_box, in_buffer, in_tensor
from halo.schedule.lowering.hazards import copy_refusal, turn_of
from halo.schedule.lowering.patches import Patch, find_patches
from halo.schedule.lowering.statements import Use, guarded, read_by, redirected, touches, uses_of
from halo.schedule.nest import Copy
from halo.schedule.tiles import Block, Buffer, Parallel, Staging, tiles_in


def staged_for_cube(copy: Copy, body: Block) -> Block:
    if copy.source not in read_by(*body):
        return body
    if not any(tile.unit == "cube" and copy.source in read_by(tile) for tile in tiles_in(body)):
        raise ScheduleError(
            f'"{copy.source.name}" is staged in {copy.memory}, but no tensorized stage reads it there',
            'Only the Cube reads that memory. Use "UB", or tensorize the stage.',
            location=copy.location,
        )
    return (Staging(copy.source, copy.memory, body, copy.location),)  # type: ignore[arg-type]


def staged_in_ub(copy: Copy, body: Block, graph: Graph, facts: Facts, buffers: list[Buffer]) -> Block:
    """`body` with a copy, whose buffers are added to `buffers`. Its tiles belong to a stage that reads it."""
    uses = list(uses_of([copy.source], body))
    if not any(_needs_old_value(use, graph) for use in uses):
        return body
    # Once they go to the copy, the order among definitions and readers could no longer be checked.
    if len({turn_of(use, graph) for use in uses}) > 1:
        raise copy_refusal(copy, "Within that loop, one stage writes it and another one uses it.")
    if any(use.is_write for use in uses):
        return _working_copy(copy, uses, body, graph, facts, buffers)
    first = next(position for position, each in enumerate(body) if touches(each, [copy.source]))
    rest = body[first:]
    ahead: Block = ()
    for patch in find_patches(uses, rest, graph, facts):
        buffers.append(buffer := _buffer(copy, patch))
        local, whole = in_buffer(buffer, patch.box), in_tensor(copy.source, patch)
        ahead += _if_computed(patch, copy_box(uses[-1].stage, patch.box, local, whole, facts), facts)
        rest = redirected(rest, {copy.source: buffer}, patch.offsets, patch.reads)
    return *body[:first], *ahead, *rest


def _needs_old_value(use: Use, graph: Graph) -> bool:
    """An update may combine into its target without naming it as an operand."""
    return not use.is_write or (graph.stages[use.stage].is_update and not use.is_copy)


def _working_copy(
    copy: Copy, uses: list[Use], body: Block, graph: Graph, facts: Facts, buffers: list[Buffer]
) -> Block:
    """`body` updates a copy, and the box that it writes goes back afterwards."""
    writes = [use for use in uses if use.is_write]
    if any(isinstance(statement, Parallel) for use in writes for statement in use.path):
        raise copy_refusal(copy, "Each core would write all of its copy back, over what the others wrote.")
    (patch,) = find_patches(uses, body, graph, facts, single=True)
    (written,) = find_patches(writes, body, graph, facts, single=True, view=patch.view)
    buffers.append(buffer := _buffer(copy, patch))
    label, local, whole = writes[0].stage, in_buffer(buffer, patch.box), in_tensor(copy.source, patch)
    return (
        *_if_computed(patch, copy_box(label, patch.box, local, whole, facts), facts),
        *redirected(body, {copy.source: buffer}, patch.offsets),
        *_if_computed(patch, copy_box(label, written.box, whole, local, facts), facts),
    )


def _if_computed(patch: Patch, copies: Block, facts: Facts) -> Block:
    """A producer is skipped at sizes where no reader runs, even if only a loop further in is empty."""
    return guarded(facts.reduced(patch.view.region.needed), copies)


def _buffer(copy: Copy, patch: Patch) -> Buffer:
    return patch.buffer(copy.source, f'stage("{copy.source.name}", "UB")', copy.location)
