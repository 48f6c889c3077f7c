"""The least time that a Vector workload can take: a launch, and then its bytes or its operations."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import halo
from benchmarks.workloads import Case
from halo.backend_ascend.program import BYTES
from halo.backend_ascend.vector.elementwise import Lanes, Primitive, legalize
from halo.chips import Chip
from halo.lang.arguments import bind, evaluate
from halo.lang.indexing import is_loaded, is_op, leaves
from halo.lang.nodes import Node, Read, Tensor, Variable, walk
from halo.lang.pipeline import Pipeline
from halo.schedule.algorithm.regions import Region, limits_of, regions_of
from halo.schedule.algorithm.stages import Stage

_FREE = ("Reinterpret", "Duplicate", "Low", "High", "Join")

Extents = Mapping[Node, float]


@dataclass(frozen=True)
class Limit:
    nbytes: int
    launch_us: float
    memory_us: float
    vector_us: float

    @property
    def us(self) -> float:
        return self.launch_us + max(self.memory_us, self.vector_us)


def limit_of(case: Case, chip: Chip) -> Limit:
    """Each element of an argument moves once at the peak rate of HBM, and each operation runs once."""
    pipeline = Pipeline.of(case.outputs)
    bound = bind(pipeline, case.scalars, partial=True)
    graph = halo.Schedule(case.outputs)._plan.graph
    regions = regions_of(graph)
    read: dict[Tensor, float] = dict.fromkeys(pipeline.inputs, 0.0)
    written: dict[Tensor, float] = dict.fromkeys(pipeline.outputs, 0.0)
    cycles = 0.0
    for stage in graph.stages.values():
        extents = _extents(stage, regions[stage.producer], bound.values)
        for access in stage.accesses:
            tensor = access.element.source
            moved = written if access.is_write else read
            tensor = tensor if access.is_write else tensor.inplace or tensor
            if tensor in moved and not _is_kept(stage, access.element, access.is_write):
                moved[tensor] += _points(access.element, extents)
        cycles += sum(_cycles(values, extents, chip) for values in _expressions(stage))
    nbytes = sum(
        int(min(points, math.prod(bound.shape(tensor)))) * BYTES[tensor.dtype]
        for moved in (read, written)
        for tensor, points in moved.items()
    )
    launch = chip.launch
    return Limit(
        nbytes,
        launch.base_us + launch.block_us * chip.vector_cores + launch.core_start_cycles / chip.clock_mhz,
        nbytes / chip.gm.hbm_gb_s / 1000,
        cycles / chip.vector_cores / chip.clock_mhz,
    )


def _is_kept(stage: Stage, element: Read, is_write: bool) -> bool:
    """Whether the read only writes back what is there, as in `f[p] = where(c, e, f[p])`."""
    value = stage.values[0]
    return (
        not is_write and is_op(value, "where") and element.source in stage.targets and element in value.args
    )


def _extents(stage: Stage, region: Region, sizes: Mapping[Node, object]) -> Extents:
    """The mean length of each loop. One with loaded bounds shares out a dimension that it indexes."""
    extents: dict[Node, float] = {}
    middles = dict(sizes)
    for variable, first, last in limits_of(stage, region, True):
        if is_loaded(first) or is_loaded(last):
            shapes = (
                zip(each.element.args, each.element.source.shape or (), strict=False)
                for each in stage.accesses
            )
            whole = next(evaluate(size, sizes) for pairs in shapes for at, size in pairs if at is variable)
            extents[variable] = whole / math.prod(extents[each] for each in leaves(last) if each in extents)
            continue
        start, end = (evaluate(each.node, middles) for each in (first, last))
        extents[variable], middles[variable] = max(0, end - start + 1), (start + end) // 2
    return extents


def _points(node: Node, extents: Extents) -> float:
    mentioned = set(leaves(node))
    for variable in [each for each in mentioned if isinstance(each, Variable) and each.bounds]:
        mentioned.update(*(leaves(end) for end in variable.bounds or ()))
    return math.prod(extent for variable, extent in extents.items() if variable in mentioned)


def _expressions(stage: Stage) -> Iterator[tuple[Node, ...]]:
    yield stage.values
    if stage.reduction:
        terms = stage.reduction.values
        earlier = [Variable("total", dtype=term.dtype) for term in terms]
        yield stage.reduction.combiner.apply(earlier, terms)


def _cycles(values: tuple[Node, ...], extents: Extents, chip: Chip) -> float:
    """Each instruction counts for the points of the loops that its operands depend on."""
    ranges = {variable: (0, int(extent)) for variable, extent in extents.items()}
    roots = legalize(values, lambda leaf: not isinstance(leaf, Read | Variable), ranges)
    points: dict[Node, frozenset[Node]] = {}
    total = 0.0
    for node in walk(roots):
        own = leaves(node.leaf) if isinstance(node, Lanes) else frozenset()
        points[node] = own.union(*(points[arg] for arg in node.args))
        if isinstance(node, Primitive) and node.name not in _FREE:
            width = max(BYTES.get(each.dtype, 1 / 8) for each in (node, *node.args))
            count = math.prod(extent for variable, extent in extents.items() if variable in points[node])
            total += count * width / 256 * chip.cycles_per_repeat(node.name, math.ceil(width))
    return total
