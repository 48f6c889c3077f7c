"""The back end's passes, in order. Each makes a new routine of the last, and can be printed by its name."""

from __future__ import annotations

from collections.abc import Iterator

from halo.backend_ascend.memory import plan_memory
from halo.backend_ascend.passes.cleanup import (
    distinguish_variables,
    flatten_scopes,
    remove_dead_code,
    settle_control,
)
from halo.backend_ascend.passes.hoisting import hoist_invariants
from halo.backend_ascend.passes.loads import name_loads
from halo.backend_ascend.passes.overwriting import replaceable_operands, work_in_place
from halo.backend_ascend.passes.pipelining import count_copies, overlap_copies
from halo.backend_ascend.passes.prefetching import prefetch
from halo.backend_ascend.passes.rotation import rotate_buffers
from halo.backend_ascend.passes.sharing import share_results
from halo.backend_ascend.passes.streaming import bypass_l2
from halo.backend_ascend.passes.subexpressions import name_subexpressions
from halo.backend_ascend.passes.unswitching import unswitch
from halo.backend_ascend.program import Routine
from halo.backend_ascend.sync import synchronize
from halo.chips import Chip
from halo.errors import CapacityError
from halo.schedule.facts import Facts

Stages = dict[str, Routine]
_SMALL_BYTES = 4096  # Of a buffer that is hoisted even where the large ones do not fit.


def lower(selected: Routine, chip: Chip, facts: Facts, *, until_planned: bool = False) -> Stages:
    """The routine after each pass. With `until_planned`, only as far as shows that it fits."""
    stages = {"selection": selected}
    routine = stages["unswitching"] = unswitch(selected, facts)
    routine = stages["scopes"] = distinguish_variables(flatten_scopes(routine))
    routine = stages["loads"] = name_loads(routine)
    routine = stages["control"] = settle_control(count_copies(routine), facts)
    routine = stages["dead code"] = remove_dead_code(routine)
    for stages["sharing"], stages["hoisting"] in _savings(routine):
        routine = stages["streaming"] = bypass_l2(stages["hoisting"], chip)
        routine = stages["pipelining"] = overlap_copies(routine)
        routine = stages["prefetch"] = prefetch(routine, chip)
        try:
            routine = stages["memory"] = plan_memory(routine, chip, avoid_conflicts=not until_planned)
            break
        except CapacityError as error:
            overflow = error
    else:
        raise overflow
    if not until_planned:
        routine = stages["synchronisation"] = synchronize(routine, facts)
        routine = stages["rotation"] = rotate_buffers(routine)
        stages["subexpressions"] = name_subexpressions(routine)
    return stages


def _savings(routine: Routine) -> Iterator[tuple[Routine, Routine]]:
    """`routine` after sharing and after hoisting. Both hold buffers longer, so next come those without."""
    tried = []
    for start in _sharings(routine):
        tried.append((start, hoist_invariants(start)))
        yield tried[-1]
    plain, hoisted = tried[-1]
    if (hoisted.vector, hoisted.cube) != (plain.vector, plain.cube):
        yield plain, hoist_invariants(plain, _SMALL_BYTES)
    for start, hoisted in tried:
        if (hoisted.vector, hoisted.cube) != (start.vector, start.cube):
            yield start, start


def _sharings(routine: Routine) -> Iterator[Routine]:
    """Sharing all results, then those that are not overwritten anyway, then none."""
    operands = replaceable_operands(routine.vector)
    shared, dropped = share_results(routine)
    yield work_in_place(shared, operands, dropped)
    if dropped:
        plain = work_in_place(routine, operands, {})
        fewer, still_dropped = share_results(plain)
        if 0 < len(still_dropped) < len(dropped):
            yield fewer
        yield plain
