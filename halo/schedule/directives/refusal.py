"""How a directive says no."""

from __future__ import annotations


class Refusal(Exception):
    """Becomes a `ScheduleError` that starts with the directive as it was given, followed by `verdict`."""

    def __init__(self, verdict: str, *details: str) -> None:
        self.verdict, self.details = verdict, details


def positive(value: object, what: str, most: int = 2**31 - 1) -> int:
    number = integer(value, what)
    if not 1 <= number <= most:
        raise Refusal(f"needs {what} from 1 to {most:,}")
    return number


def integer(value: object, what: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or getattr(value, "free_symbols", None):
        raise Refusal(f"needs {what} that is a whole number", "It is fixed when the kernel is built.")
    return int(value.__index__())
