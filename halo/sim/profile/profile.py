"""The simulated time of a run, and where it went."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from halo.chips import Chip
from halo.chips.chip import PATHS
from halo.sim.profile import figures
from halo.sim.profile.record import Run, Shapes, read_record
from halo.sim.profile.summary import headline, summary


@dataclass(frozen=True)
class CoreProfile:
    """What one core did, over all the blocks and launches that it ran."""

    name: str  # Such as "core3.veccore1" or "core3.cubecore0".
    time_us: float
    cycles: int
    pipes: Mapping[str, float]  # The share of `cycles` for which each pipe was busy.
    bound: str
    bytes: Mapping[str, int]  # By path, such as "gm_to_ub".
    l2_hits: int  # Requests, of 128 to 512 bytes each.
    l2_misses: int
    bank_conflicts: int  # Cycles that the Vector pipe lost.


class Profile:
    """The simulated time of a run. Print it for a summary, or `save` it for the details."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def time_us(self) -> float:
        """The task duration, launch included, summed over the launches."""
        return self._run.us(self._run.cycles)

    @property
    def cycles(self) -> int:
        """`time_us` in cycles of the chip's clock."""
        return round(self._run.cycles)

    @property
    def launches(self) -> int:
        return len(self._run.launches)

    @property
    def blocks(self) -> int:
        """The block count of the widest launch."""
        return max((launch.blocks for launch in self._run.launches), default=0)

    @property
    def pipes(self) -> dict[str, float]:
        """The share of a core's time for which each pipe is busy, as a mean over the cores.

        A pipe that both kinds of core have counts on the kind where it is busier.
        """
        return figures.pipe_shares(self._run.launches)

    @property
    def bound(self) -> str:
        """The pipe that limits the kernel: the busiest."""
        return figures.busiest(self.pipes)

    @functools.cached_property
    def cores(self) -> tuple[CoreProfile, ...]:
        """The same figures for each core that was used, with its traffic and bank conflicts."""
        return tuple(
            _core_profile(name, runs, self._run.chip) for name, runs in self._run.runs_by_core().items()
        )

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes the vendor's CSV files, a trace, waveforms and report.html into `folder`, and returns it."""
        from halo.sim.profile.files import save  # Few runs are saved, and every run imports this module.

        return save(self._run, folder)

    def _repr_html_(self) -> str:
        from halo.sim.profile.report import notebook_frame

        return notebook_frame(self._run)

    def __str__(self) -> str:
        return summary(self._run)

    def __repr__(self) -> str:
        return f"<Profile of {headline(self._run)}, bound by {self.bound}>"


def read_profile(
    path: str | os.PathLike[str],
    chip: Chip,
    source: str,
    name: str = "kernel",
    tensors: Sequence[tuple[Shapes, Shapes]] | None = None,
) -> Profile:
    """The profile that the clock saved at `path`. `tensors` has each launch's inputs and outputs."""
    records = read_record(path)
    if tensors is not None:
        records = [
            dataclasses.replace(record, inputs=inputs, outputs=outputs)
            for record, (inputs, outputs) in zip(records, tensors, strict=True)
        ]
    return Profile(Run(name, chip, source, tuple(records)))


def _core_profile(name: str, runs: np.ndarray, chip: Chip) -> CoreProfile:
    cycles = float(np.sum(runs["end"] - runs["start"]))
    pipes = figures.shares(runs["busy"].sum(axis=0), cycles)
    return CoreProfile(
        name=name,
        time_us=cycles / chip.clock_mhz,
        cycles=round(cycles),
        pipes=pipes,
        bound=figures.busiest(pipes),
        bytes={path: int(moved) for path, moved in zip(PATHS, runs["bytes"].sum(axis=0), strict=True)},
        l2_hits=int(np.sum(runs["read_hits"] + runs["write_hits"])),
        l2_misses=int(np.sum(runs["read_misses"] + runs["write_misses"])),
        bank_conflicts=round(np.sum(runs["group_conflicts"] + runs["bank_conflicts"])),
    )
