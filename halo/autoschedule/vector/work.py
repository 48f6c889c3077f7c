"""What one stage does, summed up for the cost model: its accesses by pattern, and its instructions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import pairwise

from halo.backend_ascend.vector.elementwise import Lanes, Primitive, Scalar, legalize
from halo.backend_ascend.vector.elementwise.legalize import lane_bytes, primitive_cycles
from halo.backend_ascend.vector.reducing.rescaling import rescaling_of
from halo.chips import Chip
from halo.lang import dtypes
from halo.lang.indexing import Poly, at, is_loaded, is_op, leaves, mentions, poly
from halo.lang.nodes import (
    Node,
    Op,
    Parameter,
    Read,
    Size,
    Tensor,
    Variable,
    reads_in,
    rewrite,
    substitute,
    walk,
)
from halo.schedule.algorithm.stages import Stage
from halo.schedule.conditions import ALWAYS, flatten, slack_of


@dataclass(frozen=True, eq=False)
class Pattern:
    """The accesses to `tensor` whose indices differ only by constants."""

    tensor: Tensor
    is_write: bool
    in_reduction: bool
    indices: tuple[Poly, ...]
    offsets: tuple[tuple[int, ...], ...]  # One tuple for each access.
    moving: tuple[tuple[int, ...], ...]  # For each axis, the positions of the variables in its index.
    has_border: bool  # Whether some of them are clamped or padded.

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
    def irregular(self) -> frozenset[Node]:
        """What its indices use other than in plain sums."""
        atoms = (atom for position in self.indices for atom in position.atoms if atom.args)
        return frozenset().union(*map(leaves, atoms))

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
    is_recurrent: bool  # Whether they need what an earlier step of the update wrote.


@dataclass(frozen=True)
class Arithmetic:
    groups: tuple[Instructions, ...]
    temporary_bytes: float  # For one element, at the peak.
    selects: bool
    combining: int  # The operations in one step of the reduction.


def sliding_axes(stage: Stage) -> list[Variable]:
    """The axes of the reduction whose start moves with the stage's variables. Loops count them from there."""
    starts = ((axis, stage.ranges[axis][0]) for axis in stage.axes)
    return [axis for axis, start in starts if mentions(start, stage.variables) and not is_loaded(start)]


def patterns_of(stage: Stage, variables: Sequence[Variable]) -> list[Pattern]:
    found: dict[tuple[Tensor, bool, bool, tuple[Poly, ...]], dict[tuple[int, ...], None]] = {}
    from_start = {axis: poly(stage.ranges[axis][0]) + axis for axis in sliding_axes(stage)}
    bordered: set[Tensor] = set()
    for element, cases, is_write, in_reduction in stage.accesses:
        if not is_write and element.source in stage.targets and _leaves_target_unread(stage):
            continue
        indices = [_unclamped(at(each, from_start) if from_start else poly(each)) for each in element.args]
        is_padded = cases != ALWAYS and any(each.offset < 0 for each in indices)
        if is_padded or any(is_op(each, "min", "max") for each in element.args):
            bordered.add(element.source)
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
            key[0] in bordered,
        )
        for key, offsets in found.items()
    ]


def _leaves_target_unread(stage: Stage) -> bool:
    """Whether the update adds as it copies, or reads its target only to write that back."""
    return stage.is_atomic or all(
        _stored(value) is not value
        and not any(read.source in stage.targets for read in reads_in(_stored(value)))
        for value in stage.values
    )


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
    values = rewrite([*map(_stored, stage.values), *_terms(stage)], partial(_one_side, stage))
    roots = legalize(values, lambda leaf: isinstance(leaf, Parameter | Size))
    nodes = list(walk(roots))
    results = set(stage.reduction.results) if stage.reduction else set()
    depends: dict[Node, frozenset[Node]] = {}
    totals: dict[tuple[tuple[int, ...], bool], list[float]] = {}
    recurrent: set[Node] = set()
    for node in nodes:
        if isinstance(node, Lanes):
            own = frozenset(stage.variables) if node.leaf in results else leaves(node.leaf)
            depends[node] = own.intersection(variables)
            reads = (each for each in reads_in(node.leaf) if each.source in stage.targets)
            recurrent.update(node for each in reads if each.args != stage.indices)
        else:
            depends[node] = frozenset().union(*(depends[arg] for arg in node.args))
            recurrent.update(node for arg in node.args if arg in recurrent)
        if isinstance(node, Primitive) and depends[node] and (cycles := primitive_cycles(node, chip)):
            positions = tuple(n for n, each in enumerate(variables) if each in depends[node])
            totals.setdefault((positions, node in recurrent), []).append(cycles)
    groups = tuple(Instructions(at, len(cycles), sum(cycles), flag) for (at, flag), cycles in totals.items())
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


def _one_side(stage: Stage, node: Node) -> Node:
    """What is left of a choice that takes no `Select`.

    A tile is cut where a test of position changes, a padded read has its border filled in, and a row that
    is not wanted is not copied.
    """
    if not is_op(node, "where"):
        return node
    condition, *sides = node.args
    reading = [side for side in sides if is_loaded(side)]
    if len(reading) == 1 and isinstance(row := reading[0], Read) and row.args and is_loaded(condition):
        is_by_rows = any(map(is_loaded, row.args[:-1])) and leaves(condition).isdisjoint(leaves(row.args[-1]))
        return row if is_by_rows else node
    slacks = [slack_of(test) for test in flatten(condition)]
    is_cut = all(each is not None and len(set(each.atoms) & set(stage.variables)) == 1 for each in slacks)
    if len(slacks) == len(reading) == 1 and slacks[0] and isinstance(row := reading[0], Read) and row.args:
        is_cut |= not mentions(slacks[0] + row.args[-1], stage.variables)  # The end of a row, in blocks.
    if is_cut and (len(reading) == 2 or (reading and isinstance(reading[0], Read))):
        return max(reading, key=lambda side: len(list(walk([side]))))
    return node


def _terms(stage: Stage) -> Iterator[Node]:
    """One step of the reduction, which each term costs on average."""
    if stage.reduction:
        combiner, values = stage.reduction.combiner, stage.reduction.values
        axis = stage.axes[-1]
        lengths = {each: poly(stage.ranges[each][1]) - stage.ranges[each][0] for each in stage.axes}
        if uneven := [
            each for each, n in lengths.items() if mentions(n, stage.variables) and not is_loaded(n)
        ]:
            # Rows of different lengths share a tile, so the terms past their ends are masked.
            pairs = zip(values, combiner.identity, strict=True)
            values = tuple(Op("where", (stage.in_range(uneven), *each), each[0].dtype) for each in pairs)
        totals = [Read(Tensor("total", None, each.dtype), (*stage.variables, axis)) for each in values]
        if rescaling := rescaling_of(combiner):  # The back end makes two plain reductions of it.
            top = Op(rescaling.kind, (totals[rescaling.part], values[rescaling.part]), "float32")
            given = {**dict(zip(combiner.left, values, strict=True)), rescaling.extreme: top}
            for part, term in rescaling.terms.items():
                yield Op("add", (totals[part], *substitute([term], given)), "float32")
        else:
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
