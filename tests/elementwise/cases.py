"""Awkward operands, and what NumPy says that each operation makes of them."""

import math
import operator

import numpy as np

import halo
from halo.lang import dtypes

SPECIAL_FLOATS = (
    *(0, 1e-45, 1e-39, 1e-30, 6e-8, 0.1, 0.5, 0.9, 1, 1.5, 2, 2.5, 2.9999, 3, 7, 49, 126.5, 127.49999, 127.9),
    *(128.9, 255.5, 257, 300.7, 2049, 32767.9, 65519, 65520, 2**23 + 1, 2**24, 1e10, 2**31, 2**63, 3.4e38),
    *(math.inf, math.nan),
)
SPECIAL_INTEGERS = (0, 1, 2, 3, 7, 10, 31, 32, 33, 63, 64, 65, 1000, 10**9 + 7, 10**18 + 9)
SPECIAL_WIDTHS = (7, 8, 15, 16, 20, 24, 31, 32, 63)


def specials(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtypes.is_float(dtype):
        with np.errstate(over="ignore"):
            sizes = np.array(SPECIAL_FLOATS, "float32").astype(dtypes.numpy_dtype(dtype))
        return np.concatenate([sizes, -sizes])
    sizes = [*SPECIAL_INTEGERS, *(2**bits + step for bits in SPECIAL_WIDTHS for step in (-1, 0, 1))]
    least, greatest = dtypes.limits(dtype)
    values = {each for size in sizes for each in (size, -size) if least <= each <= greatest}
    return np.array(sorted(values), dtype)


def scattered(dtype, count, seed=0):
    """Of every magnitude. Half of the floats are of moderate size."""
    random = np.random.default_rng(seed)
    if dtype == "bool":
        return random.random(count) < 0.5
    size = dtypes.itemsize(dtype)
    values = np.frombuffer(random.bytes(count * size), dtypes.numpy_dtype(dtype))
    if not dtypes.is_float(dtype):
        return values >> random.integers(0, 8 * size, count).astype(dtype)
    moderate = random.normal(size=count) * 10 ** random.uniform(-3, 2, count)
    return np.where(random.random(count) < 0.5, values, moderate.astype(values.dtype))


def operands(dtype, count):
    return np.concatenate([specials(dtype), scattered(dtype, count)])


def pairs(dtype, count):
    grid = np.meshgrid(specials(dtype), specials(dtype))
    return [np.concatenate([each.ravel(), scattered(dtype, count, seed)]) for seed, each in enumerate(grid)]


def converted(values, dtype):
    """`astype`, as halo defines it."""
    with np.errstate(all="ignore"):
        if dtypes.is_float(values.dtype.name) and dtypes.is_integer(dtype):
            least, greatest = dtypes.limits(dtype)
            whole = [
                0 if x != x else int(min(max(x, least), greatest)) for x in values.astype(float).tolist()
            ]
            return np.array(whole, dtype)
        if dtypes.is_float(dtype):
            values = values.astype("float32")
        return values.astype(dtypes.numpy_dtype(dtype))


def integer_power(a, b):
    result = np.power(a, np.where(b < 0, b & 1, b))
    return np.where((b < 0) & (abs(a) != 1), 0, result)


def both(name):
    return getattr(operator, name), getattr(operator, name)


# Each is the operation in halo, then in NumPy.
ANY_NUMBERS = {
    **{name: both(name) for name in ("add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne")},
    "minimum": (halo.minimum, np.minimum),
    "maximum": (halo.maximum, np.maximum),
    "negated size": (lambda a, b: -abs(a) - b,) * 2,
    "where": (lambda a, b: halo.where(a < b, a, b), lambda a, b: np.where(a < b, a, b)),
}
INTEGERS_ONLY = {
    **{name: both(name) for name in ("floordiv", "mod", "and_", "or_", "xor", "lshift", "rshift")},
    "inverted": (lambda a, b: ~a & b,) * 2,
    "pow": (operator.pow, integer_power),
}

erf, erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))
FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": erf,
}


def assert_same(actual, expected, *inputs):
    assert actual.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        wrong = np.flatnonzero((actual != expected) & ((actual == actual) | (expected == expected)))
    shown = [
        [np.broadcast_to(each, actual.shape)[at] for each in (*inputs, actual, expected)] for at in wrong[:3]
    ]
    assert not shown, f"{len(wrong)} wrong; operands, result, expected: {shown}"


def assert_close(actual, exact, relative, *inputs, absolute=2.0**-126):
    """`exact` is in float64. Infinities and NaNs must be where rounding it puts them."""
    with np.errstate(all="ignore"):
        close = np.abs(actual - exact) <= relative * np.abs(exact) + absolute
        rounded = exact.astype(actual.dtype)
    assert_same(actual, np.where(close & np.isfinite(rounded), actual, rounded), *inputs)
