"""Task types: which cores a block of a launch has."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from halo.sim.source import Entry, Source

Side = Literal["cube", "vector"]


class Task(NamedTuple):
    cubes: int
    vectors: int
    is_mixed: bool


_TASKS = {
    "AIV_ONLY": Task(0, 1, False),
    "AIC_ONLY": Task(1, 0, False),
    "MIX_AIV_1_0": Task(0, 1, True),
    "MIX_AIC_1_0": Task(1, 0, True),
    "MIX_AIC_1_1": Task(1, 1, True),
    "MIX_AIC_1_2": Task(1, 2, True),
}
_CUBE_WORDS = re.compile(r"::(A1|B1|C1|A2|B2|CO1|L1|L0[ABC])\b")
_VECTOR_WORDS = re.compile(r"::(VECIN|VECOUT|VECCALC|LCM|UB)\b|\bTBuf<>|\bASCEND_IS_AIV\b")


def task_of(source: Source, entry: Entry, tiling_key: int, symbols: Callable[[Side], frozenset[str]]) -> Task:
    """What the entry states, or else what its calls imply. `symbols` compiles the source for one side."""
    if mix := re.search(r"__mix__\s*\(\s*([01])\s*,\s*([012])\s*\)", entry.attributes):
        return Task(int(mix[1]), int(mix[2]), True)
    if "__cube__" in entry.attributes or "__vector__" in entry.attributes:
        return _TASKS["AIC_ONLY" if "__cube__" in entry.attributes else "AIV_ONLY"]

    # One side is enough to find the statement, so start with a side that the kernel is likely to need.
    has_cube, has_vector = _CUBE_WORDS.search(source.code), _VECTOR_WORDS.search(source.code)
    first: Side = "cube" if has_cube and not has_vector else "vector"
    if stated := _stated(symbols(first), entry, tiling_key):
        return stated
    if not has_cube:
        return _TASKS["AIV_ONLY"]
    uses_cube = any(name.startswith("_ZN4halo4cube") for name in symbols("cube"))
    uses_vector = has_vector and any(name.startswith("_ZN4halo6vector") for name in symbols("vector"))
    if uses_cube and (uses_vector or (has_vector and "ASCEND_IS_AI" in source.code)):
        return _TASKS["MIX_AIC_1_2"]
    return _TASKS["AIC_ONLY" if uses_cube or not has_vector else "AIV_ONLY"]


def _stated(symbols: frozenset[str], entry: Entry, tiling_key: int) -> Task | None:
    """KERNEL_TASK_TYPE declares a variable in the entry, whose name holds the key and the type."""
    pattern = re.compile(
        rf"_ZZ\w*?{len(entry.name)}{entry.name}\w*?halo_task_(\w+?)_KERNEL_TYPE_({'|'.join(_TASKS)})"
    )
    stated = {found[1].rstrip("uUlL"): found[2] for name in sorted(symbols) if (found := pattern.match(name))}
    name = stated.get(str(tiling_key), stated.get("default"))
    return _TASKS[name] if name else None
