"""`KernelFault`, and how the engine's reports become one."""

from __future__ import annotations

import re
import shutil

from halo.errors import HaloError, Location
from halo.sim.source import Source
from halo.sim.toolchain import run_tool

# The engine's marks for a line, and for the buffer that was set up on it. See runtime/engine/faults.h.
_MARK = re.compile("\x01([LB])([^\x02]*)\x02(\\d+)\x03")
_BUFFER_NAME = re.compile(r"InitBuffer\s*\(\s*(?:this->)?([^,]+?)\s*,")


class KernelFault(HaloError):
    """A kernel would misbehave on the chip.

    `kind` says how: "race", "deadlock", "flag", "alignment", "bounds", "capacity", "range",
    "uninitialized", "unsupported", "state", "compile", "crash" or "timeout". `line` is where, in `file`;
    for a race it is the later access. It is None if no line is to blame.
    """

    def __init__(self, kind: str, headline: str, *details: str, place: Location | None = None) -> None:
        super().__init__(f"{kind}: {headline}", *details, location=place)
        self.kind = kind
        self.file = place.file if place else None
        self.line = place.line if place else None


def fault_at(source: Source, kind: str, message: str, place: Location | None, where: str = "") -> KernelFault:
    """The fault with this message, whose first line is its headline, and the source lines that it names."""
    places = [place] if place else []

    def expand(mark: re.Match[str]) -> str:
        named = resolve(source, mark[2], int(mark[3]))
        if named is None:
            return "an unknown line"
        if mark[1] == "L":
            places.append(named)
            return _line_name(source, named)
        buffers = _BUFFER_NAME.findall(source.line(*named))
        return buffers[0] if len(buffers) == 1 else f"a buffer from {_line_name(source, named)}"

    headline, *details = _MARK.sub(expand, message).split("\n")
    quoted = [
        f"{_line_name(source, each)}: {_shortened(text)}"
        for each in sorted(set(places))
        if (text := source.line(*each))
    ]
    return KernelFault(kind, headline, *details, where, *quoted, place=place)


def resolve(source: Source, file: str, line: int) -> Location | None:
    """The engine names a place by file and line, or by "@", a compiled kernel and an offset in it."""
    if not file.startswith("@"):
        return Location(file, line) if file else None
    if not (tool := shutil.which("addr2line") or shutil.which("llvm-addr2line")):
        return None
    # Innermost first, through the functions that were inlined there.
    for frame in run_tool([tool, "-i", "-e", file[1:], hex(line)]).stdout.splitlines():
        found = re.match(r"(.+):([1-9]\d*)", frame)
        if found and (place := source.locate("", found[1], int(found[2]))):
            return place
    return None


def is_library_file(file: str) -> bool:
    """Whether `file` is one of the simulator's headers or the system's, and not the user's."""
    return (
        "/runtime/include/" in file
        or file.startswith(("/usr/include/", "/usr/lib/", "<"))
        or "/include/c++/" in file
    )


def _line_name(source: Source, place: Location) -> str:
    return f"line {place.line}" if place.file == source.name else str(place)


def _shortened(text: str) -> str:
    return text if len(text) <= 160 else text[:157] + "..."
