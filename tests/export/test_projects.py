import importlib.util
import itertools
import json
import shutil
import sys

import numpy as np
import pytest

import halo
from halo.backend_ascend import host
from tests.export import device
from tests.export.device import compiled_program

needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
BFLOAT16 = "27"  # Its number in CANN.
LAYERS = {"M": 40, "int": 21}


@pytest.mark.parametrize("kind", ["torch", "direct", "aclnn"])
def test_a_project_has_the_kernel_unchanged_and_turns_automatic_synchronisation_off(norm, tmp_path, kind):
    norm.export(tmp_path, kind)

    texts = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".bin"]
    assert texts.count(norm.source.encode()) == 1
    assert any(b"--cce-auto-sync=off" in text for text in texts if text != norm.source.encode())
    assert not any(b"import halo" in text or str(tmp_path).encode() in text for text in texts)


@needs_cmake
def test_a_direct_project_launches_in_order_and_its_test_can_fail(layers, tmp_path):
    layers.export(tmp_path, "direct", example=LAYERS)
    device.build(tmp_path)

    code, printed, launches = device.run([tmp_path / "build" / "test_main"], layers, LAYERS)

    assert code == 0 and "PASSED" in printed and "measured" in printed and "simulated" in printed
    assert [blocks for _, blocks in launches] == [2, 21, 21, 21, 1, 1]

    wrong = np.fromfile(tmp_path / "data" / "main_.low.bin", "float32")
    wrong[5] += 1
    wrong.tofile(tmp_path / "data" / "main_.low.bin")
    code, printed, _ = device.run([tmp_path / "build" / "test_main"], layers, LAYERS)
    assert code == 1 and "element 5" in printed


@needs_cmake
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_a_torch_project_runs_and_can_be_traced(layers, tmp_path):
    layers.export(tmp_path, "torch", example=LAYERS)
    env = {"PYTHONPATH": ":".join([str(device.DOUBLE), str(tmp_path), *sys.path])}
    device.build(tmp_path, f"-DPython3_EXECUTABLE={sys.executable}", env=env)
    script = (
        "import pytest, torch, main_op, test_main\n"
        "test_main.test_example()\n"
        "args = test_main.example()\n"
        "traced = torch.compile(main_op.run, backend='aot_eager', fullgraph=True, dynamic=True)(**args)\n"
        "assert all(map(torch.equal, traced, main_op.run(**test_main.example())))\n"
        "pytest.raises(TypeError, main_op.run, *args.values()).match('positional')\n"
        "x = args.pop('new_')\n"
        "pytest.raises(ValueError, main_op.run, x[:, :5], **args).match('new_ must have')\n"
        "pytest.raises(TypeError, main_op.run, x.float(), **args).match('float16')\n"
        "pytest.raises(ValueError, main_op.run, x.requires_grad_(), **args).match('private format')\n"
    )

    code, printed, _ = device.run([sys.executable, "-c", script], layers, LAYERS, env)

    assert code == 0 and "measured" in printed, printed


@pytest.mark.parametrize("name", ["norm", "layers"])
def test_the_tiling_function_in_cpp_agrees_with_python(name, request, tmp_path):
    kernel = request.getfixturevalue(name)
    kernel.export(tmp_path, "direct")
    sizes, stem = kernel._compiled.program.sizes, {"norm": "y", "layers": "main"}[name]
    fields = [f"t.{size.name.replace('int', 'int_')}" for size in sizes]
    probe = compiled_program(
        tmp_path,
        f"""#include <iostream>
        #include "tiling.h"
        int main() {{
            for ({stem}_op::Tiling t = {{}}; std::cin >> {" >> ".join(fields)}; t = {{}}) {{
                if ({stem}_op::ComputeTiling(t).empty()) {{
                    std::cout << t.variant << ' ' << t.workspaceBytes;
                    for (auto blocks : t.blocks) std::cout << ' ' << blocks;
                    for (auto offset : t.offsets) std::cout << ' ' << offset;
                }}
                std::cout << '\\n';
            }}
        }}""",
    )
    cases = list(
        itertools.product([*range(20), 47, 48, 49, 383, 384, 385, 10**6, 2**31 - 2], repeat=len(sizes))
    )

    answers = probe("\n".join(" ".join(map(str, case)) for case in cases)).splitlines()

    for case, answer in zip(cases, answers, strict=True):
        values = dict(zip(sizes, case, strict=True))
        try:
            kernel._bounds.check(values)
        except halo.BoundsError:
            assert not answer
            continue
        tiling = host.tile(kernel._compiled.plans, values)
        expected = [tiling.variant, tiling.workspace_bytes, *tiling.blocks, *(tiling.offsets[:-1] or [0])]
        assert list(map(int, answer.split())) == expected


def test_the_host_rounds_a_narrow_parameter_as_numpy_does(norm, tmp_path):
    norm.export(tmp_path, "direct")
    probe = compiled_program(
        tmp_path,
        """#include <cstdio>
        #include "tiling.h"
        int main() {
            for (y_op::Tiling t = {}; std::scanf("%a", &t.eps) == 1; std::printf("%a\\n", t.eps)) {
                y_op::ComputeTiling(t);
            }
        }""",
    )
    numbers = np.float32(
        [0, 1e-6, -3e-8, 2.9e-8, 2049, 2051, 65519, 65520, -1e30, np.inf, *np.geomspace(1e-9, 1e5, 200)]
    )

    rounded = [float.fromhex(word) for word in probe(" ".join(float(each).hex() for each in numbers)).split()]

    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(rounded, numbers.astype("float16"))


