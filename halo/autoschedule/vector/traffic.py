"""Estimates what a group's copies cost a core, L2 and HBM."""

from __future__ import annotations

import math
from typing import NamedTuple

from halo.autoschedule.vector.remembering import remembered
from halo.autoschedule.vector.shapes import Shapes
from halo.autoschedule.vector.sketch import Sketch
from halo.autoschedule.vector.spans import Box, Scale
from halo.autoschedule.vector.work import Pattern
from halo.lang.nodes import Tensor

_LINE = 512
_SECTOR = 128  # The least that a request moves.


class _Bursts(NamedTuple):
    nbytes: float  # Of one.
    number: float
    calls: float
    is_regular: bool  # Whether their addresses need no loads.
    is_aligned: bool
    requests: float
    tensor_bytes: float


class Traffic:
    """Cycles and bytes are for one of the `jobs` parallel iterations, but `hbm_bytes` for all."""

    def __init__(self, shapes: Shapes, jobs: float) -> None:
        self.copy_cycles = self.load_cycles = self.scalar_cycles = self.l2_bytes = 0.0
        self._shapes, self._jobs, self._chip = shapes, jobs, shapes.group.root.setting.chip
        self._missed: dict[Tensor, float] = {}
        self._straddled = self._written = 0.0

    @property
    def missed_bytes(self) -> float:
        return sum(self._missed.values())

    @property
    def hbm_bytes(self) -> float:
        """What is written stays in L2, unless later traffic pushes it out."""
        gm, missed = self._chip.gm, self.missed_bytes
        spilled = max(0.0, 1 - gm.dirty_share * self._chip.memories["L2"] / (1 + self._written + missed))
        return missed + self._straddled + self._written * spilled * gm.write_back_factor

    def add(self, sketch: Sketch, pattern: Pattern, box: Box, reach: Box, runs: float) -> None:
        """`runs` copies of `box`, whose rows are picked from within `reach`."""
        chip, bursts = self._chip, _bursts(sketch, self._shapes.scale, pattern, box, reach)
        nbytes = bursts.number * bursts.nbytes
        path, missing = chip.paths["ub_to_gm" if pattern.is_write else "gm_to_ub"], 0.0
        if pattern.is_write:
            self._written += self._jobs * runs * nbytes
        else:
            missing = self._share_missed(pattern, self._jobs * runs * nbytes, bursts.tensor_bytes)
        if not bursts.is_aligned:
            extra = min(1.0, bursts.nbytes / _LINE / 2) * chip.gm.straddle_bytes
            self._straddled += missing * self._jobs * runs * bursts.number * extra
        missing *= min(1.0, bursts.nbytes / _LINE + 0.5)  # Neighbouring short bursts share a miss.
        request = path.hit_request_cycles * (1 - missing) + path.miss_request_cycles * missing
        cycles = (
            max(nbytes / path.bytes_per_cycle, bursts.requests * request) + bursts.calls * path.setup_cycles
        )
        self.copy_cycles += runs * cycles * (chip.gm.port_write_share if pattern.is_write else 1)
        self.load_cycles += 0 if pattern.is_write else runs * cycles
        loading = 0 if bursts.is_regular else 2 * chip.scalar.gm_load_cycles
        self.scalar_cycles += runs * bursts.calls * (3 * chip.scalar.call_cycles + loading)
        self.l2_bytes += runs * max(nbytes, bursts.requests * _SECTOR)

    def _share_missed(self, pattern: Pattern, nbytes: float, total: float) -> float:
        """A tensor that fits L2 is missed once, however often it is read."""
        tensor, cache = pattern.tensor, self._chip.memories["L2"]
        if tensor not in self._shapes.group.cold and total <= cache / 2:
            return 0
        before = self._missed.get(tensor, 0)
        self._missed[tensor] = min(total, before + nbytes) if total < cache else before + nbytes
        return (self._missed[tensor] - before) / max(1.0, nbytes)


@remembered
def _bursts(sketch: Sketch, scale: Scale, pattern: Pattern, box: Box, reach: Box) -> _Bursts:
    whole, is_flat = sketch.measures(scale).shapes[pattern.tensor], bool(sketch.nest.steps)
    axis, nbytes = len(box), float(pattern.itemsize)
    while axis > 0 and reach[axis - 1] <= box[axis - 1]:
        axis -= 1
        nbytes *= box[axis]
        if box[axis] < whole[axis]:
            break
    number = math.prod(box[:axis])
    rows = next((n for n in reversed(range(axis)) if box[n] > 1), None)
    is_regular = rows is None or pattern.is_regular[rows]
    pitch = math.prod(whole[axis:]) * pattern.itemsize
    fills_lines = nbytes % _LINE == 0 or _LINE % nbytes == 0 or nbytes >= math.prod(whole) * pattern.itemsize
    rows_line_up = is_flat or pitch % min(_LINE, nbytes) == 0 or math.prod(whole[:axis]) == 1
    starts_on_line = not box or pattern.offsets[0][-1] * pattern.itemsize % _LINE == 0
    calls = number / box[rows] if rows is not None and is_regular else number
    is_aligned = fills_lines and rows_line_up and starts_on_line
    requests = math.ceil(nbytes / _LINE) + (0 if is_aligned else min(2.0, 2 * nbytes / _LINE))
    if not is_aligned and (nbytes % _SECTOR or not (is_flat or pitch % _SECTOR == 0)):
        requests = 1 + min(nbytes / _SECTOR, 2 + nbytes / _LINE)  # Each ragged end goes by itself.
    requests *= number
    return _Bursts(
        nbytes, number, calls, is_regular, is_aligned, requests, math.prod(whole) * pattern.itemsize
    )
