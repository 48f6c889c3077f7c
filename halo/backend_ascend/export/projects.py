"""Which files each kind of project has."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from halo.backend_ascend.compiler import Compiled
from halo.backend_ascend.export.custom_operator import operator_fields, prototype
from halo.backend_ascend.export.example import Example
from halo.backend_ascend.export.folder import write_files
from halo.backend_ascend.export.host_code import HostCode
from halo.backend_ascend.export.interface import Interface
from halo.backend_ascend.export.templating import render
from halo.backend_ascend.export.torch_binding import torch_fields
from halo.backend_ascend.host import WORKSPACE_ALIGNMENT
from halo.backend_ascend.printing.source import ENTRY_GROUP, entry_groups
from halo.chips import Chip
from halo.errors import ArgumentError, UnsupportedError, suggest
from halo.lang.indexing import at
from halo.lang.nodes import Size
from halo.lang.pipeline import Pipeline
from halo.lang.text import describe_shape
from halo.schedule.algorithm.bounds import BoundsCheck
from halo.schedule.tiles import Buffer

_KINDS = ("torch", "direct", "aclnn")

# A file's text, and what the README says that it is.
Files = dict[str, tuple[str, str]]
_KERNEL = "The kernel, as it was simulated"
_TILING_DATA = "The tiling struct"
_TILING = "Shapes, argument checks and the host tiling function"


def check_exportable(compiled: Compiled, chip: Chip, kind: str) -> None:
    if not re.fullmatch(r"[\w-]+", chip.name, re.ASCII):
        raise ArgumentError(
            f'CANN cannot be asked to build for the chip "Ascend{chip.name}"',
            'In the chip file, give the name that npu-smi info shows, such as name = "910B4-1".',
        )
    if kind not in _KINDS:
        raise ArgumentError(f"There is no kind of project named {kind!r:.40}", suggest(str(kind), _KINDS))
    longest = max(compiled.plans, key=lambda plan: len(plan.steps)).steps
    if kind == "aclnn" and len(longest) > 1:
        labels = ", ".join(f'"{step.label}"' for step in longest[:6]) + (", ..." if len(longest) > 6 else "")
        raise UnsupportedError(
            f"An aclnn operator is one launch, and this kernel has {len(longest)}: {labels}",
            'Export it as "torch" or "direct". Or join the stages: a producer to its reader with compute_at,',
            "and stages that do not read each other with compute_with.",
        )


def write_project(
    folder: Path,
    kind: str,
    compiled: Compiled,
    chip: Chip,
    bounds: BoundsCheck,
    pipeline: Pipeline,
    example: Example,
) -> None:
    interface = Interface(compiled, chip, bounds, pipeline)
    host, stem = HostCode(interface), interface.stem
    fields = {
        "stem": stem,
        "STEM": stem.upper(),
        "namespace": f"{stem}_op",
        "tiling": interface.struct,
        "chip": chip.name,
        "alignment": str(WORKSPACE_ALIGNMENT),
        **host.fields(),
        **host.example_fields(example),
    }
    data = dict(_data(interface, example))
    if kind == "aclnn":
        fields |= operator_fields(interface)
        files = _operator_files(interface, fields)
    elif kind == "direct":
        files = _launch_files(interface, fields) | _direct_files(fields)
    else:
        fields |= torch_fields(interface, example)
        files = _launch_files(interface, fields) | _torch_files(fields)
        for name in map(interface.name_of, interface.constants):
            data[f"{fields['namespace']}/{name}.bin"] = data.pop(f"data/{name}.bin")
    texts = {name: text for name, (text, _) in files.items()}
    texts["README.md"] = _readme(kind, interface, example, files, fields)
    write_files(folder, {name: text.encode() for name, text in texts.items()} | data)


def _launch_files(interface: Interface, fields: dict[str, str]) -> Files:
    """For the kinds that launch the kernel's own entries."""
    fields.update(tiling_data_path="tiling_data.h", tiling_path="tiling.h")
    groups = entry_groups(interface.compiled.entries)
    parts: Files = {
        f"entries_{number}.cpp": (
            f'#define {ENTRY_GROUP} {number}\n#include "kernel.cpp"\n',
            f"Its entries of the type `{group[0].task_type}`",
        )
        for number, group in enumerate(groups, 1)
        if len(groups) > 1
    }
    fields["kernel_files"] = " ".join(parts) or "kernel.cpp"
    return {
        "kernel.cpp": (interface.compiled.source, _KERNEL),
        **parts,
        "tiling_data.h": (render("common/tiling_data.h", fields), _TILING_DATA),
        "tiling.h": (render("common/tiling.h", fields), _TILING),
        "launch.h": (render("common/launch.h", fields), "The launches, in order"),
        "kernels.cmake": (render("common/kernels.cmake", fields), "Builds the device code"),
    }


