"""The Cube's loads, Mmad and Fixpipe, against NumPy on plain matrices and images."""

# Lines of Ascend C are not broken.
# ruff: noqa: E501

import numpy as np
import pytest

import halo.sim
from tests.sim.kernels import HEAD, c_type, random, whole


def on_cube(body, a, b, c, extra=None):
    """Runs `body`, with a barrier after each of its statements, and returns the array c."""
    extra = np.zeros(8, c.dtype) if extra is None else extra
    sums = "int32_t" if a.dtype == np.int8 else "float"
    source = f"""{HEAD}
extern "C" __global__ __aicore__ void kernel(GM_ADDR aGm, GM_ADDR bGm, GM_ADDR cGm, GM_ADDR extraGm) {{
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
  using T = {c_type(a)};
  constexpr uint32_t kSize = 65536 / sizeof(T);
  GlobalTensor<T> a, b; GlobalTensor<{c_type(c)}> c; GlobalTensor<{c_type(extra)}> extra;
  a.SetGlobalBuffer((__gm__ T*)aGm); b.SetGlobalBuffer((__gm__ T*)bGm);
  c.SetGlobalBuffer((__gm__ {c_type(c)}*)cGm); extra.SetGlobalBuffer((__gm__ {c_type(extra)}*)extraGm);
  LocalTensor<T> a1(TPosition::A1, 0, kSize), b1(TPosition::B1, 65536, kSize);
  LocalTensor<T> a2(TPosition::A2, 0, kSize), b2(TPosition::B2, 0, kSize);
  LocalTensor<{c_type(extra)}> extra1(TPosition::C1, 131072, 256);
  LocalTensor<{sums}> sums(TPosition::CO1, 0, 16384);
  const uint8_t noPads[4] = {{}};
  {" ".join(f"{statement}; PipeBarrier<PIPE_ALL>();" for statement in body)}
}}"""
    halo.sim.run(source, "kernel", [a, b, c, extra], auto_sync=False)
    return c


