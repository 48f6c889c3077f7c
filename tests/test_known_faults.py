"""Kinds of fault that users have met in other tensor compilers. Each test names the report that it answers.

Data are small whole numbers wherever that makes NumPy's answer exact in any order of summation.
"""

import itertools

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import halo

pytestmark = pytest.mark.filterwarnings("ignore::halo.PerformanceWarning")

i, j = halo.vars("i j")
M, N, K = halo.dims("M N K")
with_and_without_auto = pytest.mark.parametrize("auto", [True, False])


def whole(*shape, dtype="float32", limit=9):
    return np.random.default_rng(shape).integers(-limit, limit, shape, endpoint=True).astype(dtype)


def func(name, shape, variables, value, dtype=None):
    result = halo.Func(name, shape, dtype)
    result[variables] = value
    return result


def builds(outputs, schedule):
    """The kernel with the directives, and that with none."""
    return halo.build(outputs, schedule), halo.build(outputs)


@pytest.mark.parametrize(
    ("outer", "inner", "dtype"), [(16, 5, "float32"), (7, 9, "int16"), (64, 1, "float16")]
)
def test_sliding_window_over_a_producer_that_is_split(outer, inner, dtype):
    """Halide 4396"""
    x = halo.Input("x", (N, 70), dtype)
    p = func("p", None, (i, j), 3 * x[i, j], dtype)
    y = func("y", (N - 2, 68), (i, j), p[i, j] + p[i + 1, j + 1] + p[i + 2, j + 2])
    s = halo.Schedule(y)
    jo, _ = s[y].split(j, outer)
    s[p].compute_at(y, jo).store_at(y, i).split(j, inner)
    for kernel, rows in itertools.product((*builds(y, s), halo.build(y, s, auto=False)), (2, 3, 41)):
        v = whole(rows, 70, dtype=dtype)
        assert_array_equal(kernel(x=v), 3 * (v[:-2, :-2] + v[1:-1, 1:-1] + v[2:, 2:]))


@pytest.mark.parametrize(("shape", "factor"), [((7, 30011), 2000), ((3001, 13), 2000), ((5, 64), 100)])
def test_compute_at_a_fused_and_split_loop_holds_only_what_it_needs(shape, factor):
    """TVM 3679"""
    x = halo.Input("x", shape, "float32")
    p = func("p", None, (i, j), x[i, j] + 1)
    y = func("y", shape, (i, j), p[i, j] * p[i, j])
    s = halo.Schedule(y)
    outer, _ = s[y].split(s[y].fuse(i, j), factor)
    s[p].compute_at(y, outer)
    for kernel in builds(y, s):
        assert_array_equal(kernel(x=whole(*shape)), (whole(*shape) + 1) ** 2)


@pytest.mark.parametrize(("kind", "size"), [("sum", 203), ("argmax", 203), ("max", N)])
def test_second_rfactor_keeps_the_tail(kind, size):
    """TVM 3381"""
    x, r = halo.Input("x", (size,), "int32"), halo.RVar("r", size)
    y = func("y", (), (), getattr(halo, kind)(x[r], r))
    s = halo.Schedule(y)
    outer, inner = s[y].split(r, 16)
    partial = s[y].rfactor(inner)
    s[partial].rfactor(s[partial].split(outer, 3)[1])
    for kernel, length in itertools.product(builds(y, s), (203, 1, 48, 49) if size is N else (203,)):
        v = np.arange(1, length + 1, dtype="int32")
        assert kernel(x=v) == getattr(np, kind)(v)


@pytest.mark.parametrize("rows", [19, 45, 60])
@pytest.mark.parametrize("both_tiled", [False, True])
def test_compute_with_a_stage_of_another_extent_stays_in_bounds(rows, both_tiled):
    """Halide 4751"""
    x = halo.Input("x", (60, 40), "float32")
    f, g = func("f", (45, 40), (i, j), x[i, j] + 1), func("g", (rows, 40), (i, j), 2 * x[i, j])
    s = halo.Schedule([f, g])
    io, *_ = s[f].tile(i, j, 8, 16)
    if both_tiled:
        s[g].tile(i, j, 8, 16)
    s[g].compute_with(f, io)
    v = whole(60, 40)
    first, second = halo.build([f, g], s)(x=v)
    assert_array_equal(first, v[:45] + 1)
    assert_array_equal(second, 2 * v[:rows])


