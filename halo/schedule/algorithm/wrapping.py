"""Integers wrap as values but are exact as indices. This marks the places where the two meet.

The compiler reasons about the conditions of `where`, and about whatever is inlined into an index, as
exact. Arithmetic that could overflow there, such as a hash, is therefore cut to its low 32 bits by
operations that index arithmetic does not look into.
"""

from __future__ import annotations

from collections.abc import Sequence

from halo.lang.indexing import is_loaded, is_op, leaves
from halo.lang.nodes import Const, Node, Op, Read, Size, rewrite, walk

_LOW_BITS = Const(0xFFFFFFFF, "int64")
_LARGE = 1 << 16  # Smaller factors are taken to be strides, which stay in range as addresses do.


def keep_wrapping(roots: Sequence[Node]) -> tuple[Node, ...]:
    """`roots`, with the operands of integer comparisons wrapped where they may overflow."""

    def rule(node: Node) -> Node:
        if is_op(node, "lt", "le", "eq", "ne") and node.args[0].dtype == "int32":
            return node.with_args([arg if is_loaded(arg) else wrapped(arg) for arg in node.args])
        return node

    return rewrite(roots, rule)


def wrapped(root: Node) -> Node:
    """The integer value `root`, in a form that is the same when computed exactly."""
    done: dict[Node, Node] = {}
    for node in walk([root], lambda node: not isinstance(node, Read) and not is_wrap(node)):
        done[node] = node
        if isinstance(node, Op) and not is_wrap(node):
            rebuilt = node.with_args([done[arg] for arg in node.args])
            risky = _may_overflow(node) or (is_op(node, "add", "sub") and any(map(is_wrap, rebuilt.args)))
            done[node] = _low_half(rebuilt) if risky else rebuilt
    return done[root]


def is_wrap(node: Node) -> bool:
    return is_op(node, "cast") and _LOW_BITS in node.args[0].args


def _low_half(node: Node) -> Node:
    return Op("cast", [Op("and", [Op("cast", [node], "int64"), _LOW_BITS], "int64")], "int32")


def _may_overflow(node: Op) -> bool:
    if node.dtype != "int32":
        return False
    numbers = [abs(int(arg.value)) for arg in node.args if isinstance(arg, Const)]
    if node.name == "shl":
        return not isinstance(node.args[1], Const) or 1 << min(numbers[-1], 32) >= _LARGE
    if node.name in ("add", "sub"):
        return any(number >= 1 << 30 for number in numbers)
    if node.name != "mul":
        return False
    varying = [any(not isinstance(leaf, Size) for leaf in leaves(arg)) for arg in node.args]
    return all(varying) or any(number >= _LARGE for number in numbers)
