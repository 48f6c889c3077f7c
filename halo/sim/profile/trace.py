"""A timeline in the Chrome trace format of `msprof op simulator`, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator

import numpy as np

from halo.sim.profile.record import Kind, Run
from halo.sim.profile.source_map import SourceMap
from halo.sim.profile.timeline import TRACKS, Site, Timeline

SOURCE_FILE = "kernel.cpp"
_COLOURS = (
    "startup",
    "cq_build_failed",
    "background_memory_dump",
    "thread_state_running",
    "thread_state_iowait",
    "rail_response",
    "thread_state_unknown",
)
_WAIT_COLOUR = "thread_state_sleeping"
_FIRST_ADDRESS = 0x10000000


def address(site: int) -> str:
    """There is no machine code, so each kind of instruction on each line stands for one address."""
    return f"0x{_FIRST_ADDRESS + 4 * site:08x}"


def trace_json(run: Run, timeline: Timeline) -> Iterator[str]:
    """The file's text, in pieces. A process is a core, and a thread a pipe."""
    head = {"profilingType": "op", "displayTimeUnit": "ns", "schemaVersion": 2}
    notes = {"simulated": True, "chip": run.chip.name, "complete_until_us": run.us(timeline.until)}
    yield json.dumps(head | {"otherData": notes})[:-1] + ', "traceEvents": [\n'
    for number, event in enumerate(_events(run, timeline)):
        yield ",\n" + event if number else event
    yield "\n]}\n"


def _events(run: Run, timeline: Timeline) -> Iterator[str]:
    yield from map(json.dumps, _track_names(timeline))
    source = SourceMap(run.source)
    openings = [_opening(number, site, source) for number, site in enumerate(timeline.sites)]
    slices = timeline.slices
    # Whole nanoseconds, rounded at both ends, so that neighbours never seem to overlap.
    starts = _nanoseconds(run, slices["start"])
    ends = _ends(slices, starts, _nanoseconds(run, slices["start"] + slices["duration"]))
    flag = run.chip.sync.flag_cycles * 1e3 / run.chip.clock_mhz
    rows = zip(
        starts.tolist(), ends.tolist(), slices[["core", "pipe", "site", "amount"]].tolist(), strict=True
    )
    sets: dict[tuple[int, int, int, int], int] = {}
    for number, (start, end, (core, pipe, index, amount)) in enumerate(rows):
        site, track = timeline.sites[index], f'"pid":{core + 1},"tid":{_thread(core, pipe)}'
        times = f'"ts":{start / 1e3},"dur":{(end - start) / 1e3}'
        yield f'{openings[index]}{site.detail(amount)}"}},{times},{track}}}'
        if site.kind == Kind.WAIT_FLAG and end - start > flag + 1:
            sets[core, site.peer, pipe, amount] = end
        elif site.kind == Kind.SET_FLAG and (woken := sets.pop((core, pipe, site.peer, amount), -1)) >= start:
            arrow = (
                f'{{"name":"flow","cat":"{TRACKS[pipe]}To{TRACKS[site.peer]}","id":{number},"pid":{core + 1}'
            )
            yield f'{arrow},"ph":"s","ts":{start / 1e3},"tid":{_thread(core, pipe)}}}'
            yield f'{arrow},"ph":"f","bp":"e","ts":{(woken - 1) / 1e3},"tid":{_thread(core, site.peer)}}}'


def _nanoseconds(run: Run, cycles: np.ndarray) -> np.ndarray:
    return np.rint(cycles * 1e3 / run.chip.clock_mhz).astype(np.int64)


def _ends(slices: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """`ends`, cut back where the rounding of a duration carries one past the next start on its track."""
    track = slices["core"] * len(TRACKS) + slices["pipe"]
    order = np.argsort(track, kind="stable")
    before, after = order[:-1], order[1:]
    follows = track[before] == track[after]
    ends[before[follows]] = np.minimum(ends[before[follows]], starts[after[follows]])
    return ends


def _thread(core: int, pipe: int) -> int:
    # Perfetto needs thread ids that are unique in the whole trace, and unlike every process id.
    return 10_000 + core * 10 + pipe


def _opening(number: int, site: Site, source: SourceMap) -> str:
    """A slice's text up to its `detail`."""
    is_wait = site.kind in (Kind.WAIT_FLAG, Kind.CROSS_WAIT, Kind.BARRIER, Kind.SCALAR_LOAD)
    arguments = {"pc_addr": address(number), "code": f"{SOURCE_FILE}:{site.line}"}
    if (stage := source.place(site.line).stage) is not None:
        arguments["stage"] = stage
    event = {"name": site.name, "cname": _WAIT_COLOUR if is_wait else _COLOURS[site.pipe], "ph": "X"}
    return json.dumps(event | {"args": arguments | {"detail": ""}}, separators=(",", ":"))[:-3]


def _track_names(timeline: Timeline) -> Iterator[dict[str, object]]:
    def note(name: str, core: int, thread: int, /, **arguments: object) -> dict[str, object]:
        return {"name": name, "ph": "M", "pid": core + 1, "tid": thread, "args": arguments}

    for core, name in enumerate(timeline.cores):
        yield note("process_name", core, 0, name=name)
        yield note("process_sort_index", core, 0, sort_index=core)
    for track in np.unique(timeline.slices["core"] * len(TRACKS) + timeline.slices["pipe"]).tolist():
        core, pipe = divmod(track, len(TRACKS))
        yield note("thread_name", core, _thread(core, pipe), name=TRACKS[pipe])
        yield note("thread_sort_index", core, _thread(core, pipe), sort_index=pipe)
