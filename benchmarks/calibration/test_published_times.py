"""Each calibration kernel's simulated time beside the published one, and how long it takes to simulate."""

import pytest

from benchmarks.calibration.cases import CASES
from benchmarks.calibration.simulate import simulate


@pytest.mark.benchmark(group="calibration")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_published_time(benchmark, case):
    found = benchmark.pedantic(simulate, [case], rounds=1, warmup_rounds=1)
    benchmark.extra_info.update(
        simulated_us=found.time_us, measured_us=case.measured_us, ratio=found.time_us / case.measured_us
    )
    # That one's published time is only an upper bound.
    assert (0 if case.name == "permute_vector" else 0.5) < found.time_us / case.measured_us < 1.5
