"""`halo.build` with no schedule, simulated, against the vendor's operators as measured on a 910B2."""

import pytest

from benchmarks.baselines.measure import against_vendor, mean_speed_up
from benchmarks.baselines.vendor import OPERATORS, read_cases

CASES = [case for case in read_cases() if case.operator in OPERATORS]

pytestmark = pytest.mark.skipif(not CASES, reason="HALO_REFERENCE_DATA is not set")


@pytest.mark.benchmark(group="against the vendor's operators")
@pytest.mark.parametrize("operator", sorted(OPERATORS))
def test_against_the_vendor(benchmark, operator):
    cases = [case for case in CASES if case.operator == operator]
    results = benchmark.pedantic(lambda: [against_vendor(case) for case in cases], rounds=1)
    benchmark.extra_info.update(
        simulated_us={result.case.name: result.halo_us for result in results},
        vendor_measured_us={result.case.name: result.case.measured_us for result in results},
        bound_us={result.case.name: result.bound_us for result in results},
        speed_up=mean_speed_up(results),
    )
    assert mean_speed_up(results) >= 1 / 1.1
