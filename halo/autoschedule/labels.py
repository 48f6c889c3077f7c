"""What labels say of stages. A user may name a Func "c.partial" too, so the text alone proves nothing."""

from __future__ import annotations

from typing import Literal

from halo.lang.nodes import Tensor
from halo.schedule.algorithm.graph import Graph


def label_of(graph: Graph, tensor: Tensor) -> str:
    """The name by which a directive reaches `tensor`."""
    if tensor in graph.producer_of:
        return graph.producer_of[tensor].label
    return next(label for label, each in graph.inputs.items() if each is tensor)


def origin_of(graph: Graph, label: str) -> str:
    """The algorithm's own stage or input from which directives have made the stage `label`."""
    while graph.parent:
        graph = graph.parent
    while label not in graph.labels and "." in label:
        label = label.rpartition(".")[0]
    return label


def is_added(graph: Graph, label: str, kind: Literal["partial", "packed"]) -> bool:
    """Whether the stage holds the partial results of an `rfactor`, or the copy of a `pack`."""
    return label.rpartition(".")[2].partition("#")[0] == kind and origin_of(graph, label) != label
