"""Elementwise workloads."""

import math

import halo
from halo import ops

from .catalogue import inputs, workload

N, T = halo.dims("N T")


@workload("W01", "fixed", shape=(8, 2048), small=dict(shape=(3, 211)))
@workload("W01", N=2**24, small=dict(N=16385))
def sinh(shape=(N,)):
    x = halo.Input("x", shape, "float16")
    return ops.elementwise(lambda e: (halo.expm1(e) - halo.expm1(-e)) / 2, x, name="y")


@workload("W02", shape=(32, 16, 56, 56, 16), dtype="float32", small=dict(shape=(2, 3, 5, 7, 16)))
@workload("W02", "float16", shape=(32, 128, 7, 7, 16), dtype="float16", small=dict(shape=(3, 5, 7, 7, 16)))
def add(shape, dtype):
    return ops.elementwise(lambda x, y: x + y, *inputs("x y", shape, dtype), name="z")


@workload("W03", shape=(32, 16, 14, 14, 16), dtype="float16", small=dict(shape=(2, 3, 5, 7, 16)))
def relu(shape, dtype):
    return ops.relu(halo.Input("x", shape, dtype), name="y")


@workload("W03", shape=(32, 16, 14, 14, 16), dtype="float32", small=dict(shape=(2, 3, 5, 7, 16)))
def relu_gradient(shape, dtype):
    return ops.elementwise(lambda x, dy: halo.where(x > 0, dy, 0), *inputs("x dy", shape, dtype), name="dx")


@workload("W04", "to_float16", source="float32", target="float16", N=2**26, small=dict(N=4099))
@workload("W04", "from_bfloat16", source="bfloat16", target="float32", N=2**26, small=dict(N=4099))
@workload("W04", "from_int32", source="int32", target="float16", N=2**26, small=dict(N=4099))
@workload("W04", "to_int8", source="float32", target="int8", N=2**26, small=dict(N=4099))
def cast(source, target):
    x = halo.Input("x", (N,), source, range=(-70000, 70000) if source == "int32" else (-200, 200))
    return ops.elementwise(lambda e: e, x, dtype=target, name="y")


@workload("W05", shape=(1280,), depth=30522, dtype="float32", small=dict(shape=(13,), depth=301))
@workload("W05", "two", shape=(8192,), depth=2, dtype="float32", small=dict(shape=(301,)))
@workload("W05", "six", shape=(8, 8732), depth=6, dtype="int32", small=dict(shape=(3, 101)))
def one_hot(shape, depth, dtype):
    return ops.one_hot(halo.Input("ids", shape, "int32", range=(0, depth)), depth, dtype, name="y")


@workload("W17", small={})
def loss_scale():
    p, q = inputs("p q", (1,), "bool")
    s, state = inputs("s state", (1,), "float32", range=(0.5, 4))
    a = ops.compute("a", (1,), lambda i: halo.where(p[i], halo.maximum(0.5 * s[i], 1), s[i]))
    new_state, i = halo.Func("new_state", inplace=state), halo.Var("i")
    new_state[i] = halo.where(q[i], 2 * a[i], a[i])
    return a, new_state


@workload("W23", width=28672, dtype="bfloat16", T=2048, small=dict(width=192, T=13))
@workload("W23", "unaligned", width=8194, dtype="float16", T=2048, small=dict(width=202, T=13))
def swiglu(width, dtype):
    return ops.swiglu(halo.Input("x", (T, width), dtype), name="y")


@workload("W25", shape=(8192, 4096), dtype="float16", approximate=False, small=dict(shape=(13, 211)))
@workload("W25", "tanh", shape=(1537, 769), dtype="float32", approximate=True, small=dict(shape=(13, 211)))
def gelu(shape, dtype, approximate):
    return ops.gelu(halo.Input("x", shape, dtype), approximate=approximate, name="y")


@workload("W25", shape=(8192, 4096), dtype="bfloat16", small=dict(shape=(13, 211)))
def gelu_gradient(shape, dtype):
    def gradient(x, dy):
        density = halo.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5
        return dy * (0.5 * (1 + halo.erf(x * math.sqrt(0.5))) + x * density)

    return ops.elementwise(gradient, *inputs("x dy", shape, dtype), name="dx")


@workload("W57", N=31254528, lr=1e-3, b1=0.9, b2=0.999, eps=1e-8, wd=0.01, step=7, small=dict(N=4099))
def adamw():
    p, m = inputs("p m", (N,), "float32")
    v, g = halo.Input("v", (N,), "float32", range=(0, 1)), halo.Input("g", (N,), "bfloat16")
    lr, b1, b2, eps, wd, step = (
        halo.Param(name, "float32") for name in ("lr", "b1", "b2", "eps", "wd", "step")
    )
    new_p, new_m, new_v = (halo.Func(f"new_{old.name}", inplace=old) for old in (p, m, v))
    i = halo.Var("i")
    new_m[i] = b1 * m[i] + (1 - b1) * g[i]
    new_v[i] = b2 * v[i] + (1 - b2) * g[i] * g[i]
    new_p[i] -= lr * (new_m[i] / (1 - b1**step) / (halo.sqrt(new_v[i] / (1 - b2**step)) + eps) + wd * p[i])
    return new_p, new_m, new_v
