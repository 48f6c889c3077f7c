"""Runs kernels in the engine, a child process, and turns what it reports into a profile or an error."""

from __future__ import annotations

import math
import numbers
import os
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

from halo import chips
from halo.chips import Chip
from halo.errors import ArgumentError, HaloError, InternalError, Location
from halo.sim.arguments import Large, Launch, Output, Scratch
from halo.sim.compiling import Build
from halo.sim.faults import KernelFault, fault_at, resolve
from halo.sim.job import Files, Job, Mode, Settings, contents, open_files, path_of
from halo.sim.profile import Profile, read_profile
from halo.sim.source import Source
from halo.sim.toolchain import child

__all__ = ["Launch", "Output", "Scratch", "check_launches", "run", "run_launches"]

ChipLike = Chip | str | os.PathLike[str]
# The engine watches its own time. This much later it is killed.
_GRACE_SECONDS = 10
# For the engine's heap. Page faults are otherwise a third of a timing run that touches much of GM.
_LARGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def run(
    source: str | os.PathLike[str],
    entry: str,
    args: Sequence[object] = (),
    blocks: int = 1,
    chip: ChipLike = "910B2",
    *,
    warm: bool = False,
    values: bool = True,
    auto_sync: bool = True,
    timeout: float | None = 600,
    tiling_key: int = 0,
    defines: Mapping[str, object] | None = None,
    include: Sequence[str | os.PathLike[str]] = (),
) -> Profile:
    """Runs the Ascend C kernel `entry` on `blocks` blocks, and returns its simulated time.

    `source` is text or a `pathlib.Path`. Arrays in `args` are global memory, and are updated in place once
    the kernel has ended without a fault. NumPy scalars and `bytes` (a struct) pass by value.

    `warm` starts with the arrays in L2. `values=False` only times the kernel, and changes no array.
    `auto_sync` assumes the barriers and flags that the vendor's compiler inserts. `timeout` is in seconds.
    `tiling_key` is what TILING_KEY_IS sees, `defines` are macros, and `include` are folders of headers.

    Raises KernelFault if the kernel would misbehave on the chip.
    """
    settings = make_settings(chip, warm, auto_sync, timeout, tiling_key)
    return _run(
        Job(Source.of(source, defines, include), [make_launch(entry, args, blocks)], settings), values
    )


def run_launches(
    source: str | os.PathLike[str],
    launches: Sequence[Launch],
    *,
    chip: ChipLike = "910B2",
    warm: bool = False,
    values: bool = True,
    auto_sync: bool = False,
    timeout: float | None = None,
    trace: bool = True,
) -> Profile:
    """Runs several launches of one source in turn. One object among their arguments is one memory.

    Without `trace` the profile has all its figures, but no timeline.
    """
    settings = make_settings(chip, warm, auto_sync, timeout, 0, trace)
    return _run(Job(Source.of(source), launches, settings), values)


def check_launches(source: str, launches: Sequence[Launch], *, chip: ChipLike = "910B2") -> None:
    """Runs a source that halo generated, for its values and faults but not its time, which is sooner."""
    settings = make_settings(chip, warm=False, auto_sync=False, timeout=None, tiling_key=0, trace=False)
    settings = replace(settings, is_generated=True)
    _run(Job(Source.of(source), launches, settings), values=True, build="untimed")


def make_launch(entry: str, args: Sequence[object], blocks: int) -> Launch:
    if not isinstance(args, list | tuple):
        raise ArgumentError(
            f"args is a {type(args).__name__}", "Give a list, with one item for each parameter."
        )
    return Launch(entry, args, blocks)


def make_settings(
    chip: ChipLike, warm: bool, auto_sync: bool, timeout: float | None, tiling_key: int, trace: bool = True
) -> Settings:
    if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
        raise ArgumentError(f"timeout is {timeout!r}, and must be a number of seconds above 0, or None")
    if not (isinstance(tiling_key, numbers.Integral) and 0 <= int(tiling_key) < 2**63):
        raise ArgumentError(f"tiling_key is {tiling_key!r}, and must be a whole number, 0 or more")
    seconds = None if timeout is None or math.isinf(timeout) else min(float(timeout), 1e6)
    return Settings(chips.load(chip), bool(warm), bool(auto_sync), seconds, int(tiling_key), trace)


