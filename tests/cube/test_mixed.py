"""Launches in which the Cube and the Vector cores pass tiles to each other."""

import numpy as np
import pytest

import halo
from tests.cube.common import product, run, two_levels, whole_numbers


def assert_one_mixed_launch(kernel):
    assert kernel.source.count("KERNEL_TASK_TYPE_DEFAULT(") == kernel.source.count("MIX_AIC_1_2") == 1
    assert 'stage ""' not in kernel.source


@pytest.mark.parametrize("tile", [(32, 64), (128, 256)])
def test_the_vector_cores_finish_what_fixpipe_cannot(tile):
    m, n, k = halo.dims("M N K")
    rows, residual = halo.Input("rows", (m,), "float32"), halo.Input("residual", (m, n), "float16")
    a, b, c = product(m, n, k, finish=lambda total, i, j: abs(total * rows[i]) + residual[i, j])
    kernel = halo.build(c, two_levels(a, b, c, tile), auto=False)

    assert_one_mixed_launch(kernel)
    for size in [(1, 1, 1), (300, 270, 40), (17, 70, 0)]:
        scales, added = whole_numbers(size[:1], "float32"), whole_numbers(size[:2], "float16")
        result, exact = run(kernel, *size, rows=scales, residual=added)
        np.testing.assert_array_equal(result, abs(exact * scales[:, None]) + added)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_two_products_meet_in_one_vector_stage(depth):
    x = halo.Input("x", (150, 80), "float16")
    w = halo.Input("w", (200, 80), "float16")
    (i, j), k = halo.vars("i j"), halo.RVar("k", 80)
    gate, up, y = halo.Func("gate"), halo.Func("up"), halo.Func("y", (150, 100))
    gate[i, j] = halo.sum(x[i, k] * w[j, k], k)
    up[i, j] = halo.sum(x[i, k] * w[j + 100, k], k)
    y[i, j] = abs(gate[i, j]) * up[i, j]
    s = halo.Schedule(y)
    io, jo, ii, ji = s[y].tile(i, j, 32, 48)
    s[y].parallel(io, cores=2).vectorize(ii, ji).double_buffer(jo, depth)
    for each in (gate, up):
        s[each].compute_at(y, jo).tensorize(i, j, k)
    kernel = halo.build(y, s, auto=False)
    rows, weights = whole_numbers(x.shape, "float16"), whole_numbers(w.shape, "float16")

    both = rows.astype("float64") @ weights.T
    assert_one_mixed_launch(kernel)
    np.testing.assert_array_equal(kernel(x=rows, w=weights), abs(both[:, :100]) * both[:, 100:])


@pytest.mark.parametrize("inlined", [False, True])
def test_the_vector_cores_dequantise_weights_for_the_cube(inlined):
    x, quantised = halo.Input("x", (9, 300), "float16"), halo.Input("quantised", (300, 100), "int8")
    scale = halo.Input("scale", (100,), "float16")
    (i, j, p), k = halo.vars("i j p"), halo.RVar("k", 300)
    w, y = halo.Func("w", dtype="float16"), halo.Func("y", (9, 100))
    w[p, j] = quantised[p, j] * scale[j]
    y[i, j] = halo.sum(x[i, k] * w[k, j], k)
    s = halo.Schedule(y)
    jo, ji = s[y].split(j, 64)
    k1, rest = s[y].split(k, 128)
    k0, ki = s[y].split(rest, 64)
    s[y].reorder(jo, k1, k0, i, ji, ki).parallel(jo).tensorize(i, ji, ki).double_buffer(k1)
    if inlined:
        s[w].inline()
        s[y].stage(quantised, "L1", at=k1)
    else:
        s[w].compute_at(y, k1).vectorize(p, j)
    kernel = halo.build(y, s, auto=False)
    args = {each.name: whole_numbers(each.shape, each.dtype) for each in (x, quantised, scale)}

    assert_one_mixed_launch(kernel)
    np.testing.assert_array_equal(
        kernel(**args), args["x"].astype("float64") @ (args["quantised"] * args["scale"])
    )


@pytest.mark.parametrize("between", [lambda value: value, abs], ids=["directly", "through the Vector cores"])
def test_one_product_feeds_another(between):
    x, u, v = (
        halo.Input(name, shape, "float16")
        for name, shape in zip("xuv", [(70, 24), (24, 200), (200, 40)], strict=True)
    )
    (i, j), k, r = halo.vars("i j"), halo.RVar("k", 24), halo.RVar("r", 200)
    hidden, y = halo.Func("hidden", dtype="float16"), halo.Func("y", (70, 40))
    hidden[i, j] = between(halo.sum(x[i, k] * u[k, j], k))
    y[i, j] = halo.sum(hidden[i, r] * v[r, j], r)
    s = halo.Schedule(y)
    io, ii = s[y].split(i, 32)
    ro, ri = s[y].split(r, 64)
    s[y].reorder(io, ro, ii, j, ri).parallel(io, cores=2).tensorize(ii, j, ri).double_buffer(ro)
    s[hidden].compute_at(y, ro).tensorize(i, j, k)
    args = {each.name: whole_numbers(each.shape, each.dtype) for each in (x, u, v)}

    expected = between(args["x"].astype("float64") @ args["u"]) @ args["v"]
    np.testing.assert_array_equal(halo.build(y, s, auto=False)(**args), expected)


