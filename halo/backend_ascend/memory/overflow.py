"""The error for buffers that do not fit."""

from __future__ import annotations

from collections.abc import Mapping

from halo.backend_ascend.memory.lifetimes import Claim, Lifetimes
from halo.backend_ascend.printing.layout import table
from halo.backend_ascend.program import Local
from halo.chips import Chip
from halo.errors import CapacityError

_MOST_LISTED = 12


def overflow_error(
    claims: list[Claim],
    peak: int,
    needed: int,
    capacity: int,
    lifetimes: Lifetimes,
    copies: Mapping[Local, int],
    chip: Chip,
) -> CapacityError:
    held = sorted(
        (claim for claim in claims if claim.first <= peak <= claim.last), key=lambda claim: -claim.nbytes
    )
    memory, largest = held[0].buffer.memory, lifetimes.of[held[0].buffer]
    around = [each.loop for each in lifetimes.loops if each.first <= largest.home.first <= each.last]
    loop = next((each for each in reversed(around) if each and each.stage), None)
    stage, name = (loop.stage, loop.label or loop.variable.name) if loop else (largest.stage, "")
    subject = f'One iteration of "{name}" in "{stage}"' if loop else f'"{stage}"'
    kept = chip.memories[memory] - capacity
    reserve = f", besides {kept:,} that the vendor's library keeps" if kept else ""
    error = CapacityError(
        f"{subject} needs {needed:,} bytes of {memory}; the {chip.name} has {capacity:,}{reserve}",
        *_table(held, needed, copies),
    )
    error.memory, error.needed, error.available = memory, needed, capacity
    error.stage, error.loop = stage, name
    return error


def _table(held: list[Claim], needed: int, copies: Mapping[Local, int]) -> list[str]:
    rows = []
    for claim in held[:_MOST_LISTED]:
        buffer = claim.buffer
        times = f", {copies[buffer]} copies" if buffer in copies else ""
        rows.append((buffer.name, f"{buffer.layout} {buffer.dtype}{times}", claim.nbytes))
    if rest := held[_MOST_LISTED:]:
        rows.append((f"{len(rest)} more", "", sum(claim.nbytes for claim in rest)))
    if unused := needed - sum(claim.nbytes for claim in held):
        rows.append(("gaps", "between buffers", unused))
    return table([(name, layout, f"{nbytes:,}") for name, layout, nbytes in rows], right=[2])
