"""Passes tiles between a Cube core and its two Vector cores through rings in the workspace."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from halo.backend_ascend import program
from halo.backend_ascend.cube.edits import depth_around
from halo.backend_ascend.cube.mixed.arrivals import with_arrivals
from halo.backend_ascend.cube.mixed.turns import Side, closed, only, opened, side_of, turns_in
from halo.backend_ascend.cube.nests import Path, Selected, map_tiles, read_by, with_bodies, written_by
from halo.backend_ascend.program import CORE, Assign, View, await_cores, signal_cores
from halo.backend_ascend.traversal import transform, with_expressions
from halo.errors import UnsupportedError
from halo.lang.indexing import Poly, index, poly
from halo.lang.nodes import Const, Node, Read, Tensor, Variable, rewrite
from halo.schedule.tiles import Block, Buffer, Statement, Tile, Unit

_FLAGS = 11  # The cross-core flags that the vendor's library leaves free.
_WRITES: dict[Side, program.Pipe] = {"cube": "FIX", "vector": "MTE3"}


@dataclass(frozen=True)
class Signal(Selected):
    """A wait for the other kind of core, or a flag raised for it."""


def signal(side: Side, *code: program.Statement) -> Signal:
    return Signal("", side, "copy", (), (), (), code=code)


@dataclass(eq=False)
class Ring:
    """Each core's `depth` places in GM for the on-chip buffer `buffer`, which both sides use in turn."""

    buffer: Buffer
    memory: Buffer
    slot: Node
    depth: int = 1
    producer: Side | None = None  # None where the sides use one place, and meet around each use.
    flag: int = 0  # Says that a place is filled; the next one, that it is free again.

    def element(self, read: Read) -> Read:
        return Read(self.memory, (self.slot, CORE, *read.args))

    def offset(self, cores: int) -> Poly:
        return (poly(self.slot) * cores + CORE) * math.prod(map(poly, self.buffer.shape), start=poly(1))

    def deepen(self, depth: int) -> None:
        self.depth = max(self.depth, depth)
        self.memory.shape = (index(self.depth), *self.memory.shape[1:])

    @property
    def consumer(self) -> Side:
        return "vector" if self.producer == "cube" else "cube"

    def waiting(self, side: Side) -> Signal:
        return signal(side, await_cores(self.flag + (side == self.producer)))

    def passing(self, side: Side) -> Signal:
        assert isinstance(self.slot, Variable)
        pipe, flag = (_WRITES[side], self.flag) if side == self.producer else ("MTE2", self.flag + 1)
        return signal(side, signal_cores(pipe, flag), Assign(self.slot, self.slot, declares=False))


