"""Matching a call's arguments to a pipeline's inputs, parameters and sizes."""

from __future__ import annotations

import bisect
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from halo.errors import ArgumentError, BoundsError, suggest
from halo.lang import dtypes, operations, scalars
from halo.lang.arrays import as_array
from halo.lang.dtypes import Number
from halo.lang.nodes import Const, Node, Op, Parameter, Size, Tensor, walk
from halo.lang.pipeline import Pipeline
from halo.lang.tensors import LARGEST_EXTENT, ConstantTensor
from halo.lang.text import describe, describe_shape


@dataclass
class Arguments:
    """`arrays` are the caller's own, so they may be strided or read-only; bound constants are among them.

    `values` has the sizes and the parameters, the latter rounded to their types.
    """

    arrays: dict[Tensor, np.ndarray] = field(default_factory=dict)
    values: dict[Node, Any] = field(default_factory=dict)

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        assert tensor.shape is not None
        return tuple(evaluate(extent, self.values) for extent in tensor.shape)


def evaluate(root: Node, values: Mapping[Any, Any]) -> Any:
    """The number that `root` has, given those of its sizes, parameters and variables. Integers are exact."""
    if isinstance(root, Const):
        return root.value
    found: dict[Node, Number] = {}
    for node in walk([root], lambda node: node not in values):
        if isinstance(node, Op) and node not in values:
            found[node] = scalars.apply(node.name, [found[arg] for arg in node.args], node.dtype)
        else:
            found[node] = node.value if isinstance(node, Const) else values[node]
    return found[root]


def bind(pipeline: Pipeline, args: Mapping[str, Any], *, partial: bool = False) -> Arguments:
    """Check `args` and work out every size. With `partial`, inputs and parameters may be left out."""
    bound = _converted(pipeline, args)
    missing = [
        name for name, each in pipeline.arguments.items() if name not in args and not isinstance(each, Size)
    ]
    if missing and not partial:
        listed = ", ".join(f'"{name}"' for name in missing)
        raise ArgumentError(f"No value is given for {listed}", f"Arguments go by name: {missing[0]}=...")
    _check_sizes(pipeline, bound, _read_sizes(bound))
    for tensor in pipeline.unread.values():
        bound.arrays.pop(tensor, None)
    return bound


def open_sizes(pipeline: Pipeline, args: Mapping[str, Any]) -> list[Size]:
    """The sizes that `args` do not settle."""
    bound = _converted(pipeline, args)
    _read_sizes(bound)
    return [size for size in pipeline.sizes if size not in bound.values]


def _converted(pipeline: Pipeline, args: Mapping[str, Any]) -> Arguments:
    known, unread = pipeline.arguments, pipeline.unread
    accepted = (
        {size.name: size for each in unread.values() for size in _sizes_in(*each.shape or ())}
        | unread
        | known
    )
    bound = Arguments({each: each.value for each in pipeline.inputs if isinstance(each, ConstantTensor)})
    for name, value in args.items():
        if name not in accepted:
            raise ArgumentError(f'There is no argument named "{name}"', suggest(name, known))
        match accepted[name]:
            case Size() as size:
                bound.values[size] = _size_value(name, value)
            case Parameter() as parameter:
                bound.values[parameter] = _parameter_value(parameter, value)
            case Tensor() as tensor:
                bound.arrays[tensor] = _array_value(tensor, value)
    return bound


def _scalar(name: str, value: Any) -> Any:
    if isinstance(value, bool | int | float):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    array = as_array(value, name)
    if array.ndim or not (array.dtype.kind in "biuf" or array.dtype.name in dtypes.NAMES):
        given = f"an array of shape {array.shape}" if array.ndim else f"{value!r:.60}"
        raise ArgumentError(f'"{name}" must be a number, not {given}')
    return array.item()


def _size_value(name: str, given: Any) -> int:
    value = _scalar(name, given)
    if isinstance(value, bool | float) or not 0 <= value <= LARGEST_EXTENT:
        raise ArgumentError(f'Size "{name}" must be an int from 0 to {LARGEST_EXTENT:,}, not {value!r}')
    return value


def _parameter_value(parameter: Parameter, given: Any) -> Number:
    value = _scalar(parameter.name, given)
    if parameter.dtype == "bool" and isinstance(value, int) and value in (0, 1):
        return bool(value)
    if not operations.can_adapt(value, parameter.dtype):
        raise ArgumentError(f'"{parameter.name}" is {parameter.dtype}, which cannot hold {value!r}')
    return dtypes.convert(value, parameter.dtype)


