"""The instruction program: Ascend C calls on buffers that have no addresses and no synchronisation yet.

It means what it would if each statement finished before the next began. Later passes derive all
that makes this true on the chip from the operands, so an operand must cover every byte it touches.

Scalar expressions are `Node`s, of two kinds. An *index* (offset, count, bound, condition, `Let`) is an
exact integer or a bool. A *value* (`Value`, `Assign`, `Store`) wraps and rounds as its type does. Both may
hold a `Read` of a GM `Buffer`, or of a `Local` at one element offset: a load on the scalar unit, made only
if the `where`s around it select it. Every `Op` is available but float `pow`, `floordiv` and `mod`, and the
functions from `exp` to `cos`; "bitcast" is added, between types of one width.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from halo.backend_ascend.program.sizes import BYTES
from halo.errors import Location
from halo.lang.indexing import Index, Poly, constant, index
from halo.lang.nodes import Const, Node, Read, Tensor, Variable
from halo.schedule.tiles import Buffer, Tile

Pipe = Literal["S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX"]
Memory = Literal["UB", "L1", "L0A", "L0B", "L0C", "BT"]
Access = Literal["read", "write", "update"]

# The block that this core belongs to, the number of blocks, and which of a mixed block's two Vector
# cores this is.
CORE = Variable("core")
CORES = Variable("cores")
HALF = Variable("sub_core")
# Terms are ordered by the age of their variables, which must not depend on when this module was imported.
CORE.serial, CORES.serial, HALF.serial = -3, -2, -1


class Local(Tensor):
    """`size` elements on chip. The memory plan aligns the start and rounds the length up.

    With several `copies`, each entry of its `Scope` takes the next; None leaves the number to the `depth`
    of the loops around it. `layout`, such as "4 x 4096", is shown to the user. Bool is stored as uint8.
    With `unit_flags`, the calls themselves order Mmad and Fixpipe on it.
    """

    def __init__(
        self,
        name: str,
        dtype: str,
        size: int,
        memory: Memory = "UB",
        *,
        layout: str = "",
        copies: int | None = None,
        unit_flags: bool = False,
    ) -> None:
        super().__init__(name, (Const(size, "int32"),), dtype)
        self.size = size
        self.memory = memory
        self.layout = layout or str(size)
        self.copies = copies
        self.unit_flags = unit_flags
        self.identity = object()  # The same in the twins that unrolling makes.
        self.succeeds: object = None  # The identity of an operand that this result may be written over.

    @property
    def nbytes(self) -> int:
        return self.size * BYTES[self.dtype]


@dataclass(frozen=True)
class View:
    """The operand `buffer[offset]`, seen as `dtype`, which is also the unit of `offset` and `span`.

    The call touches nothing outside `span` elements from `offset`; None is up to the buffer's end.
    In GM the `origin` of the call says what is touched, so no span is needed.
    """

    buffer: Local | Buffer
    access: Access
    offset: Node
    span: Node | None
    dtype: str


def view(
    buffer: Local | Buffer, access: Access, offset: Index = 0, span: Index | None = None, dtype: str = ""
) -> View:
    return View(buffer, access, index(offset), None if span is None else index(span), dtype or buffer.dtype)


@dataclass(frozen=True)
class Value:
    """A scalar operand whose C++ type is exactly that of `node`."""

    node: Node


@dataclass(frozen=True)
class Struct:
    """`name{fields}`; `name` is relative to the namespace AscendC.

    An integer field that is not constant is cast to its entry in `types` ("uint16"), as braces require.
    `members` are assigned after construction.
    """

    name: str
    fields: tuple[Argument, ...]
    types: tuple[str, ...] = ()
    members: tuple[tuple[str, Argument], ...] = ()


@dataclass(frozen=True)
class Array:
    """A C array of `dtype`, declared before the call. A `View` among the items stands for its address."""

    name: str
    dtype: str
    items: tuple[Argument, ...]


@dataclass(frozen=True)
class Unused:
    """A variable of `dtype` for a result that the call gives by reference and nothing reads."""

    dtype: str


# Ints, polynomials and nodes are indices. A str is C++ text, such as "AscendC::RoundMode::CAST_RINT".
Argument = View | Value | Struct | Array | Unused | Node | Poly | int | bool | str


@dataclass(frozen=True, eq=False)
class Call:
    """`AscendC::name<template>(args)`, which runs on `pipe`. A type's name in `template` is translated.

    A name that starts with a dot is a method of the first argument.
    A call that writes no operand (a mode register, a cross-core flag) is never moved or removed, unless
    with the `Together` that it is in.
    """

    name: str
    pipe: Pipe
    args: tuple[Argument, ...] = ()
    template: tuple[str, ...] = ()
    note: str = ""  # A comment for the reader.
    origin: Tile | None = field(default=None, repr=False)  # Filled in by `selection.attribute`.


@dataclass(frozen=True, eq=False)
class Store:
    """The scalar unit writes the value `value` to one element of a `Local`."""

    target: Read
    value: Node
    origin: Tile | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Let:
    """Names the index `value` for the rest of the block. It is evaluated here, loads included."""

    variable: Variable
    value: Node
    known: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class Assign:
    """Gives `variable` the value `value`. One that `declares` it comes first, in an enclosing block."""

    variable: Variable
    value: Node
    declares: bool = True
    origin: Tile | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Together:
    """One instruction in several calls: they share a pipe and need no barrier among themselves.

    It may hold loops, ifs and lets, and the calls that set and restore a mode (a mask, atomics).
    """

    body: Block


@dataclass(frozen=True, eq=False)
class Loop:
    """`variable` runs from `start` to `stop`, perhaps not at all. A loop of the user's has a `stage`.

    The iterations of a `parallel` loop share nothing in GM that one of them writes.
    """

    variable: Variable
    start: Node
    stop: Node
    body: Block
    depth: int = 1
    stage: str = ""
    parallel: bool = False
    known: tuple[Node, ...] = ()
    label: str = ""  # The user's name for it, where that is not its variable's.
    step: Node = field(default=Const(1, "int32"))
    untouched: frozenset[Tensor] = frozenset()  # Written, but never where a later iteration reads.
    # Filled in by later passes.
    entered: bool = False  # It is certain to run at least once.
    buffers: tuple[Local, ...] = ()  # Those that no iteration inherits from the one before.
    slots: Mapping[int, Variable] = field(default_factory=dict)  # Its iterations so far, modulo each key.


@dataclass(frozen=True, eq=False)
class If:
    condition: Node
    body: Block
    otherwise: Block = ()
    known: tuple[Node, ...] = ()  # In `body`.
    # Its body repeats like a loop's: it is all that its loop does, or is skipped for whole rounds of slots.
    regular: bool = False


@dataclass(frozen=True, eq=False)
class Scope:
    """`buffers` are undefined on entry and dead afterwards. Each `Local` has exactly one scope.

    It may be wider than needed, since bytes are held only from the first use to the last; but a loop
    inside it that uses a buffer holds it throughout. A buffer with a single purpose can be hoisted.
    """

    buffers: tuple[Local, ...]
    body: Block


@dataclass(frozen=True)
class Slow:
    """No code: the user is to be told that `expression` runs element by element, because of `reason`."""

    stage: str
    expression: str
    reason: str
    location: Location | None = None


Statement = Call | Store | Let | Assign | Together | Loop | If | Scope | Slow
Block = tuple[Statement, ...]
# For two cross-core flags: a core that has waited for the first knows that the other side has received all
# but so many of its sets of the second.
Lags = Mapping[tuple[int, int], int]


@dataclass(frozen=True)
class Routine:
    """What one launch runs on each kind of core; with both it is mixed, two Vector cores to a Cube core.

    `blocks` is an index in sizes and parameters; at 0 or less nothing is launched. GM buffers that are
    not arguments are workspace. Accesses to `rings` are ordered by the routine's own cross-core flags.
    """

    name: str
    blocks: Node
    vector: Block = ()
    cube: Block = ()
    rings: tuple[Buffer, ...] = ()
    lags: Lags = field(default_factory=dict)
    # Filled in by later passes.
    copies: Mapping[Local, int] = field(default_factory=dict)  # Only where there are several.
    addresses: Mapping[Local, int] = field(default_factory=dict)  # Of the first copy, in bytes.


def loop(variable: Variable, stop: Index, body: Iterable[Statement], start: Index = 0) -> Loop:
    return Loop(variable, index(start), index(stop), tuple(body))


def signal_cores(pipe: Pipe, flag: Index, mode: int = 2) -> Call:
    """Raise the cross-core flag `flag` once the earlier work of `pipe` is complete."""
    return Call("CrossCoreSetFlag", pipe, (index(flag),), (str(mode), f"PIPE_{pipe}"))


def await_cores(flag: Index) -> Call:
    """Issue nothing more until the cross-core flag `flag` was raised."""
    return Call("CrossCoreWaitFlag", "S", (index(flag),))


def cross_core_flag(statement: Statement) -> tuple[int, bool] | None:
    """The flag of a `signal_cores` or an `await_cores`, and whether it is the wait; None of all else."""
    if not (isinstance(statement, Call) and statement.name.startswith("CrossCore")):
        return None
    flag = constant(statement.args[0])  # type: ignore[arg-type]
    assert flag is not None
    return flag, statement.name == "CrossCoreWaitFlag"
