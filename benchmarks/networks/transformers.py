"""BERT and a Llama-style decoder layer, with the shape arithmetic that PyTorch's exporter leaves in."""

import math

import numpy as np
import onnx

from .builder import Builder

_LOWEST = float(np.finfo(np.float32).min)


def extent(g, x, axis):
    return g.Unsqueeze(g.Gather(g.Shape(x), axis), [0])


def regrouped(g, x, *last):
    return g.Reshape(x, g.Concat(extent(g, x, 0), extent(g, x, 1), list(last), axis=0))


def project(g, x, inputs, outputs):
    return g.MatMul(x, g.weight(inputs, outputs, deviation=inputs**-0.5))


def attend(g, q, keys_last, v, mask, size):
    scores = g.Add(g.Div(g.MatMul(q, keys_last), math.sqrt(size)), mask)
    return regrouped(g, g.Transpose(g.MatMul(g.Softmax(scores, axis=-1), v), perm=[0, 2, 1, 3]), -1)


def bert(layers=12, width=768, heads=12, vocabulary=30522, length=128):
    g, size = Builder(), width // heads
    ids, mask, types = (
        g.input(name, ["batch", length], "int64")
        for name in ("input_ids", "attention_mask", "token_type_ids")
    )

    def linear(x, inputs=width, outputs=width):
        return g.Add(g.weight(outputs), project(g, x, inputs, outputs))

    def norm(x):
        return g.LayerNormalization(x, g.weight(width, mean=1), g.weight(width), epsilon=1e-12)

    positions = g.Slice([list(range(512))], [0], extent(g, ids, 1), [1])
    x = g.Add(g.Gather(g.weight(vocabulary, width), ids), g.Gather(g.weight(2, width), types))
    x = norm(g.Add(x, g.Gather(g.weight(512, width), positions)))
    hidden = g.Mul(g.Sub(1.0, g.Cast(g.Unsqueeze(mask, [1, 2]), to=onnx.TensorProto.FLOAT)), _LOWEST)
    for _ in range(layers):
        q, k, v = (
            g.Transpose(regrouped(g, linear(x), heads, size), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        x = norm(g.Add(linear(attend(g, q, k, v, hidden, size)), x))
        y = linear(x, outputs=4 * width)
        y = g.Mul(g.Mul(y, g.Add(g.Erf(g.Div(y, math.sqrt(2))), 1.0)), 0.5)
        x = norm(g.Add(linear(y, inputs=4 * width), x))
    return g.model(x, g.Tanh(g.dense(g.Gather(x, 0, axis=1), width, width)))


def decoder_layer(width=2048, heads=32, shared=8, inner=8192):
    g, size = Builder(), width // heads
    x = g.input("hidden", ["batch", "length", width])
    batch, length = extent(g, x, 0), extent(g, x, 1)

    def norm(x):
        root = g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), axes=[-1]), 1e-5))
        return g.Mul(g.weight(width, mean=1), g.Mul(x, g.Div(1.0, root)))

    def by_head(x, count):
        return g.Transpose(regrouped(g, project(g, x, width, count * size), count, size), perm=[0, 2, 1, 3])

    def rotated(x):
        first, second = g.Slice(x, [0], [size // 2], [3]), g.Slice(x, [size // 2], [2**63 - 1], [3])
        return g.Add(g.Mul(x, cos), g.Mul(g.Concat(g.Neg(second), first, axis=-1), sin))

    def repeated(x):
        wanted = g.Concat(batch, [shared, heads // shared], length, [-1], axis=0)
        wanted = g.Where(g.Equal(wanted, -1), [1] * 5, wanted)
        return g.Reshape(
            g.Expand(g.Unsqueeze(x, [2]), wanted), g.Concat(batch, [heads], length, [size], axis=0)
        )

    positions = g.Cast(g.Range(0, g.Squeeze(length), 1), to=onnx.TensorProto.FLOAT)
    angles = g.Mul(g.Unsqueeze(positions, [1]), 10000.0 ** (-np.arange(0, size, 2) / size))
    angles = g.Concat(angles, angles, axis=-1)
    cos, sin, normed = g.Cos(angles), g.Sin(angles), norm(x)
    lowest = onnx.numpy_helper.from_array(np.float32([_LOWEST]))
    future = g.Trilu(g.ConstantOfShape(g.Concat(length, length, axis=0), value=lowest), 1)
    keys_last = g.Transpose(repeated(rotated(by_head(normed, shared))), perm=[0, 1, 3, 2])
    attended = attend(
        g, rotated(by_head(normed, heads)), keys_last, repeated(by_head(normed, shared)), future, size
    )
    x = g.Add(x, project(g, attended, width, width))
    normed = norm(x)
    gate = project(g, normed, width, inner)
    y = g.Mul(g.Mul(gate, g.Sigmoid(gate)), project(g, normed, width, inner))
    return g.model(g.Add(x, project(g, y, inner, width)))
