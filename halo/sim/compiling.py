"""Compiles a kernel against our kernel_operator.h into a module that the engine loads."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from halo.errors import InternalError
from halo.sim import device_rules
from halo.sim.diagnostics import compile_fault
from halo.sim.engine import Engine
from halo.sim.profile import scalar_work, weigh_scalar_work
from halo.sim.source import Source
from halo.sim.tasks import Side
from halo.sim.toolchain import cache_folder, digest, prune, run_tool, work_folder

# An instrumented kernel reports each load and store of its own, which only those that follow pointers need.
Build = Literal["plain", "instrumented", "debug"]

_FLAGS = ("-std=c++17", "-pipe", "-fPIC", "-fvisibility-inlines-hidden", "-fno-exceptions", "-fno-rtti")
_FLAGS += ("-fno-strict-aliasing", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-fno-builtin")
_FLAGS += ("-fno-threadsafe-statics", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-fsigned-char")
_FLAGS += ("-fsanitize-coverage=trace-pc", "-Werror=return-type")
_GCC_FLAGS = ("-Werror=narrowing", "-Wdouble-promotion", "-fmax-errors=5", "-fno-diagnostics-show-caret")
_CLANG_FLAGS = ("-Wdouble-promotion", "-ferror-limit=5", "-fno-caret-diagnostics", "-fno-finite-loops", "-gdwarf-4")
_BUILD_FLAGS = {
    "plain": ("-O1", "-g1", "-fno-asynchronous-unwind-tables"),
    "instrumented": ("-O1", "-g1", "-fno-asynchronous-unwind-tables", "-fsanitize=thread"),
    "debug": ("-O0", "-g", "-fsanitize=thread"),
}
_SIDE_MACROS = {"cube": ("-D__DAV_C220_CUBE__", "-D__DAV_CUBE__"), "vector": ("-D__DAV_C220_VEC__", "-D__DAV_VEC__")}
_TELLING_SYMBOL = re.compile(r"\b_ZN4halo(?:4cube|6vector)\w+|\b_ZZ\w+halo_task_\w+")
_KEPT_KERNELS = 2000


@dataclass(frozen=True)
class Module:
    path: Path
    symbols: frozenset[str]  # Those that tell its task type.


def compile_kernel(engine: Engine, source: Source, entries: Sequence[str], side: Side, build: Build) -> Module:
    """The module with these entries, from the cache if it is there. Raises KernelFault if the source is refused."""
    flags = (
        *_FLAGS,
        *(_CLANG_FLAGS if engine.compiler.is_clang else _GCC_FLAGS),
        *_BUILD_FLAGS[build],
        *_SIDE_MACROS[side],
    )
    text = _translation_unit(source, entries)
    key = digest(engine.compiler, engine.headers, _RULES, flags, text, source.files, source.folders)
    folder = cache_folder("kernels") / key
    if not folder.exists():
        _build(engine, source, text, flags, folder)
        if key.startswith("00"):  # Now and then is enough.
            prune(folder.parent, _KEPT_KERNELS)
    with contextlib.suppress(OSError):
        os.utime(folder)
    return Module(folder / "kernel.so", frozenset((folder / "symbols").read_text().split()))


def _rules_digest() -> str:
    """The Python that decides what a module holds, and whether there may be one."""
    return digest([Path(str(module.__file__)).read_bytes() for module in (device_rules, scalar_work)])


_RULES = _rules_digest()


def _translation_unit(source: Source, entries: Sequence[str]) -> str:
    quoted = source.name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return "\n".join(
        [
            *(f"#define {name} {value}" for name, value in source.defines.items()),
            f'#line 1 "{quoted}"',
            source.device_text(),
            '\n#line 1 "<entries>"',
            *(
                f'extern "C" const ::halo::Entry halo_entry_{number} = ::halo::EntryOf<&{name} >::description;'
                for number, name in enumerate(entries)
            ),
            "",
        ]
    )


def _build(engine: Engine, source: Source, text: str, flags: tuple[str, ...], target: Path) -> None:
    compiler = engine.compiler
    with work_folder() as work:
        (work / "unit.cpp").write_text(text, encoding="utf-8", errors="replace")
        command = [*compiler.command, *flags, "-I", str(engine.include)]
        command += [f"-I{folder}" for folder in source.folders]
        command += [str(work / "unit.cpp")]
        dump = work / "tree"
        extra = [] if compiler.is_clang else [f"-fdump-tree-ssa-lineno={dump}"]
        result = run_tool([*command, *extra, "-S", "-o", "-"], work)
        if result.returncode:
            raise compile_fault(source, result.stderr)
        if compiler.is_clang:
            run_tool([*command, "-O0", "-S", "-emit-llvm", "-o", dump], work)
        tree = dump.read_text(errors="replace") if dump.exists() else ""
        device_rules.check(source, result.stderr, tree, result.stdout, compiler.is_clang)

        made = work / "made"
        made.mkdir()
        (made / "symbols").write_text("\n".join(sorted(set(_TELLING_SYMBOL.findall(result.stdout)))))
        # The weights leave out the simulator's own headers, which they know by their place in the package.
        (work / "unit.s").write_text(weigh_scalar_work(_as_in_package(engine, result.stdout)), encoding="utf-8")
        link = [*compiler.command, "-shared", "-nostdlib", "-Wl,-Bsymbolic", work / "unit.s", "-o", made / "kernel.so"]
        if (result := run_tool(link, work)).returncode:
            raise InternalError("A kernel that compiles does not link", result.stderr[-4000:])
        with contextlib.suppress(OSError):  # Another process has built the same.
            made.rename(target)


def _as_in_package(engine: Engine, assembly: str) -> str:
    return assembly.replace(str(engine.include), str(Path(__file__).parent / "runtime" / "include"))
