"""The choices that a core makes at branches and loops, and what each says about its variables.

A condition is kept in terms of sizes, loop variables and loads that never change. So it can be compared
with one from another branch or, with its variable set back, from another iteration.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from halo.backend_ascend.program import CORE, CORES, HALF, Loop
from halo.backend_ascend.program.places import Place
from halo.backend_ascend.sync.accesses import EVERY_PIPE
from halo.lang.indexing import at_most, index, is_op, leaves, less, mentions, poly
from halo.lang.nodes import Const, Node, Read, Tensor, Variable, rewrite, substitute, walk
from halo.schedule.conditions import flatten, slack_of

# The place in their buffer where two accesses would meet.
ADDRESS = Variable("address")
_EVERYWHERE = CORE, CORES, HALF, ADDRESS


@dataclass(frozen=True)
class Names:
    """What the variables in scope stand for, of those that keep their value. Loads from `written` do not."""

    written: frozenset[Tensor]
    values: Mapping[Node, Node] = field(default_factory=lambda: {each: each for each in _EVERYWHERE})

    def with_value(self, variable: Node, value: Node) -> Names:
        return Names(self.written, {**self.values, variable: value})

    def spelled_out(self, node: Node) -> Node | None:
        """None unless it keeps its value."""
        for leaf in leaves(node):
            is_changing = isinstance(leaf, Variable) and leaf not in self.values
            if is_changing or (isinstance(leaf, Read) and leaf.source in self.written):
                return None
        return substitute([node], self.values)[0]

    def conditions(self, condition: Node) -> list[Node]:
        """The parts of `condition` that stay true."""
        parts = filter(None, map(self.spelled_out, flatten(condition)))
        return [each for part in parts for each in flatten(part)]


@dataclass(eq=False)
class Round:
    """A loop as conditions see it. Each iteration gives the variables in `unknowns` new values."""

    loop: Loop
    names: Names
    unknowns: set[Node] = field(default_factory=set)
    _moved: dict[tuple[Node, str], Node | None] = field(default_factory=dict)

    def concerns(self, condition: Node) -> bool:
        return self.loop.variable in leaves(condition) or mentions(condition, self.unknowns)

    def after(self, move: str, condition: Node) -> Node | None:
        """What `condition` still says once the "next" iteration has begun, or the loop is at its "end"."""
        if (condition, move) not in self._moved:
            self._moved[condition, move] = (
                self._after(move, condition) if self.concerns(condition) else condition
            )
        return self._moved[condition, move]

    def _after(self, move: str, condition: Node) -> Node | None:
        loop = self.loop
        if move == "next":
            value = self.names.spelled_out(index(poly(loop.variable) - loop.step))
        else:
            is_wanted = ADDRESS in leaves(condition) and poly(loop.step) == 1
            value = self.names.spelled_out(index(poly(loop.stop) - 1)) if is_wanted else None
        if value is None or mentions(condition, self.unknowns):
            return None
        return substitute([condition], {loop.variable: value})[0]


@dataclass(eq=False)
class Way:
    """A choice that is made where `condition` holds.

    On the way into the "next" iteration of `round` that is said of the new one, and at its "end" of the last.
    """

    condition: Node
    names: Names
    place: Place
    round: Round | None = None
    move: Literal["next", "end", ""] = ""
    decides: int = EVERY_PIPE  # The pipes whose news might have spread further on the other way.

    @cached_property
    def conditions(self) -> list[Node]:
        return [rewrite([each], self._multiplied_out)[0] for each in self.names.conditions(self.condition)]

    def _multiplied_out(self, node: Node) -> Node:
        """isl cannot divide by a variable, but it can take a product as an unknown."""
        slack = slack_of(node) if is_op(node, "lt", "le") else None
        if slack is None:
            return node
        for atom in filter(_is_long_division, slack.atoms):
            dividend, divisor = map(poly, atom.args)
            sign = slack.coefficient(atom)
            if sign is not None and sign.constant in (1, -1) and self.place.facts.holds(less(0, divisor)):
                rest = slack - sign * atom
                if sign == 1:
                    return self._multiplied_out(at_most(-rest * divisor, dividend))
                return self._multiplied_out(less(dividend, (rest + 1) * divisor))
        return node


def _is_long_division(atom: Node) -> bool:
    divisions = (each for each in walk([atom]) if is_op(each, "floordiv"))
    return is_op(atom, "floordiv") and any(not isinstance(each.args[1], Const) for each in divisions)
