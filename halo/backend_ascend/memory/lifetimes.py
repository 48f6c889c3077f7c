"""When each on-chip buffer holds its bytes, in positions along the program's text."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from halo.backend_ascend.program import Block, Call, Local, Loop, Statement, Together
from halo.backend_ascend.program.traversal import (
    COPY_PIPES,
    blocks_in,
    buffers_of,
    statements_in,
)

_SMALL_BYTES = 1024


class Hold(IntEnum):
    """How long a buffer that copies pass through is kept from others.

    Sharing its bytes makes one pipe wait for another, so the longer the better where there is room.
    """

    SMALL_ONES_TOO = 0  # Between Vector instructions, shared bytes cost a barrier.
    ALWAYS = 1
    FOR_ITS_LOOP = 2
    FOR_AN_INNERMOST_LOOP = 3
    WHILE_NEEDED = 4


@dataclass
class Extent:
    """The positions of a loop, or of the whole program."""

    first: int
    last: int = 0
    loop: Loop | None = None

    @cached_property
    def is_innermost(self) -> bool:
        """Whether no loop inside this one has buffers of its own."""
        inner = statements_in(self.loop.body if self.loop else ())
        return not any(isinstance(each, Loop) and each.buffers for each in inner)


@dataclass
class Lifetime:
    """`start` and `end` are its first and last use, or the loops around them that lie within `home`."""

    home: Extent
    start: Extent
    end: Extent
    small: bool
    copied: bool = False
    stage: str = ""

    def interval(self, hold: Hold, rotates: bool, end_of_program: int) -> tuple[int, int]:
        if (self.copied and hold <= Hold.ALWAYS) or (self.small and hold is Hold.SMALL_ONES_TOO):
            return 0, end_of_program
        held = hold is Hold.FOR_ITS_LOOP or (hold is Hold.FOR_AN_INNERMOST_LOOP and self.home.is_innermost)
        if rotates or (self.copied and held and self.home.loop):
            return self.home.first, self.home.last
        return self.start.first, self.end.last


@dataclass(eq=False)
class Claim:
    """`buffer` needs `nbytes` from position `first` to `last`."""

    buffer: Local
    nbytes: int
    first: int
    last: int


class Lifetimes:
    """Of the buffers of one kind of core, in order of first use."""

    def __init__(self, block: Block) -> None:
        self.of: dict[Local, Lifetime] = {}
        self.loops: list[Extent] = []
        self.end = 0
        self._around = [Extent(0)]
        self._depths: dict[Local, int] = {}
        self._visit(block)
        self._around[0].last = self.end

    def _visit(self, block: Block) -> None:
        for statement in block:
            self.end += 1
            if isinstance(statement, Together):
                for inner in statements_in(statement.body):
                    self._use(inner)
            elif isinstance(statement, Loop):
                self._visit_loop(statement)
            else:
                self._use(statement)
                for inner_block in blocks_in(statement):
                    self._visit(inner_block)

    def _visit_loop(self, loop: Loop) -> None:
        self._use(loop)
        extent = Extent(self.end + 1, loop=loop)
        self.loops.append(extent)
        self._depths.update(dict.fromkeys(loop.buffers, len(self._around)))
        self._around.append(extent)
        self._visit(loop.body)
        self._around.pop().last = self.end

    def _use(self, statement: Statement) -> None:
        for buffer in buffers_of(statement):
            if not isinstance(buffer, Local):
                continue
            depth = self._depths.get(buffer, 0)
            here = self._around[depth + 1] if depth + 1 < len(self._around) else Extent(self.end, self.end)
            if buffer not in self.of:
                origin = getattr(statement, "origin", None)
                self.of[buffer] = Lifetime(
                    self._around[depth],
                    here,
                    here,
                    buffer.nbytes <= _SMALL_BYTES,
                    stage=origin.stage if origin else "",
                )
            self.of[buffer].end = here
            self.of[buffer].copied |= isinstance(statement, Call) and statement.pipe in COPY_PIPES
