"""Times a case in the simulator."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.calibration.cases import Case
from halo import chips
from halo.chips.parameters import with_values
from halo.sim.driver import Launch, run_launches
from halo.sim.profile import Profile

KERNELS = Path(__file__).parent / "kernels"


@dataclass(frozen=True)
class Timing:
    time_us: float
    busy_us: Mapping[str, float]  # Means over the Cube cores, or over the Vector cores if there are none.


def run(case: Case, arguments: Sequence[object], costs: Mapping[str, float] | None = None) -> Profile:
    """The profile of the kernel of `case`, on its chip with `costs` in place of the chip's own."""
    file, entry = case.kernel.split(".")
    return run_launches(
        (KERNELS / f"{file}.cpp").read_text(),
        [Launch(entry, list(arguments), blocks=case.blocks, label=case.name)],
        chip=with_values(chips.load(case.chip), costs or {}),
        warm=case.warm,
        values=False,
        auto_sync=True,
        timeout=600,
        trace=False,
    )


def simulate(case: Case, costs: Mapping[str, float] | None = None) -> Timing:
    profile = run(case, case.arguments, costs)
    cores = [core for core in profile.cores if "cube" in core.name] or profile.cores
    time_us = profile.time_us + (case.scale - 1) * max(core.time_us for core in cores)
    if case.less is not None:
        time_us -= run(case, case.less, costs).time_us
    busy_us = {
        pipe: case.scale * statistics.fmean(core.time_us * core.pipes[pipe] for core in cores)
        for pipe in profile.pipes
    }
    return Timing(time_us, busy_us)
