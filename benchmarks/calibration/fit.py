"""Fits the costs that no table gives to the published times, and measures how well the fit carries over.

Errors are logarithms of ratios, and so are the unknowns. Each unknown is drawn weakly towards a first
guess, which is where it stays when no fitted kernel depends on it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.calibration.cases import COUNTED, Case
from benchmarks.calibration.simulate import Timing, simulate
from halo import chips
from halo.chips.parameters import flatten


@dataclass(frozen=True)
class Unknown:
    keys: tuple[str, ...]  # In the chip file. They share one value.
    guess: float  # From the tables of single copies and instructions, the manual, or a round figure.
    doubt: float  # The factor by which the guess may well be wrong.


def _unknown(keys: str, guess: float, doubt: float) -> Unknown:
    return Unknown(tuple(keys.split()), guess, doubt)


UNKNOWNS = (
    _unknown("launch.block_us", 0.03, 1.5),
    _unknown("launch.mixed_us", 0.3, 2),
    _unknown("launch.core_start_cycles", 600, 1.5),
    _unknown("scalar.call_cycles", 5, 1.5),
    _unknown("scalar.count_form_cycles", 5, 1.5),
    _unknown("scalar.ub_load_cycles", 10, 2),
    _unknown("calls.AllocTensor calls.EnQue calls.DeQue calls.FreeTensor", 20, 2),
    _unknown("sync.flag_cycles", 10, 2),
    _unknown("vector.count_form_cycles", 3, 2),
    _unknown("vector.read_write_conflict_cycles", 1, 1.5),
    _unknown("gm.hbm_gb_s", 1700, 1.1),
    _unknown("gm.hbm_queueing", 0.2, 2),
    _unknown("gm.l2_queueing", 0.1, 2),
    _unknown("gm.write_back_factor", 1.2, 1.3),
    _unknown("gm.straddle_bytes", 256, 2),
    _unknown("gm.miss_latency_cycles", 100, 1.5),
    _unknown("gm.queued_latency_cycles", 150, 2),
    _unknown("gm.hbm_collision_factor", 2, 2),
    _unknown("gm.l2_collision_factor", 1.15, 1.2),
    _unknown("gm.port_write_share", 0.8, 1.5),
    _unknown("paths.gm_to_ub.setup_cycles paths.gm_to_l1.setup_cycles paths.gm_to_l1_nz.setup_cycles", 10, 2),
    _unknown("paths.gm_to_ub.miss_request_cycles", 8.7, 1.3),
    _unknown("paths.gm_to_l1.miss_request_cycles paths.gm_to_l1_nz.miss_request_cycles", 6.5, 1.3),
    _unknown("paths.gm_to_l1_nz.hit_request_cycles", 3.7, 1.3),
    _unknown("paths.gm_to_l1_nz.bytes_per_cycle", 135, 1.3),
    _unknown("paths.l0c_to_gm.bytes_per_cycle", 100, 1.3),
)
# The error that a measurement is expected to keep. A pipe's busy time says less than the kernel's.
_SPREAD = {"good": 0.04, "fair": 0.08, "busy": 0.2}
_PROBE = 0.08
_LONGEST_STEP = 0.5
# The one chip whose bandwidths are estimates of its own, which the fit leaves alone.
_OWN_KEYS = {"910B4": ("gm.hbm_gb_s",)}

Report = Callable[[str], None]


def committed() -> np.ndarray:
    """The unknowns as the chip files have them."""
    values = flatten(chips.load("910B2"))
    return np.log([values[unknown.keys[0]] for unknown in UNKNOWNS])


def costs(point: np.ndarray) -> dict[str, float]:
    return {
        key: math.exp(value) for unknown, value in zip(UNKNOWNS, point, strict=True) for key in unknown.keys
    }


def timing(case: Case, point: np.ndarray) -> Timing:
    own = _OWN_KEYS.get(case.chip, ())
    return simulate(case, {key: value for key, value in costs(point).items() if key not in own})


def errors(case: Case, point: np.ndarray) -> np.ndarray:
    """The case's errors, each over its spread."""
    found = timing(case, point)
    busy = [math.log(found.busy_us[pipe] / us) / _SPREAD["busy"] for pipe, us in case.busy_us.items()]
    return np.array([math.log(found.time_us / case.measured_us) / _SPREAD[case.trust], *busy])


def slopes(point: np.ndarray, report: Report) -> dict[str, np.ndarray]:
    """By case, how each of its errors moves with each unknown."""
    found = {}
    for case in COUNTED:
        report(f"probing {case.name}")
        base = errors(case, point)
        found[case.name] = (
            np.array([errors(case, point + step) - base for step in _PROBE * np.eye(len(point))]).T / _PROBE
        )
    return found


def fit(
    cases: Sequence[Case], start: np.ndarray, jacobian: Mapping[str, np.ndarray], steps: int
) -> np.ndarray:
    """Gauss-Newton steps with fixed slopes. An error beyond twice its spread counts less (Huber)."""
    guess = np.log([unknown.guess for unknown in UNKNOWNS])
    pull = 1 / np.log([unknown.doubt for unknown in UNKNOWNS])
    matrix, point = np.concatenate([jacobian[case.name] for case in cases]), start
    for _ in range(steps):
        residuals = np.concatenate([errors(case, point) for case in cases])
        weights = np.sqrt(2 / np.maximum(np.abs(residuals), 2))
        system = np.concatenate([weights[:, None] * matrix, np.diag(pull)])
        step = np.linalg.lstsq(system, -np.concatenate([weights * residuals, pull * (point - guess)]))[0]
        point = point + np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
    return point


def held_out(
    start: np.ndarray, jacobian: Mapping[str, np.ndarray], steps: int, report: Report
) -> dict[str, float]:
    """Each case's simulated time, under costs fitted to the other families alone."""
    times = {}
    for family in dict.fromkeys(case.family for case in COUNTED):
        report(f"fitting without {family}")
        point = fit([case for case in COUNTED if case.family != family], start, jacobian, steps)
        times |= {case.name: timing(case, point).time_us for case in COUNTED if case.family == family}
    return times
