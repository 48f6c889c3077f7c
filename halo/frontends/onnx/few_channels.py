"""Strided convolutions of an image with few channels, such as a network's first.

The Cube sums 16 channels at a time, so with 3 it would mostly add zeros. Moving each stride-sized cell of
pixels into the channels gives the same sums, as a convolution with stride 1 and fewer taps.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from halo.ops import views
from halo.ops.core import Tensor, View, compute, require_same
from halo.ops.windows import Window

_LANES = 16


def _taps(window: Window) -> list[int]:
    return [-(-size // step) for size, step in zip(window.size, window.stride, strict=True)]


def gains(x: Tensor, window: Window) -> bool:
    channels = x.shape[1]
    if not isinstance(channels, int) or len(window.size) != 2 or set(window.dilation) != {1}:
        return False
    before = math.prod(window.size) * math.ceil(channels / _LANES)
    after = math.prod(_taps(window)) * math.ceil(channels * math.prod(window.stride) / _LANES)
    return 2 * after <= before


def deepened(
    x: Tensor, weights: np.ndarray, window: Window, dtype: str, name: str
) -> tuple[View, np.ndarray, Window]:
    """The image, the weights and the window of the equal convolution."""
    (batch, channels, *extents), (down, across), taps = x.shape, window.stride, _taps(window)
    require_same("The channels of the input and of the weights", [channels], weights.shape[1:2])
    cell = down * across
    deep = -(-channels * cell // _LANES) * _LANES if _LANES % cell == 0 else channels * cell
    height, width = (count + n - 1 for count, n in zip(window.positions(tuple(extents)), taps, strict=True))
    after = [
        n * step - extent - head
        for n, step, extent, head in zip((height, width), window.stride, extents, window.before, strict=True)
    ]
    padded = views.padded(x, (0, 0, *window.before), (0, deep // cell - channels, *after))
    cells = compute(
        name,
        (batch, height, width, deep // cell, down, across),
        lambda n, h, w, c, dh, dw: padded[n, c, h * down + dh, w * across + dw],
        dtype,
    )

    def element(n: Any, k: Any, h: Any, w: Any) -> Any:
        return cells[n, h, w, k // cell, k // across % down, k % across]

    margins = [
        (0, 0),
        (0, deep // cell - channels),
        (0, taps[0] * down - window.size[0]),
        (0, taps[1] * across - window.size[1]),
    ]
    split = np.pad(weights, margins).reshape(len(weights), deep // cell, taps[0], down, taps[1], across)
    regrouped = split.transpose(0, 1, 3, 5, 2, 4).reshape(len(weights), deep, *taps)
    return View((batch, deep, height, width), dtype, element), regrouped, Window(taps)
