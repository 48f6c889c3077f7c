"""Operations whose result is defined to the last bit, on lanes, uniform values and constants."""

import itertools

import numpy as np
import pytest

import halo
from halo.lang import dtypes
from tests.elementwise.cases import (
    ANY_NUMBERS,
    INTEGERS_ONLY,
    assert_same,
    converted,
    operands,
    pairs,
    specials,
)
from tests.elementwise.machine import calls_in, primitives_of, run

OPERATIONS = ANY_NUMBERS | INTEGERS_ONLY
TYPED = [
    *itertools.product(ANY_NUMBERS, dtypes.FLOATS),
    *itertools.product(OPERATIONS, dtypes.INTEGERS),
]


def expected_of(name, left, right, dtype):
    wide = dtypes.computing(left.dtype.name)
    with np.errstate(all="ignore"):
        return converted(OPERATIONS[name][1](left.astype(wide), right.astype(wide)), dtype)


def params(dtype):
    return halo.Param("a", dtype), halo.Param("b", dtype)


@pytest.mark.parametrize(("name", "dtype"), TYPED)
def test_operation_on_two_tensors_matches_numpy_also_when_stored_narrow(name, dtype):
    a, b = params(dtype)
    left, right = pairs(dtype, 5000)
    result = OPERATIONS[name][0](a, b)
    for stored in (result, result.astype(dtype)):
        expected = expected_of(name, left, right, stored.dtype)
        assert_same(run(stored, {a: left, b: right}), expected, left, right)


@pytest.mark.parametrize(("name", "dtype"), [case for case in TYPED if case[1] not in ("uint8", "bfloat16")])
def test_operation_with_a_uniform_or_constant_side_matches_numpy(name, dtype):
    a, b = params(dtype)
    tensor = operands(dtype, 300)
    operation = OPERATIONS[name][0]
    numbers = specials(dtype)
    step = 16 if name == "pow" else 4
    for number in [*numbers[len(name) % step :: step], numbers[0], *np.array([0, -1, 1, 4], numbers.dtype)]:
        same = np.full_like(tensor, number)
        for other, arguments in ((b, {a: tensor, b: number}), (number.item(), {a: tensor})):
            for order in (1, -1):
                if name == "pow" and other is not b and order == 1 and number < 0:
                    continue  # A float, in halo as in Python.
                result = operation(*(a, other)[::order])
                result = result if result.dtype == "bool" else result.astype(dtype)
                expected = expected_of(name, *(tensor, same)[::order], result.dtype)
                assert_same(run(result, arguments), expected, *(tensor, same)[::order])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_known_ranges_never_change_a_result(name, dtype):
    a, b = params(dtype)
    random = np.random.default_rng(0)
    spans = [
        (0, 30),
        (0, 31),
        (1, 1000),
        (-5, 70),
        (-(2**20) + 1, 2**20 - 1),
        (0, 2**24),
        (-(2**31), 2**31 - 1),
    ]
    for first, second in itertools.product(spans[1::2] + spans[4:5], spans[:4] if name == "pow" else spans):
        left, right = (
            np.concatenate([ends.ravel(), random.integers(*span, 500, endpoint=True)]).astype(dtype)
            for ends, span in zip(np.meshgrid(first, second), (first, second), strict=True)
        )
        result = OPERATIONS[name][0](a, b)
        actual = run(result, {a: left, b: right}, {a: first, b: second})
        assert_same(actual, expected_of(name, left, right, result.dtype), left, right)


