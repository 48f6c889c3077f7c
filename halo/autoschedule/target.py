"""What a kernel is to be fast at: a chip, and some values of its run-time sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from halo.chips import Chip
from halo.errors import ArgumentError, suggest
from halo.lang.arguments import evaluate
from halo.lang.indexing import leaves
from halo.lang.nodes import Node
from halo.lang.pipeline import Pipeline
from halo.lang.tensors import LARGEST_EXTENT

if TYPE_CHECKING:
    from halo.schedule.schedule import Schedule

Sizes = Mapping[Node, int]

_MOST_POINTS = 16
_GUESSED_ELEMENTS = 1 << 24  # In the largest tensor, where no sizes are given.


@dataclass(frozen=True)
class Candidate:
    """One way to schedule some stages. `give` gives its directives; `note` is a line for `explain`."""

    cycles: float
    note: str
    give: Callable[[Schedule], None]


@dataclass(frozen=True)
class Target:
    """Each of `points` has a value for every size. `typical` is what the user said of them."""

    chip: Chip
    points: tuple[Sizes, ...]
    typical: Mapping[Node, Sequence[int]]

    @classmethod
    def of(cls, pipeline: Pipeline, chip: Chip, typical: Mapping[Any, Any] | None) -> Target:
        given = _given_values(pipeline, typical)
        last = math.prod(map(len, given.values())) - 1
        spread = sorted({last * n // (_MOST_POINTS - 1) for n in range(_MOST_POINTS)})
        points = tuple(_with_guesses(pipeline, _combination(given, n)) for n in spread)
        return cls(chip, points, given)

    @property
    def guessed(self) -> frozenset[Node]:
        return frozenset(self.points[-1]).difference(self.typical)


def _given_values(pipeline: Pipeline, typical: Mapping[Any, Any] | None) -> dict[Node, Sequence[int]]:
    form = 'It maps names of sizes to numbers, as in {"T": [1, 64, 8192]}.'
    if typical is not None and not isinstance(typical, Mapping):
        raise ArgumentError(f"typical cannot be {typical!r:.80}", form)
    sizes = {size.name: size for size in pipeline.sizes}
    given: dict[Node, Sequence[int]] = {}
    for key, values in (typical or {}).items():
        name = str(getattr(key, "name", key))
        if name not in sizes:
            raise ArgumentError(
                f'typical names "{name}", which is not a size of this algorithm', suggest(name, sizes)
            )
        listed = [whole_number(each) for each in (values if np.iterable(values) else [values])]
        valid = [each for each in listed if each is not None and 0 <= each <= LARGEST_EXTENT]
        if not valid or len(valid) < len(listed):
            raise ArgumentError(f'typical cannot give "{name}" the values {values!r:.80}', form)
        given[sizes[name]] = sorted(set(valid))
    return {size: given[size] for size in pipeline.sizes if size in given}


def whole_number(value: Any) -> int | None:
    try:
        return operator.index(value)
    except TypeError:
        return None


def _combination(given: Mapping[Node, Sequence[int]], number: int) -> dict[Node, int]:
    """Counted so that the last size changes fastest."""
    chosen = {}
    for size in reversed(list(given)):
        number, position = divmod(number, len(given[size]))
        chosen[size] = given[size][position]
    return {size: chosen[size] for size in given}


def _with_guesses(pipeline: Pipeline, given: dict[Node, int]) -> Sizes:
    """Sizes that are not given all get the power of two at which the largest tensor is a long stream."""
    shapes = [tensor.shape or () for tensor in (*pipeline.inputs, *pipeline.outputs)]
    guessed = [shape for shape in shapes if any(leaves(extent).difference(given) for extent in shape)]
    point = given
    for power in range(2, 25) if len(given) < len(pipeline.sizes) else ():
        point = {size: given.get(size, 1 << power) for size in pipeline.sizes}
        elements = (math.prod(evaluate(extent, point) for extent in shape) for shape in guessed)
        if max(elements, default=1 << 2 * power) >= _GUESSED_ELEMENTS:
            break
    return point
