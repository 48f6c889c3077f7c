"""Lowers a plan to launches: one for each stage at the root, with all that is computed inside it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

from halo.errors import Location, ScheduleError, UnsupportedError
from halo.lang.indexing import all_of, index, poly
from halo.lang.nodes import Node, Read, Tensor, rewrite
from halo.lang.pipeline import Pipeline
from halo.schedule.algorithm.regions import regions_of
from halo.schedule.facts import Facts
from halo.schedule.lowering.copies import snapshot
from halo.schedule.lowering.cursor import Place
from halo.schedule.lowering.hazards import (
    OrderError,
    check_copies,
    check_exports,
    check_order,
    overwrites_old_values,
)
from halo.schedule.lowering.layout import Layout
from halo.schedule.lowering.ordering import Built
from halo.schedule.lowering.producers import Producers
from halo.schedule.lowering.reach import check_reach, check_teams
from halo.schedule.lowering.statements import read_by, rewritten, written_by
from halo.schedule.plan import Plan
from halo.schedule.tiles import Block, Buffer, Launch, TileProgram, Variant, tiles_in


def lower(pipeline: Pipeline, variants: Sequence[tuple[Node, Facts, Plan]]) -> TileProgram:
    """Each variant has its condition, and what is known where it is the first whose condition holds."""
    arguments = argument_buffers(pipeline)
    return TileProgram(
        pipeline.outputs[0].name,
        tuple(arguments[tensor] for tensor in pipeline.inputs),
        tuple(arguments[tensor] for tensor in pipeline.outputs),
        pipeline.sizes,
        pipeline.parameters,
        tuple(Variant(condition, launches(plan, facts, arguments)) for condition, facts, plan in variants),
    )


def lower_part(plan: Plan, facts: Facts, stage: str) -> TileProgram:
    """Just the launch of the root stage `stage`, to see whether it compiles."""
    pipeline = plan.graph.pipeline
    own = launches(plan, facts, argument_buffers(pipeline), only=stage)
    variant = Variant(all_of(facts.conditions), own)
    return TileProgram(stage, (), (), pipeline.sizes, pipeline.parameters, (variant,))


def argument_buffers(pipeline: Pipeline) -> dict[Tensor, Buffer]:
    buffers: dict[Tensor, Buffer] = {}
    for tensor in (*pipeline.inputs, *pipeline.outputs):
        assert tensor.shape is not None
        own = Buffer(
            tensor.name, tensor.shape, tensor.dtype, location=tensor.location, memory="GM", argument=tensor
        )
        buffers[tensor] = buffers[tensor.inplace] if tensor.inplace else own
    return buffers


def launches(
    plan: Plan, facts: Facts, arguments: Mapping[Tensor, Buffer], only: str | None = None
) -> tuple[Launch, ...]:
    """With `only`, just the launch of that root stage, as if all else were in global memory."""
    layout = _layout_of(plan)
    producers, place = Producers(layout, facts), Place(facts)
    regions = regions_of(plan.graph)
    chosen = (
        [each.label for each in layout.roots]
        if only is None
        else [plan.graph.stages[each].producer for each in plan.team(only)]
    )
    try:
        built = producers.nests({label: regions[label] for label in chosen}, place, is_root=True, only=only)
    except RecursionError:
        raise ScheduleError(
            "The loops are nested too deeply to be lowered",
            "Compute a chain of producers at one loop of its last stage, not each inside the next.",
        ) from None
    nests = [Built(nest.stages, _with_outer_copies(nest.body, producers, place, plan)) for nest in built]
    check_reach(nests, plan, whole=only is None)
    for nest in nests:
        exported = [each for each in written_by(*nest.body) if _is_attached(plan, each)]
        if not read_by(*nest.body).isdisjoint(exported):
            check_order(nest.body, plan, facts)
        for tensor in sorted(exported, key=lambda each: each.name):
            check_exports(tensor, nest.body, plan, facts)
        check_copies(nest.body, plan, facts)
    memory = _GlobalMemory(plan, arguments)
    snapshots = [memory.keep_old(tensor) for tensor in _overwritten_early(nests, plan, facts)]
    for producer in layout.roots if only is None else ():
        if producer.start and not producer.tensors[0].inplace:  # It is written back, so it starts as a copy.
            snapshots.append(memory.copied(arguments[producer.start], producer.tensors[0]))
    return *snapshots, *(Launch(nest.stages[-1], memory.resolved(nest.body)) for nest in nests if nest.body)


def check_shared_loops(plan: Plan, label: str, location: Location | None) -> None:
    """Raise if the loops that `label` shares with other stages break a dependence between them."""
    graph, team = plan.graph, plan.team(label)
    producers = list(dict.fromkeys(graph.stages[each].producer for each in team))
    if len(producers) == len(team) and all(graph.downstream(each).isdisjoint(team) for each in producers):
        return
    try:
        launches(plan, Facts(), argument_buffers(graph.pipeline))
    except OrderError as error:
        raise ScheduleError(error.headline, *error.details, location=location) from None
    except (ScheduleError, UnsupportedError):
        pass  # Later directives may yet settle these. If not, build reports them.


@lru_cache(maxsize=1)  # The launches of one plan are tried one by one.
def _layout_of(plan: Plan) -> Layout:
    check_teams(plan)
    return Layout(plan)


def _with_outer_copies(body: Block, producers: Producers, place: Place, plan: Plan) -> Block:
    stages = dict.fromkeys(tile.stage for tile in tiles_in(body))
    copies = [
        copy for label in stages if label in plan.nests for copy in plan.nests[label].copies if not copy.loop
    ]
    return producers.surround((), copies, body, place)[0]


def _is_attached(plan: Plan, tensor: Tensor) -> bool:
    producer = plan.graph.producer_of.get(tensor)
    return bool(producer and (placement := plan.placement(producer.label)) and placement.sites)


def _overwritten_early(nests: Sequence[Built], plan: Plan, facts: Facts) -> list[Tensor]:
    """The inputs whose old values are still read after an output in their place has changed them."""
    found = []
    for output in plan.graph.pipeline.outputs:
        old = output.inplace
        first = next((n for n, nest in enumerate(nests) if output in written_by(*nest.body)), None)
        if old is None or first is None:
            continue
        read_later = any(old in read_by(*nest.body) for nest in nests[first + 1 :])
        if read_later or overwrites_old_values(nests[first].body, old, output, facts):
            found.append(old)
    return found


class _GlobalMemory:
    """Gives the tensors that no site holds their buffers: arguments, or workspace for their regions."""

    def __init__(self, plan: Plan, arguments: Mapping[Tensor, Buffer]) -> None:
        self._graph = plan.graph
        self._buffers = dict(arguments)

    def keep_old(self, tensor: Tensor) -> Launch:
        return self.copied(self._buffers[tensor], tensor, "_old")

    def copied(self, source: Buffer, tensor: Tensor, suffix: str = "") -> Launch:
        """Gives `tensor` a buffer in the workspace, which the launch fills from `source`."""
        self._buffers[tensor] = Buffer(tensor.name + suffix, source.shape, tensor.dtype, memory="GM")
        return snapshot(source, self._buffers[tensor])

    def resolved(self, body: Block) -> Block:
        return rewritten(body, lambda roots: rewrite(roots, self._element))

    def _element(self, node: Node) -> Node:
        if not isinstance(node, Read) or isinstance(node.source, Buffer):
            return node
        tensor = node.source
        if tensor.shape is not None:
            shape, indices = tensor.shape, [index(each) for each in node.args]
        else:
            box = regions_of(self._graph)[self._graph.producer_of[tensor].label].box
            shape = tuple(interval.extent.node for interval in box)
            indices = [
                index(poly(each) - interval.ends[0]) for each, interval in zip(node.args, box, strict=True)
            ]
        if tensor not in self._buffers:
            self._buffers[tensor] = Buffer(
                tensor.name, shape, tensor.dtype, location=tensor.location, memory="GM"
            )
        return Read(self._buffers[tensor], indices)
