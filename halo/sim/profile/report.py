"""One HTML page that needs nothing else: summary, timeline, roofline, memory map and annotated source."""

from __future__ import annotations

import base64
import json
import string
import zlib
from collections import Counter
from html import escape
from pathlib import Path

import numpy as np

from halo.sim.profile import figures
from halo.sim.profile.advice import advise
from halo.sim.profile.charts import memory_map, roofline_chart
from halo.sim.profile.record import PIPES, TITLES, TRACE_LIMIT, Kind, Run
from halo.sim.profile.source_map import SourceMap
from halo.sim.profile.summary import facts, headline
from halo.sim.profile.timeline import Timeline, timeline

_PAGE = Path(__file__).with_name("page")
# A notebook keeps its outputs in its own file.
_NOTEBOOK_SLICES = 100_000
_TICKS_PER_CYCLE = 4


def report(run: Run, most_slices: int = TRACE_LIMIT) -> str:
    source, events = SourceMap(run.source), timeline(run, most_slices)
    cut = (
        f"Only the first {run.us(events.until):,.1f} us are complete. The other figures cover the whole run."
    )
    return string.Template(_asset("report.html")).substitute(
        title=escape(headline(run)),
        style=_asset("report.css"),
        facts=_facts(run, source) if run.launches else "",
        pipes=_pipes(run),
        cut="" if events.is_whole else cut,
        roofline=roofline_chart(run),
        memory=memory_map(run, source),
        stages=_stages(run, source),
        source=_source(run, source),
        # Inside a script element, only "<" can end the text early.
        data=json.dumps(_timeline_data(run, events)).replace("<", "\\u003c"),
        script=_asset("timeline.js"),
    )


def notebook_frame(run: Run) -> str:
    """The report in a frame, which keeps its style and script apart from the notebook's."""
    page = escape(report(run, _NOTEBOOK_SLICES))
    return (
        f'<iframe sandbox="allow-scripts" style="width:100%;height:760px;border:0" srcdoc="{page}"></iframe>'
    )


def _asset(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")


def _facts(run: Run, source: SourceMap) -> str:
    rows = {title: [escape(row) for row in rows] for title, rows in facts(run).items()}
    rows["Advice"] = [_with_code(text) for text in advise(run, source)]
    return "".join(f"<dt>{title}</dt><dd>{'<br>'.join(lines)}</dd>" for title, lines in rows.items())


def _with_code(text: str) -> str:
    pieces = escape(text).split("`")
    return "".join(f"<code>{piece}</code>" if number % 2 else piece for number, piece in enumerate(pieces))


def _bar(pipe: str, share: float) -> str:
    return f'<span class="bar"><span class="{pipe}" style="width:{100 * min(share, 1):.1f}%"></span></span>'


def _pipes(run: Run) -> str:
    return "".join(
        f'<tr><th>{title}</th><td class="wide">{_bar(pipe, share)}</td>'
        f'<td class="number">{share:.0%}</td></tr>'
        for title, (pipe, share) in zip(TITLES, figures.pipe_shares(run.launches).items(), strict=False)
        if share
    )


def _stages(run: Run, source: SourceMap) -> str:
    stages = figures.stage_cycles(run, source)
    if not stages:
        return ""
    used = np.flatnonzero(np.sum(list(stages.values()), axis=0))
    head = "".join(f'<th class="number">{TITLES[pipe]}</th>' for pipe in used)
    rows = "".join(
        f"<tr><th>{escape(name)}</th>"
        + "".join(f'<td class="number">{run.us(cycles[pipe]):,.2f}</td>' for pipe in used)
        + "</tr>"
        for name, cycles in stages.items()
    )
    note = '<p class="note">Busy microseconds of a mean core.</p>'
    return f"<h2>Stages</h2>{note}<table><tr><th></th>{head}</tr>{rows}</table>"


def _source(run: Run, source: SourceMap) -> str:
    cycles = figures.line_cycles(run)
    calls: Counter[int] = Counter()
    waited: Counter[int] = Counter()
    for launch in run.launches:
        most: Counter[int] = Counter()
        for site in launch.sites:
            line = int(site["line"])
            most[line] = max(most[line], int(site["count"]))
            cores = launch.places() * (max(launch.vectors_per_block, 1) if site["pipe"] == 1 else 1)
            waited[line] += round(site["waited"] / cores)
        calls.update(most)
    rows = []
    for number, text in enumerate(source.lines, 1):
        cells = "<td></td>" * 5
        if number in cycles:
            pipe = int(np.argmax(cycles[number]))
            busy, wait = cycles[number][pipe], f"{run.us(waited[number]):,.2f}" if waited[number] else ""
            cells = (
                f'<td class="number">{calls[number]:,}</td><td class="number">{wait}</td>'
                f'<td class="number">{run.us(busy):,.2f}</td><td>{TITLES[pipe]}</td>'
                f"<td>{_bar(PIPES[pipe], busy / run.cycles)}</td>"
            )
        rows.append(
            f'<tr id="line{number}">{cells}<td class="line">{number}</td>'
            f'<td class="code">{escape(text)}</td></tr>'
        )
    return "\n".join(rows)


def _timeline_data(run: Run, events: Timeline) -> dict[str, object]:
    """The slices track by track, as three packed arrays: ticks since the last start, ticks long, and site."""
    slices = events.slices[events.slices["duration"] > 0]
    track = slices["core"] * len(PIPES) + slices["pipe"]
    slices = slices[np.argsort(track, kind="stable")]
    tracks, counts = np.unique(track, return_counts=True)
    starts = np.rint(slices["start"] * _TICKS_PER_CYCLE)
    steps = np.diff(starts, prepend=0)
    firsts = np.cumsum(counts) - counts
    steps[firsts] = starts[firsts]
    columns = np.array([steps, np.rint(slices["duration"] * _TICKS_PER_CYCLE), slices["site"]], "<f8")
    works = (Kind.VECTOR, Kind.COPY, Kind.MMAD, Kind.SCALAR)
    return {
        "ticksPerUs": run.chip.clock_mhz * _TICKS_PER_CYCLE,
        "end": run.us(events.until),
        "launches": np.cumsum([run.us(launch.cycles) for launch in run.launches]).tolist(),
        "tracks": [
            {"core": events.cores[core], "pipe": PIPES[pipe], "title": TITLES[pipe], "count": count}
            for (core, pipe), count in zip(
                (divmod(each, len(PIPES)) for each in tracks.tolist()), counts.tolist(), strict=True
            )
        ],
        "sites": [
            {"name": site.name, "line": site.line, "works": site.kind in works} for site in events.sites
        ],
        "slices": base64.b64encode(zlib.compress(columns.tobytes(), 3)).decode(),
    }
