"""An expression graph as a straight list of steps, so that shared and deep graphs cost their size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from halo.lang.nodes import Const, Node, Op, Read, Reduce, Variable, walk
from halo.lang.scopes import free_variables, needs_first

_EXACT_IN_INDICES = ("add", "sub", "mul", "neg", "floordiv", "mod", "min", "max", "shl", "shr", "where")


def exact(index: Node) -> Node:
    """`index` with its arithmetic done in 64 bits: indices do not wrap as int32 values do."""

    def widens(node: Node) -> bool:
        if not isinstance(node, Op) or node.dtype not in ("int32", "int64"):
            return False
        return node.name in _EXACT_IN_INDICES or (node.name == "cast" and node.args[0].dtype == "int32")

    for node in walk([index], lambda node: "_exact" not in node.__dict__ and widens(node)):
        if "_exact" not in node.__dict__:
            wide = node
            if isinstance(node, Op) and widens(node):
                wide = Op(node.name, [arg.__dict__["_exact"] for arg in node.args], "int64")
            node.__dict__["_exact"] = wide
    return index.__dict__["_exact"]


def bounds_of(axis: Variable) -> tuple[Node, Node]:
    assert axis.bounds
    return exact(axis.bounds[0]), exact(axis.bounds[1])


def operands_of(node: Node) -> Sequence[Node]:
    """What must be known before `node`. For a reduction, that is the parts that stay fixed while it runs."""
    if isinstance(node, Read):
        return [exact(index) for index in node.args]
    if not isinstance(node, Reduce):
        return node.args
    if "_fixed" not in node.__dict__:
        roots = [*node.args, *(bound for axis in node.axes for bound in bounds_of(axis))]

        def is_fixed(each: Node) -> bool:
            return not isinstance(each, Const) and free_variables(each).isdisjoint(node.axes)

        node.__dict__["_fixed"] = [each for each in in_order(roots, is_fixed) if is_fixed(each)]
    return node.__dict__["_fixed"]


def in_order(roots: Sequence[Node], is_given: Callable[[Node], bool]) -> Iterator[Node]:
    """The nodes that `roots` need, each after its operands, down to those that are given."""
    return needs_first(roots, lambda node: () if is_given(node) else operands_of(node))


class Program:
    """`steps` has each node with its operands, and the nodes whose values are not needed after it."""

    def __init__(self, roots: Sequence[Node], given: Iterable[Node] = ()) -> None:
        known = set(given)
        nodes = list(in_order(roots, known.__contains__))
        self.roots = tuple(roots)
        self.given = [node for node in nodes if node in known or isinstance(node, Variable)]
        self.steps: list[tuple[Node, Sequence[Node], list[Node]]] = []
        needed = set(roots)
        for node in reversed(nodes):
            if node not in known and not isinstance(node, Variable):
                operands = operands_of(node)
                self.steps.append((node, operands, list(set(operands) - needed)))
                needed.update(operands)
        self.steps.reverse()
