"""Scalar expressions as C++.

Every integer is carried as its true value in a type that holds it, and every float as a `float`, so a
narrow type shows only where a number is wrapped, rounded, loaded or handed to a call.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from halo.backend_ascend.passes.subexpressions import is_exact
from halo.backend_ascend.program import BYTES
from halo.backend_ascend.program.places import Place
from halo.errors import InternalError
from halo.lang.indexing import at_most, constant, is_op, less
from halo.lang.nodes import Const, Node, Op, Parameter, Read

C_TYPES = {
    **{name: f"{name}_t" for name in BYTES},
    "bool": "uint8_t",
    "float16": "half",
    "float32": "float",
}
FLOATS = ("float16", "bfloat16", "float32")
# How tightly C++ binds, from `?:` up to names and calls.
CHOICE, EITHER, BOTH, BITS, COMPARISON, SUM, PRODUCT, PREFIX, ATOM = range(9)
_INFIX = {
    "add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT), "div": ("/", PRODUCT),
    "floordiv": ("/", PRODUCT), "mod": ("%", PRODUCT),
    "lt": ("<", COMPARISON), "le": ("<=", COMPARISON), "eq": ("==", COMPARISON), "ne": ("!=", COMPARISON),
}  # fmt: skip
_ON_BOOLS = {"and": ("&&", BOTH), "or": ("||", EITHER), "xor": ("!=", COMPARISON)}
_ON_BITS = {"and": "&", "or": "|", "xor": "^"}
_OPPOSITES = {"lt": ">=", "le": ">", "eq": "!=", "ne": "=="}
_ON_FLOATS = {
    "min": "FloatMin", "max": "FloatMax", "abs": "FloatAbs", "floor": "FloatFloor", "rint": "FloatRint",
    "isnan": "IsNan", "isinf": "IsInf",
}  # fmt: skip
_WRAPPING = {
    "add": "WrappingAdd", "sub": "WrappingSub", "mul": "WrappingMul", "abs": "WrappingAbs",
    "pow": "WrappingPow", "shl": "ShiftUp",
}  # fmt: skip


class Text(NamedTuple):
    code: str
    binding: int = ATOM
    wide: bool = False  # Its C++ type is int64_t.

    def within(self, binding: int) -> str:
        return self.code if self.binding >= binding else f"({self.code})"


def carrier_of(dtype: str) -> str:
    """The C++ type of a variable that holds a `dtype`."""
    return "bool" if dtype == "bool" else "float" if dtype in FLOATS else "int64_t"


def parameter_type(scalar: Node) -> str:
    """The type in which a size or a parameter is passed to a launch."""
    if isinstance(scalar, Parameter) and scalar.dtype != "int64":
        return "float32" if scalar.dtype in FLOATS else "int32"
    return "int64"


class Scalars:
    """`name_of` gives a variable's identifier, and `load` the text of a read in its own type."""

    def __init__(self, name_of: Callable[[Node], str], load: Callable[[Read], str], place: Place) -> None:
        self._name_of = name_of
        self._load = load
        self.place = place
        self.helpers: set[str] = set()

    def index(self, node: Node) -> Text:
        if not is_exact(node):
            return self.value(node)
        assert isinstance(node, Op)
        if node.name == "not" and is_exact(node.args[0]) and is_op(node.args[0], *_OPPOSITES):
            comparison = node.args[0]
            assert isinstance(comparison, Op)
            return _infix(_OPPOSITES[comparison.name], COMPARISON, *map(self.index, comparison.args))
        args = [self.index(arg) for arg in node.args]
        return args[0] if node.name == "cast" else self._exact(node, args)

    def value(self, node: Node) -> Text:
        if isinstance(node, Const):
            return self._constant(node)
        if isinstance(node, Read):
            return self._from_own_type(self._load(node), node.dtype)
        if not isinstance(node, Op):
            if isinstance(node, Parameter) and node.dtype == "bool":
                return Text(f"{self._name_of(node)} != 0", COMPARISON)
            is_wide = carrier_of(node.dtype) == "int64_t" and parameter_type(node) == "int64"
            return Text(self._name_of(node), wide=is_wide)
        args = [self.value(arg) for arg in node.args]
        if node.name == "cast":
            return self._cast(args[0], node.args[0].dtype, node.dtype)
        if node.name == "bitcast":
            return self._bitcast(args[0], node.args[0].dtype, node.dtype)
        if node.name == "where" or node.args[0].dtype == "bool" or node.name in _OPPOSITES:
            return self._exact(node, args)
        return self._on_floats(node, args) if node.args[0].dtype in FLOATS else self._on_integers(node, args)

    def typed(self, node: Node) -> str:
        """`node` as an expression of exactly its own C++ type."""
        if is_op(node, "cast") and (node.args[0].dtype, node.dtype) == ("float32", "float16"):
            return self._to_own_type(self.value(node.args[0]), node.dtype)
        text = self.value(node)
        already = f"static_cast<{C_TYPES[node.dtype]}>("
        if isinstance(node, Op) and text.binding == ATOM and text.code.startswith(already):
            return text.code
        if isinstance(node, Const) and node.dtype == "int32" and node.value > -(2**31):
            return text.code
        return self._to_own_type(text, node.dtype)

    def _exact(self, node: Op, args: list[Text]) -> Text:
        """The operations that cannot leave their type, and the arithmetic of indices."""
        if node.name == "where":
            condition, chosen, otherwise = (arg.within(EITHER) for arg in args)
            return Text(f"{condition} ? {chosen} : {otherwise}", CHOICE, args[1].wide or args[2].wide)
        if node.name == "not":
            return Text(f"!{args[0].within(PREFIX)}", PREFIX)
        if node.name == "neg":
            return Text(f"-{_wide(args[0]).within(ATOM)}", PREFIX, True)
        if node.name in _ON_BOOLS:
            return _infix(*_ON_BOOLS[node.name], *args)
        if node.name in ("min", "max"):
            return self._call(node.name.title(), *args)
        if node.name in ("floordiv", "mod"):
            return self._division(node, [_wide(args[0]), args[1]])
        if node.name in ("lt", "le") and isinstance(node.args[0], Const):
            return _infix({"lt": ">", "le": ">="}[node.name], COMPARISON, *reversed(args))
        if node.dtype != "bool" and not (args[0].wide or args[1].wide):
            args = [_wide(args[0]), args[1]]
        return _infix(*_INFIX[node.name], *args)

    def _division(self, node: Op, args: list[Text]) -> Text:
        """C's own rounds towards zero, so it serves only where nothing is negative."""
        (dividend, divisor), place = node.args, self.place
        number = constant(divisor) or 0
        if number > 0 and place.is_natural(dividend):
            return _infix(*_INFIX[node.name], *args)
        if number > 0 and number.bit_count() == 1:
            operation = f">> {number.bit_length() - 1}" if node.name == "floordiv" else f"& {number - 1}"
            return Text(f"{args[0].within(PREFIX)} {operation}", BITS, True)
        if place.facts.holds(less(0, divisor)) and (
            place.is_natural(dividend) or place.facts.holds(at_most(0, dividend))
        ):
            return _infix(*_INFIX[node.name], *args)
        return self._call("FloorDiv" if node.name == "floordiv" else "FloorMod", *args)

    def _on_integers(self, node: Op, args: list[Text]) -> Text:
        name, dtype = node.name, node.dtype
        if name in _ON_BITS:
            left, right = (arg.within(PREFIX) for arg in args)
            return Text(f"{left} {_ON_BITS[name]} {right}", BITS, args[0].wide or args[1].wide)
        if name in ("min", "max"):
            return self._exact(node, args)
        if name == "mod":
            return self._call("FloorMod", *args)
        if name == "shr":
            return self._call("ShiftDown", *args)
        if name == "not":
            result = Text(f"~{_wide(args[0]).within(PREFIX)}", PREFIX, True)
        elif name == "floordiv":
            result = self._call("FloorDiv", *args)
        elif name in ("add", "sub", "mul", "neg") and dtype == "int32":
            result = self._exact(node, args)
        elif name == "neg":
            result = self._call("WrappingSub", Text("0"), *args)
        elif name in _WRAPPING:
            result = self._call(_WRAPPING[name], *args)
        else:
            raise InternalError(f'The scalar unit has no "{name}" for {dtype}')
        return _wrapped(result, dtype)

    def _on_floats(self, node: Op, args: list[Text]) -> Text:
        if node.name in ("add", "sub", "mul", "div"):
            return _infix(*_INFIX[node.name], *args)
        if node.name == "neg":
            return Text(f"-{args[0].within(ATOM)}", PREFIX)
        if node.name == "ceil":
            return Text(f"-{self._call('FloatFloor', Text(f'-{args[0].within(ATOM)}')).code}", PREFIX)
        if node.name not in _ON_FLOATS:
            raise InternalError(f'The scalar unit has no "{node.name}" for floats')
        return self._call(_ON_FLOATS[node.name], *args)._replace(wide=False)

    def _cast(self, text: Text, source: str, target: str) -> Text:
        if target == "bool":
            return _infix("!=", COMPARISON, text, Text("0.0f" if source in FLOATS else "0"))
        if target in FLOATS:
            if source not in FLOATS:
                signed = _wide(text) if source == "bool" or source.startswith("u") else text
                text = Text(f"static_cast<float>({signed.code})")
            if target in (source, "float32"):
                return text
            if target == "bfloat16":
                return self._call("RoundToBfloat16", text)
            return self._from_own_type(self._to_own_type(text, target), target)
        if source in FLOATS:
            limits = np.iinfo(target)
            return self._call("Saturate", text, _integer(int(limits.min)), _integer(int(limits.max)))
        if source == "bool":
            return _wide(text)
        return text if np.can_cast(source, target) else _wrapped(text, target)

    def _bitcast(self, text: Text, source: str, target: str) -> Text:
        if source not in FLOATS and target not in FLOATS:
            return self._cast(text, source, target)
        bits = self._call(f"BitCast<{C_TYPES[target]}>", Text(self._to_own_type(text, source)))
        return self._from_own_type(bits.code, target)

    def _constant(self, node: Const) -> Text:
        if node.dtype == "bool":
            return Text("true" if node.value else "false")
        if node.dtype not in FLOATS:
            return _integer(int(node.value))
        with np.errstate(over="ignore"):
            number = np.float32(node.value)
        if not math.isfinite(number):
            return self._call("BitCast<float>", Text(f"0x{int(number.view(np.uint32)):08X}u"))
        return Text(f"{number!s}f", PREFIX if np.signbit(number) else ATOM)

    def _from_own_type(self, code: str, dtype: str) -> Text:
        if dtype == "bool":
            return Text(f"{code} != 0", COMPARISON)
        if dtype == "float16":
            return Text(f"static_cast<float>({code})")
        if dtype == "bfloat16":
            return Text(f"AscendC::ToFloat({code})")
        return (
            Text(f"static_cast<int64_t>({code})", wide=True)
            if dtype.startswith("u")
            else Text(code, wide=dtype == "int64")
        )

    def _to_own_type(self, text: Text, dtype: str) -> str:
        if dtype == "bfloat16":
            return f"AscendC::ToBfloat16({text.code})"
        return text.code if dtype == "float32" else f"static_cast<{C_TYPES[dtype]}>({text.code})"

    def _call(self, helper: str, *args: Text) -> Text:
        self.helpers.add(helper.partition("<")[0])
        return Text(f"{helper}({', '.join(arg.code for arg in args)})", wide=True)


def _integer(value: int) -> Text:
    if value == -(2**63):
        return Text(f"{value + 1} - 1", SUM, True)
    value = value - 2**64 if value >= 2**63 else value
    return Text(str(value), PREFIX if value < 0 else ATOM, abs(value) >= 2**31)


def _wide(text: Text) -> Text:
    return text if text.wide else Text(f"static_cast<int64_t>({text.code})", wide=True)


def _wrapped(text: Text, dtype: str) -> Text:
    if BYTES[dtype] == 8:
        return text
    narrow = Text(f"static_cast<{C_TYPES[dtype]}>({text.code})")
    return _wide(narrow) if dtype.startswith("u") else narrow


def _infix(symbol: str, binding: int, left: Text, right: Text) -> Text:
    # Compilers warn about `a && b || c` and `a < b == c`, and readers hesitate.
    if binding == COMPARISON:
        first, second = left.within(SUM), right.within(SUM)
    elif binding <= BOTH:
        first, second = (
            each.within(binding if each.binding == binding else COMPARISON) for each in (left, right)
        )
    else:
        first, second = left.within(binding), right.within(binding + 1)
    return Text(f"{first} {symbol} {second}", binding, binding > COMPARISON and (left.wide or right.wide))
