"""Takes the code for empty reductions off the path that other sizes take."""

from __future__ import annotations

from halo.backend_ascend.program import Block, If, Loop, Routine, Statement
from halo.backend_ascend.program.rewriting import instantiate
from halo.backend_ascend.program.traversal import on_sides, statements_in
from halo.lang.indexing import at_most, leaves
from halo.lang.nodes import Node, Size
from halo.schedule.facts import Facts


def unswitch(routine: Routine, facts: Facts) -> Routine:
    """Decide once, around the whole program, a condition on sizes that leaves an inner loop empty.

    Inside the loops it would be waited for at every iteration, taken or not. The copy for the empty case
    loses that loop in `settle_control`. Must run before `flatten_scopes`, which gives it its own buffers.
    """

    def split(block: Block) -> Block:
        outer = (each for each in statements_in(block) if isinstance(each, Loop) and each.parallel)
        inner = [each for loop in outer for each in statements_in(loop.body)]
        for choice in inner:
            if (
                isinstance(choice, If)
                and not choice.otherwise
                and _empties_a_loop(choice.condition, inner, facts)
            ):
                return (If(choice.condition, instantiate(block, {}), block),)
        return block

    return on_sides(routine, split)


def _empties_a_loop(condition: Node, statements: list[Statement], facts: Facts) -> bool:
    sizes = leaves(condition)
    if not sizes or not all(isinstance(leaf, Size) for leaf in sizes) or facts.holds(condition):
        return False
    loops = (
        each for each in statements if isinstance(each, Loop) and each.stage and leaves(each.stop) & sizes
    )
    taken = facts.assuming(condition)
    return any(taken.holds(at_most(loop.stop, loop.start)) for loop in loops)
