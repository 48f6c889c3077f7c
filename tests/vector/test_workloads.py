"""Each workload that needs no Cube, from its plain algorithm, at a small awkward size."""

from contextlib import nullcontext

import pytest

import halo
from benchmarks.workloads import WORKLOADS

# Stages that write single elements where the last write must win.
SERIAL = {"moe_routing": "order.update"}


@pytest.mark.filterwarnings("error::halo.PerformanceWarning")
@pytest.mark.parametrize("name", [name for name, workload in WORKLOADS.items() if not workload.cube])
def test_a_workload_is_right_and_runs_on_vector_instructions(name):
    case = WORKLOADS[name].small()
    with pytest.warns(halo.PerformanceWarning, match=SERIAL[name]) if name in SERIAL else nullcontext():
        kernel = halo.build(case.outputs, typical=case.typical)
    kernel.check(**case.arguments())
