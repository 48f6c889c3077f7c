"""What goes to the clock and what comes back. The layouts are those of runtime/timing/record.h."""

from __future__ import annotations

import enum
import functools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from halo.chips import Chip
from halo.chips.chip import PATHS
from halo.chips.parameters import flatten
from halo.errors import InternalError

TRACE_LIMIT = 2_000_000
PIPES = ("scalar", "vector", "cube", "mte1", "mte2", "mte3", "fixpipe")
SCALAR, VECTOR, CUBE, MTE1, MTE2, MTE3, FIXPIPE, ALL_PIPES, OTHER_CORES = range(9)
# By pipe, then the two other things that one can wait for.
TITLES = ("Scalar", "Vector", "Cube", "MTE1", "MTE2", "MTE3", "Fixpipe", "all pipes", "other cores")
MEMORIES = (None, "GM", "UB", "L1", "L0A", "L0B", "L0C", "BT", "FB")
SCALAR_RUN = 0xFFFFFFFF  # An event's amount, when it is a stretch of the scalar unit's own work.
_VERSION = 1

Shapes = Sequence[tuple[Sequence[int], str]]  # Shapes and type names.


class Kind(enum.IntEnum):
    VECTOR = 0
    COPY = 1
    MMAD = 2
    SET_FLAG = 3
    WAIT_FLAG = 4
    BARRIER = 5
    CROSS_SET = 6
    CROSS_WAIT = 7
    SCALAR_LOAD = 8
    SCALAR_STORE = 9
    SCALAR = 10


def _doubles(names: str, *shape: int) -> list[tuple[str, str, tuple[int, ...]]]:
    return [(name, "f8", shape) for name in names.split()]


CORE = np.dtype(
    _doubles("block part place start end")
    + _doubles("busy instructions", len(PIPES))
    + _doubles("waits", len(PIPES), len(TITLES))
    + _doubles("queue_full", len(PIPES))
    + _doubles("bytes", len(PATHS))
    + _doubles("read_hits read_misses write_hits write_misses hbm_read hbm_written hbm_reread")
    + _doubles("group_conflicts bank_conflicts")
    + _doubles("vector_cycles", 4)
    + _doubles("vector_lanes ub_read ub_written scalar_read scalar_written")
    + _doubles("cube_cycles cube_instructions", 2)
    + _doubles("multiply_adds l0a_read l0b_read l0c_read l0c_written")
)
SITE = np.dtype(
    _doubles("line kind pipe peer memory low high count busy waited issue")
    + _doubles("repeats bytes requests straddles conflicts")
)
EVENT = np.dtype([("start", "f8"), ("duration", "f4"), ("site", "u4"), ("core", "u4"), ("amount", "u4")])


@dataclass(frozen=True, eq=False)
class LaunchRecord:
    """One launch. Times are cycles from its start."""

    label: str
    blocks: int
    cubes_per_block: int
    vectors_per_block: int
    mixed: bool
    cycles: float
    traced_until: float | None  # Events that start from here on may be missing.
    cores: np.ndarray  # CORE, for each core of each block.
    sites: np.ndarray  # SITE, for each kind of instruction on each line.
    site_names: Sequence[str]
    events: np.ndarray  # EVENT
    inputs: Shapes = ()
    outputs: Shapes = ()

    def sides(self) -> list[np.ndarray]:
        """The records of the Cube cores and those of the Vector cores, if the launch has any."""
        is_cube = self.cores["part"] == 0
        return [side for side in (self.cores[is_cube], self.cores[~is_cube]) if len(side)]

    def core_cycles(self) -> float:
        """The mean time of a block, on the kind of core where that is longer."""
        return max((float(np.mean(side["end"] - side["start"])) for side in self.sides()), default=0.0)

    def places(self) -> int:
        """How many blocks ran side by side."""
        return min(self.blocks, int(self.cores["place"].max()) + 1)

    def core_names(self) -> list[str]:
        """For each of `cores`, the core that ran it, as the vendor's simulator names it."""
        places, parts = self.cores["place"].astype(int), self.cores["part"].astype(int)
        if not self.cubes_per_block and self.vectors_per_block == 1:
            places, parts = places // 2, 1 + places % 2
        kinds = ("cubecore0", "veccore0", "veccore1")
        return [f"core{place}.{kinds[part]}" for place, part in zip(places, parts, strict=True)]


@dataclass(frozen=True, eq=False)
class Run:
    """All that is known about the launches of one kernel."""

    name: str
    chip: Chip
    source: str
    launches: Sequence[LaunchRecord]

    @property
    def cycles(self) -> float:
        return sum(launch.cycles for launch in self.launches)

    def us(self, cycles: float) -> float:
        return float(cycles / self.chip.clock_mhz)

    def total(self, counter: str) -> np.ndarray:
        """A field of CORE, summed over all cores and launches."""
        return sum(
            (launch.cores[counter].sum(axis=0) for launch in self.launches), np.zeros(CORE[counter].shape)
        )

    def runs_by_core(self) -> dict[str, np.ndarray]:
        """For each core in order, the CORE records of the blocks that it ran."""
        runs = defaultdict(list)
        for launch in self.launches:
            for name, core in zip(launch.core_names(), launch.cores, strict=True):
                runs[name].append(core)
        return {name: np.array(runs[name]) for name in sorted(runs, key=lambda name: (name.index("."), name))}

    def launch_name(self, launch: LaunchRecord) -> str:
        return launch.label or self.name


@functools.lru_cache(maxsize=16)
def clock_parameters(chip: Chip, trace_limit: int = TRACE_LIMIT) -> str:
    """The text that the clock is built from. It keeps the first `trace_limit` events of a run."""
    values = flatten(chip) | {"trace_limit": trace_limit}
    return "".join(f"{key} {value!r}\n" for key, value in values.items())


def read_record(path: str | os.PathLike[str]) -> list[LaunchRecord]:
    """The launches in a file that the clock saved."""
    sections = _sections(memoryview(Path(path).read_bytes()))
    try:
        version, count = np.frombuffer(next(sections))
        if version != _VERSION:
            raise ValueError(f"it has version {version:g}, not {_VERSION}")
        return [_launch(sections) for _ in range(int(count))]
    except (ValueError, StopIteration) as error:
        raise InternalError("The clock's record cannot be read", str(error) or "It ends early.") from error


def _sections(data: memoryview) -> Iterator[memoryview]:
    while data:
        end = 8 + int.from_bytes(data[:8], "little")
        if end > len(data):
            return
        yield data[8:end]
        data = data[end:]


def _launch(sections: Iterator[memoryview]) -> LaunchRecord:
    blocks, cubes, vectors, mixed, cycles, traced_until = np.frombuffer(next(sections)).tolist()
    label, names = (str(next(sections), "utf-8", "replace") for _ in range(2))
    return LaunchRecord(
        label=label,
        blocks=int(blocks),
        cubes_per_block=int(cubes),
        vectors_per_block=int(vectors),
        mixed=bool(mixed),
        cycles=cycles,
        traced_until=traced_until if traced_until >= 0 else None,
        site_names=names.split("\n")[:-1],
        cores=np.frombuffer(next(sections), CORE).copy(),
        sites=np.frombuffer(next(sections), SITE).copy(),
        events=np.frombuffer(next(sections), EVENT),
    )
