"""The exported host refuses just the sizes at which an access would leave its tensor."""

import itertools

import numpy as np
import pytest

import halo
from benchmarks.networks.builder import Builder
from tests.export.device import compiled_program

N, M = halo.dims("N M")
i, j = halo.vars("i j")

# An index, and the condition under which it is read, for `i` and `j` below N and a tensor of length M.
ACCESSES = {
    "box": lambda i, j, n, m: (i + 2 * j, True),
    "guarded": lambda i, j, n, m: (i + 3, 2 * i < n - 2),
    "triangle": lambda i, j, n, m: (2 * i - j, (j <= i) & (i + j < 9)),
    "quotient": lambda i, j, n, m: (i // 3 + j % 4, j != i),
    "product": lambda i, j, n, m: ((i * n + j) // m, m > j),
    "square": lambda i, j, n, m: (i * (n - i), True),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    """One program has the checks of all the kernels."""
    folder, x = tmp_path_factory.mktemp("checks"), halo.Input("x", (M,), "float32")
    for name, access in ACCESSES.items():
        position, condition = access(i, j, N, M)
        y = halo.Func(name, (N, N))
        y[i, j] = halo.where(condition, x[position], 0)
        with pytest.warns(halo.PerformanceWarning):
            halo.build(y, auto=False).export(folder / name, "direct", example={"N": 2, "M": 40})
    probe = compiled_program(
        folder,
        "".join(f'#include "{name}/tiling.h"\n' for name in ACCESSES)
        + f"""#include <iostream>
        template <typename T> void Try(std::string (*tile)(T&), int64_t n, int64_t m) {{
            T t = {{}};
            t.N = n, t.M = m;
            std::cout << !tile(t).empty();
        }}
        int main() {{
            for (int64_t n, m; std::cin >> n >> m; std::cout << '\\n') {{
                {"".join(f"Try({name}_op::ComputeTiling, n, m);" for name in ACCESSES)}
            }}
        }}""",
    )
    return lambda cases: probe("\n".join(f"{n} {m}" for n, m in cases)).split()


def test_the_checks_agree_with_trying_every_element(refusals):
    cases = list(itertools.product(range(13), range(1, 40))) * 2  # The second time, from memory.
    for (n, m), answer in zip(cases, refusals(cases), strict=True):
        for name, refused in zip(ACCESSES, answer, strict=True):
            position, condition = ACCESSES[name](*np.indices((n, n)), n, m)
            assert np.any(condition & ((position < 0) | (position >= m))) == int(refused), (name, n, m)


def test_a_guard_is_followed_exactly_at_any_size(refusals):
    guarded = list(ACCESSES).index("guarded")
    assert [each[guarded] for each in refusals([(10**9, 500_000_001), (10**9, 500_000_002)])] == ["1", "0"]


def test_what_a_model_was_read_for_is_checked_too(tmp_path):
    g = Builder()
    model = g.model(g.Relu(g.Reshape(g.input("x", ["N"]), [-1, 2])))
    halo.build(halo.from_onnx(model)).export(tmp_path, "direct")
    assert "Reshape_1" in (tmp_path / "tiling.h").read_text()
