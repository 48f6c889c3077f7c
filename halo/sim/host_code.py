"""Takes the host's part out of a file that has both a kernel and the program that launches it.

What is taken out becomes blank, so that every line keeps its number.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

_LAUNCH = re.compile(r"<<<[^;]*?>>>")
_NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
_COMMENT = re.compile(r"/\*.*?(\*/|\Z)", re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)
_HOST_HEADER = re.compile(
    r'#\s*include\s*["<](acl/|tiling/|graph/|torch|pybind11/|sys/|unistd|fcntl'
    r"|(iostream|fstream|sstream|iomanip|random|vector|string|iterator|map)>)"
)
_PROGRAM = re.compile(r"\bmain\s*\(|\bacl(rt|Init)")
_DEVICE_WORDS = re.compile(r"__aicore__|__global__|\bconstexpr\b")
_HOST_TYPES = re.compile(r"\bstd::(string|vector|map)\b")
_ENDS_SIGNATURE = re.compile(r"\)\s*(const\s*)?$")
_OPENS_SCOPE = re.compile(r"\bnamespace\b|\bextern\s*$")
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


def without_comments(text: str) -> str:
    """`text` with its comments and strings blank."""
    return _NOT_CODE.sub(_blank, text)


def device_part(text: str, included: Callable[[str], str]) -> str:
    """`text` as a device compiles it. `included` gives the text of a header of the user's, or nothing."""
    code = without_comments(text)
    if not _PROGRAM.search(code):
        # A plain function that only launches the kernel can stay, as a call that nothing makes.
        return _LAUNCH.sub(_blank, text) if "<<<" in code else text
    directives = [found.span() for found in _DIRECTIVE.finditer(code)]
    original = text
    for start, end in _host_definitions(_DIRECTIVE.sub(_blank, code)):
        text = text[:start] + re.sub(r"[^\n]", " ", text[start:end]) + text[end:]
        # Directives stay, since an #if may open inside a function and close outside it.
        for first, last in directives:
            if start <= first < end:
                text = text[:first] + _COMMENT.sub(_blank, original[first:last]) + text[last:]

    def keep_if_for_device(line: re.Match[str]) -> str:
        return "" if _HOST_HEADER.search(line[0]) or is_host_header(included(line[1])) else line[0]

    return INCLUDE.sub(keep_if_for_device, text)


def is_host_header(text: str) -> bool:
    return _HOST_HEADER.search(text) is not None and "__aicore__" not in text


def outer_declarations(code: str) -> list[str]:
    """The statements of `code` outside every function and class, without what their braces hold."""
    code = _DIRECTIVE.sub("", code)
    outer, start, depth = "", 0, 0
    for brace in re.finditer(r"[{}]", code):
        if depth:
            depth += 1 if brace[0] == "{" else -1
        else:
            head = code[start : brace.start()]
            opens = brace[0] == "{" and not _OPENS_SCOPE.search(head.rpartition(";")[2])
            outer += head + ("{}" if opens and not _ENDS_SIGNATURE.search(head) else ";")
            depth = int(opens)
        start = brace.end()
    return [each.strip() for each in (outer + code[start:]).split(";")]


def _host_definitions(code: str) -> Iterator[tuple[int, int]]:
    """Where the functions and the classes that are not for the device start and end."""
    start, depth, head = 0, 0, ""
    is_function = False
    for mark in re.finditer(r"[{};]", code):
        if mark[0] == "{" and depth == 0:
            head = code[start : mark.start()]
            is_function = bool(_ENDS_SIGNATURE.search(head))
            depth = 0 if _OPENS_SCOPE.search(head) else 1
        elif mark[0] != ";" and depth:
            depth += 1 if mark[0] == "{" else -1
            whole = code[start : mark.end()] if depth == 0 else ""
            is_hosts = not _DEVICE_WORDS.search(head) if is_function else _HOST_TYPES.search(whole)
            if whole and is_hosts:
                yield start, mark.end()
        if depth == 0:
            start = mark.end()


def _blank(found: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", found[0])
