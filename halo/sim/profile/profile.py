"""The simulated time of a run, and where it went."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from halo.chips import Chip
from halo.chips.chip import PATHS
from halo.sim.profile.record import PIPES, LaunchRecord, Tensors, read_record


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

    def __init__(self, records: Sequence[LaunchRecord], chip: Chip, source: str, name: str) -> None:
        self._records = tuple(records)
        self._chip = chip
        self._source = source
        self._name = name

    @property
    def time_us(self) -> float:
        """The task duration, launch included, summed over the launches."""
        return sum(record.cycles for record in self._records) / self._chip.clock_mhz

    @property
    def cycles(self) -> int:
        """`time_us` in cycles of the chip's clock."""
        return round(sum(record.cycles for record in self._records))

    @property
    def launches(self) -> int:
        return len(self._records)

    @property
    def blocks(self) -> int:
        """The block count of the widest launch."""
        return max((record.blocks for record in self._records), default=0)

    @property
    def pipes(self) -> dict[str, float]:
        """The share of a core's time for which each pipe is busy, as a mean over the cores.

        A pipe that both kinds of core have counts on the kind where it is busier.
        """
        busy, total = np.zeros(len(PIPES)), 0.0
        for record in self._records:
            rounds = record.blocks / len(np.unique(record.cores["place"]))
            busy += rounds * np.max([side["busy"].mean(axis=0) for side in record.sides()], axis=0)
            total += rounds * record.core_cycles()
        return _shares(busy, total)

    @property
    def bound(self) -> str:
        """The pipe that limits the kernel: the busiest."""
        return _busiest(self.pipes)

    @functools.cached_property
    def cores(self) -> tuple[CoreProfile, ...]:
        """The same figures for each core that was used, with its traffic and bank conflicts."""
        runs = defaultdict(list)
        for record in self._records:
            for name, core in zip(record.core_names(), record.cores, strict=True):
                runs[name].append(core)
        names = sorted(runs, key=lambda name: (name.index("."), name))
        return tuple(_core_profile(name, np.array(runs[name]), self._chip) for name in names)

    def __repr__(self) -> str:
        return f"<Profile of {self._name}: {self.time_us:,.2f} us simulated, bound by {self.bound}>"


def read_profile(
    path: str | os.PathLike[str],
    chip: Chip,
    source: str,
    name: str = "kernel",
    tensors: Sequence[tuple[Tensors, Tensors]] | None = None,
) -> Profile:
    """The profile that the clock saved at `path`. `tensors` has each launch's inputs and outputs."""
    records = read_record(path)
    if tensors is not None:
        records = [
            dataclasses.replace(record, inputs=inputs, outputs=outputs)
            for record, (inputs, outputs) in zip(records, tensors, strict=True)
        ]
    return Profile(records, chip, source, name)


def _shares(busy: np.ndarray, cycles: float) -> dict[str, float]:
    return {
        pipe: min(each / cycles, 1.0) if cycles else 0.0
        for pipe, each in zip(PIPES, busy.tolist(), strict=True)
    }


def _busiest(pipes: Mapping[str, float]) -> str:
    return max(pipes, key=pipes.__getitem__)


def _core_profile(name: str, runs: np.ndarray, chip: Chip) -> CoreProfile:
    cycles = float(np.sum(runs["end"] - runs["start"]))
    pipes = _shares(runs["busy"].sum(axis=0), cycles)
    return CoreProfile(
        name=name,
        time_us=cycles / chip.clock_mhz,
        cycles=round(cycles),
        pipes=pipes,
        bound=_busiest(pipes),
        bytes={path: int(moved) for path, moved in zip(PATHS, runs["bytes"].sum(axis=0), strict=True)},
        l2_hits=int(np.sum(runs["read_hits"] + runs["write_hits"])),
        l2_misses=int(np.sum(runs["read_misses"] + runs["write_misses"])),
        bank_conflicts=round(np.sum(runs["group_conflicts"] + runs["bank_conflicts"])),
    )
