import numpy as np
import pytest

import halo
from tests.schedule.algorithms import blur, exact, floats, i, j


def run_blur(case):
    kernel = exact(case.y, case.s)
    for height in (2, 3, 23):
        x = floats(height, 70)
        np.testing.assert_array_equal(kernel(x=x), case.answer(x))
    return case.s.loops()


def test_overlapping_tiles_get_a_buffer_with_their_halo():
    case = blur()
    io, jo, ii, ji = case.s[case.y].tile(i, j, 8, 32)
    case.s[case.y].parallel(io, jo).vectorize(ii, ji).stage(case.x, "UB", at=jo)
    case.s[case.bx].compute_at(case.y, jo).vectorize(i, j)
    loops = run_blur(case)
    assert "allocate bx: float32(10, 32)" in loops
    assert "allocate x: float32(10, 34)" in loops


@pytest.mark.parametrize("tile", [(j,), (i, j)], ids=["ring", "shifted"])
def test_a_sliding_window_holds_three_rows_and_computes_each_once(tile):
    def scheduled(slides):
        case = blur()
        outer, inner = case.s[case.y].split(i, 16)
        case.s[case.y].vectorize(j)
        case.s[case.bx].compute_at(case.y, inner).vectorize(*tile)
        if slides:
            case.s[case.bx].store_at(case.y, outer)
        return case

    assert "allocate bx: float32(3, 68)" in run_blur(scheduled(True))
    sliding, repeating = (exact(each.y, each.s).profile(H=130) for each in map(scheduled, (True, False)))
    read = [sum(core.bytes["gm_to_ub"] for core in each.cores) for each in (sliding, repeating)]
    assert read[0] < 0.45 * read[1]


def test_a_scan_keeps_pace_with_its_reader_in_a_window():
    x = halo.Input("x", (halo.dim("T"), 24), "float32")
    r = halo.RVar("r", 1, x.shape[0])
    state = halo.Func("state")
    state[i, j] = x[i, j]
    state[r, j] = 0.5 * state[r - 1, j] + state[r, j]
    y = halo.Func("y", x.shape)
    y[i, j] = 2 * state[i, j]
    s = halo.Schedule(y)
    jo, ji = s[y].split(j, 16)
    s[y].reorder(jo, i, ji).parallel(jo).vectorize(ji)
    s[state].compute_at(y, i).store_at(y, jo).vectorize(j)
    s[state].update(0).reorder(r, j).vectorize(j)
    values = floats(11, 24)
    expected = values.copy()
    for step in range(1, 11):
        expected[step] += 0.5 * expected[step - 1]
    assert "allocate state: float32(2, 16)" in s.loops()
    np.testing.assert_allclose(exact(y, s)(x=values), 2 * expected, atol=1e-6)


def test_distant_reads_get_a_buffer_each():
    x = halo.Input("x", (4096,), "float32")
    p = halo.Func("p")
    p[i] = 3 * x[i]
    y = halo.Func("y", (2048,))
    y[i] = p[i] - p[i + 2048]
    s = halo.Schedule(y)
    outer, inner = s[y].split(i, 16)
    s[y].vectorize(inner)
    s[p].compute_at(y, outer).vectorize(i)
    assert s.loops().count("allocate p: float32(16,)") == 2
    values = floats(4096)
    np.testing.assert_allclose(exact(y, s)(x=values), 3 * (values[:2048] - values[2048:]), atol=1e-6)


def neighbours():
    x = halo.Input("x", (13, 20), "float32")
    f = halo.Func("f", (13, 20))
    f[i, j] = x[i, j] + 1
    g = halo.Func("g", (11, 20))
    g[i, j] = f[i, j] * f[i + 2, j]
    return f, g, halo.Schedule([f, g])