def _direct_files(fields: dict[str, str]) -> Files:
    return {
        "CMakeLists.txt": (render("direct/CMakeLists.txt", fields), "Builds the test"),
        "main.cpp": (render("direct/main.cpp", fields), "The test's call of the kernel"),
        "example.h": (render("common/example.h", fields), "Loads, compares and times the example"),
    }


def _torch_files(fields: dict[str, str]) -> Files:
    return {
        "CMakeLists.txt": (render("torch/CMakeLists.txt", fields), "Builds the extension"),
        "binding.cpp": (render("torch/binding.cpp", fields), "The operator, for `torch.library`"),
        f"{fields['namespace']}/__init__.py": (
            render("torch/package.py.txt", fields),
            "`run`, and the shape function",
        ),
        f"test_{fields['stem']}.py": (render("torch/test.py.txt", fields), "The test"),
        "setup.py": (render("torch/setup.py.txt", fields), "Makes a wheel"),
    }


def _operator_files(interface: Interface, fields: dict[str, str]) -> Files:
    stem, name = interface.stem, fields["op_name"]
    fields.update(
        entry_group=ENTRY_GROUP,
        tiling_data_path=f"../op_kernel/{stem}_tiling_data.h",
        tiling_path=f"../op_host/{stem}_tiling.h",
    )
    return {
        f"op_kernel/{stem}_kernel.h": (interface.compiled.source, _KERNEL),
        f"op_kernel/{name}.cpp": (render("aclnn/kernel.cpp", fields), "The operator's entry"),
        f"op_kernel/{stem}_tiling_data.h": (render("common/tiling_data.h", fields), _TILING_DATA),
        f"op_host/{stem}_tiling.h": (render("common/tiling.h", fields), _TILING),
        f"op_host/{name}.cpp": (render("aclnn/host.cpp", fields), "The operator's definition"),
        f"{name}.json": (prototype(interface), "Its prototype, for `msopgen`"),
        "build.sh": (render("aclnn/build.sh", fields), "Makes the project and builds the package"),
        "test/CMakeLists.txt": (render("aclnn/CMakeLists.txt", fields), "Builds the test"),
        "test/main.cpp": (render("aclnn/main.cpp", fields), "The test's call of the operator"),
        "test/example.h": (render("common/example.h", fields), "Loads, compares and times the example"),
    }


def _data(interface: Interface, example: Example) -> Iterator[tuple[str, bytes]]:
    for buffer in interface.inputs:
        yield f"data/{interface.name_of(buffer)}.bin", np.ascontiguousarray(example.inputs[buffer]).tobytes()
    for buffer in interface.outputs:
        for end, values in zip(("low", "high"), example.limits(buffer), strict=True):
            yield f"data/{interface.name_of(buffer)}.{end}.bin", values.tobytes()


def _readme(kind: str, interface: Interface, example: Example, files: Files, fields: dict[str, str]) -> str:
    name_of = interface.name_of
    rows = [
        (name_of(each), _role(each, interface), f"{each.dtype} {_shape(each, interface)}")
        for each in interface.tensors
    ]
    rows += [
        (name_of(each), "size" if isinstance(each, Size) else "parameter", each.dtype)
        for each in interface.passed_scalars
    ]
    numbers = ", ".join(f"{name_of(each)} = {example.values[each]:.9g}" for each in interface.scalars)
    parts = {
        "arguments": _table(("Name", "Role", "Type"), rows),
        "instructions": render(f"{kind}/instructions.md", fields).rstrip(),
        "example": numbers or "all its sizes are fixed",
        "files": _table(("File", "Content"), [(name, purpose) for name, (_, purpose) in files.items()]),
    }
    return render("common/README.md", fields | parts)


def _role(buffer: Buffer, interface: Interface) -> str:
    if buffer in interface.constants:
        return "constant, given in its `.bin` file"
    if buffer in interface.inputs:
        return "input, changed in place" if buffer in interface.outputs else "input"
    return "output"


def _shape(buffer: Buffer, interface: Interface) -> str:
    safe = {each: Size(interface.name_of(each)) for each in interface.scalars}
    return f"`{describe_shape(tuple(at(extent, safe).node for extent in buffer.shape))}`"


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *((f"`{first}`", *others) for first, *others in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
