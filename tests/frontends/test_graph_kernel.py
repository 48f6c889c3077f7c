"""Graph Kernel operators against NumPy, and files that are odd or bad."""

import itertools
import json

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import halo


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def desc(name, like, **more):
    return {"tensor_name": name, "shape": list(like.shape), "data_type": like.dtype.name, **more}


def constant(value, dtype="int64"):
    return desc("literal", np.atleast_1d(np.array(value, dtype)), value=value)


def op(name, operands, result, **attributes):
    listed = [{"name": key, "value": value} for key, value in attributes.items()]
    return {
        "name": name,
        "input_desc": [[each] for each in operands],
        "output_desc": [result],
        "attr": listed or None,
    }


def graph(inputs, operators, outputs=None):
    outputs = outputs or operators[-1]["output_desc"]
    return {
        "composite": True,
        "input_desc": [[each] for each in inputs],
        "op_desc": operators,
        "output_desc": outputs,
    }


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "kernel.info"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return halo.from_graph_kernel(path)

    return read


class Fractals(np.ndarray):
    pass


def nz(x):
    *batch, rows, columns = x.shape
    return np.moveaxis(x.reshape(*batch, rows // 16, 16, columns // 16, 16), -2, -4).view(Fractals)


def conv(x, w):
    patches = sliding_window_view(np.pad(x, [(0, 0), (1, 0), (2, 1), (0, 0)]), (3, 2), (1, 2))[:, ::2]
    return np.einsum("nhwcrs,orsc->nhwo", patches, w)


X, Y, P = normal(2, 3, 4), normal(3, 1), np.abs(normal(2, 3, 4))
A, B, IDS = normal(32, 48), normal(48, 16), np.int32([[2, 0], [1, 2]])
SPECIAL, SQUARES = np.float32([1, np.inf, np.nan]), normal(2, 16, 16)
CASES = [
    *[
        (name, [X, Y], {}, f(X, Y))
        for name, f in {
            "Add": np.add,
            "TensorAdd": np.add,
            "Sub": np.subtract,
            "Mul": np.multiply,
            "RealDiv": np.divide,
            "Div": np.divide,
            "Maximum": np.maximum,
            "Minimum": np.minimum,
            "Greater": np.greater,
            "Less": np.less,
        }.items()
    ],
    *[
        (name, [IDS, IDS.T], {}, f(IDS, IDS.T))
        for name, f in {
            "GreaterEqual": np.greater_equal,
            "LessEqual": np.less_equal,
            "Equal": np.equal,
            "NotEqual": np.not_equal,
        }.items()
    ],
    *[
        (name, [P], {}, f(P))
        for name, f in {
            "Neg": np.negative,
            "Exp": np.exp,
            "Log": np.log,
            "Sqrt": np.sqrt,
            "Tanh": np.tanh,
            "Reciprocal": np.reciprocal,
            "Rsqrt": lambda x: x**-0.5,
        }.items()
    ],
    ("Abs", [X], {}, np.abs(X)),
    ("Pow", [P, Y], {}, P**Y),
    ("Div", [np.int32([7, -7]), np.int32([2, 2])], {}, np.int32([3, -3])),
    ("Div", [np.int32([7]), np.int32([2])], {}, np.float32([3.5])),
    ("RealDiv", [np.int32([2**30 + 3]), np.int32([1])], {}, np.int32([2**30 + 3])),
    ("Cast", [X * 9], {"dst_type": "int32"}, (X * 9).astype("int32")),
    ("Greater", [X, Y], {}, (X > Y).astype("float32")),
    ("Select", [(X > 0).astype("float32"), X, Y], {}, np.where(X > 0, X, Y)),
    ("Sub", [X * 0, constant(0.1, "float16")], {}, X * 0 - np.float16(0.1)),
    ("AddN", [X, P, X], {}, X + P + X),
    ("IsInf", [SPECIAL], {}, np.isinf(SPECIAL)),
    ("IsNan", [SPECIAL], {}, np.isnan(SPECIAL)),
    ("LogicalAnd", [X > 0, Y > 0], {}, (X > 0) & (Y > 0)),
    ("LogicalOr", [X > 0, Y > 0], {}, (X > 0) | (Y > 0)),
    ("LogicalNot", [X > 0], {}, X <= 0),
    ("ElemAny", [X > 1], {}, np.float32([1])),
    ("ElemAny", [X > 9], {}, np.float32([0])),
    ("ReduceSum", [X], {"axis": [0, -1], "keep_dims": True}, X.sum((0, 2), keepdims=True)),
    ("ReduceSum", [X], {"axis": [], "keep_dims": False}, X.sum().reshape(1)),
    ("ReduceSum", [X], {"axis": [], "skip_mode": True}, X),
    ("ReduceSum", [X, constant([1])], {}, X.sum(1)),
    ("ReduceSum", [X, desc("axes", np.int64([]), value=12345)], {}, X.sum().reshape(1)),
    ("ReduceMax", [X], {"axis": 1}, X.max(1)),
    ("Reshape", [X], {"shape": [-1, 6]}, X.reshape(4, 6)),
    ("BroadcastTo", [Y, constant([2, 3, 4])], {}, np.broadcast_to(Y, X.shape)),
    ("BroadcastTo", [constant(2.5, "float32")], {}, np.full((2, 2), 2.5, "float32")),
    ("Transpose", [X], {"perm": [1, 2, 0]}, X.transpose(1, 2, 0)),
    ("Concat", [X, P[:, :1], -X], {"axis": 1}, np.concatenate([X, P[:, :1], -X], 1)),
    ("Gather", [X, IDS], {"axis": 1}, X[:, IDS]),
    (
        "PadAkg",
        [X],
        {"head": [0, 1, 0], "tail": [0, 2, 1], "pad_val": 7},
        np.pad(X, [(0, 0), (1, 2), (0, 1)], constant_values=7),
    ),
    ("UnPadAkg", [X], {"tail": [0, 1, 3]}, X[:, :2, :1]),
    (
        "OneHot",
        [IDS, np.float32([5]), np.float32([1])],
        {"depth": 3, "axis": -1},
        np.eye(3, dtype="float32")[IDS] * 4 + 1,
    ),
    (
        "OneHot",
        [IDS[0], constant(3), constant(1), constant(0)],
        {"axis": 0},
        np.eye(3, dtype="int64")[IDS[0]].T,
    ),
    ("StridedSlice", [X, constant([1, -1]), constant([2, 0]), constant([1, -1])], {}, X[1:2, -1:0:-1]),
    (
        "StridedSlice",
        [X, constant([1, 0, 0, 1]), constant([0] * 4), constant([1, 1, 1, 2])],
        {"shrink_axis_mask": 1, "ellipsis_mask": 2, "new_axis_mask": 4, "end_mask": 8},
        X[1, ..., None, 1::2],
    ),
    (
        "Conv2D",
        [normal(2, 6, 5, 3), normal(4, 3, 2, 3)],
        {"stride": [1, 1, 2, 1], "pad_list": [1, 0, 2, 1]},
        conv(normal(2, 6, 5, 3), normal(4, 3, 2, 3)),
    ),
    ("MatMul", [A.T, B], {"transpose_a": True}, A @ B),
    ("MatMul", [nz(A), nz(B.T), B[0]], {"transpose_b": True}, nz(A @ B + B[0])),
    ("MatMul", [nz(A.T), nz(B)], {"transpose_a": True}, nz(A @ B)),
    ("Add", [nz(A), A[:1]], {}, nz(A + A[:1])),
    ("Add", [A[0], nz(A)], {}, nz(A + A[0])),
    ("Mul", [nz(A), A], {}, nz(A * A)),
    ("Sub", [nz(SQUARES), SQUARES[..., :1]], {}, nz(SQUARES - SQUARES[..., :1])),
]


@pytest.mark.parametrize(
    ("name", "operands", "attributes", "expected"), CASES, ids=[case[0] for case in CASES]
)
def test_operator(read, name, operands, attributes, expected):
    def described(name, array):
        return desc(name, array, format="FRACTAL_NZ" if isinstance(array, Fractals) else "DefaultFormat")

    arrays = {f"x{n}": each for n, each in enumerate(operands) if isinstance(each, np.ndarray)}
    listed = [each if isinstance(each, dict) else described(f"x{n}", each) for n, each in enumerate(operands)]
    inputs = [each for each in listed if "value" not in each]
    (result,) = halo.reference(
        read(graph(inputs, [op(name, listed, described("y", expected), **attributes)])), **arrays
    )
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    assert_allclose(result, np.asarray(expected), rtol=1e-5, atol=1e-5)


def tensors(names):
    return [desc(name, X) for name in names.split()]


def test_reads_before_an_assignment_see_the_old_value_and_later_ones_the_new(read):
    x, state, before, handle, after = tensors("x state before handle after")
    operators = [
        op("Add", [x, state], before),
        op("Assign", [state, before], handle),
        op("Mul", [state, x], after),
    ]
    outputs = read(graph([x, state], operators, [after]))
    assert_allclose(halo.reference(outputs, x=X, state=P), [(X + P) * X, X + P])
    state = P.copy()
    halo.build(outputs)(x=X, state=state)
    assert_array_equal(state, X + P)


def test_inplace_assign_gives_its_third_operand(read):
    x, state, negated, passed = tensors("x state negated passed")
    operators = [op("Neg", [x], negated), op("InplaceAssign", [state, negated, x], passed, fake_output=False)]
    assert_array_equal(halo.reference(read(graph([x, state], operators)), x=X, state=P), [X, -X])


def test_a_scalar_may_have_either_shape_and_an_input_may_go_unread(read):
    one, none = desc("s", np.ones(1, "float32")), desc("s", np.float32(1))
    outputs = read(graph([none, desc("spare", X)], [op("Neg", [one], {**none, "tensor_name": "y"})]))
    assert halo.reference(outputs, s=np.float32(3), spare=X)[0] == -3


def negation():
    x, y = tensors("x y")
    return graph([x], [op("Neg", [dict(x)], y)], [dict(y)])


def test_a_long_chain_of_views(read):
    names = tensors(" ".join(f"t{n}" for n in range(2001)))
    outputs = read(graph(names[:1], [op("Reshape", [a], b) for a, b in itertools.pairwise(names)]))
    assert_array_equal(halo.reference(outputs, t0=X)[0], X)


def test_any_name_is_safe_in_the_kernel(read):
    x, y = desc('a"; */ #include <x>\n\\', X), desc("int main", X)
    assert_array_equal(halo.build(read(graph([x], [op("Neg", [x], y)])))(**{x["tensor_name"]: X})[0], -X)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_encodings_line_ends_key_order_and_extra_keys(read, encoding):
    text = json.dumps({**negation(), "note": "é"}, indent=1, sort_keys=True, ensure_ascii=False)
    assert_array_equal(halo.reference(read(text.replace("\n", "\r\n").encode(encoding)), x=X)[0], -X)


def changed(path, value):
    *way, last = [int(key) if key.isdigit() else key for key in path.split(".")]
    document = item = negation()
    for key in way:
        item = item[key]
    item[last] = value
    return document


@pytest.mark.parametrize(
    ("message", "content"),
    [
        ("line 1, column 1", b""),
        ("not valid JSON at line 1", json.dumps(negation()).encode()[:-9]),
        ("It has '// note", b"// note\n{}"),
        ("not valid JSON", b"\xff\xfe\xfd"),
        ("nested too deeply", b"[" * 10**6),
        ("two different values", b'{"op_desc": 1, "op_desc": 2}'),
        ("the top level must be an object", []),
        ('has no "op_desc"', {}),
        (
            r"op_desc\[0\].output_desc\[0\].shape must be a list of integers",
            changed("op_desc.0.output_desc.0.shape", ["2"]),
        ),
        ("too large for any chip", changed("input_desc.0.0.shape", [10**6] * 3)),
        ("has 20,001 operators", changed("op_desc", [{}] * 20_001)),
        ("negative extent", changed("input_desc.0.0.shape", [-1, 3])),
        ('"z", which is unknown', changed("op_desc.0.input_desc.0.0.tensor_name", "z")),
        ("has a cycle", changed("op_desc.0.input_desc.0.0.tensor_name", "y")),
        ('"x" a second time', changed("op_desc.0.output_desc.0.tensor_name", "x")),
        (r"It was defined as float32 \[2, 3, 4\]", changed("op_desc.0.input_desc.0.0.shape", [4, 3, 2])),
        (r"has the shape \[2, 3, 4\], not \[24\]", changed("op_desc.0.output_desc.0.shape", [24])),
        ("takes 2 operands, not 1", changed("op_desc.0.name", "Add")),
        ('needs integers for "perm"', changed("op_desc.0.name", "Transpose")),
        ("output_desc is empty", changed("output_desc", [])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(read, message, content):
    with pytest.raises(halo.FormatError, match=message):
        read(content)


def test_a_missing_file(tmp_path):
    with pytest.raises(halo.FormatError, match="does not exist"):
        halo.from_graph_kernel(tmp_path / "absent.json")


def test_one_error_lists_all_that_is_unsupported_and_custom_code_is_not_run(read, tmp_path):
    x, a, b, c = tensors("x a b c")
    source = f"open({str(tmp_path / 'ran')!r}, 'w')"
    operators = [op("Custom", [x], a, func_source_str=source), op("Sort", [a], b), op("Sort", [b], c)]
    with pytest.raises(halo.UnsupportedError, match=r'(?s)Custom .*"a".*Sort: "b", "c"'):
        read(graph([x], operators))
    assert not (tmp_path / "ran").exists()


def test_a_layout_that_halo_does_not_know_is_refused_only_where_it_matters(read):
    square = np.ones((16, 16, 16, 16), "float32")
    x, y = (desc(name, square, format="FRACTAL_Z") for name in "xy")
    assert_array_equal(halo.reference(read(graph([x], [op("Add", [x, x], y)])), x=square)[0], square * 2)
    row = desc("row", square[0, 0, 0])
    for kind, other in (("MatMul", x), ("Add", row)):
        with pytest.raises(halo.UnsupportedError, match=f'{kind} with the format "FRACTAL_Z"'):
            read(graph([x, row], [op(kind, [x, other], y)]))


def test_a_padding_value_must_be_a_number(read):
    x, y = tensors("x y")
    with pytest.raises(halo.FormatError, match='a number for "pad_val"'):
        read(graph([x], [op("PadAkg", [x], y, head=[0] * 3, tail=[0] * 3, pad_val="zero")]))
