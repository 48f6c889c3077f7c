"""Each program has a needless barrier, beside a twin that differs just enough to need it."""

import itertools
import re

import numpy as np
import pytest

from halo.backend_ascend import program as ir
from halo.backend_ascend.sync import ids, pruning
from halo.lang.indexing import at_most, index, less, poly
from halo.lang.nodes import Op, Read
from tests.backend import programs
from tests.backend.programs import A, B, X, Y, add, copy, element, fill, loop, rows


def checked(block):
    kernel = programs.compiled(block)
    for sizes in itertools.product(range(4), repeat=2):
        np.testing.assert_array_equal(programs.simulated(kernel, sizes), programs.interpreted(block, sizes))
    return kernel.source


def vector_barriers(*work):
    """In a program that loads two rows of a buffer, does `work` on it, and stores them."""
    t = rows("t", 2)
    loads, stores = [copy(t, n, X, n) for n in range(2)], [copy(Y, n, t, n) for n in range(2)]
    return checked([ir.Scope((t,), (*loads, *(each(t) for each in work), *stores))]).count("<PIPE_V>")


def doubled(t, row=0):
    return add((t, row), (t, row), (t, row))


def doubled_if(condition):
    return lambda t: ir.If(condition, (doubled(t),))


def test_branches_that_exclude_each_other_need_no_barrier():
    assert vector_barriers(doubled_if(less(A, 2)), doubled_if(at_most(2, A))) == 0
    assert vector_barriers(doubled_if(less(A, 2)), doubled_if(at_most(1, A))) == 1
    assert vector_barriers(doubled_if(less(A, 2)), doubled_if(at_most(2, B))) == 1


def test_a_loop_is_entered_where_its_condition_held():
    def after(condition):
        again = lambda t: loop("i", A, lambda _: [doubled(t)])  # noqa: E731
        reader = lambda t: ir.If(at_most(A, 0), (add((t, 1), (t, 0), (t, 0)),))  # noqa: E731
        return vector_barriers(doubled_if(condition), again, reader)

    assert after(less(0, A)) == 1
    assert after(less(0, B)) == 2


def test_only_the_last_iteration_meets_what_follows_its_loop():
    def reading(row):
        halves = lambda t: loop("i", 2, lambda i: [doubled(t, i), doubled(t, i)])  # noqa: E731
        return vector_barriers(halves, lambda t: doubled(t, row))

    assert (reading(0), reading(1)) == (1, 2)


@pytest.mark.parametrize(("source", "barriers"), [(X, 0), (Y, 1)], ids=["constant", "written"])
def test_a_condition_on_memory_lasts_only_if_nothing_writes_there(source, barriers):
    t, flipped = rows("t"), rows("flipped")
    value = Read(source, [index(9), index(1)])
    work = (
        copy(t, 0, X, 0),
        copy(flipped, 0, Y, 9),
        ir.Store(element(flipped, 0), Op("not", (element(flipped, 0),), "int32")),
        ir.If(less(value, 0), (doubled(t),)),
        copy(Y, 9, flipped, 0),
        ir.If(at_most(0, value), (fill(t, 0, index(7)),)),
        copy(Y, 0, t, 0),
    )
    source = programs.compiled([ir.Scope((t, flipped), work)]).source

    assert source.count("<PIPE_V>") == barriers


def test_stores_that_meet_only_after_a_round_trip_need_no_barrier():
    def barriers(distance):
        def body(i):
            t = rows("t")
            return [ir.Scope((t,), (copy(t, 0, X, i), copy(Y, i, t, 0), copy(Y, poly(i) + distance, t, 0)))]

        return checked([loop("i", poly(A) * 2, body, depth=2)]).count("<PIPE_MTE3>")

    assert (barriers(2), barriers(1)) == (0, 1)


@pytest.mark.parametrize("seed", (100, 101, 103, 110, 112, 116, 118))
def test_pruning_only_takes_away_and_may_give_up_at_any_step(seed, monkeypatch):
    monkeypatch.setattr(ids, "EVENT_IDS", (6, 2, 1)[seed % 3])
    block, counts = programs.RandomProgram(seed, 5).block, []
    for steps in (0, 200, pruning.MOST_STEPS):
        monkeypatch.setattr(pruning, "MOST_STEPS", steps)
        counts.append(len(re.findall("Flag<|Barrier<", checked(block))))

    assert counts[0] >= counts[1] and counts[0] > counts[2]