@pytest.mark.parametrize("directive", ["parallel", "vectorize"])
def test_update_whose_last_write_wins_keeps_its_order(directive):
    """Halide 6609"""
    x, r = halo.Input("x", (900,), "float32"), halo.RVar("r", 1, 900)
    y = func("y", (), (), x[0])
    y[()] = x[r]
    s = halo.Schedule(y)
    with pytest.raises(halo.ScheduleError):
        getattr(s[y].update(0), directive)(r)
    assert halo.build(y, s)(x=np.arange(900, dtype="float32")) == 899


@pytest.mark.parametrize("directive", ["parallel", "vectorize"])
@pytest.mark.parametrize("distance", [1, 70])
def test_recurrence_keeps_its_order(directive, distance):
    """Halide 6609"""
    x, r = halo.Input("x", (900,), "float32"), halo.RVar("r", distance, 900)
    c = func("c", (900,), i, x[i])
    c[r] = c[r - distance] * 0.5 + x[r]
    s = halo.Schedule(c)
    with pytest.raises(halo.ScheduleError):
        getattr(s[c].update(0), directive)(r)
    expected = whole(900)
    for at in range(distance, 900):
        expected[at] += expected[at - distance] / 2
    assert_allclose(halo.build(c, s)(x=whole(900)), expected, atol=1e-5)


@pytest.mark.parametrize(("auto", "upper"), [(True, False), (False, False), (False, True)])
def test_reorder_lifts_a_loop_above_the_one_that_bounds_it(auto, upper):
    """Exo 314"""
    a, v = halo.Input("a", (N, N), "float32"), halo.Input("v", (N,), "float32")
    r = halo.RVar("r", i, N) if upper else halo.RVar("r", i + 1)
    y = func("y", (N,), i, halo.sum(a[i, r] * v[r], r))
    s = halo.Schedule(y)
    (io, ii), (ro, ri) = s[y].split(i, 6), s[y].split(r, 4)
    s[y].reorder(io, ro, ii, ri)
    for kernel, n in itertools.product((halo.build(y, s, auto=auto), halo.build(y, auto=auto)), (1, 37)):
        assert_array_equal(
            kernel(a=whole(n, n), v=whole(n)), (np.triu if upper else np.tril)(whole(n, n)) @ whole(n)
        )


def side_by_side(condition, dtype="float32"):
    a, b = halo.Input("a", (5, 13), dtype), halo.Input("b", (5, 20), dtype)
    return func("y", (5, 33), (i, j), halo.where(condition, a[i, j], b[i, j - 13]))


@with_and_without_auto
@pytest.mark.parametrize(
    ("condition", "dtype"), [(j < 13, "float32"), (~(j >= 13), "int8"), (2 * j <= 25, "float16")]
)
def test_bounds_follow_the_condition_of_a_where(condition, dtype, auto):
    """Halide 8301"""
    a, b = whole(5, 13, dtype=dtype), whole(5, 20, dtype=dtype)
    assert_array_equal(halo.build(side_by_side(condition, dtype), auto=auto)(a=a, b=b), np.hstack([a, b]))


@pytest.mark.parametrize(("limit", "message"), [(14, r"(?s)\ba\b.*13"), (12, r"(?s)\bb\b.*-1")])
def test_condition_that_is_off_by_one_is_a_bounds_error(limit, message):
    """Halide 8301"""
    with pytest.raises(halo.BoundsError, match=message):
        halo.build(side_by_side(j < limit))


