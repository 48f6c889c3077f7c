"""Computes elementwise expressions. Each operation runs over just the axes that its operands vary along."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from halo.backend_ascend.program import BYTES, Argument, Value, view
from halo.backend_ascend.vector.computing.liveness import Liveness
from halo.backend_ascend.vector.computing.masks import Masks
from halo.backend_ascend.vector.computing.ordering import interleaved
from halo.backend_ascend.vector.elementwise import (
    SIGNATURES,
    Lanes,
    Primitive,
    Scalar,
    is_primitive,
    legalize,
    unfused,
)
from halo.backend_ascend.vector.instructions import moves
from halo.backend_ascend.vector.instructions.code import RUN, Code
from halo.backend_ascend.vector.instructions.lanewise import BITWISE, bitwise, lanewise
from halo.backend_ascend.vector.strided import (
    BLOCK,
    SINGLE,
    Frame,
    Space,
    Strided,
    at_bounds,
    new_axis,
)
from halo.lang.nodes import Node, Read, Variable, walk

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
        self.masks = Masks(code, frame, self)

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
                is_primitive(node, "Axpy")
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
        whole = is_primitive(node, "Duplicate") or len(self.supports[node]) == len(self.frame.axes)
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
            lanewise(self.code, "Duplicate", self.frame.axes, target, extra=self.extra(node))
            return target
        block = BLOCK // BYTES[node.dtype]
        space = (new_axis("lane", block, block),)
        target = self.code.temporary("constant", node.dtype, self.frame, space)
        lanewise(self.code, "Duplicate", space, target, extra=self.extra(node))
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

    def extra(self, node: Node) -> list[Argument]:
        """The scalar operand and the mode, where there are any."""
        assert isinstance(node, Primitive)
        extra: list[Argument] = [
            Value(self.leaves.scalar(arg.value)) for arg in node.args if isinstance(arg, Scalar)
        ]
        return [*extra, f"AscendC::{SIGNATURES[node.name].mode_type}::{node.mode}"] if node.mode else extra

    def operand(self, node: Node, space: Space) -> Strided:
        key = (node, space[-1:])
        if key not in self.forms:
            self.forms[key] = moves.operand(self.code, self.frame, space, self._result(node))
        return self.forms[key]

    def framed(self, node: Node, space: Space) -> Strided:
        """`node` with every element present, for the instructions that take no strides."""
        key, inner = (node, space, "framed"), _unwrapped(node)
        if key in self.forms:
            return self.forms[key]
        space = at_bounds(space) if node in self.indexical else space
        if isinstance(inner, Primitive) and inner.name == "Duplicate":
            framed = self._temporary(inner, space)
            lanewise(self.code, "Duplicate", space, framed, extra=self.extra(inner))
        else:
            whole = len(self.supports[node]) == len(space)
            source = self.operand(node, space) if whole else self._result(node)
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
        sources = [self.operand(arg, space) for arg in node.args if not isinstance(arg, Scalar)]
        target = self._target(node, space)
        if node.name in BITWISE:
            bitwise(self.code, node.name, space, target, sources)
        else:
            lanewise(self.code, node.name, space, target, sources, self.extra(node))
        return target

    def _axpy(self, node: Primitive, space: Space) -> Strided:
        total, factor = node.args[:2]
        held, into = self.results.get(total), self._destination(node)
        if into:
            reusable = held is not None and same_place(held, into)
        else:
            reusable = self._may_overwrite(node, total, space)
        if held and reusable and total is not factor:
            lanewise(self.code, "Axpy", space, held, [self.operand(factor, space)], self.extra(node))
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
        mask = self.masks.of(node.args[0], space)
        sources = [self.framed(arg, space) for arg in node.args[1:] if not isinstance(arg, Scalar)]
        target = self._target(node, space)
        padded = all(
            target.spare.get(inner.variable, 0) >= target.stride(outer)
            for outer, inner in itertools.pairwise(space)
        )
        if not (padded and moves.is_framed(self.code, self.frame, space, target)):
            target = self._temporary(node, space)
        count, most = self.frame.length(space)
        operands = [
            target.operand("write", span=count),
            view(mask, "read"),
            *(each.operand("read") for each in sources),
        ]
        self.code.vector("Select", [*operands, *self.extra(node), count], most / RUN, 4)
        return target


def _source(node: Lanes | Scalar) -> Node:
    return node.leaf if isinstance(node, Lanes) else node.value


def _unwrapped(node: Node) -> Node:
    while is_primitive(node, "Reinterpret"):
        node = node.args[0]
    return node


def same_place(first: Strided, second: Strided) -> bool:
    return (first.buffer, first.offset, first.strides) == (second.buffer, second.offset, second.strides)
