"""The expression graph that every layer shares.

Nodes are immutable and interned: equal expressions are one object, so `is`, `==` and hashing cost
nothing and common subexpressions are shared from the start. Graphs can be deep and can share heavily,
so they are visited with `walk` and `rewrite`, never by recursion.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from halo.errors import Location

_interned: weakref.WeakValueDictionary[tuple[object, ...], Any] = weakref.WeakValueDictionary()
_serials = itertools.count()


class Node:
    """A scalar value. `dtype` is a type's name; `serial` grows with creation, operands first."""

    dtype: str
    args: tuple[Node, ...]
    serial: int

    @classmethod
    def _intern(cls, key: object, dtype: str, args: tuple[Node, ...] = (), **fields: object) -> Self:
        identity = (cls, key, dtype, args)
        node = _interned.get(identity)
        if node is None:
            node = object.__new__(cls)
            node.__dict__.update(fields, dtype=dtype, args=args, serial=next(_serials))
            node = _interned.setdefault(identity, node)
        return node

    def with_args(self, args: Sequence[Node]) -> Node:
        """The same operation on other operands."""
        return self


class Const(Node):
    value: bool | int | float

    def __new__(cls, value: bool | int | float, dtype: str) -> Self:
        # By repr, which tells -0.0 from 0.0 and finds NaN again.
        return cls._intern(repr(value), dtype, value=value)


class Size(Node):
    """A run-time size, 0 or more."""

    name: str

    def __new__(cls, name: str) -> Self:
        return cls._intern(name, "int32", name=name)


class Parameter(Node):
    """A run-time scalar."""

    name: str

    def __new__(cls, name: str, dtype: str) -> Self:
        return cls._intern(name, dtype, name=name)


class Variable(Node):
    """An index variable, a loop counter or a placeholder. Each is distinct, whatever its name.

    `bounds` is the (start, stop) of an `RVar`, and None for all others.
    """

    name: str
    bounds: tuple[Node, Node] | None

    def __new__(cls, name: str, bounds: tuple[Node, Node] | None = None, dtype: str = "int32") -> Self:
        return cls._intern(object(), dtype, name=name, bounds=bounds)


class Read(Node):
    """One element of `source`; `args` are the indices, taken as exact integers."""

    source: Tensor

    def __new__(cls, source: Tensor, indices: Iterable[Node]) -> Self:
        return cls._intern(source, source.dtype, tuple(indices), source=source)

    def with_args(self, args: Sequence[Node]) -> Node:
        return Read(self.source, args)


class Op(Node):
    """An elementwise operation. Conversions are explicit, so operands already have the right type.

    | `name`                                            | operands                         | result    |
    | add sub mul floordiv mod pow neg abs min max      | float32, int32 or int64, alike   | the same  |
    | div exp expm1 log log1p sqrt rsqrt tanh sigmoid   | float32                          | float32   |
    | erf sin cos floor ceil rint hf32                  | float32                          | float32   |
    | and or xor not                                    | bool, int32 or int64, alike      | the same  |
    | shl shr                                           | int32 or int64, alike            | the same  |
    | lt le eq ne                                       | float32, int32 or int64, alike   | bool      |
    | isnan isinf                                       | float32                          | bool      |
    | where                                             | bool, then two alike of any type | that type |
    | cast                                              | any                              | any       |

    A read in the branch of a `where` that is not taken may be out of bounds.
    """

    name: str

    def __new__(cls, name: str, args: Iterable[Node], dtype: str) -> Self:
        return cls._intern(name, dtype, tuple(args), name=name)

    def with_args(self, args: Sequence[Node]) -> Node:
        return Op(self.name, args, self.dtype)


