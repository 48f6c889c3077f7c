"""Compiles a kernel against our kernel_operator.h into a module that the engine loads."""

from __future__ import annotations

import contextlib
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from halo.sim import device_rules, host_code
from halo.sim.diagnostics import compile_fault
from halo.sim.engine import header_digest, write_sources
from halo.sim.faults import KernelFault
from halo.sim.profile import scalar_work, weigh_scalar_work
from halo.sim.source import Source
from halo.sim.tasks import Side
from halo.sim.toolchain import RUNTIME, Compiler, cache_folder, digest, prune, run_tool, work_folder

# An instrumented kernel reports each load and store of its own, which only those that follow pointers need.
# An untimed one does not count its scalar work, so it needs no optimising and compiles in half the time.
Build = Literal["untimed", "plain", "instrumented", "debug"]

_FLAGS = (
    *("-std=c++17", "-pipe", "-fPIC", "-fvisibility-inlines-hidden"),
    # As a device has it, whatever the host.
    *("-fno-exceptions", "-fno-rtti", "-fno-builtin", "-fno-threadsafe-statics", "-fno-stack-protector"),
    *("-fno-strict-aliasing", "-fwrapv", "-fsigned-char", "-ffp-contract=off", "-fno-math-errno"),
    *("-U_FORTIFY_SOURCE", "-Werror=return-type", "-Wdouble-promotion"),
    # A timeout that caught the kernel in a linker's stub would have no line.
    *(("-fno-plt",) if platform.machine() == "x86_64" else ()),
)
_GCC_FLAGS = (
    "-fwhole-program",  # Drops what no entry reaches, before the rules for devices see it.
    *("-fno-allocation-dce", "-Werror=narrowing", "-fmax-errors=5", "-fno-diagnostics-show-caret"),
)
_CLANG_FLAGS = ("-ferror-limit=5", "-fno-caret-diagnostics", "-fno-finite-loops", "-gdwarf-4")
_COUNT_WORK = "-fsanitize-coverage=trace-pc"
_BUILD_FLAGS = {
    "untimed": ("-O0", "-g1", "-fno-asynchronous-unwind-tables"),
    "plain": ("-O1", "-g1", "-fno-asynchronous-unwind-tables", _COUNT_WORK),
    "instrumented": ("-O1", "-g1", "-fno-asynchronous-unwind-tables", _COUNT_WORK, "-fsanitize=thread"),
    "debug": ("-O0", "-g", _COUNT_WORK, "-fsanitize=thread"),
}
_SIDE_MACROS = {
    "cube": ("-D__DAV_C220_CUBE__", "-D__DAV_CUBE__"),
    "vector": ("-D__DAV_C220_VEC__", "-D__DAV_VEC__"),
}
_TELLING_SYMBOL = re.compile(r"\b_ZN4halo(?:4cube|6vector)\w+|\b_ZZ\w+halo_task_\w+")
# Headers of the vendor's that kernels often include beside kernel_operator.h.
_OTHER_HEADERS = (
    *("kernel_tiling/kernel_tiling.h", "lib/matmul_intf.h", "kernel_operator_list_tensor_intf.h"),
    *(f"kernel_{name}.h" for name in ("common", "log", "operator_intf", "tensor", "tpipe", "type", "utils")),
)
_KEPT_KERNELS, _KEPT_HEADERS = 2000, 24
# The Python that decides what a module holds, and whether there may be one.
_RULES = digest([Path(str(each.__file__)).read_bytes() for each in (device_rules, host_code, scalar_work)])


@dataclass(frozen=True)
class Module:
    path: Path
    symbols: frozenset[str]  # Those that tell its task type.


def compile_kernel(
    compiler: Compiler, source: Source, entries: Sequence[str], side: Side, build: Build
) -> Module:
    """The module with these entries, from the cache if it is there. Raises KernelFault for a bad source."""
    flags = (
        *_FLAGS,
        *(_CLANG_FLAGS if compiler.is_clang else _GCC_FLAGS),
        *_BUILD_FLAGS[build],
        *_SIDE_MACROS[side],
    )
    text = _translation_unit(source, entries)
    key = digest(compiler, header_digest(), _RULES, flags, text, source.files, source.folders)
    folder = cache_folder("kernels") / key
    if not folder.exists():
        _build(compiler, source, text, flags, folder)
        if key.startswith("00"):  # Now and then is enough.
            prune(folder.parent, _KEPT_KERNELS)
    with contextlib.suppress(OSError):
        os.utime(folder)
    return Module(folder / "kernel.so", frozenset((folder / "symbols").read_text().split()))


