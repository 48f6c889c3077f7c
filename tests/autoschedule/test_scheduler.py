import subprocess
import sys

import numpy as np
import pytest

import halo
from halo.autoschedule import scheduler
from tests.schedule.algorithms import blur, floats, i, j, row_sums, wavefront

pytestmark = pytest.mark.filterwarnings("error::halo.PerformanceWarning")


def softmax(rows, columns):
    x = halo.Input("x", (rows, columns), "float32")
    r = halo.RVar("r", columns)
    top, e, y = halo.Func("top"), halo.Func("e"), halo.Func("y", x.shape)
    top[i] = halo.max(x[i, r], r)
    e[i, j] = halo.exp(x[i, j] - top[i])
    y[i, j] = e[i, j] / halo.sum(e[i, r], r)
    return y


def test_a_row_that_fits_is_read_once_in_one_launch_on_all_cores():
    profile = halo.build(softmax(2048, 1000)).profile()
    assert (profile.launches, profile.blocks) == (1, 48)
    assert sum(core.bytes["gm_to_ub"] for core in profile.cores) == 2048 * 1000 * 4


@pytest.mark.parametrize("shape", [(1, 70001), (3, 5), (0, 9), halo.dims("N D")], ids=str)
def test_any_shape_is_right(shape):
    x = floats(*(each if isinstance(each, int) else 37 for each in shape))
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(halo.build(softmax(*shape))(x=x), expected, rtol=1e-4)


def test_one_long_sum_is_spread_over_the_cores():
    case = row_sums(1, 1 << 20)
    kernel = halo.build(case.y)
    assert "rfactor" in str(kernel.schedule)
    assert kernel.profile().blocks > 24


def test_independent_small_outputs_share_a_launch():
    x, w = halo.Input("x", (30, 7), "float32"), halo.Input("w", (11,), "float32")
    f, g = halo.Func("f", x.shape), halo.Func("g", w.shape)
    f[i, j] = x[i, j] + 1
    g[i] = w[i] * 2
    kernel = halo.build([f, g])
    kernel.check()
    assert kernel.profile().launches == 1


def test_a_recurrence_with_several_reductions_over_itself_keeps_its_order():
    x = halo.Input("x", (5, 24), "float32")
    r, k = halo.RVar("r", 24), halo.RVar("k", 24)
    h, y = halo.Func("h", x.shape), halo.Func("y", x.shape)
    h[i, j] = x[i, j]
    h[i, r] = halo.max(h[i, k], k) - halo.min(h[i, k], k) * 0.01 - h[i, r]
    y[i, j] = h[i, j] * 2
    values = floats(5, 24)
    expected = values.copy()
    for step in range(24):
        expected[:, step] = expected.max(1) - expected.min(1) * 0.01 - expected[:, step]
    np.testing.assert_allclose(halo.build(y)(x=values), expected * 2, rtol=1e-4, atol=1e-4)


PARTIAL = {
    "split": lambda s: s["y"].split(i, 3),
    "order": lambda s: s["y"].reorder(j, i),
    "root": lambda s: s["bx"].compute_root(),
    "site": lambda s: s["bx"].compute_at("y", i),
    "cores": lambda s: s["y"].parallel(i, cores=3),
    "tile": lambda s: s["y"].vectorize(s["y"].split(j, 16)[1]),
    "producer's loops": lambda s: s["bx"].split(j, 24),
    "copy": lambda s: s["y"].stage("bx", "UB", at=i),
}


@pytest.mark.parametrize("name", PARTIAL)
def test_a_partial_schedule_is_kept_and_completed(name):
    case = blur()
    PARTIAL[name](case.s)
    given = str(case.s)
    kernel, x = halo.build(case.y, case.s), floats(23, 70)
    np.testing.assert_array_equal(kernel(x=x), case.answer(x))
    assert str(case.s) == given
    assert str(kernel.schedule).startswith(given)
    assert kernel.profile(H=4096).blocks > 1


@pytest.mark.parametrize(("factor", "allowed"), [([4096, 8, 3], {8, 3}), (None, range(2, 512))])
def test_an_open_factor_gets_a_value_that_fits(factor, allowed):
    case = blur(height=4098)
    outer, inner = case.s[case.y].split(i, factor)
    case.s[case.y].parallel(outer).vectorize(inner, j)
    first = str(halo.build(case.y, case.s).schedule).splitlines()[0]
    assert int(first.removeprefix('s["y"].split("i", ').removesuffix(")")) in allowed


def test_the_result_replays_to_the_same_source():
    y, again = (softmax(halo.dim("T"), 1000) for _ in range(2))
    kernel, s = halo.build(y, typical={"T": [1, 64, 8192]}), halo.Schedule(again)
    exec(str(kernel.schedule), {"s": s})
    assert halo.build(again, s).source == kernel.source


