"""How a directive says no."""

from __future__ import annotations

import operator

_LARGEST = 2**31 - 1  # Variables are int32.


class Refusal(Exception):
    """Becomes a `ScheduleError` that starts with the directive as it was given, followed by `verdict`."""

    def __init__(self, verdict: str, *details: str) -> None:
        self.verdict, self.details = verdict, details


def positive(value: object, what: str, most: int = _LARGEST) -> int:
    return integer(value, what, 1, most)


def integer(value: object, what: str, least: int = -_LARGEST, most: int = _LARGEST) -> int:
    try:
        number = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise Refusal(f"needs {what} that is a whole number", "It is fixed when the kernel is built.")
    if not least <= number <= most:
        raise Refusal(f"needs {what} from {least:,} to {most:,}")
    return number
