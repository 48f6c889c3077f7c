"""Subgraphs as a graph compiler hands them over: one `Func` for each operator."""

import halo
from benchmarks.workloads import Case
from halo import ops

SUBGRAPHS = {}
op = ops.elementwise


def subgraph(define):
    def case():
        outputs = define()
        return Case(outputs if isinstance(outputs, list) else [outputs], {}, dict)

    SUBGRAPHS[define.__name__] = case
    return define


def tensor(name, *shape, dtype="float16"):
    return halo.Input(name, shape, dtype)


def add(a, b):
    return op(lambda a, b: a + b, a, b)


def subtract(a, b):
    return op(lambda a, b: a - b, a, b)


def multiply(a, b):
    return op(lambda a, b: a * b, a, b)


def divide(a, b):
    return op(lambda a, b: a / b, a, b)


def scaled(a, factor):
    return op(lambda a: a * factor, a)


def shifted(a, term):
    return op(lambda a: a + term, a)


def along_rows(kind, a):
    return ops.reduce(kind, a, -1, keepdims=True)


@subgraph
def gelu():
    x = tensor("x", 4096, 3072)
    inner = scaled(add(x, scaled(multiply(multiply(x, x), x), 0.044715)), 0.7978846)
    return scaled(multiply(x, shifted(op(halo.tanh, inner), 1)), 0.5)


@subgraph
def mish():
    x = tensor("x", 32, 64, 56, 56)
    return multiply(x, op(halo.tanh, op(halo.log, shifted(op(halo.exp, x), 1))))


@subgraph
def swiglu():
    gate, up = tensor("gate", 1024, 11008), tensor("up", 1024, 11008)
    return multiply(multiply(gate, op(halo.sigmoid, gate)), up)


@subgraph
def masked_softmax():
    scores = add(scaled(tensor("x", 32, 12, 128, 128), 0.125), tensor("mask", 32, 1, 1, 128))
    e = op(halo.exp, subtract(scores, along_rows("max", scores)))
    return divide(e, along_rows("sum", e))


@subgraph
def residual_layer_norm():
    x = add(add(tensor("x", 4096, 1024), tensor("bias", 1024)), tensor("residual", 4096, 1024))
    centred = subtract(x, scaled(along_rows("sum", x), 1 / 1024))
    variance = scaled(along_rows("sum", multiply(centred, centred)), 1 / 1024)
    normal = multiply(centred, op(halo.rsqrt, shifted(variance, 1e-5)))
    return add(multiply(normal, tensor("gain", 1024)), tensor("offset", 1024))


@subgraph
def rms_norm_of_one_token():
    x = tensor("x", 1, 4096, dtype="float32")
    scale = op(halo.rsqrt, shifted(scaled(along_rows("sum", multiply(x, x)), 1 / 4096), 1e-6))
    return multiply(multiply(x, scale), tensor("gain", 4096, dtype="float32"))


@subgraph
def batch_norm_add_relu():
    x, residual = (tensor(name, 32, 256, 28, 28) for name in ("x", "residual"))
    mean, variance, gain, offset = (
        tensor(name, 256, 1, 1) for name in ("mean", "variance", "gain", "offset")
    )
    normal = divide(subtract(x, mean), op(halo.sqrt, shifted(variance, 1e-5)))
    return op(lambda a: halo.maximum(a, 0), add(add(multiply(normal, gain), offset), residual))


@subgraph
def adam():
    p, m, v, g = (tensor(name, 1024, 4096, dtype="float32") for name in "pmvg")
    m = add(scaled(m, 0.9), scaled(g, 0.1))
    v = add(scaled(v, 0.999), scaled(multiply(g, g), 0.001))
    step = add(divide(m, shifted(op(halo.sqrt, v), 1e-8)), scaled(p, 0.01))
    return [subtract(p, scaled(step, 1e-3)), m, v]


@subgraph
def clip_by_norm():
    g = tensor("g", 768, 3072, dtype="float32")
    norm = op(halo.sqrt, ops.reduce("sum", multiply(g, g), keepdims=True))
    return divide(g, op(lambda a: halo.maximum(a, 1), norm))


@subgraph
def softmax_gradient():
    y, dy = tensor("y", 32, 12, 128, 128), tensor("dy", 32, 12, 128, 128)
    return scaled(multiply(subtract(dy, along_rows("sum", multiply(y, dy))), y), 0.125)


def one_launch_each(case):
    """Every operator stored, each with its automatic tiling."""
    schedule = halo.Schedule(case.outputs)
    for stage in schedule.stages:
        stage.compute_root()
    return halo.build(case.outputs, schedule)
