"""How fast the reference is at products, against float64 NumPy on a matrix product of the same size.

The ratio of their CPU times is in `extra_info`. Run with OMP_NUM_THREADS=1.
"""

import time

import numpy as np
import pytest

import halo
from benchmarks.workloads import WORKLOADS
from halo.check import random_arguments
from halo.lang.pipeline import Pipeline

# Each workload with its M, K and N.
PRODUCTS = {
    "gemm": (4096, 4096, 4096),
    "conv_abs_relu": (32 * 14 * 14, 256 * 9, 256),
    "conv_3x3_bias": (32 * 56 * 56, 64 * 9, 64),
    "conv_7x7": (32 * 112 * 112, 3 * 49, 64),
    "conv_1x1": (32 * 7 * 7, 2048, 512),
}


def cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


@pytest.mark.parametrize("name", PRODUCTS)
def test_product(benchmark, name):
    case, (m, k, n) = WORKLOADS[name].full(), PRODUCTS[name]
    args = random_arguments(Pipeline.of(case.outputs), case.arguments())
    a, b = np.ones((m, k)), np.ones((k, n))
    plain = min(cpu_seconds(lambda: a @ b) for _ in range(2))
    ours = benchmark.pedantic(cpu_seconds, [lambda: halo.reference(case.outputs, **args)])
    benchmark.extra_info["times_numpy"] = ours / plain
    print(f"{name}: {ours:.2f} s, {ours / plain:.1f} times NumPy")
