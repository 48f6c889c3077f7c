"""`Expr`, the value that Python's operators build algorithms from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from halo.errors import AlgorithmError
from halo.lang import dtypes, operations, sizes
from halo.lang.nodes import Node
from halo.lang.operations import Operand
from halo.lang.text import describe

# An `Expr`, a Python or NumPy number, or an expression in sizes. sympy has no type annotations.
Value = Any


def as_operand(value: Value) -> Operand:
    """A node, or a Python number that has yet to adapt to its partner."""
    if isinstance(value, Expr):
        return value._node
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.generic) and value.dtype.name in dtypes.NAMES and value.dtype != np.int64:
        return operations.cast(value.item(), value.dtype.name)
    if isinstance(value, np.integer | np.floating):  # NumPy's default types say no more than Python's.
        return value.item()
    if isinstance(value, Node | bool | int | float):
        return value
    if sizes.is_symbolic(value):
        return sizes.from_sympy(value)
    raise _not_a_value(value)


def as_node(value: Value) -> Node:
    return operations.literal(as_operand(value))


def as_integer(value: Value, role: str) -> Node:
    """An index or a bound, as int32 or int64. `role` names it in errors."""
    node = as_node(value)
    if not dtypes.is_integer(node.dtype):
        raise AlgorithmError(
            f"{role} must be an integer, but {describe(node)} is {node.dtype}",
            'Divide with // instead of /, or convert with astype("int32").',
        )
    return operations.cast(node, dtypes.computing(node.dtype))


def _not_a_value(value: object) -> AlgorithmError:
    if hasattr(value, "_tensor"):
        return value._needs_indices()  # type: ignore[attr-defined]
    if isinstance(value, np.ndarray):
        return AlgorithmError(
            "An array is not a value", "Declare a halo.Input, or a halo.Constant, and read its elements."
        )
    hint = "halo.reduce returns a tuple: take one of its parts." if isinstance(value, tuple) else ""
    return AlgorithmError(f"{value!r:.80} is not a value that halo can compute with", hint)


def _binary(build: Callable[..., Node], *name: str, swap: bool = False) -> Callable[[Expr, Value], Expr]:
    def method(self: Expr, other: Value) -> Expr:
        operands = (as_operand(other), self._node) if swap else (self._node, as_operand(other))
        return Expr(build(*name, *operands))

    return method


def _both_ways(build: Callable[..., Node], *name: str) -> tuple[Callable[[Expr, Value], Expr], ...]:
    return _binary(build, *name), _binary(build, *name, swap=True)


# What NumPy calls for an operator with one of its scalars on the left, and the method that takes it.
_REFLECTED = {
    "add": "radd", "subtract": "rsub", "multiply": "rmul", "divide": "rtruediv", "floor_divide": "rfloordiv",
    "remainder": "rmod", "power": "rpow", "bitwise_and": "rand", "bitwise_or": "ror", "bitwise_xor": "rxor",
    "left_shift": "rlshift", "right_shift": "rrshift",
    "less": "gt", "less_equal": "ge", "greater": "lt", "greater_equal": "le",
    "equal": "eq", "not_equal": "ne",
}  # fmt: skip


class Expr:
    """One element's value, in terms of index variables, sizes, parameters and tensors."""

    __slots__ = ("_node",)

    def __init__(self, node: Node) -> None:
        self._node = node

    @property
    def dtype(self) -> str:
        return self._node.dtype

    def astype(self, dtype: Any) -> Expr:
        """Floats round to nearest even. Float to integer truncates and saturates; integers wrap."""
        return Expr(operations.cast(self._node, dtypes.name_of(dtype)))

    __add__, __radd__ = _both_ways(operations.arithmetic, "add")
    __sub__, __rsub__ = _both_ways(operations.arithmetic, "sub")
    __mul__, __rmul__ = _both_ways(operations.arithmetic, "mul")
    __truediv__, __rtruediv__ = _both_ways(operations.real, "div")
    __floordiv__, __rfloordiv__ = _both_ways(operations.arithmetic, "floordiv")
    __mod__, __rmod__ = _both_ways(operations.arithmetic, "mod")
    __pow__, __rpow__ = _both_ways(operations.power)
    __and__, __rand__ = _both_ways(operations.bitwise, "and")
    __or__, __ror__ = _both_ways(operations.bitwise, "or")
    __xor__, __rxor__ = _both_ways(operations.bitwise, "xor")
    __lshift__, __rlshift__ = _both_ways(operations.bitwise, "shl")
    __rshift__, __rrshift__ = _both_ways(operations.bitwise, "shr")
    __lt__, __gt__ = _both_ways(operations.compare, "lt")
    __le__, __ge__ = _both_ways(operations.compare, "le")

    def __eq__(self, other: Value) -> Expr:  # type: ignore[override]
        return Expr(operations.compare("eq", self._node, as_operand(other)))

    def __ne__(self, other: Value) -> Expr:  # type: ignore[override]
        return Expr(operations.compare("ne", self._node, as_operand(other)))

    def __hash__(self) -> int:
        return id(self)

    def __neg__(self) -> Expr:
        return Expr(operations.arithmetic("neg", self._node))

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return Expr(operations.arithmetic("abs", self._node))

    def __invert__(self) -> Expr:
        return Expr(operations.bitwise("not", self._node))

    def __divmod__(self, other: Value) -> tuple[Expr, Expr]:
        return self // other, self % other

    def __bool__(self) -> NoReturn:
        raise AlgorithmError(
            f"Python cannot branch on {self}, which has a value only when the kernel runs",
            "Choose with halo.where(condition, a, b), halo.minimum or halo.maximum.",
            "Join conditions with &, | and ~, as in (0 <= i) & (i < n).",
        )

    def __index__(self) -> NoReturn:
        raise AlgorithmError(
            f"Python needs a number here, but {self} has a value only when the kernel runs",
            "Use halo's functions instead of math's, an RVar instead of range, a Constant instead of a list.",
        )

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Value, **options: Any) -> Expr:
        name = function.__name__
        if name in _REFLECTED and method == "__call__" and not options and operands[1] is self:
            return getattr(self, f"__{_REFLECTED[name]}__")(operands[0])
        raise AlgorithmError(
            f"numpy.{name} needs numbers, but {self} has a value only when the kernel runs",
            "Use Python's operators, and halo's functions instead of NumPy's, as in halo.exp(e).",
        )

    def __str__(self) -> str:
        return describe(self._node)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}: {self.dtype}>"
