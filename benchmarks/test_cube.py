"""The Cube's speed with no schedule given, against its peak, rooflines and a hand-written GEMM.

All times are simulated, on the 910B2, from a cold L2, and include the launch.
"""

import functools
import itertools
import math
import statistics

import pytest

import halo
from benchmarks.calibration.cases import gemm_plan
from benchmarks.calibration.simulate import KERNELS
from benchmarks.workloads import layers
from benchmarks.workloads.catalogue import inputs
from halo import chips, ops
from halo.sim.driver import Launch, Scratch, run_launches

CHIP = chips.load("910B2")
SUSTAINED_GB_S = 1490  # The published rate of a kernel that only reads, on all cores.

GEMM_SHAPES = [
    *((size,) * 3 for size in (64, 96, 128, 192, 256, 320, 384, 512, 640, 768, 896, 1024, 1280, 1536)),
    *((size,) * 3 for size in (1792, 2048, 2304, 2560, 3072, 3584, 4096, 4608)),
    *((size,) * 3 for size in (65, 100, 200, 333, 500, 777, 1000, 1500, 2000, 3001, 4095)),
    (333, 777, 555), (4096, 128, 4096), (128, 4096, 4096), (4096, 4096, 128), (256, 256, 4608),
    (1024, 576, 4608), (3072, 768, 768), (1000, 4096, 1000),
]  # fmt: skip


def peak_us(products):
    return products / 16**3 / CHIP.cube_cores / CHIP.clock_mhz


def memory_us(nbytes):
    return nbytes / CHIP.gm.hbm_gb_s / 1000


def timed(benchmark, output, typical=None, **sizes):
    kernel = halo.build(output, typical=typical)
    time_us = benchmark.pedantic(lambda: kernel.profile(**sizes), rounds=1).time_us
    benchmark.extra_info["simulated_us"] = time_us
    return time_us


def linear(m, n, k, dtype="float16", **options):
    return ops.linear(halo.Input("x", (m, k), dtype), halo.Input("w", (n, k), dtype), **options)


def launch_us(blocks):
    launch = CHIP.launch
    return launch.base_us + launch.block_us * blocks + launch.core_start_cycles / CHIP.clock_mhz


