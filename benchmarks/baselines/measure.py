"""Sets `halo.build` with no schedule against a baseline, and sums up many such comparisons."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

import halo
from benchmarks import workloads
from benchmarks.baselines.handwritten import CHIP, Operator
from benchmarks.baselines.vendor import Case
from benchmarks.limits import limit_of
from halo import chips

# A larger speed-up over the vendor says more about a slow fallback in its library than about halo.
MOST_SPEED_UP = 10.0


@dataclass(frozen=True)
class AgainstHandwritten:
    name: str
    halo_us: float
    tuned_us: float
    naive_us: float
    knobs: str

    @property
    def over_tuned(self) -> float:
        return self.tuned_us / self.halo_us

    @property
    def over_naive(self) -> float:
        return self.naive_us / self.halo_us


@dataclass(frozen=True)
class AgainstVendor:
    case: Case
    halo_us: float  # Simulated, where the vendor's is measured.
    bound_us: float

    @property
    def speed_up(self) -> float:
        return min(self.case.measured_us / self.halo_us, MOST_SPEED_UP)

    @property
    def most_speed_up(self) -> float:
        return min(self.case.measured_us / self.bound_us, MOST_SPEED_UP)


def against_handwritten(operator: Operator) -> AgainstHandwritten:
    """Raises if either hand-written kernel gives a wrong value."""
    tuned_us, knobs = operator.tuned()
    operator.check(knobs)
    operator.check(operator.naive)
    chosen = " ".join(f"{name}={knobs[name]}" for name, values in operator.grid.items() if len(values) > 1)
    halo_us = operator.halo_profile().time_us
    return AgainstHandwritten(operator.name, halo_us, tuned_us, operator.time_us(operator.naive), chosen)


def against_vendor(case: Case) -> AgainstVendor:
    """With L2 cold, as the vendor's times were measured."""
    outputs, data = case.algorithm()
    profile = halo.build(outputs, chip=CHIP).profile(**data)
    return AgainstVendor(case, profile.time_us, bound_us(case, outputs, profile.pipes["cube"] > 0))


def bound_us(case: Case, outputs: list[halo.Func], uses_cube: bool) -> float:
    """One launch, and then the longer of the bytes at HBM's peak and the operations at the full rate.

    Results that L2 can keep count as free. For products, the second part is the benchmark's own roofline.
    """
    chip = chips.load(CHIP)
    launch_us = chip.launch.base_us + chip.launch.core_start_cycles / chip.clock_mhz
    if uses_cube:
        return launch_us + case.roofline_us
    limit = limit_of(workloads.Case(outputs, {}, dict), chip)
    written = sum(math.prod(each.shape) * np.dtype(each.dtype).itemsize for each in outputs)
    kept = min(written, chip.memories["L2"] * chip.gm.dirty_share)
    return launch_us + max(limit.memory_us * (1 - kept / limit.nbytes), limit.vector_us)


def mean_speed_up(results: Iterable[AgainstVendor]) -> float:
    return statistics.geometric_mean(result.speed_up for result in results)


def by_operator(results: Sequence[AgainstVendor]) -> dict[str, list[AgainstVendor]]:
    groups = defaultdict(list)
    for result in results:
        groups[result.case.operator].append(result)
    return dict(groups)
