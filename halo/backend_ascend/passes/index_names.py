"""What to call an index: after its use where that is known, else after what it is made of."""

from __future__ import annotations

from collections.abc import Iterator

from halo.backend_ascend.program import CORE, CORES, HALF, Call, Local, Loop, Statement
from halo.backend_ascend.program.traversal import views_of
from halo.lang.indexing import Poly, constant, index, is_op, poly
from halo.lang.nodes import Node, Parameter, Size, Variable, walk

_LONGEST_SUBJECT = 24
_LENGTHS = ("count", "left", "rounded", "span")


def names_from_use(statement: Statement) -> Iterator[tuple[Node, str]]:
    """Names for the indices of `statement`, the better ones first."""
    if isinstance(statement, Loop):
        yield statement.stop, f"{statement.variable.name} stop"
    elif isinstance(statement, Call):
        # The axes of a copy have no names of the user's.
        if statement.origin and statement.origin.role != "copy":
            yield from ((axis.extent, f"{axis.variable.name} count") for axis in statement.origin.axes)
            if statement.args and isinstance(last := statement.args[-1], Node | Poly):
                yield index(last), "count"
        for view in views_of(statement):
            if not isinstance(view.buffer, Local):
                yield view.offset, f"{view.buffer.name} offset"


def name_from_parts(value: Node) -> str:
    """As in "i left" for `M - i * 16`, or "M groups of 16" for `(M + 15) // 16`."""
    operands = [node for node in walk([value]) if isinstance(node, Variable | Size | Parameter)]
    if not operands:
        return "number"
    # The latest variable is the one that the index moves with.
    variables = [each for each in operands if isinstance(each, Variable) and each not in (CORE, CORES, HALF)]
    subject = max(variables, key=lambda each: each.serial, default=operands[0])
    # The names given here have several words, and the first is the subject's.
    word = next(iter(subject.name.split()), "")
    return f"{word if len(word) < _LONGEST_SUBJECT else ''} {_noun(value, subject)}"


def _noun(value: Node, subject: Variable | Size | Parameter) -> str:
    if value.dtype == "bool":
        tested = value.args[1] if is_op(value, "lt") and constant(value.args[0]) == 0 else value
        return (
            "has rest" if is_op(tested, "mod") else "has group" if is_op(tested, "floordiv") else "in range"
        )
    if is_op(value, "floordiv", "mod"):
        return _division(value)
    quotient, factor = value.args if is_op(value, "mul") else (value, value)
    if is_op(quotient, "floordiv") and poly(quotient.args[1]) == factor:
        return "rounded"
    parts = value.args if is_op(value, "min", "max") else (value,)
    steps = (poly(part).coefficient(subject) for part in parts)
    if any(step is not None and step.offset < 0 for step in steps):
        return "count" if is_op(value, "min") else "left"
    if not isinstance(subject, Variable) or subject.name.endswith(_LENGTHS):
        return "span"
    return "end" if is_op(value, "min") else "start" if is_op(value, "max") else "offset"


def _division(value: Node) -> str:
    divisor = constant(value.args[1])
    if is_op(value, "mod"):
        return f"mod {divisor}" if divisor else "wrapped"
    if divisor and poly(value.args[0]).offset == divisor - 1:
        return f"groups of {divisor}"
    return f"over {divisor}" if divisor else "quotient"
