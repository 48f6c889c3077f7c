"""C++ that the host's compiler accepts and the vendor's does not.

Each rule reads what the host's compiler made of the source, so templates, macros and constants are settled.
"""

from __future__ import annotations

import graphlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from halo.errors import Location
from halo.sim.faults import fault_at, is_library_file
from halo.sim.host_code import outer_declarations
from halo.sim.source import Source

_DOUBLE = "A device has no arithmetic on double, and no casts to or from it\nEnd every literal with f."
_UNSIGNED = "A device cannot cast between a floating and an unsigned variable\nGo through int32_t or int64_t."
_LIBRARY = "A device has no C or C++ library, and this calls {}\nUse Vector calls, or your own function."
_GLOBAL = "A device has no global variables, and {} is one\nMake it constexpr, or pass it as an argument."
_STRING = "A device has no strings outside a function, and {} is one\nMove it into the function that uses it."
_ADDRESS_SPACE = "A cast of a pointer into GM must keep its address space\nWrite __gm__ before the type."
_VARIABLE = re.compile(r"([\w\s:<>,*]+[\s*])(\w+)\s*(?:\[[^]]*\]\s*)*(=.*|\{\})?", re.DOTALL)
_NO_VARIABLE = re.compile(r"\b(using|typedef|template|struct|class|enum|union|namespace|extern|operator)\b")
_STATEMENT = r"^ *\[([^]\n]+):(\d+):(\d+)(?: discrim \d+)?\] ({})"
_CAST = re.compile(r"cast<|\(\w+\)\s*[A-Za-z_(]|\b(float|half|T|uint\d+_t)\(")
_HARMLESS = re.compile(
    r"numeric_limits|integral_constant|initializer_list|std::(move|forward)\b|^_ZSt(4move|7forward)"
)
# What the engine supplies, and what a compiler calls of its own accord.
_SUPPLIED = re.compile(
    r"_ZN4halo|__sanitizer_cov|__tsan_|__(u?div|u?mod|mul)ti|__popcount|__clrsb|__cxa_guard"
)
_FROM_THE_HOST = {"memcpy", "memmove", "memset", "printf", "puts", "putchar", "__assert_fail"}


class Compiled(NamedTuple):
    warnings: str
    tree: str  # gcc's GIMPLE, or clang's LLVM IR, before any optimisation.
    assembly: str


class _Finding(NamedTuple):
    place: Location | None
    message: str
    kind: str = "compile"


class _Statement(NamedTuple):
    place: Location
    column: int
    text: str


def check(source: Source, compiled: Compiled, is_clang: bool) -> None:
    """Raises a KernelFault for the first thing in `source` that a device cannot have."""
    in_tree = _in_llvm_ir if is_clang else _in_gimple
    findings = [
        *_in_warnings(source, compiled.warnings),
        *_in_text(source),
        *in_tree(source, compiled.tree),
    ] or [*_calls(source, compiled.assembly), *_writable_data(source, compiled.assembly)]
    if findings:
        first = min(findings, key=lambda each: each.place.line if each.place else 1 << 30)
        raise fault_at(source, first.kind, first.message, first.place)


def _in_warnings(source: Source, warnings: str) -> Iterator[_Finding]:
    for file, line, message, name in re.findall(
        r"^(.+?):(\d+):\d+: warning: (.*) \[-W([\w-]+)\]$", warnings, re.M
    ):
        place = Location(file, int(line))
        if is_library_file(file):
            continue
        if name == "double-promotion" and "passing argument" not in message:
            yield _Finding(place, _DOUBLE)
        elif name in ("overflow", "constant-conversion") and _sets_parameters(source, place):
            yield _Finding(place, f"A constant does not fit its field\n{message}", "range")


def _sets_parameters(source: Source, place: Location) -> bool:
    fields = r"block|repeat|src|dst|left|right|[mnk]\b|[nmd](Size|Value)|nd|[mk](Extension|StartPt)|l1[HW]"
    above = "".join(source.line(place.file, line) for line in range(max(place.line - 8, 1), place.line))
    statement = above.rpartition(";")[2] + source.line(*place)
    return re.search(rf"Params(V2|V220)?\b|\.({fields})\w*\s*=", statement) is not None


def _in_text(source: Source) -> Iterator[_Finding]:
    if place := source.find(r"\bvirtual\b"):
        yield _Finding(place, "A device has no virtual functions or bases\nUse a template.")
    element = r"(?:half|float|bfloat16_t|u?int\d+_t|T|DTYPE_\w+)"
    if place := source.find(rf"SetGlobalBuffer\(\s*(?:\(|reinterpret_cast<)\s*{element}\s*\*"):
        yield _Finding(place, _ADDRESS_SPACE)


