"""Derives the flags and barriers that make the pipes keep to the program's order where it matters.

`accesses` finds what may collide, `ordering` chooses the flags, `reuse` makes it safe to set each again,
`ids` gives them event ids, and `events` writes them into the program. `pruning` then takes out those that
prove needless: `search` follows the `news` of each of the `suspects` through the `graph` of the program,
`races` judges what it finds, and `contradictions` rules out the `ways` that no run can take.
"""

from .events import synchronize

__all__ = ["synchronize"]
