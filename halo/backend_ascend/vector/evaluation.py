"""Computes elementwise expressions. Each operation runs over just the axes that its operands vary along."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from halo.backend_ascend.program import BYTES, Argument, Local, Value, view
from halo.backend_ascend.vector import moves
from halo.backend_ascend.vector.code import RUN, Code
from halo.backend_ascend.vector.elementwise import SIGNATURES, Lanes, Primitive, Scalar, legalize, unfused
from halo.backend_ascend.vector.lanewise import bitwise, compare_rows, int32, lanewise
from halo.backend_ascend.vector.liveness import Liveness
from halo.backend_ascend.vector.ordering import interleaved
from halo.backend_ascend.vector.strided import (
    BLOCK,
    MOST_REPEATS,
    SINGLE,
    Frame,
    Space,
    Strided,
    at_bounds,
    new_axis,
    round_up,
)
from halo.lang.indexing import Poly, ceildiv, poly
from halo.lang.nodes import Const, Node, Read, Variable, walk

_BITWISE = ("And", "Or", "Not")
_MASK_BLOCK = 8 * BLOCK  # The lanes whose mask fills a block.
_LONG_MASK = 2048  # Lanes. Fewer are tested sooner than a mask is repeated.
_SPARE_BYTES = 4096  # That may be spent on running independent instructions side by side.


class Leaves(Protocol):
    """Supplies what an expression starts from."""

    def is_uniform(self, leaf: Node) -> bool:
        """Whether the scalar unit is to supply `leaf`."""

    def fetch(self, leaf: Node) -> Strided: ...

    def axes(self, leaf: Node) -> frozenset[Variable]: ...

    def depth(self, value: Node) -> int:
        """The number of loops that `value` could not be hoisted out of."""

    def lies_in(self, leaf: Node, elements: Strided) -> bool:
        """Whether `leaf` is read from the buffer of `elements`."""

    def scalar(self, value: Node) -> Node: ...

    def ranges(self, values: Sequence[Node]) -> Mapping[Node, tuple[int, int]]: ...


def evaluate(
    code: Code,
    frame: Frame,
    leaves: Leaves,
    values: Sequence[Node],
    bound: Mapping[Node, Strided] | None = None,
    into: Sequence[Strided | None] = (),
) -> list[Strided]:
    """The elements of each of `values`. `bound` gives those of placeholders.

    A value is computed in its entry of `into`, which is ready for all the frame's axes, if that saves a
    copy. The expressions may read those elements, but only each in its own lane.
    """
    known = bound or {}
    roots = legalize(
        values, lambda leaf: leaf not in known and leaves.is_uniform(leaf), leaves.ranges(values)
    )
    return _Evaluation(code, frame, leaves, known, roots, into).run()


class _Evaluation:
    def __init__(
        self,
        code: Code,
        frame: Frame,
        leaves: Leaves,
        bound: Mapping[Node, Strided],
        roots: Sequence[Node],
        into: Sequence[Strided | None],
    ) -> None:
        self.code, self.frame, self.leaves, self.bound, self.roots = code, frame, leaves, bound, roots
        self.order = self._ordered()
        self.liveness = Liveness(roots)
        self.depths: dict[Node, int] = {}
        self.destinations = {_unwrapped(root): each for root, each in zip(roots, into, strict=False) if each}
        self.results: dict[Node, Strided] = {}
        self.supports: dict[Node, frozenset[Variable]] = {}
        self.indexical: set[Node] = set()  # What depends on no tensor.
        self.forms: dict[tuple[object, ...], Strided] = {}
        self.masks: dict[tuple[Node, Space], Local] = {}

    def _ordered(self) -> list[Node]:
        axes: dict[Node, frozenset[Variable]] = {}
        for node in walk(self.roots):
            axes[node] = frozenset().union(*(axes[arg] for arg in node.args))
            if isinstance(node, Lanes):
                known = self.bound.get(node.leaf)
                axes[node] = frozenset(known.strides) if known else self.leaves.axes(node.leaf)

        def nbytes(node: Node) -> int:
            return BYTES[node.dtype] * math.prod(axis.bound for axis in self.frame.space(axes[node]))

        return interleaved(self.roots, nbytes, _SPARE_BYTES)

    def run(self) -> list[Strided]:
        self._start_sums_in_their_targets()
        for node in self.order:
            self._visit(node)
        return [self._result(root) for root in self.roots]

    def _start_sums_in_their_targets(self) -> None:
        """Axpy adds to its result, so a run of them that ends in a destination has to start there."""
        for node, destination in list(self.destinations.items()):
            while (
                _is(node, "Axpy")
                and self.liveness.is_last_reader(node, node.args[0])
                and not self._leaves_in(destination)
            ):
                node = node.args[0]
                self.destinations[node] = destination

    def _leaves_in(self, elements: Strided) -> list[Node]:
        def lies_in(leaf: Node) -> bool:
            known = self.bound.get(leaf)
            return same_place(known, elements) if known else self.leaves.lies_in(leaf, elements)

        return [node for node in self.order if isinstance(node, Lanes | Scalar) and lies_in(_source(node))]

    def _destination(self, node: Node) -> Strided | None:
        """Where `node` is wanted, if it fills that and nothing else still needs what is there."""
        found = self.destinations.get(node)
        whole = _is(node, "Duplicate") or len(self.supports[node]) == len(self.frame.axes)
        if found is None or not whole:
            return None
        needed = (
            isinstance(each, Scalar) or self.liveness.is_needed_after(node, each)
            for each in self._leaves_in(found)
        )
        return None if any(needed) else found.seen_as(node.dtype)

    def _visit(self, node: Node) -> None:
        if isinstance(node, Lanes | Scalar):
            self.depths[node] = self.leaves.depth(_source(node))
        else:
            self.depths[node] = max(self.depths[arg] for arg in node.args)
        if isinstance(node, Lanes):
            self.results[node] = self.bound.get(node.leaf) or self.leaves.fetch(node.leaf)
            self.supports[node] = frozenset(self.results[node].strides)
            if any(node.leaf is axis.variable for axis in self.frame.axes):
                self.indexical.add(node)
            return
        self.supports[node] = frozenset().union(*(self.supports[arg] for arg in node.args))
        if self.indexical.issuperset(node.args):
            self.indexical.add(node)
        # A mask takes the shape of the Select that uses it, and a Duplicate that of whatever does.
        if isinstance(node, Primitive) and node.dtype != "mask" and node.name != "Duplicate":
            self.results[node] = self._compute(node)
            self.liveness.done(node)

    def _result(self, node: Node) -> Strided:
        if node not in self.results:
            self.results[node] = self._duplicate(node)
        return self.results[node]

    def _duplicate(self, node: Node) -> Strided:
        if target := self._destination(node):
            lanewise(self.code, "Duplicate", self.frame.axes, target, extra=self._extra(node))
            return target
        block = BLOCK // BYTES[node.dtype]
        space = (new_axis("lane", block, block),)
        target = self.code.temporary("constant", node.dtype, self.frame, space)
        lanewise(self.code, "Duplicate", space, target, extra=self._extra(node))
        return replace(target, strides={}, spread=True)

    def _space(self, node: Node) -> Space:
        space = self.frame.space(self.supports[node])
        return at_bounds(space) if node in self.indexical and not self._destination(node) else space

    def _target(self, node: Primitive, space: Space) -> Strided:
        if destination := self._destination(node):
            return destination
        dying = next((arg for arg in node.args if self._may_overwrite(node, arg, space)), None)
        if dying is None:
            return self._temporary(node, space)
        return self.code.successor(self.results[dying]).seen_as(node.dtype)

    def _may_overwrite(self, node: Primitive, operand: Node, space: Space) -> bool:
        """Not what could be hoisted further than `node`: that must keep its buffer to itself."""
        held = self.results.get(operand)
        return (
            held is not None
            and not any(held.buffer is each.buffer for each in self.destinations.values())
            and held.width == BYTES[node.dtype]
            and held.strides == self.frame.strides(space)
            and held.width == BYTES[held.buffer.dtype]
            and self.depths[operand] == self.depths[node]
            and self.liveness.is_last_reader(node, operand)
        )

    def _temporary(self, node: Primitive, space: Space) -> Strided:
        owner, source = self.code.name, node.args[0]
        if node.name == "Cast" and isinstance(source, Lanes):
            owner = (
                source.leaf.source.name
                if isinstance(source.leaf, Read)
                else getattr(source.leaf, "name", owner)
            )
        kind = node.dtype if node.name == "Cast" else node.name.lower()
        return self.code.temporary(f"{owner} {kind}", node.dtype, self.frame, space)

    def _extra(self, node: Node) -> list[Argument]:
        """The scalar operand and the mode, where there are any."""
        assert isinstance(node, Primitive)
        extra: list[Argument] = [
            Value(self.leaves.scalar(arg.value)) for arg in node.args if isinstance(arg, Scalar)
        ]
        return [*extra, f"AscendC::{SIGNATURES[node.name].mode_type}::{node.mode}"] if node.mode else extra

    def _operand(self, node: Node, space: Space) -> Strided:
        key = (node, space[-1:])
        if key not in self.forms:
            self.forms[key] = moves.operand(self.code, self.frame, space, self._result(node))
        return self.forms[key]

    def _framed(self, node: Node, space: Space) -> Strided:
        """`node` with every element present, for the instructions that take no strides."""
        key, inner = (node, space, "framed"), _unwrapped(node)
        if key in self.forms:
            return self.forms[key]
        space = at_bounds(space) if node in self.indexical else space
        if isinstance(inner, Primitive) and inner.name == "Duplicate":
            framed = self._temporary(inner, space)
            lanewise(self.code, "Duplicate", space, framed, extra=self._extra(inner))
        else:
            whole = len(self.supports[node]) == len(space)
            source = self._operand(node, space) if whole else self._result(node)
            framed = moves.materialized(self.code, self.frame, space, source)
        self.forms[key] = framed.seen_as(node.dtype)
        return self.forms[key]

    def _compute(self, node: Primitive) -> Strided:
        space = self._space(node)
        match node.name:
            case "Reinterpret":
                return self._result(node.args[0]).seen_as(node.dtype)
            case "Low" | "High":
                return self._result(node.args[0]).in_parts("int32").moved(int(node.name == "High"))
            case "Join":
                return self._join(node, space)
            case "Select":
                return self._select(node, space)
            case "Axpy":
                return self._axpy(node, space)
        sources = [self._operand(arg, space) for arg in node.args if not isinstance(arg, Scalar)]
        target = self._target(node, space)
        if node.name in _BITWISE:
            bitwise(self.code, node.name, space, target, sources)
        else:
            lanewise(self.code, node.name, space, target, sources, self._extra(node))
        return target

    def _axpy(self, node: Primitive, space: Space) -> Strided:
        total, factor = node.args[:2]
        held, into = self.results.get(total), self._destination(node)
        if into:
            reusable = held is not None and same_place(held, into)
        else:
            reusable = self._may_overwrite(node, total, space)
        if held and reusable and total is not factor:
            lanewise(self.code, "Axpy", space, held, [self._operand(factor, space)], self._extra(node))
            return held
        plain = unfused(node)
        self.destinations.update({plain: into} if into else {})
        steps = (plain.args[1], plain)
        for step in steps:
            self.liveness.expect(step)
        self.liveness.done(node)
        for step in steps:
            self._visit(step)
        self.liveness.expect(node)
        return self.results[plain]

    def _join(self, node: Primitive, space: Space) -> Strided:
        half = new_axis("half", 2, 2)
        space = space or (SINGLE,)
        halves = self.code.temporary("halves", "int32", self.frame, (half, *space))
        for position, part in enumerate(node.args):
            moves.copy(self.code, self.frame, space, halves.fixed(half, position), self._result(part))
        return moves.joined(self.code, self.frame, space, halves, half).fixed(SINGLE, 0)

    def _select(self, node: Primitive, space: Space) -> Strided:
        mask = self._mask(node.args[0], space)
        sources = [self._framed(arg, space) for arg in node.args[1:] if not isinstance(arg, Scalar)]
        target = self._target(node, space)
        padded = all(
            target.spare.get(inner.variable, 0) >= target.stride(outer)
            for outer, inner in itertools.pairwise(space)
        )
        if not (padded and moves.is_framed(self.code, self.frame, space, target)):
            target = self._temporary(node, space)
        count, most = self._length(space)
        operands = [
            target.operand("write", span=count),
            view(mask, "read"),
            *(each.operand("read") for each in sources),
        ]
        self.code.vector("Select", [*operands, *self._extra(node), count], most / RUN, 4)
        return target

    def _length(self, space: Space) -> tuple[Poly, int]:
        """The elements from the first of a temporary to its last, and the most that there can be."""
        strides = self.frame.strides(space)
        exact = sum(((poly(axis.extent) - 1) * strides[axis.variable] for axis in space), poly(1))
        return exact, sum((axis.bound - 1) * strides[axis.variable] for axis in space) + 1

    def _mask(self, root: Node, space: Space) -> Local:
        if (root, space) not in self.masks and self._can_repeat_mask(root, space):
            self.masks[root, space] = self._repeated_mask(root, space)
        levels: dict[Node, int] = {}
        for node in walk([root], lambda node: node.dtype == "mask" and (node, space) not in self.masks):
            if node.dtype == "mask" and (node, space) not in self.masks:
                levels[node] = 1 + max(levels.get(arg, 0) for arg in node.args)
        # Masks are small, so all that are independent can be made between two barriers.
        for node in sorted(levels, key=levels.__getitem__):
            assert isinstance(node, Primitive)
            self.masks[node, space] = self._compute_mask(node, space)
        return self.masks[root, space]

    def _can_repeat_mask(self, root: Node, space: Space) -> bool:
        """Whether `root` is the same all along some axis, and each row of its mask is whole blocks."""
        is_long = math.prod(axis.bound for axis in space) >= _LONG_MASK
        return is_long and len(self.supports[root]) < len(space) and self._has_block_rows(space)

    def _repeated_mask(self, root: Node, space: Space) -> Local:
        """The mask of `root` from one test for each point of its own axes."""
        *rows, lanes = space
        own = self.frame.space(self.supports[root])
        words = replace(lanes, extent=ceildiv(lanes.extent, 32).node, bound=-(-lanes.bound // 32))

        def in_words(mask: Local, axes: Space) -> Strided:
            strides = {each: max(1, stride // 32) for each, stride in self.frame.strides(axes).items()}
            return Strided(mask, "int32", poly(0), strides)

        source = in_words(self._mask(root, own), own) if lanes in own else self._all_bits_where(root, own)
        mask = self.code.local(
            f"{self.code.name} mask", "uint8", round_up(self._length(space)[1], _MASK_BLOCK) // 8
        )
        self.code.explain("Repeat the mask along the axes that the condition lacks.")
        moves.copy(self.code, self.frame, (*rows, words), in_words(mask, space), source)
        return mask

    def _all_bits_where(self, root: Node, space: Space) -> Strided:
        mask, bits = (
            self._mask(root, space),
            self.code.temporary(f"{self.code.name} bits", "int32", self.frame, space),
        )
        lanewise(self.code, "Duplicate", space, bits, extra=[int32(-1)])
        floats, count = bits.seen_as("float32"), self._length(space)[0]
        operands = floats.operand("write", span=count), view(mask, "read"), floats.operand("read")
        zero = Value(Const(0.0, "float32")), "AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE"
        self.code.vector("Select", [*operands, *zero, count], self._length(space)[1] / RUN, 4)
        return bits

    def _has_block_rows(self, space: Space) -> bool:
        """Whether each row of a mask over `space` starts on a block."""
        return not any(stride % _MASK_BLOCK for stride in self.frame.strides(space).values() if stride > 1)

    def _compares_by_rows(self, node: Primitive, space: Space) -> bool:
        """Whether an operand lacks an axis, and is better read with a stride of 0 than written out."""
        return (
            node.name == "Compare"
            and node not in self.indexical
            and any(len(self.supports[arg]) < len(space) for arg in node.args)
            and _MASK_BLOCK <= space[-1].bound <= MOST_REPEATS * RUN
            and self._has_block_rows(space)
        )

    def _compute_mask(self, node: Primitive, space: Space) -> Local:
        count, most = self._length(at_bounds(space) if node in self.indexical else space)
        runs, most = ceildiv(count, RUN), round_up(most, RUN)
        mask = self.code.local(f"{self.code.name} mask", "uint8", most // 8)
        if node.name in _BITWISE:
            sources = [view(self.masks[arg, space], "read", dtype="uint16") for arg in node.args]
            operands = [view(mask, "write", dtype="uint16"), *sources]
            self.code.vector(node.name, [*operands, runs * (RUN // 16)], most / 8 / 256, 2)
            return mask
        if self._compares_by_rows(node, space):
            sides = [self._operand(arg, space) for arg in node.args]
            compare_rows(self.code, space, mask, self.frame.strides(space), sides, self._extra(node))
            return mask
        compared = [self._framed(arg, space) for arg in node.args if not isinstance(arg, Scalar)]
        for each in compared:
            self.code.reserve(each, most, beyond=RUN - 1)
        operands = [view(mask, "write"), *(each.operand("read") for each in compared)]
        self.code.vector(node.name, [*operands, *self._extra(node), runs * RUN], most / RUN, 4)
        return mask


def _is(node: Node, name: str) -> bool:
    return isinstance(node, Primitive) and node.name == name


def _source(node: Lanes | Scalar) -> Node:
    return node.leaf if isinstance(node, Lanes) else node.value


def _unwrapped(node: Node) -> Node:
    while _is(node, "Reinterpret"):
        node = node.args[0]
    return node


def same_place(first: Strided, second: Strided) -> bool:
    return (first.buffer, first.offset, first.strides) == (second.buffer, second.offset, second.strides)
