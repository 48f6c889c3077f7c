"""A profile on one screen."""

from __future__ import annotations

import textwrap

import numpy as np

from halo.chips.chip import PATHS
from halo.sim.profile import figures
from halo.sim.profile.advice import advise
from halo.sim.profile.record import TITLES, Run
from halo.sim.profile.source_map import SourceMap

_WIDTH = 80
_MARGIN = 10
_BAR = 20
_MOST_ROWS = 3
_MOST_LAUNCHES = 8


def summary(run: Run) -> str:
    source = SourceMap(run.source)
    lines = textwrap.wrap(headline(run), _WIDTH)
    if not run.launches:
        return "\n".join(lines)
    sections = facts(run) | {"Pipes": _pipes(run), "Launches": _launches(run)} | _hottest(run, source)
    sections["Advice"] = advise(run, source)[:2]
    for title, rows in sections.items():
        wrapped = [line for row in rows for line in _wrap(row)]
        lines += [f"{'' if number else title:{_MARGIN}}{line}" for number, line in enumerate(wrapped)]
    return "\n".join(lines)


def headline(run: Run) -> str:
    time = f"{printable(run.name)} on {run.chip.name}: {run.us(run.cycles):,.2f} us simulated"
    if len(run.launches) == 1:
        blocks = run.launches[0].blocks
        return f"{time} ({run.cycles:,.0f} cycles), {blocks} block{'s' * (blocks != 1)}"
    return f"{time} ({run.cycles:,.0f} cycles), {len(run.launches)} launches"


def facts(run: Run) -> dict[str, list[str]]:
    """The rows that the summary and the report share, by title."""
    resource, cycles = figures.roofline(run)
    peaks = [
        f"{memory} {used / 1024:.3g} of {run.chip.memories[memory] / 1024:g} KiB"
        for memory, used in figures.peak_bytes(run).items()
    ]
    return {
        "Roofline": [
            f"{cycles / run.cycles:.0%}: {resource} at its peak would need {run.us(cycles):,.2f} us"
        ],
        "Balance": [_balance(run)],
        "Bytes": _traffic(run),
        "Memory": [", ".join(peaks) or "none used"],
    }


def printable(name: str, most: int = 32) -> str:
    """A user's name on one short line, with no control characters."""
    text = name if name.isprintable() else ascii(name)[1:-1]
    return text if len(text) <= most else text[: most - 3] + "..."


def size(count: float) -> str:
    for unit, step in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= 0.9995 * step:
            return f"{count / step:.3g} {unit}" if count < 999 * step else f"{count / step:,.0f} {unit}"
    return f"{count:.0f} B"


def path_title(path: str) -> str:
    return path.removesuffix("_nz").upper().replace("_TO_", ">")


def _wrap(row: str) -> list[str]:
    return textwrap.wrap(row, _WIDTH - _MARGIN, subsequent_indent="  ", break_on_hyphens=False)


def _balance(run: Run) -> str:
    launch = max(run.launches, key=lambda each: each.cycles)
    cycles = figures.place_cycles(launch)
    kind = "AI" if len(launch.sides()) > 1 else "Cube" if launch.cubes_per_block else "Vector"
    used = f"{len(cycles)} of {figures.room(launch, run.chip)} {kind} cores"
    times = f"{run.us(cycles.min()):,.2f} to {run.us(cycles.max()):,.2f} us each"
    which = " in the longest launch" if len(run.launches) > 1 else ""
    return f"{cycles.mean() / cycles.max():.0%}{which}: {used}, {times}"


def _traffic(run: Run) -> list[str]:
    moved: dict[str, float] = {}
    for path, count in zip(PATHS, run.total("bytes").tolist(), strict=True):
        moved[path_title(path)] = moved.get(path_title(path), 0) + count
    paths = ", ".join(f"{path} {size(count)}" for path, count in moved.items() if count)
    hits, misses = float(run.total("read_hits")), float(run.total("read_misses"))
    hbm = f"HBM read {size(float(run.total('hbm_read')))}, written {size(float(run.total('hbm_written')))}"
    return [
        paths or "none copied",
        hbm + (f"; {hits / (hits + misses):.0%} of reads hit L2" if hits + misses else ""),
    ]


def _pipes(run: Run) -> list[str]:
    pipes = figures.pipe_shares(run.launches)
    bound = figures.busiest(pipes)
    return [
        f"{pipe:8}{'#' * round(share * _BAR):.<{_BAR}} {share:4.0%}{'  bound' * (pipe == bound)}"
        for pipe, share in pipes.items()
        if share > 0
    ]


def _launches(run: Run) -> list[str]:
    """If there are several: the longest, in the order that they run, and the rest as one."""
    if len(run.launches) == 1:
        return []
    room = len(run.launches) if len(run.launches) <= _MOST_LAUNCHES + 1 else _MOST_LAUNCHES
    longest = sorted(run.launches, key=lambda each: -each.cycles)[:room]
    rows = [
        (printable(run.launch_name(each), 40), each.cycles, figures.busiest(figures.pipe_shares([each])))
        for each in run.launches
        if each in longest
    ]
    if rest := [each.cycles for each in run.launches if each not in longest]:
        rows.append((f"{len(rest)} others", sum(rest), ""))
    width = max(len(name) for name, _, _ in rows)
    return [f"{name:{width}} {run.us(cycles):10,.2f} us  {bound}" for name, cycles, bound in rows]


def _hottest(run: Run, source: SourceMap) -> dict[str, list[str]]:
    """The stages that keep a pipe busy longest or, if the kernel names none, the lines."""
    title, cycles = "Stages", figures.stage_cycles(run, source)
    if not cycles:
        lines = sorted(figures.line_cycles(run).items(), key=lambda item: -item[1].max())
        title, cycles = (
            "Lines",
            {f"{line}: {source.text(line)}": each for line, each in lines[:_MOST_ROWS] if line},
        )
    rows = [(printable(name, 28), _busy(run, each)) for name, each in cycles.items()]
    if len(rows) > _MOST_ROWS + 1:
        rest = list(cycles.values())[_MOST_ROWS:]
        rows[_MOST_ROWS:] = [(f"{len(rest)} others", _busy(run, np.sum(rest, axis=0)))]
    width = max((len(name) for name, _ in rows), default=0)
    return {title: [f"{name:{width}}  {busy}" for name, busy in rows]}


def _busy(run: Run, cycles: np.ndarray) -> str:
    first, second = np.argsort(-cycles, kind="stable")[:2]
    pipes = [first, second] if cycles[second] > cycles[first] / 10 else [first]
    return ", ".join(f"{TITLES[pipe]} {run.us(cycles[pipe]):,.2f} us" for pipe in pipes)