def _translation_unit(source: Source, entries: Sequence[str]) -> str:
    quoted = source.name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return "\n".join(
        [
            *(f"#define {name} {value}" for name, value in source.defines.items()),
            f'#line 1 "{quoted}"',
            source.device_text,
            '\n#line 1 "<entries>"',
            *(f"HALO_ENTRY({number}, {name})" for number, name in enumerate(entries)),
            "",
        ]
    )


def _headers(compiler: Compiler, flags: tuple[str, ...]) -> Path:
    """A folder with kernel_operator.h, precompiled for these flags if the compiler finds that by itself."""
    folder = cache_folder("headers") / digest(compiler, header_digest(), _OTHER_HEADERS, flags)
    include = folder / "runtime" / "include"
    if not (folder / "ready").exists():
        with FileLock(cache_folder("locks") / "headers"):
            if not (folder / "ready").exists():
                write_sources(folder / "runtime", "include")
                for name in _OTHER_HEADERS:
                    (include / name).parent.mkdir(exist_ok=True)
                    (include / name).write_text('#include "kernel_operator.h"\n')
                if not compiler.is_clang:
                    _precompile(compiler, flags, include / "kernel_operator.h")
                (folder / "ready").touch()
                prune(folder.parent, _KEPT_HEADERS)
    os.utime(folder)
    return include


def _precompile(compiler: Compiler, flags: tuple[str, ...], header: Path) -> None:
    with work_folder() as work:
        if not run_tool(
            [*compiler.command, *flags, "-x", "c++-header", header, "-o", work / "made"], work
        ).returncode:
            (work / "made").replace(f"{header}.gch")


def _build(compiler: Compiler, source: Source, text: str, flags: tuple[str, ...], target: Path) -> None:
    include = _headers(compiler, flags)
    with work_folder() as work:
        (work / "unit.cpp").write_text(text, encoding="utf-8", errors="replace")
        folders = [f"-I{folder}" for folder in (include, *source.folders)]
        compiled = _to_assembly(
            compiler, source, [*compiler.command, *flags, *folders, str(work / "unit.cpp")], work
        )
        device_rules.check(source, compiled, compiler.is_clang)

        made = work / "made"
        made.mkdir()
        (made / "symbols").write_text("\n".join(sorted(set(_TELLING_SYMBOL.findall(compiled.assembly)))))
        assembly = compiled.assembly
        if _COUNT_WORK in flags:
            # The weights leave out the simulator's headers, which they know by their place in the package.
            assembly = weigh_scalar_work(assembly.replace(str(include), str(RUNTIME / "include")))
        (work / "unit.s").write_text(assembly, encoding="utf-8")
        link = [*compiler.command, "-shared", "-nostdlib", "-Wl,-Bsymbolic", str(work / "unit.s")]
        if (result := run_tool([*link, "-o", made / "kernel.so"], work)).returncode:
            raise KernelFault("compile", "The kernel does not link", result.stderr[-2000:])
        with contextlib.suppress(OSError):  # Another process has built the same.
            made.rename(target)


def _to_assembly(compiler: Compiler, source: Source, command: list[str], work: Path) -> device_rules.Compiled:
    tree = work / "tree"
    dump = [] if compiler.is_clang else [f"-fdump-tree-ssa-lineno={tree}"]
    result = run_tool([*command, *dump, "-S", "-o", "-"], work)
    if result.returncode:
        raise compile_fault(source, result.stderr)
    if compiler.is_clang:
        run_tool([*command, "-O0", "-S", "-emit-llvm", "-o", tree], work)
    return device_rules.Compiled(
        result.stderr, tree.read_text(errors="replace") if tree.exists() else "", result.stdout
    )
