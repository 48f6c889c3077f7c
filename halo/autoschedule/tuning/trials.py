"""One measurement, as plain data that can be sent to another process or machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from halo.chips import Chip
from halo.sim.driver import Launch, run_launches


@dataclass(frozen=True)
class Trial:
    """A candidate kernel at one set of sizes.

    Each of `launches` has an `entry` in `source`, its `args` and its `blocks`. An argument is a scalar,
    an array, or an object whose `nbytes` of global memory may hold anything.
    """

    source: str
    launches: Sequence[Launch]
    sizes: Mapping[str, int]
    chip: Chip


def simulate(trial: Trial) -> float:
    """The simulated microseconds, from a cold L2."""
    return run_launches(trial.source, trial.launches, chip=trial.chip, values=False, trace=False).time_us