def test_a_reader_may_share_loops_with_its_producer_if_it_runs_far_enough_behind():
    f, g, s = neighbours()
    with pytest.raises(halo.ScheduleError, match=r"at i = 0 reads .* at i = 2 writes"):
        s[g].compute_with(f, i, shift=0)
    s[g].compute_with(f, i, shift=2).vectorize(j)
    s[f].vectorize(j)
    kernel, x = exact([f, g], s), floats(13, 20)
    np.testing.assert_array_equal(kernel(x=x)[1], (x[:-2] + 1) * (x[2:] + 1))
    assert kernel.profile().launches == 1
    with pytest.raises(halo.ScheduleError, match="different cores"):
        s[f].parallel(i)


def test_an_output_is_computed_inside_another_only_if_its_tiles_make_up_the_whole():
    f, g, s = neighbours()
    s[f].compute_at(g, i)
    x = floats(13, 20)
    np.testing.assert_array_equal(exact([f, g], s)(x=x)[0], x + 1)
    s[g].parallel(i)
    with pytest.raises(halo.ScheduleError, match="no two cores may write the same"):
        exact([f, g], s)


def test_a_producer_is_not_hidden_from_a_reader_outside_its_loop():
    x = halo.Input("x", (8,), "float32")
    p, f, g = halo.Func("p"), halo.Func("f", (8,)), halo.Func("g", (8,))
    p[i] = x[i] * 2
    f[i] = p[i] + 1
    g[i] = p[i] - 1
    s = halo.Schedule([f, g])
    with pytest.raises(halo.ScheduleError, match='would hide "p" from "g"'):
        s[p].compute_at(f, i)
    s[g].compute_with(f, i)
    s[p].compute_at(f, i)
    np.testing.assert_array_equal(exact([f, g], s)(x=np.arange(8, dtype="float32"))[1], np.arange(8) * 2 - 1)


@pytest.mark.parametrize(("size", "launches"), [(64, 1), (16, 2)])
def test_old_values_are_kept_only_where_a_tile_would_overwrite_them_too_soon(size, launches):
    x = halo.Input("x", (64,), "float32")
    y = halo.Func("y", inplace=x)
    y[i] = x[63 - i]
    s = halo.Schedule(y)
    s[y].update(0).vectorize(s[y].update(0).split(i, size)[1])
    kernel, values = exact(y, s), floats(64)
    np.testing.assert_array_equal(kernel(x=values.copy()), values[::-1])
    assert kernel.profile().launches == launches


@pytest.mark.parametrize("way", ["write_back", "working copy"])
def test_updates_can_run_on_chip(way):
    x = halo.Input("x", (19, 50), "int32")
    r = halo.RVar("r", 1, 50)
    y = halo.Func("y", x.shape)
    y[i, j] = x[i, j]
    y[i, r] = y[i, r - 1] + y[i, r]
    s = halo.Schedule(y)
    update = s[y].update(0)
    if way == "write_back":
        out = s[y].write_back()
        rows, row = out.split(i, 8)
        out.parallel(rows).vectorize(row, j)
        s[y].compute_at(out, rows).vectorize(i, j)
        update.reorder(r, i).vectorize(i)
    else:
        rows, chunk, row, step = update.tile(i, r, 8, 16)
        update.reorder(step, row).parallel(rows).vectorize(row).stage(y, "UB", at=chunk)
    values = np.arange(950, dtype="int32").reshape(19, 50) % 17
    np.testing.assert_array_equal(exact(y, s)(x=values), values.cumsum(1))


def test_a_packed_copy_is_read_in_place_of_its_source():
    x = halo.Input("x", (5, 21), "float32")
    y = halo.Func("y", x.shape)
    y[i, j] = -x[i, j]
    s = halo.Schedule(y)
    packed = s[y].pack(x, [(1, 8), 0, 1])
    assert packed.shape == (3, 5, 8)
    values = floats(5, 21)
    np.testing.assert_array_equal(exact(y, s)(x=values), -values)


def test_a_tile_whose_operands_fit_is_cut_into_strips_to_make_room_for_its_temporaries():
    case = blur(width=1030)
    io, jo, ii, ji = case.s[case.y].tile(i, j, 18, 512)
    case.s[case.y].parallel(io, jo).double_buffer(jo).vectorize(ii, ji)
    case.s[case.bx].inline()
    kernel, x = halo.build(case.y, case.s), floats(31, 1030)
    np.testing.assert_array_equal(kernel(x=x), case.answer(x))
    assert "i_inner_strip" in kernel.source
    assert kernel.source == exact(case.y, case.s).source


