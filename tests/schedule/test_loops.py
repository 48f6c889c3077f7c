import islpy
import numpy as np
import pytest

import halo
from tests.schedule.algorithms import blur, exact, floats, i, j, row_sums, wavefront


def positions(shape):
    """An output that shows a point written twice, or by the wrong iteration."""
    y = halo.Func("y", shape, "int32")
    y[i, j] = 0
    y[i, j] += i * 1000 + j + 1
    return y, halo.Schedule(y)


def split_twice(stage):
    outer, inner = stage.split(j, 7)
    stage.split(outer, 2)
    stage.vectorize(stage.split(inner, 4)[1])


def tile_and_spread(stage):
    io, jo, ii, ji = stage.tile(i, j, 4, 16)
    stage.parallel(io, jo).double_buffer(jo, 3).vectorize(ii, ji)


def fuse_then_split(stage):
    outer, inner = stage.split(stage.fuse(i, j), 48)
    stage.parallel(outer).vectorize(inner)


def fuse_the_tiles(stage):
    io, jo, ii, ji = stage.tile(i, j, 4, 16)
    stage.parallel(stage.fuse(io, jo)).unroll(ii).vectorize(ji)


def inner_part_outermost(stage):
    outer, inner = stage.split(j, 5)
    stage.reorder(inner, i, outer).parallel(inner, cores=3)


def skew_then_tile(stage):
    stage.tile(i, stage.skew(i, j, -2), 3, 8)


@pytest.mark.parametrize(
    "directives",
    [split_twice, tile_and_spread, fuse_then_split, fuse_the_tiles, inner_part_outermost, skew_then_tile],
)
def test_every_point_runs_exactly_once(directives):
    y, s = positions(halo.dims("H W"))
    directives(s[y].update(0))
    kernel = exact(y, s)
    for height, width in [(0, 5), (1, 1), (9, 37)]:
        rows, columns = np.indices((height, width))
        np.testing.assert_array_equal(kernel(H=height, W=width), rows * 1000 + columns + 1)


def test_a_skewed_recurrence_runs_its_wavefronts_as_vectors():
    case = wavefront()
    update = case.s[case.y].update(0)
    update.reorder(update.skew(case.p, case.q, 1), case.p).vectorize(case.p)
    x = floats(9, 21)
    np.testing.assert_allclose(exact(case.y, case.s)(x=x), case.answer(x), rtol=1e-4, atol=1e-5)


def test_a_reduction_outside_a_loop_of_run_time_extent_still_adds_up():
    case = row_sums()
    case.s[case.y].reorder(case.r, i)
    x = floats(5, 203)
    np.testing.assert_allclose(exact(case.y, case.s)(x=x), x.sum(1), atol=1e-4)


@pytest.mark.parametrize("part", [0, 1])
def test_partial_results_combine_to_the_whole(part):
    case = row_sums(columns=halo.dim("K"))
    loops = case.s[case.y].split(case.r, 16)
    partial = case.s[case.s[case.y].rfactor(loops[part])]
    partial.parallel(loops[part])
    kernel = exact(case.y, case.s)
    for columns in (0, 1, 203):
        x = floats(3, columns)
        np.testing.assert_allclose(kernel(x=x), x.sum(1), atol=1e-4)


def test_a_factored_argmin_keeps_the_lowest_index_of_a_tie():
    x = halo.Input("x", (100,), "int32")
    r = halo.RVar("r", 3, 100)
    y = halo.Func("y", ())
    y[()] = halo.argmin(x[r], r)
    s = halo.Schedule(y)
    s[y].rfactor(s[y].split(r, 8)[1])
    values = np.full(100, 9, "int32")
    values[[1, 42, 50, 99]] = 0
    assert exact(y, s)(x=values) == 42


def test_a_factored_histogram_runs_on_several_cores():
    ids = halo.Input("ids", (203,), "int32", range=(0, 11))
    r = halo.RVar("r", 203)
    counts = halo.Func("counts", (11,), "int32")
    counts[i] = 0
    counts[ids[r]] += 1
    s = halo.Schedule(counts)
    outer, _ = s[counts].update(0).split(r, 50)
    s[s[counts].update(0).rfactor(outer)].update(0).parallel(outer)
    values = np.arange(203, dtype="int32") ** 2 % 11
    np.testing.assert_array_equal(exact(counts, s)(ids=values), np.bincount(values, minlength=11))


@pytest.mark.parametrize("vectorized", ["", "j", "r j"])
def test_an_atomic_scatter_adds_every_row_from_several_cores(vectorized):
    ids, x = halo.Input("ids", (90,), "int32"), halo.Input("x", (90, 19), "int32")
    r = halo.RVar("r", 90)
    y = halo.Func("y", (11, 19))
    y[i, j] = 1
    y[ids[r], j] -= x[r, j]
    s = halo.Schedule(y)
    update = s[y].update(0)
    outer, inner = update.split(r, 7)
    update.reorder(outer, inner, j)
    with pytest.raises(halo.ScheduleError, match="use atomic"):
        update.parallel(outer)
    with pytest.raises(halo.ScheduleError, match="needs an update such as"):
        s[y].atomic()
    update.atomic().parallel(outer)
    with pytest.raises(halo.ScheduleError, match="work on a copy"):
        update.stage(y, "UB", at=outer)
    if vectorized:
        update.vectorize(*[inner, j][-len(vectorized.split()) :])
    slots, values = np.arange(90, dtype="int32") ** 2 % 11, np.arange(1710, dtype="int32").reshape(90, 19)
    expected = np.ones((11, 19), "int32")
    np.subtract.at(expected, slots, values)
    np.testing.assert_array_equal(exact(y, s)(ids=slots, x=values), expected)


