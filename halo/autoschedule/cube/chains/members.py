"""Schedules the stages of a chain once they are placed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from halo.autoschedule.cube.chains.tiles import Tile
from halo.autoschedule.cube.costs import Tiling, bytes_in_l1
from halo.autoschedule.cube.products import Job, attached_job, attached_tilings
from halo.autoschedule.target import Sizes
from halo.chips import Chip
from halo.chips.chip import FrozenMap
from halo.errors import ScheduleError
from halo.lang.nodes import Variable
from halo.schedule.schedule import Schedule

# A product that takes all of the memories cannot load while the one before it runs.
_TAKING_OVER_CYCLES = 1000
_TAKING_OVER_FACTOR = 1.1


class Room:
    """Deals out the Cube's memories to the products of a chain."""

    def __init__(self, chip: Chip, products: int) -> None:
        self.chip, self._products, self._waiting = chip, products, products
        self._left = chip.memories["L1"]
        self.held = 0  # The bytes of L1 that stay through all blocks.

    def best(self, schedule: Schedule, label: str, extents: Tile, sizes: Sizes) -> tuple[Job, Tiling]:
        """A product takes an even share of what is left, or all of it for as long as it runs."""
        share = self._left // self._waiting * self._products
        whole = self.chip.memories["L1"] * 3 // 4 - self.held
        job, found = attached_job(schedule, label, extents, sizes, self.chip), []
        for products, level1 in {1: whole, self._products: share}.items():
            chip = replace(self.chip, memories=FrozenMap({**self.chip.memories, "L1": level1}))
            own = job and replace(job, work=replace(job.work, products=products, is_chained=True))
            if own and (tilings := attached_tilings(own, chip)):
                cycles = tilings[0][0].steady / products  # The estimate is for that many alike.
                if products < self._products:
                    cycles = cycles * _TAKING_OVER_FACTOR + _TAKING_OVER_CYCLES
                found.append((cycles, own, tilings[0][1]))
        if not found:
            raise ScheduleError(f'No tile of "{label}" fits the Cube')
        _, job, tiling = min(found, key=lambda each: each[0])
        self._left -= min(bytes_in_l1(job.work, tiling), self._left // self._waiting)
        self._waiting -= 1
        return job, tiling


def vectorize(schedule: Schedule, label: str, extents: Mapping[Variable, int], outer: str | None) -> None:
    """All loops of more than one iteration, but for `outer`."""
    nest = schedule._plan.nest(label)
    single, long = (
        [
            nest.names[loop]
            for loop in nest.loops
            if (extents.get(loop) == 1) == wanted and nest.names[loop] != outer
        ]
        for wanted in (True, False)
    )
    if long:
        schedule[label].reorder(*([outer] if outer else []), *single, *long).vectorize(*long)
