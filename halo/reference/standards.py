"""The vendor's accuracy standards for operators, applied to a result and its golden value."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

from halo.lang import dtypes


class _Limits(NamedTuple):
    threshold: float  # Of the relative error.
    rtol: float
    atol: float
    worst: float  # No error may exceed both this and 32 units in the last place.
    small: float  # A golden value below this is small.
    small_error: float
    cancelled: float  # A result and a golden value that are both below this have cancelled.


# From the operator precision standards in CANN's opbase, and section 4.4 of the CANN Bench specification.
_LIMITS = {
    "float16": _Limits(2**-10, 2**-9, 2**-9, 0.1, 2**-11, 2**-16, 2**-5),
    "bfloat16": _Limits(2**-7, 2**-6, 2**-6, 1.0, 2**-8, 2**-16, 2**-3),
    "float32": _Limits(2**-13, 2**-10, 2**-16, 0.01, 2**-14, 2**-30, 2**-8),
}


class Verdict(NamedTuple):
    passed: bool
    measures: str


class _Errors:
    """The errors of a result. An infinity or a NaN is right only where the golden value is the same."""

    def __init__(self, actual: np.ndarray, golden: np.ndarray) -> None:
        self.actual, wanted = (np.asarray(each, np.float64).reshape(-1) for each in (actual, golden))
        same = (self.actual == wanted) | (np.isnan(self.actual) & np.isnan(wanted))
        with np.errstate(invalid="ignore"):
            self.absolute = np.where(
                same, 0, np.nan_to_num(np.abs(self.actual - wanted), nan=np.inf, posinf=np.inf)
            )
        self.size = np.where(np.isfinite(wanted), np.abs(wanted), 0)
        self.relative = self.absolute / (self.size + 1e-7)


def _relative_error(errors: _Errors, dtype: str) -> Verdict:
    limit, mean, worst = _LIMITS[dtype].threshold, errors.relative.mean(), errors.relative.max()
    measures = (
        f"mean relative error {mean:.3g} (limit {limit:.3g}), greatest {worst:.3g} (limit {10 * limit:.3g})"
    )
    return Verdict(bool(mean < limit and worst < 10 * limit), measures)


def _mixed_tolerance(errors: _Errors, dtype: str) -> Verdict:
    limits, info = _LIMITS[dtype], ml_dtypes.finfo(dtypes.numpy_dtype(dtype))
    share = np.mean(errors.absolute <= limits.atol + limits.rtol * errors.size)
    last_place = float(info.eps) * 2 ** np.floor(
        np.log2(np.maximum(errors.size, float(info.smallest_normal)))
    )
    far = int(np.sum(errors.absolute > np.maximum(limits.worst, 32 * last_place)))
    measures = f"{share:.2%} within tolerance (99% needed), {far:,} beyond the limit on any error"
    return Verdict(bool(share >= 0.99 and not far), measures)


def _bad_elements(errors: _Errors, dtype: str) -> tuple[int, int, int]:
    """How many are bad among the small values, among the cancelled ones, and elsewhere."""
    limits = _LIMITS[dtype]
    small = errors.size < limits.small
    cancelled = ~small & (errors.size < limits.cancelled) & (np.abs(errors.actual) < limits.cancelled)
    bad = errors.relative >= 10 * limits.threshold
    groups = (small & (errors.absolute > limits.small_error), cancelled & bad, ~small & ~cancelled & bad)
    first, second, third = (int(group.sum()) for group in groups)
    return first, second, third


def _second_chance(errors: _Errors, on_cpu: _Errors, dtype: str) -> Verdict:
    counts, cpu_counts = _bad_elements(errors, dtype), _bad_elements(on_cpu, dtype)
    allowed = [2 * max(cpu_counts[0], 1), 2 * max(cpu_counts[1], 1), 2 * cpu_counts[2]]
    groups = zip(("small values", "cancelled values", "others"), counts, allowed, strict=True)
    measures = "bad elements: " + ", ".join(
        f"{count:,} {name} (limit {most:,})" for name, count, most in groups
    )
    return Verdict(all(count <= most for count, most in zip(counts, allowed, strict=True)), measures)


STANDARDS = ("relative", "mixed", "cann-bench")


def judge(standard: str, actual: np.ndarray, golden: np.ndarray, on_cpu: Callable[[], np.ndarray]) -> Verdict:
    """`on_cpu` gives the result of a run in the kernel's own precision, which only CANN Bench asks for."""
    dtype = actual.dtype.name
    if not dtypes.is_float(dtype) or not actual.size:
        wrong = int(np.sum(actual != golden))
        return Verdict(not wrong, f"{wrong:,} elements differ (none may)")
    errors = _Errors(actual, golden)
    if standard == "mixed":
        return _mixed_tolerance(errors, dtype)
    verdict = _relative_error(errors, dtype)
    if standard == "relative" or verdict.passed:
        return verdict
    return _second_chance(errors, _Errors(on_cpu(), golden), dtype)