def test_inlining_keeps_a_rounding():
    x = halo.Input("x", (4,), "float32")
    half = halo.Func("half", dtype="float16")
    half[i] = x[i]
    y = halo.Func("y", (4,), "float32")
    y[i] = half[i]
    s = halo.Schedule(y)
    s[half].inline()
    np.testing.assert_array_equal(
        exact(y, s)(x=np.float32([2049, 2051, 0.1, 1e5])), np.float16([2048, 2052, 0.1, np.inf])
    )


def test_a_long_chain_of_stencils_shares_one_loop_at_a_run_time_size():
    size = halo.dim("N")
    funcs = [halo.Input("x", (size + 200,), "int32")]
    for number in range(200):
        funcs.append(halo.Func(f"f{number}", (size,) if number == 199 else None))
        funcs[-1][i] = funcs[-2][i + 1] + 1
    s = halo.Schedule(funcs[-1])
    outer, _ = s[funcs[-1]].split(i, 64)
    for func in funcs[-2:0:-1]:
        s[func].compute_at(funcs[-1], outer)
    assert s.loops().count("if ") <= 1


def test_store_root_lets_a_later_launch_read_what_a_loop_computes():
    x = halo.Input("x", (halo.dim("N"), 37), "float32")
    h, y, z = halo.Func("h"), halo.Func("y", x.shape), halo.Func("z", x.shape)
    h[i, j] = x[i, j] + 1
    y[i, j] = h[i, j] * 2
    z[i, j] = h[x.shape[0] - 1 - i, j] + y[i, j]
    s = halo.Schedule(z)
    rows, row = s[y].split(i, 4)
    s[y].parallel(rows).vectorize(row, j).compute_root()
    with pytest.raises(halo.ScheduleError, match="store_root"):
        s[h].compute_at(y, rows)
    s[h].store_root().compute_at(y, rows)
    kernel, values = halo.build(z, s), floats(11, 37)
    np.testing.assert_array_equal(kernel(x=values), (values[::-1] + 1) + (values + 1) * 2)
    assert kernel.profile(N=11).launches == 2


def test_a_stored_func_is_not_read_back_from_another_core_in_its_own_launch():
    x, r = halo.Input("x", (3, 2), "float32"), halo.RVar("r", 2)
    h, y = halo.Func("h"), halo.Func("y", x.shape)
    h[i, j] = x[i, j] + 1
    y[i, j] = h[i, j] / halo.sum(h[i, r], r)
    s = halo.Schedule(y)
    s[y].parallel(i, j)
    s[h].store_root().compute_at(y, r)
    with pytest.raises(halo.ScheduleError, match="would change the result"):
        halo.build(y, s)


def test_a_staged_copy_does_not_hide_that_a_reader_comes_too_soon():
    x = halo.Input("x", (9, 16), "float32")
    p, y = halo.Func("p", x.shape), halo.Func("y", (8, 16))
    p[i, j] = x[i, j] + 1
    y[i, j] = p[i + 1, j]
    s = halo.Schedule(y)
    s[y].stage(p, "UB", at=j)
    with pytest.raises(halo.ScheduleError, match="would change the result"):
        s[y].compute_with(p, i)


def test_a_working_copy_is_not_shared_with_a_reader():
    x = halo.Input("x", (9, 16), "float32")
    p, y = halo.Func("p", x.shape), halo.Func("y", (8, 16))
    p[i, j] = x[i, j]
    p[i, j] += 1
    y[i, j] = p[i + 1, j]
    s = halo.Schedule(y)
    s[p].update(0).stage(p, "UB", at=i)
    with pytest.raises(halo.ScheduleError, match="cannot be copied here"):
        s[y].compute_with(s[p].update(0), i)
        halo.build(y, s)
