"""The instructions of one tile as they are written, and what they will cost."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from halo.backend_ascend.program import (
    BYTES,
    Argument,
    Block,
    Call,
    If,
    Local,
    Loop,
    Pipe,
    Scope,
    Statement,
    Together,
    round_up,
)
from halo.backend_ascend.program.rewriting import instantiate
from halo.backend_ascend.vector.strided import BLOCK, Frame, Space, Strided
from halo.chips import Chip
from halo.lang.indexing import FALSE, TRUE, Index, Poly, index, less, minimum, negate, poly
from halo.lang.nodes import Node, Variable
from halo.schedule.facts import Facts

# Lanes that Compare handles at a time. Temporaries hold a whole number of such runs.
RUN = 64


class Code:
    """A block under construction. Its `with` methods put what is written inside them in a loop or an if."""

    def __init__(self, chip: Chip, facts: Facts, name: str, is_step: bool = False) -> None:
        """`is_step` is for the step of a recurrence, where every cycle of an instruction is waited for."""
        self.is_step = is_step
        self.chip = chip
        self.facts = facts
        self.name = name
        self.cycles: dict[str, float] = defaultdict(float)  # By pipe, for a whole tile; an estimate.
        self.locals: list[Local] = []
        self.sizes: dict[Local, int] = {}  # Of the buffers that instructions read beyond the end of.
        self.origins: dict[Local, Local] = {}  # For each successor, the first buffer of its line.
        self._block: list[Statement] = []
        self._prelude: list[Statement] = []
        self._scope = self.locals
        self.tables: dict[Hashable, Strided] = {}
        self._trips = 1.0
        self._note = ""
        self._grouped = False

    def take(self) -> Block:
        """What was written since the last call."""
        taken = (*self._prelude, *self._block)
        self._prelude.clear()
        self._block.clear()
        return taken

    def add(self, statement: Statement, scalar_cycles: float = 0) -> None:
        self._block.append(statement)
        self.charge_scalar(scalar_cycles)

    def explain(self, note: str) -> None:
        """Give the next call a comment."""
        self._note = note

    def charge_scalar(self, cycles: float) -> None:
        self.cycles["S"] += self._trips * cycles

    def call(
        self, name: str, pipe: Pipe, args: Sequence[Argument], cycles: float, template: tuple[str, ...] = ()
    ) -> None:
        scalar = self.chip.scalar
        self.add(
            Call(name, pipe, tuple(args), template, self._note), scalar.call_cycles + scalar.count_form_cycles
        )
        self._note = ""
        self.cycles[pipe] += self._trips * cycles

    def vector(
        self, name: str, args: Sequence[Argument], repeats: float, width: int, template: tuple[str, ...] = ()
    ) -> None:
        """A Vector instruction that runs `repeats` repeats at most, on elements of `width` bytes."""
        cycles = max(
            self.chip.vector.min_cycles, math.ceil(repeats) * self.chip.cycles_per_repeat(name, width)
        )
        self.call(name, "V", args, cycles + (0 if self._grouped else self._latency(name)), template)

    def _latency(self, name: str = "default") -> float:
        return self.chip.instruction(name).latency_cycles + self.chip.vector.drain_cycles

    def local(self, name: str, dtype: str, size: int, layout: str = "") -> Local:
        made = Local(
            name, dtype, round_up(size, RUN if size > BLOCK else BLOCK // BYTES[dtype]), layout=layout
        )
        self._scope.append(made)
        return made

    def successor(self, operand: Strided) -> Strided:
        """A buffer like that of `operand`, which it is to replace unless another stage finds a use for it."""
        old = operand.buffer
        made = Local(old.name, old.dtype, old.size, layout=old.layout)
        made.succeeds = old.identity
        self._scope.append(made)
        self.origins[made] = self.origins.get(old, old)
        return replace(operand, buffer=made)

    def strided(self, name: str, dtype: str, space: Space, strides: Mapping[Variable, int]) -> Strided:
        """A new buffer for `space`."""
        size = max((strides[axis.variable] * axis.bound for axis in space), default=1)
        buffer = self.local(name, dtype, size, " x ".join(str(axis.bound) for axis in space))
        spare = {
            variable: min((other for other in strides.values() if other > stride), default=buffer.size)
            for variable, stride in strides.items()
        }
        return Strided(buffer, dtype, poly(0), strides, spare)

    def temporary(self, name: str, dtype: str, frame: Frame, space: Space) -> Strided:
        frame = (
            replace(frame, granule=BLOCK // BYTES[dtype], pitches={})
            if frame.granule * BYTES[dtype] < BLOCK
            else frame
        )
        return self.strided(name, dtype, space, frame.strides(space))

    def table(self, key: Hashable, build: Callable[[], Strided]) -> Strided:
        """What `build` makes of constants alone: once, and ahead of the tile, so that it can be hoisted."""
        if key not in self.tables:
            saved = self._block, self._scope, self._trips, self._grouped
            self._block, self._scope, self._trips, self._grouped = [], self.locals, 0.05, False
            self.tables[key] = build()
            self._prelude += self._block
            self._block, self._scope, self._trips, self._grouped = saved
        return self.tables[key]

    def reserve(self, elements: Strided, count: int, beyond: int | None = None) -> None:
        """Make room to read `count` elements from the offset; at most `beyond` lie past the buffer's end."""
        buffer = elements.buffer
        last = buffer.nbytes // elements.width - 1
        highest = self.facts.range(elements.offset)[1]
        end = (last if highest is None else min(highest, last)) + count
        end = end if beyond is None else min(end, last + 1 + beyond)
        size = -(-end * elements.width // BYTES[buffer.dtype])
        if size > self.sizes.get(buffer, buffer.size):
            self.sizes[buffer] = size

    def on_block(self, elements: Strided) -> bool:
        return self.facts.divides(elements.block, elements.offset)

    @contextmanager
    def _nested(self, trips: float = 1) -> Iterator[list[Statement]]:
        outer, before = self._block, self._trips
        self._block, self._trips = [], before * trips
        yield self._block
        self._block, self._trips = outer, before

    @contextmanager
    def together(self) -> Iterator[None]:
        """For calls of one pipe that need no barrier among themselves."""
        if self._grouped:
            yield
            return
        self._grouped, before = True, self.cycles["V"]
        with self._nested() as body:
            yield
        self._grouped = False
        if self.cycles["V"] > before:
            self.cycles["V"] += self._trips * self._latency()
        if body:
            self.add(body[0] if len(body) == 1 and isinstance(body[0], Call) else Together(tuple(body)))

    @contextmanager
    def when(self, condition: Node, share: float = 1) -> Iterator[None]:
        """`share` is how often the condition is expected to hold."""
        with self._nested(0 if condition is FALSE else 1 if condition is TRUE else share) as body:
            yield
        if condition is TRUE:
            self._block += body
        elif body and condition is not FALSE:
            last = self._block[-1] if self._block else None
            if isinstance(last, If) and last.condition is negate(condition) and not last.otherwise:
                self._block[-1] = If(last.condition, last.body, tuple(body))
            else:
                self.add(If(condition, tuple(body)))

    def unless_empty(self, count: Index) -> Node:
        """The condition that `count` is positive."""
        return self.facts.reduced(less(0, count))

    @contextmanager
    def loop(
        self, counter: str | Variable, stop: Index, bound: int, start: int = 0, share: float = 1
    ) -> Iterator[Poly]:
        """A loop whose `stop` is at most `bound`. One that is named by a string may be left out.

        `share` is the work of the average iteration, over that of the largest.
        """
        if isinstance(counter, str) and bound <= start + 1:
            with self.when(self.unless_empty(poly(stop) - start)):
                yield poly(start)
            return
        variable = Variable(counter) if isinstance(counter, str) else counter
        scope, self._scope = self._scope, self._scope if self._grouped else []
        with self._nested((bound - start) * share) as body:
            yield poly(variable)
        own, self._scope = () if self._grouped else tuple(self._scope), scope
        block: Block = (Scope(own, tuple(body)),) if own else tuple(body)
        if variable is counter:  # An axis may be looped over many times, but a variable has one loop.
            variable = Variable(variable.name)
            block = instantiate(block, {counter: variable})
        if body:
            self.add(Loop(variable, index(start), index(stop), block))

    @contextmanager
    def points(self, space: Space) -> Iterator[None]:
        """Loops that give the axes' own variables each of their values."""
        with ExitStack() as loops:
            for axis in space:
                loops.enter_context(self.loop(axis.variable, axis.extent, axis.bound))
            yield

    @contextmanager
    def chunks(self, name: str, extent: Index, bound: int, size: int) -> Iterator[tuple[Poly, Poly]]:
        """The start and the length of each run of at most `size` in `extent`, which is positive."""
        extent = poly(extent)
        if bound <= size:
            yield poly(0), extent
            return
        with self.loop(name, (extent + size - 1) // size, -(-bound // size)) as chunk:
            even = self.facts.divides(size, extent) if extent.constant is not None else False
            yield chunk * size, poly(size) if even else minimum(extent - chunk * size, size)
