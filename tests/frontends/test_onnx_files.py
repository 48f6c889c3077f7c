"""ONNX files that are odd or bad, and weights in files of their own."""

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

import halo
from benchmarks.networks.builder import Builder
from halo.frontends.onnx import folding
from halo.lang.pipeline import Pipeline

X = np.arange(6, dtype="float32").reshape(2, 3)


def scaling():
    g = Builder()
    return g.model(g.Relu(g.Mul(g.input("x", ["N", 3]), [1.0, -2.0, 3.0])))


def result(source, **args):
    return halo.reference(halo.from_onnx(source), **(args or {"x": X}))[0]


EXPECTED = np.maximum(X * [1, -2, 3], 0)


def test_nodes_may_come_in_any_order():
    model = scaling()
    model.graph.node.reverse()
    assert_array_equal(result(model.SerializeToString()), EXPECTED)


def test_functions_are_expanded():
    model = scaling()
    model.graph.node[1].op_type, model.graph.node[1].domain = "Mine", "local"
    body = [onnx.helper.make_node("Relu", ["a"], ["b"])]
    model.functions.append(onnx.helper.make_function("local", "Mine", ["a"], ["b"], body, model.opset_import))
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    assert_array_equal(result(model), EXPECTED)
    model.functions[0].node[0].op_type, model.functions[0].node[0].domain = "Mine", "local"
    with pytest.raises(halo.FormatError, match="cycle"):
        halo.from_onnx(model)


def test_dimensions_with_different_names_become_one_where_they_must():
    g = Builder()
    model = g.model(g.Add(g.input("x", ["N", 3]), g.input("y", [None, "width"])))
    assert halo.from_onnx(model)[0].shape == (halo.dim("N"), 3)
    assert_array_equal(result(model, x=X, y=X), X + X)
    with pytest.raises(halo.ArgumentError, match="shape"):
        result(model, x=X, y=X[:1])


def test_an_input_may_give_only_its_shape():
    g = Builder()
    model = g.model(g.Expand([7.0], g.Shape(g.input("x", ["N", "M"]))))
    assert_array_equal(result(model), np.full((2, 3), 7))


def test_sizes_can_be_fixed():
    assert halo.from_onnx(scaling(), sizes={"N": 5})[0].shape == (5, 3)
    with pytest.raises(halo.ArgumentError, match='no dimension "batch"'):
        halo.from_onnx(scaling(), sizes={"batch": 5})


def test_a_slice_past_a_table_is_refused_at_launch():
    g = Builder()
    x = g.input("x", ["N"])
    outputs = halo.from_onnx(g.model(g.Add(x, g.Slice([1.0, 5.0, 2.0], [0], g.Shape(x)))))
    assert halo.reference(outputs, x=X[0, :2])[0].tolist() == [1, 6]
    with pytest.raises(halo.BoundsError):
        halo.reference(outputs, x=X.ravel())


@pytest.fixture
def external(tmp_path):
    """Saves the model in a folder, with its weight in the named file. A copy of that lies outside."""
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (folder / "weights.bin", tmp_path / "outside.bin"):
        path.write_bytes(np.float32([9, 1, -2, 3]).tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")

    def save(location, offset=4):
        model = scaling()
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset)
        model.graph.initializer[0].ClearField("raw_data")
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return folder / "model.onnx"

    return save


def test_external_weights(external):
    assert_array_equal(result(external("weights.bin")), EXPECTED)


def test_a_model_reads_nothing_outside_its_folder(external, tmp_path):
    for location in ("../outside.bin", "link.bin", str(tmp_path / "outside.bin")):
        with pytest.raises(halo.FormatError, match="outside the model's folder"):
            halo.from_onnx(external(location))
    with pytest.raises(halo.FormatError, match="without its folder"):
        halo.from_onnx(external("weights.bin").read_bytes())


@pytest.mark.parametrize(
    ("message", "location", "offset"), [("missing", "gone.bin", 0), ("past the end", "weights.bin", 8)]
)
def test_external_weights_that_are_not_there(external, message, location, offset):
    with pytest.raises(halo.FormatError, match=message):
        halo.from_onnx(external(location, offset))


def test_a_file_cut_anywhere_is_refused():
    data = scaling().SerializeToString()
    for length in range(len(data)):
        with pytest.raises(halo.FormatError):
            halo.from_onnx(data[:length])


