"""Chooses how each UB buffer of a launch is laid out, from how its tiles use it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend.program import BYTES, Local, round_up
from halo.backend_ascend.vector.access import affine, axes_in, buffer_of, guards_of
from halo.backend_ascend.vector.shapes.shaping import coalesced, without_unit_axes
from halo.backend_ascend.vector.strided import BLOCK, Strided, stored_as, variables_of
from halo.lang.indexing import Index, Poly, address, constant, is_loaded, is_op, leaves, mentions, poly
from halo.lang.nodes import Const, Node, Read, Variable, reads_in, walk
from halo.schedule import tiles
from halo.schedule.tiles import Buffer, Tile

_NARROW = 4  # Rows up to this long would leave most of each block idle.
_SHORT, _LONG = 16, 32
_INNERMOST = 1000  # The depth of a variable that is not one of the loops'.


@dataclass(frozen=True)
class _Use:
    tile: Tile
    read: Read
    writes: bool
    loops: tuple[Variable, ...]  # Those between the buffer's Allocate and the tile.


@dataclass(frozen=True)
class _Layout:
    """The last `packed` of the dimensions in `order` make a row, which is padded to a whole `granule`."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    packed: int
    granule: int
    margin: int

    @property
    def row(self) -> tuple[int, ...]:
        return self.order[len(self.order) - self.packed :]

    @property
    def length(self) -> int:
        return math.prod(self.shape[dimension] for dimension in self.row)

    @property
    def pitch(self) -> int:
        return round_up(self.length, self.granule)

    @property
    def size(self) -> int:
        return self.margin + math.prod(self.shape) // self.length * self.pitch

    def address(self, indices: Sequence[Index]) -> Poly:
        outer = self.order[: len(self.order) - self.packed]
        row, lane = (
            address([indices[each] for each in part], [self.shape[each] for each in part])
            for part in (outer, self.row)
        )
        return row * self.pitch + lane + self.margin


def granule_of(tile: Tile) -> int:
    """The elements in a block of the narrowest type that `tile` holds in lanes."""
    variables = variables_of(tile.axes)
    held = (
        node
        for node in walk((*tile.targets, *tile.values))
        if (isinstance(node, Read) or node.dtype != "bool") and not isinstance(node, Const)
    )
    return BLOCK // min(
        [4, *(BYTES[node.dtype] for node in held if BYTES[node.dtype] < 4 and axes_in(node, variables))]
    )


