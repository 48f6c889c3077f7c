"""Expressions as the user would write them, for messages and comments."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from halo.lang import dtypes
from halo.lang.nodes import Const, Definition, Node, Op, Parameter, Read, Reduce, Size, Tensor, Variable, walk

# Python's symbols and precedences.
_INFIX = {
    "lt": ("<", 1), "le": ("<=", 1), "eq": ("==", 1), "ne": ("!=", 1),
    "or": ("|", 2), "xor": ("^", 3), "and": ("&", 4), "shl": ("<<", 5), "shr": (">>", 5),
    "add": ("+", 6), "sub": ("-", 6),
    "mul": ("*", 7), "div": ("/", 7), "floordiv": ("//", 7), "mod": ("%", 7),
    "pow": ("**", 9),
}  # fmt: skip
_PREFIX = {"neg": "-", "not": "~"}
_CALLS = {"min": "minimum", "max": "maximum"}
_COMPARISON, _UNARY, _ATOM = 1, 8, 10

_Phrase = tuple[str, int]


def describe(root: Node, limit: int = 200) -> str:
    """`root` in at most about `limit` characters: operands too long for that become "..."."""
    phrases: dict[Node, _Phrase] = {}
    for node in walk([root]):
        operands = [phrases[arg] for arg in node.args]
        phrase = _phrase(node, operands)
        while len(phrase[0]) > limit and any(len(text) > 3 for text, _ in operands):
            operands[operands.index(max(operands, key=lambda each: len(each[0])))] = ("...", _ATOM)
            phrase = _phrase(node, operands)
        phrases[node] = phrase
    return phrases[root][0]


def describe_shape(shape: Iterable[Node | int]) -> str:
    extents = [describe(extent) if isinstance(extent, Node) else str(extent) for extent in shape]
    return f"({', '.join(extents)}{',' if len(extents) == 1 else ''})"


def describe_definition(tensor: Tensor, definition: Definition, limit: int = 200) -> str:
    value = definition.value
    if isinstance(value, Op) and value.name == "cast":  # The store rounds anyway.
        (value,) = value.args
    return f"{describe(Read(tensor, definition.indices))} = {describe(value, limit)}"


def _phrase(node: Node, operands: list[_Phrase]) -> _Phrase:
    listed = ", ".join(text for text, _ in operands)
    match node:
        case Const():
            text = str(np.float32(node.value) if dtypes.is_float(node.dtype) else node.value)
            return text, _UNARY if text.startswith("-") else _ATOM
        case Size() | Parameter() | Variable():
            return node.name, _ATOM
        case Read():
            return f"{node.source.name}[{listed or '()'}]", _ATOM
        case Reduce():
            axes = ", ".join(axis.name for axis in node.axes)
            axes = axes if len(node.axes) == 1 else f"({axes})"
            if node.combiner.kind == "custom":
                return f"reduce(({listed}), {axes})[{node.part}]", _ATOM
            return f"{node.combiner.kind}({operands[0][0]}, {axes})", _ATOM
    assert isinstance(node, Op)
    if node.name == "cast":
        if node.dtype == dtypes.arithmetic(node.dtype, node.args[0].dtype):  # Arithmetic widens unasked.
            return operands[0]
        return f'{_bracket(operands[0], _ATOM)}.astype("{node.dtype}")', _ATOM
    if node.name in _PREFIX:
        return _PREFIX[node.name] + _bracket(operands[0], _UNARY), _UNARY
    if node.name in _INFIX:
        symbol, level = _INFIX[node.name]
        left = _bracket(operands[0], level + (level == _COMPARISON or node.name == "pow"))
        return f"{left} {symbol} {_bracket(operands[1], level + 1)}", level
    return f"{_CALLS.get(node.name, node.name)}({listed})", _ATOM


def _bracket(phrase: _Phrase, least: int) -> str:
    text, level = phrase
    return text if level >= least else f"({text})"
