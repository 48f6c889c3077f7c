"""Lets an instruction write its result over an operand that nothing else needs.

Selection gives every result a buffer of its own, so that `sharing` can find the same value in two stages.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from halo.backend_ascend.program import Block, Local, Routine
from halo.backend_ascend.program.effects import effects_of
from halo.backend_ascend.program.rewriting import rename
from halo.backend_ascend.program.traversal import instructions_in


def replaceable_operands(block: Block) -> dict[Local, Local]:
    """For each result that selection has allowed to take an operand's place, that operand; in order."""
    return {
        result: operand
        for effects in map(effects_of, instructions_in(block))
        for result in effects.writes
        if isinstance(result, Local) and result.succeeds
        for operand in effects.reads
        if isinstance(operand, Local) and operand.identity is result.succeeds
    }


def work_in_place(
    routine: Routine, operands: Mapping[Local, Local], shared: Mapping[Local, Local]
) -> Routine:
    """Give each result its operand's buffer. `shared` has those that `share_results` has since replaced."""
    last_read: dict[object, int] = {}
    first_write: dict[object, int] = {}
    for position, effects in enumerate(map(effects_of, instructions_in(routine.vector))):
        last_read.update(dict.fromkeys(effects.reads, position))
        first_write.update({each: position for each in effects.writes if each not in first_write})
    with_more_readers = set(shared.values())
    instead: dict[Local, Local] = {}
    copies = dict(routine.copies)
    for result, original in operands.items():
        operand = shared.get(original, original)
        if result in shared or (operand in with_more_readers and last_read[operand] > first_write[result]):
            continue
        kept = instead[result] = instead.get(operand, operand)
        if result in copies:
            copies[kept] = max(copies.pop(result), copies.get(kept, 1))
    return replace(routine, vector=rename(routine.vector, instead), copies=copies) if instead else routine