def test_a_partitioned_scatter_keeps_its_order_on_several_cores():
    ids, x = halo.Input("ids", (90,), "int32"), halo.Input("x", (90, 19), "int32")
    r = halo.RVar("r", 90)
    y = halo.Func("y", (11, 19))
    y[i, j] = 1
    y[ids[r], j] = y[ids[r], j] * 3 + x[r, j]
    s = halo.Schedule(y)
    update = s[y].update(0)
    with pytest.raises(halo.ScheduleError, match="needs an update with a loaded index"):
        s[y].partition(4)
    update.parallel(update.partition(4)).reorder(r, j).vectorize(j)
    slots, values = np.arange(90, dtype="int32") ** 2 % 11, np.arange(1710, dtype="int32").reshape(90, 19)
    expected = np.ones((11, 19), "int32")
    for slot, row in zip(slots, values, strict=True):
        expected[slot] = expected[slot] * 3 + row
    kernel = exact(y, s)
    np.testing.assert_array_equal(kernel(ids=slots, x=values), expected)
    assert kernel.profile(ids=slots).blocks == 4


def test_reductions_are_numbered_inner_before_outer_then_left_to_right():
    x = halo.Input("x", (5, 7), "float32")
    r, k = halo.RVar("r", 7), halo.RVar("k", 5)
    y = halo.Func("y", (5,))
    y[i] = halo.sum(x[i, r] * halo.max(x[k, r], k), r) + halo.min(x[i, r], r)
    s = halo.Schedule(y)
    loops = [[loop.name for loop in s[y].reduction(n).loops] for n in range(3)]
    assert loops == [["r", "k"], ["i", "r"], ["i", "r"]]
    s[y].reduction(2).compute_at(y, i).vectorize(r)
    values = floats(5, 7)
    expected = (values * values.max(0)).sum(1) + values.min(1)
    np.testing.assert_allclose(exact(y, s)(x=values), expected, atol=1e-5)


def test_a_reduction_in_a_branch_reads_nothing_where_the_branch_is_not_taken():
    x = halo.Input("x", (3, 20), "float32")
    r = halo.RVar("r", 20)
    y = halo.Func("y", (8,))
    y[i] = halo.where(i < 3, halo.sum(x[i, r], r), -1.0)
    s = halo.Schedule(y)
    s[y].vectorize(i, r)
    values = floats(3, 20)
    np.testing.assert_allclose(exact(y, s)(x=values), [*values.sum(1), *[-1] * 5], atol=1e-5)


def test_the_first_matching_variant_serves_a_size():
    case = blur()
    height = case.x.shape[0]
    case.s.specialize(height < 10)[case.y].parallel(i, cores=2)
    case.s.specialize("H < 30")[case.y].parallel(i, cores=5)
    kernel = exact(case.y, case.s)
    assert [kernel.profile(H=rows).blocks for rows in (9, 10, 29, 30)] == [2, 5, 5, 1]
    x = floats(12, 70)
    np.testing.assert_array_equal(kernel(x=x), case.answer(x))


def test_the_tree_holds_each_point_of_each_tile_once():
    case = blur(height=21)
    io, _, ii, ji = case.s[case.y].tile(i, j, 4, 16)
    case.s[case.y].parallel(io).vectorize(ii, ji)
    case.s[case.bx].inline()
    tree = islpy.Schedule(case.s.tree())
    assert islpy.Set.from_union_set(tree.get_domain()).count_val().to_python() == 19 * 68
    assert "coincident: [ 1 ]" in case.s.tree()


def test_an_inlined_hash_still_wraps_when_it_becomes_an_index():
    x = halo.Input("x", (97,), "int32")
    slot = halo.Func("slot")
    slot[i] = (i * 1103515245 + 12345) % 97
    y = halo.Func("y", (40,))
    y[i] = x[slot[i]]
    s = halo.Schedule(y)
    s[slot].inline()
    expected = (np.arange(40, dtype="int32") * np.int32(1103515245) + np.int32(12345)) % 97
    np.testing.assert_array_equal(exact(y, s)(x=np.arange(97, dtype="int32")), expected)


@pytest.mark.parametrize("step", [1, 2], ids=["halves", "interleaved"])
def test_merged_updates_swap_in_place_in_one_launch(step):
    x, r = halo.Input("x", (5, 50), "int32"), halo.RVar("r", 20)
    first, second = 3 + step * r, 3 + step * r + (20 if step == 1 else 1)
    y = halo.Func("y", inplace=x)
    y[i, first] = x[i, second] + r
    y[j, second] = -x[j, first]
    values = np.arange(250, dtype="int32").reshape(5, 50)
    expected = halo.reference(y, x=values)
    s = halo.Schedule(y)
    with pytest.raises(halo.ScheduleError, match="fill a constant range"):
        s[y].update(1).merge()
    s[y].update(0).merge()
    with pytest.raises(halo.ScheduleError, match="has been merged"):
        s[y].update(1).parallel(j)
    kernel = halo.build(y, s)
    np.testing.assert_array_equal(kernel(x=values), expected)
    assert kernel.profile().launches == 1
    assert "merge()" in str(halo.build(y).schedule)
