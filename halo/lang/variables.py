"""Index variables, reduction axes and run-time scalars."""

from __future__ import annotations

from typing import Any

from halo.lang import dtypes
from halo.lang.expr import Expr, Value, as_integer
from halo.lang.nodes import Parameter, Variable
from halo.lang.sizes import checked_name, words


class Var(Expr):
    """An index variable. It runs over whatever axis of a `Func` it defines."""

    __slots__ = ()
    _node: Variable

    def __init__(self, name: str) -> None:
        super().__init__(Variable(checked_name(name, "a Var")))

    @property
    def name(self) -> str:
        return self._node.name


def vars(names: str) -> tuple[Var, ...]:
    """One `Var` for each word of `names`."""
    return tuple(Var(name) for name in words(names, "Vars"))


class RVar(Expr):
    """A reduction or update axis: `RVar(name, stop)` or `RVar(name, start, stop)`, as `range`.

    The bounds may use sizes, parameters, outer variables and loaded integers.
    """

    __slots__ = ()
    _node: Variable

    def __init__(self, name: str, start: Value = None, stop: Value = None) -> None:
        role = f'A bound of RVar "{checked_name(name, "an RVar")}"'
        if stop is None:
            start, stop = None, start
        bounds = (as_integer(0 if start is None else start, role), as_integer(stop, role))
        super().__init__(Variable(name, bounds))

    @property
    def name(self) -> str:
        return self._node.name


class Param(Expr):
    """A scalar that is given at launch."""

    __slots__ = ()
    _node: Parameter

    def __init__(self, name: str, dtype: Any) -> None:
        # Distinct from others of its name, so that a clash is reported instead of merging two arguments.
        super().__init__(
            Parameter._intern(object(), dtypes.name_of(dtype), name=checked_name(name, "a Param"))
        )

    @property
    def name(self) -> str:
        return self._node.name
