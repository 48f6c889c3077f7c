"""Finds the chain that ends in a reduction: its stages, and the loops that are its rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from halo.autoschedule.cube.loops import Loops
from halo.autoschedule.cube.neighbours import can_attach, is_product, is_untouched
from halo.autoschedule.cube.products import products_among
from halo.autoschedule.cube.reading import Reading
from halo.autoschedule.target import Sizes
from halo.backend_ascend.cube.nests import variables_of
from halo.chips import Chip
from halo.lang.indexing import constant, is_op, mentions, poly
from halo.lang.nodes import Node, Variable, substitute, walk
from halo.schedule.algorithm.stages import Stage
from halo.schedule.facts import Facts
from halo.schedule.lowering.layout import is_expression
from halo.schedule.plan import Plan
from halo.schedule.schedule import Schedule

MOST_ROWS = 256
_LONGEST = 32  # Stages in a chain.
_MOST_PRODUCTS = 3  # With more, a launch has too few flags for the tiles that pass between cores.
_COLUMNS_A_STEP = 256
_ROWS_IN_UB = 5  # Whole rows are taken only if this many of them fit, as float32.

# The index that each variable of a stage is read at, in terms of the host's.
Positions = Mapping[Variable, Node]


@dataclass(frozen=True)
class Chain:
    """`members` are computed inside `sink`, which is the host or an elementwise stage after it.

    They are listed readers first. `names` are the sink's for the host's variables. `rows` are the host's
    loops that are rows of every product, each with its longest tile; some product lacks the `columns`.
    """

    host: Loops
    sink: str
    names: Mapping[Variable, str]
    places: Mapping[Variable, int]  # The last axis of the sink's result that each of them moves along.
    members: Mapping[str, Positions]
    products: Mapping[str, Reading]
    rows: Mapping[Variable, int]
    columns: tuple[Variable, ...]
    is_uneven: bool  # Whether some rows take more blocks than others.
    step: int = 1  # How much of the host's reduction one turn takes.

    @property
    def free(self) -> list[Variable]:
        return [loop for loop in self.host.extents if loop not in self.host.summed]

    @property
    def axis(self) -> Variable:
        (axis,) = self.host.summed
        return axis

    @property
    def by_blocks(self) -> bool:
        return self.host.label not in self.products

    def rows_in(self, tile: Mapping[Variable, int]) -> int:
        return math.prod(tile[loop] for loop in self.rows)


def chain_of(schedule: Schedule, host: Loops, sizes: Sizes, chip: Chip, facts: Facts) -> Chain | None:
    plan = schedule._plan
    stage = plan.graph.stages[host.label]
    if len(stage.axes) != 1 or not _is_free_root(plan, stage):
        return None
    (axis,), whole_rows = stage.axes, is_product(stage)
    if whole_rows:
        start, stop = stage.ranges[axis]
        longest = facts.range(poly(stop) - start)[1]
        if stage.is_update or longest is None or 4 * longest * _ROWS_IN_UB > chip.memories["UB"]:
            return None
    sink, positions = _sink(plan, stage)
    members = _members(plan, stage, sink, positions, host)
    products = products_among(schedule, [*[host.label] * whole_rows, *members], sizes, chip)
    everyone = {host.label: {each: each for each in host.extents}, **members}
    if whole_rows:
        has_rows = any(plan.graph.stages[each].reduction and each not in products for each in members)
        if not has_rows or host.label not in products or not 2 <= len(products) <= _MOST_PRODUCTS:
            return None
    elif not products:
        return None
    rows, columns = _rows_and_columns(stage, host, everyone, products)
    step = 1
    if not whole_rows and any(_is_taken_by_element(members[n], each, axis) for n, each in products.items()):
        # That is worth a chain only to spare a large workspace.
        if stage.is_update or 4 * math.prod(host.extents.values()) <= chip.memories["L2"] // 2:
            return None
        step, sink, positions = _COLUMNS_A_STEP, stage, {each: each for each in host.extents}
        members = _members(plan, stage, sink, positions, host)
    names = {position: plan.nest(sink.label).names[own] for own, position in positions.items()}
    places = dict.fromkeys(positions.values(), -1)
    for place, index in enumerate(sink.indices):
        places |= {position: place for own, position in positions.items() if mentions(index, [own])}
    is_uneven = any(mentions(end, rows) for end in stage.ranges[axis])
    return Chain(host, sink.label, names, places, members, products, rows, columns, is_uneven, step)


def _is_free_root(plan: Plan, stage: Stage) -> bool:
    placement = plan.placement(stage.producer)
    is_root = placement is None or placement.kind == "root"
    return is_root and is_untouched(plan, stage.label) and not plan.graph.producers[stage.producer].is_pinned


def _sink(plan: Plan, host: Stage) -> tuple[Stage, Mapping[Variable, Variable]]:
    """The last of the elementwise stages that alone use `host`, and the host's variable for each of its."""
    sink, positions = host, {each: each for each in (*host.variables, *host.axes)}
    while can_attach(plan, sink.label) and len(readers := plan.graph.readers[sink.label]) == 1:
        (reader,) = readers
        indices = {each.element.args for each in reader.accesses if each.element.source in sink.targets}
        if not is_expression(plan.graph.producers[reader.producer]) or not _is_free_root(plan, reader):
            break
        args = indices.pop()
        if indices or len(args) != len(reader.variables) or set(args) != set(reader.variables):
            break
        own = dict(zip(args, sink.variables, strict=True))
        sink, positions = reader, {each: positions[own[each]] for each in reader.variables}
    return sink, positions


