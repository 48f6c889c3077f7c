"""Reductions over `RVar`s. Their names hide Python's own here, as they do in NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from halo.errors import AlgorithmError, UnsupportedError
from halo.lang import combiners, dtypes, operations
from halo.lang.expr import Expr, Value, as_node, as_operand
from halo.lang.nodes import Combiner, Node, Read, Reduce, Variable
from halo.lang.operations import Operand
from halo.lang.scopes import free_variables, mentioned
from halo.lang.text import describe
from halo.lang.variables import RVar, Var

Axes = RVar | Sequence[RVar]
Combine = Callable[[tuple[Expr, ...], tuple[Expr, ...]], Any]


def sum(e: Value, axes: Axes) -> Expr:
    """The sum of `e` over `axes`, accumulated in float32, int32 or int64; 0 if they are empty."""
    return _simple("sum", e, axes)


def prod(e: Value, axes: Axes) -> Expr:
    """The product of `e` over `axes`; 1 if they are empty."""
    return _simple("prod", e, axes)


def max(e: Value, axes: Axes) -> Expr:
    """The greatest `e` over `axes`, or NaN if any is; -inf or the least integer if they are empty."""
    return _simple("max", e, axes)


def min(e: Value, axes: Axes) -> Expr:
    """The least `e` over `axes`, or NaN if any is; inf or the greatest integer if they are empty."""
    return _simple("min", e, axes)


def any(e: Value, axes: Axes) -> Expr:
    """Whether `e` holds somewhere over `axes`."""
    return _simple("any", e, axes)


def all(e: Value, axes: Axes) -> Expr:
    """Whether `e` holds everywhere over `axes`."""
    return _simple("all", e, axes)


def argmax(e: Value, r: RVar) -> Expr:
    """The lowest `r` at which `e` is greatest. NaN wins, and an empty range gives its start."""
    return _position("argmax", e, r)


def argmin(e: Value, r: RVar) -> Expr:
    """The lowest `r` at which `e` is least. NaN wins, and an empty range gives its start."""
    return _position("argmin", e, r)


def reduce(
    combine: Combine, identity: Sequence[Value], values: Sequence[Value], axes: Axes
) -> tuple[Expr, ...]:
    """Reduce the tuple `values` over `axes`.

    `combine(a, b)` maps two tuples to one. It must be associative and commutative, and leave a tuple as it
    is when the other is `identity`: a kernel combines in any order, and may combine two identities.
    """
    if not callable(combine):
        raise AlgorithmError("reduce takes the function first: reduce(combine, identity, values, axes)")
    parts, starts = _operands(values), _operands(identity)
    if not parts or len(parts) != len(starts):
        raise AlgorithmError(
            f"reduce has {len(parts)} values, but an identity of {len(starts)}", "Give one for each."
        )
    combiner = _trace(combine, starts, [_holding(*pair) for pair in zip(parts, starts, strict=True)])
    nodes = [operations.cast(part, like.dtype) for part, like in zip(parts, combiner.left, strict=True)]
    variables = _checked_axes("reduce", axes, nodes)
    if not variables:
        return tuple(map(Expr, nodes))
    return tuple(Expr(Reduce(combiner, nodes, variables, part)) for part in range(len(nodes)))


def _simple(kind: str, e: Value, axes: Axes) -> Expr:
    value = as_node(e)
    dtype = "bool" if kind in ("any", "all") else dtypes.arithmetic(value.dtype)
    value = operations.cast(value, dtype)
    variables = _checked_axes(kind, axes, [value])
    return Expr(Reduce(combiners.builtin(kind, dtype), [value], variables, 0) if variables else value)


def _position(kind: str, e: Value, r: RVar) -> Expr:
    value = as_node(e)
    value = operations.cast(value, dtypes.arithmetic(value.dtype))
    axes = _checked_axes(kind, r, [value])
    if len(axes) != 1:
        raise AlgorithmError(
            f"{kind} runs over one RVar, not {len(axes)}", "For a window, read x[r // width, r % width]."
        )
    assert axes[0].bounds
    start = operations.cast(axes[0].bounds[0], "int32")
    offset = operations.arithmetic("sub", axes[0], start)
    found = Reduce(combiners.builtin(kind, value.dtype), [value, offset], axes, 1)
    return Expr(operations.arithmetic("add", found, start))


def _checked_axes(kind: str, axes: Axes, values: Sequence[Node]) -> tuple[Variable, ...]:
    given = list(axes) if isinstance(axes, tuple | list) else [axes]
    variables: list[Variable] = []
    for axis in given:
        if not isinstance(axis, RVar):
            hint = "Declare the axis with its range, as halo.RVar(name, stop)."
            if kind in ("max", "min") and not isinstance(axis, Var):
                hint = f"To compare two values, use halo.{kind}imum."
            raise AlgorithmError(f"{kind} runs over RVars, and {axis!r} is not one", hint)
        if axis._node in variables:
            raise AlgorithmError(f'{kind} is given RVar "{axis.name}" twice')
        # An axis goes outside those whose bounds use it.
        users = [n for n, other in enumerate(variables) if axis._node in free_variables(other)]
        variables.insert(users[0] if users else len(variables), axis._node)
    for outer in free_variables(*values, *variables).difference(variables):
        for inner in free_variables(outer).intersection(variables):
            raise AlgorithmError(
                f'The range of "{outer.name}" depends on "{inner.name}", which this {kind} reduces',
                f'Reduce over "{outer.name}" first, or over both at once.',
            )
    return tuple(variables)


def _operands(values: Any) -> list[Operand]:
    return [as_operand(each) for each in (values if isinstance(values, tuple | list) else [values])]


def _holding(*operands: Operand) -> str:
    """The computing type that holds all of `operands`."""
    types = {operations.literal(operand).dtype for operand in operands}
    return "bool" if types == {"bool"} else dtypes.arithmetic(*types)


def _trace(combine: Combine, starts: list[Operand], types: list[str]) -> Combiner:
    left, right = combiners.placeholders(types)
    results = _operands(combine(tuple(map(Expr, left)), tuple(map(Expr, right))))
    if len(results) != len(types):
        raise AlgorithmError(f"combine returns {len(results)} values, but reduce has {len(types)}")
    needed = [_holding(*pair) for pair in zip(left, results, strict=True)]
    if needed != types:  # A part that starts as an integer and is divided, say.
        return _trace(combine, starts, needed)
    identity, outcome = (tuple(map(operations.cast, each, types)) for each in (starts, results))
    for node in mentioned((*identity, *outcome)):
        if isinstance(node, Read | Variable) and node not in (*left, *right):
            raise UnsupportedError(
                f"The combine function or the identity of this reduce uses {describe(node)}",
                "They can use constants, sizes and Params. Pass anything else as one more of the values.",
            )
    return Combiner("custom", identity, left, right, outcome)
