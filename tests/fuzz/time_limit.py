"""Gives up work that takes too much CPU time, the compiler's and the simulator's included."""

import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

_TICK_SECONDS = 0.25


class TooSlow(BaseException):
    pass


@contextmanager
def cpu_limit(seconds):
    deadline = _cpu_seconds() + seconds

    def stop_if_late(*_):
        if _cpu_seconds() > deadline:
            raise TooSlow(f"more than {seconds} s")

    previous = signal.signal(signal.SIGALRM, stop_if_late)
    signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _cpu_seconds():
    """Of this process and its children, those still running too."""
    ticks = 0
    with suppress(OSError):
        for child in Path("/proc/thread-self/children").read_text().split():
            fields = Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))
    return sum(os.times()[:4]) + ticks / os.sysconf("SC_CLK_TCK")
