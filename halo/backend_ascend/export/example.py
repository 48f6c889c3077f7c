"""One call of a kernel with its right answers, for the test of an exported project."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from halo.lang.dtypes import is_float
from halo.lang.nodes import Node
from halo.schedule.tiles import Buffer

# The relative and absolute tolerance of the vendor's mixed standard.
_TOLERANCES = {"float16": (2**-9, 2**-9), "bfloat16": (2**-6, 2**-6), "float32": (2**-10, 2**-16)}


@dataclass(frozen=True)
class Example:
    """`answers` has, for each output, the reference's result and any others that are known to be right."""

    values: Mapping[Node, Any]
    inputs: Mapping[Buffer, np.ndarray]
    answers: Mapping[Buffer, list[np.ndarray]]
    simulated_us: float | None

    def limits(self, output: Buffer) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest right value of each element; both are NaN where that is right."""
        low, high = np.min(self.answers[output], axis=0), np.max(self.answers[output], axis=0)
        if not is_float(output.dtype):
            return np.asarray(low), np.asarray(high)
        relative, absolute = _TOLERANCES[output.dtype]
        with np.errstate(invalid="ignore", over="ignore"):
            ends = [(end.astype(np.float32), sign) for end, sign in ((low, -1), (high, 1))]
            widened = [
                np.where(np.isinf(end), end, end + sign * (absolute + relative * abs(end)))
                for end, sign in ends
            ]
            return widened[0].astype(low.dtype), widened[1].astype(high.dtype)
