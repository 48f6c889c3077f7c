"""The maths functions that are built on Exp, Ln, Sqrt and Div. docs/maths.md has their errors and costs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from . import coefficients
from .terms import Rules, Term, where

_ERFC_VANISHES = 11  # The fit falls steadily up to here, where its exponential is 0.
_TANH_SATURATES = 10


def polynomial(x: Term, factors: Sequence[float]) -> Term:
    """`factors[0] + factors[1] * x + ...`"""
    if len(factors) < 5:
        total = x.like(factors[-1])
        for factor in reversed(factors[:-1]):
            total = total * x + factor
        return total
    # Horner's rule in x * x takes three instructions for two terms, since one of them is an Axpy.
    square = x * x
    top = len(factors) - 2 + len(factors) % 2
    total = polynomial(x, factors[top:])
    for power in range(top - 2, -1, -2):
        total = total * square + x * factors[power + 1] + factors[power]
    return total


def _factored(x: Term) -> tuple[Term, float]:
    """`x` as a term times a moderate constant, which a function may take into its own constants."""
    if x.is_op("neg"):
        inner, factor = _factored(x.args[0])
        return inner, -factor
    if x.is_op("mul", "div"):
        a, b = x.args
        a, b = (b, a) if x.is_op("mul") and a.constant is not None else (a, b)
        if b.constant is not None and 1 / 16 <= abs(b.constant) <= 16:
            return a, b.constant if x.is_op("mul") else 1 / b.constant
    return x, 1


def _exp_of_multiple(x: Term, multiple: int) -> Term:
    # `multiple` is a power of two, so that merging it with a factor changes no bit.
    inner, factor = (x, 1) if x.is_op("div") else _factored(x)
    return (inner * (factor * multiple)).apply("exp")


def _near_zero(x: Term, series: Term, elsewhere: Term) -> Term:
    """`series` where `elsewhere` would lose digits to cancellation."""
    return where(x * x < coefficients.SERIES_LIMIT**2, series, elsewhere)


def _expm1(x: Term) -> Term:
    return _near_zero(x, x * polynomial(x, coefficients.EXPM1), x.apply("exp") - 1)


def _exp_difference(x: Term) -> Term:
    grown = x.apply("exp")
    return _near_zero(x, x * polynomial(x * x, coefficients.EXP_DIFFERENCE), grown - 1 / grown)


def _log1p(x: Term) -> Term:
    # Add back what rounding 1 + x lost. That is negligible above 1, and NaN at infinity.
    small = x.min(1)
    return (x + 1).apply("log") - (small + 1 - 1 - small)


def _tanh(x: Term) -> Term:
    grown = (x.min(_TANH_SATURATES) * 2).apply("exp")
    square = x * x
    series = x * polynomial(square, coefficients.TANH)
    return where(square < coefficients.TANH_LIMIT**2, series, (grown - 1) / (grown + 1))


def _tanh_slope(x: Term) -> Term:
    decayed = _exp_of_multiple(x, -2)
    return 4 / (decayed + 1 / decayed + 2)


def _erf(x: Term) -> Term:
    # erf / sqrt(1 - erf ** 2) grows like exp(x * x / 2), and few of its digits matter where it is large.
    x = x.clip(-coefficients.ERF_LIMIT, coefficients.ERF_LIMIT)
    odds = x * polynomial(x * x, coefficients.ERF)
    return odds / (odds * odds + 1).apply("sqrt")


def _erf_step(x: Term) -> Term:
    inner, factor = _factored(x)
    size = abs(inner)
    factors = _rescaled(coefficients.LOG_ERFC, abs(factor))
    tail = (size * polynomial(size.min(_ERFC_VANISHES / abs(factor)), factors)).apply("exp")
    return abs(where(inner > 0 if factor > 0 else inner < 0, 1.0, 0.0) + tail * -0.5)


def _erf_ramp(log_erfc: Sequence[float], x: Term, scale: Term) -> Term:
    """The positive part of `x`, less a tail that is the same on both sides."""
    assert scale.constant is not None
    # Clamped on one side, so that -inf gives NaN as the product does. The polynomial overflows to -inf.
    size = abs(x.min(_ERFC_VANISHES / scale.constant))
    tail = (size * polynomial(size, _rescaled(log_erfc, scale.constant))).apply("exp")
    return x.max(0) + size * tail * -0.5


def _rescaled(factors: Sequence[float], scale: float) -> list[float]:
    """For `x * polynomial(x, factors)` at `scale * x`."""
    return [each * scale ** (power + 1) for power, each in enumerate(factors)]


RULES: Rules = {
    # The chip's Rsqrt and Reciprocal are estimates.
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "expm1": _expm1,
    "log1p": _log1p,
    "sigmoid": lambda x: 1 / (_exp_of_multiple(x, -1) + 1),
    "tanh": _tanh,
    "erf": _erf,
    # These come from identities.py.
    "erf_step": _erf_step,
    "erf_ramp": partial(_erf_ramp, coefficients.LOG_ERFC),
    "erf_ramp_16": partial(_erf_ramp, coefficients.LOG_ERFC_16),
    "tanh_step": lambda x: 1 / (_exp_of_multiple(x, -2) + 1),
    "gate": lambda x, z: x / (_exp_of_multiple(z, -1) + 1),
    "tanh_gate": lambda x, z: x / (_exp_of_multiple(z, -2) + 1),
    "tanh_slope": _tanh_slope,
    "exp_difference": _exp_difference,
}
