"""`Func`, a stage of an algorithm, and the rules that its definitions must follow."""

from __future__ import annotations

import weakref
from typing import Any

from halo.errors import AlgorithmError, user_location
from halo.lang import dtypes, operations
from halo.lang.expr import Expr, Value, as_operand
from halo.lang.nodes import Definition, Node, Read, Tensor, Variable
from halo.lang.scopes import free_variables, mentioned, mentioned_by
from halo.lang.sizes import checked_name
from halo.lang.tensors import Input, Readable, checked_shape
from halo.lang.text import describe, describe_shape

# The name of the first other Func that read each tensor, whose definitions are final from then on.
_first_reader: weakref.WeakKeyDictionary[Tensor, str] = weakref.WeakKeyDictionary()


class Func(Readable):
    """A stage: `f[i, j] = e` defines every element, and later assignments update them.

    An output needs a `shape`; other stages are computed wherever they are read. `dtype` defaults to the
    first definition's. With `inplace=x`, it is an output that starts as the input `x` and shares its memory.
    """

    _typed_by_number = False

    def __init__(
        self, name: str, shape: Any = None, dtype: Any = None, *, inplace: Input | None = None
    ) -> None:
        name = checked_name(name, "a Func")
        extents = None if shape is None else checked_shape(name, shape)
        self._tensor = Tensor(name, extents, "" if dtype is None else dtypes.name_of(dtype))
        self._tensor.location = user_location()
        if inplace is not None:
            self._start_as(inplace)

    @classmethod
    def _wrap(cls, tensor: Tensor) -> Func:
        func = cls.__new__(cls)
        func._tensor = tensor
        return func

    def _start_as(self, source: Input) -> None:
        if not isinstance(source, Input):
            raise AlgorithmError(f'"{self.name}" can only be in place of an Input, not of {source!r}')
        tensor, start = self._tensor, source._tensor
        if self.shape not in (None, source.shape) or self.dtype not in (None, source.dtype):
            raise AlgorithmError(
                f'"{self.name}" shares the memory of "{source.name}", so it has its shape and type',
                f"Those are {describe_shape(start.shape or ())} and {start.dtype}. They can be left out.",
            )
        tensor.shape, tensor.dtype, tensor.inplace = start.shape, start.dtype, start

    def __getitem__(self, key: Any) -> Expr:
        require_defined(self._tensor)
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Value) -> None:
        tensor = self._tensor
        indices, operand = self._indices(key), as_operand(value)
        node = operations.literal(operand)
        if tensor.definitions or tensor.inplace:
            self._check_may_update(node)
            variables = _update_variables(tensor, indices, node)
        else:
            variables = _pure_variables(tensor, indices, node)
            self._typed_by_number = not tensor.dtype and not isinstance(operand, Node)
            tensor.dtype = tensor.dtype or node.dtype
        definition = Definition(indices, operations.cast(operand, tensor.dtype), variables, user_location())
        tensor.definitions.append(definition)
        for read in mentioned_by(definition):
            if isinstance(read, Read) and read.source is not tensor:
                _first_reader.setdefault(read.source, tensor.name)

    def _check_may_update(self, value: Node) -> None:
        if self._tensor in _first_reader:
            reader = _first_reader[self._tensor]
            raise AlgorithmError(
                f'"{self.name}" cannot be updated, because "{reader}" reads it already',
                f'Give all its definitions before "{reader}". Funcs cannot read each other:',
                "states that do can be parts of one Func, along an extra axis.",
            )
        if (
            self._typed_by_number
            and self.dtype != "float32"
            and not dtypes.holds_all(self.dtype, value.dtype)
        ):
            raise AlgorithmError(
                f'"{self.name}" became {self.dtype} from the number that first defined it, '
                f"so this {value.dtype} update would lose part of its value",
                f'Declare it with dtype="{value.dtype}".',
            )


def require_defined(tensor: Tensor) -> None:
    """Raise unless the `Func` `tensor` has elements to read."""
    if not tensor.definitions and not tensor.inplace:
        raise AlgorithmError(
            f'"{tensor.name}" is read before it is defined',
            f"Define every element first, as in {tensor.name}[i] = 0.0; later definitions may then read it.",
        )


def _is_var(node: Node) -> bool:
    return isinstance(node, Variable) and node.bounds is None


def _in_order(variables: frozenset[Variable]) -> list[Variable]:
    return sorted(variables, key=lambda variable: variable.serial)


def _pure_variables(tensor: Tensor, indices: tuple[Node, ...], value: Node) -> tuple[Variable, ...]:
    variables = tuple(dict.fromkeys(each for each in indices if isinstance(each, Variable) and _is_var(each)))
    left = describe(Read(tensor, indices))
    if variables != indices:
        raise AlgorithmError(
            f"The first definition of a Func needs a different plain Var on each axis, but it is {left}",
            "Define every element first, with 0 if nothing else; later definitions may write anywhere.",
        )
    for stray in _in_order(free_variables(value).difference(variables)):
        if stray.bounds:
            raise AlgorithmError(
                f'{left} depends on RVar "{stray.name}", which nothing reduces',
                f"Reduce over it, as in halo.sum(..., {stray.name}), or use it in a later definition.",
            )
        raise _unbound(left, stray, variables)
    return variables


def _update_variables(tensor: Tensor, indices: tuple[Node, ...], value: Node) -> tuple[Variable, ...]:
    free = free_variables(value, *indices)
    plain = tuple(dict.fromkeys(each for each in indices if isinstance(each, Variable) and _is_var(each)))
    left = describe(Read(tensor, indices))
    for stray in _in_order(free.difference(plain)):
        if _is_var(stray):
            raise _unbound(left, stray, plain)
    nodes = list(mentioned((value, *indices)))
    own_reads = [node for node in nodes if isinstance(node, Read) and node.source is tensor]
    for variable in plain:
        position = indices.index(variable)
        for read in own_reads:
            if read.args[position] is not variable:
                raise AlgorithmError(
                    f'The update of {left} reads {describe(read)}, but Var "{variable.name}" has no order',
                    f'A Var must stand bare and in the same position in every read of "{tensor.name}".',
                    "To step along an axis, use an RVar for it.",
                )
    for axis in nodes:
        if isinstance(axis, Variable) and own_reads and not set(mentioned([axis])).isdisjoint(own_reads):
            raise AlgorithmError(
                f'The bounds of RVar "{axis.name}" read "{tensor.name}" while it is being updated',
                "Compute the bounds in a Func of their own.",
            )
    return (*plain, *_in_order(free.difference(plain)))


def _unbound(left: str, stray: Variable, bound: tuple[Variable, ...]) -> AlgorithmError:
    twin = any(variable.name == stray.name for variable in bound)
    return AlgorithmError(
        f'{left} depends on Var "{stray.name}", which does not stand bare on the left',
        f'Two different Vars are named "{stray.name}": use the same one on both sides.'
        if twin
        else "Make it an index on the left, or make it an RVar, which has a range of its own.",
    )
