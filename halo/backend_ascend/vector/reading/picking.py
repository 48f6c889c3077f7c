"""Gather for elements of every width, and the offsets that it takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from halo.backend_ascend.program import BYTES, Let
from halo.backend_ascend.vector.access import axes_in
from halo.backend_ascend.vector.instructions import moves, shuffles
from halo.backend_ascend.vector.instructions.code import Code
from halo.backend_ascend.vector.strided import Frame, Space, Strided, new_axis, stored_as, without
from halo.lang.indexing import Index, Poly, constant, index, is_op, poly
from halo.lang.nodes import Node, Read, Variable, substitute
from halo.lang.operations import arithmetic, cast
from halo.schedule.tiles import Axis

if TYPE_CHECKING:
    from halo.backend_ascend.vector.reading.reader import Reader

Positions = Sequence[tuple[Axis, Poly]]


class Picking:
    """The elements of `read` over `space` as they are gathered: bytes as float16, and int64 as two words."""

    def __init__(self, code: Code, frame: Frame, space: Space, read: Read) -> None:
        self.code, self.frame, self.space, self.dtype = code, frame, space, stored_as(read.dtype)
        self.width = max(2, BYTES[self.dtype])  # Of the elements that are picked from.
        self.halves = (new_axis("half", 2, 2),) if self.width == 8 else ()
        held = {1: "float16", 8: "int32"}.get(BYTES[self.dtype], self.dtype)
        self.target = code.temporary(f"{read.source.name} picked", held, frame, (*self.halves, *space))

    def _as_held(self, source: Strided) -> Strided:
        if not self.halves:
            return moves.widened(self.code, source) if source.width == 1 else source
        words = source.in_parts("int32")
        return replace(words, strides={**words.strides, self.halves[0].variable: 1})

    def gather(self, source: Strided, offsets: Strided, positions: Positions = ()) -> None:
        """Fill the part at `positions` from the bytes `offsets` after `source`."""
        target, space = self.target, without(self.space, {axis.variable for axis, _ in positions})
        for axis, position in positions:
            target, offsets = target.fixed(axis, position), offsets.fixed(axis, position)
        _gather_rows(self.code, (*self.halves, *space), target, self._as_held(source), offsets)

    def put(self, strip: Space, elements: Strided, positions: Positions, start: Poly) -> None:
        """Fill the row at `positions`, from the lane `start` on, with `elements`."""
        target, space = self.target.starting(self.space[-1], start), (*self.halves, *strip)
        for axis, position in positions:
            target = target.fixed(axis, position)
        moves.copy(self.code, self.frame.over(space), space, target, self._as_held(elements))

    def finished(self) -> Strided:
        if self.halves:
            return moves.joined(self.code, self.frame, self.space, self.target, self.halves[0])
        return moves.narrowed(self.code, self.target, self.dtype)


def varies(reader: Reader, nodes: tuple[Node, ...]) -> bool:
    return any(axes_in(node, reader.variables) for node in nodes)


def _gather_rows(code: Code, space: Space, target: Strided, source: Strided, offsets: Strided) -> None:
    """One call for each row, or for all rows that have no padding: offsets there would be undefined."""
    *rows, lanes = space
    count, most = poly(lanes.extent), lanes.bound
    while (
        rows and count == target.stride(rows[-1]) == offsets.stride(rows[-1]) and not source.stride(rows[-1])
    ):
        axis = rows.pop()
        count, most = count * axis.extent, most * axis.bound
    target, source, offsets = (each.at_point(rows) for each in (target, source, offsets))
    with code.together(), code.points(tuple(rows)):
        shuffles.gather_call(code, target, source, offsets, count, most)


def byte_offsets(reader: Reader, address: Poly, width: int, limit: Index | None) -> Strided:
    """`address` in bytes, for every lane. With a `limit` it is kept between 0 and that."""
    address = _rebased(reader, address)
    total: Node = cast(0, "int32")
    scale = width if limit is None else 1
    for atoms, factor in address.terms.items():
        term = cast(factor * scale, "int32")
        for atom in atoms:
            term = arithmetic("mul", cast(reader.defined(atom), "int32"), term)
        total = arithmetic("add", term, total)
    if limit is not None:
        total = arithmetic(
            "mul", arithmetic("min", arithmetic("max", total, 0), cast(index(limit), "int32")), width
        )
    return reader.evaluate([total])[0]


def _rebased(reader: Reader, address: Poly) -> Poly:
    """`address` with small dividends: lanes have 32 bits, and a position in a tensor may need more."""
    replacements = {}
    for atom in address.atoms:
        divisor = (constant(atom.args[1]) or 0) if is_op(atom, "floordiv", "mod") else 0
        if divisor <= 0 or not varies(reader, (atom,)):
            continue
        dividend = poly(atom.args[0])
        fixed = Poly({atoms: factor for atoms, factor in dividend.terms.items() if not varies(reader, atoms)})
        if fixed.constant is None:
            phase = Variable("phase")
            reader.code.add(Let(phase, reader.scalar((fixed % divisor).node)))
            reader.bounds[phase] = (0, divisor - 1)
            near = dividend - fixed + phase
            replacements[atom] = (
                near // divisor + fixed // divisor if is_op(atom, "floordiv") else near % divisor
            ).node
    return poly(substitute([address.node], replacements)[0])