@dataclass
class Rings:
    """The rings of one launch."""

    cores: int
    rings: list[Ring] = field(default_factory=list)
    _flags: int = 0
    _meeting: int | None = None

    def connect(self, block: Block) -> Block:
        """Move every buffer that the Cube shares into GM, and order its uses by flags."""
        block = self._connect(block, ())
        sides = only("cube", block), only("vector", block)
        reads, writes = ([each(side) for side in sides] for each in (read_by, written_by))
        shared = writes[0] & (reads[1] | writes[1]) | reads[0] & writes[1]
        shared -= {ring.memory for ring in self.rings if ring.producer}
        return self._with_meetings(block, shared) if shared else block

    def around(self, side: Side, block: program.Block) -> program.Block:
        """`block` with all places free at the start, and no flag left up at the end."""
        start: list[program.Statement] = []
        end: list[program.Statement] = []
        steps: dict[Node, Node] = {}
        for ring in self.rings:
            if ring.producer and isinstance(ring.slot, Variable):
                start.append(Assign(ring.slot, index(0)))
                steps[ring.slot] = index((poly(ring.slot) + 1) % ring.depth)
                if side == ring.producer:
                    end += [await_cores(ring.flag + 1) for _ in range(ring.depth)]
                else:
                    start += [signal_cores("MTE2", ring.flag + 1) for _ in range(ring.depth)]

        def advance(statement: program.Statement) -> program.Block:
            if isinstance(statement, Assign) and statement.variable in steps:
                return (replace(statement, value=steps[statement.variable]),)
            return (statement,)

        return (*start, *transform(block, advance), *end)

    def ordered(self, block: Block) -> tuple[Buffer, ...]:
        """The rings whose accesses need no order but that of their flags."""
        cube, vector = only("cube", block), only("vector", block)
        both = read_by(cube) & written_by(cube) | read_by(vector) & written_by(vector)
        return tuple(ring.memory for ring in self.rings if ring.producer and ring.memory not in both)

    def _connect(self, block: Block, path: Path) -> Block:
        buffers, statements = opened(block)
        statements = tuple(
            with_bodies(each, partial(self._connect, path=(*path, each))) for each in statements
        )
        cube = only("cube", statements)
        used = read_by(cube) | written_by(cube)
        rings = [self._ring(buffer, statements, path) for buffer in buffers if buffer in used]
        if not rings:
            return closed(buffers, statements)
        turns = turns_in(statements)
        for ring in rings:
            turns = self._through(ring, turns)
        return closed(buffers, (statement for turn in turns for statement in turn))

    def _ring(self, buffer: Buffer, statements: Block, path: Path) -> Ring:
        memory = Buffer(
            f"{buffer.name}_ring", (index(1), index(self.cores), *buffer.shape), buffer.dtype, memory="GM"
        )
        ring = Ring(buffer, memory, Const(0, "int32"))
        self.rings.append(ring)
        sides: tuple[Side, Side] = ("cube", "vector")
        for producer, consumer in (sides, sides[::-1]):
            fills = _positions(statements, producer, buffer, written_by)
            uses = _positions(statements, consumer, buffer, read_by)
            if (
                fills
                and uses
                and fills[-1] < uses[0]
                and not _positions(statements, consumer, buffer, written_by)
            ):
                ring.producer, ring.flag, ring.slot = (
                    producer,
                    self._take_flags(2),
                    Variable(f"{buffer.name}_slot"),
                )
                ring.deepen(depth_around(path)[0])
        return ring

    def _take_flags(self, count: int) -> int:
        if self._flags + count > _FLAGS:
            raise UnsupportedError(
                "One launch passes more buffers between Cube and Vector cores than it has flags for",
                "Compute one of its stages in a launch of its own, with compute_root.",
            )
        self._flags += count
        return self._flags - count

    def _through(self, ring: Ring, turns: list[Block]) -> list[Block]:
        buffer = ring.buffer
        kept = buffer in read_by(only("vector", tuple(each for turn in turns for each in turn)))

        def rule(tile: Tile) -> Iterable[Statement]:
            if tile.unit == "cube" or ring.producer is None:
                return [_relocated(tile, ring, self.cores)]
            return _departing(tile, ring, kept) if ring.producer == "vector" else [tile]

        turns = [map_tiles(turn, rule) for turn in turns]
        if ring.producer is None:
            return turns
        if ring.producer == "cube":
            turns = [with_arrivals(turn, buffer, ring.element) for turn in turns]
        for side, accessed in ((ring.producer, written_by), (ring.consumer, read_by)):
            users = [at for at, turn in enumerate(turns) if ring.memory in accessed(only(side, turn))]
            turns[users[0]] = (ring.waiting(side), *turns[users[0]])
            turns[users[-1]] = (*turns[users[-1]], ring.passing(side))
        return turns

    def _with_meetings(self, block: Block, shared: set[Tensor]) -> Block:
        """Stop the Vector cores while the Cube uses any of `shared`, which no ring orders."""
        if self._meeting is None:
            self._meeting = self._take_flags(4)
        buffers, statements = opened(block)
        result: list[Statement] = []
        for turn in turns_in(statements):
            side = side_of(turn[0])
            if side is None:
                result.append(with_bodies(turn[0], lambda inner: self._with_meetings(inner, shared)))
            elif side == "cube" and shared & (read_by(turn) | written_by(turn)):
                result += [
                    *_handshake("vector", "cube", self._meeting),
                    *turn,
                    *_handshake("cube", "vector", self._meeting + 2),
                ]
            else:
                result += turn
        return closed(buffers, result)


def _handshake(leaving: Side, entering: Side, flag: int) -> tuple[Signal, Signal]:
    done = signal(leaving, signal_cores("MTE2", flag), signal_cores(_WRITES[leaving], flag + 1))
    return done, signal(entering, await_cores(flag), await_cores(flag + 1))


def _positions(
    statements: Block, side: Side, buffer: Buffer, accessed: Callable[[Block], set[Tensor]]
) -> list[int]:
    return [at for at, each in enumerate(statements) if buffer in accessed(only(side, (each,)))]


def _departing(tile: Tile, ring: Ring, kept: bool) -> Block:
    """A Vector tile, with what it writes to the ring's buffer sent on; if `kept`, that stays in UB too."""
    targets = tuple(target for target in tile.targets if target.source is ring.buffer)
    if not targets:
        return (tile,)
    if not kept and tile.combiner is None and len(tile.targets) == 1:
        return (replace(tile, targets=(ring.element(targets[0]),)),)
    axes = tuple(axis for axis in tile.axes if axis.variable not in tile.reduced)
    unit: Unit = "vector" if axes else "scalar"
    copies = (
        Tile(tile.stage, unit, "copy", axes, (ring.element(each),), (each,), known=tile.known)
        for each in targets
    )
    return (tile, *copies)


def _relocated(tile: Tile, ring: Ring, cores: int) -> Tile:
    """`tile` using the ring where it used the ring's buffer."""

    def moved(node: Node) -> Node:
        return ring.element(node) if isinstance(node, Read) and node.source is ring.buffer else node

    def on_view(view: View) -> View:
        if view.buffer is not ring.buffer:
            return view
        return replace(view, buffer=ring.memory, offset=index(ring.offset(cores) + view.offset))

    targets = tuple(each for each in rewrite(tile.targets, moved) if isinstance(each, Read))
    tile = replace(tile, targets=targets, values=rewrite(tile.values, moved))
    if isinstance(tile, Selected):
        code = transform(tile.code, lambda each: [with_expressions(each, _same, _same, on_view)])
        return replace(tile, code=code)
    return tile


def _same(node: Node) -> Node:
    return node
