"""Opens gdb on a kernel."""

from __future__ import annotations

import dataclasses
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from halo.errors import UnsupportedError
from halo.sim.driver import ChipLike, make_launch, make_settings
from halo.sim.job import Job, open_files, path_of
from halo.sim.source import Source
from halo.sim.toolchain import run_tool, work_folder

_COMMANDS = Path(__file__).parent / "runtime" / "gdb_commands.py"


def debug(
    source: str | os.PathLike[str],
    entry: str,
    args: Sequence[object] = (),
    blocks: int = 1,
    chip: ChipLike = "910B2",
    *,
    auto_sync: bool = True,
    tiling_key: int = 0,
    defines: Mapping[str, object] | None = None,
    include: Sequence[str | os.PathLike[str]] = (),
    commands: Sequence[str] | None = None,
) -> str:
    """Opens gdb on the kernel that `run` would run, stopped at the start of `entry`. No array is changed.

    With `commands`, gdb runs them and quits, and what it printed is returned.
    """
    gdb = _find_gdb()
    settings = make_settings(chip, False, auto_sync, None, tiling_key)
    with work_folder() as folder, open_files() as files, open(folder / "arrays", "w+b") as arrays:
        job = Job(
            _on_disk(Source.of(source, defines, include), folder),
            [make_launch(entry, args, blocks)],
            settings,
        )
        job.write(files, "check", "debug", "sent", stream=arrays.fileno(), parent=0)
        job.tensors.send(arrays.write, "sent")
        arrays.seek(0)
        descriptors = [*files.descriptors, arrays.fileno()]
        script = [f"source {_COMMANDS}", f"halo-start {entry}", *(commands or ())]
        command = [gdb, "-q", *(["-batch", "-nx"] if commands is not None else [])]
        command += [word for line in script for word in ("-ex", line)]
        command += ["--args", str(job.engine.program), path_of(files.job)]
        if commands is None:
            _run_on_terminal(command, descriptors)
            return ""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(command, pass_fds=descriptors, errors="replace", **pipes).stdout  # type: ignore[call-overload]


def _find_gdb() -> str:
    gdb = shutil.which("gdb")
    if gdb is None or run_tool([gdb, "-batch", "-nx", "-ex", "python pass"]).returncode:
        raise UnsupportedError(
            "Debugging needs gdb, with its Python support", "Install it: `apt install gdb`."
        )
    return gdb


def _on_disk(source: Source, folder: Path) -> Source:
    """gdb lists lines from a file."""
    if source.path:
        return source
    (folder / source.name).write_text(source.text, encoding="utf-8", errors="replace")
    return dataclasses.replace(source, path=folder / source.name)


def _run_on_terminal(command: list[str], descriptors: list[int]) -> None:
    sys.stdout.flush()
    with subprocess.Popen(command, pass_fds=descriptors) as gdb:
        while gdb.returncode is None:
            try:
                gdb.wait()
            except KeyboardInterrupt:  # It was meant for gdb, which got it too.
                continue
