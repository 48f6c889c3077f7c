"""Replaces reads by the definitions of what they read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from halo.errors import ScheduleError
from halo.lang.indexing import index
from halo.lang.nodes import Node, Op, Read, Tensor, reads_in, substitute
from halo.lang.simplify import tidy
from halo.schedule.algorithm.stages import Stage
from halo.schedule.algorithm.wrapping import keep_wrapping, wrapped

MOST_NODES = 200_000


def inline(stage: Stage, definitions: Mapping[Tensor, Stage]) -> Stage:
    """`stage` without reads of the tensors in `definitions`, which have no reduction and no update."""
    if definitions.keys().isdisjoint(stage.sources):
        return stage
    return stage.mapped(lambda roots: keep_wrapping(_expand(roots, definitions, stage)))


def as_value(position: Node) -> Node:
    """An index in the type that variables have."""
    return position if position.dtype == "int32" else Op("cast", (position,), "int32")


def _expand(roots: Sequence[Node], definitions: Mapping[Tensor, Stage], stage: Stage) -> list[Node]:
    # Top down, and with equal indices made one node, so that each element is expanded once.
    done: dict[Node, Node] = {}
    bodies: dict[Node, Node] = {}
    pending = list(roots)
    while pending:
        node = pending[-1]
        missing = [arg for arg in node.args if arg not in done]
        if missing or node in done:
            pending[-1:] = [node, *missing] if missing else []
            continue
        args = [done[arg] for arg in node.args]
        if not isinstance(node, Read):
            rebuilt = node if tuple(args) == node.args else node.with_args(args)
            done[node] = rebuilt if rebuilt is node else tidy(rebuilt)
            continue
        loaded = {read: wrapped(done[read]) for read in reads_in(*node.args)}
        element = node.with_args([index(arg) for arg in substitute(node.args, loaded)])
        if node.source not in definitions:
            done[node] = element
            continue
        if element not in bodies:
            bodies[element] = _body(definitions[node.source], element)
        if bodies[element] in done:
            done[node] = done[bodies[element]]
        else:
            pending.append(bodies[element])
        if len(done) > MOST_NODES:
            raise ScheduleError(
                f'Inlining makes "{stage.label}" an expression of more than {MOST_NODES:,} operations',
                f"Store one of its producers: {definitions[node.source].spelling}.compute_root().",
            )
    return [done[root] for root in roots]


def _body(definition: Stage, element: Node) -> Node:
    return substitute(
        definition.values, dict(zip(definition.indices, map(as_value, element.args), strict=True))
    )[0]
