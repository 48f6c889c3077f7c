"""Where in its loops a tensorized stage copies each operand into L1 and L0."""

from __future__ import annotations

from dataclasses import dataclass

from halo.backend_ascend.cube.contraction import Contraction
from halo.backend_ascend.cube.nests import Path, written_by
from halo.errors import ScheduleError
from halo.lang.nodes import Node, Tensor, reads_in
from halo.schedule.tiles import Allocate, Buffer, If, Loop, Staging


@dataclass(frozen=True)
class Places:
    """For each factor, how many statements of the tile's path lie around its copies.

    Without a place in L0, the load goes directly before each `Mmad`. `left` is the factor staged in L0A.
    """

    level1: tuple[int, int]
    level0: tuple[int | None, int | None]
    packing: tuple[int, int]  # Where the Vector cores would prepare it.
    left: int | None

    def ordered(self, order: tuple[int, int]) -> Places:
        return (
            self if order == (0, 1) else Places(self.level1[::-1], self.level0[::-1], self.packing[::-1], 0)
        )


def places_of(found: Contraction, pair: tuple[Node, Node]) -> Places:
    """The user's stagings, with L1 supplied wherever L0 would have nothing to copy from."""
    path = found.path
    sources = [{read.source for read in reads_in(factor)} for factor in pair]
    depths: list[dict[str, int]] = [{}, {}]
    left = None
    for position, staging in enumerate(path):
        if not isinstance(staging, Staging):
            continue
        sides = [side for side in (0, 1) if staging.source in sources[side]]
        depth = next(
            (at for at in range(position, len(path)) if not isinstance(path[at], Staging | Allocate)),
            len(path),
        )
        if sides and staging.source in written_by(path[depth : depth + 1]):
            raise _error(
                staging, "it is computed further in", "Stage it at the loop where it is computed, or inside."
            )
        if sides and staging.memory != "L1":
            wanted = int(staging.memory == "L0B")
            sides = sides if len(sides) == 1 else [wanted ^ (left or 0)]
            if left not in (None, sides[0] ^ wanted):
                raise _error(staging, "one operand of a product goes to L0A and the other to L0B")
            left = sides[0] ^ wanted
        for side in sides:
            if depths[side].setdefault(staging.memory[:2], depth) != depth:
                raise _error(
                    staging, f"it already has a copy in {staging.memory} further out", "Keep one of the two."
                )
    first, second = (min([len(path), *each.values()]) for each in depths)
    packing = _packing_depth(path, first, sources[0]), _packing_depth(path, second, sources[1])
    return Places((first, second), (depths[0].get("L0"), depths[1].get("L0")), packing, left)


def _packing_depth(path: Path, staged: int, sources: set[Tensor]) -> int:
    """What comes from UB is packed as soon as it is there, all at once; anything else as L1 needs it."""
    if not any(isinstance(each, Buffer) and each.memory == "UB" for each in sources):
        return staged
    loops = (at for at in range(staged) if isinstance(path[at], Loop | If))
    return next((at for at in loops if sources.isdisjoint(written_by(path[at : at + 1]))), staged)


def _error(staging: Staging, reason: str, *advice: str) -> ScheduleError:
    headline = f'"{staging.source.name}" cannot be staged in {staging.memory} there: {reason}'
    return ScheduleError(headline, *advice, location=staging.location)
