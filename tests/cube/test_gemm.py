"""Matrix products under hand schedules, against NumPy."""

import numpy as np
import pytest

import halo
from tests.cube.common import product, run, two_levels, whole_numbers

TYPES = ["float16", "bfloat16", "float32", "int8"]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("a_turned", [False, True])
@pytest.mark.parametrize("b_turned", [False, True])
def test_one_kernel_is_right_at_every_size(dtype, a_turned, b_turned):
    turned = {"a_turned": a_turned, "b_turned": b_turned}
    a, b, c = product(*halo.dims("M N K"), dtype, **turned)
    kernel = halo.build(c, two_levels(a, b, c), auto=False)

    for size in [(1, 1, 1), (71, 111, 165), (33, 5, 0)]:
        np.testing.assert_array_equal(*run(kernel, *size, dtype, **turned))


def test_the_schedule_of_the_manual_is_right_at_awkward_sizes():
    a, b, c = product(333, 777, 555)
    kernel = halo.build(c, two_levels(a, b, c, (128, 256), (256, 64)), auto=False)

    np.testing.assert_array_equal(*run(kernel, 333, 777, 555))


@pytest.mark.parametrize(("dtype", "k"), [("float16", 1), ("float16", 150), ("int8", 70), ("int8", 80)])
def test_copies_are_supplied_and_the_last_step_reads_no_stale_padding(dtype, k):
    _, _, c = product(33, 47, k, dtype)
    s = halo.Schedule(c)
    ko, ki = s[c].split("k", 64)
    s[c].reorder(ko, "i", "j", ki).tensorize("i", "j", ki)

    np.testing.assert_array_equal(*run(halo.build(c, s, auto=False), 33, 47, k, dtype))


@pytest.mark.parametrize("width", [70000, halo.dim("W")])
def test_rows_may_be_further_apart_than_a_field_can_say(width):
    a, b = halo.Input("a", (16, width), "float16"), halo.Input("b", (64, 16), "float16")
    (i, j), k = halo.vars("i j"), halo.RVar("k", 64)
    c = halo.Func("c", (16, 16))
    c[i, j] = halo.sum(a[i, k] * b[k, j], k)
    s = halo.Schedule(c)
    s[c].tensorize(i, j, k)
    left, right = whole_numbers((16, 70000), "float16"), whole_numbers((64, 16), "float16")

    np.testing.assert_array_equal(halo.build(c, s, auto=False)(a=left, b=right), left[:, :64] @ right)


@pytest.mark.parametrize(
    ("formula", "tiled"),
    [
        ("bik,bkj->bij", "bijk"),
        ("bik,kj->bij", "bijk"),
        ("thk,hkn->thn", "tnk"),
        ("aibk,kjb->iaj", "aijbk"),
        ("ik,kj->ji", "ijk"),
        ("ik,k->i", "ik"),
        ("k,kj->j", "jk"),
        ("ib,jb->ijb", "ijb"),
        ("kia,jka->ij", "ijka"),
        ("k,k->", "k"),
    ],
)
def test_any_contraction_is_recognised_from_its_indices(formula, tiled):
    sizes = {"a": 3, "b": 5, "h": 2, "i": 19, "j": 21, "k": 37, "n": 32, "t": 7}
    first, second, result = formula.replace("->", ",").split(",")
    summed = [letter for letter in dict.fromkeys(first + second) if letter not in result]
    axes = {letter: halo.Var(letter) for letter in result} | {
        each: halo.RVar(each, sizes[each]) for each in summed
    }
    axes["one"] = halo.RVar("one", 1)
    x, y = (
        halo.Input(name, [sizes[each] for each in letters], "float16")
        for name, letters in (("x", first), ("y", second))
    )
    z = halo.Func("z", [sizes[letter] for letter in result])
    term = x[tuple(map(axes.get, first))] * y[tuple(map(axes.get, second))]
    z[tuple(map(axes.get, result))] = halo.sum(term, [axes[each] for each in summed or ["one"]])
    s = halo.Schedule(z)
    inner = [*tiled, *["one"] * (not summed)]
    s[z].reorder(*(letter for letter in result if letter not in tiled), *inner).tensorize(*inner)
    left, right = whole_numbers(x.shape, "float16"), whole_numbers(y.shape, "float16", seed=1)

    expected = np.einsum(formula, left.astype("float64"), right.astype("float64"))
    np.testing.assert_array_equal(halo.build(z, s, auto=False)(x=left, y=right), expected)


