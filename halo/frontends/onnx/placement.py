"""Decides whether a node's result becomes a stage, and in which type and order of axes it is stored."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from halo.frontends.common import MOST_NESTED_VIEWS
from halo.frontends.onnx.call import TRANSLATIONS, Call
from halo.frontends.onnx.flow import Flow, only_moves
from halo.frontends.onnx.values import Computed, Known
from halo.ops import views
from halo.ops.core import Tensor, View, store

Order = tuple[int, ...]


class Placement:
    def __init__(self, flow: Flow, values: Mapping[str, View], precision: str, fuse: bool) -> None:
        self._flow, self._values, self.precision, self._fuse = flow, values, precision, fuse
        self._copies: dict[tuple[str, str, bool], Computed] = {}

    def narrow(self, dtype: str) -> str:
        return self.precision if dtype == "float32" else dtype

    def place(self, call: Call, name: str, result: View) -> Computed:
        """What the tensor `name`, which `call` computes, stands for from now on."""
        operands = [each for each in call.inputs if isinstance(each, Computed)]
        depth = 1 + sum(each.depth for each in operands)
        if name in self._flow.outputs:
            return _stored(name, result, result.dtype, None)
        if TRANSLATIONS[call.operator].kind == "view" and depth <= MOST_NESTED_VIEWS:
            return _viewed(call, result, operands[0] if operands else None, depth)
        nodes = (*(node for each in operands for node in each.unfinished), call.name)
        order = self._order(call, name, result, operands)
        if depth <= MOST_NESTED_VIEWS and self._is_finished_by_reader(call, name, result):
            last = order == _channels_last(len(result.shape))
            return Computed(
                result, result.dtype, stored="", channels_last=last, depth=depth, unfinished=nodes
            )
        return _stored("+".join(nodes), result, self._type_of(name, result), order)

    def joined(self, call: Call, parts: View, order: Order, join: Callable[[Tensor], View]) -> Computed:
        """The result of `call`, which `join` makes of `parts` without a copy once they lie in `order`."""
        stored = _stored(call.name, parts, self._type_of(call.node.output[0], parts), order)
        return Computed(join(stored), parts.dtype, stored=stored.stored, depth=1)

    def copy(self, name: str, dtype: str, channels_last: bool) -> Computed:
        """A stage that holds the tensor in this type and layout. All who ask share one."""
        key, value = (name, dtype, channels_last), self._values[name]
        if key not in self._copies:
            order = _channels_last(len(value.shape)) if channels_last else None
            suffix = "channels_last" if channels_last else dtype
            self._copies[key] = _stored(f"{name}_{suffix}", value, dtype, order)
        return self._copies[key]

    def _type_of(self, name: str, result: View) -> str:
        return self.narrow(result.dtype) if name in self._flow.between_layers else result.dtype

    def _is_finished_by_reader(self, call: Call, name: str, result: View) -> bool:
        """Whether all that reads it is a bias or an activation, which then makes one stage with it."""
        reader = self._flow.only_reader(name)
        if not self._fuse or reader is None or only_moves(reader) or only_moves(call.node):
            return False
        others = [self._values.get(each) for each in reader.input if each and each != name]
        return (
            TRANSLATIONS[reader.op_type].kind == "pointwise"
            and TRANSLATIONS[call.operator].kind in ("product", "window", "pointwise")
            and all(isinstance(each, Known) and _fits_in(each.shape, result.shape) for each in others)
        )

    def _order(self, call: Call, name: str, result: View, operands: Sequence[Computed]) -> Order | None:
        """The order in which the result's axes are stored, if not their own."""
        rank, kind = len(result.shape), TRANSLATIONS[call.operator].kind
        carried = any(each.channels_last and len(each.shape) == rank for each in operands)
        if call.operator == "Conv" or (carried and kind in ("pointwise", "window")):
            return _channels_last(rank)
        reader = self._flow.only_reader(name)
        attends = call.operator in ("MatMul", "Attention")
        if attends and reader is not None and reader.op_type == "Transpose":
            order = _permutation(reader, rank)  # Attention's heads are then joined without a copy.
            return order if sorted(order) == list(range(rank)) and order[-1] == rank - 1 else None
        return None


def _fits_in(shape: Sequence[Any], larger: Sequence[Any]) -> bool:
    pairs = zip(reversed(shape), reversed(larger), strict=False)
    return len(shape) <= len(larger) and all(extent in (1, other) for extent, other in pairs)


def _channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def _permutation(transpose: Any, rank: int) -> Order:
    given = (tuple(each.ints) for each in transpose.attribute if each.name == "perm")
    return next(given, tuple(reversed(range(rank))))


def _viewed(call: Call, result: View, source: Computed | None, depth: int) -> Computed:
    if source is None:
        return Computed(result, result.dtype, stored="", depth=depth)
    if call.operator == "Transpose":
        dense = source.order == _permutation(call.node, len(source.shape))
    else:
        dense = source.dense and call.operator not in ("Expand", "Tile")
    last = source.channels_last and call.operator in ("Pad", "Slice", "Split")
    return Computed(result, result.dtype, stored=source.stored, channels_last=last, dense=dense, depth=depth)


def _stored(name: str, value: View, dtype: str, order: Order | None) -> Computed:
    narrowed = View(value.shape, dtype, lambda *i: value[i])
    if order is None:
        return Computed(store(name, narrowed), value.dtype, stored=dtype)
    logical = views.transposed(store(name, views.transposed(narrowed, order)), np.argsort(order).tolist())
    long_axes = [axis for axis in order if value.shape[axis] != 1]
    last, dense = order == _channels_last(len(order)), long_axes == sorted(long_axes)
    return Computed(logical, value.dtype, stored=dtype, order=order, channels_last=last, dense=dense)
