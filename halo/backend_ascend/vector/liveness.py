"""Which results of an expression's primitives are still needed, so that the next may overwrite the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from halo.backend_ascend.vector.elementwise import Primitive
from halo.lang.nodes import Node, walk

# These give a view of their operand's buffer.
_VIEWS = ("Reinterpret", "Low", "High")


class Liveness:
    def __init__(self, roots: Sequence[Node]) -> None:
        self._readers = Counter(map(_holder, roots))
        for node in walk(roots):
            self.expect(node)

    def expect(self, node: Node) -> None:
        self._readers.update(_operands(node))

    def done(self, node: Node) -> None:
        self._readers.subtract(_operands(node))

    def is_last_reader(self, node: Node, operand: Node) -> bool:
        """Whether `operand` is a primitive's own result, which nothing but `node` still needs."""
        holder = _holder(operand)
        own = isinstance(holder, Primitive) and holder.name != "Duplicate"
        return own and self._readers[holder] == list(_operands(node)).count(holder)


def _holder(node: Node) -> Node:
    while isinstance(node, Primitive) and node.name in _VIEWS:
        node = node.args[0]
    return node


def _operands(node: Node) -> Iterator[Node]:
    """The buffers that `node` reads. A mask is computed by each Select that uses it."""
    if isinstance(node, Primitive) and node.dtype != "mask" and node.name not in _VIEWS:
        for arg in node.args:
            parts = walk([arg], lambda part: part.dtype == "mask")
            yield from (_holder(part) for part in parts if part.dtype != "mask")
