import inspect
import re

import numpy as np
import pytest

import halo
from tests.schedule.algorithms import blur, exact, floats, i, j, row_sums, wavefront

MISTAKES = {
    'Did you mean "bx"': lambda s: s["bxx"],
    "It is an input": lambda s: s["x"],
    'Did you mean "j"': lambda s: s["y"].split("jj", 4),
    "a factor from 1": lambda s: s["y"].split(j, 0),
    "a shift from": lambda s: s["y"].compute_with("bx", i, 2**70),
    "whole number": lambda s: s["y"].split(j, halo.dim("H")),
    "no factor to choose": lambda s: s["y"].split(j, []),
    "twice": lambda s: s["y"].reorder(i, i),
    'just inside "j"': lambda s: s["y"].fuse(j, i),
    'reorder("j", "i")': lambda s: s["y"].parallel(j),
    "vectorized loops innermost": lambda s: s["y"].vectorize(i),
    "no reduction": lambda s: s["y"].tensorize(j),
    "needs a reduction loop": lambda s: s["y"].rfactor(j),
    "is an output": lambda s: s["y"].inline(),
    '"bx" does not read "y"': lambda s: s["y"].compute_at("bx", i),
    'Did you mean "UB"': lambda s: s["y"].stage("x", "UBB"),
    "a depth from 1": lambda s: s["y"].double_buffer(i, 0),
    "has no update 0": lambda s: s["y"].update(0),
    'no size "T"': lambda s: s.specialize(halo.dim("T") < 4),
    "as text": lambda s: s.specialize(halo.dim("H") == 4),
    "cannot use": lambda s: s.specialize("__import__('os')"),
}


@pytest.mark.parametrize("advice", MISTAKES)
def test_a_mistake_is_explained_at_its_line_and_changes_nothing(advice):
    s = blur().s
    before = s.loops()
    with pytest.raises(halo.ScheduleError, match=re.escape(advice)) as caught:
        MISTAKES[advice](s)
    assert caught.value.location.line == inspect.getsourcelines(MISTAKES[advice])[1]
    assert (str(s), s.loops()) == ("", before)


def test_numpy_integers_do_for_numbers():
    s = blur().s
    s["y"].double_buffer(i, np.int64(3)).compute_with("bx", i, np.int32(2))
    assert str(s) == 's["y"].double_buffer("i", 3)\ns["y"].compute_with("bx", "i", 2)'


def test_a_broken_dependence_is_shown_by_two_iterations():
    case = wavefront()
    update = case.s[case.y].update(0)
    with pytest.raises(halo.ScheduleError, match="p = 1, q = 2 needs what p = 1, q = 1 wrote"):
        update.vectorize(case.q)
    with pytest.raises(halo.ScheduleError, match="p = 2, q = 1 needs what p = 1, q = 1 wrote"):
        update.parallel(case.p)
    skewed = update.skew(case.p, case.q, -1)
    with pytest.raises(halo.ScheduleError, match="the other way round"):
        update.reorder(skewed, case.p)


def test_a_parallel_reduction_points_to_rfactor_and_to_the_loop_that_may_be():
    case = row_sums()
    with pytest.raises(halo.ScheduleError, match=r'(?s)rfactor\("r"\).*This loop can be parallel: i'):
        case.s[case.y].reorder(case.r, i).parallel(case.r)


def test_a_sum_in_a_narrow_type_keeps_its_order():
    x = halo.Input("x", (64,), "float16")
    r = halo.RVar("r", 64)
    y = halo.Func("y", (), "float16")
    y[()] = 0
    y[()] += x[r]
    with pytest.raises(halo.ScheduleError, match="would change the result"):
        halo.Schedule(y)[y].update(0).vectorize(r)


def test_a_reduction_over_the_func_being_updated_stays_inside_the_step():
    x = halo.Input("x", (6,), "float32")
    r, k = halo.RVar("r", 6), halo.RVar("k", 6)
    y = halo.Func("y", (6,))
    y[i] = x[i]
    y[r] = halo.max(y[k], k) - y[r]
    with pytest.raises(halo.ScheduleError, match="before it is written"):
        halo.Schedule(y)[y].update(0).reorder(k, r)


def test_a_vector_of_run_time_length_is_refused_at_the_line_that_asked_for_it():
    case = blur()
    case.s[case.y].vectorize(i, j)
    line = inspect.currentframe().f_lineno - 1
    with pytest.raises(halo.ScheduleError, match="constant upper bound") as caught:
        halo.build(case.y, case.s)
    assert caught.value.location.line == line


def test_a_tile_that_is_too_large_is_given_a_factor_that_fits():
    def scheduled(factor):
        case = blur(width=4098)
        outer, inner = case.s[case.y].split(i, factor)
        case.s[case.y].parallel(outer).vectorize(inner, j)
        case.s[case.bx].compute_at(case.y, outer).vectorize(i, j)
        return case

    case = scheduled(64)
    with pytest.raises(halo.CapacityError, match=r"x +66 x 4098 float32 +1,08") as caught:
        exact(case.y, case.s)
    case = scheduled(int(re.search(r'split\("i", (\d+)\) fits', str(caught.value))[1]))
    x = floats(7, 4098)
    np.testing.assert_array_equal(exact(case.y, case.s)(x=x), case.answer(x))


def test_unrolling_has_a_limit():
    case = blur(width=5002)
    case.s[case.y].unroll(j)
    with pytest.raises(halo.ScheduleError, match="5,000 times"):
        exact(case.y, case.s)


def test_a_schedule_serves_only_its_own_algorithm():
    with pytest.raises(halo.ScheduleError, match="made for"):
        halo.build(blur().y, blur().s)


def test_a_read_that_is_outside_at_every_size_is_refused_at_build():
    x = halo.Input("x", (halo.dim("N"),), "float32")
    y = halo.Func("y", x.shape)
    y[i] = x[i + 1]
    with pytest.raises(halo.BoundsError, match=r"x\[i \+ 1\]"):
        halo.build(y)


def test_a_read_that_is_outside_at_some_sizes_is_refused_at_those():
    x = halo.Input("x", (halo.dim("N"),), "float32")
    y = halo.Func("y", (halo.dim("M"),))
    y[i] = x[2 * i + halo.Param("offset", "int32")]
    kernel, values = halo.build(y), floats(10)
    np.testing.assert_array_equal(kernel(x=values, M=5, offset=1), values[1::2])
    for wrong in ({"M": 6, "offset": 0}, {"M": 1, "offset": -1}):
        with pytest.raises(halo.BoundsError, match='outside "x"'):
            kernel(x=values, **wrong)


def test_a_tile_may_not_copy_what_another_core_writes_even_if_it_is_not_selected():
    x, r, lane = halo.Input("x", (255, 16), "float32"), halo.RVar("r", 254), halo.Var("lane")
    y = halo.Func("y", inplace=x)
    y[r, lane] = halo.where(r % 2 == 0, y[r + 1, lane], y[r, lane] * 2)
    s = halo.Schedule(y)
    rows, row = s[y].split(r, 64)
    s[y].reorder(rows, row, lane).parallel(rows)

    with pytest.raises(halo.ScheduleError, match=r"(?s)different cores.*even where it is not selected"):
        s[y].vectorize(row, lane)

    s[y].vectorize(lane)
    halo.build(y, s).check()
