"""Removes each flag pair and barrier in turn from the workloads' kernels, and lists those not missed.

python -m benchmarks.mutation [WORKLOAD ...]
"""

import argparse
import math
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import halo
from benchmarks.workloads import WORKLOADS
from halo.lang.arguments import bind
from tests.backend import kernels, mutants

MOST_ELEMENTS = 400_000


def other_arguments(workload, kernel):
    """Run-time sizes at which loops end at once or go round many times, and indices that repeat."""
    first = workload.small()
    changes = [{}]
    for name, (size,) in first.typical.items():
        changes += [{name: value} for value in (1, size + 1, 2 * size + 7, 7 * size + 1, 33 * size + 1, 8400)]
    for change in changes:
        try:
            case = workload.small(**change)
            sizes = bind(kernel._pipeline, case.scalars, partial=True)
            tensors = (*kernel._pipeline.inputs, *kernel._pipeline.outputs)
            if max(math.prod(sizes.shape(each)) for each in tensors) > MOST_ELEMENTS:
                continue
            data = case.data()
        except (ValueError, halo.HaloError):
            continue
        alike = {name: np.full_like(each, each.flat[-1]) for name, each in data.items() if each.size}
        for arguments in (data, alike) if alike else (data,):
            yield case.scalars | arguments


def is_valid(kernel, arguments):
    try:
        kernel(**halo.check.random_arguments(kernel._pipeline, arguments))
    except (halo.ArgumentError, halo.BoundsError):
        return False
    except halo.sim.KernelFault as fault:
        if fault.kind != "bounds":  # Repeating an index may repeat one that was never meant to be used.
            raise
        return False
    return True


def mutate(workload, chip):
    """How many removals there are, and those that nothing notices."""
    case = workload.small()
    kernel = halo.build(case.outputs, typical=case.typical, chip=chip)
    groups = mutants.removable(kernel.source)
    left = mutants.survivors(kernel.source, [partial(kernels.launches, kernel, **case.arguments())], chip)
    if left:
        valid = filter(partial(is_valid, kernel), other_arguments(workload, kernel))
        runs = [partial(kernels.launches, kernel, **arguments) for arguments in valid]
        left = mutants.survivors(kernel.source, runs, chip, [each.lines for each in left])
    return len(groups), left


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.mutation", description=__doc__.splitlines()[0]
    )
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=list(WORKLOADS))
    names = parser.parse_args().names
    warnings.simplefilter("ignore", halo.PerformanceWarning)
    removals = unreached = survived = clean = 0
    with tempfile.TemporaryDirectory() as folder:
        chip = mutants.one_core_chip(Path(folder))
        for name in names:
            count, left = mutate(WORKLOADS[name], chip)
            reached = [each for each in left if each.is_reached]
            for each in reached:
                print(f"{name}, {each}", flush=True)
            removals, survived, clean = removals + count, survived + len(reached), clean + (not reached)
            unreached += len(left) - len(reached)
    print(
        f"{removals} removals: {removals - unreached - survived} caught, {unreached} in code that no run "
        f"reached, {survived} not missed. {clean} of {len(names)} kernels have none of those."
    )


if __name__ == "__main__":
    main()
