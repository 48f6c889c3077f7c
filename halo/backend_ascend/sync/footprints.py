"""The very bytes that a Vector call in mask form touches, where its mask and strides are constants."""

from __future__ import annotations

from halo.backend_ascend.program import BYTES, Argument, Array, Call, Struct, View
from halo.lang.indexing import Monomial, Poly, constant, is_op, poly
from halo.lang.nodes import Node

_BLOCK = 32
_LANEWISE_PARAMS = ("UnaryRepeatParams", "BinaryRepeatParams", "CopyRepeatParams")


def footprint(call: Call, view: View) -> int | None:
    """One bit for each byte from the start of the operand `view`; None if its span is all that is known."""
    views = [each for each in call.args if isinstance(each, View)]
    last = call.args[-1]
    if call.name == "Duplicate" and len(call.args) == 6:
        mask, repeats, *strides = call.args[2:]
    elif isinstance(last, Struct) and last.name in _LANEWISE_PARAMS and len(last.fields) == 2 * len(views):
        mask, repeats, *strides = *call.args[-3:-1], *last.fields
    else:
        return None
    # A template argument may leave the mask to its register, and Compare ignores it.
    is_plain = not call.template and not call.name.startswith("Compare")
    if not is_plain or len({BYTES.get(each.dtype) for each in views}) > 1 or views.count(view) > 1:
        return None
    lanes, count = _lanes(mask), _number(repeats)
    block_stride, repeat_stride = map(_number, strides[views.index(view) :: len(views)])
    if lanes is None or count is None or block_stride is None or repeat_stride is None:
        return None
    width = BYTES[view.dtype]
    one = 0
    for lane in range(lanes.bit_length()):
        block, within = divmod(lane * width, _BLOCK)
        one |= (lanes >> lane & 1) * ((1 << width) - 1) << (block * block_stride * _BLOCK + within)
    every = 0
    for repeat in range(count):
        every |= one << (repeat * repeat_stride * _BLOCK)
    return every


def lane_range(call: Call) -> tuple[Poly, Poly] | None:
    """The first lane and the end of a call whose mask is one run of bits at a place that varies."""
    match call.name, call.args:
        case ("Copy", (_, _, Array(items=(low, high)), repeats, Struct(fields=(block_stride, *_)))) | (
            "Duplicate",
            (_, _, Array(items=(low, high)), repeats, block_stride, _),
        ) if _number(repeats) == _number(block_stride) == 1:
            return _run_of_bits(low) if _number(high) == 0 else None
    return None


def _run_of_bits(mask: Argument) -> tuple[Poly, Poly] | None:
    """`(1 << stop) - (1 << first)`."""
    terms = poly(mask).terms if isinstance(mask, Poly | Node) else {}
    ends = {factor: poly(atoms[0].args[1]) for atoms, factor in terms.items() if _is_bit(atoms)}
    return (ends[-1], ends[1]) if len(terms) == 2 and ends.keys() == {1, -1} else None


def _is_bit(atoms: Monomial) -> bool:
    return len(atoms) == 1 and is_op(atoms[0], "shl") and constant(atoms[0].args[0]) == 1


def _lanes(mask: Argument) -> int | None:
    if not isinstance(mask, Array):
        return None if (count := _number(mask)) is None else (1 << count) - 1
    low, high = map(_number, mask.items)
    return None if low is None or high is None else low % 2**64 | high % 2**64 << 64


def _number(argument: Argument) -> int | None:
    return constant(argument) if isinstance(argument, int | Poly | Node) else None
