"""The tuning log: one JSON object to a line, only ever appended to, so that a kill loses one line at most."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from halo.autoschedule.target import Target
from halo.errors import ArgumentError, FormatError
from halo.lang.text import describe
from halo.schedule import storage
from halo.schedule.algorithm.fingerprint import fingerprint
from halo.schedule.schedule import Schedule

FORMAT = "halo-tuning-log"
VERSION = 1
_START = json.dumps({"format": FORMAT})[:-1]


class TuningLog:
    """The entries for one problem: an algorithm, the user's directives, a chip and typical sizes.

    A file may hold several problems. Without a path, nothing is stored.
    """

    def __init__(self, path: str | os.PathLike[str] | None, given: Schedule, target: Target) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise ArgumentError(f"log must be a path, not {path!r:.60}")
        self._path, self._given = None if path is None else Path(path), given
        points = [{describe(size): value for size, value in point.items()} for point in target.points]
        setting = json.dumps([storage.to_records(given), points], sort_keys=True)
        self._problem = {
            "algorithm": fingerprint(given._pipeline),
            "chip": target.chip.name,
            "setting": hashlib.sha256(setting.encode()).hexdigest()[:16],
        }
        self._entries = [
            each for each in self._read() if all(each.get(k) == v for k, v in self._problem.items())
        ]

    def times(self, meter: str) -> dict[str, float]:
        """By candidate, the microseconds that `meter` measured; infinite if it failed."""
        trials = (
            each for each in self._entries if each.get("kind") == "trial" and each.get("meter") == meter
        )
        return {str(each.get("candidate")): _time(each.get("time_us")) for each in trials}

    def best(self) -> Schedule | None:
        """The last winner whose values were checked."""
        winners = [each for each in self._entries if each.get("kind") == "winner"]
        if not winners:
            return None
        schedule = self._given._blank_copy()
        storage.give_records(schedule, winners[-1].get("directives"), str(self._path))
        return schedule

    def add_trial(self, meter: str, candidate: str, time_us: float, schedule: Schedule) -> None:
        time = time_us if math.isfinite(time_us) else None
        self._append(
            kind="trial",
            meter=meter,
            candidate=candidate,
            time_us=time,
            directives=storage.to_records(schedule),
        )

    def add_winner(self, schedule: Schedule) -> None:
        self._append(kind="winner", directives=storage.to_records(schedule))

    def _append(self, **fields: object) -> None:
        if self._path is None:
            return
        line = json.dumps({"format": FORMAT, "version": VERSION, **self._problem, **fields}) + "\n"
        try:
            with self._path.open("a+b", buffering=0) as file:
                file.seek(max(0, file.tell() - 1))
                is_torn = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * is_torn + line.encode())
        except OSError as error:
            raise ArgumentError(f"The log {self._path} cannot be written", f"{error.strerror}.") from None

    def _read(self) -> Iterator[dict[str, Any]]:
        for number, line in enumerate(self._lines(), 1):
            try:
                entry = json.loads(line) if line else None
            except (ValueError, RecursionError) as error:
                if _is_cut_short(line, error):
                    continue
                if line.startswith(_START):
                    raise FormatError(
                        f"Line {number} of {self._path} is damaged",
                        f"It is not JSON: {error}.",
                        "Mend it or delete it. The other lines stay valid.",
                    ) from None
                entry = line
            if entry is None:
                continue
            if not isinstance(entry, dict) or entry.get("format") != FORMAT:
                raise FormatError(
                    f"{self._path} is not a tuning log",
                    f"Line {number} is {line!r:.80}.",
                    "Name a new file, or one that tune wrote.",
                )
            storage.check_version(entry.get("version"), VERSION, f"Line {number} of {self._path}")
            yield entry

    def _lines(self) -> list[str]:
        if self._path is None or not self._path.exists():
            return []
        try:
            return [line.strip() for line in self._path.read_text(encoding="utf-8-sig").splitlines()]
        except OSError as error:
            raise FormatError(f"{self._path} cannot be read", f"{error.strerror}.") from None
        except UnicodeError:
            raise FormatError(f"{self._path} is not a tuning log", "A log is UTF-8 text.") from None


def _is_cut_short(line: str, error: Exception) -> bool:
    """Whether `line` is the start of an entry, as a kill leaves it: right as far as it goes."""
    if not isinstance(error, json.JSONDecodeError) or not (
        _START.startswith(line) or line.startswith(_START)
    ):
        return False
    return error.msg.startswith("Unterminated") or (
        error.msg != "Extra data" and "}" not in line[error.pos :]
    )


def _time(value: object) -> float:
    return float(value) if isinstance(value, int | float) and value > 0 else math.inf
