"""A chip as a flat table of numbers by dotted key, such as `gm.hbm_gb_s`, and the checks on them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

from halo.chips.chip import (
    MEMORIES,
    PATHS,
    Chip,
    CopyPath,
    CubeCosts,
    FrozenMap,
    GlobalMemoryCosts,
    LaunchCosts,
    ScalarCosts,
    SyncCosts,
    VectorCosts,
    VectorInstruction,
)
from halo.errors import suggest

_TABLES = {
    "launch": LaunchCosts,
    "scalar": ScalarCosts,
    "sync": SyncCosts,
    "vector": VectorCosts,
    "cube": CubeCosts,
    "gm": GlobalMemoryCosts,
}
_CORES = ("cube_cores", "vector_cores", "clock_mhz")
_WHOLE = ("cube_cores", "vector_cores", "scalar.cache_bytes", "scalar.queue_depth")
_DIVISORS = ("_gb_s", "bytes_per_cycle", "_mhz", "_factor", "product_cycles", "b16_cycles", "b32_cycles")
# The simulator sizes its own tables by these, so a slip of the unit must not exhaust the host.
_LIMITS = {
    "cube_cores": 1024,
    "vector_cores": 2048,
    "scalar.queue_depth": 4096,
    "scalar.cache_bytes": 1 << 24,
    "memories.L2": 1 << 34,
    "memories.GM": 1 << 44,
}
_ON_CORE_LIMIT = 1 << 26
_COST_LIMIT = 1e9


class ParameterError(Exception):
    """What is wrong with a parameter. The caller knows which file it came from."""


def flatten(chip: Chip) -> dict[str, float]:
    """Every number of `chip`, by dotted key."""
    return dict(_numbers("", chip))


def _numbers(prefix: str, node: object) -> Iterator[tuple[str, float]]:
    for key, value in (node if isinstance(node, Mapping) else vars(node)).items():
        if isinstance(value, int | float):
            yield prefix + key, value
        elif not isinstance(value, str):
            yield from _numbers(f"{prefix}{key}.", value)


def with_values(chip: Chip, values: Mapping[str, float]) -> Chip:
    """`chip` with some numbers changed."""
    return assemble(chip.name, flatten(chip) | dict(values), chip.sources)


def assemble(name: str, values: Mapping[str, object], sources: Mapping[str, str]) -> Chip:
    """The chip with these numbers. Raises ParameterError if one is missing, unknown or out of range."""
    reader = _Reader(values)
    fields: dict[str, Any] = {key: reader.number(key) for key in _CORES}
    fields |= {key: reader.table(key, kind) for key, kind in _TABLES.items()}
    chip = Chip(
        name=name,
        memories=FrozenMap({key: reader.number(f"memories.{key}") for key in MEMORIES}),
        paths=FrozenMap({key: reader.table(f"paths.{key}", CopyPath) for key in PATHS}),
        instructions=FrozenMap(
            {
                key: reader.table(f"instructions.{key}", VectorInstruction)
                for key in reader.names("instructions")
            }
        ),
        calls=FrozenMap({key: reader.number(f"calls.{key}") for key in reader.names("calls")}),
        sources=FrozenMap(sources),
        **fields,
    )
    reader.refuse_unread()
    if chip.vector_cores != 2 * chip.cube_cores:
        raise ParameterError(
            f"vector_cores is {chip.vector_cores}, but each of the {chip.cube_cores} Cube cores has two "
            f"Vector cores beside it: write vector_cores = {2 * chip.cube_cores}."
        )
    return chip


class _Reader:
    """Hands out checked numbers, and remembers which keys have a meaning."""

    def __init__(self, values: Mapping[str, object]) -> None:
        self._values = values
        self._known: list[str] = []

    def number(self, key: str, default: object = dataclasses.MISSING) -> Any:
        self._known.append(key)
        value = self._values.get(key, default)
        if value is dataclasses.MISSING:
            raise ParameterError(f'{key} is missing. Give it, or start from a chip: extends = "910B2".')
        return _checked(key, value)

    def table(self, prefix: str, kind: Any) -> Any:
        return kind(*(self.number(f"{prefix}.{f.name}", f.default) for f in dataclasses.fields(kind)))

    def names(self, table: str) -> list[str]:
        """The entries of a table that may name any Ascend C call."""
        names = [key.split(".")[1] for key in self._values if key.startswith(table + ".")]
        for name in names:
            if not (name.isascii() and name.isidentifier()):
                raise ParameterError(f"{name!r} in [{table}] is not the name of an Ascend C call.")
        return list(dict.fromkeys(["default", *names]))

    def refuse_unread(self) -> None:
        known = set(self._known)
        for key in self._values:
            if key not in known:
                raise ParameterError(f"{key} is not a parameter of a chip. {suggest(key, self._known)}")


def _checked(key: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ParameterError(f"{key} is {value!r}; write a number, without quotes or a unit.")
    is_memory = key.startswith("memories.")
    is_whole = is_memory or key in _WHOLE
    most = _LIMITS.get(key, _ON_CORE_LIMIT if is_memory else _COST_LIMIT)
    least = 512 if is_memory else 1 if is_whole else 0.001 if key.endswith(_DIVISORS) else 0
    if not least <= value <= most:
        unit = " bytes" if is_memory else ""
        raise ParameterError(f"{key} is {value}; it must be from {least} to {most:,.0f}{unit}.")
    if is_whole and value != math.floor(value):
        raise ParameterError(f"{key} is {value}; it must be a whole number.")
    return int(value) if is_whole else float(value)
