import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.networks.builder import Builder
from halo.cli import main
from tests.export.device import DOUBLE

ALGORITHM = """\
import halo
print("loading")
T = halo.dim("T")
x, scale = halo.Input("x", (T, 64), "float32"), halo.Param("scale", "float32")
i, j = halo.vars("i j")
y = halo.Func("y", x.shape)
y[i, j] = x[i, j] * scale
s = halo.Schedule(y)
s[y].parallel(i).vectorize(j)
def broken():
    return 1 / 0
def misspelt():
    s[y].split("k", 2)
"""
DOUBLING = """\
#include "kernel_operator.h"
using namespace AscendC;
extern "C" __global__ __aicore__ void twice(GM_ADDR x, GM_ADDR y, uint32_t n)
{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
    TPipe pipe;
    TBuf<> buffer;
    pipe.InitBuffer(buffer, n * 4);
    LocalTensor<float> t = buffer.Get<float>();
    GlobalTensor<float> in, out;
    in.SetGlobalBuffer((__gm__ float*)x);
    out.SetGlobalBuffer((__gm__ float*)y);
    DataCopy(t, in, n);
    PipeBarrier<PIPE_ALL>();
    Add(t, t, t, n);
    PipeBarrier<PIPE_ALL>();
    DataCopy(out, t, n);
}
"""


@pytest.fixture
def halo_command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("scale.py").write_text(ALGORITHM)
    Path("twice.cpp").write_text(DOUBLING)
    Path("cut.npy").write_bytes(b"\x93NUMPY\x01")
    np.save("x.npy", np.arange(128, dtype="float32").reshape(2, 64))
    np.load("x.npy").tofile("x.bin")

    def run(line):
        code = main(line.split())
        printed = capfd.readouterr()
        return code, json.loads(printed.out) if "--json" in line else printed.out, printed.err

    return run


def test_build_prints_the_source_and_nothing_else(halo_command):
    code, printed, other = halo_command("build scale.py:s")

    assert (code, other) == (0, "loading\n")
    assert printed.startswith('// "y" for the Ascend 910B2') and "AscendC::Muls" in printed


def test_build_overwrites_a_file_only_when_told_to(halo_command):
    assert halo_command("build scale.py:y -o twice.cpp")[0] == 2
    assert Path("twice.cpp").read_text() == DOUBLING
    assert halo_command("build scale.py:y -o twice.cpp --force --chip 910B4")[0] == 0
    assert "910B4" in Path("twice.cpp").read_text()


@pytest.mark.parametrize("values", ["T=2", "x=x.npy scale=3", "T=2 x=x.bin"])
def test_check_takes_sizes_numbers_and_files(halo_command, values):
    code, result, _ = halo_command(f"check scale.py:s --json {values} --standard mixed")

    assert (code, result["ok"], result["elements"]) == (0, True, 128)


def test_profile_gives_the_simulated_time_and_saves_the_rest(halo_command):
    code, result, _ = halo_command("profile scale.py:s T=100 --save report --json")

    assert (code, result["blocks"], len(result["cores"])) == (0, 48, 48)
    assert result["by_launch"] == [{"name": "y", "time_us": result["time_us"], "blocks": 48}]
    assert result["time_us"] > 0 and any(Path("report").iterdir())


def test_a_tuned_schedule_can_be_built_again(halo_command):
    _, tuned, _ = halo_command("tune scale.py:y --typical T=500 --trials 2 -o best.json --json")
    _, built, _ = halo_command("build scale.py:y --schedule best.json --show schedule --json")

    assert built["schedule"] == tuned["schedule"]


def test_tune_is_for_the_sizes_that_it_is_given(halo_command):
    given, typical = (
        halo_command(f"tune scale.py:y {each}T=500 --trials 0")[1] for each in ("", "--typical ")
    )

    assert given == typical and "T = 500" in given


def test_check_runs_the_text_that_build_prints(halo_command, monkeypatch):
    checked = []
    monkeypatch.setattr("halo.kernel.check_launches", lambda source, *_, **__: checked.append(source))

    assert halo_command("check scale.py:y T=2")[0] == 1  # As nothing was run.
    assert checked[0] == halo_command("build scale.py:y")[1]


def test_a_full_disk_is_a_message():
    with open("/dev/full", "w") as full:
        done = subprocess.run([sys.executable, "-m", "halo", "chips"], stdout=full, stderr=subprocess.PIPE)

    assert done.returncode == 2 and b"No space" in done.stderr and b"Traceback" not in done.stderr


