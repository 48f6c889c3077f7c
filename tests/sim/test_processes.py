"""The simulator among its neighbours: the compiler, the cache, signals, threads and gdb."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import halo.sim
from halo import UnsupportedError
from halo.sim.toolchain import cache_folder
from tests.sim.kernels import FLAGS, QUEUES

ROOT = Path(__file__).parents[2]


def python(code, **environment):
    command = [sys.executable, "-c", f"from tests.sim.kernels import *\n{code}"]
    return subprocess.Popen(
        command, cwd=ROOT, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize(
    "environment", [{"CXX": "no-such-compiler"}, {"CXX": "false"}, {"CXX": "", "PATH": ""}]
)
def test_without_a_compiler_the_error_says_how_to_get_one(monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UnsupportedError, match=r"(?s)C\+\+ compiler.*apt install g\+\+"):
        FLAGS.run()


def test_two_processes_build_the_engine_at_once_with_the_compiler_that_cxx_names(tmp_path):
    # The object files are lent, or this one test would take as long as all the others.
    FLAGS.run()
    shutil.copytree(cache_folder("objects"), tmp_path / "sim" / "objects")
    compiler = os.environ.get("CXX") or shutil.which("g++") or "clang++"
    (tmp_path / "cxx").write_text(f'#!/bin/sh\necho "$@" >> "{tmp_path}/calls"\nexec {compiler} "$@"\n')
    (tmp_path / "cxx").chmod(0o755)
    code = "result, expected, _ = FLAGS.run(); print((result == expected).all())"
    both = [python(code, HALO_CACHE_DIR=str(tmp_path), CXX=str(tmp_path / "cxx")) for _ in range(2)]
    assert [each.communicate()[0] for each in both] == ["True\n", "True\n"]
    assert (tmp_path / "calls").read_text().count("-rdynamic") == 1
    assert not list((tmp_path / "sim" / "work").iterdir())


def test_threads_run_at_once():
    with ThreadPoolExecutor(4) as pool:
        for result, expected, _ in pool.map(lambda sample: sample.run(), [FLAGS, QUEUES] * 4):
            np.testing.assert_array_equal(result, expected)


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def state_of(process):
    """Its name and its state, or nothing once it has gone."""
    try:
        return tuple(Path(f"/proc/{process}/stat").read_text().split()[1:3])
    except OSError:
        return ()


def engine_of(parent):
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    return next((each for each in children if state_of(each) == ("(halo-engine)", "R")), None)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_or_killed_caller_leaves_no_engine_behind(how):
    FLAGS.run()  # Builds the engine, which may take longer than the wait below.
    caller = python("""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
arguments = FLAGS.make_arguments()
try:
    halo.sim.run(FLAGS.source.replace("PipeBarrier<PIPE_ALL>();", "while (n) {}"), "kernel", arguments)
except KeyboardInterrupt:
    print("untouched", not arguments[1].any())
""")
    engine = until(lambda: engine_of(caller.pid))
    caller.send_signal(how)
    assert caller.communicate()[0] == ("untouched True\n" if how == signal.SIGINT else "")
    until(lambda: state_of(engine) in ((), ("(halo-engine)", "Z")))


def test_a_run_leaves_no_open_files():
    FLAGS.run()
    before = os.listdir("/proc/self/fd")
    with pytest.raises(halo.sim.KernelFault):
        QUEUES.run(auto_sync=False)
    FLAGS.run()
    assert os.listdir("/proc/self/fd") == before


@pytest.mark.skipif(not shutil.which("gdb"), reason="gdb is not installed")
def test_gdb_stops_on_a_line_of_one_core_prints_tensors_and_stops_at_a_fault():
    source = FLAGS.source.replace(
        "PipeBarrier<PIPE_ALL>();", "if (GetBlockIdx()) Trap(); PipeBarrier<PIPE_ALL>();"
    )
    line = source[: source.index("Muls(")].count("\n") + 1
    commands = [
        f"tbreak {line} if $block() == 1",
        "continue",
        "print in",
        "print out",
        "next",
        "tensor out 2 2",
    ]
    arguments = [np.arange(1024, dtype="float32"), np.zeros(1024, "float32"), 1024]
    printed = halo.sim.debug(source, "kernel", arguments, blocks=2, commands=[*commands, "continue"])
    for expected in (
        "On the Vector core of block 1",
        "float[256] in UB at 0 = {512, 513, 514,",
        "float[256] in UB at 1024 = {?, ?,",
        "{1028, 1030, ...}",
        "Fault: The kernel called Trap()",
    ):
        assert expected in printed
