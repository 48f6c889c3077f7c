"""How quickly the tuner measures, and how much sooner the learned model finds what random search does."""

import itertools
import statistics
import time

from benchmarks.workloads import WORKLOADS
from halo.autoschedule.tuning import strategies
from halo.autoschedule.tuning.trials import simulate
from halo.tune import _Tuner

TRIALS = 64
NAMES = ("blur_float32", "depthwise_conv_odd", "transpose_float32")


def at_random(space, measured, generator):
    """The ends of random walks through the same space."""
    return (space.near(space.first, generator.randint(1, 12)) for _ in range(200))


def best_so_far(name, strategy, trials):
    case = WORKLOADS[name].full()
    tuner = _Tuner(case.outputs, None, "910B2", case.typical, {})
    tuner.run(trials, 0, None, None, simulate, strategy)
    return list(itertools.accumulate(tuner.history, min))


def test_the_learned_model_needs_half_the_trials_of_random_search(benchmark):
    def compare():
        return {
            name: (
                best_so_far(name, strategies.learned, TRIALS // 2),
                best_so_far(name, at_random, TRIALS),
            )
            for name in NAMES
        }

    started = time.perf_counter()
    curves = benchmark.pedantic(compare, rounds=1)
    rate = sum(len(each) for pair in curves.values() for each in pair) / (time.perf_counter() - started)
    ratio = statistics.geometric_mean(learned[-1] / blind[-1] for learned, blind in curves.values())
    benchmark.extra_info.update(best_simulated_us=curves, learned_over_random=ratio, trials_a_second=rate)
    print(f"\nlearned at {TRIALS // 2} over random at {TRIALS}: {ratio:.3f}; {rate:.1f} trials a second")
    for name, (learned, blind) in curves.items():
        print(f"  {name}: start {learned[0]:.2f}, learned {learned[-1]:.2f}, random {blind[-1]:.2f} us")
    assert ratio <= 1
    assert rate >= 3
