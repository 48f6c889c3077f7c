"""Prints simulated against measured times: python -m benchmarks.calibration"""

from __future__ import annotations

import argparse
import sys

from benchmarks.calibration import fit, results
from benchmarks.calibration.cases import CASES, SOURCES
from benchmarks.calibration.simulate import simulate

_STEPS = 3


def _progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("--fit", action="store_true", help="also print the costs that fit all families best")
    parser.add_argument(
        "--held-out", action="store_true", help="also time each family under a fit to the others"
    )
    parser.add_argument("--plot", metavar="FILE", help="draw the errors of the last column; needs matplotlib")
    options = parser.parse_args()

    columns = {"Simulated": {case.name: simulate(case).time_us for case in CASES}}
    if options.fit or options.held_out:
        start = fit.committed()
        jacobian = fit.slopes(start, _progress)
        if options.fit:
            for key, value in fit.costs(fit.fit(fit.COUNTED, start, jacobian, _STEPS)).items():
                print(f"{key} = {value:.3g}", flush=True)
        if options.held_out:
            columns["Held out"] = fit.held_out(start, jacobian, _STEPS, _progress)
    print(results.table(columns), end="\n\n")
    for title, times in columns.items():
        print(f"{title}: {results.verdict(times)}.")
    print("Measurements: " + "; ".join(dict.fromkeys(SOURCES.values())) + ".")
    if options.plot:
        title, times = list(columns.items())[-1]
        results.plot(times, f"{title}: bands at 10% and 25%", options.plot)


if __name__ == "__main__":
    main()
