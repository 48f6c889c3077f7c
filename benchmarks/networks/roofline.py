"""The sum of the rooflines of a network's layers, from its ONNX graph alone."""

import math

import onnx

_PRODUCTS = ("Conv", "Gemm", "MatMul")
_PASSES = ("MaxPool", "AveragePool", "GlobalAveragePool", "Softmax", "LayerNormalization", "ReduceL2", "LRN")
_ELEMENT_BYTES = 2
_MACS_PER_CYCLE = 16**3  # Of one Cube core, in 16-bit floats.


def _shapes(model, batch):
    """Of every tensor. Weights become inputs, so that inference does not copy them."""
    source = model.graph
    large = {each.name: each for each in source.initializer if math.prod(each.dims) > 1024}
    inputs = [
        *source.input,
        *(onnx.helper.make_tensor_value_info(n, t.data_type, t.dims) for n, t in large.items()),
    ]
    small = [each for each in source.initializer if each.name not in large]
    light = onnx.helper.make_model(
        onnx.helper.make_graph(source.node, "", inputs, [], small), opset_imports=model.opset_import
    )
    for each in light.graph.input[: len(source.input)]:
        each.type.tensor_type.shape.dim[0].dim_value = batch
    graph = onnx.shape_inference.infer_shapes(light, data_prop=True).graph
    typed = (*graph.input, *graph.value_info)
    shapes = {each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in typed}
    return shapes | {each.name: list(each.dims) for each in small}


def layer_rooflines(model, batch, chip):
    """Microseconds by node: the longer of its products at the Cube's peak and its tensors at HBM's.

    Elementwise operators, gathers, rearrangements and launches count as free.
    """
    shapes, times = _shapes(model, batch), {}
    for node in model.graph.node:
        if node.op_type in (*_PRODUCTS, *_PASSES):
            counts = [math.prod(shapes[name]) for name in (*node.input, *node.output)]
            assert all(counts), f"the shapes of {node.name} are not known"
            depth = 0
            if node.op_type in _PRODUCTS:
                depth = (
                    math.prod(shapes[node.input[1]][1:])
                    if node.op_type == "Conv"
                    else shapes[node.input[0]][-1]
                )
            cube_us = counts[-1] * depth / (_MACS_PER_CYCLE * chip.cube_cores * chip.clock_mhz)
            times[node.name] = max(cube_us, sum(counts) * _ELEMENT_BYTES / chip.gm.hbm_gb_s / 1000)
    return times
