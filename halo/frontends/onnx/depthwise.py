"""Depthwise convolutions in float16 arithmetic.

They sum only a few taps, so they run on the Vector unit, which is twice as fast in float16 and needs no
casts. Adding the products pairwise loses about as much as rounding their operands to float16 already has.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import halo
from halo.ops.core import Shape, Tensor, View, require_same
from halo.ops.windows import Window

_MOST_TAPS = 25


def suits(weight_shape: Shape, groups: int) -> bool:
    outputs, inputs, *taps = weight_shape
    fixed = all(isinstance(extent, int) for extent in taps)
    return inputs == 1 and outputs == groups > 1 and fixed and math.prod(taps) <= _MOST_TAPS


def convolved(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window) -> View:
    require_same("The channels of the input and of the weights", x.shape[1:2], weight.shape[:1])
    source = window.padded(x)

    def element(n: Any, c: Any, *place: Any) -> Any:
        terms = [
            source[n, c, *window.offsets(place, taps)] * weight[c, 0, *taps]
            for taps in itertools.product(*map(range, window.size))
        ]
        return _pairwise(terms if bias is None else [*terms, bias[c]])

    return View((*x.shape[:2], *window.positions(x.shape[2:])), "float16", element)


def _pairwise(terms: Sequence[halo.Expr]) -> halo.Expr:
    half = len(terms) // 2
    return halo.cast(_pairwise(terms[:half]) + _pairwise(terms[half:]) if half else terms[0], "float16")