@with_and_without_auto
@pytest.mark.parametrize(
    "formula",
    [
        lambda x, at: x[(at - 5) % 12] + x[(at - 5) // 4 + 2],
        lambda x, at: x[-at % 7] + x[at // -3 + 4] + x[at % -5 + 4],
        lambda x, at: (at - 5) // 4 * 100 + (x[at] - 5) % 3 * 10 + (x[at] - 7) // 2,
    ],
)
def test_division_of_a_negative_index_rounds_down(formula, auto):
    """Exo 779"""
    y = func("y", (12,), i, formula(halo.Input("x", (12,), "int32"), i))
    v = np.arange(12, dtype="int32")
    assert_array_equal(halo.build(y, auto=auto)(x=v), formula(v, v))


@pytest.mark.parametrize("rows", [33000, N])
def test_offset_past_two_gibibytes_does_not_wrap(rows):
    """tilelang-ascend 1454"""
    x = halo.Input("x", (rows, 65536), "int8")
    kernel = halo.build(func("y", (65536,), j, x[rows - 1, j]))
    v = np.zeros((33000, 65536), "int8")  # Pages that are never touched take no memory.
    v[-1] = whole(65536)
    assert_array_equal(kernel(x=v), v[-1])
    for size in (33000, 70000) if rows is N else ():
        assert kernel.profile(N=size).time_us > 0  # A wrapped address would be a fault.


@with_and_without_auto
@pytest.mark.parametrize(("kind", "dtype"), [("max", "float32"), ("min", "float16"), ("max", "bfloat16")])
def test_nan_wins_a_search_for_the_extreme(kind, dtype, auto):
    """TVM 19558"""
    v = np.zeros((3, 300), "float32")
    v[0, [7, 130, 290]] = np.inf, np.nan, np.nan
    v[1] = -np.inf
    v[2, [64, 299]] = 5
    sign = 1 if kind == "max" else -1
    x, r = halo.Input("x", (3, 300), dtype), halo.RVar("r", 300)
    outputs = [func(name, (3,), i, getattr(halo, name)(x[i, r], r), None) for name in ("arg" + kind, kind)]
    places, values = halo.build(outputs, auto=auto)(x=(sign * v).astype(dtype))
    assert_array_equal(places, [130, 0, 64])
    assert_array_equal(sign * values.astype("float32"), [np.nan, -np.inf, 5])


@with_and_without_auto
@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("float16", [65519, 65520, 1e5, -3e38, 2049, 2051], [65504, np.inf, np.inf, -np.inf, 2048, 2052]),
        ("bfloat16", [257, 259, 3.4e38, -3.4e38, np.nan], [256, 260, np.inf, -np.inf, np.nan]),
    ],
)
def test_cast_to_a_narrow_float_rounds_and_overflows_to_infinity(dtype, values, expected, auto):
    """Halide 5872"""
    x = halo.Input("x", (len(values),), "float32")
    y = func("y", x.shape, i, x[i].astype(dtype), "float32")
    assert_array_equal(halo.build(y, auto=auto)(x=np.float32(values)), expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64"])
def test_cast_to_an_integer_saturates_alike_on_both_units(dtype):
    """Halide 7511"""
    v = np.float32([-300.7, -128.9, -0.9, 2.9999, 127.9, 1e10, np.nan, -np.inf, 1e30])
    limits = np.iinfo(dtype)
    expected = [0 if np.isnan(each) else int(min(max(each, limits.min), limits.max)) for each in v.tolist()]
    y = func("y", v.shape, i, halo.Input("x", v.shape, "float32")[i].astype(dtype))
    s = halo.Schedule(y)
    s[y].vectorize(i)
    for kernel in (halo.build(y, s), halo.build(y, auto=False)):
        assert kernel(x=v).tolist() == expected


@pytest.mark.parametrize("shape", [(M, K), (0, 5), (3, 0), (1, 1)])
def test_loop_of_extent_zero(shape):
    """TVM 15129"""
    x, r = halo.Input("x", shape, "float32"), halo.RVar("r", shape[1])
    outputs = func("y", shape[:1], i, halo.sum(x[i, r], r)), func("z", shape, (i, j), -x[i, j])
    s = halo.Schedule(outputs)
    s["z"].parallel(s["z"].fuse(i, j))
    sizes = [(0, 5), (3, 0), (0, 0), (1, 1)] if shape == (M, K) else [shape]
    for kernel, size in itertools.product(builds(outputs, s), sizes):
        sums, negated = kernel(x=whole(*size))
        assert_array_equal(sums, whole(*size).sum(1), strict=True)
        assert_array_equal(negated, -whole(*size), strict=True)


@pytest.mark.parametrize(
    ("width", "dtype"), [*itertools.product([1, 7, 63], ["float32", "float16", "int16"]), (33, "int8")]
)
def test_rows_that_end_inside_a_block_leave_their_neighbours_alone(width, dtype):
    """tilelang-ascend 1304"""
    x = halo.Input("x", (97, width), dtype)
    y = func("y", x.shape, (i, j), x[i, j] + i, dtype)
    s = halo.Schedule(y)
    s[y].parallel(i).vectorize(j)
    v = whole(97, width, dtype=dtype)
    for kernel in builds(y, s):
        assert_array_equal(kernel(x=v), v + np.arange(97)[:, None])


@pytest.mark.parametrize(("rows", "dtype"), [(19, "float32"), (1, "float32"), (300, "float16"), (19, "int8")])
def test_last_axis_of_one_element_is_not_a_block_wide(rows, dtype):
    """tilelang-ascend 1682"""
    x, c, r = halo.Input("x", (rows, 50), dtype), halo.Input("c", (rows, 1), dtype), halo.RVar("r", 50)
    y = func("y", (rows, 1), (i, j), halo.min(x[i, r] - c[i, 0], r))
    v, w = whole(rows, 50, dtype=dtype, limit=50), whole(rows, 1, dtype=dtype)
    assert_array_equal(halo.build(y)(x=v, c=w), (v - w).min(1, keepdims=True))


@with_and_without_auto
def test_synchronisation_does_not_rely_on_a_loop_that_may_not_run(auto):
    """tilelang-ascend 1824"""
    x, w, r = halo.Input("x", (96,), "float32"), halo.Input("w", (N, 96), "float32"), halo.RVar("r", N)
    p = func("p", None, j, 2 * x[j])
    p[j] += w[r, j] * w[r, j]
    y = func("y", (96,), j, p[j] * p[j])
    s = halo.Schedule(y)
    outer, inner = s[y].split(j, 48)
    s[y].vectorize(inner)
    s[p].compute_at(y, outer).vectorize(j).update(0).reorder(r, j).vectorize(j)
    for kernel, n in itertools.product((halo.build(y, auto=auto), halo.build(y, s, auto=auto)), (0, 1, 3)):
        assert_array_equal(
            kernel(x=whole(96), w=whole(n, 96)), (2 * whole(96) + (whole(n, 96) ** 2).sum(0)) ** 2
        )


@pytest.mark.parametrize("depth", [2, 3, 4])
def test_pipelined_recurrence_equals_the_serial_one(depth):
    """tilelang-ascend 949"""
    x, r = halo.Input("x", (N, 256), "float32"), halo.RVar("r", N)
    h = func("h", (256,), j, 0.0)
    h[j] = h[j] * 0.5 + x[r, j]
    s = halo.Schedule(h)
    s[h].update(0).reorder(r, j).vectorize(j).double_buffer(r, depth)
    kernel = halo.build(h, s)
    for steps in (0, 1, 2, 3, 50):
        v = whole(steps, 256)
        assert_allclose(kernel(x=v), 0.5 ** np.arange(steps)[::-1] @ v, atol=1e-5)


@pytest.mark.parametrize(("width", "dtype"), [(60000, "float32"), (120000, "float16")])
def test_overflow_of_the_unified_buffer_names_its_cause(width, dtype):
    """triton-ascend 302"""
    x = halo.Input("x", (8, width), dtype)
    y = func("y", x.shape, (i, j), halo.exp(x[i, j]))
    s = halo.Schedule(y)
    s[y].stage(x, "UB", at=i)
    with pytest.raises(halo.CapacityError) as caught:
        halo.build(y, s)
    for fact in (r"\bx\b", '"i"', "240,?000", "196,?608"):
        assert caught.match(fact)
    v = whole(8, width, dtype=dtype)
    assert_allclose(halo.build(y)(x=v), np.exp(v.astype("float64")), rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "depths"),
    [
        ("float16", [1]),
        ("float16", [150]),
        ("int8", [70]),
        ("int8", [80]),
        (ml_dtypes.bfloat16, [150, 1, 64]),
        ("float32", [67, 0]),
    ],
)
def test_last_tile_of_a_product_ignores_its_padding(dtype, depths):
    """tilelang-ascend 1341"""
    size = K if len(depths) > 1 else depths[0]
    a, b, k = halo.Input("a", (33, size), dtype), halo.Input("b", (size, 47), dtype), halo.RVar("k", size)
    y = func("y", (33, 47), (i, j), halo.sum(a[i, k] * b[k, j], k))
    s = halo.Schedule(y)
    outer, inner = s[y].split(k, 64)
    s[y].reorder(outer, i, j, inner).tensorize(i, j, inner)
    for kernel, depth in itertools.product(builds(y, s), depths):
        left, right = whole(33, depth), whole(depth, 47)
        assert_array_equal(kernel(a=left.astype(dtype), b=right.astype(dtype)), left @ right)


