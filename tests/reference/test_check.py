"""The check passes what float32 code may compute, and fails what is slightly wrong. NumPy is the kernel."""

import numpy as np
import pytest

import halo
from benchmarks.workloads import WORKLOADS
from halo import ops
from halo.check import random_arguments, verify
from halo.lang.pipeline import Pipeline

N = halo.dim("N")
i, j = halo.vars("i j")


def check(outputs, kernel, args=None, **options):
    def quietly(**given):
        with np.errstate(all="ignore"):
            return kernel(**given)

    return verify(Pipeline.of(outputs), quietly, args or {}, **options)


def fails(outputs, kernel, args=None, match="differs", **options):
    with pytest.raises(halo.MismatchError, match=match):
        check(outputs, kernel, args, **options)


def serial_sum(x):
    return np.cumsum(x, -1, dtype="float32")[..., -1]


def row_sums(shape):
    return ops.reduce("sum", halo.Input("x", shape, "float32"), -1, name="y")


@pytest.mark.parametrize("data", ["random", "constant", "cancelling", "one large"])
@pytest.mark.parametrize("order", [serial_sum, lambda x: x.sum(1), lambda x: serial_sum(x[:, ::-1])])
def test_a_sum_may_run_in_any_order(data, order):
    x = np.random.default_rng(0).standard_normal((20, 20000), "float32")
    if data == "constant":
        x[:] = 0.1
    elif data == "cancelling":
        x[:, 10000:] = -(x[:, :10000] + 100)
        x[:, :10000] += 100
    elif data == "one large":
        x = np.abs(x) * np.float32(1e-8)
        x[:, 0] = 1
    assert check(row_sums(x.shape), lambda x: order(x), {"x": x}).elements == 20


def test_a_sum_that_loses_a_term_or_is_narrow_fails():
    fails(row_sums((20, 4096)), lambda x: x[:, :-1].sum(1))
    fails(row_sums((20, 4096)), lambda x: x.astype("float16").sum(1, dtype="float32") + np.float32(0.05))


def test_matrix_products():
    c = ops.matmul(halo.Input("a", (40, 2048), "float16"), halo.Input("b", (2048, 50), "float16"))

    def product(a, b):
        return a.astype("float32") @ b.astype("float32")

    check(c, lambda a, b: product(a, b).astype("float16"))
    fails(c, lambda a, b: product(a[:, 1:], b[1:]).astype("float16"))
    fails(
        c,
        lambda a, b: product(a[:, :9], b[:9]).astype("float16") + product(a[:, 9:], b[9:]).astype("float16"),
    )


def test_one_unit_in_the_last_place_fails_where_rounding_is_certain():
    y = ops.elementwise(lambda e: e * 3, halo.Input("x", (1000,), "float16"), name="y")

    def kernel(x):
        result = x * np.float16(3)
        result[617] = np.nextafter(result[617], np.float16(9))
        return result

    fails(y, kernel, match=r'(?s)"y" differs .* 1 of 1,000 .*y\[617\] is')


def test_values_on_a_rounding_boundary_may_go_either_way():
    q = ops.elementwise(lambda e: halo.floor(e / 10 * 10), halo.Input("x", (5000,), "float32"), dtype="int32")
    args = {"x": np.arange(5000, dtype="float32") + np.float32(0.5) * (np.arange(5000) % 2).astype("float32")}
    ten = np.float32(10)
    check(q, lambda x: np.floor(x / ten * ten).astype("int32"), args)
    fails(q, lambda x: np.ceil(x).astype("int32"), args)


def test_a_close_comparison_may_choose_either_branch():
    x, total = halo.Input("x", (500, 3), "float32"), halo.Func("total", (500,))
    total[i] = halo.where(x[i, 0] + x[i, 1] - x[i, 2] > 0, 100, -100)
    data = np.random.default_rng(0).standard_normal((500, 3), "float32")
    data[:250, 2] = data[:250, 0] + data[:250, 1]

    def kernel(x):
        return np.where(x[:, 0] + x[:, 1] - x[:, 2] > 0, 100, -100).astype("int32")

    assert check(total, kernel, {"x": data}).unequal > 0
    fails(total, lambda x: -kernel(x), {"x": data})


