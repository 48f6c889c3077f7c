"""Matrix products."""

from __future__ import annotations

from typing import Any

import halo
from halo.lang import dtypes
from halo.ops import views
from halo.ops.core import (
    Tensor,
    View,
    broadcast_indices,
    broadcast_shapes,
    compute,
    is_float,
    require_same,
    shape_of,
)


def product(a: Tensor, b: Tensor) -> View:
    """`numpy.matmul`, not yet rounded. Each read of it is a sum of its own."""
    if len(shape_of(a, 1)) == 1:
        full = product(views.reshaped(a, (1, *a.shape)), b)
        position = max(0, len(full.shape) - 2)
        return views.reshaped(full, full.shape[:position] + full.shape[position + 1 :])
    if len(shape_of(b, 1)) == 1:
        return views.reshaped(product(a, views.reshaped(b, (*b.shape, 1))), a.shape[:-1])
    require_same("The inner extents of a product", a.shape[-1:], b.shape[-2:-1])
    k = halo.RVar("k", a.shape[-1])

    def element(*indices: Any) -> Any:
        *batch, i, j = indices
        left, right = (broadcast_indices(each.shape[:-2], batch) for each in (a, b))
        return halo.sum(a[*left, i, k] * b[*right, k, j], k)

    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return View(shape, accumulator(a, b), element)


def accumulator(a: Tensor, b: Tensor) -> str:
    return dtypes.arithmetic(a.dtype, b.dtype)


def result_type(a: Tensor, b: Tensor) -> str:
    """Floats of one type keep it; anything else keeps the width of the sum."""
    return a.dtype if is_float(a) and a.dtype == b.dtype else accumulator(a, b)


def swapped(x: Tensor) -> View:
    rank = len(shape_of(x, 2))
    return views.transposed(x, (*range(rank - 2), rank - 1, rank - 2))


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    dtype: Any = None,
    name: str = "matmul",
) -> halo.Func:
    """`a @ b`, with batch axes broadcast as in NumPy. A transposition swaps the last two axes."""
    total = product(swapped(a) if transpose_a else a, swapped(b) if transpose_b else b)
    func = halo.Func(name, total.shape, dtype or result_type(a, b))
    indices = halo.vars(
        " ".join([*(f"b{n}" for n in range(len(total.shape) - 2)), *"ij"[: len(total.shape)]])
    )
    func[indices] = total[indices]
    return func


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, dtype: Any = None, name: str = "linear"
) -> halo.Func:
    """`x @ weight.T + bias`, with `weight` of shape (outputs, inputs)."""
    if bias is None:
        return matmul(x, weight, transpose_b=True, dtype=dtype, name=name)
    total = product(x, swapped(weight))
    require_same("The shapes of the bias and of a row of the result", shape_of(bias), total.shape[-1:])
    return compute(name, total.shape, lambda *i: total[i] + bias[i[-1]], dtype or result_type(x, weight))
