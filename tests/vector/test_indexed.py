"""Indices that come from data, and recurrences."""

import re

import numpy as np
import pytest

import halo
from tests.vector.support import build, define, staged, tile, tiled

t, d = halo.vars("t d")


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_rows_of_another_shard_are_not_read(dtype):
    table, ids = halo.Input("table", (40, 100), dtype), halo.Input("ids", (23,), "int64", range=(-20, 90))
    low = halo.Param("low", "int32")
    y = define(
        (23, 100), (t, d), halo.where((low <= ids[t]) & (ids[t] < low + 40), table[ids[t] - low, d], 0)
    )
    tiled(y, {t: 5, d: 100}).check(low=10)


@pytest.mark.parametrize("scale", [1, 2])
def test_a_row_that_is_chosen_outside_its_table_is_reported(scale):
    table, ids = halo.Input("table", (40, 100), "float32"), halo.Input("ids", (9,), "int32")
    kernel = tiled(
        define((9, 100), (t, d), halo.where(ids[t] >= 0, table[ids[t], d] * scale, 0)), {t: 5, d: 100}
    )
    with pytest.raises(halo.sim.KernelFault):
        kernel(table=np.ones((40, 100), "float32"), ids=np.int32([0, -1, 2, 3, 40, 5, 6, 7, 8]))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("entries", [100, 100_000])
def test_single_elements_are_gathered_from_a_table_of_any_size(entries, dtype):
    table, ids = (
        halo.Input("table", (entries,), dtype),
        halo.Input("ids", (7, 90), "int32", range=(0, entries)),
    )
    tiled(define((7, 90), (t, d), table[ids[t, d]]), {t: 3, d: 70}).check()


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
def test_each_row_has_its_own_indices_at_any_width(dtype):
    n = halo.dim("N")
    x, ids = halo.Input("x", (9, n), dtype), halo.Input("ids", (9, 150), "int64")
    kernel = tiled(define((9, 150), (t, d), x[t, ids[t, d]]), {t: 7, d: 150})
    for width in (1, 301, 1900, 30_000):
        rng = np.random.default_rng(width)
        values, picks = rng.integers(-99, 99, (9, width)).astype(dtype), rng.integers(0, width, (9, 150))
        np.testing.assert_array_equal(kernel(x=values, ids=picks), np.take_along_axis(values, picks, axis=1))


@pytest.mark.parametrize("source", ["GM", "UB"])
def test_a_label_that_is_no_index_is_not_followed(source):
    x, labels = halo.Input("x", (21, 30), "float32"), halo.Input("labels", (19,), "int64", range=(-30, 30))
    value = halo.where(t < 19, halo.where(labels[t] >= 0, x[t, labels[t]], 1.0), 2.0)
    staged(define((21,), t, value), {t: 8}, *[x][: source == "UB"]).check()


def test_a_gather_inside_a_reduction():
    z, weight = halo.Input("z", (50, 70), "float16"), halo.Input("weight", (11, 4), "float32")
    row, k = halo.Input("row", (11, 4), "int32", range=(-1, 50)), halo.RVar("k", 4)
    value = halo.sum(halo.where(row[t, k] >= 0, weight[t, k] * z[row[t, k], d], 0.0), k)
    tiled(define((11, 70), (t, d), value), {t: 3, d: 70, k: 4}).check()


@pytest.mark.parametrize("width", [0, 5, 3001, 9000])
def test_padded_taps_of_one_row_share_its_window(width):
    x = halo.pad(halo.Input("x", (2, 6, halo.dim("W")), "float32"))
    ids, plane = halo.Input("ids", (90,), "int32", range=(-3, width + 3)), halo.Var("plane")
    value = x[plane, t - 1, ids[d]] + 2 * x[plane, t - 1, ids[d] + 1] - x[plane, t, ids[d]]
    tiled(define((2, 7, 90), (plane, t, d), value), {plane: 2, t: 4, d: 80}).check(W=width)


def test_indices_from_floats():
    x = halo.Input("x", (halo.dim("H"), halo.dim("W")), "float32")
    rows, columns = (
        halo.clip(halo.floor((v + 0.5) * (size / 32)).astype("int32"), 0, size - 1)
        for v, size in zip((t, d), x.shape, strict=True)
    )
    tiled(define((32, 32), (t, d), x[rows, columns]), {t: 5, d: 32}).check(H=48, W=200)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("rows", [1, 8])
