"""What a tile will take, for a scheduler that compares tile shapes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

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
    _, parts = Selector([tile], chip).lowered(tile, facts or Facts())
    cycles = {pipe: sum(part.code.cycles[pipe] for part in parts) for pipe in ("V", "S", "MTE2", "MTE3")}
    needs = [part.needs() for part in parts]
    return Estimate(
        cycles, sum(each.copied for each in needs), max((each.others for each in needs), default=0)
    )
