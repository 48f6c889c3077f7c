"""The report's roofline and memory map, as SVG."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from halo.sim.profile import figures
from halo.sim.profile.record import Run
from halo.sim.profile.source_map import SourceMap

_WIDTH, _HEIGHT = 560, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 548, 12, 260
_ROW = 44


@dataclass(frozen=True)
class _Point:
    unit: str  # "Cube" or "Vector"
    memory: str  # "HBM" or "L2"
    intensity: float  # Operations a byte.
    rate: float  # 10^9 operations a second.
    peak: float  # The same, for this mix of instructions with every core busy.


@dataclass(frozen=True)
class _Axis:
    """Logarithmic, between two powers of ten."""

    low: int
    high: int
    start: float
    stop: float

    @classmethod
    def around(cls, values: list[float], start: float, stop: float) -> _Axis:
        return cls(
            math.floor(math.log10(min(values)) - 0.2), math.ceil(math.log10(max(values)) + 0.2), start, stop
        )

    def __call__(self, value: float) -> float:
        return round(
            self.start + (math.log10(value) - self.low) / (self.high - self.low) * (self.stop - self.start), 1
        )

    def ticks(self) -> list[float]:
        return [10.0**power for power in range(self.low, self.high + 1)]


def roofline_chart(run: Run) -> str:
    points = list(_points(run))
    if not points:
        return '<p class="note">The kernel does no Cube or Vector arithmetic on data from GM.</p>'
    rates = {"HBM": run.chip.gm.hbm_gb_s, "L2": run.chip.gm.l2_gb_s}
    peaks = {point.unit: point.peak for point in points}
    ridges = [peak / rate for peak in peaks.values() for rate in rates.values()]
    x = _Axis.around([point.intensity for point in points] + ridges, _LEFT, _RIGHT)
    y = _Axis.around(
        [point.rate for point in points] + [*peaks.values(), max(peaks.values()) / 10], _BOTTOM, _TOP
    )
    shapes = list(_grid(x, y))
    top = max(peaks.values())
    for memory, rate in rates.items():
        foot = max(10.0**x.low, 10.0**y.low / rate)
        shapes.append(_line(x(foot), y(foot * rate), x(top / rate), y(top), "roof"))
        middle = math.sqrt(foot * top / rate)
        dx, anchor = (8, "start") if memory == "HBM" else (-8, "end")
        shapes.append(_text(x(middle) + dx, y(middle * rate) + dx, memory, anchor))
    for unit, peak in peaks.items():
        shapes.append(_line(x(peak / rates["L2"]), y(peak), _RIGHT, y(peak), "roof"))
        shapes.append(_text(_RIGHT - 4, y(peak) - 5, f"{unit}, {peak / 1e3:,.1f} Top/s", "end"))
    for point in points:
        label = f"{point.unit}: {point.rate / 1e3:.3g} Top/s, {point.intensity:.3g} a byte of {point.memory}"
        shapes.append(
            f'<circle cx="{x(point.intensity)}" cy="{y(point.rate)}" r="5" '
            f'class="{point.unit.lower()} {point.memory}"><title>{label}</title></circle>'
        )
    return _svg(_HEIGHT, "Roofline", shapes)


def memory_map(run: Run, source: SourceMap) -> str:
    """A bar for each memory of the longest launch, with a box for each region that it writes."""
    launch = max(run.launches, key=lambda each: each.cycles, default=None)
    regions = figures.regions(launch) if launch else {}
    shapes = []
    for row, (memory, used) in enumerate(regions.items()):
        capacity, top = run.chip.memories[memory], row * _ROW + 16
        taken = sum(region.high - region.low for region in used)
        shapes.append(_text(0, top - 4, f"{memory}: {taken:,} of {capacity:,} bytes", "start"))
        shapes.append(f'<rect x="0" y="{top}" width="{_WIDTH}" height="22" class="free"/>')
        for region in used:
            left, width = (
                region.low / capacity * _WIDTH,
                max((region.high - region.low) / capacity * _WIDTH, 1),
            )
            writers = "".join(f"\n{line}: {escape(source.text(line))}" for line in region.lines[:8])
            label = (
                _text(left + width / 2, top + 15, f"line {region.lines[0]}", "middle") if width > 48 else ""
            )
            shapes.append(
                f'<g class="used" data-line="{region.lines[0]}">'
                f"<title>Bytes {region.low:,} to {region.high:,}{writers}</title>"
                f'<rect x="{left:.1f}" y="{top}" width="{width:.1f}" height="22"/>{label}</g>'
            )
    return _svg(len(regions) * _ROW, "Memory map", shapes)


def _points(run: Run) -> Iterator[_Point]:
    moved = {
        "HBM": float(run.total("hbm_read") + run.total("hbm_written")),
        "L2": float(run.total("bytes")[figures.GM_PATHS].sum()),
    }
    for unit, operations, cycles, cores in (
        ("Cube", 2 * float(run.total("multiply_adds")), run.total("cube_cycles").sum(), run.chip.cube_cores),
        ("Vector", float(run.total("vector_lanes")), run.total("vector_cycles").sum(), run.chip.vector_cores),
    ):
        for memory, count in moved.items():
            if operations and count:
                rate, peak = operations / run.us(run.cycles) / 1e3, operations / run.us(cycles / cores) / 1e3
                yield _Point(unit, memory, operations / count, rate, peak)


def _grid(x: _Axis, y: _Axis) -> Iterator[str]:
    for value in x.ticks():
        yield _line(x(value), _TOP, x(value), _BOTTOM, "grid") + _text(
            x(value), _BOTTOM + 15, f"{value:g}", "middle"
        )
    for value in y.ticks():
        yield _line(_LEFT, y(value), _RIGHT, y(value), "grid") + _text(
            _LEFT - 6, y(value) + 4, f"{value / 1e3:g}", "end"
        )
    yield _text(
        (_LEFT + _RIGHT) / 2,
        _HEIGHT - 6,
        "Operations a byte: of HBM (filled), of all GM traffic (ring)",
        "middle",
    )
    yield f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) / 2, 11, "Top/s", "middle")}</g>'


def _line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" class="{style}"/>'


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(height: int, label: str, shapes: list[str]) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{label}">{"".join(shapes)}</svg>'
