"""Graphs of Vector instructions that work lane by lane, whatever the layout.

They are interned `Node`s, so `walk` visits them and equal computations are one object. A `dtype` is
a storage type other than bool, "uint32", or "mask": one bit a lane, always made from 32-bit lanes and
always applied to them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from halo.lang.nodes import Node


class Lanes(Node):
    """The `Read`, `Variable`, `Size` or `Parameter` `leaf` in every lane; bool is uint8."""

    leaf: Node

    def __new__(cls, leaf: Node) -> Self:
        return cls._intern(leaf, "uint8" if leaf.dtype == "bool" else leaf.dtype, leaf=leaf)


class Scalar(Node):
    """An operand that the scalar unit computes: `value` has only constants and uniform leaves."""

    value: Node

    def __new__(cls, value: Node) -> Self:
        return cls._intern(value, value.dtype, value=value)


class Primitive(Node):
    """The call `name(result, *args, mode)`. Only the last of `args` can be a `Scalar`."""

    name: str
    mode: str  # An enumerator of RoundMode, CMPMODE or SELMODE, or "".

    def __new__(cls, name: str, args: Iterable[Node], dtype: str, mode: str = "") -> Self:
        return cls._intern((name, mode), dtype, tuple(args), name=name, mode=mode)

    def with_args(self, args: Sequence[Node]) -> Node:
        return Primitive(self.name, args, self.dtype, self.mode)


@dataclass(frozen=True)
class Signature:
    """`operands` has a letter for each: t for lanes of one of `types`, s for a `Scalar`, m for a mask."""

    operands: tuple[str, ...]
    types: tuple[str, ...]
    mode_type: str = ""


_FLOATS = ("float16", "float32")
_NUMBERS = (*_FLOATS, "int16", "int32")

SIGNATURES = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Max", "Min"), Signature(("tt",), _NUMBERS)),
    **dict.fromkeys(("Adds", "Muls", "Maxs", "Mins"), Signature(("ts",), _NUMBERS)),
    **dict.fromkeys(("Div", "AddRelu", "SubRelu"), Signature(("tt",), _FLOATS)),
    **dict.fromkeys(("Abs", "Exp", "Ln", "Sqrt"), Signature(("t",), _FLOATS)),
    "Duplicate": Signature(("s",), (*_NUMBERS, "bfloat16")),
    "ShiftRight": Signature(("ts",), ("int32", "uint32")),
    # The chip has these for 16-bit lanes only: call them on the same bytes seen as uint16.
    **dict.fromkeys(("And", "Or"), Signature(("tt",), ("int32", "mask"))),
    "Not": Signature(("t",), ("int32", "mask")),
    "Compare": Signature(("tt",), ("float32", "int32"), "CMPMODE"),
    "CompareScalar": Signature(("ts",), ("float32", "int32"), "CMPMODE"),
    "Select": Signature(("mtt", "mts"), ("float32",), "SELMODE"),
    "Cast": Signature(("t",), (*_NUMBERS, "bfloat16", "int8", "uint8", "int64"), "RoundMode"),
    # Axpy(total, x, s) is the call Axpy(total, x, s), which overwrites `total` with total + x * s.
    "Axpy": Signature(("tts",), ("float32",)),
    # No instruction: the same bytes as another type of the same width.
    "Reinterpret": Signature(("t",), (*_NUMBERS, "bfloat16", "int8", "uint8", "uint32")),
    # These move data within a lane: the int32 halves of an int64, and Join(low, high).
    **dict.fromkeys(("Low", "High"), Signature(("t",), ("int64",))),
    "Join": Signature(("tt",), ("int32",)),
}


def is_primitive(node: Node, *names: str) -> bool:
    return isinstance(node, Primitive) and node.name in names


def unfused(axpy: Primitive) -> Primitive:
    """An `Axpy` as two instructions, for where its first operand cannot be overwritten."""
    total, *factors = axpy.args
    return Primitive("Add", (total, Primitive("Muls", factors, axpy.dtype)), axpy.dtype)