def up(size, unit):
    return -(-size // unit) * unit


def load_a(m, k, k0):
    return [
        f"DataCopy(a1, a, Nd2NzParams{{1, {m}, {k}, 0, {k}, {up(m, 16)}, 1, 0}})",
        *(
            f"LoadData(a2[{row * up(k, k0)}], a1, LoadData2DParams{{{row // 16}, {up(k, k0) // k0}, {up(m, 16) // 16}, 0, 0, false, 0}})"
            for row in range(0, m, 16)
        ),
    ]


def load_b_as_nk(n, k, k0):
    return [
        f"DataCopy(b1, b, Nd2NzParams{{1, {n}, {k}, 0, {k}, {up(n, 16)}, 1, 0}})",
        f"LoadData(b2, b1, LoadData2DParams{{0, {up(n, 16) // 16 * up(k, k0) // k0}, 1, 0, 0, false, 0}})",
    ]


def mmad(m, n, k):
    return f"Mmad(sums, a2, b2, MmadParams{{{m}, {n}, {k}, 0, false, true}})"


def store(m, n, quant="NoQuant", scale=0, relu="false"):
    return f"Fixpipe(c, sums, FixpipeParamsV220{{{n}, {m}, {up(m, 16)}, {n}, {relu}, {quant}, {scale}, 1, 0, 0, 0}})"


def product_of(m, n, k, dtype):
    a, b = whole((m, k), dtype), whole((n, k), dtype, 1)
    k0 = 32 // a.itemsize
    return a, b, a.astype("float64") @ b.astype("float64").T, [*load_a(m, k, k0), *load_b_as_nk(n, k, k0)]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8"])
def test_a_product_with_tails_ignores_the_rest_of_its_fractals(dtype):
    a, b, expected, loads = product_of(35, 21, 50, dtype)
    c = np.zeros((35, 21), "int32" if dtype == "int8" else "float32")
    np.testing.assert_array_equal(on_cube([*loads, mmad(35, 21, 50), store(35, 21)], a, b, c), expected)


def test_int4_is_multiplied_two_to_a_byte():
    a, b = whole((16, 64), "int8"), whole((16, 64), "int8", 1)
    packed = [each[:, ::2] & 15 | each[:, 1::2] << 4 for each in (a, b)]
    product = mmad(16, 16, 64).replace("2,", "2.ReinterpretCast<int4b_t>(),")
    body = [*load_a(16, 32, 32), *load_b_as_nk(16, 32, 32), product, store(16, 16)]
    np.testing.assert_array_equal(on_cube(body, *packed, np.zeros((16, 16), "int32")), a.astype(int) @ b.T)


def test_int8_sums_are_exact_beyond_what_a_float_holds():
    a = np.full((16, 2047), 127, "int8")
    loads = [*load_a(16, 2047, 32), *load_b_as_nk(16, 2047, 32)]
    c = on_cube([*loads, mmad(16, 16, 2047), store(16, 16)], a, a, np.zeros((16, 16), "int32"))
    assert (c == 127 * 127 * 2047).all()


@pytest.mark.parametrize(
    ("dtype", "loads"),
    [
        (
            "float16",
            [
                "DataCopy(b1, b, Nd2NzParams{1, 32, 32, 0, 32, 32, 1, 0})",
                "LoadData(b2, b1, LoadData2DParams{0, 2, 2, 0, 0, true, 0})",
                "LoadData(b2[512], b1, LoadData2DParams{1, 2, 2, 0, 0, true, 0})",
            ],
        ),
        (
            "int8",
            [
                "DataCopy(b1, b, Nd2NzParams{1, 32, 32, 0, 32, 32, 1, 0})",
                "LoadDataWithTranspose(b2, b1, LoadData2dTransposeParams{0, 1, 0, 0, 0})",
            ],
        ),
        (
            "float32",
            [
                "DataCopy(b1, b, Nd2NzParams{2, 16, 32, 512, 32, 16, 1, 512})",
                "LoadDataWithTranspose(b2, b1, LoadData2dTransposeParams{0, 2, 1, 0, 1})",
                "LoadDataWithTranspose(b2[512], b1, LoadData2dTransposeParams{2, 2, 1, 0, 1})",
            ],
        ),
        *(
            (
                dtype,
                [
                    "DataCopy(b1, b, Nd2NzParams{1, 32, 32, 0, 32, 32, 1, 0})",
                    "LoadData(b2, b1, LoadData3DParamsV2<T>{noPads, 1, 32, 32, 32, 32, 0, 0, 1, 1, 1, 1, 1, 1, false, false, 0})",
                ],
            )
            for dtype in ("float16", "float32")
        ),
    ],
)
def test_transposing_loads_take_b_stored_by_rows_of_k(dtype, loads):
    a, b = whole((16, 32), dtype), whole((32, 32), dtype, 1)
    c = np.zeros((16, 32), "int32" if dtype == "int8" else "float32")
    on_cube([*load_a(16, 32, 32 // a.itemsize), *loads, mmad(16, 32, 32), store(16, 32)], a, b, c)
    np.testing.assert_array_equal(c, a.astype("float64") @ b)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_3d_load_transposes_a_stored_by_rows_of_k(dtype):
    a, b = whole((24, 32), dtype), whole((16, 24), dtype, 1)
    body = [
        "DataCopy(a1, a, Nd2NzParams{1, 24, 32, 0, 32, 24, 1, 0})",
        "LoadData(a2, a1, LoadData3DParamsV2<T>{noPads, 1, 24, 32, 32, 24, 0, 0, 1, 1, 1, 1, 1, 1, true, false, 0})",
        *load_b_as_nk(16, 24, 32 // a.itemsize),
        "MmadParams p{32, 16, 24, 0, false, true}; p.kDirectionAlign = true; Mmad(sums, a2, b2, p)",
        store(32, 16),
    ]
    np.testing.assert_array_equal(
        on_cube(body, a, b, np.zeros((32, 16), "float32")), a.T.astype("float64") @ b.T
    )


@pytest.mark.parametrize(("channels", "stride", "dilation"), [(32, 1, 1), (16, 2, 1), (16, 1, 2), (4, 1, 1)])
def test_img2col_gives_a_convolution(channels, stride, dilation):
    c0 = min(channels, 16)
    image = whole((channels // c0, 7, 8, c0), "float16")
    filters = whole((16, channels // c0, 3, 2, c0), "float16", 1)
    padded = np.pad(image.astype("float64"), [(0, 0), (2, 0), (1, 3), (0, 0)], constant_values=5)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * dilation + 1, dilation + 1), (1, 2))
    expected = np.einsum(
        "gyxchw,oghwc->yxo", windows[:, ::stride, ::stride, :, ::dilation, ::dilation], filters
    )
    expected = expected.reshape(-1, 16)[16:]
    m, k = len(expected), channels * 6
    body = [
        f"DataCopy(a1, a, {image.size})",
        "const uint8_t pads[] = {1, 3, 2, 0}",
        f"LoadData(a2, a1, LoadData3DParamsV2<T>{{pads, 7, 8, {channels}, {k}, {m}, 0, 16, {stride}, {stride}, 2, 3, {dilation}, {dilation}, false, false, 5}})",
        *load_b_as_nk(16, k, 16),
        mmad(m, 16, k),
        store(m, 16),
    ]
    np.testing.assert_array_equal(on_cube(body, image, filters, np.zeros((m, 16), "float32")), expected)


def test_with_one_row_a_is_read_as_a_plain_vector():
    a, b = whole(256, "float16"), whole((16, 48), "float16", 1)
    body = ["LoadData(a2, a, LoadData2DParams{0, 1, 1, 0, 0, false, 0})", *load_b_as_nk(16, 48, 16)]
    c = on_cube([*body, mmad(1, 16, 48), store(1, 16)], a, b, np.zeros(16, "float32"))
    np.testing.assert_array_equal(c, b.astype("float64") @ a[:48])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_bias_is_added_to_every_row(dtype):
    a, b, product, loads = product_of(20, 32, 16, "float16")
    bias = whole(32, dtype, 2)
    body = [
        *loads,
        "DataCopy(extra1, extra, 32)",
        f"LocalTensor<float> table(TPosition::C2, 0, 32); DataCopy(table, extra1, {{1, {bias.nbytes // 64}, 0, 0}})",
        "Mmad(sums, a2, b2, table, MmadParams{20, 32, 16, 0, false, false})",
        store(20, 32),
    ]
    np.testing.assert_array_equal(on_cube(body, a, b, np.zeros((20, 32), "float32"), bias), product + bias)


def test_hf32_is_less_exact_than_float32():
    a, b = random((16, 64)), random((16, 64), seed=1)
    body = [*load_a(16, 64, 8), *load_b_as_nk(16, 64, 8), mmad(16, 16, 64), store(16, 16)]
    exact, rough = (
        abs(
            on_cube([f"SetHF32Mode({mode})", *body], a, b, np.zeros((16, 16), "float32"))
            - a.astype("float64") @ b.T
        ).max()
        for mode in ("false", "true")
    )
    assert exact < 1e-5 < 1e-3 < rough < 2e-2


def test_fixpipe_converts_after_relu():
    a, b, product, loads = product_of(20, 24, 100, "bfloat16")
    c = on_cube(
        [*loads, mmad(20, 24, 100), store(20, 24, "F322BF16", relu="true")],
        a,
        b,
        np.zeros((20, 24), "bfloat16"),
    )
    np.testing.assert_array_equal(c, np.maximum(product, 0).astype("bfloat16"))


def test_fixpipe_scales_by_ten_bits_of_a_float_and_adds_an_offset():
    a, b, product, loads = product_of(16, 32, 64, "int8")
    bits = np.float32(0.7).view("uint32")
    word = int(bits) | (-3 % 512) << 37 | 1 << 46
    c = on_cube([*loads, mmad(16, 32, 64), store(16, 32, "REQ8", word)], a, b, np.zeros((16, 32), "int8"))
    np.testing.assert_array_equal(
        c, (np.rint(product * (bits >> 13 << 13).view("float32")) - 3).clip(-128, 127)
    )


def test_fixpipe_keeps_fractals_and_scales_each_column():
    a, b, product, loads = product_of(16, 32, 64, "int8")
    scales = 2.0 ** -np.arange(32, dtype="float32") % 3
    params = "FixpipeParamsV220{32, 16, 16, 16, false, VDEQF16, 0, 1, 0, 0, 0}"
    body = [
        *loads,
        "DataCopy(extra1, extra, 32)",
        mmad(16, 32, 64),
        f"Fixpipe<half, int32_t, CFG_NZ>(c, sums, extra1, {params})",
    ]
    c = on_cube(body, a, b, np.zeros((2, 16, 16), "float16"), scales.view("uint32").astype("uint64"))
    np.testing.assert_array_equal(np.hstack(list(c)), (product * scales).astype("float16"))


def test_fixpipe_splits_channels_and_adds_atomically():
    a, b, product, loads = product_of(16, 16, 16, "float16")
    split = "Fixpipe<float, float, CFG_NZ>(c, sums, {16, 16, 16, 16, false, NoQuant, 0, 1, 0, 0, 0, true})"
    body = [*loads, mmad(16, 16, 16), "SetAtomicAdd<float>()", split, "SetAtomicNone()"]
    c = on_cube(body, a, b, np.ones((2, 16, 8), "float32"))
    np.testing.assert_array_equal(np.hstack(list(c)), product + 1)


def test_a_copy_out_of_l0c_takes_its_scale_and_its_batch_from_registers():
    a, b, product, loads = product_of(16, 32, 64, "int8")
    registers = [
        f"SetFixpipePreQuantFlag({np.float32(0.5).view('uint32')})",
        "SetFixpipeNz2ndFlag(2, 1, 256)",
    ]
    copy = "DataCopy(c, sums, DataCopyCO12DstParams{16, 16, 16, 16, QuantMode_t(11), 0, false, true})"
    c = on_cube([*loads, mmad(16, 32, 64), *registers, copy], a, b, np.zeros((2, 16, 16), "float16"))
    np.testing.assert_array_equal(np.hstack(list(c)), product / 2)


def test_a_result_can_go_back_to_l1_as_the_next_operand():
    a, b, product, loads = product_of(16, 16, 16, "float16")
    back = "Fixpipe<half, float, CFG_NZ>(a1, sums, FixpipeParamsV220{16, 16, 16, 16, false, F322F16, 0, 1, 0, 0, 0})"
    ones = "InitConstValue(b2, InitConstValueParams<half>{1, 1, 0, 1})"
    body = [*loads, mmad(16, 16, 16), back, loads[1], ones, mmad(16, 16, 16), store(16, 16)]
    np.testing.assert_array_equal(
        on_cube(body, a, b, np.zeros((16, 16), "float32")), product @ np.ones((16, 16))
    )
