"""Vector calls give the chip's values, against NumPy or against plain loops over the manual's address rules."""

# Lines of Ascend C are not broken.
# ruff: noqa: E501

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.sim.kernels import in_ub, random, whole

N = 200  # More than a repeat, and not a whole number of blocks of 16-bit elements.
ROW = 208


def relu(x):
    return np.where(x <= 0, x.dtype.type(0), x)


ARITHMETIC = {
    "Add(D, x, y, N)": lambda x, y, d: x + y,
    "Sub(D, x, y, N)": lambda x, y, d: x - y,
    "Mul(D, x, y, N)": lambda x, y, d: x * y,
    "Max(D, x, y, N)": lambda x, y, d: np.maximum(x, y),
    "Min(D, x, y, N)": lambda x, y, d: np.minimum(x, y),
    "Adds(D, x, T(3), N)": lambda x, y, d: x + 3,
    "Muls(D, x, T(3), N)": lambda x, y, d: x * 3,
    "Maxs(D, x, T(1), N)": lambda x, y, d: np.maximum(x, 1),
    "Mins(D, x, T(1), N)": lambda x, y, d: np.minimum(x, 1),
    "Duplicate(D, T(7), N)": lambda x, y, d: np.full_like(x, 7),
}
RELU = {"Relu(D, x, N)": lambda x, y, d: relu(x)}
WITH_RELU = {
    "AddRelu(D, x, y, N)": lambda x, y, d: relu(x + y),
    "SubRelu(D, x, y, N)": lambda x, y, d: relu(x - y),
}
REAL = {
    "Div(D, x, y, N)": lambda x, y, d: x / y,
    "Abs(D, x, N)": lambda x, y, d: abs(x),
    "Sqrt(D, x, N)": lambda x, y, d: np.sqrt(x),
    "Exp(D, x, N)": lambda x, y, d: np.exp(x.astype("float64")).astype("float32").astype(x.dtype),
    "Ln(D, x, N)": lambda x, y, d: np.log(x.astype("float64")).astype("float32").astype(x.dtype),
    "LeakyRelu(D, x, T(3), N)": lambda x, y, d: np.where(x < 0, x * 3, x),
    **RELU,
    **WITH_RELU,
    "Axpy(D, x, T(3), N)": lambda x, y, d: x * 3 + d,
    "MulAddDst(D, x, y, N)": lambda x, y, d: x * y + d,
    "FusedMulAdd(D, x, y, N)": lambda x, y, d: x * d + y,
    "FusedMulAddRelu(D, x, y, N)": lambda x, y, d: relu(x * d + y),
}
BITS = {
    "And(D, x, y, N)": lambda x, y, d: x & y,
    "Or(D, x, y, N)": lambda x, y, d: x | y,
    "Not(D, x, N)": lambda x, y, d: ~x,
}
SHIFTS = {"ShiftRight(D, x, T(3), N)": lambda x, y, d: x >> 3, "ShiftLeft(D, x, T(0), N)": lambda x, y, d: x}
SIGNED = {
    "ShiftLeft(D, x, T(3), N)": lambda x, y, d: (x << 3) & np.iinfo(x.dtype).max | x & np.iinfo(x.dtype).min
}
UNSIGNED = {"ShiftLeft(D, x, T(3), N)": lambda x, y, d: x << 3}
CALLS = {
    "float32": ARITHMETIC | REAL,
    "float16": ARITHMETIC | REAL,
    "int32": ARITHMETIC | SHIFTS | SIGNED | RELU,
    "int16": ARITHMETIC | BITS | SHIFTS | SIGNED | WITH_RELU,
    "uint16": BITS | SHIFTS | UNSIGNED,
    "uint32": SHIFTS | UNSIGNED,
}


def rows_of(calls, x, y, z):
    """Runs each call with a row of z as its destination `D`."""
    body = " ".join(f"{{ auto D = z[{row * z.shape[1]}]; {call}; }}" for row, call in enumerate(calls))
    return in_ub(f"using T = decltype(x)::PrimType; constexpr int N = {N}; {body}", x=x, y=y, z=z)


