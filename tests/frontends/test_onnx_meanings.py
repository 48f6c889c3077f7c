"""What ONNX's node tests leave out: symbolic sizes, large integers, old opsets and narrow precision."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import halo
from benchmarks.networks.builder import Builder

END = 2**63 - 1

# A graph of x[N] and y[M], the (N, M) at which it must run, and those at which it may be refused.
SIZED = {
    "quotient": (lambda g, x, y: g.Div(g.Sub(g.Shape(x), [6]), [2]), (9, 1), (3, 1)),
    "negative quotient": (lambda g, x, y: g.Div(g.Neg(g.Shape(x)), g.Shape(y)), (7, 2), None),
    "negative divisor": (lambda g, x, y: g.Div(g.Shape(x), [-2]), (3, 1), None),
    "late start": (lambda g, x, y: g.Concat(g.Slice(x, [2], [END]), y, axis=0), (2, 3), (1, 3)),
    "late end": (lambda g, x, y: g.Shape(g.Slice(x, [0], [5])), (5, 1), (3, 1)),
    "end past the end": (lambda g, x, y: g.Slice(x, [0], g.Add(g.Shape(x), [1])), (3, 1), None),
    "last of x": (lambda g, x, y: g.Slice(x, g.Sub(g.Shape(x), g.Shape(y)), [END]), (5, 3), (3, 5)),
    "last of y": (lambda g, x, y: g.Slice(y, g.Sub(g.Shape(y), g.Shape(x)), [END]), (3, 5), (5, 3)),
    "from the end": (lambda g, x, y: g.Slice(x, g.Neg(g.Shape(y)), [END]), (5, 2), (5, 0)),
    "reversed": (lambda g, x, y: g.Slice(x, [-1], [-END], [0], [-1]), (0, 1), None),
    "squeeze": (lambda g, x, y: g.Squeeze(x), (2, 1), (1, 1)),
    "range": (lambda g, x, y: g.Shape(g.Range(5, g.Squeeze(g.Shape(x), [0]), 1)), (5, 1), (3, 1)),
    "reshape": (lambda g, x, y: g.Reshape(x, [-1, 2]), (6, 1), (5, 1)),
    "halves": (lambda g, x, y: g.Mul(*g.Split(x, results=2)), (6, 1), (5, 1)),
}


def by_onnxruntime(model, args):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, args)[0]


@pytest.mark.parametrize("name", SIZED)
def test_symbolic_sizes_give_the_right_value_or_a_refusal(name):
    (make, valid, refused), g = SIZED[name], Builder(opset=13)
    model = g.model(make(g, g.input("x", ["N"]), g.input("y", ["M"])))
    outputs = halo.from_onnx(model)

    def arrays(sizes):
        return {name: np.arange(n, dtype="float32") for name, n in zip("xy", sizes, strict=True)}

    assert_array_equal(
        halo.reference(outputs, **arrays(valid))[0], by_onnxruntime(model, arrays(valid)), strict=True
    )
    if refused:
        with pytest.raises(halo.BoundsError, match=r"(?s)was read for sizes at which.*sizes=\{"):
            halo.reference(outputs, **arrays(refused))


def test_what_was_assumed_holds_for_a_kernel_that_builds_on_the_model():
    g = Builder()
    (pairs,) = halo.from_onnx(g.model(g.Reshape(g.input("x", ["N"]), [-1, 2])))
    kernel = halo.build(halo.ops.relu(pairs))
    assert kernel(x=np.float32([1, -2, 3, 4])).tolist() == [[1, 0], [3, 4]]
    with pytest.raises(halo.BoundsError, match="Reshape_1"):
        kernel.profile(N=5)


@pytest.mark.parametrize(
    ("opset", "make", "x", "expected"),
    [
        (18, lambda g, x: g.ReduceMean(x), np.int64([-(2**30) - 1, -(2**30) - 4]), np.int64([-(2**30) - 2])),
        (18, lambda g, x: g.ReduceMax(x), np.int8([]), np.int8([-128])),
        (18, lambda g, x: g.ReduceSum(x, [0, -1]), np.float32([1, 2]), np.float32([3])),
        (18, lambda g, x: g.Pow(x, 2.0), np.int64([2**20 + 1]), np.int64([2**40 + 2**21 + 1])),
        (18, lambda g, x: g.Gemm(x, [[1]], alpha=2.0), np.int64([[2**30 + 1]]), np.int64([[2**31 + 2]])),
        (
            6,
            lambda g, x: g.PRelu(x, [2.0, 3.0]),
            -np.ones((1, 2, 2), "float32"),
            -np.float32([[[2, 2], [3, 3]]]),
        ),
        (23, lambda g, x: g.RMSNormalization(x, [0.1], epsilon=0.0), np.float16([4]), np.float32([0.1])),
    ],
)
def test_values_follow_the_specification(opset, make, x, expected):
    g = Builder(opset)
    model = g.model(make(g, g.input("x", x.shape, x.dtype)))
    assert_array_equal(halo.reference(halo.from_onnx(model), x=x)[0], expected, strict=True)


def test_an_unknown_value_of_an_attribute_is_refused():
    g = Builder(opset=20)
    with pytest.raises(halo.UnsupportedError, match="approximate is 'sigmoid'"):
        halo.from_onnx(g.model(g.Gelu(g.input("x", [3]), approximate="sigmoid")))


def test_rotary_angles_stay_wide_in_a_narrow_model():
    g, positions = Builder(), np.arange(3000, 3040)[None]
    rates = 10000.0 ** (-np.arange(16) / 16)
    by_token = g.Transpose(
        g.MatMul(rates[:, None], g.Cast(g.input("x", [1, 40], "int64"), to=onnx.TensorProto.FLOAT))
    )
    model = g.model(g.Cos(g.Concat(by_token, by_token, axis=-1)))
    (result,) = halo.build(halo.from_onnx(model, dtype="bfloat16"))(x=positions)
    assert_allclose(result, by_onnxruntime(model, {"x": positions}), atol=1e-3)
