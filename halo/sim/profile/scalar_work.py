"""Prices a kernel's own C++ by the arithmetic in its host assembly, for x86-64 and AArch64.

The compiler puts a call at the head of each basic block. Each is renamed to a function that adds the
block's weight to a counter. Moves are free, as the chip has registers enough, and so are the lines of
the simulator's headers, whose calls the clock prices by name.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path

_HOOK = "__sanitizer_cov_trace_pc"
_RUNTIME = str(Path(__file__).parents[1] / "runtime")
# The functions that scalar_work.cpp defines.
_WEIGHTS = (
    *range(17),
    *(18, 20, 22, 24, 26, 29, 32, 36, 40, 44, 48, 53, 58, 64, 72, 80, 88, 96, 106, 116, 128),
    *(152, 180, 215, 256, 304, 362, 430, 512, 724, 1024, 1448, 2048, 4096),
)
# In units of an integer addition, of which the chip issues two a cycle. The first match counts.
_UNITS = (
    (r"v?(div|sqrt)[sp][sd]|f(div|sqrt)|[isu]?div[bwlq]?", 40),
    (r"vfn?m(add|sub)\d+s[sd]|fn?m(add|sub)", 10),
    (r"v?(add|sub|mul|min|max)[sp][sd]|f(n?mul|add|sub|min|max)\w*", 5),
    (r"v?cvt\w+|[fsu]cvt\w*|v?u?comis[sd]|fcmpe?|i?mul[bwlqx]*|[su]?m(ul[lh]?|add|sub)l?", 4),
    (r"(add|sub|and|or|xor|not|neg|inc|dec|sa[lr]|sh[lr]|ro[lr]|lea)[bwlqx]*|cmov\w+|set\w+", 1),
    (r"adds|subs|ands|orr|eor|bic|mvn|ls[lr]|asr|[su]bfx|cs(el|et|inc)", 1),
    (r"j(?!mp)\w+|b\.?(eq|ne|[gl][te]|h[is]|l[os]|c[cs]|mi|pl)|[ct]bn?z", 1),
)
_FILE = re.compile(r'\.file\s+(\d+)\s+(?:"([^"]*)"\s+)?"([^"]*)"')
# The stack, and the addresses of constants, are the host's own business.
_HOST_ONLY = re.compile(r"%r[sb]p|%rip|\bsp\b|\bx29\b|:lo12:")


def weigh_scalar_work(assembly: str) -> str:
    """`assembly`, compiled with -fsanitize-coverage=trace-pc and -g1, made to count its own work.

    The lines of every file count but the simulator's and the system's.
    """
    lines = assembly.split("\n")
    charged: dict[str, bool] = {}
    is_charged, hook, weight = True, None, 0
    for number, line in enumerate(lines):
        words = line.split(None, 1)
        if len(words) < 2:
            continue
        if words[0] == ".loc":
            is_charged = charged.get(words[1].split(None, 1)[0], False)
        elif words[0] == ".file" and (file := _FILE.search(line)):
            charged[file[1]] = not str(Path(file[2] or "", file[3])).startswith((_RUNTIME, "/usr/"))
        elif _HOOK in words[1] and not words[0].startswith("."):
            _rename(lines, hook, weight)
            hook, weight = number, 0
        elif is_charged and (units := _units(words[0])) and not _is_host_only(words[0], words[1]):
            weight += units
    _rename(lines, hook, weight)
    return "\n".join(lines)


@functools.cache
def _units(mnemonic: str) -> int:
    return next((units for pattern, units in _UNITS if re.fullmatch(pattern, mnemonic)), 0)


def _is_host_only(mnemonic: str, operands: str) -> bool:
    if mnemonic.startswith("xor"):
        return len(set(operands.replace(" ", "").split(","))) == 1  # The idiom for a zero.
    if mnemonic.startswith("lea") or "%" not in operands:
        return _HOST_ONLY.search(operands) is not None
    return operands.rstrip().endswith("%rsp")


def _rename(lines: list[str], hook: int | None, weight: int) -> None:
    if hook is None:
        return
    if weight == 0 and lines[hook].split()[0] in ("call", "callq", "bl"):
        lines[hook] = ""
    else:
        lines[hook] = lines[hook].replace(_HOOK, f"halo_work_{_nearest(weight)}")


@functools.cache
def _nearest(weight: int) -> int:
    return min(_WEIGHTS, key=lambda known: abs(known - weight))
