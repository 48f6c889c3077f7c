"""Small whole networks against onnxruntime, by the reference and through the emitted kernels."""

import functools

import numpy as np
import onnxruntime
import pytest

import halo
from benchmarks import networks
from benchmarks.networks.builder import Builder
from halo.check import random_arguments
from halo.lang.pipeline import Pipeline


def fused_attention():
    """As exporters write it from opset 23 on, with heads side by side and shared keys."""
    g = Builder(opset=23)
    x = g.input("x", ["batch", "length", 64])
    q, k, v = (g.MatMul(x, g.weight(64, width)) for width in (64, 32, 32))
    return g.model(
        g.MatMul(g.Attention(q, k, v, q_num_heads=4, kv_num_heads=2, is_causal=1), g.weight(64, 8))
    )


MODELS = {
    "attention": fused_attention,
    "resnet": functools.partial(networks.resnet, size=24, thin=4, blocks=(2, 1), classes=10),
    "mobilenet": functools.partial(networks.mobilenet, size=20, thin=2, stages=2, classes=10),
    "alexnet": functools.partial(networks.alexnet, size=99, thin=8, classes=10, local_response=True),
    "ssd": functools.partial(networks.ssd, size=44, thin=16, classes=3, extras=1),
    "bert": functools.partial(networks.bert, layers=1, width=64, heads=2, vocabulary=100, length="length"),
    "decoder": functools.partial(networks.decoder_layer, width=64, heads=4, shared=2, inner=96),
}
TOLERANCES = {"float32": 2e-5, "float16": 5e-3, "bfloat16": 4e-2}  # Of the largest output.


def assert_agrees(name, dtype, run, fixed=None):
    model = MODELS[name]()
    outputs = halo.from_onnx(model, dtype=dtype, sizes=fixed)
    pipeline = Pipeline.of(outputs)
    sizes = {size.name: {"batch": 3, "length": 19}[size.name] for size in pipeline.sizes}
    arrays = {name: array for name, array in random_arguments(pipeline, sizes).items() if name not in sizes}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, arrays)
    for result, wanted in zip(run(outputs, arrays), expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(result, wanted, rtol=0, atol=TOLERANCES[dtype] * np.abs(wanted).max())


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", MODELS)
def test_the_algorithm_agrees_with_onnxruntime(name, dtype):
    assert_agrees(name, dtype, lambda outputs, arrays: halo.reference(outputs, **arrays))


@pytest.mark.parametrize(
    ("name", "dtype", "sizes"),
    [
        ("resnet", "float16", {"batch": 3}),
        ("attention", "float16", {"batch": 2, "length": 19}),
        ("decoder", "bfloat16", {"batch": 2, "length": 19}),
    ],
)
def test_the_kernel_agrees_with_onnxruntime(name, dtype, sizes):
    assert_agrees(name, dtype, lambda outputs, arrays: halo.build(outputs)(**arrays), sizes)


def test_batch_norms_are_folded_and_the_layout_changes_once():
    pipeline = Pipeline.of(halo.from_onnx(MODELS["resnet"](), dtype="float16"))
    names = [func.name for func in pipeline.funcs]
    assert list(pipeline.arguments) == ["image", "batch"]
    assert not any("BatchNormalization" in name for name in names)
    copies = [name for name in names if name.endswith(("channels_last", "float16", "_input"))]
    assert copies == ["Conv_1_input"]


@pytest.mark.parametrize("taps", [3, 5])
def test_a_depthwise_layer_in_float16_steps_is_nearly_as_accurate_as_with_a_wide_sum(taps):
    g = Builder()
    model = g.model(g.conv(g.input("x", [2, 24, 9, 9]), 24, 24, taps, 2, group=24))
    x = np.random.default_rng(0).standard_normal((2, 24, 9, 9), np.float32)
    (exact,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    (steps,) = halo.build(halo.from_onnx(model, dtype="float16"))(x=x)

    weights = model.graph.initializer[0]
    weights.raw_data = (
        np.frombuffer(weights.raw_data, "float32").astype("float16").astype("float32").tobytes()
    )
    (wide,) = halo.reference(halo.from_onnx(model), x=x.astype("float16").astype("float32"))
    assert np.linalg.norm(steps - exact) < 2 * np.linalg.norm(wide.astype("float16") - exact)
