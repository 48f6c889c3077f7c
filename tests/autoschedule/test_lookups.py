"""Single elements that data chooses are not copied one by one where the table can be rearranged."""

import pytest

import halo
from halo import ops

pytestmark = pytest.mark.filterwarnings("error::halo.PerformanceWarning")
N = halo.dim("N")


@pytest.mark.parametrize(("dtype", "picks"), [("float16", 301), ("int64", N)])
def test_the_columns_of_a_table_stay_on_chip(dtype, picks):
    x, ids = (
        halo.Input("x", (2, 2001, 37), dtype),
        halo.Input("ids", (2, picks, 37), "int32", range=(0, 2001)),
    )
    y = ops.compute("y", ids.shape, lambda b, i, j: x[b, ids[b, i, j], j])
    kernel = halo.build(y, typical={"N": [500]} if picks is N else None)
    assert "GetValue" not in kernel.source
    kernel.check(**({"N": 77} if picks is N else {}))


def test_all_channels_of_a_point_come_in_one_copy():
    x = halo.Input("x", (2, 37, 170, 150), "float16")
    places, r = halo.Input("places", (2, 9, 41, 2), "float32", range=(-5, 175)), halo.RVar("r", 2)

    def sampled(n, c, i, j):
        row, column = (halo.floor(places[n, i, j, axis]).astype("int32") for axis in (0, 1))
        return halo.sum(halo.pad(x)[n, c, row + r, column] + halo.pad(x)[n, c, row + r, column + 1], r)

    kernel = halo.build(ops.compute("y", (2, 37, 9, 41), sampled))
    assert ".pack(" in str(kernel.schedule)
    kernel.check()


def test_a_few_points_are_not_worth_a_copy_of_the_table():
    x, ids = halo.Input("x", (64, 1_000_000), "float32"), halo.Input("ids", (10,), "int32")
    assert ".pack(" not in str(halo.build(ops.compute("y", (64, 10), lambda c, p: x[c, ids[p]])).schedule)
