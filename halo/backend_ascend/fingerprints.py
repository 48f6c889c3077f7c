"""Recognises launches that differ only in names and in which tensors they work on."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

from halo.lang.nodes import Node, Op, Read, Variable, walk
from halo.schedule import tiles

_COMMENTARY = frozenset({"stage", "formula", "location", "why_scalar"})


def fingerprint(launch: tiles.Launch) -> tuple[Hashable, list[tiles.Buffer]]:
    """A key that equal launches share, and the buffers in an order in which theirs correspond."""
    reader = _Reader()
    return (reader.key(launch.body), tuple(reader.table)), reader.buffers


class _Reader:
    """Numbers nodes and buffers as they are met, and describes each once, in `table`."""

    def __init__(self) -> None:
        self.table: list[Hashable] = []
        self.buffers: list[tiles.Buffer] = []
        self._numbers: dict[object, int] = {}

    def key(self, thing: object) -> Hashable:
        if isinstance(thing, Node):
            for node in walk([thing], lambda node: node not in self._numbers):
                if node not in self._numbers:
                    self._enter(node, self._describe(node))
            return self._numbers[thing]
        if isinstance(thing, tiles.Buffer):
            if thing not in self._numbers:
                self.buffers.append(thing)
                self._enter(thing, (thing.memory, thing.dtype, self.key(thing.shape)))
            return self._numbers[thing]
        if isinstance(thing, tuple):
            return tuple(map(self.key, thing))
        if isinstance(thing, frozenset):
            return frozenset(map(self.key, sorted(thing, key=lambda node: node.serial)))
        if dataclasses.is_dataclass(thing):
            names = (field.name for field in dataclasses.fields(thing) if field.name not in _COMMENTARY)
            return type(thing).__name__, *(self.key(getattr(thing, name)) for name in names)
        return thing

    def _enter(self, thing: object, description: Hashable) -> None:
        self._numbers[thing] = len(self.table)
        self.table.append(description)

    def _describe(self, node: Node) -> Hashable:
        operands = tuple(self._numbers[arg] for arg in node.args)
        if isinstance(node, Read):
            return Read, self.key(node.source), operands
        if isinstance(node, Op):
            return node.name, node.dtype, operands
        return (Variable, node.dtype) if isinstance(node, Variable) else node
