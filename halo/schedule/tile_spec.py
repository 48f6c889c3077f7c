"""Tile specifications in the language of the AKG paper (Zhao et al., PLDI 2021), turned into directives."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from halo.errors import FormatError, suggest
from halo.schedule.stage import Loop, Stage

if TYPE_CHECKING:
    from halo.schedule.schedule import Schedule

_MEMORIES = ("UB", "L1", "L0A", "L0B", "L0C")
_TILE = r"(\d{1,10})\s*@\s*([A-Z][A-Z0-9]*)"
_ENTRY = re.compile(rf"S_?(\d{{1,10}})\s*:\s*({_TILE}(?:\s*,\s*{_TILE})*)[\s;]*", re.IGNORECASE | re.ASCII)
_FORM = "An entry is such as S_0: 32@UB, 256@UB: a stage's number, then a size and a memory for each loop."

Tiles = list[tuple[int, str]]


def apply(schedule: Schedule, text: str) -> None:
    stages = schedule.stages
    for number, tiles in _entries(text).items():
        if number >= len(stages):
            listed = ", ".join(f'S_{n} is "{stage.name}"' for n, stage in enumerate(stages[:12]))
            raise FormatError(
                f"The tile specification names S_{number}, which the algorithm lacks", f"{listed}."
            )
        _tile(stages[number], _levels(number, tiles, stages[number]))


def _entries(text: str) -> dict[int, Tiles]:
    if not isinstance(text, str):
        raise FormatError(f"A tile specification is text, not {text!r:.60}", _FORM)
    text = re.sub("#.*", "", text).lstrip("\ufeff").replace("\u00a0", " ").strip()
    entries: dict[int, Tiles] = {}
    position = 0
    while position < len(text) or not entries:
        entry = _ENTRY.match(text, position)
        if entry is None:
            raise FormatError(f"The tile specification cannot be read at {text[position:][:30]!r}", _FORM)
        tiles = [(int(size), memory.upper()) for size, memory in re.findall(_TILE, entry[2], re.IGNORECASE)]
        for _, memory in tiles:
            if memory not in _MEMORIES:
                raise FormatError(
                    f'The tile specification names the memory "{memory}"', suggest(memory, _MEMORIES)
                )
        if entries.setdefault(int(entry[1]), tiles) is not tiles:
            raise FormatError(f"The tile specification has two entries for S_{entry[1]}", _FORM)
        position = entry.end()
    return entries


def _levels(number: int, tiles: Tiles, stage: Stage) -> list[Tiles]:
    """One list of sizes for each level of memory: UB, or L1, or L1 and then L0."""
    count = len(stage.loops)
    levels = [tiles[start : start + count] for start in range(0, len(tiles), count or 1)]
    kinds = ["+".join(sorted({memory[:2] for _, memory in level})) for level in levels]
    if not count or len(tiles) % count or kinds not in (["UB"], ["L1"], ["L0"], ["L1", "L0"]):
        raise FormatError(
            f'The entry for S_{number} does not fit the loops of "{stage.name}"',
            f"They are {', '.join(loop.name for loop in stage.loops) or 'none'}. Give each a size in UB, "
            "or each a size in L1 and then, if you wish, each a size in L0A, L0B or L0C.",
        )
    return levels


def _tile(stage: Stage, levels: list[Tiles]) -> None:
    definition, inner = stage._stage, list(stage.loops)
    outer: list[list[Loop]] = []
    for level in levels:
        pairs = [stage.split(loop, size) for loop, (size, _) in zip(inner, level, strict=True)]
        outer.append([pair[0] for pair in pairs])
        inner = [pair[1] for pair in pairs]
    stage.reorder(*(loop for loops in outer for loop in loops), *inner)
    memory = levels[0][0][1]
    (stage.vectorize if memory == "UB" else stage.tensorize)(*inner)
    plan = stage._schedule._plan
    # A Vector tile brings its operands into UB by itself, and a Cube tile into L0A and L0B.
    operands = {each.element.source for each in definition.accesses if each.in_reduction}
    for label, tensor in plan.graph.inputs.items():
        if memory == "L1" and tensor in operands:
            stage.stage(label, "L1", at=outer[0][-1])
