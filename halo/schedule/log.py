"""The directives that a schedule was given, as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from halo.errors import Location
from halo.schedule.algorithm.graph import quoted

STAGE_DIRECTIVES = (
    "split", "tile", "fuse", "reorder", "skew", "unroll", "stagger", "parallel", "vectorize", "tensorize",
    "double_buffer", "inline", "compute_root", "compute_at", "store_at", "compute_with", "stage", "rfactor",
    "detach", "write_back", "pack", "partition", "atomic", "store_root", "merge",
)  # fmt: skip


@dataclass(frozen=True)
class Directive:
    """A call of the method `name` on `stage`, or on the schedule if that is None. Arguments are JSON."""

    stage: str | None
    name: str
    args: tuple[Any, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    location: Location | None = None

    @property
    def call(self) -> str:
        arguments = [
            *map(_literal, self.args),
            *(f"{key}={_literal(each)}" for key, each in self.options.items()),
        ]
        return f"{self.name}({', '.join(arguments)})"

    @property
    def open_factors(self) -> list[int]:
        """The positions of the arguments that leave a factor to the scheduler."""
        positions = {"split": (1,), "tile": (2, 3)}.get(self.name, ())
        return [position for position in positions if not isinstance(self.args[position], int)]


def _literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    return quoted(value) if isinstance(value, str) else repr(value)
