"""Calls of a kernel that would go wrong in silence, or with Python's own error."""

import numpy as np
import pytest

import halo


@pytest.fixture(scope="module")
def doubling():
    y, i = halo.Func("y", inplace=halo.Input("x", (8,), "float32")), halo.Var("i")
    y[i] *= 2
    return halo.build(y)


def test_an_argument_without_its_name_is_refused_with_the_names(doubling):
    with pytest.raises(halo.ArgumentError, match="They are: x"):
        doubling(np.ones(8, "float32"))


def test_a_broadcast_cannot_be_changed_in_place(doubling):
    x = np.lib.stride_tricks.as_strided(np.ones(1, "float32"), (8,), (0,))  # As PyTorch's expand gives.
    with pytest.raises(halo.ArgumentError, match="is a broadcast"):
        doubling(x=x)
