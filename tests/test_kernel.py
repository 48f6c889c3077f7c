"""Uses of a kernel that would go wrong in silence, or with Python's own error."""

import copy
import pickle

import numpy as np
import pytest

import halo


@pytest.fixture(scope="module")
def doubling():
    y, i = halo.Func("y", inplace=halo.Input("x", (8,), "float32")), halo.Var("i")
    y[i] *= 2
    return halo.build(y)


@pytest.mark.parametrize("method", ["__call__", "check", "profile"])
def test_an_argument_without_its_name_is_refused_with_the_names(doubling, method):
    with pytest.raises(halo.ArgumentError, match="They are: x"):
        getattr(doubling, method)(np.ones(8, "float32"))


def test_editing_a_kernels_schedule_leaves_the_kernel_as_it_was(doubling):
    before, edited = str(doubling.schedule), doubling.schedule
    edited.stages[-1].split(edited.stages[-1].loops[0], 2)
    assert str(doubling.schedule) == before != str(edited)


def test_a_kernel_can_be_copied_and_says_why_it_cannot_be_pickled(doubling):
    assert copy.deepcopy([doubling])[0].source == doubling.source
    with pytest.raises(halo.UnsupportedError, match="Build it there"):
        pickle.dumps(doubling)


def test_a_name_from_numpy_or_halide_is_answered_with_halos():
    with pytest.raises(AttributeError, match=r"Write halo\.where"):
        _ = halo.select


def test_a_broadcast_cannot_be_changed_in_place(doubling):
    x = np.lib.stride_tricks.as_strided(np.ones(1, "float32"), (8,), (0,))  # As PyTorch's expand gives.
    with pytest.raises(halo.ArgumentError, match="is a broadcast"):
        doubling(x=x)
