"""What one stage does, summed up for the cost model: its accesses by pattern, and its instructions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

from halo.backend_ascend.vector.elementwise import Lanes, Primitive, Scalar, legalize
from halo.backend_ascend.vector.elementwise.legalize import lane_bytes, primitive_cycles
from halo.chips import Chip
from halo.lang import dtypes
from halo.lang.indexing import Poly, is_op, leaves, poly
from halo.lang.nodes import Node, Op, Parameter, Read, Size, Tensor, Variable, walk
from halo.schedule.algorithm.stages import Stage


@dataclass(frozen=True, eq=False)
class Pattern:
    """The accesses to `tensor` whose indices differ only by constants."""

    tensor: Tensor
    is_write: bool
    in_reduction: bool
    indices: tuple[Poly, ...]
    offsets: tuple[tuple[int, ...], ...]  # One tuple for each access.
    moving: tuple[tuple[int, ...], ...]  # For each axis, the positions of the variables in its index.

    @cached_property
    def variables(self) -> frozenset[int]:
        return frozenset(position for positions in self.moving for position in positions)

    @cached_property
    def gaps(self) -> list[list[int]]:
        """For each axis, the distances between neighbouring offsets."""
        return [
            [b - a for a, b in pairwise(sorted(set(column)))] for column in zip(*self.offsets, strict=True)
        ]

    @cached_property
    def itemsize(self) -> int:
        return dtypes.itemsize(self.tensor.dtype)

    @cached_property
    def is_regular(self) -> list[bool]:
        """For each axis, whether its index is a plain sum."""
        return [not any(atom.args for atom in position.atoms) for position in self.indices]

    @cached_property
    def shifts(self) -> list[int]:
        """For each axis, how many of the accesses start off the first one's blocks."""
        return [
            len({each * self.itemsize % 32 for each in column}) - 1
            for column in zip(*self.offsets, strict=True)
        ]


@dataclass(frozen=True)
class Instructions:
    """Those that are computed over the variables at `positions`."""

    positions: tuple[int, ...]
    count: int
    cycles: float  # For one element.


@dataclass(frozen=True)
class Arithmetic:
    groups: tuple[Instructions, ...]
    temporary_bytes: float  # For one element, at the peak.
    selects: bool
    combining: int  # The operations in one step of the reduction.


def patterns_of(stage: Stage, variables: Sequence[Variable]) -> list[Pattern]:
    found: dict[tuple[Tensor, bool, bool, tuple[Poly, ...]], dict[tuple[int, ...], None]] = {}
    for element, _, is_write, in_reduction in stage.accesses:
        indices = [_unclamped(poly(position)) for position in element.args]
        varying = tuple(position - position.offset for position in indices)
        found.setdefault((element.source, is_write, in_reduction, varying), {})[
            tuple(each.offset for each in indices)
        ] = None
    return [
        Pattern(
            *key,
            tuple(offsets),
            tuple(
                tuple(n for n, variable in enumerate(variables) if variable in leaves(each))
                for each in key[-1]
            ),
        )
        for key, offsets in found.items()
    ]


def _unclamped(position: Poly) -> Poly:
    """The index inside the `min` and `max` of `pad_edge`."""
    while is_op(position.node, "min", "max"):
        moving = [
            arg for arg in position.node.args if any(isinstance(leaf, Variable) for leaf in leaves(arg))
        ]
        if len(moving) != 1:
            break
        position = poly(moving[0])
    return position


@lru_cache(maxsize=512)
def arithmetic_of(stage: Stage, variables: tuple[Variable, ...], chip: Chip) -> Arithmetic:
    """From the back end's own choice of instructions. Each runs over just the variables that it needs."""
    roots = legalize(
        [*map(_stored, stage.values), *_terms(stage)], lambda leaf: isinstance(leaf, Parameter | Size)
    )
    nodes = list(walk(roots))
    results = set(stage.reduction.results) if stage.reduction else set()
    depends: dict[Node, frozenset[Node]] = {}
    totals: dict[tuple[int, ...], list[float]] = {}
    for node in nodes:
        if isinstance(node, Lanes):
            own = frozenset(stage.variables) if node.leaf in results else leaves(node.leaf)
            depends[node] = own.intersection(variables)
        else:
            depends[node] = frozenset().union(*(depends[arg] for arg in node.args))
        if isinstance(node, Primitive) and depends[node] and (cycles := primitive_cycles(node, chip)):
            totals.setdefault(
                tuple(n for n, each in enumerate(variables) if each in depends[node]), []
            ).append(cycles)
    groups = tuple(Instructions(positions, len(cycles), sum(cycles)) for positions, cycles in totals.items())
    widest = max(map(len, depends.values()), default=0)
    peak = _peak_bytes([node for node in nodes if len(depends[node]) == widest], roots)
    return Arithmetic(
        groups,
        peak,
        any(isinstance(node, Primitive) and node.name == "Select" for node in nodes),
        sum(isinstance(node, Op) for node in walk(stage.reduction.combiner.results))
        if stage.reduction
        else 0,
    )


def _stored(value: Node) -> Node:
    """A choice between a value and what the target holds already is a conditional store."""
    if is_op(value, "where") and isinstance(kept := value.args[2], Read) and kept.source.inplace:
        return value.args[1]
    return value


def _terms(stage: Stage) -> Iterator[Node]:
    """One step of the reduction, which each term costs on average."""
    if stage.reduction:
        combiner, values = stage.reduction.combiner, stage.reduction.values
        axis = stage.axes[-1]
        totals = [Read(Tensor("total", None, each.dtype), (*stage.variables, axis)) for each in values]
        yield from combiner.apply(totals, values)


def _peak_bytes(nodes: Sequence[Node], roots: Sequence[Node]) -> float:
    last_use = {arg: position for position, node in enumerate(nodes) for arg in node.args}
    last_use |= dict.fromkeys(roots, math.inf)  # type: ignore[arg-type]
    live: dict[Node, float] = {}
    peak = 0.0
    for position, node in enumerate(nodes):
        if isinstance(node, Lanes | Scalar) or node in roots:
            continue
        dying = [arg for arg in set(node.args) if arg in live and last_use[arg] == position]
        size = lane_bytes(node.dtype)
        reuses = any(live[arg] == size for arg in dying)
        peak = max(peak, sum(live.values()) + (0 if reuses else size))
        for arg in dying:
            del live[arg]
        live[node] = size
    return peak
