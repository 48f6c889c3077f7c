"""Supplies what the expressions of one tile read, each in the way that its access pattern allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from halo.backend_ascend.vector.access import (
    affine,
    axes_in,
    buffer_of,
    exactly_guarded,
    guards_of,
    has_no_floats,
    in_bounds,
)
from halo.backend_ascend.vector.computing.evaluation import evaluate
from halo.backend_ascend.vector.instructions import moves, tables
from halo.backend_ascend.vector.instructions.code import Code
from halo.backend_ascend.vector.reading import loads
from halo.backend_ascend.vector.reading.addresses import computed_dimensions, picked_up
from halo.backend_ascend.vector.reading.gathers import gathered
from halo.backend_ascend.vector.reading.loads import Request
from halo.backend_ascend.vector.reading.windows import share_windows
from halo.backend_ascend.vector.shapes.layouts import Layouts
from halo.backend_ascend.vector.strided import Frame, Space, Strided, variables_of
from halo.lang.dtypes import limits
from halo.lang.indexing import TRUE, Index, all_of, at_most, is_loaded, leaves, less, poly
from halo.lang.nodes import Const, Node, Op, Parameter, Read, Size, Variable, reads_in, substitute, walk
from halo.lang.operations import cast
from halo.lang.simplify import fold
from halo.schedule.tiles import Buffer, Tile


class Reader:
    """`packed` lets narrow rows of GM arrive in one burst, to be taken apart in UB."""

    def __init__(self, code: Code, frame: Frame, layouts: Layouts, tile: Tile, packed: bool) -> None:
        self.code, self.frame, self.layouts, self.packed = code, frame, layouts, packed
        self.variables = variables_of(frame.axes)
        self.roots = (*tile.values, *(arg for target in tile.targets for arg in target.args))
        self.guards = guards_of(self.roots)
        self.bounds: dict[Node, tuple[int, int]] = {axis.variable: (0, axis.bound - 1) for axis in frame.axes}
        self._on_scalar_unit = tile.unit == "scalar"
        self._sources: dict[Node, Callable[[], Strided]] = {}
        self._stands_for: dict[Node, Node] = {}
        self._fetched: dict[Node, Strided] = {}
        self._destination: tuple[Node, Strided] | None = None

    def compute(self, values: Sequence[Node], into: Sequence[Strided | None] = ()) -> list[Strided]:
        """The elements of the tile's `values`; each in its entry of `into` if that saves a copy."""
        self._destination = (values[0], into[0]) if len(into) == 1 and into[0] else None
        values, sources = share_windows(self, values)
        for placeholder, (node, source) in sources.items():
            self._stands_for[placeholder], self._sources[placeholder] = node, source
        return self.evaluate(values, into=into)

    def evaluate(
        self,
        values: Sequence[Node],
        bound: Mapping[Node, Strided] | None = None,
        into: Sequence[Strided | None] = (),
        frame: Frame | None = None,
    ) -> list[Strided]:
        return evaluate(self.code, frame or self.frame, self, [fold(value) for value in values], bound, into)

    def is_uniform(self, leaf: Node) -> bool:
        if leaf in self._sources or axes_in(leaf, self.variables):
            return False
        if not isinstance(leaf, Read) or self._on_scalar_unit:
            return True
        # A scalar read of what this launch makes would stop the issuing until that is made.
        return buffer_of(leaf).memory == "GM" and not self.layouts.is_written(buffer_of(leaf))

    def axes(self, leaf: Node) -> frozenset[Variable]:
        return axes_in(self._stands_for.get(leaf, leaf), self.variables)

    def depth(self, value: Node) -> int:
        value = self._stands_for.get(value, value)
        return max((self.layouts.depth(leaf) for leaf in leaves(value) - self.variables), default=0)

    def lies_in(self, leaf: Node, elements: Strided) -> bool:
        sources = (read.source for read in reads_in(self._stands_for.get(leaf, leaf)))
        on_chip = (each for each in sources if isinstance(each, Buffer) and each.memory == "UB")
        return any(self.layouts.local(each) is elements.buffer for each in on_chip)

    def is_plain_scalar(self, node: Node) -> bool:
        """Whether the scalar unit can supply `node` without computing on floats."""
        inner = (
            node.args[0]
            if isinstance(node, Op) and node.name == "cast" and node.args[0].dtype == "float32"
            else node
        )
        return isinstance(inner, Const | Parameter)

    def ranges(self, values: Sequence[Node]) -> Mapping[Node, tuple[int, int]]:
        found, (least, most) = dict(self.bounds), limits("int32")
        for node in walk(values, lambda node: isinstance(node, Op)):
            if isinstance(node, Variable | Size) and node.dtype == "int32" and node not in found:
                low, high = self.code.facts.range(node)
                found[node] = (
                    least if low is None else max(least, low),
                    most if high is None else min(most, high),
                )
        return found

    def fetch(self, leaf: Node) -> Strided:
        if leaf not in self._fetched:
            if leaf in self._sources:
                self._fetched[leaf] = self._sources[leaf]()
            elif isinstance(leaf, Read):
                self._fetched[leaf] = gathered(self, leaf) if self.is_gathered(leaf) else self.copied(leaf)
            else:
                assert isinstance(leaf, Variable)
                table = tables.positions(self.code, self.bounds[leaf][1] + 1)
                self._fetched[leaf] = replace(table, strides={leaf: 1}, spare={})
        return self._fetched[leaf]

    def keep(self, fetched: dict[Node, Strided]) -> dict[Node, Strided]:
        """Remember reads that came in along with another."""
        self._fetched.update(fetched)
        return fetched

    @contextmanager
    def forgetting(self) -> Iterator[None]:
        """For code that may not run: what it fetches is not there afterwards."""
        before = dict(self._fetched)
        yield
        self._fetched = before

    def is_gathered(self, read: Read) -> bool:
        """Whether `read` has irregular indices and no dense run to copy."""
        place = affine(self.layouts.address_of(read), self.variables)
        return bool(place.irregular) and not any(place.step(each) in (1, -1) for each in place.strides)

    def gaps_readable(self, read: Read) -> bool:
        """Whether elements near those of `read` can be read too, without racing with a write."""
        return buffer_of(read).memory == "UB" or not self.layouts.is_written(buffer_of(read))

    def copied(self, read: Read) -> Strided:
        """`read` by copies of its dense runs, or where it lies if that is in UB."""
        space = self.frame.space(axes_in(read, self.variables))
        if dimensions := computed_dimensions(self, read):
            shape, indices = buffer_of(read).shape, picked_up(self, read, dimensions)
            checked = [n for n in range(len(shape)) if n not in dimensions]
            needed = in_bounds([indices[n] for n in checked], [shape[n] for n in checked])
            needed += [less(0, shape[n]) for n in dimensions]
            return self.load(self.request(read, indices, space, needed if read in self.guards else ()), read)
        if read not in self.guards:
            return self.load(self.request(read, read.args, space), read)
        tests = (
            self.guards[read] if self.is_guarded_by_row(read) else in_bounds(read.args, buffer_of(read).shape)
        )
        request = self.request(read, read.args, space, tests)
        return self.load(replace(request, wanted=tuple(map(self.scalar, self._wanted(read)))), read)

    def is_guarded_by_row(self, read: Read) -> bool:
        """Whether the scalar unit can tell for each row of the guarded `read` if it is made at all.

        A read that is made lies within its tensor, so its loaded indices then need no test. That takes fewer
        loads, and one that breaks the promise is reported instead of skipped.
        """
        rows = affine(self.layouts.address_of(read), self.variables).irregular
        by_row = all(
            axes_in(each, self.variables) <= rows and has_no_floats(each) for each in self.guards[read]
        )
        return by_row and any(map(is_loaded, read.args)) and read in exactly_guarded(self.roots, self.guards)

    def picked(self, value: Node) -> Node:
        """The integer `value`, computed in lanes, as the scalar unit reads it at each point."""
        (lanes,) = self.evaluate([value])
        if lanes.buffer.dtype != lanes.dtype:  # Loaded as floats, small integers would be subnormal.
            space = self.frame.space(lanes.strides)
            lanes, held = self.code.temporary(f"{self.code.name} rows", lanes.dtype, self.frame, space), lanes
            moves.copy(self.code, self.frame, space, lanes, held)
        return element(lanes, value.dtype)

    def request(
        self, read: Read, indices: Sequence[Index], space: Space, needed: Sequence[Node] = ()
    ) -> Request:
        """For the elements at `indices` of the buffer that `read` reads."""
        buffer = buffer_of(read)
        source = buffer if buffer.memory == "GM" else self.layouts.start(buffer)
        address = poly(self.scalar(self.layouts.address(buffer, indices).node))
        conditions = tuple(self.scalar(each) for each in dict.fromkeys(needed) if each is not TRUE)
        return Request(source, address, space, conditions, gaps_readable=self.gaps_readable(read))

    def load(self, request: Request, node: Node | None = None) -> Strided:
        """Carry out `request`; straight into the tile's target if `node` is all that the tile computes."""
        direct = self._destination[1] if self._destination and self._destination[0] is node else None
        return loads.load(self.code, self.frame, request, self.packed, direct)

    def _wanted(self, read: Read) -> list[Node]:
        """The conditions on `read` that are cheap to test and can spare part of its copy."""
        own = axes_in(read, self.variables)
        loaded = any(map(is_loaded, read.args)) or not own
        wanted = [
            each
            for each in self.guards[read]
            if axes_in(each, self.variables) <= own
            and has_no_floats(each)
            and (loaded or not is_loaded(each))
        ]
        if not self.gaps_readable(read):
            selected = self.code.facts.assuming(
                all_of(each for each in self.guards[read] if not is_loaded(each))
            )
            for axis in self.frame.space(own):
                low, high = selected.range(axis.variable)
                wanted += [
                    at_most(low or 0, axis.variable),
                    at_most(axis.variable, axis.bound if high is None else high),
                ]
        return [each for each in wanted if each is not TRUE]

    def defined(self, root: Node) -> Node:
        """`root` with 0 for each read that is not made, so that every lane has a value."""
        reads = (node for node in walk([root], lambda node: isinstance(node, Op)) if isinstance(node, Read))
        return substitute([root], {read: self._or_zero(read, read, self.defined) for read in reads})[0]

    def scalar(self, root: Node) -> Node:
        """`root` for the scalar unit, which may compute it even where no `where` selects it."""
        if not is_loaded(root):
            return root
        lazy = guards_of([root])
        done: dict[Node, Node] = {}
        for node in walk([root]):
            made = node.with_args([done[arg] for arg in node.args])
            # An extent already reads its Local.
            if isinstance(node, Read) and isinstance(node.source, Buffer):
                made = self._scalar_read(node, made.args)
                made = (
                    made
                    if lazy.get(node) == self.guards.get(node)
                    else self._or_zero(node, made, self.scalar)
                )
            done[node] = made
        return done[root]

    def _or_zero(self, read: Read, value: Node, prepare: Callable[[Node], Node]) -> Node:
        """`value` where `read` is made, and 0 elsewhere. The conditions go through `prepare`."""
        if read not in self.guards:
            return value
        tests = [*self._wanted(read), *in_bounds(read.args, buffer_of(read).shape)]
        made = all_of(prepare(each) for each in tests if not self.code.facts.holds(each))
        return fold(Op("where", (made, value, cast(0, read.dtype)), read.dtype))

    def _scalar_read(self, read: Read, indices: Sequence[Node]) -> Node:
        buffer = buffer_of(read)
        if buffer.memory == "UB":
            return element(
                self.layouts.start(buffer).moved(self.layouts.address(buffer, indices)), read.dtype
            )
        # The scalar unit's cache would not see what copies have written.
        return (
            element(self.fetch(read), read.dtype)
            if self.layouts.is_written(buffer)
            else Read(buffer, indices)
        )


def element(elements: Strided, dtype: str) -> Node:
    """The scalar unit's read of `elements`, at the point that the axes' variables name."""
    value: Node = Read(elements.buffer, (elements.address().node,))
    if elements.buffer.dtype != elements.dtype:
        value = Op("bitcast", (value,), elements.dtype)
    return cast(cast(value, "int32"), "bool") if dtype == "bool" else value