@pytest.mark.parametrize(("width", "dtype"), [(2200001, "float16"), (2200000, "int8"), (65537, "float32")])
def test_row_pitch_too_large_for_a_copy(width, dtype):
    """tilelang-ascend 1263"""
    x = halo.Input("x", (3, width), dtype)
    v = whole(3, width, dtype=dtype)
    assert_array_equal(halo.build(func("y", (3, 40), (i, j), x[i, j + 1]))(x=v), v[:, 1:41])


@pytest.mark.parametrize("widths", [(70000, 16), (64, 70000), (65536, 65536)])
def test_row_pitch_too_large_for_a_matrix_load(widths):
    """tilelang-ascend 1263"""
    a, b = halo.Input("a", (16, widths[0]), "float16"), halo.Input("b", (64, widths[1]), "float16")
    k = halo.RVar("k", 64)
    y = func("y", (16, 16), (i, j), halo.sum(a[i, k] * b[k, j], k))
    s = halo.Schedule(y)
    s[y].tensorize(i, j, k)
    left, right = whole(*a.shape, dtype="float16"), whole(*b.shape, dtype="float16")
    for kernel in builds(y, s):
        assert_array_equal(kernel(a=left, b=right), left[:, :64].astype("float32") @ right[:, :16])


@pytest.mark.parametrize(("width", "dtype"), [(8, "float32"), (3, "float16"), (17, "int32")])
def test_more_rows_in_a_tile_than_one_instruction_repeats(width, dtype):
    """tilelang-ascend 1269"""
    x, b, r = halo.Input("x", (N, width), dtype), halo.Input("b", (N,), dtype), halo.RVar("r", width)
    y = func("y", (N,), i, b[i], "int32" if dtype == "int32" else "float32")
    y[i] = halo.maximum(y[i], x[i, r])
    s = halo.Schedule(y)
    _, inner = s[y].update(0).split(i, 600)
    s[y].update(0).vectorize(inner, r)
    for kernel, n in itertools.product(builds(y, s), (255, 256, 257, 1300)):
        v, w = whole(n, width, dtype=dtype, limit=999), whole(n, dtype=dtype, limit=999)
        assert_array_equal(kernel(x=v, b=w), np.maximum(w, v.max(1)))


