"""Reads chip files: the ones beside this module, and a user's own."""

from __future__ import annotations

import codecs
import functools
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from halo.chips.chip import Chip
from halo.chips.parameters import ParameterError, assemble
from halo.errors import ArgumentError, FormatError, suggest

NAMES = ("910B1", "910B2", "910B2C", "910B3", "910B4")
FOLDER = Path(__file__).parent
_VERSION = 1
_UNSOURCED = "estimate"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def load(chip: str | os.PathLike[str] | Chip) -> Chip:
    """The chip with this name, such as "910B2" or "Ascend910B2", or the one in this file."""
    if isinstance(chip, Chip):
        return chip
    if not isinstance(chip, str | os.PathLike):
        raise ArgumentError(
            f"chip must be a name or the path of a chip file, not {type(chip).__name__}",
            f"The names are: {', '.join(NAMES)}.",
        )
    if isinstance(chip, str):
        if name := _known_name(chip):
            return _built_in(name)
        if not (chip.lower().endswith(".toml") or os.sep in chip or os.path.isfile(chip)):
            raise ArgumentError(
                f'There is no chip named "{chip}"',
                f"The names are: {', '.join(NAMES)}. For another chip, give the path of its .toml file.",
            )
    return _read_chip(Path(chip).expanduser())


def _known_name(text: str) -> str | None:
    name = text.upper().removeprefix("ASCEND").strip()
    return name if name in NAMES else None


@functools.cache
def _built_in(name: str) -> Chip:
    return _read_chip(FOLDER / f"{name}.toml")


@dataclass
class _Description:
    """What a file and the files that it extends say."""

    name: str = ""
    values: dict[str, object] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    citations: dict[str, str] = field(default_factory=dict)


def _read_chip(path: Path) -> Chip:
    description = _describe(path, ())
    try:
        return assemble(description.name, description.values, description.sources)
    except ParameterError as error:
        raise _bad_file(path, str(error)) from None


def _describe(path: Path, extended_by: tuple[str, ...]) -> _Description:
    document = _parse(path)
    _check_version(path, document.pop("version", None))
    name = _text(path, "name", document.pop("name", path.stem))
    description = _Description()
    if "extends" in document:
        base = _text(path, "extends", document.pop("extends"))
        known = _known_name(base)
        base_path = FOLDER / f"{known}.toml" if known else path.parent / base
        if not os.path.isfile(base_path) and base in os.listdir(FOLDER):  # As in a copy of one of ours.
            base_path = FOLDER / base
        chain = (*extended_by, os.path.realpath(path))
        if not os.path.isfile(base_path):
            raise _bad_file(path, f'It extends "{base}", which is no chip or file. {suggest(base, NAMES)}')
        if os.path.realpath(base_path) in chain:
            raise _bad_file(path, f'It extends "{base}", which leads back to it.')
        description = _describe(base_path, chain)
    description.name = name
    citations = document.pop("sources", {})
    if not isinstance(citations, dict):
        raise _bad_file(path, "sources must be a table, from short names to citations.")
    description.citations |= {key: _text(path, f"sources.{key}", text) for key, text in citations.items()}
    for key, value, source in _entries(path, "", document, _UNSOURCED):
        description.values[key] = value
        description.sources[key] = description.citations.get(source, source)
    return description


def _entries(
    path: Path, prefix: str, table: Mapping[str, Any], source: str
) -> Iterator[tuple[str, object, str]]:
    """Each number's dotted key, value and source. A table's `source` serves all that is in it."""
    source = _text(path, prefix + "source", table.get("source", source))
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _entries(path, f"{prefix}{key}.", value, source)
        elif key != "source":
            yield prefix.rstrip(".") if key == "value" and prefix else prefix + key, value, source


def _parse(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise _bad_file(path, f"{getattr(error, 'strerror', error)}.") from None
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return tomllib.loads(data.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except UnicodeDecodeError:
        raise _bad_file(path, "It is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise _bad_file(path, f"It is not valid TOML: {error}.") from None


def _check_version(path: Path, version: object) -> None:
    if version is None:
        raise _bad_file(path, f"It has no version. Start it with the line: version = {_VERSION}")
    if version == str(_VERSION):
        raise _bad_file(path, f"Its version is in quotes. Write: version = {_VERSION}")
    if isinstance(version, bool) or version != _VERSION:
        raise _bad_file(path, f"It has version {version!r}, and this halo reads version {_VERSION}.")


def _text(path: Path, key: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip() or _CONTROL.search(value):
        raise _bad_file(path, f"{key} is {value!r}; write one line of text in quotes.")
    return value


def _bad_file(path: Path, reason: str) -> FormatError:
    return FormatError(f"The chip file {path} cannot be used", reason)
