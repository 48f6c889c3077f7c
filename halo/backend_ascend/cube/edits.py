"""Collects what the tensorized stages of a launch become, and how many copies their buffers get."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from halo.backend_ascend.cube.nests import Path, block_at, identity, trips, with_bodies
from halo.backend_ascend.program import CORE, Local
from halo.chips import Chip
from halo.lang.indexing import poly
from halo.lang.nodes import Tensor, Variable
from halo.schedule.tiles import Allocate, Block, Buffer, Loop, Parallel, Staging, Statement, Tile


@dataclass(eq=False)
class Held(Buffer):
    """Stands in an `Allocate` for a buffer of the Cube core."""

    local: Local | None = None


def depth_around(path: Path) -> tuple[int, str | None]:
    """The depth of the nearest loop of `path` that overlaps its iterations, and its stage if it is last."""
    loops = [each for each in path if isinstance(each, Loop | Parallel)]
    nearest = next((loop for loop in reversed(loops) if loop.depth > 1), None)
    return (nearest.depth, nearest.stage if nearest is loops[-1] else None) if nearest else (1, None)


@dataclass
class Edits:
    chip: Chip
    products: int
    _before: dict[int, list[tuple[Block, list[Buffer]]]] = field(default_factory=lambda: defaultdict(list))
    _instead: dict[int, Block] = field(default_factory=dict)
    _accumulators: dict[Tensor, Buffer] = field(default_factory=dict)
    _counters: dict[int, Variable] = field(default_factory=dict)
    _wishes: dict[Local, int] = field(default_factory=dict)

    def replace(self, tile: Tile, block: Block) -> None:
        self._instead[identity(tile)] = block

    def precede(self, anchor: Statement, block: Block, buffers: Iterable[Local | Buffer]) -> None:
        """Put `block` before `anchor`, after what is there already; `buffers` live through both."""
        self._before[identity(anchor)].append((block, list(map(_as_buffer, buffers))))

    def stagger(self, loop: Loop) -> Variable:
        """Returns the variable that counts the steps of `loop`, from which its own then follows."""
        return self._counters.setdefault(identity(loop), Variable(loop.variable.name))

    def holding(self, buffers: Iterable[Local], block: Block) -> Block:
        held = tuple(map(_as_buffer, buffers))
        return (Allocate(held, block),) if held else block

    def rotate(self, local: Local, path: Path, stage: str = "") -> None:
        """Give `local` the copies that its loop of `stage` asks for, or those of another loop if they fit."""
        depth, owner = depth_around(path)
        local.copies = depth if owner == stage else 1
        self._wishes[local] = depth

    def accumulate_in(
        self, accumulator: Tensor, local: Local, path: Path, *, may_use_unit_flags: bool
    ) -> None:
        """Storing a result overlaps computing the next: by two copies if they fit, else by unit flags."""
        overlaps = depth_around(path)[0] > 1
        fits = 2 * local.nbytes * self.products <= self.chip.memories["L0C"]
        local.copies = 2 if overlaps and fits else 1
        local.unit_flags = may_use_unit_flags and local.copies == 1
        self._accumulators[accumulator] = _as_buffer(local)

    def applied(self, block: Block) -> Block:
        self._grant_copies()
        return self._apply(block)

    def _grant_copies(self) -> None:
        room = dict(self.chip.memories)
        for local in self._wishes:
            room[local.memory] -= local.nbytes * (local.copies or 1)
        for local, depth in sorted(self._wishes.items(), key=lambda wish: wish[0].nbytes):
            more = local.nbytes * (depth - (local.copies or 1))
            if more <= room[local.memory]:
                room[local.memory] -= more
                local.copies = depth

    def _apply(self, block: Block) -> Block:
        return tuple(each for statement in block for each in self._edited(statement))

    def _edited(self, statement: Statement) -> Block:
        result: Block = (with_bodies(statement, self._apply),)
        if isinstance(statement, Tile):
            result = self._instead.get(identity(statement), result)
        elif isinstance(result[0], Staging):
            result = result[0].body
        elif isinstance(result[0], Allocate):
            buffers = tuple(self._accumulators.get(buffer, buffer) for buffer in result[0].buffers)
            result = (replace(result[0], buffers=buffers),)
        elif isinstance(loop := result[0], Loop) and (counter := self._counters.get(identity(statement))):
            turned = (poly(counter) - loop.start + CORE) % trips(loop) + loop.start
            result = (
                replace(loop, variable=counter, body=block_at(loop.body, {loop.variable: turned}), known=()),
            )
        before = self._before.get(identity(statement), [])
        result = (*(each for block, _ in before for each in block), *result)
        buffers = tuple(buffer for _, held in before for buffer in held)
        return (Allocate(buffers, result),) if buffers else result


def _as_buffer(buffer: Local | Buffer) -> Buffer:
    return buffer if isinstance(buffer, Buffer) else Held(buffer.name, (), buffer.dtype, local=buffer)
