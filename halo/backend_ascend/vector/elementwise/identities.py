"""Sums of maths functions that cancel, replaced by one function that does not.

| erf_step(x)       | (1 + erf(x)) / 2     |
| erf_ramp(x, c)    | x * erf_step(c * x)  |
| tanh_step(x)      | (1 + tanh(x)) / 2    |
| gate(x, z)        | x * sigmoid(z)       |
| tanh_gate(x, z)   | x * tanh_step(z)     |
| tanh_slope(x)     | 1 - tanh(x) ** 2     |
| exp_difference(x) | expm1(x) - expm1(-x) |

In float32, 1 + erf(-4) is 0 or 6e-8 where it should be 1.5e-8. Each is also shorter than what it replaces,
but for `tanh_slope` beside a `tanh` that is needed anyway. `erf_ramp_16` is for a ramp that is rounded to
16 bits at once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from halo.lang.indexing import is_op
from halo.lang.nodes import Const, Node, Op, rewrite, walk

_FLOAT = "float32"
NAMES = (
    "erf_step",
    "erf_ramp",
    "erf_ramp_16",
    "tanh_step",
    "gate",
    "tanh_gate",
    "tanh_slope",
    "exp_difference",
)


def avoid_cancellation(values: Sequence[Node]) -> tuple[Node, ...]:
    merged = rewrite(values, _merge)
    uses = Counter([*merged, *(arg for node in walk(merged) for arg in node.args)])

    def finish(node: Node) -> Node:
        if is_op(node, "twice"):
            return _times(node.args[0], 2)
        if is_op(node, "cast") and node.dtype in ("float16", "bfloat16") and is_op(node.args[0], "erf_ramp"):
            return node.with_args([Op("erf_ramp_16", node.args[0].args, _FLOAT)])
        # A step that is needed anyway is cheaper to multiply.
        return (
            _ramp(node) or _gate(node, uses) or node
            if is_op(node, "mul") and min(uses[arg] for arg in node.args) <= 1
            else node
        )

    return rewrite(merged, finish)


def _ramp(product: Node) -> Node | None:
    for x, step in (product.args, product.args[::-1]):
        if is_op(step, "erf_step"):
            inner, scale = _scaled(step.args[0])
            divisor = inner.args[1] if is_op(inner, "div") else None
            if isinstance(divisor, Const) and divisor.value:
                inner, scale = inner.args[0], scale / divisor.value
            if inner is x and 1 / 16 <= scale <= 16:
                return Op("erf_ramp", (x, Const(float(scale), _FLOAT)), _FLOAT)
    return None


def _gate(product: Node, uses: Mapping[Node, int]) -> Node | None:
    for x, step in (product.args, product.args[::-1]):
        if is_op(step, "sigmoid", "tanh_step") and uses[step] <= 1 and x is not step:
            return Op("gate" if is_op(step, "sigmoid") else "tanh_gate", (x, *step.args), _FLOAT)
    return None


def _merge(node: Node) -> Node:
    if node.dtype != _FLOAT:
        return node
    if is_op(node, "add", "sub"):
        return _step(node) or _slope(node) or _difference(node) or node
    return _lift_doubling(node) if is_op(node, "mul", "div") else node


def _step(node: Node) -> Node | None:
    """c + c * f(x) and c - c * f(x), for an odd f that tends to 1."""
    (a, a_factor), (b, b_factor) = map(_scaled, node.args)
    b_factor *= -1 if is_op(node, "sub") else 1
    if isinstance(b, Const):
        a, a_factor, b, b_factor = b, b_factor, a, a_factor
    if not (isinstance(a, Const) and isinstance(b, Op) and b.name in ("erf", "tanh")):
        return None
    offset = a.value * a_factor
    if abs(offset) != abs(b_factor) or not 0 < abs(offset) < 1e30:
        return None
    x = b.args[0] if offset == b_factor else Op("neg", b.args, _FLOAT)
    step = Op(f"{b.name}_step", (x,), _FLOAT)
    return Op("twice", (step,), _FLOAT) if offset == 1 else _times(step, 2 * offset)


def _slope(node: Node) -> Node | None:
    one, square = node.args
    if is_op(node, "sub") and one is Const(1.0, _FLOAT) and is_op(square, "mul"):
        a, b = square.args
        if a is b and is_op(a, "tanh"):
            return Op("tanh_slope", a.args, _FLOAT)
    return None


def _difference(node: Node) -> Node | None:
    a, b = node.args
    if (
        is_op(node, "sub")
        and is_op(a, "expm1")
        and is_op(b, "expm1")
        and b.args[0] is Op("neg", a.args, _FLOAT)
    ):
        return Op("exp_difference", a.args, _FLOAT)
    return None


def _lift_doubling(node: Node) -> Node:
    """Move the factor 2 of a step out through products, until it meets a constant to merge with."""
    a, b = node.args
    if is_op(node, "mul") and is_op(b, "twice"):
        a, b = b, a
    if not is_op(a, "twice"):
        return node
    inner, factor = _scaled(b)
    if isinstance(b, Const) and abs(b.value) < 1e30:
        doubled = b.value * 2 if is_op(node, "mul") else b.value / 2
        return a.args[0] if doubled == 1 else node.with_args((a.args[0], Const(doubled, _FLOAT)))
    if is_op(node, "mul") and factor == 0.5:
        return Op("mul", (a.args[0], inner), _FLOAT)
    return Op("twice", (node.with_args((a.args[0], b)),), _FLOAT)


def _scaled(node: Node) -> tuple[Node, float]:
    if is_op(node, "mul"):
        for value, factor in (node.args, node.args[::-1]):
            if isinstance(factor, Const):
                return value, factor.value
    if is_op(node, "div") and node.args[1] is Const(2.0, _FLOAT):
        return node.args[0], 0.5
    return node, 1


def _times(node: Node, factor: float) -> Node:
    return node if factor == 1 else Op("mul", (node, Const(float(factor), _FLOAT)), _FLOAT)
