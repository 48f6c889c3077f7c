"""Products with no schedule, or part of one."""

import numpy as np
import pytest

import halo
from halo import ops
from tests.cube.common import product, run, two_levels, whole_numbers
from tests.cube.test_convolution import Layer, assert_convolves, convolution


@pytest.mark.parametrize("size", [(333, 777, 555), (1, 300, 200), (16, 32, 20000)])
def test_a_product_goes_to_the_cube(size):
    kernel = halo.build(product(*size)[2])

    assert "Mmad" in kernel.source
    np.testing.assert_array_equal(*run(kernel, *size))


def test_a_long_sum_with_a_small_result_is_split_over_cores():
    assert "rfactor" in str(halo.build(product(64, 64, 100_000)[2]).schedule)


def test_a_bias_and_a_relu_in_stages_of_their_own_need_no_vector_cores():
    _, _, c = product(70, 90, 50)
    bias = halo.Input("bias", (90,), "float32")
    shifted = ops.compute("shifted", c.shape, lambda i, j: c[i, j] + bias[j])
    kernel = halo.build(ops.relu(shifted))
    row = whole_numbers((90,), "float32")

    result, exact = run(kernel, 70, 90, 50, bias=row)
    assert kernel.source.count("KERNEL_TASK_TYPE_DEFAULT(") == kernel.source.count("AIC_ONLY") == 1
    np.testing.assert_array_equal(result, np.maximum(exact + row, 0))


def test_a_given_split_is_kept():
    _, _, c = product(100, 200, 300)
    s = halo.Schedule(c)
    s[c].split("i", 48)
    kernel = halo.build(c, s)

    assert 'split("i", 48)' in str(kernel.schedule)
    assert "tensorize" in str(kernel.schedule)
    np.testing.assert_array_equal(*run(kernel, 100, 200, 300))


@pytest.mark.parametrize(("image", "weights"), [("nchw", "ocrt"), ("nhwc", "ortc"), ("nhwc", "rtco")])
def test_a_convolution_uses_img2col_in_any_layout(image, weights):
    layer = Layer(channels=40, filters=48, image=(19, 21), stride=2)
    kernel = halo.build(convolution(layer, image, weights)[2])

    assert "LoadData3DParamsV2" in kernel.source
    assert_convolves(kernel, layer, image, weights)


def test_a_grouped_convolution_in_one_dimension():
    x, k = halo.Input("x", (2, 64, 50), "float16"), halo.Input("k", (48, 32, 5), "float16")
    kernel = halo.build(ops.conv(x, k, padding=2, groups=2, dtype="float32"))
    signal, taps = whole_numbers(x.shape, "float16"), whole_numbers(k.shape, "float16")

    windows = np.lib.stride_tricks.sliding_window_view(np.pad(signal, [(0, 0), (0, 0), (2, 2)]), 5, axis=2)
    expected = np.einsum(
        "ngcwt,goct->ngow", windows.reshape(2, 2, 32, 50, 5), taps.reshape(2, 24, 32, 5), dtype="float64"
    )
    assert "Mmad" in kernel.source
    np.testing.assert_array_equal(kernel(x=signal, k=taps), expected.reshape(2, 48, 50))


def test_row_ranges_may_come_from_data():
    x, w = halo.Input("x", (90, 40), "float16"), halo.Input("w", (3, 40, 50), "float16")
    starts = halo.Input("starts", (4,), "int32")
    g, k, j = halo.RVar("g", 3), halo.RVar("k", 40), halo.Var("j")
    row = halo.RVar("row", starts[g], starts[g + 1])
    y = ops.compute("y", (90, 50), lambda i, j: 0.0)
    y[row, j] = halo.sum(x[row, k] * w[g, k, j], k)
    kernel = halo.build(y)
    rows, weights = whole_numbers(x.shape, "float16"), whole_numbers(w.shape, "float16")

    expected = np.concatenate([rows[:7] @ weights[0], rows[7:80] @ weights[2], np.zeros((10, 50))])
    assert "Mmad" in kernel.source
    np.testing.assert_array_equal(
        kernel(x=rows, w=weights, starts=np.array([0, 7, 7, 80], "int32")), expected
    )