def test_argmax_may_differ_on_near_ties_and_so_may_what_it_selects():
    x, table = halo.Input("x", (200, 2, 64), "float32"), halo.Input("table", (2, 3), "float32")
    y = ops.embedding(table, ops.argmax(ops.reduce("sum", x, -1)))
    data = np.random.default_rng(0).standard_normal((200, 2, 64), "float32")
    data[:100, 1] = data[:100, 0, ::-1]
    assert check(y, lambda x, table: table[serial_sum(x).argmax(1)], {"x": data}).unequal > 0
    fails(y, lambda x, table: table[serial_sum(x).argmin(1)], {"x": data})


def test_argmax_must_take_the_lowest_of_exact_ties():
    y, args = ops.argmax(halo.Input("x", (1, 4), "float16")), {"x": np.float16([[0, 5, 1, 5]])}
    fails(y, lambda x: np.int32([3]), args)


def test_cancellation_and_overflow_are_allowed_for():
    x, r = halo.Input("x", (50, 256), "float32", range=(1000, 1000.01)), halo.RVar("r", 256)
    y = ops.compute(
        "y", (50,), lambda i: halo.sqrt(halo.sum(x[i, r] ** 2, r) / 256 - (halo.sum(x[i, r], r) / 256) ** 2)
    )
    check(y, lambda x: np.sqrt((x * x).mean(1) - x.mean(1) ** 2))
    z = ops.elementwise(
        lambda e: halo.exp(e) / halo.exp(e - 1), halo.Input("x", (50,), "float32", range=(80, 100))
    )
    check(z, lambda x: np.exp(x) / np.exp(x - 1))


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 0])
def test_special_values_must_match(wrong):
    y = ops.elementwise(halo.log, halo.Input("x", (3,), "float32"))
    args = {"x": np.float32([0, -1, 2])}
    check(y, lambda x: np.log(x), args)
    for place in (0, 2) if np.isnan(wrong) else (0, 1, 2):
        fails(y, lambda x, place=place: np.where(np.arange(3) == place, np.float32(wrong), np.log(x)), args)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_deep_network_is_still_checked(dtype):
    weights = (np.random.default_rng(0).standard_normal((12, 128, 128)) / 8).astype(dtype)
    y = halo.Input("x", (16, 128), dtype)
    for layer in weights:
        y = ops.relu(ops.matmul(y, halo.Constant("w", layer)))

    def network(x, terms=128):
        for layer in weights.astype("float32"):
            x = np.maximum(x[:, :terms].astype("float32") @ layer[:terms], 0).astype(dtype)
        return x

    check(y, network)
    fails(y, lambda x: network(x, 127))
    fails(y, lambda x: network(x) * np.dtype(dtype).type(1.03))


def test_a_scatter_may_add_in_any_order():
    def kernel(ids, dy, T):
        total = np.zeros((23, 211), "float32")
        np.add.at(total, ids[::-1], dy[::-1])
        return total

    case = WORKLOADS["embedding_backward"].small()
    assert check(case.outputs, kernel, case.arguments()).unequal > 0
    fails(case.outputs, lambda ids, dy, T: kernel(ids[1:], dy[1:], T), case.arguments())


@pytest.mark.parametrize(
    "name", sorted({workload.row: name for name, workload in WORKLOADS.items()}.values())
)
def test_a_small_error_in_any_workload_fails(name):
    case = WORKLOADS[name].small()
    args = random_arguments(Pipeline.of(case.outputs), case.arguments())
    first, *others = halo.reference(case.outputs, **args)
    error = {"float32": 2e-4, "float16": -2e-3, "bfloat16": 1.6e-2}.get(first.dtype.name)
    wrong = first.astype("float64") * (1 + error) if error else first + 2
    fails(case.outputs, lambda **_: [wrong.astype(first.dtype), *others], args)