@dataclass(frozen=True)
class Combiner:
    """An associative and commutative function of two tuples, and its identity.

    `kind` is "sum", "prod", "max", "min", "any" or "all" for one part; "argmax" or "argmin" for the
    parts (value, index); or "custom". `results` always says the same in terms of the placeholders
    `left` and `right`. Parts are bool, float32, int32 or int64.
    """

    kind: str
    identity: tuple[Node, ...]
    left: tuple[Variable, ...]
    right: tuple[Variable, ...]
    results: tuple[Node, ...]

    def apply(self, left: Sequence[Node], right: Sequence[Node]) -> tuple[Node, ...]:
        operands = dict(zip((*self.left, *self.right), (*left, *right), strict=True))
        return substitute(self.results, operands)


class Reduce(Node):
    """Part `part` of the tuple that `combiner` makes of the tuple `args` over all values of `axes`."""

    combiner: Combiner
    axes: tuple[Variable, ...]
    part: int

    def __new__(cls, combiner: Combiner, values: Iterable[Node], axes: Iterable[Variable], part: int) -> Self:
        axes = tuple(axes)
        dtype = combiner.results[part].dtype
        return cls._intern(
            (combiner, axes, part), dtype, tuple(values), combiner=combiner, axes=axes, part=part
        )

    def with_args(self, args: Sequence[Node]) -> Node:
        return Reduce(self.combiner, args, self.axes, self.part)


@dataclass(frozen=True, eq=False)
class Definition:
    """`tensor[indices] = value`, where `value` has the tensor's type.

    `variables` are its `Var`s in the order of `indices`, then its unbound `RVar`s, outermost first.
    """

    indices: tuple[Node, ...]
    value: Node
    variables: tuple[Variable, ...]
    location: Location | None = None


@dataclass(eq=False)
class Tensor:
    """An input if it has neither definitions nor `inplace`, otherwise a `Func`.

    `shape` is in terms of `Size`s, and None where the region is inferred from the readers. The first
    definition is over plain `Var`s, unless the tensor starts as the input `inplace`.
    """

    name: str
    shape: tuple[Node, ...] | None
    dtype: str
    definitions: list[Definition] = field(default_factory=list, repr=False)
    inplace: Tensor | None = field(default=None, repr=False)
    location: Location | None = field(default=None, repr=False)
    serial: int = field(default_factory=lambda: next(_serials), init=False, repr=False)


def walk(roots: Iterable[Node], descend: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Each node under `roots` once, operands first, left to right.

    The operands of a node that `descend` rejects are skipped. So are the bounds of `RVar`s.
    """
    seen: set[Node] = set()
    above: list[tuple[Node, Iterator[Node]]] = []  # Each open node, with its siblings still to come.
    pending = iter(tuple(roots))
    while True:
        for node in pending:
            if node not in seen:
                seen.add(node)
                if node.args and (descend is None or descend(node)):
                    above.append((node, pending))
                    pending = iter(node.args)
                    break
                yield node
        else:
            if not above:
                return
            node, pending = above.pop()
            yield node


def rewrite(roots: Iterable[Node], rule: Callable[[Node], Node]) -> tuple[Node, ...]:
    """Apply `rule` once to each node, after its operands were rewritten."""
    roots = tuple(roots)
    done: dict[Node, Node] = {}
    for node in walk(roots):
        args = tuple([done[arg] for arg in node.args])
        done[node] = rule(node if args == node.args else node.with_args(args))
    return tuple(done[root] for root in roots)


def substitute(roots: Iterable[Node], replacements: Mapping[Any, Node]) -> tuple[Node, ...]:
    """Replace nodes, all at once: a replacement is not itself searched."""
    roots = tuple(roots)
    done: dict[Node, Node] = {}
    for node in walk(roots, lambda node: node not in replacements):
        if node in replacements:
            done[node] = replacements[node]
        else:
            args = tuple([done[arg] for arg in node.args])
            done[node] = node if args == node.args else node.with_args(args)
    return tuple(done[root] for root in roots)


def variables_in(*roots: Node) -> list[Variable]:
    """The variables that `roots` mention, in order of appearance, bound by a reduction or not."""
    return [node for node in walk(roots) if isinstance(node, Variable)]


def reads_in(*roots: Node) -> list[Read]:
    """The reads under `roots`, those in indices included, inner ones first."""
    return [node for node in walk(roots) if isinstance(node, Read)]