def _run(job: Job, values: bool, build: Build = "plain") -> Profile:
    mode: Mode = "check" if values else "time"
    large: Large = "lent"
    while True:
        with open_files() as files:
            outcome = _attempt(job, files, mode, build, "withheld" if mode == "time" else large)
        # Few kernels follow pointers, or are steered by values, so only those pay for it.
        if outcome == "pointers":
            build, large = "instrumented", "sent"
        elif outcome == "copies":
            large = "sent"
        elif outcome == "values":
            mode = "follow"
        elif isinstance(outcome, Profile):
            return outcome


def _attempt(job: Job, files: Files, mode: Mode, build: Build, large: Large) -> Profile | str:
    """The profile, or what the engine needs for another attempt."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        job.write(files, mode, build, large, stream=theirs.fileno(), parent=os.getpid())
        command = [str(job.engine.program), path_of(files.job)]
        inherited = [*files.descriptors, theirs.fileno()]
        with child(
            command, env=_LARGE_PAGES | os.environ, pass_fds=inherited, stdout=files.printed
        ) as engine:
            theirs.close()
            has_succeeded = _await_end(job, ours, large)
            started, outcome = _split_report(contents(files.report))
            if outcome.startswith("again "):
                return outcome.removeprefix("again ")
            if printed := contents(files.printed):
                sys.stdout.write(printed)
            if not has_succeeded:
                raise _failure(job, started, outcome, engine.wait())
            name = job.launches[-1].entry if job.launches else "kernel"
            written = [int(number) for number in outcome.split()[1:]]
            shapes = [job.tensors.shapes(launch, written) for launch in job.launches]
            profile = read_profile(path_of(files.record), job.settings.chip, job.source.text, name, shapes)
            job.tensors.receive(ours, written, large)
            return profile


def _await_end(job: Job, stream: socket.socket, large: Large) -> bool:
    """Sends the arrays. The engine answers with one byte if all went well, and else by ending."""
    timeout = job.settings.timeout
    try:
        stream.settimeout(None)
        job.tensors.send(lambda data: stream.sendall(data, socket.MSG_NOSIGNAL), large)
        stream.settimeout(timeout and timeout + _GRACE_SECONDS)
        has_succeeded = bool(stream.recv(1))
    except TimeoutError:
        raise KernelFault("timeout", "The kernel did not end in the time allowed") from None
    except ConnectionError:
        return False
    stream.settimeout(None)
    return has_succeeded


def _split_report(report: str) -> tuple[int, str]:
    """How many launches the engine started, and what it said at the end."""
    started = 0
    while report.startswith("launch\n"):
        started, report = started + 1, report.removeprefix("launch\n")
    return started, report


def _failure(job: Job, started: int, outcome: str, status: int) -> HaloError:
    if not outcome.startswith("fault "):
        cause = signal.strsignal(-status) if status < 0 else f"Exit status {status}"
        advice = "The machine may be out of memory." if status == -signal.SIGKILL else ""
        return KernelFault("crash", "The kernel's process died", f"{cause}.", advice)
    kind, file, line, core, message = outcome.removeprefix("fault ").split("\n", 4)
    if kind in ("argument", "internal"):
        return (ArgumentError if kind == "argument" else InternalError)(*message.split("\n"))
    launch, entry = job.launches[started - 1], job.entries[started - 1]
    place = resolve(job.source, file, int(line)) or (
        Location(job.source.name, entry.line) if entry.line else None
    )
    of_launch = f", in launch {started} ({launch.label or launch.entry})" if len(job.launches) > 1 else ""
    return fault_at(job.source, kind, message, place, f"This is on {core}{of_launch}." if core else "")