@pytest.mark.parametrize("dtype", CALLS)
def test_lanewise_calls_round_and_wrap_as_numpy_does_and_stop_at_their_count(dtype):
    x, y, z = random(ROW, dtype), random(ROW, dtype, 1), random((len(CALLS[dtype]), ROW), dtype, 2)
    if "float" in dtype:
        tiny, large = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
        x[:12] = [np.nan, np.inf, -np.inf, 0, 1, tiny, large, 88.5, -100, 11, -17, 1e-5]
        y[:8] = [1, np.inf, 0, 0, np.nan, tiny, large, 1]
    result = rows_of(CALLS[dtype], x, y, z)
    with np.errstate(all="ignore"):
        for row, (call, meaning) in enumerate(CALLS[dtype].items()):
            expected = np.concatenate([meaning(x, y, z[row])[:N], z[row, N:]])
            np.testing.assert_array_equal(result[row], expected, err_msg=call)


def with_mask(call, mask):
    """The mask form of a call in its count form, over two dense repeats."""
    if call.startswith(("Duplicate", "CreateVecIndex")):
        strides = "1, 8"
    elif call.startswith("Gather"):
        strides = "8"
    else:
        strides = "{1, 1, 1, 8, 8, 8}" if ", y," in call or "Select" in call else "{1, 1, 8, 8}"
    return call.replace(", N)", f", {mask}, 2, {strides})")


OTHER_MASKED = [
    "Reciprocal(D, x, N)",
    "Rsqrt(D, x, N)",
    "Select(D, spare, x, y, SELMODE::VSEL_TENSOR_TENSOR_MODE, N)",
    "Select(D, spare, x, T(9), SELMODE::VSEL_TENSOR_SCALAR_MODE, N)",
    "CreateVecIndex(D, T(5), N)",
    "Gather(D, x, offsets.ReinterpretCast<uint32_t>(), 0, N)",
]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int16"])
def test_both_mask_forms_of_a_call_give_what_its_count_form_does_in_the_lanes_that_are_on(dtype):
    lanes = 256 // np.dtype(dtype).itemsize
    calls = [*CALLS[dtype], *(OTHER_MASKED if "float" in dtype else [])]
    x, y = random(2 * lanes, dtype), random(2 * lanes, dtype, 1)
    z = np.stack([random((len(calls), 2 * lanes), dtype, 2)] * 3)
    body = f"""using T = decltype(x)::PrimType; constexpr int N = {2 * lanes};
      uint64_t odd[] = {{0xaaaaaaaaaaaaaaaa, N > 128 ? 0xaaaaaaaaaaaaaaaa : 0}};
      auto offsets = spare[1024].ReinterpretCast<int32_t>();
      CreateVecIndex(offsets, 1 - N, N); Muls(offsets, offsets, -int32_t(sizeof(T)), N);
      Duplicate(spare.ReinterpretCast<uint16_t>(), uint16_t(0x3c99), 16);"""
    forms = [*calls, *(with_mask(call, mask) for mask in (lanes - 3, "odd") for call in calls)]
    body += " ".join(f"{{ auto D = z[{row} * N]; {call}; }}" for row, call in enumerate(forms))
    counted, *masked = in_ub(body, x=x, y=y, z=z)
    lane = np.arange(2 * lanes) % lanes
    for result, is_on in zip(masked, (lane < lanes - 3, lane % 2 == 1), strict=True):
        for row, call in enumerate(calls):
            np.testing.assert_array_equal(result[row], np.where(is_on, counted[row], z[0, row]), err_msg=call)


def test_halves_are_multiplied_into_floats_and_cast_under_a_mask():
    x, y, z = random(ROW, "float16"), random(ROW, "float16", 1), random((3, ROW))
    calls = [
        "Axpy(D, x, T(3), N)",
        "MulAddDst(D, x, y, N)",
        "Cast(D, x, RoundMode::CAST_NONE, 64, 3, {1, 1, 8, 4}); Cast(D[192], x[192], RoundMode::CAST_NONE, 8)",
    ]
    wide = x.astype("float32")
    expected = np.array([wide * 3 + z[0], wide * y + z[1], wide])
    np.testing.assert_array_equal(rows_of(calls, x, y, z)[:, :N], expected[:, :N])


