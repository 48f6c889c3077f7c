"""AKG's greedy tiling rule, reimplemented with halo's directives. It is not AKG.

The rule fills half of UB: from the outermost axis in, each axis gets its smallest tile until the rest fit
whole; that one gets the largest aligned size that fits; and a parallel axis shrinks if that occupies more
cores. It is given halo's own fusion, so only the tile sizes differ.
"""

import math
from dataclasses import replace

import halo
from halo import autoschedule, chips
from halo.autoschedule.draft import written
from halo.autoschedule.scheduler import assembled
from halo.autoschedule.vector.search import Search

_BLOCK_ELEMENTS = 16
_LEAST_BYTES_A_CORE = 256


def greedy_kernel(case):
    schedule, chip = halo.Schedule(case.outputs), chips.load("910B2")
    target = autoschedule.Target.of(schedule._pipeline, chip, case.typical)
    start = autoschedule.complete(schedule, schedule._pipeline, target, auto=True)
    budget = chip.memories["UB"] / 2
    while True:
        drafts = []
        for draft, steering in zip(start.drafts, start.steerings, strict=True):
            tilings = {each.group.root.label: _tiling(each, budget, chip) for each in draft.choices}
            drafts.append(written(draft, replace(steering, tilings=tilings)))
        try:
            return halo.build(case.outputs, assembled(start.outline, drafts))
        except halo.CapacityError as error:
            budget *= min(0.95, error.available / error.needed)
            if budget < 1024:
                raise


def _tiling(choice, budget, chip):
    search, root = Search(choice.group), choice.group.root
    sizes = [math.ceil(each) for each in search.typical_extents]
    axes = [n for n in range(len(sizes)) if not root.taps[n]]

    def fits(position, size):
        trial = replace(choice.tiling, sizes=(*sizes[:position], size, *sizes[position + 1 :]), depth=1)
        return search.choice(trial).estimate.ub_bytes <= budget

    for position in axes:
        step = _BLOCK_ELEMENTS if position == axes[-1] else 1
        whole, low, high = sizes[position], 1, -(-sizes[position] // step)
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if fits(position, middle * step) else (low, middle - 1)
        sizes[position] = min(whole, low * step)
        if fits(position, sizes[position]):
            break
    for position in (n for n in axes if root.spreadable[n]):
        whole = search.typical_extents[position]
        tiles = math.prod(
            math.ceil(search.typical_extents[n] / sizes[n])
            for n in axes
            if root.spreadable[n] and n != position
        )
        step = _BLOCK_ELEMENTS if position == axes[-1] else 1
        least = math.ceil(_LEAST_BYTES_A_CORE / 2 * sizes[position] / math.prod(sizes))
        wanted = max(least, math.ceil(whole / max(1, chip.vector_cores // tiles)))
        sizes[position] = min(sizes[position], -(-wanted // step) * step)
    return replace(choice.tiling, sizes=tuple(sizes), depth=2)