def test_a_damaged_file_gives_only_halos_errors():
    data, random, refused = scaling().SerializeToString(), np.random.default_rng(0), 0
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] = random.integers(256)
        try:
            halo.from_onnx(bytes(damaged))
        except (halo.FormatError, halo.UnsupportedError):
            refused += 1
    assert refused > 500


def declare(graph, shape):
    graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("Relu_1:0", onnx.TensorProto.FLOAT, shape))


DAMAGE = {
    'node "Relu_1" reads the unknown tensor "z"': lambda graph: graph.node[1].input.__setitem__(0, "z"),
    "has a cycle": lambda graph: graph.node[0].input.__setitem__(0, "Relu_1:0"),
    '"x" is defined twice': lambda graph: graph.input.append(graph.input[0]),
    r'(?s)node "Mul_1" \(Mul\).*do not broadcast': lambda graph: setattr(
        graph.input[0].type.tensor_type.shape.dim[1], "dim_value", 4
    ),
    "must have one type": lambda graph: setattr(
        graph.input[0].type.tensor_type, "elem_type", onnx.TensorProto.INT32
    ),
    r'node "Relu_1" \(Relu\) is not valid': lambda graph: graph.node[1].input.append("x"),
    "does not hold the data": lambda graph: graph.initializer[0].dims.append(10**9),
    "has 50,002 nodes": lambda graph: graph.node.extend([onnx.NodeProto()] * 50_000),
    "too large for any chip": lambda graph: graph.initializer[0].dims.append(10**15),
    r"declared as float32 \[\?, 4\]": lambda graph: declare(graph, ["N", 4]),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_bad_graphs(message):
    model = scaling()
    DAMAGE[message](model.graph)
    with pytest.raises(halo.FormatError, match=message):
        halo.from_onnx(model)


def test_an_absurd_constant_is_never_made():
    g = Builder()
    with pytest.raises(halo.FormatError, match="too large"):
        halo.from_onnx(g.model(g.ConstantOfShape([10**6] * 3)))


def test_a_small_file_cannot_fill_memory_with_folded_constants(monkeypatch):
    monkeypatch.setattr(folding, "_MOST_MADE_IN_ALL", 25_000)
    g = Builder()
    outputs = halo.from_onnx(g.model(g.Sum(*(g.Range(n + 1, n + 10_001, 1) for n in range(5)))))
    assert len(Pipeline.of(outputs).inputs) == 2
    assert_array_equal(halo.reference(outputs)[0], np.arange(3, 10_003) * 5)


def test_a_long_chain_of_nodes_that_read_their_operand_twice():
    g = Builder()
    x = g.input("x", ["N", 3])
    for _ in range(100):
        x = g.Add(x, x)
    assert_array_equal(result(g.model(x)), X * 2.0**100)


def test_one_error_lists_all_unsupported_operators():
    g = Builder()
    model = g.model(g.Det(g.NonZero(g.Relu(g.Det(g.input("x", [3, 3]))))))
    with pytest.raises(halo.UnsupportedError, match=r'(?s)Det: "Det_1", "Det_2".*NonZero: "NonZero_1"'):
        halo.from_onnx(model)


def test_a_shape_from_data_is_unsupported():
    g = Builder()
    with pytest.raises(halo.UnsupportedError, match='"shape" decides a shape'):
        halo.from_onnx(g.model(g.Reshape(g.input("x", [6]), g.input("shape", [2], "int64"))))


def squeezing(condition):
    """What PyTorch writes for squeeze(1) when it does not know the extent. Both branches use one name."""
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 17]>
        g (float[N, M] x, bool flag) => (float[] y) <int64 one = {{1}}> {{
            shape = Shape(x)
            extent = Gather(shape, one)
            is_one = Equal(extent, one)
            y = If({condition}) <
                then_branch = a () => (float[] z) <int64[1] axes = {{1}}> {{ z = Squeeze(negated, axes) }},
                else_branch = b () => (float[] z) {{ z = Abs(negated) }}>
            negated = Neg(x)
        }}
    """)


def test_an_if_on_a_shape_takes_its_branch():
    model = squeezing("is_one")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert_array_equal(halo.reference(halo.from_onnx(model, sizes={"M": 1}), x=X[:, :1])[0], -X[:, 0])
    assert_array_equal(halo.reference(halo.from_onnx(model, sizes={"M": 3}), x=X)[0], X)
    with pytest.raises(halo.UnsupportedError, match="condition is known only at run time"):
        halo.from_onnx(squeezing("flag"))