@pytest.mark.parametrize(("dtype", "width"), [("float16", 16), ("int8", 32), ("float32", 8)])
@pytest.mark.parametrize("depth", [128, 75])
def test_weights_may_be_in_the_fractal_layout(dtype, width, depth):
    x, w = halo.Input("x", (20, depth), dtype), halo.Input("w", (128 // width, 48, width), dtype)
    (i, j), k = halo.vars("i j"), halo.RVar("k", depth)
    y = halo.Func("y", (20, 48))
    y[i, j] = halo.sum(x[i, k] * w[k // width, j, k % width], k)
    kernel = halo.build(y, two_levels(x, w, y, (16, 32), (64, 32)), auto=False)
    rows, weights = whole_numbers((20, depth), dtype), whole_numbers((48, 128), dtype)

    result = kernel(x=rows, w=weights.reshape(48, -1, width).transpose(1, 0, 2))
    assert "AIC_ONLY" in kernel.source
    np.testing.assert_array_equal(result, rows.astype("float64") @ weights[:, :depth].T)


@pytest.mark.parametrize("place", ["io", None])
def test_an_operand_can_stay_in_l1(place):
    a, b, c = product(100, 90, 150)
    s = halo.Schedule(c)
    io, jo, ii, ji = s[c].tile("i", "j", 32, 32)
    ko, ki = s[c].split("k", 64)
    s[c].reorder(io, jo, ko, ii, ji, ki).parallel(io).tensorize(ii, ji, ki)
    s[c].stage(a, "L1", at=place and io).stage(b, "L1", at=jo).stage(a, "L0A", at=io).double_buffer(jo)

    np.testing.assert_array_equal(*run(halo.build(c, s, auto=False), 100, 90, 150))


def test_an_accumulator_can_hold_several_tiles():
    a, b, c = product(70, 90, halo.dim("K"))
    s = halo.Schedule(c)
    io, jo, ii, ji = s[c].tile("i", "j", 32, 48)
    ko, ki = s[c].split("k", 64)
    s[c].reorder(ko, io, jo, ii, ji, ki).tensorize(ii, ji, ki).stage(a, "L1", at=ko).stage(b, "L1", at=ko)
    kernel = halo.build(c, s, auto=False)

    for k in (150, 0):
        np.testing.assert_array_equal(*run(kernel, 70, 90, k))


@pytest.mark.parametrize("bias_type", ["float16", "float32"])
def test_bias_relu_and_rounding_need_no_vector_cores(bias_type):
    bias = halo.Input("bias", (75,), bias_type)
    a, b, c = product(
        40, 75, halo.dim("K"), finish=lambda total, i, j: halo.maximum(total + bias[j], 0), out="float16"
    )
    kernel = halo.build(c, two_levels(a, b, c), auto=False)
    row = whole_numbers((75,), bias_type)

    assert "AIC_ONLY" in kernel.source
    for k in (200, 0):
        result, exact = run(kernel, 40, 75, k, bias=row)
        np.testing.assert_array_equal(result, np.maximum(exact + row, 0).astype("float16"))


@pytest.mark.parametrize(("scale", "task"), [(0.125, "AIC_ONLY"), (0.1, "MIX_AIC_1_2")])
def test_a_scale_is_left_to_fixpipe_only_if_that_keeps_all_its_bits(scale, task):
    a, b, c = product(40, 75, 96, "int8", finish=lambda total, i, j: total * scale, out="float16")
    kernel = halo.build(c, two_levels(a, b, c), auto=False)

    result, exact = run(kernel, 40, 75, 96, "int8")
    assert task in kernel.source
    np.testing.assert_array_equal(result, (exact.astype("float32") * np.float32(scale)).astype("float16"))


def test_the_sum_can_be_split_over_cores():
    _, _, c = product(20, 40, 1000)
    s = halo.Schedule(c)
    pieces, rest = s[c].split("k", 256)
    partial = s[c].rfactor(pieces)
    ko, ki = s[partial].split(rest.name, 64)
    s[partial].reorder(pieces.name, ko, "i", "j", ki).parallel(pieces.name).tensorize("i", "j", ki)

    np.testing.assert_array_equal(*run(halo.build(c, s), 20, 40, 1000))


def test_a_product_can_be_added_to_its_output():
    a, b = halo.Input("a", (50, 70), "float16"), halo.Input("b", (70, 60), "float16")
    start = halo.Input("start", (50, 60), "float32")
    (i, j), k = halo.vars("i j"), halo.RVar("k", 70)
    c = halo.Func("c", inplace=start)
    c[i, j] += a[i, k] * b[k, j]
    s = halo.Schedule(c)
    s[c].update(0).tensorize(i, j, k)
    old = whole_numbers((50, 60), "float32")

    result, exact = run(halo.build(c, s, auto=False), 50, 60, 70, start=old.copy())
    np.testing.assert_array_equal(result, old + exact)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda a, b, k: halo.max(a * b, k), "not a sum"),
        (lambda a, b, k: halo.sum(a + b, k), "cannot add up"),
        (
            lambda a, b, k: halo.sum(a.astype("int32") * b.astype("int32"), k),
            "float16, bfloat16, float32 or int8",
        ),
    ],
)
def test_what_the_cube_cannot_compute_is_refused(value, message):
    a, b = halo.Input("a", (16, 16), "float16"), halo.Input("b", (16, 16), "float16")
    (i, j), k = halo.vars("i j"), halo.RVar("k", 16)
    c = halo.Func("c", (16, 16))
    c[i, j] = value(a[i, k], b[k, j], k)

    with pytest.raises(halo.ScheduleError, match=message):
        s = halo.Schedule(c)
        s[c].tensorize(i, j, k)
        halo.build(c, s, auto=False)


def test_a_tile_that_overflows_l0c_names_it():
    a, b, c = product(512, 512, 64)

    with pytest.raises(halo.CapacityError, match="L0C"):
        halo.build(c, two_levels(a, b, c, (256, 256), (64, 32)), auto=False)


def test_a_tile_that_fits_l0_but_has_too_many_terms_for_one_instruction_is_refused():
    _, _, c = product(16, 16, 4096, "int8", b_turned=True)
    s = halo.Schedule(c)
    s[c].tensorize("i", "j", "k")

    with pytest.raises(halo.CapacityError, match="4,096 terms"):
        halo.build(c, s, auto=False)


def test_a_staggered_sum_has_every_term_once():
    a, b, c = product(100, 130, halo.dim("K"))
    s = two_levels(a, b, c)
    s[c].stagger("k_outer")
    kernel = halo.build(c, s, auto=False)

    for k in (300, 5):
        np.testing.assert_array_equal(*run(kernel, 100, 130, k))


def test_a_staggered_sum_may_end_on_any_piece_although_the_last_is_short():
    a, b = halo.Input("a", (768, 224), "float16"), halo.Input("b", (224, 256), "float16")
    (i, j), k = halo.vars("i j"), halo.RVar("k", 224)
    c = halo.Func("c", (768, 256), "float16")
    c[i, j] = halo.sum(a[i, k] * b[k, j], k)
    s = halo.Schedule(c)
    io, jo, ii, ji = s[c].tile(i, j, 128, 256)  # One accumulator fills L0C, so unit flags order it.
    piece, rest = s[c].split(k, 96)
    step, ki = s[c].split(rest, 32)
    s[c].reorder(io, jo, piece, step, ii, ji, ki).parallel(io, jo, cores=3).tensorize(ii, ji, ki)
    s[c].stage(a, "L1", at=piece).stage(b, "L1", at=piece).stagger(piece).double_buffer(jo)
    assert halo.build(c, s).check().elements == 768 * 256
