"""Indices and conditions as isl text.

Users' names never reach isl, which rejects many: every unknown is called `x0`, `x1`, ... Whatever is
not quasi-affine becomes an unknown of its own, so a set holds all the true points and perhaps more.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from halo.lang.indexing import Index, Poly, choices, constant, is_op, poly
from halo.lang.nodes import Const, Node, Op
from halo.schedule.conditions import INTEGERS

_RELATIONS = {"lt": ("<", ">="), "le": ("<=", ">"), "eq": ("=", "!="), "ne": ("!=", "=")}
MOST_CHOICES = 6  # Each doubles isl's work. Of any further ones, only their bounds are said.
DEEPEST = 24  # Below this a shared subexpression could be written out exponentially often.

Describe = Callable[[Node], Iterable[Node]]


class Encoder:
    """Names unknowns as they are met. `describe` gives the conditions that an unknown always meets."""

    def __init__(self, describe: Describe) -> None:
        self.names: dict[Node, str] = {}
        self.constraints: list[str] = []
        self.choices = 0  # The minimums, maximums and selections met so far.
        self._describe = describe

    def require(self, condition: Node) -> None:
        self.constraints.append(self.condition(condition))

    def set_text(self) -> str:
        return f"{{ [{', '.join(self.names.values())}] : {' and '.join(self.constraints) or 'true'} }}"

    def name(self, unknown: Node) -> str:
        if unknown not in self.names:
            self.names[unknown] = f"x{len(self.names)}"
            for condition in self._describe(unknown):
                self.require(condition)
        return self.names[unknown]

    def define(self, unknown: Node) -> None:
        """Name `unknown`, and require what its operation says of it."""
        self._atom(unknown, 0)

    def index(self, value: Index, depth: int = 0) -> str:
        terms = []
        for monomial, factor in poly(value).terms.items():
            if not monomial:
                terms.append(str(factor))
            elif len(monomial) == 1:
                terms.append(f"{factor}*{self._atom(monomial[0], depth + 1)}")
            else:
                terms.append(f"{factor}*{self.name(Poly({monomial: 1}).node)}")
        return " + ".join(terms).replace("+ -", "- ") or "0"

    def condition(self, node: Node, truth: bool = True, depth: int = 0) -> str:
        if isinstance(node, Const):
            return "0 = 0" if bool(node.value) == truth else "0 = 1"
        if isinstance(node, Op) and depth < DEEPEST:
            if node.name == "not":
                return self.condition(node.args[0], not truth, depth)
            if node.name in ("and", "or"):
                joint = " and " if (node.name == "and") == truth else " or "
                return "(" + joint.join(self.condition(arg, truth, depth + 1) for arg in node.args) + ")"
            if node.name in _RELATIONS and node.args[0].dtype in INTEGERS:
                return self._comparison(
                    _RELATIONS[node.name][not truth], poly(node.args[1]) - node.args[0], depth
                )
        return f"{self.name(node)} {'>' if truth else '<='} 0"

    def _comparison(self, relation: str, gap: Poly, depth: int) -> str:
        """`gap` is the right side less the left."""
        if relation in ("=", "!="):
            text = self.index(gap, depth)
            return f"{text} = 0" if relation == "=" else f"({text} < 0 or {text} > 0)"
        slack = (gap if relation[0] == "<" else -gap) - (len(relation) == 1)
        # v < min(a, b) as two constraints keeps the set convex, which isl handles far faster.
        parts = [f"{self.index(part, depth)} >= 0" for part in choices("min", slack)]
        return "(" + " and ".join(parts) + ")"

    def _may_choose(self) -> bool:
        self.choices += 1
        return self.choices <= MOST_CHOICES

    def _atom(self, atom: Node, depth: int) -> str:
        if atom in self.names or depth > DEEPEST:
            return self.name(atom)
        if is_op(atom, "floordiv", "mod") and (divisor := constant(atom.args[1])):
            dividend = self.index(atom.args[0], depth)
            quotient = f"floor(({dividend})/{divisor})"
            return quotient if is_op(atom, "floordiv") else f"({dividend} - {divisor}*{quotient})"
        name = self.name(atom)
        if is_op(atom, "min", "max"):
            first, second = (self.index(arg, depth) for arg in atom.args)
            within, beyond = ("<=", ">=") if is_op(atom, "min") else (">=", "<=")
            self.constraints.append(f"{name} {within} {first} and {name} {within} {second}")
            if self._may_choose():
                self.constraints.append(f"({name} {beyond} {first} or {name} {beyond} {second})")
        elif is_op(atom, "where") and atom.dtype in INTEGERS and self._may_choose():
            cases = [
                f"({self.condition(atom.args[0], truth, depth)} and {name} = {self.index(branch, depth)})"
                for truth, branch in zip((True, False), atom.args[1:], strict=True)
            ]
            self.constraints.append("(" + " or ".join(cases) + ")")
        return name