def test_one_kernel_is_as_fast_at_each_typical_size_as_one_built_for_it():
    kernel = halo.build(softmax(halo.dim("T"), 1000), typical={"T": [48, 8192]})
    for rows in (48, 8192):
        assert kernel.profile(T=rows).time_us < 1.15 * halo.build(softmax(rows, 1000)).profile().time_us


def test_another_process_chooses_the_same():
    program = f"import halo, {__name__} as t; print(halo.build(t.softmax(halo.dim('T'), 300)).source, end='')"
    other = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert other.stdout == halo.build(softmax(halo.dim("T"), 300)).source


def test_a_long_chain_and_a_long_sum_meet_no_limit():
    x = halo.Input("x", (70,), "float32")
    stage = x
    for number in range(300):
        stage, before = halo.Func(f"f{number}", (70,)), stage
        stage[i] = before[i] + 1
    y = halo.Func("y", (70,))
    y[i] = sum((x[i] for _ in range(1500)), stage[i])
    np.testing.assert_array_equal(halo.build(y)(x=np.ones(70, "float32")), np.full(70, 1801))


def test_explain_names_the_stages_and_the_limit():
    text = halo.build(softmax(2048, 1000)).explain()
    assert '"top"' in text
    assert "limited by" in text


@pytest.mark.parametrize(
    "typical", [{"X": 4}, {"H": []}, {"H": -1}, {"H": "many"}, {"H": np.ones((2, 2), int)}, [4]]
)
def test_bad_typical_sizes_are_refused(typical):
    with pytest.raises(halo.ArgumentError, match="typical"):
        halo.build(blur().y, typical=typical)


def rows_and_columns(shape):
    """Rows are scaled by their sums, and the same data is reduced over all but its last axis."""
    x, index = halo.Input("x", shape, "float32"), halo.vars("a b c")[: len(shape)]
    *rows, r = (halo.RVar(f"r{axis}", extent) for axis, extent in enumerate(shape))
    square, y = halo.Func("square"), halo.Func("y", shape)
    total, peak = halo.Func("total", shape[-1:]), halo.Func("peak", shape[-1:])
    square[tuple(index)] = x[tuple(index)] * x[tuple(index)]
    y[tuple(index)] = x[tuple(index)] / halo.sum(square[(*index[:-1], r)], r)
    total[j] = halo.sum(square[(*rows, j)], rows)
    peak[j] = halo.argmax(x[(*[0] * (len(rows) - 1), rows[-1], j)], rows[-1])
    return [y, total, peak]


def test_sums_along_rows_and_along_columns_read_their_data_once():
    kernel = halo.build(rows_and_columns((halo.dim("T"), 1000)), typical={"T": [40000]})
    loaded = sum(core.bytes["gm_to_ub"] for core in kernel.profile(T=4000).cores)
    assert loaded < 1.1 * 4000 * 1000 * 4
    for rows in (0, 1, 301):
        kernel.check(T=rows)


def test_a_sum_over_two_axes_rides_in_the_loops_of_another_stage():
    kernel = halo.build(rows_and_columns((7, 131, 523))[:2])
    assert "compute_with" in str(kernel.schedule)
    kernel.check()


def test_what_two_launches_read_is_computed_in_the_first():
    x, r = halo.Input("x", (2000, 1000), "float32"), halo.RVar("r", 1000)
    h, y, z = halo.Func("h"), halo.Func("y", x.shape), halo.Func("z", (1000, 2000))
    h[i, j] = halo.tanh(x[i, j]) * halo.erf(x[i, j])
    y[i, j] = h[i, j] - halo.max(h[i, r], r)
    z[j, i] = h[i, j] + y[1999 - i, j]
    s = halo.Schedule(z)
    s[y].compute_root()
    kernel = halo.build(z, s)
    assert "store_root" in str(kernel.schedule)
    assert kernel.profile().launches == 2
    kernel.check()


def test_outputs_that_come_from_one_sum_read_its_operands_once():
    (a, b), r = (halo.Input(name, (halo.dim("T"), 2048), "float16") for name in "ab"), halo.RVar("r", 2048)
    total, normed, kept = (
        halo.Func("total"),
        halo.Func("normed", a.shape),
        halo.Func("kept", a.shape, "float16"),
    )
    total[i, j] = a[i, j] + b[i, j]
    normed[i, j] = total[i, j] * halo.rsqrt(halo.sum(total[i, r] ** 2, r))
    kept[i, j] = total[i, j]
    kernel = halo.build([*halo.ops.quantize(normed), kept], typical={"T": [8192]})
    assert kernel.profile(T=96).launches == 1
    kernel.check(T=7)


