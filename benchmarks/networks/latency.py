"""Simulated latency of whole networks in float16: python -m benchmarks.networks [NAME ...] [--launches]

Each network is built in a process of its own, so that the memory figure is its own.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import halo
from benchmarks.markdown import markdown_table
from benchmarks.networks import NETWORKS
from benchmarks.networks.roofline import layer_rooflines
from halo import chips
from halo.lang.pipeline import Pipeline

HEADER = [
    "Network",
    "Rooflines, µs",
    "Fused, µs",
    "Ratio",
    "Launches",
    "Unfused, µs",
    "Launches",
    "Build, s",
    "Build, GB",
]


def save(name, path, batch, chip):
    model = NETWORKS[name]()
    path.write_bytes(model.SerializeToString())
    return sum(layer_rooflines(model, batch, chips.load(chip)).values())


def measure(path, batch, chip, fused, show):
    """Unfused, every stage of the graph is a launch of its own."""
    start = time.process_time()
    outputs = halo.from_onnx(path, dtype="float16", sizes={"batch": batch}, fuse=fused)
    schedule = halo.Schedule(outputs)
    for func in () if fused else Pipeline.of(outputs).funcs:
        schedule[halo.Func._wrap(func)].compute_root()
    kernel = halo.build(outputs, schedule, chip=chip)
    seconds, gigabytes = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    profile = kernel.profile()
    if show:
        print(profile, flush=True)
    return profile.time_us, profile.launches, seconds, gigabytes


def apart(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(NETWORKS)}; by default all"
    )
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--chip", default="910B2")
    parser.add_argument("--launches", action="store_true", help="print each fused network's profile")
    options = parser.parse_args()
    rows = [HEADER]
    for name in options.names or NETWORKS:
        with tempfile.TemporaryDirectory() as folder:
            given = (Path(folder, "model.onnx"), options.batch, options.chip)
            limit = apart(save, name, *given)
            fused_us, launches, seconds, gigabytes = apart(measure, *given, True, options.launches)
            unfused_us, unfused_launches, _, _ = apart(measure, *given, False, False)
        figures = [f"{limit:,.0f}", f"{fused_us:,.0f}", f"{fused_us / limit:.2f}", str(launches)]
        rows.append(
            [
                name,
                *figures,
                f"{unfused_us:,.0f}",
                str(unfused_launches),
                f"{seconds:.0f}",
                f"{gigabytes:.1f}",
            ]
        )
    print(markdown_table(rows))
