"""The calls that order the pipes of one core."""

from __future__ import annotations

from dataclasses import dataclass

from halo.backend_ascend.program import Call
from halo.backend_ascend.sync.accesses import PIPES, SCALAR
from halo.backend_ascend.sync.flags import Kind
from halo.lang.indexing import Index, Poly, index, poly
from halo.lang.nodes import Node


@dataclass(frozen=True, eq=False, kw_only=True)
class Sync(Call):
    """One end of a flag, or a barrier, whose `kind` has one pipe twice."""

    kind: Kind

    @property
    def event(self) -> Poly:
        """A flag's id: a number, to which the slot of its loop may be added."""
        return poly(self.args[0])  # type: ignore[arg-type]

    @property
    def slot(self) -> Node | None:
        return next(iter(self.event.atoms), None)

    @property
    def is_barrier(self) -> bool:
        return not self.args

    @property
    def is_wait(self) -> bool:
        return self.name == "WaitFlag"


def set_flag(kind: Kind, event: Index) -> Sync:
    return Sync("SetFlag", PIPES[kind[0]], (index(event),), (_hard_event(kind),), kind=kind)


def wait_flag(kind: Kind, event: Index) -> Sync:
    return Sync("WaitFlag", PIPES[kind[1]], (index(event),), (_hard_event(kind),), kind=kind)


def barrier(pipe: int) -> Sync:
    return Sync("PipeBarrier", PIPES[SCALAR], (), (f"PIPE_{PIPES[pipe]}",), kind=(pipe, pipe))


def drain() -> Call:
    return Call("PipeBarrier", PIPES[SCALAR], (), ("PIPE_ALL",))


def _hard_event(kind: Kind) -> str:
    return f"AscendC::HardEvent::{PIPES[kind[0]]}_{PIPES[kind[1]]}"
