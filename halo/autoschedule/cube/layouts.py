"""How a product's tensors lie in memory at typical sizes, and what a box of one costs to move."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from halo.backend_ascend.cube.products import BLOCK_BYTES
from halo.lang.indexing import Poly, constant, is_op, leaves, mentions, poly
from halo.lang.nodes import Node, Variable

Sizes = Mapping[Variable, int]

LINE = 512  # GM is read and cached in lines of this many bytes.
_SECTOR = 128


@dataclass(frozen=True)
class Box:
    """`bursts` of `burst` bytes at multiples of `alignment`. If `blocked`, L1 takes them as they are."""

    bursts: int
    burst: int
    alignment: int
    blocked: bool

    @property
    def nbytes(self) -> int:
        return self.bursts * self.burst

    @property
    def requests(self) -> float:
        return self.bursts * _requests(self.burst, math.gcd(self.alignment, LINE))

    @property
    def sectors(self) -> float:
        """The bytes that L2 moves."""
        return self.bursts * (self.burst + _SECTOR - math.gcd(self.alignment, _SECTOR))


@dataclass(frozen=True)
class Layout:
    """A dense tensor of `extents` that is read or written at `indices`."""

    itemsize: int
    extents: tuple[int, ...]
    indices: tuple[Poly, ...]
    row: frozenset[Node] = frozenset()  # Loops that run together along a row.

    @classmethod
    def dense(cls, itemsize: int, variables: Sequence[Variable], extents: Sizes) -> Layout:
        return cls(itemsize, tuple(extents[each] for each in variables), tuple(map(poly, variables)))

    @functools.cached_property
    def variables(self) -> frozenset[Node]:
        return frozenset().union(*map(leaves, self.indices))

    def stride(self, variable: Variable) -> int:
        """The elements from the first value of `variable` to the second."""
        pitch, total = 1, 0
        for position, extent in zip(self.indices[::-1], self.extents[::-1], strict=True):
            total += pitch * _spread(position, {variable: 2})
            pitch *= extent
        return total

    def spans(self, sizes: Sizes) -> list[int]:
        pairs = zip(self.indices, self.extents, strict=True)
        return [min(extent, _spread(position, sizes) + 1) for position, extent in pairs]

    def box(self, sizes: Sizes) -> Box:
        """What a tile of `sizes` touches. Unless the tensor is blocked, a burst is one of its rows."""
        spans = self.spans(sizes)
        burst = pitch = self.itemsize
        for span, extent, position in reversed(list(zip(spans, self.extents, self.indices, strict=True))):
            continues = burst == self.itemsize or self.blocked or extent == 1 or mentions(position, self.row)
            if burst < pitch or not continues:
                break
            burst, pitch = burst * span, pitch * extent
        bursts = math.prod(spans) * self.itemsize // burst
        return Box(bursts, burst, math.gcd(pitch, burst), self.blocked)

    @property
    def blocked(self) -> bool:
        """Whether the last axis is one row of a fractal, as in the layouts NZ and NC1HWC0."""
        return len(self.extents) > 1 and BLOCK_BYTES in (
            self.extents[-1] * self.itemsize,
            self.extents[-1] * 2,
        )


def _spread(position: Poly, sizes: Sizes) -> int:
    """The greatest difference between values of `position` within a tile."""
    return sum(abs(factor) * _atom_spread(term[0], sizes) for term, factor in position.terms.items() if term)


def _atom_spread(atom: Node, sizes: Sizes) -> int:
    if isinstance(atom, Variable):
        return sizes.get(atom, 1) - 1
    if is_op(atom, "floordiv", "mod") and (divisor := constant(atom.args[1])):
        inner = _spread(poly(atom.args[0]), sizes)
        return inner // divisor if is_op(atom, "floordiv") else min(inner, divisor - 1)
    return max((_spread(poly(arg), sizes) for arg in atom.args if arg.dtype in ("int32", "int64")), default=0)


@functools.cache
def _requests(burst: int, alignment: int) -> float:
    """The mean number of requests for a burst that starts on any multiple of `alignment`."""
    starts = range(0, LINE, alignment) if alignment >= 32 else range(alignment, LINE, 32)
    return sum(_requests_from(start, start + burst) for start in starts) / len(starts)


def _requests_from(start: int, end: int) -> int:
    if end <= LINE:
        return _requests_in_line(start, end)
    lines, rest = divmod(end - LINE, LINE)
    return _requests_in_line(start, LINE) + lines + (_requests_in_line(0, rest) if rest else 0)


def _requests_in_line(start: int, end: int) -> int:
    """Aligned pieces of 512, 256 or 128 bytes are one request each, and so is each ragged end."""
    first, last = -(-start // _SECTOR), end // _SECTOR
    if first > last:
        return 1
    whole = last - first
    pieces = 1 if whole == 4 or (whole == 2 and first != 1) else min(whole, 2)
    return pieces + bool(start % _SECTOR) + bool(end % _SECTOR)
