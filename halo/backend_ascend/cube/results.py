"""The way out of L0C: what `Mmad` and `Fixpipe` can do to a sum besides storing it."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from halo.backend_ascend.cube.dimensions import Dimension, Run, coalesced, fields, looped, take_longest
from halo.backend_ascend.cube.nests import variables_of
from halo.backend_ascend.cube.products import FRACTAL, address_of, steps_of, stride_of
from halo.backend_ascend.program import BYTES, Block, Call, Statement, Together, View, loop, view
from halo.lang.indexing import Index, Poly, at, index, is_op, less, minimum, poly
from halo.lang.nodes import Const, Node, Op, Read, Variable, substitute, walk
from halo.schedule.facts import Facts
from halo.schedule.tiles import Axis, Buffer

_MODES = {
    ("float32", "float16"): "F322F16",
    ("float32", "bfloat16"): "F322BF16",
    ("int32", "float16"): "DEQF16",
}
_BIAS_TYPES = {("float32", "float32"), ("float32", "float16"), ("int32", "int32")}
_DROPPED_SCALE_BITS = (1 << 13) - 1  # Fixpipe keeps 10 bits of a scale's mantissa.


@dataclass(frozen=True)
class Outflow:
    """`value` is `total + bias`, rectified, scaled and rounded; if it `adds`, plus what the target holds."""

    total: Read
    value: Node
    bias: Read | None = None
    relu: bool = False
    scale: float = 1.0
    rounded: str = ""
    adds: bool = False

    @property
    def complete(self) -> bool:
        """Whether Fixpipe can write `value`, rather than being on the way to something that it can."""
        if self.rounded:
            return self.value.dtype == self.rounded
        return self.value.dtype == self.total.dtype


def outflow_of(value: Node, total: Read, target: Read | None, is_bias: Callable[[Read], bool]) -> Outflow:
    """The largest part of `value` that holds every use of `total` and that the Cube can compute."""
    users: dict[Node, list[Node]] = {}
    for node in walk([value]):
        for arg in dict.fromkeys(node.args):
            users.setdefault(arg, []).append(node)
    best = current = Outflow(total, total)
    while len(users.get(current.value, ())) == 1:
        (user,) = users[current.value]
        following = _extended(current, user, target if user is value else None, is_bias)
        if following is None:
            break
        current = replace(following, value=user)
        best = current if current.complete else best
    return best


def with_early_rounding(value: Node, total: Read) -> Node:
    """`minimum(x, 6)` that is then rounded, with `x` rounded first, so that Fixpipe sends half the bytes.

    Rounding keeps order, and so the result is the same.
    """
    if not is_op(value, "cast") or (total.dtype, value.dtype) != ("float32", "float16"):
        return value
    inner = value.args[0]
    while is_op(inner, "min", "max") and isinstance(limit := inner.args[1], Const):
        if is_op(inner, "max") and limit.value == 0:
            break
        inner = inner.args[0]
    if inner is value.args[0] or outflow_of(inner, total, None, lambda _: True).value is not inner:
        return value
    return substitute([value], {inner: Op("cast", (Op("cast", (inner,), value.dtype),), inner.dtype)})[0]


def _extended(
    flow: Outflow, user: Node, target: Read | None, is_bias: Callable[[Read], bool]
) -> Outflow | None:
    other = next((arg for arg in user.args if arg is not flow.value), None)
    if is_op(user, "cast"):
        if user.dtype in ("float32", flow.rounded):
            return flow
        rounds = not flow.rounded and (flow.total.dtype, user.dtype) in _MODES
        return replace(flow, rounded=user.dtype) if rounds else None
    if is_op(user, "max") and isinstance(other, Const) and other.value == 0:
        return replace(flow, relu=True)
    if is_op(user, "mul") and isinstance(other, Const) and flow.total.dtype == "int32" != user.dtype:
        exact = other.value > 2.0**-126 and not _float_bits(other.value) & _DROPPED_SCALE_BITS
        return replace(flow, scale=other.value) if exact and flow.scale == 1 and not flow.rounded else None
    if not is_op(user, "add") or other is None or flow.value is not flow.total:
        return None
    if other is target:
        return replace(flow, adds=True)
    bias = other.args[0] if is_op(other, "cast") else other
    if isinstance(bias, Read) and (user.dtype, bias.dtype) in _BIAS_TYPES and is_bias(bias):
        return replace(flow, bias=bias)
    return None


def is_storable(target: Read, axes: Sequence[Axis], lane: Axis, facts: Facts) -> bool:
    """Whether Fixpipe can write `target` over `axes`, with `lane` along the columns."""
    offset, variables = address_of(target), variables_of(axes)
    steps = steps_of(offset, lane.variable, variables, FRACTAL)
    if steps is None or (steps.element != 1 and lane.bound > 1):
        return False
    strides = [
        stride_of(offset, axis.variable, variables) for axis in axes if axis is not lane and axis.bound > 1
    ]
    return all(stride is not None and not facts.holds(less(stride, 1)) for stride in strides)


def store(
    flow: Outflow, source: View, target: Read, m: Dimension, n: Dimension, unit_flag: int, facts: Facts
) -> Block:
    """The `Fixpipe`s that write a tile of `m` rows and `n` columns from `source` to `target`."""
    offset, variables = address_of(target), variables_of((*m.order, *n.order))
    steps = steps_of(offset, n.lane.variable, variables, FRACTAL)
    assert steps is not None and isinstance(target.source, Buffer)
    group = m.padded * FRACTAL  # The elements in L0C from one group of columns to the next.

    def run(axis: Axis, pitch: Poly) -> Run:
        stride = stride_of(offset, axis.variable, ())
        assert stride is not None
        return Run(axis.variable.name, poly(axis.extent), axis.bound, pitch, stride)

    writer = _Writer(flow, source, target.source, m.lane, run(m.lane, poly(0)).target, unit_flag)
    rows = [run(axis, m.pitch(axis) * FRACTAL * FRACTAL) for axis in m.others]
    columns = [run(axis, n.pitch(axis) * group) for axis in n.others]
    start = facts.simplify(at(offset, dict.fromkeys(variables, 0)))
    length, pitch = poly(n.lane.extent), n.pitch(n.lane) * group
    blocks = Run(n.lane.variable.name, length // FRACTAL, n.lane.bound // FRACTAL, pitch, steps.group)
    if facts.divides(FRACTAL, length):
        code = writer.whole_groups(rows, coalesced([*columns, blocks]), group, start, facts)
    elif steps.group == FRACTAL or n.lane.bound <= FRACTAL:
        code = writer.by_rows(coalesced([*rows, *columns]), length, pitch, poly(0), start)
    else:
        code = writer.by_groups(
            coalesced([*rows, *columns]), length, replace(blocks, count=-(-length // FRACTAL)), start
        )
    if flow.adds:
        code = (Call("SetAtomicAdd", "FIX", (), (target.dtype,)), *code, Call("SetAtomicNone", "FIX"))
    return (Together(code),)


@dataclass
class _Writer:
    """Offsets and strides count elements. Runs have their source in L0C and their target in GM."""

    flow: Outflow
    source: View
    target: Buffer
    row: Axis
    row_pitch: Poly
    unit_flag: int

    def whole_groups(
        self, rows: list[Run], columns: list[Run], group: Poly, start: Poly, facts: Facts
    ) -> Block:
        across = take_longest(columns, lambda run: run.target == FRACTAL)
        if across is None and self.row_pitch == FRACTAL:
            per_block = 32 // BYTES[self.target.dtype]
            offsets = [start, *(run.target for run in (*rows, *columns))]
            if all(facts.divides(per_block, each) for each in offsets):
                across = take_longest(columns) or Run("", poly(1), 1, group, poly(self.row.bound * FRACTAL))
                sizes = across.count * FRACTAL, across.source, across.target // per_block
                return looped(
                    [*rows, *columns], 0, start, lambda at, to: [self._call(at, to, *sizes, "CFG_NZ")]
                )
        length, pitch = (across.count * FRACTAL, across.source) if across else (poly(FRACTAL), group)
        return self.by_rows(coalesced([*rows, *columns]), length, pitch, poly(0), start)

    def by_rows(self, runs: list[Run], length: Poly, pitch: Poly, source: Poly, target: Poly) -> Block:
        """Rows of `length` elements, whose groups lie `pitch` apart in L0C."""
        row_pitch = self.row_pitch if self.row.bound > 1 else length
        return looped(
            runs,
            source,
            target,
            lambda at, to: [self._call(at, to, length, pitch, row_pitch, "CFG_ROW_MAJOR")],
        )

    def by_groups(self, runs: list[Run], length: Poly, groups: Run, start: Poly) -> Block:
        counter = Variable(groups.name)
        width = minimum(FRACTAL, length - poly(counter) * FRACTAL)
        body = self.by_rows(
            runs, width, groups.source, groups.source * counter, start + groups.target * counter
        )
        return (loop(counter, groups.count, body),)

    def _call(
        self, source: Poly, target: Poly, length: Poly, pitch: Poly, stride: Index, config: str
    ) -> Statement:
        flow = self.flow
        mode = _MODES.get((flow.total.dtype, self.target.dtype), "NoQuant")
        sizes = (
            (length, "uint16"),
            (self.row.extent, "uint16"),
            (pitch // FRACTAL, "uint16"),
            (stride, "uint32"),
        )
        members = [("quantPre", f"QuantMode_t::{mode}")] * (mode != "NoQuant")
        members += [("deqScalar", hex(_float_bits(flow.scale)))] * (mode == "DEQF16")
        members += [("unitFlag", str(self.unit_flag))] * bool(self.unit_flag)
        params = replace(fields("FixpipeParamsV220", *sizes, (flow.relu, "bool")), members=tuple(members))
        operands = (
            view(self.target, "write", target),
            replace(self.source, offset=index(source + self.source.offset)),
        )
        return Call(
            "Fixpipe", "FIX", (*operands, params), (self.target.dtype, flow.total.dtype, f"AscendC::{config}")
        )


def _float_bits(value: float) -> int:
    return struct.unpack("<I", struct.pack("<f", value))[0]