def test_reductions_to_one_number_need_no_launch_of_their_own():
    x, r = halo.Input("x", (900,), "float32", range=(1, 2)), halo.RVar("r", 900)
    y = halo.Func("y", ())
    y[()] = halo.sum(x[r] * x[r], r) / halo.max(x[r], r)
    kernel = halo.build(y)
    kernel.check()
    assert kernel.profile().launches == 1


def test_windows_given_as_ranges_are_read_a_row_at_a_time():
    x, r = halo.Input("x", (400, 512), "float32"), halo.RVar("r", i * 5, i * 5 + 5)
    y = halo.Func("y", (80, 512))
    y[i, j] = halo.max(x[r, j], r)
    kernel = halo.build(y)
    kernel.check()
    assert sum(core.bytes["gm_to_ub"] for core in kernel.profile().cores) == 400 * 512 * 4


def test_a_recurrence_in_two_directions_runs_its_wavefronts_as_vectors():
    case, x = wavefront(60, 90), floats(60, 90)
    np.testing.assert_allclose(halo.build(case.y)(x=x), case.answer(x), rtol=1e-4, atol=1e-5)


def test_a_wavefront_is_as_steep_as_its_dependences_need():
    x = halo.Input("x", halo.dims("H W"), "float32")
    p, q = halo.RVar("p", 1, x.shape[0]), halo.RVar("q", 2, x.shape[1] - 2)
    y = halo.Func("y", x.shape)
    y[i, j] = x[i, j]
    y[p, q] += 0.3 * y[p - 1, q + 2] + 0.4 * y[p, q - 1]
    kernel = halo.build(y, typical={"H": [150], "W": [400]})
    assert 'skew("p", "q", 3)' in str(kernel.schedule)
    for height, width in [(1, 9), (4, 3), (160, 11)]:
        kernel.check(H=height, W=width)


def test_a_scan_stays_on_chip_until_it_is_written_out():
    rows = halo.dim("B")
    kernel = halo.build(halo.ops.cumsum(halo.Input("x", (rows, 700), "float32")), typical={"B": [4096]})
    assert sum(core.bytes["gm_to_ub"] for core in kernel.profile(B=100).cores) == 100 * 700 * 4
    x = floats(101, 700)
    np.testing.assert_array_equal(kernel(x=x), np.cumsum(x, 1))


@pytest.mark.parametrize(
    ("dtype", "combine", "accumulate"),
    [("int32", lambda a, b: a + b, np.add), ("float16", halo.minimum, np.minimum)],
)
def test_a_long_scan_that_never_rounds_is_spread_over_the_cores(dtype, combine, accumulate):
    x = halo.Input("x", (halo.dim("N"),), dtype)
    r, y = halo.RVar("r", 1, x.shape[0]), halo.Func("y", x.shape, dtype)
    y[i] = x[i]
    y[r] = combine(y[r - 1], x[r])
    with pytest.warns(halo.PerformanceWarning, match="carried"):
        kernel = halo.build(y, typical={"N": [300_000]})
    assert kernel.profile(N=300_000).time_us < 200
    for length in (0, 1, 2, 513, 514, 40_001):
        values = (floats(length) * 100 - np.arange(length) / 10).astype(dtype)
        np.testing.assert_array_equal(kernel(x=values), accumulate.accumulate(values, dtype=dtype))


def test_a_long_scan_that_rounds_keeps_its_order():
    with pytest.warns(halo.PerformanceWarning):
        kernel, x = halo.build(halo.ops.cumsum(halo.Input("x", (5000,), "float32"))), floats(5000)
    np.testing.assert_array_equal(kernel(x=x), np.cumsum(x))


def test_a_permutable_recurrence_is_tiled_both_ways():
    x = halo.Input("x", (90, halo.dim("W")), "float32")
    p, q = halo.RVar("p", 1, 90), halo.RVar("q", 1, x.shape[1])
    y = halo.Func("y", inplace=x)
    y[p, q] += 0.5 * y[p - 1, q] + 0.25 * y[p - 1, q - 1]
    kernel, values = halo.build(y, typical={"W": [300]}), floats(90, 700)
    expected = values.astype("float64")
    for row in range(1, 90):
        expected[row, 1:] += 0.5 * expected[row - 1, 1:] + 0.25 * expected[row - 1, :-1]
    np.testing.assert_allclose(kernel(x=values), expected, rtol=1e-4, atol=1e-5)
    assert 'reorder("p_outer", "q_outer"' in str(kernel.schedule)


