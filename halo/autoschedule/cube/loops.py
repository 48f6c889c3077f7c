"""A stage as its loops now stand, with every run-time size at its typical value."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from halo.autoschedule.target import Sizes
from halo.backend_ascend.cube.nests import facts_in, paths_in, trips
from halo.lang.indexing import Poly, at, constant, index, is_loaded, leaves, poly
from halo.lang.nodes import Node, Read, Tensor, Variable, rewrite, substitute
from halo.lang.simplify import fold
from halo.schedule.algorithm.regions import implied_interval, limits_of, region_of, regions_of
from halo.schedule.algorithm.stages import Stage
from halo.schedule.facts import Facts
from halo.schedule.lowering.lower import lower_part
from halo.schedule.nest import Fuse, Skew, Split
from halo.schedule.plan import Plan
from halo.schedule.schedule import Schedule
from halo.schedule.tiles import Loop

_UNKNOWN_EXTENT = 1024
_FEWEST_ROWS_OF_A_PART = 256


@dataclass(frozen=True)
class Loops:
    """`extents` are typical. Only the loops that are `bounded` never exceed theirs.

    `fixed` loops must stay outside any tile, and `ordered` ones cannot be parallel. `values` gives the
    stage's variables in terms of the loops.
    """

    label: str
    names: Mapping[Variable, str]
    extents: Mapping[Variable, int]
    bounded: frozenset[Variable]
    summed: frozenset[Variable]
    fixed: frozenset[Variable]
    ordered: frozenset[Variable]
    values: Mapping[Variable, Poly]


def loops_of(
    plan: Plan, label: str, sizes: Sizes, within: Mapping[Variable, int] | None = None
) -> Loops | None:
    """`within` has the extents of a stage that is computed inside another. None if it was skewed."""
    stage, nest = plan.graph.stages[label], plan.nest(label)
    extents, bounded = _extents(plan, stage, sizes)
    extents, bounded = extents | dict(within or {}), bounded | set(within or ())
    values = {variable: poly(variable) for variable in extents}
    fixed = {*nest.parallel, *nest.unrolled, *nest.depths, *plan.users_of(label)}
    fixed |= {
        leaf
        for ends in stage.ranges.values()
        for end in ends
        for leaf in leaves(end)
        if isinstance(leaf, Variable) and leaf in stage.ranges
    }
    for step in nest.steps:
        if isinstance(step, Skew):
            return None
        if isinstance(step, Split):
            extents[step.outer], extents[step.inner] = (
                -(-extents[step.old] // step.factor),
                min(step.factor, extents[step.old]),
            )
            change = {step.old: poly(step.outer) * step.factor + step.inner}
            bounded |= {step.outer} if step.old in bounded else set()
            bounded |= {step.inner} if step.old in bounded or extents[step.inner] == step.factor else set()
            fixed.add(step.outer)
        elif isinstance(step, Fuse):
            extents[step.fused], length = extents[step.outer] * extents[step.inner], extents[step.inner]
            change = {step.outer: poly(step.fused) // length, step.inner: poly(step.fused) % length}
            bounded |= {step.fused} if bounded.issuperset(step.used) else set()
        values = {old: at(new, change) for old, new in values.items()}
    ordered = {
        loop
        for loop in nest.loops
        if loop not in nest.reducing and not nest.origins(loop) <= set(stage.plain)
    }
    current = {loop: extents[loop] for loop in nest.loops}
    return Loops(
        label,
        nest.names,
        current,
        frozenset(bounded),
        nest.reducing,
        frozenset(fixed),
        frozenset(ordered),
        values,
    )


def _extents(plan: Plan, stage: Stage, sizes: Sizes) -> tuple[dict[Variable, int], set[Variable]]:
    extents: dict[Variable, int] = {}
    bounded = set()
    facts = typical_facts = Facts()
    for variable, first, last in limits_of(stage, regions_of(plan.graph)[stage.producer], True):
        assert isinstance(variable, Variable)
        if first is None or last is None:
            extents[variable] = _UNKNOWN_EXTENT
            continue
        most = facts.range(last - first + 1)[1]
        usual = typical_facts.range(at(last - first + 1, sizes))[1]
        if usual is None and is_loaded(last):
            usual = _share_of_rows(stage, variable, extents, sizes)
        extents[variable] = max(1, _UNKNOWN_EXTENT if usual is None else usual)
        bounded |= {variable} if most is not None and most <= extents[variable] else set()
        facts = facts.within(variable, first, last + 1)
        typical_facts = typical_facts.within(variable, at(first, sizes), at(last + 1, sizes))
    return extents, bounded


def _share_of_rows(
    stage: Stage, variable: Variable, extents: Mapping[Variable, int], sizes: Sizes
) -> int | None:
    """A range that comes from data is taken to be an even share of all that it could index."""
    interval = implied_interval(stage, variable)
    rows = constant(at(interval.extent, sizes)) if interval.is_bounded else None
    if rows is not None and is_loaded(stage.ranges[variable][0]):
        for other in set(extents).intersection(stage.ranges):
            # A number of parts that comes at launch is often a guess, and as large as that of rows.
            least = 1 if constant(stage.ranges[other][1]) else min(rows, _FEWEST_ROWS_OF_A_PART)
            rows = max(least, -(-rows // extents[other]))
    return rows


def at_typical_sizes(roots: Iterable[Node], plan: Plan, loops: Loops, sizes: Sizes) -> tuple[Node, ...]:
    """`roots` in terms of `loops`, reading tensors of constant shape that stand `inplace` of the real."""
    tensors: dict[Tensor, Tensor] = {}

    def rule(node: Node) -> Node:
        if not isinstance(node, Read):
            return node
        if node.source not in tensors:
            shape = tuple(map(index, shape_of(node.source, plan, sizes)))
            tensors[node.source] = Tensor(node.source.name, shape, node.dtype, inplace=node.source)
        return Read(tensors[node.source], map(index, node.args))

    values: dict[Node, Node] = {size: index(value) for size, value in sizes.items()}
    values |= {old: index(new) for old, new in loops.values.items()}
    return rewrite(map(fold, substitute(roots, values)), rule)


def shape_of(tensor: Tensor, plan: Plan, sizes: Sizes) -> tuple[int, ...]:
    box = region_of(tensor, plan.graph).box
    extents = (constant(at(each.extent, sizes)) if each.is_bounded else None for each in box)
    return tuple(_UNKNOWN_EXTENT if extent is None else max(1, extent) for extent in extents)


def extents_in_place(
    schedule: Schedule, labels: Collection[str], given: Facts
) -> dict[str, dict[Variable, int]]:
    """The most iterations of the loops of stages that are computed inside another, where that is known."""
    found: dict[str, dict[Variable, int]] = {label: {} for label in labels}
    roots = dict.fromkeys(_root_of(schedule._plan, label) for label in labels)
    parts = (lower_part(schedule._plan, given, root) for root in roots)
    launches = [launch for part in parts for launch in part.variants[0].launches]
    for tile, path in paths_in(each for launch in launches for each in launch.body):
        if tile.stage in labels and tile.role in ("compute", "accumulate"):
            nest, facts = schedule._plan.nest(tile.stage), facts_in(path, given)
            own = [each for each in path if isinstance(each, Loop) and each.stage == tile.stage]
            spans = {each.variable.name: facts.range(trips(each))[1] for each in own}
            found[tile.stage] = {
                loop: most for loop in nest.loops if (most := spans.get(nest.names[loop], 1))
            }
    return found


def _root_of(plan: Plan, label: str) -> str:
    """A stage of the launch that computes `label`."""
    while True:
        producer = plan.graph.producers[plan.graph.stages[label].producer]
        placement = plan.placement(producer.label)
        if not producer.is_pinned and (placement is None or placement.kind == "root"):
            return label
        sites = placement.sites if placement else ()
        label = sites[0].stage if sites else plan.graph.readers[producer.label][-1].label
