"""A model's inputs and outputs: their types, and what their symbolic dimensions stand for."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import sympy

import halo
from halo.errors import ArgumentError, FormatError, suggest
from halo.frontends.common import shape_problem
from halo.frontends.onnx.model import Model
from halo.frontends.onnx.weights import constant_type, type_name
from halo.lang import dtypes
from halo.ops.core import Tensor, plain


class Dimensions:
    """Each symbolic dimension is a size of its own, until the graph shows that it must equal something."""

    def __init__(self, model: Model, fixed: Mapping[str, int]) -> None:
        self._taken = {"warm", *(each.name for each in model.inputs)}  # "warm" is an option of profile.
        names = [self._name(each, axis) for each in model.inputs for axis in range(len(_dims(each)))]
        self._values: dict[str, Any] = {name: halo.dim(name) for name in names if name}
        for name, value in fixed.items():
            if name not in self._values:
                raise ArgumentError(f'{model.file} has no dimension "{name}"', suggest(name, self._values))
            if not isinstance(value, numbers.Integral) or value < 0:
                raise ArgumentError(f'Dimension "{name}" must be an int, 0 or more, not {value!r}')
            self._values[name] = sympy.Integer(value)

    def _name(self, declared: Any, axis: int) -> str:
        dim = _dims(declared)[axis]
        if dim.HasField("dim_value") and dim.dim_value != -1:
            return ""
        named = isinstance(dim.dim_param, str) and dim.dim_param not in ("", "?")
        name = dim.dim_param if named else f"{declared.name}_{axis}"
        return f"{name}_size" if name in self._taken else name

    def shape(self, declared: Any) -> list[Any]:
        names = [self._name(declared, axis) for axis in range(len(_dims(declared)))]
        return [
            plain(self._values[name]) if name else dim.dim_value
            for name, dim in zip(names, _dims(declared), strict=True)
        ]

    def unify(self, pairs: Sequence[tuple[Any, Any]]) -> bool:
        """Eliminate one size so that one of the unequal `pairs` agrees, if there is a way."""
        for first, second in pairs:
            gap = sympy.factor(sympy.sympify(first) - second)
            factors = [each for each in sympy.Mul.make_args(gap) if each.is_Add]
            for size in reversed([halo.dim(name) for name in self._values] if len(factors) == 1 else []):
                slope = factors[0].coeff(size)
                solution = sympy.expand(size - factors[0] / slope) if slope.is_Integer and slope else size
                if not solution.has(size) and solution.is_integer and solution.is_nonnegative:
                    self._values = {name: value.subs(size, solution) for name, value in self._values.items()}
                    return True
        return False


def _dims(declared: Any) -> Any:
    return declared.type.tensor_type.shape.dim


def declare_input(declared: Any, dimensions: Dimensions, model: Model) -> halo.Input:
    what, tensor = f'In {model.file}, the input "{declared.name}"', declared.type.tensor_type
    if not tensor.HasField("shape"):
        raise FormatError(
            f"{what} has no shape", "Its extents may be symbolic, but it needs a number of axes."
        )
    shape, dtype = dimensions.shape(declared), type_name(tensor.elem_type)
    if problem := shape_problem(shape):
        raise FormatError(f"{what} {problem}")
    stop = _usual_stop(declared.name, model) if dtypes.is_integer(dtype) else None
    return halo.Input(
        declared.name,
        shape,
        dtype,
        range=(0, min(stop, dtypes.limits(dtype)[1])) if stop and stop > 0 else None,
    )


def _usual_stop(name: str, model: Model) -> int | None:
    """Where the values of an integer input usually end. This only guides random test data."""
    tables = {each.name: each.dims for each in model.graph.initializer}
    rows = [
        tables[node.input[0]][0]
        for node in model.nodes
        if node.op_type == "Gather"
        and list(node.input[1:]) == [name]
        and tables.get(node.input[0])
        and not any(attribute.i for attribute in node.attribute)
    ]
    return min(rows, default=2 if "mask" in name.lower() else None)


def check_declared(declared: Any, value: Tensor, file: str) -> None:
    """Raise if the file gives a tensor another type or other fixed extents than its node does."""
    tensor = declared.type.tensor_type
    said = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in _dims(declared)
    ]
    agrees = not tensor.HasField("shape") or (
        len(said) == len(value.shape)
        and all(a is None or a == b or not isinstance(b, int) for a, b in zip(said, value.shape, strict=True))
    )
    dtype = constant_type(tensor.elem_type) if tensor.elem_type else value.dtype
    if not agrees or dtype != value.dtype:
        extents = ", ".join("?" if each is None else str(each) for each in said)
        raise FormatError(
            f'In {file}, "{declared.name}" is declared as {dtype} [{extents}], '
            f"but is computed as {value.dtype} {list(value.shape)}"
        )