def product(name, a, b):
    k, c = halo.RVar("k", a.shape[1]), halo.Func(name, (a.shape[0], b.shape[1]), "float16")
    c[i, j] = halo.sum(a[i, k] * b[k, j], k)
    return c


def halves(name, *shape):
    return halo.Input(name, shape, "float16")


def test_names_with_dots_change_no_choice():
    def schedule(first, second, operand):
        inner = product(first, halves(operand, 64, 16384), halves("b", 16384, 64))
        return str(halo.build(product(second, inner, halves("d", 64, 64))).schedule)

    plain, dotted = schedule("fc", "out", "a"), schedule("fc", "fc.out", "fc.partial")
    assert "rfactor" in plain
    renamed = dotted.replace("fc.out", "out").replace('"fc.partial"', '"a"').replace("partial#2", "partial")
    assert renamed == plain


def test_a_product_and_one_that_is_added_to_it_both_run_on_the_cube():
    c, k = halo.Func("c", (64, 64)), halo.RVar("k", 64)
    c[i, j] = halo.sum(halves("a", 64, 64)[i, k] * halves("b", 64, 64)[k, j], k)
    c[i, j] += halo.sum(halves("d", 64, 64)[i, k] * halves("e", 64, 64)[k, j], k)
    kernel = halo.build(c)
    assert str(kernel.schedule).count("tensorize") == 2
    kernel.check()


@pytest.mark.parametrize("rows", [1000, 601])
def test_rows_that_share_a_matrix_may_come_in_groups_of_any_length(rows):
    c, k = halo.Func("c", (2 * rows, 32)), halo.RVar("k", 32)
    c[i, j] = halo.sum(halves("a", 2 * rows, 32)[i, k] * halves("w", 2, 32, 32)[i // rows, k, j], k)
    halo.build(c).check()


@pytest.mark.parametrize("placed", ["f", "g"])
def test_a_stage_follows_the_one_that_it_shares_loops_with(placed):
    x = halo.Input("x", (9, 100), "float32")
    f, g, y = halo.Func("f"), halo.Func("g"), halo.Func("y", x.shape)
    f[i, j], g[i, j] = x[i, j] + 1, x[i, j] * 2
    y[i, j] = f[i, j] * g[i, j]
    s, values = halo.Schedule(y), floats(9, 100)
    s[placed].compute_at(y, i)
    s[g].compute_with(f, i)
    np.testing.assert_array_equal(halo.build(y, s)(x=values), (values + 1) * (values * 2))


def scaled_rows():
    x = halo.Input("x", (halo.dim("T"), 200), "float32")
    y = halo.Func("y", x.shape)
    y[i, j] = x[i, j] * 3
    return y, halo.Schedule(y)


def test_nothing_is_added_to_a_manual_variant():
    y, s = scaled_rows()
    s.specialize("T < 4").manual()
    with pytest.warns(halo.PerformanceWarning):
        chosen = str(halo.build(y, s).schedule)
    assert "s1[" not in chosen
    assert "vectorize" in chosen


def test_an_open_factor_in_a_variant_is_chosen_for_its_sizes():
    y, s = scaled_rows()
    variant = s.specialize("T > 4")
    outer, inner = variant[y].split(i, [1, 2, 30])
    variant[y].parallel(outer).vectorize(inner, j)
    assert 's1["y"].split("i", 30)' in str(halo.build(y, s, typical={"T": 14400}).schedule)


def test_the_largest_of_many_typical_sizes_is_seen():
    assert "T = 9000" in halo.build(scaled_rows()[0], typical={"T": range(1, 9001)}).explain()


def test_what_compiles_with_no_help_is_never_refused(monkeypatch):
    monkeypatch.setattr(scheduler, "_MOST_REPAIRS", 0)
    with pytest.warns(halo.PerformanceWarning):
        kernel, x = halo.build(scaled_rows()[0]), floats(2, 200)
    assert "Completing it failed" in kernel.explain()
    np.testing.assert_array_equal(kernel(x=x), x * 3)


def test_explain_shows_names_as_text():
    assert "\x1b" not in halo.build(product("\x1b[2J", halves("\x1b", 64, 64), halves("b", 64, 64))).explain()


def test_an_output_that_keeps_an_axis_of_one_is_computed_in_its_reader():
    x, r = halo.Input("x", (halo.dim("T"), 1000), "float32"), halo.RVar("r", 1000)
    top, y = halo.Func("top", (x.shape[0], 1)), halo.Func("y", x.shape)
    top[i, j] = halo.max(x[i, r], r)
    y[i, j] = x[i, j] - top[i, 0]
    kernel = halo.build([y, top], typical={"T": [4096]})
    assert kernel.profile(T=96).launches == 1
    kernel.check(T=77)