def _is_by_an_operator(source: Source, statement: _Statement, function: str) -> bool:
    """Whether a conversion is that of `1.0f / n`, which the vendor's own kernels use, and not a cast."""
    text, result = source.line(*statement.place, stripped=False), re.escape(statement.text.split()[0])
    if text.encode()[statement.column - 1 : statement.column] in (b"+", b"-", b"*", b"/", b"<", b">"):
        return True
    is_operand = re.search(rf"[ (]{result} [-+*/<>]=? | [-+*/<>]=? {result}[;)]", function)
    return is_operand is not None and not _CAST.search(text)


def _in_gimple(source: Source, tree: str) -> Iterator[_Finding]:
    forbidden = _forbidden_globals(source)
    for function in tree.split("\n;; Function ")[1:]:
        yield from _casts(source, function)
        yield from _double_arithmetic(source, function)
        yield from _library_calls(function)
        for name in forbidden:
            uses = _statements(function, rf".*(?<![\w.>]){name}\b.*") if name in function else []
            if uses and name not in _variable_types(function):
                yield _Finding(uses[0].place, forbidden[name])


def _statements(function: str, pattern: str) -> list[_Statement]:
    """Those of the user's that match."""
    return [
        _Statement(Location(found[1], int(found[2])), int(found[3]), found[4])
        for found in re.finditer(_STATEMENT.format(pattern), function, re.M)
        if not is_library_file(found[1])
    ]


def _casts(source: Source, function: str) -> Iterator[_Finding]:
    statements = _statements(function, r"\S+ = \([\w ]+\) [\w.]+(?:\(D\))?;$")
    types = _variable_types(function) if statements else {}
    for statement in statements:
        place = statement.place
        target, _, operand = statement.text.partition(" = (")[2].partition(") ")
        pair = {_kind_of(source, target), _kind_of_value(source, place, operand.rstrip(";"), types)}
        if "double" in pair and "printf" not in source.line(*place):
            yield _Finding(place, _DOUBLE)
        elif pair == {"float", "unsigned"} and not _is_by_an_operator(source, statement, function):
            yield _Finding(place, _UNSIGNED)


def _double_arithmetic(source: Source, function: str) -> Iterator[_Finding]:
    if "double" not in function:
        return
    types = _variable_types(function)
    for place, _, text in _statements(function, r"(?:\S+ = |if \()\S+ (?:[-+*/<>]|[<>=!]=) .*"):
        operand = text.removeprefix("if (").split(" = ")[-1].split()[0]
        if _kind_of_value(source, place, operand, types) == "double":
            yield _Finding(place, _DOUBLE)


def _library_calls(function: str) -> Iterator[_Finding]:
    for place, _, text in _statements(function, r".*std::.*") if "std::" in function else ():
        call = re.match(r"(?:\[.*?\] )?(?:\S+ = )?(std::\w+)\S*.* \(", text)
        if call and not _HARMLESS.search(text):
            yield _Finding(place, _LIBRARY.format(call[1]))


def _forbidden_globals(source: Source) -> dict[str, str]:
    """What to say of each, if it is used. gcc makes constants of those that nothing writes."""
    forbidden = {}
    for code in source.device_code.values():
        for found in filter(None, map(_VARIABLE.fullmatch, outer_declarations(code))):
            kind, name, value = found.groups()
            if _NO_VARIABLE.search(kind):
                continue
            if value and not value.strip("= \n"):  # Strings are blank here.
                if re.search(r"\*|\[", found[0]):
                    forbidden[name] = _STRING.format(name)
            elif "constexpr" not in kind and not re.search(r"\bconst\b", kind.rpartition("*")[2]):
                forbidden[name] = _GLOBAL.format(name)
    return forbidden


def _kind_of_value(source: Source, place: Location, value: str, types: dict[str, list[str]]) -> str:
    """`value` is a name in gcc's text, such as `_3` or `count_7(D)`."""
    name = value.removesuffix("(D)")
    name = name if name in types else name.rpartition("_")[0]
    return _kind_of(source, _type_at(source, place, name, types.get(name, [""])))


def _type_at(source: Source, place: Location, name: str, declared: list[str]) -> str:
    """gcc's text does not tell apart variables of one name, so of those the nearest one above counts."""
    for line in range(place.line, 0, -1) if len(set(declared)) > 1 else ():
        found = re.search(rf"(\w+) +{re.escape(name)} *[=;,(){{]", source.line(place.file, line))
        if found and found[1] not in ("return", "auto"):
            return found[1]
    return declared[-1]


def _variable_types(function: str) -> dict[str, list[str]]:
    head, _, body = function.partition("\n{\n")
    declarations = head.rpartition(" (")[2].rstrip(")").split(", ")
    declarations += re.findall(
        r"^  ([^\[\n]*?)(?:\[\d+\])*(?: = .*| \[.*\])?;$", body.partition("<bb ")[0], re.M
    )
    types: dict[str, list[str]] = {}
    for kind, _, name in (each.rpartition(" ") for each in declarations):
        types.setdefault(name, []).append(kind)
    return types