@pytest.mark.parametrize("divisor", [3, 7, 49, 1000, 65537, -6])
def test_short_division_is_exact_for_every_small_dividend(divisor):
    a = halo.Param("a", "int32")
    values = np.arange(-(2**20) + 1, 2**20, dtype="int32")
    assert_same(run(a // divisor, {a: values}, {a: (-(2**20) + 1, 2**20 - 1)}), values // divisor, values)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(dtypes.NAMES, repeat=2)))
def test_cast_rounds_saturates_or_wraps_as_the_language_says(source, target):
    a = halo.Param("a", source)
    values = operands(source, 5000)
    assert_same(run(a.astype(target), {a: values}), converted(values, target), values)
    for value in specials(source)[::5]:
        assert_same(run(a.astype(target), {a: value}), converted(np.array([value]), target), value)


def test_no_cast_in_a_chain_is_lost():
    for source, middle, target in itertools.product(dtypes.NAMES, repeat=3):
        a = halo.Param("a", source)
        values = operands(source, 50)
        expected = converted(converted(values, middle), target)
        assert_same(run(a.astype(middle).astype(target), {a: values}), expected, values)


@pytest.mark.parametrize("target", [*dtypes.INTEGERS, "float32"])
@pytest.mark.parametrize("name", ["floor", "ceil", "rint"])
def test_rounding_then_casting_rounds_once(name, target):
    a = halo.Param("a", "float32")
    halves = np.arange(-600, 600, dtype="float32") / 2
    values = np.concatenate(
        [operands("float32", 3000), halves, *(np.nextafter(halves, to) for to in (-1e9, 1e9))]
    )
    with np.errstate(invalid="ignore"):
        expected = converted(getattr(np, name)(values), target)
    assert_same(run(getattr(halo, name)(a).astype(target), {a: values}), expected, values)


@pytest.mark.parametrize("limits", [(-128, 127), (-127, 127), (-200, 100.5), (0, 300)])
def test_clip_before_a_saturating_cast_is_kept_where_it_matters(limits):
    a = halo.Param("a", "float32")
    values = operands("float32", 3000)
    for target in ("int8", "uint8", "int32"):
        with np.errstate(invalid="ignore"):
            expected = converted(np.clip(np.rint(values), *limits), target)
        assert_same(run(halo.clip(halo.rint(a), *limits).astype(target), {a: values}), expected, values)


@pytest.mark.parametrize("dtype", dtypes.NAMES)
def test_where_keeps_every_value_whichever_operands_are_uniform(dtype):
    a, b = params(dtype)
    c, d = halo.Param("c", "bool"), halo.Param("d", "bool")
    left, right = pairs(dtype, 100)
    tensors = (left, right, np.arange(len(left)) % 3 == 0, np.arange(len(left)) % 2 == 0)
    for uniform in itertools.product((False, True), repeat=4):
        x, y, p, q = (each[-1] if flag else each for each, flag in zip(tensors, uniform, strict=True))
        for condition, mask in ((c ^ d, p ^ q), (~c & ~d, ~p & ~q), (~c | d, ~p | q)):
            actual = run(halo.where(condition, a, b), {a: x, b: y, c: p, d: q})
            assert_same(actual, np.broadcast_to(np.where(mask, x, y), actual.shape))


@pytest.mark.parametrize("name", ["isnan", "isinf"])
def test_nan_and_infinity_are_recognised(name):
    a = halo.Param("a", "float16")
    values = np.arange(1 << 16, dtype="uint16").view("float16")
    assert_same(run(getattr(halo, name)(a), {a: values}), getattr(np, name)(values), values)


@pytest.mark.parametrize("divisor", [3, 49, 0.1, 4, 0.25, 2.0**127])
def test_division_by_a_constant_is_correctly_rounded(divisor):
    a = halo.Param("a", "float32")
    values = operands("float32", 5000)
    with np.errstate(all="ignore"):
        assert_same(run(a / divisor, {a: values}), values / np.float32(divisor), values)


@pytest.mark.parametrize(
    ("dtype", "formula", "calls"),
    [
        ("float16", lambda a, b: (a + b).astype("float16"), "Add"),
        ("float16", lambda a, b: halo.maximum(a + b, 0).astype("float16"), "AddRelu"),
        ("float16", lambda a, b: (a * b + a).astype("float16"), "Cast Cast Mul Add Cast"),
        ("int16", lambda a, b: (a * b - 3).astype("int16"), "Mul Adds"),
        ("float32", lambda a, b: a - 3 * b, "Axpy"),
        ("float32", lambda a, b: 1 - a / 4, "Muls Adds"),
        ("float32", lambda a, b: halo.clip(halo.rint(a), -128, 127).astype("int8"), "Cast Cast"),
        ("int32", lambda a, b: a // 8, "ShiftRight"),
        ("int64", lambda a, b: halo.where(a == -100, 0.0, 1.0), "Cast CompareScalar Select"),
        ("bool", lambda a, b: a, ""),
    ],
)
def test_common_expressions_take_the_short_way(dtype, formula, calls):
    assert calls_in(primitives_of(formula(*params(dtype)))) == calls.split()
