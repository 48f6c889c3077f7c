"""Prints a table of `halo.build`, with no schedule, against one kind of baseline."""

from __future__ import annotations

import argparse
import statistics
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import halo
from benchmarks.baselines import handwritten, measure, vendor, vendor_table
from benchmarks.markdown import markdown_table
from halo.errors import suggest


def _handwritten(names: Sequence[str], plot: str | None) -> None:
    operators = [each for each in handwritten.OPERATORS if each.name in names or not names]
    results = [measure.against_handwritten(operator) for operator in operators]
    header = ["Operator", "halo (us)", "Tuned (us)", "Naive (us)", "Over tuned", "Over naive"]
    rows = [
        [
            r.name,
            *(f"{us:,.1f}" for us in (r.halo_us, r.tuned_us, r.naive_us)),
            f"{r.over_tuned:.2f}x",
            f"{r.over_naive:.2f}x",
        ]
        for r in results
    ]
    means = (
        statistics.geometric_mean(getattr(r, over) for r in results) for over in ("over_tuned", "over_naive")
    )
    print(
        markdown_table([header, *rows, ["Geometric mean", "", "", "", *(f"{mean:.2f}x" for mean in means)]])
    )
    print("\nAll times are simulated.")
    if plot:
        _plot(results, plot)


def _plot(results: Sequence[measure.AgainstHandwritten], path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "halo"})
    figure, axes = plt.subplots(figsize=(7, 5), layout="constrained")
    rows = range(len(results))
    axes.barh([row - 0.2 for row in rows], [each.over_tuned for each in results], 0.4, label="over tuned")
    axes.barh([row + 0.2 for row in rows], [each.over_naive for each in results], 0.4, label="over naive")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(rows, [each.name for each in results])
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up of halo.build over hand-written Ascend C (simulated)")
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def _vendor(options: argparse.Namespace) -> None:
    names = set(options.names)
    cases = [case for case in vendor.read_cases() if {case.operator, case.name} & names or not names]
    expressible = [case for case in cases if case.operator in vendor.OPERATORS]
    results, failures = vendor_table.timed(expressible, options.results, options.jobs, options.timeout)
    print(*vendor_table.tables(results), sep="\n\n")
    print("\nhalo's times are simulated (docs/timing.md gives their error) and the vendor's are measured.")
    print(f"A case counts for at most {measure.MOST_SPEED_UP:g}x.")
    if absent := sorted({case.operator for case in cases} - set(vendor.OPERATORS)):
        print(f"Not expressible: {', '.join(absent)}.")
    if failures:
        sys.exit("\n".join(["Left out of the means:", *(f"{name}: {why}" for name, why in failures.items())]))


def _known_names(baseline: str) -> list[str]:
    if baseline == "handwritten":
        return [operator.name for operator in handwritten.OPERATORS]
    try:
        cases = vendor.read_cases()
    except OSError as error:
        sys.exit(f"The vendor's cases cannot be read from HALO_REFERENCE_DATA: {error}")
    if not cases:
        sys.exit("Set HALO_REFERENCE_DATA to the folder that holds vendor/cases.csv.")
    return [name for case in cases for name in (case.operator, case.name)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.baselines", description=__doc__)
    parser.add_argument("baseline", choices=("handwritten", "vendor"))
    parser.add_argument("names", nargs="*", help="operators, or cases such as gelu-9; all by default")
    parser.add_argument("--plot", metavar="FILE", help="draw the hand-written table; needs matplotlib")
    parser.add_argument(
        "--results", type=Path, help="a file of the vendor's cases timed so far, to resume from"
    )
    parser.add_argument("--jobs", type=int, default=1, help="how many of the vendor's cases to time at once")
    parser.add_argument("--timeout", type=int, default=0, help="seconds after which such a case is left out")
    options = parser.parse_args()
    known = _known_names(options.baseline)
    for name in options.names:
        if name not in known:
            parser.error(f'nothing is named "{name}". {suggest(name, known)}')
    warnings.simplefilter("ignore", halo.PerformanceWarning)
    if options.baseline == "handwritten":
        _handwritten(options.names, options.plot)
    else:
        _vendor(options)


if __name__ == "__main__":
    main()
