"""The ready operators against NumPy."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import halo
from halo import ops


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def windows(x, size, stride, padding, fill=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2], constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def grouped_conv(x, w, b):
    patches = windows(x, 5, 2, 1)[..., ::2, ::2].reshape(2, 2, 3, 4, 5, 3, 3)
    return (
        np.einsum("ngchwrs,gocrs->ngohw", patches, w.reshape(2, 2, 3, 3, 3)).reshape(2, 4, 4, 5)
        + b[:, None, None]
    )


def rotated(x, cos, sin, interleaved):
    first, second = (x[..., ::2], x[..., 1::2]) if interleaved else np.split(x, 2, -1)
    turned = (first + 1j * second) * (cos + 1j * sin)[:, None]
    return np.stack([turned.real, turned.imag], -1 if interleaved else -2).reshape(x.shape)


X, IMAGE, ROW, IDS = normal(3, 5, 8), normal(2, 6, 9, 11), normal(8), np.array([[4, 0, 2], [1, 1, 3]])
CASES = {
    "matmul": (ops.matmul, np.matmul, normal(2, 1, 5, 8), normal(3, 8, 4)),
    "matmul of vectors": (ops.matmul, np.matmul, ROW, ROW),
    "vector by matrices": (ops.matmul, np.matmul, ROW, normal(3, 8, 4)),
    "transposed": (
        lambda a, b: ops.matmul(a, b, transpose_a=True, transpose_b=True),
        lambda a, b: a.T @ b.T,
        normal(8, 5),
        normal(4, 8),
    ),
    "linear": (ops.linear, lambda x, w, b: x @ w.T + b, X, normal(4, 8), normal(4)),
    "conv": (
        lambda *args: ops.conv(*args, stride=2, padding=1, dilation=2, groups=2),
        grouped_conv,
        IMAGE,
        normal(4, 3, 3, 3),
        normal(4),
    ),
    "max_pool": (
        lambda x: ops.max_pool(x, 3, stride=2, padding=1),
        lambda x: windows(x, 3, 2, 1, -np.inf).max((4, 5)),
        IMAGE,
    ),
    "avg_pool": (lambda x: ops.avg_pool(x, 3, padding=1), lambda x: windows(x, 3, 3, 1).mean((4, 5)), IMAGE),
    "avg_pool inside": (
        lambda x: ops.avg_pool(x, 3, padding=1, count_padding=False),
        lambda x: np.nanmean(windows(x, 3, 3, 1, np.nan), (4, 5)),
        IMAGE,
    ),
    "softmax": (lambda x: ops.softmax(x, 1), lambda x: softmax(x, 1), X),
    "log_softmax": (ops.log_softmax, lambda x: np.log(softmax(x)), X),
    "cross_entropy": (
        ops.cross_entropy,
        lambda x, y: -np.log(softmax(x))[range(3), y.clip(0)] * (y >= 0),
        normal(3, 8),
        np.array([7, -100, 0]),
    ),
    "rms_norm": (ops.rms_norm, lambda x, g: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * g, X, ROW),
    "layer_norm": (
        ops.layer_norm,
        lambda x, g, b: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * g + b,
        X,
        ROW,
        -ROW,
    ),
    "mean": (
        lambda x: ops.reduce("mean", x, (0, 2), keepdims=True),
        lambda x: x.mean((0, 2), keepdims=True),
        X,
    ),
    "argmax": (lambda x: ops.argmax(x, 1), lambda x: x.argmax(1), X),
    "cumsum": (lambda x: ops.cumsum(x, 1), lambda x: x.cumsum(1), X),
    "gelu": (ops.gelu, np.vectorize(lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2), X),
    "gelu tanh": (
        lambda x: ops.gelu(x, approximate=True),
        lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        X,
    ),
    "silu of integers": (ops.silu, lambda x: x / (1 + np.exp(-x)), IDS),
    "greatest of no bytes": (lambda x: ops.reduce("max", x), lambda x: x.max(initial=-128), np.int8([])),
    "swiglu": (ops.swiglu, lambda x: x[..., :4] / (1 + np.exp(-x[..., :4])) * x[..., 4:], X),
    "rope": (ops.rope, lambda *args: rotated(*args, False), X, normal(3, 4), -(normal(3, 4) ** 2)),
    "rope interleaved": (
        lambda *args: ops.rope(*args, interleaved=True),
        lambda *args: rotated(*args, True),
        X,
        normal(3, 4),
        -(normal(3, 4) ** 2),
    ),
    "quantize": (
        lambda x: ops.quantize(x)[0],
        lambda x: np.rint(x / np.abs(x).max(-1, keepdims=True) * 127),
        X,
    ),
    "transpose": (lambda x: ops.transpose(x, (1, 2, 0)), lambda x: x.transpose(1, 2, 0), X),
    "reshape": (lambda x: ops.reshape(x, (-1, 1, 2, 20)), lambda x: x.reshape(-1, 1, 2, 20), X),
    "concatenate": (
        lambda *parts: ops.concatenate(parts, 1),
        lambda *parts: np.concatenate(parts, 1),
        X,
        normal(3, 0, 8),
        normal(3, 2, 8),
        -X,
    ),
    "embedding": (ops.embedding, lambda table, ids: table[ids], normal(5, 8), IDS),
    "one_hot": (lambda ids: ops.one_hot(ids, 5), lambda ids: np.eye(5)[ids], IDS),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    operator, plain, *arrays = CASES[name]
    result, expected = (
        halo.reference(operator(*(halo.Constant("x", each) for each in arrays))),
        plain(*arrays),
    )
    assert result.shape == np.shape(expected)
    assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


def test_reshaping_with_run_time_sizes():
    m, n = halo.dims("M N")
    y = ops.reshape(ops.reshape(halo.Input("x", (m, n, 8), "float32"), (-1, 2, 4)), (n, -1))
    assert y.shape == (n, 8 * m)
    assert_allclose(halo.reference(y, x=X), X.reshape(5, 24))


def test_a_row_of_zeros_quantizes_to_zeros():
    values, scales = halo.reference(ops.quantize(halo.Constant("x", np.zeros((2, 5)))))
    assert not values.any() and not scales.any()


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("inner extents", lambda x: ops.matmul(x, x)),
        ("no axis 3", lambda x: ops.softmax(x, 3)),
        ("counts of elements differ", lambda x: ops.reshape(x, (7, -1))),
        ("not an order", lambda x: ops.transpose(x, (0, 0, 1))),
        ("do not broadcast", lambda x: ops.rms_norm(x, halo.Input("g", (7,), "float32"))),
        ("channels", lambda x: ops.conv(x, halo.Input("w", (4, 4, 3), "float32"))),
        ("half a head", lambda x: ops.rope(x, *[halo.Input("table", (3, 8), "float32")] * 2)),
        (
            "queries and the keys",
            lambda x: ops.attention(*(ops.reshape(x, (1, 1, -1, n)) for n in (4, 8, 8))),
        ),
        ("keys and the values", lambda x: ops.attention(*(ops.reshape(x, (1, 1, -1, n)) for n in (8, 8, 4)))),
        ("with a shape", lambda x: ops.relu(halo.Func("f"))),
    ],
)
def test_shapes_that_do_not_fit(message, mistake):
    with pytest.raises(halo.AlgorithmError, match=message) as caught:
        mistake(halo.Constant("x", X))
    assert caught.value.location.file == __file__
