"""Orders an expression's instructions so that independent ones stand together and share a barrier."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from halo.backend_ascend.vector.liveness import is_instruction, operands_of
from halo.lang.nodes import Node, walk

_LOOKAHEAD = 12  # Instructions.


def interleaved(roots: Sequence[Node], nbytes: Callable[[Node], int], spare: int) -> list[Node]:
    """The nodes under `roots`, operands first, holding at most `spare` bytes more than depth first does."""
    steps = [node for node in walk(roots) if is_instruction(node)]
    needs = {step: [each for each in operands_of(step) if is_instruction(each)] for step in steps}
    sizes = {step: nbytes(step) for step in steps}
    held = _held(steps, needs, sizes)
    budget = max(held, default=0) + spare
    done: set[Node] = set()
    batch: set[Node] = set()
    for position in range(len(steps)):
        if not batch.isdisjoint(needs[steps[position]]):
            for later in range(position + 1, min(position + _LOOKAHEAD, len(steps))):
                step = steps[later]
                if done.issuperset(needs[step]) and max(held[position:later]) + sizes[step] <= budget:
                    steps.insert(position, steps.pop(later))
                    held = _held(steps, needs, sizes)
                    break
            else:
                done, batch = done | batch, set()
        batch.add(steps[position])
    return list(walk([*steps, *roots]))


def _held(steps: Sequence[Node], needs: dict[Node, list[Node]], sizes: dict[Node, int]) -> list[int]:
    """The bytes that are held after each step. A result can take the place of an operand that dies."""
    last = {operand: position for position, step in enumerate(steps) for operand in needs[step]}
    changes = [sizes[step] for step in steps]
    for operand, position in last.items():
        changes[position] -= sizes[operand]
    return list(itertools.accumulate(changes))
