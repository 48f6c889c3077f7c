"""What a core learns of its own pipes from the other kind of core, which then needs no flag."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from halo.backend_ascend.program import Assign, Call, Statement
from halo.backend_ascend.sync.accesses import PIPES, SCALAR
from halo.backend_ascend.sync.flags import EARLY_WAIT, SET, Flag, Plan
from halo.lang.indexing import constant, is_op


def round_trips(plan: Plan) -> Iterator[Flag]:
    """The flags that the turns of rings amount to, where a loop's body has a whole turn.

    A turn waits for one of a pair of cross-core flags, sets the other and moves its slot on. The other
    side passes a place back only after it was given it, so the wait follows the set of a whole ring ago.
    """
    waits: dict[int | None, int] = {}
    statements = [step.statements[0] for step in plan.steps]
    for position, (statement, following) in enumerate(itertools.pairwise(statements)):
        if not isinstance(statement, Call) or not statement.name.startswith("CrossCore"):
            continue
        flag = constant(statement.args[0])  # type: ignore[arg-type]
        if statement.name == "CrossCoreWaitFlag":
            waits[flag] = position
        elif flag is not None and flag ^ 1 in waits and (places := _places(following)):
            wait_at = waits.pop(flag ^ 1) + 1, EARLY_WAIT
            yield Flag(plan, PIPES.index(statement.pipe), SCALAR, (position, SET), wait_at, places)


def _places(step: Statement) -> int | None:
    """Of the ring whose slot `step` moves on. A ring of one place has no slot."""
    if not isinstance(step, Assign) or step.declares or not is_op(step.value, "mod"):
        return None
    return constant(step.value.args[1])
