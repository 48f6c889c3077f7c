"""The tile program: loops around statements that each work on a whole box of elements.

It is what a schedule lowers to and all that a back end sees. Indices, loop bounds and conditions are
exact integers, to be computed in 64 bits; they may read buffers. Integers that are used as values wrap
as their type does.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from halo.errors import Location
from halo.lang.nodes import Combiner, Node, Parameter, Read, Size, Tensor, Variable

Unit = Literal["vector", "cube", "scalar"]


@dataclass(eq=False)
class Buffer(Tensor):
    """The source of every `Read` in a tile program.

    In "GM" it is dense and row-major. In "UB" its shape is constant, possibly `()`, and the back end
    chooses its layout; elements outside what was written are undefined.
    """

    shape: tuple[Node, ...]
    memory: Literal["GM", "UB"] = "UB"
    # The input or output that a GM buffer is; None for workspace and on chip.
    argument: Tensor | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Axis:
    """`variable` runs from 0 to `extent`, which is 1 or more, at most `bound`, and free of other axes."""

    variable: Variable
    extent: Node
    bound: int


@dataclass(frozen=True)
class Tile:
    """`targets = values` at every point of the box `axes`, as if all reads came before all writes.

    A read under a `where` may be out of bounds where it is not selected; no other is. Two points
    write the same element only along an axis that is `reduced`.

    With a `combiner`, the tuple `values` is reduced over the axes in `reduced` (which may be empty) and
    combined into `targets`; if `fresh`, what the targets held is ignored.

    A stage with a reduction becomes an `Allocate` of its accumulators around an "init" nest (absent if
    `fresh`), an "accumulate" nest and a "finish" nest. "copy" moves elements unchanged.
    A "scalar" tile has no axes: its stage was not vectorized, for the reason in `why_scalar`.
    In a tensorized stage all three nests have the unit "cube", and "init" is always there.
    """

    stage: str
    unit: Unit
    role: Literal["compute", "copy", "init", "accumulate", "finish"]
    axes: tuple[Axis, ...]
    targets: tuple[Read, ...]
    values: tuple[Node, ...]
    combiner: Combiner | None = None
    reduced: frozenset[Variable] = frozenset()
    fresh: bool = False
    atomic: bool = False  # Other cores may add into the same elements of GM meanwhile.
    known: tuple[Node, ...] = ()  # Conditions that hold at every point but are not affine.
    why_scalar: str = ""
    formula: str = ""  # The definition in the user's words, for a comment.
    location: Location | None = None


@dataclass(frozen=True)
class Loop:
    """`variable`, named as the user's loop, runs from `start` to `stop`, perhaps not at all.

    `depth` above 1 asks for that many copies of the buffers through which an iteration's copies pass.
    """

    stage: str
    variable: Variable
    start: Node
    stop: Node
    body: Block
    depth: int = 1
    unroll: bool = False  # Only with constant bounds.
    known: tuple[Node, ...] = ()
    staggered: bool = False  # Of a tensorized sum: each core starts at another iteration, and wraps around.


@dataclass(frozen=True)
class Parallel:
    """Independent iterations, each variable from 0 to its extent, dealt out to at most `cores` cores.

    An extent may be 0 or less. A launch has at most one, outside all its loops; what stands around it
    runs on every core and writes only on chip.
    """

    stage: str
    variables: tuple[Variable, ...]
    extents: tuple[Node, ...]
    body: Block
    cores: int | None = None
    depth: int = 1
    known: tuple[Node, ...] = ()


@dataclass(frozen=True)
class If:
    condition: Node
    body: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Allocate:
    """On-chip buffers that live while `body` runs."""

    buffers: tuple[Buffer, ...]
    body: Block


@dataclass(frozen=True)
class Staging:
    """The Cube tiles of `body` take `source` from a copy in `memory` that is made here.

    Their reads still name `source`, since the layout of the copy follows from how they use it.
    """

    source: Buffer
    memory: Literal["L1", "L0A", "L0B"]
    body: Block
    location: Location | None = None


Statement = Tile | Loop | Parallel | If | Allocate | Staging
Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Launch:
    """One kernel launch. Without a `Parallel` it runs on one core."""

    name: str
    body: Block


@dataclass(frozen=True)
class Variant:
    """The launches, in order, for the sizes that meet `condition` and that of no earlier variant.

    GM buffers that are not arguments are workspace. An extent of one may be 0 or less.
    """

    condition: Node
    launches: tuple[Launch, ...]


@dataclass(frozen=True)
class TileProgram:
    """`inputs` and `outputs` are GM buffers; an output that is in place is also the input's buffer."""

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    parameters: tuple[Parameter, ...]
    variants: tuple[Variant, ...]


def statements_in(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement of `block` at any depth, in program order, outer before inner."""
    for statement in block:
        yield statement
        if not isinstance(statement, Tile):
            yield from statements_in(statement.body)
        if isinstance(statement, If):
            yield from statements_in(statement.otherwise)


def tiles_in(block: Iterable[Statement]) -> Iterator[Tile]:
    return (statement for statement in statements_in(block) if isinstance(statement, Tile))
