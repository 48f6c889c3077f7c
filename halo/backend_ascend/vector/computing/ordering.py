"""Orders an expression's instructions so that independent ones stand together and share a barrier."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from halo.backend_ascend.vector.computing.liveness import is_instruction, operands_of
from halo.lang.nodes import Node, walk

_LOOKAHEAD = 12  # Instructions.


def interleaved(roots: Sequence[Node], nbytes: Callable[[Node], int], spare: int) -> list[Node]:
    """The nodes under `roots`, operands first, holding at most `spare` bytes more than depth first does."""
    steps = [node for node in walk(roots) if is_instruction(node)]
    needs = {step: [each for each in operands_of(step) if is_instruction(each)] for step in steps}
    sizes = {step: nbytes(step) for step in steps}
    readers = Counter(operand for step in steps for operand in needs[step])

    def changes(following: Sequence[Node]) -> Iterator[int]:
        """The bytes that each of the next steps adds. A result can take the place of an operand that dies."""
        seen: Counter[Node] = Counter()
        for step in following:
            seen.update(needs[step])
            yield sizes[step] - sum(sizes[each] for each in set(needs[step]) if seen[each] == readers[each])

    room = max(itertools.accumulate(changes(steps)), default=0) + spare
    done: set[Node] = set()
    batch: set[Node] = set()
    for position in range(len(steps)):
        if not batch.isdisjoint(needs[steps[position]]):
            window = steps[position : position + _LOOKAHEAD]
            peaks = itertools.accumulate(itertools.accumulate(changes(window)), max)
            for distance, (step, peak) in enumerate(zip(window[1:], peaks, strict=False), 1):
                if done.issuperset(needs[step]) and peak + sizes[step] <= room:
                    steps[position : position + distance + 1] = step, *window[:distance]
                    break
            else:
                done |= batch
                batch = set()
        batch.add(steps[position])
        room -= next(changes([steps[position]]))
        readers.subtract(needs[steps[position]])
    return list(walk([*steps, *roots]))
