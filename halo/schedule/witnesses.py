"""Points at which some facts are true. A condition that fails at one cannot be proved, so nobody need try."""

from __future__ import annotations

from collections.abc import Iterable

from halo.lang import scalars
from halo.lang.indexing import Poly, poly
from halo.lang.nodes import Const, Node, Op, Size
from halo.schedule.conditions import INTEGERS

_COUNT = 12
_SIZES = (1, 2, 3, 5, 17, 33, 70, 129, 300, 1100, 3001, 70_001)
_COMPUTED = ("min", "max", "floordiv", "mod", "lt", "le", "eq", "ne")


class Witness:
    """Gives each unknown a value when it is first needed. What `Facts` takes as unknown is so here too."""

    def __init__(self, state: int, values: dict[Node, int]) -> None:
        self._state, self._values = state, values

    @classmethod
    def anywhere(cls) -> list[Witness]:
        return [cls(seed, {}) for seed in range(_COUNT)]

    def narrowed(self, conditions: Iterable[Node], limit: tuple[Node, Poly, Poly] | None) -> Witness | None:
        """This point, with a value for a new loop's variable, if it meets `conditions`."""
        point = Witness(self._state, self._values.copy())
        if limit and limit[0] not in point._values:
            variable, first, last = limit[0], point._sum(limit[1]), point._sum(limit[2])
            between = first + point._draw(max(last - first + 1, 1))
            point._values[variable] = (first, last, between)[point._draw(3)]
        return point if all(map(point.value, conditions)) else None

    def value(self, node: Node) -> int:
        """Of a condition, or of an atom of a polynomial."""
        if node not in self._values:
            self._values[node] = self._computed(node)
        return self._values[node]

    def _sum(self, value: Poly) -> int:
        total = 0
        for monomial, factor in value.terms.items():
            for atom in monomial:
                factor *= self.value(atom)
            total += factor
        return total

    def _computed(self, node: Node) -> int:
        if isinstance(node, Const):
            return int(node.value)
        if isinstance(node, Size):
            return _SIZES[self._draw(len(_SIZES))]
        if not isinstance(node, Op):
            return self._draw(2 if node.dtype == "bool" else 100)
        if node.dtype == "bool" and node.name in ("and", "or", "not"):
            return int(scalars.apply(node.name, [bool(self.value(arg)) for arg in node.args], "bool"))
        if node.name == "where" and node.dtype in INTEGERS:
            return self._sum(poly(node.args[1 if self.value(node.args[0]) else 2]))
        if node.name in _COMPUTED and node.args[0].dtype in INTEGERS:
            return int(scalars.apply(node.name, [self._sum(poly(arg)) for arg in node.args], node.dtype))
        if node.dtype in INTEGERS and poly(node).atoms != [node]:
            return self._sum(poly(node))
        return self._draw(2) if node.dtype == "bool" else 0

    def _draw(self, count: int) -> int:
        self._state = (self._state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self._state >> 24) % count
