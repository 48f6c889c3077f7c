"""What the operators share: defining a `Func` from a Python function, shapes, and NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import halo

Shape = tuple[Any, ...]  # Of ints and expressions in sizes.
Element = Callable[..., Any]  # From one index for each axis to the value there.


class ShapeError(halo.AlgorithmError):
    """Shapes disagree. `pairs` are the extents that would have to be equal."""

    pairs: Sequence[tuple[Any, Any]] = ()

    @classmethod
    def of(cls, headline: str, first: Sequence[Any], second: Sequence[Any]) -> ShapeError:
        error = cls(headline)
        error.pairs = list(zip(first, second, strict=True)) if len(first) == len(second) else ()
        return error


class Tensor(Protocol):
    """An `Input`, a `Constant`, a `Func` with a shape, or a `View`."""

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...

    def __getitem__(self, key: Any) -> halo.Expr: ...


class View:
    """Elements that are worked out wherever they are read, and so make no stage of their own."""

    def __init__(self, shape: Iterable[Any], dtype: str, element: Element) -> None:
        self.shape, self.dtype, self._element = tuple(map(plain, shape)), dtype, element

    def __getitem__(self, key: Any) -> halo.Expr:
        indices = key if isinstance(key, tuple | list) else (key,)
        return halo.cast(self._element(*indices), self.dtype)


def compute(name: str, shape: Sequence[Any], element: Element, dtype: Any = None) -> halo.Func:
    """The `Func` with `f[i, j, ...] = element(i, j, ...)`. Its variables are named after the parameters."""
    func = halo.Func(name, tuple(shape), dtype)
    code = getattr(element, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    if len(names) != len(shape):
        names = tuple("ijuv"[: len(shape)]) if len(shape) <= 4 else tuple(f"i{n}" for n in range(len(shape)))
    variables = tuple(map(halo.Var, names))
    func[variables] = element(*variables)
    return func


def store(name: str, x: Tensor) -> halo.Func:
    return compute(name, x.shape, lambda *i: x[i], x.dtype)


def elementwise(
    function: Element, *tensors: Tensor, dtype: Any = None, name: str = "elementwise"
) -> halo.Func:
    """`function` of corresponding elements, broadcast as in NumPy. A float keeps the first float's type."""
    shape = broadcast_shapes(*map(shape_of, tensors))

    def element(*indices: Any) -> Any:
        value = function(*(broadcast_read(tensor, indices) for tensor in tensors))
        floats = [tensor.dtype for tensor in tensors if is_float(tensor)]
        return value.astype(floats[0]) if dtype is None and floats and is_float(value) else value

    return compute(name, shape, element, dtype)


def is_float(value: Any) -> bool:
    return "float" in getattr(value, "dtype", "")


def float_type(x: Tensor) -> str:
    return x.dtype if is_float(x) else "float32"


def shape_of(x: Tensor, least_rank: int = 0) -> Shape:
    shape = getattr(x, "shape", None)
    if shape is None or not isinstance(x.dtype, str):
        raise halo.AlgorithmError(f"An operator needs an Input or a defined Func with a shape, not {x!r:.80}")
    if len(shape) < least_rank:
        raise halo.AlgorithmError(f"This operator needs at least {least_rank} axes, but the shape is {shape}")
    return shape


def plain(extent: Any) -> Any:
    """An int if `extent` has no sizes in it."""
    return extent if getattr(extent, "free_symbols", None) else int(extent)


def same(first: Any, second: Any) -> bool:
    gap = first - second
    return (gap.expand() if hasattr(gap, "expand") else gap) == 0


def require_same(what: str, first: Sequence[Any], second: Sequence[Any]) -> None:
    if len(first) != len(second) or not all(map(same, first, second)):
        raise ShapeError.of(
            f"{what} must agree, but they are {tuple(first)} and {tuple(second)}", first, second
        )


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise halo.AlgorithmError(f"There is no axis {axis} among {rank}")
    return axis % rank


def axes_of(axes: int | Iterable[int] | None, rank: int) -> list[int]:
    listed = range(rank) if axes is None else axes if isinstance(axes, Iterable) else [axes]
    found = sorted(axis_of(axis, rank) for axis in listed)
    if len(set(found)) < len(found):
        raise halo.AlgorithmError(f"The axes {axes} name one axis twice")
    return found


def replaced(indices: Sequence[Any], axis: int, index: Any) -> tuple[Any, ...]:
    return (*indices[:axis], index, *indices[axis + 1 :])


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        extents = [shape[axis] for shape in shapes if -axis <= len(shape) and shape[axis] != 1] or [1]
        if not all(same(extent, extents[0]) for extent in extents):
            headline = f"The shapes {' and '.join(map(str, shapes))} do not broadcast"
            raise ShapeError.of(headline, extents[1:], extents[:-1])
        result.append(extents[0])
    return tuple(result)


def broadcast_indices(shape: Shape, indices: Sequence[Any]) -> tuple[Any, ...]:
    last = indices[len(indices) - len(shape) :]
    return tuple(0 if extent == 1 else index for extent, index in zip(shape, last, strict=True))


def broadcast_read(x: Tensor, indices: Sequence[Any]) -> halo.Expr:
    return x[broadcast_indices(x.shape, indices)]
