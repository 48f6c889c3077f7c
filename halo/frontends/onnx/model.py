"""An ONNX model, opened, checked for structure, and with its nodes in an order that can be run."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from halo.errors import FormatError, UnsupportedError
from halo.frontends.common import read_bytes
from halo.frontends.onnx.branches import with_outer_reads

_MOST_BYTES = 2**31  # Protocol buffers end there.
_MOST_NODES = 50_000


@dataclass(frozen=True)
class Model:
    """`nodes` are those that the outputs need, producers first. `inputs` leaves out the initialisers."""

    file: str
    folder: Path | None
    opset: int
    graph: Any
    inputs: list[Any]
    nodes: list[Any]


def label(node: Any) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def read_model(source: Any) -> Model:
    proto, file, folder = _parse(source)
    versions = [each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")]
    if not proto.HasField("graph") or not proto.graph.output or not proto.opset_import:
        lacks = "no graph with outputs" if proto.opset_import else "no opset"
        raise FormatError(f"{file} is not a whole ONNX model: it has {lacks}", "Is it cut short?")
    opset = versions[0] if versions else onnx.defs.onnx_opset_version()
    if not 1 <= opset <= onnx.defs.onnx_opset_version():
        raise UnsupportedError(
            f"{file} has opset {opset}, but this onnx package knows 1 to {onnx.defs.onnx_opset_version()}",
            "Upgrade it: pip install --upgrade onnx",
        )
    graph = _with_functions_inlined(proto, file).graph
    if len(graph.node) > _MOST_NODES:
        raise FormatError(f"{file} has {len(graph.node):,} nodes, and at most {_MOST_NODES:,} are allowed")
    if graph.sparse_initializer:
        raise UnsupportedError(f"{file} has sparse initialisers, which halo does not support")
    weights = {each.name for each in graph.initializer}
    inputs = [each for each in graph.input if each.name not in weights]
    return with_nodes(Model(file, folder, opset, graph, inputs, []), graph.node)


def with_nodes(model: Model, given: Iterable[Any]) -> Model:
    nodes = list(map(with_outer_reads, given))
    _check_names(model.graph, nodes, model.file)
    return replace(model, nodes=_needed(model.graph, _sorted(nodes, model.inputs, model.file)))


def _parse(source: Any) -> tuple[Any, str, Path | None]:
    if isinstance(source, onnx.ModelProto):
        return source, "the model", None
    if isinstance(source, bytes):
        data, file, folder = source, "the model", None
    else:
        data, file, folder = read_bytes(source, _MOST_BYTES), f'"{Path(source).name}"', Path(source).parent
    try:
        return onnx.ModelProto.FromString(data), file, folder
    except (DecodeError, RecursionError, UnicodeDecodeError) as error:
        pointer = (
            "It is a Git LFS pointer: fetch the file itself." if data.startswith(b"version https") else ""
        )
        raise FormatError(f"{file} is not an ONNX model, or is cut short", pointer or str(error)) from None


def _with_functions_inlined(proto: Any, file: str) -> Any:
    if not proto.functions:
        return proto
    bodies = {(each.domain, each.name): each.node for each in proto.functions}
    lengths: dict[tuple[str, str], int] = {}
    while len(lengths) < len(bodies):  # Callees first, so that recursion and blow-up show before inlining.
        ready = {
            key: sum(lengths.get((node.domain, node.op_type), 1) for node in body)
            for key, body in bodies.items()
            if key not in lengths
            and all(
                called in lengths or called not in bodies for called in ((n.domain, n.op_type) for n in body)
            )
        }
        if not ready:
            raise FormatError(f"In {file}, functions call each other in a cycle")
        lengths |= ready
        if sum(lengths.get((node.domain, node.op_type), 1) for node in proto.graph.node) > _MOST_NODES:
            raise FormatError(f"In {file}, the functions expand to more than {_MOST_NODES:,} nodes")
    try:
        return onnx.inliner.inline_local_functions(proto)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise FormatError(f"In {file}, the functions cannot be expanded", str(error)) from None


def _check_names(graph: Any, nodes: list[Any], file: str) -> None:
    named = [each.name for each in (*graph.input, *graph.output, *graph.initializer, *nodes)]
    named += [name for node in nodes for name in (node.op_type, *node.input, *node.output)]
    for name in named:
        if isinstance(name, bytes):
            raise FormatError(f"In {file}, the name {name!r:.60} is not UTF-8")
    weights = [each.name for each in graph.initializer]
    defined = set(weights)
    sources = [each.name for each in graph.input if each.name not in defined]
    seen: set[str] = set()
    for name in (*weights, *sources, *(name for node in nodes for name in node.output if name)):
        if name in seen:
            raise FormatError(f'In {file}, the tensor "{name}" is defined twice')
        seen.add(name)
    readers = [(f'node "{label(node)}" reads', name) for node in nodes for name in node.input if name]
    for reader, name in (*readers, *(("the outputs have", each.name) for each in graph.output)):
        if name not in seen:
            raise FormatError(f'In {file}, {reader} the unknown tensor "{name}"')


def _sorted(nodes: list[Any], inputs: list[Any], file: str) -> list[Any]:
    """The file's order where it can be run, but with the nodes that need no input first."""
    made = {name for node in nodes for name in node.output if name}
    waiting = [{name for name in node.input if name in made} for node in nodes]
    readers = defaultdict(list)
    for number, names in enumerate(waiting):
        for name in names:
            readers[name].append(number)
    varying = {each.name for each in inputs}

    def entry(number: int) -> tuple[bool, int]:
        return not varying.isdisjoint(nodes[number].input), number

    ready, order = sorted(entry(number) for number, names in enumerate(waiting) if not names), []
    while ready:
        varies, number = heapq.heappop(ready)
        order.append(nodes[number])
        varying.update(filter(None, nodes[number].output if varies else ()))
        for name in nodes[number].output:
            for reader in readers[name]:
                waiting[reader].remove(name)
                if not waiting[reader]:
                    heapq.heappush(ready, entry(reader))
    if len(order) < len(nodes):
        stuck = ", ".join(
            [f'"{label(node)}"' for node, names in zip(nodes, waiting, strict=True) if names][:10]
        )
        raise FormatError(f"In {file}, the graph has a cycle", f"These nodes are on it or after it: {stuck}.")
    return order


def _needed(graph: Any, nodes: list[Any]) -> list[Any]:
    wanted, kept = {each.name for each in graph.output}, []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            wanted.update(filter(None, node.input))
            kept.append(node)
    return kept[::-1]