def test_an_input_that_is_overwritten_is_copied_first():
    y, data = halo.Func("y", inplace=halo.Input("x", (5,), "int32")), np.arange(5, dtype="int32")
    y[i] += 1
    check(y, lambda x: np.add(x, 1, out=x), {"x": data})
    assert data.tolist() == [0, 1, 2, 3, 4]


def test_edges_find_faults_at_special_values_and_sizes():
    y = ops.relu(halo.Input("x", (N,), "float32"))
    assert check(y, lambda x, N: np.maximum(x, 0), edges=True).runs > 10
    for kernel, message in [
        (lambda x, N: np.fmax(x, 0), "should be nan"),
        (lambda x, N: np.maximum(x, 0) + (N % 64 == 1), "N = 1"),
    ]:
        check(y, kernel, {"N": 100})
        fails(y, kernel, {"N": 100}, edges=True, match=message)


def test_edges_vary_the_sizes_that_no_array_fixes():
    x, gain, seen = halo.Input("x", (N,), "float32"), halo.Param("gain", "float32"), set()
    y = ops.compute("y", (N, halo.dim("M")), lambda i, j: x[i] * gain)

    def kernel(x, gain, N, M):
        seen.add((N, M))
        return np.repeat(x[:, None] * np.float32(gain), M, 1)

    check(y, kernel, {"x": np.ones(5, "float32"), "gain": 2}, edges=True)
    assert {(5, 0), (5, 257)} < seen
    with pytest.raises(halo.ArgumentError, match='no argument named "gian"'):
        check(y, kernel, {"gian": 2}, edges=True)
    with pytest.raises(halo.ArgumentError, match="do not settle"):
        check(y, kernel, edges=True, standard="mixed")


@pytest.mark.parametrize("standard", ["relative", "mixed", "cann-bench"])
def test_standards_pass_accurate_results_and_fail_a_cancelling_algorithm(standard):
    x = halo.Input("x", (1000,), "float32", range=(0, 1))
    assert standard in str(check(ops.elementwise(halo.exp, x), lambda x: np.exp(x), standard=standard))
    y = ops.elementwise(lambda e: (e + 4096) * 3 - 12288, x)
    fails(
        y,
        lambda x: (x + 4096) * 3 - 12288,
        standard="mixed" if standard == "cann-bench" else standard,
        match="fails",
    )


def test_cann_bench_forgives_what_a_cpu_gets_wrong_too():
    y = ops.elementwise(lambda e: (e + 4096) * 3 - 12288, halo.Input("x", (1000,), "float32", range=(0, 1)))
    assert "bad elements" in str(check(y, lambda x: (x + 4096) * 3 - 12288, standard="cann-bench"))


def test_a_mismatch_names_the_first_stage_that_differs():
    x = halo.Input("x", (9,), "float32")

    def chain(function):
        first = ops.elementwise(lambda e: e + 1, x, name="first")
        second = ops.elementwise(function, first, name="second")
        return ops.elementwise(lambda e: e * 2, ops.relu(second, name="third"), name="last")

    faulty = {"first": lambda x: x + 1, "second": lambda x: x + 1, "third": lambda x: np.maximum(x + 1, 0)}
    fails(
        chain(halo.tanh),
        lambda x: faulty["third"](x) * 2,
        build=lambda probe: faulty[probe.name.removesuffix("_copy")],
        match=r'first stage seen to differ is "second" .*tanh\(first\[i\]\)',
    )


def test_random_inputs_are_seeded_and_in_range():
    table, ids = halo.Input("table", (N, 4), "bfloat16", range=(1, 1.02)), halo.Input("ids", (500,), "int64")
    pipeline = Pipeline.of(ops.embedding(table, ids))
    args = random_arguments(pipeline, {"N": 7})
    assert set(args["ids"]) == set(range(7))
    assert set(args["table"].astype("float64").flat) == {1, 1.0078125, 1.015625}
    assert np.array_equal(args["ids"], random_arguments(pipeline, {"table": args["table"]})["ids"])
    assert not np.array_equal(args["ids"], random_arguments(pipeline, {"N": 7}, seed=1)["ids"])


