"""A short way to write an ONNX graph."""

import collections
import math

import numpy as np
import onnx
from onnx import helper


class Builder:
    """`graph.Relu(x)` adds a node and returns the name of its result. Numbers and lists become constants."""

    def __init__(self, opset=17):
        self.opset, self.nodes, self.inputs, self.initializers = opset, [], [], []
        self.random = np.random.default_rng(0)
        self.counts = collections.Counter()

    def fresh(self, kind):
        self.counts[kind] += 1
        return f"{kind}_{self.counts[kind]}"

    def input(self, name, shape, dtype="float32"):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype("float32") if array.dtype == np.float64 else array
        self.initializers.append(onnx.numpy_helper.from_array(array, self.fresh("w")))
        return self.initializers[-1].name

    def weight(self, *shape, deviation=0.1, mean=0.0):
        return self.constant(
            self.random.standard_normal(shape, np.float32) * np.float32(deviation) + np.float32(mean)
        )

    def __getattr__(self, operator):
        def add(*inputs, results=1, **attributes):
            name = self.fresh(operator)
            names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            outputs = [f"{name}:{n}" for n in range(results)]
            self.nodes.append(helper.make_node(operator, names, outputs, name, **attributes))
            return outputs[0] if results == 1 else outputs

        return add

    def conv(self, x, inputs, outputs, size, stride=1, *, pad=None, group=1, dilation=1, norm=None):
        """With `norm`, a batch normalisation with about that scale stands in for the bias."""
        weight = self.weight(
            outputs, inputs // group, size, size, deviation=math.sqrt(2 * group / inputs) / size
        )
        pads = [size // 2 * dilation if pad is None else pad] * 4
        bias = [] if norm else [self.weight(outputs)]
        y = self.Conv(
            x, weight, *bias, strides=[stride] * 2, pads=pads, group=group, dilations=[dilation] * 2
        )
        if not norm:
            return y
        scale, variance = (self.weight(outputs, deviation=mean / 10, mean=mean) for mean in (norm, 1))
        return self.BatchNormalization(y, scale, self.weight(outputs), self.weight(outputs), variance)

    def dense(self, x, inputs, outputs):
        return self.Gemm(
            x, self.weight(outputs, inputs, deviation=inputs**-0.5), self.weight(outputs), transB=1
        )

    def model(self, *outputs):
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "network", self.inputs, declared, self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