def test_an_operator_project_names_its_files_and_entry_after_its_prototype(norm, tmp_path):
    norm.export(tmp_path, "aclnn")

    (prototype,) = json.loads((tmp_path / "y_custom.json").read_text())
    assert prototype["op"] == "YCustom"
    assert [each["name"] for part in ("input_desc", "output_desc", "attr") for each in prototype[part]] == [
        "x",
        "y",
        "eps",
    ]
    assert "OP_ADD(YCustom)" in (tmp_path / "op_host" / "y_custom.cpp").read_text()


@pytest.fixture(scope="module")
def operator(norm, tmp_path_factory):
    """The folder, and a call of the operator's host code as CANN makes it, which gives what that decided."""
    folder = norm.export(tmp_path_factory.mktemp("operator"), "aclnn")
    probe = compiled_program(
        folder,
        """#include "op_host/y_custom.cpp"
        int main() {
            const float eps = 0.5f;
            long rows, width;
            if (std::scanf("%ld %ld", &rows, &width) != 2) return 1;
            gert::Context c = {{{{rows, width}}}, {{}}, {{&eps}}, {ge::DT_FLOAT}, {}, 0, 0, 0};
            if (ops::registered.inferShape(&c) || ops::registered.inferType(&c)) return 0;
            std::printf("%ld %ld %d ", c.outputs[0].GetDim(0), c.outputs[0].GetDim(1), c.types[0]);
            if (ops::registered.tile(&c)) return 0;
            std::printf("%zu %lu %u ", c.workspace, c.key, c.blocks);
            for (uint8_t byte : c.tiling) std::printf("%02x", byte);
        }""",
        f"-I{device.DOUBLE / 'include'}",
    )
    return folder, lambda rows, width: probe(f"{rows} {width}").split()


def test_an_operators_host_refuses_a_wrong_shape_and_passes_an_unknown_extent_on(operator):
    _, host_call = operator
    assert host_call(3, 99) == []
    assert host_call(-1, 100) == ["-1", "100", BFLOAT16]


@pytest.mark.parametrize("rows", [0, 3, 37])
def test_an_operators_entry_runs_the_variant_that_the_tiling_chose(operator, rows):
    folder, host_call = operator
    *inferred, workspace, variant, blocks, tiling = host_call(rows, 100)
    assert inferred == [str(rows), "100", BFLOAT16] and int(workspace) == 16 << 20
    entry = folder / "op_kernel" / "y_custom.cpp"
    x = np.random.default_rng(0).normal(size=(rows, 100)).astype("bfloat16")
    y, data = np.zeros_like(x), np.frombuffer(bytes.fromhex(tiling), np.uint8)

    halo.sim.run(
        entry,
        "y_custom",
        [x, y, None, data],
        blocks=int(blocks),
        auto_sync=False,
        tiling_key=int(variant),
    )

    wide = x.astype("float64")
    np.testing.assert_allclose(
        y.astype("float64"), wide / np.sqrt((wide**2).mean(1, keepdims=True) + 0.5), rtol=2**-7
    )


def test_an_operator_refuses_an_attribute_that_would_wrap_and_keeps_names_apart(tmp_path):
    x, other, third = (halo.Input(name, (8,), "float32") for name in ("x", "x_ref", "run_y"))
    y, i = halo.Func("y", inplace=x), halo.Var("i")
    y[i] += other[i] * third[i] + halo.Param("YTiling", "int32")
    halo.build(y).export(tmp_path, "aclnn")
    probe = compiled_program(
        tmp_path,
        """#include "op_host/y_custom.cpp"
        int main() {
            for (int64_t n; std::scanf("%ld", &n) == 1; std::printf("\\n")) {
                gert::Context c = {{{{8}}, {{8}}, {{8}}}, {{{8}}}, {{&n}}, {}, {}, 0, 0, 0};
                if (ops::registered.tile(&c) == 0) for (uint8_t byte : c.tiling) std::printf("%02x", byte);
            }
        }""",
        f"-I{device.DOUBLE / 'include'}",
    )
    accepted, refused = probe(f"5 {2**32 + 5}").splitlines()
    arrays, tiling = [np.full(8, n, "float32") for n in (1, 2, 3)], bytearray.fromhex(accepted)

    entry = tmp_path / "op_kernel" / "y_custom.cpp"
    halo.sim.run(entry, "y_custom", [*arrays, arrays[0], None, np.frombuffer(tiling, np.uint8)], blocks=1)

    assert arrays[0].tolist() == [12] * 8 and not refused


def test_an_example_may_give_some_sizes_by_an_array_or_a_symbol(tmp_path):
    N, M = halo.dims("N M")
    x = halo.Input("x", (N,), "float32")
    kernel = halo.build(halo.ops.compute("y", (M, N), lambda i, j: x[j]))

    for example, sizes in (({"x": np.ones(5, "float32")}, "N = 5, M = 37"), ({M: 3}, "N = 37, M = 3")):
        assert sizes in (kernel.export(tmp_path, example=example) / "README.md").read_text()
    with pytest.raises(halo.ArgumentError, match="maps names to values"):
        kernel.export(tmp_path, example=[5, 3])


def test_an_operator_of_several_launches_is_refused_with_the_reason(layers, tmp_path):
    with pytest.raises(halo.UnsupportedError, match="one launch, and this kernel has 6"):
        layers.export(tmp_path / "op", "aclnn")
    assert not (tmp_path / "op").exists()


def test_a_mistyped_kind_gets_a_suggestion(norm, tmp_path):
    with pytest.raises(halo.ArgumentError, match='Did you mean "torch"'):
        norm.export(tmp_path, "pytorch")
