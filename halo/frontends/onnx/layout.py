"""Operators that make constants, work on shapes, or rearrange elements."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

import halo
from halo.frontends.onnx.call import Call, translates
from halo.frontends.onnx.values import Known, listed, looks_negative
from halo.lang.expr import as_node
from halo.lang.indexing import poly
from halo.lang.nodes import Variable
from halo.lang.simplify import fold
from halo.ops import views
from halo.ops.core import (
    View,
    axes_of,
    axis_of,
    broadcast_shapes,
    is_float,
    plain,
    replaced,
    require_same,
    store,
)

_FAR = 2**30  # Exporters write "to the end" as a huge number.
_LITERALS = {
    "value": None,
    "value_float": "float32",
    "value_floats": "float32",
    "value_int": "int64",
    "value_ints": "int64",
}


@translates("Constant", "view", " ".join(_LITERALS))
def _constant(call: Call) -> View:
    (attribute,) = call.node.attribute
    return Known.of(
        call.node.output[0], np.asarray(call.attribute(attribute.name), _LITERALS[attribute.name])
    )


@translates("ConstantOfShape", "view", "value")
def _filled(call: Call) -> View:
    (value,) = call.attribute("value", np.zeros(1, "float32")).reshape(-1)
    return View(call.integers(0), value.dtype.name, lambda *_: value)


@translates("Range", "view", "stash_type")
def _range(call: Call) -> View:
    dtype, (start, step) = call.same_types(*call.inputs), (call.scalar(0), call.scalar(2))
    if all(isinstance(each, Known) for each in call.inputs):
        first, limit, stride = (each.load().item() for each in call.inputs)
        length = max(0, math.ceil((limit - first) / stride))
    elif is_float(call.inputs[0]):
        raise halo.UnsupportedError("Its ends are floats that are known only at run time")
    else:
        (first,), (limit,), (stride,) = call.integers(0), call.integers(1), call.fixed(2)
        length = _steps_between(first, limit, stride)
        start, step = first, stride
    return View((length,), dtype, lambda i: i * step + start)


@translates("Shape Size", "view", "start end")
def _shape(call: Call) -> View:
    shape = call.inputs[0].shape
    if call.operator == "Size":
        return listed(call.name, (), "int64", [math.prod(shape)])
    extents = shape[call.attribute("start") : call.attribute("end")]
    return listed(call.name, (len(extents),), "int64", extents)


def _reshaped(call: Call, shape: Any) -> View:
    x = call.inputs[0]

    def assume(first: Any, second: Any) -> None:
        call.assume(sympy.Eq(first, second, evaluate=False))

    reshaped = views.reshaped(x, shape, assume)
    if views.merges_axes(x.shape, reshaped.shape):
        return views.reshaped(call.importer.dense(call.node.input[0]), shape, assume)
    return reshaped


@translates("Reshape", "view", "allowzero")
def _reshape(call: Call) -> View:
    copies = not call.attribute("allowzero")
    old = call.inputs[0].shape
    return _reshaped(
        call, [old[n] if extent == 0 and copies else extent for n, extent in enumerate(call.integers(1))]
    )


@translates("Flatten", "view", "axis")
def _flatten(call: Call) -> View:
    shape, axis = call.inputs[0].shape, call.attribute("axis", 1)
    axis = axis if axis == len(shape) else axis_of(axis, len(shape))
    return _reshaped(call, (math.prod(shape[:axis]), math.prod(shape[axis:])))


@translates("Squeeze", "view", "axes")
def _squeeze(call: Call) -> View:
    x, given = call.inputs[0], call.fixed(1, "axes")
    axes = axes_of(given, len(x.shape)) if given else [n for n, extent in enumerate(x.shape) if extent == 1]
    for extent in () if given else x.shape:
        call.assume(extent == 1 or sympy.Ne(extent, 1))
    require_same("The squeezed extents and ones", [x.shape[axis] for axis in axes], [1] * len(axes))
    return views.reshaped(x, [extent for axis, extent in enumerate(x.shape) if axis not in axes])


@translates("Unsqueeze", "view", "axes")
def _unsqueeze(call: Call) -> View:
    shape, given = list(call.inputs[0].shape), call.fixed(1, "axes")
    for axis in axes_of(given, len(shape) + len(given)):
        shape.insert(axis, 1)
    return views.reshaped(call.inputs[0], shape)


@translates("Transpose", "view", "perm")
def _transpose(call: Call) -> View:
    return views.transposed(call.inputs[0], call.attribute("perm") or range(len(call.inputs[0].shape))[::-1])


@translates("Expand", "view")
def _expand(call: Call) -> View:
    return views.broadcast(call.inputs[0], broadcast_shapes(call.inputs[0].shape, tuple(call.integers(1))))


@translates("Tile", "view")
def _tile(call: Call) -> View:
    x = call.inputs[0]
    axes = list(zip(x.shape, call.integers(1), strict=True))

    def element(*indices: Any) -> Any:
        return x[
            [
                i if n == 1 or extent == 0 else 0 if extent == 1 else i % extent
                for i, (extent, n) in zip(indices, axes, strict=True)
            ]
        ]

    return View(map(math.prod, axes), x.dtype, element)


@translates("Concat", "pointwise", "axis")
def _concatenate(call: Call) -> View:
    call.same_types(*call.inputs)
    return views.concatenated(call.inputs, call.attribute("axis"))


def _steps_between(start: Any, stop: Any, step: int) -> Any:
    count = plain((stop - start + step - (1 if step > 0 else -1)) // step)
    return max(0, count) if isinstance(count, int) else count


def _position(call: Call, position: Any, extent: Any, low: int, high: Any) -> Any:
    """An end of a slice, clamped. Where sizes decide, it is assumed inside, to keep extents simple."""
    if isinstance(position, int) and abs(position) >= _FAR:
        position = high if position > 0 else low
    else:
        from_end = looks_negative(position)
        call.assume(position < 0 if from_end else position >= 0)
        position = plain(position + extent if from_end else position)
    if sympy.Le(position, low) is sympy.true:
        position = low
    if sympy.Ge(position, high) is sympy.true:
        return high
    call.assume(position >= low)
    call.assume(position <= high)
    return position


@translates("Slice", "view", "starts ends axes")
def _slice(call: Call) -> View:
    x, starts, ends = call.inputs[0], call.integers(1, "starts"), call.integers(2, "ends")
    axes, steps = call.fixed(3, "axes", range(len(starts))), call.fixed(4, "", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        extent = x.shape[axis_of(axis, len(x.shape))]
        if step > 0:
            first, stop = (_position(call, each, extent, 0, extent) for each in (start, end))
        else:
            first, stop = (
                _position(call, each, extent, low, extent - 1) for each, low in ((start, 0), (end, -1))
            )
        x = views.sliced(x, axis, first, _steps_between(first, stop, step), step)
    return x


@translates("Split", "view", "axis split num_outputs")
def _split(call: Call) -> list[View]:
    x, count = call.inputs[0], len(call.node.output)
    axis = axis_of(call.attribute("axis", 0), len(x.shape))
    extent = x.shape[axis]
    if lengths := call.integers(1, "split"):
        what = "The count and total of the parts and those of the axis"
        require_same(what, [len(lengths), sum(lengths)], [count, extent])
    elif call.opset < 18 and not isinstance(extent, int):  # Since then, the last part may be shorter.
        call.assume(sympy.Eq(extent % count, 0))
        lengths = [extent // count] * count
    else:
        share = plain((extent + count - 1) // count)
        lengths = [*[share] * (count - 1), extent - share * (count - 1)]
    return [
        views.sliced(x, axis, start, n)
        for start, n in zip([0, *itertools.accumulate(lengths)], lengths, strict=False)
    ]


@translates("Pad", "view", "mode pads value")
def _pad(call: Call) -> View:
    x, amounts = call.inputs[0], call.integers(1, "pads")
    mode = call.choice("mode", "constant", "edge", "wrap", "reflect")
    axes = [axis_of(axis, len(x.shape)) for axis in call.fixed(3, "", range(len(x.shape)))]
    edges = dict(zip(axes, zip(amounts[: len(axes)], amounts[len(axes) :], strict=True), strict=True))
    before, after = ([edges.get(axis, (0, 0))[side] for axis in range(len(x.shape))] for side in (0, 1))
    padded = views.padded(x, before, after, call.scalar(2, call.attribute("value", 0)))
    if mode == "constant":
        return padded
    for amount in amounts:
        call.assume(isinstance(amount, int) or amount >= 0)
    x = views.padded(x, *([min(0, n) if isinstance(n, int) else 0 for n in side] for side in (before, after)))
    before = [max(0, n) if isinstance(n, int) else n for n in before]

    def inner(axis: int, index: Any) -> Any:
        index, last = index - before[axis], x.shape[axis] - 1
        if before[axis] == after[axis] == 0:
            return index
        if mode == "edge" or last == 0:
            return halo.clip(index, 0, last)
        return index % (last + 1) if mode == "wrap" else last - abs(index % (2 * last) - last)

    return View(padded.shape, x.dtype, lambda *i: x[list(itertools.starmap(inner, enumerate(i)))])


def _from_either_end(index: Any, extent: Any) -> Any:
    terms = poly(as_node(index))
    if min(terms.terms.values(), default=0) >= 0 and all(isinstance(atom, Variable) for atom in terms.atoms):
        return index
    return halo.Expr(fold(as_node(halo.where(index < 0, index + extent, index))))


def _positions(indices: View, extent: Any) -> View:
    """`indices`, counted from the start."""
    if isinstance(indices, Known) and isinstance(extent, int):
        array = indices.load()
        if array.size and not -extent <= array.min() <= array.max() < extent:
            raise halo.AlgorithmError(f"Its indices leave an axis of {extent}")
        return Known.of(indices.name, np.where(array < 0, array + extent, array).astype(array.dtype))
    return View(indices.shape, indices.dtype, lambda *i: _from_either_end(indices[i], extent))


@translates("Gather", "other", "axis")
def _gather(call: Call) -> View:
    (x, indices), axis = call.inputs, call.attribute("axis", 0)
    return views.taken(x, _positions(indices, x.shape[axis_of(axis, len(x.shape))]), axis)


@translates("GatherElements", "other", "axis")
def _gather_elements(call: Call) -> View:
    x, axis = call.inputs[0], axis_of(call.attribute("axis", 0), len(call.inputs[0].shape))
    indices = _positions(call.inputs[1], x.shape[axis])
    return View(indices.shape, x.dtype, lambda *i: x[replaced(i, axis, indices[i])])


@translates("GatherND", "other", "batch_dims")
def _gather_points(call: Call) -> View:
    (x, indices), batch = call.inputs, call.attribute("batch_dims", 0)
    *outer, depth = indices.shape

    def element(*i: Any) -> Any:
        point = [_from_either_end(indices[*i[: len(outer)], n], x.shape[batch + n]) for n in range(depth)]
        return x[*i[:batch], *point, *i[len(outer) :]]

    return View((*outer, *x.shape[batch + depth :]), x.dtype, element)


_SCATTERS: dict[str, Callable[[Any, Any], Any]] = {
    "none": lambda _, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "max": halo.maximum,
    "min": halo.minimum,
}


@translates("ScatterND", "other", "reduction")
def _scatter_points(call: Call) -> View:
    (x, indices, updates), reduction = call.inputs, call.choice("reduction", *_SCATTERS)
    *outer, depth = indices.shape
    require_same("The shapes of the updates and of their places", updates.shape, (*outer, *x.shape[depth:]))
    result = store(f"{call.name}_scattered", x)
    which = [halo.RVar(f"r{axis}", extent) for axis, extent in enumerate(outer)]
    rest = [halo.Var(f"i{axis}") for axis in range(depth, len(x.shape))]
    place = (*(_from_either_end(indices[*which, n], x.shape[n]) for n in range(depth)), *rest)
    result[place] = _SCATTERS[reduction](result[place], updates[*which, *rest])
    return View(x.shape, call.same_types(x, updates), lambda *i: result[i])


@translates("Trilu", "view", "upper")
def _triangle(call: Call) -> View:
    x, offset, upper = call.inputs[0], call.scalar(1, 0), call.attribute("upper", 1)

    def element(*i: Any) -> Any:
        above = halo.cast(i[-1] - i[-2], "int32")
        return halo.where(above >= offset if upper else above <= offset, x[i], False)

    return View(x.shape, x.dtype, element)
