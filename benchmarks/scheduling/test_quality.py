"""Simulated times of `halo.build` with no schedule, against other schedules on the same back end."""

import functools
import statistics

import halo
from benchmarks.limits import limit_of
from benchmarks.scheduling import by_hand
from benchmarks.scheduling.greedy import greedy_kernel
from benchmarks.scheduling.subgraphs import SUBGRAPHS, one_launch_each
from benchmarks.workloads import WORKLOADS
from halo import chips

TILED = (
    "rms_norm", "rms_norm_narrow", "softmax", "layer_norm", "quantize", "gelu", "swiglu", "add", "transpose",
    "permute_mixed", "to_nc1hwc0", "blur_float32", "harris_corners", "depthwise_conv_odd",
    "global_average_pool",
)  # fmt: skip
TUNED = ("layer_norm", "transpose_float32", "blur_float32")


def time_us(kernel, case):
    return kernel.profile(**case.arguments()).time_us


@functools.cache
def automatic_us(name):
    case = WORKLOADS[name].full()
    return time_us(halo.build(case.outputs, typical=case.typical), case)


def report(benchmark, measure, names):
    """Records `measure(name)`, a pair of another time and the automatic one. Returns their mean ratio."""
    pairs = benchmark.pedantic(lambda: {name: measure(name) for name in names}, rounds=1)
    ratio = statistics.geometric_mean(other / ours for other, ours in pairs.values())
    benchmark.extra_info.update(simulated_us=pairs, ratio=ratio)
    print(
        f"\n{benchmark.name}: {ratio:.2f}x",
        *(f"  {name}: {a:.1f} / {b:.1f} us" for name, (a, b) in pairs.items()),
        sep="\n",
    )
    return ratio


def test_against_hand_schedules(benchmark):
    assert report(benchmark, lambda name: (by_hand.best_us(name), automatic_us(name)), by_hand.SCHEDULES) >= 1


def test_against_the_greedy_rule(benchmark):
    def measure(name):
        case = WORKLOADS[name].full()
        return time_us(greedy_kernel(case), case), automatic_us(name)

    assert report(benchmark, measure, TILED) >= 1.3


def test_against_one_launch_for_each_operator(benchmark):
    limits = []

    def measure(name):
        case = SUBGRAPHS[name]()
        fused = time_us(halo.build(case.outputs), case)
        limits.append(fused / limit_of(case, chips.load("910B2")).us)
        return time_us(one_launch_each(case), case), fused

    ratio = report(benchmark, measure, SUBGRAPHS)
    benchmark.extra_info["fused_over_limit"] = statistics.geometric_mean(limits)
    print(f"  fused, over the limit: {statistics.geometric_mean(limits):.2f}x")
    assert ratio > 1


def test_against_the_tuner(benchmark):
    def measure(name):
        case = WORKLOADS[name].full()
        return time_us(halo.tune(case.outputs, typical=case.typical, trials=200), case), automatic_us(name)

    assert report(benchmark, measure, TUNED) >= 1 / 1.1