def handwritten_us(m, n, k):
    """The calibration GEMM at the best of its tiles and slabs, staggered and not, with unit flags.

    It has no tail in K. Where K must be padded, an ideal launch that reads the operands is counted too.
    """
    source, times = (KERNELS / "gemm.cpp").read_text(), []
    sides = [side for side in (32, 64, 128, 256) if min(m, n, 3072) / 24 <= side < 2 * max(m, n)]
    for tile, slab, rotates in itertools.product(
        itertools.product(sides, sides), (64, 128, 256, 512), (True, False)
    ):
        rows, depth = -(-m // 16) * 16, -(-k // slab) * slab
        fits = math.prod(tile) <= 128 * 256 and sum(tile) * slab * 4 < CHIP.memories["L1"]
        if not fits or slab >= 2 * k or (slab < 256 < k and k % 64) or (slab < 256 and k % (2 * slab) == 0):
            continue
        plan = gemm_plan((rows, n, depth), tile, (slab, slab), rotates=rotates, unit_flag=True)
        tensors = [
            Scratch(2 * rows * depth, warm=depth > k),
            Scratch(2 * n * depth, warm=depth > k),
            Scratch(2 * rows * n),
        ]
        launch = Launch(
            "gemm_float16", [*tensors, plan], min(CHIP.cube_cores, -(-m // tile[0]) * -(-n // tile[1]))
        )
        profile = run_launches(source, [launch], chip=CHIP, values=False, auto_sync=True, trace=False)
        times.append(profile.time_us + (launch_us(1) + memory_us(2 * (m + n) * k)) * (depth > k))
    return min(times)


@pytest.mark.benchmark(group="Cube: GEMM")
def test_a_large_gemm_is_near_the_peak(benchmark):
    a, b = (halo.Input(name, (4096, 4096), "float16") for name in "ab")
    benchmark.extra_info["share_of_peak"] = share = peak_us(4096**3) / timed(benchmark, ops.matmul(a, b))
    assert share >= 0.85


@pytest.mark.benchmark(group="Cube: GEMM against the hand-written one")
@pytest.mark.parametrize("shape", GEMM_SHAPES, ids=lambda shape: "x".join(map(str, shape)))
def test_no_gemm_is_slower_than_by_hand(benchmark, shape):
    ratio = timed(benchmark, linear(*shape)) / handwritten_us(*shape)
    benchmark.extra_info["over_handwritten"] = ratio
    assert ratio <= 1.05


@pytest.mark.benchmark(group="Cube: decode GEMM")
@pytest.mark.parametrize("rows", [1, 16, 64])
@pytest.mark.parametrize(("k", "n"), [(4096, 6144), (14336, 4096), (7168, 576)])
def test_a_decode_gemm_takes_as_long_as_reading_its_weights(benchmark, rows, k, n):
    time_us = timed(benchmark, linear(halo.dim("M"), n, k, "bfloat16"), {"M": [1, 16, 64]}, M=rows)
    ratio = time_us / (launch_us(CHIP.cube_cores) + 2 * n * k / SUSTAINED_GB_S / 1000)
    benchmark.extra_info.update(over_peak_rate=time_us / memory_us(2 * n * k), over_one_read=ratio)
    if ratio > 1.2 and rows * CHIP.cube_cores > n:
        pytest.xfail("With so few columns, every core reads more of x than of the weights")
    assert ratio <= 1.2


@pytest.mark.benchmark(group="Cube: epilogue")
def test_gelu_costs_a_gemm_little(benchmark):
    shape = 2048, 14336, 4096
    alone = halo.build(linear(*shape)).profile().time_us
    fused = timed(benchmark, ops.gelu(linear(*shape, bias=halo.Input("b", shape[1:2], "float16"))))
    benchmark.extra_info["over_gemm"] = fused / alone
    assert fused <= 1.1 * alone


def blocked_layer(batch, channels, filters, image, window, stride, padding, dilation=1):
    """A convolution in NC1HWC0, and its roofline: its products at the peak, or its tensors moved once."""
    blocks, groups = -(-channels // 16), -(-filters // 16)
    side = (image + 2 * padding - dilation * (window - 1) - 1) // stride + 1
    x = halo.Input("x", (batch, blocks, image, image, 16), "float16")
    k = halo.Input("k", (blocks, window, window, groups, 16, 16), "float16")
    n, o1, h, w, o0 = halo.vars("n o1 h w o0")
    axes = c1, r, t, c0 = tuple(map(halo.RVar, ("c1", "r", "t", "c0"), (blocks, window, window, 16)))
    y = halo.Func("y", (batch, groups, side, side, 16), "float16")
    pixel = halo.pad(x)[n, c1, h * stride + r * dilation - padding, w * stride + t * dilation - padding, c0]
    y[n, o1, h, w, o0] = halo.sum(pixel * k[c1, r, t, o1, o0, c0], axes)
    products = math.prod(y.shape) * blocks * 16 * window**2
    return y, max(peak_us(products), memory_us(2 * sum(math.prod(each.shape) for each in (x, k, y))))


@pytest.mark.benchmark(group="Cube: convolution")
@pytest.mark.parametrize("network", ["RESNET_50", "MOBILENET", "ALEXNET", "SSD_300"])
def test_convolutions_are_near_their_rooflines(benchmark, network):
    def ratios():
        built = [blocked_layer(32, *layer) for layer in getattr(layers, network)]
        return [halo.build(y).profile().time_us / roofline for y, roofline in built]

    found = benchmark.pedantic(ratios, rounds=1)
    mean = statistics.geometric_mean(found)
    benchmark.extra_info.update(over_roofline=mean, by_layer=[round(each, 2) for each in found])
    assert mean <= (1.6 if network == "RESNET_50" else 2.5)


@pytest.mark.benchmark(group="Cube: convolution")
@pytest.mark.parametrize(("channels", "image", "stride"), layers.MOBILENET_DEPTHWISE)
def test_depthwise_convolutions_are_left_to_the_vector_cores(benchmark, channels, image, stride):
    x, k = (
        halo.Input("x", (32, channels, image, image), "float16"),
        halo.Input("k", (channels, 1, 3, 3), "float16"),
    )
    kernel = halo.build(ops.conv2d(x, k, stride=stride, padding=1, groups=channels))
    profile = benchmark.pedantic(kernel.profile, rounds=1)
    benchmark.extra_info["simulated_us"] = profile.time_us
    assert profile.pipes["cube"] == 0


@functools.cache
def unfused_attention_us(shape):
    """Two products and a softmax, each an output and so a launch of its own."""
    q, k, v = inputs("q k v", shape, "float16")
    scores = ops.compute(
        "scores", (*q.shape[:3], k.shape[2]), lambda b, h, i, j: product_of_rows(q, k, b, h, i, j)
    )
    weights = ops.softmax(halo.Input("scores", scores.shape, "float32"), dtype="float16")
    out = ops.matmul(halo.Input("weights", scores.shape, "float16"), v)
    return sum(halo.build(each).profile().time_us for each in (scores, weights, out))


def product_of_rows(q, k, b, h, i, j):
    c = halo.RVar("c", q.shape[3])
    return halo.sum(q[b, h, i, c] * k[b, h, j, c], c)


@pytest.mark.benchmark(group="Cube: attention")
@pytest.mark.parametrize("at_launch", [False, True], ids=["constant", "run-time"])
@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
def test_flash_attention_keeps_the_cube_busy(benchmark, causal, at_launch):
    heads, length, size = 24, 4096, 128
    sizes = {"S": length} if at_launch else {}
    tensors = inputs("q k v", (1, heads, halo.dim("S") if at_launch else length, size), "float16")
    time_us = timed(benchmark, ops.attention(*tensors, causal=causal), sizes, **sizes)
    share = peak_us(2 * heads * length**2 * size / (1 + causal)) / time_us
    speed_up = unfused_attention_us((1, heads, length, size)) / time_us
    benchmark.extra_info.update(share_of_peak=share, speed_up_over_unfused=speed_up)
    assert speed_up >= 2
    if causal and 0.35 <= share < 0.45:
        pytest.xfail("With whole blocks on the diagonal, L2 at its peak rate would allow only 43%")
    assert share >= 0.45
