"""The reference against NumPy written out by hand."""

import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import halo

i, j, k = halo.vars("i j k")
RANDOM = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def tensor(name, array):
    return halo.Constant(name, array)


def define(shape, variables, value, dtype=None):
    y = halo.Func("y", shape, dtype)
    y[variables] = value
    return y


def elementwise(function, *arrays, dtype=None):
    value = function(*(tensor("x", array)[i] for array in arrays))
    return halo.reference(define(arrays[0].shape, i, value, dtype))


@pytest.mark.parametrize("rows", [0, 1, 77])
def test_rms_norm_at_run_time_sizes(rows):
    x, g = halo.Input("x", (halo.dim("T"), 4096), "bfloat16"), normal(4096, dtype=ml_dtypes.bfloat16)
    r, ms = halo.RVar("r", 4096), halo.Func("ms")
    ms[i] = halo.sum(x[i, r] * x[i, r], r) / 4096
    y = define(x.shape, (i, j), x[i, j] / halo.sqrt(ms[i] + halo.Param("eps", "float32")) * tensor("g", g)[j])
    data = normal(rows, 4096, dtype=ml_dtypes.bfloat16)
    wide = data.astype("float64")
    expected = wide / np.sqrt((wide * wide).mean(1, keepdims=True) + 1e-6) * g.astype("float64")
    assert_allclose(halo.reference(y, x=data, eps=1e-6), expected, rtol=2e-7)


@pytest.mark.parametrize(
    "name",
    ["exp", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos", "floor", "ceil", "rint", "isnan", "isinf"],
)
def test_maths_functions_follow_numpy(name):
    x = np.array([*normal(50) * 4, 0, 0.5, 2.5, -1, np.inf, -np.inf, np.nan], "float32")
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype("float64"))
    result = elementwise(getattr(halo, name), x)
    assert_array_equal(result, expected.astype(result.dtype))


def test_erf_is_correctly_rounded():
    x = np.array([*np.linspace(-7, 7, 4001), 1e-30, -1e-8, np.inf, np.nan], "float32")
    assert_array_equal(elementwise(halo.erf, x), np.array([math.erf(each) for each in x], "float32"))


