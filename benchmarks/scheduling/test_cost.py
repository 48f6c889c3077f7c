"""The time that halo itself takes, in seconds of this machine's processor."""

import functools
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pytest

import halo
from benchmarks.scheduling import by_hand
from benchmarks.workloads import WORKLOADS


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def recorded(benchmark, measure):
    figures = benchmark.pedantic(measure, rounds=1)
    benchmark.extra_info.update(figures)
    print(f"\n{benchmark.name}:", ", ".join(f"{name} {value:.3f}" for name, value in figures.items()))
    return figures


@pytest.fixture(autouse=True, scope="module")
def _loaded():
    halo.build(WORKLOADS["rms_norm"].small().outputs)


def test_import(benchmark):
    program = "import time; t = time.process_time(); import halo; print(time.process_time() - t)"
    figures = recorded(
        benchmark, lambda: {"import": float(subprocess.check_output([sys.executable, "-c", program]))}
    )
    assert figures["import"] < 0.5


def test_directives_on_a_recurrence(benchmark):
    x = halo.Input("x", halo.dims("H W"), "float32")
    (i, j), p, q = halo.vars("i j"), halo.RVar("p", 1, x.shape[0]), halo.RVar("q", 1, x.shape[1])
    y = halo.Func("y", x.shape)
    y[i, j] = x[i, j]
    y[p, q] = y[p - 1, q] * y[p, q - 1]
    stage = halo.Schedule(y)[y].update(0)
    directives = {
        "skew": lambda: stage.skew(p, q, 1),
        "reorder": lambda: stage.reorder("q_skewed", p),
        "split": lambda: stage.split(p, 64),
        "vectorize": lambda: stage.vectorize("p_inner"),
    }
    assert (
        max(recorded(benchmark, lambda: {name: seconds(each) for name, each in directives.items()}).values())
        <= 0.02
    )


def test_hand_schedules_to_source(benchmark):
    def measure(name):
        (schedule, factors), case = by_hand.SCHEDULES[name], WORKLOADS[name].full()
        return seconds(lambda: halo.build(case.outputs, schedule(case, *factors[0]), auto=False))

    assert (
        max(recorded(benchmark, lambda: {name: measure(name) for name in by_hand.SCHEDULES}).values()) <= 0.3
    )


@pytest.mark.parametrize("placement", ["inline", "compute_root", "compute_at", "automatic", "stencil"])
def test_ten_times_the_stages(benchmark, placement):
    def build(count):
        i, stage = halo.Var("i"), halo.Input("x", ((1 << 20) + count,), "float32")
        for number in range(count):
            stage, before = halo.Func(f"f{number}", (1 << 20,) if number == count - 1 else None), stage
            stage[i] = before[i] * (number + 2) + (before[i + 1] if placement == "stencil" else 1)
        s = halo.Schedule(stage)
        site = (stage, s[stage].split(i, 64)[0]) if placement == "compute_at" else ()
        for each in reversed(s.stages[:-1]) if placement not in ("automatic", "stencil") else ():
            getattr(each, placement)(*site)
        halo.build(stage, s)

    figures = recorded(
        benchmark, lambda: {str(count): seconds(lambda n=count: build(n)) for count in (20, 200)}
    )
    assert figures["200"] <= 15 * figures["20"]


def test_large_expressions(benchmark):
    x, (i, j) = halo.Input("x", (5000, 8), "float32"), halo.vars("i j")

    def build(value):
        y = halo.Func("y", x.shape)
        y[i, j] = value
        return seconds(lambda: halo.build(y))

    shared = functools.reduce(lambda e, _: e * e + e, range(50), x[i, j])
    long = sum(x[i, j] * n for n in range(5000))
    figures = recorded(benchmark, lambda: {"50 squarings": build(shared), "5,000 terms": build(long)})
    assert figures["50 squarings"] <= 0.5
    assert figures["5,000 terms"] <= 10


def test_workloads_to_source(benchmark):
    def measure():
        times = {}
        for name, workload in WORKLOADS.items():
            case = workload.full()
            with warnings.catch_warnings(action="ignore"):
                times[name] = seconds(lambda case=case: halo.build(case.outputs, typical=case.typical))
        slowest = sorted(times, key=times.get)[-5:]
        return {"median": statistics.median(times.values()), "worst": max(times.values())} | {
            n: times[n] for n in slowest
        }

    figures = recorded(benchmark, measure)
    assert figures["median"] <= 0.5
    assert figures["worst"] <= 5


def halide_algorithm(hl, name):
    """The same algorithms as the workloads of these names, in float32."""
    x, (i, j), y = hl.ImageParam(hl.Float(32), 2, "x"), hl.vars("i j"), hl.Func("y")
    (height, width), r = {"blur_float32": (1920, 2566)}.get(name, (4096, 4096)), hl.RDom([(0, 4096)])
    first, second, third = hl.funcs("first second third")
    if name == "blur_float32":
        first[j, i] = (x[j, i] + x[j + 1, i] + x[j + 2, i]) / 3
        y[j, i] = (first[j, i] + first[j, i + 1] + first[j, i + 2]) / 3
    elif name == "softmax":
        first[i] = hl.f32(-1e30)
        first[i] = hl.max(first[i], x[r.x, i])
        second[j, i] = hl.exp(x[j, i] - first[i])
        third[i] = hl.f32(0)
        third[i] += second[r.x, i]
        y[j, i] = second[j, i] / third[i]
    else:
        first[j, i] = hl.f32(0)
        first[j, i] += x[r.x, i] * x[j, r.x]
        y[j, i] = first[j, i]
    x.set_estimates([(0, width + 2), (0, height + 2)])
    y.set_estimates([(0, width), (0, height)])
    return hl.Pipeline(y)


@pytest.mark.parametrize("name", ["blur_float32", "softmax", "gemm"])
def test_beside_halide(benchmark, name, tmp_path):
    hl = pytest.importorskip("halide")

    def halide_to_source(scheduler):
        (library,) = Path(hl.__file__).parent.glob(f"lib*/libautoschedule_{scheduler.lower()}.so")
        hl.load_plugin(str(library))
        pipeline, target = halide_algorithm(hl, name), hl.get_host_target()
        pipeline.apply_autoscheduler(target, hl.AutoschedulerParams(scheduler))
        pipeline.compile_to_lowered_stmt(str(tmp_path / "y.stmt"), pipeline.infer_arguments(), target=target)

    def measure():
        case = WORKLOADS[name].full()
        others = {
            each: seconds(lambda each=each: halide_to_source(each)) for each in ("Mullapudi2016", "Adams2019")
        }
        return {"halo": seconds(lambda: halo.build(case.outputs, typical=case.typical)), **others}

    assert recorded(benchmark, measure)["halo"] <= 5
