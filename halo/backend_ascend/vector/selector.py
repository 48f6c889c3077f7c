"""The Vector core's side of instruction selection."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from halo.backend_ascend.program import Block, If, Local, Scope, Slow, Statement, loop
from halo.backend_ascend.selection.translation import Sifted
from halo.backend_ascend.vector.access import buffer_of
from halo.backend_ascend.vector.instructions.code import Code
from halo.backend_ascend.vector.loops.sieves import through_hits
from halo.backend_ascend.vector.lowering import Lowered, lower
from halo.backend_ascend.vector.reading.reader import element
from halo.backend_ascend.vector.shapes.layouts import Layouts
from halo.backend_ascend.vector.shapes.pieces import pieces_of
from halo.backend_ascend.vector.shapes.shaping import coalesced, shaped
from halo.backend_ascend.vector.strided import restricted, variables_of, without
from halo.backend_ascend.vector.writing.scatters import adds_in_flight, as_sum, colliding_axes
from halo.chips import Chip
from halo.lang.indexing import TRUE, index
from halo.lang.nodes import Node, Read, reads_in, rewrite
from halo.lang.text import describe
from halo.schedule import tiles
from halo.schedule.facts import Facts
from halo.schedule.tiles import Buffer, Tile


class Selector:
    """Turns the "vector" and "scalar" tiles of `body` into instructions."""

    def __init__(self, body: Iterable[tiles.Statement], chip: Chip, written: Iterable[Buffer] = ()) -> None:
        """`written` are the GM buffers that another kind of core writes meanwhile."""
        self.chip = chip
        self.layouts = Layouts(body, written)

    def locals_of(self, buffer: Buffer) -> tuple[Local, ...]:
        return (self.layouts.local(buffer),)

    def scalar(self, node: Node) -> Node:
        """`node` with its reads of UB buffers turned into reads of `Local`s."""

        def rule(node: Node) -> Node:
            if isinstance(node, Read) and isinstance(node.source, Buffer) and node.source.memory == "UB":
                return element(
                    self.layouts.start(node.source).moved(self.layouts.address_of(node)), node.dtype
                )
            return node

        return rewrite([node], rule)[0]

    def select(self, tile: Tile, facts: Facts) -> Block:
        """The instructions of `tile`, where `facts` hold just outside it."""
        return self.lowered(tile, facts)[0]

    def sift(self, loop: Sifted, facts: Facts, body: Block) -> Block:
        code = Code(self.chip, facts, loop.stage)
        block = through_hits(code, self.layouts, loop, body)
        _grow(code)
        return block

    def lowered(self, tile: Tile, facts: Facts) -> tuple[Block, list[Lowered]]:
        tile = replace(tile, axes=tuple(replace(axis, extent=self.scalar(axis.extent)) for axis in tile.axes))
        # Points that may write one element take turns.
        tile = as_sum(tile)
        serial = () if adds_in_flight(tile) else restricted(tile.axes, colliding_axes(tile))
        for axis in serial:
            facts = facts.within(axis.variable, 0, axis.extent)
        inner = replace(
            tile, axes=without(tile.axes, variables_of(serial)), reduced=tile.reduced - variables_of(serial)
        )
        block, parts = self._pieces(
            replace(inner, unit="scalar") if serial and not inner.axes else inner, facts
        )
        for axis in reversed(serial):
            block = (loop(axis.variable, axis.extent, block),)
        reason = "its writes may meet, so they are made one by one" if serial and not inner.axes else ""
        if reason := reason or (tile.why_scalar if tile.unit == "scalar" else ""):
            block = (
                Slow(tile.stage, tile.formula or describe(tile.values[0]), reason, tile.location),
                *block,
            )
        return block, parts

    def _pieces(self, tile: Tile, facts: Facts) -> tuple[Block, list[Lowered]]:
        pieces = pieces_of(shaped(tile, self.layouts.address_of, facts), self.layouts, facts)
        written = {buffer_of(target) for target in tile.targets}
        writes_last = len(pieces) > 1 and any(read.source in written for read in reads_in(*tile.values))
        writes_last = writes_last and bool(tile.axes)
        parts = []
        readings: list[Statement] = []
        writings: list[Statement] = []
        for piece in pieces:
            plain = coalesced(piece.tile, self.layouts.address_of)
            part = lower(
                plain, self.layouts, self.chip, facts.assuming(piece.condition).inside(plain), writes_last
            )
            _grow(part.code)
            parts.append(part)
            condition = self.scalar(piece.condition)
            readings += _under(condition, part.reading if writes_last else part.reading + part.writing)
            writings += _under(condition, part.writing if writes_last else ())
        temporaries = tuple(each for part in parts for each in part.code.locals)
        return (Scope(temporaries, (*readings, *writings)),), parts


def _under(condition: Node, block: Block) -> Block:
    return block if condition is TRUE or not block else (If(condition, block),)


def _grow(code: Code) -> None:
    """Instructions that work in whole repeats may read on past the last element, into undefined bytes."""
    grown = [(code.origins.get(buffer, buffer), size) for buffer, size in code.sizes.items()]
    for buffer, size in grown:
        buffer.size = max(buffer.size, size)
        buffer.shape = (index(buffer.size),)
    for successor, origin in code.origins.items():
        successor.size, successor.shape = origin.size, origin.shape
