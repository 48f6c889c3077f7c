"""What the name of a tensor stands for while a model is read."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import sympy

import halo
from halo.lang import dtypes
from halo.lang.expr import as_node
from halo.lang.nodes import Const, Node, Op, Size, walk
from halo.lang.simplify import fold
from halo.ops import views
from halo.ops.core import Tensor, View, plain

MOST_LISTED = 64  # Elements of a tensor that is followed one by one, as shapes are.


class Known(View):
    """A tensor whose elements are numbers now. Weights are big, so they are loaded at each use."""

    def __init__(self, name: str, shape: Sequence[int], dtype: str, load: Callable[[], np.ndarray]) -> None:
        super().__init__(shape, dtype, self._at)
        self.name, self.load = name, load
        self._bound: Tensor | None = None

    @classmethod
    def of(cls, name: str, array: np.ndarray) -> Known:
        return cls(name, array.shape, array.dtype.name, lambda: array)

    def _at(self, *indices: Any) -> Any:
        fixed = _constants(indices, self.shape)
        if fixed is not None:
            return self.load()[fixed]
        self._bound = self._bound or self._bind(self.load())
        return self._bound[indices]

    def _bind(self, array: np.ndarray) -> Tensor:
        flat = array.reshape(-1)
        bits = flat.view(f"u{flat.itemsize}")
        if flat.size and (bits == bits[0]).all():
            return View(self.shape, self.dtype, lambda *_: flat[0])
        if flat.size and dtypes.is_integer(self.dtype) and (flat == np.arange(flat.size)).all():
            # Positions: what they index is then read directly, instead of being gathered.
            return View(self.shape, self.dtype, lambda *i: views.ravel(i, self.shape))
        return halo.Constant(self.name, array)


class Listed(View):
    """A few expressions in sizes, such as a shape."""

    def __init__(self, shape: Sequence[int], dtype: str, items: Sequence[Any]) -> None:
        super().__init__(shape, dtype, self._at)
        self.items = list(items)

    def _at(self, *indices: Any) -> Any:
        fixed = _constants(indices, self.shape)
        if fixed is not None:
            return self.items[views.ravel(fixed, self.shape)]
        value = self.items[-1] if self.items else 0
        for number, item in enumerate(self.items[:-1]):
            value = halo.where(views.ravel(indices, self.shape) == number, item, value)
        return value


@dataclass(eq=False)
class Computed(View):
    """A tensor that exists only at run time. `dtype` is its type in the model."""

    source: Tensor
    dtype: str
    _: KW_ONLY
    stored: str  # Its type in memory, if it is there.
    order: tuple[int, ...] | None = None  # Of its axes in memory, if it is stored in another.
    channels_last: bool = False
    dense: bool = True  # Whether its elements lie in their logical order.
    depth: int = 0  # The number of views that one read of it goes through.
    unfinished: tuple[str, ...] = ()  # The nodes whose work its reader's stage is to do.

    def __post_init__(self) -> None:
        super().__init__(self.source.shape, self.dtype, lambda *i: self.source[i])


def _constants(indices: Sequence[Any], shape: Sequence[int]) -> tuple[int, ...] | None:
    nodes = [fold(as_node(index)) for index in indices]
    values = tuple(int(node.value) for node in nodes if isinstance(node, Const))
    inside = len(values) == len(shape) and all(
        0 <= value < extent for value, extent in zip(values, shape, strict=True)
    )
    return values if inside else None


def listed(name: str, shape: Sequence[int], dtype: str, elements: Sequence[Any]) -> Known | Listed:
    items = [halo.cast(simplified(element), dtype) for element in elements]
    numbers = [node.value for item in items if isinstance(node := as_node(item), Const)]
    if len(numbers) == len(items):
        return Known.of(name, np.array(numbers, dtypes.numpy_dtype(dtype)).reshape(shape))
    return Listed(shape, dtype, items)


def looks_negative(value: Any) -> bool:
    """A guess at the sign of an int or an expression in sizes, which the caller must then assume."""
    if isinstance(value, int):
        return value < 0
    constant, varying = value.as_coeff_Add()
    return bool(varying.is_nonpositive and constant <= 1)


def _choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition is sympy.true else otherwise if condition is sympy.false else None


_RULES: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "floordiv", "mod")},
    **{"lt": sympy.Lt, "le": sympy.Le, "eq": sympy.Eq, "ne": sympy.Ne, "min": sympy.Min, "max": sympy.Max},
    "cast": lambda x: x,
}
_LOGIC: dict[str, Callable[..., Any]] = {"and": sympy.And, "or": sympy.Or, "xor": sympy.Xor, "not": sympy.Not}


def simplified(element: Any) -> Any:
    """An int or an expression in sizes where `element` comes to one, such as `where(N == -1, 1, N)`."""
    root = fold(as_node(element))
    values: dict[Node, Any] = {}
    for node in walk([root]):
        values[node] = _in_sympy(node, [values[arg] for arg in node.args])
    value = values[root]
    if value is sympy.true or value is sympy.false:
        return bool(value)
    return halo.Expr(root) if value is None or root.dtype == "bool" else plain(value)


def _in_sympy(node: Node, operands: list[Any]) -> Any:
    if dtypes.is_float(node.dtype):
        return None
    if isinstance(node, Const | Size):
        return sympy.sympify(node.value) if isinstance(node, Const) else halo.dim(node.name)
    if not isinstance(node, Op):
        return None
    if node.name == "where":
        return _choose(*operands)
    if any(operand is None for operand in operands) or (
        node.name in ("floordiv", "mod") and operands[1] == 0
    ):
        return None
    if node.args[0].dtype != "bool":
        return _RULES[node.name](*operands) if node.name in _RULES else None
    if node.name == "cast":
        return _choose(operands[0], sympy.Integer(1), sympy.Integer(0))
    return _LOGIC[node.name](*operands)
