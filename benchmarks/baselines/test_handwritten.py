"""`halo.build` with no schedule against hand-written Ascend C. Both times are simulated."""

import pytest

from benchmarks.baselines.handwritten import OPERATORS
from benchmarks.baselines.measure import against_handwritten


@pytest.mark.benchmark(group="against hand-written kernels")
@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.name)
def test_against_handwritten(benchmark, operator):
    result = against_handwritten(operator)
    benchmark.pedantic(operator.halo_profile, rounds=1)
    benchmark.extra_info.update(
        simulated_us=result.halo_us,
        tuned_simulated_us=result.tuned_us,
        naive_simulated_us=result.naive_us,
        speed_up_over_tuned=result.over_tuned,
        speed_up_over_naive=result.over_naive,
        tuned_knobs=result.knobs,
    )
    assert result.halo_us <= 1.1 * result.tuned_us
