"""Passes tiles between a Cube core and its two Vector cores through rings in the workspace."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from halo.backend_ascend import program
from halo.backend_ascend.cube.edits import depth_around
from halo.backend_ascend.cube.mixed.arrivals import with_arrivals
from halo.backend_ascend.cube.mixed.turns import (
    SIDES,
    Side,
    closed,
    only,
    opened,
    other_side,
    side_of,
    turns_in,
)
from halo.backend_ascend.cube.nests import Path, Selected, map_tiles, read_by, with_bodies, written_by
from halo.backend_ascend.cube.products import address_of
from halo.backend_ascend.program import CORE, Assign, View, await_cores, signal_cores
from halo.backend_ascend.program.rewriting import instantiate, with_expressions
from halo.backend_ascend.program.traversal import transform
from halo.errors import ScheduleError
from halo.lang.indexing import Poly, index, poly
from halo.lang.nodes import Node, Read, Tensor, Variable, rewrite
from halo.schedule.tiles import Block, Buffer, Statement, Tile, Unit, tiles_in

MOST_PLACES = 15  # In a ring: a cross-core flag counts no higher.
# The vendor's library leaves 11 cross-core flags free. Rings take theirs in twos, from below.
PAIR_FLAG = 10  # Between the two Vector cores of a block.
_WRITES: dict[Side, program.Pipe] = {"cube": "FIX", "vector": "MTE3"}


@dataclass(frozen=True)
class Signal(Selected):
    """A wait for the other kind of core, or a flag raised for it."""


def signal(side: Side, *code: program.Statement) -> Signal:
    return Signal("", side, "copy", (), (), (), code=code)


@dataclass(eq=False)
class Channel:
    """Orders the uses of rings that one turn fills and another empties. Each side counts its own `slot`.

    The flag `filled` says that a place is ready, and the next flag that it is free again.
    """

    producer: Side
    filled: int
    slot: Variable
    memories: list[Buffer] = field(default_factory=list)
    depth: int = 1

    @property
    def consumer(self) -> Side:
        return other_side(self.producer)

    def deepen(self, depth: int) -> None:
        self.depth = max(self.depth, depth)
        for memory in self.memories:
            memory.shape = (index(self.depth), *memory.shape[1:])

    def waiting(self, side: Side) -> Signal:
        return signal(side, await_cores(self.filled + (side == self.producer)))

    def passing(self, side: Side) -> Signal:
        pipe, flag = (_WRITES[side], self.filled) if side == self.producer else ("MTE2", self.filled + 1)
        # The step is filled in by `Rings.around`, once the depth is settled.
        return signal(side, signal_cores(pipe, flag), Assign(self.slot, self.slot, declares=False))


@dataclass(frozen=True, eq=False)
class Ring:
    """Each core's places in GM for the on-chip buffer `buffer`.

    Without a `channel` there is one place, and the sides meet around each use of it.
    """

    buffer: Buffer
    memory: Buffer
    channel: Channel | None

    def element(self, read: Read) -> Read:
        return Read(self.memory, (self.channel.slot if self.channel else index(0), CORE, *read.args))

    @property
    def offset(self) -> Poly:
        return address_of(self.element(Read(self.buffer, [index(0)] * len(self.buffer.shape))))


@dataclass
class Rings:
    """The rings of one launch."""

    cores: int
    rings: list[Ring] = field(default_factory=list)
    channels: list[Channel] = field(default_factory=list)
    _rewritten: set[Buffer] = field(default_factory=set)  # The rings that one turn writes over and over.
    _flags: int = 0
    _meeting: int | None = None

    def connect(self, block: Block) -> Block:
        """Move every buffer that the Cube shares into GM, and order its uses by flags."""
        block = self._connect(block, ())
        sides = only("cube", block), only("vector", block)
        reads, writes = ([each(side) for side in sides] for each in (read_by, written_by))
        shared = writes[0] & (reads[1] | writes[1]) | reads[0] & writes[1]
        shared -= {ring.memory for ring in self.rings if ring.channel}
        return self._with_meetings(block, shared) if shared else block

    def around(self, side: Side, block: program.Block) -> program.Block:
        """`block` with all places free at the start, and no flag left up at the end."""
        turning = [channel for channel in self.channels if channel.depth > 1]
        start: list[program.Statement] = [Assign(channel.slot, index(0)) for channel in turning]
        end: list[program.Statement] = []
        for channel in self.channels:
            if side == channel.producer:
                end += [await_cores(channel.filled + 1) for _ in range(channel.depth)]
            else:
                start += [signal_cores("MTE2", channel.filled + 1) for _ in range(channel.depth)]
        steps = {each.slot: index((poly(each.slot) + 1) % each.depth) for each in turning}
        fixed: dict[Node, Node] = {each.slot: index(0) for each in self.channels if each not in turning}

        def advance(statement: program.Statement) -> program.Block:
            if isinstance(statement, Assign) and statement.variable in steps:
                return (replace(statement, value=steps[statement.variable]),)
            return () if isinstance(statement, Assign) and statement.variable in fixed else (statement,)

        block = transform(block, advance)
        return (*start, *(instantiate(block, fixed, only=set(fixed)) if fixed else block), *end)

    def ordered(self, block: Block) -> tuple[Buffer, ...]:
        """The rings whose accesses need no order but that of their flags."""
        cube, vector = only("cube", block), only("vector", block)
        both = read_by(cube) & written_by(cube) | read_by(vector) & written_by(vector) | self._rewritten
        return tuple(ring.memory for ring in self.rings if ring.channel and ring.memory not in both)

    def _connect(self, block: Block, path: Path) -> Block:
        buffers, statements = opened(block)
        turns = turns_in(with_bodies(each, partial(self._connect, path=(*path, each))) for each in statements)
        cube = only("cube", tuple(each for turn in turns for each in turn))
        used = read_by(cube) | written_by(cube)
        routes = {buffer: _route(turns, buffer) for buffer in buffers if buffer in used}
        channels: dict[_Route, Channel] = {}
        for buffer, route in routes.items():
            if route and route not in channels:
                channels[route] = Channel(
                    route.producer, self._take_flags(2), Variable(f"{buffer.name} slot")
                )
            shape = (index(1), index(self.cores), *buffer.shape)
            ring = Ring(
                buffer,
                Buffer(f"{buffer.name}_ring", shape, buffer.dtype, memory="GM"),
                route and channels[route],
            )
            self.rings.append(ring)
            if _is_built_in_steps(buffer, turns):
                self._rewritten.add(ring.memory)
            turns = _through(ring, turns)
            if ring.channel:
                ring.channel.memories.append(ring.memory)
                ring.channel.deepen(min(depth_around(path)[0], MOST_PLACES))
        for route, channel in channels.items():
            for side, (first, last) in ((channel.producer, route.fills), (channel.consumer, route.uses)):
                turns[first] = _with_wait(turns[first], channel, side)
                turns[last] = (*turns[last], channel.passing(side))
        self.channels += channels.values()
        return closed(buffers, (statement for turn in turns for statement in turn))

    def _take_flags(self, count: int) -> int:
        if self._flags + count > PAIR_FLAG:
            raise ScheduleError(
                "One launch passes more buffers between Cube and Vector cores than it has flags for",
                "Compute one of its stages in a launch of its own, with compute_root.",
            )
        self._flags += count
        return self._flags - count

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


def _with_wait(turn: Block, channel: Channel, side: Side) -> Block:
    """The Cube loads its other operands before it waits. The Vector cores' turn stays one run of tiles."""
    uses = (not (read_by([each]) | written_by([each])).isdisjoint(channel.memories) for each in turn)
    position = next((at for at, is_use in enumerate(uses) if is_use), 0) if side == "cube" else 0
    return (*turn[:position], channel.waiting(side), *turn[position:])


