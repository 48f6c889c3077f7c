"""Finds the stage and the loops of each line of a kernel, from the comments that halo's kernels carry."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace

_NAME = r'("(?:[^"\\]|\\.)*")'
_STAGE = re.compile(rf"//\s*stage {_NAME}")
_LOOP = re.compile(rf"//\s*loop {_NAME} of {_NAME}(.*)")
_BUFFERS = re.compile(r"(\d+) buffers")


@dataclass(frozen=True)
class Loop:
    name: str
    stage: str
    parallel: bool
    buffers: int


@dataclass(frozen=True)
class Place:
    """Where a line stands in the schedule."""

    stage: str | None = None
    loops: tuple[Loop, ...] = ()  # Outermost first.


class SourceMap:
    def __init__(self, source: str) -> None:
        self.lines = source.split("\n")
        self._places = _places(self.lines)

    def place(self, line: int) -> Place:
        """The place of the line with this number, counted from 1."""
        return self._places[line - 1] if 1 <= line <= len(self.lines) else Place()

    def text(self, line: int) -> str:
        return self.lines[line - 1].strip() if 1 <= line <= len(self.lines) else ""


def _places(lines: list[str]) -> list[Place]:
    """A stage's comment holds to the end of its braces or the next one; a loop's, for the next braces."""
    places, scopes, announced = [], [Place()], None
    for line in lines:
        if stage := _STAGE.search(line):
            scopes[-1] = replace(scopes[-1], stage=_unquote(stage[1]))
        elif loop := _LOOP.search(line):
            buffers = _BUFFERS.search(loop[3])
            announced = Loop(
                _unquote(loop[1]), _unquote(loop[2]), "parallel" in loop[3], int(buffers[1]) if buffers else 1
            )
        places.append(scopes[-1])
        for brace in re.findall("[{}]", line.split("//")[0]):
            if brace == "{" and announced:
                scopes.append(Place(announced.stage, (*scopes[-1].loops, announced)))
                announced = None
            elif brace == "{":
                scopes.append(scopes[-1])
            elif len(scopes) > 1:
                scopes.pop()
    return places


def _unquote(name: str) -> str:
    try:
        return str(json.loads(name))
    except ValueError:
        return name[1:-1]
