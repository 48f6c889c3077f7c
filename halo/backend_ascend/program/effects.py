"""What a statement reads, writes and defines."""

from __future__ import annotations

from dataclasses import dataclass, field

from halo.backend_ascend.program import (
    Assign,
    Call,
    Let,
    Local,
    Loop,
    Routine,
    Statement,
    Store,
    Together,
)
from halo.backend_ascend.program.traversal import (
    blocks_in,
    expressions_of,
    once,
    views_of,
)
from halo.lang.indexing import leaves
from halo.lang.nodes import Node, Read, Tensor, Variable


@dataclass
class Effects:
    """What a statement does, the statements inside it included."""

    reads: set[Tensor] = field(default_factory=set)
    writes: set[Tensor] = field(default_factory=set)
    uses: set[Node] = field(default_factory=set)  # Variables.
    defines: set[Node] = field(default_factory=set)
    assigns: set[Node] = field(default_factory=set)  # Variables that get a second value.
    owns: set[Tensor] = field(default_factory=set)  # The buffers of its loops.
    pipes: set[str] = field(default_factory=set)  # Of its calls and stores.
    pinned: bool = False  # It does something that its operands do not show.

    def include(self, other: Effects) -> None:
        self.reads |= other.reads
        self.writes |= other.writes
        self.uses |= other.uses
        self.defines |= other.defines
        self.assigns |= other.assigns
        self.owns |= other.owns
        self.pipes |= other.pipes
        self.pinned |= other.pinned


@once
def effects_of(statement: Statement) -> Effects:
    total = own_effects(statement)
    for block in blocks_in(statement):
        for inner in block:
            total.include(effects_of(inner))
    if isinstance(statement, Together) and total.writes:
        total.pinned = False
    return total


def own_effects(statement: Statement) -> Effects:
    effects = Effects()
    indices, values = expressions_of(statement)
    for expression in (*indices, *values):
        for leaf in leaves(expression):
            if isinstance(leaf, Read):
                effects.reads.add(leaf.source)
            elif isinstance(leaf, Variable):
                effects.uses.add(leaf)
    match statement:
        case Call():
            for view in views_of(statement):
                if view.access != "write":
                    effects.reads.add(view.buffer)
                if view.access != "read":
                    effects.writes.add(view.buffer)
            effects.pipes.add(statement.pipe)
            effects.pinned = not effects.writes
        case Store():
            effects.writes.add(statement.target.source)
            effects.pipes.add("S")
        case Assign(declares=False):
            effects.assigns.add(statement.variable)
        case Assign() | Let():
            effects.defines.add(statement.variable)
        case Loop():
            effects.defines.add(statement.variable)
            effects.owns.update(statement.buffers)
    return effects


def shared_between_sides(routine: Routine) -> frozenset[Tensor]:
    """The GM buffers that another core of the block may change, so that a load of one must stay in place."""
    both = routine.vector + routine.cube if routine.vector and routine.cube else ()
    written = (buffer for statement in both for buffer in effects_of(statement).writes)
    return frozenset([*routine.rings, *(each for each in written if not isinstance(each, Local))])
