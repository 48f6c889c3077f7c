"""A kernel's source text, and what can be read off it without a compiler."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from halo.errors import ArgumentError, FormatError, Location, suggest
from halo.sim.host_code import INCLUDE, device_part, is_host_header, without_comments

_ENTRY = re.compile(
    r"\b((?:__(?:global|vector|cube|mix)__)\b[^;{}]*?)\bvoid\b[^;{}()]*?(\w+)\s*\(([^;{}]*)\)\s*\{"
)
_ALIAS = re.compile(r"using\s+(\w+)\s*=\s*([\w: ]+?)\s*;|typedef\s+([\w: ]+?)\s+(\w+)\s*;")
_ENTRY_NAME = re.compile(r"(?:[A-Za-z_]\w*::)*([A-Za-z_]\w*)(<[\w:, <>-]*>)?", re.ASCII)


@dataclass(frozen=True)
class Entry:
    """A `__global__` function."""

    name: str
    line: int | None = None
    parameters: tuple[str, ...] = ()
    attributes: str = ""  # Such as `__global__ __mix__(1, 2)`.


@dataclass(frozen=True)
class Source:
    text: str
    path: Path | None = None
    defines: Mapping[str, str] = field(default_factory=dict)
    include: tuple[Path, ...] = ()

    @staticmethod
    def of(source: object, defines: Mapping[str, object] | None = None, include: object = ()) -> Source:
        macros = {name: str(value) for name, value in (defines or {}).items()}
        for name, value in macros.items():
            if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII) or "\n" in value:
                raise ArgumentError(
                    f"{name!r} cannot be defined as {value!r}", "Give a name, and one line of C++."
                )
        folders = [include] if isinstance(include, str | os.PathLike) else include
        searched = tuple(Path(folder).resolve() for folder in folders)  # type: ignore[attr-defined]
        if isinstance(source, os.PathLike):
            path = Path(source).resolve()
            return Source(_read(path), path, macros, searched)
        if not isinstance(source, str):
            raise ArgumentError(
                f"The source is a {type(source).__name__}", "Give its text, or a pathlib.Path."
            )
        if re.fullmatch(r"[^\s;{}]+\.(cpp|cc|cce|asc|h)", source):
            raise ArgumentError(
                f'The source is the text "{source}"', f'For a file, give pathlib.Path("{source}").'
            )
        return Source(source.removeprefix("\ufeff"), None, macros, searched)

    @property
    def name(self) -> str:
        """What the compiler calls the main file."""
        return str(self.path) if self.path else "kernel.cpp"

    @property
    def folders(self) -> tuple[Path, ...]:
        return (self.path.parent, *self.include) if self.path else self.include

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """The text of the main file, and of every file of the user's that it may include."""
        found = {self.name: self.text}
        waiting = [(self.folders, self.text)]
        while waiting:
            folders, text = waiting.pop()
            for name in INCLUDE.findall(text):
                candidates = [Path(name)] if os.path.isabs(name) else [folder / name for folder in folders]
                path = next((each for each in candidates if os.path.isfile(each)), None)
                if path and (key := os.path.normpath(path)) not in found:
                    found[key] = _read(path)
                    waiting.append(((path.parent, *self.folders), found[key]))
        return found

    @functools.cached_property
    def code(self) -> str:
        """All the files, the main one first, without comments and strings."""
        return "\n".join(without_comments(text) for text in self.files.values())

    @functools.cached_property
    def aliases(self) -> dict[str, str]:
        """The type that each `using` and `typedef` names. Of several with one name, the first."""
        return {
            found[1] or found[4]: found[2] or found[3] for found in reversed(list(_ALIAS.finditer(self.code)))
        }

    @functools.cached_property
    def _lines(self) -> dict[str, list[str]]:
        return {file: text.split("\n") for file, text in self.files.items()}

    @functools.cached_property
    def device_text(self) -> str:
        """The main file without its host code."""

        def included(name: str) -> str:
            paths = (os.path.normpath(folder / name) for folder in self.folders)
            return next((self.files[path] for path in paths if path in self.files), "")

        return device_part(self.text, included)

    @functools.cached_property
    def device_code(self) -> dict[str, str]:
        """By file, what is not the host's, without comments and strings."""
        files = self.files | {self.name: self.device_text}
        return {
            file: without_comments(text)
            for file, text in files.items()
            if file == self.name or not is_host_header(text)
        }

    def find(self, pattern: str) -> Location | None:
        """The first line of the device's code that matches."""
        for file, code in self.device_code.items():
            if found := re.search(pattern, code):
                return Location(file, code.count("\n", 0, found.start()) + 1)
        return None

    def locate(self, folder: str, file: str, line: int) -> Location | None:
        """A line as debugging information names it, if it is one of the user's."""
        path = os.path.normpath(os.path.join(folder, file))
        if path in self.files:
            return Location(path, line)
        return (
            Location(self.name, line) if self.path is None and os.path.basename(path) == self.name else None
        )

    def line(self, file: str, number: int, *, stripped: bool = True) -> str:
        lines = self._lines.get(file) or self._lines.get(os.path.normpath(file), [])
        text = lines[number - 1] if 0 < number <= len(lines) else ""
        return text.strip() if stripped else text

    def entry(self, name: object) -> Entry:
        """The entry that `name` calls, which may have a namespace and template arguments."""
        parts = _ENTRY_NAME.fullmatch(name) if isinstance(name, str) else None
        if parts is None:
            raise ArgumentError(f"{name!r} is not the name of a function")
        entries = {found[2]: found for found in _ENTRY.finditer(self.code)}
        if found := entries.get(parts[1]):
            line = self.code.count("\n", 0, found.start(2)) + 1
            is_in_main_file = line <= self.text.count("\n") + 1
            return Entry(parts[1], line if is_in_main_file else None, _parameter_names(found[3]), found[1])
        # A macro can make an entry too, and then the compiler decides.
        if entries and "##" not in self.code and not re.search(rf"\b{parts[1]}\b", self.code):
            raise ArgumentError(f'The source has no entry "{name}"', suggest(parts[1], entries))
        return Entry(parts[1])


def _read(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ArgumentError(f"{path} cannot be read: {error.strerror}") from None
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return data.decode("utf-16", errors="replace").replace("\r\n", "\n")
    if b"\0" in data:
        raise FormatError(f"{path} is not a text file")
    # Comments are often in GBK, and mean nothing to the compiler.
    return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", errors="replace"))


def _parameter_names(parameters: str) -> tuple[str, ...]:
    flat = re.sub(r"<[^()]*?>|\[.*?\]|=[^,]*", "", parameters)
    return tuple((re.findall(r"\w+", each) or ["?"])[-1] for each in flat.split(","))
