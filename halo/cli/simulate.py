"""The command that runs hand-written Ascend C."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import halo
from halo.cli import arrays
from halo.cli.outcome import Outcome
from halo.cli.parser import DEFAULT_CHIP
from halo.errors import ArgumentError

if TYPE_CHECKING:
    from halo.sim.profile import Profile

_FORMS = "See halo sim --help for the forms of an argument."


def sim(options: Namespace) -> Outcome:
    parsed = [_argument(word) for word in options.arguments]
    results = {path: value for value, path in parsed if path}
    if len(results) < sum(bool(path) for _, path in parsed):
        raise ArgumentError("Two results are to be saved in one file")
    if results and (options.time_only or options.gdb):
        raise ArgumentError("No result can be saved with --time-only or --gdb")
    for path in results:
        arrays.check_free(path, options.force)
    launch = Path(options.source), options.entry, [value for value, _ in parsed]
    settings: dict[str, Any] = {
        "blocks": options.blocks,
        "chip": options.chip or DEFAULT_CHIP,
        "auto_sync": not options.no_auto_sync,
        "tiling_key": options.tiling_key,
        "include": options.include,
        "defines": {
            name: value if equals else 1
            for name, equals, value in (each.partition("=") for each in options.defines)
        },
    }
    if options.gdb:
        halo.sim.debug(*launch, **settings)
        return Outcome("")
    profile = halo.sim.run(
        *launch, **settings, warm=options.warm, values=not options.time_only, timeout=options.timeout
    )
    for path, array in results.items():
        Path(path).write_bytes(arrays.encoded(path, array))
    outcome = timing_outcome(profile, options.save)
    outcome.data["saved"] = list(results)
    return outcome


def timing_outcome(profile: Profile, folder: str | None) -> Outcome:
    names = ("time_us", "cycles", "launches", "blocks", "pipes", "bound")
    data = {"simulated": True, **{name: getattr(profile, name) for name in names}}
    data["cores"] = [dataclasses.asdict(core) for core in profile.cores]
    run = profile._run
    data["by_launch"] = [
        {"name": each.label, "time_us": run.us(each.cycles), "blocks": each.blocks} for each in run.launches
    ]
    if folder is None:
        return Outcome(str(profile), data)
    profile.save(folder)
    return Outcome(f"{profile}\nThe full profile is in {folder}.", {**data, "folder": folder})


def _argument(word: str) -> tuple[Any, str | None]:
    """What the kernel gets, and the file that it is saved in afterwards."""
    match word.split(":"):
        case ["null"]:
            return None, None
        case ["struct", path]:
            return arrays.read(path).tobytes(), None
        case ["inout", path, result]:
            return arrays.read(_tensor_file(path)), _tensor_file(result)
        case ["out", dtype, shape, *result] if len(result) < 2:
            return _zeros(shape, dtype), _tensor_file(result[0]) if result else None
        case _ if arrays.is_tensor_file(word):
            return arrays.read(word), None
        case [dtype, text]:
            return _scalar(dtype, text), None
    raise ArgumentError(
        f'"{word}" is not a kernel argument', "A number needs its type, as in uint32:8.", _FORMS
    )


def _tensor_file(path: str) -> str:
    if not arrays.is_tensor_file(path):
        raise ArgumentError(f'"{path}" must end in .npy or .bin', _FORMS)
    return path


def _zeros(shape: str, dtype: str) -> np.ndarray:
    kind = arrays.dtype_named(dtype)
    try:
        return np.zeros([int(extent) for extent in shape.split("x")], kind)
    except ValueError:
        raise ArgumentError(f'"{shape}" is not a shape that fits in memory, such as 8x2048', _FORMS) from None


def _scalar(dtype: str, text: str) -> np.generic:
    kind, value = arrays.dtype_named(dtype), arrays.number(text)
    if kind.kind in "iub":
        least, most = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
        if isinstance(value, float) or not least <= value <= most:
            raise ArgumentError(f"{dtype} cannot hold {text}")
        return kind.type(value)
    return kind.type(float(text) if type(value) is int else value)
