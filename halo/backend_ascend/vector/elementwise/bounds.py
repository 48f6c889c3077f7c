"""What can be proved about the values in a graph. Most expansions are far shorter for small operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TypeVar

from halo.lang import dtypes
from halo.lang.indexing import is_op
from halo.lang.nodes import Const, Node, Op, Size, walk

from .primitives import Lanes, Scalar

Range = tuple[int, int]  # Inclusive.
T = TypeVar("T")

_WHOLE_NUMBERS = {"bfloat16": 1 << 8, "float16": 1 << 11, "float32": 1 << 24}
_NARROW_FLOATS = ("float16", "bfloat16")


class Bounds:
    def __init__(self, given: Mapping[Node, Range]) -> None:
        self._given = given
        self._ranges: dict[Node, Range] = {}
        self._magnitudes: dict[Node, float] = {}
        self._formats: dict[Node, frozenset[str]] = {}

    def range(self, node: Node) -> Range:
        """Of an integer or a condition."""
        return _remembered(node, self._ranges, self._range)

    def magnitude(self, node: Node) -> float:
        """A bound on the absolute value wherever that is finite."""
        if not dtypes.is_float(node.dtype):
            return max(map(abs, self.range(node)))
        return _remembered(node, self._magnitudes, self._magnitude)

    def fits(self, node: Node, dtype: str) -> bool:
        """Whether conversion to `dtype` is sure to keep the value."""
        if dtypes.holds_all(dtype, node.dtype):
            return True
        if dtypes.is_float(node.dtype):
            return dtype in _remembered(node, self._formats, self._narrow_formats)
        if dtypes.is_float(dtype):
            return self.magnitude(node) <= _WHOLE_NUMBERS[dtype]
        return _contains(dtypes.limits(dtype), self.range(node))

    def learn(self, expansion: Node, operation: Node) -> None:
        """Keep what is known of `operation`, which its expansion no longer shows."""
        if dtypes.is_float(operation.dtype):
            self._magnitudes[expansion] = min(self.magnitude(expansion), self.magnitude(operation))
        else:
            (a, b), (c, d) = self.range(expansion), self.range(operation)
            self._ranges[expansion] = max(a, c), min(b, d)

    def _range(self, node: Node) -> Range:
        if dtypes.is_float(node.dtype):
            return dtypes.limits(node.dtype)
        least, greatest = whole = tuple(map(int, dtypes.limits(node.dtype)))
        if isinstance(node, Const):
            return int(node.value), int(node.value)
        if not isinstance(node, Op):
            leaf = node.leaf if isinstance(node, Lanes) else node.value if isinstance(node, Scalar) else node
            low, high = self._given.get(leaf, whole)
            return max(low, 0 if isinstance(leaf, Size) else least), min(
                high, 1 if leaf.dtype == "bool" else greatest
            )
        found = None
        if is_op(node, "cast") and dtypes.is_float(node.args[0].dtype):
            limit = _clipped(node.args[0])
            found = (-math.ceil(limit), math.ceil(limit)) if math.isfinite(limit) else None
        elif not any(dtypes.is_float(arg.dtype) for arg in node.args):
            found = _exact_range(node, *(self._ranges[arg] for arg in node.args))
        return found if found and _contains((least, greatest), found) else (least, greatest)

    def _magnitude(self, node: Node) -> float:
        if isinstance(node, Const):
            return abs(node.value) if math.isfinite(node.value) else 0
        if not dtypes.is_float(node.dtype):
            return self.magnitude(node)
        limit = min(_clipped(node), 65504 if node.dtype == "float16" else math.inf)
        if not isinstance(node, Op):
            return limit
        sizes = [self._magnitudes[arg] for arg in node.args]
        match node.name:
            case "add" | "sub":
                return sum(sizes)
            case "mul":
                return math.prod(sizes) if all(sizes) else 0
            case "div" if isinstance(node.args[1], Const) and sizes[1]:
                return sizes[0] / sizes[1]
            case "cast" | "neg" | "abs" | "min" | "max" | "where":
                return min(limit, max(sizes))
            case "floor" | "ceil" | "rint":
                return sizes[0] + 1
            case "sin" | "cos" | "tanh" | "erf" | "sigmoid":
                return 1
        return limit

    def _narrow_formats(self, node: Node) -> frozenset[str]:
        """The 16-bit float types that hold the value exactly."""
        if isinstance(node, Const):
            return frozenset(
                each for each in _NARROW_FLOATS if repr(dtypes.convert(node.value, each)) == repr(node.value)
            )
        if not dtypes.is_float(node.dtype):
            return frozenset(each for each in _NARROW_FLOATS if self.fits(node, each))
        own = frozenset(_NARROW_FLOATS) & {node.dtype}
        if isinstance(node, Scalar) and is_op(node.value, "cast"):
            return own | (frozenset(_NARROW_FLOATS) & {node.value.args[0].dtype})
        if is_op(node, "cast", "neg", "abs", "min", "max", "where") and not own:
            return frozenset.intersection(*(self._formats[arg] for arg in node.args))
        return own


def _remembered(root: Node, known: dict[Node, T], find: Callable[[Node], T]) -> T:
    if root not in known:
        for node in walk([root], lambda node: node not in known):
            if node not in known:
                known[node] = find(node)
    return known[root]


def _contains(outer: Range, inner: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _clipped(node: Node) -> float:
    """The larger limit of a float that is clipped between constants, infinities included."""
    if not is_op(node, "min", "max"):
        return math.inf
    inner, outer_limit = node.args
    if not is_op(inner, "max" if is_op(node, "min") else "min"):
        return math.inf
    limits = [
        abs(each.value) if isinstance(each, Const) else math.inf for each in (inner.args[1], outer_limit)
    ]
    return max(limits) if all(map(math.isfinite, limits)) else math.inf


def _hull(*values: int) -> Range:
    return min(values), max(values)


def _decided(always: bool, never: bool) -> Range:
    return int(always), int(not never)


def _exact_range(node: Op, a: Range, b: Range = (0, 0), c: Range = (0, 0)) -> Range | None:
    """The range of an operation on integers, if nothing wrapped."""
    largest = max(map(abs, a))
    match node.name:
        case "cast" | "low" | "truth":
            return a
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "mul":
            return _hull(*(x * y for x in a for y in b))
        case "neg":
            return -a[1], -a[0]
        case "abs":
            return 0, largest
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "where":
            return _hull(*b, *c)
        case "floordiv" if b[0] > 0:
            return _hull(*(x // y for x in a for y in b))
        case "floordiv":
            return _hull(0, *a) if b[0] == 0 else (-largest, largest)
        case "mod":
            return min(b[0] + 1, 0), max(b[1] - 1, 0)
        case "lt":
            return _decided(a[1] < b[0], a[0] >= b[1])
        case "le":
            return _decided(a[1] <= b[0], a[0] > b[1])
        case "eq" | "ne" if a[1] < b[0] or b[1] < a[0]:
            return _hull(int(node.name == "ne"))
    return _bit_range(node, a, b)


def _bit_range(node: Op, a: Range, b: Range) -> Range | None:
    match node.name:
        case "not" if node.dtype != "bool":
            return ~a[1], ~a[0]
        case "and" if a[0] >= 0 or b[0] >= 0:
            return 0, min(each[1] for each in (a, b) if each[0] >= 0)
        case "and" | "or" | "xor":
            span = 1 << max((~each if each < 0 else each).bit_length() for each in (*a, *b))
            return 0 if min(a[0], b[0]) >= 0 else -span, span - 1
        case "shl" if 0 <= b[0] <= b[1] < 64:
            return _hull(*(x << y for x in a for y in b))
        case "shr" if b[0] >= 0:
            return _hull(*(x >> min(y, 64) for x in a for y in b))
        case "shr":
            return _hull(*a, 0, -(a[0] < 0))
        case "lshr" if 0 < b[0] == b[1]:
            return 0, (a[1] if a[0] >= 0 else 0xFFFFFFFF) >> b[0]
        case "high":
            return a[0] >> 32, a[1] >> 32
    return None
