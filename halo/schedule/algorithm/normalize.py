"""From the user's definitions to stages that have one reduction at most."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from halo.errors import UnsupportedError
from halo.lang import combiners
from halo.lang.indexing import all_of, at_most, is_op, less, mentions
from halo.lang.nodes import (
    Definition,
    Node,
    Read,
    Reduce,
    Tensor,
    Variable,
    reads_in,
    rewrite,
    substitute,
    walk,
)
from halo.lang.pipeline import Pipeline
from halo.lang.scopes import dependencies, free_variables
from halo.lang.simplify import fold
from halo.lang.text import describe, describe_definition
from halo.schedule.algorithm.graph import Graph, quoted, unique
from halo.schedule.algorithm.stages import Alias, Producer, Reduction, Stage
from halo.schedule.algorithm.wrapping import keep_wrapping
from halo.schedule.conditions import ALWAYS, as_condition, guards

MOST_STAGES = 20_000
_FULL_WIDTH = ("float32", "int32", "int64")


def normalize(pipeline: Pipeline) -> Graph:
    count = sum(len(func.definitions) for func in pipeline.funcs)
    if count > MOST_STAGES:
        raise UnsupportedError(
            f"The algorithm has {count:,} definitions, and halo takes {MOST_STAGES:,}",
            "Build it in parts, or write repeated steps as one update over an RVar.",
        )
    # Outputs and inputs keep their names where an intermediate Func has the same.
    taken: set[str] = set()
    labels: dict[Tensor, str] = {}
    for tensor in dict.fromkeys((*pipeline.outputs, *pipeline.inputs, *pipeline.funcs)):
        labels[tensor] = unique(tensor.name, taken)
        taken.add(labels[tensor])
    producers = [each for func in pipeline.funcs for each in _producers(func, labels[func], taken)]
    inputs = {labels[tensor]: tensor for tensor in pipeline.inputs}
    return Graph(pipeline, inputs, {producer.label: producer for producer in producers})


def _producers(func: Tensor, label: str, taken: set[str]) -> list[Producer]:
    """The reductions of `func` that are stages of their own, then `func`."""
    producers, stages = [], []
    start = func.inplace
    for position, definition in enumerate(func.definitions):
        number = position if func.inplace else position - 1
        stage = _stage(func, label, definition, number, taken)
        if func.inplace and position == 0 and len(stage.plain) == len(stage.indices) == len(stage.variables):
            stage, start = _from_old_values(stage, func.inplace), None
        stage, detached = _Reductions(stage, taken).separated()
        stages.append(_with_free_order(stage))
        producers += detached
    return [*producers, Producer(label, (func,), tuple(stages), start)]


def _stage(func: Tensor, producer: str, definition: Definition, update: int, taken: set[str]) -> Stage:
    suffix = f".update({update})" if update >= 0 else ""
    label = unique(producer + suffix, taken) if suffix else producer
    taken.add(label)
    stage = Stage(
        label,
        f"s[{quoted(producer)}]{suffix}",
        producer,
        (func,),
        definition.indices,
        (definition.value,),
        definition.variables,
        _ranges(definition.variables),
        is_update=update >= 0,
        formula=describe_definition(func, definition),
        location=definition.location,
    )
    return stage.mapped(lambda nodes: keep_wrapping([fold(node) for node in nodes]))


def _ranges(variables: Iterable[Variable]) -> dict[Variable, tuple[Node, Node]]:
    return {variable: variable.bounds for variable in variables if variable.bounds}


def _from_old_values(stage: Stage, old: Tensor) -> Stage:
    """An update in place that writes every element once is a plain definition over the input."""

    def from_input(node: Node) -> Node:
        return Read(old, node.args) if isinstance(node, Read) and node.source in stage.targets else node

    return replace(stage.mapped(lambda nodes: rewrite(nodes, from_input)), is_update=False)


class _Reductions:
    """Takes the `Reduce` nodes out of one stage."""

    def __init__(self, stage: Stage, taken: set[str]) -> None:
        self._stage, self._taken = stage, taken
        self._order = list(stage.variables)
        self._guards: dict[Node, Node] = {}
        self._replaced: dict[Node, Node] = {}
        self._parts: dict[object, list[Reduce]] = {}
        self._collect()

    def separated(self) -> tuple[Stage, list[Producer]]:
        stage = self._stage
        groups = list(self._parts.values())
        if not groups:
            return stage, []
        if len(groups) == 1 and self._can_stay():
            return self._embedded(groups[0]), []
        producers: list[Producer] = []
        for parts in groups:
            producers.append(self._producer(parts, len(producers), producers))
        stage = stage.mapped(lambda nodes: substitute(nodes, self._replaced))
        return replace(stage, reductions=tuple(each.label for each in producers)), producers

    def _collect(self) -> None:
        """Find the reductions, inner before outer and then left to right."""
        stage = self._stage
        roots = [*stage.indices, *stage.values, *(end for ends in stage.ranges.values() for end in ends)]
        seen: set[Node] = set()
        pending = [(root, False) for root in reversed(roots)]
        while pending:
            node, expanded = pending.pop()
            if expanded and isinstance(node, Reduce):
                self._parts.setdefault((node.combiner, node.args, node.axes), []).append(node)
            elif not expanded and node not in seen:
                seen.add(node)
                self._order += node.axes if isinstance(node, Reduce) else ()
                pending.append((node, True))
                pending.extend((each, False) for each in reversed(dependencies(node)))
        if self._parts:
            cases = guards(roots)
            for parts in self._parts.values():
                either = [case for part in parts for case in cases.get(part, ALWAYS)]
                self._guards[parts[0]] = self._own_guard(parts[0], either)

    def _own_guard(self, reduce: Reduce, cases: list[tuple[Node, ...]]) -> Node:
        """The part of the guard that can be known before the reduction runs."""
        known = free_variables(reduce) | set(self._stage.variables)
        earlier = [
            tuple(part for part in case if free_variables(part) <= known and not _has_reduction(part))
            for case in cases
        ]
        return as_condition(tuple(dict.fromkeys(earlier)))

    def _can_stay(self) -> bool:
        stage = self._stage
        elsewhere = [*stage.indices, *(end for ends in stage.ranges.values() for end in ends)]
        return not any(map(_has_reduction, elsewhere))

    def _embedded(self, parts: list[Reduce]) -> Stage:
        reduction, ranges = self._reduction(parts[0], {})
        results = {part: reduction.results[part.part] for part in parts}
        values = substitute(self._stage.values, results)
        return replace(
            self._stage, values=values, ranges={**self._stage.ranges, **ranges}, reduction=reduction
        )

    def _reduction(
        self, reduce: Reduce, renamed: dict[Node, Node]
    ) -> tuple[Reduction, dict[Variable, tuple[Node, Node]]]:
        # An RVar may be both reduced here and free in the stage, so every reduction gets its own axes.
        axes: dict[Variable, Variable] = {axis: Alias(axis) for axis in reduce.axes}

        def own(*nodes: Node) -> tuple[Node, ...]:
            return substitute(substitute(map(fold, nodes), self._replaced), {**renamed, **axes})

        ranges = {new: own(*old.bounds or ()) for old, new in axes.items()}
        guard = substitute([self._guards[reduce]], renamed)[0]
        results = tuple(Variable("result", dtype=each.dtype) for each in reduce.combiner.results)
        reduction = Reduction(reduce.combiner, own(*reduce.args), tuple(axes.values()), results, guard=guard)
        return reduction, {axis: (ends[0], ends[1]) for axis, ends in ranges.items()}

    def _producer(self, parts: list[Reduce], number: int, earlier: Sequence[Producer]) -> Producer:
        parent, reduce = self._stage, parts[0]
        free = free_variables(reduce, self._guards[reduce])
        outer = [variable for variable in dict.fromkeys(self._order) if variable in free]
        renamed: dict[Node, Node] = {variable: Alias(variable) for variable in outer}
        # A box around the parent's ranges may hold points that the parent never visits.
        visited = [
            all_of([at_most(each.bounds[0], each), less(each, each.bounds[1])])
            for each in outer
            if each.bounds and not all(_is_fixed(end) for end in each.bounds)
        ]
        self._guards[reduce] = substitute([all_of([*visited, self._guards[reduce]])], self._replaced)[0]
        reduction, ranges = self._reduction(reduce, renamed)
        label = unique(f"{parent.label}.reduction({number})", self._taken)
        self._taken.add(label)
        name = f"{parent.targets[0].name}_{reduce.combiner.kind.replace('custom', 'reduced')}"
        stage = reduction_stage(
            label, f"{parent.spelling}.reduction({number})", name, reduction, ranges, renamed.values()
        )
        self._replaced.update((part, Read(stage.targets[part.part], outer)) for part in parts)
        stage = replace(stage, formula=describe(reduce), location=parent.location)
        changing = {*parent.targets, *(t for each in earlier if each.is_pinned for t in each.tensors)}
        return Producer(label, stage.targets, (stage,), is_pinned=not changing.isdisjoint(stage.sources))


def plain_stage(
    label: str, targets: tuple[Tensor, ...], variables: tuple[Variable, ...], values: tuple[Node, ...]
) -> Stage:
    """The first definition of a producer that a directive adds."""
    return Stage(label, f"s[{quoted(label)}]", label, targets, variables, values, variables)


def reduction_stage(
    label: str,
    spelling: str,
    name: str,
    reduction: Reduction,
    ranges: dict[Variable, tuple[Node, Node]],
    variables: Iterable[Node],
) -> Stage:
    """A stage that stores each part of `reduction` in a new tensor over `variables`."""
    plain = tuple(each for each in variables if isinstance(each, Variable))
    parts = reduction.results
    targets = tuple(
        Tensor(name + (str(n) if len(parts) > 1 else ""), None, each.dtype) for n, each in enumerate(parts)
    )
    return Stage(label, spelling, label, targets, plain, parts, plain, ranges, reduction)


def _has_reduction(root: Node) -> bool:
    return any(isinstance(node, Reduce) for node in walk([root]))


def _is_fixed(end: Node) -> bool:
    return not free_variables(end) and not reads_in(end)


def _with_free_order(stage: Stage) -> Stage:
    """Mark an update that only combines into its target, and reduce over the `RVar`s that allow it."""
    operand = _combined_operand(stage)
    if operand is None:
        return stage
    (value,), inner = stage.values, stage.reduction
    kind = combiners.kind_of(value)
    assert kind
    stage = replace(stage, commutes=True)
    axes = _unindexed(stage)
    if not axes or (inner and (operand is not inner.results[0] or inner.combiner.kind != kind)):
        return stage
    reduction = inner or Reduction(
        combiners.builtin(kind, value.dtype), (operand,), (), (Variable("result", dtype=value.dtype),)
    )
    own = Read(stage.targets[0], stage.indices)
    return replace(
        stage,
        values=(value.with_args((own, reduction.results[0])),),
        variables=tuple(variable for variable in stage.variables if variable not in axes),
        reduction=replace(reduction, axes=(*axes, *reduction.axes)),
    )


def _combined_operand(stage: Stage) -> Node | None:
    """`e`, if the stage is `f[i] = f[i] + e`, or likewise, and reads `f` nowhere else."""
    (value,), (target,) = stage.values, stage.targets
    own = Read(target, stage.indices)
    if not stage.is_update or value.dtype not in _FULL_WIDTH or not combiners.kind_of(value):
        return None
    if value.args[0] is not own and (value.args[1] is not own or is_op(value, "sub")):
        return None
    operand = value.args[value.args[0] is own]
    others = [
        operand,
        *stage.indices,
        *((*stage.reduction.values, stage.reduction.guard) if stage.reduction else ()),
    ]
    if stage.reductions or any(read.source is target for read in reads_in(*others)):
        return None
    return operand


def _unindexed(stage: Stage) -> list[Variable]:
    """The `RVar`s on which neither the indices depend, nor the range of an `RVar` that they do."""
    needed = list(stage.indices)
    for variable in reversed(stage.variables):
        if any(mentions(node, [variable]) for node in needed):
            needed += stage.ranges.get(variable, ())
    return [
        v for v in stage.variables if v in stage.ranges and not any(mentions(node, [v]) for node in needed)
    ]