def test_int32_is_compared_for_equality_and_its_and_counts_16_bit_lanes():
    x, y = whole(64, "int32"), whole(64, "int32", 1)
    calls = [
        "Compare(D.ReinterpretCast<uint8_t>(), x, y, CMPMODE::EQ, 64, 1, {1, 1, 1, 8, 8, 8})",
        "And(D, x, y, 64)",
        "ShiftRight(D, x, 1, 64, 1, {1, 1, 8, 8}, true)",
    ]
    bits, anded, rounded = rows_of(calls, x, y, np.zeros((3, 64), "int32"))
    np.testing.assert_array_equal(np.unpackbits(bits[:2].view("uint8"), bitorder="little"), x == y)
    np.testing.assert_array_equal(anded, np.where(np.arange(64) < 32, x & y, 0))
    np.testing.assert_array_equal(rounded, (x + 1) >> 1)


def test_the_scalar_unit_converts_by_calls():
    x = np.array([2.5, -2.5, 1 + 2**-12, 1 + 3 * 2**-8, 0, 0, 0, 0], "float32")
    body = """z.SetValue(0, ScalarCast<float, int32_t, RoundMode::CAST_ROUND>(x.GetValue(0)));
      z.SetValue(1, ScalarCast<float, int32_t, RoundMode::CAST_RINT>(x.GetValue(1)));
      z.SetValue(2, ScalarCast<float, half, RoundMode::CAST_ODD>(x.GetValue(2)));
      z.SetValue(3, ToFloat(ToBfloat16(x.GetValue(3))));"""
    np.testing.assert_array_equal(in_ub(body, x=x, y=x, z=x)[:4], [3, -2, 1 + 2**-10, 1 + 2**-6])


@pytest.mark.parametrize(
    ("source", "target", "mode"),
    [
        ("half", "int4b_t", "RINT"),
        ("half", "int8_t", "RINT"),
        ("half", "float", "NONE"),
        ("float", "int64_t", "RINT"),
    ],
)
def test_an_undefined_lane_spoils_only_its_own_result(source, target, mode, capsys):
    body = f"""auto from = spare.ReinterpretCast<{source}>(); auto to = spare[4096].ReinterpretCast<{target}>();
      Duplicate(from, {source}(1), 522); Duplicate(from[528], {source}(1), 72);
      Cast(to, from, RoundMode::CAST_{mode}, 600); DumpTensor(to.ReinterpretCast<uint8_t>(), 0, halo::bytes_of<{target}>(600));"""
    x = np.zeros(8, "float32")
    in_ub(body, x=x, y=x, z=x)
    undefined = np.array(capsys.readouterr().out.splitlines()[1].strip("[]").split(", ")) == "?"
    lanes = np.arange(undefined.size) * 600 // undefined.size
    np.testing.assert_array_equal(undefined, (lanes >= 522) & (lanes < 528))


