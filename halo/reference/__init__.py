"""The meaning of an algorithm, worked out with NumPy alone. It shares no code with the compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from halo.lang.arguments import Arguments, bind
from halo.lang.func import Func
from halo.lang.pipeline import Pipeline
from halo.reference.arithmetic import Arithmetic
from halo.reference.stages import evaluate


def reference(outputs: Func | Sequence[Func], /, **args: Any) -> Any:
    """Evaluate an algorithm in float64 between roundings: an array for a `Func`, a tuple for a sequence.

    Arguments go by name, as for a kernel, and are never changed.
    """
    pipeline = Pipeline.of(outputs)
    results = expected_outputs(pipeline, bind(pipeline, args))
    return results[0] if pipeline.single else tuple(results)


def expected_outputs(pipeline: Pipeline, arguments: Arguments) -> list[np.ndarray]:
    return [output.lo for output in evaluate(pipeline, arguments, Arithmetic())]
