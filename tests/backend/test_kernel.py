import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import halo
from halo.backend_ascend import host
from tests.backend import kernels

i, j = halo.vars("i j")
T = halo.dim("T")


def in_rows(outputs, funcs):
    s = halo.Schedule(outputs)
    for func in funcs:
        s[func].compute_root().parallel(i).vectorize(j)
    return halo.build(outputs, s, auto=False)


@pytest.fixture(scope="module")
def chain():
    stages = [halo.Input("x", (T, 64), "float32")]
    for n in range(6):
        stages.append(halo.Func(f"f{n}", (T, 64)))
        stages[-1][i, j] = stages[-2][i, j] * 2 + 1
    return in_rows(stages[-1], stages[1:])


@pytest.fixture(scope="module")
def added_in_place():
    x, other = halo.Input("x", (4, 8), "float32"), halo.Input("other", (4, 8), "float32")
    y = halo.Func("y", inplace=x)
    y[i, j] += other[3 - i, j]
    return halo.build(y)


def test_equal_launches_are_one_entry_and_share_two_regions_of_workspace(chain):
    x = np.arange(3 * 64, dtype="float32").reshape(3, 64)

    np.testing.assert_array_equal(chain(x=x), x * 64 + 63)
    assert chain.source.count("__global__") == 1
    assert chain.profile(T=3).launches == 6
    assert host.tile(chain._compiled.plans, {chain._pipeline.sizes[0]: 3}).region_bytes == (
        x.nbytes,
        x.nbytes,
    )


def test_nothing_is_launched_for_an_empty_tensor(chain):
    assert chain(x=np.zeros((0, 64), "float32")).shape == (0, 64)
    assert chain.profile(T=0).launches == 0


def test_a_strided_read_only_input_works_and_is_left_alone(chain):
    x = np.arange(2 * 128, dtype="float32").reshape(2, 128)[::-1, ::2]
    x.flags.writeable = False

    np.testing.assert_array_equal(chain(x=x), x * 64 + 63)


def test_an_output_in_place_is_the_callers_array_and_only_a_call_changes_it(added_in_place):
    x, other = np.ones((4, 8), "float32"), np.full((4, 8), 2, "float32")

    added_in_place.check(x=x, other=other)
    added_in_place.profile(x=x, other=other)
    assert (x == 1).all()
    assert added_in_place(x=x, other=other) is x
    assert (x == 3).all()


def test_an_input_that_shares_memory_with_an_output_is_read_as_it_was(added_in_place):
    x = np.arange(32, dtype="float32").reshape(4, 8)
    expected = x + x[::-1]

    np.testing.assert_array_equal(added_in_place(x=x, other=x), expected)


def test_a_read_only_array_cannot_be_changed_in_place(added_in_place):
    x = np.broadcast_to(np.float32(1), (4, 8))
    with pytest.raises(halo.ArgumentError, match='"x" is changed in place'):
        added_in_place(x=x, other=x)


def test_a_profile_needs_the_data_that_loop_bounds_come_from():
    x, lengths = halo.Input("x", (4096, 64), "float32"), halo.Input("lengths", (2,), "int32")
    r, y = halo.RVar("r", lengths[i]), halo.Func("y", (2, 64))
    y[i, j] = halo.sum(x[r, j], r)
    kernel = halo.build(y)

    short, long = (kernel.profile(lengths=np.int32([1, length])).time_us for length in (1, 4096))

    assert long > 2 * short
    with pytest.raises(halo.ArgumentError, match='depend on "lengths"'):
        kernel.profile()


def test_a_profile_follows_a_loop_bound_that_the_kernel_computes():
    x, scores = halo.Input("x", (4096, 64), "float32"), halo.Input("scores", (4096,), "float32")
    k, best, y = halo.RVar("k", 4096), halo.Func("best"), halo.Func("y", (64,))
    best[()] = halo.argmax(scores[k], k)
    r = halo.RVar("r", best[()])
    y[j] = halo.sum(x[r, j], r)
    kernel = halo.build(y)
    rising = np.arange(4096, dtype="float32")

    assert kernel.profile(scores=rising).time_us > 2 * kernel.profile(scores=-rising).time_us


def test_a_profile_draws_indices_whose_range_is_declared():
    assert kernels.row_gather().profile(T=100).launches == 1


def test_inputs_that_start_in_l2_are_faster(chain):
    assert chain.profile(T=200, warm=True).time_us < chain.profile(T=200).time_us


def test_two_buffers_overlap_the_copies_with_the_computing():
    x, (i, j) = halo.Input("x", (400, 1024), "float32"), halo.vars("i j")
    y = halo.Func("y", x.shape)
    y[i, j] = halo.exp(x[i, j])
    s = halo.Schedule(y)
    s[y].vectorize(j)
    one = halo.build(y, s, auto=False).profile().time_us
    s[y].double_buffer(i)
    assert halo.build(y, s, auto=False).profile().time_us < 0.8 * one


def test_a_kernel_describes_itself(chain):
    assert repr(chain) == "<Kernel (x: float32(T, 64)) -> f5: float32(T, 64) for the 910B2>"
    assert "6 launches" in chain.explain() and "UB: " in chain.explain()


def test_each_pass_can_be_printed(chain):
    with pytest.raises(halo.ArgumentError, match='Did you mean "synchronisation"'):
        chain.lowering("synchronization")
    texts = {name: chain.lowering(name) for name in next(iter(chain._compiled.stages.values()))}

    assert all("AscendC::Muls" in text for text in texts.values())
    assert "SetFlag" not in texts["memory"] and "SetFlag" in texts["synchronisation"]


def built_and_checked(rows):
    kernel = kernels.rms_norm()
    return kernel.source, kernel.check(T=rows).elements


@pytest.mark.parametrize("where", ["threads", "processes"])
def test_building_and_running_at_once_is_safe(where):
    context = multiprocessing.get_context("spawn")
    pool = ThreadPoolExecutor(4) if where == "threads" else ProcessPoolExecutor(2, context)
    with pool:
        results = list(pool.map(built_and_checked, range(1, 5)))

    assert results == [(kernels.rms_norm().source, rows * 512) for rows in range(1, 5)]
