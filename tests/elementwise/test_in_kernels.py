"""Every operation and type in emitted kernels, on the Vector unit and on the scalar unit."""

import warnings

import numpy as np
import pytest

import halo
from halo.lang import dtypes
from tests.elementwise.cases import (
    ANY_NUMBERS,
    FUNCTIONS,
    INTEGERS_ONLY,
    assert_close,
    assert_same,
    converted,
    erfc,
    operands,
    pairs,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
on_both_units = pytest.mark.parametrize("vector", [True, False], ids=["vector", "scalar"])


def computed(formulas, arrays, vector):
    """One kernel with an output for each of `formulas`."""
    i = halo.Var("i")
    arguments = dict(zip("ab", arrays, strict=False))
    reads = [halo.Input(name, array.shape, array.dtype)[i] for name, array in arguments.items()]
    outputs = [halo.Func(f"y{number}", arrays[0].shape) for number in range(len(formulas))]
    for output, formula in zip(outputs, formulas, strict=True):
        output[i] = formula(*reads)
    with warnings.catch_warnings():
        warnings.simplefilter("error" if vector else "ignore", halo.PerformanceWarning)
        return halo.build(outputs, auto=vector)(**arguments)


@on_both_units
@pytest.mark.parametrize("dtype", dtypes.NAMES)
def test_casts(dtype, vector):
    values = operands(dtype, 300)
    formulas = [lambda a, target=target: a.astype(target) for target in dtypes.NAMES]
    for target, actual in zip(dtypes.NAMES, computed(formulas, [values], vector), strict=True):
        assert_same(actual, converted(values, target), values)


@on_both_units
@pytest.mark.parametrize("dtype", ["float32", "float16", "int16", "int64"])
def test_operations(dtype, vector):
    operations = ANY_NUMBERS | (INTEGERS_ONLY if dtypes.is_integer(dtype) else {})
    if dtype == "int64":
        del operations["pow"]  # Hundreds of instructions, all of kinds that the others have.
    left, right = pairs(dtype, 300)
    wide = [each.astype(dtypes.computing(dtype)) for each in (left, right)]
    formulas = [
        lambda a, b, formula=formula: formula(a, b).astype(dtype) for formula, _ in operations.values()
    ]
    for (_, answer), actual in zip(
        operations.values(), computed(formulas, [left, right], vector), strict=True
    ):
        assert_same(actual, converted(answer(*wide), dtype), left, right)


@on_both_units
def test_maths_functions(vector):
    values = operands("float32", 3000)
    results = computed([getattr(halo, name) for name in FUNCTIONS], [values], vector)
    for answer, actual in zip(FUNCTIONS.values(), results, strict=True):
        assert_close(actual, answer(values.astype("float64")), 2.0**-19, values)


@on_both_units
def test_power_and_remainder_of_floats(vector):
    a, b = pairs("float32", 300)
    power, quotient, remainder = computed([pow, lambda a, b: a // b, lambda a, b: a % b], [a, b], vector)
    x, y = a.astype("float64"), b.astype("float64")
    assert_close(power, x**y, 2.0**-16, a, b)
    assert_close(quotient, x // y, 2.0**-22, a, b)
    assert_same(remainder, (x % y).astype("float32"), a, b)


def test_gelu_meets_the_relative_standard_where_its_sum_cancels():
    values = np.linspace(-9, 9, 20_001, dtype="float32")
    (actual,) = computed([lambda x: x * (1 + halo.erf(x / 2**0.5)) / 2], [values], vector=True)
    exact = values * erfc(-values.astype("float64") / 2**0.5) / 2
    assert (np.abs(actual - exact) / (np.abs(exact) + 1e-7)).max() < 2.0**-16
