"""The figures that the summary, the advice and the report all draw on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from halo.chips import Chip
from halo.chips.chip import PATHS
from halo.sim.profile.record import MEMORIES, PIPES, SCALAR, LaunchRecord, Run
from halo.sim.profile.source_map import SourceMap

GM_PATHS = [number for number, path in enumerate(PATHS) if "gm" in path]


def pipe_shares(launches: Sequence[LaunchRecord]) -> dict[str, float]:
    """Each pipe's busy time over a core's time, on the kind of core where the pipe is busier."""
    busy, total = np.zeros(len(PIPES)), 0.0
    for launch in launches:
        rounds = launch.blocks / launch.places()
        busy += rounds * np.max([side["busy"].mean(axis=0) for side in launch.sides()], axis=0)
        total += rounds * launch.core_cycles()
    return shares(busy, total)


def shares(busy: np.ndarray, cycles: float) -> dict[str, float]:
    fractions = np.minimum(busy / cycles, 1.0) if cycles else np.zeros(len(PIPES))
    return dict(zip(PIPES, fractions.tolist(), strict=True))


def busiest(pipes: dict[str, float]) -> str:
    return max(pipes, key=pipes.__getitem__)


def limits(launch: LaunchRecord, chip: Chip) -> dict[str, float]:
    """The cycles that the launch's work would take on each resource of the whole chip, at its peak."""
    cores, per_gb_s = launch.cores, 1e3 / chip.clock_mhz
    return {
        "HBM": float(np.sum(cores["hbm_read"] + cores["hbm_written"])) / (chip.gm.hbm_gb_s * per_gb_s),
        "L2": float(cores["bytes"][:, GM_PATHS].sum()) / (chip.gm.l2_gb_s * per_gb_s),
        "Cube": float(cores["cube_cycles"].sum()) / chip.cube_cores,
        "Vector": float(cores["vector_cycles"].sum()) / chip.vector_cores,
    }


def roofline(run: Run) -> tuple[str, float]:
    """The resource that sets the roofline, and the cycles that the run would take at it."""
    by_resource: dict[str, float] = defaultdict(float)
    for launch in run.launches:
        each = limits(launch, run.chip)
        by_resource[busiest(each)] += max(each.values())
    return (busiest(by_resource), sum(by_resource.values())) if by_resource else ("HBM", 0.0)


def place_cycles(launch: LaunchRecord) -> np.ndarray:
    """For each core, or group of cores that share blocks, the cycles for which it had a block."""
    by_block = launch.cores.reshape(launch.blocks, -1)
    cycles = (by_block["end"] - by_block["start"]).max(axis=1)
    return np.bincount(by_block["place"][:, 0].astype(int), cycles)


def room(launch: LaunchRecord, chip: Chip) -> int:
    """How many blocks of the launch's kind the chip can run side by side."""
    return chip.cube_cores if launch.cubes_per_block else chip.vector_cores


def site_cycles(launch: LaunchRecord) -> np.ndarray:
    """By site and pipe, the busy cycles of a mean core."""
    sites = launch.sites
    cycles = np.zeros((len(sites), len(PIPES) + 1))
    cycles[np.arange(len(sites)), sites["pipe"].astype(int)] = sites["busy"]
    cycles[:, SCALAR] += sites["issue"]
    # A pipe's work is spread over the cores that use the pipe at all.
    users = (launch.cores["busy"] > 0).sum(axis=0) * launch.places() / launch.blocks
    return cycles[:, : len(PIPES)] / np.maximum(users, 1)


def line_cycles(run: Run) -> dict[int, np.ndarray]:
    """By source line, the busy cycles of each pipe of a mean core."""
    lines: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(len(PIPES)))
    for launch in run.launches:
        for line, cycles in zip(launch.sites["line"].tolist(), site_cycles(launch), strict=True):
            lines[int(line)] += cycles
    return dict(lines)


def stage_cycles(run: Run, source: SourceMap) -> dict[str, np.ndarray]:
    """The same by stage, the longest first. Empty for a kernel that names no stages."""
    stages: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(PIPES)))
    for line, cycles in line_cycles(run).items():
        if (stage := source.place(line).stage) is not None:
            stages[stage] += cycles
    return dict(sorted(stages.items(), key=lambda item: -item[1].max()))


@dataclass(frozen=True)
class Region:
    """Bytes of an on-chip memory, and the lines that write them."""

    low: int
    high: int
    lines: tuple[int, ...]


def regions(launch: LaunchRecord) -> dict[str, list[Region]]:
    """By memory, what the launch writes, in order of address. Ranges that overlap make one region."""
    found: dict[str, list[Region]] = defaultdict(list)
    for site in np.sort(launch.sites[launch.sites["high"] > 0], order=["memory", "low"]):
        known = found[str(MEMORIES[int(site["memory"])])]
        region = Region(int(site["low"]), int(site["high"]), (int(site["line"]),))
        if known and region.low < known[-1].high:
            last = known.pop()
            region = Region(
                last.low, max(last.high, region.high), tuple(sorted({*last.lines, *region.lines}))
            )
        known.append(region)
    return dict(found)


def peak_bytes(run: Run) -> dict[str, int]:
    """The most that any launch uses of each on-chip memory."""
    peaks: dict[str, int] = defaultdict(int)
    for launch in run.launches:
        for memory, used in regions(launch).items():
            peaks[memory] = max(peaks[memory], sum(region.high - region.low for region in used))
    return dict(peaks)
