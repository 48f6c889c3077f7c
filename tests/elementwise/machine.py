"""Runs graphs of primitives with NumPy, so that millions of operands can be tried in a second.

It refuses what the chip lacks. test_in_kernels.py repeats a sample of the same cases in the simulator.
"""

import ml_dtypes
import numpy as np

from halo.backend_ascend.vector.elementwise import SIGNATURES, Lanes, Primitive, Scalar, legalize
from halo.lang import dtypes, scalars
from halo.lang.nodes import Const, Op, walk

TYPES = {name: dtypes.numpy_dtype(name) for name in dtypes.NAMES} | {"uint32": np.uint32, "mask": np.bool_}

FIVE = {"CAST_RINT", "CAST_FLOOR", "CAST_CEIL", "CAST_ROUND", "CAST_TRUNC"}
NONE = {"CAST_NONE"}
CASTS = {
    "float32": {"float16": FIVE | NONE | {"CAST_ODD"}}
    | dict.fromkeys(("bfloat16", "int16", "int32", "int64", "float32"), FIVE),
    "float16": {"float32": NONE, "int8": FIVE | NONE, "uint8": FIVE | NONE, "int16": FIVE, "int32": FIVE},
    "bfloat16": {"float32": NONE, "int32": FIVE},
    "int8": {"float16": NONE},
    "uint8": {"float16": NONE},
    "int16": {"float16": FIVE | NONE, "float32": NONE},
    "int32": {"float32": FIVE | NONE, "int16": NONE, "int64": NONE},
    "int64": {"int32": NONE, "float32": FIVE},
}
WHOLE = {"CAST_RINT": np.rint, "CAST_FLOOR": np.floor, "CAST_CEIL": np.ceil, "CAST_TRUNC": np.trunc}
COMPARISONS = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal, "EQ": np.equal}
ARITHMETIC = {"Add": np.add, "Mul": np.multiply, "Max": np.maximum, "Min": np.minimum}
CALLS = {
    **ARITHMETIC,
    **{name + "s": call for name, call in ARITHMETIC.items()},
    "Sub": np.subtract,
    "Div": np.divide,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Exp": lambda a: np.exp(a.astype("float64")),
    "Ln": lambda a: np.log(a.astype("float64")),
    "AddRelu": lambda a, b: np.maximum(a + b, 0),
    "SubRelu": lambda a, b: np.maximum(a - b, 0),
    "Axpy": lambda total, a, factor: total + a * factor,
    "And": np.bitwise_and,
    "Or": np.bitwise_or,
    "Not": np.invert,
    "ShiftRight": np.right_shift,
    "Select": np.where,
    "Duplicate": lambda a: a,
    "Low": lambda a: a,
    "High": lambda a: a >> 32,
    "Join": lambda low, high: high.astype("int64") << 32 | low.view("uint32").astype("int64"),
}


def primitives_of(expression, uniform=(), ranges=None):
    uniform = {each._node for each in uniform}
    ranges = {each._node: bounds for each, bounds in (ranges or {}).items()}
    return legalize([expression._node], uniform.__contains__, ranges)[0]


def calls_in(root):
    names = (node.name for node in walk([root]) if isinstance(node, Primitive))
    return [name for name in names if name not in ("Reinterpret", "Duplicate")]


def run(expression, arguments, ranges=None):
    """`arguments` maps each Param to an array for its lanes, or to one number if it is uniform."""
    root = primitives_of(expression, [each for each in arguments if np.ndim(arguments[each]) == 0], ranges)
    leaves = {each._node: value for each, value in arguments.items()}
    values = {}
    with np.errstate(all="ignore"):
        for node in walk([root]):
            if isinstance(node, Lanes):
                result = leaves[node.leaf]
            elif isinstance(node, Scalar):
                result = [on_scalar_unit(node.value, leaves)]
            else:
                check_signature(node)
                result = execute(node, *(values[arg] for arg in node.args))
            values[node] = np.asarray(result).astype(TYPES[node.dtype])
    shape = np.broadcast_shapes((1,), *map(np.shape, arguments.values()))
    return np.broadcast_to(values[root].view(TYPES[expression.dtype]), shape)


def on_scalar_unit(root, leaves):
    values = {}
    for node in walk([root]):
        if isinstance(node, Const):
            values[node] = node.value
        elif not isinstance(node, Op):
            values[node] = np.asarray(leaves[node], TYPES[node.dtype]).item()
        elif node.name == "bitcast":
            values[node] = np.array(values[node.args[0]], node.args[0].dtype).view(node.dtype).item()
        else:
            assert node.name not in ("exp", "log", "sqrt", "pow"), "the scalar unit has no maths library"
            result = scalars.apply(node.name, [values[arg] for arg in node.args], node.dtype)
            values[node] = dtypes.convert(result, node.dtype)
    return values[root]


def check_signature(node):
    signature = SIGNATURES[node.name]
    letters = "".join(
        "s" if isinstance(arg, Scalar) else "m" if arg.dtype == "mask" and node.name == "Select" else "t"
        for arg in node.args
    )
    assert letters in signature.operands, (node.name, letters)
    (dtype,) = {arg.dtype for arg, letter in zip(node.args, letters, strict=True) if letter != "m"}
    assert dtype in signature.types, (node.name, dtype)
    if node.name == "Cast":
        assert node.mode in CASTS[dtype][node.dtype], (dtype, node.dtype, node.mode)
    elif node.name.startswith("Compare"):
        assert dtype == "float32" or node.mode == "EQ"


def execute(node, *args):
    if node.name == "Cast":
        return cast(args[0], node.dtype, node.mode)
    if node.name == "Reinterpret":
        return args[0].view(TYPES[node.dtype])
    if node.name == "ShiftRight":
        assert 0 <= args[1][0] <= 32
    return (COMPARISONS[node.mode] if node.name.startswith("Compare") else CALLS[node.name])(*args)


def cast(a, dtype, mode):
    is_float = a.dtype.kind == "f" or a.dtype == ml_dtypes.bfloat16
    if dtypes.is_integer(dtype):
        assert not (dtype == "uint8" and (a < 0).any())
        whole = np.nan_to_num(WHOLE[mode](a.astype("float64"))) if is_float else a.astype("int64")
        least, greatest = dtypes.limits(dtype)
        inside = np.where(whole < least, least, np.where(whole >= greatest, 0, whole)).astype(dtype)
        return np.where(whole >= greatest, greatest, inside)
    if a.dtype == dtype == "float32":
        return WHOLE[mode](a) + 0
    nearest = a.astype(TYPES[dtype])
    if mode in ("CAST_NONE", "CAST_RINT"):
        return nearest
    below = np.where(nearest > a, np.nextafter(nearest, np.float16("-inf")), nearest)
    above = np.where(nearest < a, np.nextafter(nearest, np.float16("inf")), nearest)
    down = {"CAST_FLOOR": True, "CAST_CEIL": False, "CAST_TRUNC": a > 0, "CAST_ODD": below.view("uint16") & 1}
    return np.where(down[mode], below, above)
