"""The maths functions keep the error bounds of docs/maths.md over all of float32."""

import math

import numpy as np
import pytest

import halo
from tests.elementwise.cases import FUNCTIONS, assert_close, assert_same, erfc, operands, pairs, specials
from tests.elementwise.machine import run

x, y = halo.Param("x", "float32"), halo.Param("y", "float32")
VALUES = np.concatenate([operands("float32", 100_000), np.linspace(-12, 12, 50_001, dtype="float32")])
RELATIVE = 2.0**-19
ANGLE = 2.0**-36

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_is_accurate_over_its_whole_range(name):
    exact = FUNCTIONS[name](VALUES.astype("float64"))
    assert_close(run(getattr(halo, name)(x), {x: VALUES}), exact, RELATIVE, VALUES)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_of_a_uniform_value_has_the_same_bits(name):
    values = specials("float32")[::3]
    result = getattr(halo, name)(x)
    assert_same(
        np.concatenate([run(result, {x: value}) for value in values]), run(result, {x: values}), values
    )


def test_a_factor_of_a_sigmoid_is_divided_at_once():
    values = VALUES[~(VALUES < -87) | np.isinf(VALUES)]  # Below this the sigmoid itself may be 0.
    exact = values.astype("float64") * FUNCTIONS["sigmoid"](values.astype("float64"))
    assert_close(run(x * halo.sigmoid(x), {x: values}), exact, RELATIVE, values)


@pytest.mark.parametrize("name", ["sin", "cos"])
@pytest.mark.parametrize("limit", [65536, math.inf])
def test_sine_and_cosine_are_accurate_beside_their_zeros(name, limit):
    quarters = np.concatenate([np.arange(41_700), 1.001 ** np.arange(88_000 if limit > 1e6 else 0) // 1])
    values = (quarters * (math.pi / 2)).astype("float32")
    values = np.concatenate([values, -values, VALUES[np.abs(VALUES) < limit]])
    actual = run(getattr(halo, name)(halo.clip(x, -limit, limit)), {x: values})
    assert_close(actual, FUNCTIONS[name](values.astype("float64")), RELATIVE, values, absolute=ANGLE)
    assert np.abs(actual).max() == 1


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine_of_every_float16(name):
    half = halo.Param("half", "float16")
    values = np.arange(1 << 16, dtype="uint16").view("float16")
    exact = FUNCTIONS[name](values.astype("float64"))
    assert_close(run(getattr(halo, name)(half), {half: values}), exact, RELATIVE, values, absolute=ANGLE)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("tanh", [0, 20, -20, math.inf], [0, 1, -1, 1]),
        ("erf", [0, 5, -5, -math.inf], [0, 1, -1, -1]),
        ("sigmoid", [0, 30, -200], [0.5, 1, 0]),
        ("expm1", [0, 1e-20, -50], [0, 1e-20, -1]),
        ("log1p", [0, 1e-20, -1], [0, 1e-20, -math.inf]),
        ("sin", [0, 1e-20], [0, 1e-20]),
        ("cos", [0, 1e-20], [1, 1]),
    ],
)
def test_landmarks_are_exact(name, values, expected):
    for argument in (x, halo.clip(x, -1000, 1000)):
        assert_same(run(getattr(halo, name)(argument), {x: np.float32(values)}), np.float32(expected))


@pytest.mark.parametrize("name", ["tanh", "erf", "sigmoid", "sin", "cos"])
def test_bounded_functions_stay_within_one(name):
    assert np.nanmax(np.abs(run(getattr(halo, name)(x), {x: VALUES}))) == 1


@pytest.mark.parametrize(
    ("formula", "exact"),
    [
        (lambda: x * (1 + halo.erf(x / math.sqrt(2))) / 2, lambda v: v * erfc(-v / math.sqrt(2)) / 2),
        (lambda: 0.5 * x * (halo.erf(x * 0.75) + 1), lambda v: v * erfc(-0.75 * v) / 2),
        (lambda: 0.5 - 0.5 * halo.erf(x), lambda v: erfc(v) / 2),
        (lambda: halo.erf(-2 * x) - 1, lambda v: -erfc(-2 * v)),
        (lambda: 3 / (1 + halo.tanh(halo.clip(x, -9, 9))), lambda v: 1.5 + 1.5 * np.exp(-2 * v.clip(-9, 9))),
        (lambda: (1 - halo.tanh(x)) / 3, lambda v: 2 / 3 / (1 + np.exp(2 * v))),
        (lambda: 1 - halo.tanh(x) ** 2, lambda v: np.cosh(v) ** -2),
        (lambda: (halo.expm1(x) - halo.expm1(-x)) / 4, lambda v: np.sinh(v) / 2),
        (lambda: 2 + halo.tanh(x), lambda v: 2 + np.tanh(v)),
    ],
)
def test_sums_that_would_cancel_keep_their_relative_accuracy(formula, exact):
    actual, expected = run(formula(), {x: VALUES}), exact(VALUES.astype("float64"))
    # Past here exp itself overflows, whatever is made of it afterwards.
    expected = np.where(np.isinf(actual) & (np.abs(VALUES) > 88.72), actual, expected)
    assert_close(actual, expected, 2.0**-17, VALUES, absolute=2.0**-44)


@pytest.mark.parametrize(("dtype", "step"), [("float16", 2.0**-10), ("bfloat16", 2.0**-7)])
def test_gelu_of_every_16_bit_value_is_within_one_step(dtype, step):
    half = halo.Param("half", dtype)
    values = np.arange(1 << 16, dtype="uint16").view(dtype)
    actual = run((half * 0.5 * (1 + halo.erf(half * math.sqrt(0.5)))).astype(dtype), {half: values})
    wide = values.astype("float64")
    floor = 2.0**-24 if dtype == "float16" else 2.0**-33
    assert_close(actual, wide * erfc(-wide / math.sqrt(2)) / 2, 0.8 * step, values, absolute=floor)


def test_power_follows_numpy_in_every_special_case():
    bases, exponents = pairs("float32", 50_000)
    exact = bases.astype("float64") ** exponents.astype("float64")
    assert_close(run(x**y, {x: bases, y: exponents}), exact, 2.0**-16, bases, exponents)


@pytest.mark.parametrize("number", [0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, 1.5, 33, 100, -2.5, math.inf, math.nan])
def test_power_with_a_constant_or_uniform_side(number):
    values = operands("float32", 3000)
    wide, same = values.astype("float64"), np.full(len(values), float(number))
    for other, arguments in ((number, {x: values}), (y, {x: values, y: number})):
        assert_close(run(x**other, arguments), wide**same, 2.0**-16, values)
        assert_close(run(other**x, arguments), same**wide, 2.0**-16, values)


def test_whole_powers_of_two_are_exact():
    exponents = np.arange(-126, 128, dtype="float32")
    assert_same(run(2**x, {x: exponents}), np.ldexp(np.float32(1), exponents.astype("int32")))


@pytest.mark.parametrize("divisor", [None, 1, 4, -2, 0.25, 0.1, -3, 0, math.inf, 1e-42])
def test_float_remainder_is_exact_and_the_quotient_matches_it(divisor):
    a, b = pairs("float32", 20_000 if divisor is None else 1000)
    b = b if divisor is None else np.full_like(a, divisor)
    quotient, remainder = np.divmod(a.astype("float64"), b.astype("float64"))
    other = y if divisor is None else divisor
    assert_same(run(x % other, {x: a, y: b}), remainder.astype("float32"), a, b)
    assert_close(run(x // other, {x: a, y: b}), quotient, 2.0**-22, a, b)
