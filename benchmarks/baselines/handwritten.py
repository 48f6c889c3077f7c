"""Hand-written Ascend C for the operators of algorithms.py, in a tuned and a naive form.

Both forms are one source with different constants. The tuned one is the fastest of a grid of tile
sizes, buffer counts, block counts and cache hints, found afresh on each run. The naive one uses every
core and the Vector or Cube unit, with one modest tile, one buffer, and no thought for banks or L2.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import halo
from benchmarks.baselines import algorithms
from benchmarks.baselines.algorithms import Algorithm
from halo.check import random_arguments, verify
from halo.lang.pipeline import Pipeline
from halo.sim import KernelFault
from halo.sim.driver import Launch, Scratch, run_launches

KERNELS = Path(__file__).parent / "kernels"
CHIP = "910B2"

Knobs = Mapping[str, int]


@dataclass(frozen=True)
class Operator:
    name: str
    define: Callable[..., Algorithm]  # Its name is that of the kernel and its file.
    sizes: Knobs
    small: Knobs  # Sizes at which values are quick to check, with several tiles for each block.
    grid: Mapping[str, Sequence[int]]
    naive: Knobs

    def source(self, constants: Knobs) -> str:
        """One file: the constants, then the kernel with its local headers in place."""
        names = ("k" + name.title().replace("_", "") for name in constants)
        head = "".join(
            f"constexpr unsigned {name} = {value};\n"
            for name, value in zip(names, constants.values(), strict=True)
        )
        text = (KERNELS / f"{self.define.__name__}.cpp").read_text()
        return head + re.sub(
            r'#include "(common|rows)\.h"', lambda found: (KERNELS / f"{found[1]}.h").read_text(), text
        )

    def index_data(self) -> dict[str, np.ndarray]:
        """The inputs that addresses depend on."""
        inputs, _ = self.define(**self.sizes)
        random = np.random.default_rng(0)
        return {
            x.name: random.integers(0, self.sizes["words"], x.shape, "int32")
            for x in inputs
            if x.dtype == "int32"
        }

    def time_us(self, knobs: Knobs) -> float:
        inputs, outputs = self.define(**self.sizes)
        data = self.index_data()
        memory = [data.get(x.name, Scratch(_bytes(x))) for x in [*inputs, *outputs]]
        return self._run({**self.sizes, **knobs}, memory, values=False).time_us

    def tuned(self) -> tuple[float, Knobs]:
        """The best time on the grid, and its knobs."""
        return min(self._trials(), key=lambda trial: trial[0])

    def check(self, knobs: Knobs) -> None:
        """Raises unless the kernel is free of faults and agrees with the reference, at the small sizes."""
        inputs, outputs = self.define(**self.small)

        def run(**arguments: np.ndarray) -> tuple[np.ndarray, ...]:
            results = tuple(np.zeros(y.shape, y.dtype) for y in outputs)
            self._run(
                {**self.small, **knobs, "blocks": 3},
                [*(arguments[x.name] for x in inputs), *results],
                values=True,
            )
            return results

        pipeline = Pipeline.of(outputs)
        verify(pipeline, run, random_arguments(pipeline, {}))

    def halo_profile(self) -> halo.sim.Profile:
        return halo.build(self.define(**self.sizes)[1], chip=CHIP).profile(**self.index_data())

    def _trials(self) -> Iterator[tuple[float, Knobs]]:
        for values in itertools.product(*self.grid.values()):
            knobs = {**self.naive, **dict(zip(self.grid, values, strict=True))}
            try:
                yield self.time_us(knobs), knobs
            except KernelFault as fault:
                # These are how a kernel refuses tiles that do not fit.
                if fault.kind not in ("crash", "capacity") and "static assertion" not in str(fault):
                    raise

    def _run(self, constants: Knobs, memory: list[Any], *, values: bool) -> halo.sim.Profile:
        launch = Launch(self.define.__name__, memory, blocks=constants["blocks"], label=self.name)
        return run_launches(
            self.source(constants), [launch], chip=CHIP, warm=False, values=values, auto_sync=True
        )


def _bytes(tensor: halo.Input | halo.Func) -> int:
    return math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize


def _vector(
    define: Callable[..., Algorithm],
    sizes: Knobs,
    small: Knobs,
    naive: Knobs,
    name: str = "",
    **grid: Sequence[int],
) -> Operator:
    grid = {"buffers": (2, 3), "bypass": (0, 1), "avoid_conflicts": (1,)} | grid
    naive = {"blocks": 48, "buffers": 1, "bypass": 0, "avoid_conflicts": 0, **naive}
    return Operator(name or define.__name__, define, sizes, {**sizes, **small}, grid, naive)


def _rows(define: Callable[..., Algorithm], height: int, width: int, *rows: int) -> Operator:
    return _vector(
        define, {"height": height, "width": width}, {"height": 16 * max(rows)}, {"rows": 1}, rows=rows
    )


def _matmul(name: str, m: int, n: int, k: int, **grid: Sequence[int]) -> Operator:
    naive = {
        "blocks": 24,
        "buffers": 1,
        "tile_m": min(m, 128),
        "tile_n": 128,
        "slab": 128,
        "step": 128,
        "band": 1,
        "rotate": 0,
    }
    small = {"m": min(m, 400), "n": 624, "k": 1024}
    return Operator(name, algorithms.matmul, {"m": m, "n": n, "k": k}, small, grid, naive)


OPERATORS = (
    _vector(
        algorithms.add, {"count": 8192 * 8192}, {"count": 200_000}, {"tile": 2048}, tile=(4096, 8192, 16128)
    ),
    _vector(
        algorithms.gelu, {"count": 4096 * 3072}, {"count": 122_880}, {"tile": 2048}, tile=(4096, 6144, 8192)
    ),
    _rows(algorithms.swiglu, 4096, 4096, 1, 2),
    _rows(algorithms.rms_norm, 8192, 4096, 1, 2),
    _vector(
        algorithms.rms_norm,
        {"height": 16, "width": 4096},
        {},
        {"rows": 1, "blocks": 16},
        "rms_norm_decode",
        blocks=(4, 8, 16),
        rows=(1, 2),
        buffers=(2,),
        bypass=(0,),
    ),
    _rows(algorithms.add_rms_norm, 8192, 2048, 1, 2),
    _rows(algorithms.layer_norm, 16384, 1024, 4, 8),
    _rows(algorithms.softmax, 16384, 1024, 4, 8, 16),
    _rows(algorithms.dynamic_quant, 4096, 4096, 1, 2),
    _rows(algorithms.column_sum, 16384, 1024, 4, 8, 16),
    _vector(
        algorithms.transpose,
        {"height": 4096, "width": 4096},
        {"height": 512, "width": 768},
        {"rows": 64, "columns": 64},
        rows=(64, 128, 256),
        columns=(64, 128, 256),
        bypass=(0,),
    ),
    _vector(algorithms.rope, {"height": 4096, "heads": 32}, {"height": 24}, {"rows": 1}, rows=(1, 2)),
    _vector(
        algorithms.embedding,
        {"height": 8192, "width": 4096, "words": 32000},
        {"height": 80, "words": 50},
        {"rows": 1},
        rows=(1, 4, 8),
    ),
    _matmul(
        "matmul_4096",
        4096,
        4096,
        4096,
        tile_n=(256,),
        slab=(128, 256),
        step=(64,),
        buffers=(2, 4),
        band=(4, 8),
        rotate=(0, 1),
    ),
    _matmul(
        "matmul_1024",
        1024,
        1024,
        1024,
        tile_n=(128, 176, 256),
        slab=(128, 256),
        step=(64,),
        buffers=(2, 3),
        rotate=(0, 1),
    ),
    _matmul(
        "matmul_decode", 16, 4096, 7168, tile_n=(96, 176, 256), slab=(256, 512), step=(64,), buffers=(2, 4)
    ),
)
