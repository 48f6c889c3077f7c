"""int64, which the Vector unit can only convert: as int32 where the values fit, else as two halves."""

from __future__ import annotations

from collections.abc import Callable

from . import integers
from .terms import Rules, Term, where

_LEAST, _GREATEST = -(1 << 31), (1 << 31) - 1


def expand(op: Term, name: str) -> Term | None:
    """`op` has int64 operands."""
    if name not in _ON_HALVES:
        return None
    if all(each.fits("int32") for each in (op, *op.args)):
        args = tuple(low(arg) if arg.dtype == "int64" else arg for arg in op.args)
        return op.builder.op(name, args, "bool" if op.dtype == "bool" else "int32").astype(op.dtype)
    result = _ON_HALVES[name](*op.args)
    return low(result).astype("int64") if result and op.dtype == "int64" and op.fits("int32") else result


def low(a: Term) -> Term:
    if a.is_op("join"):
        return a.args[0]
    if a.uniform or _is_widened(a):
        return a.astype("int32")
    return a.apply("saturate" if a.fits("int32") else "low", dtype="int32")


def high(a: Term) -> Term:
    if a.is_op("join"):
        return a.args[1]
    if a.uniform:
        return (a >> 32).astype("int32")
    return low(a) >> 31 if a.fits("int32") else a.apply("high", dtype="int32")


def join(low_half: Term, high_half: Term) -> Term:
    if low_half.uniform and high_half.uniform:
        return (high_half.astype("int64") << 32) | (low_half.astype("int64") & 0xFFFFFFFF)
    return low_half.apply("join", high_half, dtype="int64")


def _is_widened(a: Term) -> bool:
    return a.is_op("cast") and a.args[0].dtype not in ("float16", "bfloat16", "float32")


def _below(a: Term, b: Term) -> Term:
    """Whether `a < b` for int32s taken as unsigned."""
    return a + _LEAST < b + _LEAST


def _add(a: Term, b: Term) -> Term:
    total = low(a) + low(b)
    carry = _below(total, low(a) if a.uniform else low(b))
    return join(total, high(a) + high(b) + carry.astype("int32"))


def _subtract(a: Term, b: Term) -> Term:
    return join(low(a) - low(b), high(a) - high(b) - _below(low(a), low(b)).astype("int32"))


def _multiply(a: Term, b: Term) -> Term:
    crossed = low(a) * high(b) + high(a) * low(b)
    return join(low(a) * low(b), _upper_product(low(a), low(b)) + crossed)


def _upper_product(a: Term, b: Term) -> Term:
    """The upper 32 bits of the unsigned product."""
    a0, a1, b0, b1 = a & 0xFFFF, a.lshr(16), b & 0xFFFF, b.lshr(16)
    middle = a1 * b0 + (a0 * b0).lshr(16)
    return a1 * b1 + middle.lshr(16) + (a0 * b1 + (middle & 0xFFFF)).lshr(16)


def _saturated(a: Term, b: Term) -> tuple[Term, Term] | None:
    """Two int32s in the same order as `a` and `b`: clamping one is harmless if the other lies inside."""
    if (
        not any(each.within(_LEAST + 1, _GREATEST - 1) for each in (a, b))
        or a.is_op("join")
        or b.is_op("join")
    ):
        return None

    def clamp(x: Term) -> Term:
        if x.uniform or x.fits("int32"):
            return low(x if x.fits("int32") else x.clip(_LEAST, _GREATEST))
        return x.apply("saturate", dtype="int32")

    return clamp(a), clamp(b)


def _less(a: Term, b: Term) -> Term:
    if b.constant == 0 and a.is_op("join"):
        return high(a) < 0
    if pair := _saturated(a, b):
        return pair[0] < pair[1]
    return (high(a) < high(b)) | (high(a).eq(high(b)) & _below(low(a), low(b)))


def _equal(a: Term, b: Term) -> Term:
    if pair := _saturated(a, b):
        return pair[0].eq(pair[1])
    return low(a).eq(low(b)) & high(a).eq(high(b))


def _count(count: Term) -> Term:
    return where((count >= 0) & (count < 64), low(count), 64)


def _shift_left(a: Term, count: Term) -> Term:
    n = _count(count)
    # Each shift whose count is out of range gives 0.
    return join(low(a) << n, (high(a) << n) | low(a).lshr(32 - n) | (low(a) << (n - 32)))


def _shift_right(a: Term, count: Term) -> Term:
    n = _count(count)
    return join(where(n < 32, low(a).lshr(n) | (high(a) << (32 - n)), high(a) >> (n - 32)), high(a) >> n)


def _halfwise(name: str) -> Callable[..., Term]:
    def rule(a: Term, *others: Term) -> Term:
        return join(*(half(a).apply(name, *map(half, others)) for half in (low, high)))

    return rule


_ON_HALVES: Rules = {
    **integers.DIVISION,
    **{name: _halfwise(name) for name in ("and", "or", "xor", "not")},
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "neg": lambda a: 0 - a,
    "abs": lambda a: where(a < 0, -a, a),
    "min": lambda a, b: where(a < b, a, b),
    "max": lambda a, b: where(a < b, b, a),
    "lt": _less,
    "le": lambda a, b: ~(b < a),
    "eq": _equal,
    "ne": lambda a, b: ~a.eq(b),
    "shl": _shift_left,
    "shr": _shift_right,
    "where": lambda condition, a, b: join(*(where(condition, half(a), half(b)) for half in (low, high))),
}
