"""The int32 operations that the Vector unit lacks: order, division, powers, xor and shifts."""

from __future__ import annotations

import math

from halo.lang import dtypes

from .terms import Rules, Term, where

_QUOTIENT_BITS = 20  # What one float32 division yields, with room for a Div that is a few ulp out.
_SQUARINGS = 6  # After these an even number has wrapped to 0, and an odd one is 1 modulo 256.


def width(a: Term) -> int:
    return 8 * dtypes.itemsize(a.dtype)


def _at_most(a: Term, b: Term) -> Term:
    # Integers can be compared for equality alone. Keep a uniform side as the scalar operand.
    return a.min(b).eq(a) if a.uniform else a.max(b).eq(b)


def divide(a: Term, b: Term) -> tuple[Term, Term]:
    """The quotient rounded down, and the remainder."""
    divisor = int(b.constant or 0)
    if divisor > 0 and divisor.bit_count() == 1:
        return a >> (divisor.bit_length() - 1), a & (divisor - 1)
    if a.magnitude < 1 << _QUOTIENT_BITS and (b >= 0).constant:
        # The half keeps the estimate away from the whole numbers, where its error would matter.
        quotient = _ratio(a.astype("float32") + 0.5, b).apply("floor").astype(a.dtype)
        remainder = a - quotient * b
    else:
        quotient, remainder = _divide_to_nearest(a, b)
        too_high = where(b < 0, -remainder, remainder) >> (width(a) - 1)
        quotient, remainder = quotient + too_high, remainder - too_high * b
    if b.uniform:
        defined = b.ne(0).astype(a.dtype)
        return quotient * defined, remainder * defined
    return where(b.eq(0), 0, quotient), where(b.eq(0), 0, remainder)


def _divide_to_nearest(a: Term, b: Term) -> tuple[Term, Term]:
    """Long division by float estimates. Products may wrap, since each true remainder is small."""
    quotient, remainder = a.like(0), a
    steps = max(1, math.ceil(int(a.magnitude).bit_length() / _QUOTIENT_BITS))
    for step in range(1, steps + 1):
        estimate = _ratio(remainder.astype("float32"), b)
        digit = (estimate.apply("rint") if step == steps else estimate).astype(a.dtype)
        quotient, remainder = quotient + digit, remainder - digit * b
    return quotient, remainder


def _ratio(x: Term, b: Term) -> Term:
    divisor = b.astype("float32")
    return x * (1 / divisor) if b.uniform else x / divisor


def repeated_product(base: Term, exponent: int) -> Term:
    result = base.like(1)
    for digit in f"{exponent:b}":
        result = result * result * base if digit == "1" else result * result
    return result


def power(base: Term, exponent: Term) -> Term:
    if exponent.constant is not None and exponent.constant >= 0:
        return repeated_product(base, int(exponent.constant))
    result, square = base.like(1), base
    for bit in range(_SQUARINGS):
        result = result * where((exponent & (1 << bit)).eq(0), 1, square)
        square = square * square
    rest = exponent >> _SQUARINGS
    if rest.constant != 0:
        result = result * where(square.eq(0) & rest.ne(0), 0, _binomial(square - 1, rest))
    # The low bit of a negative exponent is all that matters to a base of 1 or -1.
    return where((exponent < 0) & abs(base).ne(1), 0, result)


def _binomial(step: Term, exponent: Term) -> Term:
    """`(1 + step) ** exponent` for a multiple of 256, whose high powers wrap to 0."""
    total = step.like(1)
    for term in range(width(step) // 8 - 1, 0, -1):
        twos = (term & -term).bit_length() - 1
        share = (step >> twos) * pow(term >> twos, -1, 1 << width(step))
        total = total * (exponent - (term - 1)) * share + 1
    return total


def power_of_two(exponent: Term) -> Term:
    """As a float32, for -126 to 127."""
    return ((exponent + 127) << 23).bitcast()


def _shift_left(a: Term, count: Term) -> Term:
    if count.uniform:
        return a * (a.like(1) << count)
    if count.within(0, 30):
        return a * power_of_two(count).astype("int32")
    # 2 ** 31 would saturate, but its negative does not.
    negated = (-power_of_two(count)).astype("int32")
    return where(count.clip(0, 31).eq(count), -(a * negated), 0)


def _shift_right(a: Term, count: Term) -> Term | None:
    if not count.within(0, 31):
        return a >> _clamped_count(count)
    if count.uniform:
        return None
    scale = power_of_two(-count)
    # Each part is exact as a float32, and at most one of them has a fraction that matters.
    parts = [a] if a.fits("float32") else [a - (a & 255), a & 255]
    return sum(((part.astype("float32") * scale).apply("floor").astype("int32") for part in parts), a.like(0))


def _clamped_count(count: Term) -> Term:
    return where(count < 0, 31, count.clip(0, 31))


def _logical_shift(a: Term, count: Term) -> Term | None:
    if count.constant is not None and not a.uniform and 0 < count.constant < 32:
        return None
    kept = ~(a.like(-1) << (32 - count))
    return where((count >= 0) & (count < 32), (a >> count) & kept, 0)


def _and(a: Term, b: Term) -> Term | None:
    for value, mask in ((a, b), (b, a)):
        bits = int(mask.constant or 0)
        if bits == -1 or (bits > 0 and (bits + 1).bit_count() == 1 and value.within(0, bits)):
            return value
    return None


DIVISION: Rules = {
    "floordiv": lambda a, b: divide(a, b)[0],
    "mod": lambda a, b: divide(a, b)[1],
    "pow": power,
}

RULES: Rules = {
    **DIVISION,
    "abs": lambda a: a if (a >= 0).constant else a.max(-a),
    "le": _at_most,
    "lt": lambda a, b: ~(b <= a),
    "ne": lambda a, b: ~a.eq(b),
    "and": _and,
    "xor": lambda a, b: (a | b) - (a & b),
    "shl": _shift_left,
    "shr": _shift_right,
    "lshr": _logical_shift,
}
