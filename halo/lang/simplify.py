"""Rewrites that keep every value, bit for bit: constants are folded and idle operations dropped."""

from __future__ import annotations

from halo.lang import dtypes, scalars
from halo.lang.nodes import Const, Node, Op, walk

# The right operand that leaves the left one as it is. Adding 0.0 is absent: it changes -0.0.
_INTEGER_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1, "or": 0, "xor": 0, "shl": 0, "shr": 0}
_FLOAT_NEUTRAL = {"mul": 1, "div": 1, "pow": 1}
_BOOL_NEUTRAL = {"and": True, "or": False, "xor": False}
_COMMUTATIVE = ("add", "mul", "and", "or", "xor")


def fold(root: Node) -> Node:
    """`root`, simplified throughout. Results are remembered, so this also serves as a rule for `rewrite`."""
    for node in walk([root], lambda node: "_folded" not in node.__dict__):
        if "_folded" not in node.__dict__:
            args = tuple(arg.__dict__["_folded"] for arg in node.args)
            rebuilt = node if args == node.args else node.with_args(args)
            node.__dict__["_folded"] = _drop_unused(tidy(rebuilt))
    return root.__dict__["_folded"]


def tidy(node: Node) -> Node:
    """Simplify the top operation alone, keeping every tensor and variable that `node` mentions."""
    if not isinstance(node, Op):
        return node
    values = [arg.value for arg in node.args if isinstance(arg, Const)]
    if len(values) == len(node.args):
        value = scalars.apply(node.name, values, node.dtype)
        # An integer that overflows stays an operation: it wraps as a value, but not as an index.
        exact = dtypes.is_float(node.dtype) or dtypes.convert(value, node.dtype) == value
        return Const(value, node.dtype) if exact else node
    if node.name == "cast":
        return _tidy_cast(node)
    first = node.args[0]
    if node.name in ("neg", "not") and isinstance(first, Op) and first.name == node.name:
        return first.args[0]
    if values and len(node.args) == 2:
        neutral = _neutral(node.name, node.dtype)
        if _equals(node.args[1], neutral):
            return first
        if node.name in _COMMUTATIVE and _equals(first, neutral):
            return node.args[1]
    return node


def _tidy_cast(node: Op) -> Node:
    (source,) = node.args
    if source.dtype == node.dtype:
        return source
    if isinstance(source, Op) and source.name == "cast":
        (origin,) = source.args
        # A float saturates where an integer wraps, so an integer may not skip a float on its way.
        saturates = dtypes.is_float(source.dtype) and not dtypes.is_float(origin.dtype)
        if dtypes.holds_all(source.dtype, origin.dtype) and (
            not saturates or dtypes.is_float(node.dtype) or dtypes.holds_all(node.dtype, origin.dtype)
        ):
            return origin if origin.dtype == node.dtype else Op("cast", (origin,), node.dtype)
    return node


def _drop_unused(node: Node) -> Node:
    if not isinstance(node, Op):
        return node
    if node.name == "where":
        condition, chosen, otherwise = node.args
        if isinstance(condition, Const):
            return chosen if condition.value else otherwise
        return chosen if chosen is otherwise else node
    if node.name in ("min", "max", "and", "or") and node.args[0] is node.args[1]:
        return node.args[0]
    absorbing = None
    if node.dtype == "bool":
        absorbing = {"and": 0, "or": 1}.get(node.name)
    elif dtypes.is_integer(node.dtype):
        absorbing = {"mul": 0, "and": 0}.get(node.name)
    return next((arg for arg in node.args if _equals(arg, absorbing)), node)


def _neutral(name: str, dtype: str) -> int | None:
    if dtype == "bool":
        return _BOOL_NEUTRAL.get(name)
    return (_FLOAT_NEUTRAL if dtypes.is_float(dtype) else _INTEGER_NEUTRAL).get(name)


def _equals(node: Node, value: int | None) -> bool:
    return isinstance(node, Const) and node.value == value
