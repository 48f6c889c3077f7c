"""Finds the reads of global memory that no earlier iteration of a loop can change, though it writes there."""

from __future__ import annotations

from itertools import product

from halo.lang.indexing import any_of, equal, is_loaded, less, negate, poly
from halo.lang.nodes import Node, Tensor, Variable, substitute
from halo.schedule.facts import Facts
from halo.schedule.lowering.statements import Use, read_by, uses_of, written_by
from halo.schedule.tiles import Buffer, If, Loop, statements_in

_MOST_PAIRS = 12


def untouched_reads(loop: Loop, facts: Facts) -> frozenset[Tensor]:
    """The buffers that `loop` reads and writes, but where no iteration reads what an earlier one wrote."""
    if any(isinstance(each, If) and each.otherwise for each in statements_in(loop.body)):
        return frozenset()  # Only the Cube's passes make these, and `uses_of` does not look into them.
    both = (
        each for each in read_by(loop) & written_by(loop) if isinstance(each, Buffer) and each.memory == "GM"
    )
    return frozenset(each for each in both if _is_untouched(each, loop, facts))


def _is_untouched(buffer: Tensor, loop: Loop, facts: Facts) -> bool:
    uses = list(uses_of([buffer], loop.body))
    pairs = list(product([use for use in uses if use.is_write], [use for use in uses if not use.is_write]))
    return len(pairs) <= _MOST_PAIRS and all(_are_apart(write, read, loop, facts) for write, read in pairs)


def _are_apart(write: Use, read: Use, loop: Loop, facts: Facts) -> bool:
    later: dict[Node, Node] = {each.variable: Variable("later") for each in read.limits}
    later[loop.variable] = Variable("later")
    facts = facts.within(loop.variable, loop.start, loop.stop).within(
        later[loop.variable], loop.start, loop.stop
    )
    for use, names in ((write, {}), (read, later)):
        for limit in use.limits:
            assert limit.first is not None and limit.last is not None
            variable, first, last = substitute([limit.variable, limit.first.node, limit.last.node], names)
            if is_loaded(first) or is_loaded(last):
                return False
            facts = facts.within(variable, first, poly(last) + 1)
    places = zip(write.element.args, substitute(read.element.args, later), strict=True)
    apart = [negate(equal(*pair)) for pair in places if not any(map(is_loaded, pair))]
    return facts.assuming(less(loop.variable, later[loop.variable])).holds(any_of(apart))
