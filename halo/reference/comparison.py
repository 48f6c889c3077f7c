"""Deciding whether a kernel's results could be those of a correct one."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from halo.lang import dtypes
from halo.lang.arguments import Arguments
from halo.lang.nodes import Op, Read, Reduce, Tensor, Variable
from halo.lang.pipeline import Pipeline
from halo.lang.scopes import mentioned
from halo.reference.arithmetic import Arithmetic
from halo.reference.intervals import Intervals
from halo.reference.noise import Noise
from halo.reference.stages import evaluate
from halo.reference.values import Value

_NOISY_RUNS = 2
_NOISE_MARGIN = 6


class Difference(NamedTuple):
    """The elements of one output that are wrong, and the worst of them."""

    tensor: Tensor
    elements: int
    box: tuple[tuple[int, int], ...]  # The least and the greatest index of a wrong element, on each axis.
    first: tuple[int, ...]
    worst: tuple[int, ...]
    actual: float
    expected: float
    allowed: tuple[float, float]


class Comparison:
    """The reference for one set of arguments. Error bounds are worked out only if a result differs."""

    def __init__(self, pipeline: Pipeline, arguments: Arguments) -> None:
        self._evaluate = functools.partial(evaluate, pipeline, arguments)
        self._outputs = pipeline.outputs
        self._intervals = Intervals(pipeline)
        self._is_measurable = _is_smooth_and_summed(pipeline)
        self.unjudged = 0  # Elements that differ, and that rounding could have made anything.
        self.expected = [output.lo for output in self._evaluate(Arithmetic())]

    @functools.cached_property
    def _bounds(self) -> list[Value]:
        return self._evaluate(self._intervals)

    @functools.cached_property
    def _noisy(self) -> list[list[Value]]:
        return [self._evaluate(Noise(seed)) for seed in range(_NOISY_RUNS)]

    def differences(self, results: Sequence[np.ndarray]) -> list[Difference]:
        with np.errstate(all="ignore"):
            found = [self._difference(number, result) for number, result in enumerate(results)]
        return [difference for difference in found if difference]

    def _difference(self, number: int, result: np.ndarray) -> Difference | None:
        places = np.flatnonzero(unequal(result, self.expected[number]))
        if not places.size:
            return None
        tensor, bounds = self._outputs[number], self._bounds[number]
        actual, expected, lo, hi = (
            _at(each, places) for each in (result, self.expected[number], bounds.lo, bounds.hi)
        )
        free = np.zeros(places.size, bool) if bounds.flag is None else _at(bounds.flag, places) != 0
        if dtypes.is_float(tensor.dtype) and (tolerance := self._measured_tolerance(number)) is not None:
            tolerance = _at(tolerance, places)
            lo, hi = np.where(free, -np.inf, lo), np.where(free, np.inf, hi)
            free = free & ~np.isfinite(tolerance)
            lo, hi = np.fmax(lo, expected - tolerance), np.fmin(hi, expected + tolerance)
        wrong = ~(free | ((lo <= actual) & (actual <= hi)) | (np.isnan(lo) & np.isnan(actual)))
        self.unjudged += int(free.sum())
        if not wrong.any():
            return None
        error = np.nan_to_num(np.abs(actual.astype(np.float64) - expected), nan=np.inf, posinf=np.inf)
        worst = int(np.argmax(np.where(wrong, error, -1)))
        indices = np.unravel_index(places[wrong], result.shape) if result.ndim else ()
        return Difference(
            tensor,
            elements=int(wrong.sum()),
            box=tuple((int(axis.min()), int(axis.max())) for axis in indices),
            first=tuple(int(axis[0]) for axis in indices),
            worst=tuple(map(int, np.unravel_index(places[worst], result.shape))),
            actual=actual[worst].item(),
            expected=expected[worst].item(),
            allowed=(lo[worst].item(), hi[worst].item()),
        )

    def _measured_tolerance(self, number: int) -> np.ndarray | None:
        """A tolerance from noisy runs, for an output whose bounds say little; else None.

        Bounds assume that every error falls the worst way, so in a deep network they grow without limit.
        """
        bounds, expected = self._bounds[number], self.expected[number]
        step = max(2.0**-10, 4 * float(ml_dtypes.finfo(expected.dtype).eps))
        sample = np.linspace(0, expected.size - 1, min(expected.size, 4099)).astype(np.int64)
        size = np.abs(_at(expected, sample))
        typical = _root_mean_square(size)
        loose = _at(bounds.hi, sample) - _at(bounds.lo, sample) > step * (size + typical)
        if bounds.flag is not None:
            loose |= _at(bounds.flag, sample) != 0
        if loose.mean() < 0.25 or not self._is_measurable:
            return None
        centre = expected.astype(np.float64)
        spread = functools.reduce(
            np.maximum, (np.abs(run[number].lo.astype(np.float64) - centre) for run in self._noisy)
        )
        usual = _root_mean_square(spread)
        if usual > typical / 8 or (np.isfinite(centre) & ~np.isfinite(spread)).any():
            return None  # Rounding really does decide this output.
        return _NOISE_MARGIN * np.maximum(spread, usual) + step / 2 * (np.abs(centre) + typical)


def _is_smooth_and_summed(pipeline: Pipeline) -> bool:
    """Whether errors are many and small. A few noisy runs say nothing of a rare step, or of an overflow."""
    definitions = [definition for tensor in pipeline.funcs for definition in tensor.definitions]
    nodes = list(mentioned(root for each in definitions for root in (each.value, *each.indices)))
    for node in nodes:
        if node.args and dtypes.is_float(node.args[0].dtype) and not isinstance(node, Read):
            steps = isinstance(node, Op) and node.name in ("floor", "ceil", "rint", "floordiv", "mod")
            multiplies = isinstance(node, Reduce) and node.combiner.kind == "prod"
            if steps or multiplies or dtypes.is_integer(node.dtype):
                return False
    return any(isinstance(node, Variable) and node.bounds for node in nodes)


def unequal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where two arrays of one type differ. NaN equals NaN, and 0.0 equals -0.0."""
    bits = f"u{first.itemsize}"
    differs = np.array(first.view(bits) != second.view(bits))
    a, b = first[differs], second[differs]
    differs[differs.copy()] = (a != b) & ((a == a) | (b == b))
    return differs


def _at(array: np.ndarray, places: np.ndarray) -> np.ndarray:
    return array.reshape(-1)[places].astype(np.int64 if array.dtype.kind in "biu" else np.float64)


def _root_mean_square(array: np.ndarray) -> float:
    finite = np.asarray(array)[np.isfinite(array)]
    return float(np.sqrt(np.mean(finite * finite))) if finite.size else 0.0
