"""Works out, while a model is read, the nodes that need no input."""

from __future__ import annotations

import math

import numpy as np

import halo
from halo.frontends.onnx.call import TRANSLATIONS, Call
from halo.frontends.onnx.values import MOST_LISTED, Computed, Known, Listed, listed
from halo.ops.core import View, store

# Elements that folding may make out of fewer, for one node and for a model. The rest is left to the kernel.
_MOST_MADE = 2**22
_MOST_MADE_IN_ALL = 2**25


class Folder:
    def __init__(self) -> None:
        self._spare = _MOST_MADE_IN_ALL

    def folded(self, call: Call, name: str, result: View) -> View | None:
        """None if the result needs an input, or is large, or is much work."""
        inputs, kind = [each for each in call.inputs if each is not None], TRANSLATIONS[call.operator].kind
        if any(isinstance(each, Computed) for each in inputs):
            return None
        if kind == "window" or call.operator in ("Conv", "Einsum"):  # Their sums can be of any length.
            return None
        if not all(isinstance(extent, int) for extent in result.shape):
            return None
        count = math.prod(result.shape)
        if any(isinstance(each, Listed) for each in inputs):
            by_element = kind in ("view", "pointwise") or call.operator in ("Gather", "ReduceProd")
            if count > MOST_LISTED or not by_element:
                return None
            return listed(name, result.shape, result.dtype, [result[i] for i in np.ndindex(result.shape)])
        if count > max([MOST_LISTED**2, *(math.prod(each.shape) for each in inputs)]):
            if count > min(_MOST_MADE, self._spare):
                return None
            self._spare -= count
        return Known.of(name, halo.reference(store(name, result)))
