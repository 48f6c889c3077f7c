"""The commands about chips and about this machine."""

from __future__ import annotations

import importlib.util
import os
import platform
import shutil
import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import halo
from halo import chips as chip_files
from halo.backend_ascend.printing.layout import table
from halo.cli.outcome import DONE, FAILED, Outcome
from halo.errors import HaloError
from halo.progress import working

_TOOLKIT_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
_TOOLKIT_FOLDERS = (
    "/usr/local/Ascend/cann",
    "/usr/local/Ascend/ascend-toolkit/latest",
    "~/Ascend/ascend-toolkit/latest",
)
_UNITS = {"UB": 10, "L1": 10, "L2": 20, "GM": 30}  # As powers of two.
_BUILD_SECONDS = 900
_LINES_SHOWN = 20


class Finding(NamedTuple):
    """What is "absent" is optional."""

    subject: str
    state: Literal["ok", "absent", "failed"]
    detail: str


def chips(options: Namespace) -> Outcome:
    found = [chip_files.load(name) for name in chip_files.NAMES]
    keys = ("name", "cube_cores", "vector_cores", "clock_mhz")
    data = [{**{key: getattr(chip, key) for key in keys}, "memories": dict(chip.memories)} for chip in found]
    rows = [["chip", "Cube cores", "Vector cores", "MHz", "UB KiB", "L1 KiB", "L2 MiB", "GM GiB"]]
    for chip in found:
        sizes = [chip.memories[name] >> shift for name, shift in _UNITS.items()]
        numbers = [chip.cube_cores, chip.vector_cores, chip.clock_mhz, *sizes]
        rows.append([chip.name, *(f"{each:g}" for each in numbers)])
    return Outcome("\n".join(table(rows, right=range(1, len(rows[0])))), {"chips": data})


def doctor(options: Namespace) -> Outcome:
    with working("Building and running sample kernels"):
        findings = list(_findings())
    lines = (
        f"{each.state:<7} {each.subject}: {each.detail}".replace("\n", "\n        ") for each in findings
    )
    code = FAILED if any(each.state == "failed" for each in findings) else DONE
    return Outcome("\n".join(lines), {"findings": [each._asdict() for each in findings]}, code)


def _findings() -> Iterator[Finding]:
    yield Finding("halo", "ok", f"{halo.__version__}, on Python {platform.python_version()}")
    kernels = {name: halo.build(output) for name, output in _samples().items()}
    try:
        for kernel in kernels.values():
            kernel.check()
        yield Finding("simulator", "ok", f"{len(kernels)} sample kernels agree with the reference")
    except HaloError as error:
        yield Finding("simulator", "failed", "\n".join([f"{error.headline}.", *error.details]))
    gdb = shutil.which("gdb")
    yield Finding("gdb", "ok", gdb) if gdb else Finding("gdb", "absent", "only halo sim --gdb needs it")
    if importlib.util.find_spec("onnx"):
        yield Finding("onnx", "ok", "installed")
    else:
        yield Finding("onnx", "absent", "to read ONNX files: pip install onnx")
    if toolkit := _toolkit():
        yield from (_compile_with(toolkit, name, kernel) for name, kernel in kernels.items())
    else:
        yield Finding(
            "CANN", "absent", "only exported projects need it; source its set_env.sh to try it here"
        )


def _samples() -> dict[str, halo.Func]:
    a, b = halo.Input("a", (200, 256), "float16"), halo.Input("b", (256, 300), "float16")
    (i, j), k = halo.vars("i j"), halo.RVar("k", 256)
    norm = halo.Func("norm", a.shape, "bfloat16")
    norm[i, j] = a[i, j] / halo.sqrt(halo.sum(a[i, k] * a[i, k], k) + 1.0)
    product = halo.Func("product", (200, 300), "float16")
    product[i, j] = halo.sum(a[i, k] * b[k, j], k)
    layer = halo.Func("layer", (200, 300), "float16")
    layer[i, j] = halo.tanh(halo.sum(a[i, k] * b[k, j], k) / 16)
    return {"Vector": norm, "Cube": product, "mixed": layer}


def _toolkit() -> Path | None:
    named = (os.environ.get(name) for name in _TOOLKIT_VARIABLES)
    folders = (Path(os.path.expanduser(each)) for each in (*named, *_TOOLKIT_FOLDERS) if each)
    return next((folder for folder in folders if folder.is_dir()), None)


def _compile_with(toolkit: Path, name: str, kernel: halo.Kernel) -> Finding:
    subject = f"CANN, {name} kernel"
    with tempfile.TemporaryDirectory(prefix="halo-doctor-") as folder:
        commands = (
            ["cmake", "-B", "build", f"-DASCEND_CANN_PACKAGE_PATH={toolkit}"],
            ["cmake", "--build", "build"],
        )
        try:
            kernel.export(folder, "direct")
            for command in commands:
                subprocess.run(
                    command, cwd=folder, check=True, timeout=_BUILD_SECONDS,
                    stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace",
                )  # fmt: skip
        except subprocess.CalledProcessError as error:
            return Finding(
                subject, "failed", "\n".join([f"with {toolkit}", *error.output.splitlines()[-_LINES_SHOWN:]])
            )
        except (OSError, subprocess.TimeoutExpired, HaloError) as error:
            return Finding(subject, "failed", str(error))
    return Finding(subject, "ok", f"builds with {toolkit}")
