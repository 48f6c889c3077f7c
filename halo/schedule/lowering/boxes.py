"""Makes the innermost loops of a nest one `Tile`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from halo.errors import ScheduleError
from halo.lang.indexing import FALSE, TRUE, Poly, all_of, index, is_op, less, mentions, negate, poly
from halo.lang.nodes import Node, Op, Read, Variable, reads_in, rewrite, substitute, walk
from halo.lang.simplify import fold
from halo.lang.text import describe
from halo.schedule.algorithm.inlining import as_value
from halo.schedule.conditions import INTEGERS
from halo.schedule.facts import Facts
from halo.schedule.footprints import Limit, Sweep
from halo.schedule.lowering.cursor import Cursor
from halo.schedule.lowering.domain import Domain, Span
from halo.schedule.tiles import Axis, Tile, Unit


@dataclass
class _Box:
    domain: Domain
    outside: Facts
    inside: Facts
    axes: list[Axis] = field(default_factory=list)
    reduced: set[Variable] = field(default_factory=set)
    guards: list[Node] = field(default_factory=list)

    @property
    def variables(self) -> list[Variable]:
        return [axis.variable for axis in self.axes]

    def require(self, condition: Node) -> None:
        condition = self.outside.reduced(condition)
        if condition is not TRUE:
            self.guards.append(condition)
            self.outside, self.inside = self.outside.assuming(condition), self.inside.assuming(condition)


def make_tile(cursor: Cursor, facts: Facts) -> tuple[Node, Tile | None] | None:
    """The condition under which the tile runs, and the tile. None if the loops do not form a box."""
    box = _Box(cursor.domain.reaching(cursor.loops, facts), facts, facts)
    for loop in cursor.loops:
        if not _add_axis(box, cursor, loop):
            return None
        if FALSE in box.guards:
            return FALSE, None
    # A condition on no axis becomes a guard of the whole tile, but one on an axis only masks some lanes.
    known, domain = box.domain.known(lambda each: not mentions(each, box.variables) or box.inside.holds(each))
    box.inside = box.inside.assuming(all_of(known))
    mask = []
    for constraint in domain.settled("own", "term")[0]:
        if not mentions(constraint.condition, box.variables):
            box.require(constraint.node)
        elif not box.inside.holds(constraint.node):
            if constraint.kind == "own" or not (cursor.work and cursor.work.combiner):
                return None
            mask.append(constraint.node)
    return (FALSE, None) if FALSE in box.guards else _tile(box, cursor, all_of(mask), known)


def _add_axis(box: _Box, cursor: Cursor, loop: Variable) -> bool:
    # An axis of the accumulator keeps its whole range, even where it has no terms.
    domain = box.domain if loop in cursor.nest.reducing else box.domain.unprojected(loop)
    span: Span | None = domain.span(loop, box.inside)
    if span and mentions(span.extent, box.variables):
        span = _widened(box, span)
    if span is None:
        return False
    box.require(less(0, span.extent))
    if FALSE in box.guards:
        return True
    bound = box.outside.range(span.extent)[1] or box.domain.hinted_extent(loop, span.start, box.inside)
    if bound is None:
        raise _unbounded(cursor, loop, span.extent)
    if bound <= 1 and cursor.nest.unit != "cube":
        box.domain = box.domain.bind(loop, span.start, span.enforced)
        return True
    variable = Variable(cursor.nest.names[loop])
    box.axes.append(Axis(variable, span.extent.node, max(bound, 1)))
    if loop in cursor.nest.reducing:
        box.reduced.add(variable)
    box.inside = box.inside.within(variable, 0, span.extent)
    box.domain = box.domain.bind(loop, span.start + variable, span.enforced)
    return True


def _widened(box: _Box, span: Span) -> Span | None:
    """A range free of the other axes, if all that it adds are terms which can be masked."""
    if any(each.kind != "term" and mentions(each.condition, box.variables) for each in span.enforced or ()):
        return None
    limits = [Limit(axis.variable, poly(0), poly(axis.extent) - 1) for axis in box.axes]
    sweep = Sweep(limits, box.outside, lambda _: True)
    start, stop = sweep.interval(span.start).first, sweep.interval(span.stop).last
    if start is None or stop is None:
        return None
    extent = box.outside.extreme("min", [stop - start])
    return None if box.outside.range(extent)[1] is None else Span(start, stop, extent)


def _tile(box: _Box, cursor: Cursor, mask: Node, known: tuple[Node, ...]) -> tuple[Node, Tile]:
    stage, work = cursor.stage, cursor.work
    assert work
    count = len(work.targets)
    nodes = substitute(
        [*work.targets, *work.values], {old: _as_value(new) for old, new in box.domain.values.items()}
    )
    nodes = simplified(nodes, box.inside)
    targets, values = tuple(each for each in nodes[:count] if isinstance(each, Read)), nodes[count:]
    if work.combiner and mask is not TRUE:
        pairs = zip(values, work.combiner.identity, strict=True)
        values = tuple(Op("where", (mask, value, identity), value.dtype) for value, identity in pairs)
    if work.role == "compute" and count == 1:
        condition, value = _conditional_store(targets[0], values[0], box.variables)
        box.guards.append(condition)
        values = (value,)
    unit, why_scalar = _unit(cursor)
    return all_of(box.guards), Tile(
        stage.label,
        unit,
        work.role,
        tuple(box.axes),
        targets,
        values,
        work.combiner,
        frozenset(box.reduced),
        known=known,
        why_scalar=why_scalar,
        formula=stage.formula,
        location=stage.location,
    )


def _as_value(position: Node) -> Node:
    """Only the int64 terms are converted, so that `ends[g] + r` is still seen to run along `r`."""
    terms = poly(position).terms if position.dtype != "int32" else {}
    narrow = Poly(
        {term: n for term, n in terms.items() if term and all(isinstance(a, Variable) for a in term)}
    )
    return index(narrow + as_value(index(poly(position) - narrow))) if narrow.terms else as_value(position)


def simplified(roots: Sequence[Node], facts: Facts) -> tuple[Node, ...]:
    """`roots` with canonical indices, and without the choices that `facts` decide."""

    def rule(node: Node) -> Node:
        if isinstance(node, Read):
            return node.with_args([index(facts.simplify(position)) for position in node.args])
        if is_op(node, "lt", "le", "eq", "ne") and node.args[0].dtype in INTEGERS:
            return facts.reduced(node)
        return node

    return tuple(fold(root) for root in rewrite(roots, rule))


def _conditional_store(target: Read, value: Node, axes: Sequence[Variable]) -> tuple[Node, Node]:
    """`f[i] = where(c, e, f[i])` need not touch `f` unless `c` holds."""
    if is_op(value, "where") and target in value.args[1:] and not mentions(value.args[0], axes):
        condition, chosen, otherwise = value.args
        is_light = not any(isinstance(each, Op) and each.dtype == "float32" for each in walk([condition]))
        if is_light and all(read.source is not target.source for read in reads_in(condition)):
            return (condition, chosen) if otherwise is target else (negate(condition), otherwise)
    return TRUE, value


def _unit(cursor: Cursor) -> tuple[Unit, str]:
    nest = cursor.nest
    if nest.tiled or not nest.loops:
        return "vector" if nest.unit == "scalar" else nest.unit, ""
    if nest.unit == "scalar":
        return "scalar", "none of its loops is vectorized"
    if cursor.stage.commutes and cursor.stage.variables != tuple(cursor.stage.plain):
        return "scalar", "two of its iterations may write the same element"
    return "scalar", "its vectorized loops have no rectangular range"


def _unbounded(cursor: Cursor, loop: Variable, extent: Poly) -> ScheduleError:
    directive = "tensorize" if cursor.nest.unit == "cube" else "vectorize"
    name = cursor.nest.names[loop]
    return ScheduleError(
        f'{cursor.stage.spelling}.{directive}("{name}") needs a constant upper bound for the loop',
        f"It runs {describe(extent.node)} times, and on-chip memory is planned when the kernel is built.",
        f'Split it first, as in split("{name}", 1024), and {directive} the inner loop.',
        location=cursor.nest.locations.get(directive),
    )
