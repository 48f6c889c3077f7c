"""From basic operations to `Primitive`s: scalar-operand and fused forms, masks, and chains of casts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from halo.errors import InternalError
from halo.lang import dtypes
from halo.lang.indexing import is_op
from halo.lang.nodes import Const, Node, Op, walk
from halo.lang.simplify import tidy

from .primitives import Primitive, Scalar, is_primitive

_UNARY = {"abs": "Abs", "exp": "Exp", "log": "Ln", "sqrt": "Sqrt", "not": "Not", "low": "Low", "high": "High"}
_BINARY = {"div": "Div", "and": "And", "or": "Or", "join": "Join"}
_ROUNDINGS = {"floor": "CAST_FLOOR", "ceil": "CAST_CEIL", "rint": "CAST_RINT"}
_MIRRORED = {"LT": "GT", "LE": "GE", "EQ": "EQ"}
_BYTES = ("int8", "uint8")
# The pairs that Cast takes.
_DIRECT = {
    "float32": ("float16", "bfloat16", "int16", "int32", "int64"),
    "float16": ("float32", "int8", "uint8", "int16", "int32"),
    "bfloat16": ("float32", "int32"),
    "int8": ("float16",),
    "uint8": ("float16",),
    "int16": ("float16", "float32"),
    "int32": ("float32", "int16", "int64"),
    "int64": ("float32", "int32"),
}


def select(values: Sequence[Node]) -> tuple[Node, ...]:
    """The `Primitive`, `Lanes` or `Scalar` for each of `values`, whose graphs are those of `Term`s."""
    nodes = list(walk(values))
    uses = Counter([*values, *(arg for node in nodes for arg in node.args)])
    done: dict[Node, Node] = {}
    unshared: set[Node] = set()
    for node in nodes:
        if isinstance(node, Op):
            done[node] = _instruction(node, [done[arg] for arg in node.args], unshared)
            if uses[node] == 1:
                unshared.add(done[node])
        else:
            done[node] = Scalar(node) if isinstance(node, Const) else node
    return tuple(done[value] for value in values)


def lanes(node: Node) -> Node:
    """`node` in every lane. `Duplicate` takes only types of 16 and 32 bits."""
    if not isinstance(node, Scalar):
        return node
    if node.dtype == "bool":
        return _compare("LT", _constant(0, "float32"), lanes(_scalar("cast", node, dtype="float32")))
    if node.dtype in _BYTES:
        return Primitive("Cast", (lanes(_scalar("cast", node, dtype="float16")),), node.dtype, "CAST_TRUNC")
    if node.dtype != "int64":
        return Primitive("Duplicate", (node,), node.dtype)
    value = node.value
    low = lanes(_scalar("cast", node, dtype="int32"))
    if value is tidy(Op("cast", (tidy(Op("cast", (value,), "int32")),), "int64")):
        return _convert(low, "int64")
    high = _scalar("cast", _scalar("shr", node, _constant(32, "int64")), dtype="int32")
    return Primitive("Join", (low, lanes(high)), "int64")


def _constant(value: float, dtype: str) -> Scalar:
    return Scalar(Const(dtypes.convert(value, dtype), dtype))


def _scalar(name: str, *args: Scalar, dtype: str = "") -> Scalar:
    return Scalar(tidy(Op(name, (arg.value for arg in args), dtype or args[0].dtype)))


def _negated(node: Scalar) -> Scalar:
    if isinstance(node.value, Const):
        return _constant(-node.value.value, node.dtype)
    wider = _scalar("cast", node, dtype=dtypes.computing(node.dtype))
    return _scalar("cast", _scalar("neg", wider), dtype=node.dtype)


def _instruction(op: Op, args: list[Node], unshared: set[Node]) -> Node:
    dtype = "mask" if op.dtype == "bool" else op.dtype
    match op.name:
        case "add" | "sub" | "mul" | "min" | "max":
            return _arithmetic(op.name, args[0], args[1], unshared)
        case "neg":
            return _negative(args[0], unshared)
        case "lt" | "le" | "eq":
            return _compare(op.name.upper(), *args)
        case "truth":
            return _compare("LT", _constant(0, "float32"), _convert(args[0], "float32"))
        case "where":
            return _select(lanes(args[0]), args[1], args[2])
        case "cast" if is_op(op.args[0], *_ROUNDINGS) and dtypes.is_integer(dtype):
            assert isinstance(args[0], Primitive)
            return _convert(args[0].args[0], dtype, args[0].mode)
        case "cast" | "saturate":
            return _convert(lanes(args[0]), dtype)
        case "floor" | "ceil" | "rint":
            return Primitive("Cast", args, dtype, _ROUNDINGS[op.name])
        case "bitcast":
            return _reinterpret(args[0], dtype)
        case "shr":
            return Primitive("ShiftRight", args, dtype)
        case "lshr":
            assert isinstance(op.args[1], Const)
            count = Scalar(Const(op.args[1].value, "uint32"))
            return _reinterpret(
                Primitive("ShiftRight", (_reinterpret(args[0], "uint32"), count), "uint32"), dtype
            )
    if name := _UNARY.get(op.name) or _BINARY.get(op.name):
        return Primitive(name, map(lanes, args), dtype)
    raise InternalError(f'"{op.name}" on {op.args[-1].dtype} has no Vector instruction')


def _arithmetic(name: str, a: Node, b: Node, unshared: set[Node]) -> Node:
    dtype = a.dtype
    if name == "sub" and isinstance(b, Scalar):
        name, b = "add", _negated(b)
    elif name == "sub" and (isinstance(a, Scalar) or _is_fusable_product(b, unshared)):
        name, b = "add", _negative(b, unshared)
    if isinstance(a, Scalar) or (
        name == "add" and _is_fusable_product(a, unshared) and _is_plain(b, unshared)
    ):
        a, b = b, a
    if (
        name == "max"
        and b is _constant(0, dtype)
        and a in unshared
        and is_primitive(a, "Add", "Sub")
        and dtypes.is_float(dtype)
    ):
        return Primitive("AddRelu" if is_primitive(a, "Add") else "SubRelu", a.args, dtype)
    if isinstance(b, Scalar):
        return Primitive(name.capitalize() + "s", (a, b), dtype)
    if name == "add" and _is_fusable_product(b, unshared):
        return Primitive("Axpy", (a, *b.args), dtype)
    return Primitive(name.capitalize(), (a, b), dtype)


def _is_fusable_product(node: Node, unshared: set[Node]) -> bool:
    return is_primitive(node, "Muls") and node.dtype == "float32" and node in unshared


def _is_plain(node: Node, unshared: set[Node]) -> bool:
    return not isinstance(node, Scalar) and not _is_fusable_product(node, unshared)


def _negative(a: Node, unshared: set[Node]) -> Node:
    if is_primitive(a, "Muls") and a in unshared:
        value, factor = a.args
        assert isinstance(factor, Scalar)
        negative = Primitive("Muls", (value, _negated(factor)), a.dtype)
        unshared.add(negative)
        return negative
    return Primitive("Muls", (a, _constant(-1, a.dtype)), a.dtype)


def _compare(mode: str, a: Node, b: Node) -> Node:
    if isinstance(a, Scalar):
        mode, a, b = _MIRRORED[mode], b, a
    return Primitive("CompareScalar" if isinstance(b, Scalar) else "Compare", (a, b), "mask", mode)


def _select(mask: Node, chosen: Node, otherwise: Node) -> Node:
    dtype = chosen.dtype
    chosen, otherwise = (_as_float(each) for each in (chosen, otherwise))
    if isinstance(chosen, Scalar) and not isinstance(otherwise, Scalar):
        mask, chosen, otherwise = Primitive("Not", (mask,), "mask"), otherwise, chosen
    mode = "VSEL_TENSOR_SCALAR_MODE" if isinstance(otherwise, Scalar) else "VSEL_TENSOR_TENSOR_MODE"
    return _reinterpret(Primitive("Select", (mask, lanes(chosen), otherwise), "float32", mode), dtype)


def _as_float(node: Node) -> Node:
    # Other integers could be NaNs or subnormals, whose bits a scalar float need not keep.
    if node is _constant(0, "int32"):
        return _constant(0, "float32")
    return node if node.dtype == "float32" else _reinterpret(lanes(node), "float32")


def _reinterpret(node: Node, dtype: str) -> Node:
    node = node.args[0] if is_primitive(node, "Reinterpret") else node
    return node if node.dtype == dtype else Primitive("Reinterpret", (node,), dtype)


def _convert(node: Node, dtype: str, rounding: str = "CAST_TRUNC") -> Node:
    """`rounding` is that from a float to an integer."""
    source = node.dtype
    if source in _BYTES and dtype in _BYTES:
        return _reinterpret(node, dtype)
    if source == "float32" and dtype in _BYTES:
        # Two roundings are one if they go the same way, or if the first is to odd.
        node = Primitive("Cast", (node,), "float16", "CAST_ODD" if rounding == "CAST_RINT" else rounding)
    elif dtype not in _DIRECT[source]:
        return _convert(_convert(node, _stopover(source, dtype)), dtype, rounding)
    if dtype == "uint8" and dtypes.is_float(source):
        # The chip may trap on a negative.
        node = Primitive("Maxs", (node, _constant(0, "float16")), "float16")
    if dtypes.is_integer(dtype):
        return Primitive("Cast", (node,), dtype, rounding if dtypes.is_float(node.dtype) else "CAST_NONE")
    return Primitive("Cast", (node,), dtype, "CAST_NONE" if dtypes.holds_all(dtype, source) else "CAST_RINT")


def _stopover(source: str, dtype: str) -> str:
    """The next type on the way, for a pair that has no instruction."""
    if source in _BYTES or (source == "int16" and dtype in _BYTES):
        return "float16"
    return "int16" if source == "int32" and dtype in _BYTES else "float32"
