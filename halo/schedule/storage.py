"""Schedules as JSON files. A file holds data only: loading gives its directives again, with all checks."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from halo.errors import ArgumentError, FormatError, HaloError
from halo.schedule.algorithm.fingerprint import fingerprint
from halo.schedule.log import STAGE_DIRECTIVES, Directive

if TYPE_CHECKING:
    from halo.schedule.schedule import Schedule

FORMAT = "halo-schedule"
VERSION = 1
_DEEPEST = 16


def save(schedule: Schedule, path: str | os.PathLike[str]) -> None:
    name = _path_text(path)
    header = {
        "format": FORMAT,
        "version": VERSION,
        "outputs": [tensor.name for tensor in schedule._pipeline.outputs],
        "algorithm": fingerprint(schedule._pipeline),
    }
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}," for key, value in header.items()]
    records = ",\n".join(f"    {json.dumps(record)}" for record in to_records(schedule))
    text = "\n".join(["{", *lines, '  "directives": [', records, "  ]", "}", ""])
    target = Path(os.path.realpath(name))
    try:
        # Written beside the target and renamed, so that a failure leaves an older file whole.
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "schedule")
            draft.write_text(text, encoding="ascii")
            draft.replace(target)
    except OSError as error:
        raise ArgumentError(f"The schedule cannot be saved as {name}", f"{error.strerror}.") from None


def load(blank: Schedule, path: str | os.PathLike[str]) -> Schedule:
    name = _path_text(path)
    stored = _parsed(name)
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise FormatError(f"{name} is not a schedule", "Give a file that Schedule.save wrote.")
    check_version(stored.get("version"), VERSION, name)
    if stored.get("algorithm") != fingerprint(blank._pipeline):
        raise FormatError(
            f"{name} belongs to another algorithm",
            f"It was saved for the outputs {stored.get('outputs')!r:.200}, "
            "with other names, shapes, types or definitions.",
            "To carry directives over, print the schedule with its own algorithm and run those lines.",
        )
    give_records(blank, stored.get("directives"), name)
    return blank


def _path_text(path: object) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ArgumentError(f"The file of a schedule must be given by its path, not {path!r:.60}")
    return os.fsdecode(path)


def check_version(version: object, newest: int, name: str) -> None:
    if not isinstance(version, int) or isinstance(version, bool) or version < 1:
        raise FormatError(f"{name} has no valid version", f"It gives {version!r:.40}.")
    if version > newest:
        raise FormatError(
            f"{name} is from a newer version of halo",
            f"Its format has version {version}, and this halo reads up to {newest}. Upgrade halo-dsl.",
        )


def to_records(schedule: Schedule) -> list[dict[str, Any]]:
    records = []
    for directive, variant in schedule._own_log():
        fields = {
            "stage": directive.stage,
            "do": directive.name,
            "args": list(directive.args),
            "options": dict(directive.options),
        }
        record: dict[str, Any] = {key: value for key, value in fields.items() if value or value == ""}
        records.append(record | ({"directives": to_records(variant)} if variant else {}))
    return records


def give_records(schedule: Schedule, records: object, name: str, depth: int = 0) -> None:
    """Gives `schedule` the directives in `records`, which came from the file `name`."""
    if not isinstance(records, list) or depth > _DEEPEST:
        raise FormatError(f"{name} has no list of directives")
    for number, record in enumerate(records, 1):
        directive = _directive(record)
        if directive is None:
            raise FormatError(
                f"Directive {number} in {name} is not one that halo has", f"It is {record!r:.200}."
            )
        try:
            result = schedule._replay(directive)
        except HaloError as error:
            raise FormatError(
                f"Directive {number} in {name} does not apply", f"{error.headline}.", *error.details
            ) from None
        except TypeError:
            raise FormatError(
                f"Directive {number} in {name} has the wrong arguments", f"It is {directive.call:.200}."
            ) from None
        if directive.name == "specialize":
            give_records(result, record.get("directives"), name, depth + 1)


def _directive(record: object) -> Directive | None:
    if not isinstance(record, dict):
        return None
    stage, name, args, options = (
        record.get("stage"),
        record.get("do"),
        record.get("args", []),
        record.get("options", {}),
    )
    known = ("specialize", "manual") if stage is None else STAGE_DIRECTIVES
    if (
        name not in known
        or not isinstance(stage, str | None)
        or not isinstance(args, list)
        or not isinstance(options, dict)
    ):
        return None
    return Directive(stage, str(name), tuple(args), options)


def _parsed(name: str) -> object:
    try:
        content = Path(name).read_bytes()
    except OSError as error:
        raise FormatError(f"{name} cannot be read", f"{error.strerror}.") from None
    try:
        return json.loads(content)  # From bytes it tells UTF-8, with or without a BOM, from UTF-16.
    except json.JSONDecodeError as error:
        text = error.doc.strip()
        is_cut = not text or (text.startswith("{") and text.count("{") > text.count("}"))
        raise FormatError(
            f"{name} is cut short" if is_cut else f"{name} is not a schedule: it is not valid JSON",
            f"{error.msg} at line {error.lineno}, column {error.colno}.",
            "Save the schedule again.",
        ) from None
    except (ValueError, RecursionError):
        raise FormatError(f"{name} is not a schedule: it is not JSON text, or is cut short") from None
