"""Random elementwise expressions, as text. A kind is "float", "int" or "bool"."""

from typing import NamedTuple

TYPES = {
    "float": ("float32", "float32", "float32", "float16", "float16", "bfloat16"),
    "int": ("int32", "int32", "int32", "int16", "int8", "uint8", "int64"),
    "bool": ("bool",),
}
KIND_OF = {dtype: kind for kind, dtypes in TYPES.items() for dtype in dtypes}

_FUNCTIONS = ("exp", "tanh", "sigmoid", "erf", "expm1", "floor", "ceil", "rint", "hf32")
_UNARY = {
    "float": (
        *("-{}", "abs({})", "({} * 3)", "({} + 0.5)", "(1 - {})", "({} / 3)", "({} ** 2)", "({} * 0.25)"),
        *("halo.maximum({}, 0)", "halo.clip({}, -1, 2)", "halo.sqrt(abs({}))", "halo.rsqrt(abs({}) + 1)"),
        *("halo.log(abs({}) + 1)", "halo.log1p(abs({}))", "({} % 2)", "(2 ** halo.minimum({}, 4))"),
        *(f"halo.{name}({{}})" for name in _FUNCTIONS),
        # Unbounded angles take a hundred instructions, which would spend the time in the C++ compiler.
        *(f"halo.{name}(halo.clip({{}}, -99, 99))" for name in ("sin", "cos")),
        *(f'{{}}.astype("{dtype}")' for dtype in ("float16", "bfloat16")),
    ),
    "int": (
        *(
            "-{}",
            "abs({})",
            "~{}",
            "({} * 3)",
            "({} + 7)",
            "(5 - {})",
            '({}.astype("int32") // -3)',
            "({} % 8)",
            "({} // 4)",
        ),
        *("({} << 3)", "({} >> 1)", "({} & 12)", "({} ** 3)", "halo.clip({}, -3, 40)"),
        *(f'{{}}.astype("{dtype}")' for dtype in ("int8", "uint8", "int16", "int64")),
    ),
    "bool": ("~{}",),
}
_COMMON = ("({} + {})", "({} + {})", "({} - {})", "({} * {})", "halo.maximum({}, {})", "halo.minimum({}, {})")
_BINARY = {
    "float": (*_COMMON, *_COMMON, "({} / (abs({}) + 1))", "({} + 2 * {})"),
    "int": (
        *_COMMON,
        *_COMMON,
        '({}.astype("int32") // {}.astype("int8"))',
        '({}.astype("int16") % {}.astype("int32"))',
        "({} ^ {})",
        "({} | {})",
        "({} >> ({} & 7))",
    ),
    "bool": ("({} & {})", "({} | {})", "({} ^ {})"),
}


class Value(NamedTuple):
    text: str
    kind: str


def random_type(random):
    return random.choice(TYPES[random.choices(("float", "int", "bool"), (12, 5, 1))[0]])


def as_kind(random, value, kind):
    if value.kind == kind:
        return value
    if kind == "bool":
        return Value(f"({value.text} {random.choice(('>', '<=', '!='))} {random.choice((0, 1, 2))})", kind)
    return Value(f'{value.text}.astype("{random.choice(TYPES[kind])}")', kind)


def decorated(random, value):
    while random.random() > 0.75:
        text = random.choice(_UNARY[value.kind]).format(value.text)
        value = Value(f"({text})" if text[0] in "-~" else text, value.kind)
    return value


def combined(random, values):
    """An expression that uses each of `values`, of the kind of the first."""
    kind = values[0].kind
    total, *rest = (decorated(random, value) for value in values)
    for value in rest:
        other = as_kind(random, value, kind)
        if value.kind == "bool" and kind != "bool":
            text = f"halo.where({value.text}, {total.text}, {random.choice((0, 2))})"
        elif kind != "bool" and random.random() > 0.85:
            condition = f"{total.text} {random.choice(('<', '>=', '=='))} {other.text}"
            text = f"halo.where({condition}, {random.choice((other.text, '1'))}, {values[0].text})"
        else:
            operands = (total.text, other.text)
            text = random.choice(_BINARY[kind]).format(*operands[:: random.choice((1, -1))])
        total = decorated(random, Value(text, kind))
    return total
