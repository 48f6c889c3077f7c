"""Run-time sizes. Users see sympy expressions and the compiler sees nodes; this module translates.

sympy is slow to import, so it is loaded only by programs that have such sizes.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

from halo.errors import AlgorithmError
from halo.lang import operations
from halo.lang.nodes import Const, Node, Op, Size, walk
from halo.lang.operations import Operand

_FOLDS = {"Add": "add", "Mul": "mul", "Mod": "mod", "Min": "min", "Max": "max"}
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne"}
_LOGIC = {"And": "and", "Or": "or", "Xor": "xor"}


def dim(name: str) -> Any:
    """A size that is known only at launch: a sympy symbol for an integer, 0 or more."""
    return _sympy().Symbol(checked_name(name, "a size"), integer=True, nonnegative=True)


@functools.cache
def _sympy() -> Any:
    """sympy, kept from simplifying the remainder of a multiple of a remainder if it gets that wrong.

    Version 1.14 squares the inner one in `2 * (N % 3) % 5`, and drops the outer one in `2 * (N % 4) % 4`.
    That happens in the user's own arithmetic, before halo sees it, so it cannot be mended afterwards.
    """
    import sympy

    simplify = sympy.Mod.eval

    def with_care(_: type, dividend: Any, divisor: Any) -> Any:
        is_multiple = dividend.is_Mul and not isinstance(-dividend, sympy.Mod)
        if is_multiple and any(isinstance(factor, sympy.Mod) for factor in dividend.args):
            return None
        return simplify(dividend, divisor)

    n = sympy.Dummy(integer=True)
    if (2 * (n % 3) % 5).subs(n, 2) != 4 or (2 * (n % 4) % 4).subs(n, 3) != 2:
        sympy.Mod.eval = classmethod(with_care)
    return sympy


def dims(names: str) -> tuple[Any, ...]:
    """One `dim` for each word of `names`."""
    return tuple(dim(name) for name in words(names, "sizes"))


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise AlgorithmError(f"The name of {what} must be a string, not {name!r}", "The name comes first.")
    return name


def words(names: str, what: str) -> list[str]:
    return checked_name(names, what).replace(",", " ").split()


def is_symbolic(value: object) -> bool:
    return hasattr(type(value), "free_symbols")


def from_sympy(value: Any) -> Operand:
    if value.is_Symbol:
        return Size(value.name)
    kind = type(value).__name__
    if kind in ("BooleanTrue", "BooleanFalse"):
        return bool(value)
    if value.is_number and value.is_extended_real:
        return int(value) if value.is_Integer else float(value)
    if value.is_Relational:
        value = value.reversed if value.rel_op in (">", ">=") else value
        return operations.compare(_COMPARISONS[value.rel_op], *map(from_sympy, value.args))
    if kind in ("floor", "ceiling"):
        return _rounded(value.args[0], up=kind == "ceiling")
    if kind in ("Add", "Mul"):
        numerator, denominator = value.as_numer_denom()
        if denominator != 1:
            return operations.real("div", from_sympy(numerator), from_sympy(denominator))
    if kind == "Add":
        return _total(value.as_ordered_terms())
    if kind == "Piecewise":
        result = from_sympy(value.args[-1].expr)
        for piece in reversed(value.args[:-1]):
            result = operations.where(from_sympy(piece.cond), from_sympy(piece.expr), result)
        return result
    return _applied(kind, value)


def _applied(kind: str, value: Any) -> Operand:
    operands = [from_sympy(arg) for arg in value.args]
    if kind in _FOLDS:
        return functools.reduce(functools.partial(operations.arithmetic, _FOLDS[kind]), operands)
    if kind in _LOGIC:
        return functools.reduce(functools.partial(operations.bitwise, _LOGIC[kind]), operands)
    if kind == "Not":
        return operations.bitwise("not", *operands)
    if kind == "Pow":
        return operations.power(*operands)
    if kind == "Abs":
        return operations.arithmetic("abs", *operands)
    if kind in ("exp", "log", "sin", "cos", "tanh", "erf"):
        return operations.real(kind, *operands)
    raise AlgorithmError(f"halo cannot compute {value}", "Sizes combine by + - * / // % **, Min and Max.")


def _total(terms: list[Any]) -> Operand:
    first, *rest = sorted(terms, key=lambda term: term.could_extract_minus_sign())
    total = from_sympy(first)
    for term in rest:
        negative = term.could_extract_minus_sign()
        total = operations.arithmetic(
            "sub" if negative else "add", total, from_sympy(-term if negative else term)
        )
    return total


def _rounded(fraction: Any, up: bool) -> Node:
    numerator, denominator = fraction.as_numer_denom()
    if operations.common_type(from_sympy(numerator), from_sympy(denominator)) == "float32":
        return operations.cast(operations.real("ceil" if up else "floor", from_sympy(fraction)), "int32")
    if up and denominator.is_positive:
        numerator += denominator - 1
    elif up:
        quotient = operations.arithmetic("floordiv", from_sympy(-numerator), from_sympy(denominator))
        return operations.arithmetic("neg", quotient)
    return operations.arithmetic("floordiv", from_sympy(numerator), from_sympy(denominator))


_EXACT: dict[str, Any] = {
    name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "floordiv", "mod", "pow")
} | {"shl": lambda a, b: a * 2**b, "shr": lambda a, b: a // 2**b}


def is_extent(root: Node) -> bool:
    """Whether `root` is integer arithmetic on sizes and constants alone."""
    return all(
        node.dtype in ("int32", "int64")
        and (
            node.name in (*_EXACT, "min", "max", "cast")
            if isinstance(node, Op)
            else isinstance(node, Const | Size)
        )
        for node in walk([root])
    )


def to_sympy(extent: Node) -> Any:
    """An extent as the user sees it: an int, or a sympy expression."""
    if isinstance(extent, Const):
        return extent.value
    sympy = _sympy()
    rules = _EXACT | {"min": sympy.Min, "max": sympy.Max, "cast": lambda a: a}
    values: dict[Node, Any] = {}
    for node in walk([extent]):
        if isinstance(node, Op):
            values[node] = rules[node.name](*(values[arg] for arg in node.args))
        elif isinstance(node, Size):
            values[node] = dim(node.name)
        elif isinstance(node, Const):
            values[node] = sympy.Integer(node.value)
    return values[extent]
