"""Derives the flags and barriers that make the pipes keep to the program's order where it matters.

`accesses` finds what may collide, `ordering` chooses the flags, `reuse` makes it safe to set each again,
`ids` gives them event ids, and `events` writes them into the program.
"""

from .events import synchronize

__all__ = ["synchronize"]
