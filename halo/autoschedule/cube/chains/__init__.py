"""Schedules for chains like attention, in which products and Vector stages take turns on a tile of rows.

A chain ends in a host: a reduction over blocks, at whose loop all else is computed, or a last product,
which takes whole rows. Either way nothing between the first product and the host is ever stored whole.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from halo.autoschedule.cube.chains.finding import chain_of
from halo.autoschedule.cube.chains.giving import give_chain
from halo.autoschedule.cube.chains.tiles import cycles_apart, ranked_tiles
from halo.autoschedule.cube.loops import Loops
from halo.autoschedule.target import Candidate, Sizes
from halo.chips import Chip
from halo.lang.nodes import Variable
from halo.schedule.algorithm.graph import quoted
from halo.schedule.facts import Facts
from halo.schedule.schedule import Schedule


def chain_candidates(
    schedule: Schedule, host: Loops, sizes: Sizes, chip: Chip, facts: Facts
) -> Iterator[Candidate]:
    chain = chain_of(schedule, host, sizes, chip, facts)
    if chain is None:
        return
    apart = math.inf if chain.by_blocks else cycles_apart(schedule, chain, sizes, chip)
    products = " and ".join(f"{quoted(label)}" for label in reversed(list(chain.products)))
    for cycles, tile in ranked_tiles(chain, chip):

        def give(schedule: Schedule, tile: Mapping[Variable, int] = tile) -> None:
            give_chain(schedule, chain, tile, sizes, chip, facts)

        rows = f"{chain.rows_in(tile)} rows at a time"
        note = f"{quoted(chain.sink)} takes {rows} through {products} in one launch"
        if cycles < apart:
            yield Candidate(cycles, note, give)
