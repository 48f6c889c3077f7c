"""The type rules, and sizes as values."""

import operator
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import sympy

import halo

i = halo.Var("i")
r = halo.RVar("r", 4)


def element(dtype):
    return halo.Input("x", (4,), dtype)[i]


b, i8, u8, i32, i64, f16, bf16 = map(
    element, ["bool", "int8", "uint8", "int32", "int64", "float16", "bfloat16"]
)


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        (f16, "float16"),
        (f16 + f16, "float32"),
        (-bf16, "float32"),
        (halo.maximum(f16, 0), "float32"),
        (i8 + u8, "int32"),
        (i8 * 1000, "int32"),
        (i32 + i64, "int64"),
        (i64 + 1, "int64"),
        (i64 * f16, "float32"),
        (i / 2, "float32"),
        (i // 2, "int32"),
        (i * 0.5, "float32"),
        (i**2, "int32"),
        (i**-1, "float32"),
        (b & b, "bool"),
        (~b, "bool"),
        (b + b, "int32"),
        (b & i8, "int32"),
        (i < 2**40, "bool"),
        (halo.where(b, f16, f16), "float16"),
        (halo.where(b, f16, 0), "float16"),
        (halo.where(b, i8, 0), "int8"),
        (halo.where(b, f16, bf16), "float32"),
        (halo.where(b, i8, 0.5), "float32"),
        (halo.where(b, 1, 0), "int32"),
        (halo.where(b, f16, -1e9), "float32"),
        (halo.where(b, i8, 300), "int32"),
        (halo.pad(halo.Input("x", (4,), "int8"), -1)[i], "int8"),
        (i.astype(ml_dtypes.bfloat16), "bfloat16"),
        (halo.sum(f16, r), "float32"),
        (halo.sum(b, r), "int32"),
        (halo.any(f16, r), "bool"),
        (halo.argmax(i64, r), "int32"),
        (np.float64(2) * i8, "float32"),
        (np.int64(2) * i8, "int32"),
    ],
    ids=str,
)
def test_type_of(expression, dtype):
    assert expression.dtype == dtype


def test_a_func_takes_the_type_of_its_first_definition():
    f = halo.Func("f")
    assert f.dtype is None
    f[i] = bf16
    assert f.dtype == "bfloat16"


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and_",
        "or_",
        "xor",
        "lshift",
        "rshift",
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
    ],
)
def test_a_numpy_scalar_may_stand_on_the_left(name):
    y, function = halo.Func("y", (5,)), getattr(operator, name)
    y[i] = function(np.int16(3), i + 1)
    assert halo.reference(y).tolist() == pytest.approx([function(3, n) for n in range(1, 6)])


def test_a_constant_is_converted_as_by_astype():
    y = halo.Func("y", (3,))
    y[i] = halo.Constant("c", [np.nan, 1e20, -2.7], "int8")[i]
    assert halo.reference(y).tolist() == [0, 127, -2]


def test_a_tuple_reduction_over_no_axes_is_its_values():
    (total,) = halo.reduce(lambda a, b: (a[0] + b[0],), (0,), (i,), ())
    assert str(total) == "i"


N = halo.dim("N")


@pytest.mark.parametrize(
    "formula",
    [
        lambda n: (n - 9) // 2 + 1,
        lambda n: -(-n // 4),
        lambda n: (n - 9) % 4,
        lambda n: n * n - 3 * n,
        lambda n: n / 2,
        lambda n: 1 / (n + 1),
        lambda n: (n + 1) ** -0.5,
        lambda n: n > 5,
        lambda n: n // 2 // 3,
        lambda n: (n + 7) // (n // 2 + 1),
        lambda n: abs(n - 6),
        lambda n: 2 * (n % 3) % 5,
        lambda n: (3 * (n % 4) + 1) % 4 + 3 * (n % 4) % 4,
    ],
)
@pytest.mark.parametrize("size", [0, 5, 14])
def test_arithmetic_on_sizes_is_pythons(formula, size):
    y = halo.Func("y", ())
    y[()] = formula(N)
    assert halo.reference(y, N=size) == pytest.approx(formula(size))


def test_shapes_come_back_as_they_were_given():
    shape = (3, N, (N - 1) // 2 + 1, sympy.Min(N, 8))
    assert halo.Input("x", shape, "int8").shape == shape


@pytest.mark.parametrize("first", ["import halo.build, halo.reference", "from halo.reference import stages"])
def test_modules_never_hide_the_functions_of_their_name(first):
    code = f"{first}\nimport halo\nassert callable(halo.build) and callable(halo.reference)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_importing_halo_loads_no_heavy_library():
    code = "import sys, halo; assert not {'numpy', 'sympy', 'islpy', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_public_name_exists():
    assert all(getattr(halo, name) is not None for name in halo.__all__)
