"""Operators that move elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import halo
from halo.ops import views
from halo.ops.core import Tensor, compute, shape_of, store


def transpose(x: Tensor, order: Sequence[int] | None = None, *, name: str = "transpose") -> halo.Func:
    """Axis `n` of the result is axis `order[n]` of `x`. By default the axes are reversed."""
    return store(name, views.transposed(x, range(len(shape_of(x)))[::-1] if order is None else order))


def reshape(x: Tensor, shape: Sequence[Any], *, name: str = "reshape") -> halo.Func:
    """The same elements in the same order. One extent may be -1."""
    return store(name, views.reshaped(x, shape))


def concatenate(parts: Sequence[Tensor], axis: int = 0, *, name: str = "concatenate") -> halo.Func:
    """The parts end to end along `axis`, in the type of the first."""
    return store(name, views.concatenated(parts, axis))


def embedding(table: Tensor, ids: Tensor, *, name: str = "embedding") -> halo.Func:
    """The rows of `table` that `ids` name."""
    return store(name, views.taken(table, ids, 0))


def one_hot(ids: Tensor, depth: Any, dtype: Any = "float32", *, name: str = "one_hot") -> halo.Func:
    """A new last axis that is 1 at each id and 0 elsewhere."""
    return compute(name, (*shape_of(ids), depth), lambda *i: halo.where(ids[i[:-1]] == i[-1], 1, 0), dtype)
