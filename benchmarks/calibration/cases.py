"""Kernels whose structure and time on a chip have been published, each with the arguments that rebuild it.

Times are task durations in microseconds. None was measured by this project.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from halo.sim.driver import Scratch

SOURCES = {
    "queue": "BobbyWeng/cannbot-ascendc-vs-pypto, operators/",
    "add": "Huawei's asc-devkit, examples/",
    "copy": "Huawei's asc-devkit, examples/",
    "banks": "Huawei's asc-devkit, examples/",
    "gemm": "hicann/catlass, hw-native-sys/pto-isa and Huawei's asc-devkit",
    "chain": "shane-kshongmo/vTriton, perfbound/",
    "scalar": "shane-kshongmo/vTriton, perfbound/",
    "handoff": "shane-kshongmo/vTriton, perfbound/",
    "stream": "shane-kshongmo/vTriton, perfbound/",
    "matmul class": "Huawei's asc-devkit, examples/",
    "permute": "an article on profiling pcg-mlp/KsanaLLM",
    "sigmoid": "hicann/cann-bench",
}
# The sources do not say enough to rebuild these exactly, so they are shown but never fitted or counted.
ROUGH = ("matmul class", "permute", "sigmoid")


@dataclass(frozen=True)
class Case:
    name: str
    family: str
    chip: str
    measured_us: float
    kernel: str  # "file.entry", in kernels/.
    blocks: int
    arguments: Sequence[object]
    warm: bool = False
    busy_us: Mapping[str, float] = field(default_factory=dict)  # Measured means over the cores, by pipe.
    variant_of: str = ""  # Cases that share this do the same work in different ways.
    trust: Literal["good", "fair"] = "good"
    scale: int = 1  # The arguments give this part of the work, which is the same throughout.
    less: Sequence[object] | None = None  # The measurement leaves out the time taken with these arguments.


def _struct(*fields: int) -> bytes:
    return struct.pack(f"{len(fields)}I", *fields)


def _words(*values: int) -> list[np.uint32]:
    return [np.uint32(value) for value in values]


def _tensors(*sizes: int) -> list[Scratch]:
    """Global memory of these sizes in bytes, which is in L2 if the case is warm."""
    return [Scratch(size, warm=True) for size in sizes]


def _queue() -> Iterator[Case]:
    add4 = ((1, 12, 2.58), (2, 12, 3.08), (4, 16, 3.68), (8, 20, 4.74), (16, 20, 7.18), (32, 20, 11.981))
    for batch, blocks, time in (*add4, (64, 20, 21.491)):
        tiles = 12 * batch
        sizes = np.array([tiles, -(-tiles // blocks)], "uint32")
        arguments = [*_tensors(*[tiles * 16384] * 5), sizes]
        yield Case(f"queue_add4_x{batch}", "queue", "910B4", time, "queue.add4", blocks, arguments, warm=True)
    for batch, time in ((1, 12.8), (2, 23.421), (4, 45.661), (8, 95.602), (16, 151.253), (32, 299.626)):
        tiles = 96 * batch
        sizes = np.array([tiles, -(-tiles // 20)], "uint32")
        arguments = [*_tensors(tiles * 16384, tiles * 64, tiles * 16384), sizes]
        name = f"queue_rowdiv_x{batch}"
        yield Case(name, "queue", "910B4", time, "queue.divide_rows", 20, arguments, warm=True, trust="fair")


def _add() -> Iterator[Case]:
    def arguments(rows: int, layout: bytes, bypass: int) -> list[object]:
        return [*_tensors(*[rows * 16384] * 3), *_words(rows, 8192), layout, np.uint32(bypass)]

    single = _struct(4096, 1, 0, 32768, 65536, 0, 0)
    double = _struct(16384, 2, 0, 32768, 65536, 98304, 98304)
    apart = _struct(16256, 2, 0, 32512, 131072, 65536, 32512)
    busy = {"scalar": 1233742, "mte2": 5916, "mte3": 2485}
    kernel = ("add.add_scalar", 1, arguments(8, single, 0))
    yield Case("add_scalar", "add", "910B1", 1239689.1, *kernel, busy_us=busy, variant_of="add", scale=1024)
    for name, time, layout, bypass, busy in (
        ("single", 306.58, single, 0, {"scalar": 8.219, "vector": 15.885, "mte2": 215.5, "mte3": 54.33}),
        ("double", 264.02, double, 0, {"vector": 12.846}),
        ("double_bypass", 187.68, double, 1, {"vector": 12.846}),
        ("double_bypass_banks", 184.52, apart, 1, {"vector": 6.954}),
    ):
        kernel = ("add.add_vector", 48, arguments(8192, layout, bypass))
        yield Case(f"add_48_{name}", "add", "910B1", time, *kernel, busy_us=busy, variant_of="add")


def _copy() -> Iterator[Case]:
    for name, time, variant_of, scale, walk in (
        # Rows, columns, a tile's rows and columns, slices, passes, shared, stagger.
        ("ub_1x64", 564.84, "ub tiles", 8, (1536, 12288, 1, 64, 1, 1, 0, 0)),
        ("ub_64x1024", 215.82, "ub tiles", 1, (12288, 12288, 64, 1024, 1, 1, 0, 0)),
        ("ub_sliced_x4", 365.74, "four passes", 1, (12288, 12288, 64, 1024, 4, 4, 0, 0)),
        ("ub_same_order", 539.42, "ub order", 1, (6144, 512, 128, 64, 1, 1, 1, 0)),
        ("ub_staggered", 328.88, "ub order", 1, (6144, 512, 128, 64, 1, 1, 1, 1)),
        ("l1_64x64", 300.7, "l1 tiles", 1, (12288, 12288, 64, 64, 1, 1, 0, 0)),
        ("l1_64x256_odd", 438.76, "l1 tiles", 1, (12288, 12287, 64, 256, 1, 1, 0, 0)),
        ("l1_whole_x4", 899.34, "four passes", 1, (12288, 12288, 64, 1024, 1, 4, 0, 0)),
        ("l1_same_order", 278.56, "l1 order", 1, (6144, 512, 256, 64, 1, 1, 1, 0)),
        ("l1_staggered", 221.34, "l1 order", 1, (6144, 512, 256, 64, 1, 1, 1, 1)),
    ):
        entry, blocks = ("copy.read_to_ub", 48) if name.startswith("ub") else ("copy.read_to_l1", 24)
        kernel = (entry, blocks, [*_tensors(2 * walk[0] * walk[1]), _struct(*walk)])
        yield Case(f"copy_{name}", "copy", "910B1", time, *kernel, variant_of=variant_of, scale=scale)


def _banks() -> Iterator[Case]:
    kernel = ("banks.to_nz", 48, [*_tensors(2 * 8192**2, 2 * 8192**2), np.uint32(8192)])
    yield Case(
        "to_nz_conflict", "banks", "910B1", 151.42, *kernel, busy_us={"scalar": 6.586, "vector": 47.79}
    )
    for name, time, operands in (
        ("none", 47.8, (0, 0x10100, 0x20000, 0)),
        ("read_read", 83.34, (0, 0x4000, 0x10000, 0)),
        ("same_bank_in_step", 47.78, (0, 0x10100, 0x4000, 0)),
        ("read_write", 75.02, (0, 0x10100, 0x4020, 0)),
        ("broadcast_walking", 71.68, (0, 0x10100, 0x10100, 1)),
    ):
        kernel = ("banks.add_at", 1, _words(1000, *operands))
        yield Case(
            f"banks_{name}", "banks", "910B2", time, *kernel, variant_of="banks", less=_words(0, *operands)
        )


def gemm_plan(
    shape: tuple[int, int, int],
    tile: tuple[int, int] = (128, 256),
    slabs: tuple[int, int] = (256, 256),
    *,
    buffers: int = 2,
    panel: tuple[int, int, int] = (0, 0, 0),
    by_columns: bool = False,
    rotates: bool = False,
    unit_flag: bool = False,
) -> bytes:
    """The `Plan` of kernels/gemm.cpp."""
    return _struct(*shape, *tile, *slabs, buffers, *panel, by_columns, rotates, unit_flag)


def _product(result: str, blocks: int, plan: bytes) -> tuple[str, int, list[object]]:
    m, n, k = struct.unpack_from("3I", plan)
    sizes = (2 * m * k, 2 * n * k, np.dtype(result).itemsize * m * n)
    return f"gemm.gemm_{result}", blocks, [*_tensors(*sizes), plan]


def _gemm() -> Iterator[Case]:
    for rows, columns, time in ((128, 256, 72.5), (256, 128, 48.6)):
        plan = gemm_plan((1024, 576, 6144), (rows, columns), rotates=True, unit_flag=True)
        name, kernel = f"gemm_1024x576_{rows}x{columns}", _product("float16", 20, plan)
        yield Case(name, "gemm", "910B3", time, *kernel, variant_of="gemm tiles", trust="fair")
    for size, time in ((1536, 38.8), (7680, 3168)):
        kernel = _product("float32", 24, gemm_plan((size,) * 3, panel=(size // 4, size // 6, 4)))
        yield Case(f"gemm_panels_{size}", "gemm", "910B1", time, *kernel, trust="fair")
    plan = gemm_plan((8192,) * 3, slabs=(512, 256), panel=(1024, 1536, 4), by_columns=True, unit_flag=True)
    kernel = _product("float16", 24, plan)
    yield Case("gemm_8192_two_rounds", "gemm", "910B1", 4081.64, *kernel, variant_of="gemm 8192")


def _matmul_class() -> Iterator[Case]:
    """The vendor's Matmul class, stood in for by basic calls with its tiles and none of its scalar work."""
    for name, time, blocks, scale, tile, slabs, buffers, panel in (
        ("1_core_64", 759363.98, 1, 64, (64, 64), (64, 64), 1, (128, 8192, 1)),
        ("1_core_128x256", 249467.08, 1, 8, (128, 256), (64, 64), 1, (1024, 8192, 1)),
        ("2x12", 12541.22, 24, 4, (128, 256), (64, 64), 1, (1024, 683, 2)),
        ("4x6", 12283.84, 24, 4, (128, 256), (64, 64), 1, (512, 1536, 4)),
        ("4x6_slabs", 5039.86, 24, 4, (128, 256), (128, 256), 2, (512, 1536, 4)),
    ):
        plan = gemm_plan((8192 // scale, 8192, 8192), tile, slabs, buffers=buffers, panel=panel)
        kernel = _product("float16", blocks, plan)
        name = f"matmul_class_{name}"
        yield Case(name, "matmul class", "910B1", time, *kernel, variant_of="gemm 8192", scale=scale)


def _chain() -> Iterator[Case]:
    for name, time, busy in (
        ("chain_add", 168.564, {"scalar": 73.238}),
        ("chain_max", 157.52, {"scalar": 73.266}),
        ("chain_transcendental", 768.656, {}),
    ):
        kernel = (f"chain.{name}", 1, [*_tensors(512, 512, 512), np.uint32(10_000)])
        yield Case(name, "chain", "910B3", time, *kernel, warm=True, busy_us=busy)
    arguments = [*_tensors(32), np.float32(0.5), np.float32(1), np.uint32(1_000_000)]
    yield Case("scalar_chain", "scalar", "910B3", 3335.504, "chain.scalar_chain", 1, arguments)


def _handoff() -> Iterator[Case]:
    for steps, time, *busy in (
        (1, 3.82, 1.427, 0.319, 0.523, 0.46),
        (2, 4.58, 1.717, 0.639, 1.041, 0.922),
        (3, 5.46, 2.104, 0.958, 1.563, 1.389),
        (4, 6.24, 2.452, 1.278, 2.063, 1.864),
        (8, 9.54, 3.982, 2.556, 4.096, 3.809),
        (16, 15.96, 6.996, 5.111, 8.011, 7.656),
    ):
        kernel = ("handoff.handoff", 1, [*_tensors(1 << 20, 1 << 20, 65536, 512), np.uint32(steps)])
        busy_us = dict(zip(("scalar", "cube", "mte2", "fixpipe"), busy, strict=True))
        yield Case(f"handoff_k{128 * steps}", "handoff", "910B3", time, *kernel, warm=True, busy_us=busy_us)


def _stream() -> Iterator[Case]:
    slab = 262144
    kernel = ("stream.stream_l1", 1, [*_tensors(1280 * slab), *_words(1280, 1280)])
    yield Case("stream_l1_1_core", "stream", "910B3", 2382.048, *kernel)
    kernel = ("stream.stream_l1", 20, [*_tensors(1280 * slab), *_words(256, 64)])
    yield Case("stream_l1_20_cores", "stream", "910B3", 4355.868, *kernel, scale=5)
    kernel = ("stream.stream_ub", 1, [*_tensors(5120 * 65536, 5120 * 65536), np.uint32(5120)])
    yield Case("stream_ub_through", "stream", "910B3", 3871.736, *kernel, busy_us={"mte3": 2762.4})
    kernel = ("stream.load_l0a", 1, [*_tensors(slab), np.uint32(20480)])
    yield Case("load_l0a_loop", "stream", "910B3", 742.476, *kernel, warm=True)
    kernel = ("handoff.fixpipe_loop", 1, [*_tensors(1 << 20, 32768, 65536), np.uint32(1280)])
    yield Case("fixpipe_loop", "stream", "910B3", 588.052, *kernel, warm=True)


def permutation(first: int, second: int, last: int) -> bytes:
    """The `Permutation` of kernels/permute.cpp that swaps the leading axes of such a tensor."""
    sizes = (1, 1, 1, first, second, last)
    return _struct(
        first * second * last, *sizes, 0, 0, 0, second * last, last, 1, 0, 0, 0, last, first * last, 1
    )


def _permute() -> Iterator[Case]:
    arguments = [*_tensors(4 << 20, 4 << 20), permutation(32, 32, 1024)]
    for name, time in (("permute_scalar", 128740), ("permute_vector", 5000)):
        yield Case(name, "permute", "910B2C", time, f"permute.{name}", 1, arguments, variant_of="permute")


def _sigmoid() -> Iterator[Case]:
    """The vendor's operator, whose structure is unknown but which memory alone should limit."""
    for dtype, size, count, time in (
        ("float32", 4, 8192 * 8192, 360.23),
        ("float32", 4, 11 * 13 * 17 * 67 * 67, 37.14),
        ("bfloat16", 2, 363 * 367 * 373, 100.08),
        ("bfloat16", 2, 4096 * 4096, 35.86),
    ):
        kernel = (f"sigmoid.sigmoid_{dtype}", 48, [*_tensors(size * count, size * count), np.uint32(count)])
        yield Case(f"sigmoid_{dtype}_{size * count / 1e6:.0f}MB", "sigmoid", "910B2", time, *kernel)


_FAMILIES = (_queue, _add, _copy, _banks, _gemm, _chain, _handoff, _stream, _matmul_class, _permute, _sigmoid)
CASES = tuple(case for family in _FAMILIES for case in family())
COUNTED = tuple(case for case in CASES if case.family not in ROUGH)
