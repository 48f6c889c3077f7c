"""What a command has to say, and its exit code."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

DONE, FAILED, BAD_INPUT, INTERNAL_FAULT = range(4)
INTERRUPTED = 130


@dataclass
class Outcome:
    """`text` is for people, and `data` for `--json`."""

    text: str
    data: dict[str, Any] = field(default_factory=dict)
    code: int = DONE
