"""Views of a tensor that can be read at any index."""

from __future__ import annotations

import functools
from typing import Any

from halo.errors import AlgorithmError
from halo.lang import operations
from halo.lang.expr import Expr, Value, as_operand
from halo.lang.nodes import Node
from halo.lang.tensors import Readable


class _View(Readable):
    def __init__(self, source: Readable, function: str) -> None:
        if not isinstance(source, Readable) or isinstance(source, _View):
            raise AlgorithmError(
                f"{function} takes an Input or a Func, not {source!r}",
                f"Index the result: {function}(x)[i - 1].",
            )
        if source._tensor.shape is None:
            raise AlgorithmError(
                f'{function} needs to know where "{source.name}" ends', "Give the Func a shape."
            )
        self._source, self._tensor, self._extents = source, source._tensor, source._tensor.shape


class Padded(_View):
    def __init__(self, source: Readable, value: Value) -> None:
        super().__init__(source, "pad")
        self._value = as_operand(value)

    def __getitem__(self, key: Any) -> Expr:
        read = self._source[key]._node
        inside = []
        for index, extent in zip(read.args, self._extents, strict=True):
            inside += [operations.compare("le", 0, index), operations.compare("lt", index, extent)]
        condition = functools.reduce(
            functools.partial(operations.bitwise, "and"), inside, operations.literal(True)
        )
        return Expr(operations.where(condition, read, self._filler()))

    def _filler(self) -> Node:
        filler = operations.cast(self._value, self.dtype)
        if isinstance(self._value, Node) or operations.can_adapt(self._value, self.dtype):
            return filler
        if getattr(filler, "value", None) != self._value:
            raise AlgorithmError(f'"{self.name}" is {self.dtype}, so it cannot be padded with {self._value}')
        return filler


class Clamped(_View):
    def __getitem__(self, key: Any) -> Expr:
        nearest = []
        for index, extent in zip(self._indices(key), self._extents, strict=True):
            last = operations.arithmetic("sub", extent, 1)
            nearest.append(Expr(operations.arithmetic("min", operations.arithmetic("max", index, 0), last)))
        return self._source[nearest]


def pad(x: Readable, value: Value = 0) -> Readable:
    """`x`, with `value` at every index outside it."""
    return Padded(x, value)


def pad_edge(x: Readable) -> Readable:
    """`x`, with its nearest element at every index outside it."""
    return Clamped(x, "pad_edge")
