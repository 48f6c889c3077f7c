"""Directives that are each harmless, and together give the right values or a refusal."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import halo
from halo.schedule.polyhedra import solver
from tests.schedule.algorithms import exact, floats, i, j, row_sums, wavefront


def copy_of(x, name="y", *, shaped=True):
    y, variables = halo.Func(name, x.shape if shaped else None), (i, j)[: len(x.shape)]
    y[variables] = x[variables]
    return y


def whole(*shape):
    return np.rint(floats(*shape) * 9)


def test_a_skew_against_an_inner_loop_is_checked_as_a_new_order():
    case = wavefront()
    update = case.s[case.y].update(0)
    with pytest.raises(halo.ScheduleError, match="the other way round"):
        update.skew(case.q, case.p, -1)
    update.skew(case.q, case.p, 1)
    x = floats(9, 21)
    np.testing.assert_allclose(exact(case.y, case.s)(x=x), case.answer(x), atol=1e-5)


def test_variables_of_one_name_are_told_apart():
    x, long, short = halo.Input("x", (20,), "float32"), halo.RVar("r", 8), halo.RVar("r", 2)
    c = halo.RVar("c", 3)
    f = copy_of(x, "f", shaped=False)
    f[short] = halo.sum(f[long + c + short], c) + halo.max(x[c], c)
    y = halo.Func("y", (2,))
    y[i] = f[i]
    s = halo.Schedule(y)
    s[f].update(0).reduction(0).unroll(short)
    assert str(s).endswith('.unroll("r_2")')
    values = whole(20)
    expected = values.copy()
    for a, b in np.ndindex(8, 2):
        expected[b] = expected[a + b : a + b + 3].sum() + values[:3].max()
    assert_array_equal(exact(y, s)(x=values), expected[:2])


def test_write_back_after_rfactor_computes_no_more_of_a_producer():
    x = halo.Input("x", (halo.dim("N"),), "float32")
    p, r, y = copy_of(x, "p", shaped=False), halo.RVar("r", x.shape[0]), halo.Func("y", (2,))
    y[i] = halo.sum(p[r] * i, r)
    s = halo.Schedule(y)
    s[y].rfactor(s[y].split(r, 16)[1])
    s[y].write_back()
    assert_array_equal(exact(y, s)(x=whole(37)), [0, whole(37).sum()])


def scatter():
    x, ids, r = halo.Input("x", (9, 20), "float32"), halo.Input("ids", (9,), "int32"), halo.RVar("r", 9)
    return copy_of(x, "p", shaped=False), ids[r], r


def test_partition_may_follow_rfactor():
    (p, place, r), k, y = scatter(), halo.RVar("k", 20), halo.Func("y", (4,))
    y[i] = 0.0
    y[place] = halo.sum(p[r, k], k)
    s = halo.Schedule(y)
    update = s[y].update(0)
    update.rfactor(update.split(k, 4)[0])
    update.parallel(update.partition(2))
    x = whole(9, 20)
    assert_array_equal(exact(y, s)(x=x, ids=np.arange(9, dtype="int32") % 4), x.sum(1)[[8, 5, 6, 7]])


def test_rfactor_of_a_scatter_takes_away_no_loop_that_is_in_use():
    (p, place, r), y = scatter(), halo.Func("y", (4, 20))
    y[i, j] = 0.0
    y[place, j] += p[r, j]
    s = halo.Schedule(y)
    update = s[y].update(0)
    s[p].compute_at(update, update.split(j, 8)[0])
    with pytest.raises(halo.ScheduleError, match="must come before"):
        update.rfactor(r)


def test_old_values_are_kept_when_their_indices_come_from_a_copy():
    x, ids, r = halo.Input("x", (4,), "float32"), halo.Input("ids", (3,), "int32"), halo.RVar("r", 3)
    y = halo.Func("y", inplace=x)
    y[ids[r]] = x[ids[r] + 1]
    s = halo.Schedule(y)
    s[y].update(0).stage(ids, "UB", at=r)
    assert_array_equal(exact(y, s)(x=np.float32([0, 1, 2, 3]), ids=np.int32([2, 1, 0])), [1, 2, 3, 3])


def test_old_values_are_kept_when_their_indices_are_being_updated():
    x, r = halo.Input("x", (4,), "int32"), halo.RVar("r", 2)
    y = halo.Func("y", inplace=x)
    y[y[3]] = x[y[3] - 1] + r
    assert "launch x_old" in halo.Schedule(y).loops()


def test_updates_on_chip_keep_their_order_when_some_share_loops():
    x = halo.Input("x", (8, 16), "float32")
    p, y = copy_of(x, "p", shaped=False), halo.Func("y", x.shape)
    p[i, j] += 1
    p[i, j] *= 3
    y[i, j] = p[i, j]
    s = halo.Schedule(y)
    s[p].compute_at(y, i).update(1).compute_with(p, j)
    with pytest.raises(halo.ScheduleError, match=r'both before and after "p.update\(0\)"'):
        s.loops()


def test_two_updates_do_not_share_a_working_copy():
    y, r = copy_of(halo.Input("x", (9,), "float32")), halo.RVar("r", 8)
    y[r + 1] = y[r + 1] * 2
    y[r] = y[r] * y[8 - r]
    s = halo.Schedule(y)
    s[y].update(1).compute_with(s[y].update(0).stage(y, "UB", at=r), r)
    with pytest.raises(halo.ScheduleError, match="one stage writes it and another"):
        s.loops()


def test_a_working_copy_serves_an_update_that_only_adds():
    (p, place, r), y = scatter(), halo.Func("y", (4, 20))
    y[i, j] = 0.0
    y[place, j] += p[r, j]
    s = halo.Schedule(y)
    s[y].update(0).vectorize(r).stage(y, "UB", at=j)
    assert "allocate y: float32(4, 1)" in s.loops()
    s[y].write_back()
    assert "allocate y_local: float32(4, 1)" in s.loops()


@pytest.mark.parametrize("at", ["r", "k_outer"], ids=["written back", "only read"])
def test_a_copy_does_not_span_what_another_core_writes(at):
    y, r, k = copy_of(halo.Input("x", (140,), "float32")), halo.RVar("r", 64), halo.RVar("k", 4)
    y[2 * r] = halo.sum(y[2 * r + 2 * k + 1], k)
    s = halo.Schedule(y)
    s[y].update(0).split(k, 2)
    s[y].update(0).parallel(r).stage(y, "UB", at=at)
    with pytest.raises(halo.ScheduleError, match="another core writes"):
        s.loops()


def test_cores_do_not_each_write_back_a_whole_func():
    y, r, k = copy_of(halo.Input("x", (8, 16), "float32")), halo.RVar("r", 16), halo.RVar("k", 16)
    y[i, r] = halo.max(y[i, k], k) - halo.min(y[i, k], k)
    s = halo.Schedule(y)
    s[y].update(0).parallel(i).reduction(0).stage(y, "UB")
    with pytest.raises(halo.ScheduleError, match="Each core would write"):
        s.loops()


def test_an_output_that_is_read_on_chip_needs_no_copy():
    x = halo.Input("x", (8, 16), "float32")
    p = copy_of(x, "p")
    p[i, j] += 1
    y = copy_of(p)
    s = halo.Schedule([p, y])
    s[p].compute_at(y, i)
    s[y].parallel(i)
    before = s.loops()
    s[y].stage(p, "UB")
    assert s.loops() == before


def test_a_copy_does_not_hide_that_a_stored_func_is_read_too_soon():
    x, r = halo.Input("x", (4, 2), "float32"), halo.RVar("r", 2)
    p, y = copy_of(x, "p"), halo.Func("y", x.shape)
    p[i, j] += 1
    y[i, j] = p[3 - i, j] * halo.sum(p[i, r], r)
    s = halo.Schedule(y)
    s[p].store_root().compute_at(y, r)
    s[y].stage(p, "UB", at=i)
    with pytest.raises(halo.ScheduleError, match="cannot be copied here"):
        s.loops()


def test_a_staggered_loop_is_not_shared():
    a, k, t = halo.Input("a", (16, 64), "float16"), halo.RVar("k", 64), halo.RVar("t", 2)
    y, h = halo.Func("y", (16, 16)), halo.Func("h", ())
    y[i, j] = halo.sum(a[i, k] * a[j, k], k)
    h[()] = 1.0
    h[()] = h[()] / 2 + a[0, t]
    s = halo.Schedule([y, h])
    outer, inner = s[y].split(k, 32)
    s[y].reorder(outer, i, j, inner).tensorize(i, j, inner).stagger(outer)
    with pytest.raises(halo.ScheduleError, match="staggered loop k_outer"):
        s[h].update(0).compute_with(y, outer)


def test_only_the_cube_reads_l1():
    case = row_sums()
    case.s[case.y].stage(case.x, "L1", at=i).vectorize(case.r)
    with pytest.raises(halo.ScheduleError, match="no tensorized stage reads it"):
        halo.build(case.y, case.s)


def test_a_func_of_no_known_range_has_no_launch_or_cores_of_its_own():
    (_, place, r), k = scatter(), halo.RVar("k", 3)
    p, y = halo.Func("p"), halo.Func("y", (4,))
    p[j, i] = halo.sum(k * i + j, k)
    y[j] = halo.sum(p[j, place], r)
    s = halo.Schedule(y)
    s[p].parallel(j)
    with pytest.raises(halo.ScheduleError, match="cannot have parallel loops"):
        s.loops()
    s[p].compute_root()
    with pytest.raises(halo.ScheduleError, match="cannot be stored"):
        s.loops()


def test_a_variant_alone_is_printed_and_saved_with_what_it_inherited(tmp_path):
    case = row_sums()
    case.s.specialize("N < 2")
    case.s[case.y].split(i, 7)
    variant = case.s.specialize("N < 99")
    variant[case.y].vectorize(case.r)
    variant.save(tmp_path / "variant.json")
    expected = 's["y"].split("i", 7)\ns["y"].vectorize("r")'
    assert str(variant) == str(halo.Schedule.load(tmp_path / "variant.json", case.y)) == expected
    assert str(case.s).count("split") == 1


def test_bounds_that_isl_gives_up_on_are_refused(monkeypatch):
    case = row_sums()
    case.s[case.y].split(i, 9973)
    monkeypatch.setattr(solver, "MOST_OPERATIONS", 1)
    monkeypatch.setattr(solver, "point_in", solver.point_in.__wrapped__)  # Its answers must not be kept.
    monkeypatch.setattr(solver, "extremes", solver.extremes.__wrapped__)
    with pytest.raises(halo.ScheduleError, match="more than 1 operations"):
        case.s.loops()


@pytest.mark.parametrize("loop", ["i", "j"])
def test_an_output_computed_for_two_stages_is_written_by_one_core(loop):
    x = halo.Input("x", (8, 16), "float32")
    p = copy_of(x, "p")
    y = copy_of(p)
    y[i, j] = y[i, j] * p[7 - i, j]
    s = halo.Schedule([p, y])
    s[y].parallel(i).update(0).parallel(i).compute_with(s[y], i)
    s[p].compute_at(y, loop)

    if loop == "j":
        with pytest.raises(halo.ScheduleError, match="two cores would write the same part"):
            halo.build([p, y], s, auto=False)
    else:
        values = whole(8, 16)
        assert_array_equal(exact([p, y], s)(x=values), [values, values * values[::-1]])


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("reduces", [False, True])
def test_a_func_in_place_that_is_written_back_can_be_inlined_or_left_open(inline, reduces):
    x, w, r = halo.Input("x", (16, 16), "float16"), halo.Input("w", (16, 16), "float16"), halo.RVar("r", 16)
    y = halo.Func("y", inplace=x)
    y[i, j] = halo.sum(x[i, r] * w[r, j], r) if reduces else y[i, j] + x[j, i]
    s = halo.Schedule(y)
    s[y].write_back()
    if inline:
        s[y].inline()
    old, weights = whole(2, 16, 16).astype("float16") % 5

    new = halo.build(y, s)(x=old.copy(), w=weights) if reduces else halo.build(y, s)(x=old.copy())

    assert_array_equal(new, old @ weights if reduces else old + old.T)
