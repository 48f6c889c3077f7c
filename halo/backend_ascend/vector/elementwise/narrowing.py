"""16-bit instructions in place of 32-bit ones, where the stored result is the same."""

from __future__ import annotations

from halo.lang.nodes import Node, Op, walk

from .terms import Term

_EXACT = ("neg", "abs", "min", "max")
# Rounding these to float32 first cannot change their rounding to float16, with under half the digits.
_ROUNDED_ONCE = ("add", "sub", "mul", "div", "sqrt")
_WRAPPING = ("add", "sub", "mul", "neg")


def narrowed(value: Term, dtype: str) -> Term | None:
    """`value.astype(dtype)` computed in `dtype` throughout, if that gives the same."""
    if (value.dtype, dtype) not in (("float32", "float16"), ("int32", "int16")) or not value.is_op(
        *_EXACT, *_ROUNDED_ONCE
    ):
        return None
    rounded: dict[Node, Term] = {}
    for node in walk(
        [value.node], lambda node: isinstance(node, Op) and node.name in (*_EXACT, *_ROUNDED_ONCE)
    ):
        term = Term(node, value.builder)
        if term.uniform or (term.is_op("cast") and term.args[0].dtype == dtype):
            rounded[node] = term.astype(dtype)
        elif isinstance(node, Op) and all(arg in rounded for arg in node.args) and _commutes(term, dtype):
            # As it stands: the rules for expanding an operation are written for 32 bits.
            rounded[node] = Term(
                Op(node.name, (rounded[arg].node for arg in node.args), dtype), value.builder
            )
        else:
            return None
    return rounded[value.node]


def _commutes(op: Term, dtype: str) -> bool:
    """Whether converting the operands of `op` does as well as converting its result."""
    if op.is_op(*(_WRAPPING if dtype == "int16" else _EXACT)):
        return True
    return op.is_op(*_EXACT, *_ROUNDED_ONCE) and all(arg.fits(dtype) for arg in op.args)
