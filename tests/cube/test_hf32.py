"""HF32 is a rounding in the algorithm, so it is the same on every unit."""

import numpy as np
import pytest

import halo
from halo import ops
from tests.cube.common import two_levels

UNIT = 2.0**-11  # Of numbers between 1 and 2.
GIVEN = [1 + UNIT / 2, 1 + 3 * UNIT / 2, -1 - 0.6 * UNIT, 2 - UNIT / 4, 3.4028e38, -np.inf, np.nan, 2.0**-140]
ROUNDED = [1, 1 + 2 * UNIT, -1 - UNIT, 2, np.inf, -np.inf, np.nan, 0]


@pytest.mark.filterwarnings("ignore::halo.PerformanceWarning")
@pytest.mark.parametrize("auto", [True, False])
def test_hf32_rounds_to_twelve_bits_and_ties_to_even(auto):
    y, given = ops.elementwise(halo.hf32, halo.Input("x", (8,), "float32")), np.float32(GIVEN)

    np.testing.assert_array_equal(halo.reference(y, x=given), np.float32(ROUNDED))
    np.testing.assert_array_equal(halo.build(y, auto=auto)(x=given), np.float32(ROUNDED))


def test_only_the_product_that_asks_for_hf32_is_rounded():
    a, b = halo.Input("a", (40, 50), "float32"), halo.Input("b", (50, 50), "float32")
    (i, j), k = halo.vars("i j"), halo.RVar("k", 50)
    rough, c = halo.Func("rough"), halo.Func("c", (40, 50))
    rough[i, j] = halo.sum(halo.hf32(a[i, k]) * halo.hf32(b[k, j]), k)
    c[i, j] = halo.sum(a[i, k] * b[k, j], k) - rough[i, j]
    s = two_levels(a, b, c)
    s[rough].compute_at(c, "j_outer").tensorize(i, j, k)
    kernel = halo.build(c, s)

    result = kernel(a=np.full((40, 50), 1 + UNIT / 4, "float32"), b=np.eye(50, dtype="float32"))
    assert kernel.source.count("SetHF32Mode(true)") == 1
    np.testing.assert_array_equal(result, np.full((40, 50), UNIT / 4))
    kernel.check()