def _handshake(leaving: Side, entering: Side, flag: int) -> tuple[Signal, Signal]:
    done = signal(leaving, signal_cores("MTE2", flag), signal_cores(_WRITES[leaving], flag + 1))
    return done, signal(entering, await_cores(flag), await_cores(flag + 1))


class _Route(NamedTuple):
    """The first and last turns in which one side fills a buffer, and in which the other then uses it."""

    producer: Side
    fills: tuple[int, int]
    uses: tuple[int, int]


def _route(turns: list[Block], buffer: Buffer) -> _Route | None:
    def positions(side: Side, accessed: Callable[[Block], set[Tensor]]) -> list[int]:
        return [at for at, turn in enumerate(turns) if buffer in accessed(only(side, turn))]

    for producer in SIDES:
        fills, uses = positions(producer, written_by), positions(other_side(producer), read_by)
        if fills and uses and fills[-1] < uses[0] and not positions(other_side(producer), written_by):
            return _Route(producer, (fills[0], fills[-1]), (uses[0], uses[-1]))
    return None


def _is_built_in_steps(buffer: Buffer, turns: list[Block]) -> bool:
    """Whether the Vector cores accumulate or update `buffer`. They do that in UB, and send on each step."""
    vector = only("vector", tuple(each for turn in turns for each in turn))
    writers = [tile for tile in tiles_in(vector) if buffer in written_by([tile])]
    return any(tile.stage != writers[0].stage or (tile.combiner and not tile.fresh) for tile in writers)


def _through(ring: Ring, turns: list[Block]) -> list[Block]:
    """The Cube uses the ring itself, and the Vector cores copy between it and UB."""
    producer = ring.channel and ring.channel.producer
    vector = only("vector", tuple(each for turn in turns for each in turn))
    kept = _is_built_in_steps(ring.buffer, turns) or ring.buffer in read_by(vector)

    def rule(tile: Tile) -> Iterable[Statement]:
        if tile.unit == "cube" or producer is None:
            return [_relocated(tile, ring)]
        return _departing(tile, ring, kept) if producer == "vector" else [tile]

    turns = [map_tiles(turn, rule) for turn in turns]
    return [with_arrivals(turn, ring.buffer, ring.element) for turn in turns] if producer == "cube" else turns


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


def _relocated(tile: Tile, ring: Ring) -> Tile:
    """`tile` using the ring where it used the ring's buffer."""

    def moved(node: Node) -> Node:
        return ring.element(node) if isinstance(node, Read) and node.source is ring.buffer else node

    def on_view(view: View) -> View:
        if view.buffer is not ring.buffer:
            return view
        return replace(view, buffer=ring.memory, offset=index(ring.offset + view.offset))

    targets = tuple(each for each in rewrite(tile.targets, moved) if isinstance(each, Read))
    tile = replace(tile, targets=targets, values=rewrite(tile.values, moved))
    if isinstance(tile, Selected):
        code = transform(tile.code, lambda each: [with_expressions(each, _same, _same, on_view)])
        return replace(tile, code=code)
    return tile


def _same(node: Node) -> Node:
    return node