@pytest.mark.parametrize("condition", ["from data", "never"])
def test_a_sum_that_is_skipped_leaves_zeros(condition):
    x, w = halo.Input("x", (3, 20, 24), "float16"), halo.Input("w", (2, 24, 16), "float16")
    chosen, k = halo.Input("chosen", (3,), "int32"), halo.RVar("k", 24 * (condition != "never"))
    b, i, j = halo.vars("b i j")
    y = halo.Func("y", (3, 20, 16))
    y[b, i, j] = halo.where(chosen[b] >= 0, halo.sum(x[b, i, k] * w[chosen[b], k, j] * 0.5, k), 0)
    s = halo.Schedule(y)
    s[y].tensorize(i, j, k)
    rows, weights = whole_numbers(x.shape, "float16"), whole_numbers(w.shape, "float16")

    expected = np.stack([rows[0] @ weights[1], np.zeros((20, 16)), rows[2] @ weights[0]]) / 2
    result = halo.build(y, s)(x=rows, w=weights, chosen=np.array([1, -1, 0], "int32"))
    np.testing.assert_array_equal(result, expected * (condition != "never"))


@pytest.mark.parametrize(("dtype", "b_turned"), [("float16", False), ("float32", True), ("int8", False)])
def test_an_operand_that_is_cut_short_is_filled_with_zeros_in_level_one(dtype, b_turned):
    rows, columns = halo.dims("K N")
    a, b = (
        halo.Input("a", (20, 100), dtype),
        halo.Input("b", (columns, rows) if b_turned else (rows, columns), dtype),
    )
    (i, j), k, c = halo.vars("i j"), halo.RVar("k", 100), halo.Func("c", (20, 70))
    c[i, j] = halo.sum(a[i, k] * halo.pad(b)[(j, k) if b_turned else (k, j)], k)
    kernel = halo.build(c, two_levels(a, b, c, steps=(64, 32)))

    assert "MIX_AIC" not in kernel.source
    for size in ((37, 3), (100, 65), (130, 90), (0, 5)):
        left, right, padded = whole_numbers(a.shape, dtype), whole_numbers(size, dtype), np.zeros((130, 90))
        padded[: size[0], : size[1]] = right
        result = kernel(a=left, b=right.T if b_turned else right)
        np.testing.assert_array_equal(result, left @ padded[:100, :70])


def test_a_clip_gets_its_sums_already_rounded():
    _, _, c = product(300, 48, 40, finish=lambda total, i, j: halo.clip(total, 0, 6.1), out="float16")
    kernel = halo.build(c)

    result, exact = run(kernel, 300, 48, 40)
    assert "F322F16" in kernel.source
    np.testing.assert_array_equal(result, np.clip(exact, 0, 6.1).astype("float16"))


def test_a_narrow_result_is_shared_evenly_among_the_cores():
    kernel = halo.build(product(3, 576, 4096, b_turned=True)[2])

    assert kernel.profile().blocks == 24
    np.testing.assert_array_equal(*run(kernel, 3, 576, 4096, b_turned=True))


def test_groups_that_start_at_int64_offsets_need_no_vector_cores():
    x, w = halo.Input("x", (90, 64), "float16"), halo.Input("w", (3, 64, 48), "float16")
    starts, g, k = halo.Input("starts", (4,), "int64"), halo.RVar("g", 3), halo.RVar("k", 64)
    y, j = ops.compute("y", (90, 48), lambda i, j: 0.0), halo.Var("j")
    rows = halo.RVar("i", starts[g], starts[g + 1]), starts[g] + halo.RVar("r", starts[g + 1] - starts[g])
    for row in rows:
        y[row, j] += halo.sum(x[row, k] * w[g, k, j], k)
    kernel = halo.build(y)

    assert kernel.explain().count("runs on the Cube") == 2
    assert "MIX_AIC" not in kernel.source
    kernel.check(starts=np.array([0, 5, 5, 88], "int64"))


def test_a_fused_product_without_loops_of_its_own_copies_one_tile_at_a_time():
    _, _, c = product(halo.dim("M"), 16, 48)
    kernel = halo.build(ops.elementwise(abs, c), typical={"M": 100_000})

    result, exact = run(kernel, 700, 16, 48)
    assert kernel.source.count("KERNEL_TASK_TYPE_DEFAULT(") == 1
    assert 'stage("a", "L1", at=' in str(kernel.schedule)
    np.testing.assert_array_equal(result, abs(exact))
