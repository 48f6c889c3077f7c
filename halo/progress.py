"""A progress bar for long work. It appears only on a terminal, and only once the work has taken a while."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 1.0
_terminal = threading.Lock()  # One bar at a time: that of the first loop to take long.


def tracked(items: Collection[T], description: str) -> Iterator[T]:
    """Yields `items`, showing how many are done."""
    start, bar = time.monotonic(), None
    with contextlib.ExitStack() as cleanup:
        for done, item in enumerate(items):
            waited = time.monotonic() - start > _PATIENCE_SECONDS
            if (
                not bar
                and waited
                and sys.stderr
                and sys.stderr.isatty()
                and _terminal.acquire(blocking=False)
            ):
                from rich.console import Console
                from rich.progress import Progress

                cleanup.callback(_terminal.release)
                bar = cleanup.enter_context(Progress(console=Console(stderr=True), transient=True))
                task = bar.add_task(description, total=len(items))
            if bar:
                bar.update(task, completed=done)
            yield item
