"""A notation in which one operation is written in terms of others.

Every operator on a `Term` goes through `Builder.op`, which folds what it can and expands the rest. So a
term's graph holds only what selection knows, with `Lanes`, `Scalar`s and `Const`s at its leaves.
Besides the operations of the language there are these:

| bitcast   | the same 32 bits as int32 or float32                  |
| lshr      | an int32 shifted right by a constant, zeros coming in |
| truth     | a stored uint8 as a condition                         |
| saturate  | an int64 clamped to int32                             |
| low, high | the int32 halves of an int64                          |
| join      | the int64 with these low and high halves              |
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from halo.lang import dtypes, scalars
from halo.lang.dtypes import Number
from halo.lang.indexing import is_op
from halo.lang.nodes import Const, Node, Op
from halo.lang.simplify import fold

from . import identities
from .bounds import Bounds, Range
from .primitives import Scalar

_ON_SCALAR_UNIT = frozenset(
    ("add", "sub", "mul", "div", "neg", "abs", "min", "max", "floor", "ceil", "rint", "cast", "bitcast",
     "lt", "le", "eq", "ne", "isnan", "isinf", "where", "and", "or", "xor", "not", "shl", "shr")
)  # fmt: skip
_PRIVATE = frozenset(("lshr", "truth", "saturate", "low", "high", "join", *identities.NAMES))


class Builder:
    """Makes terms. `expand` gives an operation in terms of simpler ones, or None if it is basic."""

    def __init__(self, expand: Callable[[Term], Term | None], ranges: Mapping[Node, Range]) -> None:
        self.bounds = Bounds(ranges)
        self._expand = expand
        self._made: dict[Node, Node] = {}

    def op(self, name: str, args: tuple[Term, ...], dtype: str) -> Term:
        node = Op(name, (arg.node for arg in args), dtype)
        if node not in self._made:
            made = self._made[node] = self._make(node)
            self.bounds.learn(made, node)
        return Term(self._made[node], self)

    def _make(self, node: Op) -> Node:
        if all(isinstance(arg, Const) for arg in node.args) and (folded := _constant(node)):
            return folded
        if dtypes.is_integer(node.dtype) or node.dtype == "bool":
            least, greatest = self.bounds.range(node)
            if least == greatest:
                return Const(dtypes.convert(least, node.dtype), node.dtype)
        simpler = node if node.name in _PRIVATE else fold(node)
        if simpler is not node:
            term = Term(simpler, self)
            return (
                self.op(simpler.name, term.args, simpler.dtype).node if isinstance(simpler, Op) else simpler
            )
        if all(map(is_uniform, node.args)) and _is_on_scalar_unit(node):
            return Scalar(
                node.with_args([arg.value if isinstance(arg, Scalar) else arg for arg in node.args])
            )
        expanded = self._expand(Term(node, self))
        return node if expanded is None else expanded.node


def is_uniform(node: Node) -> bool:
    return isinstance(node, Scalar | Const)


def _is_on_scalar_unit(node: Op) -> bool:
    return node.name in _ON_SCALAR_UNIT or (node.name in ("floordiv", "mod") and node.dtype != "float32")


def _constant(node: Op) -> Const | None:
    values = [arg.value for arg in node.args if isinstance(arg, Const)]
    if node.name == "bitcast":
        return Const(np.array(values[0], node.args[0].dtype).view(node.dtype).item(), node.dtype)
    if node.name in _PRIVATE:
        return None
    return Const(dtypes.convert(scalars.apply(node.name, values, node.dtype), node.dtype), node.dtype)


def _binary(name: str, swapped: bool = False, result: str = "") -> Callable[[Term, Term | Number], Term]:
    def method(self: Term, other: Term | Number) -> Term:
        args = (self.like(other), self) if swapped else (self, self.like(other))
        return self.builder.op(name, args, result or self.dtype)

    return method


@dataclass(frozen=True, eq=False)
class Term:
    """A value in each lane. A Python number takes the type of the term beside it."""

    node: Node
    builder: Builder

    @property
    def dtype(self) -> str:
        return self.node.dtype

    @property
    def args(self) -> tuple[Term, ...]:
        return tuple(Term(arg, self.builder) for arg in self.node.args)

    @property
    def constant(self) -> Number | None:
        return self.node.value if isinstance(self.node, Const) else None

    @property
    def uniform(self) -> bool:
        return is_uniform(self.node)

    def is_op(self, *names: str) -> bool:
        return is_op(self.node, *names)

    def within(self, least: int, greatest: int) -> bool:
        low, high = self.builder.bounds.range(self.node)
        return least <= low and high <= greatest

    def fits(self, dtype: str) -> bool:
        """Whether conversion to `dtype` is sure to keep the value."""
        return self.builder.bounds.fits(self.node, dtype)

    @property
    def magnitude(self) -> float:
        """A bound on the absolute value wherever that is finite."""
        return self.builder.bounds.magnitude(self.node)

    def like(self, value: Term | Number, dtype: str = "") -> Term:
        if isinstance(value, Term):
            return value
        dtype = dtype or self.dtype
        return Term(Const(dtypes.convert(value, dtype), dtype), self.builder)

    def apply(self, name: str, *others: Term | Number, dtype: str = "") -> Term:
        return self.builder.op(name, (self, *map(self.like, others)), dtype or self.dtype)

    def astype(self, dtype: str) -> Term:
        return self.apply("cast", dtype=dtype)

    def bitcast(self) -> Term:
        return self.apply("bitcast", dtype="int32" if self.dtype == "float32" else "float32")

    def clip(self, least: Number, greatest: Number) -> Term:
        return self.max(least).min(greatest)

    def __neg__(self) -> Term:
        return self.apply("neg")

    def __abs__(self) -> Term:
        return self.apply("abs")

    def __invert__(self) -> Term:
        return self.apply("not")

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __floordiv__, __mod__ = _binary("floordiv"), _binary("mod")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__, lshr = _binary("shl"), _binary("shr"), _binary("lshr")
    __lt__, __gt__ = _binary("lt", result="bool"), _binary("lt", swapped=True, result="bool")
    __le__, __ge__ = _binary("le", result="bool"), _binary("le", swapped=True, result="bool")
    eq, ne = _binary("eq", result="bool"), _binary("ne", result="bool")
    min, max = _binary("min"), _binary("max")


def where(condition: Term, chosen: Term | Number, otherwise: Term | Number) -> Term:
    """Two numbers give an int32 or a float32."""
    typed = [each.dtype for each in (chosen, otherwise) if isinstance(each, Term)]
    dtype = typed[0] if typed else "float32" if isinstance(chosen, float) else "int32"
    args = (condition, condition.like(chosen, dtype), condition.like(otherwise, dtype))
    return condition.builder.op("where", args, dtype)


# The expansion of an operation, given its operands; None leaves it as it is.
Rules = Mapping[str, Callable[..., Term | None]]
