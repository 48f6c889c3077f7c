"""Evaluating a whole pipeline, one `Func` after another."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from halo.lang import dtypes
from halo.lang.arguments import Arguments
from halo.lang.nodes import Tensor
from halo.lang.pipeline import Pipeline, producers
from halo.reference import regions
from halo.reference.arithmetic import Arithmetic, rounded
from halo.reference.definitions import run_definition
from halo.reference.evaluator import Evaluator
from halo.reference.program import Program
from halo.reference.storage import Box, Storage
from halo.reference.values import Operand, Value, dense

_LARGE = 2**27  # Bytes. A larger intermediate is kept only if it is hardly more than what it is made from.


def evaluate(pipeline: Pipeline, arguments: Arguments, arithmetic: Arithmetic) -> list[Value]:
    """The outputs, each in its own type."""
    with np.errstate(all="ignore"):
        return _Stages(pipeline, arguments, arithmetic).run()


class _Stages:
    def __init__(self, pipeline: Pipeline, arguments: Arguments, arithmetic: Arithmetic) -> None:
        self.pipeline, self.arguments = pipeline, arguments
        self.evaluator = Evaluator(arithmetic, arguments.values)
        self.regions = regions.needed_regions(pipeline, arguments)
        self.producers = {tensor: producers(tensor) for tensor in pipeline.funcs}
        for tensor in (*pipeline.inputs, *pipeline.funcs):
            if tensor.shape is not None:
                self.evaluator.boxes[tensor] = tuple(map(range, arguments.shape(tensor)))
        for tensor in pipeline.inputs:
            self.evaluator.stored[tensor] = Storage(
                tensor.dtype, self.evaluator.boxes[tensor], arguments.arrays[tensor]
            )

    def run(self) -> list[Value]:
        stored = self.evaluator.stored
        for tensor in self.pipeline.funcs:
            if not self._is_kept(tensor):
                self._compute_on_demand(tensor)
        kept = [tensor for tensor in self.pipeline.funcs if tensor not in self.evaluator.on_demand]
        last_reader = {source: tensor for tensor in kept for source in self._sources(tensor)}
        for tensor in kept:
            self._compute(tensor, regions.as_box(tensor, self.regions[tensor]))
            for source in self._sources(tensor):
                if last_reader[source] is tensor and source not in self.pipeline.outputs:
                    del stored[source]
        outputs = [stored[tensor].elements for tensor in self.pipeline.outputs]
        for output in outputs:
            if self.evaluator.arithmetic.is_exact and output.flag is not None and output.flag.any():
                raise self.evaluator.faults.error(output.flag)
        return outputs

    def _sources(self, tensor: Tensor) -> Iterator[Tensor]:
        """The stored tensors that computing `tensor` reads."""
        seen, pending = set(), list(self.producers[tensor])
        while pending:
            source = pending.pop()
            if source not in seen:
                seen.add(source)
                if source in self.evaluator.on_demand:
                    pending += self.producers[source]
                else:
                    yield source

    def _bytes(self, tensor: Tensor) -> float:
        if tensor not in self.regions:
            return self.arguments.arrays[tensor].nbytes
        lengths = [max(0, greatest - least + 1) for least, greatest in self.regions[tensor]]
        return math.prod(lengths) * dtypes.itemsize(tensor.dtype)

    def _is_kept(self, tensor: Tensor) -> bool:
        if tensor in self.pipeline.outputs or (tensor.shape is not None and len(tensor.definitions) > 1):
            return True
        if not regions.is_bounded(self.regions[tensor]):
            return False
        return self._bytes(tensor) <= max(_LARGE, 8 * sum(map(self._bytes, self._sources(tensor))))

    def _compute(self, tensor: Tensor, box: Box) -> Storage:
        start = None if tensor.inplace is None else np.array(self.arguments.arrays[tensor.inplace], order="C")
        storage = self.evaluator.stored[tensor] = Storage(tensor.dtype, box, start)
        for definition in tensor.definitions:
            run_definition(self.evaluator, tensor, definition, storage)
        return storage

    def _compute_on_demand(self, tensor: Tensor) -> None:
        if len(tensor.definitions) == 1:
            source = functools.partial(self._at_points, tensor, Program([tensor.definitions[0].value]))
        else:
            source = functools.partial(self._in_box, tensor)
        self.evaluator.on_demand[tensor] = source

    def _at_points(self, tensor: Tensor, program: Program, indices: Sequence[Operand]) -> Value:
        (value,) = self.evaluator.run(
            program, dict(zip(tensor.definitions[0].variables, indices, strict=True))
        )
        result = dense(value)
        if tensor.dtype != "float32":  # The definition ends in a cast to any other type.
            return result
        return Value(
            rounded(result.lo, "float32"),
            None if result.exact else rounded(result.hi, "float32"),
            result.flag,
        )

    def _in_box(self, tensor: Tensor, indices: Sequence[Operand]) -> Value:
        wanted = tuple((int(dense(index).lo.min()), int(dense(index).hi.max())) for index in indices)
        storage = self._compute(
            tensor, regions.as_box(tensor, regions.complete(tensor, wanted, self.arguments))
        )
        del self.evaluator.stored[tensor]
        return storage.read(indices)
