"""How many rows a chain takes at a time, and about how long it then runs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from halo.autoschedule.cube.chains.finding import MOST_ROWS, Chain
from halo.autoschedule.cube.costs import launch_cycles, streaming_cycles
from halo.autoschedule.cube.products import product_candidates
from halo.autoschedule.target import Sizes
from halo.backend_ascend.cube.products import FRACTAL
from halo.backend_ascend.program import BYTES
from halo.chips import Chip
from halo.lang.nodes import Variable
from halo.schedule.schedule import Schedule

Tile = Mapping[Variable, int]

_ROW_TILES = (MOST_ROWS, 128, 64, 32, 16)
_ENOUGH_ROWS = 64  # Past these a second loop adds little, and a product may take the shorter as its rows.
_ACCUMULATOR_SHARE = 3  # A Vector core's half of the running result may fill this fraction of UB.
_RING_BYTES = 6  # For each score: a float32 on its way to the Vector cores, and a float16 on its way back.
_VECTOR_CYCLES = 1 / 10  # For each score, of the two Vector cores together.


def ranked_tiles(chain: Chain, chip: Chip) -> list[tuple[float, Tile]]:
    found = [(_cycles(chain, tile, chip), tile) for tile in _tiles(chain, chip)]
    return sorted(found, key=lambda each: each[0])


def _tiles(chain: Chain, chip: Chip) -> Iterator[Tile]:
    """Rows come from the longest loop first, so that a tile is a few long runs."""
    extents, seen = chain.host.extents, []
    columns = {loop: extents[loop] for loop in chain.columns}
    for wanted in _ROW_TILES:
        tile, left = dict(columns), wanted
        for loop in sorted(chain.rows, key=lambda loop: -min(extents[loop], chain.rows[loop])):
            limit = chain.rows[loop]
            if limit < MOST_ROWS:
                tile[loop] = max(each for each in range(1, limit + 1) if limit % each == 0 and each <= left)
            elif loop in chain.host.bounded:
                tile[loop] = min(left, extents[loop])
            else:
                tile[loop] = min(left, max(FRACTAL, 1 << (extents[loop] - 1).bit_length()))
            left = 1 if tile[loop] >= _ENOUGH_ROWS else left // tile[loop]
        if chain.by_blocks:
            fits = math.prod(tile.values()) * 4 // 2 * _ACCUMULATOR_SHARE <= chip.memories["UB"]
        else:  # Two places in each ring, all in L2.
            rings = 2 * chip.cube_cores * chain.rows_in(tile) * extents[chain.axis] * _RING_BYTES
            fits = rings <= chip.memories["L2"] // 2
        if tile not in seen and (fits or wanted == min(_ROW_TILES)):
            seen.append(tile)
            yield tile


def shared_bytes(chain: Chain) -> float:
    """The size of the operands that every tile of rows reads."""
    rows = math.prod(
        min(chain.host.extents[loop], math.inf if most == MOST_ROWS else most)
        for loop, most in chain.rows.items()
    )
    sizes = (
        math.prod(each.loops.extents.values()) * BYTES[each.values[0].dtype]
        for each in chain.products.values()
    )
    return sum(sizes) / rows


def pieces_of(chain: Chain, tile: Tile, chip: Chip) -> int:
    """Into how many pieces the host's reduction is cut, so that all cores have the same work."""
    return chip.cube_cores // math.gcd(_tasks(chain, tile), chip.cube_cores) if chain.step > 1 else 1


def _tasks(chain: Chain, tile: Tile) -> int:
    return math.prod(-(-chain.host.extents[loop] // tile.get(loop, 1)) for loop in chain.free)


def _all_rows(chain: Chain) -> int:
    return math.prod(chain.host.extents[loop] for loop in chain.free if loop not in chain.columns)


def _cycles(chain: Chain, tile: Tile, chip: Chip) -> float:
    """The rounds of tiles, each bound by the Cube or by fetching the other operands once more."""
    tasks, pieces, rows = _tasks(chain, tile), pieces_of(chain, tile, chip), chain.rows_in(tile)
    elements: float = sum(math.prod(each.loops.extents.values()) for each in chain.products.values())
    elements /= _all_rows(chain)
    multiplying = elements * -(-rows // FRACTAL) / FRACTAL**2
    fetching = elements * 2 / chip.paths["gm_to_l1_nz"].bytes_per_cycle
    rounds = -(-tasks * pieces // chip.cube_cores)
    launch = launch_cycles(chip, min(tasks, chip.cube_cores), mixed=True)
    if chain.by_blocks:
        return launch + rounds * (2 * multiplying + fetching) / pieces
    # Nothing overlaps within a task, so the first of each core takes the sum of its parts.
    scores, cores = rows * chain.host.extents[chain.axis], min(tasks, chip.cube_cores)
    storing = scores * 4 / chip.paths["l0c_to_gm"].bytes_per_cycle
    shared = (elements + scores * _RING_BYTES) * 2 * cores / (chip.gm.l2_gb_s * 1000 / chip.clock_mhz)
    handovers = 3 * (chip.sync.cross_core_cycles + 2 * chip.paths["gm_to_ub"].latency_cycles)
    cube, vector = max(multiplying + storing / 2, fetching), scores * _VECTOR_CYCLES
    return launch + cube + vector + handovers + (rounds - 1) * max(cube, vector, shared, handovers)


def cycles_apart(schedule: Schedule, chain: Chain, sizes: Sizes, chip: Chip) -> float:
    """Each product in a launch of its own, and one between them for the Vector stages."""
    scores = _all_rows(chain) * chain.host.extents[chain.axis]
    in_l2 = scores * _RING_BYTES <= chip.memories["L2"] // 2
    total = streaming_cycles(scores * _RING_BYTES, chip, chip.gm.l2_gb_s if in_l2 else chip.gm.hbm_gb_s / 2)
    total += scores * _VECTOR_CYCLES / chip.cube_cores
    for reading in chain.products.values():
        alone = product_candidates(schedule, reading.loops, sizes, chip)
        total += alone[0].cycles if alone else math.inf
    return total
