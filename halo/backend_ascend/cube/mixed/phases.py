"""The phases of a loop body: each turn of the Cube that must wait for the Vector cores starts a new one."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from halo.backend_ascend.cube.edits import Held
from halo.backend_ascend.cube.mixed.rings import Ring
from halo.backend_ascend.cube.mixed.turns import SIDES, closed, conflict, only, opened, side_of, turns_in
from halo.backend_ascend.cube.nests import Selected, map_reads, read_by, written_by
from halo.backend_ascend.program import Local
from halo.backend_ascend.program.traversal import locals_in
from halo.lang.indexing import Poly, index
from halo.lang.nodes import Read, Tensor
from halo.schedule.tiles import Block, Buffer, tiles_in


@dataclass(frozen=True)
class Phases:
    """`blocks` share only `buffers` and `rings`, of which each iteration has its own."""

    blocks: tuple[Block, ...]
    buffers: tuple[Buffer, ...]
    rings: tuple[Ring, ...]

    def apart(self, lag: int, iteration: Callable[[int], Poly]) -> tuple[list[Block], list[Buffer]]:
        """The phases, each to run `lag` iterations behind the last, and the buffers that outlive one.

        `iteration` counts the iterations as a phase sees them.
        """
        for ring in self.rings:
            assert ring.channel
            ring.channel.deepen(_lifetime(ring.memory, self.blocks) * lag + 1)
        versions: dict[Tensor, Buffer] = {
            buffer: Buffer(buffer.name, (index(span * lag + 1), *buffer.shape), buffer.dtype)
            for buffer in self.buffers
            if (span := _lifetime(buffer, self.blocks))
        }

        def versioned(number: int) -> Block:
            def rule(read: Read) -> Read:
                new = versions.get(read.source)
                return Read(new, (index(iteration(number) % new.shape[0]), *read.args)) if new else read

            block = map_reads(self.blocks[number], rule)
            return closed(used_in(block, self.buffers), block)

        return [versioned(number) for number in range(len(self.blocks))], list(versions.values())


def phases_of(body: Block, rings: Sequence[Ring]) -> Phases | None:
    """None unless `body` has a round trip between the sides, whose legs can be iterations apart."""
    buffers, statements = opened(body)
    blocks = _divided(statements)
    passed = tuple(ring for ring in rings if ring.buffer in buffers and ring.channel)
    memories = [ring.memory for ring in passed]
    if len(blocks) < 2 or any(
        conflict(*pair, [*buffers, *memories]) for pair in itertools.combinations(blocks, 2)
    ):
        return None
    if any(_lifetime(each, [only(side, block) for block in blocks]) for each in memories for side in SIDES):
        return None
    uses = Counter(buffer for block in blocks for buffer in used_in(block, buffers))
    if any(count > 1 and isinstance(buffer, Held) for buffer, count in uses.items()):
        return None
    return Phases(tuple(blocks), buffers, passed)


def used_in(block: Block, buffers: Sequence[Buffer]) -> list[Buffer]:
    code = tuple(each for tile in tiles_in(block) if isinstance(tile, Selected) for each in tile.code)
    used: set[Tensor | Local | None] = {*read_by(block), *written_by(block), *locals_in(code)}
    return [each for each in buffers if (each.local if isinstance(each, Held) else each) in used]


def _divided(statements: Block) -> list[Block]:
    turns = turns_in(statements)
    sides = [side_of(turn[0]) for turn in turns]
    if None in sides or len(turns) < 3:
        return [statements]
    blocks: list[Block] = [()]
    for side, turn in zip(sides, turns, strict=True):
        if side == "cube" and (conflict(only("vector", blocks[-1]), turn) or only("cube", blocks[-1])):
            blocks.append(())
        blocks[-1] += turn
    return blocks


def _lifetime(buffer: Buffer, blocks: Sequence[Block]) -> int:
    """The phases from the first use of `buffer` to its last."""
    users = [number for number, block in enumerate(blocks) if buffer in read_by(block) | written_by(block)]
    return users[-1] - users[0] if users else 0