def _array_value(tensor: Tensor, given: Any) -> np.ndarray:
    assert tensor.shape is not None
    wanted = dtypes.numpy_dtype(tensor.dtype)
    array = as_array(given, tensor.name)
    if type(given) in (list, tuple, bool, int, float) and array.dtype.kind in "bif":
        # Python's numbers have no type of their own, so they adapt.
        if all(operations.can_adapt(each, tensor.dtype) for each in array.ravel().tolist()):
            array = array.astype(wanted)
    elif array.dtype.kind in "OUS" and not isinstance(given, np.ndarray):
        raise ArgumentError(f'"{tensor.name}" must be an array, not {given!r:.60}')
    if array.dtype != wanted:
        spelt = "ml_dtypes.bfloat16" if tensor.dtype == "bfloat16" else f'"{tensor.dtype}"'
        raise ArgumentError(
            f'"{tensor.name}" must be {tensor.dtype}, but the array is {array.dtype}',
            f"Convert it with astype({spelt}).",
        )
    if array.ndim != len(tensor.shape) or max(array.shape, default=0) > LARGEST_EXTENT:
        raise _wrong_shape(tensor, array)
    return array


def _wrong_shape(tensor: Tensor, array: np.ndarray, *details: str) -> ArgumentError:
    expected = describe_shape(tensor.shape or ())
    return ArgumentError(
        f'"{tensor.name}" must have the shape {expected}, but the array has {array.shape}', *details
    )


def _sizes_in(*roots: Node) -> list[Size]:
    return [node for node in walk(roots) if isinstance(node, Size)]


def _read_sizes(bound: Arguments) -> dict[Node, str]:
    """Add the sizes that the arrays' shapes settle. Returns the input that each was read from."""
    origins: dict[Node, str] = {}
    equations = [
        (tensor, extent, length)
        for tensor, array in bound.arrays.items()
        for extent, length in zip(tensor.shape or (), array.shape, strict=True)
        if not isinstance(extent, Const)
    ]
    equations.sort(key=lambda equation: not isinstance(equation[1], Size))
    progress = True
    while progress:
        progress = False
        for tensor, extent, length in equations:
            unknown = [size for size in _sizes_in(extent) if size not in bound.values]
            if len(unknown) != 1:
                continue
            solutions = _solve(extent, length, unknown[0], bound.values)
            if solutions is not None and not solutions:
                reason = f"No {unknown[0].name} makes {describe(extent)} equal to {length}."
                raise _wrong_shape(tensor, bound.arrays[tensor], reason)
            if solutions and len(solutions) == 1:
                bound.values[unknown[0]], origins[unknown[0]] = solutions[0], tensor.name
                progress = True
    return origins


def _solve(extent: Node, length: int, size: Size, values: Mapping[Node, Any]) -> range | None:
    """The values of `size` that give `extent` this length; None if it does not rise or fall with `size`."""
    if extent is size:
        return range(length, length + 1)

    def at(value: int) -> int:
        return evaluate(extent, {**values, size: value})

    samples = [at(value) for value in (*range(34), LARGEST_EXTENT)]
    sign = 1 if samples[0] <= samples[-1] else -1
    periodic = any(isinstance(node, Op) and node.name == "mod" for node in walk([extent]))
    if periodic or samples != sorted(samples, reverse=sign < 0):
        return None
    candidates = range(LARGEST_EXTENT + 1)
    first = bisect.bisect_left(candidates, sign * length, key=lambda value: sign * at(value))
    return range(
        first, bisect.bisect_right(candidates, sign * length, first, key=lambda value: sign * at(value))
    )


def _check_sizes(pipeline: Pipeline, bound: Arguments, origins: Mapping[Node, str]) -> None:
    unknown = [size.name for size in pipeline.sizes if size not in bound.values]
    if unknown:
        listed = ", ".join(f'"{name}"' for name in unknown)
        raise ArgumentError(
            f"The arguments do not settle the size {listed}", f"Give it by name: {unknown[0]}=..."
        )

    def explain(tensor: Tensor) -> list[str]:
        return [
            f"{size.name} is {bound.values[size]}, "
            + (f'from the shape of "{origins[size]}".' if size in origins else "as given.")
            for size in _sizes_in(*tensor.shape or ())
        ]

    for tensor, array in bound.arrays.items():
        settled = all(size in bound.values for size in _sizes_in(*tensor.shape or ()))
        if settled and array.shape != bound.shape(tensor):
            raise _wrong_shape(tensor, array, *explain(tensor))
    _check_assumptions(pipeline, bound.values)
    for tensor in (*pipeline.inputs, *pipeline.outputs):
        shape = bound.shape(tensor)
        if not all(0 <= extent <= LARGEST_EXTENT for extent in shape):
            declared = describe_shape(tensor.shape or ())
            raise ArgumentError(f'The shape {declared} of "{tensor.name}" would be {shape}', *explain(tensor))


def _check_assumptions(pipeline: Pipeline, values: Mapping[Node, Any]) -> None:
    for condition, place in pipeline.assumptions:
        sizes = _sizes_in(condition)
        if all(size in values for size in sizes) and not evaluate(condition, values):
            fixed = ", ".join(f'"{size.name}": {values[size]}' for size in sizes)
            raise BoundsError(
                f"{place} was read for sizes at which {describe(condition)}",
                f"For others, read the model again with sizes={{{fixed}}}.",
            )
