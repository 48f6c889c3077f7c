"""The files of the vendor's cycle simulator: for each AI core a summary, a waveform and its instructions."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from vcd.writer import Variable, VCDWriter

from halo.sim.profile.record import CUBE, FIXPIPE, MTE1, MTE2, MTE3, SCALAR, VECTOR, Run
from halo.sim.profile.timeline import TRACKS, Timeline
from halo.sim.profile.trace import SOURCE_FILE, address

# The pipes of each kind of core, with the name of each one's line in a summary.
_SHARED = {SCALAR: "CCU.scalar_{}_su", MTE2: "mte2_{}_su", MTE3: "mte3_{}_su"}
_COUNTERS = {
    "vec": _SHARED | {VECTOR: "vec_{}"},
    "cub": _SHARED | {MTE1: "mte1_{}_su", CUBE: "cube.cube_{}_mac", FIXPIPE: "fixp_{}_su"},
}


def dumps(run: Run, timeline: Timeline) -> Iterator[tuple[str, str]]:
    """The name and text of each file."""
    runs = run.runs_by_core()
    groups: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for number, name in enumerate(timeline.cores):
        group, part = name.split(".")
        groups[group][part] = slices = timeline.slices[timeline.slices["core"] == number]
        yield f"{name}.instr_log.dump", _instructions(timeline, slices)
    for group, parts in groups.items():
        yield (
            f"{group}_summary_log",
            "\n".join(_summary(run, part, runs[f"{group}.{part}"]) for part in parts),
        )
        yield f"{group}_wave.vcd", _wave(run, timeline, group, parts)


def _instructions(timeline: Timeline, slices: np.ndarray) -> str:
    lines = []
    for start, pipe, number, amount in slices[["start", "pipe", "site", "amount"]].tolist():
        site = timeline.sites[number]
        lines.append(
            f"[info] [{round(start):08d}] (PC: {address(number)}) {TRACKS[pipe]} : (Binary: 0x00000000) "
            f"{site.name} {site.detail(amount)} @ {SOURCE_FILE}:{site.line}\n"
        )
    return "".join(lines)


def _summary(run: Run, part: str, blocks: np.ndarray) -> str:
    busy = blocks["busy"].sum(axis=0)
    lines = [
        f"[{part}]",
        f"kernal total ticks : {np.sum(blocks['end'] - blocks['start']):.0f}",  # The vendor's spelling.
        f"system total ticks : {run.cycles:.0f}",
        *(f"{name.format(part)}_busy_cycle | {busy[pipe]:.0f}" for pipe, name in _COUNTERS[part[:3]].items()),
    ]
    return "\n".join(lines) + "\n"


def _wave(run: Run, timeline: Timeline, group: str, parts: dict[str, np.ndarray]) -> str:
    """A signal for each pipe, high while the pipe works."""
    text, picoseconds = io.StringIO(), 1e6 / run.chip.clock_mhz
    writer = VCDWriter(text, timescale="1 ps", date="", comment=f"Simulated by halo, for {run.chip.name}")
    signals: list[Variable] = []
    changes = []
    for part, slices in parts.items():
        for pipe in sorted(_COUNTERS[part[:3]]):
            edges = _edges(slices[slices["works"] & (slices["pipe"] == pipe)])
            changes += [(time, len(signals), 1 - number % 2) for number, time in enumerate(edges.tolist())]
            signals.append(writer.register_var((group, part), TRACKS[pipe], "wire", size=1, init=0))
    for time, signal, level in sorted(changes):
        writer.change(signals[signal], round(time * picoseconds), level)
    last = max((time for time, _, _ in changes), default=0)
    writer.close(round(max(last, timeline.until) * picoseconds))
    return text.getvalue()


def _edges(slices: np.ndarray) -> np.ndarray:
    """The cycles at which a pipe starts and stops work, in turn."""
    starts, ends = np.rint(slices["start"]), np.rint(slices["start"] + slices["duration"])
    starts, ends = starts[ends > starts], np.maximum.accumulate(ends[ends > starts])
    gaps = starts[1:] > ends[:-1]
    return np.sort(np.concatenate([starts[:1], starts[1:][gaps], ends[:-1][gaps], ends[-1:]]))
