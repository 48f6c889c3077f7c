"""Convolution and pooling, over any number of spatial axes, on tensors of shape (batch, channels, ...)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import halo
from halo.lang import dtypes
from halo.ops import views
from halo.ops.core import Shape, Tensor, View, require_same, shape_of
from halo.ops.linear import accumulator, result_type

PerAxis = int | Sequence[int]
Padding = int | Sequence[Any]  # The same all round, one amount for each axis, or a (before, after) for each.


class Window:
    """A box of `size` that slides over the spatial axes."""

    def __init__(
        self, size: Sequence[Any], stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1
    ) -> None:
        self.size = tuple(size)
        self.stride, self.dilation = (_per_axis(each, len(size)) for each in (stride, dilation))
        pairs = [
            each if isinstance(each, Sequence) else (each, each) for each in _per_axis(padding, len(size))
        ]
        self.before, self.after = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        if any(isinstance(each, int) and each < 1 for each in (*self.size, *self.stride, *self.dilation)):
            raise halo.AlgorithmError("The size, stride and dilation of a window must be 1 or more")
        names = "qrs"[-len(size) :] if len(size) <= 3 else [f"r{axis}" for axis in range(len(size))]
        self.taps: list[Any] = [
            0 if n == 1 else halo.RVar(name, n) for name, n in zip(names, size, strict=False)
        ]
        self.axes = [tap for tap in self.taps if isinstance(tap, halo.RVar)]

    def reach(self, axis: int) -> Any:
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def positions(self, extents: Shape) -> Shape:
        """How many places the window takes on each axis."""
        require_same("The numbers of spatial axes", [len(extents)], [len(self.size)])
        return tuple(
            (extent + self.before[axis] + self.after[axis] - self.reach(axis)) // self.stride[axis] + 1
            for axis, extent in enumerate(extents)
        )

    def offsets(self, place: Sequence[Any], taps: Sequence[Any] = ()) -> list[Any]:
        """The indices, into the padded tensor, that the window covers at `place`, or those of one tap."""
        steps = zip(place, self.stride, taps or self.taps, self.dilation, strict=True)
        return [index * stride + tap * dilation for index, stride, tap, dilation in steps]

    def padded(self, x: Tensor, value: Any = 0) -> View:
        return views.padded(x, (0, 0, *self.before), (0, 0, *self.after), value)


def _per_axis(value: Any, rank: int) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value] * rank
    require_same("The numbers of spatial axes", [len(values)], [rank])
    return values


def image(name: str, x: Tensor, dtype: Any = None) -> halo.Func:
    """`x` as a stage whose variables are n, c, and then w, h w or d h w."""
    spatial = len(x.shape) - 2
    indices = halo.vars(
        " ".join(["n", "c", *("dhw"[-spatial:] if spatial <= 3 else map("x{}".format, range(spatial)))])
    )
    func = halo.Func(name, x.shape, dtype or x.dtype)
    func[indices] = x[indices]
    return func


def convolved(x: Tensor, weight: Tensor, window: Window, groups: int = 1) -> View:
    """The sums of a convolution, not yet rounded. Each read of it is a sum of its own."""
    outputs, inputs = weight.shape[:2]
    require_same("The channels of the input and of the weights", shape_of(x, 3)[1:2], [inputs * groups])
    if groups < 1 or outputs % groups:
        raise halo.AlgorithmError(f"{outputs} output channels cannot form {groups} groups")
    source, k = window.padded(x), halo.RVar("k", inputs)
    channel, axes = (0, window.axes) if inputs == 1 and groups > 1 else (k, [k, *window.axes])

    def element(n: Any, c: Any, *place: Any) -> Any:
        first = c // (outputs // groups) * inputs if groups > 1 else 0
        return halo.sum(
            source[n, first + channel, *window.offsets(place)] * weight[c, channel, *window.taps], axes
        )

    return View((x.shape[0], outputs, *window.positions(x.shape[2:])), accumulator(x, weight), element)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    dtype: Any = None,
    name: str = "conv",
) -> halo.Func:
    """Convolution as in PyTorch: `weight` is (outputs, channels // groups, ...), and is not flipped."""
    total = convolved(x, weight, Window(shape_of(weight, 3)[2:], stride, padding, dilation), groups)
    if bias is None:
        return image(name, total, dtype or result_type(x, weight))
    require_same("The shape of the bias and the output channels", shape_of(bias), weight.shape[:1])
    return image(name, View(total.shape, dtype or result_type(x, weight), lambda *i: total[i] + bias[i[1]]))


conv2d = conv


def window_maxima(x: Tensor, window: Window) -> View:
    source = window.padded(x, dtypes.limits(x.dtype)[0])
    shape = (*x.shape[:2], *window.positions(x.shape[2:]))
    return View(
        shape, x.dtype, lambda n, c, *place: halo.max(source[n, c, *window.offsets(place)], window.axes)
    )


def window_means(x: Tensor, window: Window, counted: Sequence[tuple[Any, Any]]) -> View:
    """`counted` has, for each axis, how much of the padding before and after counts in the divisor."""
    source = window.padded(x)

    def count(axis: int, index: Any) -> Any:
        if counted[axis] == (window.before[axis], window.after[axis]):
            return window.size[axis]
        start, step = index * window.stride[axis] - window.before[axis], window.dilation[axis]
        first = halo.maximum(0, (step - 1 - counted[axis][0] - start) // step)
        return (
            halo.minimum(window.size[axis], (step - 1 + x.shape[2 + axis] + counted[axis][1] - start) // step)
            - first
        )

    def element(n: Any, c: Any, *place: Any) -> Any:
        total = halo.sum(source[n, c, *window.offsets(place)], window.axes)
        return total / math.prod(count(axis, index) for axis, index in enumerate(place))

    return View((*x.shape[:2], *window.positions(x.shape[2:])), x.dtype, element)


def _pooling(x: Tensor, size: PerAxis, stride: PerAxis | None, padding: Padding) -> Window:
    return Window(_per_axis(size, len(shape_of(x, 3)) - 2), size if stride is None else stride, padding)


def max_pool(
    x: Tensor, size: PerAxis, *, stride: PerAxis | None = None, padding: Padding = 0, name: str = "max_pool"
) -> halo.Func:
    """The greatest element of each window. `stride` defaults to `size`, and padding never wins."""
    return image(name, window_maxima(x, _pooling(x, size, stride, padding)))


def avg_pool(
    x: Tensor,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    count_padding: bool = True,
    name: str = "avg_pool",
) -> halo.Func:
    """The mean of each window. `stride` defaults to `size`."""
    window = _pooling(x, size, stride, padding)
    counted = [pair if count_padding else (0, 0) for pair in zip(window.before, window.after, strict=True)]
    return image(name, window_means(x, window, counted))
