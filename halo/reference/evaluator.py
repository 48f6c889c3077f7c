"""Evaluating expressions over blocks of points."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from halo.errors import Location
from halo.lang import dtypes
from halo.lang.nodes import Const, Node, Op, Read, Reduce, Tensor, walk
from halo.reference.arithmetic import Arithmetic
from halo.reference.faults import Faults
from halo.reference.program import Program
from halo.reference.reductions import Reducer, Reduction
from halo.reference.storage import Box, Storage
from halo.reference.values import Operand, Ramp, Value, dense, select, working_type

Frame = dict[Node, Operand]
Source = Callable[[Sequence[Operand]], Value]


class Evaluator:
    """Tensors are read from `stored`, or computed by `on_demand`; `boxes` says where each has elements."""

    def __init__(self, arithmetic: Arithmetic, scalars: Mapping[Node, Any]) -> None:
        self.arithmetic, self.scalars = arithmetic, scalars
        self.stored: dict[Tensor, Storage] = {}
        self.on_demand: dict[Tensor, Source] = {}
        self.boxes: dict[Tensor, Box] = {}
        self.faults = Faults()
        self.location: Location | None = None  # Of the definition in hand, for errors.
        self._reductions: dict[Reduce, Reduction] = {}

    def run(self, program: Program, given: Frame, kept: Frame | None = None) -> list[Operand]:
        """The values of the program's roots. Reductions are taken from `kept`, and are left in it."""
        frame = dict(given)
        for node, operands, finished in program.steps:
            if isinstance(node, Reduce):
                kept = {} if kept is None else kept
                if node not in kept:
                    plan = self.reduction(node)
                    parts = Reducer(self, plan, {each: frame[each] for each in operands}).run()
                    kept.update(zip(plan.parts, parts, strict=True))
                frame[node] = kept[node]
            else:
                frame[node] = self._step(node, [frame[operand] for operand in operands])
            for each in finished:
                del frame[each]
        return [frame[root] for root in program.roots]

    def reduction(self, node: Reduce) -> Reduction:
        if node not in self._reductions:
            self._reductions[node] = Reduction(node)
        return self._reductions[node]

    def _step(self, node: Node, operands: list[Operand]) -> Operand:
        if isinstance(node, Read):
            return self._read(node, operands)
        if not isinstance(node, Op):
            number: Any = node.value if isinstance(node, Const) else self.scalars[node]
            return Ramp(number) if dtypes.is_integer(node.dtype) else Value(working_type(node.dtype)(number))
        if (ramp := _on_ramps(node, operands)) is not None:
            return ramp
        arrays = [dense(operand) for operand in operands]
        if node.name != "where":
            return self.arithmetic.apply(node, arrays)
        if self._is_zero_padding(node, *arrays[:2]):
            return Value(arrays[1].lo, arrays[1].hi, arrays[0].flag)
        return select(*arrays)

    def _is_zero_padding(self, node: Op, condition: Value, chosen: Value) -> bool:
        """Whether `node` only puts zeros where storage gave zeros. Selecting would copy an im2col matrix."""
        _, read, filler = node.args
        if (
            not isinstance(read, Read)
            or not isinstance(filler, Const)
            or repr(filler.value) not in ("0", "0.0")
        ):
            return False
        stored = self.stored.get(read.source)
        if stored is None or stored.elements.flag is not None or chosen.flag is None or not condition.exact:
            return False
        plain = not any(isinstance(each, Read) for each in walk(read.args))  # So flags mean "outside".
        return plain and bool(((chosen.flag != 0) != condition.lo).all())

    def _read(self, node: Read, indices: list[Operand]) -> Value:
        tensor = node.source
        stored = self.stored.get(tensor)
        value = stored.read(indices) if stored else self.on_demand[tensor](indices)
        box = self.boxes.get(tensor, stored.box if stored else None)
        if box is None:
            return value.flagged(*(dense(index).flag for index in indices))
        return value.flagged(self.faults.flag(node, indices, box, "reads", self.location))


def _on_ramps(node: Op, operands: Sequence[Operand]) -> Ramp | None:
    """The result, if it is known to step evenly too."""
    left, right = operands[0], operands[-1]
    if not isinstance(left, Ramp) or not isinstance(right, Ramp) or node.dtype not in ("int32", "int64"):
        return None
    match node.name:
        case "add":
            result = left.plus(right)
        case "sub":
            result = left.plus(right.times(-1))
        case "neg":
            result = left.times(-1)
        case "cast":
            result = left
        case "mul" if not left.steps or not right.steps:
            result = left.times(right.offset) if left.steps else right.times(left.offset)
        case "floordiv" | "mod" if not right.steps and right.offset > 0:
            quotient, last = (end // right.offset for end in left.span)
            if quotient != last:
                return None
            result = Ramp(quotient) if node.name == "floordiv" else left.plus(right.times(-quotient))
        case "min" | "max" if left.span[1] <= right.span[0] or right.span[1] <= left.span[0]:
            result = left if (left.span[1] <= right.span[0]) == (node.name == "min") else right
        case _:
            return None
    limit = 2**31 if node.dtype == "int32" else 2**62
    least, greatest = result.span
    return result if -limit <= least and greatest < limit else None
