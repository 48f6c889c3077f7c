"""Progress of long work. It appears only on a terminal, and all that is under way shares one display."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_PATIENCE_SECONDS = 1.0
_lock = threading.Lock()


@contextlib.contextmanager
def working(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Shows a row until the block ends, and gives a function to say how many of `total` are done."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda done: None
        return
    with _lock:
        display = _display()
        task = display.add_task(description, total=total)
        display.start()
    try:
        yield lambda done: display.update(task, completed=done)
    finally:
        with _lock:
            display.remove_task(task)
            if not display.tasks:
                display.stop()


def tracked(items: Collection[T], description: str) -> Iterator[T]:
    """Yields `items`, showing how many are done once they have taken a while."""
    start, show = time.monotonic(), None
    with contextlib.ExitStack() as cleanup:
        for done, item in enumerate(items):
            if not show and time.monotonic() - start > _PATIENCE_SECONDS:
                show = cleanup.enter_context(working(description, len(items)))
            if show:
                show(done)
            yield item


@functools.cache
def _display() -> Progress:
    from rich import progress
    from rich.console import Console

    columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TaskProgressColumn()
    return progress.Progress(
        *columns,
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,  # Or what the program prints meanwhile would go to standard error.
    )
