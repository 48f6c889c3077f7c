"""Builds the engine from runtime/, once, for this host's vector unit."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import re
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from halo.errors import InternalError
from halo.sim.toolchain import (
    RUNTIME,
    Compiler,
    cache_folder,
    digest,
    find_compiler,
    prune,
    run_tool,
    start_tool,
    work_folder,
)

# Results must not depend on the host, so nothing is fused unless the source asks for it.
_FLAGS = (
    *("-std=c++17", "-pipe", "-w", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)
# The files whose loops run over elements.
_VECTORIZED = ("arithmetic.cpp", "casts.cpp", "compare.cpp", "lanewise.cpp", "mmad.cpp", "reductions.cpp")
_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
_KEPT_ENGINES = 16


@dataclass(frozen=True)
class Engine:
    compiler: Compiler
    program: Path


def find_engine() -> Engine:
    """The engine for the sources as they were when this process first asked, built if need be."""
    compiler = find_compiler()
    sources = _sources()
    folder = cache_folder("engines") / _key(compiler)
    if not folder.exists():
        with FileLock(cache_folder("locks") / "engine"):
            if not folder.exists():
                _build(compiler, sources, folder)
    with contextlib.suppress(OSError):
        os.utime(folder)
    return Engine(compiler, folder / "halo-engine")


@functools.cache
def _sources() -> Mapping[str, str]:
    paths = sorted([*RUNTIME.rglob("*.h"), *RUNTIME.rglob("*.cpp")])
    return {str(path.relative_to(RUNTIME)): path.read_text(encoding="utf-8") for path in paths}


@functools.cache
def _key(compiler: Compiler) -> str:
    return digest(compiler, _host(), _FLAGS, _VECTORIZED, _sources())


def write_sources(folder: Path, prefix: str = "") -> None:
    """Puts in `folder` the sources whose names start with `prefix`, as this process's engine has them."""
    for name, text in _sources().items():
        if name.startswith(prefix):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")


@functools.cache
def header_digest() -> str:
    return digest([text for name, text in _sources().items() if name.startswith("include")])


@functools.cache
def _host() -> tuple[str, str]:
    """What -march=native stands for, since a cache may be shared between machines."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return platform.machine(), next(
            (line for line in lines if line.startswith(("flags", "Features"))), ""
        )
    return platform.machine(), platform.node()


def _flags(name: str) -> tuple[str, ...]:
    native = ("-march=native",) if platform.machine() == "x86_64" else ()
    return (*_FLAGS, *native, "-O3" if Path(name).name in _VECTORIZED else "-O2")


def _with_includes(name: str, sources: Mapping[str, str], found: dict[str, str]) -> dict[str, str]:
    if name in sources and name not in found:
        found[name] = sources[name]
        for included in _INCLUDE.findall(sources[name]):
            _with_includes(os.path.normpath(Path(name).parent / included), sources, found)
    return found


def _build(compiler: Compiler, sources: Mapping[str, str], target: Path) -> None:
    objects = {
        name: cache_folder("objects")
        / digest(compiler, _host(), _flags(name), _with_includes(name, sources, {}))
        for name in sources
        if name.endswith(".cpp")
    }
    with work_folder() as work:
        made = work / "made"
        made.mkdir()
        write_sources(work / "runtime")
        missing = {name: path for name, path in objects.items() if not path.exists()}
        _compile(compiler, work / "runtime", missing, work)
        for path in objects.values():
            path.touch()
        # Kernels find the engine's functions by name. Its own C++ library starts a run sooner.
        link: list[str | Path] = [
            *compiler.command,
            "-rdynamic",
            "-o",
            made / "halo-engine",
            *objects.values(),
            "-ldl",
        ]
        result = run_tool([*link, "-static-libstdc++", "-static-libgcc"], work)
        if result.returncode and (result := run_tool(link, work)).returncode:
            raise InternalError("The simulator's engine does not link", result.stderr[-4000:])
        made.rename(target)
    prune(target.parent, _KEPT_ENGINES)
    prune(cache_folder("objects"), _KEPT_ENGINES * len(objects))


def _compile(compiler: Compiler, runtime: Path, objects: Mapping[str, Path], work: Path) -> None:
    """Compiles on all cores, the longest files first."""
    waiting = sorted(objects, key=lambda name: (runtime / name).stat().st_size)
    running: dict[str, subprocess.Popen[str]] = {}
    with contextlib.ExitStack() as children:
        while waiting or running:
            while waiting and len(running) < min(len(os.sched_getaffinity(0)), 16):
                name = waiting.pop()
                command: list[str | Path] = [
                    *compiler.command,
                    *_flags(name),
                    "-c",
                    runtime / name,
                    "-o",
                    work / objects[name].name,
                ]
                limit = "-ferror-limit=3" if compiler.is_clang else "-fmax-errors=3"
                running[name] = children.enter_context(start_tool([*command, limit], work))
            time.sleep(0.01)
            for name in [name for name, process in running.items() if process.poll() is not None]:
                process = running.pop(name)
                if process.returncode:
                    raise InternalError(
                        f"{compiler.command[0]} cannot compile the simulator's {name}",
                        process.communicate()[1][:4000],
                    )
                (work / objects[name].name).replace(objects[name])
