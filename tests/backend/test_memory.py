import itertools
import pickle
import re

import numpy as np
import pytest

import halo
from halo.backend_ascend import program as ir
from halo.backend_ascend.program.traversal import calls_in, statements_in
from tests.backend import kernels, programs
from tests.backend.programs import A, X, Y, add, copy, loop, rows

UB_ROWS = 196_608 // 256


def routine_of(block, stage="memory"):
    return next(iter(programs.compiled(block).stages.values()))[stage]


def assert_right(block, sizes=(3, 0)):
    kernel = programs.compiled(block)
    np.testing.assert_array_equal(programs.simulated(kernel, sizes), programs.interpreted(block, sizes))


def test_buffers_that_are_needed_in_turn_share_their_bytes():
    chain = [rows(f"step{n}", UB_ROWS // 2) for n in range(12)]
    steps = [add((after, 0), (before, 0), (before, 0)) for before, after in itertools.pairwise(chain)]

    assert_right([ir.Scope(tuple(chain), (copy(chain[0], 0, X, 0), *steps, copy(Y, 0, chain[-1], 0)))])


def test_a_buffer_that_a_loop_carries_keeps_its_bytes_throughout():
    total, early, late = (rows(name, UB_ROWS // 2) for name in ("total", "early", "late"))

    def body(step):
        adding = copy(early, 0, X, step), add((total, 0), (total, 0), (early, 0)), copy(Y, step, total, 0)
        return [
            ir.Scope((early, late), (*adding, copy(late, 0, X, step + programs.poly(9)), copy(Y, 9, late, 0)))
        ]

    assert_right([ir.Scope((total,), (copy(total, 0, X, 0), loop("step", A, body)))])


def test_the_two_sources_of_an_instruction_lie_in_different_bank_groups():
    first, second, result = buffers = [rows(name, 16) for name in ("first", "second", "result")]
    whole = [ir.view(result, "write"), ir.view(first, "read"), ir.view(second, "read")]
    body = (
        copy(first, 0, X, 0),
        copy(second, 0, X, 1),
        ir.Call("Add", "V", (*whole, 1024)),
        copy(Y, 0, result, 0),
    )

    at = routine_of([ir.Scope(tuple(buffers), body)]).addresses

    assert (at[first] - at[second]) % 512 == 256
    assert all(
        at[result] % 512 == at[each] % 512 or at[result] >> 16 != at[each] >> 16 for each in (first, second)
    )


def with_invariant(size):
    def body(step):
        weights, scratch, small = rows("weights", size), rows("scratch", size), rows("small")
        first = copy(weights, 0, X, 60), add((small, 0), (weights, 0), (weights, 0))
        second = copy(scratch, 0, X, step), add((small, 0), (small, 0), (scratch, 0)), copy(Y, step, small, 0)
        return [ir.Scope((weights, scratch, small), first + second)]

    return [loop("step", A, body)]


@pytest.mark.parametrize(("size", "loads_in_loop"), [(1, 1), (UB_ROWS - 10, 2)])
def test_an_invariant_is_loaded_once_if_there_is_room_to_keep_it(size, loads_in_loop):
    block = with_invariant(size)

    (kept,) = (each for each in statements_in(routine_of(block).vector) if isinstance(each, ir.Loop))

    assert sum(call.pipe == "MTE2" for call in calls_in(kept.body)) == loads_in_loop
    assert_right(block)


def test_an_invariant_is_not_loaded_for_a_loop_that_does_not_run():
    def body(step):
        last = rows("last")
        return [ir.Scope((last,), (copy(last, 0, X, programs.poly(A) - 1), copy(Y, step, last, 0)))]

    assert_right([loop("step", A, body)], (0, 0))


def test_what_nothing_reads_is_neither_computed_nor_given_memory():
    kept, unread = rows("kept"), rows("unread", 10 * UB_ROWS)
    body = (
        copy(kept, 0, X, 0),
        loop("step", A, lambda _: [add((unread, 0), (kept, 0), (kept, 0))]),
        copy(Y, 0, kept, 0),
    )

    source = programs.compiled([ir.Scope((kept, unread), body)]).source

    assert "unread" not in source and "for (" not in source


def test_two_stages_that_read_one_tile_load_it_once():
    assert kernels.rms_norm().source.count("x_gm[") == 1


def test_a_tile_that_does_not_fit_lists_each_buffers_bytes():
    def body(step):
        wide, result = rows("wide", 256), rows("result", 256)
        work = copy(wide, 0, X, step), add((result, 0), (wide, 0), (wide, 0)), copy(Y, step, result, 0)
        return [ir.Scope((wide, result), work)]

    with pytest.raises(halo.CapacityError) as caught:
        programs.compiled([loop("rows", A, body, depth=2)])

    error = pickle.loads(pickle.dumps(caught.value))
    assert error.headline == 'One iteration of "rows" in "y" needs 262,144 bytes of UB; the 910B2 has 196,608'
    assert [line.split() for line in error.details] == [
        [name, "16384", "int32,", "2", "copies", "131,072"] for name in ("wide", "result")
    ]
    assert (error.memory, error.needed, error.available, error.loop) == ("UB", 262_144, 196_608, "rows")


def test_only_an_input_that_is_read_once_bypasses_l2_and_only_when_large():
    x, weights = halo.Input("x", (kernels.T, 4096), "float32"), halo.Input("weights", (4096,), "float32")
    (i, j), y = halo.vars("i j"), halo.Func("y", x.shape)
    y[i, j] = x[i, j] * weights[j]
    s = halo.Schedule(y)
    s[y].parallel(i).double_buffer(i).vectorize(j)
    kernel = halo.build(y, s, auto=False)

    assert re.findall(r"(\w+)\.SetL2CacheHint", kernel.source) == ["x_gm"]
    assert re.search(r"if \(T \* \d+ > .*\n.*\n.*SetL2CacheHint", kernel.source)
