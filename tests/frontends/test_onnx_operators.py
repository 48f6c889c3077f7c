"""Every operator that halo reads, against ONNX's own node tests."""

import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import halo
from halo.frontends.onnx.importer import TRANSLATIONS
from halo.frontends.onnx.weights import type_name
from halo.lang import dtypes

# The inputs that decide shapes. The node tests pass them at run time; exporters write them as constants.
SHAPING = {
    **dict.fromkeys(["Reshape", "Squeeze", "Unsqueeze", "Expand", "Tile", "Split", "CumSum"], (1,)),
    **{name: (1,) for name in TRANSLATIONS if name.startswith("Reduce")},
    **{"Slice": (1, 2, 3, 4), "Pad": (1, 3), "Range": (0, 1, 2), "ConstantOfShape": (0,), "Dropout": (2,)},
    "If": (0,),
}
REFUSED = (
    *("training", "with_argmax", "gemm_high_rank", "gemm_linear", "scatternd_mean"),
    # Here onnxruntime differs from the test, and halo follows onnxruntime.
    "large_count_include_pad_is_1_ceil_mode_is_True",
)


def has_our_types(graph):
    return all(
        type_name(each.type.tensor_type.elem_type) in dtypes.NAMES for each in (*graph.input, *graph.output)
    )


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    found = defaultdict(list)
    for case in collected:
        graph = case.model.graph
        if len(graph.node) == 1 and has_our_types(graph) and not any(word in case.name for word in REFUSED):
            found[graph.node[0].op_type].append(case)
    return found


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def prepared(case):
    """The case's model with its shaping inputs bound, its other arguments, and its expected results."""
    model, (given, expected) = onnx.ModelProto.FromString(case.model.SerializeToString()), case.data_sets[0]
    args = {declared.name: as_array(value) for declared, value in zip(model.graph.input, given, strict=True)}
    node = model.graph.node[0]
    for position, name in enumerate(node.input):
        if name and position in SHAPING.get(node.op_type, ()):
            model.graph.initializer.append(onnx.numpy_helper.from_array(args.pop(name), name))
    return model, args, [as_array(each) for each in expected]


@pytest.mark.parametrize("operator", sorted(TRANSLATIONS))
def test_operator_passes_its_node_tests(operator, cases):
    if not onnx.defs.has(operator):
        pytest.skip("newer than this onnx package")
    assert cases[operator]
    for case in cases[operator]:
        model, args, expected = prepared(case)
        for result, wanted in zip(halo.reference(halo.from_onnx(model), **args), expected, strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), case.name
            tolerance = {"float16": 2e-3, "bfloat16": 2e-2}.get(wanted.dtype.name, case.rtol)
            np.testing.assert_allclose(
                result.astype("float64"),
                wanted.astype("float64"),
                tolerance,
                tolerance / 100,
                err_msg=case.name,
            )
