"""The arrays that a tuner is given, because addresses or loop bounds depend on them."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from halo.autoschedule.target import Sizes, Target
from halo.errors import ArgumentError, suggest
from halo.lang.arguments import Arguments, bind
from halo.lang.indexing import leaves
from halo.lang.nodes import Node, Size, Tensor
from halo.lang.pipeline import Pipeline


class Inputs:
    """Raises if `given` does not suit the algorithm. `target` has the sizes that it settles for guesses."""

    def __init__(self, given: Mapping[str, Any], pipeline: Pipeline, target: Target) -> None:
        self._given, self._pipeline = given, pipeline
        self.target, self.digest = target, ""
        if not given:
            return
        settled = frozenset().union(*map(self._sizes_of, given))
        bound = self._bound(settled, target)
        found = {size: bound.values[size] for size in settled & target.guessed}
        self.target = Target.of(pipeline, target.chip, {**target.typical, **found})
        digest = hashlib.sha256()
        for name in sorted(given):
            each = pipeline.arguments[name]
            if isinstance(each, Tensor):
                digest.update(ascii((name, bound.arrays[each].shape)).encode() + bound.arrays[each].tobytes())
            else:
                digest.update(ascii((name, bound.values[each])).encode())
        self.digest = f":{digest.hexdigest()[:16]}"

    def at(self, point: Sizes) -> dict[str, Any]:
        """The arguments at `point`: its sizes, and those of the inputs that are of these sizes."""
        sizes = {size.name: point[size] for size in self._pipeline.sizes}
        arguments: dict[str, Any] = {}
        for name, value in self._given.items():
            with suppress(ArgumentError):
                bind(self._pipeline, {name: value, **sizes}, partial=True)
                arguments[name] = value
        return arguments | sizes

    def _sizes_of(self, name: str) -> frozenset[Node]:
        arguments = self._pipeline.arguments
        if name not in arguments:
            raise ArgumentError(
                f'inputs names "{name}", which is not an argument', suggest(str(name), arguments)
            )
        each = arguments[name]
        if isinstance(each, Tensor):
            return frozenset().union(*map(leaves, each.shape or ()))
        return frozenset([each] if isinstance(each, Size) else [])

    def _bound(self, settled: frozenset[Node], target: Target) -> Arguments:
        """A shape such as (H - 1) // 2 does not settle H, so the typical sizes are tried first."""
        for point in target.points:
            with suppress(ArgumentError):
                return self._bind(point, settled & target.guessed)
        return self._bind(target.points[-1], settled)

    def _bind(self, point: Sizes, without: frozenset[Node]) -> Arguments:
        sizes = {size.name: point[size] for size in self._pipeline.sizes if size not in without}
        return bind(self._pipeline, {**sizes, **self._given}, partial=True)
