"""One run of the engine: what it is told, and the files through which it answers.

All of them are anonymous, so nothing is left behind however the run ends.
"""

from __future__ import annotations

import contextlib
import io
import operator
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from halo.chips import Chip
from halo.errors import ArgumentError
from halo.sim.arguments import Large, Launch, Output, Scratch, Tensors
from halo.sim.compiling import Build, Module, compile_kernel
from halo.sim.engine import find_engine
from halo.sim.profile import clock_parameters
from halo.sim.source import Source
from halo.sim.tasks import Side, task_of
from halo.sim.toolchain import cache_folder

# As Mode in runtime/engine/machine.h.
Mode = Literal["check", "follow", "time"]
_MODES = ("check", "follow", "time")
_MEMORIES = ("UB", "L1", "L0A", "L0B", "L0C", "BT", "FB")
_MOST_BLOCKS = 65535


@dataclass(frozen=True)
class Settings:
    chip: Chip
    warm: bool
    auto_sync: bool
    timeout: float | None
    tiling_key: int = 0
    trace: bool = True
    is_generated: bool = False  # By halo, which is held to more: see Machine in runtime/engine/machine.h.


@dataclass(frozen=True)
class Files:
    job: io.FileIO
    report: io.FileIO
    record: io.FileIO
    printed: io.FileIO

    @property
    def descriptors(self) -> list[int]:
        return [file.fileno() for file in vars(self).values()]


@contextlib.contextmanager
def open_files() -> Iterator[Files]:
    with contextlib.ExitStack() as stack:
        yield Files(*(stack.enter_context(_anonymous_file()) for _ in range(4)))


def _anonymous_file() -> io.FileIO:
    if hasattr(os, "memfd_create"):  # A Python built for an old C library, such as conda's, lacks it.
        return io.FileIO(os.memfd_create("halo"), "r+")
    return tempfile.TemporaryFile(buffering=0, dir=cache_folder("work"))


def path_of(file: io.FileIO) -> str:
    """A path for `file`, in this process and in a child that inherits it."""
    return f"/proc/self/fd/{file.fileno()}"


def contents(file: io.FileIO) -> str:
    file.seek(0)
    return file.readall().decode(errors="replace")


class Job:
    """Launches of one source, with their arguments checked."""

    def __init__(self, source: Source, launches: Sequence[Launch], settings: Settings) -> None:
        self.source, self.launches, self.settings = source, launches, settings
        self.entries = [source.entry(launch.entry) for launch in launches]
        self.tensors = Tensors()
        self._blocks = [_block_count(launch.blocks) for launch in launches]
        self._arguments = [
            [
                self.tensors.encode(value, names[index] if index < len(names) else f"parameter {index + 1}")
                for index, value in enumerate(launch.args)
            ]
            for launch, names in zip(launches, (entry.parameters for entry in self.entries), strict=True)
        ]
        self.engine = find_engine()

    def write(
        self, files: Files, mode: Mode, build: Build, large: Large, *, stream: int, parent: int
    ) -> None:
        """Compiles what the launches need, and writes the job.

        The engine reads the arrays that are sent from the descriptor `stream`, and returns them there.
        It ends when the process `parent` does.
        """
        launches, modules = self._launch_words(build)
        settings, chip = self.settings, self.settings.chip
        is_instrumented = build in ("instrumented", "debug")
        words: list[object] = [files.report.fileno(), parent]
        words += [max(1, round(settings.timeout * 1e6)) if settings.timeout else 0, path_of(files.record)]
        words += [_MODES.index(mode), settings.auto_sync, settings.is_generated, is_instrumented]
        words += [settings.tiling_key, chip.cube_cores, chip.vector_cores, chip.scalar.queue_depth]
        words += [chip.memories[memory] for memory in _MEMORIES]
        words += [self.source.name, clock_parameters(chip) if settings.trace else clock_parameters(chip, 0)]
        words += [stream, len(self.tensors.all), *self._tensor_words(large)]
        words += [len(modules), *(str(module.path) for module in modules), len(self.launches), *launches]
        files.job.write(b" ".join(map(_encode, words)))

    def _tensor_words(self, large: Large) -> Iterable[object]:
        for tensor in self.tensors.all:
            given = tensor.given
            is_array = isinstance(given, np.ndarray)
            is_warm = self.settings.warm and (is_array or (isinstance(given, Scratch) and given.warm))
            yield from (
                tensor.nbytes,
                tensor.has_data(large),
                is_array,
                isinstance(given, Output),
                is_warm,
                tensor.lent_at(large),
            )

    def _launch_words(self, build: Build) -> tuple[list[object], list[Module]]:
        names = list(dict.fromkeys(launch.entry for launch in self.launches))
        modules: dict[Side, Module] = {}

        def module(side: Side) -> Module:
            if side not in modules:
                modules[side] = compile_kernel(self.engine.compiler, self.source, names, side, build)
            return modules[side]

        def number(side: Side, cores: int) -> int:
            return list(modules.values()).index(module(side)) if cores and module(side) else -1

        words: list[object] = []
        for launch, entry, blocks, arguments in zip(
            self.launches, self.entries, self._blocks, self._arguments, strict=True
        ):
            task = task_of(self.source, entry, self.settings.tiling_key, lambda side: module(side).symbols)
            words += [launch.label or launch.entry, blocks, *task, launch.entry, names.index(launch.entry)]
            words += [number("cube", task.cubes), number("vector", task.vectors), len(arguments)]
            words += [word for argument in arguments for word in argument]
        return words, list(modules.values())


def _block_count(blocks: object) -> int:
    if isinstance(blocks, int | np.integer) and not isinstance(blocks, bool) and 1 <= blocks <= _MOST_BLOCKS:
        return int(blocks)
    raise ArgumentError(f"blocks is {blocks!r}, and must be a whole number from 1 to {_MOST_BLOCKS:,}")


def _encode(word: object) -> bytes:
    if isinstance(word, str):
        word = word.encode(errors="replace")
    if isinstance(word, bytes):
        return b"%d:%b" % (len(word), word)
    return b"%d" % (word if isinstance(word, bool | np.bool_) else operator.index(word))  # type: ignore[arg-type]
