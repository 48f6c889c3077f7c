"""Matrix products, convolutions and pooling."""

from __future__ import annotations

from typing import Any

import numpy as np

import halo
from halo.frontends.onnx import depthwise, few_channels
from halo.frontends.onnx.call import Call, translates
from halo.frontends.onnx.reductions import batch_norm_factors
from halo.frontends.onnx.values import Known
from halo.lang import dtypes
from halo.ops import views
from halo.ops.core import Tensor, View, broadcast_shapes, plain, require_same
from halo.ops.linear import product, swapped
from halo.ops.windows import Window, convolved, window_maxima, window_means

_GEMM_OF_ANY_RANK = 29  # The opset.
_BLOCK_BYTES = 32  # One row of a fractal.


def _for_cube(name: str, weights: np.ndarray, dtype: str) -> View:
    """Weights of shape (outputs, inputs, taps...), bound in the order in which the Cube takes them.

    That is (inputs / block, taps..., outputs, block), so that a tile is a few long copies into L1.
    """
    block = _BLOCK_BYTES // dtypes.itemsize(dtype)
    outputs, inputs, *taps = weights.shape
    tap_axes = range(2, weights.ndim)
    if inputs == 1:  # Nothing to sum over but taps: the Vector unit takes these, a row of channels at a time.
        flat = halo.Constant(name, weights[:, 0].transpose(*(axis - 1 for axis in tap_axes), 0), dtype)
        return View(weights.shape, dtype, lambda o, c, *tap: flat[*tap, o])
    if inputs % block:
        plain_order = halo.Constant(name, weights.transpose(0, *tap_axes, 1), dtype)
        return View(weights.shape, dtype, lambda o, c, *tap: plain_order[o, *tap, c])
    blocked = weights.reshape(outputs, inputs // block, block, *taps)
    bound = halo.Constant(name, blocked.transpose(1, *(axis + 1 for axis in tap_axes), 0, 2), dtype)
    return View(weights.shape, dtype, lambda o, c, *tap: bound[c // block, *tap, o, c % block])


def _right_operand(call: Call, transposed: bool = False) -> Tensor:
    b = call.inputs[1]
    if isinstance(b, Known) and len(b.shape) == 2 and min(b.shape) > 1:
        weights = b.load() if transposed else b.load().T
        return swapped(_for_cube(b.name, weights, call.narrow(b.dtype)))
    operand = call.operand(1)
    return swapped(operand) if transposed else operand


@translates("MatMul", "product")
def _matmul(call: Call) -> View:
    total = product(call.operand(0), _right_operand(call))
    return View(total.shape, call.same_types(*call.inputs), lambda *i: total[i])


@translates("Gemm", "product", "alpha beta transA transB")
def _gemm(call: Call) -> View:
    if any(len(each.shape) != 2 for each in call.inputs[:2]):
        error = halo.UnsupportedError if call.opset >= _GEMM_OF_ANY_RANK else halo.AlgorithmError
        raise error("Its operands are not both matrices")
    a, dtype = call.operand(0), call.same_types(*call.inputs)
    total = product(
        swapped(a) if call.attribute("transA") else a, _right_operand(call, call.attribute("transB"))
    )
    alpha, beta = call.attribute("alpha", 1), call.attribute("beta", 1)
    if not dtypes.is_float(dtype):  # A float factor would round a large integer.
        alpha, beta = (int(each) if each == int(each) else each for each in (alpha, beta))
    if call.optional(2) is None or beta == 0:
        return views.mapped(lambda e: e * alpha, [total], dtype)
    return views.mapped(
        lambda e, c: e * alpha + c * beta, [total, views.broadcast(call.inputs[2], total.shape)], dtype
    )


@translates("Einsum", "product", "equation")
def _einsum(call: Call) -> View:
    terms, arrow, result = call.attribute("equation").replace(" ", "").replace("...", ".").partition("->")
    operands = [call.operand(position) for position in range(len(call.inputs))]
    spelt = list(zip(terms.split(","), operands, strict=True))
    unnamed = max(len(x.shape) - len(term) + 1 if "." in term else 0 for term, x in spelt)

    def labels(term: str, count: int) -> list[Any]:
        return [
            each for letter in term for each in (range(unnamed - count, unnamed) if letter == "." else letter)
        ]

    axes = [labels(term, len(x.shape) - len(term) + 1) for term, x in spelt]
    extents: dict[Any, Any] = {}
    for names, x in zip(axes, operands, strict=True):
        for name, extent in zip(names, x.shape, strict=True):
            (extents[name],) = broadcast_shapes((extents.get(name, 1),), (extent,))
    single = sorted(letter for letter in terms if letter.isalpha() and terms.count(letter) == 1)
    kept = labels(result if arrow else "." + "".join(single), unnamed)
    if len(set(kept)) < len(kept):
        raise halo.AlgorithmError(f'Its result "{result}" names an axis twice')
    summed = {name: halo.RVar(f"k{name}", extent) for name, extent in extents.items() if name not in kept}

    def element(*indices: Any) -> Any:
        index = summed | dict(zip(kept, indices, strict=True))
        term: Any = 1
        for names, x in zip(axes, operands, strict=True):
            term = (
                term
                * x[[0 if extent == 1 else index[name] for name, extent in zip(names, x.shape, strict=True)]]
            )
        return halo.sum(term, list(summed.values()))

    return View([extents[name] for name in kept], call.same_types(*call.inputs), element)


def _window(call: Call, size: Any) -> Window:
    extents, rank, pads = call.inputs[0].shape[2:], len(size), call.attribute("pads")
    stride, dilation = call.attribute("strides") or 1, call.attribute("dilations") or 1
    mode = call.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
    window = Window(size, stride, list(zip(pads[:rank], pads[rank:], strict=True)) if pads else 0, dilation)
    for axis, (extent, step) in enumerate(zip(extents, window.stride, strict=True) if "SAME" in mode else ()):
        total = plain((extent - 1) // step * step + window.reach(axis) - extent)
        if not isinstance(total, int):
            raise halo.UnsupportedError("Its padding depends on a run-time size: fix it with sizes={...}")
        window.before[axis] = (max(0, total) + (mode == "SAME_LOWER")) // 2
        window.after[axis] = max(0, total) - window.before[axis]
    return window


@translates("Conv", "product", "auto_pad dilations group kernel_shape pads strides")
def _convolution(call: Call) -> View:
    dtype, (weight, bias) = call.same_types(*call.inputs), (call.inputs[1], call.optional(2))
    require_same(
        "The numbers of axes of the input and the weights", [len(call.inputs[0].shape)], [len(weight.shape)]
    )
    require_same(
        "kernel_shape and the weights", call.attribute("kernel_shape", weight.shape[2:]), weight.shape[2:]
    )
    if bias is not None:
        require_same("The bias and the output channels", bias.shape, weight.shape[:1])
    window, groups = _window(call, weight.shape[2:]), call.attribute("group", 1)
    narrow = call.narrow(dtype)
    x: Tensor | None = None
    if isinstance(weight, Known):
        weights, bias = _with_batch_norm(call, weight, bias)
        if groups == 1 and few_channels.gains(call.inputs[0], window):
            x, weights, window = few_channels.deepened(
                call.inputs[0], weights, window, narrow, f"{call.name}_input"
            )
        weight = _for_cube(weight.name, weights, narrow)
    else:
        weight = call.operand(1)
    x = x or call.operand(0, channels_last=True)
    if call.importer.placement.precision == narrow == "float16" and depthwise.suits(weight.shape, groups):
        if isinstance(bias, Known):
            bias = halo.Constant(bias.name, bias.load(), narrow)
        result = depthwise.convolved(x, weight, bias, window)
        return View(result.shape, dtype, lambda *i: result[i])
    total = convolved(x, weight, window, groups)
    return View(total.shape, dtype, lambda *i: total[i] if bias is None else total[i] + bias[i[1]])


def _with_batch_norm(call: Call, weight: Known, bias: Any) -> tuple[np.ndarray, Any]:
    """The weights and the bias, with a batch normalisation that follows folded into them."""
    norm = call.importer.follower(call, "BatchNormalization")
    factors = norm and isinstance(bias, Known | None) and batch_norm_factors(norm)
    if not norm or not factors or factors[0].shape != weight.shape[:1]:
        return weight.load(), bias
    scale, shift = factors
    call.importer.absorb(norm)
    shift = shift if bias is None else shift + bias.load().astype(np.float64) * scale
    weights = weight.load().astype(np.float64) * scale.reshape(-1, *[1] * (len(weight.shape) - 1))
    return weights, Known.of(f"{call.name}_bias", shift.astype(np.float32))


@translates(
    "MaxPool AveragePool",
    "window",
    "auto_pad ceil_mode count_include_pad dilations kernel_shape pads storage_order strides",
)
def _pool(call: Call) -> View:
    if call.wants(1):
        raise halo.UnsupportedError("It gives the positions of its maxima")
    x, window = call.inputs[0], _window(call, call.attribute("kernel_shape"))
    counted = list(zip(window.before, window.after, strict=True))
    if call.attribute("ceil_mode") and call.attribute("auto_pad", "NOTSET") in ("NOTSET", ""):
        # One more window is kept if it is partly filled and starts before the padding at the end.
        for axis, step in enumerate(window.stride):
            window.after[axis] = min(
                window.after[axis] + step - 1, max(window.after[axis], window.reach(axis) - 1)
            )
    if call.operator == "MaxPool":
        return window_maxima(x, window)
    return window_means(
        x, window, counted if call.attribute("count_include_pad") else [(0, 0)] * len(counted)
    )