@pytest.mark.parametrize(
    ("consumer", "expected"),
    [
        (lambda c, i, r: halo.max(c[i, r], r), lambda c: c.max(1)),
        (
            lambda c, i, r: halo.sum(c[i, r] - c[i - i % 16, 47 - r], r),
            lambda c: (c - c[np.arange(64) // 16 * 16]).sum(1),
        ),
    ],
    ids=["rows", "across rows"],
)
def test_a_vector_stage_may_read_a_tile_in_any_pattern(consumer, expected):
    _, _, c = product(64, 48, 40)
    i, r = halo.Var("i"), halo.RVar("r", 48)
    y = halo.Func("y", (64,))
    y[i] = consumer(c, i, r)
    s = halo.Schedule(y)
    io, ii = s[y].split(i, 32)
    s[y].parallel(io).vectorize(ii, r)
    s[c].compute_at(y, io).tensorize("i", "j", "k")

    result, exact = run(halo.build(y, s, auto=False), 64, 48, 40)
    np.testing.assert_array_equal(result, expected(exact))


def test_a_recurrence_may_go_through_the_cube_at_every_step():
    x, u = halo.Input("x", (5, 20, 32), "float16"), halo.Input("u", (32, 32), "float16")
    t, i, j = halo.vars("t i j")
    step, k = halo.RVar("step", 1, 5), halo.RVar("k", 32)
    rows, columns = halo.RVar("rows", 20), halo.RVar("columns", 32)
    h = halo.Func("h", (5, 20, 32), "float16")
    h[t, i, j] = x[t, i, j]
    h[step, rows, columns] = (
        halo.clip(halo.sum(h[step - 1, rows, k] * u[k, columns], k), -3, 3) + x[step, rows, columns]
    )
    s = halo.Schedule(h)
    s[h].vectorize(i, j).update(0).tensorize(rows, columns, k)
    states, weights = whole_numbers(x.shape, "float16"), whole_numbers(u.shape, "float16")

    result = halo.build(h, s, auto=False)(x=states, u=weights)
    for now in range(1, 5):
        states[now] += np.clip(states[now - 1].astype("float64") @ weights, -3, 3)
    np.testing.assert_array_equal(result, states)


@pytest.mark.parametrize("chained", [False, True])
def test_a_ring_has_no_more_places_than_a_flag_can_count(chained):
    a, b, c = product(320, 16, 16)
    (i, j), r = halo.vars("i j"), halo.RVar("r", 16)
    g, y = halo.Func("g", c.shape, "float16"), halo.Func("y", c.shape)
    g[i, j] = abs(c[i, j])
    y[i, j] = halo.sum(g[i, r] * b[r, j], r) + a[i, j] if chained else g[i, j]
    s = halo.Schedule(y)
    io, ii = s[y].split(i, 16)
    s[y].tensorize(ii, j, r) if chained else s[y].vectorize(ii, j)
    s[y].double_buffer(io, 16)
    s[g].compute_at(y, io).vectorize(i, j)
    s[c].compute_at(y, io).tensorize("i", "j", "k")

    halo.build(y, s, auto=False).check()


@pytest.mark.parametrize("staged", [False, True])
def test_rows_written_at_offsets_that_overlap_keep_their_order(staged):
    (g, i, j), r = halo.vars("g i j"), halo.RVar("r", 16)
    a, w = halo.Input("a", (6, 16, 16), "float16"), halo.Input("w", (16, 16), "float16")
    offsets, n, t = halo.Input("offsets", (6,), "int32"), halo.RVar("n", 6), halo.RVar("t", 16)
    c, y = halo.Func("c", (6, 16, 16), "float32"), halo.Func("y", (64, 16), "float32")
    c[g, i, j] = halo.sum(a[g, i, r] * w[r, j], r)
    y[i, j] = 0
    y[offsets[n] + t, j] = c[n, t, j] * c[n, t, j]
    s = halo.Schedule(y)
    update = s[y].update(0).reorder(n, t, j).vectorize(t, j)
    if staged:
        update.stage(offsets, "UB", at=n)
    s[c].compute_at(update, n).tensorize(i, j, r)
    rows, expected = whole_numbers((6, 16, 16), "float16"), np.zeros((64, 16))
    for number, each in enumerate(rows):
        expected[5 * number : 5 * number + 16] = each * each

    result = halo.build(y, s)(a=rows, w=np.eye(16, dtype="float16"), offsets=5 * np.arange(6, dtype="int32"))

    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("depth", [1, 2])
def test_the_vector_cores_keep_in_step_where_a_producer_in_gm_is_computed_again(depth):
    (b, i, j), r, q = halo.vars("b i j"), halo.RVar("r", 16), halo.RVar("q", 16)
    a, w = halo.Input("a", (2, 67, 16), "float16"), halo.Input("w", (16, 16), "float16")
    c, d, p = (halo.Func(name, a.shape, "float32") for name in "cdp")
    h, y = halo.Func("h", a.shape, "float16"), halo.Func("y", (2, 64, 16), "float32")
    c[b, i, j] = halo.sum(a[b, i, r] * w[r, j], r)
    h[b, i, j] = c[b, i, j] * c[b, i, j]
    d[b, i, j] = halo.sum(h[b, i, q] * w[q, j], q)
    p[b, i, j] = d[b, i, j] * d[b, i, j]
    y[b, i, j] = p[b, i, j] + p[b, i + 3, 15 - j]
    s = halo.Schedule(y)
    rows, row = s[y].split(i, 4)
    s[y].parallel(b).vectorize(row, j)
    if depth > 1:
        s[y].double_buffer(rows)
    s[p].store_root().compute_at(y, rows).vectorize(i, j)
    s[d].compute_at(y, rows).tensorize(i, j, q)
    s[h].compute_at(y, rows).vectorize(i, j)
    s[c].compute_at(y, rows).tensorize(i, j, r)
    kernel = halo.build(y, s)

    kernel.check()
    assert kernel.source.count("CrossCoreSetFlag<1, PIPE_MTE3>") == 1