def test_rows_that_repeat_are_all_added(dtype, rows):
    v, ids = halo.Input("v", (30, 70), dtype), halo.Input("ids", (30,), "int32", range=(0, 4))
    y, r = define((5, 70), (t, d), 0.0, "float32"), halo.RVar("r", 30)
    y[ids[r], d] += v[r, d]
    schedule = halo.Schedule(y)
    tile(schedule[y], {t: 5, d: 70})
    tile(schedule[y].update(0), {d: 40, r: rows})
    build(y, schedule).check()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_sum_of_rows_rounds_at_every_step(dtype):
    v, ids = halo.Input("v", (30, 40), dtype), halo.Input("ids", (30,), "int32")
    y, r = define((3, 40), (t, d), 0.0, dtype), halo.RVar("r", 30)
    y[ids[r], d] += v[r, d]
    schedule = halo.Schedule(y)
    tile(schedule[y], {t: 3, d: 40})
    schedule[y].update(0).reorder(r, d).vectorize(d)
    rng = np.random.default_rng(0)
    values, rows = rng.normal(size=v.shape).astype(dtype), rng.integers(0, 3, 30, "int32")
    expected = np.zeros(y.shape, dtype)
    for row, value in zip(rows, values, strict=True):
        expected[row] += value
    assert build(y, schedule)(v=values, ids=rows).tobytes() == expected.tobytes()


def test_a_ragged_reduction():
    x, lengths = halo.Input("x", (6, 300), "float32"), halo.Input("lengths", (6,), "int32", range=(0, 301))
    r = halo.RVar("r", lengths[t])
    tiled(define((6,), t, halo.sum(x[t, r], r)), {t: 1, r: 128}).check()


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_scan_along_rows(dtype):
    x, r = halo.Input("x", (37, 50), dtype), halo.RVar("r", 1, 50)
    sums = define(x.shape, (t, d), x[t, d], name="sums")
    sums[t, r] = sums[t, r - 1] + sums[t, r]
    y = define(x.shape, (t, d), sums[t, d])
    schedule = halo.Schedule(y)
    rows, _ = tile(schedule[y], {t: 16, d: 50}, parallel=False)
    schedule[sums].compute_at(y, rows).vectorize(t, d)
    schedule[sums].update(0).reorder(r, t).vectorize(t)
    values = np.random.default_rng(0).integers(-9, 9, x.shape).astype(dtype)
    np.testing.assert_array_equal(build(y, schedule)(x=values), values.cumsum(axis=1))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("tokens", [0, 1, 70, 2100])
def test_each_part_of_a_scatter_walks_its_own_rows_in_order(dtype, tokens):
    n = halo.dim("N")
    slot, new = halo.Input("slot", (n,), dtype), halo.Input("new", (n, 20), "float16")
    cache, r = halo.Func("cache", inplace=halo.Input("old", (9, 4, 20), "float16")), halo.RVar("r", n)
    place = halo.maximum(slot[r], 0) // 4, halo.maximum(slot[r], 0) % 4, d
    cache[place] = halo.where(slot[r] >= 0, new[r, d], cache[place])
    schedule = halo.Schedule(cache)
    update = schedule[cache].update(0)
    update.parallel(update.partition(3)).reorder(r, d).vectorize(d).double_buffer(r)
    kernel, rng = build(cache, schedule), np.random.default_rng(0)
    assert "GatherMask" in kernel.source and "slot_gm.GetValue" not in kernel.source
    slots, rows = rng.integers(-1, 36, tokens, dtype), rng.normal(size=(tokens, 20)).astype("float16")
    expected = np.ones((37, 20), "float16")
    for at, row in zip(slots, rows, strict=True):
        expected[at] = row
    written = kernel(old=np.ones((9, 4, 20), "float16"), slot=slots, new=rows)
    np.testing.assert_array_equal(written.reshape(36, 20), expected[:36])


STEPS = {
    "decay": lambda y, x, at, back: 0.75 * y[back, d] + 0.25 * y[at, d],
    "two terms": lambda y, x, at, back: halo.exp(-abs(x[at, d])) * y[back, d] + x[at, 0] * y[at, d],
    "own element kept": lambda y, x, at, back: (y[back, d] + y[at, d] * 0.5) * 0.25 - y[at, d],
    "next element read": lambda y, x, at, back: y[back, d] * 0.5 + y[2 * at - back, d] * 0.25 + y[at, d] / 3,
    "guarded": lambda y, x, at, back: y[back, d] * 0.5 + halo.where(at > 4, x[at - 5, d] * 2, 1.0),
}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("step", STEPS)
def test_terms_of_a_recurrence_are_computed_ahead_of_its_steps(step, backward):
    x, r = halo.Input("x", (30, 21), "float32"), halo.RVar("r", 1, 29)
    y = define(x.shape, (t, d), x[t, d])
    at, back = (29 - r, 30 - r) if backward else (r, r - 1)
    y[at, d] = STEPS[step](y, x, at, back)
    schedule = halo.Schedule(y)
    tile(schedule[y], {t: 30, d: 21})
    chunk, turn = schedule[y].update(0).split(r, 12)
    schedule[y].update(0).reorder(chunk, turn, d).vectorize(d).stage(y, "UB", at=chunk)
    kernel = build(y, schedule)
    kernel.check()
    if step == "decay":
        steps = kernel.source.partition('loop "r_inner"')[2].partition("}\n")[0]
        assert "Axpy" in steps and "Muls" not in steps


