"""Exact integer arithmetic on indices, bounds and addresses.

`Poly` is a polynomial over atoms: variables, sizes, and whatever is not a sum or product. Going through
it gives equal indices the same node. `//` and `%` round down, for negative operands too.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from halo.lang.nodes import Const, Node, Op, Parameter, Read, Size, Variable, substitute, walk

TRUE: Node = Const(True, "bool")
FALSE: Node = Const(False, "bool")

Monomial = tuple[Node, ...]
_ARITHMETIC = frozenset({"add", "sub", "mul", "neg", "abs", "floordiv", "mod", "min", "max"})
_WIDE = ("int32", "int64")
_MOST_TERMS = 256  # A product of sums that would expand further stays an atom.


class Poly:
    """An immutable polynomial. Its operators take polynomials, nodes and ints."""

    __slots__ = ("_hash", "_node", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        """Keeps `terms`, which must not change afterwards."""
        if 0 in terms.values():
            terms = {monomial: factor for monomial, factor in terms.items() if factor}
        self.terms = terms
        self._node: Node | None = None
        self._hash: int | None = None

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        """The value, if there are no atoms."""
        return None if any(self.terms) else self.offset

    @property
    def atoms(self) -> list[Node]:
        return list({atom: None for monomial in self.terms for atom in monomial})

    @property
    def node(self) -> Node:
        if self._node is None:
            self._node = self._written()
        return self._node

    def _written(self) -> Node:
        if len(self.terms) == 1:
            ((monomial, factor),) = self.terms.items()
            if factor == 1 == len(monomial) and monomial[0].dtype in _WIDE:
                return monomial[0]
        dtype = "int64" if any(atom.dtype == "int64" for atom in self.atoms) else "int32"
        ordered = sorted(self.terms.items(), key=lambda term: (term[1] < 0, not term[0], _order(term[0])))
        total: Node | None = None
        for monomial, factor in ordered:
            if total is None:
                total = _product(monomial, factor, dtype)
            else:
                total = Op(
                    "add" if factor > 0 else "sub", (total, _product(monomial, abs(factor), dtype)), dtype
                )
        return Const(0, dtype) if total is None else total

    def coefficient(self, atom: Node) -> Poly | None:
        """`c` if this is `c * atom + rest` and neither `c` nor `rest` mentions `atom`."""
        found: dict[Monomial, int] = {}
        for monomial, factor in self.terms.items():
            others = tuple(each for each in monomial if each is not atom)
            if len(monomial) - len(others) > 1 or any(mentions(each, (atom,)) for each in others):
                return None
            if len(others) < len(monomial):
                found[others] = factor
        return Poly(found)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly | Node | int) and self.terms == poly(other).terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __add__(self, other: Index) -> Poly:
        return self._plus(other, 1)

    def _plus(self, other: Index, sign: int) -> Poly:
        terms = self.terms.copy()
        for monomial, factor in poly(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + sign * factor
        return _recombine(Poly(terms))

    def __neg__(self) -> Poly:
        return Poly({monomial: -factor for monomial, factor in self.terms.items()})

    def __sub__(self, other: Index) -> Poly:
        return self._plus(other, -1)

    def __rsub__(self, other: Index) -> Poly:
        return -self + other

    def __mul__(self, other: Index) -> Poly:
        if isinstance(other, int):
            return self if other == 1 else Poly({m: f * other for m, f in self.terms.items()})
        other = poly(other)
        if len(self.terms) > 1 < len(other.terms) and len(self.terms) * len(other.terms) > _MOST_TERMS:
            return _atom(_binary("mul", self.node, other.node))
        terms: dict[Monomial, int] = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in other.terms.items():
                monomial = tuple(sorted(left + right, key=_rank)) if left and right else left + right
                terms[monomial] = terms.get(monomial, 0) + left_factor * right_factor
        return Poly(terms)

    def __floordiv__(self, other: Index) -> Poly:
        divisor = poly(other).constant
        if divisor is None:
            return _atom(_binary("floordiv", self.node, poly(other).node)) if self.terms else self
        if divisor <= 0:
            return -self // -divisor if divisor else poly(0)
        whole, rest = self._divide(divisor)
        if rest.constant is not None:
            return whole + rest.offset // divisor
        common = math.gcd(divisor, *(factor for monomial, factor in rest.terms.items() if monomial))
        if common > 1:
            return whole + Poly({m: f // common for m, f in rest.terms.items()}) // (divisor // common)
        for monomial, factor in rest.terms.items():  # (a // n + b) // m = (a + n * b) // (n * m)
            if factor == 1 == len(monomial) and is_op(inner := monomial[0], "floordiv"):
                first = constant(inner.args[1])
                if first:
                    return whole + ((rest - inner) * first + inner.args[0]) // (first * divisor)
        return whole + _atom(_binary("floordiv", rest.node, poly(divisor).node))

    def __mod__(self, other: Index) -> Poly:
        divisor = poly(other).constant
        if divisor is None:
            return _atom(_binary("mod", self.node, poly(other).node)) if self.terms else self
        if divisor <= 0:
            return -(-self % -divisor) if divisor else poly(0)
        _, rest = self._divide(divisor)
        if rest.constant is not None:
            return poly(rest.offset % divisor)
        return _atom(_binary("mod", rest.node, poly(divisor).node))

    __radd__ = __add__
    __rmul__ = __mul__

    def _divide(self, divisor: int) -> tuple[Poly, Poly]:
        """(whole, rest) with self = whole * divisor + rest, taking out the terms that divide evenly."""
        whole = {m: f // divisor for m, f in self.terms.items() if f % divisor == 0}
        return Poly(whole), Poly({m: f for m, f in self.terms.items() if m not in whole})


Index = Poly | Node | int


def poly(value: Index) -> Poly:
    if isinstance(value, Poly):
        return value
    if not isinstance(value, Node):
        return _number(int(value))
    if "_poly" not in value.__dict__:
        for node in walk([value], lambda node: "_poly" not in node.__dict__ and _is_arithmetic(node)):
            if "_poly" not in node.__dict__:
                node.__dict__["_poly"] = _convert(node)
    return value.__dict__["_poly"]


@lru_cache(maxsize=1 << 12)
def _number(value: int) -> Poly:
    return Poly({(): value})


def index(value: Index) -> Node:
    """The canonical node for `value`."""
    return poly(value).node


def constant(value: Index) -> int | None:
    return poly(value).constant


def ceildiv(value: Index, divisor: Index) -> Poly:
    return (poly(value) + divisor - 1) // divisor


def minimum(*values: Index) -> Poly:
    return _extreme("min", values)


def maximum(*values: Index) -> Poly:
    return _extreme("max", values)


def choices(name: str, value: Index) -> list[Poly]:
    """The operands of `value` seen as a "min" or a "max": min(a, b) + c gives a + c and b + c."""
    found: list[Poly] = []
    pending = [poly(value)]
    while pending:
        each = pending.pop()
        for monomial, factor in each.terms.items():
            wanted = name if factor > 0 else {"min": "max", "max": "min"}[name]
            if len(monomial) == 1 and is_op(monomial[0], wanted) and len(found) + len(pending) < 16:
                rest = each - Poly({monomial: factor})
                pending.extend(rest + poly(arg) * factor for arg in reversed(monomial[0].args))
                break
        else:
            found.append(each)
    return found


def select(condition: Node, chosen: Index, otherwise: Index) -> Poly:
    if isinstance(condition, Const) or poly(chosen) == otherwise:
        return poly(otherwise if condition is FALSE else chosen)
    shared = Poly({m: f for m, f in poly(chosen).terms.items() if poly(otherwise).terms.get(m) == f})
    first, second = _alike(index(-shared + chosen), index(-shared + otherwise))
    return shared + _atom(Op("where", (condition, first, second), first.dtype))


def at(value: Index, replacements: Mapping[Any, Index]) -> Poly:
    """`value` with variables or sizes replaced."""
    nodes = {old: index(new) for old, new in replacements.items()}
    return poly(substitute([index(value)], nodes)[0])


def address(indices: Sequence[Index], shape: Sequence[Index]) -> Poly:
    """The element offset of `indices` in a dense row-major tensor."""
    offset = poly(0)
    for position, extent in zip(indices, shape, strict=True):
        offset = offset * extent + position
    return offset


def less(left: Index, right: Index) -> Node:
    return _compare("lt", left, right)


def at_most(left: Index, right: Index) -> Node:
    return _compare("le", left, right)


def equal(left: Index, right: Index) -> Node:
    return _compare("eq", left, right)


def negate(condition: Node) -> Node:
    if isinstance(condition, Const):
        return FALSE if condition.value else TRUE
    return condition.args[0] if is_op(condition, "not") else Op("not", (condition,), "bool")


def all_of(conditions: Iterable[Node]) -> Node:
    return _junction("and", conditions, TRUE, FALSE)


def any_of(conditions: Iterable[Node]) -> Node:
    return _junction("or", conditions, FALSE, TRUE)


def conjuncts(condition: Node) -> list[Node]:
    """The conditions that `condition` joins with "and"."""
    return [part for part in joined_by("and", condition) if part is not TRUE]


def joined_by(name: str, condition: Node) -> list[Node]:
    """The operands of a chain of "and" or of "or"."""
    return [part for part in walk([condition], lambda node: is_op(node, name)) if not is_op(part, name)]


def is_op(node: Node, *names: str) -> bool:
    return isinstance(node, Op) and node.name in names


def is_zero(node: Node) -> bool:
    return isinstance(node, Const) and node.value == 0


def leaves(value: Index) -> frozenset[Node]:
    """The variables, sizes, parameters and reads that `value` depends on."""
    root = value if isinstance(value, Node) else index(value)
    if "_leaves" not in root.__dict__:
        kinds = (Variable, Size, Parameter, Read)
        root.__dict__["_leaves"] = frozenset(node for node in walk([root]) if isinstance(node, kinds))
    return root.__dict__["_leaves"]


def mentions(value: Index, symbols: Iterable[Node]) -> bool:
    return not leaves(value).isdisjoint(symbols)


def is_loaded(value: Index) -> bool:
    """Whether `value` depends on what a tensor holds."""
    return any(isinstance(leaf, Read) for leaf in leaves(value))


def _is_arithmetic(node: Node) -> bool:
    if not isinstance(node, Op) or node.dtype not in _WIDE:
        return False
    if node.name == "cast":
        return node.args[0].dtype in ("int32", node.dtype)
    last = node.args[-1]
    operand = int(last.value) if isinstance(last, Const) else -1
    if node.name in ("shl", "shr"):
        return 0 <= operand < 31
    if node.name in ("and", "xor"):  # A mask of low bits is a remainder, and flipping a bit swaps neighbours.
        return 0 < operand < 1 << 16 and (operand + (node.name == "and")).bit_count() == 1
    return node.name in _ARITHMETIC


def _convert(node: Node) -> Poly:
    if isinstance(node, Const):
        return poly(int(node.value))
    if not isinstance(node, Op) or not _is_arithmetic(node):
        return _atom(node)
    left, right = poly(node.args[0]), poly(node.args[-1])
    match node.name:
        case "add":
            return left + right
        case "sub":
            return left - right
        case "mul":
            return left * right
        case "neg":
            return -left
        case "abs":
            return maximum(left, -left)
        case "and":
            return left % (right + 1)
        case "xor":
            return left + right - (left // right) % 2 * right * 2
        case "floordiv":
            return left // right
        case "mod":
            return left % right
        case "shl":
            return left * (1 << right.offset)
        case "shr":
            return left // (1 << right.offset)
        case "cast":
            return left
    return _extreme(node.name, (left, right))


def _atom(node: Node) -> Poly:
    return Poly({(node,): 1})


def _recombine(value: Poly) -> Poly:
    """Apply (a // n) * n + a % n = a, which turns the address of a fused loop back into a run."""
    if len(value.terms) < 2:
        return value
    for monomial, factor in value.terms.items():
        for position, atom in enumerate(monomial):
            if not (atom.args and is_op(atom, "mod")):
                continue
            scale = Poly({monomial[:position] + monomial[position + 1 :]: factor})
            dividend, divisor = map(poly, atom.args)
            quotient = dividend // divisor * divisor * scale
            if quotient.terms and all(value.terms.get(m) == f for m, f in quotient.terms.items() if m):
                kept = {
                    m: f for m, f in value.terms.items() if m != monomial and not (m and m in quotient.terms)
                }
                return Poly(kept) - quotient.offset + dividend * scale
    return value


def _extreme(name: str, values: Iterable[Index]) -> Poly:
    pick = min if name == "min" else max
    offsets: dict[Poly, int] = {}
    pending = [poly(value) for value in values]
    while pending:
        value = pending.pop()
        varying = value - value.offset
        if is_op(varying.node, name):
            pending.extend(poly(arg) + value.offset for arg in varying.node.args)
        else:
            offsets[varying] = pick(offsets.get(varying, value.offset), value.offset)
    operands = sorted(((varying + offset).node for varying, offset in offsets.items()), key=_rank)
    if len(operands) == 1:
        return poly(operands[0])
    result = operands[0]
    for operand in operands[1:]:
        result = _binary(name, result, operand)
    return _atom(result)


def _compare(name: str, left: Index, right: Index) -> Node:
    gap = (poly(right) - left).constant
    if gap is not None:
        return Const({"lt": gap > 0, "le": gap >= 0, "eq": gap == 0}[name], "bool")
    return Op(name, _alike(index(left), index(right)), "bool")


def _junction(name: str, conditions: Iterable[Node], neutral: Node, absorbing: Node) -> Node:
    result = neutral
    for condition in dict.fromkeys(conditions):
        if condition is absorbing:
            return absorbing
        if condition is not neutral:
            result = condition if result is neutral else Op(name, (result, condition), "bool")
    return result


def _product(monomial: Monomial, factor: int, dtype: str) -> Node:
    if not monomial:
        return Const(factor, dtype)
    product = _widen(monomial[0], dtype)
    for atom in monomial[1:]:
        product = Op("mul", (product, _widen(atom, dtype)), dtype)
    if abs(factor) == 1:
        return product if factor == 1 else Op("neg", (product,), dtype)
    return Op("mul", (product, Const(factor, dtype)), dtype)


def _binary(name: str, left: Node, right: Node) -> Node:
    left, right = _alike(left, right)
    return Op(name, (left, right), left.dtype)


def _alike(left: Node, right: Node) -> tuple[Node, Node]:
    dtype = "int64" if "int64" in (left.dtype, right.dtype) else "int32"
    return _widen(left, dtype), _widen(right, dtype)


def _widen(node: Node, dtype: str) -> Node:
    if node.dtype == dtype:
        return node
    return Const(node.value, dtype) if isinstance(node, Const) else Op("cast", (node,), dtype)


def _order(monomial: Monomial) -> list[tuple[int, int, int]]:
    return [_rank(atom) for atom in monomial]


def _rank(root: Node) -> tuple[int, int, int]:
    """A sort key that does not depend on what else the process has built, so that output repeats."""
    if isinstance(root, Variable):
        return 1, 0, root.serial
    if "_digest" not in root.__dict__:
        for node in walk([root], lambda node: "_digest" not in node.__dict__):
            label = (
                node.source.name
                if isinstance(node, Read)
                else getattr(node, "name", getattr(node, "value", ""))
            )
            if "_digest" not in node.__dict__:
                text = repr((label, [arg.__dict__["_digest"] for arg in node.args]))
                node.__dict__["_digest"] = zlib.crc32(text.encode())
    return (
        (3 if isinstance(root, Const) else 2 if isinstance(root, Size) else 0),
        root.__dict__["_digest"],
        root.serial,
    )
