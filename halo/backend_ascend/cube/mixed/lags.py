"""What a wait for the other kind of core says about the flags that were sent to it."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import NamedTuple

from halo.backend_ascend.cube.mixed.rings import PAIR_FLAG, Channel, Signal
from halo.backend_ascend.cube.mixed.turns import Side, side_of
from halo.backend_ascend.program import Lags, cross_core_flag
from halo.schedule.tiles import Block, If, Tile


class _Passage(NamedTuple):
    """A set and then its wait in one block, by their places in the launch's text."""

    sender: Side | None
    set_at: int
    wait_at: int

    def spans(self, other: _Passage) -> bool:
        return self.set_at < other.set_at < self.wait_at


def lags_in(block: Block, channels: list[Channel]) -> Lags:
    lags = {(PAIR_FLAG, PAIR_FLAG): 0}
    for channel in channels:
        # A side passes a place back only after it was given it.
        filled, free = channel.filled, channel.filled + 1
        lags[filled, free] = lags[free, filled] = channel.depth - 1
    prompt = _prompt_flags(block, {PAIR_FLAG, *(channel.filled + 1 for channel in channels)})
    for (awaited, coming), (sent, going) in itertools.permutations(prompt.items(), 2):
        pairs = itertools.product(coming, going)
        if all(a.sender != b.sender and not a.spans(b) and not b.spans(a) for a, b in pairs):
            lags[awaited, sent] = 0
    return lags


def _prompt_flags(block: Block, excluded: set[int]) -> dict[int, list[_Passage]]:
    """But for the `excluded`, the flags whose every wait is for the set before it in its own block.

    Those between phases that run iterations apart are not among them.
    """
    passages: dict[int, list[_Passage]] = defaultdict(list)
    others, places = set(excluded), itertools.count()

    def visit(statements: Block) -> None:
        raised: dict[int, tuple[Side | None, int]] = {}
        for statement in statements:
            if not isinstance(statement, Tile):
                visit(statement.body)
                visit(statement.otherwise if isinstance(statement, If) else ())
            code = statement.code if isinstance(statement, Signal) else ()
            for flag, is_wait in filter(None, map(cross_core_flag, code)):
                if is_wait and flag in raised:
                    passages[flag].append(_Passage(*raised.pop(flag), next(places)))
                elif is_wait or flag in raised:
                    others.add(flag)
                else:
                    raised[flag] = side_of(statement), next(places)
        others.update(raised)

    visit(block)
    return {flag: each for flag, each in passages.items() if flag not in others}