def test_integers_wrap_and_round_down():
    a = np.array([7, -7, 7, -7, 5, -(2**31), 2**31 - 1], "int32")
    b = np.array([2, 2, -2, -2, 0, -1, 3], "int32")
    assert elementwise(lambda x, y: x // y, a, b).tolist() == [3, -4, -4, 3, 0, -(2**31), 715827882]
    assert elementwise(lambda x, y: x % y, a, b).tolist() == [1, 1, -1, -1, 0, 0, 1]
    assert_array_equal(elementwise(lambda x, y: x * y // 2, a, b), a * b // 2)
    assert_array_equal(elementwise(lambda x, y: x << y, a, b), a << b)
    assert_array_equal(elementwise(lambda x, y: x >> y, a, b), a >> b)
    assert elementwise(lambda x, y: x**y, b, b).tolist() == [4, 4, 0, 0, 1, -1, 27]


def test_a_variable_wraps_as_a_value_but_not_as_an_index():
    assert halo.reference(define((3,), i, i * 2**30 // 2**30)).tolist() == [0, 1, -2]
    x = tensor("x", np.arange(3, dtype="int32"))
    assert halo.reference(define((3,), i, x[i * 2**30 // 2**30])).tolist() == [0, 1, 2]


def test_casts_round_saturate_and_wrap():
    def through(dtype, values, source="float32"):
        return elementwise(lambda x: x.astype(dtype), np.array(values, source)).tolist()

    assert through("float16", [65519, 65520, -3e38, 2049, 2051]) == [65504, np.inf, -np.inf, 2048, 2052]
    assert through("bfloat16", [257, 259, 3.4e38]) == [256, 260, np.inf]
    assert through("int8", [-300.7, -128.9, -0.9, 2.9999, 1e10, np.nan]) == [-128, -128, 0, 2, 127, 0]
    assert through("int64", [1e30, -1e30, 2.0**62]) == [2**63 - 1, -(2**63), 2**62]
    assert through("uint8", [-1, 256, 300], "int32") == [255, 0, 44]
    assert through("float32", [2**24 + 1], "int32") == [2**24]


def test_negative_indices_round_down():
    x = tensor("x", np.arange(12, dtype="int32"))
    y = define((12,), i, x[(i - 5) % 12] + x[(i - 5) // 4 + 2])
    assert halo.reference(y).tolist() == [7, 9, 10, 11, 12, 2, 3, 4, 5, 7, 8, 9]


def test_a_branch_that_is_not_taken_is_never_out_of_bounds():
    a, b = normal(5, 13), normal(5, 20)

    def joined(limit):
        return define((5, 33), (i, j), halo.where(j < limit, tensor("a", a)[i, j], tensor("b", b)[i, j - 13]))

    assert_array_equal(halo.reference(joined(13)), np.hstack([a, b]))
    with pytest.raises(halo.BoundsError, match=r'(?s)outside "a" \(test_values.py.* is 13\.'):
        halo.reference(joined(15))


def test_a_guard_covers_the_stages_behind_it():
    x, f = normal(6), halo.Func("f")
    f[i] = tensor("x", x)[i] * 2
    assert_array_equal(halo.reference(define((8,), i, halo.where(i < 6, f[i], 0))), [*(x * 2), 0, 0])
    with pytest.raises(halo.BoundsError, match='"x"'):
        halo.reference(define((8,), i, f[i]))


@pytest.mark.parametrize("index", [-1, 4, 2**40])
def test_a_loaded_index_out_of_range_is_reported(index):
    ids = tensor("ids", np.array([0, index]))
    with pytest.raises(halo.BoundsError, match=f"is {index}"):
        halo.reference(define((2,), i, tensor("x", normal(4))[ids[i]]))
    y, r = define((4,), i, 0.0), halo.RVar("r", 2)
    y[ids[r]] += 1
    with pytest.raises(halo.BoundsError, match="writes outside"):
        halo.reference(y)


def test_padding():
    x = normal(4, 5)
    for view, mode in [
        (halo.pad(tensor("x", x)), {}),
        (halo.pad(tensor("x", x), -np.inf), {"constant_values": -np.inf}),
        (halo.pad_edge(tensor("x", x)), {"mode": "edge"}),
    ]:
        assert_array_equal(halo.reference(define((8, 9), (i, j), view[i - 2, j - 2])), np.pad(x, 2, **mode))


@pytest.mark.parametrize("name", ["sum", "max", "min", "prod", "any", "all", "argmax", "argmin"])
@pytest.mark.parametrize("shape", [(5, 1), (3, 70001), (70001, 3)])
def test_reductions_follow_numpy(name, shape):
    x = (normal(*shape) * 2).astype("int8")
    r = halo.RVar("r", shape[1])
    y = define(shape[:1], i, getattr(halo, name)(tensor("x", x)[i, r], r))
    assert_array_equal(halo.reference(y), getattr(x, name)(axis=1).astype(y.dtype))


def test_empty_ranges_give_the_identity():
    x, r = tensor("x", normal(9)), halo.RVar("r", 5, 3)
    names = ["sum", "prod", "max", "min", "any", "all", "argmax"]
    results = halo.reference([define((), (), getattr(halo, name)(x[r], r)) for name in names])
    assert [each.item() for each in results] == [0, 1, -np.inf, np.inf, False, True, 5]


def test_argmax_takes_the_first_nan_and_the_lowest_tie():
    x = np.zeros((3, 70000), "float32")
    x[0, [7, 130, 69000]] = np.inf, np.nan, np.nan
    x[1], x[2, [64, 69999]] = -np.inf, 5
    r = halo.RVar("r", 2, 70000)
    assert halo.reference(define((3,), i, halo.argmax(tensor("x", x)[i, r], r))).tolist() == [130, 2, 64]


def test_ranges_may_depend_on_variables_and_data():
    x, ends = normal(40), np.array([0, 3, 3, 17, 40], "int32")
    r = halo.RVar("r", tensor("ends", ends)[i], tensor("ends", ends)[i + 1])
    term = tensor("x", x)[r]
    sums, places = halo.reference([define((4,), i, each(term, r)) for each in (halo.sum, halo.argmax)])
    pieces = np.split(x, ends[1:-1])
    assert_allclose(sums, [piece.sum() for piece in pieces], rtol=1e-5)
    assert places.tolist() == [
        start + (p.argmax() if p.size else 0) for start, p in zip(ends, pieces, strict=False)
    ]


def test_an_axis_may_bound_another_of_the_same_reduction():
    x, r = normal(9, 9), halo.RVar("r", 9)
    s = halo.RVar("s", r + 1)
    assert_allclose(
        halo.reference(define((), (), halo.sum(tensor("x", x)[r, s], [s, r]))), np.tril(x).sum(), 1e-5
    )


def test_one_axis_serves_nested_reductions():
    x, r = normal(6, 50), halo.RVar("r", 50)
    term = tensor("x", x)[i, r]
    y = define((6,), i, halo.sum(halo.exp(term - halo.max(term, r)), r))
    assert_allclose(halo.reference(y), np.exp(x - x.max(1, keepdims=True)).sum(1), 1e-6)


def test_a_tuple_reduction_never_meets_two_identities():
    def combine(a, b):
        top = halo.maximum(a[0], b[0])
        return top, a[1] * halo.exp(a[0] - top) + b[1] * halo.exp(b[0] - top)

    x, r = normal(21, 21), halo.RVar("r", i + 1)
    top, total = halo.reduce(combine, (-np.inf, 0), (tensor("x", x)[i, r], 1), r)
    expected = np.log(np.tril(np.exp(x.astype("float64"))).sum(1))
    assert_allclose(halo.reference(define((21,), i, top + halo.log(total))), expected, 1e-6)


@pytest.mark.parametrize("dtype", ["float16", "int8", "int32"])
def test_matrix_products(dtype):
    scale = {"float16": 1, "int8": 40, "int32": 2**28}[dtype]
    a, b = (normal(3, 33, 70) * scale).astype(dtype), (normal(47, 3, 70) * scale).astype(dtype)
    r = halo.RVar("r", 70)
    y = define((33, 3, 47), (i, k, j), halo.sum(tensor("a", a)[k, i, r] * tensor("b", b)[j, k, r], r))
    wide = "float64" if dtype == "float16" else "int64"
    expected = np.einsum("kir,jkr->ikj", a.astype(wide), b.astype(wide))
    assert_array_equal(halo.reference(y), expected.astype(y.dtype))


def test_a_masked_product_ignores_nan_past_the_end():
    a, b, r = normal(5, 8), normal(8, 4), halo.RVar("r", i + 1)
    b[3, 1] = np.nan
    y = define((5, 4), (i, j), halo.sum(tensor("a", a)[i, r] * tensor("b", b)[r, j], r))
    assert_allclose(halo.reference(y), [a[n, : n + 1] @ b[: n + 1] for n in range(5)], 1e-5)


@pytest.mark.parametrize("stride", [1, 2])
def test_padded_convolution(stride):
    x, w = normal(2, 3, 9, 11), normal(4, 3, 3, 3)
    n, c, r, s = halo.Var("n"), halo.RVar("c", 3), halo.RVar("r", 3), halo.RVar("s", 3)
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    expected = np.einsum("nchwrs,ocrs->nohw", windows[:, :, ::stride, ::stride].astype("float64"), w)
    term = halo.pad(tensor("x", x))[n, c, i * stride + r - 1, j * stride + s - 1] * tensor("w", w)[k, c, r, s]
    assert_allclose(
        halo.reference(define(expected.shape, (n, k, i, j), halo.sum(term, [c, r, s]))), expected, 1e-6
    )


@pytest.mark.parametrize("form", ["sum", "update", "stage"])
def test_a_product_is_never_built_whole(form):
    a, b, r = normal(400, 400), normal(400, 400), halo.RVar("r", 400)
    term = tensor("a", a)[i, r] * tensor("b", b)[r, j]
    if form == "stage":
        product = halo.Func("product")
        product[i, j, k] = tensor("a", a)[i, k] * tensor("b", b)[k, j]
        term = product[i, j, r]
    y = define((400, 400), (i, j), 0.0 if form == "update" else halo.sum(term, r))
    if form == "update":
        y[i, j] += term
    tracemalloc.start()
    result = halo.reference(y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400**3 / 2
    assert_allclose(result, a.astype("float64") @ b, atol=1e-4)


def test_every_step_of_an_update_rounds():
    y, r = define((), (), 0, "float16"), halo.RVar("r", 3000)
    y[()] += tensor("x", np.ones(3000, "float16"))[r]
    assert halo.reference(y) == 2048


def test_scans_run_in_order_in_both_directions():
    x, r = normal(3, 40), halo.RVar("r", 1, 40)
    c = halo.Func("c")
    c[i, j] = tensor("x", x)[i, j]
    c[i, r] += c[i, r - 1]
    c[i, 39 - r] = halo.maximum(c[i, 39 - r], c[i, 40 - r])
    expected = np.maximum.accumulate(np.cumsum(x, 1)[:, ::-1], 1)[:, ::-1]
    assert_array_equal(halo.reference(define((3,), i, c[i, 17])), expected[:, 17])


def test_the_first_rvar_is_outermost_and_the_last_write_wins():
    r, s = halo.RVar("r", 3), halo.RVar("s", 4)
    y = define((6,), i, -1)
    y[s + r] = r * 10 + s
    assert halo.reference(y).tolist() == [0, 10, 20, 21, 22, 23]


def test_scatter_add_with_repeated_indices():
    ids, x, r = RANDOM.integers(0, 7, 500), normal(500, 3), halo.RVar("r", 500)
    y, expected = define((7, 3), (i, j), 0.0), np.zeros((7, 3), "float32")
    y[tensor("ids", ids)[r], j] += tensor("x", x)[r, j]
    np.add.at(expected, ids, x)
    assert_array_equal(halo.reference(y), expected)


def test_stages_read_at_computed_indices_need_no_shape():
    x, r = normal(5, 30), halo.RVar("r", 1, 30)
    source = tensor("x", x)
    place, double, running = halo.Func("place"), halo.Func("double"), halo.Func("running")
    place[i] = halo.argmax(source[i, r], r)
    double[i, j] = source[i, j] * 2
    running[i, j] = double[i, j]
    running[i, r] += running[i, r - 1]
    y = define((5,), i, running[i, place[i]])
    assert_array_equal(halo.reference(y), np.cumsum(x * 2, 1)[range(5), x[:, 1:].argmax(1) + 1])


def test_in_place_reads_old_values_and_leaves_the_argument():
    x, data = halo.Input("x", (6,), "int32"), np.arange(6, dtype="int32")
    y, r = halo.Func("y", inplace=x), halo.RVar("r", 1, 5)
    y[r] = x[r - 1] * 10
    assert halo.reference(y, x=data).tolist() == [0, 0, 10, 20, 30, 5]
    assert data.tolist() == [0, 1, 2, 3, 4, 5]


def test_deep_and_shared_graphs_cost_their_size():
    x = np.abs(normal(500)) / 8
    stage, smooth = halo.pad_edge(tensor("x", x)), np.pad(x, 30, "edge")
    for _ in range(30):
        previous, stage = stage, halo.Func("f")
        stage[i] = (previous[i - 1] + previous[i + 1]) / 2
        smooth = (smooth[:-2] + smooth[2:]) / 2
    e, expected = stage[i], smooth.astype("float64")
    for _ in range(3000):
        e, expected = (e + e * e) / 2 + 0.1, (expected + expected * expected) / 2 + 0.1
    assert_allclose(halo.reference(define((500,), i, e)), expected, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_running_total_of_a_million_rounds_and_wraps_at_every_step(dtype):
    x, r = (normal(2**20) * 2**28).astype(dtype), halo.RVar("r", 3, 2**20 - 1)
    y, expected = define(x.shape, i, 7, dtype), np.full_like(x, 7)
    y[r] = y[r - 1] + tensor("x", x)[r + 1]
    expected[2:-1] = np.cumsum([expected[2], *x[4:]], dtype=dtype)
    assert_array_equal(halo.reference(y), expected)
