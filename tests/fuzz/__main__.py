"""Runs many random cases and counts what comes of them.

python -m tests.fuzz 1000 --keep failures
"""

import argparse
import gc
import itertools
import random
import sys
from collections import Counter
from pathlib import Path

from tests.fuzz.running import CPU_SECONDS, run_case
from tests.fuzz.schedules import random_case
from tests.fuzz.shrinking import shrink


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__.partition("\n")[0])
    parser.add_argument("count", type=int, help="the number of cases")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first; the others follow it")
    parser.add_argument("--keep", type=Path, help="a folder for a script that repeats each failure")
    parser.add_argument(
        "--shrink", type=int, default=60, help="attempts to shrink the first case of each cause"
    )
    parser.add_argument(
        "--seconds", type=float, default=CPU_SECONDS, help="of CPU time, after which a case is given up"
    )
    parser.add_argument("--build-only", action="store_true", help="do not run the kernels")
    return parser.parse_args()


def keep(folder, seed, outcome):
    folder.mkdir(parents=True, exist_ok=True)
    report = "".join(f"# {line}\n" for line in outcome.report.splitlines())
    (folder / f"case_{seed}.py").write_text(f"# {outcome.cause}\n{outcome.case}\n{report}", encoding="utf-8")


def print_causes(heading, causes):
    if causes:
        print(heading)
    for cause, seeds in sorted(causes.items(), key=lambda item: -len(item[1])):
        print(f"{len(seeds):5}  {cause} (seeds {', '.join(map(str, seeds[:5]))})")


def main():
    options = parse_arguments()
    counts, causes, refusals = Counter(), {}, {}
    gc.set_threshold(50_000)  # Collecting is otherwise a tenth of Python's time.
    try:
        for seed in itertools.islice(itertools.count(options.first), options.count):
            case = random_case(random.Random(seed))
            outcome = run_case(case, simulate=not options.build_only, seconds=options.seconds)
            counts.update(["cases", outcome.verdict])
            if case.directives:
                counts["schedules"] += 1
                counts["accepted whole"] += outcome.verdict == "passed" and not outcome.refusals
                counts["directives"] += len(outcome.case.directives) + outcome.refusals
                counts["directives refused"] += outcome.refusals
            if outcome.verdict == "refused":
                refusals.setdefault(outcome.cause, []).append(seed)
            if not outcome.is_completed:
                print(f"case {seed}: right, but the scheduler could not complete it", flush=True)
            if outcome.verdict == "slow":
                print(f"case {seed}: given up", flush=True)
            if outcome.verdict == "failed":
                causes.setdefault(outcome.cause, []).append(seed)
                print(f"case {seed}: {outcome.cause}", flush=True)
                if options.keep:
                    first = len(causes[outcome.cause]) == 1
                    keep(options.keep, seed, shrink(outcome, options.shrink) if first else outcome)
    except KeyboardInterrupt:
        print("Interrupted.")
    print(
        f"{counts['cases']} cases: {counts['passed']} passed, {counts['refused']} refused by build, "
        f"{counts['failed']} failed, {counts['slow']} given up as too slow.\n"
        f"{counts['accepted whole']} of {counts['schedules']} schedules were accepted whole; "
        f"{counts['directives refused']} of {counts['directives']} directives were refused and left out."
    )
    print_causes("Refused by build:", refusals)
    print_causes("Failed:", causes)
    return bool(causes)


if __name__ == "__main__":
    sys.exit(main())
