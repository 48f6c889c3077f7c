"""`If` nodes. Exporters write them to test a shape, so the branch is known while the model is read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import onnx


def with_outer_reads(node: Any) -> Any:
    """An `If` with what its branches read from outside among its inputs, so that it is ordered after them."""
    if node.op_type != "If":
        return node
    widened = onnx.NodeProto()
    widened.CopyFrom(node)
    widened.input[:] = dict.fromkeys(_reads(node))
    return widened


def branch_nodes(node: Any, condition: bool) -> list[Any]:
    """What stands for an `If` once its condition is known."""
    graph = {each.name: each.g for each in node.attribute}["then_branch" if condition else "else_branch"]
    own = _defined(graph)  # Another branch may use the same names.
    copy = onnx.GraphProto()
    copy.CopyFrom(graph)
    _rename(copy, lambda name: f"{node.output[0]}/{name}" if name in own else name)
    make = onnx.helper.make_node
    return [
        *(make("Constant", [], [each.name], value=each) for each in copy.initializer),
        *copy.node,
        *(make("Identity", [each.name], [name]) for each, name in zip(copy.output, node.output, strict=True)),
    ]


def _branches(node: Any) -> list[Any]:
    return [each.g for each in node.attribute if each.HasField("g")]


def _defined(graph: Any) -> set[str]:
    made = {name for node in graph.node for name in node.output if name}
    return made | {each.name for each in graph.initializer}


def _reads(node: Any) -> Iterator[str]:
    yield from node.input
    for graph in _branches(node):
        own = _defined(graph)
        names = [
            *(name for each in graph.node for name in _reads(each)),
            *(each.name for each in graph.output),
        ]
        yield from (name for name in names if name and name not in own)


def _rename(graph: Any, new: Callable[[str], str]) -> None:
    for each in (*graph.initializer, *graph.output):
        each.name = new(each.name)
    for node in graph.node:
        node.input[:], node.output[:] = list(map(new, node.input)), list(map(new, node.output))
        for inner in _branches(node):
            _rename(inner, new)
