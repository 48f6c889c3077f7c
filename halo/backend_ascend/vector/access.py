"""How a read or a write depends on the axes of its tile, and under what conditions it is made."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from halo.lang.indexing import Index, Monomial, Poly, at_most, is_op, leaves, less, negate, poly
from halo.lang.nodes import Node, Read, Variable, walk
from halo.schedule.tiles import Buffer

# What a size is taken to be when strides are compared.
_TYPICAL_SIZE = 1024


@dataclass(frozen=True)
class Affine:
    """An index as `offset + sum(stride * variable)`. `offset` holds the variables that are `irregular`."""

    offset: Poly
    strides: dict[Variable, Poly]
    irregular: frozenset[Variable]

    def step(self, variable: Variable) -> int | None:
        """The stride, if it is constant."""
        return None if variable in self.irregular else self.strides.get(variable, poly(0)).constant

    def distance(self, variable: Variable) -> float:
        """Roughly how far apart neighbours along `variable` lie."""
        if variable in self.irregular:
            return math.inf
        terms = self.strides.get(variable, poly(0)).terms
        return abs(sum(factor * _TYPICAL_SIZE ** len(monomial) for monomial, factor in terms.items()))


def affine(value: Index, variables: Collection[Variable], irregular: Iterable[Variable] = ()) -> Affine:
    """Split `value` by `variables`. Those in `irregular` are left in the offset in any case."""
    value, tangled = poly(value), set(irregular)
    for monomial in value.terms:
        mentioned = [variable for atom in monomial for variable in axes_in(atom, variables)]
        if len(mentioned) > 1 or (mentioned and mentioned[0] not in monomial):
            tangled.update(mentioned)
    offset: dict[Monomial, int] = {}
    strides: dict[Variable, dict[Monomial, int]] = {}
    for monomial, factor in value.terms.items():
        variable = next((atom for atom in monomial if atom in variables and atom not in tangled), None)
        if isinstance(variable, Variable):
            strides.setdefault(variable, {})[tuple(atom for atom in monomial if atom is not variable)] = (
                factor
            )
        else:
            offset[monomial] = factor
    return Affine(Poly(offset), {each: Poly(terms) for each, terms in strides.items()}, frozenset(tangled))


def buffer_of(read: Read) -> Buffer:
    assert isinstance(read.source, Buffer)
    return read.source


def axes_in(value: Index, variables: Collection[Variable]) -> frozenset[Variable]:
    return frozenset(leaf for leaf in leaves(value) if isinstance(leaf, Variable) and leaf in variables)


def parts_of(condition: Node, holds: bool = True) -> list[Node]:
    """Conditions that together say that `condition` holds, or that it does not."""
    found, pending = [], [(condition, holds)]
    while pending:
        node, truth = pending.pop()
        if is_op(node, "not"):
            pending.append((node.args[0], not truth))
        elif is_op(node, "and" if truth else "or"):
            pending += [(arg, truth) for arg in reversed(node.args)]
        elif is_op(node, "eq" if truth else "ne") and node.args[0].dtype in ("int32", "int64"):
            found += [at_most(*node.args), at_most(*reversed(node.args))]
        else:
            found.append(node if truth else negate(node))
    return list(dict.fromkeys(found))


def in_bounds(indices: Sequence[Index], shape: Sequence[Node]) -> list[Node]:
    return [
        each for at, size in zip(indices, shape, strict=True) for each in (at_most(0, at), less(at, size))
    ]


def guards_of(roots: Iterable[Node]) -> dict[Node, tuple[Node, ...]]:
    """For each node that is needed only where some `where` selects it, what is then sure to hold.

    The conditions of outer `where`s come first: those of inner ones may be undefined without them.
    """
    roots = tuple(roots)
    order = list(walk(roots))
    if not any(is_op(node, "where") for node in order):
        return {}
    guards: dict[Node, tuple[Node, ...] | None] = dict.fromkeys(roots)
    for node in reversed(order):
        for position, arg in enumerate(node.args):
            guard = guards[node]
            if position and is_op(node, "where") and any(isinstance(leaf, Read) for leaf in leaves(arg)):
                guard = tuple(dict.fromkeys((*(guard or ()), *parts_of(node.args[0], position == 1))))
            known = guards.setdefault(arg, guard)
            if known is not guard:
                both = known is not None and guard is not None
                guards[arg] = tuple(part for part in known or () if part in (guard or ())) if both else None
    return {node: guard for node, guard in guards.items() if guard is not None}


def exactly_guarded(roots: Iterable[Node], guards: Mapping[Node, tuple[Node, ...]]) -> set[Node]:
    """The nodes that are needed wherever their `guards` hold: those that all their users need alike."""
    order, loose = list(walk(roots)), set()
    for node in reversed(order):
        for position, arg in enumerate(node.args):
            tests = parts_of(node.args[0], position == 1) if position and is_op(node, "where") else ()
            if node in loose or {*guards.get(node, ()), *tests} != set(guards.get(arg, ())):
                loose.add(arg)
    return set(order) - loose


def has_no_floats(condition: Node) -> bool:
    """The scalar unit can then test `condition` as it stands."""
    return not any("float" in node.dtype for node in walk([condition]))