def test_old_values_are_loaded_before_a_store_that_does_not_need_them():
    x = halo.Input("x", (40, 64), "float32")
    cleared = halo.Func("cleared", inplace=x)
    cleared[t, d] = 0.0
    y = define(x.shape, (t, d), sum(halo.tanh(x[t, d] * n) for n in (1, 2)))
    schedule = halo.Schedule([y, cleared])
    for stage in (schedule[y], schedule[cleared].update(0)):
        stage.parallel(t, cores=2).vectorize(d).double_buffer(t)
    schedule[cleared].update(0).compute_with(y, t)
    build([y, cleared], schedule).check()


@pytest.mark.parametrize("border", [halo.pad, halo.pad_edge])
@pytest.mark.parametrize("height", [6, halo.dim("H")])
def test_rows_at_positions_computed_from_floats(border, height):
    x = halo.Input("x", (2, height, 7, 20), "float16")
    places = halo.Input("places", (37, 3), "float32", range=(-2, 9))
    plane = halo.clip(places[0, 2].astype("int32"), 0, 1)
    row, column = (halo.floor(places[t, n]).astype("int32") for n in (0, 1))
    value = border(x)[plane, row, column, d] - border(x)[plane, row + 1, column, d]
    kernel = tiled(define((37, 20), (t, d), value), {t: 16, d: 20})
    assert "places_gm.GetValue(t" not in kernel.source
    kernel.check(**({} if height == 6 else {"H": 3}))


def test_columns_of_a_table_are_gathered_from_one_copy():
    x, ids = halo.Input("x", (300, 50), "float16"), halo.Input("ids", (70, 50), "int64", range=(0, 300))
    kernel = tiled(define((70, 50), (t, d), x[ids[t, d], d]), {t: 32, d: 16})
    assert "GetValue" not in kernel.source
    kernel.check()


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("reach", [1, 3])
@pytest.mark.parametrize("along", ["columns", "rows"])
def test_a_scan_in_chunks_hands_its_last_rows_on_in_ub(along, reach, backward):
    n = halo.dim("N")
    x, r = halo.Input("x", (n, n), "int32"), halo.RVar("r", reach, n)
    y = define(x.shape, (t, d), x[t, d])
    at, sign, order = (
        (n - 1 - r if backward else r),
        (1 if backward else -1),
        (1 if along == "columns" else -1),
    )
    y[(at, d)[::order]] += y[(at + sign, d)[::order]] - 2 * y[(at + sign * reach, d)[::order]]
    schedule = halo.Schedule(y)
    tile(schedule[y], {t: 8, d: 32})
    update = schedule[y].update(0)
    (chunk, turn), (strip, lanes) = update.split(r, 7), update.split(d, 24)
    update.reorder(strip, chunk, turn, lanes).vectorize(lanes).stage(y, "UB", at=chunk).double_buffer(chunk)
    kernel = build(y, schedule)
    assert "y_carry" in kernel.source
    for size in (reach, 5, 45):
        kernel.check(N=size)


@pytest.mark.parametrize("distance", [0, 1, 2, 3])
def test_loads_run_ahead_only_of_stores_that_they_do_not_need(distance):
    x, r = halo.Input("x", (30, 2000), "float32", range=(-1, 1)), halo.RVar("r", 3, 30)
    y = halo.Func("y", inplace=x)
    y[r, d] = halo.sin(y[r - distance, d])
    schedule = halo.Schedule(y)
    schedule[y].update(0).reorder(r, d).vectorize(d).double_buffer(r)
    kernel = build(y, schedule)
    assert ("Loads run" in kernel.source) == (distance == 0)
    kernel.check()


def test_no_gather_is_longer_than_the_255_repeats_that_the_vendor_counts():
    table, ids = halo.Input("table", (100,), "float32"), halo.Input("ids", (17000,), "int32", range=(0, 100))
    kernel = tiled(define((17000,), t, table[ids[t]]), {t: 17000})

    assert re.search(rf"Min\(17000 - .*, {255 * 64}\)", kernel.source)
    kernel.check()
