"""Turns the stalls of a run into advice, in terms of the directives that would remove them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from halo.sim.profile import figures
from halo.sim.profile.record import (
    ALL_PIPES,
    CUBE,
    MTE1,
    MTE2,
    OTHER_CORES,
    PIPES,
    SCALAR,
    TITLES,
    VECTOR,
    Kind,
    LaunchRecord,
    Run,
)
from halo.sim.profile.source_map import Loop, SourceMap

# What loses less of the run than this is not worth a change of schedule.
_WORTH = 0.1
_AT_ROOFLINE = 0.8

Finding = tuple[float, str]  # The share of the launch that it costs, and what to say.


@dataclass(frozen=True)
class _Evidence:
    run: Run
    launch: LaunchRecord
    source: SourceMap
    bound: int  # The busiest pipe.
    busy: float  # Its share of the cores' time.
    side: np.ndarray  # The cores on which it is so busy.
    roofline: float  # The share of the roofline that the launch reaches.

    def share(self, cycles: np.ndarray) -> float:
        """The mean of `cycles`, which has a figure for each core, over the time of a core."""
        return float(np.mean(cycles)) / self.launch.core_cycles()

    def worst(self, field: str, among: np.ndarray) -> np.void:
        """The site with the most of `field`, of those where `among` is true."""
        return self.launch.sites[np.argmax(np.where(among, self.launch.sites[field], -1))]

    def loops(self, site: np.void) -> tuple[Loop, ...]:
        return self.source.place(int(site["line"])).loops

    def where(self, site: np.void) -> str:
        stage = self.source.place(int(site["line"])).stage
        return f"line {int(site['line'])}" + (f", in {_quote(stage)}" if stage is not None else "")


def advise(run: Run, source: SourceMap) -> list[str]:
    """What would make the run faster, the largest gain first."""
    findings: list[Finding] = []
    for launch in run.launches:
        evidence = _gather(run, launch, source)
        prefix = f"In {_quote(run.launch_name(launch))}: " if len(run.launches) > 1 else ""
        weight = launch.cycles / run.cycles
        findings += [(loss * weight, prefix + text) for rule in _RULES for loss, text in rule(evidence)]
    findings += _overhead(run)
    worthwhile = [text for loss, text in sorted(findings, reverse=True) if loss >= _WORTH]
    return list(dict.fromkeys(worthwhile)) or [_verdict(run)]


def _gather(run: Run, launch: LaunchRecord, source: SourceMap) -> _Evidence:
    pipes = figures.pipe_shares([launch])
    bound = PIPES.index(figures.busiest(pipes))
    side = max(launch.sides(), key=lambda cores: cores["busy"][:, bound].mean())
    roofline = max(figures.limits(launch, run.chip).values()) / launch.cycles
    return _Evidence(run, launch, source, bound, pipes[PIPES[bound]], side, roofline)


def _quote(name: str) -> str:
    return json.dumps(name, ensure_ascii=not name.isprintable())


def _call(directive: str, loop: Loop, rest: str = "") -> str:
    return f"`s[{_quote(loop.stage)}].{directive}({_quote(loop.name)}{rest})`"


def _waits(e: _Evidence) -> Iterator[Finding]:
    """The busiest pipe sets the time, so only its own waits count."""
    waits = e.side["waits"][:, e.bound].mean(axis=0)
    cause = int(np.argmax(waits))
    sites = e.launch.sites
    if cause == OTHER_CORES or (e.bound == SCALAR and cause == ALL_PIPES):
        return
    site = e.worst("waited", (sites["pipe"] == e.bound) & (sites["kind"] != Kind.CROSS_WAIT))
    # A wait that happens once fills the pipeline, and no buffer would hide it.
    if site["count"] < 2 * len(e.side):
        return
    loss = e.share(waits[cause])
    said = f"{TITLES[e.bound]} waits for {TITLES[cause]} {loss:.0%} of the time"
    if SCALAR in (e.bound, cause):
        yield loss, f"{said} ({e.where(site)}): `vectorize` what is computed one element at a time."
    elif not (loops := e.loops(site)):
        yield loss, f"{said} ({e.where(site)}): give that loop's buffers two copies, as `double_buffer` does."
    elif loops[-1].buffers == 1:
        # A second buffer also hides the latency of copies, which counts as busy time.
        gain = max(loss, min(2 * loss, 1 - e.roofline / _AT_ROOFLINE))
        yield gain, f"{said}: {_call('double_buffer', loops[-1])}."
    else:
        yield (
            loss / 2,
            f"{said}, though {_quote(loops[-1].name)} has {loops[-1].buffers} buffers: `split` it larger.",
        )


def _barriers(e: _Evidence) -> Iterator[Finding]:
    sites = e.launch.sites
    for cause, among, remedy in (
        (ALL_PIPES, sites["pipe"] == ALL_PIPES, "order single pipes with flags, as `double_buffer` does"),
        (
            OTHER_CORES,
            sites["kind"] == Kind.CROSS_WAIT,
            "`double_buffer` the loop that joins them, or even out their work",
        ),
    ):
        site = e.worst("waited", among)
        loss = min(e.share(e.side["waits"][:, SCALAR, cause]), 1 - e.busy)
        if loss > 0 and site["count"] > 2 * len(e.side) and e.busy < 0.7:
            said = f"Issue stops for {TITLES[cause]} and {TITLES[e.bound]} idles {loss:.0%} of the time"
            yield loss, f"{said} ({e.where(site)}): {remedy}."


def _cores(e: _Evidence) -> Iterator[Finding]:
    cycles, room = figures.place_cycles(e.launch), figures.room(e.launch, e.run.chip)
    site = e.worst("count", e.launch.sites["kind"] != Kind.SCALAR)
    loop = next(iter(e.loops(site)), None)
    dispatch = (room - len(cycles)) * e.run.chip.launch.block_us * e.run.chip.clock_mhz
    work = cycles.max() - e.run.chip.launch.core_start_cycles
    idle = (work * (1 - len(cycles) / room) - dispatch) / e.launch.cycles
    if len(cycles) < room:
        said = f"Only {len(cycles)} of {room} cores {'has' if len(cycles) == 1 else 'have'} work"
        if loop and loop.parallel:
            remedy = (
                f"`split` {_quote(loop.name)} finer, make more loops `parallel`, or `rfactor` a reduction"
            )
        else:
            remedy = _call("parallel", loop) if loop else "launch more blocks, as `parallel` does"
        yield min(idle, 1 - e.roofline / _AT_ROOFLINE), f"{said}: {remedy}."
    uneven = (cycles.max() - cycles.mean()) / e.launch.cycles
    said = f"The slowest core takes {cycles.max() / cycles.mean() - 1:.0%} longer than the mean"
    yield min(uneven, 1 - e.roofline), f"{said}: `split` so that the tiles divide evenly among {room} cores."


def _vector(e: _Evidence) -> Iterator[Finding]:
    is_vector = e.launch.sites["kind"] == Kind.VECTOR
    if e.bound != VECTOR:
        return
    conflicts = e.share(e.side["group_conflicts"] + e.side["bank_conflicts"])
    place = e.where(e.worst("conflicts", is_vector))
    remedy = "sources should lie 256 bytes apart modulo 512, with odd block strides; try another `split`"
    yield conflicts, f"UB bank conflicts take {conflicts:.0%} of the time (most at {place}): {remedy}."
    sites = e.launch.sites[is_vector]
    overhead = e.busy - conflicts - e.share(e.side["vector_cycles"].sum(axis=1))
    said = f"Vector instructions average {sites['repeats'].sum() / sites['count'].sum():.1f} repeats"
    remedy = "`split` larger, or `vectorize` more loops"
    yield overhead / 2, f"{said}, so their latency takes {overhead:.0%} of the time: {remedy}."


def _scalar(e: _Evidence) -> Iterator[Finding]:
    if e.bound != SCALAR:
        return
    loss = e.busy - e.run.chip.launch.core_start_cycles / e.launch.core_cycles()
    site = e.worst("issue", e.launch.sites["count"] > 4 * len(e.side))
    if site["count"] <= 4 * len(e.side):
        return
    loops = e.loops(site)
    if site["kind"] in (Kind.SCALAR_LOAD, Kind.SCALAR_STORE):
        remedy = _call("vectorize", loops[-1]) if loops else "`vectorize` that loop"
    else:
        remedy = "`split` larger, so that each instruction does more"
    yield loss, f"The scalar unit is busy {e.busy:.0%} of the time (most at {e.where(site)}): {remedy}."


def _copies(e: _Evidence) -> Iterator[Finding]:
    sites = e.launch.sites
    in_gm = (sites["pipe"] == e.bound) & (sites["kind"] == Kind.COPY) & (sites["requests"] > 0)
    if not in_gm.any():
        return
    site = e.worst("busy", in_gm)
    burst, filled = site["bytes"] / site["repeats"], site["bytes"] / site["requests"] / 512
    loss = min(
        site["busy"] / e.side["busy"][:, e.bound].sum() * e.busy * (1 - filled), 1 - e.roofline / _AT_ROOFLINE
    )
    said = f"{TITLES[e.bound]} moves bursts of {burst:,.0f} bytes ({e.where(site)})"
    if burst < 512:
        yield loss, f"{said}: `split` or `reorder` so that a tile's rows are 512 bytes or more."
    elif site["straddles"] > site["repeats"] / 4:
        yield (
            loss,
            f"{said} that start off 512-byte boundaries: `split` at multiples of that, or into longer rows.",
        )


def _reuse(e: _Evidence) -> Iterator[Finding]:
    cores = e.launch.cores
    moved, again = float(np.sum(cores["hbm_read"] + cores["hbm_written"])), float(cores["hbm_reread"].sum())
    if again:
        loss = again / moved * figures.limits(e.launch, e.run.chip)["HBM"] / e.launch.cycles
        said = f"{again / moved:.0%} of HBM traffic fetches again what L2 had let go"
        yield loss, f"{said}: `reorder` or `compute_at` so that data is reused sooner."
    if e.bound in (MTE1, MTE2) and e.side["cube_cycles"].any() and e.roofline < 0.7:
        cube = e.share(e.side["busy"][:, CUBE])
        said = f"Cube is busy {cube:.0%} of the time and {TITLES[e.bound]} {e.busy:.0%}"
        yield (
            (e.busy - cube) / 2,
            f"{said}: a larger `tile`, or `stage` further out, loads less for each product.",
        )


def _overhead(run: Run) -> Iterator[Finding]:
    start = run.chip.launch.core_start_cycles
    lost = (
        sum(launch.cycles - figures.place_cycles(launch).max() + start for launch in run.launches)
        / run.cycles
    )
    if len(run.launches) > 1:
        remedy = "join stages with `compute_at` or `inline`"
        yield lost, f"Starting {len(run.launches)} launches takes {lost:.0%} of the time: {remedy}."
    elif lost > 0.4:
        remedy = "fuse the kernel with its neighbours, or give `parallel` fewer cores"
        yield lost, f"The launch takes {lost:.0%} of the time: {remedy}."


def _verdict(run: Run) -> str:
    resource, cycles = figures.roofline(run)
    if not run.cycles or cycles / run.cycles < _AT_ROOFLINE:
        return "No single stall costs a tenth of the time."
    less = "moving fewer bytes" if resource in ("HBM", "L2") else "less arithmetic"
    return f"This is near the limit of {resource}: only {less} would gain much."


_RULES: tuple[Callable[[_Evidence], Iterator[Finding]], ...] = (
    _waits,
    _barriers,
    _cores,
    _vector,
    _scalar,
    _copies,
    _reuse,
)
