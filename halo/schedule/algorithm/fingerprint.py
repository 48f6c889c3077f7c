"""A digest of an algorithm, by which stored schedules and tuning logs recognise it.

It is part of those formats: the same algorithm must give the same digest in every release.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from halo.lang.nodes import Const, Node, Read, Reduce
from halo.lang.pipeline import Pipeline
from halo.lang.scopes import dependencies, mentioned


def fingerprint(pipeline: Pipeline) -> str:
    """Covers names, shapes, types and definitions, but not the order of the outputs or bound values."""
    digests: dict[Node, str] = {}

    def of(roots: Iterable[Node]) -> list[str]:
        roots = list(roots)
        for node in sorted(
            (each for each in mentioned(roots) if each not in digests), key=lambda each: each.serial
        ):
            digests[node] = _digest(
                [
                    type(node).__name__,
                    node.dtype,
                    _label(node),
                    [digests[each] for each in dependencies(node)],
                ]
            )
        return [digests[root] for root in roots]

    tensors = [
        _digest(
            [
                tensor.name,
                tensor.dtype,
                tensor.shape and of(tensor.shape),
                tensor in pipeline.outputs,
                tensor.inplace and tensor.inplace.name,
                [of((*each.indices, each.value, *each.variables)) for each in tensor.definitions],
            ]
        )
        for tensor in (*pipeline.inputs, *pipeline.funcs)
    ]
    return _digest(sorted(tensors))


def _label(node: Node) -> object:
    if isinstance(node, Reduce):
        return node.combiner.kind, node.part
    if isinstance(node, Read):
        return node.source.name
    return node.value if isinstance(node, Const) else getattr(node, "name", "")


def _digest(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
