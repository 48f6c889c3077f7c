"""The float32 arithmetic that is no instruction: tests, powers, `//` and `%`."""

from __future__ import annotations

import math

from .integers import power_of_two, repeated_product
from .terms import Rules, Term, where

_LONGEST_PRODUCT = 32  # A larger whole exponent goes through exp and log.
# Exponents differ by at most 254. Each step shifts by a 13th of that, which one float32 estimate covers.
_REMAINDER_STEPS = 13


def _is_power_of_two(a: Term) -> bool:
    mantissa, exponent = math.frexp(a.constant or 0)
    return abs(mantissa) == 0.5 and abs(exponent) < 126


def _divide(a: Term, b: Term) -> Term | None:
    # Only an exact reciprocal will do: 49 * (1 / 49) is below 1, which `floor` or a cast would show.
    return a * (1 / b) if _is_power_of_two(b) else None


def _power(x: Term, y: Term) -> Term:
    exponent = y.constant
    if exponent is not None and abs(exponent) <= _LONGEST_PRODUCT and exponent == int(exponent):
        if exponent >= 0:
            return repeated_product(x, int(exponent))
        return repeated_product(1 / x, -int(exponent))
    if exponent in (0.5, -0.5):
        root = where(x.eq(-math.inf), math.inf, abs(x.apply("sqrt")))
        return root if exponent == 0.5 else 1 / root
    if x.constant in (2, 0.5):
        return _two_to_the(y if x.constant == 2 else -y)
    logarithm = abs(x).apply("log")
    # 0 * inf and 0 * NaN stand for cases whose answer is 1.
    plain = any(math.isfinite(each or math.nan) for each in (exponent, logarithm.constant))
    scaled = y * logarithm
    size = (scaled if plain else where(y.eq(0) | logarithm.eq(0), 0, scaled)).apply("exp")
    if (x > 0).constant:
        return size
    whole = y.apply("floor").eq(y)
    odd = whole & (y * 0.5).apply("floor").ne(y * 0.5)
    signed = where(odd & (x.bitcast() < 0), -size, size)
    return where(~whole & (x < 0) & (x > -math.inf), math.nan, signed)


def _two_to_the(y: Term) -> Term:
    """Exact where `y` is whole, as the scales of quantised formats must be."""
    whole = y.clip(-126, 127).apply("rint")
    return ((y - whole) * math.log(2)).apply("exp") * power_of_two(whole.astype("int32"))


def _floor_divide(a: Term, b: Term) -> tuple[Term, Term]:
    """The quotient and remainder as Python defines them. `floor(a / b)` is wrong where `a / b` rounds up."""
    size = _remainder(abs(a), abs(b))
    truncated = where(a < 0, -size, size)
    crosses = size.ne(0) & ((a < 0) ^ (b < 0))
    quotient = ((a - truncated) / b).apply("rint") - crosses.astype("float32")
    return where(b.eq(0), a / b, quotient), where(crosses, truncated + b, truncated)


def _remainder(x: Term, y: Term) -> Term:
    """The exact remainder of two floats that are not negative."""
    if _is_power_of_two(y) and (y >= 1).constant:
        return x - (x / y).apply("floor") * y
    (mantissa, exponent), (modulus, least_exponent) = _decompose(x), _decompose(y)
    shift = (exponent - least_exponent).max(0)
    rest = _shifted_remainder(mantissa, shift, modulus.max(1))
    value = rest.astype("float32") * 2.0**-23 * power_of_two(least_exponent - 127)
    return where((x < math.inf) & (y > 0), where(x < y, x, value), math.nan)


def _decompose(x: Term) -> tuple[Term, Term]:
    """The integers for which x is `mantissa * 2 ** (exponent - 150)`."""
    field = x.bitcast().lshr(23)
    return (x.bitcast() & 0x7FFFFF) + (field.min(1) << 23), field.max(1)


def _shifted_remainder(value: Term, shift: Term, modulus: Term) -> Term:
    """`(value << shift) % modulus` without overflow, for a modulus of 24 bits."""
    rest, reciprocal = value % modulus, 1 / modulus.astype("float32")
    for step in (shift % _REMAINDER_STEPS, *[shift // _REMAINDER_STEPS] * _REMAINDER_STEPS):
        factor = power_of_two(step)
        quotient = (rest.astype("float32") * (factor * reciprocal)).apply("rint").astype("int32")
        rest = rest * factor.astype("int32") - quotient * modulus
    return rest - (rest >> 31) * modulus


def _hf32(a: Term) -> Term:
    bits = a.bitcast()
    return where(a.eq(a), ((bits + 0x7FF + (bits.lshr(12) & 1)) & ~0xFFF).bitcast(), a)


RULES: Rules = {
    "hf32": _hf32,
    "div": _divide,
    "pow": _power,
    "floordiv": lambda a, b: _floor_divide(a, b)[0],
    "mod": lambda a, b: _floor_divide(a, b)[1],
    # The chip's NE, unlike this, is false for a NaN.
    "ne": lambda a, b: ~a.eq(b),
    "isnan": lambda a: a.ne(a),
    "isinf": lambda a: abs(a).eq(math.inf),
}
