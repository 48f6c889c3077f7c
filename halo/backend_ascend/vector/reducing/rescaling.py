"""Tuple reductions whose sums are weighed against a running extreme, as an online softmax's is.

Their combiner is `(m, T(a, m) + T(b, m))` with `m = max(a[0], b[0])`, where `T` is a multiple of the sum.
Since it is associative, the terms may all be added to a pair that already holds the final `m`. That makes it
two plain reductions, the extreme and then the sum of `T(term, m)`, with half the arithmetic.
"""

from __future__ import annotations

from dataclasses import dataclass

from halo.lang.indexing import is_op, is_zero, mentions
from halo.lang.nodes import Combiner, Node, Op, Variable, substitute


@dataclass(frozen=True)
class Rescaling:
    kind: str  # "max" or "min".
    part: int  # The one that is the extreme.
    extreme: Variable
    terms: dict[int, Node]  # For each other part `T`, in terms of the combiner's left operand and `extreme`.


def rescaling_of(combiner: Combiner) -> Rescaling | None:
    left, right, results = combiner.left, combiner.right, combiner.results
    if combiner.kind != "custom" or any(each.dtype != "float32" for each in results):
        return None
    for part, peak in enumerate(results):
        if isinstance(peak, Op) and is_op(peak, "max", "min") and set(peak.args) == {left[part], right[part]}:
            extreme = Variable("extreme", dtype="float32")
            either_way = dict.fromkeys((peak, peak.with_args(peak.args[::-1])), extreme)
            totals = enumerate(substitute(results, either_way))
            terms = {n: _term(combiner, n, total, left[part]) for n, total in totals if n != part}
            found = {n: term for n, term in terms.items() if term}
            return Rescaling(peak.name, part, extreme, found) if len(found) == len(terms) else None
    return None


def _term(combiner: Combiner, part: int, total: Node, peak: Node) -> Node | None:
    own = combiner.left[part]
    others = (*combiner.right, *(each for each in combiner.left if each not in (own, peak)))
    if not is_op(total, "add") or not is_zero(combiner.identity[part]):
        return None
    mirror = dict(zip(combiner.left, combiner.right, strict=True))
    for term, twin in (total.args, total.args[::-1]):
        if not mentions(term, others) and _is_multiple(term, own) and substitute([term], mirror)[0] is twin:
            return term
    return None


def _is_multiple(term: Node, factor: Node) -> bool:
    """Whether `term` is 0 where `factor` is."""
    if is_op(term, "where"):
        return all(is_zero(side) or _is_multiple(side, factor) for side in term.args[1:])
    return term is factor or (is_op(term, "mul") and any(_is_multiple(arg, factor) for arg in term.args))
