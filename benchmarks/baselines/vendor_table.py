"""Times the vendor's cases, on several cores and resuming from a file, and sums them up for the manual."""

from __future__ import annotations

import json
import signal
import statistics
import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import halo
from benchmarks.baselines import measure
from benchmarks.baselines.measure import AgainstVendor
from benchmarks.baselines.vendor import Case
from benchmarks.markdown import markdown_table

_CLASSES = (("2.5x and more", 2.5), ("1.5x to 2.5x", 1.5), ("0.91x to 1.5x", 1 / 1.1), ("Over 10% slower", 0))


class _OutOfTime(BaseException):
    pass


def _timed(case: Case, seconds: int) -> AgainstVendor | str:
    """The result, or why there is none."""

    def stop(*_: object) -> None:
        raise _OutOfTime

    warnings.simplefilter("ignore", halo.PerformanceWarning)
    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        return measure.against_vendor(case)
    except _OutOfTime:
        return f"not finished within {seconds} s"
    except halo.HaloError as error:
        return f"{type(error).__name__}: {error.headline}"
    finally:
        signal.alarm(0)


def timed(
    cases: Sequence[Case], path: Path | None, jobs: int, seconds: int
) -> tuple[list[AgainstVendor], dict[str, str]]:
    """The results, and the failures by case. Results in the file `path` are reused, and new ones added."""
    lines = path.read_text().splitlines() if path and path.exists() else []
    known = {name: times for name, *times in map(json.loads, lines)}
    failures = {}
    with ProcessPoolExecutor(jobs) as pool:
        running = {pool.submit(_timed, each, seconds): each for each in cases if each.name not in known}
        for future in as_completed(running):
            case, result = running[future], future.result()
            if isinstance(result, str):
                failures[case.name] = result
                continue
            print(f"{case.name}: {result.halo_us:,.1f} us against {case.measured_us:,.1f}", file=sys.stderr)
            known[case.name] = [result.halo_us, result.bound_us]
            if path:
                with path.open("a") as file:
                    print(json.dumps([case.name, *known[case.name]]), file=file)
    return [AgainstVendor(each, *known[each.name]) for each in cases if each.name in known], failures


def tables(results: Sequence[AgainstVendor]) -> Iterator[str]:
    single = [result for result in results if result.case.is_one_kernel]
    totals = (("All", results, "2.5x"), ("Where the vendor's operator is one kernel", single, "1.5x"))
    rows = [
        [
            name,
            str(len(group)),
            f"{measure.mean_speed_up(group):.2f}x",
            f"{_at_the_bound(group):.2f}x",
            target,
        ]
        for name, group, target in totals
        if group
    ]
    yield markdown_table([["", "Cases", "Speed-up", "At the bound", "Target"], *rows])
    operators = sorted(measure.by_operator(results).items(), key=lambda each: -measure.mean_speed_up(each[1]))
    classes: dict[str, list[str]] = {}
    for name, group in operators:
        mean = measure.mean_speed_up(group)
        title = next(title for title, least in _CLASSES if mean >= least)
        classes.setdefault(title, []).append(f"{name} {mean:.2f} ({_at_the_bound(group):.2f})")
    listed = (f"| {title} | {', '.join(each)} |" for title, each in classes.items())
    yield "\n".join(
        ["| Speed-up | Operators, each with its speed-up (and that at the bound) |", "|---|---|", *listed]
    )


def _at_the_bound(results: Sequence[AgainstVendor]) -> float:
    return statistics.geometric_mean(result.most_speed_up for result in results)
