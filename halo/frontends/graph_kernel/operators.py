"""What each Graph Kernel operator computes, as a view of its operands."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import halo
from halo.frontends.common import truncated_quotient
from halo.frontends.graph_kernel.document import Operator
from halo.ops import views
from halo.ops.core import Tensor, View, axis_of, broadcast_read, is_float
from halo.ops.linear import product, swapped
from halo.ops.rows import Rows
from halo.ops.windows import Window, convolved

Translation = Callable[[Operator, list[Tensor]], Tensor]
_FRACTAL = 16


def _truth(value: halo.Expr) -> halo.Expr:
    return value.astype("bool")


_UNARY: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(halo, name.lower())
        for name in ("Exp", "Expm1", "Log", "Log1p", "Sqrt", "Rsqrt", "Tanh")
    },
    **{
        name: getattr(halo, name.lower()) for name in ("Erf", "Sin", "Cos", "Floor", "Ceil", "IsInf", "IsNan")
    },
    "Cast": lambda x: x,
    "Neg": operator.neg,
    "Abs": abs,
    "Round": halo.rint,
    "Reciprocal": lambda x: 1 / x,
    "IsFinite": lambda x: abs(x) < math.inf,
    "LogicalNot": lambda x: ~_truth(x),
}
_BINARY: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "TensorAdd": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Pow": operator.pow,
    "Maximum": halo.maximum,
    "Minimum": halo.minimum,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "LogicalAnd": lambda a, b: _truth(a) & _truth(b),
    "LogicalOr": lambda a, b: _truth(a) | _truth(b),
}


def _count(operands: Sequence[Tensor], *allowed: int) -> None:
    if len(operands) not in allowed:
        raise halo.AlgorithmError(f"It takes {' or '.join(map(str, allowed))} operands, not {len(operands)}")


def _integers(op: Operator, name: str, position: int | None = None, default: Any = None) -> list[int]:
    """An attribute, which version 2 of the format may give as the constant operand at `position`."""
    value = op.attributes.get(name, default)
    if position is not None and position < len(op.operands):
        value = op.operands[position].value
        if value is None:
            raise halo.UnsupportedError(f'Its "{name}" is known only at run time')
    numbers = value if isinstance(value, list) else [value]
    if not all(isinstance(number, int) for number in numbers):
        raise halo.AlgorithmError(f'It needs integers for "{name}", not {value!r:.60}')
    return numbers


def _flag(op: Operator, name: str) -> bool:
    value = op.attributes.get(name) or False
    if not isinstance(value, int):
        raise halo.AlgorithmError(f'It needs true or false for "{name}", not {value!r:.60}')
    return bool(value)


def _logical(x: Tensor) -> View:
    """The matrices that the fractals of `x` hold."""
    if len(x.shape) < 4:
        raise halo.AlgorithmError(f"A FRACTAL_NZ tensor needs at least 4 axes, not the shape {list(x.shape)}")
    *batch, columns, rows, height, width = x.shape

    def element(*indices: Any) -> Any:
        *outer, m, n = indices
        return x[*outer, n // width, m // height, m % height, n % width]

    return View((*batch, rows * height, columns * width), x.dtype, element)


def _as_fractals(x: Tensor, height: int = _FRACTAL, width: int = _FRACTAL) -> View:
    """`x` in the shape of its fractals, with zeros in their tails. An axis of 1 stays one, to broadcast."""
    x = views.reshaped(x, (1,) * (2 - len(x.shape)) + x.shape)
    *batch, rows, columns = x.shape
    height, width = 1 if rows == 1 else height, 1 if columns == 1 else width
    whole = views.padded(x, [0] * len(x.shape), [*[0] * len(batch), -rows % height, -columns % width])

    def element(*indices: Any) -> Any:
        *outer, n1, m1, m0, n0 = indices
        return whole[*outer, m1 * height + m0, n1 * width + n0]

    return View((*batch, -(-columns // width), -(-rows // height), height, width), x.dtype, element)


def _pointwise(
    function: Callable[..., Any], count: int | None, op: Operator, operands: list[Tensor]
) -> Tensor:
    _count(operands, count or max(1, len(operands)))
    fractal = [each.shape for each in op.operands if each.fractal and len(each.shape) >= 4]
    if fractal:
        height, width = (max(shape[axis] for shape in fractal) for axis in (-2, -1))
        rank = max(map(len, fractal))
        for n, described in enumerate(op.operands):
            # A plain operand has the logical shape, unless it has as many axes as the fractals.
            if not described.fractal and len(described.shape) < rank:
                operands[n] = _as_fractals(operands[n], height, width)
    return views.mapped(function, operands, op.result.dtype)


def _divide(op: Operator, operands: list[Tensor]) -> Tensor:
    """Among integers, the true quotient is truncated anyway, and a float32 would lose its low digits."""
    whole = not any(map(is_float, (*operands, op.result)))
    return _pointwise(truncated_quotient if whole else operator.truediv, 2, op, operands)


def _reduce(kind: str, op: Operator, operands: list[Tensor]) -> Tensor:
    _count(operands, 1, 2)
    x, axes = operands[0], _integers(op, "axis", 1, default=[])
    if not x.shape or (not axes and _flag(op, "skip_mode")):
        return x
    rows = Rows(x.shape, {axis_of(axis, len(x.shape)) for axis in axes} or None)
    reduced = View(rows.shape, op.result.dtype, lambda *row: rows.reduced(kind, lambda *i: x[i], row))
    if not _flag(op, "keep_dims"):
        return reduced
    return views.reshaped(
        reduced, [1 if axis in rows.axes else extent for axis, extent in enumerate(x.shape)]
    )


def _any(op: Operator, operands: list[Tensor]) -> Tensor:
    _count(operands, 1)
    rows = Rows(operands[0].shape, None)
    return View((), op.result.dtype, lambda: rows.reduced("any", lambda *i: operands[0][i], ()))


def _matmul(op: Operator, operands: list[Tensor]) -> Tensor:
    _count(operands, 2, 3)
    sides = []
    for x, described, side, letter in zip(operands, op.operands, ("left", "right"), "ab", strict=False):
        x = _logical(x) if described.fractal or op.attributes.get(f"{side}_format") == "FRACTAL_NZ" else x
        sides.append(swapped(x) if _flag(op, f"transpose_{letter}") else x)
    total = product(*sides)
    if len(operands) == 3:
        tail = -operands[2].shape[0] % _FRACTAL if op.result.fractal and len(operands[2].shape) == 1 else 0
        bias = views.broadcast(views.padded(operands[2], [0], [tail]) if tail else operands[2], total.shape)
        total = views.mapped(operator.add, [total, bias], total.dtype)
    return _as_fractals(total) if op.result.fractal or len(op.result.shape) == len(total.shape) + 2 else total


def _conv2d(op: Operator, operands: list[Tensor]) -> Tensor:
    _count(operands, 2)
    x, weight = (views.transposed(each, (0, 3, 1, 2)) for each in operands)
    top, bottom, left, right = _integers(op, "pad_list", default=[0] * 4)
    stride, dilation = (_integers(op, name, default=[1, 1])[-2:] for name in ("stride", "dilation"))
    window = Window(weight.shape[2:], stride, [(top, bottom), (left, right)], dilation)
    return views.transposed(convolved(x, weight, window, *_integers(op, "groups", default=1)), (0, 2, 3, 1))


def _one_hot(op: Operator, operands: list[Tensor]) -> Tensor:
    _count(operands, 3, 4)
    ids, on, off = operands[0], *operands[-2:]
    (depth,), (axis,) = (
        _integers(op, "depth", 1 if len(operands) == 4 else None),
        _integers(op, "axis", default=-1),
    )
    axis = axis_of(axis, len(ids.shape) + 1)

    def element(*i: Any) -> Any:
        return halo.where(
            ids[*i[:axis], *i[axis + 1 :]] == i[axis], broadcast_read(on, i), broadcast_read(off, i)
        )

    return View((*ids.shape[:axis], depth, *ids.shape[axis:]), op.result.dtype, element)


def _strided_slice(op: Operator, operands: list[Tensor]) -> Tensor:
    _count(operands, 1, 4)
    x, axis = operands[0], 0
    bounds = list(
        zip(*(_integers(op, name, n) for n, name in enumerate(("begin", "end", "strides"), 1)), strict=True)
    )
    masks = [
        _integers(op, f"{name}_mask", default=0)[0]
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    ]
    for n, (begin, end, step) in enumerate(bounds):
        from_start, to_end, ellipsis, new_axis, shrink = (mask >> n & 1 for mask in masks)
        if ellipsis:
            axis = len(x.shape) - sum(not masks[3] >> later & 1 for later in range(n + 1, len(bounds)))
        elif new_axis:
            x, axis = views.reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:])), axis + 1
        elif shrink:
            x = views.sliced(x, axis, range(x.shape[axis])[begin], 1)
            x = views.reshaped(x, x.shape[:axis] + x.shape[axis + 1 :])
        else:
            taken = range(x.shape[axis])[None if from_start else begin : None if to_end else end : step]
            x, axis = views.sliced(x, axis, taken.start, len(taken), step), axis + 1
    return x


def _pad(op: Operator, operands: list[Tensor]) -> Tensor:
    _count(operands, 1)
    value = op.attributes.get("pad_val", 0)
    if not isinstance(value, int | float):
        raise halo.AlgorithmError(f'It needs a number for "pad_val", not {value!r:.60}')
    return views.padded(operands[0], _integers(op, "head"), _integers(op, "tail"), value)


def _unpad(op: Operator, operands: list[Tensor]) -> Tensor:
    _count(operands, 1)
    (x,), tail = operands, _integers(op, "tail")
    if min(tail, default=0) < 0:
        raise halo.AlgorithmError(f'Its "tail" cannot be negative: {tail}')
    return View((extent - cut for extent, cut in zip(x.shape, tail, strict=True)), x.dtype, lambda *i: x[i])


def _broadcast_to(op: Operator, operands: list[Tensor]) -> Tensor:
    _count(operands, 1, 2)
    x = operands[0]
    if math.prod(x.shape) == 1:
        x = views.reshaped(x, ())
    elif op.result.fractal and not op.operands[0].fractal and len(x.shape) < len(op.result.shape):
        x = _as_fractals(x)
    return views.broadcast(x, op.result.shape)


def _reshape(op: Operator, operands: list[Tensor]) -> Tensor:
    _count(operands, 1, 2)
    return views.reshaped(operands[0], op.result.shape)


def _transpose(op: Operator, operands: list[Tensor]) -> Tensor:
    _count(operands, 1, 2)
    return views.transposed(operands[0], _integers(op, "perm", 1))


def _gather(op: Operator, operands: list[Tensor]) -> Tensor:
    _count(operands, 2, 3)
    return views.taken(operands[0], operands[1], *_integers(op, "axis", 2, default=0))


# These only rearrange, so they are read through instead of being computed.
REARRANGEMENTS: dict[str, Translation] = {
    "Reshape": _reshape,
    "BroadcastTo": _broadcast_to,
    "Transpose": _transpose,
    "StridedSlice": _strided_slice,
    "PadAkg": _pad,
    "UnPadAkg": _unpad,
}
BROADCASTS = frozenset([*_BINARY, "Div", "RealDiv", "Select", "AddN", "BroadcastTo"])
TRANSLATIONS: dict[str, Translation] = {
    **REARRANGEMENTS,
    **{kind: functools.partial(_pointwise, function, 1) for kind, function in _UNARY.items()},
    **{kind: functools.partial(_pointwise, function, 2) for kind, function in _BINARY.items()},
    **{f"Reduce{kind.title()}": functools.partial(_reduce, kind) for kind in ("sum", "max", "min", "prod")},
    "Select": functools.partial(_pointwise, halo.where, 3),
    "AddN": functools.partial(_pointwise, lambda *terms: functools.reduce(operator.add, terms), None),
    "Div": _divide,
    "RealDiv": _divide,
    "ElemAny": _any,
    "MatMul": _matmul,
    "BatchMatMul": _matmul,
    "Conv2D": _conv2d,
    "OneHot": _one_hot,
    "Gather": _gather,
    "Concat": lambda op, operands: views.concatenated(operands, *_integers(op, "axis", default=0)),
}
