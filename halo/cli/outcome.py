"""What a command has to say, and how it shows that it is still at work."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

DONE, FAILED, BAD_INPUT, INTERNAL_FAULT = range(4)
INTERRUPTED = 130


@dataclass
class Outcome:
    """`text` is for people, and `data` for `--json`."""

    text: str
    data: dict[str, Any] = field(default_factory=dict)
    code: int = DONE


@contextmanager
def working(what: str) -> Iterator[None]:
    """Show a spinner and the time so far, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        progress.add_task(what, total=None)
        yield
