"""Writes a profile's folder."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from halo.errors import ArgumentError
from halo.sim.profile.dumps import dumps
from halo.sim.profile.record import Run
from halo.sim.profile.report import report
from halo.sim.profile.tables import kernel_details, operator_tables
from halo.sim.profile.timeline import timeline
from halo.sim.profile.trace import SOURCE_FILE, trace_json

# A viewer holds all of a text trace in memory. This many slices make about 100 MB.
_MOST_SLICES = 500_000
# Lists what was written, so that saving again leaves no file of the earlier profile behind.
_CONTENTS = ".halo-profile"
_VERSION = 1


def save(run: Run, folder: str | os.PathLike[str]) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError(f"folder must be a path, not {type(folder).__name__}")
    root = Path(folder).expanduser()
    try:
        _replace_contents(root, run)
    except (OSError, ValueError) as error:
        reason = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else f"{error}."
        raise ArgumentError(
            f"The profile cannot be saved in {root}", reason, "Give a folder that you can write to."
        ) from error
    return root


def _replace_contents(root: Path, run: Run) -> None:
    root.mkdir(parents=True, exist_ok=True)
    earlier, written = _listed(root), []
    if SOURCE_FILE not in earlier and _holds_other_text(root / SOURCE_FILE, run.source):
        raise ArgumentError(
            f"The profile cannot be saved in {root}",
            f"It would replace {SOURCE_FILE}, which is not from a profile. Give another folder.",
        )
    for name, pieces in _files(run):
        (root / name).parent.mkdir(exist_ok=True)
        with open(root / name, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.writelines(pieces)
        written.append(name)
    for name in earlier.difference(written):
        (root / name).unlink(missing_ok=True)
    (root / _CONTENTS).write_text(json.dumps({"version": _VERSION, "files": written}), encoding="utf-8")


def _holds_other_text(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() != text.encode(errors="backslashreplace")


def _listed(root: Path) -> set[str]:
    """The files inside `root` that an earlier profile wrote. If the list is damaged, none are known."""
    try:
        contents = json.loads((root / _CONTENTS).read_bytes())
        names = contents["files"] if contents["version"] == _VERSION else []
        return {name for name in names if (root / name).resolve().is_relative_to(root.resolve())}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _files(run: Run) -> Iterator[tuple[str, Iterable[str]]]:
    yield SOURCE_FILE, [run.source]
    yield "kernel_details.csv", [kernel_details(run)]
    # `msprof op` describes one launch. The longest gets the top of the folder.
    longest = max(run.launches, key=lambda launch: launch.cycles, default=None)
    for number, launch in enumerate(run.launches):
        for name, text in operator_tables(run, launch).items():
            yield name if launch is longest else f"launch{number}/{name}", [text]
    events = timeline(run, _MOST_SLICES)
    yield "trace.json", trace_json(run, events)
    for name, text in dumps(run, events):
        yield f"dump/{name}", [text]
    yield "report.html", [report(run)]