@pytest.mark.parametrize(
    "names",
    [
        ("new", "half", "new_", "float", "int", "for", "DataCopy", "main"),
        ("pipe", "core", "AscendC", "GM_ADDR", "NULL", "int32_t", "__aicore__", "workspace"),
        ("self", "a b", "a_b", "1", "长度", 'x"y', "*/ z \\", "line\nbreak"),
    ],
)
def test_names_from_cpp_and_the_library_are_only_names(names):
    """tilelang 1561"""
    *inputs, factor, size, variable, stage, output = names
    n, v = halo.dim(size), halo.Var(variable)
    a, b, c = (halo.Input(name, (n,), "float32") for name in inputs)
    total = func(stage, None, v, a[v] + b[v] + c[v])
    y = func(output, (n,), v, total[v] * halo.Param(factor, "float32"))
    s, again = halo.Schedule(y), halo.Schedule(y)
    s[total].compute_at(y, s[y].split(v, 32)[0])
    exec(str(s), {"s": again})
    kernel = halo.build(y, s)
    arguments = {name: whole(77) * weight for name, weight in zip(inputs, (1, 20, 400), strict=True)}
    assert_array_equal(kernel(**arguments, **{factor: 2}), 842 * whole(77))
    assert halo.build(y, again).source == kernel.source


