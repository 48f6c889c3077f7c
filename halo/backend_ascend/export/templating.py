"""Fills in the files of `templates/`, whose placeholders are written `@name@`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from importlib import resources

_PLACEHOLDER = re.compile(r"^@(\w+)@\n|@(\w+)@", re.MULTILINE)


def render(template: str, fields: Mapping[str, str]) -> str:
    """A placeholder that has a line to itself takes the line with it if it is empty."""

    def text_for(match: re.Match[str]) -> str:
        if match[2]:
            return fields[match[2]]
        return fields[match[1]] and f"{fields[match[1]]}\n"

    text = (
        resources.files(__package__).joinpath("templates", *template.split("/")).read_text(encoding="utf-8")
    )
    return _PLACEHOLDER.sub(text_for, text)
