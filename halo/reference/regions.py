"""Which elements of each `Func` are needed: a box that holds every read, found from the outputs backwards."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from halo.errors import AlgorithmError
from halo.lang import dtypes
from halo.lang.arguments import Arguments
from halo.lang.nodes import Const, Definition, Node, Op, Read, Reduce, Tensor, Variable
from halo.lang.pipeline import Pipeline
from halo.lang.scopes import dependencies, mentioned_by
from halo.reference.storage import Box

Span = tuple[Any, Any]  # The least and the greatest value: ints, or infinities where they are not known.
Region = tuple[Span, ...]
_ANYWHERE: Span = (-math.inf, math.inf)
_NOWHERE: Span = (0, -1)


def needed_regions(pipeline: Pipeline, arguments: Arguments) -> dict[Tensor, Region]:
    regions = {tensor: _whole(tensor, arguments) for tensor in pipeline.outputs}
    for tensor in reversed(pipeline.funcs):
        region = regions.get(tensor) or (_NOWHERE,) * len(tensor.definitions[0].indices)
        region = regions[tensor] = complete(tensor, region, arguments)
        for definition in tensor.definitions:
            spans = _Spans(definition, region, arguments)
            for read in mentioned_by(definition):
                if isinstance(read, Read) and read.source.definitions and read.source is not tensor:
                    reach = tuple(map(spans.of, read.args))
                    regions[read.source] = _union(regions.get(read.source, reach), reach)
    return regions


def complete(tensor: Tensor, region: Region, arguments: Arguments) -> Region:
    """What must be computed of `tensor` so that it is right in `region`."""
    if tensor.shape is not None:
        whole = _whole(tensor, arguments)
        if len(tensor.definitions) > 1 or tensor.inplace:
            return whole
        return tuple((max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(region, whole, strict=True))
    for definition in reversed(tensor.definitions[1:]):
        spans = _Spans(definition, region, arguments)
        for read in mentioned_by(definition):
            # An update that reads only what it writes can be skipped wherever nobody looks.
            if isinstance(read, Read) and read.source is tensor and read.args != definition.indices:
                region = _union(region, tuple(map(spans.of, read.args)))
    return region


def is_bounded(region: Region) -> bool:
    return all(math.isfinite(end) for span in region for end in span)


def as_box(tensor: Tensor, region: Region) -> Box:
    if not is_bounded(region):
        raise AlgorithmError(
            f'"{tensor.name}" has no known extent, since an update reads it at computed indices',
            "Give it a shape.",
            location=tensor.location,
        )
    return tuple(range(least, max(least, greatest + 1)) for least, greatest in region)


def _whole(tensor: Tensor, arguments: Arguments) -> Region:
    return tuple((0, extent - 1) for extent in arguments.shape(tensor))


def _union(first: Region, second: Region) -> Region:
    return tuple(_hull(a, b) for a, b in zip(first, second, strict=True))


def _hull(*spans: Span) -> Span:
    filled = [span for span in spans if span[0] <= span[1]] or [_NOWHERE]
    return min(span[0] for span in filled), max(span[1] for span in filled)


class _Spans:
    """The spans of the integer expressions in one definition."""

    def __init__(self, definition: Definition, region: Region, arguments: Arguments) -> None:
        self._arguments = arguments
        self._known: dict[Node, Span] = {
            index: span
            for index, span in zip(definition.indices, region, strict=True)
            if isinstance(index, Variable) and index.bounds is None
        }

    def of(self, root: Node) -> Span:
        pending = [root]
        while pending:
            node = pending[-1]
            operands = node.axes if isinstance(node, Reduce) else dependencies(node)
            operands = () if isinstance(node, Read) or not dtypes.is_integer(node.dtype) else operands
            missing = [operand for operand in operands if operand not in self._known]
            if missing and node not in self._known:
                pending.extend(missing)
            elif pending.pop() not in self._known:
                self._known[node] = self._span(node, [self._known[operand] for operand in operands])
        return self._known[root]

    def _span(self, node: Node, operands: Sequence[Span]) -> Span:
        if not dtypes.is_integer(node.dtype):
            return (0, 1) if node.dtype == "bool" else _ANYWHERE
        if any(least > greatest for least, greatest in operands) and not isinstance(node, Reduce):
            return _NOWHERE
        if isinstance(node, Op):
            return _of_operation(node, operands)
        if isinstance(node, Variable):
            return operands[0][0], operands[1][1] - 1
        if isinstance(node, Read):
            return _of_elements(node.source, self._arguments.arrays)
        if isinstance(node, Reduce):
            finds = node.combiner.kind in ("argmax", "argmin") and node.part == 1
            return (0, max(0, operands[0][1] - operands[0][0])) if finds else _ANYWHERE
        value = node.value if isinstance(node, Const) else self._arguments.values[node]
        return value, value


def _of_elements(tensor: Tensor, arrays: Mapping[Tensor, Any]) -> Span:
    if tensor not in arrays:
        return _of_type(tensor.dtype)
    array = arrays[tensor]
    return (int(array.min()), int(array.max())) if array.size else (0, 0)


def _of_type(dtype: str) -> Span:
    return _ANYWHERE if dtype in ("int32", "int64") else dtypes.limits(dtype)


def _of_operation(node: Op, operands: Sequence[Span]) -> Span:
    (a, b), (c, d) = operands[0], operands[-1]
    finite = all(math.isfinite(end) for end in (a, b, c, d))
    match node.name:
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "neg":
            return -b, -a
        case "abs":
            return max(0, a, -b), max(-a, b)
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "where":
            return _hull(*operands[1:])
        case "mod":
            return min(0, c + 1), max(0, d - 1)
        case "mul" if finite:
            return _hull(*((x * y, x * y) for x in (a, b) for y in (c, d)))
        case "floordiv" if finite and c > 0:
            return min(a // c, a // d), max(b // c, b // d)
        case "floordiv" if finite:
            return -max(-a, b), max(-a, b)
        case "shl" | "shr" if finite and 0 <= c == d < 32:
            return (a << c, b << c) if node.name == "shl" else (a >> c, b >> c)
        case "and" if a >= 0 or c >= 0:
            return 0, min(greatest for least, greatest in operands if least >= 0)
        case "or" | "xor" if finite and a >= 0 and c >= 0:
            return 0, 2 ** max(b, d).bit_length() - 1
        case "cast" if dtypes.holds_all(node.dtype, node.args[0].dtype) or (
            finite and a >= -(2**31) and b < 2**31 and node.dtype == "int32"
        ):
            return a, b
    return _of_type(node.dtype)