def _members(
    plan: Plan, host: Stage, sink: Stage, positions: Positions, loops: Loops
) -> dict[str, Positions]:
    """The producers that only the chain needs, and that a tile of rows does not share with others."""
    graph, (axis,) = plan.graph, host.axes
    found: dict[str, Positions] = {sink.label: positions}
    owned = _row_variables(plan, host, loops)
    for label in reversed(list(graph.producers)):
        producer, readers, placement = graph.producers[label], graph.readers[label], plan.placement(label)
        is_inline = placement and placement.kind == "inline" and not producer.has_updates
        if label in found or not readers or any(each.label not in found for each in readers):
            continue
        if len(found) > _LONGEST or not (is_inline or can_attach(plan, label)):
            continue
        uses = [
            substitute(access.element.args, found[reader.label])
            for reader in readers
            for access in reader.accesses
            if access.element.source in producer.tensors
        ]
        indices = max(uses, key=lambda each: _mention(each, axis))
        stage, by_block = producer.stages[0], _mention(indices, axis)
        is_own = all(_mention(indices, each) for each in owned)
        joins = (is_own or is_expression(producer)) if by_block else (is_own and not is_product(stage))
        if joins or label == host.label:
            found[label] = dict(zip(stage.variables, indices, strict=True))
    del found[sink.label]
    return _without_outsiders(plan, found, host)


def _mention(indices: Collection[Node], variable: Variable) -> bool:
    return any(mentions(each, [variable]) for each in indices)


def _row_variables(plan: Plan, host: Stage, loops: Loops) -> list[Variable]:
    """The host's variables that the narrowest of the stages which it reduces still has."""
    reads = [
        each.element.args
        for each in host.accesses
        if each.in_reduction
        and each.element.source in plan.graph.producer_of
        and _mention(each.element.args, host.axes[0])
    ]
    free = [each for each in host.variables if loops.extents[each] > 1]
    if is_product(host):  # The rows are those of the first factor, as in p @ v.
        reads = sorted(reads, key=lambda args: not _mention(args[-1:], host.axes[0]))[:1]
    return [each for each in free if all(_mention(args, each) for args in reads)]


def _without_outsiders(plan: Plan, members: Mapping[str, Positions], host: Stage) -> dict[str, Positions]:
    """Stages before the first product are better left to the launch that computes what they read."""
    graph = plan.graph
    after: set[str] = set()
    kept: set[str] = set()
    for label in reversed(list(members)):
        stage = graph.stages[label]
        sources = graph.producers_read_by(stage)
        is_operand = any(map(is_product, graph.readers[label]))
        if label == host.label or is_product(stage) or not after.isdisjoint(sources):
            after.add(label)
        elif not kept.issuperset(sources) or (is_operand and is_product(host)):
            continue
        kept.add(label)
    result: dict[str, Positions] = {}
    for label in (each for each in members if each in kept):
        if all(each.label in result or each.label not in members for each in graph.readers[label]):
            result[label] = members[label]
    return result


def _is_taken_by_element(positions: Positions, product: Reading, axis: Variable) -> bool:
    """Whether a step of `axis` takes one row or column of the product, rather than a block of them."""
    return any(
        [positions[each] for each in variables_of(factor.own) if each in positions] == [axis]
        for factor in product.factors
    )


def _rows_and_columns(
    stage: Stage, host: Loops, members: Mapping[str, Positions], products: Mapping[str, Reading]
) -> tuple[dict[Variable, int], tuple[Variable, ...]]:
    rows, columns = {}, []
    for loop in (each for each in host.extents if each not in host.summed):
        longest = []
        for label, reading in products.items():
            own = [each for each, position in members[label].items() if mentions(position, [loop])]
            free = variables_of(itertools.chain(*(factor.own for factor in reading.factors)))
            if not own:
                columns.append(loop)
                break
            is_shifted = len(own) == 1 and not mentions(poly(members[label][own[0]]) - loop, [loop])
            longest.append(reading.periods.get(own[0], MOST_ROWS) if is_shifted and own[0] in free else 1)
        else:
            if min(longest) > 1:
                rows[loop] = min(*longest, _rows_with_one_range(stage, loop))
    return rows, tuple(columns)


def _rows_with_one_range(stage: Stage, loop: Variable) -> int:
    """How many successive rows reduce over the same blocks, as 128 do with the end `i // 128 + 1`."""
    divisors = [
        constant(node.args[1]) or MOST_ROWS
        for node in walk(stage.ranges[stage.axes[0]])
        if is_op(node, "floordiv") and mentions(node, [loop])
    ]
    common = math.gcd(*divisors)
    return max(each for each in range(1, MOST_ROWS + 1) if common % each == 0)
