"""Seeded random arguments for an algorithm."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from halo.errors import ArgumentError
from halo.lang import dtypes
from halo.lang.arguments import Arguments, bind, evaluate
from halo.lang.nodes import Node, Op, Parameter, Read, Tensor, Variable
from halo.lang.pipeline import Pipeline
from halo.lang.scopes import mentioned_by

_CHUNK = 2**20  # Elements drawn at a time, so that a large narrow input needs no wide copy.


def random_arguments(
    pipeline: Pipeline, args: Mapping[str, Any], *, seed: int = 0, edges: bool = False
) -> dict[str, Any]:
    """`args`, completed with random inputs and parameters. Each depends only on the seed and its own name.

    Without a `range`, floats are normal, and integers that serve as indices stay inside what they index.
    With `edges`, some elements are zeros, infinities, NaN and the ends of their type or range.
    """
    bound = bind(pipeline, args, partial=True)
    limits = _index_limits(pipeline, bound)
    complete = dict(args)
    for name, argument in pipeline.arguments.items():
        if name in args:
            continue
        random = np.random.default_rng([seed, zlib.crc32(name.encode(errors="replace"))])
        if isinstance(argument, Parameter):
            complete[name] = random.uniform(0.25, 0.75) if dtypes.is_float(argument.dtype) else 1
        elif isinstance(argument, Tensor):
            ends = _declared_range(argument, bound) or limits.get(argument)
            complete[name] = _draw(random, bound.shape(argument), argument.dtype, ends)
            if edges:
                _scatter_edges(random, complete[name], ends)
    return complete


def _declared_range(tensor: Tensor, bound: Arguments) -> tuple[Any, Any] | None:
    declared = getattr(tensor, "range", None)
    if declared is None:
        return None
    low, high = (evaluate(end, bound.values) if isinstance(end, Node) else end for end in declared)
    if low >= high and 0 not in bound.shape(tensor):
        raise ArgumentError(f'At these sizes "{tensor.name}" has the empty range ({low}, {high})')
    return low, high


def _loaded_from(node: Node) -> Tensor | None:
    """The input whose element `node` is, but for conversions, copies and a choice that defaults to it."""
    while dtypes.is_integer(node.dtype):
        if isinstance(node, Op) and node.name in ("cast", "where"):
            node = node.args[-1]
        elif isinstance(node, Read) and node.source.definitions and not node.source.inplace:
            node = node.source.definitions[0].value
        else:
            return node.source if isinstance(node, Read) else None
    return None


def _index_limits(pipeline: Pipeline, bound: Arguments) -> dict[Tensor, tuple[int, int]]:
    """The valid values of inputs whose elements are indices, or the ends of an `RVar` that is one."""
    limits: dict[Tensor, tuple[int, int]] = {}
    for tensor in pipeline.funcs:
        for definition in tensor.definitions:
            for access in (Read(tensor, definition.indices), *mentioned_by(definition)):
                if not isinstance(access, Read) or access.source.shape is None:
                    continue
                for index, extent in zip(access.args, bound.shape(access.source), strict=True):
                    ends = index.bounds if isinstance(index, Variable) else None
                    for source in filter(None, map(_loaded_from, ends or [index])):
                        stop = min(extent + bool(ends), dtypes.limits(source.dtype)[1] + 1)
                        limits[source] = min(limits.get(source, (0, max(1, stop))), (0, max(1, stop)))
    return limits


def _draw(random: np.random.Generator, shape: tuple[int, ...], dtype: str, ends: Any) -> np.ndarray:
    array = np.empty(shape, dtypes.numpy_dtype(dtype))
    for start in range(0, array.size, _CHUNK):
        chunk = array.reshape(-1)[start : start + _CHUNK]
        if not dtypes.is_float(dtype):
            least, greatest = dtypes.limits(dtype)
            low, high = ends or (max(least, -1000), min(greatest, 1000) + 1)
            chunk[:] = random.integers(int(np.ceil(low)), int(np.ceil(high)), chunk.size)
        elif ends:
            chunk[:] = np.clip(
                random.uniform(ends[0], ends[1], chunk.size).astype(array.dtype),
                *_inner_ends(ends, array.dtype),
            )
        else:
            chunk[:] = random.standard_normal(chunk.size, np.float32)
    return array


def _inner_ends(ends: tuple[float, float], dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The least and the greatest float of `dtype` in the range: rounding could otherwise leave it."""
    low, high = (np.array(end).astype(dtype) for end in ends)
    return (
        low if float(low) >= ends[0] else np.nextafter(low, high),
        high if float(high) < ends[1] else np.nextafter(high, low),
    )


def _scatter_edges(random: np.random.Generator, array: np.ndarray, ends: Any) -> None:
    dtype = array.dtype.name
    if ends:
        edges = list(_inner_ends(ends, array.dtype)) if dtypes.is_float(dtype) else [ends[0], ends[1] - 1]
    elif dtypes.is_float(dtype):
        info = ml_dtypes.finfo(array.dtype)
        tiny = (info.smallest_normal, info.smallest_subnormal)
        edges = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, info.max, info.min, *tiny]
    else:
        edges = [0, 1, *dtypes.limits(dtype)]
    # Few enough that most rows and columns stay finite, and so still test something.
    count = min(array.size // 2, 2 * len(edges))
    for number, place in enumerate(random.choice(array.size, count, replace=False) if count else ()):
        array.reshape(-1)[place] = edges[number % len(edges)]
