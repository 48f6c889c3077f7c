import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import halo
from halo.backend_ascend import program as ir
from halo.lang.arguments import evaluate
from halo.lang.indexing import index, less, maximum, minimum, poly, select
from halo.lang.nodes import Const, Op, Read
from halo.sim.driver import Launch, run_launches
from tests.backend import kernels, programs
from tests.backend.programs import A, B, X, Y, copy, rows

i, j = halo.vars("i j")
AWKWARD_NAMES = [
    "new", "half", "main", "int", "NULL", "errno", "GM_ADDR", "PIPE_V", "AscendC", "Min", "core", "pipe",
    "ub", "x_gm", "x", "run_y", "__global__", "_", "9", "a b", "a-b", "a.b", "名前", "é", "*/", "a\nb",
    "end\\", "??/", '"',    "M_PI", "size_t", "z" * 300,
]  # fmt: skip


def stored(statements):
    """A program that leaves in row 0 of Y what `statements` put in a buffer."""
    buffer = rows("results")
    body = copy(buffer, 0, X, 0), *statements(buffer), copy(Y, 0, buffer, 0)
    return programs.compiled([ir.Scope((buffer,), body)])


def test_indices_round_down_and_do_not_wrap():
    a, b = poly(A) - 7, poly(B) - 3
    indices = [
        a // 4, a % 4, a // 3, a % 3, a // b, a % b, -a // 5, a * 2**40 // 2**38, a * 2**31 * b % 1001,
        minimum(a, b) // 2, maximum(a, -b) % 5, select(less(a, b), a, b * 3) // 2, poly(A) // (poly(B) + 1),
    ]  # fmt: skip
    names = [programs.Variable("named") for _ in indices]
    kernel = stored(
        lambda buffer: [
            statement
            for n, (name, value) in enumerate(zip(names, indices, strict=True))
            for statement in (ir.Let(name, value.node), ir.Store(Read(buffer, [index(n)]), name))
        ]
    )

    for sizes in itertools.product([0, 6, 7, 20], [0, 2, 3, 8]):
        expected = [evaluate(each.node, {A: sizes[0], B: sizes[1]}) for each in indices]
        assert list(programs.simulated(kernel, sizes)[0, : len(indices)]) == expected


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_values_wrap_as_numpy_does(dtype):
    operations = {
        "add": np.add, "sub": np.subtract, "mul": np.multiply, "floordiv": np.floor_divide, "mod": np.mod,
        "min": np.minimum, "and": np.bitwise_and, "xor": np.bitwise_xor,
        "shl": np.left_shift, "shr": np.right_shift,
    }  # fmt: skip
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    pairs = [(most, most), (least, -1), (-7, 2), (7, 0), (5, 31), (-5, 64)]

    def upper_half(node):
        return Op("cast", [Op("shr", (node, Const(np.iinfo(dtype).bits - 32, dtype)), dtype)], "int32")

    cases = list(itertools.product(operations, pairs))
    results = [Op(name, [Const(int(each), dtype) for each in pair], dtype) for name, pair in cases]
    mixed = [
        Op("xor", (upper_half(each), Op("cast", [each], "int32")), "int32") if dtype == "int64" else each
        for each in results
    ]
    kernel = stored(lambda buffer: [ir.Store(Read(buffer, [index(n)]), each) for n, each in enumerate(mixed)])

    with np.errstate(all="ignore"):
        exact = np.array([operations[name](*np.array(pair, dtype)) for name, pair in cases])
    expected = (exact ^ exact >> 32).astype("int32") if dtype == "int64" else exact
    np.testing.assert_array_equal(programs.simulated(kernel, (0, 0))[0, : len(cases)], expected)


def test_a_load_in_a_branch_that_is_not_taken_is_not_made():
    value = Read(X, [index(poly(A) * 10**6), index(0)])
    for _ in range(40):
        value = Op("add", (Op("mul", (value, value), "int32"), value), "int32")
    guarded = Op("where", (less(A, 1), value, index(-1)), "int32")
    kernel = stored(lambda buffer: [ir.Store(Read(buffer, [index(0)]), guarded)])

    expected = int(programs.memory()[X][0, 0])
    for _ in range(40):
        expected = (expected * expected + expected + 2**31) % 2**32 - 2**31
    assert [programs.simulated(kernel, (size, 0))[0, 0] for size in (0, 5)] == [expected, -1]
    assert len(kernel.source) < 10_000


def test_any_name_is_safe_for_an_input_a_stage_or_a_loop():
    inputs = [halo.Input(name, (3, 16), "float32") for name in AWKWARD_NAMES]
    row, total = halo.Var("for\\"), inputs[0]
    stages = []
    for name, x in zip(AWKWARD_NAMES[1:], inputs[1:], strict=True):
        stages.append(halo.Func(name, (3, 16)))
        stages[-1][row, j] = total[row, j] + x[row, j]
        total = stages[-1]
    s = halo.Schedule(total)
    s[total].vectorize(j)
    for stage in reversed(stages[:-1]):
        s[stage].compute_at(total, row).vectorize(j)
    arrays = {name: np.full((3, 16), 2**n % 1001, "float32") for n, name in enumerate(AWKWARD_NAMES)}

    np.testing.assert_array_equal(halo.build(total, s, auto=False)(**arrays), sum(arrays.values()))


def test_the_source_is_the_same_in_every_process():
    script = (
        "from tests.backend.kernels import *; print(rms_norm().source, gemm().source, long_rows().source)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script],
        env={**os.environ, "PYTHONHASHSEED": "7"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=True,
    )

    assert (
        printed.stdout
        == f"{kernels.rms_norm().source} {kernels.gemm().source} {kernels.long_rows().source}\n"
    )


def test_the_source_starts_with_a_memory_map_and_names_each_stage():
    source = kernels.rms_norm().source

    assert source.index("// Memory map") < source.index("inline void run_y")
    assert '// stage "ms": ms[i] = sum(' in source and '// stage "y": y[i, j] = ' in source
    assert max(map(len, source.splitlines())) <= 120


def test_an_entry_can_be_launched_from_what_the_source_says():
    kernel = kernels.choices()
    x, y = np.linspace(-1, 1, 5 * 64, dtype="float32").reshape(5, 64), np.zeros((5, 64), "float32")
    assert "void y_kernel(GM_ADDR x, GM_ADDR y, int64_t T)" in kernel.source
    assert "y_kernel  blocks: minimum(T, 2)" in kernel.source

    run_launches(kernel.source, [Launch("y_kernel", [x, y, np.int64(5)], blocks=2)])

    np.testing.assert_allclose(y, np.where(x > 0, 2 * x, np.exp(x)) + 1, rtol=1e-6)


def test_a_launch_is_called_after_its_output_and_an_index_after_its_subject():
    x = halo.Input("x", (halo.dim("T"), 8192), "float32")
    y = halo.Func("y", inplace=x)
    y[i, j] += 1
    source = halo.build(y).source

    assert re.findall(r"void (\w+_kernel)", source) == ["x_kernel"]  # The tensor's name in the source.
    names = re.findall(r"const (?:bool|int64_t) (\w+) =", source + kernels.gemm().source)
    assert names and not [each for each in names if re.fullmatch(r"(index|condition)\d*|.*_x\d+", each)]