def _kind_of(source: Source, type_name: str, depth: int = 4) -> str:
    """Which of float, double, unsigned and other a type is, looking through the source's own aliases."""
    name = re.sub(r"\b(const|volatile|static) ", "", type_name)
    if name in ("float", "double", "long double"):
        return name.removeprefix("long ")
    if re.fullmatch(r"[\w ]*unsigned[\w ]*|(std::)?(uint\d+_t|size_t)", name):
        return "unsigned"
    return _kind_of(source, source.aliases[name], depth - 1) if depth and name in source.aliases else "other"


def _in_llvm_ir(source: Source, tree: str) -> Iterator[_Finding]:
    nodes = dict(re.findall(r"^!(\d+) = (.*)", tree, re.M))
    pattern = r"^ +(.*(?:\bdouble\b|uitofp|fptoui|call .*@_ZN?K?St).*), !dbg !(\d+)"
    for instruction, node in re.findall(pattern, tree, re.M):
        place = _llvm_place(source, nodes, node)
        if place is None:
            continue
        if call := re.search(r"@(_ZN?K?St\w+)", instruction):
            if not _HARMLESS.search(call[1]):
                yield _Finding(place, _LIBRARY.format(f"std::{_plain_name(call[1], 0)}"))
        elif re.search(r"= (f(add|sub|mul|div|cmp|pext|ptrunc|pto)|[su]itofp).*\bdouble\b", instruction):
            if "printf" not in source.line(*place):
                yield _Finding(place, _DOUBLE)
        elif re.search(r"uitofp i(?!1 )|fptoui", instruction) and _has_cast(source, place):
            yield _Finding(place, _UNSIGNED)


def _has_cast(source: Source, place: Location) -> bool:
    """clang gives a conversion the column of its operand, so the line must tell."""
    text = source.line(*place)
    return bool(_CAST.search(text) or not re.search(r"[-+*/]", text))


def _llvm_place(source: Source, nodes: dict[str, str], node: str) -> Location | None:
    at = re.search(r"line: (\d+), .*?scope: !(\d+)", nodes.get(node, ""))
    file = at and re.search(r"file: !(\d+)", nodes.get(at[2], ""))
    name = file and re.search(r'filename: "(.*?)", directory: "(.*?)"', nodes[file[1]])
    return source.locate(name[2], name[1], int(at[1])) if at and name else None


def _plain_name(symbol: str, index: int = -1) -> str:
    """One of the names inside a mangled one."""
    names, rest = [], symbol if symbol.startswith("_Z") else ""
    while length := re.search(r"\d+", rest):
        end = length.end() + int(length[0])
        names.append(rest[length.end() : end])
        rest = rest[end:]
    return names[index] if names else {"_Zn": "new", "_Zd": "delete"}.get(symbol[:3], symbol)


def _calls(source: Source, assembly: str) -> Iterator[_Finding]:
    """Calls of what only a host has, and cycles of calls."""
    defined = set(re.findall(r"^([A-Za-z_][\w.$]*):|^\t\.set\s+([\w.$]+),", assembly, re.M))
    names = {name for pair in defined for name in pair}
    calls: dict[str, dict[str, int]] = {}
    callees: dict[str, int] = {}
    for found in re.finditer(
        r"^(?:([A-Za-z_][\w.$]*):|\t(?:callq?|bl)\t\*?(?!__sanitizer)([A-Za-z_][\w.$]*))", assembly, re.M
    ):
        if found[1]:
            callees = calls.setdefault(found[1], {})
        elif found[2] in names:
            callees.setdefault(found[2], found.start())
        elif found[2] not in _FROM_THE_HOST and not _SUPPLIED.match(found[2]):
            yield _Finding(
                _place_in(source, assembly, found.start()), _LIBRARY.format(_plain_name(found[2], 0))
            )
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        callee, caller = error.args[1][:2]
        message = "A device has no recursion at run time\nUse a loop, or a template."
        yield _Finding(_place_in(source, assembly, calls[caller][callee]), message)


def _writable_data(source: Source, assembly: str) -> Iterator[_Finding]:
    variables = r"^\t\.l?comm\s+(\w+)"
    variables += r"|^\t(?:\.section\s+)?\.(?:bss|data)(?!\.rel\.ro)\b.*\n"
    variables += r"(?:\t\.[^t\n].*\n|\t\.type.*\n)*?(\w+):"
    for common, labelled in re.findall(variables, assembly, re.M):
        name = _plain_name(common or labelled)
        if not name.startswith("halo_"):
            yield _Finding(source.find(rf"\b{re.escape(name)}\b"), _GLOBAL.format(name))


def _place_in(source: Source, assembly: str, position: int) -> Location | None:
    """The last of the user's lines before `position`."""
    files = {
        found[0]: found[1:] for found in re.findall(r'\.file\s+(\d+)\s+(?:"([^"]*)"\s+)?"([^"]*)"', assembly)
    }
    for number, line in reversed(re.findall(r"\.loc\s+(\d+) ([1-9]\d*)", assembly[:position])):
        if number in files and (place := source.locate(files[number][0], files[number][1], int(line))):
            return place
    return None
