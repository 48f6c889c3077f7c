"""sin and cos of any float32: whole half turns are taken off, and a polynomial gives the sine of the rest."""

from __future__ import annotations

import math

from . import coefficients, wide
from .maths import polynomial
from .terms import Rules, Term, where

_MODERATE = 1 << 16  # Up to here, a count of half turns times each of PI_PARTS is exact.
_ROUNDER = 1.5 * 2**23  # A sum with this is whole, and has that whole number's parity in its last bit.
_SIGN = -(1 << 31)


def _sine(x: Term, quarter_turns: int) -> Term:
    """sin(x + quarter_turns * pi / 2)"""
    reduce = _reduce_moderate if x.magnitude <= _MODERATE else _reduce_any
    angle, sign = reduce(x, quarter_turns)
    angle = (angle.bitcast() + sign).bitcast()
    return (angle * polynomial(angle * angle, coefficients.SIN)).clip(-1, 1)


def _reduce_moderate(x: Term, quarter_turns: int) -> tuple[Term, Term]:
    """An angle within a quarter turn of 0, and the sign bit to flip in it (Cody and Waite's method)."""
    turns = x * (1 / math.pi)
    rounded = (turns + 0.5 if quarter_turns else turns) + _ROUNDER
    count = rounded - _ROUNDER - quarter_turns / 2
    for part in coefficients.PI_PARTS:
        x = x + count * -part
    return x, rounded.bitcast() << 31


def _reduce_any(x: Term, quarter_turns: int) -> tuple[Term, Term]:
    """The same from the binary digits of 1 / (2 pi) that the exponent makes matter (Payne and Hanek's)."""
    bits = abs(x).bitcast()
    exponent = (bits.lshr(23) - 127).max(0)
    first, second, third = _digits_from(exponent)
    # The last three bits of the exponent stay with the mantissa, which then has 31 bits.
    mantissa = (bits - ((exponent & ~7) << 23) + (23 << 23)).bitcast()
    carried = (mantissa * third.lshr(8).astype("float32") * 2.0**-24).astype("int32")
    turn = _unsigned(mantissa.astype("int32")) * wide.join(second, first) + _unsigned(carried)

    upper = wide.high(turn) + (quarter_turns << 30)
    angle = (upper << 1).astype("float32") + wide.low(turn).lshr(1).astype("float32") * 2.0**-30
    angle, sign = angle * (math.pi * 2.0**-32), (upper + (1 << 30)) & _SIGN
    if not quarter_turns:
        angle, sign = where(abs(x) < 1, abs(x), angle), sign + (x.bitcast() & _SIGN)
    return angle + abs(x) * 0, sign  # NaN for an infinity or a NaN.


def _unsigned(a: Term) -> Term:
    return wide.join(a, a.like(0))


def _digits_from(exponent: Term) -> list[Term]:
    """Three words of 2 ** -23 / (2 pi), after skipping `exponent & ~7` bits. The last has 8 or more."""
    words = [exponent.like(word) for word in coefficients.TURN_DIGITS]
    for bits in (64, 32):
        stay = (exponent & bits).eq(0)
        words = [where(stay, word, later) for word, later in zip(words, words[bits // 32 :], strict=False)]
    for bits in (16, 8):
        stay = (exponent & bits).eq(0)
        following = [*words[1:], exponent.like(0)]
        shifted = [
            (word << bits) + later.lshr(32 - bits) for word, later in zip(words, following, strict=True)
        ]
        words = [where(stay, word, moved) for word, moved in zip(words, shifted, strict=True)]
    return words


RULES: Rules = {"sin": lambda x: _sine(x, 0), "cos": lambda x: _sine(x, 1)}
