"""How arguments are matched to an algorithm."""

import ml_dtypes
import numpy as np
import pytest

import halo

M, N = halo.dims("M N")
i = halo.Var("i")
DATA = np.arange(6, dtype="float32")


def scaled(shape=(N,), dtype="float32"):
    x, y = halo.Input("x", shape, dtype), halo.Func("y", (N,), "float32")
    y[i] = x[i] * halo.Param("scale", "int8")
    return y


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "given",
    [
        np.repeat(DATA, 2)[::2],
        DATA[::-1].copy()[::-1],
        np.frombuffer(DATA.tobytes(), "float32"),
        OnlyDLPack(DATA),
        DATA.tolist(),
    ],
    ids=["strided", "reversed", "read-only", "dlpack", "list"],
)
def test_arrays_in_any_form(given):
    assert halo.reference(scaled(), x=given, scale=2).tolist() == [0, 2, 4, 6, 8, 10]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_tensors(dtype):
    torch = pytest.importorskip("torch")
    given = torch.arange(12, dtype=getattr(torch, dtype), requires_grad=True)[::2]
    assert halo.reference(scaled(dtype=given.dtype), x=given, scale=torch.tensor(1)).tolist() == [
        0,
        2,
        4,
        6,
        8,
        10,
    ]


@pytest.mark.parametrize(("extent", "size"), [(N + 2, 4), (3 * N, 2), (N * N + N, 2), (M + N, 5)])
def test_sizes_are_solved_from_shapes(extent, size):
    given = {"M": 1} if extent.has(M) else {}
    assert halo.reference(scaled((extent,)), x=DATA, scale=1, **given).shape == (size,)


def test_any_string_is_a_name():
    y = halo.Func("a b", ())
    y[()] = halo.Param("outputs", "int32") + halo.Input("self", (), "int32")[()] + halo.dim("λ;")
    assert halo.reference(y, **{"outputs": 1, "self": np.int32(2), "λ;": 4}) == 7


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ('Did you mean "scale"', {"scael": 1}),
        ('No value is given for "scale"', {"scale": ...}),
        ("must be float32, but the array is float64", {"x": DATA.astype("float64")}),
        ("the array is bfloat16", {"x": DATA.astype(ml_dtypes.bfloat16)}),
        (r"shape \(N,\), but the array has \(2, 3\)", {"x": DATA.reshape(2, 3)}),
        ("N is 5, as given", {"N": 5}),
        ("must be an int from 0", {"N": -1}),
        ("must be an int from 0", {"N": 6.0}),
        ("cannot hold 300", {"scale": 300}),
        ("cannot hold 1.5", {"scale": 1.5}),
        ("must be a number", {"scale": DATA}),
        ("must be a number", {"scale": "2"}),
        ("must be an array", {"x": None}),
        ("masked", {"x": np.ma.array(DATA)}),
    ],
)
def test_bad_arguments(message, changes):
    args = {name: value for name, value in {"x": DATA, "scale": 1, **changes}.items() if value is not ...}
    with pytest.raises(halo.ArgumentError, match=message) as caught:
        halo.reference(scaled(), **args)
    assert caught.value.location.file == __file__


@pytest.mark.parametrize(("message", "extent"), [("No N makes", 4 * N), ("Give it by name", 2 * (N // 2))])
def test_shapes_that_do_not_settle_a_size(message, extent):
    with pytest.raises(halo.ArgumentError, match=message):
        halo.reference(scaled((extent,)), x=DATA, scale=1)


def test_an_output_cannot_have_a_negative_extent():
    y = halo.Func("y", (N - 2,))
    y[i] = i
    with pytest.raises(halo.ArgumentError, match=r"would be \(-1,\)"):
        halo.reference(y, N=1)


def test_bfloat16_crosses_by_dlpack_alone():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([1.5, -2.0], dtype=torch.bfloat16)
    y = halo.ops.relu(halo.Input("x", (2,), "bfloat16"))
    for export in (tensor.__dlpack__, lambda **_: tensor.__dlpack__()):  # Both kinds of capsule.
        assert halo.reference(y, x=type("Foreign", (), {"__dlpack__": staticmethod(export)})()).tolist() == [
            1.5,
            0,
        ]
