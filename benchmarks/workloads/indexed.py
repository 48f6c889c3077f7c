"""Workloads whose addresses come from data: gathers and scatters."""

import numpy as np

import halo
from halo import ops

from .catalogue import inputs, offsets, workload

B, L, P, T = halo.dims("B L P T")


def slots(random, T, P, page, **_):
    return {"slot": np.where(np.arange(T) % 7 == 3, -1, random.permutation(P * page)[:T]).astype("int32")}


@workload(
    "W29", heads=8, page=128, dtype="bfloat16", T=4096, P=256, data=slots, small=dict(heads=2, T=13, P=3)
)
@workload(
    "W29", "int8", heads=8, page=128, dtype="int8", T=64, P=256, data=slots, small=dict(heads=3, T=5, P=2)
)
def kv_cache_write(heads, page, dtype):
    slot = halo.Input("slot", (T,), "int32", range=(-1, P * page))
    t, (h, d) = halo.RVar("t", T), halo.vars("h d")
    # A padded token, whose slot is -1, writes back what is in slot 0.
    place = (halo.maximum(slot[t], 0) // page, halo.maximum(slot[t], 0) % page, h, d)
    outputs = []
    for name in "kv":
        new = halo.Input(name, (T, heads, 128), dtype)
        cache = halo.Func(
            f"new_{name}_cache", inplace=halo.Input(f"{name}_cache", (P, page, heads, 128), dtype)
        )
        cache[place] = halo.where(slot[t] >= 0, new[t, h, d], cache[place])
        outputs.append(cache)
    return outputs


def shard_ids(random, T, lo, hi, **_):
    return {"ids": random.integers(lo - (hi - lo) // 8, hi + (hi - lo) // 8, T)}


@workload(
    "W35",
    rows=37984,
    width=4096,
    T=8192,
    lo=37984,
    hi=75968,
    data=shard_ids,
    small=dict(rows=50, width=211, T=37, lo=50, hi=100),
)
def embedding(rows, width):
    table, ids = halo.Input("table", (rows, width), "bfloat16"), halo.Input("ids", (T,), "int64")
    lo, hi = halo.Param("lo", "int64"), halo.Param("hi", "int64")
    return ops.compute(
        "y", (T, width), lambda t, d: halo.where((lo <= ids[t]) & (ids[t] < hi), table[ids[t] - lo, d], 0)
    )


def routes(random, T, k, experts, **_):
    return {"expert": random.integers(0, experts, (T, k), "int32")}


@workload(
    "W36", width=7168, k=8, experts=256, T=512, data=routes, small=dict(width=211, k=3, experts=11, T=13)
)
def moe_routing(width, k, experts):
    """A counting sort: a pair's place is the count of lower experts, and of earlier pairs with its own."""
    x, expert = (
        halo.Input("x", (T, width), "bfloat16"),
        halo.Input("expert", (T, k), "int32", range=(0, experts)),
    )
    e, n = halo.vars("e n")
    pair, lower, earlier = halo.RVar("pair", T * k), halo.RVar("lower", e), halo.RVar("earlier", n)
    flat = ops.reshape(expert, (T * k,), name="flat")
    counts = ops.compute("counts", (experts,), lambda e: halo.sum(flat[pair] == e, pair))
    start, place = halo.Func("start", (experts,)), halo.Func("place", (T * k,))
    start[e] = halo.sum(counts[lower], lower)
    place[n] = start[flat[n]] + halo.sum(flat[earlier] == flat[n], earlier)
    order = ops.compute("order", (T * k,), lambda n: 0)
    order[place[pair]] = pair
    return ops.compute("y", (T * k, width), lambda n, d: x[order[n] // k, d]), order, counts


def combined_rows(random, T, k, experts, **_):
    row = np.where(np.arange(T * k) % 11 == 4, -1, random.permutation(T * k))
    return {"row": row.reshape(T, k).astype("int32"), **routes(random, T, k, experts)}


@workload(
    "W37", width=7168, k=8, experts=256, T=1024, data=combined_rows, small=dict(width=211, experts=11, T=7)
)
@workload("W37", "narrow", width=512, k=8, experts=256, T=4096, data=combined_rows, small=dict(T=5))
def moe_combine(width, k, experts):
    z, bias = halo.Input("z", (k * T, width), "bfloat16"), halo.Input("bias", (experts, width), "bfloat16")
    res, w = halo.Input("res", (T, width), "bfloat16"), halo.Input("w", (T, k), "bfloat16", range=(0, 1))
    row = halo.Input("row", (T, k), "int32", range=(-1, k * T))
    expert, r = halo.Input("expert", (T, k), "int32", range=(0, experts)), halo.RVar("r", k)

    def combined(t, d):
        term = w[t, r] * (z[row[t, r], d] + bias[expert[t, r], d])
        return res[t, d] + halo.sum(halo.where(row[t, r] >= 0, term, 0), r)

    return ops.compute("y", res.shape, combined, "bfloat16")


def adapters(random, T, L, **_):
    return {"idx": random.integers(-1, L, T)}


@workload(
    "W50", width=4096, rank=16, T=256, L=8, off=4096, data=adapters, small=dict(width=211, T=13, L=3, off=37)
)
def lora(width, rank):
    x, a = halo.Input("x", (T, width), "float16"), halo.Input("a", (L, rank, width), "float16")
    b, idx = halo.Input("b", (L, width, rank), "float16"), halo.Input("idx", (T,), "int64", range=(-1, L))
    y = halo.Func("new_y", inplace=halo.Input("y", (T, 3 * width), "float16"))
    k, r, n, t = halo.RVar("k", width), halo.RVar("r", rank), halo.RVar("n", width), halo.Var("t")
    u = ops.compute(
        "u",
        (T, rank),
        lambda t, j: halo.where(idx[t] >= 0, 0.125 * halo.sum(a[idx[t], j, k] * x[t, k], k), 0),
    )
    y[t, halo.Param("off", "int32") + n] += halo.where(idx[t] >= 0, halo.sum(b[idx[t], n, r] * u[t, r], r), 0)
    return y


def sequences(random, T, B, states, **_):
    return {"cu": offsets(random, B, T), "idx": np.resize(random.permutation(states), B).astype("int32")}


@workload(
    "W51", width=8192, states=64, T=2048, B=16, data=sequences, small=dict(width=211, states=9, T=19, B=6)
)
def causal_conv1d(width, states):
    x, state = halo.Input("x", (T, width), "bfloat16"), halo.Input("state", (states, 3, width), "bfloat16")
    w, bias = halo.Input("w", (4, width), "bfloat16"), halo.Input("bias", (width,), "bfloat16")
    cu, idx = halo.Input("cu", (B + 1,), "int32"), halo.Input("idx", (B,), "int32")
    b, c = halo.RVar("b", B), halo.Var("c")
    t, row = halo.RVar("t", cu[b], cu[b + 1]), halo.RVar("row", 3)

    def history(position):
        return halo.where(position >= cu[b], x[position, c], state[idx[b], position - cu[b] + 3, c])

    y, new_state = (
        ops.compute("y", x.shape, lambda i, c: 0, "bfloat16"),
        halo.Func("new_state", inplace=state),
    )
    y[t, c] = ops.silu(bias[c] + sum(w[j, c] * history(t + j - 3) for j in range(4)))
    new_state[idx[b], row, c] = history(cu[b + 1] - 3 + row)
    return y, new_state


def repeated_ids(random, T, rows, **_):
    return {"ids": (random.zipf(1.2, T) % rows).astype("int32")}


@workload(
    "W58",
    rows=30522,
    width=1024,
    dtype="float32",
    T=38714,
    data=repeated_ids,
    small=dict(rows=23, width=211, T=101),
)
@workload(
    "W58",
    "bfloat16",
    rows=30522,
    width=1024,
    dtype="bfloat16",
    T=38714,
    data=repeated_ids,
    small=dict(rows=23, width=72, T=101),
)
def embedding_backward(rows, width, dtype):
    (dy,), ids = inputs("dy", (T, width), dtype), halo.Input("ids", (T,), "int32", range=(0, rows))
    total, t, d = ops.compute("total", (rows, width), lambda i, d: 0.0), halo.RVar("t", T), halo.Var("d")
    total[ids[t], d] += dy[t, d]
    return total if dtype == "float32" else ops.compute("dw", total.shape, lambda i, d: total[i, d], dtype)
