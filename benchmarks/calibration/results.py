"""Sets simulated times against measured ones: a table, its summary, and a plot."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

import numpy as np

from benchmarks.calibration.cases import CASES, COUNTED, ROUGH, Case
from benchmarks.markdown import markdown_table

Times = Mapping[str, float]  # Simulated microseconds, by the name of the case.

# Variants that differ by less than this on the chip count as a tie.
_DISTINCT = 1.1


def error_percentiles(times: Times) -> tuple[float, float]:
    """The median and the 90th percentile of the relative error, over the cases that count."""
    errors = [abs(times[case.name] / case.measured_us - 1) for case in COUNTED]
    return float(np.median(errors)), float(np.percentile(errors, 90))


def contests(times: Times) -> list[tuple[Case, Case, bool]]:
    """The pairs of variants with a clear winner on the chip, winner first, and whether it wins here too."""
    return [
        (fast, slow, times[fast.name] < times[slow.name])
        for fast, slow in itertools.permutations([case for case in CASES if case.name in times], 2)
        if fast.variant_of
        and fast.variant_of == slow.variant_of
        and slow.measured_us >= _DISTINCT * fast.measured_us
    ]


def verdict(times: Times) -> str:
    median, tail = error_percentiles(times)
    pairs = contests(times)
    lost = "".join(f"; not {fast.name} over {slow.name}" for fast, slow, wins in pairs if not wins)
    return (
        f"median error {median:.1%} and 90th percentile {tail:.1%} over {len(COUNTED)} kernels; "
        f"the same variant wins in {sum(wins for *_, wins in pairs)} of {len(pairs)} pairs{lost}"
    )


def table(columns: Mapping[str, Times]) -> str:
    """Markdown, with a time and an error for each of `columns`."""
    rows = [["Kernel", "Chip", "Measured (us)", *(cell for title in columns for cell in (title, "Error"))]]
    for case in CASES:
        if any(case.name in times for times in columns.values()):
            cells = (cell for times in columns.values() for cell in _cells(case, times))
            rows.append(
                [case.name + " (rough)" * (case.family in ROUGH), case.chip, _time(case.measured_us), *cells]
            )
    return markdown_table(rows, text_columns=2)


def _cells(case: Case, times: Times) -> tuple[str, str]:
    if case.name not in times:
        return "", ""
    return _time(times[case.name]), f"{round(times[case.name] / case.measured_us - 1, 2) + 0:+.0%}"


def _time(us: float) -> str:
    return f"{us:,.{max(0, 2 - math.floor(math.log10(us)))}f}"


def plot(times: Times, title: str, path: str) -> None:
    """Each case's error against its measured time."""
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.hashsalt": "halo", "svg.fonttype": "none"})
    figure, axes = plt.subplots(figsize=(8, 3.8), layout="constrained")
    axes.axhspan(-25, 25, color="0.95")
    axes.axhspan(-10, 10, color="0.88")
    for family, marker in zip(dict.fromkeys(case.family for case in COUNTED), itertools.cycle("osD^vP*Xh")):
        cases = [case for case in COUNTED if case.family == family]
        errors = [100 * (times[case.name] / case.measured_us - 1) for case in cases]
        axes.scatter([case.measured_us for case in cases], errors, marker=marker, label=family, s=26)
    axes.set(xscale="log", xlabel="Measured time (us)", ylabel="Error of the simulated time (%)", title=title)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})
