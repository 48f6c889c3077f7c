"""Finds the algorithm that a command names: in a Python file, a Graph Kernel file or an ONNX file."""

from __future__ import annotations

import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import halo
from halo.cli.parser import DEFAULT_CHIP
from halo.errors import ArgumentError, HaloError, Location, suggest
from halo.lang.func import Func
from halo.progress import working

_FORMS = "Give FILE.py:NAME, a Graph Kernel file (.json or .info), or an ONNX file (.onnx)."


@dataclass(frozen=True)
class Target:
    outputs: Func | list[Func]
    schedule: halo.Schedule | None = None
    kernel: halo.Kernel | None = None

    def chip(self, asked: str | None) -> Any:
        """A kernel keeps its own, unless another is asked for."""
        return asked or (self.kernel._chip if self.kernel else DEFAULT_CHIP)


def load(text: str, dtype: str | None, sizes: Mapping[str, Any]) -> Target:
    """`dtype` and `sizes` are those of `halo.from_onnx`."""
    file, separator, name = text.rpartition(":")
    path = Path(file if separator and file.lower().endswith(".py") else text)
    if not path.is_file():
        raise ArgumentError(f'There is no file "{path}"', _FORMS)
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        with working("Reading"):
            return Target(halo.from_onnx(path, dtype=dtype, sizes=sizes))
    if dtype or sizes:
        raise ArgumentError(
            "--dtype and --fix are for ONNX files", "Other targets have their own types and sizes."
        )
    if suffix == ".py":
        return _from_python(path, name if file.lower().endswith(".py") else "")
    if suffix in (".json", ".info"):
        return Target(halo.from_graph_kernel(path))
    raise ArgumentError(f'halo does not read "{path.name}"', _FORMS)


def _from_python(path: Path, name: str) -> Target:
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        names = _as_the_user(path, lambda: runpy.run_path(str(path), run_name=path.stem))
        if name not in names:
            offers = [each for each, value in names.items() if _is_offered(value, path)]
            headline = (
                f'"{path.name}" has nothing named "{name}"' if name else f"Say what to build: {path}:NAME"
            )
            raise ArgumentError(headline, suggest(name, offers))
        found = names[name]
        if _target_of(found) is None and callable(found):
            found = _as_the_user(path, found)
    finally:
        sys.path.remove(folder)
    target = _target_of(found)
    if target is None:
        raise ArgumentError(
            f'"{name}" in "{path.name}" gives {found!r:.60}',
            "It must be a Func, a list of them, a Schedule, a Kernel, or a function that returns one.",
        )
    return target


def _is_offered(value: object, path: Path) -> bool:
    return _target_of(value) is not None or getattr(
        getattr(value, "__code__", None), "co_filename", ""
    ) == str(path)


def _target_of(value: object) -> Target | None:
    if isinstance(value, Func):
        return Target(value)
    if isinstance(value, halo.Kernel):
        return Target(_outputs_of(value.schedule), value.schedule, value)
    if isinstance(value, halo.Schedule):
        return Target(_outputs_of(value), value)
    if isinstance(value, list | tuple) and value:
        if all(isinstance(each, Func) for each in value):
            return Target(list(value))
        if len(value) == 2 and isinstance(value[1], halo.Schedule):
            return Target(value[0], value[1])
    return None


def _outputs_of(schedule: halo.Schedule) -> list[Func]:
    return [Func._wrap(each) for each in schedule._pipeline.outputs]


def _as_the_user(path: Path, run: Callable[[], Any]) -> Any:
    """Run the user's code; what it raises is their mistake, at their line."""
    try:
        return run()
    except HaloError:
        raise
    except (Exception, SystemExit) as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == str(path)]
        line = frames[-1].lineno if frames else getattr(error, "lineno", None)
        cause = getattr(error, "msg", None) or error
        raise ArgumentError(
            f'"{path.name}" stopped with {type(error).__name__}: {cause}',
            location=Location(str(path), line) if line else None,
        ) from None
