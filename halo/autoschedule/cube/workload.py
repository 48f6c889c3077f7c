"""A product as the cost model sees it: its loops by role, and its tensors, all at typical sizes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from halo.autoschedule.cube.layouts import Layout, Sizes
from halo.backend_ascend.cube.products import BLOCK_BYTES, FRACTAL
from halo.lang.nodes import Variable

_LONGEST_UNDIVIDED = 128  # A longer period is cut even where that leaves fractals partly empty.


@dataclass(frozen=True)
class Growth:
    """A tile grows along `variable` in multiples of `granule`, up to `limit`, before it grows elsewhere.

    If `divides`, tiles must not straddle multiples of `limit`.
    """

    variable: Variable
    limit: int
    granule: int = 1
    divides: bool = False

    def lengths(self, most: int) -> list[int]:
        """Tile lengths up to `most` that waste little: each covers `limit` in as few tiles as it can."""
        if self.divides:
            divisors = [each for each in range(1, min(self.limit, most) + 1) if self.limit % each == 0]
            whole = [each for each in divisors if each % self.granule == 0 or each == self.limit]
            return whole if whole and whole[0] <= _LONGEST_UNDIVIDED else divisors
        found = set()
        for length in range(self.granule, min(most, self.limit + self.granule - 1) + 1, self.granule):
            tiles = -(-self.limit // length)
            found.add(min(self.limit, -(-self.limit // (tiles * self.granule)) * self.granule))
            if length & (length - 1) == 0:  # Powers of two keep rows on the lines of GM.
                found.add(min(self.limit, length))
        return sorted(found)


@dataclass(frozen=True)
class Dimension:
    """M, N or K. The first `joined` loops of `growth` run together within a fractal of `width` points."""

    growth: tuple[Growth, ...] = ()
    joined: int = 1
    width: int = FRACTAL

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(step.variable for step in self.growth))

    def fractals(self, sizes: Sizes) -> int:
        lengths = [sizes.get(variable, 1) for variable in self.variables]
        return -(-math.prod(lengths[: self.joined]) // self.width) * math.prod(lengths[self.joined :])

    def tiles(self, most: int, start: Sizes | None = None) -> Iterator[dict[Variable, int]]:
        """Tiles of at most `most` fractals, smaller first. With `start`, they are made of such tiles."""
        sizes = dict.fromkeys(self.variables, 1)
        if not self.growth:
            yield sizes
        for step in self.growth:
            least = start[step.variable] if start else 1
            for length in step.lengths(most * self.width):
                grown = {**sizes, step.variable: length}
                holds = not start or all(grown[each] >= start[each] for each in start)
                repeated = length <= sizes[step.variable] and step is not self.growth[0]
                if (
                    holds
                    and not repeated
                    and (length % least == 0 or length == step.limit)
                    and self.fractals(grown) <= most
                ):
                    yield grown
            if step.divides and step is not self.growth[-1]:
                return
            sizes[step.variable] = step.limit


@dataclass(frozen=True)
class Windows:
    """The left operand, or with `sums_pixels` the right one, is loaded by img2col."""

    stride: int
    row: Variable  # The pixel loop along the image's width.
    sums_pixels: bool


@dataclass(frozen=True)
class Workload:
    """`result = left @ right`, once for each point of `batch`.

    `packing` is what the Vector cores spend on an element of each operand, and `finishing` on a result,
    in cycles of one core. `open_ended` loops may be longer than their typical extent.
    """

    extents: Mapping[Variable, int] = field(hash=False)
    batch: tuple[Variable, ...]
    m: Dimension
    n: Dimension
    k: Dimension
    left: Layout
    right: Layout
    result: Layout
    windows: Windows | None = None
    packing: tuple[float, float] = (0.0, 0.0)
    finishing: float = 0.0
    open_ended: frozenset[Variable] = field(default_factory=frozenset)
    ordered: frozenset[Variable] = field(default_factory=frozenset)  # Loops that cannot be parallel.
    products: int = 1  # How many like it share the launch, and so the Cube's memories.
    is_hf32: bool = False
    is_chained: bool = False  # Then the Vector cores work on whole blocks, whatever the tiles are.
    warm: tuple[bool, bool] = (False, False)  # Whether an earlier launch has left each operand in L2.
    passed_itemsize: int = 4  # Of the sums that the Vector cores finish.

    @property
    def itemsize(self) -> int:
        return self.left.itemsize

    @property
    def block(self) -> int:
        return BLOCK_BYTES // self.itemsize

    @property
    def is_mixed(self) -> bool:
        return self.finishing > 0 or any(self.packing)

    @property
    def free(self) -> list[Variable]:
        return [*self.batch, *self.m.variables, *self.n.variables]

    def bound(self, loop: Variable) -> int | None:
        return None if loop in self.open_ended else self.extents[loop]

    def count(self, variables: Sequence[Variable], sizes: Sizes) -> int:
        """How many tiles of `sizes` cover these loops."""
        return math.prod(-(-self.extents[each] // sizes.get(each, 1)) for each in variables)
