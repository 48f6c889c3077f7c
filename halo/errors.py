"""The errors and warnings that halo raises, and the user's line that they point to."""

from __future__ import annotations

import difflib
import os
import sys
from collections.abc import Iterable
from typing import NamedTuple

_PACKAGE = os.path.dirname(os.path.abspath(__file__)) + os.sep


class Location(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}, line {self.line}"


def user_location() -> Location | None:
    """The innermost line on the call stack that is outside halo."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals.get("__name__") in _WRAPPERS:
        if frame.f_back is None:
            return None
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


# Modules whose frames lie between halo's own when it uses their decorators.
_WRAPPERS = ("contextlib", "functools")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence for an error about an unknown name: the nearest known one, or all of them."""
    names = list(dict.fromkeys(known))
    nearest = difflib.get_close_matches(name, names, n=1)
    if nearest:
        return f'Did you mean "{nearest[0]}"?'
    listed = ", ".join(f'"{each}"' for each in names[:12]) + (", ..." if len(names) > 12 else "")
    return f"The names are: {listed}." if names else "There are none."


class HaloError(Exception):
    """The base of every error that halo raises.

    The message is `headline (file, line n).` followed by one indented line for each detail.
    `location` is the caller's line unless another is given.
    """

    def __init__(self, headline: str, *details: str, location: Location | None = None) -> None:
        self.headline = headline
        self.details = tuple(detail for detail in details if detail)
        self.location = location or user_location()
        place = f" ({self.location})" if self.location else ""
        indented = ["  " + line for detail in self.details for line in detail.splitlines()]
        super().__init__(_printable("\n".join([f"{headline}{place}.", *indented])))

    def __reduce__(self) -> tuple[object, ...]:
        # Errors cross process boundaries, where the constructor would add the place a second time.
        return _restore, (type(self), self.args, self.__dict__)


def _printable(message: str) -> str:
    """Names come from users' files, and must not steer a terminal."""
    return "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in message)


def _restore(kind: type[HaloError], args: tuple[object, ...], state: dict[str, object]) -> HaloError:
    error = kind.__new__(kind)
    error.args = args
    error.__dict__.update(state)
    return error


class AlgorithmError(HaloError):
    """The algorithm has no meaning as written."""


class BoundsError(HaloError):
    """A read or write can fall outside its tensor."""


class ScheduleError(HaloError):
    """A directive does not apply, or would change the result."""


class CapacityError(ScheduleError):
    """A tile does not fit an on-chip memory. `needed` and `available` are bytes, or 0 if unknown."""

    memory: str = ""
    needed: int = 0
    available: int = 0
    stage: str = ""
    loop: str = ""


class ArgumentError(HaloError):
    """A call was given an argument that it cannot use."""


class FormatError(HaloError):
    """A file cannot be read."""


class UnsupportedError(HaloError):
    """What was asked has a meaning, but halo or this machine cannot do it."""


class MismatchError(HaloError):
    """A kernel's result differs from the reference."""


class InternalError(HaloError):
    """A fault of halo's own."""


class PerformanceWarning(UserWarning):
    """Part of a kernel runs element by element on the scalar unit."""
