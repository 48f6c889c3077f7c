"""Tables that read well in a terminal and can be pasted into the docs."""

from __future__ import annotations

from collections.abc import Sequence


def markdown_table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """The first row is the header. Columns after the first `text_columns` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = "<" * text_columns + ">" * (len(widths) - text_columns)
    rule = ["-" * (width - 1) + "-:"[align == ">"] for width, align in zip(widths, aligns, strict=True)]
    lines = (
        " | ".join(f"{cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=True))
        for row in (rows[0], rule, *rows[1:])
    )
    return "\n".join(f"| {line} |" for line in lines)
