"""The small functions that scalar expressions call. A source gets those that it uses.

Device code has no standard library, no `double`, and no cast between float and unsigned types.
"""

from __future__ import annotations

import re

# Each after those that it calls; `@` stands for the function's qualifiers.
_DEFINITIONS = {
    "Min": "@ int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }",
    "Max": "@ int64_t Max(int64_t a, int64_t b) { return a > b ? a : b; }",
    "WrappingAdd": """\
@ int64_t WrappingAdd(int64_t a, int64_t b)
{
    return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}""",
    "WrappingSub": """\
@ int64_t WrappingSub(int64_t a, int64_t b)
{
    return static_cast<int64_t>(static_cast<uint64_t>(a) - static_cast<uint64_t>(b));
}""",
    "WrappingMul": """\
@ int64_t WrappingMul(int64_t a, int64_t b)
{
    return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}""",
    "WrappingAbs": "@ int64_t WrappingAbs(int64_t a) { return a < 0 ? WrappingSub(0, a) : a; }",
    "WrappingPow": """\
@ int64_t WrappingPow(int64_t base, int64_t exponent)
{
    if (exponent < 0) {
        return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
    }
    int64_t power = 1;
    for (; exponent > 0; exponent /= 2, base = WrappingMul(base, base)) {
        power = exponent % 2 == 0 ? power : WrappingMul(power, base);
    }
    return power;
}""",
    "FloorDiv": """\
// Rounds down, and gives 0 for a divisor of 0.
@ int64_t FloorDiv(int64_t a, int64_t b)
{
    if (b == 0 || b == -1) {
        return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
    }
    return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}""",
    "FloorMod": """\
// Has the sign of the divisor, and gives 0 for a divisor of 0.
@ int64_t FloorMod(int64_t a, int64_t b)
{
    const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}""",
    "ShiftUp": """\
@ int64_t ShiftUp(int64_t a, int64_t bits)
{
    return bits < 0 || bits > 63 ? 0 : static_cast<int64_t>(static_cast<uint64_t>(a) << bits);
}""",
    "ShiftDown": "@ int64_t ShiftDown(int64_t a, int64_t n) { return a >> (n < 0 || n > 63 ? 63 : n); }",
    "BitCast": """\
template <typename To, typename From>
@ To BitCast(From value)
{
    union {
        From from;
        To to;
    } bits = {value};
    return bits.to;
}""",
    "FloatMin": "@ float FloatMin(float a, float b) { return a < b || a != a ? a : b; }",
    "FloatMax": "@ float FloatMax(float a, float b) { return a > b || a != a ? a : b; }",
    "FloatAbs": "@ float FloatAbs(float a) { return BitCast<float>(BitCast<uint32_t>(a) & 0x7FFFFFFFu); }",
    "IsNan": "@ bool IsNan(float a) { return a != a; }",
    "IsInf": "@ bool IsInf(float a) { return (BitCast<uint32_t>(a) & 0x7FFFFFFFu) == 0x7F800000u; }",
    "FloatFloor": """\
@ float FloatFloor(float a)
{
    const float whole = FloatAbs(a) < 8388608.0f ? static_cast<float>(static_cast<int32_t>(a)) : a;
    return whole > a ? whole - 1.0f : (whole == a ? a : whole);
}""",
    "FloatRint": """\
@ float FloatRint(float a)
{
    const float low = FloatFloor(a);
    const bool odd = FloatFloor(low * 0.5f) != low * 0.5f;
    const float whole = a - low > 0.5f || (a - low == 0.5f && odd) ? low + 1.0f : low;
    return whole == 0.0f ? a * 0.0f : whole;
}""",
    "Saturate": """\
// Truncates to an integer from `least` to `most`; NaN gives 0.
@ int64_t Saturate(float a, int64_t least, int64_t most)
{
    if (a <= static_cast<float>(least) || a >= static_cast<float>(most)) {
        return a > 0.0f ? most : least;
    }
    return a == a ? static_cast<int64_t>(a) : 0;
}""",
    "RoundToFloat16": """\
// To nearest even: adding a large power of two pushes the unwanted bits out.
@ float RoundToFloat16(float a)
{
    const float size = FloatAbs(a);
    const uint32_t exponent = BitCast<uint32_t>(FloatMax(size, 6.103515625e-05f)) & 0x7F800000u;
    const float power = BitCast<float>(exponent) * 8192.0f;
    const volatile float sum = size + power;
    const uint32_t bits = size >= 65520.0f ? 0x7F800000u : BitCast<uint32_t>(sum - power);
    return BitCast<float>(bits | (BitCast<uint32_t>(a) & 0x80000000u));
}""",
    "RoundToBfloat16": """\
// To nearest even. The vendor's ToBfloat16 truncates in some releases.
@ float RoundToBfloat16(float a)
{
    const uint32_t bits = BitCast<uint32_t>(a);
    const uint32_t rounded = a != a ? bits | 0x400000u : bits + 0x7FFFu + ((bits >> 16) & 1u);
    return BitCast<float>(rounded & 0xFFFF0000u);
}""",
}
HELPER_NAMES = frozenset(_DEFINITIONS)
_CALL = re.compile(rf"\b({'|'.join(_DEFINITIONS)})[(<]")


def definitions(used: set[str], qualifiers: str) -> list[str]:
    """The definitions of the helpers in `used`, and of those that they call."""
    needed = set(used)
    for name, text in reversed(_DEFINITIONS.items()):
        if name in needed:
            needed.update(_CALL.findall(text))
    return [text.replace("@", qualifiers) for name, text in _DEFINITIONS.items() if name in needed]
