"""Places in an instruction program, and what is known about indices at each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from halo.backend_ascend.program import CORE, CORES, HALF, Assign, Block, If, Let, Loop, Statement
from halo.backend_ascend.program.traversal import blocks_in, statements_in
from halo.lang.indexing import (
    TRUE,
    all_of,
    at_most,
    conjuncts,
    constant,
    index,
    is_op,
    leaves,
    less,
    negate,
    poly,
)
from halo.lang.nodes import Const, Node, Op, Read, Size, Variable
from halo.schedule.facts import Facts

_MOST_CORES = 1 << 16


@dataclass(eq=False)
class Place:
    """`parent`, after `variable` was given a value between `bounds`, or `condition` was found to hold.

    Nothing is recorded about loads and the variables in `changing`, since it would not stay true.
    """

    parent: Place | None
    changing: frozenset[Node]
    variable: Variable | None = None
    bounds: tuple[Node, Node] | None = None
    condition: Node = TRUE

    @classmethod
    def start(cls, block: Block, facts: Facts) -> Place:
        """Before `block`, which is all that a core runs."""
        assignments = [each for each in statements_in(block) if isinstance(each, Assign)]
        changing = frozenset(each.variable for each in assignments if not each.declares)
        counters = all_of(at_most(0, counter) for counter in counters_in(block))
        root = cls(None, changing)
        root.facts = _with_cores(facts)
        return cls(root, changing, condition=counters)

    @cached_property
    def facts(self) -> Facts:
        unknown = []
        for place in self.chain():
            if "facts" in place.__dict__:
                break
            unknown.append(place)
        facts = place.facts
        for place in reversed(unknown):
            if place.variable and place.bounds:
                facts = facts.within(place.variable, *place.bounds)
            facts = place.__dict__["facts"] = facts.assuming(place.condition)
        return facts

    def chain(self) -> Iterator[Place]:
        """This place and those that lead to it, latest first."""
        place: Place | None = self
        while place:
            yield place
            place = place.parent

    def is_steady(self, node: Node) -> bool:
        """Whether `node` has the same value wherever its variables are in scope."""
        return not any(isinstance(leaf, Read) or leaf in self.changing for leaf in leaves(node))

    def is_natural(self, node: Node) -> bool:
        """Whether it is plain, without the work of `facts`, that the index `node` is not negative."""
        if isinstance(node, Const | Size) or node in (CORE, CORES, HALF):
            return not isinstance(node, Const) or node.value >= 0
        if is_op(node, "add", "mul", "min", "floordiv", "mod") or (
            is_op(node, "cast") and node.args[0].dtype == "int32"
        ):
            return all(map(self.is_natural, node.args))
        if is_op(node, "max"):
            return any(map(self.is_natural, node.args))
        stated = Op("le", (Const(0, node.dtype), node), "bool")
        for place in self.chain() if isinstance(node, Variable) else ():
            if stated in conjuncts(place.condition):
                return True
            if place.variable is node:
                return place.bounds is not None and place.is_natural(place.bounds[0])
        return False

    def after(self, statement: Statement) -> Place:
        """The rest of the block that holds `statement`."""
        if isinstance(statement, Let) and statement.value.dtype != "bool" and self.is_steady(statement.value):
            bounds = statement.value, index(poly(statement.value) + 1)
            return Place(self, self.changing, statement.variable, bounds, self._steady(*statement.known))
        if isinstance(statement, Let) or (isinstance(statement, Assign) and statement.declares):
            return Place(self, self.changing, statement.variable)
        return self

    def inside(self, statement: Statement) -> tuple[Place, ...]:
        """The start of each of `blocks_in(statement)`."""
        if isinstance(statement, Loop):
            variable, start, stop = statement.variable, statement.start, statement.stop
            if self.is_steady(start) and self.is_steady(stop):
                return (Place(self, self.changing, variable, (start, stop), self._steady(*statement.known)),)
            known = self._steady(at_most(start, variable), less(variable, stop), *statement.known)
            return (Place(self, self.changing, variable, None, known),)
        if isinstance(statement, If):
            conditions = all_of([statement.condition, *statement.known]), negate(statement.condition)
            return tuple(Place(self, self.changing, condition=self._steady(each)) for each in conditions)
        return (self,) * len(blocks_in(statement))

    def _steady(self, *conditions: Node) -> Node:
        return all_of(part for each in conditions for part in conjuncts(each) if self.is_steady(part))


@lru_cache(maxsize=16)
def _with_cores(facts: Facts) -> Facts:
    return facts.within(CORES, 1, _MOST_CORES).within(CORE, 0, CORES).within(HALF, 0, 2)


def counters_in(block: Block) -> list[Variable]:
    """The variables that only count, and so are never negative and never wrap."""
    assignments = [each for each in statements_in(block) if isinstance(each, Assign)]
    counts = dict.fromkeys((each.variable for each in assignments), True)
    for each in assignments:
        counts[each.variable] &= each.variable.dtype in ("int32", "int64") and _counts(each)
    return [variable for variable, counting in counts.items() if counting]


def _counts(assignment: Assign) -> bool:
    """Whether it starts its variable at a natural number, or adds 1 to it, perhaps modulo a constant."""
    value = assignment.value
    if is_op(value, "mod") and (constant(value.args[1]) or 0) > 0:
        return True
    first = constant(value)
    return first >= 0 if first is not None else poly(value) == poly(assignment.variable) + 1
