"""Which results of an expression's primitives are still needed, so that the next may overwrite the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from halo.backend_ascend.vector.elementwise import Primitive, is_primitive
from halo.lang.nodes import Node, walk

# These give a view of their operand's buffer.
_VIEWS = ("Reinterpret", "Low", "High")


class Liveness:
    def __init__(self, roots: Sequence[Node]) -> None:
        self._readers = Counter(map(_holder, roots))
        for node in walk(roots):
            self.expect(node)

    def expect(self, node: Node) -> None:
        self._readers.update(operands_of(node))

    def done(self, node: Node) -> None:
        self._readers.subtract(operands_of(node))

    def is_needed_after(self, node: Node, operand: Node) -> bool:
        """Whether anything but `node` is still to read `operand`."""
        holder = _holder(operand)
        return self._readers[holder] > list(operands_of(node)).count(holder)

    def is_last_reader(self, node: Node, operand: Node) -> bool:
        """Whether `operand` is a primitive's own result, which nothing but `node` still needs."""
        return is_instruction(_holder(operand)) and not self.is_needed_after(node, operand)


def _holder(node: Node) -> Node:
    while is_primitive(node, *_VIEWS):
        node = node.args[0]
    return node


def is_instruction(node: Node) -> bool:
    """Whether `node` is computed in its turn. Masks and Duplicates are computed by what uses them."""
    return isinstance(node, Primitive) and node.dtype != "mask" and node.name not in (*_VIEWS, "Duplicate")


def operands_of(node: Node) -> Iterator[Node]:
    """The nodes whose buffers `node` reads."""
    if is_instruction(node):
        for arg in node.args:
            parts = walk([arg], lambda part: part.dtype == "mask")
            yield from (_holder(part) for part in parts if part.dtype != "mask")
