"""Each workload that needs no Cube, from its plain algorithm, at a small awkward size."""

import pytest

import halo
from benchmarks.workloads import WORKLOADS


@pytest.mark.filterwarnings("error::halo.PerformanceWarning")
@pytest.mark.parametrize("name", [name for name, workload in WORKLOADS.items() if not workload.cube])
def test_a_workload_is_right_and_runs_on_vector_instructions(name):
    case = WORKLOADS[name].small()
    halo.build(case.outputs, typical=case.typical).check(**case.arguments())
