"""Names the scalar expressions that recur or nest deeply, to keep lines short and repeat nothing."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from halo.backend_ascend.passes.index_names import name_from_parts, names_from_use
from halo.backend_ascend.passes.loads import certain_nodes
from halo.backend_ascend.program import Assign, Block, Let, Loop, Routine, Statement
from halo.backend_ascend.program.effects import effects_of
from halo.backend_ascend.program.rewriting import with_expressions
from halo.backend_ascend.program.traversal import (
    blocks_in,
    expressions_of,
    on_sides,
    statements_in,
    with_blocks,
)
from halo.lang.indexing import is_loaded, is_op, leaves
from halo.lang.nodes import Node, Op, Read, Variable, substitute, walk

_DEEPEST = 6
_EXACT = ("add", "sub", "mul", "neg", "floordiv", "mod", "min", "max", "where", "cast")
_ORDER = ("lt", "le", "eq", "ne")
_INTEGERS = ("int32", "int64")

# The statements that lead to one, each as its block and its position there.
Path = tuple[tuple[int, int], ...]


def name_subexpressions(routine: Routine) -> Routine:
    return on_sides(routine, lambda block: _name_values(_Indices(block).named(block)))


def is_exact(node: Node) -> bool:
    """Whether `node`, within an index, is an operation whose operands are indices too."""
    if node.dtype == "bool":
        compares_integers = is_op(node, *_ORDER) and node.args[0].dtype in _INTEGERS
        return compares_integers or is_op(node, "and", "or", "not")
    if is_op(node, "cast"):
        return node.dtype in _INTEGERS and node.args[0].dtype in ("int32", node.dtype)
    return node.dtype in _INTEGERS and is_op(node, *_EXACT)


class _Indices:
    """Each index that is used often enough gets a `Let`, in the innermost block that has all its uses."""

    def __init__(self, block: Block) -> None:
        assignments = (each for each in statements_in(block) if isinstance(each, Assign))
        self._changing = {each.variable for each in assignments if not each.declares}
        self._uses: Counter[Node] = Counter()
        self._homes: dict[Node, Path] = {}
        self._loops: dict[Path, set[Node]] = {}  # With the variables that each defines.
        self._hints: dict[Node, str] = {}
        self._names: dict[Node, Node] = {}
        self._lets: dict[Path, list[Let]] = defaultdict(list)
        self._blocks = 0
        self._survey(block, ())
        self._blocks = 0
        self._choose()

    def _paths(self, block: Block, outer: Path) -> Iterator[tuple[Path, Statement]]:
        self._blocks += 1
        number = self._blocks
        return (((*outer, (number, position)), statement) for position, statement in enumerate(block))

    def _survey(self, block: Block, outer: Path) -> None:
        for path, statement in self._paths(block, outer):
            for root in expressions_of(statement)[0]:
                if root.args:
                    self._uses[root] += 1
                    self._homes[root] = _common(self._homes.get(root, path), path)
            for node, hint in names_from_use(statement):
                self._hints.setdefault(node, hint)
            if isinstance(statement, Loop):
                self._loops[path] = effects_of(statement).defines
            for inner in blocks_in(statement):
                self._survey(inner, path)

    def _choose(self) -> None:
        nodes = [node for node in walk(list(self._homes), is_exact) if is_exact(node)]
        for node in reversed(nodes):
            while (loop := self._homes[node][:-1]) in self._loops and leaves(node).isdisjoint(
                self._loops[loop]
            ):
                self._homes[node] = loop
            for arg in node.args:
                self._uses[arg] += self._uses[node] if is_op(node, "cast") else 1
                self._homes[arg] = _common(self._homes.get(arg, self._homes[node]), self._homes[node])
        sizes: dict[Node, int] = {}
        for node in nodes:
            size = sizes[node] = (not is_op(node, "cast")) + sum(sizes.get(arg, 0) for arg in node.args)
            # One plain operation, such as `T * 8192`, says more than any name for it.
            is_plain = size == 1 and not is_op(node, "min", "max", "where")
            wanted = (self._uses[node] > 1 and not is_plain) or size > 2 * _DEEPEST
            steady = not is_loaded(node) and leaves(node).isdisjoint(self._changing)
            if wanted and steady and not is_op(node, "cast"):
                value = self._rewritten(node)
                name = Variable(self._hints.get(node) or name_from_parts(value), dtype=node.dtype)
                self._lets[self._homes[node]].append(Let(name, value))
                self._names[node], sizes[node] = name, 0

    def _rewritten(self, root: Node) -> Node:
        done: dict[Node, Node] = {}
        for node in walk([root], lambda node: is_exact(node) and node not in self._names):
            if node in self._names:
                done[node] = self._names[node]
            else:
                done[node] = node.with_args([done[arg] for arg in node.args]) if is_exact(node) else node
        return done[root]

    def named(self, block: Block, outer: Path = ()) -> Block:
        rebuilt: list[Statement] = []
        for path, statement in self._paths(block, outer):
            rebuilt += self._lets.get(path, ())
            if any(root.args for root in expressions_of(statement)[0]):
                statement = with_expressions(statement, self._rewritten, lambda node: node)
            rebuilt.append(with_blocks(statement, partial(self.named, outer=path)))
        return tuple(rebuilt)


def _common(first: Path, second: Path) -> Path:
    """The earliest statement of the innermost block that holds both."""
    for depth, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return (*first[:depth], min(one, other)) if one[0] == other[0] else first[:depth]
    return min(first, second, key=len)


def _name_values(block: Block) -> Block:
    rebuilt: list[Statement] = []
    for statement in block:
        indices, values = expressions_of(statement)
        inexact = [node for node in walk(indices, is_exact) if isinstance(node, Op) and not is_exact(node)]
        roots = [node for node in (*values, *inexact) if node.args]
        if roots:
            statement = _with_named_values(statement, roots, certain_nodes(indices + values), rebuilt)
        rebuilt.append(with_blocks(statement, _name_values))
    return tuple(rebuilt)


def _with_named_values(
    statement: Statement, roots: list[Node], certain: set[Node], before: list[Statement]
) -> Statement:
    nodes = [node for node in walk(roots, lambda node: not isinstance(node, Read)) if isinstance(node, Op)]
    uses = Counter(arg for node in nodes for arg in node.args)
    heights: dict[Node, int] = {}
    done: dict[Node, Node] = {}
    for node in nodes:
        done[node] = node.with_args([done.get(arg, arg) for arg in node.args])
        heights[node] = 1 + max(heights.get(arg, 0) for arg in node.args)
        if (uses[node] > 1 or (uses[node] and heights[node] >= _DEEPEST)) and (
            node in certain or not is_loaded(node)
        ):
            name = Variable("value", dtype=node.dtype)
            before.append(Assign(name, done[node], origin=getattr(statement, "origin", None)))
            done[node], heights[node] = name, 0
    changed = {root: done[root] for root in roots if done.get(root, root) is not root}
    if not changed:
        return statement
    return with_expressions(
        statement, lambda node: substitute([node], changed)[0], lambda node: changed.get(node, node)
    )
