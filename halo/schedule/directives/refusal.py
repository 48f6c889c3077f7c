"""How a directive says no."""

from __future__ import annotations

_LARGEST = 2**31 - 1  # Variables are int32.


class Refusal(Exception):
    """Becomes a `ScheduleError` that starts with the directive as it was given, followed by `verdict`."""

    def __init__(self, verdict: str, *details: str) -> None:
        self.verdict, self.details = verdict, details


def positive(value: object, what: str, most: int = _LARGEST) -> int:
    return integer(value, what, 1, most)


def integer(value: object, what: str, least: int = -_LARGEST, most: int = _LARGEST) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or getattr(value, "free_symbols", None):
        raise Refusal(f"needs {what} that is a whole number", "It is fixed when the kernel is built.")
    if not least <= (number := int(value.__index__())) <= most:
        raise Refusal(f"needs {what} from {least:,} to {most:,}")
    return number