def test_long_chain_of_stencils_is_not_inlined_without_end():
    """Halide 659"""
    stage, expected = halo.pad_edge(halo.Input("x", (500,), "float32")), np.pad(whole(500), 30, "edge")
    for number in range(1, 31):
        stage = func(f"f{number}", (500,) if number == 30 else None, i, (stage[i - 1] + stage[i + 1]) / 2)
        expected = (expected[:-2] + expected[2:]) / 2
    assert_allclose(halo.build(stage)(x=whole(500)), expected, atol=1e-5)
    assert_allclose(halo.reference(stage, x=whole(500)), expected, atol=1e-5)


@with_and_without_auto
def test_shared_subexpressions_cost_their_size_as_a_graph(auto):
    """Halide 659"""
    v = np.linspace(0, 0.99, 500, dtype="float32")
    value, expected = halo.Input("x", (500,), "float32")[i], v.astype("float64")
    for _ in range(60):
        value, expected = (value + value * value) / 2, (expected + expected * expected) / 2
    y = func("y", (500,), i, value)
    assert_allclose(halo.build(y, auto=auto)(x=v), expected, rtol=1e-3)
    assert_allclose(halo.reference(y, x=v), expected, rtol=1e-6)


@pytest.mark.parametrize("batch", [1, N])
def test_small_network_compiles_as_a_whole(batch):
    """AKG 8"""
    shapes = {"x": (batch, 2, 10, 10), "w": (4, 2, 3, 3), "u": (64, 12), "v": (12, 3)}
    x, w, u, v = (halo.Input(name, shape, "float16") for name, shape in shapes.items())
    n, o = halo.vars("n o")
    c, p, q, dy, dx, k, m = map(halo.RVar, ("c", "p", "q", "dy", "dx", "k", "m"), (2, 3, 3, 2, 2, 64, 12))
    conv = func(
        "conv", None, (n, o, i, j), halo.sum(x[n, c, i + p, j + q] * w[o, c, p, q], (c, p, q)), "float16"
    )
    pool = func("pool", None, (n, o, i, j), halo.max(conv[n, o, 2 * i + dy, 2 * j + dx], (dy, dx)), "float16")
    flat = func("flat", None, (n, i), pool[n, i // 16, i // 4 % 4, i % 4])
    hidden = func("hidden", None, (n, j), halo.sum(flat[n, k] * u[k, j], k), "float16")
    y = func("y", (batch, 3), (n, j), halo.sum(hidden[n, m] * v[m, j], m))

    shapes["x"] = (3 if batch is N else 1, 2, 10, 10)
    data = {name: whole(*shape, limit=1) for name, shape in shapes.items()}
    windows = np.lib.stride_tricks.sliding_window_view(data["x"], (3, 3), axis=(2, 3))
    pooled = np.einsum("ncijpq,ocpq->noij", windows, data["w"]).reshape(-1, 4, 4, 2, 4, 2).max((3, 5))
    actual = halo.build(y)(**{name: values.astype("float16") for name, values in data.items()})
    assert_array_equal(actual, pooled.reshape(-1, 64) @ data["u"] @ data["v"])
