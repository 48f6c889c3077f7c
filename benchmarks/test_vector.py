"""Simulated times of the Vector workloads, with no schedule, against the limits of the chip.

`python -m benchmarks.test_vector [NAME ...]` prints the table.
"""

import functools
import statistics
import sys
import warnings

import pytest

import halo
from benchmarks.limits import limit_of
from benchmarks.markdown import markdown_table
from benchmarks.workloads import WORKLOADS
from halo import chips, ops
from halo.lang.pipeline import Pipeline

CHIP = chips.load("910B2")
LEAST_BYTES = 16_000_000
# Scans and gathers of single elements are allowed twice as long as the rest.
SERIAL_ROWS = ("W68", "W72", "W73", "W74", "W75")


@functools.cache
def limit(name):
    return limit_of(WORKLOADS[name].full(), CHIP)


@functools.cache
def simulated_us(name):
    case = WORKLOADS[name].full()
    return halo.build(case.outputs, typical=case.typical).profile(**case.arguments()).time_us


def ratio(name):
    return simulated_us(name) / limit(name).us


LARGE = [name for name, each in WORKLOADS.items() if not each.cube and limit(name).nbytes >= LEAST_BYTES]


@pytest.mark.benchmark(group="Vector workloads against their limits")
@pytest.mark.parametrize("name", LARGE)
def test_no_workload_is_far_from_its_limit(benchmark, name):
    times = benchmark.pedantic(ratio, (name,), rounds=1)
    benchmark.extra_info.update(simulated_us=simulated_us(name), limit_us=limit(name).us)
    assert times <= (4 if WORKLOADS[name].row in SERIAL_ROWS else 2)


def test_workloads_are_near_their_limits_on_average():
    assert statistics.geometric_mean(map(ratio, LARGE)) <= 1.25


def _input(shape, dtype):
    return halo.Input("x", shape, dtype)


SIZED = {
    "exponentials": (
        (2**24,),
        lambda shape: ops.elementwise(lambda e: halo.exp(e) - halo.exp(-e), _input(shape, "float16")),
    ),
    "softmax": ((8192, 1000), lambda shape: ops.softmax(_input((shape[0], 1000), "float16"))),
    "row sums": ((2048, 4099), lambda shape: ops.reduce("sum", _input(shape, "float32"), (1,))),
    "transpose": ((2049, 4100), lambda shape: ops.transpose(_input(shape, "bfloat16"), (1, 0))),
    "dilation": ((2000, 3000), lambda shape: _dilated(_input(shape, "float32"))),
}


def _dilated(x):
    edged = halo.pad_edge(x)
    return ops.compute("y", x.shape, lambda i, j: halo.maximum(edged[i - 1, j - 1], edged[i + 1, j + 1]))


def cost_of_run_time_sizes(name):
    shape, define = SIZED[name]
    output = define(halo.dims("M N")[: len(shape)])
    used = {size.name for size in Pipeline.of(output).sizes}
    sizes = {letter: extent for letter, extent in zip("MN", shape, strict=False) if letter in used}
    kernel = halo.build(output, typical={letter: [extent] for letter, extent in sizes.items()})
    return kernel.profile(**sizes).time_us / halo.build(define(shape)).profile().time_us


@pytest.mark.benchmark(group="run-time sizes against fixed ones")
@pytest.mark.parametrize("name", SIZED)
def test_run_time_sizes_cost_little(benchmark, name):
    assert benchmark.pedantic(cost_of_run_time_sizes, (name,), rounds=1) <= 1.1


def speed_up_over_scalar_permute():
    case = WORKLOADS["permute"].full()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", halo.PerformanceWarning)
        scalar = halo.build(case.outputs, auto=False)
    return scalar.profile(**case.arguments()).time_us / simulated_us("permute")


@pytest.mark.benchmark(group="the 6-D permute")
def test_the_permute_is_far_faster_than_scalar_code(benchmark):
    assert benchmark.pedantic(speed_up_over_scalar_permute, rounds=1) >= 100


if __name__ == "__main__":
    names = sys.argv[1:] or LARGE
    rows = [
        (name, f"{simulated_us(name):.1f}", f"{limit(name).us:.1f}", f"{ratio(name):.2f}") for name in names
    ]
    print(markdown_table([("Workload", "Simulated, us", "Limit, us", "Ratio"), *rows]))
    print(f"\nGeometric mean: {statistics.geometric_mean(map(ratio, names)):.2f}")
