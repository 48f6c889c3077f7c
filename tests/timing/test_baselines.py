"""The baselines compute what their names say."""

import math

import numpy as np
import pytest

import halo
from benchmarks.baselines.handwritten import OPERATORS
from benchmarks.baselines.vendor import Case
from halo.check import random_arguments
from halo.lang.pipeline import Pipeline


def evaluate(operator, shapes, dtypes=("float32",), **attributes):
    """The arguments, and the outputs of the reference."""
    outputs, data = Case(operator, 0, shapes, dtypes, attributes).algorithm()
    arguments = random_arguments(Pipeline.of(outputs), data)
    return arguments, halo.reference(outputs, **arguments)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("operator", OPERATORS[:-2], ids=lambda operator: operator.name)
def test_a_hand_written_kernel_is_right_when_double_buffered(operator):
    operator.check({**operator.naive, **{name: values[0] for name, values in operator.grid.items()}})


def test_gcd_has_steps_enough_for_the_worst_pair():
    outputs, _ = Case("gcd", 0, [[4], [4]], ["int16"], {}).algorithm()
    a, b = np.int16([17711, 28657, -12, 0]), np.int16([28657, 17711, 18, 7])
    assert halo.reference(outputs, a=a, b=b)[0].tolist() == list(map(math.gcd, a, b))


def test_cummin_gives_the_running_minimum_and_its_place():
    arguments, (least, place) = evaluate("cummin", [[9, 3]], dim=0)
    np.testing.assert_array_equal(least, np.minimum.accumulate(arguments["x"], 0))
    np.testing.assert_array_equal(np.take_along_axis(arguments["x"], place, 0), least)


def test_gating_picks_the_likeliest_experts_in_order():
    arguments, (weights, ids, _) = evaluate("moe_gating_top_k_softmax", [[5, 16]], k=3)
    np.testing.assert_array_equal(ids, np.argsort(-arguments["x"], kind="stable")[:, :3])
    close(weights, np.take_along_axis(softmax(arguments["x"]), ids, 1))


def test_re_routing_orders_tokens_by_expert():
    arguments, (routed, _, source, counts) = evaluate(
        "moe_re_routing", [[40, 2], [3, 4]], ["float32", "int32"]
    )
    experts = np.repeat(np.tile(np.arange(4), 3), arguments["counts"].ravel())
    np.testing.assert_array_equal(source, np.argsort(experts, kind="stable"))
    np.testing.assert_array_equal(routed, arguments["tokens"][source])
    np.testing.assert_array_equal(counts, arguments["counts"].sum(0))


def test_grouped_attention_is_causal_and_shares_key_heads():
    arguments, (y,) = evaluate(
        "gqa", [[1, 3, 4, 8], [1, 5, 2, 8], [1, 5, 2, 8]], scaleValue=-1, is_causal=True
    )
    query, key, value = (arguments[name][0] for name in ("query", "key", "value"))
    scores = np.einsum("ihd,jhd->hij", query, key.repeat(2, 1)) / math.sqrt(8)
    weights = softmax(np.where(np.tri(3, 5, 2), scores, -np.inf))
    close(y[0], np.einsum("hij,jhd->ihd", weights, value.repeat(2, 1)))


def test_a_strided_convolution_reads_its_windows():
    attributes = {"strides": [2, 2], "pads": [1] * 4, "dilations": [1, 1]}
    arguments, (y,) = evaluate("conv_2d", [[1, 2, 5, 5], [3, 2, 3, 3], [3]], **attributes)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(arguments["x"][0], [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2)
    )
    close(
        y[0],
        np.einsum("chwij,ocij->ohw", windows[:, ::2, ::2], arguments["weights"])
        + arguments["bias"][:, None, None],
    )


def test_an_lstm_carries_its_state_from_step_to_step():
    attributes = {"hiddenSize": 3, "numLayers": 1, "bidirectional": False, "projSize": 0}
    arguments, (y, _, last_cell) = evaluate("lstm", [[4, 2, 5], [[12, 5]], [[12, 3]]], **attributes)
    cell = hidden = np.zeros((2, 3))
    for step, x in enumerate(arguments["x"]):
        gates = np.split(x @ arguments["w0"].T + hidden @ arguments["u0"].T, 4, axis=1)
        admit, keep, _, show = (1 / (1 + np.exp(-gate)) for gate in gates)
        cell = keep * cell + admit * np.tanh(gates[2])
        hidden = show * np.tanh(cell)
        close(y[step], hidden)
    close(last_cell[0], cell)