def test_a_stage_is_probed_with_only_the_inputs_that_it_reads():
    first = ops.relu(halo.Input("x", (9,), "float32"), name="first")
    y = ops.elementwise(lambda a, b: a + b, first, halo.Input("z", (9,), "float32"))
    fails(
        y, lambda x, z: x + z, build=lambda probe: lambda x: x, match='first stage seen to differ is "first"'
    )


def test_an_approximate_function_may_miss_an_exact_result():
    y = ops.elementwise(lambda e: halo.ceil(3**e), halo.Input("x", (1,), "float32"))
    check(y, lambda x: np.float32([82]), {"x": np.float32([4])})
    fails(y, lambda x: np.float32([83]), {"x": np.float32([4])})


@pytest.mark.parametrize("terms", [[1e30, 1e30, 1e-30, 1e-30], [1e-30, 3e-14, 1e30, 1e5], [1e30, 1e30, 0, 2]])
def test_a_product_may_leave_the_range_of_float32_on_its_way(terms):
    x, r = halo.Input("x", (4,), "float32"), halo.RVar("r", 4)
    y = halo.Func("y", ())
    y[()] = halo.prod(x[r], r)

    def in_order(x):
        with np.errstate(all="ignore"):
            return np.asarray(np.cumprod(x)[-1])

    assert verify(Pipeline.of(y), in_order, {"x": np.float32(terms)}).unequal == 1
    with pytest.raises(halo.MismatchError):
        verify(
            Pipeline.of(y), lambda x: in_order(x) * np.float32(1.001), {"x": np.float32([1e30, 3, 1e-30, 5])}
        )


def test_a_long_product_near_one_is_still_judged():
    x, r = halo.Input("x", (4096,), "float32"), halo.RVar("r", 4096)
    y = halo.Func("y", ())
    y[()] = halo.prod(x[r], r)
    values = np.exp(np.random.default_rng(0).normal(0, 0.1, 4096)).astype("float32")
    check(y, lambda x: np.asarray(x.prod()), {"x": values})
    with pytest.raises(halo.MismatchError):
        check(y, lambda x: np.asarray(x.prod() * np.float32(1.001)), {"x": values})


def test_a_masked_start_does_not_loosen_a_tuple_reduction():
    x, r = halo.Input("x", (131072,), "float32"), halo.RVar("r", 131072)
    y = halo.Func("y", ())
    y[()] = halo.reduce(lambda a, b: (a[0] + b[0],), (0.0,), (x[r],), r)[0]
    values = np.random.default_rng(0).random(131072, "float32")
    values[:256] = 0.5
    with pytest.raises(halo.MismatchError):
        check(y, lambda x: np.asarray(x.sum() * np.float32(1.002)), {"x": values})


def test_a_sum_by_reduce_may_cancel_in_any_order():
    x, r = halo.Input("x", (500, 9), "float32"), halo.RVar("r", 9)
    y = halo.Func("y", (500,))
    y[i] = halo.reduce(lambda a, b: (a[0] + b[0],), (0.0,), (x[i, r],), r)[0]
    check(y, lambda x: np.cumsum(x, axis=1)[:, -1])
    with pytest.raises(halo.MismatchError):
        check(y, lambda x: x.sum(axis=1) + np.float32(2e-5))


def test_a_sum_by_reduce_may_drift_as_any_sum_does():
    x, r = halo.Input("x", (200, 2000), "float32"), halo.RVar("r", 2000)
    y = halo.Func("y", (200,))
    y[i] = halo.reduce(lambda a, b: (a[0] + b[0],), (0.0,), (x[i, r],), r)[0]
    # The terms of a row share their low bits, so its roundings fall one way.
    random = np.random.default_rng(0)
    values = np.float32(random.integers(0, 512, x.shape) / 256 + random.random((200, 1)))
    check(y, lambda x: serial_sum(x), {"x": values})


@pytest.mark.parametrize("option", [{"seed": -1}, {"seed": "one"}, {"standard": 3}])
def test_a_bad_option_is_named(option):
    with pytest.raises(halo.ArgumentError, match=next(iter(option))):
        check(row_sums((2, 2)), lambda x: x.sum(1), **option)
