"""Lines of C++: indented, and folded where they are too long."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence

from halo.backend_ascend.printing.names import plain_text

WIDTH = 120
INDENT = "    "


def folded(head: str, items: Sequence[str], tail: str, depth: int = 0) -> list[str]:
    """`head`, the items separated by commas, and `tail`, on as few lines as hold them."""
    lines = [INDENT * depth + head]
    for position, item in enumerate(items):
        text = item + ("," if position + 1 < len(items) else tail)
        if position and len(lines[-1]) + 1 + len(text) > WIDTH:
            lines.append(INDENT * (depth + 1) + text)
        else:
            lines[-1] += (" " if position else "") + text
    return lines if items else [lines[0] + tail]


def wrapped(code: str, depth: int) -> list[str]:
    """A line of `code` that holds no comment, continued at a space wherever it is too long."""
    first, later = INDENT * depth, INDENT * (depth + 1)
    if len(first) + len(code) <= WIDTH:
        return [first + code]
    return textwrap.wrap(
        code,
        WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def comment(text: str, depth: int = 0, keep: int = 0) -> list[str]:
    """`text` as `//` lines. Its first `keep` characters stay on one."""
    width = max(WIDTH - len(INDENT) * depth - 3, keep + 1, 40)
    lines = textwrap.wrap(
        plain_text(text), width, subsequent_indent="  " if keep else "", break_on_hyphens=False
    )
    return [f"{INDENT * depth}// {plain_text(line)}" for line in lines]


def table(rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """The rows in aligned columns; those in `right` are flush right."""
    rows = [[plain_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = (
        (cell.rjust(widths[n]) if n in right else cell.ljust(widths[n]) for n, cell in enumerate(row))
        for row in rows
    )
    return ["  ".join(row).rstrip() for row in cells]