def test_max_and_min_put_negative_zero_below_zero():
    x = np.tile(np.array([0.0, -0.0], "float32"), ROW // 2)
    result = rows_of(["Max(D, x, y, N)", "Min(D, x, y, N)"], x, -x, np.ones((2, ROW), "float32"))
    assert not np.signbit(result[0, :N]).any() and np.signbit(result[1, :N]).all()


def test_reciprocal_and_rsqrt_keep_about_eight_bits():
    x = abs(random(ROW)) + 0.1
    result = rows_of(["Reciprocal(D, x, N)", "Rsqrt(D, x, N)"], x, x, np.ones((2, ROW), "float32"))
    errors = abs(result[:, :N] / [1 / x[:N], x[:N] ** -0.5] - 1).max(1)
    assert ((errors > 2**-9) & (errors < 2**-7)).all()


def lane_offset(lane, repeat, per_block, block_stride, repeat_stride):
    return (repeat * repeat_stride + lane // per_block * block_stride) * per_block + lane % per_block


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_masks_and_strides_choose_the_lanes_that_the_manual_says(dtype):
    generator = np.random.default_rng(0)
    per_block = 32 // np.dtype(dtype).itemsize
    x, y, z = whole(2048, dtype), whole(2048, dtype, 1), whole((10, 1024), dtype, 2)
    calls, expected = [], z.copy()
    for row in range(len(z)):
        lanes = np.flatnonzero(generator.random(8 * per_block) < 0.6) if row % 2 else range(1 + row * 7)
        bits = sum(1 << int(lane) for lane in lanes)
        block = [int(each) for each in (generator.integers(1, 3), *generator.integers(0, 4, 2))]
        repeat = [16, *(int(each) for each in generator.integers(0, 20, 2))]
        mask = "bits" if row % 2 else len(lanes)
        strides = ", ".join(map(str, block + repeat))
        calls.append(
            f"uint64_t bits[] = {{{bits % 2**64}u, {bits >> 64}u}}; Sub(D, x, y, {mask}, 3, {{{strides}}})"
        )
        for number in range(3):
            for lane in lanes:
                to, a, b = (
                    lane_offset(lane, number, per_block, *pair) for pair in zip(block, repeat, strict=True)
                )
                expected[row, to] = x[a] - y[b]
    np.testing.assert_array_equal(rows_of(calls, x, y, z), expected)


def test_counter_mode_counts_elements_and_keeps_strides():
    x, z = whole(512, "float32"), np.zeros(256, "float32")
    body = """SetMaskCount(); SetVectorMask<float, MaskMode::COUNTER>(70);
              Adds<float, false>(z, x, 1.0f, MASK_PLACEHOLDER, 9, {1, 2, 8, 16}); SetMaskNorm(); ResetMask();"""
    z_expected = np.concatenate([x.reshape(-1, 16)[:, :8].ravel()[:70] + 1, z[70:]])
    np.testing.assert_array_equal(in_ub(body, x=x, y=x, z=z), z_expected)


def test_src1_may_fold_rows_into_the_destination():
    x, z = whole((5, 64), "float32"), whole(64, "float32", 1)
    np.testing.assert_array_equal(
        in_ub("Add(z, x, z, 64, 5, {1, 1, 1, 0, 8, 0});", x=x, y=x, z=z), z + x.sum(0)
    )


ROUNDINGS = {
    "RINT": round,
    "FLOOR": math.floor,
    "CEIL": math.ceil,
    "TRUNC": math.trunc,
    "ROUND": lambda q: math.floor(abs(q) + Fraction(1, 2)) * (1 if q > 0 else -1),
    "ODD": lambda q: math.floor(q) if q == math.floor(q) else math.floor(q) | 1,
}
FIVE = ["RINT", "FLOOR", "CEIL", "ROUND", "TRUNC"]


def exact_cast(value, source, target, mode):
    """In rational arithmetic."""
    rounding = ROUNDINGS.get(mode, round)
    if "int" in target:
        limits = np.iinfo(target)
        if not math.isfinite(value):
            return 0 if math.isnan(value) else limits.max if value > 0 else limits.min
        return min(max(rounding(Fraction(value)), limits.min), limits.max)
    if value == 0 or not math.isfinite(value):
        return value
    limits = ml_dtypes.finfo(target)
    exponent = abs(value).bit_length() - 1 if isinstance(value, int) else math.frexp(value)[1] - 1
    unit = 1 if source == target else Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    rounded = rounding(Fraction(value) / unit) * unit
    stays_finite = mode in ("TRUNC", "ODD", "FLOOR" if value > 0 else "CEIL")
    if abs(rounded) > float(limits.max):
        return math.copysign(float(limits.max) if stays_finite else math.inf, value)
    return float(rounded)


@pytest.mark.parametrize(
    ("source", "target", "modes"),
    [
        ("float32", "float16", [*FIVE, "NONE", "ODD"]),
        *(("float32", target, FIVE) for target in ("bfloat16", "float32", "int16", "int32", "int64")),
        *(("float16", target, FIVE) for target in ("int8", "uint8", "int16", "int32")),
        ("bfloat16", "int32", FIVE),
        ("int16", "float16", FIVE),
        ("int32", "float32", FIVE),
        ("int64", "float32", FIVE),
        *((source, "float32", ["NONE"]) for source in ("float16", "bfloat16", "int16")),
        *((source, "float16", ["NONE"]) for source in ("int8", "uint8")),
        *(("int32", target, ["NONE"]) for target in ("int16", "int64")),
        ("int64", "int32", ["NONE"]),
    ],
)
def test_casts_round_by_their_mode_and_saturate(source, target, modes):
    if "int" in source:
        x = random(256, source) >> np.arange(256).astype(source) % (np.dtype(source).itemsize * 8)
    else:
        edges = [
            0.5,
            1.5,
            2.5,
            0.49999997,
            2049,
            2051,
            257,
            259,
            65519,
            65520,
            2.0**31,
            2.0**63,
            3.4e38,
            3e-8,
            np.inf,
        ]
        spread = random(225) * 2.0 ** np.linspace(-28, 34, 225)
        with np.errstate(over="ignore"):
            x = np.concatenate([edges, np.negative(edges), [np.nan], spread]).astype("float32").astype(source)
    calls = [f"Cast(D, x, RoundMode::CAST_{mode}, 256)" for mode in modes]
    result = rows_of(calls, x, x, np.zeros((len(modes), 256), target))
    values = x.tolist() if "int" in source else x.astype("float64").tolist()
    compared = target if "int" in target else "float64"
    for row, mode in enumerate(modes):
        expected = np.array([exact_cast(value, source, target, mode) for value in values], compared)
        np.testing.assert_array_equal(result[row].astype(compared), expected, err_msg=mode)


def test_int4_packs_two_to_a_byte_and_int32_to_half_is_scaled():
    x, y = (whole(128, "float16") * 3), whole(128, "int32") * 1000
    calls = [
        "auto packed = spare.ReinterpretCast<int4b_t>(); Cast(packed, x, RoundMode::CAST_RINT, 128);"
        "Cast(D, packed, RoundMode::CAST_NONE, 128)",
        "SetDeqScale(half(0.25f)); Cast(D, y, RoundMode::CAST_NONE, 128)",
    ]
    np.testing.assert_array_equal(rows_of(calls, x, y, np.zeros((2, 128), "float16")), [x.clip(-8, 7), y / 4])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_compare_is_false_beside_a_nan_and_select_follows_its_bits(dtype):
    x, y = whole(256, dtype), whole(256, dtype, 1)
    x[3] = np.nan
    truths = {"LT": x < y, "GT": x > y, "EQ": x == y, "LE": x <= y, "GE": x >= y, "NE": (x < y) | (x > y)}
    select = "Select(D, spare, x, y, SELMODE::VSEL_TENSOR_TENSOR_MODE, 256)"
    calls = [f"Compare(spare, x, y, CMPMODE::{mode}, 256); {select}" for mode in truths]
    lanes = 256 // x.itemsize
    calls += [
        f"CompareScalar(spare, x, T(0), CMPMODE::LT, 1, {256 // lanes}, {{1, 1, 8, 8}});"  # The mask is ignored.
        "Select(D, spare, x, T(9), SELMODE::VSEL_TENSOR_SCALAR_MODE, 256)",
        "Select(D, spare, x, y, SELMODE::VSEL_CMPMASK_SPR, 256)",
    ]
    expected = [np.where(truth, x, y) for truth in truths.values()]
    expected += [np.where(x < 0, x, 9), np.where(np.resize(x[:lanes] < 0, 256), x, y)]
    np.testing.assert_array_equal(rows_of(calls, x, y, np.zeros((8, 256), dtype)), expected)


def tree_sum(x):
    while x.shape[-1] > 1:
        x = x[..., 0::2] + x[..., 1::2]
    return x[..., 0]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_reductions_are_trees_and_put_their_results_where_the_manual_says(dtype):
    lanes = 256 // np.dtype(dtype).itemsize
    x = random((3, lanes), dtype)
    x[1, 5] = x[1, 9] = 3
    indices = lambda found: found.astype(f"uint{x.itemsize * 8}").view(dtype)  # noqa: E731
    masked = np.where(np.arange(lanes) < 21, x, 0)
    odd, tops = x[0, 1:64:2].reshape(-1, lanes // 16), x[:, :21].argmax(1).astype("uint32")
    calls = {
        "WholeReduceSum(D, x, 21, 3, 1, 1, 8)": tree_sum(masked),
        "WholeReduceMax(D, x, 21, 3, 1, 1, 8)": np.stack([x[:, :21].max(1), indices(x[:, :21].argmax(1))], 1),
        "WholeReduceMin(D, x, 21, 3, 1, 1, 8, ReduceOrder::ORDER_INDEX_VALUE)": np.stack(
            [indices(x[:, :21].argmin(1)), x[:, :21].min(1)], 1
        ),
        "WholeReduceMin(D, x, 21, 3, 1, 1, 8, ReduceOrder::ORDER_ONLY_VALUE)": x[:, :21].min(1),
        f"BlockReduceSum(D, x, 3, {lanes}, 1, 1, 8)": tree_sum(x.reshape(24, -1)),
        f"BlockReduceMax(D, x, 1, {lanes // 2}, 1, 1, 8)": x.reshape(24, -1).max(1)[:4],
        "uint64_t odd[] = {0xaaaaaaaaaaaaaaaa, 0}; BlockReduceMin(D, x, 1, odd, 1, 1, 8)": odd.min(1),
        "WholeReduceMax(D, x, 21, 3, 1, 1, 8, ReduceOrder::ORDER_ONLY_INDEX)": tops.view(dtype),
        f"PairReduceSum(D, x, 3, {lanes}, 1, 1, 8)": tree_sum(x.reshape(-1, 2)),
        f"ReduceSum(D, x, spare.ReinterpretCast<T>(), {3 * lanes})": np.cumsum(tree_sum(x))[-1:],
        f"ReduceMin(D, x, spare.ReinterpretCast<T>(), {3 * lanes})": [x.min()],
        "ReduceSum(D, x, spare.ReinterpretCast<T>(), 21, 2, 8)": [tree_sum(masked)[:2].sum()],
        f"ReduceMax(D, x, spare.ReinterpretCast<T>(), {3 * lanes - 1}, true)": [
            3,
            *indices(np.array([lanes + 5])),
        ],
    }
    result = rows_of(calls, x, x, np.full((len(calls), 256), 99, dtype))
    for row, (call, values) in enumerate(calls.items()):
        expected = np.concatenate([np.ravel(values), np.full(256 - np.size(values), 99)])
        np.testing.assert_array_equal(result[row], expected, err_msg=call)


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_gathers_broadcasts_and_transposes_move_the_right_elements(dtype):
    x = random(256, dtype)
    per_block = 32 // x.itemsize
    order = np.random.default_rng(0).permutation(256)
    blocks = order[order < 8]
    y = np.concatenate([order * x.itemsize, blocks * 32]).astype("uint32")
    lists = "LocalTensor<T> to[16], from[16]; for (int i = 0; i < 16; ++i) to[i] = D[i * 32 / sizeof(T)], from[i] = x[i * 32 / sizeof(T)];"  # fmt: skip
    kept = np.unpackbits(x.view("uint8"), bitorder="little")[:100].astype(bool)
    calls = {
        "Gather(D, x, y, 0, 256)": x[order],
        "Gatherb(D, x, y[256], 1, {1, 8})": x.reshape(-1, per_block)[blocks],
        "Brcb(D, x, 2, {1, 8})": np.repeat(x[:16], per_block),
        "uint64_t n; GatherMask(D, x, 2, false, 0, {1, 2, 8, 0}, n)": x[1 : 16 * per_block : 2],
        "uint64_t n; GatherMask(D, x, x, true, 100, {1, 1, 8, 0}, n); D.SetValue(n, n)": [
            *x[:100][kept],
            kept.sum(),
        ],
        "Copy(D, x, 8 * 32 / sizeof(T), 1, {1, 2, 8, 8})": x.reshape(-1, per_block)[:16:2],
        lists + "TransDataTo5HD(to, from, {false, false, 1, 0, 0})": x[: 16 * per_block].reshape(16, -1).T,
    }
    result = rows_of(calls, x, y, np.zeros((len(calls), 256), dtype))
    for row, (call, values) in enumerate(calls.items()):
        np.testing.assert_array_equal(
            result[row], np.pad(np.ravel(values), (0, 256 - np.size(values))), err_msg=call
        )


def test_transposing_addresses_with_one_repeat_adds_the_strides_first():
    x = random((17, 16), "int16")
    body = """uint64_t to[16], from[16];
              for (int i = 0; i < 16; ++i) to[i] = z[i * 16].GetPhyAddr(), from[i] = x[i * 16].GetPhyAddr();
              TransDataTo5HD<int16_t>(to, from, {false, false, 1, 0, 1}); Transpose(z[256], x);"""
    np.testing.assert_array_equal(
        in_ub(body, x=x, y=x, z=np.zeros((2, 16, 16), "int16")), [x[1:].T, x[:16].T]
    )


def test_bytes_are_transposed_half_a_block_at_a_time():
    x, z = random((16, 32), "int8"), random((16, 32), "int8", 1)
    body = """LocalTensor<int8_t> to[16], from[16]; for (int i = 0; i < 16; ++i) to[i] = z[i * 32], from[i] = x[i * 32];
              TransDataTo5HD(to, from, {true, false, 1, 0, 0});"""
    np.testing.assert_array_equal(in_ub(body, x=x, y=x, z=z), np.hstack([z[:, :16], x[:, :16].T]))


def test_sort32_and_mrgsort_sort_down_and_keep_ties_in_order():
    scores, indices = whole(128, "float32"), np.arange(128, dtype="uint32")
    body = """auto groups = spare.ReinterpretCast<float>(); Sort32(groups, x, y, 4);
              uint16_t lengths[] = {32, 32, 32, 32};
              MrgSort<float>(z, {groups, groups[64], groups[128], groups[192]}, {lengths, false, 15, 1});"""
    records = in_ub(body, x=scores, y=indices, z=np.zeros((128, 2), "float32"))
    order = np.argsort(-scores, kind="stable")
    np.testing.assert_array_equal(records[:, 0], scores[order])
    np.testing.assert_array_equal(records.view("uint32")[:, 1], order)


def test_padded_copies_place_each_burst_and_fill_its_ends():
    x, z = random(64, "int16"), np.zeros((3, 2, 16), "int16")
    result = in_ub("DataCopyPad(z, xGm[1], {3, 10, 4, 1, 0}, {true, 2, 1, -7});", x=x, y=x, z=z)
    z[:, 0] = -7
    z[:, 0, 2:7] = x[1:22].reshape(3, 7)[:, :5]
    np.testing.assert_array_equal(result, z)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "float16", "bfloat16", "float32"])
def test_atomics_combine_with_what_gm_holds(dtype):
    x, y = whole((3, 32), dtype), whole((3, 32), dtype, 1)
    updates = [f"SetAtomic{kind}<T>(); DataCopy(yGm[{row * 32}], x[{row * 32}], 32);" for row, kind in enumerate(["Add", "Max", "Min"])]  # fmt: skip
    body = f"""using T = decltype(x)::PrimType; {" ".join(updates)}
               SetAtomicNone(); PipeBarrier<PIPE_ALL>(); DataCopy(z, yGm, 96);"""
    expected = np.array([x[0] + y[0], np.maximum(x[1], y[1]), np.minimum(x[2], y[2])])
    np.testing.assert_array_equal(in_ub(body, x=x, y=y, z=np.zeros_like(x)), expected)
