"""Which variables an expression depends on, and everything that it mentions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from halo.lang.nodes import Definition, Node, Reduce, Variable

T = TypeVar("T")


def needs_first(roots: Sequence[T], needs: Callable[[T], Sequence[T]]) -> Iterator[T]:
    """`roots` and all that they need, each once and after what it needs, at any depth."""
    seen = set()
    path: list[tuple[T | None, Iterator[T]]] = [(None, iter(roots))]
    while path:
        for item in path[-1][1]:
            if item not in seen:
                seen.add(item)
                path.append((item, iter(needs(item))))
                break
        else:
            if (finished := path.pop()[0]) is not None:
                yield finished


def dependencies(node: Node) -> tuple[Node, ...]:
    """The operands of `node`, with what `walk` leaves out: an `RVar`'s bounds and a reduction's axes."""
    if isinstance(node, Variable):
        return node.bounds or ()
    return (*node.args, *node.axes) if isinstance(node, Reduce) else node.args


def free_variables(*roots: Node) -> frozenset[Variable]:
    """The variables that no reduction binds, those in the bounds of `RVar`s included."""
    unknown = [root for root in roots if "_free" not in root.__dict__]
    for node in needs_first(unknown, lambda node: () if "_free" in node.__dict__ else dependencies(node)):
        if "_free" in node.__dict__:
            continue
        free = frozenset().union(*(each.__dict__["_free"] for each in dependencies(node)))
        if isinstance(node, Variable):
            free |= {node}
        elif isinstance(node, Reduce):
            free = free.difference(node.axes)
        node.__dict__["_free"] = free
    return frozenset().union(*(root.__dict__["_free"] for root in roots))


def mentioned(roots: Iterable[Node]) -> Iterator[Node]:
    """Each node under `roots` once, left to right, through bounds and combiners too."""
    seen: set[Node] = set()
    pending = list(roots)[::-1]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            yield node
            if isinstance(node, Reduce) and node.combiner.kind == "custom":
                pending.extend(reversed((*node.combiner.identity, *node.combiner.results)))
            pending.extend(reversed(dependencies(node)))


def mentioned_by(definition: Definition) -> Iterator[Node]:
    return mentioned((definition.value, *definition.indices, *definition.variables))
