"""The type rules: operations on nodes and Python numbers become nodes with every conversion explicit."""

from __future__ import annotations

import math

from halo.errors import AlgorithmError
from halo.lang import dtypes
from halo.lang.dtypes import Number
from halo.lang.nodes import Const, Node, Op
from halo.lang.simplify import tidy
from halo.lang.text import describe

Operand = Node | Number
_SYMBOLS = {"and": "&", "or": "|", "xor": "^", "not": "~", "shl": "<<", "shr": ">>"}


def literal(value: Operand) -> Node:
    """A node for a number that has no other operand to adapt to."""
    return value if isinstance(value, Node) else _constant(value, _own_type(value))


def cast(value: Operand, dtype: str) -> Node:
    if isinstance(value, Node) and dtype == "bool" and value.dtype != "bool":
        return compare("ne", value, 0)
    if not isinstance(value, Node):
        return Const(dtypes.convert(value, dtype), dtype)
    return tidy(Op("cast", (value,), dtype))


def arithmetic(name: str, *operands: Operand) -> Node:
    dtype = common_type(*operands)
    return _apply(name, operands, dtype, dtype)


def real(name: str, *operands: Operand) -> Node:
    """An operation that is defined on floats alone."""
    return _apply(name, operands, "float32", "bool" if name in ("isnan", "isinf") else "float32")


def rounding(name: str, value: Operand) -> Node:
    dtype = common_type(value)
    return real(name, value) if dtype == "float32" else cast(value, dtype)


def power(base: Operand, exponent: Operand) -> Node:
    if isinstance(exponent, int) and exponent < 0:
        return real("pow", base, exponent)
    dtype = common_type(base, exponent)
    if isinstance(exponent, Node) or exponent not in ((2,) if dtype == "float32" else (1, 2, 3, 4)):
        return arithmetic("pow", base, exponent)
    product = factor = _adapt(base, dtype)
    for _ in range(int(exponent) - 1):
        product = arithmetic("mul", product, factor)
    return product


def bitwise(name: str, *operands: Operand) -> Node:
    nodes = [literal(operand) for operand in operands]
    for node in nodes:
        if dtypes.is_float(node.dtype):
            raise AlgorithmError(
                f"{_SYMBOLS[name]} needs integers or conditions, but {describe(node)} is {node.dtype}",
                "Between comparisons it needs brackets: (a < b) & (c < d). A power is written **.",
            )
    if name not in ("shl", "shr") and all(node.dtype == "bool" for node in nodes):
        return tidy(Op(name, nodes, "bool"))
    return arithmetic(name, *operands)


def compare(name: str, left: Operand, right: Operand) -> Node:
    dtype = dtypes.arithmetic(*(_own_type(operand) for operand in (left, right)))
    return _apply(name, (left, right), dtype, "bool")


def where(condition: Operand, chosen: Operand, otherwise: Operand) -> Node:
    branches = (chosen, otherwise)
    types = {each.dtype for each in branches if isinstance(each, Node)} or set(map(_own_type, branches))
    dtype = types.pop()
    if types or not all(isinstance(each, Node) or can_adapt(each, dtype) for each in branches):
        dtype = dtypes.arithmetic(*map(_own_type, branches))
    return Op("where", (cast(condition, "bool"), *(_adapt(each, dtype) for each in branches)), dtype)


def common_type(*operands: Operand) -> str:
    """The type of arithmetic on `operands`. A Python integer takes the width of the others."""
    typed = [each for each in operands if not isinstance(each, int)] or operands
    return dtypes.arithmetic(*map(_own_type, typed))


def can_adapt(value: Number, dtype: str) -> bool:
    """Whether `value` can be a `dtype`, at worst rounded."""
    if dtypes.is_float(dtype):
        return math.isfinite(dtypes.convert(value, dtype)) == math.isfinite(value)
    return isinstance(value, bool if dtype == "bool" else int) and _fits(value, dtype)


def _own_type(value: Operand) -> str:
    if isinstance(value, Node):
        return value.dtype
    if isinstance(value, bool | float):
        return "bool" if isinstance(value, bool) else "float32"
    return "int32" if _fits(value, "int32") else "int64"


def _apply(name: str, operands: tuple[Operand, ...], operand_type: str, result_type: str) -> Node:
    return tidy(Op(name, [_adapt(operand, operand_type) for operand in operands], result_type))


def _adapt(value: Operand, dtype: str) -> Node:
    return cast(value, dtype) if isinstance(value, Node) else _constant(value, dtype)


def _constant(value: Number, dtype: str) -> Const:
    if dtypes.is_integer(dtype) and not _fits(value, dtype):
        widen = 'Widen the other operand with astype("int64"), or write' if dtype == "int32" else "Write"
        raise AlgorithmError(
            f"{value} does not fit {dtype}",
            f"{widen} {dtypes.convert(value, dtype)}, which has the same low bits.",
        )
    return Const(dtypes.convert(value, dtype), dtype)


def _fits(value: Number, dtype: str) -> bool:
    least, greatest = dtypes.limits(dtype)
    return least <= value <= greatest