def test_export_writes_a_project_with_the_example_given(halo_command):
    assert halo_command("export scale.py:s project --kind direct x=x.npy")[0] == 0
    assert Path("project/data/x.bin").read_bytes() == Path("x.bin").read_bytes()


def test_an_onnx_model_can_run_narrow_at_a_fixed_size(halo_command):
    g = Builder()
    Path("m.onnx").write_bytes(g.model(g.dense(g.input("x", ["batch", 64]), 64, 16)).SerializeToString())

    assert halo_command("check m.onnx --dtype float16 --fix batch=3 --json")[1]["elements"] == 48
    assert "GlobalTensor<half>" in halo_command("build m.onnx --dtype float16 --fix batch=3")[1]


def test_a_kernel_keeps_its_chip_when_it_is_built_again(halo_command):
    Path("other.py").write_text(ALGORITHM + 'kernel = halo.build(y, s, chip="910B4")')

    assert halo_command("build other.py:kernel --typical T=5 --json")[1]["chip"] == "910B4"


def test_sim_saves_the_result_and_leaves_the_input(halo_command):
    code, printed, _ = halo_command("sim twice.cpp twice x.bin out:float32:2x64:y.npy uint32:128")

    assert code == 0 and "simulated" in printed.lower()
    np.testing.assert_array_equal(np.load("y.npy"), 2 * np.load("x.npy"))


def test_a_fault_exits_with_1_and_gives_its_kind_and_line(halo_command):
    code, result, _ = halo_command("sim twice.cpp twice x.npy out:float32:64:y.npy uint32:128 --json")

    assert (code, result["error"]["kind"], result["error"]["line"]) == (1, "bounds", 17)
    assert not Path("y.npy").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("biuld scale.py:y", "invalid choice"),
        ("build", "required: TARGET."),
        ("chips --js", "Unrecognized arguments: --js."),
        ("build scale.py:s --show sorce", 'Did you mean "source"'),
        ("profile scale.py:s T=3 warm=1", "--warm"),
        ("build absent.py:y", 'no file "absent.py"'),
        ("build twice.cpp", "does not read"),
        ("build scale.py", '"y", "s", "broken"'),
        ("build scale.py:yy", 'Did you mean "y"'),
        ("build scale.py:T", "must be a Func"),
        ("build scale.py:broken", "ZeroDivisionError: division by zero (scale.py, line 11)"),
        ("build scale.py:misspelt", "(scale.py, line 13)"),
        ("build scale.py:s --chip 910", "no chip named"),
        ("build scale.py:s --typical T=many", '"many" is not a number'),
        ("build scale.py:s --schedule twice.cpp", "FormatError"),
        ("build scale.py:s --dtype float16", "for ONNX files"),
        ("check scale.py:s", 'do not settle the size "T".'),
        ("check scale.py:s T", "NAME=VALUE"),
        ("check scale.py:s T=-1", "must be an int from 0"),
        ("check scale.py:s x=cut.npy", "not a whole .npy file"),
        ("check scale.py:s T=3 x=x.bin", "has 512 bytes"),
        ("export scale.py:s twice.cpp", "Cannot export"),
        ("sim twice.cpp twice x.npy x.npy 128", "needs its type"),
        ("sim twice.cpp twice x.npy x.npy uint32:-1", "cannot hold"),
        ("sim twice.cpp twice x.npy out:float32:2x64:x.npy uint32:128", "--force"),
        ("sim absent.cpp twice", "absent.cpp"),
    ],
)
def test_a_mistake_exits_with_2_and_a_message_without_a_traceback(halo_command, line, message):
    code, printed, error = halo_command(line)

    assert (code, printed) == (2, "")
    assert message in error and "Traceback" not in error and "test_commands.py" not in error


def test_chips_lists_the_cores_of_each(halo_command):
    _, result, _ = halo_command("chips --json")

    assert {chip["name"]: chip["vector_cores"] for chip in result["chips"]}["910B3"] == 40


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_doctor_builds_sample_kernels_with_the_toolkit_that_it_finds(halo_command, monkeypatch, tmp_path):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(DOUBLE))
    code, result, _ = halo_command("doctor --json")
    assert code == 0
    assert [each["state"] for each in result["findings"] if each["subject"].startswith("CANN")] == ["ok"] * 3


def test_doctor_says_how_to_get_a_compiler(tmp_path):
    environment = {"CXX": str(tmp_path / "absent"), "PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-m", "halo", "doctor"], env=environment, capture_output=True, text=True
    )

    assert done.returncode == 1 and "failed  simulator" in done.stdout and "CXX" in done.stdout
