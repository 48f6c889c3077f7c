"""What a core learns of its own pipes from the other kind of core, which then needs no flag."""

from __future__ import annotations

from collections.abc import Iterator

from halo.backend_ascend.program import Call, Lags, cross_core_flag
from halo.backend_ascend.sync.accesses import PIPES, SCALAR
from halo.backend_ascend.sync.flags import EARLY_WAIT, SET, Flag, Plan


def round_trips(plan: Plan, lags: Lags) -> Iterator[Flag]:
    """The flags that the turns of rings amount to, where a loop's body has a whole turn.

    A turn waits for one of a pair of cross-core flags and sets the other. The other side passes a place
    back only after it was given it, so the wait follows the set of a whole ring ago.
    """
    waits: dict[int, int] = {}
    for position, statement in enumerate(step.statements[0] for step in plan.steps):
        if not (isinstance(statement, Call) and (found := cross_core_flag(statement))):
            continue
        flag, is_wait = found
        if is_wait:
            waits[flag] = position
        elif flag ^ 1 in waits and (flag ^ 1, flag) in lags:
            wait_at, depth = (waits.pop(flag ^ 1) + 1, EARLY_WAIT), lags[flag ^ 1, flag] + 1
            yield Flag(plan, PIPES.index(statement.pipe), SCALAR, (position, SET), wait_at, depth)
