"""Fits the polynomials of the maths functions and prints the module that holds them.

python tools/fit_polynomials.py > halo/backend_ascend/vector/elementwise/coefficients.py
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import sympy
from numpy.typing import NDArray

Samples = NDArray[np.float64]

SERIES_LIMIT = 1 / 8
TANH_LIMIT = 1 / 16
ERF_LIMIT = 4.25
ERFC_LIMIT = 4.5
SIN_LIMIT = 1.59  # A quarter turn, and the error in counting half turns.

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def minimax(x: Samples, y: Samples, weight: Samples, powers: Sequence[int]) -> list[float]:
    """The factors of `powers` of x with the least worst weighted error, by Lawson's iteration."""
    scale = np.abs(x).max()
    design = np.stack([(x / scale) ** power * weight for power in powers], axis=1)
    emphasis = np.ones_like(x)
    for _ in range(500):
        root = np.sqrt(emphasis)
        factors = np.linalg.lstsq(design * root[:, None], y * weight * root, rcond=None)[0]
        emphasis = emphasis * np.abs(design @ factors - y * weight) + 1e-300
        emphasis /= emphasis.sum()
    return [factor / scale**power for factor, power in zip(factors, powers, strict=True)]


def series(x: Samples, y: Samples, slope: float, powers: Sequence[int]) -> list[float]:
    """The same for relative error, with the slope at 0 exact so that tiny arguments are."""
    return [slope, *minimax(x, y - slope * x, 1 / np.abs(y), powers)]


def up_to(limit: float) -> Samples:
    return np.linspace(0, limit, 1001)[1:]


def polynomials() -> dict[str, tuple[str, list[float]]]:
    small = up_to(SERIES_LIMIT)
    signed = np.concatenate([-small, small])
    tanh_x, erf_x, erfc_x, angle = map(up_to, (TANH_LIMIT, ERF_LIMIT, ERFC_LIMIT, SIN_LIMIT))
    spare = erfc(erf_x) * (1 + erf(erf_x))
    odds = erf(erf_x) / np.sqrt(spare)
    tail = erfc(erfc_x)
    return {
        "EXPM1": ("expm1(x) / x, in x", series(signed, np.expm1(signed), 1, (2, 3, 4))),
        "EXP_DIFFERENCE": ("2 sinh(x) / x, in x * x", series(small, 2 * np.sinh(small), 2, (3,))),
        "TANH": ("tanh(x) / x, in x * x", series(tanh_x, np.tanh(tanh_x), 1, (3,))),
        "SIN": ("sin(x) / x, in x * x", series(angle, np.sin(angle), 1, (3, 5, 7, 9))),
        "ERF": (
            "erf(x) / sqrt(1 - erf(x) ** 2) / x, in x * x",
            minimax(erf_x, odds, spare / odds, range(1, 14, 2)),
        ),
        "LOG_ERFC": (
            "log(erfc(x)) / x, in x",
            minimax(erfc_x, np.log(tail), tail / (tail + 1e-9), range(1, 8)),
        ),
        "LOG_ERFC_16": (
            "The same, for a result of 16 bits",
            minimax(erfc_x, np.log(tail), tail / (tail + 1e-7), range(1, 6)),
        ),
    }


def pi_parts() -> list[float]:
    rest, parts = sympy.pi.evalf(40), []
    for _ in range(4):
        mantissa, exponent = math.frexp(float(rest))
        parts.append(math.ldexp(round(mantissa * 256), exponent - 8))
        rest -= sympy.Rational(parts[-1])
    return [*parts, float(rest)]


def turn_digits() -> list[str]:
    digits = int(sympy.floor(2 ** (192 - 23) / (2 * sympy.pi)))
    return [f"0x{digits >> shift & 0xFFFFFFFF:08X}" for shift in range(160, -1, -32)]


def listed(values: Sequence[float]) -> str:
    return "(" + ", ".join(f"{np.float32(value):.9g}" for value in values) + ")"


def main() -> None:
    print('"""Written by tools/fit_polynomials.py. The constant term of each polynomial comes first."""\n')
    print("# The ends of the ranges that were fitted.")
    for name in ("SERIES_LIMIT", "TANH_LIMIT", "ERF_LIMIT"):
        print(f"{name} = {globals()[name]}")
    print()
    for name, (meaning, factors) in polynomials().items():
        print(f"# {meaning}\n{name} = {listed(factors)}")
    print(f"\n# These add up to pi. All but the last have 8 bits.\nPI_PARTS = {listed(pi_parts())}")
    print(f"# The first 192 bits of 2 ** -23 / (2 pi).\nTURN_DIGITS = ({', '.join(turn_digits())})")


if __name__ == "__main__":
    main()
