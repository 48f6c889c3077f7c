"""The costs in the chip files still give the published times, and the kernels behind them are right."""

import struct

import ml_dtypes
import numpy as np
import pytest

import halo
from benchmarks.calibration import results
from benchmarks.calibration.cases import CASES, gemm_plan, permutation
from benchmarks.calibration.simulate import KERNELS, simulate


@pytest.fixture(scope="module")
def times():
    return {case.name: simulate(case).time_us for case in CASES if case.family != "matmul class"}


def run(kernel, *arguments, blocks=1):
    file, entry = kernel.split(".")
    halo.sim.run(KERNELS / f"{file}.cpp", entry, list(arguments), blocks=blocks)


def random(*shape, dtype="float16"):
    return np.random.default_rng(shape).uniform(1, 2, shape).astype(dtype)


def test_the_errors_are_within_their_targets(times):
    median, tail = results.error_percentiles(times)
    assert median <= 0.10
    assert tail <= 0.25


def test_the_variant_that_wins_on_the_chip_wins_here(times):
    contests = results.contests(times)
    assert len(contests) > 15
    assert [(fast.name, slow.name) for fast, slow, wins in contests if not wins] == []


def test_the_permutes_are_of_the_published_order(times):
    assert 128_740 / 2 < times["permute_scalar"] < 128_740 * 2
    assert times["permute_vector"] < 5000


def test_kernels_bound_by_memory_match_times_that_were_not_fitted(times):
    for case in (case for case in CASES if case.family == "sigmoid"):
        assert times[case.name] == pytest.approx(case.measured_us, rel=0.25)


def test_the_queue_kernels_compute_what_they_say():
    xs, y = [random(5, 8192) + n for n in range(4)], np.zeros((5, 8192), "float16")
    run("queue.add4", *xs, y, np.uint32([5, 3]), blocks=2)
    np.testing.assert_array_equal(y, xs[0] + xs[1] + xs[2] + xs[3])
    divisors = random(160, 1)
    run("queue.divide_rows", xs[0], divisors, y, np.uint32([5, 3]), blocks=2)
    np.testing.assert_allclose(y.reshape(160, 256), xs[0].reshape(160, 256) / divisors, rtol=2e-3)


@pytest.mark.parametrize("entry", ["add_scalar", "add_vector"])
def test_the_add_kernels_add(entry):
    x, z = random(5, 1024), np.zeros((5, 1024), "float16")
    layout = struct.pack("7I", 768, 2, 0, 32512, 131072, 65536, 32512)
    run(f"add.{entry}", x, 2 * x, z, np.uint32(5), np.uint32(1024), layout, np.uint32(1), blocks=2)
    np.testing.assert_array_equal(z, x + 2 * x)


@pytest.mark.parametrize(
    "plan",
    [
        gemm_plan((512, 576, 512), rotates=True, unit_flag=True),
        gemm_plan((512, 576, 512), slabs=(512, 256), panel=(128, 512, 2), by_columns=True),
    ],
    ids=["bands", "panels"],
)
def test_the_gemm_kernel_multiplies(plan):
    a, b, c = random(512, 512), random(576, 512), np.zeros((512, 576), "float32")
    run("gemm.gemm_float32", a, b, c, plan, blocks=4)
    np.testing.assert_allclose(c, a.astype("float64") @ b.T.astype("float64"), rtol=1e-5)


def test_the_handoff_kernel_leaves_its_last_product():
    a, b, c = random(128, 4096), random(256, 128), np.zeros((128, 128), "float32")
    run("handoff.handoff", a, b, c, np.zeros(256, "float16"), np.uint32(2))
    np.testing.assert_allclose(c, a[:, 128:256].astype("float64") @ b[128:].astype("float64"), rtol=1e-5)


def test_the_rearranging_kernels_move_each_element_to_its_place():
    x, y = random(1024, 1024), np.zeros((64, 1024, 16), "float16")
    run("banks.to_nz", x, y, np.uint32(1024), blocks=48)
    np.testing.assert_array_equal(y, x.reshape(1024, 64, 16).transpose(1, 0, 2))
    for entry in ("permute_scalar", "permute_vector"):
        x, y = random(3, 5, 16, dtype="float32"), np.zeros((5, 3, 16), "float32")
        run(f"permute.{entry}", x, y, permutation(3, 5, 16))
        np.testing.assert_array_equal(y, x.transpose(1, 0, 2))


def test_the_sigmoid_kernel_is_a_sigmoid():
    x = random(20_001, dtype=ml_dtypes.bfloat16)
    y = np.zeros_like(x)
    run("sigmoid.sigmoid_bfloat16", x, y, np.uint32(x.size), blocks=2)
    np.testing.assert_allclose(y.astype("float32"), 1 / (1 + np.exp(-x.astype("float32"))), rtol=2**-8)


@pytest.mark.parametrize("entry", ["read_to_ub", "read_to_l1"])
def test_the_reading_kernels_are_free_of_races_and_read_everything(entry):
    x, walk = random(512, 1023), struct.pack("8I", 512, 1023, 64, 256, 1, 2, 0, 0)
    profile = halo.sim.run(KERNELS / "copy.cpp", entry, [x, walk], blocks=2)
    assert sum(sum(core.bytes.values()) for core in profile.cores) == 2 * x.nbytes
