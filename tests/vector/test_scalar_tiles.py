"""Stages that are not vectorized."""

import numpy as np
import pytest

import halo
from tests.vector.support import define, tiled

i = halo.Var("i")


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        ("float32", lambda a, b: halo.where(a < b, halo.exp(a) / b, halo.tanh(a * b))),
        ("bfloat16", lambda a, b: (a * b + 1).astype("bfloat16")),
        ("float32", lambda a, b: (a * b * 30).astype("int8")),
        ("int8", lambda a, b: (a // b + a % b).astype("int8")),
        ("int64", lambda a, b: (a * b) >> 3),
        ("bool", lambda a, b: a ^ b),
    ],
)
def test_scalar_and_vector_code_give_the_same_bits(dtype, function):
    a, b = halo.Input("a", (40,), dtype), halo.Input("b", (40,), dtype)
    y = define((40,), i, function(a[i], b[i]))
    arguments = {name: (np.random.default_rng(ord(name)).normal(size=40) * 3).astype(dtype) for name in "ab"}
    with pytest.warns(halo.PerformanceWarning):
        scalar = halo.build(y, auto=False)
    assert scalar(**arguments).tobytes() == tiled(y, {i: 32})(**arguments).tobytes()


def test_scalar_code_sees_what_it_has_just_written():
    ids = halo.Input("ids", (60,), "int32", range=(-1, 7))
    counts, r = define((7,), i, 0), halo.RVar("r", 60)
    counts[halo.maximum(ids[r], 0)] += halo.where(ids[r] >= 0, halo.pad(counts)[ids[r] - 1] % 3 + 1, 0)
    with pytest.warns(halo.PerformanceWarning):
        halo.build(counts, auto=False).check()


def test_a_tuple_is_updated_from_its_old_parts():
    x, r = halo.Input("x", (3, 20), "float32"), halo.RVar("r", 20)
    with pytest.warns(halo.PerformanceWarning):
        halo.build(define((3,), i, halo.argmin(x[i, r], r)), auto=False).check()


def test_a_condition_reaches_a_float_through_a_signed_type():
    x = halo.Input("x", (4,), "float32")
    positive = x[i] > 0
    y = define((4,), i, positive.astype("float32") + halo.where(positive, x[i], 2.0))
    with pytest.warns(halo.PerformanceWarning):
        kernel = halo.build(y, auto=False)

    # To the vendor's compiler bool is unsigned, and it casts no unsigned variable to a float.
    assert "static_cast<float>(static_cast<int64_t>(" in kernel.source
    kernel.check()


def test_rounding_to_zero_keeps_the_sign():
    x = halo.Input("x", (4,), "float32")
    with pytest.warns(halo.PerformanceWarning):
        kernel = halo.build(define((4,), i, 1 / halo.rint(x[i])), auto=False)

    np.testing.assert_array_equal(
        kernel(x=np.float32([-0.3, 0.3, -0.5, -1.5])), [-np.inf, np.inf, -np.inf, -0.5]
    )