class Layouts:
    """The memory that the tiles of `body` see."""

    def __init__(self, body: Iterable[tiles.Statement], written: Iterable[Buffer] = ()) -> None:
        self._uses: dict[Buffer, list[_Use]] = defaultdict(list)
        self._written = set(written)
        self._depths: dict[object, int] = {}
        self._common: set[Node] = set()  # The variables that take the same values on every core.
        self._divided: dict[Buffer, set[int]] = defaultdict(set)  # The dimensions of which cores write parts.
        self._survey(body, (), {})
        self._layouts = {buffer: self._first_choice(buffer) for buffer in self._uses}
        self._locals: dict[Buffer, Local] = {}
        self._unpack_rows()

    @property
    def nbytes(self) -> int:
        """Of all UB buffers together, with a second copy of those that GM is copied to or from."""
        total = 0
        for buffer, layout in self._layouts.items():
            copied = any(use.tile.role == "copy" for use in self._uses[buffer])
            total += layout.size * BYTES[buffer.dtype] * (1 + copied)
        return total

    def is_written(self, buffer: Buffer) -> bool:
        """Whether the launch writes the GM buffer `buffer`."""
        return buffer in self._written

    def is_undivided(self, read: Read, dimension: int, axes: Iterable[Variable]) -> bool:
        """Whether the core that makes `read`, over `axes`, has that whole dimension to itself."""
        is_common = self._is_common(read.args[dimension], axes)
        return is_common and dimension not in self._divided[buffer_of(read)]

    def _is_common(self, position: Node, axes: Iterable[Variable] = ()) -> bool:
        variables = {leaf for leaf in leaves(position) if isinstance(leaf, Variable)}
        return not is_loaded(position) and variables.difference(axes) <= self._common

    def depth(self, leaf: Node) -> int:
        """How many of the loops around a tile can change the variable, size, parameter or element `leaf`."""
        if isinstance(leaf, Read):
            return self._depths.get(leaf.source, 0)
        return self._depths.get(leaf, _INNERMOST) if isinstance(leaf, Variable) else 0

    def local(self, buffer: Buffer) -> Local:
        if buffer not in self._locals:
            layout = self._layout(buffer)
            shown = " x ".join(str(layout.shape[dimension]) for dimension in layout.order)
            self._locals[buffer] = Local(buffer.name, stored_as(buffer.dtype), layout.size, layout=shown)
        return self._locals[buffer]

    def start(self, buffer: Buffer) -> Strided:
        """The start of a UB buffer's memory."""
        local = self.local(buffer)
        return Strided(local, local.dtype, poly(0), {}, margin=self._layout(buffer).margin > 0)

    def address(self, buffer: Buffer, indices: Sequence[Index]) -> Poly:
        """The offset of an element, in GM or in UB."""
        return (
            address(indices, buffer.shape) if buffer.memory == "GM" else self._layout(buffer).address(indices)
        )

    def address_of(self, read: Read) -> Poly:
        return self.address(buffer_of(read), read.args)

    def room(self, buffer: Buffer, target: Strided, lanes: tiles.Axis) -> int:
        """The length of a padded row, if nothing of use follows what `target` writes of it; else 0."""
        layout = self._layout(buffer)
        others = (stride for variable, stride in target.strides.items() if variable is not lanes.variable)
        starts = (*others, *(target.offset - layout.margin).terms.values())
        if target.stride(lanes) != 1 or any(each % layout.pitch for each in starts):
            return 0
        whole = constant(lanes.extent) == layout.length or self._written_alike(buffer, layout)
        return layout.pitch if whole else 0

    def _written_alike(self, buffer: Buffer, layout: _Layout) -> bool:
        """Whether every write covers the same start of a row, for as long as the buffer lives."""
        covered = set()
        for use in (use for use in self._uses[buffer] if use.writes):
            extents: dict[Node, Node] = {axis.variable: axis.extent for axis in use.tile.axes}
            indices = [use.read.args[dimension] for dimension in layout.row]
            row = tuple(extents[each] for each in indices if each in extents)
            varies = any(mentions(extent, use.loops) or (use.loops and is_loaded(extent)) for extent in row)
            if len(row) < len(indices) or varies:
                return False
            covered.add(row)
        inner_are_whole = all(
            constant(row[n]) == layout.shape[layout.row[n]] for row in covered for n in range(1, len(row))
        )
        return len(covered) == 1 and inner_are_whole

    def _layout(self, buffer: Buffer) -> _Layout:
        if buffer not in self._layouts:
            self._layouts[buffer] = self._first_choice(buffer)
        return self._layouts[buffer]

    def _survey(
        self, block: Iterable[tiles.Statement], loops: tuple[Variable, ...], depths: dict[Buffer, int]
    ) -> None:
        for statement in block:
            if isinstance(statement, Tile):
                self._record(statement, loops, depths)
                continue
            inner = loops
            if isinstance(statement, tiles.Allocate):
                depths.update(dict.fromkeys(statement.buffers, len(loops)))
            elif isinstance(statement, tiles.Loop):
                inner = (*loops, statement.variable)
                if self._is_common(statement.start) and self._is_common(statement.stop):
                    self._common.add(statement.variable)
            elif isinstance(statement, tiles.Parallel):
                inner = (*loops, *statement.variables)
            elif isinstance(statement, tiles.If):
                self._survey(statement.otherwise, loops, depths)
            self._depths.update(dict.fromkeys(inner[len(loops) :], len(inner)))
            self._survey(statement.body, inner, depths)

    def _record(self, tile: Tile, loops: tuple[Variable, ...], depths: dict[Buffer, int]) -> None:
        for read in reads_in(*tile.targets, *tile.values):
            buffer, writes = buffer_of(read), read in tile.targets
            if writes:
                self._depths[buffer] = max(len(loops), self._depths.get(buffer, 0))
            if buffer.memory == "UB":
                self._uses[buffer].append(_Use(tile, read, writes, loops[depths.get(buffer, 0) :]))
            elif writes:
                self._written.add(buffer)
                axes = variables_of(tile.axes)
                self._divided[buffer] |= {
                    n for n, at in enumerate(read.args) if not self._is_common(at, axes)
                }

    def _first_choice(self, buffer: Buffer) -> _Layout:
        shape = tuple(max(1, constant(size) or 0) for size in buffer.shape)
        uses = self._uses[buffer]
        order = _order(shape, uses)
        block = BLOCK // BYTES[buffer.dtype]
        granule = max(
            [block, *(granule_of(tile) for tile in {id(use.tile): use.tile for use in uses}.values())]
        )
        layout = _Layout(shape, order, min(1, len(order)), granule, 0)
        if any(_is_bordered(use) for use in uses):
            return replace(layout, margin=granule)
        return layout if layout.length % granule == 0 else replace(layout, packed=len(order))

    def _unpack_rows(self) -> None:
        """Shorten packed rows until every tile either runs along them as a whole or finds them on blocks."""
        pending = True
        while pending:
            pending = False
            for buffer, layout in self._layouts.items():
                if layout.packed > 1 and not all(self._suits(use) for use in self._uses[buffer]):
                    self._layouts[buffer], pending = replace(layout, packed=layout.packed - 1), True

    def _suits(self, use: _Use) -> bool:
        if not use.tile.axes:
            return True
        buffer = buffer_of(use.read)
        tile = coalesced(without_unit_axes(use.tile), self.address_of)
        variables, block = variables_of(tile.axes), max(granule_of(tile), BLOCK // BYTES[buffer.dtype])
        for read in reads_in(*tile.targets, *tile.values):
            if read.source is buffer:
                place = affine(self.address_of(read), variables)
                steps = [stride.offset for stride in place.strides.values() if stride != 1]
                if any(each % block for each in (*steps, *place.offset.terms.values())):
                    return False
        return True


def _order(shape: tuple[int, ...], uses: Sequence[_Use]) -> tuple[int, ...]:
    """The dimensions longer than 1, outermost first. The last is one that the busiest tiles run along."""
    order = [dimension for dimension, size in enumerate(shape) if size > 1]
    # Gather takes any layout, so a table keeps that of its copy.
    if any(not use.writes and _is_looked_up(use, order) for use in uses):
        return tuple(order)
    spans = [(use, _spans(use, order)) for use in uses]
    deepest = max((len(use.loops) for use, spanned in spans if spanned), default=0)
    busiest = [spanned for use, spanned in spans if spanned and len(use.loops) == deepest]
    if not busiest:
        return tuple(order)
    inner = max(dimension for spanned in busiest for dimension in spanned)
    longest = max(busiest[0], key=lambda dimension: (busiest[0][dimension], dimension))
    is_state = not any(use.tile.role == "copy" and _touches_gm(use.tile) for use in uses) and any(
        _is_reduced_along(use, inner) for use in uses
    )
    # A short axis that is summed away costs more as the lanes than a transposed operand does.
    narrow, long = (_SHORT, 4 * _SHORT) if is_state else (_NARROW, _LONG)
    if shape[inner] <= narrow and busiest[0][longest] >= long:
        inner = longest
    return (*(dimension for dimension in order if dimension != inner), inner)


def _touches_gm(tile: Tile) -> bool:
    return any(buffer_of(read).memory == "GM" for read in reads_in(*tile.targets, *tile.values))


def _is_reduced_along(use: _Use, dimension: int) -> bool:
    return bool(axes_in(use.read.args[dimension], use.tile.reduced))


def _is_looked_up(use: _Use, dimensions: Sequence[int]) -> bool:
    """Whether data chooses an index anew for each step along the last of `dimensions`."""
    lanes = axes_in(use.read.args[dimensions[-1]], variables_of(use.tile.axes)) if dimensions else ()
    return (
        any(is_loaded(each) and mentions(each, lanes) for each in use.read.args[: dimensions[-1]])
        if lanes
        else False
    )


def _spans(use: _Use, dimensions: Sequence[int]) -> dict[int, int]:
    """How many elements the tile spans along each dimension that it runs along."""
    bounds = {axis.variable: axis.bound for axis in use.tile.axes if axis.bound > 1}
    found = {each: axes_in(use.read.args[each], bounds) for each in dimensions}
    return {each: math.prod(bounds[variable] for variable in axes) for each, axes in found.items() if axes}


def _is_bordered(use: _Use) -> bool:
    """Whether the read may be clipped, and its elements so be needed further along a block than they lie."""

    def clamps(node: Node) -> bool:
        return is_op(node, "min", "max") and bool(axes_in(node, variables_of(use.tile.axes)))

    if use.writes or not use.tile.axes:
        return False
    return any(map(clamps, walk(use.read.args))) or use.read in guards_of(use.tile.values)
