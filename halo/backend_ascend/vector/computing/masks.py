"""The bits that Select takes: one for each lane of a temporary, made from as few tests as will do."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from halo.backend_ascend.program import Argument, Local, Struct, Value, round_up, view
from halo.backend_ascend.vector.elementwise import Primitive, Scalar
from halo.backend_ascend.vector.instructions import moves
from halo.backend_ascend.vector.instructions.code import RUN, Code
from halo.backend_ascend.vector.instructions.lanewise import BITWISE, int32, lanewise
from halo.backend_ascend.vector.strided import BLOCK, MOST_REPEATS, REPEAT, Frame, Space, Strided, at_bounds
from halo.lang.indexing import ceildiv, poly
from halo.lang.nodes import Const, Node, Variable, walk

_MASK_BLOCK = 8 * BLOCK  # The lanes whose mask fills a block.
_LONG_MASK = 2048  # Lanes. Fewer are tested sooner than a mask is repeated.


class Values(Protocol):
    """Supplies what the masks compare."""

    supports: dict[Node, frozenset[Variable]]
    indexical: set[Node]

    def operand(self, node: Node, space: Space) -> Strided: ...

    def framed(self, node: Node, space: Space) -> Strided: ...

    def extra(self, node: Node) -> list[Argument]: ...


class Masks:
    def __init__(self, code: Code, frame: Frame, values: Values) -> None:
        self.code, self.frame, self.values = code, frame, values
        self._made: dict[tuple[Node, Space], Local] = {}

    def of(self, root: Node, space: Space) -> Local:
        if (root, space) not in self._made and self._can_repeat_mask(root, space):
            self._made[root, space] = self._repeated_mask(root, space)
        levels: dict[Node, int] = {}
        for node in walk([root], lambda node: node.dtype == "mask" and (node, space) not in self._made):
            if node.dtype == "mask" and (node, space) not in self._made:
                levels[node] = 1 + max(levels.get(arg, 0) for arg in node.args)
        # Masks are small, so all that are independent can be made between two barriers.
        for node in sorted(levels, key=levels.__getitem__):
            assert isinstance(node, Primitive)
            self._made[node, space] = self._compute_mask(node, space)
        return self._made[root, space]

    def _can_repeat_mask(self, root: Node, space: Space) -> bool:
        """Whether `root` is the same all along some axis, and each row of its mask is whole blocks."""
        is_long = math.prod(axis.bound for axis in space) >= _LONG_MASK
        return is_long and len(self.values.supports[root]) < len(space) and self._has_block_rows(space)

    def _repeated_mask(self, root: Node, space: Space) -> Local:
        """The mask of `root` from one test for each point of its own axes."""
        *rows, lanes = space
        own = self.frame.space(self.values.supports[root])
        # Part of a block is copied by adding 0, which would spread a last word's undefined bits.
        unit = _MASK_BLOCK if lanes in own and not self.code.facts.divides(32, lanes.extent) else 32
        extent, bound = ceildiv(lanes.extent, unit) * (unit // 32), round_up(lanes.bound, unit) // 32
        words = replace(lanes, extent=extent.node, bound=bound)

        def in_words(mask: Local, axes: Space) -> Strided:
            strides = {each: max(1, stride // 32) for each, stride in self.frame.strides(axes).items()}
            return Strided(mask, "int32", poly(0), strides)

        source = in_words(self.of(root, own), own) if lanes in own else self._all_bits_where(root, own)
        mask = self.code.local(
            f"{self.code.name} mask", "uint8", round_up(self.frame.length(space)[1], _MASK_BLOCK) // 8
        )
        self.code.explain("Repeat the mask along the axes that the condition lacks.")
        moves.copy(self.code, self.frame, (*rows, words), in_words(mask, space), source)
        return mask

    def _all_bits_where(self, root: Node, space: Space) -> Strided:
        mask, bits = (
            self.of(root, space),
            self.code.temporary(f"{self.code.name} bits", "int32", self.frame, space),
        )
        lanewise(self.code, "Duplicate", space, bits, extra=[int32(-1)])
        floats, count = bits.seen_as("float32"), self.frame.length(space)[0]
        operands = floats.operand("write", span=count), view(mask, "read"), floats.operand("read")
        zero = Value(Const(0.0, "float32")), "AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE"
        self.code.vector("Select", [*operands, *zero, count], self.frame.length(space)[1] / RUN, 4)
        return bits

    def _has_block_rows(self, space: Space) -> bool:
        """Whether each row of a mask over `space` starts on a block."""
        return not any(stride % _MASK_BLOCK for stride in self.frame.strides(space).values() if stride > 1)

    def _compares_by_rows(self, node: Primitive, space: Space) -> bool:
        """Whether an operand lacks an axis, and is better read with a stride of 0 than written out."""
        return (
            node.name == "Compare"
            and node not in self.values.indexical
            and any(len(self.values.supports[arg]) < len(space) for arg in node.args)
            and _MASK_BLOCK <= space[-1].bound <= MOST_REPEATS * RUN
            and self._has_block_rows(space)
        )

    def _compute_mask(self, node: Primitive, space: Space) -> Local:
        count, most = self.frame.length(at_bounds(space) if node in self.values.indexical else space)
        runs, most = ceildiv(count, RUN), round_up(most, RUN)
        mask = self.code.local(f"{self.code.name} mask", "uint8", most // 8)
        if node.name in BITWISE:
            sources = [view(self._made[arg, space], "read", dtype="uint16") for arg in node.args]
            operands = [view(mask, "write", dtype="uint16"), *sources]
            self.code.vector(node.name, [*operands, runs * (RUN // 16)], most / 8 / 256, 2)
            return mask
        if self._compares_by_rows(node, space):
            sides = [self.values.operand(arg, space) for arg in node.args]
            _compare_rows(self.code, space, mask, self.frame.strides(space), sides, self.values.extra(node))
            return mask
        compared = [self.values.framed(arg, space) for arg in node.args if not isinstance(arg, Scalar)]
        for each in compared:
            self.code.reserve(each, most, beyond=RUN - 1)
        operands = [view(mask, "write"), *(each.operand("read") for each in compared)]
        self.code.vector(node.name, [*operands, *self.values.extra(node), runs * RUN], most / RUN, 4)
        return mask


def _compare_rows(
    code: Code,
    space: Space,
    mask: Local,
    strides: Mapping[Variable, int],
    sides: Sequence[Strided],
    mode: Sequence[Argument],
) -> None:
    """One Compare for each row. `strides` count the bits of `mask`, whose rows must start on blocks."""
    *rows, lanes = space
    steps = [int(not side.spread) for side in sides]
    for side in (each for each in sides if not each.spread):
        code.reserve(side, side.reach(space)[1] + RUN, beyond=RUN - 1)
    first = sum((poly(axis.variable) * (strides[axis.variable] // 8) for axis in rows), poly(0))
    sides = [side.at_point(rows) for side in sides]
    blocks = REPEAT // BLOCK
    layout = Struct("BinaryRepeatParams", (1, *steps, blocks, *(step * blocks for step in steps)))
    operands = view(mask, "write", first), *(side.operand("read") for side in sides)
    with code.together(), code.points(tuple(rows)):
        code.vector(
            "Compare", [*operands, *mode, RUN, ceildiv(lanes.extent, RUN), layout], lanes.bound / RUN, 4
        )
