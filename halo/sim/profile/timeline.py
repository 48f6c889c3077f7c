"""The events of all launches on one clock, by core and pipe."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from halo.sim.profile.record import ALL_PIPES, SCALAR, SCALAR_RUN, TITLES, Kind, Run

# The vendor's names, by pipe.
TRACKS = ("SCALAR", "VECTOR", "CUBE", "MTE1", "MTE2", "MTE3", "FIXP")
SLICE = np.dtype(
    [
        ("start", "f8"),
        ("duration", "f8"),
        ("core", "i4"),
        ("pipe", "i4"),
        ("site", "i4"),
        ("amount", "i8"),
        ("works", "?"),
    ]
)
_UNITS = {Kind.VECTOR: "repeats", Kind.COPY: "bytes", Kind.MMAD: "products"}


@dataclass(frozen=True)
class Site:
    """What the slices of one kind of instruction on one line have in common."""

    name: str
    line: int
    kind: Kind
    pipe: int
    peer: int

    def detail(self, amount: int) -> str:
        if self.kind in _UNITS:
            return f"{amount} {_UNITS[self.kind]}"
        if self.kind in (Kind.SET_FLAG, Kind.WAIT_FLAG):
            source, target = (self.pipe, self.peer) if self.kind == Kind.SET_FLAG else (self.peer, self.pipe)
            return f"{TITLES[source]} to {TITLES[target]}, id {amount}"
        return f"id {amount}" if self.kind in (Kind.CROSS_SET, Kind.CROSS_WAIT) else ""


@dataclass(frozen=True, eq=False)
class Timeline:
    cores: list[str]
    sites: list[Site]
    slices: np.ndarray  # SLICE, by start. One that does no work is a flag, a barrier or a wait.
    until: float  # The cycle up to which nothing is missing.
    is_whole: bool


def timeline(run: Run, most: int) -> Timeline:
    """The first `most` events of the run."""
    cores = list(run.runs_by_core())
    numbers = {name: number for number, name in enumerate(cores)}
    sites: list[Site] = []
    parts, origin, until = [np.empty(0, SLICE)], 0.0, run.cycles
    for launch in run.launches:
        # The scalar unit's own work has a site for each line, and one for a core's start.
        lines = [*launch.sites["line"].astype(int).tolist(), 0]
        known = [_site(name, site) for name, site in zip(launch.site_names, launch.sites, strict=True)]
        known += [Site("scalar", line, Kind.SCALAR, SCALAR, SCALAR) for line in lines]
        part = _slices(launch.events, known, len(launch.sites))
        part["core"] = np.array([numbers[name] for name in launch.core_names()])[launch.events["core"]]
        part["start"] += origin
        part["site"] += len(sites)
        parts.append(part)
        sites += known
        if launch.traced_until is not None:
            until = min(until, origin + launch.traced_until)
        origin += launch.cycles
    slices = np.concatenate(parts)
    slices = slices[np.argsort(slices["start"], kind="stable")]
    if len(slices) > most:
        until = min(until, float(slices["start"][most]))
    return Timeline(cores, sites, slices[:most], until, until == run.cycles)


def _site(name: str, site: np.void) -> Site:
    kind, pipe = Kind(int(site["kind"])), int(site["pipe"])
    on_scalar_unit = pipe == ALL_PIPES or kind in (Kind.CROSS_WAIT, Kind.SCALAR_LOAD)
    return Site(name, int(site["line"]), kind, SCALAR if on_scalar_unit else pipe, int(site["peer"]))


def _slices(events: np.ndarray, sites: list[Site], first_scalar: int) -> np.ndarray:
    slices = np.zeros(len(events), SLICE)
    for field in ("start", "duration", "amount"):
        slices[field] = events[field]
    site = np.minimum(events["site"], first_scalar).astype(int)
    is_scalar = events["amount"] == SCALAR_RUN
    slices["site"] = site + first_scalar * is_scalar
    slices["pipe"] = np.array([each.pipe for each in sites])[slices["site"]]
    slices["works"] = is_scalar | np.array([each.kind in _UNITS for each in sites])[slices["site"]]
    return slices
