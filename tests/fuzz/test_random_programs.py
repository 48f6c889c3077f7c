"""Any algorithm under any schedule gives the right values or a refusal. `python -m tests.fuzz` runs more."""

import random

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import halo
from tests.fuzz.running import run_case
from tests.fuzz.schedules import random_case
from tests.fuzz.shrinking import shrink

# Bit by bit: hypothesis mixes the constants of whatever modules are loaded into the numbers that it draws,
# so those would depend on the tests that ran before.
seeds = st.tuples(*[st.booleans()] * 24).map(lambda bits: sum(bit << at for at, bit in enumerate(bits)))


# A case costs a run of the C++ compiler, too much for hypothesis's own shrinker.
@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(seeds)
def test_random_program_gives_the_right_values_or_is_refused(seed):
    outcome = run_case(random_case(random.Random(seed)))
    if outcome.verdict == "failed":
        smallest = shrink(outcome)
        pytest.fail(f"{smallest.case}\n{smallest.report}", pytrace=False)


def test_every_directive_is_drawn():
    text = "".join(str(random_case(random.Random(seed))) for seed in range(300))
    directives = (
        "split tile fuse reorder skew unroll parallel vectorize tensorize double_buffer inline compute_root "
        "compute_at store_at compute_with stage rfactor specialize update reduction write_back pack stagger "
        "partition atomic detach store_root merge"
    )
    assert [name for name in directives.split() if f".{name}(" not in text] == []


def test_wrong_kernel_is_caught_and_shrunk(monkeypatch):
    right = halo.Kernel.__call__

    def wrong(kernel, /, **arguments):
        return tuple(
            ~result if result.dtype.kind in "biu" else result * 0 - 77
            for result in right(kernel, **arguments)
        )

    monkeypatch.setattr(halo.Kernel, "__call__", wrong)
    outcome = run_case(random_case(random.Random(3)))
    assert (outcome.verdict, outcome.cause) == ("failed", "MismatchError")
    assert len(str(shrink(outcome, attempts=4).case)) < len(str(outcome.case))
