"""The host's C++ compiler, the simulator's child processes, and the cache of what they build."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from halo.errors import UnsupportedError

RUNTIME = Path(__file__).parent / "runtime"
_HOW_TO_GET_ONE = (
    "Install g++ 11 or clang++ 13, or later (`apt install g++`, `dnf install gcc-c++`), or set CXX to one. "
    "halo.reference and kernel.source work without it."
)
_ABANDONED_AFTER_SECONDS = 3600


@dataclass(frozen=True)
class Compiler:
    """Two paths to one compiler, as through ccache, share what is cached: only the rest shows in a digest."""

    command: tuple[str, ...] = field(repr=False)
    options: tuple[str, ...]
    macros: str  # A digest of those that it predefines, which tell its version and its target.
    is_clang: bool


def find_compiler() -> Compiler:
    """The compiler that CXX names, or else the first on the path."""
    if sys.platform != "linux":
        raise UnsupportedError(
            "The simulator runs on Linux only", "On Windows use WSL; on macOS, a container."
        )
    return _find_compiler(os.environ.get("CXX", "").strip(), os.environ.get("PATH", os.defpath))


@functools.cache
def _find_compiler(named: str, path: str) -> Compiler:
    for program, *options in [shlex.split(named)] if named else [["g++"], ["clang++"], ["c++"]]:
        if found := shutil.which(program, path=path):
            return _identify((found, *options))
    cause = f'CXX names "{named}", which is not a program' if named else "none was found"
    raise UnsupportedError(f"The simulator needs a C++ compiler, and {cause}", _HOW_TO_GET_ONE)


def _identify(command: tuple[str, ...]) -> Compiler:
    try:
        result = run_tool([*command, "-x", "c++", "-dM", "-E", os.devnull])
    except OSError as error:
        raise UnsupportedError(
            f"The C++ compiler {command[0]} cannot be run: {error}", _HOW_TO_GET_ONE
        ) from None
    macros = dict(line.split(None, 2)[1:] for line in result.stdout.splitlines() if len(line.split()) > 2)
    is_clang = "__clang_major__" in macros
    major = macros.get("__clang_major__" if is_clang else "__GNUC__", "0")
    if result.returncode or int(major) < (13 if is_clang else 11):
        raise UnsupportedError(
            f"The simulator needs a C++ compiler, and cannot use {shlex.join(command)}",
            result.stderr.strip(),
            _HOW_TO_GET_ONE,
        )
    return Compiler(command, command[1:], digest(sorted(macros.items())), is_clang)


@contextlib.contextmanager
def child(command: Sequence[str | Path], **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """A process that does not outlive the block, and neither do those that it starts."""
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0, **options)
    with process:
        try:
            yield process
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def start_tool(command: Sequence[str | Path], folder: Path | None = None) -> Any:
    """A `child` whose output is captured, in English. Its temporary files go in `folder`."""
    environment = os.environ | {"LC_ALL": "C"} | ({"TMPDIR": str(folder)} if folder else {})
    pipe = subprocess.PIPE
    return child(command, env=environment, stdout=pipe, stderr=pipe, encoding="utf-8", errors="replace")


def run_tool(command: Sequence[str | Path], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    with start_tool(command, folder) as process:
        output, errors = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def cache_folder(name: str) -> Path:
    """A folder under HALO_CACHE_DIR, or under the user's cache. All of it can be deleted at any time."""
    root = os.environ.get("HALO_CACHE_DIR") or platformdirs.user_cache_dir("halo")
    folder = Path(root).absolute() / "sim" / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UnsupportedError(
            f"The simulator cannot make its cache in {root}: {error.strerror}",
            "Set HALO_CACHE_DIR to a folder that you can write to.",
        ) from None
    return folder


@contextlib.contextmanager
def work_folder() -> Iterator[Path]:
    """A temporary folder from which a finished file can be moved into the cache in one step."""
    with tempfile.TemporaryDirectory(dir=cache_folder("work"), ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def prune(folder: Path, keep: int) -> None:
    """Deletes all but the newest entries of a cache folder, and what killed processes left half built."""
    for path, _ in _by_age(folder)[keep:]:
        _remove(path)
    for path, changed in _by_age(cache_folder("work")):
        if time.time() - changed > _ABANDONED_AFTER_SECONDS:
            _remove(path)


def _by_age(folder: Path) -> list[tuple[Path, float]]:
    entries = []
    for entry in os.scandir(folder):
        with contextlib.suppress(FileNotFoundError):
            entries.append((Path(entry), entry.stat().st_mtime))
    return sorted(entries, key=lambda entry: -entry[1])


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
