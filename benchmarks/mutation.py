"""Removes each flag pair and barrier in turn from the workloads' kernels, and lists those not missed.

python -m benchmarks.mutation [WORKLOAD ...]
"""

import argparse
import contextlib
import dataclasses
import math
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import halo
from benchmarks.workloads import WORKLOADS
from halo.lang.arguments import bind
from halo.sim.arguments import Output, Scratch
from halo.sim.driver import run_launches
from tests.backend import kernels, mutants

MOST_ELEMENTS = 40_000_000
MOST_SECONDS = 2  # For one run, since attention grows with the square of its sizes.


def other_sizes(typical):
    """Changes to the run-time sizes, at which loops end at once or go round many times."""
    yield {}
    for name, (size,) in typical.items():
        yield from ({name: value} for value in (0, 1, size + 1, size + 7, 2 * size + 7))
    for factor in (7, 33):
        yield from ({name: factor * size + 1} for name, (size,) in typical.items())
        yield {name: factor * size + 1 for name, (size,) in typical.items()}
    for large in (2100, 8400):
        yield from ({name: large} for name in typical)


def other_data(case):
    """Indices and lengths as they should be, all alike, and out of order. Those left out are random."""
    try:
        data = case.data()
    except (ValueError, IndexError):  # Its recipe may not suit these sizes.
        return [{}]
    data = {name: each for name, each in data.items() if each.size}
    alike = {name: np.full_like(each, each.flat[-1]) for name, each in data.items()}
    # Ends that fall and rise again give ranges that overlap.
    zigzag = {name: each.copy() for name, each in alike.items()}
    for each in zigzag.values():
        each.flat[1::2] = 0
    return [data, alike, zigzag] if data else [{}]


def other_arguments(workload, kernel):
    for change in other_sizes(workload.small().typical):
        try:
            case = workload.small(**change)
            sizes = bind(kernel._pipeline, case.scalars, partial=True)
        except halo.HaloError:
            continue
        tensors = (*kernel._pipeline.inputs, *kernel._pipeline.outputs)
        if max(math.prod(sizes.shape(each)) for each in tensors) <= MOST_ELEMENTS:
            yield from (case.scalars | data for data in other_data(case))


def is_usable(case, kernel, chip, arguments):
    """Whether the arguments are valid, and quick to run."""
    try:
        arguments = halo.check.random_arguments(kernel._pipeline, arguments)
        launches = kernels.launches(kernel, **arguments)
        run_launches(kernel.source, launches, chip=chip, timeout=MOST_SECONDS, trace=False)
    except (halo.ArgumentError, halo.BoundsError):
        return False
    except halo.sim.KernelFault as fault:
        if fault.kind == "timeout":
            return False
        with contextlib.suppress(halo.BoundsError):
            halo.reference(case.outputs, **arguments)
            raise  # The reference takes these arguments, so the fault is the kernel's.
        return False
    return True


def whole_runs(workload, kernel, chip):
    usable = filter(partial(is_usable, workload.small(), kernel, chip), other_arguments(workload, kernel))
    return (partial(kernels.launches, kernel, **arguments) for arguments in usable)


def zeroed(argument):
    if isinstance(argument, Output):
        return np.zeros_like(argument.array)
    return np.zeros(argument.nbytes, np.uint8) if isinstance(argument, Scratch) else argument


def runs_on_zeros(workload, kernel, chip):
    """Each launch alone, as if those before it had left zeros, so that the indices it gets are all alike."""
    for launch in (each for run in whole_runs(workload, kernel, chip) for each in run()[1:]):
        alone = [dataclasses.replace(launch, args=list(map(zeroed, launch.args)))]
        try:
            run_launches(kernel.source, alone, chip=chip, trace=False)
        except halo.sim.KernelFault:  # It needs more of the others than zeros.
            continue
        yield alone.copy


def mutate(workload, chip):
    """How many removals there are, how many only a launch on zeros notices, and those that nothing does."""
    case = workload.small()
    kernel = halo.build(case.outputs, typical=case.typical, chip=chip)

    def after(left, runs):
        groups = [each.lines for each in left]
        return left and mutants.survivors(kernel.source, runs, chip, groups, until_caught=True)

    left = mutants.survivors(kernel.source, [partial(kernels.launches, kernel, **case.arguments())], chip)
    left = after(left, whole_runs(workload, kernel, chip))
    still = {each.lines for each in after(left, runs_on_zeros(workload, kernel, chip))}
    last = [each for each in left if each.lines in still]
    return len(mutants.removable(kernel.source)), len(left) - len(last), last


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.mutation", description=__doc__.splitlines()[0]
    )
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=list(WORKLOADS))
    names = parser.parse_args().names
    warnings.simplefilter("ignore", halo.PerformanceWarning)
    removals = on_zeros = unreached = survived = 0
    with tempfile.TemporaryDirectory() as folder:
        chip = mutants.one_core_chip(Path(folder))
        for name in names:
            count, artificial, left = mutate(WORKLOADS[name], chip)
            reached = [each for each in left if each.is_reached]
            for each in left:
                print(f"{name}, {each}", flush=True)
            removals, on_zeros, survived = removals + count, on_zeros + artificial, survived + len(reached)
            unreached += len(left) - len(reached)
    print(
        f"{removals} removals: {removals - unreached - survived} caught ({on_zeros} only by a launch on "
        f"zeros), {unreached} in code that no run reached, {survived} not missed."
    )


if __name__ == "__main__":
    main()
