"""The conditions of `specialize` as text, in which they are printed and stored. It is parsed, never run."""

from __future__ import annotations

import ast
import functools
import keyword
from collections.abc import Callable

from halo.lang import operations
from halo.lang.nodes import Const, Node, Op, Size, walk
from halo.schedule.algorithm.graph import quoted

_LONGEST = 2000
_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%",
    "lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "and", "or": "or",
}  # fmt: skip
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv", ast.Mod: "mod"}
_COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Eq: "eq", ast.NotEq: "ne", ast.Gt: "lt", ast.GtE: "le"}
_LOGIC = {ast.And: "and", ast.Or: "or", ast.BitAnd: "and", ast.BitOr: "or"}


def to_text(condition: Node) -> str:
    """Raises `ValueError` unless `condition` is made of sizes, integers, arithmetic and comparisons."""
    texts: dict[Node, str] = {}
    for node in walk([condition]):
        operands = [f"({texts[arg]})" if arg.args else texts[arg] for arg in node.args]
        if isinstance(node, Const) and not isinstance(node.value, float):
            texts[node] = str(node.value)
        elif isinstance(node, Size):
            is_plain = node.name.isascii() and node.name.isidentifier() and not keyword.iskeyword(node.name)
            texts[node] = node.name if is_plain else f"dim({quoted(node.name)})"
        elif (
            isinstance(node, Op)
            and node.name in _SYMBOLS
            and (node.dtype == "bool" or node.name not in ("and", "or"))
        ):
            texts[node] = f" {_SYMBOLS[node.name]} ".join(operands)
        elif isinstance(node, Op) and node.name in ("min", "max"):
            texts[node] = f"{node.name}({', '.join(operands)})"
        elif isinstance(node, Op) and (node.name, node.dtype) in (("neg", "int32"), ("not", "bool")):
            texts[node] = ("-" if node.name == "neg" else "not ") + operands[0]
        else:
            raise ValueError
        if len(texts[node]) > _LONGEST:
            raise ValueError
    if condition.dtype != "bool":
        raise ValueError
    return ast.unparse(ast.parse(texts[condition]))


def from_text(text: str) -> Node:
    """Raises `ValueError` if `text` is not such a condition."""
    try:
        if len(text) > _LONGEST:
            raise ValueError
        return _convert(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, KeyError):
        raise ValueError from None


def _convert(tree: ast.expr) -> Node:
    match tree:
        case ast.Constant(value=int() as value):
            return operations.literal(value)
        case ast.Name(id=name) | ast.Call(func=ast.Name(id="dim"), args=[ast.Constant(value=str() as name)]):
            return Size(name)
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, *_] as args):
            return _folded(operations.arithmetic, name, args)
        case ast.UnaryOp(op=ast.USub()):
            return operations.arithmetic("neg", _convert(tree.operand))
        case ast.UnaryOp(op=ast.Not() | ast.Invert()):
            return operations.bitwise("not", _convert(tree.operand))
        case ast.BinOp() if type(tree.op) in _ARITHMETIC:
            return _folded(operations.arithmetic, _ARITHMETIC[type(tree.op)], [tree.left, tree.right])
        case ast.BinOp():
            return _folded(operations.bitwise, _LOGIC[type(tree.op)], [tree.left, tree.right])
        case ast.BoolOp():
            return _folded(operations.bitwise, _LOGIC[type(tree.op)], tree.values)
        case ast.Compare():
            operands = [_convert(each) for each in (tree.left, *tree.comparators)]
            parts = [
                operations.compare(
                    _COMPARISONS[type(op)],
                    *operands[n : n + 2][:: -1 if isinstance(op, ast.Gt | ast.GtE) else 1],
                )
                for n, op in enumerate(tree.ops)
            ]
            return functools.reduce(functools.partial(operations.bitwise, "and"), parts)
    raise ValueError


def _folded(build: Callable[..., Node], name: str, trees: list[ast.expr]) -> Node:
    return functools.reduce(functools.partial(build, name), map(_convert, trees))
